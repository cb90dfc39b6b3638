//! The launcher: confined like a command, it starts each shell and reports its end.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid};

use super::family::{self, Deaths};
use super::message_socket::MessageSocket;
use super::reaper::spawn_below_reaper;
use super::spawn;
use super::supervisor::{READY, RUN};
use crate::sandbox::launch_spec::{LaunchSpec, SHELL_NAME};
use crate::sandbox::program::Program;
use crate::sandbox::running::ExitReport;

/// This is more than the longest command that counterfoil sends as text.
pub const MESSAGE_BYTES: usize = 128 << 10;
/// Starts a message that is a `Program` as JSON, in place of a script.
const RUN_PROGRAM: &[u8] = b"{";

struct Shell {
    pid: Pid,
    lifeline: OwnedFd,
    is_killed: bool,
}

/// Returns when counterfoil lets go.
pub fn serve(spec: &LaunchSpec, runner: &MessageSocket) -> io::Result<()> {
    // What a command leaves running then stays below this process, which can tell counterfoil of it.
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
    let stdin = stdin.map_or_else(|| File::open("/dev/null").map(OwnedFd::from), Ok);
    let spawn = |stdin: OwnedFd| {
        spawn::in_new_session(&spec.shell(script), SHELL_NAME, [stdin.as_fd(), output.as_fd(), output.as_fd()])
    };
    match stdin.and_then(spawn) {
        Ok(pid) => Some(Shell { pid, lifeline, is_killed: false }),
        Err(error) => {
            let report = ExitReport { status: -error.raw_os_error().unwrap_or(libc::EINVAL), others_live: true };
            rustix::io::write(lifeline, &report.to_bytes()).ok().and(None)
        }
    }
}
