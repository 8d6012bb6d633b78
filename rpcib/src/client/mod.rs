//! The calling side.

mod caller;
mod chunk;
mod exchange;
mod table;
mod ticket;
mod upkeep;

use core::fmt;
use core::time::Duration;

pub(crate) use caller::Caller;

use crate::xdr::{self, Decode, Decoder, Encode};
use crate::{Auth, Bulk, Error, Peer, Procedure, Transport};

/// Calls one server. Any number of calls may run at once: those beyond the credits wait their turn.
///
/// No call is sent twice. After [a lost connection](Error::is_connection_lost) the caller decides.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    peer: Peer,
    auth: Auth,
}

impl Client {
    pub(crate) fn new(transport: Transport, peer: Peer) -> Self {
        Self {
            transport,
            peer,
            auth: Auth::None,
        }
    }

    /// Sets the credentials of its calls, which are AUTH_NONE at first.
    #[must_use]
    pub fn with_auth(self, auth: impl Into<Auth>) -> Self {
        Self {
            auth: auth.into(),
            ..self
        }
    }

    /// Makes a call that has no bulk data, and whose results fit inline.
    pub async fn call<R>(
        &self,
        procedure: Procedure,
        arguments: &(impl Encode + ?Sized),
    ) -> Result<R, Error>
    where
        R: for<'r> Decode<'r>,
    {
        self.prepare(procedure).call(arguments).await
    }

    /// Begins a call that needs more.
    pub fn prepare(&self, procedure: Procedure) -> Call<'_> {
        Call {
            client: self,
            procedure,
            timeout: self.transport.adapters.limits.call_timeout,
            max_results: 0,
            source: None,
            sink: None,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.peer).finish()
    }
}

/// A call that has not been made yet.
///
/// The server can reach bulk data only during the call. It is back when the call ends, well or not.
/// If the future is dropped, the data is revoked and freed, and its [`Bulk`] is left empty; a server
/// that still reaches for it breaks the connection.
///
/// ```
/// use rpcib::xdr::BulkHere;
/// use rpcib::{Bulk, Client, Error, Procedure};
///
/// const WRITE: Procedure = Procedure::new(0x2000_0001, 1, 1);
/// const READ: Procedure = Procedure::new(0x2000_0001, 1, 2);
///
/// async fn there_and_back(client: &Client, block: u64, data: &mut Bulk) -> Result<(), Error> {
///     let () = client.prepare(WRITE).sending(data).call(&(block, BulkHere)).await?;
///     let BulkHere = client.prepare(READ).receiving(data).call(&block).await?;
///     Ok(())
/// }
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is called"]
pub struct Call<'a> {
    client: &'a Client,
    procedure: Procedure,
    timeout: Duration,
    max_results: usize,
    source: Option<&'a mut Bulk>,
    sink: Option<&'a mut Bulk>,
}

impl<'a> Call<'a> {
    /// Has the server fetch `data` as the item for which the arguments have [`xdr::BulkHere`].
    pub fn sending(self, data: &'a mut Bulk) -> Self {
        Self {
            source: Some(data).filter(|it| !it.is_empty()),
            ..self
        }
    }

    /// Has the server put the bulk data of the results into `data`, up to its length. Decode that item
    /// as [`xdr::BulkHere`] or by [`Decoder::bulk`]. After a success, `data` has the item's length.
    pub fn receiving(self, data: &'a mut Bulk) -> Self {
        Self {
            sink: Some(data).filter(|it| !it.is_empty()),
            ..self
        }
    }

    /// Says how long the results may be, bulk data aside. Those that do not fit inline, which may mean
    /// 512 bytes, fail with [`Error::Chunks`] unless this has made room.
    pub fn max_results(self, max_results: usize) -> Self {
        Self {
            max_results,
            ..self
        }
    }

    /// Replaces [`Limits::call_timeout`](crate::Limits::call_timeout). A call that has been sent and
    /// runs out of time ends its connection, because nothing else wins its credit back.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Makes the call. With chunks, it may wait for firmware.
    pub async fn call<R>(self, arguments: &(impl Encode + ?Sized)) -> Result<R, Error>
    where
        R: for<'r> Decode<'r>,
    {
        self.call_with(arguments, |from| from.get()).await
    }

    /// Makes the call, and has `decode` read the results where they arrived.
    pub async fn call_with<R>(
        mut self,
        arguments: &(impl Encode + ?Sized),
        decode: impl FnOnce(&mut Decoder<'_>) -> Result<R, xdr::Error>,
    ) -> Result<R, Error> {
        let client = self.client;
        let adapters = &client.transport.adapters;
        let data = [self.source.as_deref(), self.sink.as_deref()];
        let caller = (adapters.choose(&client.peer, data, &mut self.timeout)).await?;
        let mut ticket = caller.enqueue(&client.peer, self.timeout)?;
        let turn = ticket.turn().await?;
        let mut exchange = exchange::Exchange::new(&mut self, ticket, turn);
        let outcome = match exchange.send(&arguments) {
            Ok(()) => exchange.wait().await,
            Err(error) => Err(error),
        };
        outcome.and(exchange.revoke().await)?;
        exchange.decode(decode)
    }
}
