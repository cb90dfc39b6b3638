//! What a run changed in the workspace: the baseline, the difference from it, and the patch that states it.

mod archives;
mod baseline;
mod baseline_file;
mod binary_hunks;
mod check_files;
mod check_state;
mod compare;
mod concerns;
mod copies;
mod ignores;
mod inherited;
mod into_ignored;
mod local_secrets;
mod manifest;
mod outside;
mod patch;
mod patch_recorder;
mod restore;
mod scan;
mod secret_filter;
mod secret_lines;
mod start_commits;
mod stat;
mod submodules;
mod take_baseline;
mod tracker;
mod unrecorded;
mod version;

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use tokio::task::JoinError;

pub use baseline_file::{discard_baseline, has_baseline};
pub use binary_hunks::binary_hunks;
pub use concerns::{NotedChange, PIPELINES, at_any_depth};
pub use inherited::{InheritedChanges, PatchComposition};
pub use manifest::{Manifest, SNAPSHOTS};
pub use patch::Patch;
pub use patch_recorder::{PatchRecorder, secret_test};
pub use restore::{Restore, RunToUndo};
pub use secret_filter::SecretInFile;
pub use submodules::moves_submodule;
pub use tracker::{RunChanges, Tracker};
pub use unrecorded::UnrecordedChanges;
pub use version::{Change, Version};

use crate::git::GitError;
use crate::outcome::{ErrorCode, Failure};
use crate::workspace::WorkspaceError;

/// The size limit for one saved file, for all changed files together, and for the patch. `verify` reads no more.
pub const MAX_BYTES: u64 = 256 << 20;

/// Whether content, or a name, holds a secret of the job.
pub type SecretTest = dyn Fn(&[u8]) -> bool + Send + Sync;

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error("{path}: {cause}; check its permissions and the free space")]
    Io { path: PathBuf, cause: io::Error },
    #[error("a folder can no longer be listed; give it its permissions back")]
    Unlisted,
    #[error("the earlier content of {0} is not available: it was unreadable or too large, or git no longer has it")]
    Lost(PathBuf),
    #[error("the earlier version of {0} was erased or held a secret; restore it by hand, or use --conversation")]
    NotKept(PathBuf),
    #[error("the list of the files as they were before a run is damaged; use --conversation")]
    DamagedBaseline,
    #[error("{0} is now too large to be saved; move it away first")]
    InTheWay(PathBuf),
    #[error("the changes pass the limit of {} MiB; list build output in .gitignore", MAX_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Crashed(#[from] JoinError),
}

impl From<ChangeError> for Failure {
    fn from(error: ChangeError) -> Self {
        // The cause may name a file, so it is content.
        let detail = Some(error.to_string());
        Self { detail, ..Self::new(ErrorCode::Changes, "cannot track the run's changes, so there is no patch") }
    }
}

/// The bytes as text to search. NULs are dropped, so that ASCII text in UTF-16 is found too.
pub fn searchable(bytes: &[u8]) -> Cow<'_, str> {
    let text = bytes.to_str_lossy();
    if memchr::memchr(0, bytes).is_some() { text.replace('\0', "").into() } else { text }
}

fn io_error_at(path: &Path) -> impl FnOnce(io::Error) -> ChangeError {
    move |cause| ChangeError::Io { path: path.to_owned(), cause }
}
