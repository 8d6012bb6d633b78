//! Where a datagram goes, or comes from.

use ibtl_core::{AddressVector, GlobalRoute};
use ibtl_wire::mad::ClassPortInfo;
use ibtl_wire::{Gid, Lid, PKey, QKey, Qpn};

/// A peer's queue pair, and the way there. That of a received message is the way back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibmf_addr_info_t")]
pub struct Address {
    /// The LID, the service level and any global route.
    pub vector: AddressVector,
    /// The queue pair.
    pub qpn: Qpn,
    /// Its key. With the top bit set, as in [`QKey::GSI`], the sender's own key is sent.
    pub qkey: QKey,
    /// The partition. Only QP1 chooses one for each send, and takes either membership.
    pub pkey: PKey,
}

impl Address {
    /// QP1 of the port `lid`, in the default partition: for every class but subnet management.
    pub fn general(lid: Lid) -> Self {
        Self {
            vector: AddressVector::new(lid),
            qpn: Qpn::GSI,
            qkey: QKey::GSI,
            pkey: PKey::DEFAULT,
        }
    }

    /// QP0 of the port `lid`, for subnet management that is routed by LID.
    pub fn subnet(lid: Lid) -> Self {
        Self::general(lid).queue_pair(Qpn::SMI, QKey::default())
    }

    /// Wherever a [directed](ibtl_wire::mad::Mad::directed) datagram's own route leads.
    pub fn directed() -> Self {
        Self::subnet(Lid::PERMISSIVE)
    }

    /// The sender's own queue pair. The message never leaves the host, so it needs no LID and no
    /// link, and the firmware asks it for no M_Key.
    pub fn loopback() -> Self {
        Self::general(Lid::default())
    }

    /// The same port, at another queue pair.
    #[must_use]
    pub fn queue_pair(self, qpn: Qpn, qkey: QKey) -> Self {
        Self { qpn, qkey, ..self }
    }

    /// The same, with a global route header.
    #[must_use]
    pub fn global(mut self, route: GlobalRoute) -> Self {
        self.vector.global = Some(route);
        self
    }

    /// The peer's LID.
    pub fn lid(&self) -> Lid {
        self.vector.lid
    }

    /// The peer's GID, if there is a global route.
    pub fn gid(&self) -> Option<Gid> {
        self.vector.global.map(|route| route.destination)
    }

    /// Whether it is [`loopback`](Self::loopback). No datagram from a link has this address.
    pub fn is_loopback(&self) -> bool {
        self.lid() == Lid::default()
    }

    /// Where a redirect from this address points, if it names a LID.
    pub(crate) fn redirected(mut self, info: &ClassPortInfo) -> Option<Self> {
        self.vector.lid = Some(info.redirect_lid()).filter(|lid| lid.is_unicast())?;
        self.vector.service_level = info.redirect_service_level();
        let (gid, before) = (info.redirect_gid(), self.vector.global);
        self.vector.global = (gid != Gid::default()).then(|| {
            let mut route = before.unwrap_or(GlobalRoute::new(gid));
            route.destination = gid;
            route.traffic_class = info.redirect_traffic_class();
            route.flow_label = info.redirect_flow_label();
            route
        });
        if info.redirect_pkey().is_valid() {
            self.pkey = info.redirect_pkey();
        }
        Some(self.queue_pair(info.redirect_qpn(), info.redirect_qkey()))
    }
}

/// The place of a partition in a port's table: of that very key, or else of its other membership.
pub(crate) fn pkey_index(table: &[PKey], pkey: PKey) -> Result<u16, crate::Error> {
    let place = |wanted| table.iter().position(|&entry| entry == wanted);
    let index = place(pkey).or_else(|| {
        [true, false]
            .into_iter()
            .find_map(|is_full| place(pkey.with_membership(is_full)))
    });
    let index = index.filter(|_| pkey.is_valid());
    Ok(index.ok_or(crate::Error::NotInPartition(pkey))? as u16)
}
