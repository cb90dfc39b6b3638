//! The versions that a run keeps of the files it changed, so that they can be restored.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Change, ChangeError, Version, io_error_at};
use crate::evidence::signing::sha256;

pub const SNAPSHOTS: &str = "snapshots";
const MANIFEST: &str = "manifest.json";

/// The list of the files that a run changed. Each earlier version is a file beside it, named by its digest, and may
/// have been erased.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The digest of the journal line before the event that tells of these changes.
    pub after: String,
    /// False if a file is left out because its name holds a secret.
    pub complete: bool,
    pub(super) files: Vec<ManifestEntry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ManifestEntry {
    path: ManifestPath,
    pub old: Option<VersionDigest>,
    pub new: Option<VersionDigest>,
    pub may_be_only_copy: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum ManifestPath {
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct VersionDigest {
    mode: u32,
    permissions: u32,
    sha256: String,
}

/// As for a `Version`, permissions make no difference.
impl PartialEq for VersionDigest {
    fn eq(&self, other: &Self) -> bool {
        self.mode == other.mode && self.sha256 == other.sha256
    }
}

impl ManifestEntry {
    pub fn of(change: &Change) -> Self {
        let bytes = || ManifestPath::Bytes(change.path.as_os_str().as_bytes().to_vec());
        let path = change.path.to_str().map_or_else(bytes, |text| ManifestPath::Text(text.to_owned()));
        let [old, new] = [&change.old, &change.new].map(|version| version.as_ref().map(VersionDigest::of));
        Self { path, old, new, may_be_only_copy: change.may_be_only_copy }
    }

    pub fn path(&self) -> PathBuf {
        match &self.path {
            ManifestPath::Text(text) => text.into(),
            ManifestPath::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

impl VersionDigest {
    pub fn of(version: &Version) -> Self {
        Self { mode: version.mode, permissions: version.permissions, sha256: sha256(&version.bytes) }
    }

    /// Loads the version from the folder of a run. `None` if that has no intact copy.
    pub fn load(&self, run: &Path) -> Option<Version> {
        let bytes = fs::read(run.join(SNAPSHOTS).join(&self.sha256)).ok()?;
        (sha256(&bytes) == self.sha256).then_some(Version {
            mode: self.mode,
            permissions: self.permissions,
            bytes: bytes.into(),
        })
    }
}

impl Manifest {
    /// Reads it from the folder of a run.
    pub fn read(run: &Path) -> Option<Self> {
        read_json(run, MANIFEST)
    }

    /// Saves the manifest, and every earlier version that holds no secret. A rewind needs only the digest of what a run
    /// wrote.
    pub fn save(
        run: &Path,
        after: String,
        changes: &[Change],
        is_secret: impl Fn(&[u8]) -> bool,
    ) -> Result<(), ChangeError> {
        let dir = run.join(SNAPSHOTS);
        let mut written = Vec::new();
        let named: Vec<_> = changes.iter().filter(|change| !is_secret(change.path.as_os_str().as_bytes())).collect();
        let files: Vec<_> = named.iter().copied().map(ManifestEntry::of).collect();
        let manifest = Self { after, complete: files.len() == changes.len(), files };
        let mut write = || {
            make_folder(run)?;
            let versions = named.iter().zip(&manifest.files);
            let versions = versions.filter_map(|(change, entry)| change.old.as_ref().zip(entry.old.as_ref()));
            for (version, digest) in versions.filter(|(version, _)| !is_secret(&version.bytes)) {
                written.push(dir.join(&digest.sha256));
                write_private(&dir.join(&digest.sha256), &version.bytes)?;
            }
            written.push(dir.join(MANIFEST));
            write_private(&dir.join(MANIFEST), &serde_json::to_vec(&manifest)?)
        };
        let saved = write();
        // An incomplete set is of no use to a rewind, and may have filled the disk.
        for path in written.iter().filter(|_| saved.is_err()) {
            let _ = fs::remove_file(path);
        }
        saved.map_err(io_error_at(&dir))
    }
}

pub(super) fn read_json<T: DeserializeOwned>(run: &Path, name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(run.join(SNAPSHOTS).join(name)).ok()?).ok()
}

/// Returns the run's folder of snapshots.
pub(super) fn make_folder(run: &Path) -> io::Result<PathBuf> {
    let folder = run.join(SNAPSHOTS);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map(|()| folder)
}

pub(super) fn create_private(path: &Path) -> io::Result<fs::File> {
    fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

pub(super) fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    create_private(path)?.write_all(bytes)
}
