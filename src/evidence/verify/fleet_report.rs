//! Checks a fleet report. It holds no journal, so its figures cannot be recomputed from it.

use std::path::Path;

use super::demands::Demands;
use super::inventory::Inventory;
use super::verification::{Check, CheckName, CheckResult, Summary, Verification};
use crate::evidence::bundle::attachments::ATTACHMENTS;
use crate::evidence::bundle::attestation::StoredStatement;
use crate::evidence::bundle::fleet_attestation::{FleetFacts, LedgerTip};
use crate::evidence::bundle::layout::{ATTESTATION, FLEET_KIND, REPORT, has_entry};
use crate::evidence::signing::PublicKey;

/// None if `dir` does not claim to be a fleet report.
pub fn verify_fleet_report(dir: &Path, keys: &[PublicKey], demands: &Demands) -> Option<Verification> {
    verify(&Inventory::read(dir).ok()?, keys, demands)
}

/// Where a sound fleet report left its archive's ledger. `None` if it was made from folders.
pub fn ledger_tip_of(dir: &Path, keys: &[PublicKey]) -> Result<Option<LedgerTip>, String> {
    let report = Inventory::read(dir)?;
    let verification = verify(&report, keys, &Demands::default()).ok_or("it is no fleet report")?;
    if let Some(failed) = verification.checks.into_iter().find(|check| !check.ok) {
        return Err(failed.detail);
    }
    Ok(FleetFacts::read(report.file(REPORT)?)?.ledger)
}

fn verify(report: &Inventory, keys: &[PublicKey], demands: &Demands) -> Option<Verification> {
    report.signed_comment().ok().filter(|comment| comment.split(' ').next() == Some(FLEET_KIND))?;
    let signer = report.signer(keys);
    let files = report.listed_files();
    let facts = report.file(REPORT).and_then(FleetFacts::read);
    let attested = attestation(report, &facts, signer.as_ref().ok().copied());
    let timestamp = report.timestamp(demands.authorities.as_ref());
    let summary = Summary {
        intact: files.is_ok() && attested.is_ok(),
        signer_trusted: signer.is_ok(),
        time_attested: timestamp.as_ref().ok().and_then(|(time, _)| *time).filter(|_| attested.is_ok()),
        ..Summary::default()
    };
    let mut results = vec![
        (CheckName::Signer, signer.map(|key| format!("signed by {}", key.line()))),
        (CheckName::Files, files),
        (CheckName::Attestation, attested),
        (CheckName::Timestamp, timestamp.map(|(_, detail)| detail)),
        (CheckName::Fleet, facts.and_then(|facts| contents(report, &facts))),
    ];
    if !demands.ask_nothing_of_a_run() {
        results.push((
            CheckName::Demands,
            Err("a fleet report meets no demand on a run; give that run's bundle".to_owned()),
        ));
    }
    let checks: Vec<_> = results.into_iter().map(|(name, result)| Check::new(name, result)).collect();
    Some(Verification {
        ok: checks.iter().all(|check| check.ok),
        chain: None,
        reason: None,
        summary,
        checks,
        report: None,
    })
}

fn attestation(report: &Inventory, facts: &Result<FleetFacts, String>, signer: Option<&PublicKey>) -> CheckResult {
    // The first reports had none. Removing one fails the check of the files, since the signed list names it.
    if !report.files.contains_key(ATTESTATION) {
        return Ok(format!("{ATTESTATION} is absent"));
    }
    facts.as_ref().map_err(String::clone)?.check(&StoredStatement::read(&report.files, signer)?, &report.files)
}

fn contents(report: &Inventory, facts: &FleetFacts) -> CheckResult {
    // A job that expects a run's bundle would take these for signed.
    let is_beside = |name: &&str| report.beside.as_ref().is_some_and(|dir| has_entry(dir, name));
    if let Some(name) = ATTACHMENTS.iter().map(|attachment| attachment.name).find(is_beside) {
        return Err(format!("{name} lies beside a fleet report, which does not sign it; move it away"));
    }
    Ok(format!("runs counted: {}; bundles that failed: {}", facts.runs.total, facts.failed.len()))
}
