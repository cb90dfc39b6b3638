//! What an entry records.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Amounts, Caps};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Reserve(Reservation),
    Settle(Settlement),
    Release(Release),
    Erase(Erasure),
}

/// A run is about to start, and may spend `grant`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reservation {
    pub run: String,
    /// As the job's environment claims.
    pub repository: Option<String>,
    pub grant: Amounts,
    /// Of the run's prices, if they share one.
    pub currency: Option<String>,
    pub allowances: Vec<Cover>,
}

/// An allowance that covers a run, as it stood then.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cover {
    pub name: String,
    /// Such as `2030-01` or `2030-01-31`.
    pub period: String,
    pub caps: Caps,
}

/// A run has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settlement {
    /// The number of its reservation.
    pub reservation: u64,
    /// The head of its journal.
    pub head: String,
    pub used: Amounts,
    /// Those of its reservation.
    pub accounts: Vec<String>,
    /// The size of each archived file beside `evidence/`, so that one cannot be erased without a record.
    pub attachments: BTreeMap<String, u64>,
}

/// An operator frees what a run that never settled still holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub reservation: u64,
    pub by: String,
    pub reason: String,
}

/// An operator erases content beside the `evidence/` of these runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Erasure {
    pub runs: Vec<String>,
    /// Those of them that keep their transcripts, with some lines erased.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_part: Vec<String>,
    pub by: String,
    /// It never names the person whose data was erased.
    pub reason: String,
}

impl Cover {
    /// Its name in the standing.
    pub fn account(&self) -> String {
        format!("{}/{}", self.period, self.name)
    }
}

impl Reservation {
    pub fn accounts(&self) -> Vec<String> {
        self.allowances.iter().map(Cover::account).collect()
    }
}
