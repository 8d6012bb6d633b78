//! What safe code must not be able to write. Each `.stderr` file holds the compiler's reasons.

#[test]
fn safe_code_cannot_reach_memory_that_the_card_or_a_peer_uses() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
