//! The statement that the job's identity signs. A public log may see it, so it holds only digests and a public key.

use serde_json::{Value, json};

use super::attestation::STATEMENT_TYPE;
use super::layout::{EvidenceFiles, KEYLESS, SIGNATURE, SUMS};
use crate::evidence::signing::sha256;

const PREDICATE_TYPE: &str = "urn:counterfoil:attestation:evidence:v1";

/// It covers every file that is made before it, so the run's own key cannot change one afterwards.
pub fn statement(files: &EvidenceFiles, public_key: &str) -> Value {
    let covered = files.iter().filter(|(name, _)| ![KEYLESS, SUMS, SIGNATURE].contains(&name.as_str()));
    let subjects = covered.map(|(name, bytes)| json!({"name": name, "digest": {"sha256": sha256(bytes)}}));
    json!({
        "_type": STATEMENT_TYPE,
        "subject": Vec::from_iter(subjects),
        "predicateType": PREDICATE_TYPE,
        "predicate": {"public_key": public_key},
    })
}
