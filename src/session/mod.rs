//! What every feature shares during a run: its record, its deadline, and its guard on classified content.

mod ci_identity;
mod connections;
mod end;
mod interrupt;
mod recorder;
mod redactor;
pub mod screen;
mod standalone;
mod store;

pub use ci_identity::ci_identity;
pub use end::End;
pub use interrupt::Interrupt;
pub use recorder::{Observer, Recorder};
pub use redactor::{marker_key, redactor};
pub use screen::Screen;
pub use standalone::{in_own_session, in_session_after};
pub use store::{claim_destination, open_journal, own_destination};
