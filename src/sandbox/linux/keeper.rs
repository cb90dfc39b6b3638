//! The keeper: a fork of the runner that is the parent of one command's shell.
//!
//! It is a subreaper, so whatever the command starts stays below it, apart from other commands and from the runner's
//! trusted children. It kills all of that when the shell exits or its lifeline to the runner closes, as it does even
//! when the runner is killed. The runner has threads, so nothing here may take a lock that one of them could have
//! held at the fork. glibc and musl both see to it that the allocator's is free.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{DupFlags, Errno};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::{Jail, broker, checked, clone, descriptors, procfs};
use crate::sandbox::signals;

/// A process stuck in the kernel must not hold up the runner. It has its SIGKILL and dies when it wakes.
const DEATH_PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Starts `shell` below a keeper, and returns the keeper.
pub fn spawn_kept(mut shell: Command, lifeline: OwnedFd, jail: Option<&Jail>) -> io::Result<Child> {
    let cell = jail.map(|jail| jail.rulesets.next().map(|ruleset| (jail.clone(), ruleset))).transpose()?;
    // Never executed: it gives the fork, and the way back for an error.
    let mut keeper = Command::new("keeper");
    // The folder may be out of reach once the keeper has dropped its capabilities.
    keeper.current_dir(shell.get_current_dir().unwrap_or(".".as_ref()));
    shell.current_dir(".");
    let start = move || start(&mut shell, &lifeline, cell.as_ref().map(|(jail, ruleset)| (jail, &**ruleset)));
    // SAFETY: `start` begins no thread. It locks the allocator, the environment, which the runner never changes, and
    // the jail's `Undo`, which no other thread uses.
    unsafe { keeper.pre_exec(start) };
    keeper.spawn()
}

/// A jail, and its Landlock ruleset for this command.
type Cell<'a> = (&'a Jail, &'a OwnedFd);

/// Returns only if there is no shell.
fn start(shell: &mut Command, lifeline: &OwnedFd, cell: Option<Cell>) -> io::Result<()> {
    // In a session of its own, the keeper survives a SIGKILL sent to the runner's group.
    process::setsid()?;
    signals::block_all()?;
    let Some((namespaces, ruleset)) = cell.and_then(|(jail, ruleset)| Some((jail.namespaces.as_ref()?, ruleset)))
    else {
        return keep(shell, lifeline, cell).map(drop);
    };
    namespaces.enter()?;
    let inside = || {
        let Err(error) = namespaces.mount(ruleset).and_then(|()| keep(shell, lifeline, cell));
        error
    };
    // SAFETY: a fork has one thread, and its signals are blocked.
    unsafe { clone::until_exit(inside) }?;
    exit()
}

fn keep(shell: &mut Command, lifeline: &OwnedFd, cell: Option<Cell>) -> io::Result<Infallible> {
    let (keeper, deaths, jail) = (process::getpid(), watch_deaths()?, cell.map(|(jail, _)| jail));
    process::set_child_subreaper(Some(keeper))?;
    if jail.is_some() {
        drop_privileges()?;
    }
    // Reserves a number, at which the shell leaves its seccomp listener.
    let mut listener = rustix::io::fcntl_dupfd_cloexec(&deaths, 3)?;
    descriptors::close_on_exec()?;
    // SAFETY: this is the fork's one thread, or its child, for which that thread waits.
    let shell =
        unsafe { clone::until_exec(|| become_shell(cell, &mut listener).err().unwrap_or_else(|| shell.exec())) }?;

    let rooms = jail.and_then(|jail| jail.namespaces.as_ref()).map(|namespaces| &namespaces.rooms);
    let kept =
        [lifeline.as_raw_fd(), deaths.as_raw_fd(), listener.as_raw_fd(), rooms.map_or(-1, |rooms| rooms.descriptor())];
    // SAFETY: this process never returns to the code that owns the others.
    let closed = unsafe { descriptors::close_all_but(kept) };
    let mut keeper = Keeper { pid: keeper, shell, status: None, deaths };
    if closed.is_ok() {
        keeper.watch(lifeline, &listener, jail);
    }
    if keeper.kill_descendants() {
        // A room that is not returned goes with this process.
        let _ = rooms.map(|rooms| rooms.leave());
    }
    if let Some(jail) = jail {
        jail.locks.release();
    }
    let runner_died = rustix::io::write(lifeline, &keeper.status.unwrap_or(libc::SIGKILL).to_ne_bytes()).is_err();
    if let Some(jail) = jail.filter(|_| runner_died) {
        clean_up(jail);
    }
    exit()
}

