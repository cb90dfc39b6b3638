//! The hash-chained journal of a session, and the transcript that holds its content.

mod disk_reserve;
mod read;
mod stored;
mod text_search;
mod unfamiliar;
mod write;

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use read::{Chain, ChainError, JournalReader, check_transcript};
pub use stored::{RecordedSession, StoredRun, StoredRunError};
pub use text_search::{TextSearch, plain};
pub use unfamiliar::Unfamiliar;
pub use write::{Journal, JournalPosition};

use crate::evidence::event::Event;
use crate::outcome::{ErrorCode, Failure};

/// In the data folder, with a folder for each run.
pub const SESSIONS: &str = "sessions";
pub const JOURNAL: &str = "journal.jsonl";
pub const TRANSCRIPT: &str = "transcript.jsonl";
/// Holds the path of the workspace in which a run worked.
const WORKSPACE: &str = "workspace";
/// Takes the place of a transcript line that was erased.
pub const ERASED_LINE: &str = r#"{"erased":true}"#;

/// The longest journal line. Lines hold no content, so real ones stay under a few kilobytes.
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// One line of the journal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JournalLine {
    /// Without its content.
    #[serde(flatten)]
    pub event: Event,
    /// The digest of the transcript line that holds the content and its salt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_sha256: Option<String>,
    /// The digest of the line before. Neither digest covers the line feed.
    pub prev: String,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the journal in {dir}: {cause}; check free space and permissions, or set XDG_DATA_HOME")]
pub struct JournalError {
    dir: PathBuf,
    cause: io::Error,
}

impl From<JournalError> for Failure {
    fn from(error: JournalError) -> Self {
        Self::new(ErrorCode::Journal, error)
    }
}
