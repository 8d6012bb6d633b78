//! Why a work request failed, as an error completion entry gives it.
#![allow(missing_docs)]

pub const LOCAL_LENGTH: u32 = 0x01;
pub const LOCAL_QP_OPERATION: u32 = 0x02;
pub const LOCAL_PROTECTION: u32 = 0x04;
pub const FLUSHED: u32 = 0x05;
pub const WINDOW_BIND: u32 = 0x06;
pub const BAD_RESPONSE: u32 = 0x10;
pub const LOCAL_ACCESS: u32 = 0x11;
pub const REMOTE_INVALID_REQUEST: u32 = 0x12;
pub const REMOTE_ACCESS: u32 = 0x13;
pub const REMOTE_OPERATION: u32 = 0x14;
pub const RETRY_EXCEEDED: u32 = 0x15;
pub const RNR_RETRY_EXCEEDED: u32 = 0x16;
pub const REMOTE_ABORTED: u32 = 0x22;
