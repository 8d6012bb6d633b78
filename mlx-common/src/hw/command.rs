//! Firmware commands: their opcodes, and the statuses that they end with.

/// Declares a byte-sized or word-sized code as an enum that converts both ways.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident: $raw:ident { $($variant:ident = $code:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr($raw)]
        pub enum $name {
            $(#[doc = $text] $variant = $code,)*
        }

        impl $name {
            /// The value that the hardware means by `code`, if it is a known one.
            pub const fn from_code(code: $raw) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The number that the hardware uses.
            pub const fn code(self) -> $raw {
                self as $raw
            }

            /// What messages call it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}
pub(super) use codes;

codes! {
    /// A command of either chip. Where the chips name one code differently, Hermon's name stands.
    Opcode: u16 {
        SysEn = 0x001 "SYS_EN",
        SysDis = 0x002 "SYS_DIS",
        QueryDevCap = 0x003 "QUERY_DEV_CAP",
        QueryFw = 0x004 "QUERY_FW",
        QueryDdr = 0x005 "QUERY_DDR",
        QueryAdapter = 0x006 "QUERY_ADAPTER",
        InitHca = 0x007 "INIT_HCA",
        CloseHca = 0x008 "CLOSE_HCA",
        InitPort = 0x009 "INIT_PORT",
        ClosePort = 0x00a "CLOSE_PORT",
        QueryHca = 0x00b "QUERY_HCA",
        SetPort = 0x00c "SET_PORT",
        Sw2HwMpt = 0x00d "SW2HW_MPT",
        QueryMpt = 0x00e "QUERY_MPT",
        Hw2SwMpt = 0x00f "HW2SW_MPT",
        ReadMtt = 0x010 "READ_MTT",
        WriteMtt = 0x011 "WRITE_MTT",
        MapEq = 0x012 "MAP_EQ",
        Sw2HwEq = 0x013 "SW2HW_EQ",
        Hw2SwEq = 0x014 "HW2SW_EQ",
        QueryEq = 0x015 "QUERY_EQ",
        Sw2HwCq = 0x016 "SW2HW_CQ",
        Hw2SwCq = 0x017 "HW2SW_CQ",
        QueryCq = 0x018 "QUERY_CQ",
        Rst2InitQp = 0x019 "RST2INIT_QP",
        Init2RtrQp = 0x01a "INIT2RTR_QP",
        Rtr2RtsQp = 0x01b "RTR2RTS_QP",
        Rts2RtsQp = 0x01c "RTS2RTS_QP",
        SqErr2RtsQp = 0x01d "SQERR2RTS_QP",
        ToErrQp = 0x01e "2ERR_QP",
        Rts2SqdQp = 0x01f "RTS2SQD_QP",
        Sqd2RtsQp = 0x020 "SQD2RTS_QP",
        ToRstQp = 0x021 "2RST_QP",
        QueryQp = 0x022 "QUERY_QP",
        ConfSpecialQp = 0x023 "CONF_SPECIAL_QP",
        MadIfc = 0x024 "MAD_IFC",
        ReadMcg = 0x025 "READ_MCG",
        WriteMcg = 0x026 "WRITE_MCG",
        MgidHash = 0x027 "MGID_HASH",
        ModifyCq = 0x02c "MODIFY_CQ",
        Init2InitQp = 0x02d "INIT2INIT_QP",
        SyncTpt = 0x02f "SYNC_TPT",
        DiagRprt = 0x030 "DIAG_RPRT",
        Nop = 0x031 "NOP",
        ModStatCfg = 0x034 "MOD_STAT_CFG",
        Sw2HwSrq = 0x035 "SW2HW_SRQ",
        Hw2SwSrq = 0x036 "HW2SW_SRQ",
        QuerySrq = 0x037 "QUERY_SRQ",
        Sqd2SqdQp = 0x038 "SQD2SQD_QP",
        ArmSrq = 0x040 "ARM_SRQ",
        QueryPort = 0x043 "QUERY_PORT",
        SensePort = 0x04d "SENSE_PORT",
        SetNode = 0x05a "SET_NODE",
        RunFw = 0xff6 "RUN_FW",
        UnmapIcm = 0xff9 "UNMAP_ICM",
        MapIcm = 0xffa "MAP_ICM",
        UnmapIcmAux = 0xffb "UNMAP_ICM_AUX",
        MapIcmAux = 0xffc "MAP_ICM_AUX",
        SetIcmSize = 0xffd "SET_ICM_SIZE",
        UnmapFa = 0xffe "UNMAP_FA",
        MapFa = 0xfff "MAP_FA",
    }
}

codes! {
    /// How a command ended.
    Status: u8 {
        Ok = 0x00 "success",
        InternalError = 0x01 "internal error",
        BadOpcode = 0x02 "command not supported",
        BadParameter = 0x03 "bad parameter",
        BadSystemState = 0x04 "bad system state",
        ReservedResource = 0x05 "reserved or unallocated resource",
        ResourceBusy = 0x06 "resource busy",
        DdrError = 0x07 "error in the card's memory",
        OverLimit = 0x08 "over the device's limits",
        WrongOwnership = 0x09 "resource in the wrong state or ownership",
        BadIndex = 0x0a "index out of range",
        BadFirmwareImage = 0x0b "corrupt firmware image",
        IcmError = 0x0c "context memory not mapped",
        WrongQpState = 0x10 "QP not in the presumed state",
        BadSegment = 0x20 "bad address or size",
        WindowsBound = 0x21 "region has windows bound",
        BadMad = 0x30 "management datagram discarded",
        TooSmall = 0x40 "new size too small",
    }
}

/// The size and the alignment of a mailbox.
pub const MAILBOX_SIZE: usize = 4096;

/// The opcode modifier with which the HW2SW commands of MPTs, and on Hermon of EQs, CQs and SRQs,
/// write no output mailbox.
pub const NO_OUTPUT: u8 = 1;
