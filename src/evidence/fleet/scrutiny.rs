//! Whom an export trusts and what it demands, and what that makes of one bundle.

use std::path::Path;

use chrono::{DateTime, Utc};

use super::reading::{ReadError, Reading, split};
use super::run::CountedRun;
use super::{Fleet, Period};
use crate::evidence::event::{KeyKind, Layer, SessionStarted, Signer};
use crate::evidence::report::Report;
use crate::evidence::report::exceptions::Exception;
use crate::evidence::signing::{IdentityTrust, ProvenIdentity, PublicKey, Signers};
use crate::evidence::verify::{Unverified, checked, checked_as, checked_by, is_signed_as};

pub struct Scrutiny {
    pub period: Period,
    /// With `signers`, theirs.
    pub keys: Vec<PublicKey>,
    pub signers: Option<Signers>,
    /// A bundle that it signed needs no trusted key.
    pub identity: Option<IdentityTrust>,
    /// If there are any, each run must have had a policy that one of them signed.
    pub organisation_keys: Vec<PublicKey>,
    /// Who signs the new report.
    pub exporter: Signer,
}

impl Scrutiny {
    pub fn new_fleet(&self) -> Fleet {
        let keys = self.keys.iter().map(|key| key.line().to_owned()).collect();
        let mut fleet = Fleet::new(self.period, keys, self.exporter.clone());
        fleet.trusted_identity = self.identity.as_ref().map(|trust| trust.terms.clone());
        fleet
    }

    /// Whether a key that has signed may speak for the repository then. Gives its team, if it has one.
    pub fn admits(&self, key: &str, repository: Option<&str>, at: DateTime<Utc>) -> Result<Option<&str>, String> {
        match &self.signers {
            Some(signers) => signers.admits(key, repository, at).map(|signer| signer.team.as_deref()),
            None if self.keys.iter().any(|trusted| trusted.line() == key) => Ok(None),
            None => Err(format!("the key {key} is no trusted signer's; give it with --key or --signers")),
        }
    }

    /// `also` is a further check of the verified report and journal.
    pub fn read(&self, dir: &Path, also: impl Fn(&Report, &[u8]) -> Result<(), String>) -> Result<Reading, ReadError> {
        let (report, journal, proven) = match self.verify(dir) {
            Err(Unverified::NeedsNewer(unfamiliar)) => return Ok(Reading::NeedsNewer(unfamiliar)),
            Err(Unverified::Broken(problem)) => return Err(problem.into()),
            Ok(verified) => verified,
        };
        also(&report, &journal)?;
        // The certificate is that of the last run's job.
        let events = report.chain.events;
        let count = |report: Report| {
            let proven = proven.as_ref().filter(|_| report.chain.events == events);
            self.count(report, proven)
        };
        if !report.earlier_runs.is_empty() {
            return Ok(split(&journal, count)?);
        }
        Ok(Reading::Sound(report.chain.clone(), count(report).into_iter().collect()))
    }

    fn verify(&self, dir: &Path) -> Result<(Report, Vec<u8>, Option<ProvenIdentity>), Unverified> {
        let unproven = match self.identity.as_ref().map(|trust| (trust, checked_as(dir, trust))) {
            // No key outweighs a trusted certificate that contradicts the run.
            Some((trust, Err(Unverified::Broken(problem)))) if !self.keys.is_empty() && !is_signed_as(dir, trust) => {
                Some(problem)
            }
            Some((_, verdict)) => return verdict,
            None => None,
        };
        let by_key = self.signers.as_ref().map_or_else(|| checked(dir, &self.keys), |signers| checked_by(dir, signers));
        by_key.map(|(report, journal)| (report, journal, None)).map_err(|error| match (error, unproven) {
            (Unverified::Broken(problem), Some(first)) => Unverified::Broken(format!("{first}; by key: {problem}")),
            (error, _) => error,
        })
    }

    /// `report` covers one run.
    pub(super) fn count(&self, report: Report, proven: Option<&ProvenIdentity>) -> Option<CountedRun> {
        let (started, at) = report.run.as_ref().zip(report.started)?;
        let of_signer = self.admits(&started.signer.public_key, started.repository(), at).ok().flatten();
        let of_allowance = started.ledger.iter().flat_map(|place| &place.allowances).next().map(String::as_str);
        let (team, ledger_entry) =
            (of_signer.or(of_allowance).map(str::to_owned), started.ledger.as_ref().map(|it| it.entry));
        let lacks_policy = self.lacks_policy(started);
        // The run's own report cannot know whether a keyless signature stands in for such a key.
        let has_generated_key = started.signer.kind == KeyKind::Generated;
        let proven_identity = proven.map(|proven| proven.identity.clone());
        let mut run = CountedRun { team, ledger_entry, proven_identity, ..CountedRun::of(report)? };
        if proven.is_some() {
            run.exceptions.retain(|exception| *exception != Exception::GeneratedKey);
        } else if has_generated_key && !run.exceptions.contains(&Exception::GeneratedKey) {
            run.exceptions.push(Exception::GeneratedKey);
        }
        if lacks_policy {
            run.exceptions.insert(0, Exception::WithoutOrganisationPolicy);
        }
        Some(run)
    }

    /// A run that never had a provider, such as a rewind, could send nothing and needs none.
    fn lacks_policy(&self, started: &SessionStarted) -> bool {
        let used = started.sources.iter().filter(|source| source.layer == Layer::Organisation);
        let is_demanded = |key: &str| self.organisation_keys.iter().any(|demanded| demanded.line() == key);
        let has_it = used.filter_map(|source| source.key.as_deref()).any(is_demanded);
        !self.organisation_keys.is_empty() && started.provider.is_some() && !has_it
    }
}
