//! The only route to other processes.
//!
//! `grants` and `view` plan what commands see, and `state` keeps that true through a run. `linux` or `macos` makes the
//! kernel enforce the plan.

mod access_plan;
mod caches;
mod checkout;
mod doors;
mod environment;
mod error;
mod folder;
mod grants;
mod hints;
mod ignored;
mod launch_spec;
#[cfg(target_os = "linux")]
mod linux;
mod load;
pub(crate) mod logins;
#[cfg(any(target_os = "macos", test))]
mod macos;
mod program;
mod proxy_settings;
mod reach;
pub(crate) mod registries;
mod repair;
mod repositories;
mod running;
mod scan;
mod server;
mod signals;
mod state;
mod toolchains;
pub mod trusted;
mod view;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::RwLock;
use tokio::task::spawn_blocking;

use crate::config::{WorkspaceAccess, written};
use crate::evidence::event::SandboxFacts;
use crate::net::gateway::Gateway;
use crate::tree::PathTest;
use crate::workspace::Workspace;
pub use checkout::CheckoutLock;
pub use error::SandboxError;
#[cfg(target_os = "linux")]
use linux as platform;
pub use load::{checkout_lock, confinement, failure, read_denied_by, share_checkout};
#[cfg(target_os = "macos")]
use macos as platform;
pub use platform::supervise_if_asked;
use running::Running;
pub use server::ServerHome;
use state::{Launch, SandboxState};

/// How much of the end of a command's output is searched for signs of a refusal.
const HINTED_BYTES: usize = 8 << 10;

/// What commands may do.
pub struct Confinement {
    pub enabled: bool,
    /// False if the policy never allows a command and there is no check. The host then needs no sandbox.
    pub runs_commands: bool,
    /// Whether the policy can let a tool change the workspace.
    pub tools_write: bool,
    /// Absolute, and free of links.
    pub workspace: PathBuf,
    pub access: WorkspaceAccess,
    pub network: bool,
    /// Leads to what the operator has listed, while the network is closed.
    pub gateway: Gateway,
    pub extra_read: Vec<PathBuf>,
    pub extra_write: Vec<PathBuf>,
    /// What other sandboxes of the run may read or write. The private folder is made elsewhere.
    pub granted_to_others: Vec<PathBuf>,
    /// The secrets files that commands may read.
    pub exposed: Vec<PathBuf>,
    /// Paths that no command may read or change. They need not exist yet.
    pub hidden: Vec<PathBuf>,
    /// The hidden paths that counterfoil opens again while commands are alive.
    pub in_use: Vec<PathBuf>,
    /// The export folder. It is among `hidden`, but holds nothing of ours until every command is gone.
    pub export: Option<PathBuf>,
    /// The policy and configuration files in force, in which no command may leave a change. They need not exist.
    pub protected: Vec<PathBuf>,
    /// Whether commands are kept from the file at a path relative to the workspace, tracked or not.
    pub classified: PathTest,
    /// Whether the policy denies `read`. A secrets file is then hidden even if git tracks it.
    pub read_denied: PathTest,
    /// counterfoil's whole environment, of which commands get the allow-listed part.
    pub environment: Vec<(OsString, OsString)>,
    /// The operator's additions to the allow-list.
    pub pass_env: Vec<String>,
    /// Names that are never passed, even if listed.
    pub secret_env: Vec<String>,
    /// Where the private folder is made.
    pub temp_root: PathBuf,
    pub data_dir: PathBuf,
    /// The run's id, and the folder in which it keeps files that were in the way of a repair to the checkout.
    pub run: String,
    pub displaced_folder: PathBuf,
}

impl Confinement {
    fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment
            .iter()
            .find(|(key, value)| key == name && !value.is_empty())
            .map(|(_, value)| value.as_os_str())
    }
}

/// How a command's shell ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
}

