//! The one record of a run. The history, the totals and the report are all folds over these events.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::{Call, Opaque, Stop};
use crate::outcome::{ErrorCode, Reason};
use crate::tokens::{Factors, Prices, Tokens};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub v: u32,
    pub session: String,
    /// Counts from 0, without gaps.
    pub seq: u64,
    pub ts: DateTime<Utc>,
    #[serde(flatten)]
    pub payload: Payload,
    /// Inside a sub-agent, the call that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_call_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub redactions: Redactions,
}

/// How many values were masked, by kind.
pub type Redactions = BTreeMap<String, u64>;

/// Facts, and never conversation text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "payload")]
pub enum Payload {
    SessionStarted(Box<SessionStarted>),
    /// Content: `text`.
    UserMessage {
        author: Author,
    },
    /// One attempt is about to be sent, and `input_bound + output_cap` tokens are reserved for it.
    ModelRequested {
        provider: String,
        model: String,
        purpose: Purpose,
        attempt: u32,
        input_bound: u64,
        output_cap: u64,
        /// An estimate of the input that stubs and summaries keep out of this request.
        saved_tokens: u64,
    },
    Usage(Usage),
    /// Content: `text`, `calls` and `opaque`.
    AssistantMessage {
        stop: Stop,
        calls: usize,
    },
    /// Content: `arguments`. `tool` is `unknown` for a name that the model made up.
    ToolCall {
        call_id: String,
        tool: String,
    },
    PermissionDecided {
        call_id: String,
        tool: String,
        decision: Verdict,
        /// The rule that decided, with its file, or the built-in reason.
        rule: String,
    },
    /// Content: `arguments`.
    ApprovalRequested {
        call_id: String,
        tool: String,
    },
    /// The call that follows is the one that was approved.
    ApprovalGranted(Approval),
    /// Content: `text`, as the model gets it.
    ToolResult {
        call_id: String,
        tool: String,
        status: ToolStatus,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exit_code: Option<i32>,
        duration_ms: u64,
    },
    /// Content: `text`, the notice that the model gets.
    BudgetWarning {
        spent: u64,
        limit: u64,
        /// The ceiling that is nearest. `spent` and `limit` are tokens, whichever it is.
        ceiling: Ceiling,
    },
    ContextShaped {
        action: Shaping,
        results: usize,
        /// An estimate, for each request from here on.
        saved_tokens: u64,
        /// For `masked`: results are stubs up to this message of the history.
        before: Option<usize>,
    },
    /// Content: `text`, a summary that stands for the history up to the message `before`.
    ContextCompacted {
        before: usize,
        saved_tokens: u64,
    },
    /// Content: `text`, the command of `--check`.
    CheckStarted {},
    /// Content: `text`, the command's output or what does not fit the schema.
    CheckCompleted {
        kind: CheckKind,
        passed: bool,
        exit_code: Option<i32>,
    },
    /// Classified content has entered the session. From here on only the local model is called, and no content is shown.
    SessionClassified {
        by: ClassifiedBy,
    },
    /// Content: `text`, where an outside party gave its own account.
    Error {
        code: ErrorCode,
        message: String,
        /// False when the run goes on, as before a retry.
        fatal: bool,
    },
    HookStarted {
        event: String,
        kind: String,
        source: String,
    },
    /// Content: `text`, the hook's reason and notices, and `arguments` if it rewrote them.
    HookCompleted {
        event: String,
        kind: String,
        source: String,
        result: HookResult,
        failure: Option<String>,
        exit_code: Option<i32>,
    },
    SubagentStarted {
        call_id: String,
        name: String,
    },
    SubagentCompleted {
        call_id: String,
        name: String,
        reason: Reason,
    },
    MemoryWritten(MemoryRef),
    /// Only for an entry that is classified.
    MemoryRead(MemoryRef),
    MemoryTrusted(MemoryRef),
    MemoryForgotten {
        #[serde(flatten)]
        entry: MemoryRef,
        cause: Forgotten,
    },
    /// The session goes back to just before the prompt at `to_seq`. `files` are about to be restored.
    Rewound {
        to_seq: u64,
        /// Whether the history drops that prompt and all that follows it.
        conversation: bool,
        files: usize,
    },
    /// Content of another run is about to be erased: so many transcript lines and whole files.
    ContentErased {
        session: String,
        run: String,
        lines: usize,
        files: usize,
    },
    FilesChanged(FilesChanged),
    /// The run changed files that its patch does not hold: only the check did, or they are as before the session.
    FilesLeftOut {
        count: usize,
    },
    SessionEnded(SessionEnded),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// Of the `ApprovalRequested`.
    pub request_seq: u64,
    /// The `content_sha256` of that event in the journal.
    pub call_sha256: String,
    /// As the holder of the key gave it.
    pub by: String,
    pub at: DateTime<Utc>,
    pub public_key: String,
}

