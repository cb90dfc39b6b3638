//! The grants of an MCP server's program, and the limits that a policy or an organisation sets on them.

use std::path::PathBuf;

use super::document::{Document, Role};
use super::error::ConfigError;
use super::narrowable::Narrow;
use super::place::Place;
use super::schema::{McpTable, Optional, SandboxTable, ServerWorkspace, WorkspaceAccess};
use super::spanned::Spanned;
use super::values::absolute_path;

#[derive(Debug, Clone)]
pub struct ServerGrants {
    pub enabled: bool,
    pub workspace: ServerWorkspace,
    pub network: bool,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The table does not say `enabled`, so the server is confined if commands are.
    follows_commands: bool,
}

/// What the other settings mean for servers.
pub(super) struct Bounds {
    pub commands_are_confined: bool,
    pub limits: Vec<ServerLimits>,
}

/// What the `[sandbox]` of a policy or an organisation allows at most.
pub(super) struct ServerLimits {
    /// A policy's own servers are its author's choice.
    exempt: Vec<String>,
    file: String,
    /// Whether it sets any limit that only the sandbox can enforce.
    confines: bool,
    network: bool,
    read: Option<Vec<PathBuf>>,
    write: Option<Vec<PathBuf>>,
}

impl ServerGrants {
    pub(super) fn read(document: &Document, server: &McpTable) -> Result<Self, ConfigError> {
        let absent = Default::default();
        let table = server.sandbox.as_ref().unwrap_or(&absent);
        let usual = if server.in_workspace { ServerWorkspace::Read } else { ServerWorkspace::None };
        let workspace = table.workspace.as_ref().map_or(Ok(usual), |workspace| {
            document.check(workspace, |workspace| match workspace {
                ServerWorkspace::None if server.in_workspace => {
                    Err("`in_workspace` needs `workspace = \"read\"`; remove one of the two".to_owned())
                }
                workspace => Ok(*workspace),
            })
        })?;
        Ok(Self {
            enabled: table.enabled.unwrap_or(true),
            workspace,
            network: table.network,
            read: paths(document, &table.read)?.unwrap_or_default(),
            write: paths(document, &table.write)?.unwrap_or_default(),
            follows_commands: table.enabled.is_none(),
        })
    }

    /// Applies every limit. The server has this `name`, and is declared at `place`.
    pub(super) fn settle(&mut self, name: &str, place: &Place, bounds: &Bounds) -> Vec<String> {
        self.enabled = if self.follows_commands { bounds.commands_are_confined } else { self.enabled };
        let mut notices = Vec::new();
        for limit in bounds.limits.iter().filter(|limit| !limit.exempt.iter().any(|exempt| exempt == name)) {
            let mut unconfined = !self.enabled;
            let narrowed = [
                ("enabled", narrow(&mut unconfined, Some(&!limit.confines))),
                ("network", narrow(&mut self.network, Some(&limit.network))),
                ("read", narrow(&mut self.read, limit.read.as_ref())),
                ("write", narrow(&mut self.write, limit.write.as_ref())),
            ];
            self.enabled = !unconfined;
            notices.extend(narrowed.iter().filter(|(_, is_narrowed)| *is_narrowed).map(|(key, _)| {
                format!(
                    "the MCP server `{name}` ({place}) asks for more in `sandbox.{key}` than the [sandbox] of {} \
                     allows, so that limit holds",
                    limit.file
                )
            }));
        }
        notices
    }
}

impl ServerLimits {
    /// The configuration's and a project's `[sandbox]` are about commands alone.
    pub fn of(document: &Document, table: &SandboxTable, own: &[McpTable]) -> Result<Option<Self>, ConfigError> {
        if !matches!(document.role, Role::Policy | Role::Organisation) {
            return Ok(None);
        }
        let says = |key: &Optional<bool>, value| key.as_ref().is_some_and(|key| *key.get_ref() == value);
        let (read, write) = (paths(document, &table.read)?, paths(document, &table.write)?);
        let network = !says(&table.network, false);
        let guards_workspace = table.workspace.iter().any(|access| *access.get_ref() != WorkspaceAccess::Write);
        let has_list = read.is_some() || write.is_some() || table.expose.is_some();
        Ok(Some(Self {
            exempt: own.iter().map(|server| server.name.get_ref().clone()).collect(),
            file: document.name.clone(),
            confines: says(&table.enabled, true) || !network || guards_workspace || has_list,
            network,
            read,
            write,
        }))
    }
}

/// Returns whether the limit took anything away.
fn narrow<T: Narrow>(value: &mut T, limit: Option<&T>) -> bool {
    let Some(narrowed) = limit.map(|limit| value.narrow(limit)) else { return false };
    std::mem::replace(value, narrowed) != *value
}

fn paths(document: &Document, list: &Optional<Vec<Spanned<String>>>) -> Result<Option<Vec<PathBuf>>, ConfigError> {
    let check = |path| document.check(path, |text: &String| absolute_path(text));
    list.as_ref().map(|list| list.get_ref().iter().map(check).collect()).transpose()
}
