//! The grants of an MCP server's program, and the limits that a policy or an organisation sets on them.

use std::path::PathBuf;

use super::document::{Document, Role};
use super::error::ConfigError;
use super::host_rule::{HostRule, NetworkGrants};
use super::narrowable::Narrow;
use super::network::{ReadEntry, host_reader, limited_at, read_rules, service_reader};
use super::place::Place;
use super::schema::{McpTable, Optional, SandboxTable, ServerWorkspace, WorkspaceAccess};
use super::spanned::Spanned;
use super::values::absolute_path;

#[derive(Debug, Clone)]
pub struct ServerGrants {
    pub enabled: bool,
    pub workspace: ServerWorkspace,
    pub network: bool,
    /// What it can reach while its network is closed.
    pub reachable: NetworkGrants,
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
    hosts: Option<Vec<HostRule>>,
    services: Option<Vec<HostRule>>,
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
            reachable: NetworkGrants {
                hosts: rules(document, &table.hosts, HostRule::of_granted_hosts)?.unwrap_or_default(),
                services: rules(document, &table.services, HostRule::of_service)?.unwrap_or_default(),
            },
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
                ("hosts", narrow(&mut self.reachable.hosts, limit.hosts.as_ref())),
                ("services", narrow(&mut self.reachable.services, limit.services.as_ref())),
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
        if (self.network || !self.enabled) && !std::mem::take(&mut self.reachable).is_empty() {
            notices.push(format!(
                "the MCP server `{name}` ({place}) has an open network or no sandbox, so its `hosts` and `services` \
                 limit nothing"
            ));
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
        let (read, write) = (paths(document, &table.read)?, paths(document, &table.write)?);
        let network = limited_at(document, table).is_none();
        // Each of the three is a way round the other two.
        let unlisted = (!network).then(Vec::new);
        let guards_workspace = table.workspace.iter().any(|access| *access.get_ref() != WorkspaceAccess::Write);
        let has_list = read.is_some() || write.is_some() || table.expose.is_some();
        Ok(Some(Self {
            exempt: own.iter().map(|server| server.name.get_ref().clone()).collect(),
            file: document.name.clone(),
            confines: table.enabled.iter().any(|enabled| *enabled.get_ref())
                || !network
                || guards_workspace
                || has_list,
            network,
            hosts: rules(document, &table.hosts, host_reader(document.role))?.or(unlisted.clone()),
            services: rules(document, &table.services, service_reader(document.role))?.or(unlisted),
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

type List = Optional<Vec<Spanned<String>>>;

fn rules(document: &Document, list: &List, read: ReadEntry) -> Result<Option<Vec<HostRule>>, ConfigError> {
    list.as_ref().map(|list| read_rules(document, list, read)).transpose()
}

fn paths(document: &Document, list: &List) -> Result<Option<Vec<PathBuf>>, ConfigError> {
    let check = |path| document.check(path, |text: &String| absolute_path(text));
    list.as_ref().map(|list| list.get_ref().iter().map(check).collect()).transpose()
}