/// Names an entry, and tells nothing of its title or text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemoryRef {
    pub scope: Scope,
    pub id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Versioned with the code
    Project,
    /// Personal, for this project
    User,
    /// Personal, for every project
    Global,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Forgotten {
    Requested,
    Expired,
}

/// Conversation text. The journal holds only its salted hash.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Content {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<serde_json::Value>,
    /// In the transcript only: it is never shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Opaque>,
}

impl Content {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }
}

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
            sources: Vec::new(),
            trusted_commit: None,
            hooks: BTreeMap::new(),
            identity: BTreeMap::new(),
            timestamp_authority: None,
            tools: Vec::new(),
        }
    }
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
    pub jurisdiction: Option<String>,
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
    pub network: bool,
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
    /// The trusted commit, if the file was read from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl Source {
    pub fn new(layer: Layer, name: String, sha256: String) -> Self {
        Self { layer, name, sha256, id: None, version: None, commit: None }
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    Operator,
    /// Our own words to the model, such as the notice that its reply was cut off.
    Runner,
    /// The task that one agent gives another.
    Agent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Turn,
    Compaction,
    Subagent,
    Hook,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ceiling {
    SessionTokens,
    MaxCost,
    MaxGco2e,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClassifiedBy {
    Path,
    Marker,
    /// A line that a classified file holds, or once held.
    Line,
    /// An entry of memory that is sensitive.
    Memory,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckKind {
    Command,
    Schema,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Shaping {
    Folded,
    Deduplicated,
    Masked,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookResult {
    Passed,
    Allowed,
    Asked,
    Blocked,
    Stopped,
    Failed,
}

/// Ordered from the most to the least permissive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    Ok,
    Failed,
    Denied,
    ApprovalRequired,
    Cancelled,
    /// The call ran, and its classified output was kept from the model.
    Withheld,
}

/// What the run's patch holds. Without a change to hold there is no such event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FilesChanged {
    pub count: usize,
    /// In path order. Only the first ones of a long list, and none in a sensitive session.
    pub files: Vec<ChangedFile>,
    /// Of `changes.patch`. Absent if the patch is withheld.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch_sha256: Option<String>,
    /// Why the bundle has no patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedFile {
    /// Relative to the workspace, and redacted.
    pub path: String,
    pub change: ChangeKind,
    pub binary: bool,
    /// As git writes it: `100644`, `100755`, or `120000` for a link.
    pub old_mode: Option<String>,
    pub new_mode: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Withheld {
    Secret,
    Classified,
    /// The session is sensitive, so the patch stays in the data folder.
    Sensitive,
}

/// One attempt that may be billed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub provider: String,
    pub model: String,
    pub purpose: Purpose,
    #[serde(flatten)]
    pub tokens: Tokens,
    /// The provider reported nothing, or too little to rely on.
    pub estimated: bool,
    /// What counts against the budget: `input + output`, or the attempt's upper bound if those are estimates.
    pub charged: u64,
    /// The numbers in the provider's own usage report, under its own names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub raw: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub input: u64,
    pub output: u64,
    pub cached: u64,
    pub cache_write: u64,
    /// `input + output`.
    pub total: u64,
    /// The part of `total` that is an estimate.
    pub estimated: u64,
    pub charged: u64,
}

impl Totals {
    pub fn tokens(&self) -> Tokens {
        Tokens { input: self.input, output: self.output, cached: self.cached, cache_write: self.cache_write }
    }

    pub fn add(&mut self, usage: &Usage) {
        let tokens = usage.tokens.total();
        self.input = self.input.saturating_add(usage.tokens.input);
        self.output = self.output.saturating_add(usage.tokens.output);
        self.cached = self.cached.saturating_add(usage.tokens.cached);
        self.cache_write = self.cache_write.saturating_add(usage.tokens.cache_write);
        self.total = self.total.saturating_add(tokens);
        self.estimated = self.estimated.saturating_add(if usage.estimated { tokens } else { 0 });
        self.charged = self.charged.saturating_add(usage.charged);
    }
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

/// The name under which a unit variant appears in events.
pub fn label(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}
