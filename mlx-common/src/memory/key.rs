//! One MPT entry's life.

use alloc::sync::Arc;
use core::ops::Range;

use ibtl_ci::driver::{PdNumber, Region, RegionSpec};
use ibtl_ci::sync::WaitLock;
use ibtl_ci::{Access, Error, Host, LKey, PAGE_SIZE};
use ibtl_wire::RKey;

use crate::card::Dma;
use crate::chip::KeyUse;
use crate::device::{Device, Table};
use crate::firmware::{Command, is_refusal};
use crate::hw::command::{NO_OUTPUT, Opcode, Status};
use crate::hw::mpt;

/// What an MPT entry holds on to.
pub(crate) struct Entry<H: Host> {
    /// The key as the table holds it.
    key: u32,
    mtts: Option<Range<u32>>,
    /// The driver's own memory that the key reaches.
    _memory: Option<Arc<Dma<H>>>,
}

/// An MPT entry that the card holds. One that is dropped is taken back by [`Device::tidy`].
pub struct Key<H: Host> {
    pub(super) device: Arc<Device<H>>,
    /// As the wire carries it.
    key: u32,
    entry: WaitLock<Option<Entry<H>>>,
}

/// The shared fields of a region's entry.
pub(super) fn region_entry(pd: PdNumber, access: Access, start: u64, len: u64) -> [u8; mpt::SIZE] {
    let mut image = window_entry(pd);
    for flag in [mpt::REGION, mpt::MEMORY_IO, mpt::LOCAL_READ] {
        flag.set(&mut image, true);
    }
    for (flag, right) in [
        (mpt::LOCAL_WRITE, Access::LOCAL_WRITE),
        (mpt::REMOTE_READ, Access::REMOTE_READ),
        (mpt::REMOTE_WRITE, Access::REMOTE_WRITE),
        (mpt::ATOMIC, Access::REMOTE_ATOMIC),
        (mpt::BIND, Access::BIND),
    ] {
        flag.set(&mut image, access.contains(right));
    }
    mpt::STATUS.set(&mut image, mpt::STATUS_SOFTWARE);
    mpt::START.set(&mut image, start);
    mpt::LENGTH.set(&mut image, len);
    image
}

/// The entry of an unbound type 1 window.
pub(super) fn window_entry(pd: PdNumber) -> [u8; mpt::SIZE] {
    let mut image = [0; mpt::SIZE];
    mpt::PD.set(&mut image, pd.0);
    image
}

impl<H: Host> Device<H> {
    /// Control: registers a caller's memory.
    pub(crate) fn register(self: &Arc<Self>, spec: &RegionSpec<'_>) -> Result<Key<H>, Error> {
        let page = PAGE_SIZE as u64;
        let touched = (spec.len.checked_sub(1))
            .and_then(|last| spec.address.checked_add(last))
            .map(|last| last / page - spec.address / page + 1);
        let aligned = spec.pages.iter().all(|bus| bus.is_multiple_of(page));
        if touched != Some(spec.pages.len() as u64) || !aligned {
            return Err(Error::InvalidArgument("the pages do not match the region"));
        }
        let run = self.take_mtts(spec.pages.len(), spec.pages.iter().copied())?;
        let image = region_entry(spec.pd, spec.access, spec.address, spec.len);
        self.add_key(image, KeyUse::Region(run), None)
    }

    /// Control: registers a queue's memory, at the address 0.
    pub(crate) fn buffer_key(
        self: &Arc<Self>,
        pd: PdNumber,
        memory: &Arc<Dma<H>>,
    ) -> Result<Key<H>, Error> {
        let run = self.take_mtts(memory.pages().len(), memory.pages())?;
        let image = region_entry(pd, Access::LOCAL_WRITE, 0, memory.size() as u64);
        self.add_key(image, KeyUse::Region(run), Some(memory.clone()))
    }

