//! counterfoil's handle on its supervisor.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::launcher::MESSAGE_BYTES;
use super::message_socket::MessageSocket;
use super::supervisor::{ARGUMENT, READY, RUN, SPEC_FILE, START, STOP, STOP_AND_TELL};
use super::{Entrance, PATIENCE};
use crate::config::NetworkGrants;
use crate::sandbox::launch_spec::LaunchSpec;
use crate::sandbox::program::{Program, Streams};
use crate::sandbox::running::Started;

pub struct Supervisor {
    private: PathBuf,
    /// The lock on the checkout, which must last until a killed run's changes are undone.
    lock: File,
    search_path: OsString,
    /// The supervisor is started when it is first needed.
    process: Option<(Child, MessageSocket)>,
    launcher: Option<MessageSocket>,
    /// The end of the line to the `Entrance` that each broker gets.
    doors: Option<MessageSocket>,
}

impl Supervisor {
    pub fn new(private: &Path, lock: File, search_path: OsString) -> Self {
        Self { private: private.to_owned(), lock, search_path, process: None, launcher: None, doors: None }
    }

    /// Call this before `start`.
    pub fn open_entrance(&mut self, _: &NetworkGrants) -> io::Result<Entrance> {
        let (entrance, theirs) = Entrance::open()?;
        self.doors = Some(theirs);
        Ok(entrance)
    }

    fn control(&mut self) -> io::Result<&MessageSocket> {
        let process = match self.process.take() {
            Some(process) => process,
            None => {
                let (ours, theirs) = MessageSocket::pair()?;
                set_socket_timeout(&ours, Timeout::Recv, Some(PATIENCE))?;
                // A new image of our own program, so that its memory holds no key.
                let mut supervisor = Command::new("/proc/self/exe");
                supervisor.arg0("counterfoil").arg(ARGUMENT).arg(&self.private).current_dir("/");
                supervisor.env_clear().env("PATH", &self.search_path);
                supervisor.stdin(theirs.0).stdout(self.lock.try_clone()?).stderr(std::process::Stdio::null());
                (supervisor.spawn()?, ours)
            }
        };
        Ok(&self.process.insert(process).1)
    }

    /// Starts a launcher for `spec`, after ending every process that an earlier launcher started.
    pub fn start(&mut self, spec: &LaunchSpec) -> io::Result<()> {
        fs::write(self.private.join(SPEC_FILE), serde_json::to_vec(spec)?)?;
        let (ours, theirs) = MessageSocket::pair()?;
        set_socket_timeout(&ours, Timeout::Recv, Some(PATIENCE))?;
        let doors = self.doors.as_ref().ok_or(io::ErrorKind::NotConnected)?.0.try_clone()?;
        self.control()?.send(&[START], &[doors.as_fd(), theirs.as_fd()])?;
        drop(theirs);
        match ours.receive(&mut [0; 4096])?.0 {
            READY => self.launcher = Some(ours),
            [] => return Err(io::Error::other("the supervisor has gone")),
            reason => return Err(io::Error::other(String::from_utf8_lossy(reason))),
        }
        Ok(())
    }

    pub fn launch(&self, script: &str, stdin: Option<File>) -> io::Result<Started> {
        let launcher = self.launcher.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        Started::by(|lifeline, output| {
            let descriptors = [lifeline.as_fd(), output.as_fd()].into_iter().chain(stdin.as_ref().map(File::as_fd));
            launcher.send(&[RUN, script.as_bytes()], &descriptors.collect::<Vec<_>>()).map(|()| None)
        })
    }

    /// The program, and all that it starts, ends when `lifeline` is shut. Its reaper is no child of ours.
    pub fn launch_program(&self, program: &Program, streams: Streams, lifeline: OwnedFd) -> io::Result<Option<Child>> {
        let launcher = self.launcher.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let message = serde_json::to_vec(program)?;
        if message.len() > MESSAGE_BYTES {
            return Err(io::Error::other(format!("its arguments and variables pass {} KiB", MESSAGE_BYTES >> 10)));
        }
        let descriptors: Vec<_> = [&lifeline].into_iter().chain(&streams).map(AsFd::as_fd).collect();
        launcher.send(&[&message], &descriptors).map(|()| None)
    }

    /// Returns once every command's process is gone.
    pub fn stop(&mut self) -> io::Result<()> {
        self.launcher = None;
        let Some((_, control)) = &self.process else { return Ok(()) };
        let told = control.send(&[STOP_AND_TELL], &[]).and_then(|()| Ok(control.receive(&mut [0; 8])?.0 == READY));
        if told.unwrap_or(false) { Ok(()) } else { Err(io::Error::other("the supervisor has gone")) }
    }

    pub fn stop_later(&mut self) {
        self.launcher = None;
        let _ = self.process.as_ref().map(|(_, control)| control.send(&[STOP], &[]));
    }

    /// If the checkout is not yet right, the supervisor sees to that before it exits.
    pub fn dismiss(&mut self) {
        self.launcher = None;
        if let Some((mut process, control)) = self.process.take() {
            drop(control);
            let _ = process.wait();
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.dismiss();
    }
}
