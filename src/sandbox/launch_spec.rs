//! All that is needed to confine commands. It goes to the supervisor, so it holds no key.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::access_plan::{AccessPlan, Link, Mechanism, Visibility};
use super::checkout::StoredPath;
use super::doors::{Doors, HOSTS_FILE};
use super::grants::{Grants, SandboxContext};
use super::program::{Program, Streams};

pub const SHELL_NAME: &str = "bash";

#[derive(Clone, Serialize, Deserialize)]
pub struct LaunchSpec {
    /// This is `None` if the sandbox is off.
    pub mechanism: Option<Mechanism>,
    pub plan: AccessPlan,
    pub links: Vec<Link>,
    /// What no command may rename or remove, in a folder that it can otherwise write.
    pub pinned: Vec<StoredPath>,
    pub network: bool,
    pub doors: Doors,
    /// Whether root's commands may pass over files' modes and owners, as they would outside.
    pub root_overrides_modes: bool,
    #[serde(with = "crate::stored_path")]
    pub workspace: PathBuf,
    #[serde(with = "crate::stored_path")]
    pub private: PathBuf,
    #[serde(with = "crate::stored_path")]
    shell: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

impl LaunchSpec {
    /// Without `grants`, commands are not confined.
    pub fn new(context: &SandboxContext, grants: Option<&Grants>) -> LaunchSpec {
        let mut environment = grants.map_or(&context.environment, |grants| &grants.environment).clone();
        if grants.is_none() {
            environment.set("TMPDIR", context.folder.path().join("tmp"));
        }
        let mut plan = grants.map(|grants| grants.plan.clone()).unwrap_or_default();
        if let Some(StoredPath(source)) = context.doors.hosts_file.clone().filter(|_| context.has_mounts()) {
            plan.set(crate::tree::resolve(HOSTS_FILE.as_ref()), Visibility::Replaced { source, writable: false });
        }
        LaunchSpec {
            mechanism: grants.map(|_| context.mechanism),
            plan,
            links: grants.iter().flat_map(|grants| &grants.links).cloned().collect(),
            pinned: Vec::new(),
            network: context.confinement.network,
            doors: context.doors.clone(),
            root_overrides_modes: true,
            workspace: context.workspace().to_owned(),
            private: context.folder.path().to_owned(),
            shell: context.shell.clone(),
            variables: environment.variables.into_iter().collect(),
        }
    }

    pub fn program(&self, program: &Program, streams: Streams) -> Command {
        program.command(&self.workspace, &self.variables, streams)
    }

    pub fn shell(&self, script: &std::ffi::OsStr) -> Command {
        let mut shell = Command::new(&self.shell);
        shell.arg0(SHELL_NAME).args(["-c", "--"]).arg(script).current_dir(&self.workspace);
        shell.env_clear().env("SHELL", &self.shell).envs(self.variables.iter().cloned());
        shell
    }
}
