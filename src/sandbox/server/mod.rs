//! Where an MCP server's program runs: in a sandbox of its own, or unconfined if the operator says so.
//!
//! A server lives as long as the run, so its rules are made once, and nothing in the checkout is moved for it.

mod hints;
mod plan;

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Child;

use super::access_plan::AccessPlan;
use super::grants::SandboxContext;
use super::launch_spec::LaunchSpec;
use super::platform::Supervisor;
use super::program::{Program, Streams};
use super::state::SandboxState;
use super::{CheckoutLock, Confinement, SandboxError, spawn_unconfined};
use crate::config::{McpProgram, ServerWorkspace, WorkspaceAccess};
use crate::text::among;
use crate::tree;

/// All that a server gets of the job's environment, beside `PATH`.
const INHERITED: &str = "HOME USER LOGNAME LANG LC_ALL TZ TMPDIR";

/// Dropping this ends every process in the sandbox, and removes its private folder.
pub struct ServerHome {
    program: Program,
    place: Place,
}

enum Place {
    Confined(Box<Confined>),
    Unconfined { workspace: PathBuf, inherited: Vec<(OsString, OsString)> },
}

struct Confined {
    // The supervisor must go before the private folder, which the context holds.
    supervisor: Supervisor,
    context: SandboxContext,
    workspace: ServerWorkspace,
    plan: AccessPlan,
    /// What no setting opens.
    hidden: Vec<PathBuf>,
}

impl ServerHome {
    /// Prepares each named server, or gives the reason why it cannot run. The confinement that comes with it is the
    /// commands', from which it takes what must stay hidden. This waits for the disk.
    pub fn for_each(servers: Vec<(String, McpProgram, Confinement)>, lock: &CheckoutLock) -> Vec<Result<Self, String>> {
        let homes: Vec<_> =
            servers.into_iter().map(|(name, declared, commands)| Self::new(name, declared, commands, lock)).collect();
        let folders: Vec<_> = homes.iter().flatten().filter_map(Self::private_folder).map(Path::to_owned).collect();
        homes.into_iter().map(|home| home?.closed_to(&folders).map_err(explain)).collect()
    }

    fn new(
        server: String,
        declared: McpProgram,
        mut commands: Confinement,
        lock: &CheckoutLock,
    ) -> Result<Self, String> {
        let McpProgram { command, args, env, in_workspace, sandbox: grants, .. } = declared;
        let path = tree::path_outside(&commands.workspace, commands.variable("PATH").unwrap_or_default());
        commands.environment.retain(|(name, _)| name != "PATH");
        commands.environment.push(("PATH".into(), path));
        let is_inherited = |name: &OsString| name == "PATH" || among(INHERITED, &name.to_string_lossy());
        let mut program = Program { path: command.into(), args, variables: env.into_iter().collect(), in_workspace };
        if !grants.enabled {
            let inherited = commands.environment.into_iter().filter(|(name, _)| is_inherited(name)).collect();
            return Ok(Self { program, place: Place::Unconfined { workspace: commands.workspace, inherited } });
        }

        let withheld = commands.environment.iter().map(|(name, _)| name).filter(|name| !is_inherited(name));
        let confinement = Confinement {
            enabled: true,
            runs_commands: true,
            access: WorkspaceAccess::Read,
            network: grants.network,
            gateway: commands.gateway.for_server(server, grants.reachable),
            extra_read: grants.read,
            extra_write: grants.write,
            granted_to_others: [commands.granted_to_others, commands.extra_write].concat(),
            exposed: Vec::new(),
            pass_env: Vec::new(),
            secret_env: withheld.map(|name| name.to_string_lossy().into_owned()).collect(),
            ..commands
        };
        let (supervisor, context) = SandboxState::start(confinement, lock.clone()).map_err(explain)?.into_parts();
        let mut confined =
            Confined { supervisor, context, workspace: grants.workspace, plan: Default::default(), hidden: Vec::new() };
        plan::check_grants(&confined.context)?;
        program.path = plan::find(&program, &mut confined.context)?;
        Ok(Self { program, place: Place::Confined(Box::new(confined)) })
    }

    /// Puts the rules in force. `folders` are the private ones of all servers.
    fn closed_to(mut self, folders: &[PathBuf]) -> Result<Self, SandboxError> {
        if let Place::Confined(confined) = &mut self.place {
            let context = &mut confined.context;
            let others = folders.iter().filter(|folder| *folder != context.folder.path());
            context.confinement.hidden.extend(others.cloned());
            let grants = plan::grants(context, &self.program, confined.workspace)?;
            confined.supervisor.start(&LaunchSpec::new(context, Some(&grants)))?;
            (confined.plan, confined.hidden) = (grants.plan, grants.hidden);
        }
        Ok(self)
    }

    pub fn program(&self) -> &Path {
        &self.program.path
    }

    /// It holds the server's home, where a server may keep its secrets.
    pub fn private_folder(&self) -> Option<&Path> {
        self.confined().map(|confined| confined.context.folder.path())
    }

    /// The program and all that it starts end when `lifeline` is shut. Returns their reaper, if that is our child.
    pub fn spawn(
        &self,
        secrets: Vec<(String, String)>,
        streams: Streams,
        lifeline: OwnedFd,
    ) -> io::Result<Option<Child>> {
        let mut program = self.program.clone();
        program.variables.extend(secrets);
        match &self.place {
            Place::Confined(confined) => confined.supervisor.launch_program(&program, streams, lifeline),
            Place::Unconfined { workspace, inherited } => {
                spawn_unconfined(program.command(workspace, inherited, streams), lifeline).map(Some)
            }
        }
    }

    /// The setting that would help, if the server's `words` point to the sandbox.
    pub fn hint(&self, words: &str) -> Option<String> {
        hints::for_failure(words, self.confined()?)
    }

    /// The same for a server that has stopped. The sandbox may be the cause even if its words do not show that.
    pub fn hint_at_death(&self, words: &str) -> Option<String> {
        self.hint(words).or_else(|| self.confined().map(|_| hints::IN_GENERAL.to_owned()))
    }

    fn confined(&self) -> Option<&Confined> {
        match &self.place {
            Place::Confined(confined) => Some(confined),
            Place::Unconfined { .. } => None,
        }
    }
}

fn explain(error: SandboxError) -> String {
    let cause = match error {
        // The usual remedies are about commands.
        SandboxError::Unavailable(cause) => cause,
        SandboxError::Process(cause) => cause.to_string(),
        other => other.to_string(),
    };
    format!("its sandbox cannot start: {cause}; `sandbox.enabled = false` in its table runs it unconfined")
}
