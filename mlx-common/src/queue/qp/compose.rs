//! Checks a send request of any kind, and composes its entry.

use ibtl_ci::{
    Access, Error, Features, Loan, Opcode, Operation, Payload, QpSizes, RemoteAddress, SendRequest,
    Transport,
};

use super::management::Management;
use super::{Control, Draft, QpChip};
use crate::hw::wqe::{atomic, bind, data, opcode, remote};
use crate::queue::{Address, scatter};

/// The size of an atomic operation's word.
const ATOMIC_LEN: u64 = 8;
const UNKNOWN_PAYLOAD: Error = Error::InvalidArgument("the driver does not know this payload");

/// What an operation needs, and how it is reported.
struct Rules {
    name: &'static str,
    code: u32,
    reported: Opcode,
    reach: Reach,
    needs: Features,
}

/// The transports that have an operation.
enum Reach {
    All,
    Connected,
    Reliable,
}

#[inline]
fn rules(operation: &Operation<'_>) -> Result<Rules, Error> {
    use {Features as F, Opcode as Done, Operation::*, Reach::*};
    const ANY: Features = Features::empty();
    #[rustfmt::skip]
    let (name, code, reported, reach, needs) = match operation {
        Send                   => ("a send", opcode::SEND, Done::Send, All, ANY),
        SendWithImmediate(_)   => ("a send", opcode::SEND_IMMEDIATE, Done::Send, All, ANY),
        SendWithInvalidate(_)  => ("a send with invalidate", opcode::SEND_INVALIDATE, Done::Send, Reliable, F::INVALIDATION),
        Write(_)               => ("an RDMA write", opcode::RDMA_WRITE, Done::Write, Connected, ANY),
        WriteWithImmediate(..) => ("an RDMA write", opcode::RDMA_WRITE_IMMEDIATE, Done::Write, Connected, ANY),
        Read(_)                => ("an RDMA read", opcode::RDMA_READ, Done::Read, Reliable, ANY),
        CompareSwap { .. }     => ("an atomic operation", opcode::COMPARE_SWAP, Done::CompareSwap, Reliable, F::ATOMICS),
        FetchAdd { .. }        => ("an atomic operation", opcode::FETCH_ADD, Done::FetchAdd, Reliable, F::ATOMICS),
        Bind(_)                => ("a bind", opcode::BIND, Done::Bind, Connected, F::MEMORY_WINDOWS),
        FastRegister(_)        => ("a fast registration", opcode::FAST_REGISTER, Done::FastRegister, Connected, F::FAST_REGISTRATION),
        Invalidate(_)          => ("an invalidation", opcode::LOCAL_INVALIDATE, Done::Invalidate, Connected, F::INVALIDATION),
        _ => return Err(Error::InvalidArgument("the driver does not know this operation")),
    };
    Ok(Rules {
        name,
        code,
        reported,
        reach,
        needs,
    })
}

/// A request that has passed every check.
pub(super) struct Composed {
    pub control: Control,
    pub reported: Opcode,
    pub len: u32,
}

/// What a queue pair's entries depend on.
pub(super) struct Composer {
    pub transport: Transport,
    pub sizes: QpSizes,
    /// The port that its datagrams leave by.
    pub port: Option<u8>,
    /// For QP0 and QP1.
    pub management: Management,
}

