//! What is kept of one run. It does not grow with the number of steps.

use chrono::{DateTime, NaiveDate, Utc};

use crate::evidence::event::{SessionStarted, Source, label};
use crate::evidence::report::exceptions::Exception;
use crate::evidence::report::{MemoryCounts, ModelTokens, Report};
use crate::tokens::Factors;

const UNKNOWN: &str = "(not recorded)";

pub struct CountedRun {
    /// The session's id, the run's, and its start: neither a session's first run nor a rewind records an id.
    pub id: (String, Option<String>, DateTime<Utc>),
    /// The number of the session's events up to the run's last. Of two copies of a run, the longer one counts.
    pub events: u64,
    pub day: NaiveDate,
    pub repository: String,
    /// From the file of trusted signers, or else the run's first allowance.
    pub team: Option<String>,
    /// The number of the ledger's entry that reserved for the run.
    pub ledger_entry: Option<u64>,
    pub policy: String,
    pub reason: String,
    pub exceptions: Vec<Exception>,
    pub total: u64,
    pub open_reservation: u64,
    pub models: Vec<(ModelTokens, Option<Factors>)>,
    pub memory: MemoryCounts,
}

impl CountedRun {
    /// `report` covers one run.
    pub fn of(report: Report) -> Option<Self> {
        let Report { chain, started, run, outcome, exceptions, tokens, memory, co2e, .. } = report;
        let (run, started) = (run?, started?);
        let with_factors = |row: ModelTokens| {
            let factors = co2e.factors.get(&row.provider).cloned();
            (row, factors)
        };
        let mut models: Vec<_> = tokens.by_model.into_iter().map(with_factors).collect();
        models.shrink_to_fit();
        Some(Self {
            events: chain.events,
            day: started.date_naive(),
            repository: run.repository().unwrap_or(UNKNOWN).to_owned(),
            team: None,
            ledger_entry: None,
            policy: policy(&run),
            reason: outcome.reason.map_or("interrupted".to_owned(), |reason| label(&reason)),
            exceptions: Exception::all_in(&exceptions),
            total: tokens.totals.total,
            open_reservation: tokens.open_reservation,
            models,
            memory: memory.counts,
            id: (chain.session, run.run, started),
        })
    }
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
