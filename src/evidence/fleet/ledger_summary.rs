//! What a fleet report says of an archive's ledger.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use schemars::JsonSchema;
use serde::Serialize;

use super::Omitted;

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Ledger")]
pub struct LedgerSummary {
    /// The archive's address.
    pub archive: String,
    pub entries: u64,
    /// The digest of the newest entry.
    pub tip: String,
    /// How many entries the previous report had, if this ledger was shown to continue them.
    pub continues: Option<u64>,
    pub allowances: Vec<AllowanceUse>,
    /// Reserved, and never settled.
    pub open: Vec<Omitted>,
    /// Releases and erasures, in words.
    pub acts: Vec<String>,
}

/// One cap of one allowance in one period.
#[derive(Debug, Serialize, JsonSchema)]
pub struct AllowanceUse {
    pub name: String,
    /// A month or a day, such as `2027-01` or `2027-01-04`.
    pub period: String,
    /// `tokens`, a currency or `gCO2e`.
    pub unit: String,
    pub cap: f64,
    /// What was charged on each day.
    pub days: BTreeMap<NaiveDate, f64>,
}
