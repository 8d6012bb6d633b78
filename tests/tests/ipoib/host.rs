//! smoltcp on a link, with ping and both ends of a TCP echo. The suite against Linux uses it too.

use std::net::Ipv4Addr;

use ibtl_core::Task;
use ipoib::{Error, Link};
use smoltcp::iface::{Interface, SocketHandle, SocketSet};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::socket::{icmp, tcp};
use smoltcp::wire::{Icmpv4Packet, Icmpv4Repr};

pub const ECHO_PORT: u16 = 7;
/// The IP and ICMP headers of a ping.
pub const PING_HEADERS: usize = 28;
const CLIENT_PORT: u16 = 49152;
const WINDOW: usize = 60_000;

pub struct Host {
    link: Link,
    interface: Interface,
    sockets: SocketSet<'static>,
}

/// Bytes in which a lost, repeated or misplaced segment shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let byte = |index: usize| ((index as u32).wrapping_mul(0x9e37_79b1) >> 24) as u8;
    (0..len).map(byte).collect()
}

fn read(socket: &mut tcp::Socket, into: &mut Vec<u8>) {
    while socket.can_recv() {
        let taken = socket.recv(|bytes| (bytes.len(), bytes.to_vec()));
        into.extend(taken.unwrap());
    }
}

/// Sends what fits, and closes after the last byte.
fn write(socket: &mut tcp::Socket, rest: &mut &[u8]) {
    if socket.may_send() {
        *rest = &rest[socket.send_slice(rest).unwrap()..];
        if rest.is_empty() {
            socket.close();
        }
    }
}

impl Host {
    pub fn new(link: &Link) -> Self {
        Self {
            link: link.clone(),
            interface: link.interface(link.now().total_micros() as u64),
            sockets: SocketSet::new(Vec::new()),
        }
    }

    async fn until<R>(
        &mut self,
        mut step: impl FnMut(&mut SocketSet<'static>) -> Option<R>,
    ) -> Result<R, Error> {
        loop {
            (self.interface).poll(self.link.now(), &mut self.link, &mut self.sockets);
            if let Some(result) = step(&mut self.sockets) {
                return Ok(result);
            }
            self.link.wait(&mut self.interface, &self.sockets).await?;
        }
    }

    /// Sends one echo request, and returns the data of the reply.
    pub async fn ping(mut self, to: Ipv4Addr, data: &[u8]) -> Result<Vec<u8>, Error> {
        let buffer =
            || icmp::PacketBuffer::new([icmp::PacketMetadata::EMPTY; 4].to_vec(), vec![0; 8192]);
        let (mut socket, ident, seq_no) = (icmp::Socket::new(buffer(), buffer()), 0x1b, 1);
        socket.bind(icmp::Endpoint::Ident(ident)).unwrap();
        let request = Icmpv4Repr::EchoRequest {
            ident,
            seq_no,
            data,
        };
        let room = socket.send(request.buffer_len(), to.into()).unwrap();
        request.emit(
            &mut Icmpv4Packet::new_unchecked(room),
            &ChecksumCapabilities::default(),
        );
        let handle = self.sockets.add(socket);
        self.until(|sockets| {
            let (reply, _) = sockets.get_mut::<icmp::Socket>(handle).recv().ok()?;
            Some(Icmpv4Packet::new_checked(reply).unwrap().data().to_vec())
        })
        .await
    }

    fn add_tcp(&mut self) -> SocketHandle {
        let buffer = || tcp::SocketBuffer::new(vec![0; WINDOW]);
        self.sockets.add(tcp::Socket::new(buffer(), buffer()))
    }

    /// Sends `data` to a peer's echo, and returns all that comes back.
    pub async fn call_echo(mut self, to: Ipv4Addr, mut data: &[u8]) -> Result<Vec<u8>, Error> {
        let (handle, mut returned) = (self.add_tcp(), Vec::new());
        let socket = self.sockets.get_mut::<tcp::Socket>(handle);
        (socket.connect(self.interface.context(), (to, ECHO_PORT), CLIENT_PORT)).unwrap();
        self.until(|sockets| {
            let socket = sockets.get_mut::<tcp::Socket>(handle);
            write(socket, &mut data);
            read(socket, &mut returned);
            (!socket.is_open()).then_some(())
        })
        .await?;
        Ok(returned)
    }

    /// Answers pings from deferred work. It also returns what one connection brings, once that has
    /// all come.
    pub fn serve(mut self) -> Task {
        let framework = self.link.port().hca().framework().clone();
        framework.spawn(async move {
            let (handle, mut data, mut sent) = (self.add_tcp(), Vec::new(), 0);
            let socket = self.sockets.get_mut::<tcp::Socket>(handle);
            socket.listen(ECHO_PORT).unwrap();
            let echo = self.until(|sockets| {
                let socket = sockets.get_mut::<tcp::Socket>(handle);
                read(socket, &mut data);
                if socket.state() == tcp::State::CloseWait {
                    let mut rest = &data[sent..];
                    write(socket, &mut rest);
                    sent = data.len() - rest.len();
                }
                None::<()>
            });
            // It ends with the link.
            let _ = echo.await;
        })
    }
}
