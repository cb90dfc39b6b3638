//! The ledger of an archive: numbered, signed and hash-chained entries that account for every run.

mod amounts;
mod entry;
mod standing;

pub use amounts::{Amounts, Caps};
pub use entry::{Act, Cover, Entry, EntryError, Erasure, Link, MAX_ENTRY_BYTES, Release, Reservation, Settlement};
pub use standing::{Account, Standing};
