//! What a request asks of the MTU, the rate and the packet lifetime of a path or a group.

use ibmf::mad::{MulticastMember, PathRecord, Selector, Status};
use ibtl_wire::Mtu;

use super::query::Query;
use crate::manager::PACKET_LIFETIME;
use crate::manager::subnet::Capacity;

/// Each rate in units of 2.5 Gb/s, with its code, from the fastest.
const RATES: [(u8, u8); 9] = [
    (48, 10),
    (32, 9),
    (24, 8),
    (16, 7),
    (12, 4),
    (8, 6),
    (4, 3),
    (2, 5),
    (1, 2),
];

fn rate_of(code: u8) -> Option<u8> {
    RATES.iter().find(|it| it.1 == code).map(|it| it.0)
}

/// A selector and its value, if the request names them.
struct Demand(Option<(Selector, u8)>);

impl Demand {
    /// A value that is named may still be no valid one. With no selector, it is asked for exactly.
    fn new(selector: Option<Selector>, value: Option<Option<u8>>) -> Result<Self, Status> {
        match (selector.unwrap_or(Selector::EXACTLY), value) {
            (Selector::BEST, _) | (_, None) => Ok(Self(None)),
            (selector, Some(Some(value))) => Ok(Self(Some((selector, value)))),
            (_, Some(None)) => Err(Status::INVALID_REQUEST),
        }
    }

    fn admits(&self, offer: u8) -> bool {
        match self.0 {
            Some((Selector::GREATER, value)) => offer > value,
            Some((Selector::LESS, value)) => offer < value,
            Some((Selector::EXACTLY, value)) => offer == value,
            _ => true,
        }
    }
}

pub(super) struct Demands {
    mtu: Demand,
    rate: Demand,
    lifetime: Demand,
}

impl Demands {
    pub fn admit(&self, offer: Capacity) -> bool {
        self.mtu.admits(offer.mtu.code())
            && self.rate.admits(offer.rate)
            && self.lifetime.admits(PACKET_LIFETIME)
    }

    /// The most that they admit within `limit`.
    pub fn best_within(&self, limit: Capacity) -> Option<Capacity> {
        let mtu = (1..=limit.mtu.code()).rfind(|&code| self.mtu.admits(code));
        let mut rates = RATES.into_iter().map(|(rate, _)| rate);
        let offer = Capacity {
            mtu: Mtu::from_code(mtu?)?,
            rate: rates.find(|&rate| rate <= limit.rate && self.rate.admits(rate))?,
        };
        self.admit(offer).then_some(offer)
    }
}

/// A record that has those three fields, each with its selector.
pub(super) trait Rated: Sized {
    fn demands(query: &Query<'_, Self>) -> Result<Demands, Status>;
    fn set_capacity(&mut self, capacity: Capacity) -> &mut Self;
}

macro_rules! rated {
    ($($record:ty),*) => {$(
        impl Rated for $record {
            fn demands(query: &Query<'_, Self>) -> Result<Demands, Status> {
                let mtu = Demand::new(
                    query.field(Self::MTU_SELECTOR, Self::mtu_selector),
                    query.field(Self::MTU, |it| it.mtu().map(Mtu::code)),
                )?;
                let rate = Demand::new(
                    query.field(Self::RATE_SELECTOR, Self::rate_selector),
                    query.field(Self::RATE, |it| rate_of(it.rate())),
                )?;
                let lifetime = Demand::new(
                    query.field(Self::LIFETIME_SELECTOR, Self::lifetime_selector),
                    query.field(Self::LIFETIME, |it| Some(it.lifetime())),
                )?;
                Ok(Demands { mtu, rate, lifetime })
            }

            fn set_capacity(&mut self, capacity: Capacity) -> &mut Self {
                let rate = RATES.iter().find(|rate| rate.0 <= capacity.rate);
                self.set_mtu_selector(Selector::EXACTLY)
                    .set_mtu(Some(capacity.mtu))
                    .set_rate_selector(Selector::EXACTLY)
                    .set_rate(rate.map_or(0, |rate| rate.1))
                    .set_lifetime_selector(Selector::EXACTLY)
                    .set_lifetime(PACKET_LIFETIME)
            }
        }
    )*};
}

rated!(PathRecord, MulticastMember);
