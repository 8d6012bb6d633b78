//! One card as a vfio device: its regions, and the requests that reach them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use ibtl_sim::{CardId, SharedFabric, Slot};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_AUTOMASKED, VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_INFO_MASKABLE,
    VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_INTX_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
    VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ,
    VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use super::guest::{Guest, Resources};

const BARS: u8 = 6;
const CONFIG_SIZE: u64 = 4096;
/// The most that one request reads or writes. A processor moves far less.
const MAX_ACCESS: usize = 4096;

pub(super) struct Function {
    fabric: SharedFabric,
    card: CardId,
    guest: Arc<Guest>,
    /// By vfio's index.
    region_sizes: [u64; VFIO_PCI_NUM_REGIONS as usize],
    vectors: u32,
}

/// The size of the card's MSI-X table, from its list of capabilities.
fn msix_vectors(slot: &mut Slot<'_>) -> u32 {
    const FIRST_CAPABILITY: u16 = 0x34;
    const MSIX: u8 = 0x11;
    const TABLE_SIZE: u16 = 0x7ff;

    let mut next = [0];
    slot.read_config(FIRST_CAPABILITY, &mut next);
    while next != [0] {
        let mut header = [0; 4];
        slot.read_config(next[0].into(), &mut header);
        let [id, link, control @ ..] = header;
        if id == MSIX {
            return u32::from(u16::from_le_bytes(control) & TABLE_SIZE) + 1;
        }
        next = [link];
    }
    0
}

impl Function {
    pub fn new(fabric: SharedFabric, card: CardId, guest: Arc<Guest>) -> Self {
        let mut locked = fabric.lock();
        let mut slot = locked.card(card);
        let mut region_sizes = [0; VFIO_PCI_NUM_REGIONS as usize];
        for bar in 0..BARS {
            region_sizes[usize::from(bar)] = slot.bar_size(bar);
        }
        region_sizes[VFIO_PCI_CONFIG_REGION_INDEX as usize] = CONFIG_SIZE;
        let vectors = msix_vectors(&mut slot);
        drop(locked);
        Self {
            fabric,
            card,
            guest,
            region_sizes,
            vectors,
        }
    }

    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    pub fn regions(&self) -> Vec<ServerRegion> {
        let describe = |(index, size)| ServerRegion {
            region_info: vfio_region_info {
                argsz: size_of::<vfio_region_info>() as u32,
                flags: match size {
                    0 => 0,
                    _ => VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE,
                },
                index,
                size,
                ..Default::default()
            },
            sparse_areas: Vec::new(),
            mmap_fd: None,
        };
        (0..).zip(self.region_sizes).map(describe).collect()
    }

    pub fn irqs(&self) -> Vec<IrqInfo> {
        let describe = |index| {
            let (flags, count) = match index {
                VFIO_PCI_INTX_IRQ_INDEX => (VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED, 1),
                VFIO_PCI_MSIX_IRQ_INDEX => (0, self.vectors),
                _ => (0, 0),
            };
            IrqInfo {
                index,
                flags: flags | VFIO_IRQ_INFO_EVENTFD,
                count,
            }
        };
        (0..VFIO_PCI_NUM_IRQS).map(describe).collect()
    }

    /// Readies the card for the next guest. It stops before it loses the memory that it was using.
    pub fn unplug(&mut self) {
        self.fabric.lock().card(self.card).reset();
        *self.guest.resources() = Resources::default();
    }

    fn check_access(&self, region: u32, offset: u64, length: usize) -> io::Result<()> {
        let size = self.region_sizes.get(region as usize).copied().unwrap_or(0);
        let fits = offset
            .checked_add(length as u64)
            .is_some_and(|end| end <= size);
        match fits && (1..=MAX_ACCESS).contains(&length) {
            true => Ok(()),
            false => Err(ErrorKind::InvalidInput.into()),
        }
    }
}

impl ServerBackend for Function {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.check_access(region, offset, data.len())?;
        let mut fabric = self.fabric.lock();
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => fabric.card(self.card).read_config(offset as u16, data),
            bar => fabric.card(self.card).read_bar(bar as u8, offset, data),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.check_access(region, offset, data.len())?;
        let mut fabric = self.fabric.lock();
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => {
                fabric.card(self.card).write_config(offset as u16, data)
            }
            bar => fabric.card(self.card).write_bar(bar as u8, offset, data),
        }
        // Taking the lock anew gives the card its turn. What the write causes at once, such as the
        // interrupt of a NOP, then reaches the guest however long other threads wait to be run.
        drop(fabric);
        drop(self.fabric.lock());
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // What comes with no file is ROM or another device's memory, where no card has business.
        let Some(file) = file else { return Ok(()) };
        let writable = flags.contains(DmaMapFlags::WRITE);
        let memory = &mut self.guest.resources().memory;
        memory.map(address, size, (file, offset), writable)
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let addresses = match flags.contains(DmaUnmapFlags::UNMAP_ALL) {
            true => 0..u64::MAX,
            false => address..address.saturating_add(size),
        };
        self.guest.resources().memory.unmap(addresses);
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.fabric.lock().card(self.card).reset();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        mut files: Vec<File>,
    ) -> io::Result<()> {
        let interrupts = &mut self.guest.resources().interrupts;
        match index {
            VFIO_PCI_INTX_IRQ_INDEX => interrupts.configure_intx(flags, files.pop()),
            VFIO_PCI_MSIX_IRQ_INDEX => {
                let vectors = (start as usize, count as usize, self.vectors as usize);
                interrupts.configure_msix(flags, vectors, files)
            }
            _ if count == 0 => Ok(()),
            _ => Err(ErrorKind::InvalidInput.into()),
        }
    }
}
