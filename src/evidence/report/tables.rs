//! The report as CSV files.

use std::io;

use chrono::SecondsFormat;

use super::model::Report;
use crate::evidence::event::label;

pub struct Table {
    pub name: &'static str,
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const N: usize>(
        name: &'static str,
        header: &'static [&'static str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        Self { name, header, rows: rows.into_iter().map(|row| row.map(inert_cell).into()).collect() }
    }

    pub fn to_csv(&self) -> io::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.header)?;
        for row in &self.rows {
            writer.write_record(row)?;
        }
        writer.into_inner().map_err(csv::IntoInnerError::into_error)
    }
}

pub fn of(report: &Report) -> [Table; 3] {
    let session = || report.chain.session.clone();
    let figure = |amount: Option<f64>| amount.map(|amount| amount.to_string()).unwrap_or_default();
    let tokens = report.tokens.by_model.iter().map(|row| {
        let totals = row.totals;
        [
            session(),
            row.provider.clone(),
            row.model.clone(),
            label(&row.purpose),
            totals.input.to_string(),
            totals.output.to_string(),
            totals.cached.to_string(),
            totals.total.to_string(),
            totals.estimated.to_string(),
            totals.charged.to_string(),
            totals.cache_write.to_string(),
            figure(row.cost),
            row.currency.clone().unwrap_or_default(),
            figure(row.wh),
            figure(row.gco2e),
        ]
    });
    let memory = report.memory.operations.iter().map(|row| {
        let ts = row.ts.to_rfc3339_opts(SecondsFormat::Millis, true);
        [session(), row.seq.to_string(), ts, row.operation.to_owned(), label(&row.entry.scope), row.entry.id.clone()]
    });
    let actions = report.actions.iter().map(|action| {
        [
            session(),
            action.seq.to_string(),
            action.ts.to_rfc3339_opts(SecondsFormat::Millis, true),
            action.call_id.clone(),
            action.tool.clone(),
            label(&action.decision),
            action.rule.clone().unwrap_or_default(),
            label(&action.status),
            action.exit_code.map(|code| code.to_string()).unwrap_or_default(),
            action.duration_ms.map(|ms| ms.to_string()).unwrap_or_default(),
        ]
    });
    [
        Table::new(
            "tokens.csv",
            &[
                "session",
                "provider",
                "model",
                "purpose",
                "input",
                "output",
                "cached",
                "total",
                "estimated",
                "charged",
                "cache_write",
                "cost",
                "currency",
                "wh",
                "gco2e",
            ],
            tokens,
        ),
        Table::new(
            "actions.csv",
            &["session", "seq", "ts", "call_id", "tool", "decision", "rule", "status", "exit_code", "duration_ms"],
            actions,
        ),
        Table::new("memory.csv", &["session", "seq", "ts", "operation", "scope", "id"], memory),
    ]
}

/// Puts an apostrophe wherever a spreadsheet could see a formula start. That includes after `;`, a tab or a line
/// break, where one with another separator starts a new cell.
pub fn inert_cell(text: String) -> String {
    if text.parse::<i64>().is_ok() {
        return text;
    }
    let (mut cell, mut at_start) = (String::with_capacity(text.len()), true);
    for character in text.chars() {
        if at_start && matches!(character, '=' | '+' | '-' | '@') {
            cell.push('\'');
        }
        cell.push(character);
        at_start = matches!(character, ';' | '\t' | '\r' | '\n')
            || at_start && (character.is_whitespace() || character.is_control() || character == '"');
    }
    cell
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_cell_starts_a_formula() {
        for (text, cell) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", " '@SUM(A1)"),
            ("a;=1", "a;'=1"),
            ("\t-1+1", "\t'-1+1"),
            ("-9", "-9"),
            ("gpt-oss", "gpt-oss"),
        ] {
            assert_eq!(super::inert_cell(text.to_owned()), cell);
        }
    }
}
