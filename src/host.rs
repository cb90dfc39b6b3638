//! What the machine provides, as the command line found it.

mod variables;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use self::variables::Variables;
use crate::config::{ArchiveAddress, SIGNING_KEY_VARIABLE, Settings};
use crate::evidence::signing::{KeyError, SigningKey};
use crate::git::Repository;
use crate::outcome::{Failure, unusable};
use crate::workspace::{Workspace, WorkspaceError};

pub struct Host {
    pub current_dir: PathBuf,
    /// Sessions and the generated key.
    pub data_dir: PathBuf,
    /// Absent where there is no home folder.
    pub config_dir: Option<PathBuf>,
    pub temp_dir: PathBuf,
    pub environment: Variables,
}

impl Host {
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.get(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.environment.text(name)
    }

    /// The operator's key or else this machine's, which is made on first use.
    pub fn signing_key(&self) -> Result<SigningKey, Failure> {
        SigningKey::load(self.variable(SIGNING_KEY_VARIABLE), &self.data_dir).map_err(unusable)
    }

    /// As `signing_key`, but never makes one.
    pub fn existing_signing_key(&self) -> Result<Option<SigningKey>, KeyError> {
        SigningKey::existing(self.variable(SIGNING_KEY_VARIABLE), &self.data_dir)
    }

    /// The operator's key alone, if there is one.
    pub fn provided_signing_key(&self) -> Option<Result<SigningKey, KeyError>> {
        self.variable(SIGNING_KEY_VARIABLE).map(|value| SigningKey::load(Some(value), &self.data_dir))
    }

    /// The file with the operator's key, unless the variable holds the key's own text.
    pub fn signing_key_file(&self) -> Option<PathBuf> {
        self.text(SIGNING_KEY_VARIABLE).filter(|value| !value.contains("-----BEGIN")).map(PathBuf::from)
    }

    pub fn home(&self) -> Option<&Path> {
        self.variable("HOME").map(Path::new).filter(|home| home.is_absolute())
    }

    pub fn repository(&self, folder: &Path) -> Option<Repository> {
        Repository::find(folder, self.variable("PATH").unwrap_or_default())
    }

    /// What no tool or command may see: our state, the archive, and the files that hold keys.
    pub fn hidden_paths(&self, settings: &Settings, key: Option<&SigningKey>) -> Vec<PathBuf> {
        let key_file = key.and_then(SigningKey::path).map(|path| self.current_dir.join(path));
        let of_archive = settings.archive.as_ref().and_then(|address| match address {
            ArchiveAddress::Folder(path) => Some(path.clone()),
            ArchiveAddress::Bucket(its) => Some(self.current_dir.join(self.text(its.cloud.secret_file_variable())?)),
        });
        [self.data_dir.clone()].into_iter().chain(key_file).chain(settings.key_files()).chain(of_archive).collect()
    }

    /// The current directory, for work outside a run.
    pub fn workspace(&self) -> Result<Workspace, WorkspaceError> {
        Workspace::open(&self.current_dir, vec![self.data_dir.clone()])
    }
}
