//! The arguments that put adapters into a QEMU guest.

use serde_json::json;

use super::Adapter;

/// Slots of the root bus from here on are free on a q35 machine with its default devices.
const FIRST_SLOT: usize = 0x10;
/// The most adapters that [`qemu_arguments`] has slots for.
pub const MAX_ADAPTERS_PER_GUEST: usize = 15;

/// Arguments for `qemu-system-x86_64`, 10.1 or later: a machine whose memory the cards can reach,
/// and each adapter behind a root port of its own.
///
/// # Panics
/// If there are more than [`MAX_ADAPTERS_PER_GUEST`] adapters.
pub fn qemu_arguments(adapters: &[Adapter], memory_mib: u32) -> Vec<String> {
    assert!(
        adapters.len() <= MAX_ADAPTERS_PER_GUEST,
        "too many adapters"
    );
    let memory = format!("memory-backend-memfd,id=ibtl-memory,size={memory_mib}M,share=on");
    let mut options = vec![
        ("-M", "q35,memory-backend=ibtl-memory".to_owned()),
        ("-m", memory_mib.to_string()),
        ("-object", memory),
    ];
    for (slot, adapter) in (FIRST_SLOT..).zip(adapters) {
        let bus = format!("ibtl-{}", adapter.name);
        let root_port = format!("pcie-root-port,id={bus},chassis={slot},addr={slot:#x}");
        let card = json!({
            "driver": "vfio-user-pci",
            "socket": {"type": "unix", "path": adapter.socket},
            "bus": bus,
            // A posted write waits for the scheduler here, far longer than on any bus. The card
            // would then blame the driver for the order and the timing that it sees.
            "x-no-posted-writes": true,
        });
        options.extend([("-device", root_port), ("-device", card.to_string())]);
    }
    let words = options
        .into_iter()
        .map(|(flag, value)| [flag.to_owned(), value]);
    words.flatten().collect()
}
