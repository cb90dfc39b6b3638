//! What a run leaves for an auditor, from single events to a report over many runs.
//!
//! Each folder imports only those before it: `event`, `signing`, `ledger`, `findings`, `journal`, `report`, `bundle`,
//! `verify`, `fleet`.

mod bundle;
pub mod event;
pub mod findings;
pub mod fleet;
pub mod journal;
pub mod ledger;
mod report;
pub mod signing;
#[cfg(test)]
mod tests;
mod verify;

pub use bundle::attachments::{ANSWER, ATTACHMENTS, ErasedBy, PATCH, Results, TIMELINE};
pub use bundle::fleet_attestation::LedgerTip;
pub use bundle::layout::{BundleFiles, EVIDENCE, JOURNAL_DIR, PAGE, SIGNATURE, journal_path};
pub use bundle::{Destination, ExportError, Sealed, UnsignedBundle};
pub use report::exceptions::{changes_to_review, summary_lines};
pub use report::wording::{basis, check, cost, grouped, rough, verdict};
pub use report::{Report, ReportFile, Tally, terminal, timeline};
pub use verify::{
    AttachmentState, Check, CheckName, CheckResult, Demands, OpenedBundle, Summary, Unverified, Verification, checked,
    checked_by, checked_with, ledger_tip_of, read_files, read_patch, verify,
};
