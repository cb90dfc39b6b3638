//! The reaper: a fork of counterfoil that is the parent of one command's shell.
//!
//! When the shell exits or the lifeline to counterfoil closes, as it does even when counterfoil is killed, it kills what
//! the command started. macOS has no subreapers, so it finds those processes by their session and by their sandbox.
//! counterfoil has threads, so nothing here may allocate or lock after the fork.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::jail::Jail;
use crate::sandbox::running::ExitReport;
use crate::sandbox::signals;

/// Process ids have five digits.
const MOST_PROCESSES: usize = 100_000;
const MOST_DESCRIPTORS: usize = 16_384;
/// A process stuck in the kernel must not hold up counterfoil. It has its SIGKILL and dies when it wakes.
const MOST_SWEEPS: u32 = 1000;
const BETWEEN_SWEEPS: Duration = Duration::from_millis(1);

/// Starts `program` below a reaper, unconfined, and returns the reaper.
pub fn spawn_below_reaper(program: Command, lifeline: OwnedFd) -> io::Result<Child> {
    spawn_in(program, lifeline, None)
}

pub fn spawn_in(mut shell: Command, lifeline: OwnedFd, jail: Option<Jail>) -> io::Result<Child> {
    let mut reaper = Reaper {
        lifeline,
        jail,
        pids: vec![0; MOST_PROCESSES],
        descriptors: vec![libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 }; MOST_DESCRIPTORS],
    };
    // SAFETY: `split` makes system calls only; it neither allocates nor locks.
    unsafe { shell.pre_exec(move || reaper.split()) };
    shell.spawn()
}

struct Reaper {
    lifeline: OwnedFd,
    jail: Option<Jail>,
    /// Room for the kernel's lists, made before the fork.
    pids: Vec<libc::pid_t>,
    descriptors: Vec<libc::proc_fdinfo>,
}

impl Reaper {
    /// Returns in the process that is to become an unconfined shell, or with an error, and never in a working reaper.
    fn split(&mut self) -> io::Result<()> {
        // In a session of its own, the reaper survives a SIGKILL sent to counterfoil's group.
        process::setsid()?;
        let open = self.list_descriptors()?;
        let descriptors = self.descriptors.iter().take(open).map(|entry| entry.proc_fd);
        for descriptor in descriptors.clone().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
            // SAFETY: only sets a flag on an open descriptor.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        signals::block_all()?;

        // SAFETY: this process has one thread.
        let Some(shell) = Pid::from_raw(checked(unsafe { libc::fork() })?) else {
            process::setsid()?;
            signals::unblock_all()?;
            return self.jail.as_ref().map_or(Ok(()), |jail| Err(jail.enter()));
        };

        for descriptor in descriptors.filter(|&descriptor| descriptor != self.lifeline.as_raw_fd()) {
            // SAFETY: this process never returns to the code that owns the descriptor.
            unsafe { libc::close(descriptor) };
        }
        // Watching fails if the shell has gone already. Any other failure ends the command too.
        let _ = watch(shell, self.lifeline.as_raw_fd());
        let status = self.end(shell).unwrap_or(libc::SIGKILL);
        let _ = rustix::io::write(&self.lifeline, &ExitReport { status, others_live: false }.to_bytes());
        // SAFETY: ends this process without running counterfoil's destructors.
        unsafe { libc::_exit(0) }
    }

    /// Fills `descriptors`, and returns how many are open.
    fn list_descriptors(&mut self) -> io::Result<usize> {
        let (room, list) = (size_of_val(&self.descriptors[..]) as i32, self.descriptors.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `room` bytes.
        match unsafe { libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDLISTFDS, 0, list, room) } {
            ..=0 => Err(io::Error::last_os_error()),
            length if length == room => Err(io::Error::from_raw_os_error(libc::EMFILE)),
            length => Ok(length as usize / size_of::<libc::proc_fdinfo>()),
        }
    }

    /// Kills until nothing is left, and returns the shell's wait status.
    ///
    /// The shell is reaped last: until then its id, which names its group and session, cannot pass to a stranger.
    fn end(&mut self, shell: Pid) -> Option<i32> {
        let _ = process::kill_process(shell, Signal::KILL);
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        for _ in 0..MOST_SWEEPS {
            let _ = process::kill_process_group(shell, Signal::KILL);
            let exited = !matches!(process::waitid(WaitId::Pid(shell), peek), Ok(None));
            if !self.sweep(shell) && exited {
                break;
            }
            std::thread::sleep(BETWEEN_SWEEPS);
        }
        process::waitpid(Some(shell), WaitOptions::NOHANG).ok().flatten().map(|(_, status)| status.as_raw())
    }

    /// Kills each of the command's processes, and says whether there was one.
    fn sweep(&mut self, shell: Pid) -> bool {
        // SAFETY: the kernel writes at most as many bytes as it is told.
        let count =
            unsafe { libc::proc_listallpids(self.pids.as_mut_ptr().cast(), size_of_val(&self.pids[..]) as i32) };
        let mut found = false;
        for pid in self.pids.iter().take(count.max(0) as usize).filter_map(|&pid| Pid::from_raw(pid)) {
            // Zombies have no session.
            // SAFETY: takes and returns numbers. The kernel's own answer, 0, is one that rustix cannot represent.
            let Ok(session) = checked(unsafe { libc::getsid(pid.as_raw_pid()) }) else { continue };
            if session == shell.as_raw_pid() || self.jail.as_ref().is_some_and(|jail| jail.holds(pid.as_raw_pid())) {
                // A group lies in a session that the command began. Its signal catches a process that keeps forking.
                // SAFETY: as above.
                let group = unsafe { libc::getpgid(pid.as_raw_pid()) };
                if let Some(group) = Pid::from_raw(group.max(0)).filter(|group| !group.is_init()) {
                    let _ = process::kill_process_group(group, Signal::KILL);
                }
                found |= process::kill_process(pid, Signal::KILL).is_ok();
            }
        }
        found
    }
}

/// Waits until the shell exits or counterfoil lets go.
fn watch(shell: Pid, lifeline: RawFd) -> io::Result<()> {
    let event = |ident: i32, filter, fflags| libc::kevent {
        ident: ident as usize,
        filter,
        flags: libc::EV_ADD,
        fflags,
        data: 0,
        udata: ptr::null_mut(),
    };
    let wanted = [event(shell.as_raw_pid(), libc::EVFILT_PROC, libc::NOTE_EXIT), event(lifeline, libc::EVFILT_READ, 0)];
    // SAFETY: the kernel reads two events and writes at most one, all plain data that outlives the calls.
    unsafe {
        let queue = checked(libc::kqueue())?;
        checked(libc::kevent(queue, wanted.as_ptr(), 2, ptr::null_mut(), 0, ptr::null()))?;
        loop {
            match checked(libc::kevent(queue, ptr::null(), 0, &mut mem::zeroed(), 1, ptr::null())) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(drop),
            }
        }
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
