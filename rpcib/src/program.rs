//! Handlers, and how a call finds its own.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::fmt;
use core::net::SocketAddr;
use core::pin::{Pin, pin};
use core::task::{Context, Poll, Waker};

use crate::message::CallHeader;
use crate::xdr::{Decoder, Placed};
use crate::{Auth, Bulk, Fault, Procedure, Results};

/// By convention it does nothing, in every program.
const NULL_PROCEDURE: u32 = 0;

/// The work of a handler that may wait: `Box::pin(async move { ... })`.
pub type Handling<'a> = Pin<Box<dyn Future<Output = Result<(), Fault>> + Send + 'a>>;

type Prompt = dyn Fn(&mut Request<'_>, &mut Results<'_>) -> Result<(), Fault> + Send + Sync;
type Waiting =
    dyn for<'a> Fn(&'a mut Request<'_>, &'a mut Results<'_>) -> Handling<'a> + Send + Sync;

#[derive(Clone)]
enum Handler {
    Prompt(Arc<Prompt>),
    Waiting(Arc<Waiting>),
}

/// The output of a future that has nothing to wait for.
pub(crate) fn at_once<T>(future: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// The programs of a server. Clones share the handlers.
#[derive(Clone, Default)]
#[must_use]
pub struct Programs(BTreeMap<(u32, u32), Handler>);

impl Programs {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one version of a program, or replaces it. Procedure 0 is answered without the handler.
    ///
    /// Over RDMA, deferred work calls the handler, with no spin lock held. If it fails, whatever it
    /// has put in the results is discarded.
    pub fn with(
        mut self,
        program: u32,
        version: u32,
        handler: impl Fn(&mut Request<'_>, &mut Results<'_>) -> Result<(), Fault>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.0
            .insert((program, version), Handler::Prompt(Arc::new(handler)));
        self
    }

    /// As [`with`](Self::with), for a handler that waits, say for a disk. Other calls go on meanwhile.
    ///
    /// Over RDMA, deferred work polls it. Its call keeps a credit and its share of the server's
    /// memory. It is dropped if its connection ends.
    ///
    /// ```
    /// # async fn read_block(_: u64, _: &mut [u8]) {}
    /// let programs = rpcib::Programs::new().with_async(0x2000_0001, 1, |request, results| {
    ///     Box::pin(async move {
    ///         let block = request.arguments().get()?;
    ///         if let Some(into) = results.bulk_space(4096)? {
    ///             read_block(block, into).await;
    ///         }
    ///         Ok(())
    ///     })
    /// });
    /// ```
    pub fn with_async(
        mut self,
        program: u32,
        version: u32,
        handler: impl for<'a> Fn(&'a mut Request<'_>, &'a mut Results<'_>) -> Handling<'a>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.0
            .insert((program, version), Handler::Waiting(Arc::new(handler)));
        self
    }

    /// Answers one message that came from `peer` over TCP or UDP, and returns the reply's length.
    /// Results that do not fit become [`Fault::System`]. What is not a call gets no reply.
    pub async fn answer_async(
        &self,
        call: &[u8],
        peer: SocketAddr,
        reply: &mut [u8],
    ) -> Option<usize> {
        let mut results = Results::new(reply, None);
        self.dispatch(call, &mut [], peer, &mut results).await?;
        results.finish().ok().or_else(|| give_up(call, reply))
    }

    /// [`answer_async`](Self::answer_async), where a handler that has to wait is a [`Fault::System`].
    pub fn answer(&self, call: &[u8], peer: SocketAddr, reply: &mut [u8]) -> Option<usize> {
        let answered = at_once(pin!(self.answer_async(call, peer, reply)));
        answered.unwrap_or_else(|| give_up(call, reply))
    }

    /// Whether any handler may wait.
    pub(crate) fn may_wait(&self) -> bool {
        self.0.values().any(|it| matches!(it, Handler::Waiting(_)))
    }

    /// Whether the handler of `call` may.
    pub(crate) fn may_wait_for(&self, call: &[u8]) -> bool {
        let named = Decoder::new(call).get::<(u32, u32, u32, (u32, u32))>();
        named.is_ok_and(|(.., key)| matches!(self.0.get(&key), Some(Handler::Waiting(_))))
    }

    /// Writes the whole reply, if the message is a call.
    pub(crate) async fn dispatch(
        &self,
        call: &[u8],
        fetched: &mut [Fetched],
        peer: SocketAddr,
        results: &mut Results<'_>,
    ) -> Option<()> {
        let mut from = Decoder::new(call);
        let xid = CallHeader::read_xid(&mut from)?;
        results.restart(xid, Ok(()));
        let outcome = async {
            let header = CallHeader::read_rest(xid, &mut from)?;
            let arguments = from.rest();
            let mut request = Request {
                header: &header,
                peer,
                arguments,
                position: call.len() - arguments.len(),
                fetched,
            };
            match self.find(header.procedure)? {
                _ if header.procedure.number == NULL_PROCEDURE => Ok(()),
                Handler::Prompt(handler) => handler(&mut request, results),
                Handler::Waiting(handler) => handler(&mut request, results).await,
            }
        }
        .await;
        if outcome.is_err() {
            results.restart(xid, outcome);
        }
        Some(())
    }

    fn find(
        &self,
        Procedure {
            program, version, ..
        }: Procedure,
    ) -> Result<&Handler, Fault> {
        if let Some(handler) = self.0.get(&(program, version)) {
            return Ok(handler);
        }
        let mut versions = self
            .0
            .range((program, 0)..=(program, u32::MAX))
            .map(|it| it.0.1);
        let low = versions.next().ok_or(Fault::ProgramUnavailable)?;
        let high = versions.next_back().unwrap_or(low);
        Err(Fault::ProgramMismatch { low, high })
    }
}

/// Writes the reply of a server that could not make its own.
fn give_up(call: &[u8], reply: &mut [u8]) -> Option<usize> {
    let mut results = Results::new(reply, None);
    results.restart(Decoder::new(call).get().ok()?, Err(Fault::System));
    results.finish().ok()
}

impl fmt::Debug for Programs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// An item of the arguments that came in a Read chunk.
#[derive(Debug)]
pub(crate) struct Fetched {
    pub position: usize,
    pub data: Bulk,
}

/// A call, as its handler sees it.
#[derive(Debug)]
pub struct Request<'a> {
    header: &'a CallHeader,
    peer: SocketAddr,
    arguments: &'a [u8],
    position: usize,
    fetched: &'a mut [Fetched],
}

