//! Two links on a managed subnet.

use std::net::Ipv4Addr;
use std::time::Duration;

use ibmf::{Error, Resolver};
use ibtl_core::Gid;
use ibtl_sim::{Chip, Testbed};
use ipoib::{Config, Link};

use crate::host::{Host, PING_HEADERS, pattern};

/// Those of the real capture.
pub const NEAR: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 34);
pub const FAR: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 58);
pub const NOBODY: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 99);
/// After this, a new link has made both its announcements.
pub const ANNOUNCING: Duration = Duration::from_secs(3);

pub fn config(address: Ipv4Addr) -> Config {
    Config::new(address, 16)
}

pub fn on_each_chip(test: impl Fn(&Testbed)) {
    for chips in [[Chip::Hermon, Chip::Tavor], [Chip::Tavor, Chip::Hermon]] {
        test(&Testbed::new(chips).unwrap());
    }
}

pub fn open(testbed: &Testbed, node: usize, config: &Config) -> Link {
    let link = Link::open(testbed.node(node).port(1), config);
    testbed.block_on(link).unwrap()
}

pub fn both(testbed: &Testbed) -> (Link, Link) {
    (
        open(testbed, 0, &config(NEAR)),
        open(testbed, 1, &config(FAR)),
    )
}

pub fn resolve(testbed: &Testbed, link: &Link, address: Ipv4Addr) -> Result<Gid, Error> {
    testbed.block_on(link.resolve(address.into()))
}

/// One ping that fills the MTU must come back.
pub fn ping(testbed: &Testbed, from: &Link, to: &Link) {
    let (_server, data) = (Host::new(to).serve(), pattern(from.mtu() - PING_HEADERS));
    let reply = testbed.block_on(Host::new(from).ping(to.config().address, &data));
    assert_eq!(reply, Ok(data));
}