fn exit() -> ! {
    // SAFETY: ends this process without running the runner's destructors.
    unsafe { libc::_exit(0) }
}

/// Does the dead runner's part.
fn clean_up(jail: &Jail) {
    // Otherwise git's pipes would take the numbers of the closed standard streams, and be lost at its exec.
    let _streams = [(); 3].map(|()| File::open("/dev/null"));
    let _ = jail.undo.run();
    jail.locks.return_git_config();
}

/// A descriptor that becomes readable when a child dies.
fn watch_deaths() -> io::Result<OwnedFd> {
    // SAFETY: the set is plain data that outlives the calls, and the new descriptor has no other owner.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        let descriptor = checked(libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        Ok(OwnedFd::from_raw_fd(descriptor as i32))
    }
}

/// With `no_new_privs`, not even root regains a capability at exec.
fn drop_privileges() -> io::Result<()> {
    let none = CapabilitySet::empty();
    thread::set_no_new_privs(true)?;
    Ok(thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

fn become_shell(cell: Option<Cell>, listener: &mut OwnedFd) -> io::Result<()> {
    process::setsid()?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if let Some((jail, ruleset)) = cell {
        let program = libc::sock_fprog { len: jail.filter.len() as u16, filter: jail.filter.as_ptr().cast_mut() };
        // Before Linux 5.16, a filter would also turn on a speculation defence that slows every build.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the kernel only reads `program`, which outlives the call, and the new descriptor has no other owner.
        let fresh = unsafe {
            checked(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;
            let fresh = checked(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program))?;
            OwnedFd::from_raw_fd(fresh as i32)
        };
        rustix::io::dup3(fresh, listener, DupFlags::CLOEXEC)?;
    }
    signals::unblock_all()
}

struct Keeper {
    pid: Pid,
    shell: Pid,
    /// The shell's wait status, once it is reaped.
    status: Option<i32>,
    deaths: OwnedFd,
}

impl Keeper {
    /// Answers the filter's questions until the shell exits or the runner lets go.
    fn watch(&mut self, lifeline: &OwnedFd, listener: &OwnedFd, jail: Option<&Jail>) {
        let mut watched = 3;
        while self.status.is_none() {
            let mut sources = [lifeline.as_fd(), self.deaths.as_fd(), listener.as_fd()]
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            if poll(&mut sources[..watched], None).is_err_and(|error| error != Errno::INTR) {
                return;
            }
            let [released, died, asked] = sources.map(|source| source.revents());
            if !released.is_empty() {
                return;
            }
            if !died.is_empty() {
                self.reap();
            } else if let Some(jail) = jail.filter(|_| asked.contains(PollFlags::IN)) {
                broker::answer(listener, jail);
            } else if asked.contains(PollFlags::HUP) {
                // The listener hangs up while the shell is still exiting, and would wake us without pause.
                watched = 2;
            }
        }
    }

    /// Reaps the dead, and says whether any child is left.
    fn reap(&mut self) -> bool {
        let _ = rustix::io::read(&self.deaths, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.shell => self.status = self.status.or(Some(status.as_raw())),
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Kills children until none is left, and says whether that was reached. Each death hands us the next generation.
    ///
    /// A child's id cannot be reused before we reap it, and its group lies in a session that the command began, so
    /// neither signal can reach a stranger. The group's signal is what catches a process that keeps forking.
    fn kill_descendants(&mut self) -> bool {
        while self.reap() {
            for pid in procfs::processes() {
                let family = procfs::family(pid).filter(|family| family.parent == self.pid.as_raw_pid());
                if let (Some(family), Some(child)) = (family, Pid::from_raw(pid)) {
                    if let Some(group) = Pid::from_raw(family.group).filter(|group| !group.is_init()) {
                        let _ = process::kill_process_group(group, Signal::KILL);
                    }
                    let _ = process::kill_process(child, Signal::KILL);
                }
            }
            if poll(&mut [PollFd::new(&self.deaths, PollFlags::IN)], Some(&DEATH_PATIENCE)) == Ok(0) {
                return false;
            }
        }
        true
    }
}
