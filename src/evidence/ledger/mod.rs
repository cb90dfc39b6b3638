//! The ledger of an archive: numbered, signed and hash-chained entries that account for every run.

mod act;
mod amounts;
mod entry;
mod standing;

pub use act::{Act, Cover, Erasure, Release, Reservation, Settlement};
pub use amounts::{Amounts, Caps};
pub use entry::{Entry, EntryError, Link, MAX_ENTRY_BYTES};
pub use standing::{Account, Standing};
