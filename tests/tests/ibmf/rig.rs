//! Two nodes with open ports, and the messages that the tests trade.

use std::sync::{Arc, Mutex};

use ibmf::mad::{Attribute, AttributeId, Class, Mad, Method, PortInfo, Status};
use ibmf::{Address, Client, Limits, Message, Port, Received, Role};
use ibtl_sim::{Chip, Testbed, TestbedBuilder};
use ibtl_wire::packet::{Headers, Packet};

/// A vendor's class, which has RMPP.
pub const CLASS: Class = Class::new(0x32);

/// Fields drop in their order.
pub struct Rig {
    pub near: Port,
    pub far: Port,
    pub testbed: Testbed,
}

/// Runs `test` with each chip at each end.
pub fn across_chips(test: impl Fn(&Rig)) {
    across_chips_with(&Testbed::builder(), &Limits::default(), test);
}

pub fn across_chips_with(builder: &TestbedBuilder, limits: &Limits, test: impl Fn(&Rig)) {
    for chips in [[Chip::Hermon, Chip::Tavor], [Chip::Tavor, Chip::Hermon]] {
        println!("from {} to {}", chips[0], chips[1]);
        let testbed = builder.clone().unmanaged().build(chips).unwrap();
        let [near, far] = [0, 1].map(|it| Port::open(testbed.node(it).hca(), 1, limits).unwrap());
        test(&Rig { near, far, testbed });
    }
}

impl Rig {
    pub fn to_far(&self) -> Address {
        Address::general(self.far.info().lid)
    }

    /// A manager here, and an agent there that answers each request with its own content.
    pub fn echo_pair(&self) -> [Client; 2] {
        let server = self.far.register(CLASS, Role::Agent).unwrap();
        server.set_handler(echo);
        [self.near.register(CLASS, Role::Manager).unwrap(), server]
    }

    /// Gives the near port's own firmware a request.
    pub fn ask_firmware(&self, request: Mad) -> Received {
        let client = self.near.register(Class::SUBNET, Role::Manager).unwrap();
        let request = client.request(&Address::loopback(), request);
        self.testbed.block_on(request).unwrap()
    }

    /// Writes an attribute of the near port, as a subnet manager would.
    pub fn write<A: Attribute>(&self, attribute: &A) {
        let answer = self.ask_firmware(Mad::set(0, attribute));
        assert_eq!(answer.mad().status(), Status::SUCCESS);
        self.testbed.run_until_idle();
    }

    pub fn change_port(&self, change: impl FnOnce(&mut PortInfo) -> &mut PortInfo) {
        let answer = self.ask_firmware(Mad::get::<PortInfo>(0));
        self.write(change(settable(&mut answer.attribute().unwrap())));
    }

    /// Records what leaves the adapters from now on.
    pub fn tap(&self) -> Log<(Headers, Mad)> {
        let log = Log::default();
        let record = log.recorder();
        self.testbed.fabric().set_filter(move |bytes| {
            let packet = Packet::parse(bytes).unwrap();
            let mad = Mad::from_bytes(packet.payload().try_into().unwrap());
            record((*packet.headers(), mad));
            true
        });
        log
    }
}

/// Makes a PortInfo that was read leave both states as they are.
pub fn settable(info: &mut PortInfo) -> &mut PortInfo {
    info.set_state(None)
        .set_physical_state(ibmf::mad::PhysicalState::NO_CHANGE)
}

pub fn echo(client: &Client, request: Received) {
    let response = request.mad().response(Status::SUCCESS);
    let response = match request.is_segmented() {
        true => Message::segmented(response, request.data().to_vec()),
        false => response.into(),
    };
    // A server past its limits sheds the request.
    let _ = client.respond(&request, response);
}

pub fn mad(method: Method, modifier: u32) -> Mad {
    Mad::new(CLASS, method, AttributeId::new(0x77), modifier)
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

pub fn long(method: Method, len: usize) -> Message {
    Message::segmented(mad(method, 0), pattern(len))
}

/// What handlers have been given.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send> Log<T> {
    pub fn recorder(&self) -> impl Fn(T) + Send + Sync + use<T> {
        let entries = self.0.clone();
        move |entry| entries.lock().unwrap().push(entry)
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

pub fn listen(client: &Client) -> Log<Received> {
    let log = Log::default();
    let record = log.recorder();
    client.set_handler(move |_, received| record(received));
    log
}
