//! What a merge gate asks of a bundle beyond its being sound.

use super::verification::{Check, CheckName, CheckResult};
use crate::evidence::event::{Layer, SessionStarted};
use crate::evidence::report::Report;
use crate::evidence::signing::timestamp::Authorities;
use crate::evidence::signing::{IdentityTrust, Signers};

/// Digests and ids are in lower-case hex.
#[derive(Debug, Default)]
pub struct Demands {
    pub policy_digests: Vec<String>,
    pub commit: Option<String>,
    pub patch_sha256: Option<String>,
    /// One of them must vouch for a timestamp.
    pub authorities: Option<Authorities>,
    /// They must let the bundle's key sign for its repositories and dates.
    pub signers: Option<Signers>,
    /// It must have signed the bundle, and takes the place of any key.
    pub identity: Option<IdentityTrust>,
}

impl Demands {
    /// A fleet report can meet a demand for a timestamp, and no other.
    pub(super) fn ask_nothing_of_a_run(&self) -> bool {
        let Self { policy_digests, commit, patch_sha256, authorities: _, signers, identity } = self;
        policy_digests.is_empty()
            && commit.is_none()
            && patch_sha256.is_none()
            && signers.is_none()
            && identity.is_none()
    }

    /// `report` is absent if only a newer release understands the journal.
    pub(super) fn check(&self, report: Option<&Report>, signed_patch: Option<&str>) -> Vec<Check> {
        let of_journal = |name, check: fn(&Report, &str) -> CheckResult, demanded: &String| match report {
            Some(report) => Check::new(name, check(report, demanded)),
            None => Check::needing_journal(name),
        };
        let policies = self.policy_digests.iter().map(|digest| of_journal(CheckName::Policy, policy, digest));
        let commit = self.commit.iter().map(|id| of_journal(CheckName::Commit, commit, id));
        let patch =
            self.patch_sha256.iter().map(|digest| Check::new(CheckName::GivenPatch, patch(signed_patch, digest)));
        policies.chain(commit).chain(patch).collect()
    }
}

/// Every run counts, or a session could do its work under a looser policy and be resumed under the demanded one.
fn policy(report: &Report, digest: &str) -> CheckResult {
    let had_it = |run: &SessionStarted| {
        (run.sources.iter())
            .any(|source| matches!(source.layer, Layer::Operator | Layer::Organisation) && source.sha256 == digest)
    };
    if !report.run.as_ref().is_some_and(had_it) {
        Err(format!("the run had no policy {digest}; run.sources in report.json lists those that it had"))
    } else if !report.earlier_runs.iter().all(had_it) {
        Err(format!("an earlier run of the session had no policy {digest}"))
    } else {
        Ok(format!("{digest} was in force"))
    }
}

fn commit(report: &Report, id: &str) -> CheckResult {
    match report.run.as_ref().and_then(|run| run.base_commit.as_deref()) {
        Some(found) if found == id => Ok(format!("the run started at {id}")),
        Some(found) => Err(format!("the run started at {found}, not at {id}")),
        None => Err("the run recorded no commit".to_owned()),
    }
}

fn patch(signed: Option<&str>, digest: &str) -> CheckResult {
    match signed {
        Some(signed) if signed == digest => Ok("the given file is the signed patch".to_owned()),
        Some(signed) => Err(format!("the given file has the digest {digest}, but the signed patch has {signed}")),
        None => Err("the run signed no patch".to_owned()),
    }
}
