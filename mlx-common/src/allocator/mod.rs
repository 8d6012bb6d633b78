//! Who gets which number, and which part of a table. Nothing here touches the card, and no cost
//! grows with the count of live objects.

mod numbers;
mod placement;
mod ranges;

pub use numbers::NumberPool;
pub use placement::place_tables;
pub use ranges::RangePool;
