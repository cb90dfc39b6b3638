//! The launcher: confined like a command, it starts each shell and reports its end.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid};

use super::family::{self, Deaths};
use super::message_socket::MessageSocket;
use super::reaper::spawn_below_reaper;
use super::supervisor::{READY, RUN};
use crate::sandbox::launch_spec::LaunchSpec;
use crate::sandbox::program::Program;
use crate::sandbox::running::ExitReport;
use crate::sandbox::signals;

/// This is more than the longest command that the runner sends as text.
pub const MESSAGE_BYTES: usize = 128 << 10;
/// Starts a message that is a `Program` as JSON, in place of a script.
const RUN_PROGRAM: &[u8] = b"{";

struct Shell {
    pid: Pid,
    lifeline: OwnedFd,
    is_killed: bool,
}

/// Returns when the runner lets go.
pub fn serve(spec: &LaunchSpec, runner: &MessageSocket) -> io::Result<()> {
    // What a command leaves running then stays below this process, which can tell the runner of it.
    process::set_child_subreaper(Some(process::getpid()))?;
    let (deaths, mut shells, mut buffer) = (Deaths::watch()?, Vec::<Shell>::new(), vec![0; MESSAGE_BYTES]);
    runner.send(&[READY], &[])?;
    loop {
        let lifelines = shells.iter().filter(|shell| !shell.is_killed).map(|shell| shell.lifeline.as_fd());
        let sources = [runner.as_fd(), deaths.as_fd()].into_iter().chain(lifelines);
        let mut sources: Vec<_> = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut sources, None))?;
        let ready: Vec<_> = sources.iter().map(|source| !source.revents().is_empty()).collect();

        for (shell, _) in shells.iter_mut().filter(|shell| !shell.is_killed).zip(&ready[2..]).filter(|(_, is)| **is) {
            family::kill_session(shell.pid);
            shell.is_killed = true;
        }
        if ready[1] {
            report_deaths(&deaths, &mut shells);
        }
        if ready[0] {
            let (message, attached) = runner.receive(&mut buffer)?;
            if message.starts_with(RUN_PROGRAM) {
                start_program(spec, &serde_json::from_slice(message)?, attached)?;
                continue;
            }
            let Some(script) = message.strip_prefix(RUN) else { return Ok(()) };
            shells.extend(start(spec, OsStr::from_bytes(script), attached));
        }
    }
}

fn report_deaths(deaths: &Deaths, shells: &mut Vec<Shell>) {
    let mut ended = Vec::new();
    let others_live = deaths.reap(&mut |pid, status| {
        ended.extend(shells.extract_if(.., |shell| shell.pid == pid).map(|shell| (shell.lifeline, status)));
    });
    for (lifeline, status) in ended {
        let _ = rustix::io::write(lifeline, &ExitReport { status, others_live }.to_bytes());
    }
}

/// The program has a reaper, so nothing that it started keeps its streams open once it has exited.
fn start_program(spec: &LaunchSpec, program: &Program, attached: Vec<OwnedFd>) -> io::Result<()> {
    let [lifeline, streams @ ..]: [OwnedFd; 4] = attached.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    let stderr = streams[2].try_clone()?;
    if let Err(error) = spawn_below_reaper(spec.program(program, streams), lifeline) {
        let _ = rustix::io::write(stderr, format!("cannot run {}: {error}", program.path.display()).as_bytes());
    }
    Ok(())
}

fn start(spec: &LaunchSpec, script: &OsStr, attached: Vec<OwnedFd>) -> Option<Shell> {
    let mut attached = attached.into_iter();
    let (lifeline, output, stdin) = (attached.next()?, attached.next()?, attached.next());
    let spawn = || {
        let mut shell = spec.shell(script);
        shell.stdin(stdin.map_or_else(Stdio::null, Stdio::from)).stdout(output.try_clone()?).stderr(output);
        // SAFETY: both steps make system calls only.
        unsafe { shell.pre_exec(|| process::setsid().map_err(io::Error::from).and_then(|_| signals::unblock_all())) };
        shell.spawn()
    };
    match spawn() {
        Ok(child) => Some(Shell { pid: Pid::from_child(&child), lifeline, is_killed: false }),
        Err(error) => {
            let report = ExitReport { status: -error.raw_os_error().unwrap_or(libc::EINVAL), others_live: true };
            rustix::io::write(lifeline, &report.to_bytes()).ok().and(None)
        }
    }
}
