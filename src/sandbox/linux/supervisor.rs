//! The supervisor: our own program, started again without any key. All that commands start stays below it.
//!
//! When counterfoil lets go, as it does even when it is killed, the supervisor ends every process and puts the checkout
//! right. It has one thread, so it may fork.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::family::{self, Deaths};
use super::message_socket::MessageSocket;
use super::{confine, descriptors};
use crate::sandbox::checkout::{UndoRecord, UndoTime};
use crate::sandbox::launch_spec::LaunchSpec;
use crate::sandbox::signals;
use crate::tree;

pub const ARGUMENT: &str = "--supervise";
/// In the private folder.
pub const SPEC_FILE: &str = "launch-spec.json";
pub const START: &[u8] = b"start";
pub const STOP: &[u8] = b"stop";
pub const STOP_AND_TELL: &[u8] = b"tell";
pub const READY: &[u8] = b"ready";
/// Starts a message to the launcher, so that an empty command is no empty message.
pub const RUN: &[u8] = b"!";

const HEARTBEAT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Does the supervisor's work if the command line is the one that counterfoil gives it. `path` is where git is found.
pub fn supervise_if_asked(arguments: &[OsString], path: &OsString) -> Option<io::Result<()>> {
    match arguments {
        [_, flag, private] if flag == ARGUMENT => Some(supervise(Path::new(private), path)),
        _ => None,
    }
}

fn supervise(private: &Path, search_path: &OsString) -> io::Result<()> {
    let control = MessageSocket(io::stdin().as_fd().try_clone_to_owned()?);
    // Only counterfoil gives a socket here, so nobody can have a folder removed by a slip on the command line.
    rustix::net::sockopt::socket_type(&control)?;
    // In a session of its own, it survives a SIGKILL sent to counterfoil's group.
    process::setsid()?;
    signals::block_all()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    descriptors::close_on_exec()?;
    let deaths = Deaths::watch()?;

    let (mut broker, mut record) = (None, None::<UndoRecord>);
    let served = loop {
        if poll(&mut [PollFd::new(&control, PollFlags::IN)], Some(&HEARTBEAT)) == Ok(0) {
            record.iter().for_each(UndoRecord::beat);
            continue;
        }
        let mut buffer = [0; 8];
        let (message, mut attached) = match control.receive(&mut buffer) {
            Ok(([], _)) => break Ok(()),
            Ok(received) => received,
            Err(error) => break Err(error),
        };
        end_all(broker.take(), &deaths);
        record.iter().for_each(UndoRecord::beat);
        let mut next = || attached.pop().map(MessageSocket);
        if let (START, Some(launcher), Some(doors)) = (message, next(), next()) {
            record = UndoRecord::read(private).ok().flatten();
            let start = || {
                confine::start(
                    &serde_json::from_slice::<LaunchSpec>(&std::fs::read(private.join(SPEC_FILE))?)?,
                    &launcher,
                    doors,
                )
            };
            broker = start().inspect_err(|error| confine::tell(&launcher, error)).ok();
        } else if message == STOP_AND_TELL {
            let _ = control.send(&[READY], &[]);
        }
    };
    end_all(broker, &deaths);
    if let Some(record) = UndoRecord::read(private)? {
        let notices = record.undo(search_path, UndoTime::RunEnd)?;
        record.save_notices(&notices);
    }
    tree::remove(private).and(served)
}

fn end_all(broker: Option<Pid>, deaths: &Deaths) {
    // With namespaces this group holds their first process, whose death takes all the others.
    if let Some(group) = broker {
        let _ = process::kill_process_group(group, Signal::KILL);
        while let Ok(Some(_)) = process::waitpgid(group, WaitOptions::empty()) {}
    }
    family::kill_descendants(deaths, &mut |_, _| ());
}
