//! Data to move, and to compare afterwards.

use ibtl_core::RemoteRegion;

/// Bytes that differ from place to place, and from one length to the next.
pub fn pattern(len: usize) -> Vec<u8> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    let states = std::iter::successors(Some(len as u32), next).skip(1);
    states.map(|state| (state >> 24) as u8).take(len).collect()
}

/// All that a region holds.
pub fn contents(region: &RemoteRegion) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}
