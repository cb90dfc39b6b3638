//! Decides, in the keeper, the calls that neither Landlock nor a filter can judge.
//!
//! Landlock does not govern a file's mode, owner or times. Refusing those calls would break `touch`, `tar` and linkers,
//! so the keeper opens the file, checks where it lies, and makes the change itself, through that same descriptor and
//! with no more privilege than the command. The command cannot swap the path between check and use.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{c_long, seccomp_notif, seccomp_notif_resp};
use rustix::fs::{AtFlags, CWD, Mode, RenameFlags};
use rustix::io::Errno;

use super::Jail;
use super::caller::{Caller, PATH_MAX};
use super::procfs::{self, handle};

#[rustfmt::skip]
pub const METADATA_CALLS: &[c_long] = &[
    libc::SYS_fchmod, libc::SYS_fchmodat, libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat,
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")] libc::SYS_chown,
    #[cfg(target_arch = "x86_64")] libc::SYS_lchown,
    // C libraries no longer use these three, and `decode` refuses them.
    #[cfg(target_arch = "x86_64")] libc::SYS_utime,
    #[cfg(target_arch = "x86_64")] libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")] libc::SYS_futimesat,
];

/// Each names its target in its first argument, as does `prlimit64`.
pub const SIGNAL_CALLS: &[c_long] =
    &[libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];

/// `renameat` is 38 on arm64, where not every C library names it.
#[rustfmt::skip]
pub const RENAME_CALLS: &[c_long] = &[
    libc::SYS_renameat2,
    #[cfg(target_arch = "x86_64")] libc::SYS_rename,
    #[cfg(target_arch = "x86_64")] libc::SYS_renameat,
    #[cfg(target_arch = "aarch64")] 38,
];

#[rustfmt::skip]
pub const LINK_CALLS: &[c_long] = &[libc::SYS_linkat, #[cfg(target_arch = "x86_64")] libc::SYS_link];
#[rustfmt::skip]
pub const UNLINK_CALLS: &[c_long] = &[
    libc::SYS_unlinkat,
    #[cfg(target_arch = "x86_64")] libc::SYS_unlink,
    #[cfg(target_arch = "x86_64")] libc::SYS_rmdir,
];

/// Answers one pending call.
pub fn answer(listener: &OwnedFd, jail: &Jail) {
    // SAFETY: the request is plain data, of the type that this ioctl fills.
    let (received, request) = unsafe {
        let mut request: seccomp_notif = std::mem::zeroed();
        (libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request), request)
    };
    if received != 0 {
        return;
    }
    let outcome = if METADATA_CALLS.contains(&request.data.nr.into()) {
        change_metadata(listener, &request, jail).map(|()| 0)
    } else if RENAME_CALLS.contains(&request.data.nr.into()) {
        rename(listener, &request, jail).map(|()| 0)
    } else if LINK_CALLS.contains(&request.data.nr.into()) {
        link(listener, &request, jail).map(|()| 0)
    } else if UNLINK_CALLS.contains(&request.data.nr.into()) {
        unlink(listener, &request, jail).map(|()| 0)
    } else {
        // The target is in a register, so it cannot change before the kernel carries on.
        check_target(request.data.args[0] as i32).map(|()| libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)
    };
    let (flags, error) = match outcome {
        Ok(flags) => (flags, 0),
        Err(error) => (0, -error.raw_os_error().unwrap_or(libc::EPERM)),
    };
    let response = seccomp_notif_resp { id: request.id, val: 0, error, flags };
    // SAFETY: the response is of the type that this ioctl reads. It fails only if the caller has gone.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
}

/// Accepts a target, in the notation of `kill`, only among the command's own processes.
fn check_target(target: i32) -> io::Result<()> {
    let member = match target {
        0 => return Ok(()),
        -1 => return Err(Errno::PERM.into()),
        1.. => Some(target),
        // A group lies within one session, so any member stands for all.
        _ => procfs::processes().find(|&pid| procfs::family(pid).is_some_and(|family| -family.group == target)),
    };
    let keeper = rustix::process::getpid().as_raw_pid();
    let family = member.and_then(procfs::family).ok_or(Errno::SRCH)?;
    let mut ancestors = std::iter::successors(Some(family), |family| procfs::family(family.parent));
    if ancestors.any(|family| family.parent == keeper) { Ok(()) } else { Err(Errno::PERM.into()) }
}

/// A file as the `*at` calls name one. `path` is an address in the caller.
struct Subject {
    folder: i32,
    path: Option<u64>,
    flags: i32,
}

enum Change {
    Mode(u64),
    Owner(u64, u64),
    Times { address: u64 },
}