/// Runs commands, any number at a time. Call `close` when the agent's work has ended.
#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    state: Mutex<SandboxState>,
    /// Each running command holds this for reading, so that the rules change only between commands.
    quiet: RwLock<()>,
    lock: CheckoutLock,
    workspace: Workspace,
    facts: SandboxFacts,
    is_planned: AtomicBool,
    messages: Mutex<PendingMessages>,
}

#[derive(Default)]
struct PendingMessages {
    notes: Vec<String>,
    notices: Vec<String>,
    hints: HashSet<String>,
}

impl Sandbox {
    /// Proves that bash runs under the confinement. `workspace` learns from it what the file tools may reach.
    pub async fn start(
        confinement: Confinement,
        lock: CheckoutLock,
        workspace: Workspace,
    ) -> Result<Sandbox, SandboxError> {
        let for_state = lock.clone();
        let state = spawn_blocking(move || SandboxState::start(confinement, for_state)).await??;
        let rules = &state.context.confinement;
        let is_enforced = rules.enabled && rules.runs_commands;
        let facts = SandboxFacts {
            enabled: rules.enabled,
            workspace_writable: rules.access == WorkspaceAccess::Write || !rules.enabled,
            workspace_scratch: rules.access == WorkspaceAccess::Scratch && rules.enabled,
            exposed: rules
                .exposed
                .iter()
                .filter_map(|path| Some(path.strip_prefix(&rules.workspace).ok()?.display().to_string()))
                .collect(),
            network: rules.network || !rules.enabled,
            hosts: written(&rules.gateway.grants().hosts),
            services: written(&rules.gateway.grants().services),
            enforced_by: if is_enforced { platform::names(state.context.mechanism, rules.network) } else { Vec::new() },
        };
        let (state, quiet, messages) = (Mutex::new(state), RwLock::new(()), Mutex::default());
        Ok(Sandbox(Arc::new(Shared { state, quiet, lock, workspace, facts, is_planned: false.into(), messages })))
    }

    /// What is in force. With the sandbox off, that is a writable workspace and an open network.
    pub fn facts(&self) -> SandboxFacts {
        self.0.facts.clone()
    }

    /// Runs `command` with bash in the workspace, and streams its stdout and stderr, merged, to `on_output`.
    ///
    /// What the command leaves running lives on. A timeout, or dropping the future, ends all that it started.
    pub async fn run(
        &self,
        command: &str,
        timeout: Duration,
        on_output: &mut dyn FnMut(&[u8]),
    ) -> Result<Exit, SandboxError> {
        if command.contains('\0') {
            return Err(SandboxError::NulByte);
        }
        let (running, started, launch) = loop {
            let (running, script) = (self.0.quiet.read().await, command.to_owned());
            match self.with_state(move |state| state.launch(&script)).await? {
                Launch::Started(started, launch) => break (running, started, launch),
                Launch::NeedsExclusiveLock => {
                    self.0.lock.make_exclusive(&|notice| self.messages().notices.push(notice.to_owned())).await?
                }
                Launch::Stale => {
                    drop(running);
                    let _alone = self.0.quiet.write().await;
                    self.with_state(SandboxState::renew).await?;
                    self.learn_reach().await?;
                }
            }
        };
        let mut end = Vec::new();
        let mut keep_end = |bytes: &[u8]| {
            on_output(bytes);
            end.extend(&bytes[bytes.len().saturating_sub(HINTED_BYTES)..]);
            end.drain(..end.len().saturating_sub(HINTED_BYTES));
        };
        let ended = Running::of(started)?.finish(timeout, &mut keep_end).await;
        drop(running);

        let (exit, report) = (ended.as_ref().ok().map(|ended| ended.0), ended.as_ref().ok().map(|ended| ended.1));
        // The gateway then hears of every refusal that came before the command ended.
        tokio::task::yield_now().await;
        let failed = exit != Some(Exit::Code(0));
        // A pipe or a list gives only its last part's exit code.
        let may_have_failed = failed || command.contains(['|', ';', '\n']);
        let after = self.with_state(move |state| {
            // What the gateway saw is certain, where the output only suggests a cause.
            let mut hints = state.context.confinement.gateway.take_refusals();
            let view = state.open_view().filter(|_| may_have_failed && hints.is_empty());
            hints
                .extend(view.and_then(|view| hints::for_failure(&String::from_utf8_lossy(&end), &state.context, view)));
            Ok((state.after_command(launch, report)?, hints))
        });
        let (is_disturbed, hints) = after.await?;
        if is_disturbed {
            let _alone = self.0.quiet.write().await;
            self.with_state(SandboxState::repair).await?;
        }
        for hint in hints {
            let mut messages = self.messages();
            if messages.hints.insert(hint.clone()) || failed {
                messages.notes.push(hint);
            }
        }
        Ok(ended?.0)
    }

