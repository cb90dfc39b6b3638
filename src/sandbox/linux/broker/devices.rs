//! Gives commands shared memory and terminals of their own where they have no namespace for them.
//! It also serves `tmpfile` and the hosts file, and lists the folders above the workspace, which Landlock could grant only with all below.
//!
//! The host's `/dev/shm` and `/dev/pts` stay closed. Landlock judges every other path, so its call simply goes on.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::c_long;
use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;

use super::caller::{Caller, PATH_MAX};
use super::{BrokerReply, descends, files};
use crate::sandbox::doors::HOSTS_FILE;
use crate::sandbox::launch_spec::LaunchSpec;
use crate::sandbox::linux::procfs;
use crate::tree;

/// Each call that opens a file, with the position of its flags.
pub const OPEN_CALLS: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

pub struct DeviceBroker {
    /// Takes the place of `/dev/shm`. Commands cannot reach it by its own path, so it holds only plain files.
    shared_memory: PathBuf,
    launcher: Pid,
    /// Takes the place of the hosts file.
    hosts_file: Option<PathBuf>,
    /// The folders above the workspace, each with its device and inode.
    above: Vec<(PathBuf, (u64, u64))>,
}

impl DeviceBroker {
    pub fn new(spec: &LaunchSpec, launcher: Pid) -> Self {
        let known = |folder: &Path| Some((folder.to_owned(), files::identity(&rustix::fs::stat(folder).ok()?)));
        let above = spec.workspace.ancestors().skip(1).filter_map(known).collect();
        let hosts_file = spec.doors.hosts_file.as_ref().map(|file| file.0.clone());
        Self { shared_memory: spec.private.join("shm"), launcher, hosts_file, above }
    }

    pub fn open(&self, caller: &Caller) -> io::Result<BrokerReply> {
        let first = usize::from(caller.call == libc::SYS_openat);
        let [address, flags, mode] = [0, 1, 2].map(|offset| caller.arguments[first + offset]);
        let mut buffer = [0; PATH_MAX];
        let Ok(path) = caller.path(address, &mut buffer) else { return Ok(BrokerReply::GoOn) };
        let flags = OFlags::from_bits_retain(flags as u32);
        // The C library ignores `TMPDIR` here. With `EXCL` the file can never get a name, so its place does not matter.
        if flags.contains(OFlags::TMPFILE | OFlags::EXCL) && path == c"/tmp" {
            fs::create_dir_all(&self.shared_memory)?;
            return caller.give(tempfile::tempfile_in(&self.shared_memory)?.as_fd(), flags.contains(OFlags::CLOEXEC));
        }
        if flags.contains(OFlags::DIRECTORY) {
            let folder = self.open_above(caller, path).filter(|_| !flags.contains(OFlags::RDWR));
            return folder
                .map_or(Ok(BrokerReply::GoOn), |folder| caller.give(folder.as_fd(), flags.contains(OFlags::CLOEXEC)));
        }
        let reads_hosts = path.to_bytes() == HOSTS_FILE.as_bytes() && !flags.intersects(OFlags::WRONLY | OFlags::RDWR);
        if let Some(own) = self.hosts_file.as_ref().filter(|_| reads_hosts) {
            return caller.give(fs::File::open(own)?.as_fd(), flags.contains(OFlags::CLOEXEC));
        }
        let place = match self.own_memory(path) {
            Some(place) => fs::create_dir_all(&self.shared_memory).map(|()| place)?,
            None if self.is_own_terminal(path) => OsStr::from_bytes(path.to_bytes()).into(),
            None => return Ok(BrokerReply::GoOn),
        };
        let file =
            rustix::fs::open(place, flags | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::from_bits_truncate(mode as u32))?;
        caller.give(file.as_fd(), flags.contains(OFlags::CLOEXEC))
    }

    /// The handle gives only names, since Landlock still judges whatever is opened through it.
    fn open_above(&self, caller: &Caller, path: &CStr) -> Option<OwnedFd> {
        let named = Path::new(OsStr::from_bytes(path.to_bytes()));
        // Most folders are told apart by their name, which costs no system call.
        if !named.ends_with("..") && !self.above.iter().any(|(folder, _)| folder == named) {
            return None;
        }
        let found = caller.open(libc::AT_FDCWD, path.to_bytes(), 0).ok()?;
        let identity = files::identity(&rustix::fs::fstat(&found).ok()?);
        self.above.iter().find(|(_, its)| *its == identity)?;
        rustix::fs::openat(found, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
    }

    /// Removes a file from the commands' shared memory. Returns `None` for a path outside it.
    pub fn unlink(&self, caller: &Caller) -> Option<io::Result<BrokerReply>> {
        let place = self.own_memory_at(caller, files::decode_unlink(caller).1)?;
        Some(fs::remove_file(place).map(|()| BrokerReply::Value(0)))
    }

    /// Links two names in the commands' shared memory. Returns `None` unless both paths lie there.
    pub fn link(&self, caller: &Caller) -> Option<io::Result<BrokerReply>> {
        let (from, to, _) = files::decode_link(caller);
        Some(
            fs::hard_link(self.own_memory_at(caller, from.1)?, self.own_memory_at(caller, to.1)?)
                .map(|()| BrokerReply::Value(0)),
        )
    }

    fn own_memory_at(&self, caller: &Caller, address: u64) -> Option<PathBuf> {
        self.own_memory(caller.path(address, &mut [0; PATH_MAX]).ok()?)
    }

    fn own_memory(&self, path: &CStr) -> Option<PathBuf> {
        let name = path.to_bytes().strip_prefix(b"/dev/shm/")?;
        let is_plain = !name.contains(&b'/') && !matches!(name, b"" | b"." | b"..");
        is_plain.then(|| self.shared_memory.join(OsStr::from_bytes(name)))
    }

    /// Whether one of the commands' processes holds the other end.
    fn is_own_terminal(&self, path: &CStr) -> bool {
        let number =
            path.to_bytes().strip_prefix(b"/dev/pts/").and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let holds = |pid: i32| {
            tree::children(format!("/proc/{pid}/fdinfo").as_ref())
                .any(|file| procfs::field(file, "tty-index:") == number)
        };
        number.is_some()
            && procfs::processes()
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .any(|pid| descends(pid, self.launcher) && holds(pid))
    }
}
