//! Shields counterfoil, in case the profile does not.
#![allow(unsafe_code)]

use std::{io, ptr};

/// Keeps counterfoil's memory and environment from other processes of its user. Call it before any thread starts.
pub fn harden_runner() -> io::Result<()> {
    // SAFETY: this request takes no address.
    if unsafe { libc::ptrace(libc::PT_DENY_ATTACH, 0, ptr::null_mut(), 0) } == -1 {
        return Err(io::Error::last_os_error());
    }
    move_environment_to_heap()
}

/// `KERN_PROCARGS2` shows the strings that exec left on the stack, as they are now. So they are copied and wiped.
fn move_environment_to_heap() -> io::Result<()> {
    // SAFETY: `environ` is a null-terminated array of writable C strings, and no other thread is using it.
    unsafe {
        let mut entry = *libc::_NSGetEnviron();
        while !entry.is_null() && !(*entry).is_null() {
            let copy = libc::strdup(*entry);
            if copy.is_null() {
                return Err(io::Error::last_os_error());
            }
            entry.replace(copy).write_bytes(0, libc::strlen(copy));
            entry = entry.add(1);
        }
    }
    Ok(())
}
