//! The conditions under which a run starts, and how it ends.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Totals;
use super::jurisdiction::Jurisdiction;
use crate::outcome::{ErrorCode, Reason};
use crate::tokens::{Factors, Prices};

/// The optional parts are absent when the run failed before they were known.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionStarted {
    pub version: String,
    /// The id of a run that continues a session. The first run's id is the session's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The commit that was checked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_commit: Option<String>,
    /// Earlier runs may have made changes that this run's patch does not hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub omits_earlier_changes: bool,
    pub signer: Signer,
    /// The replies came from a recording, and no model was called.
    pub replayed: bool,
    pub strict: bool,
    pub provider: Option<Recipient>,
    /// The other providers that the run may turn to.
    pub other_providers: Vec<Recipient>,
    pub limits: Option<Limits>,
    pub sandbox: Option<SandboxFacts>,
    /// The MCP servers whose programs ran outside the sandbox.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unconfined_servers: BTreeSet<String>,
    /// The configuration, policies and instructions in force.
    pub sources: Vec<Source>,
    /// The commit that `--trusted-ref` named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trusted_commit: Option<String>,
    /// How many hooks each source supplies.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hooks: BTreeMap<String, usize>,
    /// The CI job, as its environment claims.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub identity: BTreeMap<String, String>,
    /// The authority that was asked to date the bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp_authority: Option<String>,
    /// The Sigstore authority that was asked to certify the job's identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity_authority: Option<String>,
    /// The run's reservation, if it has an archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ledger: Option<LedgerPlace>,
    /// The tools offered to the model.
    pub tools: Vec<String>,
}

impl SessionStarted {
    pub fn new(signer: Signer, strict: bool) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            run: None,
            base_commit: None,
            omits_earlier_changes: false,
            signer,
            replayed: false,
            strict,
            provider: None,
            other_providers: Vec::new(),
            limits: None,
            sandbox: None,
            unconfined_servers: BTreeSet::new(),
            sources: Vec::new(),
            trusted_commit: None,
            hooks: BTreeMap::new(),
            identity: BTreeMap::new(),
            timestamp_authority: None,
            identity_authority: None,
            ledger: None,
            tools: Vec::new(),
        }
    }

    /// For a command that calls no model. Its exit code is never softened, so it counts as strict.
    pub fn of_command(signer: Signer) -> Self {
        let strict = true;
        Self::new(signer, strict)
    }

    pub fn recipients(&self) -> impl Iterator<Item = &Recipient> {
        self.provider.iter().chain(&self.other_providers)
    }

    /// The sources that set rules or limits.
    pub fn policies(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| source.layer != Layer::Instructions)
    }

    /// As the CI job's environment claims.
    pub fn repository(&self) -> Option<&str> {
        self.identity.get("repository").map(String::as_str)
    }

    /// The server that the CI job claims, in one spelling and without its scheme.
    pub fn forge(&self) -> Option<String> {
        let server = self.identity.get("server")?.trim_end_matches('/');
        Some(server.split_once("://").map_or(server, |(_, rest)| rest).to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LedgerPlace {
    pub archive: String,
    /// The number of the entry.
    pub entry: u64,
    /// The digest of the entry.
    pub digest: String,
    /// The allowances that cover the run.
    pub allowances: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Signer {
    pub kind: KeyKind,
    /// In minisign's one-line form.
    pub public_key: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyKind {
    /// Given by the operator.
    Provided,
    /// Made on first use and kept in the data folder.
    Generated,
}

/// Who receives the conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recipient {
    pub id: String,
    pub model: String,
    pub api: String,
    pub host: String,
    /// As the operator declared it.
    #[schemars(with = "Option<String>")]
    pub jurisdiction: Option<Jurisdiction>,
    pub prices: Option<Prices>,
    pub factors: Option<Factors>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    pub session_tokens: u64,
    pub max_cost: Option<f64>,
    pub max_gco2e: Option<f64>,
    pub warn_at: f64,
    pub max_iterations: u64,
    pub timeout_ms: u64,
}

/// What confined the commands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SandboxFacts {
    /// False when the operator turned the sandbox off.
    pub enabled: bool,
    pub workspace_writable: bool,
    /// Commands could write in the workspace, and all of it was undone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workspace_scratch: bool,
    /// The secrets files that the operator let commands read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exposed: Vec<String>,
    pub network: bool,
    /// What commands could reach through the proxy, with presets spelt out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// What commands could reach by plain TCP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    /// The mechanisms in force, such as `landlock-abi-6` and `seccomp`.
    pub enforced_by: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub layer: Layer,
    /// A path, or `built-in:NAME`.
    pub name: String,
    pub sha256: String,
    /// Of an organisation's policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Of an organisation's policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The public key that an organisation's policy was checked with, in minisign's one-line form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The trusted commit, if the file was read from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl Source {
    pub fn new(layer: Layer, name: String, sha256: String) -> Self {
        Self { layer, name, sha256, id: None, version: None, key: None, commit: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Operator,
    Organisation,
    Project,
    Instructions,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionEnded {
    pub reason: Reason,
    pub exit_code: i32,
    /// Set when `reason` is `error`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    /// Why the run did not complete, and what to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
}
