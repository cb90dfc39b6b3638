//! The versions that a run keeps of the files it changed, so that they can be restored.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Change, ChangeError, Version, at};
use crate::signing::sha256;

pub const SNAPSHOTS: &str = "snapshots";
const MANIFEST: &str = "manifest.json";

/// Holds no content: each earlier version is a file beside it, named by its digest, which may be deleted.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The digest of the journal line before the event that tells of these changes.
    pub after: String,
    /// False if a file is left out because its name holds a secret.
    pub complete: bool,
    pub(super) files: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    path: Name,
    pub old: Option<Mark>,
    pub new: Option<Mark>,
    pub may_be_only_copy: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Name {
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mark {
    mode: u32,
    permissions: u32,
    sha256: String,
}

/// As for a `Version`, permissions make no difference.
impl PartialEq for Mark {
    fn eq(&self, other: &Self) -> bool {
        self.mode == other.mode && self.sha256 == other.sha256
    }
}

impl Entry {
    pub fn path(&self) -> PathBuf {
        match &self.path {
            Name::Text(text) => text.into(),
            Name::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

impl Mark {
    pub fn of(version: &Version) -> Self {
        Self { mode: version.mode, permissions: version.permissions, sha256: sha256(&version.bytes) }
    }

    /// `None` if the run in this folder has no intact copy.
    pub fn load(&self, run: &Path) -> Option<Version> {
        let bytes = fs::read(run.join(SNAPSHOTS).join(&self.sha256)).ok()?;
        (sha256(&bytes) == self.sha256).then_some(Version { mode: self.mode, permissions: self.permissions, bytes })
    }
}

impl Manifest {
    /// Of the run in this folder.
    pub fn read(run: &Path) -> Option<Self> {
        read_json(run, MANIFEST)
    }

    /// Keeps every earlier version that holds no secret. A rewind needs only the digest of what a run wrote.
    pub fn keep(
        run: &Path,
        after: String,
        changes: &[Change],
        is_secret: impl Fn(&[u8]) -> bool,
    ) -> Result<(), ChangeError> {
        let dir = run.join(SNAPSHOTS);
        let keep = |version: &Version| {
            let mark = Mark::of(version);
            if !is_secret(&version.bytes) {
                write_private(&dir.join(&mark.sha256), &version.bytes)?;
            }
            io::Result::Ok(mark)
        };
        let entry = |change: &Change| {
            let bytes = || Name::Bytes(change.path.as_os_str().as_bytes().to_vec());
            let path = change.path.to_str().map_or_else(bytes, |text| Name::Text(text.to_owned()));
            let (old, new) = (change.old.as_ref().map(keep).transpose()?, change.new.as_ref().map(Mark::of));
            Ok(Entry { path, old, new, may_be_only_copy: change.may_be_only_copy })
        };
        let write = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            let named = changes.iter().filter(|change| !is_secret(change.path.as_os_str().as_bytes()));
            let files: Vec<_> = named.map(entry).collect::<io::Result<_>>()?;
            let manifest = Self { after, complete: files.len() == changes.len(), files };
            write_private(&dir.join(MANIFEST), &serde_json::to_vec(&manifest)?)
        };
        write().map_err(at(&dir))
    }
}

pub(super) fn read_json<T: DeserializeOwned>(run: &Path, name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(run.join(SNAPSHOTS).join(name)).ok()?).ok()
}

pub(super) fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(bytes)
}
