//! The header of the reliable multi-packet protocol, by which a message spans several datagrams.

use core::ops::Range;

use super::Mad;
use super::layout::{codes, fields};

codes! {
    /// The part that a datagram plays in a transfer.
    RmppType(u8) {
        /// A segment of the message.
        DATA = 1;
        /// The receiver's progress, and how far the sender may go.
        ACK = 2;
        /// The receiver lacks the resources to go on.
        STOP = 3;
        /// Either side has found an error.
        ABORT = 4;
    }
}

codes! {
    /// Why a transfer was stopped or aborted.
    RmppStatus(u8) {
        /// It was not.
        NORMAL = 0;
        /// The receiver lacks the resources.
        NO_RESOURCES = 1;
        /// The whole transfer took too long.
        TOO_LONG = 118;
        /// The last segment and the payload length disagree.
        BAD_LENGTH = 119;
        /// The first flag and the segment number disagree.
        BAD_SEGMENT = 120;
        /// The type is unknown or out of place.
        BAD_TYPE = 121;
        /// An ACK's window ends before its segment.
        WINDOW_TOO_SMALL = 122;
        /// An ACK names a segment beyond the window.
        SEGMENT_TOO_BIG = 123;
        /// The status does not fit the type.
        BAD_STATUS = 124;
        /// The version is not served.
        BAD_VERSION = 125;
        /// A window was sent too often with no ACK.
        TOO_MANY_RETRIES = 126;
        /// Any other cause.
        UNSPECIFIED = 127;
    }
}

// These apply only if the class has RMPP.
fields!(#[doc(hidden)] Mad {
    /// RMPP only: the protocol's version.
    rmpp_version, set_rmpp_version: u8 = 192, 8;
    /// RMPP only: the datagram's part.
    rmpp_type, set_rmpp_type: RmppType = 200, 8;
    /// RMPP only: its sender answers in 4.096 µs times two to this power; 31 promises nothing.
    rmpp_response_time, set_rmpp_response_time: u8 = 208, 5;
    /// RMPP only: whether it is the last segment.
    is_last_segment, set_last_segment: bool = 213, 1;
    /// RMPP only: whether it is the first segment.
    is_first_segment, set_first_segment: bool = 214, 1;
    /// RMPP only: whether it is part of a transfer. If not, the other RMPP fields mean nothing.
    is_rmpp_active, set_rmpp_active: bool = 215, 1;
    /// RMPP only: the cause of a STOP or an ABORT.
    rmpp_status, set_rmpp_status: RmppStatus = 216, 8;
    /// RMPP only: the number of this segment, from 1, or of the last that an ACK covers.
    segment, set_segment: u32 = 224, 32;
    /// RMPP data only: the bytes behind the RMPP header. The first segment counts those of all
    /// segments, or says 0 if it does not know. The last counts its own.
    payload_length, set_payload_length: u32 = 256, 32;
    /// RMPP ACK only: the last segment that may be sent.
    window_last, set_window_last: u32 = 256, 32;
});

#[doc(hidden)]
impl Mad {
    /// The version of RMPP.
    pub const RMPP_VERSION: u8 = 1;
    /// The bytes behind the RMPP header: the class's header, then data.
    pub const RMPP_PAYLOAD: usize = Self::SIZE - Self::RMPP_HEADER.end;

    const RMPP_HEADER: Range<usize> = 24..36;

    /// Zeroes the RMPP header, if the class has one.
    pub fn clear_rmpp(&mut self) -> &mut Self {
        if self.class().has_rmpp() {
            self.0[Self::RMPP_HEADER].fill(0);
        }
        self
    }

    /// Its headers with no data, under a fresh and active RMPP header of the type `kind`.
    #[must_use]
    pub fn to_rmpp(&self, kind: RmppType) -> Self {
        const NO_RESPONSE_TIME: u8 = 0x1f;
        let mut mad = self.clone();
        mad.data_mut().fill(0);
        mad.clear_rmpp()
            .set_rmpp_version(Self::RMPP_VERSION)
            .set_rmpp_type(kind)
            .set_rmpp_response_time(NO_RESPONSE_TIME)
            .set_rmpp_active(true);
        mad
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mad::NodeRecord;

    #[test]
    fn the_header_has_the_specified_bytes() {
        let mut mad = Mad::get::<NodeRecord>(0).to_rmpp(RmppType::DATA);
        mad.set_first_segment(true)
            .set_segment(1)
            .set_payload_length(0x1b8);
        let header = [1, 1, 0xfb, 0, 0, 0, 0, 1, 0, 0, 1, 0xb8];
        assert_eq!(mad.as_bytes()[24..36], header);
        assert_eq!(mad.set_last_segment(true).as_bytes()[26], 0xff);
    }
}
