//! Hearing of what happens in the subnet.

use alloc::collections::VecDeque;
use alloc::sync::Arc;

use ibtl_wire::mad::{
    Attribute, Components, InformInfo, Mad, Method, Notice, PortCapabilities, Status, TrapNumber,
};
use ibtl_wire::{Gid, Guid, Lid, Qpn};

use super::Sa;
use super::claims::{Hold, Name, Terms};
use crate::{Error, Received};

/// We answer a report within 4.096 µs times two to this power: about a second.
const RESPONSE_TIME: u8 = 18;
/// How many reports are remembered, to know a repeat of one whose answer was lost.
const REMEMBERED: usize = 16;

/// What a subscriber hears.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibmf_saa_subnet_event_t")]
pub enum SubnetEvent {
    /// A port has joined the subnet.
    PortUp(Gid),
    /// A port has left it.
    PortDown(Gid),
    /// A multicast group was created.
    GroupCreated(Gid),
    /// A multicast group was deleted.
    GroupDeleted(Gid),
    /// The port with this LID has new capabilities.
    CapabilitiesChanged(Lid, PortCapabilities),
    /// The node with this LID has a new system image GUID.
    SystemImageChanged(Lid, Guid),
    /// Any other notice.
    Other(Notice),
    /// The administrator may have lost our record, so events may be missed from now on.
    Lapsed,
    /// It has the record again.
    Renewed,
}

impl From<Notice> for SubnetEvent {
    fn from(notice: Notice) -> Self {
        let (gid, lid) = (notice.subject_gid(), notice.subject_lid());
        match notice.trap_number() {
            _ if !notice.is_generic() => Self::Other(notice),
            TrapNumber::GID_IN_SERVICE => Self::PortUp(gid),
            TrapNumber::GID_OUT_OF_SERVICE => Self::PortDown(gid),
            TrapNumber::GROUP_CREATED => Self::GroupCreated(gid),
            TrapNumber::GROUP_DELETED => Self::GroupDeleted(gid),
            TrapNumber::CAPABILITIES_CHANGED => {
                Self::CapabilitiesChanged(lid, notice.capabilities())
            }
            TrapNumber::SYSTEM_IMAGE_CHANGED => {
                Self::SystemImageChanged(lid, notice.system_image_guid())
            }
            _ => Self::Other(notice),
        }
    }
}

/// Keeps a handler of the subnet's events. The port unsubscribes when its last one drops; a call
/// that another thread has begun may still finish.
#[derive(Debug)]
#[must_use = "dropping it ends the subscription"]
pub struct Subscription(Hold);

/// One subscription to all generic notices serves every subscriber of the port.
struct Everything;

impl Everything {
    fn request(subscribes: bool) -> Mad {
        let mut info = InformInfo::default();
        info.set_first_lid(Lid::PERMISSIVE)
            .set_generic(true)
            .set_subscribes(subscribes)
            .set_notice_type(u16::MAX)
            .set_trap_number(TrapNumber::ANY)
            .set_qpn(Qpn::GSI)
            .set_response_time(RESPONSE_TIME)
            .set_producer(u32::MAX);
        Mad::query(Method::SET, &info, Components::NONE)
    }
}

impl Terms for Everything {
    fn add(&self, _: Gid) -> Mad {
        Self::request(true)
    }

    fn remove(&self, _: Gid) -> Mad {
        Self::request(false)
    }
}

/// A restarted administrator may use an ID again, so the notice counts too.
pub(super) type RecentReports = VecDeque<(u64, Notice)>;

impl Sa {
    /// Has deferred work call `handler` with the subnet's events, from when this ends.
    pub async fn subscribe(
        &self,
        handler: impl Fn(SubnetEvent) + Send + Sync + 'static,
    ) -> Result<Subscription, Error> {
        let hold = self.hold(Name::Subscription, Arc::new(Everything)).await?;
        hold.set_handler(Arc::new(handler));
        Ok(Subscription(hold))
    }

    pub(super) fn on_report(&self, report: &Received) {
        let mad = report.mad();
        let is_notice = (mad.method(), mad.attribute_id()) == (Method::REPORT, Notice::ID);
        if !is_notice || report.from.lid() != self.port().info().sm_lid {
            return;
        }
        // The administrator repeats a report that goes unanswered.
        let _ = self.0.client.respond(report, mad.response(Status::SUCCESS));

        let notice = Notice::from_prefix(report.data());
        let entry = (mad.transaction_id(), notice.clone());
        let scheduler = self.port().site().framework().scheduler();
        let mut recent = self.0.recent_reports.lock(scheduler);
        if recent.contains(&entry) {
            return;
        }
        recent.truncate(REMEMBERED - 1);
        recent.push_front(entry);
        drop(recent);
        self.tell(Name::Subscription, &notice.into());
    }
}

impl Subscription {
    /// Whether the administrator is believed to have it now.
    pub fn is_registered(&self) -> bool {
        self.0.is_registered()
    }

    /// Does what dropping does, and waits for the administrator's answer.
    pub async fn cancel(self) -> Result<(), Error> {
        self.0.release().await
    }
}