fn decode(request: &seccomp_notif) -> io::Result<(Subject, Change)> {
    let [a, b, c, d, e, _] = request.data.args;
    let at = |folder: u64, path: Option<u64>, flags: u64| Subject { folder: folder as i32, path, flags: flags as i32 };
    Ok(match c_long::from(request.data.nr) {
        libc::SYS_fchmod => (at(a, None, 0), Change::Mode(b)),
        libc::SYS_fchmodat => (at(a, Some(b), 0), Change::Mode(c)),
        libc::SYS_fchown => (at(a, None, 0), Change::Owner(b, c)),
        libc::SYS_fchownat => (at(a, Some(b), e), Change::Owner(c, d)),
        libc::SYS_utimensat => (at(a, (b != 0).then_some(b), d), Change::Times { address: c }),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (at(libc::AT_FDCWD as u64, Some(a), 0), Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (at(libc::AT_FDCWD as u64, Some(a), 0), Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (at(libc::AT_FDCWD as u64, Some(a), libc::AT_SYMLINK_NOFOLLOW as u64), Change::Owner(b, c)),
        _ => return Err(Errno::NOSYS.into()),
    })
}

fn change_metadata(listener: &OwnedFd, request: &seccomp_notif, jail: &Jail) -> io::Result<()> {
    let (subject, change) = decode(request)?;
    let caller = Caller::new(listener, request)?;
    let file = match subject.path {
        Some(address) => {
            caller.open(subject.folder, caller.path(address, &mut [0; PATH_MAX])?.to_bytes(), subject.flags)
        }
        None => caller.open(subject.folder, b"", libc::AT_EMPTY_PATH),
    }?;
    check_writable(&file, jail)?;
    // A closed folder would keep the locks below it from being released.
    let closes = matches!(change, Change::Mode(mode) if mode & 0o500 != 0o500);
    if closes && jail.locks.lies_above(&rustix::fs::fstat(&file)?) {
        return Err(Errno::PERM.into());
    }
    let handle = handle(&file);
    match change {
        Change::Mode(mode) => rustix::fs::chmod(handle, Mode::from_bits_truncate(mode as u32))?,
        Change::Owner(user, group) => std::os::unix::fs::chown(handle, Some(user as u32), Some(group as u32))?,
        Change::Times { address } => {
            rustix::fs::utimensat(CWD, handle, &caller.times(address)?, AtFlags::empty())?;
        }
    }
    Ok(())
}

/// Moves a file between two writable folders, which the first Landlock refuses and rustc, for one, needs.
fn rename(listener: &OwnedFd, request: &seccomp_notif, jail: &Jail) -> io::Result<()> {
    let [a, b, c, d, e, _] = request.data.args;
    let (from, to, flags) = match c_long::from(request.data.nr) {
        libc::SYS_renameat2 => ((a as i32, b), (c as i32, d), e as u32),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => ((libc::AT_FDCWD, a), (libc::AT_FDCWD, b), 0),
        _ => ((a as i32, b), (c as i32, d), 0),
    };
    let caller = Caller::new(listener, request)?;
    let (mut from_buffer, mut to_buffer) = ([0; PATH_MAX], [0; PATH_MAX]);
    let (from_folder, from_name) = caller.open_parent(from.0, caller.path(from.1, &mut from_buffer)?)?;
    let (to_folder, to_name) = caller.open_parent(to.0, caller.path(to.1, &mut to_buffer)?)?;
    check_writable(&from_folder, jail)?;
    check_writable(&to_folder, jail)?;
    check_movable(&from_folder, from_name, jail)?;
    check_movable(&to_folder, to_name, jail)?;
    Ok(rustix::fs::renameat_with(from_folder, from_name, to_folder, to_name, RenameFlags::from_bits_retain(flags))?)
}

fn link(listener: &OwnedFd, request: &seccomp_notif, jail: &Jail) -> io::Result<()> {
    let [a, b, c, d, e, _] = request.data.args;
    let (from, to, flags) = match c_long::from(request.data.nr) {
        libc::SYS_linkat => ((a as i32, b), (c as i32, d), e as i32),
        _ => ((libc::AT_FDCWD, a), (libc::AT_FDCWD, b), 0),
    };
    let no_follow = if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
    let caller = Caller::new(listener, request)?;
    let mut buffer = [0; PATH_MAX];
    let file = caller.open(from.0, caller.path(from.1, &mut buffer)?.to_bytes(), flags | no_follow)?;
    let (folder, name) = caller.open_parent(to.0, caller.path(to.1, &mut buffer)?)?;
    check_writable(&file, jail)?;
    check_writable(&folder, jail)?;
    Ok(rustix::fs::linkat(CWD, handle(&file), folder, name, AtFlags::SYMLINK_FOLLOW)?)
}

fn unlink(listener: &OwnedFd, request: &seccomp_notif, jail: &Jail) -> io::Result<()> {
    let [a, b, c, ..] = request.data.args;
    let (folder, path, flags) = match c_long::from(request.data.nr) {
        libc::SYS_unlinkat => (a as i32, b, AtFlags::from_bits_retain(c as u32)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rmdir => (libc::AT_FDCWD, a, AtFlags::REMOVEDIR),
        _ => (libc::AT_FDCWD, a, AtFlags::empty()),
    };
    let caller = Caller::new(listener, request)?;
    let mut buffer = [0; PATH_MAX];
    let (folder, name) = caller.open_parent(folder, caller.path(path, &mut buffer)?)?;
    // `rm -f` needs to hear that a file is absent, wherever that is.
    rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    check_writable(&folder, jail)?;
    check_movable(&folder, name, jail)?;
    Ok(rustix::fs::unlinkat(folder, name, flags)?)
}

/// While there are locks only the keeper moves and links files, so a name cannot come to mean a locked one meanwhile.
fn check_movable(folder: &OwnedFd, name: &CStr, jail: &Jail) -> io::Result<()> {
    match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(file) if jail.locks.holds(&file) || jail.locks.lies_above(&file) => Err(Errno::PERM.into()),
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn check_writable(file: &OwnedFd, jail: &Jail) -> io::Result<()> {
    let mut location = [0; PATH_MAX];
    let length = rustix::fs::readlinkat_raw(CWD, handle(file), &mut location)?;
    let granted = jail.may_change(Path::new(OsStr::from_bytes(&location[..length])));
    if granted && !jail.locks.holds(&rustix::fs::fstat(file)?) { Ok(()) } else { Err(Errno::PERM.into()) }
}
