//! Starts a child that shares this process's memory and descriptors, which spares the cost of copying them.

use std::ffi::{c_int, c_void};
use std::{io, ptr};

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::checked;

/// Only the pages that are touched cost memory, but all count towards `ulimit -v`.
const EXEC_STACK_BYTES: usize = 1 << 20;
const KEEPER_STACK_BYTES: usize = 8 << 20;
/// The largest page on any machine that we run on.
const GUARD_BYTES: usize = 64 << 10;

/// Runs `work` in a child, and returns once that has called `exec`. What `work` returns is the reason why it did not.
///
/// # Safety
/// No other thread or process may use this memory meanwhile.
pub unsafe fn until_exec(work: impl FnMut() -> io::Error) -> io::Result<Pid> {
    // SAFETY: the kernel suspends this process until the child has let go of its memory.
    let (child, failure) = unsafe { share(libc::CLONE_VFORK, EXEC_STACK_BYTES, work, |_| ()) }?;
    let Some(failure) = failure else { return Ok(child) };
    // Otherwise it would pass to the runner, and stay a zombie.
    reap(child);
    Err(failure)
}

/// Runs `work` in a child, and returns once that has ended. What `work` returns is the reason why it failed.
///
/// # Safety
/// As for `until_exec`, and no signal handler may run meanwhile.
pub unsafe fn until_exit(work: impl FnMut() -> io::Error) -> io::Result<()> {
    // Unlike CLONE_VFORK, this wait does not count as load.
    // SAFETY: `reap` touches nothing but its own stack until the child is gone.
    let (_, failure) = unsafe { share(0, KEEPER_STACK_BYTES, work, reap) }?;
    failure.map_or(Ok(()), Err)
}

fn reap(child: Pid) {
    while matches!(waitpid(Some(child), WaitOptions::empty()), Err(Errno::INTR)) {}
}

/// # Safety
/// From the child's start until `wait` returns, nothing else may use this memory; after that, the child may not.
unsafe fn share(
    flags: c_int,
    stack_bytes: usize,
    mut work: impl FnMut() -> io::Error,
    wait: impl FnOnce(Pid),
) -> io::Result<(Pid, Option<io::Error>)> {
    extern "C" fn start(work: *mut c_void) -> c_int {
        // SAFETY: this is the pointer made below, to a frame that lasts as long as the child needs it.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        1
    }
    let mut failure = None;
    let mut run: &mut dyn FnMut() = &mut || failure = Some(work());
    let top = new_stack(stack_bytes)?;
    let flags = flags | libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and the caller keeps the two from running at once.
    let child = checked(unsafe { libc::clone(start, top, flags, (&raw mut run).cast()) })?;
    let child = Pid::from_raw(child as i32).ok_or(Errno::CHILD)?;
    wait(child);
    Ok((child, failure))
}

/// The top of a stack whose overflow faults. It goes with this process, which starts one such child.
fn new_stack(bytes: usize) -> io::Result<*mut c_void> {
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new, and longer than its guard.
    unsafe {
        let bottom = libc::mmap(ptr::null_mut(), GUARD_BYTES + bytes, libc::PROT_READ | libc::PROT_WRITE, kind, -1, 0);
        if bottom == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        checked(libc::mprotect(bottom, GUARD_BYTES, libc::PROT_NONE))?;
        Ok(bottom.byte_add(GUARD_BYTES + bytes))
    }
}
