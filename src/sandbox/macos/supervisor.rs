//! What stands for the supervisor on macOS. Each command has a reaper, which ends all that it started.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use super::entrance::Entrance;
use super::jail::{Jail, SANDBOX_EXEC};
use super::reaper::spawn_in;
use crate::config::NetworkGrants;
use crate::sandbox::Confinement;
use crate::sandbox::access_plan::Mechanism;
use crate::sandbox::launch_spec::LaunchSpec;
use crate::sandbox::program::{Program, Streams};
use crate::sandbox::running::Started;

pub const BEST: Mechanism = Mechanism::Seatbelt;
/// How long a trial command may take.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn mechanisms(_: &Confinement) -> Vec<Result<Mechanism, String>> {
    vec![Path::new(SANDBOX_EXEC).is_file().then_some(BEST).ok_or_else(|| format!("{SANDBOX_EXEC} is missing"))]
}

pub fn describe(_: Mechanism) -> &'static str {
    "under Seatbelt"
}

pub fn names(_: Mechanism, _network: bool) -> Vec<String> {
    vec!["seatbelt".to_owned()]
}

/// There is no such process here, so the next run cleans up after a killed one.
pub fn supervise_if_asked(_: &[OsString], _: &OsString) -> Option<io::Result<()>> {
    None
}

pub struct Supervisor(Option<LaunchSpec>);

impl Supervisor {
    pub fn new(_private: &Path, _turn: File, _search_path: OsString) -> Self {
        Self(None)
    }

    pub fn open_entrance(&mut self, grants: &NetworkGrants) -> io::Result<Entrance> {
        Entrance::open(grants)
    }

    pub fn start(&mut self, spec: &LaunchSpec) -> io::Result<()> {
        self.0 = Some(spec.clone());
        Ok(())
    }

    pub fn launch(&self, script: &str, stdin: Option<File>) -> io::Result<Started> {
        let spec = self.0.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        Started::by(|lifeline, output| {
            let mut shell = spec.shell(script.as_ref());
            // The last word is the script's `$0`, since sandbox-exec cannot set `argv[0]`.
            shell.arg("bash");
            shell.stdin(stdin.map_or_else(Stdio::null, Stdio::from)).stdout(output.try_clone()?).stderr(output);
            let jail = spec.mechanism.map(|_| Jail::new(spec, &shell)).transpose()?;
            spawn_in(shell, lifeline.into(), jail).map(Some)
        })
    }

    pub fn launch_program(&self, program: &Program, streams: Streams, lifeline: OwnedFd) -> io::Result<Option<Child>> {
        let spec = self.0.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let command = spec.program(program, streams);
        let jail = Jail::new(spec, &command)?;
        spawn_in(command, lifeline, Some(jail)).map(Some)
    }

    pub fn stop(&mut self) -> io::Result<()> {
        self.dismiss();
        Ok(())
    }

    pub fn stop_later(&mut self) {
        self.dismiss();
    }

    pub fn dismiss(&mut self) {
        self.0 = None;
    }
}
