//! The fleet report: the sums of the figures in each run's report.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use super::breakdown::{Breakdown, BreakdownRow};
use super::estimates::{Cost, FleetCo2e};
use super::routes::Place;
use super::run::CountedRun;
use super::run_list::RunList;
use super::{LedgerSummary, Omitted, Period};
use crate::evidence::event::{FORMAT_VERSION, Signer, Totals};
use crate::evidence::journal::Chain;
use crate::evidence::report::MemoryCounts;
use crate::evidence::report::exceptions::Exception;
use crate::evidence::signing::TrustedIdentity;

const NO_TEAM: &str = "(no team)";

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
    /// Empty for this machine's sessions, whose journals are not signed, and where only an identity is trusted.
    pub trusted_keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trusted_identity: Option<TrustedIdentity>,
    pub runs: RunCounts,
    /// How many runs have each exception. One that no run has is left out.
    pub exceptions: BTreeMap<Exception, u64>,
    pub tokens: FleetTokens,
    pub cost: Cost,
    pub memory: MemoryCounts,
    pub co2e: FleetCo2e,
    pub recipients: Vec<RecipientRow>,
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
    #[serde(skip)]
    pub(super) run_list: RunList,
    /// The forges on which each repository's name has been seen.
    #[serde(skip)]
    forges: BTreeMap<String, BTreeSet<Option<String>>>,
}

/// A host of a model.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Recipient")]
pub struct RecipientRow {
    pub host: String,
    /// As the operator declared it.
    pub jurisdiction: Option<String>,
    /// The runs that were set to send to it, if only as a fallback.
    pub runs: u64,
    pub tokens: u64,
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
    /// The runs whose repository and commit a certificate proves. Those of the others are claims.
    pub proven: u64,
    /// `interrupted` stands for a journal that stops before the run's end.
    pub by_reason: BTreeMap<String, u64>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Tokens")]
pub struct FleetTokens {
    #[serde(flatten)]
    pub totals: Totals,
    /// The upper bound of requests without a recorded result. No part of the totals.
    pub open_reservation: u64,
    /// A name that occurs on several forges has a row for each, as `NAME (FORGE)`.
    pub by_repository: Breakdown,
    pub by_team: Breakdown,
    pub by_month: Breakdown,
    pub by_model: Breakdown,
    pub by_policy: Breakdown,
    pub by_day: Breakdown,
}

impl FleetTokens {
    pub fn breakdowns(&self) -> [(&'static str, &Breakdown); 6] {
        [
            ("repository", &self.by_repository),
            ("team", &self.by_team),
            ("month", &self.by_month),
            ("model", &self.by_model),
            ("policy", &self.by_policy),
            ("day", &self.by_day),
        ]
    }
}

impl Fleet {
    pub fn is_of_sessions(&self) -> bool {
        self.trusted_keys.is_empty() && self.trusted_identity.is_none()
    }

    pub(super) fn new(period: Period, trusted_keys: Vec<String>, signer: Signer) -> Self {
        Self {
            v: FORMAT_VERSION,
            kind: "fleet",
            version: env!("CARGO_PKG_VERSION"),
            exported: Utc::now(),
            signer,
            period,
            trusted_keys,
            trusted_identity: None,
            runs: RunCounts::default(),
            exceptions: BTreeMap::new(),
            tokens: FleetTokens::default(),
            cost: Cost::default(),
            memory: MemoryCounts::default(),
            co2e: FleetCo2e::default(),
            recipients: Vec::new(),
            ledger: None,
            failed: Vec::new(),
            left_out: Vec::new(),
            needing_newer: 0,
            outside_period: 0,
            bundles: Vec::new(),
            run_list: RunList::default(),
            forges: BTreeMap::new(),
        }
    }

    /// Whether every bundle holds, and every run meets what the export demanded.
    pub fn holds(&self) -> bool {
        self.failed.is_empty() && !self.exceptions.contains_key(&Exception::WithoutOrganisationPolicy)
    }

    pub(super) fn add(&mut self, run: CountedRun) {
        let models = run.usage.by_model();
        let usage = || models.iter().map(|(row, _)| row);
        run.usage.by_place().into_iter().for_each(|(place, tokens)| self.add_recipient(place, tokens));
        let repository = self.row_of_repository(&run);

        let Self { runs, exceptions, tokens, cost, memory, co2e, .. } = self;
        runs.total += 1;
        runs.proven += u64::from(run.proven_identity.is_some());
        *runs.by_reason.entry(run.reason.clone()).or_default() += 1;
        run.exceptions.iter().for_each(|exception| *exceptions.entry(*exception).or_default() += 1);
        memory.writes += run.memory.writes;
        memory.reads += run.memory.reads;
        memory.trusts += run.memory.trusts;
        memory.deletions += run.memory.deletions;
        memory.expired += run.memory.expired;
        tokens.open_reservation = tokens.open_reservation.saturating_add(run.open_reservation);

        for (row, factors) in &models {
            let model = format!("{}/{}", row.provider, row.model);
            tokens.totals.merge(&row.totals);
            cost.add(row);
            co2e.add(&model, row, factors.cloned(), tokens.totals.total);
            tokens.by_model.entry(model).or_default().add_run(std::iter::once(row));
        }
        for (breakdown, name) in [
            (&mut tokens.by_repository, repository),
            (&mut tokens.by_team, run.team.as_deref().unwrap_or(NO_TEAM).to_owned()),
            (&mut tokens.by_month, run.day.format("%Y-%m").to_string()),
            (&mut tokens.by_policy, run.policy.clone()),
            (&mut tokens.by_day, run.day.to_string()),
        ] {
            breakdown.entry(name).or_default().add_run(usage());
        }
        let mut whole = BreakdownRow::default();
        whole.add_run(usage());
        self.run_list.add(run, &whole);
    }

    /// A name stands alone until it occurs on a second forge. Then the first one's row is renamed too.
    fn row_of_repository(&mut self, CountedRun { repository, forge, .. }: &CountedRun) -> String {
        let on =
            |forge: &Option<String>| format!("{repository} ({})", forge.as_deref().unwrap_or("forge not recorded"));
        let (forges, rows) = (self.forges.entry(repository.clone()).or_default(), &mut self.tokens.by_repository);
        if let Some(first) = forges.first().filter(|first| forges.len() == 1 && *first != forge)
            && let Some(row) = rows.remove(repository)
        {
            rows.insert(on(first), row);
        }
        forges.insert(forge.clone());
        if forges.len() == 1 { repository.clone() } else { on(forge) }
    }

    fn add_recipient(&mut self, place @ (host, jurisdiction): Place<'_>, tokens: u64) {
        let rows = &mut self.recipients;
        let at = rows.binary_search_by(|row| (row.host.as_str(), row.jurisdiction.as_deref()).cmp(&place));
        let at = at.unwrap_or_else(|at| {
            let (host, jurisdiction) = (host.to_owned(), jurisdiction.map(str::to_owned));
            rows.insert(at, RecipientRow { host, jurisdiction, runs: 0, tokens: 0 });
            at
        });
        rows[at].runs += 1;
        rows[at].tokens = rows[at].tokens.saturating_add(tokens);
    }
}
