//! Alternate paths.

use ibcm::AlternateStatus;
use ibtl_core::{Gid, Migration};

use crate::rig::*;

fn migration_of(ends: &[Endpoint; 2]) -> [(Migration, u8); 2] {
    ends.each_ref().map(|end| {
        end.qp
            .query()
            .map(|(_, it)| (it.migration.unwrap(), it.port.unwrap()))
            .unwrap()
    })
}

#[test]
fn after_a_migration_the_disconnect_follows_the_new_path() {
    across_chips(|rig| {
        for (first, is_forced) in [(0, false), (1, false), (0, true), (1, true)] {
            let ends = rig.ends(Transport::Rc);
            let mut connections =
                Vec::from(rig.connect(&ends, &Options::new().alternate_path(rig.path(2))));
            rig.exchange(&ends);
            assert_eq!(migration_of(&ends), [(Migration::Armed, 1); 2]);
            if is_forced {
                ends[first].qp.migrate().unwrap();
            }
            rig.testbed.node(0).set_link(1, false);
            rig.exchange(&ends);
            assert_eq!(migration_of(&ends), [(Migration::Migrated, 2); 2]);

            let wire = rig.tap(|_| true);
            rig.testbed.block_on(connections.remove(first).disconnect());
            assert_eq!(connections[0].ended(), Some(Error::Disconnected));
            let port = |node: usize| rig.testbed.node(node).host().card().port(2);
            assert_eq!(
                Vec::from_iter(wire.all().iter().map(|seen| seen.from)),
                [port(first), port(1 - first)]
            );
            rig.testbed.node(0).set_link(1, true);
            rig.testbed.run_until_idle();
        }
    });
}

#[test]
fn a_path_is_loaded_into_a_working_connection_and_again_after_each_migration() {
    across_chips(|rig| {
        let ends = rig.ends(Transport::Rc);
        let [mut active, _passive] = rig.connect(&ends, &Options::new());
        for port in [2, 1, 2] {
            let mut load =
                |path: &PathRecord| rig.testbed.block_on(active.load_alternate_path(path));
            assert_eq!(
                load(&rig.path(3 - port)),
                Err(Error::AlternatePathRefused(AlternateStatus::IS_CURRENT))
            );
            let astray = load(rig.path(port).set_destination(Gid::from_bytes([1; 16])));
            assert_eq!(
                astray,
                Err(Error::AlternatePathRefused(AlternateStatus::INVALID_GID))
            );
            load(&rig.path(port)).unwrap();
            rig.exchange(&ends);
            ends[0].qp.migrate().unwrap();
            rig.exchange(&ends);
            assert_eq!(migration_of(&ends), [(Migration::Migrated, port); 2]);
        }
    });
}

#[test]
fn an_alternate_path_that_the_server_cannot_use_does_not_stop_the_connection() {
    across_chips(|rig| {
        let (ends, mut astray) = (rig.ends(Transport::Rc), rig.path(2));
        astray.set_destination(Gid::from_bytes([1; 16]));
        let _connections = rig.connect(&ends, &Options::new().alternate_path(astray));
        rig.exchange(&ends);
        assert_eq!(migration_of(&ends), [(Migration::Migrated, 1); 2]);
    });
}

#[test]
fn loading_a_path_ends_when_its_connection_does() {
    across_chips(|rig| {
        let ends = rig.ends(Transport::Rc);
        let ([mut active, passive], path) = (rig.connect(&ends, &Options::new()), rig.path(2));
        rig.tap(|mad| mad.attribute_id() != LoadAlternatePath::ID);
        let (start, loading) = (rig.testbed.now(), active.load_alternate_path(&path));
        let (outcome, ()) = rig.testbed.block_on(zip(loading, passive.disconnect()));
        assert_eq!(outcome, Err(Error::Disconnected));
        assert!(rig.testbed.now() - start < Duration::from_millis(100));
    });
}
