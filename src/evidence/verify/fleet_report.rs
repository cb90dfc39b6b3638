//! Checks a fleet report. It holds no journal, so its figures cannot be recomputed from it.

use std::path::Path;

use super::demands::Demands;
use super::inventory::Inventory;
use super::verification::{Check, CheckName, CheckResult, Summary, Verification};
use crate::evidence::bundle::attachments::ATTACHMENTS;
use crate::evidence::bundle::layout::{FLEET_KIND, REPORT, has_entry};
use crate::evidence::signing::PublicKey;

/// None if `dir` does not claim to be a fleet report.
pub fn verify_fleet_report(dir: &Path, keys: &[PublicKey], demands: &Demands) -> Option<Verification> {
    let report = Inventory::read(dir).ok()?;
    report.signed_comment().ok().filter(|comment| comment.split(' ').next() == Some(FLEET_KIND))?;
    let signer = report.signer(keys).map(|key| format!("signed by {}", key.line()));
    let files = report.listed_files();
    let summary = Summary { intact: files.is_ok(), signer_trusted: signer.is_ok(), ..Summary::default() };
    let mut results =
        vec![(CheckName::Signer, signer), (CheckName::Files, files), (CheckName::Fleet, contents(&report))];
    if !demands.is_empty() {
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

fn contents(report: &Inventory) -> CheckResult {
    // A job that expects a run's bundle would take these for signed.
    let is_beside = |name: &&str| report.beside.as_ref().is_some_and(|dir| has_entry(dir, name));
    if let Some(name) = ATTACHMENTS.iter().map(|attachment| attachment.name).find(is_beside) {
        return Err(format!("{name} lies beside a fleet report, which does not sign it; move it away"));
    }
    let stored = report.stored_report()?;
    match (stored["runs"]["total"].as_u64(), stored["failed"].as_array()) {
        (Some(runs), Some(failed)) => Ok(format!("runs counted: {runs}; bundles that failed: {}", failed.len())),
        _ => Err(format!("{REPORT} is not a fleet report")),
    }
}
