//! One signed report over many bundles, or over this machine's sessions.

mod breakdown;
mod cells;
mod chart;
mod estimates;
mod find;
mod gather;
mod ledger_summary;
mod page;
mod reading;
mod routes;
mod run;
mod run_list;
mod scrutiny;
mod sums;
mod tables;
pub mod terminal;
mod write;

use std::io;
use std::path::{Path, PathBuf};

use chrono::NaiveDate;
use schemars::JsonSchema;
use serde::Serialize;

use crate::evidence::report::wording::grouped;
pub use gather::{Progress, bundles, cores, gather, sessions};
pub use ledger_summary::{AllowanceUse, LedgerSummary};
pub use scrutiny::Scrutiny;
pub use sums::Fleet;
pub use write::{check_vacant, write};

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error("{0} already exists, and a report is never overwritten; move it away, or give --out another folder")]
    Exists(PathBuf),
    #[error("cannot search {path}: {cause}; give --from a folder that holds bundles")]
    Search { path: PathBuf, cause: io::Error },
    #[error("{0} holds no bundle; unpack any archives there, or give --from another folder")]
    Empty(PathBuf),
    #[error("cannot write the report at {path}: {cause}; check the path, its permissions and the free space")]
    Write { path: PathBuf, cause: io::Error },
}

/// To the cent, or to four places below one unit.
fn money(amount: f64) -> String {
    if amount < 1.0 {
        return format!("{amount:.4}");
    }
    let cents = (amount * 100.0).round() as u64;
    format!("{}.{:02}", grouped(&(cents / 100)), cents % 100)
}

/// Days in UTC. Both ends are included.
#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub struct Period {
    pub since: Option<NaiveDate>,
    pub until: Option<NaiveDate>,
}

impl Period {
    pub fn holds(&self, day: NaiveDate) -> bool {
        self.since.is_none_or(|since| since <= day) && self.until.is_none_or(|until| day <= until)
    }
}

/// Something that is no part of the sums. Its strings may quote a hostile bundle.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Omitted {
    pub path: String,
    pub cause: String,
}

impl Omitted {
    pub fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.display().to_string(), cause: cause.to_string().chars().take(1000).collect() }
    }
}
