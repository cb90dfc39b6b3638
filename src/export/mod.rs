//! The signed bundle: its report, writing it, and checking it.

mod attestation;
mod demands;
mod destination;
mod figures;
pub mod fleet;
mod html;
mod inventory;
mod report;
mod seal;
mod tables;
pub mod terminal;
#[cfg(test)]
mod tests;
pub mod timeline;
mod verify;
mod wording;

use std::io;
use std::path::{Path, PathBuf};

pub use demands::Demands;
pub use destination::Destination;
pub use report::{Report, ReportFile};
pub use seal::{Draft, Sealed};
pub use verify::{Check, Content, Summary, Verification, checked, verify};
pub use wording::rough;

use crate::journal::{Chain, TRANSCRIPT};

pub const EVIDENCE: &str = "evidence";
pub const ANSWER: &str = "answer.md";
pub const TIMELINE: &str = "timeline.txt";
/// Sealing copies it from the session's folder, if the journal holds its digest.
pub const PATCH: &str = "changes.patch";
const REPORT: &str = "report.json";
/// An authority's reply, which dates the attestation.
const TIMESTAMP: &str = "attestation.tsr";
const SUMS: &str = "SHA256SUMS";
const SIGNATURE: &str = "SHA256SUMS.minisig";
const UNTRUSTED_COMMENT: &str = "counterfoil evidence";

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{0} holds the workspace; give --export a folder of its own")]
    HoldsWorkspace(PathBuf),
    #[error("{0} already exists, and a bundle is never overwritten; move it away, or give --export another folder")]
    Exists(PathBuf),
    #[error("another run is exporting to {0}; give each run its own --export folder")]
    Busy(PathBuf),
    #[error("{0} is a symbolic link in the workspace, which could send the bundle anywhere; give --export a real path")]
    Link(PathBuf),
    #[error("cannot write the bundle at {path}: {cause}; check the path, its permissions and the free space")]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "the record in {0} was altered during the run, so it is not signed; keep the data folder out of commands' reach"
    )]
    Altered(PathBuf),
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> ExportError {
    move |cause| ExportError::Io { path: path.to_owned(), cause }
}

pub fn journal_path(bundle: &Path, session: &str) -> PathBuf {
    bundle.join(EVIDENCE).join(journal_name(session))
}

fn journal_name(session: &str) -> String {
    format!("journal/{session}.jsonl")
}

/// The signed line that `minisign -V` prints.
fn trusted_comment(chain: &Chain) -> String {
    format!("session={} events={} head={}", chain.session, chain.events, chain.head)
}
