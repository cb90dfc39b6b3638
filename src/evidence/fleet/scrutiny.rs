//! Whom an export trusts and what it demands, and what that makes of one bundle.

use std::path::Path;

use chrono::{DateTime, Utc};

use super::reading::{ReadError, Reading, split};
use super::run::CountedRun;
use super::{Fleet, Period};
use crate::evidence::event::{Layer, SessionStarted, Signer};
use crate::evidence::report::Report;
use crate::evidence::report::exceptions::Exception;
use crate::evidence::signing::{PublicKey, Signers};
use crate::evidence::verify::{Unverified, checked, checked_by};

pub struct Scrutiny {
    pub period: Period,
    /// With `signers`, theirs.
    pub keys: Vec<PublicKey>,
    pub signers: Option<Signers>,
    /// If there are any, each run must have had a policy that one of them signed.
    pub organisation_keys: Vec<PublicKey>,
    /// Who signs the new report.
    pub exporter: Signer,
}

impl Scrutiny {
    pub fn new_fleet(&self) -> Fleet {
        Fleet::new(self.period, self.keys.iter().map(|key| key.line().to_owned()).collect(), self.exporter.clone())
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
        let verified =
            self.signers.as_ref().map_or_else(|| checked(dir, &self.keys), |signers| checked_by(dir, signers));
        let (report, journal) = match verified {
            Err(Unverified::NeedsNewer(unfamiliar)) => return Ok(Reading::NeedsNewer(unfamiliar)),
            Err(Unverified::Broken(problem)) => return Err(problem.into()),
            Ok(verified) => verified,
        };
        also(&report, &journal)?;
        if !report.earlier_runs.is_empty() {
            return Ok(split(&journal, |report| self.count(report))?);
        }
        Ok(Reading::Sound(report.chain.clone(), self.count(report).into_iter().collect()))
    }

    /// `report` covers one run.
    pub(super) fn count(&self, report: Report) -> Option<CountedRun> {
        let (started, at) = report.run.as_ref().zip(report.started)?;
        let of_signer = self.admits(&started.signer.public_key, started.repository(), at).ok().flatten();
        let of_allowance = started.ledger.iter().flat_map(|place| &place.allowances).next().map(String::as_str);
        let (team, ledger_entry) =
            (of_signer.or(of_allowance).map(str::to_owned), started.ledger.as_ref().map(|it| it.entry));
        let lacks_policy = self.lacks_policy(started);
        let mut run = CountedRun { team, ledger_entry, ..CountedRun::of(report)? };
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
