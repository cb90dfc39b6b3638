//! A run's bundle: which files it has, where it goes, and how it is written and signed.

pub mod attachments;
pub mod attestation;
mod destination;
mod error;
pub mod fleet_attestation;
pub mod keyless;
pub mod layout;
mod seal;

pub use destination::Destination;
pub use error::ExportError;
pub use seal::{Sealed, UnsignedBundle};
