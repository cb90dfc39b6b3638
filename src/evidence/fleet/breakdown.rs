//! The sums for one repository, team, month, model, policy or day.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::estimates::{Cost, Covered};
use crate::evidence::event::Totals;
use crate::evidence::report::ModelTokens;

pub type Breakdown = BTreeMap<String, BreakdownRow>;

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Group")]
pub struct BreakdownRow {
    /// A run that used two models counts under each.
    pub runs: u64,
    #[serde(flatten)]
    pub totals: Totals,
    pub cost: Cost,
    pub gco2e: Covered,
}

impl BreakdownRow {
    pub(super) fn add_run<'a>(&mut self, usage: impl Iterator<Item = &'a ModelTokens>) {
        self.runs += 1;
        for row in usage {
            self.totals.merge(&row.totals);
            self.cost.add(row);
            self.gco2e.add(row.gco2e, row.totals.total);
        }
    }
}
