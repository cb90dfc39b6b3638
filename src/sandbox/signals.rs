//! The signal state that a process inherits, and that counterfoil and its reapers must not depend on.
#![allow(unsafe_code)]

use std::io;

/// Were SIGCHLD ignored, the kernel would discard every child's status.
pub fn keep_statuses() {
    // SAFETY: installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

pub fn block_all() -> io::Result<()> {
    set_mask(libc::sigfillset)
}

pub fn unblock_all() -> io::Result<()> {
    set_mask(libc::sigemptyset)
}

fn set_mask(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> libc::c_int) -> io::Result<()> {
    // SAFETY: the set is plain data that outlives the calls.
    let result = unsafe {
        let mut signals = std::mem::zeroed();
        fill(&mut signals);
        libc::sigprocmask(libc::SIG_SETMASK, &signals, std::ptr::null_mut())
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
