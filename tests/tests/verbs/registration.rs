//! Registering memory that the kernel owns, scattered or not.

use crate::rig::*;

#[apply(on_all_pairings)]
fn an_adopted_vector_is_sent_from_and_written_into_with_no_copy(rig: &Rig) {
    let (a, b) = rig.rc();
    let target = vec![0u8; 10_001];
    let place = target.as_ptr();
    let region =
        b.pd.expose(b.hca.adopt(target).unwrap(), Access::REMOTE_WRITE)
            .unwrap();
    let mut source =
        a.pd.register(a.hca.adopt(pattern(10_001)).unwrap())
            .unwrap();
    a.succeed(SendRequest::write(
        source.take(10_001).unwrap(),
        region.remote(),
    ));
    let target: Vec<u8> = region.revoke().unwrap().into_owner().unwrap();
    assert!(target.as_ptr() == place && target == pattern(10_001));
}

#[apply(on_all_pairings)]
fn scattered_pages_make_one_region(rig: &Rig) {
    let (a, b) = rig.rc();
    // Joined against the order of allocation, so that no two neighbours are adjacent by chance.
    let mut pieces = [100, 4096, 8192, 4096]
        .map(|len| b.hca.allocate(len).unwrap())
        .into_iter()
        .rev();
    let mut memory = pieces.next().unwrap();
    pieces.for_each(|piece| memory.append(piece).unwrap());
    let region = b.pd.expose(memory, Access::REMOTE).unwrap();
    a.succeed(a.write(&pattern(16_484), region.remote()));
    assert_eq!(
        *a.succeed(a.read(9000, region.remote().offset(4000))),
        pattern(16_484)[4000..13_000]
    );
    let memory = region.revoke().unwrap();
    assert!(memory.pieces().map(<[u8]>::len).eq([4096, 8192, 4096, 100]));
    assert!(memory.pieces().flatten().eq(&pattern(16_484)));
}

/// More pages than one firmware command or one page of translations holds.
#[apply(on_all_pairings)]
fn every_page_of_a_large_region_is_its_own(rig: &Rig) {
    const PAGES: usize = 1100;
    let (a, b) = rig.rc();
    let mut region =
        b.pd.expose(b.hca.allocate(PAGES * 4096).unwrap(), Access::REMOTE_READ)
            .unwrap();
    let mut buffer = a.buffer(8);
    let places = (1..PAGES)
        .step_by(7)
        .chain([510, 511, 512, 1024, PAGES - 1])
        .map(|page| page * 4096 - 4);
    for place in places.clone() {
        region.write(place, &(place as u64).to_be_bytes()).unwrap();
    }
    for place in places {
        buffer = a.succeed(SendRequest::read(
            buffer,
            region.remote().offset(place as u64),
        ));
        assert_eq!(*buffer, (place as u64).to_be_bytes());
    }
}

#[apply(on_all_pairings)]
fn a_region_is_not_deregistered_while_a_buffer_of_it_is_posted(rig: &Rig) {
    let (a, _b) = rig.rc();
    let mut region = a.pd.register(a.hca.allocate(64).unwrap()).unwrap();
    a.qp.post_receive(region.take(64).unwrap()).unwrap();
    let refused = region.deregister().unwrap_err();
    assert!(matches!(refused.error, Error::InUse(_)));
    drop(a.qp.reset().unwrap());
    assert_eq!(refused.value.deregister().unwrap().len(), 64);
}

#[apply(on_all_pairings)]
fn three_hundred_registrations_in_turn_have_different_keys(rig: &Rig) {
    let mut memory = rig.a.hca.allocate(8).unwrap();
    let mut keys = std::collections::HashSet::new();
    for _ in 0..300 {
        let region = rig.a.pd.expose(memory, Access::REMOTE_READ).unwrap();
        assert!(keys.insert(region.remote().key));
        memory = region.revoke().unwrap();
    }
}
