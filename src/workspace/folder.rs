//! One folder of plain files. No link is followed, on the way to it or inside it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use cap_std::fs::Dir;
use cap_tempfile::TempFile;

use super::files::open_regular;
use super::{IfMissing, Problem, Workspace};

pub struct Folder(Dir);

impl Workspace {
    pub fn folder(&self, relative: &str, if_missing: IfMissing) -> Result<Folder, Problem> {
        if self.confine(relative)? != Path::new(relative) {
            return Err(Problem::Io(std::io::Error::other("it is behind a link; make it a plain folder")));
        }
        self.open_folder(Path::new(relative), if_missing).map(Folder)
    }
}

impl Folder {
    /// One of counterfoil's own folders.
    pub fn at(path: &Path) -> Result<Self, Problem> {
        Ok(Self(Dir::open_ambient_dir(path, cap_std::ambient_authority())?))
    }

    pub fn names(&self) -> Result<Vec<String>, Problem> {
        self.0.entries()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    pub fn modified(&self, name: &str) -> Result<SystemTime, Problem> {
        Ok(self.0.symlink_metadata(name)?.modified()?.into_std())
    }

    pub fn open(&self, name: &str) -> Result<File, Problem> {
        // Merely opening a device can have effects.
        if !self.0.symlink_metadata(name)?.is_file() {
            return Err(Problem::Special);
        }
        open_regular(&self.0, OsStr::new(name))
    }

    /// In one step, so that a reader or a crash meets the old content or the new.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<(), Problem> {
        let mut draft = TempFile::new(&self.0)?;
        draft.write_all(bytes)?;
        if !bytes.is_empty() {
            draft.as_file().sync_data()?;
        }
        Ok(draft.replace(name)?)
    }

    pub fn remove(&self, name: &str) -> Result<(), Problem> {
        match self.0.remove_file(name).map_err(Problem::from) {
            Err(Problem::Missing) => Ok(()),
            other => other,
        }
    }
}
