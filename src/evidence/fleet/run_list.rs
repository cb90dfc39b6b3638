//! Names the runs behind the sums: all of them for `runs.csv`, and the first few of each exception for the page.

use std::collections::BTreeMap;
use std::io::{self, Write};

use chrono::SecondsFormat;

use super::breakdown::BreakdownRow;
use super::cells::Cells;
use super::run::{CountedRun, IDENTITY};
use crate::evidence::event::label;
use crate::evidence::report::exceptions::Exception;
use crate::evidence::report::tables::inert_cell;

const NAMED: usize = 5;
/// The columns before those of the run's identity.
const COLUMNS: [&str; 19] = [
    "session",
    "run",
    "started",
    "reason",
    "exceptions",
    "team",
    "ledger_entry",
    "policy",
    "input",
    "output",
    "cached",
    "total",
    "estimated",
    "open_reservation",
    "cost",
    "currency",
    "gco2e",
    "recipients",
    "proven_identity",
];

#[derive(Debug, Default)]
pub struct RunList {
    /// The cells of `COLUMNS`, and those of the identity.
    rows: Vec<(Cells, Cells)>,
    pub with_exception: BTreeMap<Exception, NamedRuns>,
    pub unfinished: NamedRuns,
}

#[derive(Debug, Default)]
pub struct NamedRuns {
    pub count: u64,
    /// Each with its id and its repository.
    pub first: Vec<(String, String)>,
}

impl NamedRuns {
    fn add(&mut self, run: &CountedRun) {
        self.count += 1;
        if self.first.len() < NAMED {
            self.first.push((run.name().to_owned(), run.repository.clone()));
        }
    }

    pub fn unnamed(&self) -> u64 {
        self.count - self.first.len() as u64
    }
}

impl RunList {
    /// `sum` is of this run alone.
    pub(super) fn add(&mut self, run: CountedRun, sum: &BreakdownRow) {
        run.exceptions.iter().for_each(|exception| self.with_exception.entry(*exception).or_default().add(&run));
        if run.is_unfinished() {
            self.unfinished.add(&run);
        }
        let totals = sum.totals;
        let figure = |amount: Option<f64>| amount.map(|amount| amount.to_string()).unwrap_or_default();
        let cost = sum.cost.by_currency.iter().find(|(_, cost)| cost.tokens == totals.total);
        let hosts = run.usage.by_place().into_iter().filter(|(_, tokens)| *tokens > 0).map(|((host, _), _)| host);
        let cells: [String; COLUMNS.len()] = [
            run.id.0.clone(),
            run.name().to_owned(),
            run.id.2.to_rfc3339_opts(SecondsFormat::Millis, true),
            run.reason.clone(),
            Vec::from_iter(run.exceptions.iter().map(label)).join(" "),
            run.team.clone().unwrap_or_default(),
            run.ledger_entry.map(|entry| entry.to_string()).unwrap_or_default(),
            run.policy.clone(),
            totals.input.to_string(),
            totals.output.to_string(),
            totals.cached.to_string(),
            totals.total.to_string(),
            totals.estimated.to_string(),
            run.open_reservation.to_string(),
            figure(cost.and_then(|(_, cost)| cost.amount)),
            cost.map(|(currency, _)| currency.clone()).unwrap_or_default(),
            figure(sum.gco2e.amount.filter(|_| sum.gco2e.tokens == totals.total)),
            Vec::from_iter(hosts).join(" "),
            run.proven_identity.clone().unwrap_or_default(),
        ];
        self.rows.push((Cells::new(cells.iter().map(String::as_str)), run.identity));
    }

    pub(super) fn write_csv(&self, out: impl Write) -> io::Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(COLUMNS.iter().chain(&IDENTITY))?;
        for (figures, identity) in &self.rows {
            writer.write_record(figures.iter().chain(identity.iter()).map(|cell| inert_cell(cell.to_owned())))?;
        }
        writer.flush()
    }
}
