//! Looking up the ways to other ports.

use alloc::vec::Vec;

use ibtl_wire::mad::{Components, PathRecord};
use ibtl_wire::{Gid, PKey};

use super::Sa;
use crate::Error;

/// The most that the request's 7 bits can ask for.
const MAX_PATHS: u8 = 0x7f;

/// Paths that serve in both directions, as connections and responses need.
fn query(source: Gid, destination: Option<Gid>, count: u8) -> (PathRecord, Components) {
    let mut template = PathRecord::default();
    template
        .set_source(source)
        .set_destination(destination.unwrap_or_default())
        .set_reversible(true)
        .set_path_count(count.clamp(1, MAX_PATHS));
    let components = PathRecord::SOURCE | PathRecord::REVERSIBLE | PathRecord::PATH_COUNT;
    let end = destination.map_or(Components::NONE, |_| PathRecord::DESTINATION);
    (template, components | end)
}

/// All these paths are reversible. For a path with other demands, use [`get`](Self::get).
impl Sa {
    /// The best path from this port to another.
    pub async fn path_to(&self, destination: Gid) -> Result<PathRecord, Error> {
        self.path_in(None, destination).await
    }

    /// The same, within `partition` if one is given. The key's membership bit does not matter.
    pub async fn path_in(
        &self,
        partition: Option<PKey>,
        destination: Gid,
    ) -> Result<PathRecord, Error> {
        let (mut template, mut components) = query(self.port().gid()?, Some(destination), 1);
        if let Some(pkey) = partition {
            template.set_pkey(pkey.with_membership(true));
            components = components | PathRecord::PKEY;
        }
        self.get(&template, components).await
    }

    /// Up to `count` paths between two ports, and at most 127.
    #[doc(alias = "ibmf_saa_gid_to_pathrecords")]
    pub async fn paths_between(
        &self,
        source: Gid,
        destination: Gid,
        count: u8,
    ) -> Result<Vec<PathRecord>, Error> {
        let (template, components) = query(source, Some(destination), count);
        self.table(&template, components).await
    }

    /// One path to each port that `source` can reach.
    #[doc(alias = "ibmf_saa_paths_from_gid")]
    pub async fn paths_from(&self, source: Gid) -> Result<Vec<PathRecord>, Error> {
        let (template, components) = query(source, None, 1);
        self.table(&template, components).await
    }
}
