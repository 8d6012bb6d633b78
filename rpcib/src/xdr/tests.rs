use alloc::vec::Vec;

use proptest::prelude::*;

use super::*;
use crate::properties::{File, Mixed, xdr};
use crate::samples::{bytes, damaged, encoded, seeded};

/// The example of RFC 4506 7.
const FILE: &[u32] = &[
    9,
    0x7369_6c6c,
    0x7970_726f,
    0x6700_0000,
    2,
    4,
    0x6c69_7370,
    4,
    0x6a6f_686e,
    6,
    0x2871_7569,
    0x7429_0000,
];

#[test]
fn the_example_of_the_rfc_goes_both_ways() {
    let file: File<'_> = ("sillyprog", 2, "lisp", "john", b"(quit)");
    assert_eq!(encoded(file), bytes(FILE));
    assert_eq!(Decoder::new(&bytes(FILE)).get(), Ok(file));
}

#[test]
fn numbers_have_their_standard_forms() {
    let expected = [0xffff_fffe, 1, 2, 0x3fc0_0000, 0xc000_0000, 0];
    assert_eq!(
        encoded((-2i32, 1u64 << 32 | 2, 1.5f32, -2f64)),
        bytes(&expected)
    );
}

#[test]
fn an_encoder_that_is_too_small_says_what_it_needs() {
    let outcome = Encoder::new(&mut [0; 11]).put("abcde").finish();
    assert_eq!(outcome, Err(Error::TooLong { len: 12, limit: 11 }));
}

#[test]
fn lengths_and_booleans_are_checked() {
    let huge = bytes(&[u32::MAX, 0]);
    assert_eq!(Decoder::new(&huge).get::<Vec<()>>(), Err(Error::Truncated));
    assert_eq!(Decoder::new(&huge).get::<&[u8]>(), Err(Error::Truncated));
    assert_eq!(
        Decoder::new(&huge).get::<bool>(),
        Err(Error::Invalid("a boolean"))
    );
    assert_eq!(
        Decoder::new(&bytes(FILE)).opaque(8),
        Err(Error::TooLong { len: 9, limit: 8 })
    );
    assert_eq!(
        Decoder::new(&bytes(FILE)[..15]).opaque(9),
        Err(Error::Truncated)
    );
}

#[test]
fn a_placed_item_is_read_at_its_position_with_or_without_padding() {
    let message = bytes(&[1, 0x6100_0000, 5, 2, 7]);
    for (chunk, is_valid) in [(4, false), (5, true), (8, true), (9, false)] {
        let placed = [(12, &b"hello\0\0\0\0"[..chunk]), (24, b"hi")];
        let placed = placed.map(|(position, bytes)| Placed {
            position: Some(position),
            bytes,
        });
        let outcome = Decoder::around(&message, 0, placed).get();
        assert_eq!(outcome.ok(), is_valid.then_some(("a", "hello", "hi", 7u32)));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn values_come_back(value: Mixed) {
        let bytes = encoded(&value);
        xdr(&bytes);
        let mut from = Decoder::new(&bytes);
        prop_assert_eq!(from.get(), Ok(value));
        prop_assert!(from.rest().is_empty());
    }

    #[test]
    fn what_is_read_is_written_back_but_for_its_padding(bytes in damaged(FILE)) {
        xdr(&bytes);
    }
}
