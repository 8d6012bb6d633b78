//! Address handles. The card reads a datagram's vector from memory, through a key of the sender's
//! protection domain.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};

use ibtl_ci::driver::{AddressHandle, PdNumber};
use ibtl_ci::sync::WaitLock;
use ibtl_ci::{AddressVector, Error, Host};
use mlx_common::device::Slot;
use mlx_common::hw::av;
use mlx_common::memory::Key;
use mlx_common::queue::{Address, QueueChip};

use crate::queues::TavorQueues;

/// The code of the largest datagram, 2048 bytes.
const MESSAGE_SIZE: u32 = 3;

/// A vector where the card can read it.
pub(crate) struct StoredVector<H: Host> {
    key: Arc<Key<H>>,
    memory: Slot<H>,
}

impl<H: Host> StoredVector<H> {
    pub(crate) fn lkey(&self) -> u32 {
        self.key.get()
    }

    pub(crate) fn address(&self) -> u64 {
        self.memory.bus_address()
    }
}

/// By domain.
type Keys<H> = BTreeMap<u32, Weak<Key<H>>>;

/// Makes address handles. Those of one domain share a key.
pub(crate) struct Addresses<H: Host>(WaitLock<Keys<H>>);

impl<H: Host> Addresses<H> {
    pub(crate) fn new() -> Self {
        Self(WaitLock::new(Keys::new()))
    }

    /// Control.
    pub(crate) fn create(
        &self,
        chip: &TavorQueues<H>,
        pd: PdNumber,
        port: u8,
        vector: &AddressVector,
    ) -> Result<Box<dyn AddressHandle>, Error> {
        let store = |mut bytes: [u8; av::SIZE]| {
            av::MESSAGE_SIZE.set(&mut bytes, MESSAGE_SIZE);
            if let Some(route) = &vector.global {
                // Here the index counts across the ports.
                let earlier =
                    u32::from(port.saturating_sub(1)) * u32::from(chip.device().info().gids);
                av::GID_INDEX.set(&mut bytes, earlier + u32::from(route.source_index));
            }
            let memory = chip.device().slot()?;
            // SAFETY: the slot is new, and longer than a vector.
            unsafe { memory.bytes().cast().write(bytes) };
            let key = self.key_for(chip, pd)?;
            Ok(StoredVector { key, memory })
        };
        Ok(Box::new(Address::new(chip, pd, port, vector, store)?))
    }

    fn key_for(&self, chip: &TavorQueues<H>, pd: PdNumber) -> Result<Arc<Key<H>>, Error> {
        let mut keys = self.0.lock(chip.host());
        if let Some(key) = keys.get(&pd.0).and_then(Weak::upgrade) {
            return Ok(key);
        }
        let key = Arc::new(chip.device().physical_key(pd)?);
        keys.insert(pd.0, Arc::downgrade(&key));
        Ok(key)
    }
}
