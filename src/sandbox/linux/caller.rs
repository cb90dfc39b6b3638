//! Reads a waiting system call's arguments as the calling process sees them.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::checked;

pub const PATH_MAX: usize = libc::PATH_MAX as usize;

pub struct Caller {
    /// Its folder in `/proc`, which never comes to mean another process.
    process: OwnedFd,
    memory: OwnedFd,
}

impl Caller {
    pub fn new(listener: &OwnedFd, request: &libc::seccomp_notif) -> io::Result<Caller> {
        let process =
            rustix::fs::open(format!("/proc/{}", request.pid), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        // SAFETY: the ioctl reads one u64. Success shows that the id we used still names the caller.
        checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &request.id) })?;
        let memory = rustix::fs::openat(&process, c"mem", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Caller { process, memory })
    }

    pub fn path<'a>(&self, address: u64, buffer: &'a mut [u8; PATH_MAX]) -> io::Result<&'a CStr> {
        let length = rustix::io::pread(&self.memory, &mut *buffer, address).map_err(|_| Errno::FAULT)?;
        Ok(CStr::from_bytes_until_nul(&buffer[..length]).map_err(|_| Errno::NAMETOOLONG)?)
    }

    pub fn times(&self, address: u64) -> io::Result<Timestamps> {
        let mut words = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW].map(i64::to_ne_bytes);
        let bytes = words.as_flattened_mut();
        if address != 0 && rustix::io::pread(&self.memory, &mut *bytes, address) != Ok(bytes.len()) {
            return Err(Errno::FAULT.into());
        }
        let [access, access_nanos, change, change_nanos] = words.map(i64::from_ne_bytes);
        Ok(Timestamps {
            last_access: Timespec { tv_sec: access, tv_nsec: access_nanos },
            last_modification: Timespec { tv_sec: change, tv_nsec: change_nanos },
        })
    }

    /// Finds a file by the rules of the `*at` calls, without opening it for reading or writing.
    pub fn open(&self, folder: i32, path: &[u8], at_flags: i32) -> io::Result<OwnedFd> {
        let follow = at_flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        // C libraries reach open files through /proc/self, which here would mean the keeper.
        match path.strip_prefix(b"/proc/self/") {
            Some(rest) => find(&self.process, rest, follow),
            None if path.starts_with(b"/") => find(&self.process, path, follow),
            None if path.is_empty() && at_flags & libc::AT_EMPTY_PATH != 0 => self.descriptor(folder),
            None => find(&self.descriptor(folder)?, path, follow),
        }
    }

    /// The folder that holds a path's last name, and that name.
    pub fn open_parent<'a>(&self, folder: i32, path: &'a CStr) -> io::Result<(OwnedFd, &'a CStr)> {
        let bytes = path.to_bytes();
        // The root has no name, and one that starts with a slash would not be looked up in the folder.
        let name_end = bytes.iter().rposition(|&byte| byte != b'/').ok_or(Errno::NOENT)?;
        let name_start = bytes[..name_end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        Ok((self.open(folder, &bytes[..name_start], libc::AT_EMPTY_PATH)?, &path[name_start..]))
    }

    fn descriptor(&self, number: i32) -> io::Result<OwnedFd> {
        if number == libc::AT_FDCWD {
            return find(&self.process, b"cwd", true);
        }
        find(&self.process, format!("fd/{number}").as_bytes(), true).map_err(|_| Errno::BADF.into())
    }
}

fn find(start: &OwnedFd, path: &[u8], follow: bool) -> io::Result<OwnedFd> {
    let mut flags = OFlags::PATH | OFlags::CLOEXEC;
    flags.set(OFlags::NOFOLLOW, !follow);
    Ok(rustix::fs::openat(start, path, flags, Mode::empty())?)
}
