//! What the machine provides, as the command line found it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

pub use crate::config::SIGNING_KEY_VARIABLE;

pub struct Host {
    pub current_dir: PathBuf,
    /// Sessions and the generated key.
    pub data_dir: PathBuf,
    /// Absent where there is no home folder.
    pub config_dir: Option<PathBuf>,
    pub temp_dir: PathBuf,
    pub environment: BTreeMap<OsString, OsString>,
}

impl Host {
    /// An empty variable counts as unset: that is how CI services pass a secret that does not exist.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// A variable's text without the line break that pasting leaves.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.variable(name)?.to_str().map(str::trim).filter(|text| !text.is_empty())
    }
}
