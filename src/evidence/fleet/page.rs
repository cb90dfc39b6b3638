//! The fleet report as one page for people. The template escapes every value.

use std::cmp::Reverse;

use askama::Template;

use super::Fleet;
use super::breakdown::{Breakdown, BreakdownRow};
use super::chart::{self, Chart};
use super::estimates::Covered;
use super::run_list::NamedRuns;
use crate::evidence::event::KeyKind;
use crate::evidence::report::exceptions::ExceptionText;
use crate::evidence::report::wording::{rough, share};

/// How many failed or left-out bundles the page names. `report.json` has them all.
const LISTED: usize = 20;
/// How many rows a table of the page has, and how many allowances are drawn.
const ROWS: usize = 40;

#[derive(Template)]
#[template(path = "fleet.html")]
pub struct FleetPage<'a> {
    pub fleet: &'a Fleet,
}

impl FleetPage<'_> {
    /// The headline and its CSS class.
    fn verdict(&self) -> (String, &'static str) {
        let Fleet { runs, failed, needing_newer, .. } = self.fleet;
        let checked = if self.fleet.is_of_sessions() { "checked" } else { "verified" };
        let counted = format!("{} {checked}", self.some(&runs.total, "run"));
        if !failed.is_empty() {
            (format!("{} failed; {counted}", self.some(&(failed.len() as u64), "bundle")), "bad")
        } else if *needing_newer > 0 {
            (format!("{} left for a newer counterfoil; {counted}", self.some(needing_newer, "bundle")), "warn")
        } else if runs.total == 0 {
            ("No run in this period".to_owned(), "warn")
        } else if self.is_clean() {
            (counted, "good")
        } else {
            (format!("{counted}, with exceptions"), "warn")
        }
    }

    fn is_clean(&self) -> bool {
        let Fleet { failed, exceptions, left_out, ledger, run_list, .. } = self.fleet;
        let is_settled = ledger.as_ref().is_none_or(|ledger| ledger.open.is_empty());
        let is_within_allowances = self.exceeded_allowances() == 0;
        failed.is_empty()
            && exceptions.is_empty()
            && left_out.is_empty()
            && run_list.unfinished.count == 0
            && is_settled
            && is_within_allowances
    }

    fn exceptions(&self) -> Vec<(ExceptionText, &NamedRuns)> {
        let Fleet { run_list, tokens, .. } = self.fleet;
        let (estimated, open) = (tokens.totals.estimated, tokens.open_reservation);
        let named = run_list.with_exception.iter();
        named.filter_map(|(exception, runs)| Some((exception.in_fleet(estimated, open)?, runs))).collect()
    }

    fn allowance_charts(&self) -> Vec<Chart> {
        chart::of_allowances(self.fleet)
    }

    fn exceeded_allowances(&self) -> usize {
        self.allowance_charts().iter().filter(|chart| chart.is_exceeded()).count()
    }

    /// Says how many of `all` rows the page leaves out.
    fn more(&self, all: &usize) -> Option<String> {
        (*all > ROWS).then(|| format!("And {} more, in report.json.", self.count(&((all - ROWS) as u64))))
    }

    /// Says so if a group's sum is for a part of its tokens only.
    fn part(&self, sum: &Covered, group: &BreakdownRow) -> Option<String> {
        (sum.amount.is_some() && sum.tokens < group.totals.total).then(|| share(&sum.tokens, &group.totals.total))
    }

    fn has_generated_key(&self) -> bool {
        self.fleet.signer.kind == KeyKind::Generated
    }

    /// The latest months in order; the rest with the largest first.
    fn ordered<'a>(&self, by: &str, rows: &'a Breakdown) -> Vec<(&'a String, &'a BreakdownRow)> {
        let mut rows = Vec::from_iter(rows);
        if by == "month" {
            return rows.split_off(rows.len().saturating_sub(ROWS));
        }
        rows.sort_by_key(|(_, group)| Reverse(group.totals.total));
        rows.truncate(ROWS);
        rows
    }

    /// The length of a row's bar, in percent of the table's longest.
    fn bar(&self, group: &BreakdownRow, longest: &u64) -> String {
        format!("{:.1}", group.totals.total as f64 * 100.0 / (*longest).max(1) as f64)
    }

    fn longest(&self, rows: &Breakdown) -> u64 {
        rows.values().map(|group| group.totals.total).max().unwrap_or(0)
    }

    /// Of all tokens.
    fn share(&self, tokens: &u64) -> String {
        share(tokens, &self.fleet.tokens.totals.total)
    }

    fn count(&self, number: &u64) -> String {
        super::grouped(number)
    }

    fn some(&self, number: &u64, noun: &str) -> String {
        format!("{} {noun}{}", self.count(number), if *number == 1 { "" } else { "s" })
    }

    fn money(&self, amount: &Option<f64>) -> String {
        amount.map(super::money).unwrap_or_default()
    }

    fn estimate(&self, figure: &Option<f64>, unit: &str) -> String {
        match figure.map(rough) {
            None => "not declared".to_owned(),
            Some(figure) if figure >= 1e3 => format!("{} k{unit}", figure / 1e3),
            Some(figure) => format!("{figure} {unit}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::event::Signer;
    use crate::evidence::fleet::{AllowanceUse, LedgerSummary, Omitted, Period};

    fn page_with(spent: f64, open: usize) -> String {
        let signer = Signer { kind: KeyKind::Provided, public_key: "key".into() };
        let mut fleet = Fleet::new(Period { since: None, until: None }, vec!["key".into()], signer);
        let allowance = |number| AllowanceUse {
            name: format!("<i>{number}"),
            period: "2026-12".into(),
            unit: "EUR".into(),
            cap: 10.0,
            days: [("2026-12-02".parse().unwrap(), if number == 99 { spent } else { 1.0 })].into(),
        };
        fleet.runs.total = 1;
        fleet.ledger = Some(LedgerSummary {
            archive: "<i>".into(),
            entries: 2,
            tip: "<i>".into(),
            continues: None,
            allowances: (0..100).map(allowance).collect(),
            open: (0..open).map(|_| Omitted::new("<i>".as_ref(), "<i>")).collect(),
            acts: vec!["<i>".into()],
        });
        FleetPage { fleet: &fleet }.render().unwrap()
    }

    #[test]
    fn a_ledger_is_shown_as_text_within_bounds_and_its_troubles_reach_the_headline() {
        assert!(page_with(10.0, 0).contains("<h1>1 run verified</h1>"));
        for (page, trouble) in [(page_with(12.0, 0), "with 12.00 of 10.00"), (page_with(1.0, 25), "And 5 more that")] {
            assert!(page.contains("with exceptions</h1>") && page.contains(trouble) && !page.contains("<i>"));
            assert_eq!(page.matches("<svg").count(), ROWS);
        }
    }
}