impl Request<'_> {
    /// What is called.
    pub fn procedure(&self) -> Procedure {
        self.header.procedure
    }

    /// The call's number. A client that calls again after a lost connection may repeat it.
    pub fn xid(&self) -> u32 {
        self.header.xid
    }

    /// Who the caller says it is.
    pub fn auth(&self) -> &Auth {
        &self.header.auth
    }

    /// The address that the caller gives for itself. Nothing checks it.
    pub fn source(&self) -> SocketAddr {
        self.peer
    }

    /// The arguments, from their start. Read chunks have been fetched, and [`Decoder::bulk`] gives
    /// their bytes in place.
    pub fn arguments(&self) -> Decoder<'_> {
        let placed = self.fetched.iter().map(|it| Placed {
            position: Some(it.position),
            bytes: &it.data,
        });
        Decoder::around(self.arguments, self.position, placed)
    }

    /// Takes the buffer of the next Read chunk, to keep it with no copy. Decode the arguments first:
    /// they give the item's length, to which the client may have added padding. There is none if the
    /// data came inline.
    pub fn take_bulk(&mut self) -> Option<Bulk> {
        let mut buffers = self.fetched.iter_mut().map(|it| &mut it.data);
        buffers.find(|it| !it.is_empty()).map(core::mem::take)
    }
}