    /// Searches the checkout ahead of the first command. An error is dropped, since that command will meet it again.
    pub async fn plan(&self) {
        if self.0.facts.enabled && !self.0.is_planned.swap(true, Ordering::Relaxed) {
            let _ = self.with_state(|state| state.plan().map(drop)).await;
        }
    }

    /// Lets the workspace's handle reach what commands can. It searches the checkout, the first time.
    pub async fn learn_reach(&self) -> Result<(), SandboxError> {
        self.with_state(SandboxState::reach).await.map(|reach| self.0.workspace.set_reach(reach))
    }

    /// What commands will lack, each with its remedy.
    pub async fn lacking(&self) -> Result<Vec<String>, SandboxError> {
        self.with_state(|state| {
            state.plan()?;
            let view = state.planned_view().filter(|_| state.context.confinement.enabled);
            Ok([view.map_or_else(Vec::new, |_| hints::of_host(&state.context)), hints::opening(&state.context, view)]
                .concat())
        })
        .await
    }

    /// Tells the sandbox that a tool has changed `path`, which is then not taken for a command's doing.
    pub async fn accept(&self, path: PathBuf) -> Result<(), SandboxError> {
        self.with_state(move |state| Ok(state.accept(&path)?)).await
    }

    /// Ends all that commands have left running.
    pub async fn end_processes(&self) -> Result<(), SandboxError> {
        let _alone = self.0.quiet.write().await;
        self.with_state(SandboxState::end_processes).await
    }

    /// Ends every process, puts the checkout right and brings the agent's commits back.
    pub async fn close(&self) -> Result<(), SandboxError> {
        let closed = self.with_state(SandboxState::close).await;
        self.0.workspace.set_reach(Default::default());
        closed
    }

    /// What the model should hear with the next result.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.messages().notes)
    }

    /// What the log should show.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.messages().notices)
    }

    fn messages(&self) -> std::sync::MutexGuard<'_, PendingMessages> {
        self.0.messages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut SandboxState) -> Result<T, SandboxError> + Send + 'static,
    ) -> Result<T, SandboxError> {
        let sandbox = self.clone();
        spawn_blocking(move || {
            let mut state = sandbox.0.state.lock().unwrap_or_else(PoisonError::into_inner);
            let outcome = work(&mut state);
            let mut messages = sandbox.messages();
            messages.notes.append(&mut state.notes);
            messages.notices.append(&mut state.notices);
            outcome
        })
        .await?
    }
}

/// Readies this process to have children, and shields it from them. Call it before any thread starts.
pub fn harden_runner() -> io::Result<()> {
    signals::keep_statuses();
    signals::unblock_all()?;
    platform::harden_runner()
}

/// Starts a program of the operator's, unconfined. It and all that it starts end when `lifeline` is shut.
fn spawn_unconfined(program: Command, lifeline: std::os::fd::OwnedFd) -> io::Result<std::process::Child> {
    platform::spawn_below_reaper(program, lifeline)
}
