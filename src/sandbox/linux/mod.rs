//! Confinement on Linux: Landlock for paths, seccomp for system calls, and a keeper process for each command.
#![allow(unsafe_code)]

mod broker;
mod caller;
mod clone;
mod descriptors;
mod filter;
mod keeper;
mod locks;
mod namespaces;
mod procfs;
mod renewal;
mod rooms;
mod ruleset;
mod trusted;

use std::io;
use std::sync::Arc;

use rustix::process::{DumpableBehavior, getpid, set_child_subreaper, set_dumpable_behavior};

use super::SandboxError;
use super::grants::Grants;
use super::guard::{Undo, Watch};
pub use keeper::spawn_kept;
use locks::Locks;
use namespaces::Namespaces;
use renewal::Rulesets;
pub use ruleset::usable_abi;
pub use trusted::keep_from_keys;

/// Keeps the runner's memory and environment from other processes of its user, and its orphans from init.
pub fn harden_runner() -> io::Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Rules and a filter, built once and applied to each command.
#[derive(Clone)]
pub struct Jail {
    abi: i32,
    network: bool,
    namespaces: Option<Namespaces>,
    locks: Arc<Locks>,
    undo: Undo,
    grants: Arc<Grants>,
    rulesets: Arc<Rulesets>,
    filter: Arc<[libc::sock_filter]>,
}

impl Jail {
    pub fn new(grants: Grants, network: bool) -> Result<Jail, SandboxError> {
        Ok(Self::with_abi(grants, network, usable_abi().map_err(SandboxError::Unavailable)?))
    }

    /// Uses no more of Landlock than version `abi` offers, and seccomp for the rest.
    pub fn with_abi(grants: Grants, network: bool, abi: i32) -> Jail {
        let grants = Arc::new(grants);
        Jail {
            abi,
            network,
            namespaces: None,
            locks: Arc::default(),
            undo: Undo::default(),
            rulesets: Rulesets::new(grants.clone(), abi),
            grants,
            filter: filter::build(network, false, abi).into(),
        }
    }

    pub fn with_namespaces(&self) -> io::Result<Jail> {
        Ok(Jail {
            namespaces: Some(Namespaces::new(&self.grants, self.network, self.abi)?),
            filter: filter::build(true, false, self.abi).into(),
            // Its commands add the host's `/dev/ptmx` to the ruleset, which commands without namespaces must not get.
            rulesets: Rulesets::new(self.grants.clone(), self.abi),
            ..self.clone()
        })
    }

    pub fn mechanisms(&self) -> Vec<String> {
        let mut names = vec![format!("landlock-abi-{}", self.abi), "seccomp".to_owned()];
        if let Some(namespaces) = &self.namespaces {
            names.extend(["user-namespace", "mount-namespace", "pid-namespace"].map(str::to_owned));
            names.extend(namespaces.rooms.own_network.then(|| "network-namespace".to_owned()));
        }
        if self.grants.workspace_writable {
            names.extend(["file-modes", "check-and-restore"].map(str::to_owned));
        }
        names
    }

    /// The jail for one command. Paths in a writable workspace stay locked until it is dropped.
    pub fn for_command(&self, watch: &Watch) -> io::Result<Jail> {
        let grants = &watch.grants;
        let mut jail = Jail { grants: Arc::new(grants.clone()), undo: watch.undo.clone(), ..self.clone() };
        // A workspace that is granted entry by entry needs new rules for what the file tools have written since.
        let by_entry = |root: &std::path::Path| grants.hidden.iter().any(|path| path.starts_with(root));
        // So does a git folder outside it, which may now hold the withheld configuration.
        let outer_git = grants.git.as_ref().filter(|git| !git.common.starts_with(&grants.workspace));
        if (!grants.workspace_writable && by_entry(&grants.workspace))
            || outer_git.is_some_and(|git| by_entry(&git.common))
        {
            jail.rulesets = Rulesets::new(jail.grants.clone(), self.abi);
        }
        jail.locks = Arc::new(Locks::apply(grants, watch.stand_in.as_ref())?);
        if !jail.locks.is_empty() {
            jail.filter = filter::build(self.network || self.namespaces.is_some(), true, self.abi).into();
        }
        Ok(jail)
    }

    fn may_change(&self, path: &std::path::Path) -> bool {
        let own_memory = self.namespaces.as_ref().is_some_and(|namespaces| namespaces.own_shared_memory);
        self.grants.may_change(path) || (own_memory && path.starts_with(namespaces::SHARED_MEMORY))
    }
}

/// Turns the result of a raw call into a `Result`.
fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
