//! A small subnet manager and its administrator, as a client of `ibmf`.
//!
//! One task owns all that it knows, and takes sweeps and requests in turn. So a request never sees
//! half a sweep, and a join is answered only once the switches forward the group.

mod courier;
mod discovery;
mod inbox;
mod routing;
mod sa;
mod subnet;
mod sweep;
mod tables;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use ibmf::mad::{Attribute, Class, Method, Notice, PortCapabilities, SmInfo, Status, TrapNumber};
use ibmf::{Client, Error, Event, Port, Received, Role, Watch};
use ibtl_core::Task;
use ibtl_wire::Guid;

use inbox::{Inbox, Work};
use sa::Administrator;
use sweep::Sweeper;

/// A packet crosses the subnet in 4.096 µs times two to this power: 17 ms.
const PACKET_LIFETIME: u8 = 12;
/// The pause after a sweep that missed something. It doubles while they do.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// [`SmInfo::state`].
const MASTER: u8 = 3;
const MANAGER_BIT: PortCapabilities = PortCapabilities::SUBNET_MANAGER;

/// The only manager of a port's subnet. It gives LIDs, programs the switches, makes ports Active,
/// and answers as the subnet administrator. It runs in its node's deferred work until it drops.
///
/// A [`Testbed`](crate::Testbed) has one. Start your own on a fabric that you have cabled.
#[derive(Debug)]
#[must_use = "dropping it stops the manager"]
pub struct SubnetManager {
    port: Port,
    inbox: Arc<Inbox>,
    _task: Task,
    clock: Option<Task>,
    _watch: Watch,
}

impl SubnetManager {
    /// Advertises the manager on `port`, and has deferred work begin its first sweep. Ports keep
    /// the LIDs that an earlier manager gave them, and are asked to register again.
    pub fn start(port: &Port) -> Result<Self, Error> {
        let smi = port.register(Class::SUBNET, Role::Manager)?;
        let gsi = port.register(Class::SUBNET_ADMINISTRATION, Role::Agent)?;
        let (hca, guid) = (port.hca(), port.gid()?.guid());
        hca.change_port_capabilities(port.number(), MANAGER_BIT, PortCapabilities::empty())?;

        let inbox = Arc::new(Inbox::default());
        let [of_smi, of_gsi, of_port] = [(); 3].map(|()| inbox.clone());
        smi.set_handler(move |client, received| on_smp(client, &received, &of_smi, guid));
        gsi.set_handler(move |_, request| of_gsi.add_request(request));
        let watch = port.watch(move |event| match event {
            Event::Down => of_port.ask_for_sweep(),
            Event::Closed(error) => of_port.close(error),
            _ => {}
        });
        inbox.ask_for_sweep();
        Ok(Self {
            port: port.clone(),
            _task: hca.framework().spawn(manage(smi, gsi, inbox.clone())),
            clock: None,
            inbox,
            _watch: watch,
        })
    }

    /// The port that it runs on.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// Asks for a sweep, as a trap does.
    pub fn sweep(&self) {
        self.inbox.ask_for_sweep();
    }

    /// From now on it also sweeps by the clock, with `pause` in between, and so makes up for lost traps.
    pub fn sweep_every(&mut self, pause: Duration) {
        let framework = self.port.hca().framework();
        let (clock, inbox) = (framework.clone(), self.inbox.clone());
        self.clock = Some(framework.spawn(async move {
            while poll_fn(|it| inbox.poll_settled(it)).await.is_ok() {
                clock.sleep(pause).await;
                inbox.ask_for_sweep();
            }
        }));
    }

    /// Waits until no sweep is running or asked for. It fails if the manager's adapter goes.
    pub async fn settled(&self) -> Result<(), Error> {
        poll_fn(|context| self.inbox.poll_settled(context)).await
    }

    /// Does what dropping does, and stops advertising the manager. It may wait for firmware.
    pub fn stop(self) -> Result<(), Error> {
        let (hca, number) = (self.port.hca(), self.port.number());
        Ok(hca.change_port_capabilities(number, PortCapabilities::empty(), MANAGER_BIT)?)
    }
}

/// Takes a trap, or a request for SMInfo.
fn on_smp(client: &Client, received: &Received, inbox: &Inbox, guid: Guid) {
    let mad = received.mad();
    let mut response = mad.response(Status::SUCCESS);
    match (mad.method(), mad.attribute_id()) {
        (Method::TRAP, Notice::ID) => {
            let notice = mad.attribute::<Notice>();
            if notice.is_generic() && reports_a_change(notice.trap_number()) {
                inbox.ask_for_sweep();
            }
            inbox.add_trap(notice);
        }
        (Method::GET, SmInfo::ID) => {
            let mut info = SmInfo::default();
            let activity = client.counters().requests as u32;
            response.set_attribute(info.set_guid(guid).set_activity(activity).set_state(MASTER));
        }
        (Method::SET, _) => _ = response.set_status(Status::UNSUPPORTED_ATTRIBUTE),
        _ => return,
    }
    // The sender repeats what goes unanswered.
    let _ = client.respond(received, response);
}

fn reports_a_change(trap: TrapNumber) -> bool {
    matches!(
        trap,
        TrapNumber::LINK_STATE_CHANGED
            | TrapNumber::CAPABILITIES_CHANGED
            | TrapNumber::SYSTEM_IMAGE_CHANGED
    )
}

async fn manage(smi: Client, gsi: Client, inbox: Arc<Inbox>) {
    let framework = smi.port().hca().framework().clone();
    let mut sweeper = Sweeper::new(smi);
    let mut administrator = Administrator::new(gsi);
    // A whole subnet sets no timer, so that a testbed can still tell when a test is stuck.
    let (mut retry_at, mut pause) = (None::<Duration>, FIRST_PAUSE);
    loop {
        let next = poll_fn(|context| {
            administrator.send_reports(context);
            inbox.poll_work(context)
        });
        let retry = async {
            match retry_at {
                Some(time) => framework.sleep(time.saturating_sub(framework.now())).await,
                None => std::future::pending().await,
            }
            inbox.ask_for_sweep();
            std::future::pending().await
        };
        match or(retry, next).await {
            Work::Sweep => {
                let changes = sweeper.sweep().await;
                administrator.note_changes(sweeper.subnet(), &changes);
                if changes.is_outdated {
                    inbox.ask_for_sweep();
                }
                sweeper
                    .forward(&administrator.groups(sweeper.subnet()))
                    .await;
                retry_at = None;
                if sweeper.is_whole() {
                    pause = FIRST_PAUSE;
                }
                inbox.end_sweep();
            }
            Work::Trap(notice) => administrator.pass_on(sweeper.subnet(), &notice),
            Work::Request(request) => {
                let answer = administrator.answer(sweeper.subnet(), &request);
                if answer.changes_groups {
                    sweeper
                        .forward(&administrator.groups(sweeper.subnet()))
                        .await;
                }
                administrator.respond(&request, answer);
            }
            Work::End => return,
        }
        if !sweeper.is_whole() && retry_at.is_none() {
            retry_at = Some(framework.now() + pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
