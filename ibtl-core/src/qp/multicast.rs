//! A UD queue pair's multicast groups.

use ibtl_ci::{Error, Features, Transport};
use ibtl_wire::Gid;

use super::QpControl;
use super::control::{QpObject, Settings};

impl QpControl {
    /// Lets it receive the packets of `group` that reach its port. Joining the group on the subnet is
    /// a separate matter. Attaching twice is attaching once, and freeing it detaches it.
    #[doc(alias = "ibt_attach_mcg", alias = "ibv_attach_mcast")]
    pub fn attach_multicast(&self, group: Gid) -> Result<(), Error> {
        self.0
            .require_transport("multicast", self.transport() == Transport::Ud)?;
        self.hca().require(Features::MULTICAST)?;
        if !group.is_multicast() {
            return Err(Error::InvalidArgument("the GID is not a multicast group's"));
        }
        let mut settings = self.0.settings();
        if !settings.groups.contains(&group) {
            self.hca()
                .control(|adapter| adapter.attach_multicast(group, self.qpn()))?;
            settings.groups.insert(group);
        }
        Ok(())
    }

    /// Undoes that.
    #[doc(alias = "ibt_detach_mcg", alias = "ibv_detach_mcast")]
    pub fn detach_multicast(&self, group: Gid) -> Result<(), Error> {
        let mut settings = self.0.settings();
        if !settings.groups.contains(&group) {
            return Err(Error::InvalidArgument(
                "the queue pair is not attached to that group",
            ));
        }
        self.0.leave(&mut settings, group)
    }
}

impl QpObject {
    fn leave(&self, settings: &mut Settings, group: Gid) -> Result<(), Error> {
        self.pd
            .hca()
            .control(|adapter| adapter.detach_multicast(group, self.driver.qpn()))?;
        settings.groups.remove(&group);
        Ok(())
    }

    pub(super) fn leave_all_groups(&self, settings: &mut Settings) -> Result<(), Error> {
        while let Some(&group) = settings
            .groups
            .first()
            .filter(|_| !self.pd.hca().is_stopped())
        {
            self.leave(settings, group)?;
        }
        Ok(())
    }
}
