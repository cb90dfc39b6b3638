//! Hides paths inside a writable workspace, which Landlock cannot.
//!
//! For the length of a command they have mode 000, which binds even root, since commands have no capabilities. The
//! keeper refuses to change, link, move or remove them, or to move a folder above them.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Access, Mode, Stat};
use rustix::io::Errno;

use crate::sandbox::checkout::StandIn;
use crate::sandbox::grants::Grants;

#[derive(Default)]
pub struct Locks {
    modes: Vec<(CString, Mode)>,
    locked: BTreeSet<(u64, u64)>,
    above: BTreeSet<(u64, u64)>,
    /// Git's real configuration, and its place.
    withheld: Option<(CString, CString)>,
}

impl Locks {
    pub fn apply(grants: &Grants, stand_in: Option<&StandIn>) -> io::Result<Locks> {
        let mut locks = Locks::default();
        if let Some(stand_in) = stand_in {
            locks.withheld = Some((c_path(&stand_in.original)?, c_path(&stand_in.config)?));
        }
        let inside = |path: &&Path| grants.workspace_writable && path.starts_with(&grants.workspace);
        let mut paths: Vec<_> = grants.hidden.iter().map(AsRef::as_ref).filter(inside).collect();
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        for path in paths {
            locks.lock(path, &grants.workspace).map_err(|error| {
                let advice = "run the job as its owner, or move it out of the workspace";
                io::Error::other(format!("cannot hide {}: {error}; {advice}", path.display()))
            })?;
        }
        Ok(locks)
    }

    fn lock(&mut self, path: &Path, workspace: &Path) -> io::Result<()> {
        let file = match rustix::fs::lstat(path) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
            file => file?,
        };
        if path.canonicalize()? != path {
            return Err(io::Error::other("a link has taken its place"));
        }
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace)) {
            self.above.insert(identity(&rustix::fs::lstat(folder)?));
        }
        if !self.locked.insert(identity(&file)) {
            return Ok(());
        }
        self.modes.push((c_path(path)?, Mode::from_raw_mode(file.st_mode)));
        let changed = rustix::fs::chmod(path, Mode::empty());
        // Some file systems accept a mode and ignore it. Another user's file may be closed to us as it is.
        let closed = || {
            [Access::READ_OK, Access::WRITE_OK, Access::EXEC_OK]
                .iter()
                .all(|&way| rustix::fs::access(path, way).is_err())
        };
        if rustix::fs::lstat(path)?.st_mode & 0o777 == 0 || closed() {
            return Ok(());
        }
        Err(changed.err().unwrap_or(Errno::OPNOTSUPP).into())
    }

    pub fn is_empty(&self) -> bool {
        self.locked.is_empty()
    }

    pub fn holds(&self, file: &Stat) -> bool {
        self.locked.contains(&identity(file))
    }

    pub fn lies_above(&self, folder: &Stat) -> bool {
        self.above.contains(&identity(folder))
    }

    /// The keeper does it too, in case the runner was killed.
    pub fn release(&self) {
        for (path, mode) in &self.modes {
            let _ = rustix::fs::chmod(path.as_c_str(), *mode);
        }
    }

    pub fn return_git_config(&self) {
        if let Some((original, place)) = &self.withheld {
            let _ = rustix::fs::rename::<&CStr, &CStr>(original, place);
        }
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.release();
    }
}

fn identity(file: &Stat) -> (u64, u64) {
    (file.st_dev, file.st_ino)
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
