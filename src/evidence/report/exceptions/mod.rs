//! What an auditor should know before the figures, in words.
//!
//! A new exception needs a field of `Exceptions`, its value in `Tally::finish`, and a variant and a row in `table.rs`.

mod table;

pub use table::Exception;

use self::table::{InReport, InSummary, ROWS, Row, Severity};
use super::model::{Exceptions, Report};
use super::wording::{grouped, paths_of};

/// An exception as it is shown.
pub struct ExceptionText {
    pub headline: String,
    pub detail: String,
    /// One of counterfoil's promises did not hold.
    pub is_grave: bool,
}

impl Exception {
    pub fn all_in(found: &Exceptions) -> Vec<Self> {
        applying(found).map(|row| row.exception).collect()
    }

    /// Its words in a fleet report that has so many `estimated` tokens, and so many in `open` reservations.
    pub fn in_fleet(self, estimated: u64, open: u64) -> Option<ExceptionText> {
        if self == Self::WithoutOrganisationPolicy {
            let headline = "The organisation's policy was not in force".to_owned();
            let detail = "There was none, or it was signed by another key than this report demanded.".to_owned();
            return Some(ExceptionText { headline, detail, is_grave: true });
        }
        let row = ROWS.iter().find(|row| row.exception == self)?;
        let (fact, meaning) = row.in_fleet;
        let meaning = meaning.replace("{estimated}", &grouped(&estimated)).replace("{open}", &grouped(&open));
        Some(row.text(fact.to_owned(), meaning))
    }
}

/// The exceptions as a run's report lists them.
pub fn in_report(report: &Report) -> Vec<ExceptionText> {
    applying(&report.exceptions).filter_map(|row| row.worded_for(report)).collect()
}

/// The changes that a reviewer should see first, each with its paths.
pub fn changes_to_review(report: &Report) -> Vec<ExceptionText> {
    let changes = applying(&report.exceptions).filter(|row| matches!(row.in_report, InReport::Paths(..)));
    changes.filter_map(|row| row.worded_for(report)).collect()
}

/// The other exceptions, a line each, for a CI summary. They hold no text from outside.
pub fn summary_lines(report: &Report) -> Vec<String> {
    let line = |row: &Row| match row.in_summary {
        InSummary::Fact { place, text } => Some((place, text.to_owned())),
        InSummary::Count { place, text } => Some((place, format!("{text}: {}", (row.count)(&report.exceptions)))),
        InSummary::AmongChanges => None,
    };
    let mut lines: Vec<_> = applying(&report.exceptions).filter_map(line).collect();
    lines.sort();
    lines.into_iter().map(|(_, line)| line).collect()
}

fn applying(found: &Exceptions) -> impl Iterator<Item = &'static Row> {
    ROWS.iter().filter(|row| (row.count)(found) > 0)
}

impl Row {
    fn worded_for(&self, report: &Report) -> Option<ExceptionText> {
        let counted = |what| format!("{what}: {}.", (self.count)(&report.exceptions));
        let (headline, detail) = match self.in_report {
            InReport::Fixed(headline, detail) => (headline.to_owned(), detail.to_owned()),
            InReport::Counted(what, detail) => (counted(what), detail.to_owned()),
            InReport::Paths(concern, what) => (counted(what), paths_of(report, concern)?),
            InReport::Computed(compute) => compute(report)?,
        };
        Some(self.text(headline, detail))
    }

    fn text(&self, headline: String, detail: String) -> ExceptionText {
        ExceptionText { headline, detail, is_grave: self.severity == Severity::Grave }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::event::label;

    #[test]
    fn each_exception_of_the_report_has_one_row() {
        let fields = serde_json::to_value(Exceptions::default()).unwrap();
        let mut fields: Vec<_> = fields.as_object().unwrap().keys().cloned().collect();
        let mut rows: Vec<_> = ROWS.iter().map(|row| label(&row.exception)).collect();
        fields.sort();
        rows.sort();
        assert_eq!(rows, fields);
    }
}
