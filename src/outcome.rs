//! How a run ends, and the exit code that says so.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Completed,
    Error,
    Denied,
    ApprovalRequired,
    Blocked,
    BudgetExceeded,
    MaxIterations,
    Timeout,
    Looping,
    Incomplete,
    StoppedByHook,
    CheckFailed,
    InvalidOutput,
    GaveUp,
    Cancelled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    Configuration,
    Authentication,
    Provider,
    Context,
    Sandbox,
    Journal,
    Export,
    Replay,
    Changes,
    Mcp,
    Archive,
}

/// A fault that ends the run with exit code 1.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: ErrorCode,
    /// What failed and what to do, in our words. It enters the journal.
    pub message: String,
    /// Outside words, such as a server's error text. They may quote the conversation, so they are content.
    pub detail: Option<String>,
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), detail: None }
    }
}

/// Something that the operator gave, or set up, cannot be used.
pub fn unusable(problem: impl ToString) -> Failure {
    Failure::new(ErrorCode::Configuration, problem)
}

/// Why the loop stopped.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    /// The model gave its answer. Whether that is success depends on what was refused on the way.
    Answered,
    /// A limit stopped unfinished work. The text says which, and what to change.
    Limit(Reason, String),
    /// The model gave an answer that was not accepted.
    Rejected(Reason, String),
    /// The policy stopped a request. The text names the rule.
    Blocked(String),
    Failed(Failure),
    Signal(i32),
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// An ending other than success, after which the model's last word may still be worth reading.
#[derive(Debug)]
pub struct Stopped {
    pub ending: Ending,
    pub answer: Option<String>,
}

impl<E: Into<Ending>> From<E> for Stopped {
    fn from(ending: E) -> Self {
        Self { ending: ending.into(), answer: None }
    }
}

/// The first call of each kind that the policy refused, as its tool and rule.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Refusals {
    pub denied: Option<String>,
    pub awaiting_approval: Option<String>,
}

impl Ending {
    /// The reason, exit code and explanation.
    pub fn verdict(&self, refusals: &Refusals) -> (Reason, i32, Option<String>) {
        let (reason, code, message) = match (self, &refusals.denied, &refusals.awaiting_approval) {
            (Self::Signal(signal), ..) => (Reason::Cancelled, 128 + signal, format!("stopped by signal {signal}")),
            (Self::Failed(failure), ..) => (Reason::Error, 1, failure.message.clone()),
            (Self::Limit(reason, advice), ..) => (*reason, 4, advice.clone()),
            // The work can go on once the call is approved, and pipelines look for that ending.
            (Self::Rejected(Reason::GaveUp, _), _, Some(_)) => return Self::Answered.verdict(refusals),
            (Self::Rejected(reason, advice), ..) => (*reason, 5, advice.clone()),
            (Self::Blocked(rule), ..) => (Reason::Blocked, 3, rule.clone()),
            (Self::Answered, Some(call), _) => (Reason::Denied, 3, format!("the policy denied a call to {call}")),
            (Self::Answered, _, Some(call)) => {
                (Reason::ApprovalRequired, 3, format!("nobody approved a call to {call}"))
            }
            (Self::Answered, None, None) => return (Reason::Completed, 0, None),
        };
        (reason, code, Some(message))
    }

    /// The reason, where no call was refused.
    pub fn reason(&self) -> Reason {
        self.verdict(&Refusals::default()).0
    }

    pub fn explanation(&self) -> String {
        self.verdict(&Refusals::default()).2.unwrap_or_default()
    }
}

/// The exit code under `--no-strict`, with which a stop by policy or by a limit exits 0.
pub fn lenient(exit_code: i32) -> i32 {
    if matches!(exit_code, 3 | 4) { 0 } else { exit_code }
}
