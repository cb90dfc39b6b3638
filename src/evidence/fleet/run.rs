//! What is kept of one run. It does not grow with the number of steps.

use chrono::{DateTime, NaiveDate, Utc};

use super::cells::Cells;
use super::routes::RoutedUsage;
use crate::evidence::event::{SessionStarted, Source, label};
use crate::evidence::report::exceptions::Exception;
use crate::evidence::report::{MemoryCounts, Report};
use crate::outcome::Reason;

const UNKNOWN: &str = "(not recorded)";
/// The facts that a CI job claims, and then two that the run itself records.
pub const IDENTITY: [&str; 14] = [
    "server",
    "repository",
    "repository_id",
    "commit",
    "ref",
    "event",
    "workflow",
    "pipeline",
    "attempt",
    "job",
    "merge_request",
    "actor_id",
    "base_commit",
    "signer",
];

pub struct CountedRun {
    /// The session's id, the run's, and its start: neither a session's first run nor a rewind records an id.
    pub id: (String, Option<String>, DateTime<Utc>),
    /// The number of the session's events up to the run's last. Of two copies of a run, the longer one counts.
    pub events: u64,
    pub day: NaiveDate,
    pub repository: String,
    pub forge: Option<String>,
    /// In the order of `IDENTITY`.
    pub identity: Cells,
    /// The workflow whose certificate proves the repository and the commit. Without it they are claims.
    pub proven_identity: Option<String>,
    /// From the file of trusted signers, or else the run's first allowance.
    pub team: Option<String>,
    /// The number of the ledger's entry that reserved for the run.
    pub ledger_entry: Option<u64>,
    pub policy: String,
    pub reason: String,
    pub exceptions: Vec<Exception>,
    pub total: u64,
    pub open_reservation: u64,
    pub usage: RoutedUsage,
    pub memory: MemoryCounts,
}

impl CountedRun {
    /// `report` covers one run.
    pub fn of(report: Report) -> Option<Self> {
        let Report { chain, started, run, outcome, exceptions, tokens, memory, .. } = report;
        let (run, started) = (run?, started?);
        Some(Self {
            events: chain.events,
            day: started.date_naive(),
            repository: run.repository().unwrap_or(UNKNOWN).to_owned(),
            forge: run.forge(),
            identity: identity(&run),
            proven_identity: None,
            team: None,
            ledger_entry: None,
            policy: policy(&run),
            reason: outcome.reason.map_or("interrupted".to_owned(), |reason| label(&reason)),
            exceptions: Exception::all_in(&exceptions),
            total: tokens.totals.total,
            open_reservation: tokens.open_reservation,
            usage: RoutedUsage::of(&run, tokens.by_model),
            memory: memory.counts,
            id: (chain.session, run.run, started),
        })
    }

    /// The id that `--resume` takes.
    pub fn name(&self) -> &str {
        self.id.1.as_deref().unwrap_or(&self.id.0)
    }

    /// Which of two copies of a run counts. One that was made before the run ended is a prefix of the whole, and only
    /// a later run's bundle knows that a waiting call was approved.
    pub fn supersedes(&self, copy: &Self) -> bool {
        let rank = |run: &Self| (run.events, !run.awaits_approval(), run.proven_identity.is_some());
        rank(self) > rank(copy)
    }

    /// A run that paused for an approval, and got it, left nothing undone.
    pub fn is_unfinished(&self) -> bool {
        let was_approved = self.reason == label(&Reason::ApprovalRequired) && !self.awaits_approval();
        self.reason != label(&Reason::Completed) && !was_approved
    }

    fn awaits_approval(&self) -> bool {
        self.exceptions.contains(&Exception::AwaitingApproval)
    }
}

fn identity(run: &SessionStarted) -> Cells {
    Cells::new(IDENTITY.map(|fact| match fact {
        "base_commit" => run.base_commit.as_deref().unwrap_or_default(),
        "signer" => run.signer.public_key.as_str(),
        claimed => run.identity.get(claimed).map_or("", String::as_str),
    }))
}

/// Names the settings in force. Folders are left out, as they differ between machines.
fn policy(run: &SessionStarted) -> String {
    let name = |source: &Source| {
        let name = source.id.as_deref().or(source.name.rsplit('/').next()).unwrap_or_default();
        format!("{name}@{:.12}", source.sha256)
    };
    let names: Vec<_> = run.policies().map(name).collect();
    if names.is_empty() { "(defaults)".to_owned() } else { names.join(" + ") }
}
