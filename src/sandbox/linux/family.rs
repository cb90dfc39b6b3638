//! Starts, reaps and ends the processes below a subreaper. Its signals must be blocked.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{checked, procfs};

/// A process stuck in the kernel must not hold up counterfoil. It has its SIGKILL and dies when it wakes.
const DEATH_PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Gets each reaped child with its wait status.
pub type OnDeath<'a> = &'a mut dyn FnMut(Pid, i32);

/// Becomes readable when a child dies.
pub struct Deaths(OwnedFd);

impl Deaths {
    pub fn watch() -> io::Result<Deaths> {
        // SAFETY: the set is plain data that outlives the calls, and the new descriptor has no other owner.
        unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigemptyset(&mut signals);
            libc::sigaddset(&mut signals, libc::SIGCHLD);
            let descriptor = checked(libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(Deaths(OwnedFd::from_raw_fd(descriptor as i32)))
        }
    }

    /// Reaps the dead, and says whether any child is left.
    pub fn reap(&self, on_death: OnDeath) -> bool {
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => on_death(pid, status.as_raw()),
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

impl AsFd for Deaths {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Runs `work` in a child, which then exits without running any destructor of its parent's.
///
/// # Safety
/// This process must have one thread.
pub unsafe fn fork(work: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: with one thread, no lock is held in the child.
    let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() })? as i32) else {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        exit()
    };
    Ok(child)
}

pub fn exit() -> ! {
    // SAFETY: ends this process at once.
    unsafe { libc::_exit(0) }
}

/// Kills children until none is left. Each death hands us the next generation.
///
/// A child's id cannot be reused before we reap it, and its group lies in a session that a command began, so neither
/// signal can reach a stranger. The group's signal is what catches a process that keeps forking.
pub fn kill_descendants(deaths: &Deaths, on_death: OnDeath) {
    let (us, our_group) = (process::getpid().as_raw_pid(), process::getpgrp().as_raw_pid());
    while deaths.reap(on_death) {
        for pid in procfs::processes() {
            if let Some(family) = procfs::family(pid).filter(|family| family.parent == us) {
                kill(pid, Some(family.group).filter(|&group| group != our_group));
            }
        }
        if poll(&mut [PollFd::new(deaths, PollFlags::IN)], Some(&DEATH_PATIENCE)) == Ok(0) {
            return;
        }
    }
}

/// Kills the processes in the session of a shell that is not yet reaped, and all below them.
pub fn kill_session(shell: Pid) {
    let all: Vec<_> = procfs::processes().filter_map(|pid| Some((pid, procfs::family(pid)?))).collect();
    let is_member = |pid: i32| procfs::ancestry(pid).any(|family| family.session == shell.as_raw_pid());
    let members: Vec<_> = all.into_iter().filter(|(pid, _)| is_member(*pid)).collect();
    kill(shell.as_raw_pid(), Some(shell.as_raw_pid()));
    members.into_iter().for_each(|(pid, family)| kill(pid, Some(family.group)));
}

fn kill(pid: i32, group: Option<i32>) {
    if let Some(group) = group.and_then(Pid::from_raw).filter(|group| !group.is_init()) {
        let _ = process::kill_process_group(group, Signal::KILL);
    }
    let _ = Pid::from_raw(pid).map(|pid| process::kill_process(pid, Signal::KILL));
}
