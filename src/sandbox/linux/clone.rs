//! Starts a child that shares this process's memory and descriptors, which spares the cost of copying them.

use std::ffi::{c_int, c_void};
use std::io;

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::checked;

/// Only the pages that are touched cost anything.
const STACK_BYTES: usize = 8 << 20;

/// Runs `work` in a child, and returns once that has called `exec`. What `work` returns is the reason why it did not.
///
/// # Safety
/// This process must have one thread.
pub unsafe fn until_exec(work: impl FnMut() -> io::Error) -> io::Result<Pid> {
    // SAFETY: the kernel suspends this process until the child has let go of its memory.
    unsafe { share(libc::CLONE_VFORK, work, |_| ()) }
}

/// Runs `work` in a child, and returns once that has ended. What `work` returns is the reason why it failed.
///
/// # Safety
/// This process must have one thread.
pub unsafe fn until_exit(work: impl FnMut() -> io::Error) -> io::Result<Pid> {
    // Unlike CLONE_VFORK, this wait does not count as load.
    let wait = |child| while matches!(waitpid(Some(child), WaitOptions::empty()), Err(Errno::INTR)) {};
    // SAFETY: `wait` touches nothing but its own stack until the child is gone.
    unsafe { share(0, work, wait) }
}

/// # Safety
/// From the child's start until `wait` returns, no other thread may use this memory; after that, the child may not.
unsafe fn share(flags: c_int, mut work: impl FnMut() -> io::Error, wait: impl FnOnce(Pid)) -> io::Result<Pid> {
    extern "C" fn start(work: *mut c_void) -> c_int {
        // SAFETY: this is the pointer made below, to a frame that lasts as long as the child needs it.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        1
    }
    let mut failure = None;
    let mut run: &mut dyn FnMut() = &mut || failure = Some(work());
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = flags | libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and the caller keeps the two from running at once.
    let child = checked(unsafe { libc::clone(start, top.cast(), flags, (&raw mut run).cast()) })?;
    let child = Pid::from_raw(child as i32).ok_or(Errno::CHILD)?;
    wait(child);
    failure.map_or(Ok(child), Err)
}
