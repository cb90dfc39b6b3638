//! A file's content at one moment, and a change from one version to another.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::stat::{LINK, Stat};
use super::{ChangeError, MAX_BYTES, io_error_at};
use crate::evidence::event::ChangeKind;
use crate::workspace::Workspace;

#[derive(Debug, Clone)]
pub struct Version {
    pub mode: u32,
    pub permissions: u32,
    /// For a link, its target. Clones share it, as a file may be large.
    pub bytes: Bytes,
}

/// Permissions make no difference, since a patch cannot state them.
impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.mode == other.mode && self.bytes == other.bytes
    }
}

#[derive(Clone)]
pub struct Change {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub old: Option<Version>,
    pub new: Option<Version>,
    /// Whether `new` may be an ignored file that was moved here, which a rewind would destroy for good.
    pub may_be_only_copy: bool,
}

impl Change {
    pub fn kind(&self) -> ChangeKind {
        match (&self.old, &self.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }

    pub(super) fn new(path: PathBuf, old: Option<Version>, new: Option<Version>) -> Self {
        Self { path, old, new, may_be_only_copy: false }
    }

    pub fn is_binary(&self) -> bool {
        self.contents().any(|bytes| memchr::memchr(0, bytes).is_some())
    }

    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        self.old.iter().chain(&self.new).map(|version| &version.bytes[..])
    }
}

impl Version {
    /// The file at `path`, ignored or not.
    pub(super) fn present(workspace: &Workspace, path: &Path) -> Result<Option<Self>, ChangeError> {
        let full = workspace.root().join(path);
        let stat = match Stat::at(rustix::fs::CWD, full.as_os_str()) {
            Err(cause) if cause.kind() == ErrorKind::NotADirectory => None,
            stat => stat.map_err(io_error_at(path))?,
        };
        // What lies behind a linked folder is another file.
        let is_direct = || full.parent().is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real == folder));
        let stat = stat.filter(|_| !workspace.hides(&full) && is_direct());
        stat.map(|stat| Self::read(workspace.root(), path, &stat)).transpose()
    }

    /// Reads a file that a scan has just seen.
    pub(super) fn read(root: &Path, path: &Path, stat: &Stat) -> Result<Self, ChangeError> {
        if stat.size > MAX_BYTES {
            return Err(ChangeError::TooLarge);
        }
        let bytes = read(&root.join(path), stat).map_err(io_error_at(path))?;
        Ok(Self { mode: stat.mode, permissions: stat.permissions, bytes: bytes.into() })
    }
}

/// No command runs meanwhile, so the folders on the way are those that the scan saw.
fn read(path: &Path, stat: &Stat) -> io::Result<Vec<u8>> {
    if stat.mode == LINK {
        return Ok(fs::read_link(path)?.into_os_string().into_vec());
    }
    let mut bytes = Vec::with_capacity(stat.size as usize);
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    file.take(stat.size).read_to_end(&mut bytes)?;
    Ok(bytes)
}