    /// Control: makes a key by which queue pairs in `pd` read by bus address. No peer can use it.
    pub fn physical_key(self: &Arc<Self>, pd: PdNumber) -> Result<Key<H>, Error> {
        let mut image = region_entry(pd, Access::empty(), 0, u64::MAX);
        mpt::PHYSICAL.set(&mut image, true);
        self.add_key(image, KeyUse::Untranslated, None)
    }

    /// Control: hands an entry to the card. The MTTs of `purpose` are the key's, or freed on failure.
    pub(super) fn add_key(
        self: &Arc<Self>,
        mut image: [u8; mpt::SIZE],
        purpose: KeyUse,
        memory: Option<Arc<Dma<H>>>,
    ) -> Result<Key<H>, Error> {
        self.chip.describe_key(&mut image, &purpose);
        let mtts = match purpose {
            KeyUse::Region(run) | KeyUse::FastRegistration(run) => Some(run),
            KeyUse::Untranslated => None,
        };
        let key = self.take_number(Table::Mpt).and_then(|key| {
            mpt::KEY.set(&mut image, key);
            let command = Command::new(Opcode::Sw2HwMpt).input(&image);
            let handed = self.run(command.modifier(self.index_of(Table::Mpt, key)));
            handed.inspect_err(|_| self.free_number(Table::Mpt, key))?;
            Ok(key)
        });
        let key = key.inspect_err(|_| mtts.iter().for_each(|run| self.free_mtts(run.clone())))?;
        Ok(Key {
            device: self.clone(),
            key: key.rotate_left(self.card().family().key_rotation),
            entry: WaitLock::new(Some(Entry {
                key,
                mtts,
                _memory: memory,
            })),
        })
    }

    /// The command that takes the entry of `key`, as the table holds it, from the card.
    pub(crate) fn key_removal(&self, key: u32) -> Command<'static> {
        let command = Command::new(Opcode::Hw2SwMpt).variant(NO_OUTPUT);
        command.modifier(self.index_of(Table::Mpt, key))
    }

    /// Control: takes an entry from the card. It stays where it is until then, since a logger may unwind.
    pub(crate) fn remove_key(&self, held: &mut Option<Entry<H>>) -> Result<(), Error> {
        if let Some(entry) = held {
            self.reclaim(self.key_removal(entry.key))?;
        }
        if let Some(entry) = held.take() {
            self.free_number(Table::Mpt, entry.key);
            entry.mtts.into_iter().for_each(|run| self.free_mtts(run));
        }
        Ok(())
    }
}

impl<H: Host> Key<H> {
    /// The key, as work requests and packets carry it.
    #[inline]
    pub fn get(&self) -> u32 {
        self.key
    }

    /// Control: takes the key from the card. The entry's next user gets a key past `latest`, which
    /// is the last value that this one has had on the wire.
    pub(super) fn destroy_at(&self, latest: u32) -> Result<(), Error> {
        let device = &self.device;
        let mut held = self.entry.lock(device.host());
        let Some(entry) = &mut *held else {
            return Ok(());
        };
        entry.key = latest.rotate_right(device.card().family().key_rotation);
        if let Err(error) = device.remove_key(&mut held) {
            return Err(match is_refusal(&error, Status::WindowsBound) {
                true => Error::InUse("a region with a window bound to it"),
                false => error,
            });
        }
        drop(held);
        device.tidy();
        Ok(())
    }
}

impl<H: Host> Drop for Key<H> {
    fn drop(&mut self) {
        // After a shut-down the card holds nothing, and nobody would tidy.
        if let Some(entry) = self.entry.get_mut().take()
            && !self.device.is_stopped()
        {
            self.device.retired.lock(self.device.host()).push(entry);
        }
    }
}

// SAFETY: `destroy` succeeds only once HW2SW_MPT has, which also empties the card's caches of the
// entry, or once the card has stopped.
unsafe impl<H: Host> Region for Key<H> {
    fn lkey(&self) -> LKey {
        LKey::new(self.key)
    }

    fn rkey(&self) -> RKey {
        RKey::new(self.key)
    }

    fn destroy(&self) -> Result<(), Error> {
        self.destroy_at(self.key)
    }
}
