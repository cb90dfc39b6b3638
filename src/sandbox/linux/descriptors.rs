//! Keeps counterfoil's descriptors from the processes that it starts.

use std::io;
use std::os::fd::RawFd;

use super::{checked, procfs};

/// Marks every descriptor but the standard streams to be closed at exec.
pub fn close_on_exec() -> io::Result<()> {
    // SAFETY: only sets a flag.
    unsafe { close_range(libc::STDERR_FILENO + 1, RawFd::MAX, libc::CLOSE_RANGE_CLOEXEC) }
}

/// # Safety
/// No other descriptor may be used or closed afterwards.
pub unsafe fn close_all_but<const N: usize>(mut kept: [RawFd; N]) -> io::Result<()> {
    kept.sort_unstable();
    let firsts = [0].into_iter().chain(kept.map(|descriptor| descriptor + 1));
    let lasts = kept.map(|descriptor| descriptor - 1).into_iter().chain([RawFd::MAX]);
    let mut gaps = firsts.zip(lasts).filter(|(first, last)| first <= last);
    // SAFETY: the caller has given these up.
    gaps.try_for_each(|(first, last)| unsafe { close_range(first, last, 0) })
}

/// # Safety
/// Without `flags`, nothing may own a descriptor in the range.
unsafe fn close_range(first: RawFd, last: RawFd, flags: libc::c_uint) -> io::Result<()> {
    // SAFETY: takes no pointer.
    if checked(unsafe { libc::syscall(libc::SYS_close_range, first as usize, last as usize, flags as usize) }).is_ok() {
        return Ok(());
    }
    // Older container runtimes refuse that call.
    for descriptor in procfs::descriptors()?.into_iter().filter(|descriptor| (first..=last).contains(descriptor)) {
        // SAFETY: as above.
        unsafe {
            if flags == 0 { libc::close(descriptor) } else { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) }
        };
    }
    Ok(())
}
