//! A switch's part in a directed route.
//!
//! On the way out the hop pointer counts the links crossed, and ends one past the hop count. On
//! the way back it counts down to zero. A route may begin and end with a stretch by LID.

use ibtl_wire::Lid;
use ibtl_wire::mad::Mad;

/// Where a directed-route datagram goes next.
#[derive(Debug, PartialEq)]
pub(super) enum Hop {
    /// Out of this port.
    Port(u8),
    /// By the forwarding tables.
    Lid(Lid),
    /// To the switch's own agent.
    Agent,
}

/// Moves a datagram that came in by `input` one hop on. `None` if its route makes no sense here.
pub(super) fn advance(mad: &mut Mad, input: u8) -> Option<Hop> {
    let (pointer, count) = (mad.hop_pointer(), mad.hop_count());
    if count > Mad::MAX_HOPS || pointer > count + 1 {
        return None;
    }
    let by_lid = |lid| (lid != Lid::PERMISSIVE).then_some(Hop::Lid(lid));
    if mad.is_returning() {
        let next = pointer.checked_sub(1)?;
        mad.set_hop_pointer(next);
        return match next {
            // No subnet manager runs on this switch, so a route cannot end here.
            0 => by_lid(mad.directed_source()),
            _ => Some(Hop::Port(mad.return_path()[usize::from(next)])),
        };
    }
    if pointer > count {
        return Some(Hop::Agent);
    }
    if pointer > 0 {
        mad.return_path_mut()[usize::from(pointer)] = input;
    }
    mad.set_hop_pointer(pointer + 1);
    Some(match pointer < count {
        true => Hop::Port(mad.initial_path()[usize::from(pointer) + 1]),
        false => by_lid(mad.directed_destination()).unwrap_or(Hop::Agent),
    })
}
