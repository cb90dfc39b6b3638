//! The ceilings: every attempt reserves its upper bound before it is sent, and settles afterwards.

mod bound;
mod earlier;
mod ledger;
mod repetition;

pub use bound::{InputBound, InputFloor, InputSize, likely_tokens, whole_bound};
pub use ledger::{Account, Ledger, Reservation, Spent, Tariff, USEFUL_REPLY};
pub use repetition::Repetition;
