//! The reaper: a fork of counterfoil, or of a launcher, that is the parent of one hook or MCP server.
//!
//! It is a subreaper, so whatever the program starts stays below it. It kills all of that when the program exits or
//! its lifeline to counterfoil closes, as it does even when counterfoil is killed. counterfoil has threads, so nothing
//! here may take a lock that one of them could have held at the fork. The C library sees to the allocator's.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};

use super::family::{self, Deaths};
use super::{checked, descriptors};
use crate::sandbox::running::ExitReport;
use crate::sandbox::signals;

/// Starts `program` below a reaper, and returns the reaper.
pub fn spawn_below_reaper(mut program: Command, lifeline: OwnedFd) -> io::Result<Child> {
    // SAFETY: `split` begins no thread, and locks only the allocator.
    unsafe { program.pre_exec(move || split(&lifeline)) };
    program.spawn()
}

/// Returns in the process that is to become the program, or with an error, and never in a working reaper.
fn split(lifeline: &OwnedFd) -> io::Result<()> {
    // In a session of its own, the reaper survives a SIGKILL sent to counterfoil's group.
    process::setsid()?;
    signals::block_all()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let deaths = Deaths::watch()?;
    descriptors::close_on_exec()?;
    // SAFETY: this process has one thread.
    let Some(program) = Pid::from_raw(checked(unsafe { libc::fork() })? as i32) else {
        process::setsid()?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        return signals::unblock_all();
    };

    // SAFETY: this process never returns to the code that owns the others.
    let closed = unsafe { descriptors::close_all_but([lifeline.as_raw_fd(), deaths.as_fd().as_raw_fd()]) };
    let status = std::cell::Cell::new(None);
    let mut on_death = |pid, its_status| status.set(status.get().or((pid == program).then_some(its_status)));
    while closed.is_ok() && status.get().is_none() {
        let mut sources =
            [lifeline.as_fd(), deaths.as_fd()].map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        if poll(&mut sources, None).is_err_and(|error| error != Errno::INTR) || !sources[0].revents().is_empty() {
            break;
        }
        deaths.reap(&mut on_death);
    }
    family::kill_descendants(&deaths, &mut on_death);
    let _ = rustix::io::write(
        lifeline,
        &ExitReport { status: status.get().unwrap_or(libc::SIGKILL), others_live: false }.to_bytes(),
    );
    family::exit()
}
