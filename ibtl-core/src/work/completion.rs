//! Completions that own their buffers.

use core::mem::ManuallyDrop;

use ibtl_ci::{Opcode, Source, Status};
use ibtl_wire::{Qpn, RKey};

use crate::Buffer;
use crate::handle::debug_by_getters;
use crate::memory::Attachment;

/// The end of one request, with its buffer. Dropping it drops the buffer.
// The driver writes these straight into the caller's array: the raw id is the buffer.
#[repr(transparent)]
#[doc(alias = "ibt_wc_t", alias = "ibv_wc")]
pub struct Completion(ibtl_ci::Completion);

impl Completion {
    /// # Safety
    ///
    /// A safe queue has just given `raw` back, and no other copy is used.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: ibtl_ci::Completion) -> Self {
        Self(raw)
    }

    /// The buffer's [`id`](Buffer::id).
    #[inline]
    pub fn id(&self) -> u64 {
        // SAFETY: this completion owns the buffer, and the view is not kept.
        unsafe { Buffer::from_request_id(self.0.id()) }.id()
    }

    /// The buffer. After a successful receive, its length is the message's; after a failed one, or a
    /// write with immediate data, it is 0.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        // SAFETY: the completion is forgotten.
        unsafe { ManuallyDrop::new(self).take_buffer() }
    }

    /// The buffer if the request succeeded, and otherwise the failure, which `?` turns into an
    /// [`Error`](crate::Error). A failure drops the buffer; [`into_buffer`](Self::into_buffer) keeps it.
    #[inline]
    pub fn into_result(self) -> Result<Buffer, Status> {
        if self.is_success() {
            Ok(self.into_buffer())
        } else {
            Err(self.status())
        }
    }

    /// # Safety
    ///
    /// It is called once, and `self` is not used afterwards.
    #[inline]
    unsafe fn take_buffer(&mut self) -> Buffer {
        // SAFETY: this completion owns the buffer, and gives it up.
        let mut buffer = ManuallyDrop::into_inner(unsafe { Buffer::from_request_id(self.0.id()) });
        match self.opcode() {
            Opcode::ReceiveWriteWithImmediate => buffer.set_received(0),
            opcode if opcode.is_receive() => buffer.set_received(self.byte_len().unwrap_or(0)),
            _ if buffer.descriptor().attachment.is_some() => self.detach(&mut buffer),
            _ => {}
        }
        buffer
    }

    fn detach(&self, buffer: &mut Buffer) {
        if let Some(Attachment::Loan(loan)) = buffer.descriptor_mut().attachment.take()
            && self.is_success()
        {
            loan.succeeded();
        }
    }
}

/// Repeats the getters of the raw completion, whose id must stay hidden.
macro_rules! getters {
    ($($(#[$doc:meta])* $name:ident -> $type:ty;)*) => {
        impl Completion {$(
            $(#[$doc])*
            #[inline]
            pub fn $name(&self) -> $type {
                self.0.$name()
            }
        )*}
    };
}

getters! {
    /// How the request ended.
    status -> Status;
    /// Whether it succeeded.
    is_success -> bool;
    /// What it did. This holds for failures too.
    opcode -> Opcode;
    /// Its queue pair.
    qpn -> Qpn;
    /// The bytes that a successful receive, or a signalled read or atomic, brought in. A datagram
    /// counts 40 for its GRH, present or not.
    byte_len -> Option<u32>;
    /// The number that came with a received message.
    immediate -> Option<u32>;
    /// The key of ours that a received message invalidated.
    invalidated -> Option<RKey>;
    /// The place of the message's partition in the port's table. Cards report it only on QP1.
    pkey_index -> Option<u16>;
    /// Who sent a received message.
    source -> Option<Source>;
    /// Whether the card wrote no entry for it, and a later one proves its success.
    was_unsignalled -> bool;
    /// The vendor's own code for a failure.
    vendor_syndrome -> Option<u32>;
}

impl Drop for Completion {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: nothing uses a value after its drop.
        drop(unsafe { self.take_buffer() });
    }
}

debug_by_getters!(Completion, id, status, opcode, qpn, byte_len);
