//! The values that QP attributes may have, and those that they have by default.

use ibtl_ci::{
    Access, AckTimeout, AddressVector, Error, Features, QpAttributes, RnrRetry, RnrTimer, Transport,
};
use ibtl_wire::{Mtu, Psn, QKey};

use crate::Hca;

const MAX_RETRY_COUNT: u8 = 7;
const MAX_RNR_RETRIES: u8 = 6;
const DEFAULT_DEPTH: u8 = 4;

/// What bringing a queue pair up assumes for a required attribute that the caller leaves out. The
/// peer's address and number, and a UD queue pair's Q_Key, have no default.
pub(super) fn defaults(hca: &Hca, transport: Transport) -> QpAttributes {
    let mut defaults = QpAttributes::new()
        .port(1)
        .pkey_index(0)
        .access(Access::empty())
        .mtu(Mtu::Bytes1024)
        .receive_psn(Psn::default())
        .send_psn(Psn::default())
        .responder_depth(DEFAULT_DEPTH.min(hca.info().max_responder_depth))
        .initiator_depth(DEFAULT_DEPTH.min(hca.info().max_initiator_depth))
        .rnr_timer(RnrTimer::default())
        .ack_timeout(AckTimeout::default())
        .retry_count(MAX_RETRY_COUNT)
        .rnr_retry(RnrRetry::Times(MAX_RNR_RETRIES));
    defaults.qkey = match transport {
        Transport::Smi { .. } => Some(QKey::default()),
        Transport::Gsi { .. } => Some(QKey::GSI),
        _ => None,
    };
    defaults
}

/// Checks each attribute that is set against the adapter's limits.
pub(super) fn check(hca: &Hca, attributes: &QpAttributes) -> Result<(), Error> {
    let info = hca.info();
    attributes
        .port
        .map_or(Ok(()), |port| hca.check_port(port))?;
    attributes
        .pkey_index
        .map_or(Ok(()), |index| hca.check_pkey_index(index))?;
    attributes
        .access
        .map_or(Ok(()), |rights| hca.check_remote_rights(rights))?;
    attributes
        .path
        .map_or(Ok(()), |path| check_peer(hca, &path))?;
    if attributes.mtu == Some(Mtu::Bytes4096) {
        hca.require(Features::MTU_4096)?;
    }
    if attributes.alternate_path.is_some() || attributes.migration.is_some() {
        hca.require(Features::PATH_MIGRATION)?;
    }
    if let Some(alternate) = &attributes.alternate_path {
        hca.check_port(alternate.port)?;
        hca.check_pkey_index(alternate.pkey_index)?;
        check_peer(hca, &alternate.path)?;
    }
    let rnr_retries = match attributes.rnr_retry {
        Some(RnrRetry::Times(times)) => Some(times),
        _ => None,
    };
    [
        (
            "the responder depth",
            attributes.responder_depth,
            info.max_responder_depth,
        ),
        (
            "the initiator depth",
            attributes.initiator_depth,
            info.max_initiator_depth,
        ),
        ("the retry count", attributes.retry_count, MAX_RETRY_COUNT),
        ("the RNR retry count", rnr_retries, MAX_RNR_RETRIES),
    ]
    .into_iter()
    .try_for_each(|(what, asked, limit)| Error::check_limit(what, asked.unwrap_or(0), limit))
}

fn check_peer(hca: &Hca, path: &AddressVector) -> Result<(), Error> {
    hca.check_path(path)?;
    if !path.lid.is_unicast() {
        return Err(Error::InvalidArgument(
            "a connection's path needs a unicast LID",
        ));
    }
    Ok(())
}
