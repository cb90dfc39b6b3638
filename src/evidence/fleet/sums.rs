//! The fleet report: the sums of the figures in each run's report.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use super::estimates::{Cost, FleetCo2e};
use super::run::CountedRun;
use super::{LedgerSummary, Omitted, Period};
use crate::evidence::event::{FORMAT_VERSION, Signer, Totals};
use crate::evidence::journal::Chain;
use crate::evidence::report::MemoryCounts;
use crate::evidence::report::exceptions::Exception;

/// The `report.json` that `counterfoil export` writes.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Fleet {
    pub v: u32,
    /// Always `fleet`.
    pub kind: &'static str,
    /// Of the counterfoil that made this report.
    pub version: &'static str,
    /// By the clock of the machine that made it.
    pub exported: DateTime<Utc>,
    pub signer: Signer,
    pub period: Period,
    /// Empty for this machine's sessions, whose journals are not signed.
    pub trusted_keys: Vec<String>,
    pub runs: RunCounts,
    /// How many runs have each exception. One that no run has is left out.
    pub exceptions: BTreeMap<Exception, u64>,
    pub tokens: FleetTokens,
    pub cost: Cost,
    pub memory: MemoryCounts,
    pub co2e: FleetCo2e,
    /// Absent unless the bundles came from an archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger: Option<LedgerSummary>,
    pub failed: Vec<Omitted>,
    pub left_out: Vec<Omitted>,
    /// How many of `left_out` only a newer counterfoil can count.
    #[serde(skip)]
    pub needing_newer: u64,
    /// How many sound bundles hold no run of the period.
    pub outside_period: u64,
    pub bundles: Vec<CountedBundle>,
}

/// A sound bundle, and its runs of the period. Copies and resumed bundles repeat runs, so do not sum these.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Bundle")]
pub struct CountedBundle {
    pub path: String,
    #[serde(flatten)]
    pub chain: Chain,
    /// How the last of them ended.
    pub reason: String,
    pub tokens: u64,
    pub exceptions: BTreeSet<Exception>,
}

impl CountedBundle {
    pub(super) fn of(path: String, chain: Chain, runs: &[CountedRun]) -> Option<Self> {
        let tokens = runs.iter().map(|run| run.total).fold(0, u64::saturating_add);
        let exceptions = runs.iter().flat_map(|run| &run.exceptions).copied().collect();
        Some(Self { path, chain, reason: runs.last()?.reason.clone(), tokens, exceptions })
    }
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Runs")]
pub struct RunCounts {
    pub total: u64,
    /// `interrupted` stands for a journal that stops before the run's end.
    pub by_reason: BTreeMap<String, u64>,
}

pub type Breakdown = BTreeMap<String, BreakdownRow>;

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Group")]
pub struct BreakdownRow {
    /// A run that used two models counts under each.
    pub runs: u64,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Tokens")]
pub struct FleetTokens {
    #[serde(flatten)]
    pub totals: Totals,
    /// The upper bound of requests without a recorded result. No part of the totals.
    pub open_reservation: u64,
    pub by_repository: Breakdown,
    pub by_model: Breakdown,
    pub by_policy: Breakdown,
    pub by_day: Breakdown,
}

impl FleetTokens {
    pub fn breakdowns(&self) -> [(&'static str, &Breakdown); 4] {
        [
            ("repository", &self.by_repository),
            ("model", &self.by_model),
            ("policy", &self.by_policy),
            ("day", &self.by_day),
        ]
    }
}

impl Fleet {
    pub(super) fn new(period: Period, trusted_keys: Vec<String>, signer: Signer) -> Self {
        Self {
            v: FORMAT_VERSION,
            kind: "fleet",
            version: env!("CARGO_PKG_VERSION"),
            exported: Utc::now(),
            signer,
            period,
            trusted_keys,
            runs: RunCounts::default(),
            exceptions: BTreeMap::new(),
            tokens: FleetTokens::default(),
            cost: Cost::default(),
            memory: MemoryCounts::default(),
            co2e: FleetCo2e::default(),
            ledger: None,
            failed: Vec::new(),
            left_out: Vec::new(),
            needing_newer: 0,
            outside_period: 0,
            bundles: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, run: CountedRun) {
        let Self { runs, exceptions, tokens, cost, memory, co2e, .. } = self;
        runs.total += 1;
        *runs.by_reason.entry(run.reason).or_default() += 1;
        run.exceptions.into_iter().for_each(|exception| *exceptions.entry(exception).or_default() += 1);
        memory.writes += run.memory.writes;
        memory.reads += run.memory.reads;
        memory.trusts += run.memory.trusts;
        memory.deletions += run.memory.deletions;
        memory.expired += run.memory.expired;
        tokens.open_reservation = tokens.open_reservation.saturating_add(run.open_reservation);

        let (mut whole, mut by_model) = (Totals::default(), BTreeMap::<_, Totals>::new());
        for (row, factors) in run.models {
            let model = format!("{}/{}", row.provider, row.model);
            whole.merge(&row.totals);
            tokens.totals.merge(&row.totals);
            cost.add(&row);
            co2e.add(&model, &row, factors, tokens.totals.total);
            by_model.entry(model).or_default().merge(&row.totals);
        }
        by_model.into_iter().for_each(|(model, totals)| count(&mut tokens.by_model, model, &totals));
        count(&mut tokens.by_repository, run.repository, &whole);
        count(&mut tokens.by_policy, run.policy, &whole);
        count(&mut tokens.by_day, run.day.to_string(), &whole);
    }
}

fn count(breakdown: &mut Breakdown, name: String, run: &Totals) {
    let group = breakdown.entry(name).or_default();
    group.runs += 1;
    group.totals.merge(run);
}
