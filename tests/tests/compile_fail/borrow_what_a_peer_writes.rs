use ibtl_core::{Access, Buffer, Lease, LendingKey, Memory, Pd, RemoteRegion};

fn keep_a_slice_of_exposed_memory(pd: &Pd, memory: Memory) -> u8 {
    let bytes = memory.pieces().next().unwrap();
    let _ = pd.expose(memory, Access::REMOTE_WRITE);
    bytes[0]
}

fn keep_a_slice_of_a_lent_buffer(key: LendingKey, buffer: Buffer) -> u8 {
    let bytes = &buffer[..];
    let _ = key.lend(buffer, Access::REMOTE_WRITE);
    bytes[0]
}

fn slice_a_region(region: &RemoteRegion) -> &[u8] {
    region
}

fn slice_a_lease(lease: &Lease) -> &[u8] {
    lease
}

fn main() {}
