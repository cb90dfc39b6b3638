//! The in-toto statement about a fleet report. It follows from `report.json` and the digests of the files.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::attestation::{STATEMENT_TYPE, StoredStatement};
use super::layout::{ATTESTATION, EvidenceFiles, REPORT, SIGNATURE, SUMS, TIMESTAMP};
use crate::evidence::signing::sha256;

/// The version follows it.
const PREDICATE_TYPE: &str = "urn:counterfoil:attestation:fleet:v";
const PREDICATE_VERSION: u32 = 1;

/// The few facts of a fleet's `report.json` that are attested. The rest, which may be large, is not kept.
#[derive(Deserialize)]
pub struct FleetFacts {
    #[serde(default)]
    period: Value,
    #[serde(default)]
    exported: Value,
    pub runs: Total,
    tokens: Total,
    pub failed: Vec<IgnoredAny>,
    pub ledger: Option<LedgerTip>,
}

#[derive(Deserialize)]
pub struct Total {
    pub total: u64,
}

#[derive(Deserialize)]
pub struct LedgerTip {
    pub entries: u64,
    /// The digest of the last of them.
    pub tip: String,
}

impl FleetFacts {
    pub fn read(report: impl Read) -> Result<Self, String> {
        serde_json::from_reader(report).map_err(|error| format!("{REPORT} is not a fleet report: {error}"))
    }

    /// `digests` are by the names of the files.
    pub fn statement(&self, digests: &BTreeMap<String, String>) -> Value {
        let subjects = digests.iter().map(|(name, digest)| json!({"name": name, "digest": {"sha256": digest}}));
        json!({
            "_type": STATEMENT_TYPE,
            "subject": Vec::from_iter(subjects),
            "predicateType": format!("{PREDICATE_TYPE}{PREDICATE_VERSION}"),
            "predicate": {
                "period": self.period,
                "exported": self.exported,
                "runs": self.runs.total,
                "tokens": self.tokens.total,
                "failed": self.failed.len(),
                "ledger": self.ledger.as_ref().map(|ledger| json!({"entries": ledger.entries, "tip": ledger.tip})),
            },
        })
    }

    pub fn check(&self, stored: &StoredStatement, files: &EvidenceFiles) -> Result<String, String> {
        let subjects =
            files.iter().filter(|(name, _)| ![ATTESTATION, TIMESTAMP, SUMS, SIGNATURE].contains(&name.as_str()));
        let computed = self.statement(&subjects.map(|(name, bytes)| (name.clone(), sha256(bytes))).collect());
        let is_later = stored.version_of(PREDICATE_TYPE).is_some_and(|version| version > PREDICATE_VERSION);
        match stored.first_difference(&computed, is_later) {
            Some(part) => Err(format!("{ATTESTATION}: its {part} does not follow from the report and the files")),
            None if is_later => Ok(format!("{ATTESTATION} is for these files; its predicate was not compared")),
            None => Ok(format!("{ATTESTATION} follows from the report")),
        }
    }
}
