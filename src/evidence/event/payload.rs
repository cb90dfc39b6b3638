//! The kinds of event, and the facts that each states.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Ceiling, ChangesNoted, Connection, FileWithSecret, FilesChanged, Forgotten, MemoryRef, Purpose, SessionEnded,
    SessionStarted, Severity, Source, Traffic, Usage,
};
use crate::message::Stop;
use crate::outcome::{ErrorCode, Reason};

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
        /// The operator's command, redacted. A sensitive session leaves it out.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        command: Option<String>,
    },
    /// The model was asked whether its answer delivers the task. Content: `text`, its reply.
    ClosingAnswered {
        delivery: Delivery,
    },
    /// A folder's own instructions, or a file that they import, go to the model with the next `ToolResult`.
    InstructionsAdded {
        source: Source,
    },
    /// An optional MCP server did not start, or has stopped, and the run goes on. Content: `text`, the cause.
    ServerLost {
        server: String,
    },
    /// A confined program asked for a connection. One that is allowed is about to be made.
    ConnectionDecided(Connection),
    /// Written when a connection ends, and at the end of the run.
    TrafficCounted {
        #[serde(flatten)]
        connection: Connection,
        #[serde(flatten)]
        traffic: Traffic,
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
    /// Content: `arguments`, the finding. It takes the place of an earlier one with the same fingerprint.
    FindingReported {
        severity: Severity,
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
    ChangesNoted(ChangesNoted),
    /// The run changed files that its patch does not hold: only the check did, or they are as before the session.
    FilesLeftOut {
        count: usize,
    },
    /// Only the first ones of a long list, and none in a sensitive session.
    SecretsKeptOut {
        files: Vec<FileWithSecret>,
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
    /// The name that the organisation's policy gives the key. Absent if no policy says who may approve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    Operator,
    /// Our own words to the model, such as the notice that its reply was cut off.
    Runner,
    /// The task that one agent gives another.
    Agent,
    /// Untrusted text on what the job is about, such as a pull request's description.
    Outside,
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
pub enum Delivery {
    Delivered,
    Missing,
    /// The reply said neither.
    Unclear,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Shaping {
    Folded,
    Deduplicated,
    Masked,
    /// The newest result was cut to fit the rest of the budget.
    Shortened,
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
