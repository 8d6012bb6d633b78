//! An adapter's part in a directed route, which can only begin or end there.
//!
//! On the way out the hop pointer counts the links crossed, and ends one past the hop count. On the
//! way back it counts down to 0. A route may also begin and end with a stretch by LID.

use ibtl_wire::Lid;
use ibtl_wire::mad::Mad;

/// How a datagram leaves.
#[derive(Debug, PartialEq)]
pub(super) enum Departure {
    /// Over the port's link, to the permissive LID.
    Link,
    /// To the LID that its sender gave, where the directed part begins.
    ByLid,
    /// Not at all: its route has no hops.
    Local,
}

/// The LIDs at the near and the far end of the route, in the datagram's direction.
fn ends(mad: &Mad) -> (Lid, Lid) {
    match mad.is_returning() {
        false => (mad.directed_source(), mad.directed_destination()),
        true => (mad.directed_destination(), mad.directed_source()),
    }
}

/// Takes the first step. `None` if the route does not begin at `port`.
pub(super) fn depart(mad: &mut Mad, port: u8) -> Option<Departure> {
    let ((near, far), count) = (ends(mad), mad.hop_count());
    if count > Mad::MAX_HOPS {
        return None;
    }
    if near != Lid::PERMISSIVE {
        return Some(Departure::ByLid);
    }
    let (start, next, path) = match mad.is_returning() {
        false => (0, 1, mad.initial_path()),
        true => (count + 1, count, mad.return_path()),
    };
    let departure = match count {
        _ if mad.hop_pointer() != start => return None,
        0 => (far == Lid::PERMISSIVE).then_some(Departure::Local)?,
        _ => (path[usize::from(next)] == port).then_some(Departure::Link)?,
    };
    mad.set_hop_pointer(next);
    Some(departure)
}

/// Takes the last step. `None` if the route does not end here.
pub(super) fn arrive(mad: &mut Mad, port: u8) -> Option<()> {
    let (pointer, count) = (mad.hop_pointer(), mad.hop_count());
    if count > Mad::MAX_HOPS {
        return None;
    }
    let (last, end) = match mad.is_returning() {
        false => (count, count + 1),
        true => (1, 0),
    };
    if pointer == last && ends(mad).1 == Lid::PERMISSIVE {
        if !mad.is_returning() && count > 0 {
            mad.return_path_mut()[usize::from(count)] = port;
        }
        mad.set_hop_pointer(end);
    }
    (mad.hop_pointer() == end).then_some(())
}

#[cfg(test)]
mod tests {
    use ibtl_wire::mad::NodeInfo;

    use super::*;

    fn along(ports: &[u8]) -> Mad {
        Mad::get::<NodeInfo>(0).directed(ports).unwrap()
    }

    #[test]
    fn one_link_is_crossed_there_and_back() {
        let mut mad = along(&[2]);
        assert_eq!(depart(&mut mad, 2), Some(Departure::Link));
        assert_eq!(mad.hop_pointer(), 1);
        assert_eq!(arrive(&mut mad, 1), Some(()));
        assert_eq!((mad.hop_pointer(), mad.return_path()[1]), (2, 1));
        mad.set_returning(true);
        assert_eq!(depart(&mut mad, 1), Some(Departure::Link));
        assert_eq!(mad.hop_pointer(), 1);
        assert_eq!((arrive(&mut mad, 2), mad.hop_pointer()), (Some(()), 0));
    }

    #[test]
    fn an_adapter_passes_nothing_on() {
        let mut midway = along(&[1, 2]);
        assert_eq!(arrive(midway.set_hop_pointer(1), 1), None);
        let mut goes_on_by_lid = along(&[1]);
        goes_on_by_lid.set_directed_destination(Lid::new(9));
        assert_eq!(arrive(goes_on_by_lid.set_hop_pointer(1), 1), None);
        assert_eq!(depart(&mut along(&[2]), 1), None);
    }

    #[test]
    fn no_pointer_or_count_leaves_the_paths() {
        let values = [0, 1, 2, 62, 63, 64, 65, 254, 255];
        for (pointer, count) in values.into_iter().flat_map(|a| values.map(|b| (a, b))) {
            for returning in [false, true] {
                let mut mad = along(&[1; 63]);
                mad.set_hop_pointer(pointer)
                    .set_hop_count(count)
                    .set_returning(returning);
                let passed = depart(&mut mad.clone(), 1).is_some() | arrive(&mut mad, 1).is_some();
                assert!(!passed || count <= 63 && pointer <= count + 1);
            }
        }
    }
}
