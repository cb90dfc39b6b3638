//! The in-toto statement about a run. It follows from the journal and the bytes of its subjects.

use serde_json::{Value, json};

use super::attachments::ATTACHMENTS;
use super::layout::{ATTESTATION, EvidenceFiles, REPORT, journal_name};
use crate::evidence::event::{SessionStarted, Source};
use crate::evidence::report::Report;
use crate::evidence::signing::{Envelope, PublicKey, SigningKey, sha256};

pub(super) const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
/// The version follows it.
const PREDICATE_TYPE: &str = "urn:counterfoil:attestation:run:v";
/// Statements are compared exactly, so a change to the predicate needs a new version.
const PREDICATE_VERSION: u32 = 1;

pub fn write(report: &Report, files: &EvidenceFiles, key: &SigningKey) -> serde_json::Result<Vec<u8>> {
    signed(&statement(report, files), key)
}

pub fn signed(statement: &Value, key: &SigningKey) -> serde_json::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(&key.attest(&serde_json::to_vec(statement)?))?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// The statement in a bundle, which may say anything until it has been checked.
pub struct StoredStatement(Value);

impl StoredStatement {
    /// `signer` is the trusted key that signed the bundle, if one did.
    pub fn read(files: &EvidenceFiles, signer: Option<&PublicKey>) -> Result<Self, String> {
        let bytes = files.get(ATTESTATION).ok_or_else(|| format!("{ATTESTATION} is missing"))?;
        let envelope: Envelope = serde_json::from_slice(bytes).map_err(|error| format!("{ATTESTATION}: {error}"))?;
        if signer.is_some_and(|key| !envelope.is_signed_by(key)) {
            return Err(format!("{ATTESTATION} is not signed by the bundle's signer"));
        }
        let stored = envelope.statement().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        stored.map(Self).ok_or_else(|| format!("{ATTESTATION} holds no in-toto statement"))
    }

    /// The version of its predicate, if that is later than the one that this release writes.
    pub fn later_version(&self) -> Option<u32> {
        self.version_of(PREDICATE_TYPE).filter(|version| *version > PREDICATE_VERSION)
    }

    pub(super) fn version_of(&self, predicate_type: &str) -> Option<u32> {
        self.0["predicateType"].as_str()?.strip_prefix(predicate_type)?.parse().ok()
    }

    pub(super) fn first_difference(&self, computed: &Value, only_subjects: bool) -> Option<&'static str> {
        let parts = ["_type", "predicateType", "predicate", "subject"];
        parts
            .into_iter()
            .filter(|part| !only_subjects || *part == "subject")
            .find(|part| self.0[part] != computed[part])
    }

    /// The digest that it states for the file `name`.
    pub fn subject(&self, name: &str) -> Option<&str> {
        self.0["subject"].as_array()?.iter().find(|subject| subject["name"] == name)?["digest"]["sha256"].as_str()
    }

    pub fn check(&self, report: &Report, files: &EvidenceFiles) -> Result<String, String> {
        let only_subjects = false;
        match self.first_difference(&statement(report, files), only_subjects) {
            Some(part) => Err(format!("{ATTESTATION}: its {part} does not follow from the journal and the files")),
            None => Ok(format!("{ATTESTATION} follows from the journal")),
        }
    }

    /// All that can be checked when the journal or the predicate is of a newer release.
    pub fn check_subjects(&self, session: &str, files: &EvidenceFiles) -> Result<String, String> {
        let is_stated = |name: &str| files.get(name).is_some_and(|bytes| self.subject(name) == Some(&sha256(bytes)));
        if is_stated(REPORT) && is_stated(&journal_name(session)) {
            Ok(format!("{ATTESTATION} is for this report and this journal; its predicate was not compared"))
        } else {
            Err(format!("{ATTESTATION}: its subject does not follow from the journal and the files"))
        }
    }
}

fn statement(report: &Report, files: &EvidenceFiles) -> Value {
    let journal = journal_name(&report.chain.session);
    let inside = [REPORT, &journal].map(|name| (name, files.get(name).map(|bytes| sha256(bytes))));
    let beside = ATTACHMENTS.iter().map(|file| (file.name, file.digest_in_journal(report).map(str::to_owned)));
    let subjects: Vec<_> = (inside.into_iter().chain(beside))
        .filter_map(|(name, digest)| Some(json!({"name": name, "digest": {"sha256": digest?}})))
        .collect();
    let (chain, totals) = (&report.chain, &report.tokens.totals);
    json!({
        "_type": STATEMENT_TYPE,
        "subject": subjects,
        "predicateType": format!("{PREDICATE_TYPE}{PREDICATE_VERSION}"),
        "predicate": {
            "journal": {"session": chain.session, "events": chain.events, "head": chain.head},
            "run": report.run.as_ref().map(conditions),
            "earlier_runs": report.earlier_runs.iter().map(conditions).collect::<Vec<_>>(),
            "outcome": {"reason": report.outcome.reason, "exit_code": report.outcome.exit_code},
            "tokens": {"input": totals.input, "output": totals.output, "cached": totals.cached, "total": totals.total},
        },
    })
}

fn conditions(run: &SessionStarted) -> Value {
    let policy = |source: &Source| json!({"layer": source.layer, "name": source.name, "sha256": source.sha256});
    let policies: Vec<_> = run.policies().map(policy).collect();
    json!({"commit": run.base_commit, "policies": policies})
}
