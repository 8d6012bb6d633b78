//! The work requests that change a key's reach: binding a window, and invalidation.

use mlx_common::hw::wqe::bind;

use super::memory::{Accessor, Memory};
use super::region::{Backing, Binding};
use super::silicon::Silicon;
use crate::transport::{Access, Denied, RemoteRights};

/// Who asks for a key to be invalidated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Invalidator {
    Owner,
    Peer,
}

impl<S: Silicon> Memory<S> {
    /// Carries out a bind segment. A length of zero unbinds a type 1 window.
    pub fn bind(&mut self, by: Accessor, segment: &[u8; bind::SIZE]) -> Result<(), Denied> {
        let (key, region_key) = (bind::NEW_RKEY.get(segment), bind::REGION_LKEY.get(segment));
        let (address, length) = (bind::ADDRESS.get(segment), bind::LENGTH.get(segment));
        let (type_2, zero_based) = (bind::TYPE_2.get(segment), bind::ZERO_BASED.get(segment));
        let rights = RemoteRights {
            read: bind::REMOTE_READ.get(segment),
            write: bind::REMOTE_WRITE.get(segment),
            atomic: bind::ATOMIC.get(segment),
        };

        let number = S::region_number(key);
        let window = self.regions.get(number).ok_or(Denied)?;
        let fits_type = if type_2 {
            window.abilities.type_2_window && window.is_free && length != 0
        } else {
            !window.abilities.type_2_window && !zero_based
        };
        if !matches!(window.backing, Backing::Window(_)) || window.pd != by.pd || !fits_type {
            return Err(Denied);
        }
        if length != 0 {
            let needs = if rights.write || rights.atomic {
                Access::LocalWrite
            } else {
                Access::LocalRead
            };
            let region = self.region_mut(region_key).ok_or(Denied)?;
            if region.is_free || !region.bindable || region.pd != by.pd || !region.allows(needs) {
                return Err(Denied);
            }
            region.offset_of(address, length).ok_or(Denied)?;
            region.windows += 1;
        }

        self.unbind(number);
        let window = self.regions.get_mut(number).ok_or(Denied)?;
        window.key = key;
        window.start = if zero_based { 0 } else { address };
        window.length = length;
        window.remote = rights;
        window.is_free = false;
        window.backing = Backing::Window((length != 0).then_some(Binding {
            region_key,
            address,
            qpn: type_2.then_some(by.qpn),
        }));
        Ok(())
    }

    /// Frees a fast-registered region or a type 2 window. One that is free already stays so.
    pub fn invalidate(&mut self, by: Accessor, key: u32, who: Invalidator) -> Result<(), Denied> {
        let region = self.region_mut(key).ok_or(Denied)?;
        let abilities = region.abilities;
        let may_be_free = abilities.fast_pages != 0 || abilities.type_2_window;
        let enabled = abilities.local_invalidation
            && (who == Invalidator::Owner || abilities.remote_invalidation);
        let through_other_qp = matches!(
            region.backing,
            Backing::Window(Some(Binding { qpn: Some(qpn), .. })) if qpn != by.qpn
        );
        if !may_be_free
            || !enabled
            || region.pd != by.pd
            || region.windows != 0
            || (who == Invalidator::Peer && through_other_qp)
        {
            return Err(Denied);
        }
        region.is_free = true;
        self.unbind(S::region_number(key));
        Ok(())
    }

    /// Parts the entry `number` from its region, if it is a bound window.
    pub(super) fn unbind(&mut self, number: u32) {
        if let Some(window) = self.regions.get_mut(number)
            && let Backing::Window(binding) = &mut window.backing
            && let Some(binding) = binding.take()
            && let Some(region) = self.region_mut(binding.region_key)
        {
            region.windows -= 1;
        }
    }
}
