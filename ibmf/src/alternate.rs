//! Further queue pairs, with keys of their own.

use alloc::sync::{Arc, Weak};
use core::ops::Deref;
use core::time::Duration;

use ibtl_core::sync::{self, WaitLock};
use ibtl_core::{Qp, QpAttributes, QpState, Transport};
use ibtl_wire::{PKey, QKey, Qpn};

use crate::address::pkey_index;
use crate::channel::{Channel, Keys, Seat};
use crate::{Client, Error, Event, Port, Watch};

/// How long a paused send queue may take to drain, and how often it is asked.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
const DRAIN_INTERVAL: Duration = Duration::from_micros(100);

/// What an alternate queue pair carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// Management datagrams of any general class, each on its own.
    Mad,
    /// The same, and segmented messages in the classes that have RMPP.
    Rmpp,
    /// [Raw](crate::Message::raw) datagrams, with no transactions.
    Raw,
}

/// A UD queue pair for management, such as the target of a redirect. It is the [`Client`] of all that
/// arrives there. Dropping it frees the queue pair, and fails what is still open.
///
/// A Q_Key with the top bit set can only be sent by a queue pair that has it. So one that talks to
/// QP1 needs [`QKey::GSI`].
#[derive(Debug)]
#[doc(alias = "ibmf_qp_handle_t", alias = "ibmf_free_qp")]
pub struct AlternateQp {
    client: Client,
    keyholder: Arc<Keyholder>,
    _watch: Watch,
}

#[derive(Debug)]
struct Keyholder {
    qp: Qp,
    /// The partition's place in the port's table, as the card has it.
    index: WaitLock<u16>,
    channel: Weak<Channel>,
}

impl Port {
    /// Makes an alternate queue pair. It may wait for firmware.
    #[doc(alias = "ibmf_alloc_qp")]
    pub fn create_alternate_qp(
        &self,
        framing: Framing,
        pkey: PKey,
        qkey: QKey,
    ) -> Result<AlternateQp, Error> {
        let index = pkey_index(&self.hca().pkeys(self.number())?, pkey)?;
        let (channel, qp) =
            Channel::open(self.site(), Transport::Ud, framing, Keys { pkey, qkey })?;
        let keyholder = Arc::new(Keyholder {
            qp,
            index: WaitLock::new(index),
            channel: Arc::downgrade(&channel),
        });
        let watcher = Arc::clone(&keyholder);
        let watch = self.watch(move |event| watcher.on_event(event));
        self.site().check_open()?;
        Ok(AlternateQp {
            client: Client::new(self, &channel, Seat::Everything)?,
            keyholder,
            _watch: watch,
        })
    }
}

impl AlternateQp {
    /// Its number.
    #[doc(alias = "ibmf_query_qp")]
    pub fn qpn(&self) -> Qpn {
        self.keyholder.qp.qpn()
    }

    /// Its partition.
    pub fn pkey(&self) -> PKey {
        self.channel().keys().pkey
    }

    /// The key that datagrams for it must carry.
    pub fn qkey(&self) -> QKey {
        self.channel().keys().qkey
    }

    /// Changes both keys, once the sends that have begun are done. It may wait for firmware.
    #[doc(alias = "ibmf_modify_qp")]
    pub fn modify(&self, pkey: PKey, qkey: QKey) -> Result<(), Error> {
        let keys = Some(Keys { pkey, qkey });
        self.keyholder.apply(self.channel(), keys)
    }
}

impl Deref for AlternateQp {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for AlternateQp {
    fn drop(&mut self) {
        self.channel().close(Error::Freed);
    }
}

impl Keyholder {
    fn on_event(&self, event: Event) {
        let Some(channel) = self.channel.upgrade() else {
            return;
        };
        match event {
            Event::Closed(error) => channel.close(error),
            // The subnet manager may have moved the partition within the table.
            Event::Changed => {
                if let Err(error) = self.apply(&channel, None) {
                    // Its index may name another partition by now.
                    log::warn!("queue pair {} is closed: {error}", self.qp.qpn());
                    channel.close(error);
                }
            }
            _ => {}
        }
    }

    /// Gives the card `keys`, or the present ones again.
    fn apply(&self, channel: &Channel, keys: Option<Keys>) -> Result<(), Error> {
        let site = &channel.site;
        let mut held = self.index.lock(site.framework().scheduler());
        channel.check_open()?;
        let keys = keys.unwrap_or_else(|| channel.keys());
        let index = pkey_index(&site.hca().pkeys(site.number)?, keys.pkey)?;
        if (index, keys.qkey) != (*held, channel.keys().qkey) {
            match self.change(
                channel,
                &QpAttributes::new().pkey_index(index).qkey(keys.qkey),
            ) {
                // The card may have stopped it. One that is flushed starts again, with the channel's
                // keys and their present index.
                Err(_) if keys == channel.keys() => site.hca().insist(|| self.qp.flush())?,
                changed => changed?,
            }
        }
        *held = index;
        channel.set_keys(keys);
        Ok(())
    }

    fn change(&self, channel: &Channel, changes: &QpAttributes) -> Result<(), ibtl_core::Error> {
        let hca = self.qp.hca();
        hca.insist(|| self.qp.pause(false))?;
        let changed = self.change_drained(changes);
        let unpaused = hca.insist(|| self.qp.unpause());
        // It would take sends, and complete none.
        if let Err(error) = unpaused
            && self.is_paused()
        {
            channel.close(error.into());
        }
        changed.and(unpaused)
    }

    fn is_paused(&self) -> bool {
        use QpState::{SendQueueDrained, SendQueueDraining};
        matches!(self.qp.state(), SendQueueDraining | SendQueueDrained)
    }

    fn change_drained(&self, changes: &QpAttributes) -> Result<(), ibtl_core::Error> {
        let (hca, framework) = (self.qp.hca(), self.qp.hca().framework());
        let end = framework.now().saturating_add(DRAIN_LIMIT);
        let state = || hca.insist(|| self.qp.query()).map(|it| it.0);
        while state()? == QpState::SendQueueDraining && framework.now() < end {
            sync::sleep(framework.scheduler(), DRAIN_INTERVAL);
        }
        hca.insist(|| self.qp.modify(QpState::SendQueueDrained, changes))
    }
}
