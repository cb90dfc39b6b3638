//! Whether the key that signed a bundle may speak for its repositories and its dates.

use chrono::{DateTime, Utc};

use super::verification::CheckResult;
use crate::evidence::report::Report;
use crate::evidence::signing::{PublicKey, Signers};

/// `key` is the one that the signature was checked with.
pub(super) fn check(
    signers: &Signers,
    key: &PublicKey,
    report: &Report,
    time_attested: Option<DateTime<Utc>>,
) -> CheckResult {
    let (last, times) = report.run.as_ref().zip(report.run_times.last()).ok_or("the journal records no run")?;
    if last.signer.public_key != key.line() {
        return Err(format!("the journal names the key {}, but {} signed it", last.signer.public_key, key.line()));
    }
    let signer = signers.admits(key.line(), last.repository(), *times.end())?;
    for (run, its_times) in report.runs().zip(&report.run_times) {
        for at in [its_times.start(), its_times.end()] {
            signers.admits(&run.signer.public_key, run.repository(), *at)?;
        }
        // Nothing but the last key vouches for an earlier run, whichever key that run names.
        signers.admits(key.line(), run.repository(), *times.end())?;
    }
    // The journal's dates are the signer's own word, which a retired key can still give.
    if let Some(at) = time_attested {
        signers.admits(key.line(), last.repository(), at).map_err(|why| format!("by its timestamp, {why}"))?;
    }
    let subject = last.repository().unwrap_or("any repository");
    Ok(format!("the key of `{}` may sign for {subject} on the run's dates", signer.name))
}
