//! A program to start in a sandbox, without a shell. It may hold secrets, so it is never written to a file.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    #[serde(with = "crate::stored_path")]
    pub path: PathBuf,
    pub args: Vec<String>,
    /// These come after the variables that its surroundings give it.
    pub variables: Vec<(String, String)>,
    pub in_workspace: bool,
}

/// A program's stdin, stdout and stderr.
pub type Streams = [OwnedFd; 3];

impl Program {
    pub(super) fn command(
        &self,
        workspace: &Path,
        inherited: &[(OsString, OsString)],
        [stdin, stdout, stderr]: Streams,
    ) -> Command {
        let mut command = Command::new(&self.path);
        // Launchers such as `npx` and `python -m` prefer code in the current folder.
        command.args(&self.args).current_dir(if self.in_workspace { workspace } else { Path::new("/") });
        command.env_clear().envs(inherited.iter().cloned()).env("COUNTERFOIL_WORKSPACE", workspace);
        command.envs(self.variables.iter().cloned()).stdin(stdin).stdout(stdout).stderr(stderr);
        command
    }
}