impl Composer {
    pub(super) fn compose<C: QpChip>(
        &mut self,
        chip: &C,
        request: &SendRequest<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<Composed, Error> {
        let rules = rules(&request.operation)?;
        self.check(chip, &rules, request)?;
        let mut control = Control {
            opcode: rules.code,
            flags: request.flags,
            ..Control::default()
        };
        add_operation::<C>(&request.operation, &mut control, draft)?;
        let mut len = 0;
        if !control.changes_key {
            len = self.measure(rules.reported, request.payload)?;
            self.add_envelope_and_payload(chip, request, len, &mut control, draft)?;
        }
        control.units = draft.units();
        Ok(Composed {
            control,
            reported: rules.reported,
            len: len.try_into().unwrap_or(u32::MAX),
        })
    }

    fn check<C: QpChip>(
        &self,
        chip: &C,
        rules: &Rules,
        request: &SendRequest<'_>,
    ) -> Result<(), Error> {
        let transport = self.transport;
        if !chip.device().info().features.contains(rules.needs) {
            return Err(Error::Unsupported(rules.needs));
        }
        let applies = match rules.reach {
            Reach::All => true,
            Reach::Connected => transport.is_connected(),
            Reach::Reliable => transport == Transport::Rc,
        };
        let what = match (applies, transport.is_connected(), request.destination) {
            (false, ..) => rules.name,
            (_, true, Some(_)) => "a destination",
            (_, false, None) => {
                return Err(Error::InvalidArgument("a datagram needs a destination"));
            }
            _ => return Ok(()),
        };
        Err(Error::WrongTransport { what, transport })
    }

    /// Checks the payload, and gives its length.
    #[inline]
    fn measure(&self, kind: Opcode, payload: Payload<'_>) -> Result<u64, Error> {
        let segments = match payload {
            Payload::Segments(segments) => segments,
            Payload::Inline(bytes) if matches!(kind, Opcode::Send | Opcode::Write) => {
                Error::check_limit("the inline payload", bytes.len(), self.sizes.inline)?;
                return Ok(bytes.len() as u64);
            }
            Payload::Inline(_) => {
                return Err(Error::InvalidArgument(
                    "only sends and writes can be inline",
                ));
            }
            _ => return Err(UNKNOWN_PAYLOAD),
        };
        let (count, len) = scatter::checked(segments, self.sizes.send_segments)?
            .fold((0, 0), |(count, len), next| {
                (count + 1, len + u64::from(next.len))
            });
        if matches!(kind, Opcode::CompareSwap | Opcode::FetchAdd) && (count, len) != (1, ATOMIC_LEN)
        {
            return Err(Error::InvalidArgument(
                "an atomic operation takes one segment of 8 bytes",
            ));
        }
        Ok(len)
    }

    fn add_envelope_and_payload<C: QpChip>(
        &mut self,
        chip: &C,
        request: &SendRequest<'_>,
        len: u64,
        control: &mut Control,
        draft: &mut Draft<'_>,
    ) -> Result<(), Error> {
        let mut trailer: &[u8] = &[];
        if let Some(to) = request.destination {
            let address = Address::<C::Vector>::of(to.address)?;
            if self.port != Some(address.port) {
                return Err(Error::InvalidArgument(
                    "the address handle is for another port",
                ));
            }
            if self.transport == Transport::Ud {
                C::add_datagram(draft, &address.stored, to);
            } else {
                let headers =
                    self.management
                        .headers(chip, self.transport, address, to, len, control)?;
                draft.add_inline(&headers, C::SPLITS_INLINE);
                trailer = Management::trailer(len);
            }
        }
        match request.payload {
            Payload::Inline(bytes) => {
                draft.add_inline(bytes, C::SPLITS_INLINE);
                control.is_inline = !bytes.is_empty() && trailer.is_empty();
            }
            Payload::Segments(segments) => {
                for segment in scatter::checked(segments, self.sizes.send_segments)? {
                    let bytes = draft.add(data::SIZE);
                    data::LENGTH.set(bytes, segment.len);
                    data::LKEY.set(bytes, segment.key.get());
                    data::ADDRESS.set(bytes, segment.address);
                }
            }
            _ => return Err(UNKNOWN_PAYLOAD),
        }
        draft.add_inline(trailer, C::SPLITS_INLINE);
        Ok(())
    }
}

/// Adds what is particular to an operation.
fn add_operation<C: QpChip>(
    operation: &Operation<'_>,
    control: &mut Control,
    draft: &mut Draft<'_>,
) -> Result<(), Error> {
    match *operation {
        Operation::SendWithImmediate(immediate) => control.immediate = immediate,
        Operation::SendWithInvalidate(key) => control.immediate = key.get(),
        Operation::Write(target) | Operation::Read(target) => add_remote(draft, target),
        Operation::WriteWithImmediate(target, immediate) => {
            control.immediate = immediate;
            add_remote(draft, target);
        }
        Operation::CompareSwap {
            remote,
            compare,
            swap,
        } => add_atomic(draft, remote, swap, compare),
        Operation::FetchAdd { remote, add } => add_atomic(draft, remote, add, 0),
        Operation::Bind(loan) => add_bind(draft, loan),
        Operation::FastRegister(loan) => C::add_fast_register(draft, loan)?,
        Operation::Invalidate(key) => C::add_invalidate(draft, key)?,
        _ => {}
    }
    control.changes_key = matches!(
        operation,
        Operation::Bind(_) | Operation::FastRegister(_) | Operation::Invalidate(_)
    );
    Ok(())
}

fn add_remote(draft: &mut Draft<'_>, target: RemoteAddress) {
    let bytes = draft.add(remote::SIZE);
    remote::ADDRESS.set(bytes, target.address);
    remote::RKEY.set(bytes, target.key.get());
}

fn add_atomic(draft: &mut Draft<'_>, target: RemoteAddress, swap_or_add: u64, compare: u64) {
    add_remote(draft, target);
    let bytes = draft.add(atomic::SIZE);
    atomic::SWAP_OR_ADD.set(bytes, swap_or_add);
    atomic::COMPARE.set(bytes, compare);
}

fn add_bind(draft: &mut Draft<'_>, loan: &Loan<'_>) {
    let bytes = draft.add(bind::SIZE);
    bind::REMOTE_READ.set(bytes, loan.access.contains(Access::REMOTE_READ));
    bind::REMOTE_WRITE.set(bytes, loan.access.contains(Access::REMOTE_WRITE));
    bind::ATOMIC.set(bytes, loan.access.contains(Access::REMOTE_ATOMIC));
    bind::NEW_RKEY.set(bytes, loan.rkey.get());
    bind::REGION_LKEY.set(bytes, loan.region.get());
    bind::ADDRESS.set(bytes, loan.address);
    bind::LENGTH.set(bytes, loan.len);
}
