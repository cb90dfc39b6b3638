//! The settings of a run, once every file and flag has been applied.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::allowances::Allowance;
use super::approvers::Approvers;
use super::archive::ArchiveAddress;
use super::content_rules::Classification;
use super::hooks::HookSettings;
use super::host_rule::NetworkGrants;
use super::key_variables::{SIGNING_KEY_VARIABLE, secret_variables};
use super::listing::ListedSetting;
use super::mcp::McpServer;
use super::organisation::PolicyIdentity;
use super::provider::Provider;
use super::recipients::AllowList;
use super::requirements::Requirements;
use super::rules::{PathPattern, Permissions};
use super::schema::{Personal, WorkspaceAccess};
use super::sigstore::Sigstore;
use crate::evidence::event::{Limits, Purpose, Source};
use crate::tokens::Factors;

#[derive(Debug, Clone)]
pub struct Settings {
    /// The chosen provider, if anything chooses one.
    pub provider: Option<Provider>,
    /// Tried in order once the chosen provider has failed.
    pub fallbacks: Vec<Provider>,
    /// The only recipient of classified content.
    pub local: Option<Provider>,
    /// Providers that `[routing]` prefers for one purpose.
    pub delegates: Vec<(Purpose, Provider)>,
    pub providers: Vec<Provider>,
    pub mcp: Vec<McpServer>,
    /// The most tokens of a model's window that a conversation may use.
    pub working_window: u64,
    /// Characters of one tool result.
    pub output_limit: usize,
    pub factors: Option<Factors>,
    pub limits: Limits,
    pub remedies: Remedies,
    pub archive: Option<ArchiveAddress>,
    /// All that are declared, whether or not they cover this run.
    pub allowances: Vec<Allowance>,
    pub sigstore: Option<Sigstore>,
    pub sandbox: SandboxSettings,
    pub permissions: Permissions,
    pub allow_lists: Vec<AllowList>,
    pub classification: Classification,
    pub path_patterns: Vec<PathPattern>,
    pub redaction_patterns: Vec<regex::Regex>,
    /// The kinds of personal data to mask, unless all are.
    pub masked_personal: Option<BTreeSet<Personal>>,
    pub memory: MemorySettings,
    pub hooks: HookSettings,
    pub organisations: Vec<PolicyIdentity>,
    pub required: Requirements,
    pub approvers: Approvers,
    pub sources: Vec<Source>,
    /// Absolute paths of the files in force. Whoever read them fills this in.
    pub files: Vec<PathBuf>,
    pub listing: Vec<ListedSetting>,
    /// Warnings about settings that were overruled, or that look like mistakes.
    pub notices: Vec<String>,
}

impl Settings {
    /// Who may receive classified content: `routing.local`, or else the chosen provider if that is local.
    pub fn local_provider(&self) -> Option<&Provider> {
        self.local.as_ref().or(self.provider.as_ref().filter(|provider| provider.claims_local()))
    }

    /// Every provider that a run may turn to.
    pub fn recipients(&self) -> impl Iterator<Item = &Provider> {
        let usual = self.provider.iter().chain(&self.fallbacks).chain(self.local_provider());
        usual.chain(self.delegates.iter().map(|(_, provider)| provider))
    }

    /// The variables that hold counterfoil's keys, for every provider and server, in use or not.
    pub fn key_variables(&self) -> Vec<String> {
        let of_servers = self.mcp.iter().flat_map(McpServer::secret_variables);
        let own = self.archive.iter().flat_map(ArchiveAddress::secret_variables).chain([SIGNING_KEY_VARIABLE]);
        secret_variables(&self.providers).chain(of_servers).chain(own).map(String::from).collect()
    }

    pub fn key_files(&self) -> impl Iterator<Item = PathBuf> {
        self.providers.iter().filter_map(|provider| provider.http.api_key_file.clone())
    }
}

/// What to tell the operator when a run reaches each limit, such as "raise --budget".
#[derive(Debug, Clone)]
pub struct Remedies {
    pub session_tokens: String,
    pub max_cost: String,
    pub max_gco2e: String,
    pub max_iterations: String,
    pub timeout: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemorySettings {
    pub enabled: bool,
    /// Whether `.counterfoil/memory` is read.
    pub project: bool,
    pub retention_days: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SandboxSettings {
    pub enabled: bool,
    pub workspace: WorkspaceAccess,
    pub network: bool,
    /// Empty unless the sandbox is on and the network is closed.
    pub reachable: NetworkGrants,
    /// Absolute paths that commands may also read.
    pub read: Vec<PathBuf>,
    /// Absolute paths that commands may also write.
    pub write: Vec<PathBuf>,
    /// Variables that commands also get.
    pub env: Vec<String>,
    /// Secrets files that commands may read, from the workspace.
    pub expose: Vec<PathBuf>,
}
