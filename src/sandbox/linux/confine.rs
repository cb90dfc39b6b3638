//! Starts the broker and the launcher for one `LaunchSpec`, and confines the launcher.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::broker::{self, Broker};
use super::filter::{self, FilterNeeds};
use super::message_socket::MessageSocket;
use super::supervisor::READY;
use super::{checked, descriptors, family, launcher, mounts, ruleset};
use crate::sandbox::access_plan::Mechanism;
use crate::sandbox::launch_spec::LaunchSpec;

/// What lets root treat every file as its own. Mounts or Landlock still decide which files it reaches.
const OVER_MODES: CapabilitySet = CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::FOWNER).union(CapabilitySet::CHOWN);

/// Called by the supervisor. Returns the leader of a new process group, which holds the broker and the launcher.
pub fn start(spec: &LaunchSpec, runner: &MessageSocket, doors: MessageSocket) -> io::Result<Pid> {
    let (ours, theirs) = MessageSocket::pair()?;
    let work = || enter(spec, runner, &theirs, doors).unwrap_or_else(|error| tell(runner, &error));
    // SAFETY: the supervisor has one thread.
    let child = unsafe { family::fork(work) }?;
    drop(theirs);
    // Parent and child both set the group, so that it exists whichever runs first.
    let _ = process::setpgid(Some(child), Some(child));
    if ours.receive(&mut [0; 8])?.0 == READY {
        // Closing the channel without an answer ends the child.
        map_ids(child).and_then(|()| ours.send(&[READY], &[])).unwrap_or_else(|error| tell(runner, &error));
    }
    Ok(child)
}

pub fn tell(runner: &MessageSocket, error: &io::Error) {
    let _ = runner.send(&[error.to_string().as_bytes()], &[]);
}

fn enter(
    spec: &LaunchSpec,
    runner: &MessageSocket,
    supervisor: &MessageSocket,
    doors: MessageSocket,
) -> io::Result<()> {
    process::setpgid(None, None)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // The supervisor's standard streams are its line to counterfoil and its lock.
    let nothing = File::open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing).and(rustix::stdio::dup2_stdout(&nothing))?;
    let kept = [0, 1, 2, runner.as_raw_fd(), supervisor.as_raw_fd(), doors.as_raw_fd(), nothing.as_raw_fd()];
    // SAFETY: this process never returns to the code that owns the others.
    unsafe { descriptors::close_all_but(kept) }?;
    if spec.mechanism != Some(Mechanism::Mounts) {
        supervisor.send(&[b"no ids"], &[])?;
        return spec
            .mechanism
            .map_or_else(|| launcher::serve(spec, runner), |_| broker_for_launcher(spec, runner, doors));
    }
    let network = if spec.network { 0 } else { libc::CLONE_NEWNET };
    let own = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | network;
    // SAFETY: this process keeps its descriptor table.
    checked(unsafe { libc::unshare(own) })?;
    supervisor.send(&[READY], &[])?;
    if supervisor.receive(&mut [0; 8])?.0 != READY {
        return Ok(());
    }
    let inside = || {
        let built = process::set_parent_process_death_signal(Some(Signal::KILL))
            .map_err(io::Error::from)
            .and_then(|()| mounts::build(spec));
        built.and_then(|()| broker_for_launcher(spec, runner, doors)).unwrap_or_else(|error| tell(runner, &error));
    };
    // SAFETY: this process has one thread. Only a child can be the first in the new namespace of processes.
    let first = unsafe { family::fork(inside) }?;
    // SAFETY: as above.
    unsafe { descriptors::close_all_but([0, 1, 2]) }?;
    let _ = process::waitpid(Some(first), WaitOptions::empty());
    family::exit()
}

/// Root keeps every id that it has, so that it can work in another user's checkout. Anyone else has just their own.
fn map_ids(child: Pid) -> io::Result<()> {
    let file = |name: &str| format!("/proc/{}/{name}", child.as_raw_pid());
    for (name, own) in [("uid_map", process::geteuid().as_raw()), ("gid_map", process::getegid().as_raw())] {
        let range = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [first, _, count] => format!("{first} {first} {count}\n"),
            _ => String::new(),
        };
        let all: String = fs::read_to_string(format!("/proc/self/{name}"))?.lines().map(range).collect();
        if fs::write(file(name), all).is_err() {
            let _ = fs::write(file("setgroups"), "deny");
            fs::write(file(name), format!("{own} {own} 1"))?;
        }
    }
    Ok(())
}

/// Returns when the launcher is gone.
fn broker_for_launcher(spec: &LaunchSpec, runner: &MessageSocket, doors: MessageSocket) -> io::Result<()> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let powers =
        if spec.root_overrides_modes && process::geteuid().is_root() { OVER_MODES } else { CapabilitySet::empty() };
    // The broker acts for commands, so it can do no more to a file than they could. It must also read their memory.
    keep_only(powers | CapabilitySet::SYS_PTRACE)?;
    let needs = FilterNeeds::of(spec, broker::can_borrow());
    let (ours, theirs) = MessageSocket::pair()?;
    let confined = || {
        let listener = keep_only(powers).and_then(|()| restrict(spec, &needs))?;
        theirs.send(&[READY], &[listener.as_fd()])?;
        drop(listener);
        launcher::serve(spec, runner)
    };
    // SAFETY: this process has one thread so far.
    let launcher = unsafe { family::fork(|| confined().unwrap_or_else(|error| tell(runner, &error))) }?;
    drop(theirs);
    let Some(listener) = ours.receive(&mut [0; 8])?.1.pop() else { return Ok(()) };
    let most = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    Broker::new(spec, needs, listener, launcher, doors)?.serve()
}

/// With `no_new_privs`, not even root regains a capability at exec.
fn keep_only(wanted: CapabilitySet) -> io::Result<()> {
    let kept = thread::capabilities(None)?.permitted & wanted;
    thread::set_no_new_privs(true)?;
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}

/// Returns the descriptor on which the filter asks its questions.
fn restrict(spec: &LaunchSpec, needs: &FilterNeeds) -> io::Result<OwnedFd> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if let Some(Mechanism::Landlock(abi)) = spec.mechanism {
        ruleset::enforce(&ruleset::of_plan(&spec.plan, abi)?)?;
    }
    // The group is the broker's, and has no number in a namespace of processes.
    // SAFETY: takes no argument.
    let filter = filter::build(needs, process::getpid().as_raw_pid(), unsafe { libc::getpgrp() });
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // Before Linux 5.16, a filter would also turn on a speculation defence that slows every build.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let install = |flags: libc::c_ulong| {
        // SAFETY: the kernel only reads `program`, which outlives the call.
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
    };
    // From Linux 5.19, a signal need not make the broker carry out a call twice.
    let listener = install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(flags))?;
    // SAFETY: the new descriptor has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}
