//! The broadcast group, whose settings are the link's.

use ibmf::mad::{JoinState, MulticastMember};
use ibmf::sa::Membership;
use ibmf::{Error, Port};
use ibtl_core::{AddressHandle, AddressVector, GlobalRoute, Pd, QpAttributes, Rate};
use ibtl_wire::{Gid, Guid, PKey, QKey};

/// A transient group of link-local scope, and IPv4's signature. The P_Key follows.
const PREFIX: u64 = 0xff12_401b_0000_0000;
const PKEY_SHIFT: u32 = 16;
const ALL_HOSTS: Guid = Guid::new(0xffff_ffff);

pub(super) async fn join(port: &Port, pkey: PKey) -> Result<Membership, Error> {
    port.pkey_index(pkey)?;
    let prefix = PREFIX | u64::from(pkey.with_membership(true).get()) << PKEY_SHIFT;
    let mut record = MulticastMember::default();
    record
        .set_group(Gid::new(prefix, ALL_HOSTS))
        .set_join_state(JoinState::FULL)
        .set_pkey(pkey.with_membership(true));
    port.sa()?.join_with(&record, MulticastMember::PKEY).await
}

/// Looks up the way to another member's port, within the partition.
pub(super) async fn path(port: &Port, pkey: PKey, to: Gid) -> Result<AddressVector, Error> {
    let path = port.sa()?.path_in(Some(pkey), to).await?;
    Ok(port.along(&path)?.vector)
}

/// What the queue pair must be set to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Keys {
    pub qkey: QKey,
    pkey_index: u16,
}

impl Keys {
    pub fn attributes(self, port: &Port) -> QpAttributes {
        let attributes = QpAttributes::new().port(port.number());
        attributes.pkey_index(self.pkey_index).qkey(self.qkey)
    }
}

/// The group as of one join.
pub(super) struct Group {
    pub address: AddressHandle,
    pub keys: Keys,
    /// The longest datagram, with its header.
    pub datagram_len: usize,
}

impl Group {
    pub fn new(port: &Port, pd: &Pd, pkey: PKey, record: &MulticastMember) -> Result<Self, Error> {
        let fits = |&bytes: &usize| bytes <= port.info().max_mtu.bytes();
        let datagram_len = record.mtu().map(|mtu| mtu.bytes()).filter(fits);
        let datagram_len = datagram_len.ok_or(Error::BadReply("the port lacks the group's MTU"))?;
        if !record.lid().is_multicast() {
            return Err(Error::BadReply("the group has no multicast LID"));
        }
        let mut route = GlobalRoute::new(record.group());
        route.traffic_class = record.traffic_class();
        route.flow_label = record.flow_label();
        route.hop_limit = record.hop_limit();
        let mut vector = AddressVector::new(record.lid()).service_level(record.service_level());
        vector.rate = Rate::from_code(record.rate());
        Ok(Self {
            address: pd.create_address(port.number(), &vector.global(route))?,
            keys: Keys {
                qkey: record.qkey(),
                pkey_index: port.pkey_index(pkey)?,
            },
            datagram_len,
        })
    }
}
