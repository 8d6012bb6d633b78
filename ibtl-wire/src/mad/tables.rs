//! The attributes that are blocks of a table.

use super::layout::{self, attribute};
use crate::{Guid, PKey};

/// Makes an attribute a row of `count` entries, each `width` bits wide.
macro_rules! entries {
    ($name:ident: [$type:ty; $count:expr], $width:expr) => {
        impl $name {
            /// The number of entries in one block.
            pub const ENTRIES: usize = $count;

            /// The entries, in order.
            pub fn entries(&self) -> impl ExactSizeIterator<Item = $type> {
                (0..$count).map(|index| layout::read(&self.0, index * $width, $width))
            }
        }

        /// Takes as many entries as fit, and leaves the rest zero.
        impl FromIterator<$type> for $name {
            fn from_iter<I: IntoIterator<Item = $type>>(entries: I) -> Self {
                let mut block = Self::default();
                for (index, entry) in (0..$count).zip(entries) {
                    layout::write(&mut block.0, index * $width, $width, entry);
                }
                block
            }
        }
    };
}

attribute! {
    /// A port's GUIDs. The modifier is the block's number.
    GuidInfo: SUBNET, 0x14, 64
}
entries!(GuidInfo: [Guid; 8], 64);

attribute! {
    /// A port's partitions. The modifier holds the block's number, under a switch's port in bits
    /// 31 to 16.
    PKeyTable: SUBNET, 0x16, 64
}
entries!(PKeyTable: [PKey; 32], 16);

attribute! {
    /// The lane of each service level. On a switch the modifier holds the input port in bits 15
    /// to 8, over the output port.
    SlToVlTable: SUBNET, 0x17, 64
}
entries!(SlToVlTable: [u8; 16], 4);

attribute! {
    /// The turns of a port's lanes: each entry is a lane's number over 8 bits of weight. The
    /// modifier holds the block in bits 31 to 16 (1 and 2 are low priority, 3 and 4 high), over a
    /// switch's port.
    VlArbitrationTable: SUBNET, 0x18, 64
}
entries!(VlArbitrationTable: [u16; 32], 16);

attribute! {
    /// A switch's output port for each unicast LID. The modifier is the block's number.
    LinearForwardingTable: SUBNET, 0x19, 64
}
entries!(LinearForwardingTable: [u8; 64], 8);

attribute! {
    /// A mask of a switch's output ports for each multicast LID. The modifier holds the group of
    /// 16 ports in bits 31 to 28, and the block's number in bits 8 to 0.
    MulticastForwardingTable: SUBNET, 0x1b, 64
}
entries!(MulticastForwardingTable: [u16; 32], 16);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mad::Attribute;

    #[test]
    fn the_first_service_level_takes_the_high_nibble() {
        let table: SlToVlTable = (1..).collect();
        assert_eq!(
            table.as_bytes()[..9],
            [0x12, 0x34, 0x56, 0x78, 0x9a, 0xbc, 0xde, 0xf0, 0]
        );
    }
}
