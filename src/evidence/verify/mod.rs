//! Checks a bundle or a fleet report against keys that the caller trusts.

mod attachments;
mod checks;
mod demands;
mod figures;
mod fleet_report;
mod identity;
mod inventory;
mod run_bundle;
mod scope;
mod verification;
mod zipped;

pub use demands::Demands;
pub use fleet_report::{ledger_tip_of, verify_fleet_report};
pub use identity::is_signed_as;
pub use inventory::{read_files, read_patch};
pub use run_bundle::{checked, checked_as, checked_by, checked_with, verify};
pub use verification::{AttachmentState, Check, CheckName, CheckResult, Summary, Unverified, Verification};
pub use zipped::OpenedBundle;
