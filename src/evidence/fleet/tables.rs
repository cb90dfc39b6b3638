//! The fleet's breakdowns as CSV files.

use super::Fleet;
use super::breakdown::BreakdownRow;
use crate::evidence::report::tables::Table;

fn rows(fleet: &Fleet) -> impl Iterator<Item = (&'static str, &String, &BreakdownRow)> {
    fleet.tokens.breakdowns().into_iter().flat_map(|(by, rows)| rows.iter().map(move |(name, row)| (by, name, row)))
}

pub fn tokens(fleet: &Fleet) -> Table {
    let rows = rows(fleet).map(|(by, name, group)| {
        let sum = group.totals;
        let [input, output, cached, total, estimated, runs] =
            [sum.input, sum.output, sum.cached, sum.total, sum.estimated, group.runs].map(|figure| figure.to_string());
        [by.to_owned(), name.clone(), input, output, cached, total, estimated, runs]
    });
    Table::new("tokens.csv", &["by", "name", "input", "output", "cached", "total", "estimated", "runs"], rows)
}

/// A line for each currency of each group, and one for its CO₂e. What is unknown has no line.
pub fn estimates(fleet: &Fleet) -> Table {
    let rows = rows(fleet).flat_map(|(by, name, group)| {
        let costs = group.cost.by_currency.iter().map(|(currency, sum)| (currency.as_str(), sum));
        costs.chain([("gCO2e", &group.gco2e)]).filter_map(move |(unit, sum)| {
            let (covered, total) = (sum.tokens.to_string(), group.totals.total.to_string());
            Some([by.to_owned(), name.clone(), unit.to_owned(), sum.amount?.to_string(), covered, total])
        })
    });
    Table::new("estimates.csv", &["by", "name", "unit", "amount", "covered_tokens", "total_tokens"], rows)
}
