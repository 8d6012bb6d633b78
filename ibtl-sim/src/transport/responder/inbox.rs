//! The receive request that an arriving message fills.

use ibtl_wire::packet::Headers;

use super::Refusal;
use crate::transport::memory::total_length;
use crate::transport::qp::Context;
use crate::transport::{Access, Failure, Piece, Queue, ReceiveCompletion, RequestId};

struct Claimed {
    id: RequestId,
    scatter: Result<Vec<Piece>, Failure>,
}

/// The receive in use. One whose UC message was lost stays here for the next.
#[derive(Default)]
pub(super) struct Inbox(Option<Claimed>);

impl Inbox {
    pub(super) fn is_claimed(&self) -> bool {
        self.0.is_some()
    }

    /// Makes sure that a receive is in use.
    pub(super) fn claim(&mut self, context: &mut Context<'_>) -> Result<(), Refusal> {
        if self.0.is_none() {
            let request = context
                .adapter
                .next_receive(context.qpn)
                .ok_or(Refusal::NotReady)?;
            let scatter = request
                .scatter
                .map(|list| list.into_iter().map(Piece::Memory).collect());
            self.0 = Some(Claimed {
                id: request.id,
                scatter,
            });
        }
        Ok(())
    }

    /// Stores `bytes` at `offset` of the receive in use, and gives the offset after them.
    pub(super) fn store(
        &mut self,
        context: &mut Context<'_>,
        offset: u32,
        bytes: &[u8],
    ) -> Result<u32, Refusal> {
        let claimed = self.0.as_ref().ok_or(Refusal::NotReady)?;
        let list = claimed
            .scatter
            .as_ref()
            .map_err(|failure| Refusal::Receive(*failure))?;
        let end = offset
            .checked_add(bytes.len() as u32)
            .filter(|&end| u64::from(end) <= total_length(list));
        let end = end.ok_or(Refusal::Receive(Failure::LocalLength))?;
        context
            .scatter(list, offset, Access::LocalWrite, bytes)
            .map_err(|_| Refusal::Receive(Failure::LocalProtection))?;
        Ok(end)
    }

    /// Completes the receive in use, for a message whose final packet had `headers`.
    pub(super) fn complete(
        &mut self,
        context: &mut Context<'_>,
        headers: &Headers,
        length: u32,
        pkey_index: u16,
    ) {
        let Some(Claimed { id, .. }) = self.0.take() else {
            return;
        };
        let Headers { lrh, bth, .. } = headers;
        let port = context
            .adapter
            .port(context.attributes.path.port)
            .filter(|port| port.owns(lrh.destination));
        let completion = ReceiveCompletion {
            id,
            opcode: bth.opcode,
            length,
            immediate: headers.immediate,
            invalidated: headers.invalidate,
            solicited: bth.solicited,
            source_qpn: headers
                .deth
                .map_or(context.attributes.remote_qpn, |deth| deth.source),
            source_lid: lrh.source,
            service_level: lrh.service_level,
            path_bits: port.map_or(0, |port| port.path_bits(lrh.destination)),
            has_grh: headers.deth.is_some() && headers.grh.is_some(),
            pkey_index,
        };
        context.adapter.complete_receive(context.qpn, completion);
    }

    pub(super) fn flush(&mut self, context: &mut Context<'_>, first: Failure) {
        let taken = self.0.take().map(|claimed| claimed.id);
        if taken.is_some() || !context.attributes.uses_srq {
            context
                .adapter
                .flush(context.qpn, Queue::Receive, taken.as_slice(), first);
        }
    }
}
