//! The report's model. It holds facts and no prose, so that any release computes the same values.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use crate::evidence::event::{
    Approval, ChangesNoted, CheckKind, Connection, FileWithSecret, FilesChanged, MemoryRef, Purpose, Redactions,
    SessionStarted, ToolStatus, Totals, Verdict,
};
use crate::evidence::journal::Chain;
use crate::outcome::{ErrorCode, Reason};
use crate::tokens::Factors;

/// `report.json`.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "counterfoil run report")]
pub struct ReportFile<'a> {
    #[serde(flatten)]
    pub report: &'a Report,
    /// The digests of files beside `evidence/` that the journal does not pin.
    pub attachments: BTreeMap<&'a str, String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    pub v: u32,
    #[serde(flatten)]
    pub chain: Chain,
    pub started: Option<DateTime<Utc>>,
    pub ended: Option<DateTime<Utc>>,
    pub outcome: RunOutcome,
    pub exceptions: Exceptions,
    /// The last run, whose outcome and changes these are. Tokens, exceptions and actions are the whole session's.
    pub run: Option<SessionStarted>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_runs: Vec<SessionStarted>,
    /// For each of `runs()`, the earliest and the latest time of its events.
    #[serde(skip)]
    pub run_times: Vec<RangeInclusive<DateTime<Utc>>>,
    /// How each of `earlier_runs` ended; null for one that was interrupted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_reasons: Vec<Option<Reason>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Approval>,
    pub tokens: TokenFigures,
    pub memory: MemoryFigures,
    pub co2e: Co2e,
    pub redactions: Redactions,
    pub subagents: Vec<SubagentRow>,
    /// How often the hooks of each event gave each result.
    pub hooks: BTreeMap<String, BTreeMap<String, u64>>,
    pub checks: Vec<CheckRow>,
    pub actions: Vec<CallRow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<ConnectionRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<FilesChanged>,
    /// How many files the run changed that its patch does not hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_left_out: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets_kept_out: Vec<FileWithSecret>,
    /// The changes that a reviewer should know of first, and those outside the patch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes_noted: Option<ChangesNoted>,
}

impl Report {
    /// Oldest first.
    pub fn runs(&self) -> impl Iterator<Item = &SessionStarted> {
        self.earlier_runs.iter().chain(&self.run)
    }

    pub fn patch_sha256(&self) -> Option<&str> {
        self.changes.as_ref()?.patch_sha256.as_deref()
    }
}

/// All null if the journal stops before `SessionEnded`.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Outcome")]
pub struct RunOutcome {
    pub reason: Option<Reason>,
    pub exit_code: Option<i32>,
    pub code: Option<ErrorCode>,
    pub message: Option<String>,
    /// What says that the work is done. Only for a completed run that called a model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rests_on: Option<Basis>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The operator's command passed.
    Check,
    /// Nothing but the model's own word.
    Model,
}

#[derive(Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Exceptions {
    pub denied: usize,
    pub awaiting_approval: usize,
    pub limit: Option<Reason>,
    pub tokens_over_budget: u64,
    /// The runs of the session whose end was never recorded.
    pub interrupted: usize,
    pub sandbox_off: bool,
    pub network_open: bool,
    pub connections_refused: u64,
    pub estimated_usage: bool,
    pub open_reservation: bool,
    pub replayed: bool,
    pub generated_key: bool,
    /// Classified content entered the session.
    pub sensitive: bool,
    /// Classified results that were kept from the model.
    pub withheld: usize,
    /// The optional MCP servers that the work went on without.
    pub servers_lost: BTreeSet<String>,
    /// The MCP servers whose programs ran outside the sandbox.
    pub servers_unconfined: BTreeSet<String>,
    /// Asked whether its answer delivers the task, the model said neither yes nor no.
    pub unconfirmed: bool,
    pub pipeline_changed: usize,
    pub git_hooks_changed: usize,
    /// Files that the check runs.
    pub check_changed: usize,
    pub tests_changed: usize,
    /// Ignored paths and credentials that changed, apart from a build's output.
    pub outside_patch: usize,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Tokens")]
pub struct TokenFigures {
    #[serde(flatten)]
    pub totals: Totals,
    pub budget: Option<u64>,
    /// Attempts, whether billed or not.
    pub requests: u64,
    /// An estimate of the input that shaping kept out of the billed requests.
    pub saved_estimate: u64,
    /// What had been charged after each billed request.
    pub charged_so_far: Vec<u64>,
    /// The upper bound of attempts whose result was never recorded. It is no part of the totals.
    pub open_reservation: u64,
    /// Null unless every model that was used has prices, in one currency.
    pub cost: Option<f64>,
    pub currency: Option<String>,
    pub by_model: Vec<ModelTokens>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ModelTokens {
    pub provider: String,
    pub model: String,
    pub purpose: Purpose,
    #[serde(flatten)]
    pub totals: Totals,
    pub cost: Option<f64>,
    pub currency: Option<String>,
    pub wh: Option<f64>,
    pub gco2e: Option<f64>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Memory")]
pub struct MemoryFigures {
    #[serde(flatten)]
    pub counts: MemoryCounts,
    pub operations: Vec<MemoryOperation>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct MemoryCounts {
    pub writes: u64,
    pub reads: u64,
    pub trusts: u64,
    pub deletions: u64,
    /// The part of `deletions` that retention caused.
    pub expired: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct MemoryOperation {
    pub seq: u64,
    pub ts: DateTime<Utc>,
    pub operation: &'static str,
    #[serde(flatten)]
    pub entry: MemoryRef,
}

/// The sums are null unless every model that was used has factors: unknown is not zero.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Co2e {
    pub wh: Option<f64>,
    pub gco2e: Option<f64>,
    /// How many tokens have a factor.
    pub covered_tokens: u64,
    /// By provider.
    pub factors: BTreeMap<String, Factors>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Subagent")]
pub struct SubagentRow {
    pub call_id: String,
    pub name: String,
    pub reason: Option<Reason>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Checked")]
pub struct CheckRow {
    pub kind: CheckKind,
    pub passed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

/// One tool call.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Action")]
pub struct CallRow {
    pub seq: u64,
    pub ts: DateTime<Utc>,
    pub call_id: String,
    pub parent_call_id: Option<String>,
    pub tool: String,
    pub decision: Option<Verdict>,
    pub rule: Option<String>,
    pub status: Option<ToolStatus>,
    pub exit_code: Option<i32>,
    pub duration_ms: Option<u64>,
}

/// All connections with one destination and verdict.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ConnectionRow {
    #[serde(flatten)]
    pub connection: Connection,
    pub count: u64,
    /// Bytes.
    pub sent: u64,
    pub received: u64,
}
