//! What `verify` answers.

use std::ops::Not;

use chrono::{DateTime, Utc};
use serde::{Serialize, Serializer};

use crate::evidence::journal::Chain;
use crate::evidence::report::Report;
use crate::evidence::signing::ProvenIdentity;
use crate::outcome::Reason;

/// Its strings may quote a hostile bundle.
#[derive(Debug, Serialize)]
pub struct Verification {
    pub ok: bool,
    /// Set, like `reason`, only when every check holds, and never for a fleet report.
    #[serde(flatten)]
    pub chain: Option<Chain>,
    /// How the run ended. A failed run has sound evidence too.
    pub reason: Option<Reason>,
    pub summary: Summary,
    pub checks: Vec<Check>,
    /// Set like `chain`.
    #[serde(skip)]
    pub report: Option<Report>,
}

impl Verification {
    /// For a bundle that could not even be opened.
    pub fn unopened(problem: String) -> Self {
        let checks = vec![Check::new(CheckName::Files, Err(problem))];
        Self { ok: false, chain: None, reason: None, summary: Summary::default(), checks, report: None }
    }

    /// Adds a check that needs more than the bundle. It is made only if all others hold.
    pub fn demand<E>(
        &mut self,
        name: CheckName,
        check: impl FnOnce(&Report) -> Result<CheckResult, E>,
    ) -> Result<(), E> {
        let check = match &self.report {
            Some(report) => Check::new(name, check(report)?),
            None if self.summary.needs_newer_version => Check::needing_journal(name),
            None if self.is_of_fleet() => {
                Check::new(name, Err("a fleet report has no patch; give a run's bundle".to_owned()))
            }
            None => Check::new(name, Err("not checked, since another check failed".to_owned())),
        };
        if !check.ok {
            (self.ok, self.chain, self.reason, self.report) = (false, None, None, None);
        }
        self.checks.push(check);
        Ok(())
    }

    pub fn is_of_fleet(&self) -> bool {
        self.checks.iter().any(|check| check.name == CheckName::Fleet)
    }
}

/// Separate answers, each false if its checks were not reached. None is proof unless the signer is trusted.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub intact: bool,
    pub signer_trusted: bool,
    /// Absent unless a trusted identity signed, and the run's claims agree with its certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven_identity: Option<ProvenIdentity>,
    /// The journal reaches the run's end, whatever the outcome.
    pub run_complete: bool,
    pub figures_recomputed: bool,
    /// Null if there was no patch to compare.
    pub patch_matches: Option<bool>,
    /// Null unless an authority that the caller trusts dated the attestation.
    pub time_attested: Option<DateTime<Utc>>,
    /// The state of the answer, the transcript and the timeline; null if they were not reached.
    pub content: Option<AttachmentState>,
    /// No check failed, but only a newer counterfoil can recompute the figures.
    #[serde(skip_serializing_if = "Not::not")]
    pub needs_newer_version: bool,
}

/// Why a bundle's figures cannot be used. The message follows the words "the evidence".
#[derive(Debug, thiserror::Error)]
pub enum Unverified {
    /// With the first check that fails.
    #[error("does not hold: {0}")]
    Broken(String),
    /// With the first thing that this release does not know.
    #[error("is intact, but only a newer counterfoil can recompute its figures: {0}")]
    NeedsNewer(String),
}

/// The state of files beside `evidence/`. They are ordered, so that the worst can stand for several.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachmentState {
    Absent,
    Present,
    Erased,
    Altered,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckName {
    Signer,
    /// The file of signers lets the key sign for the repository, on the run's dates.
    Scope,
    /// The run's repository and commit are those of the keyless signature's certificate.
    Identity,
    Files,
    Journal,
    Figures,
    Attestation,
    Timestamp,
    /// The check of a file beside `evidence/`, by that file's label.
    Attachment(&'static str),
    Policy,
    Commit,
    GivenPatch,
    Applied,
    /// Only a fleet report has this check.
    Fleet,
    /// Fails when something is demanded of a fleet report.
    Demands,
}

impl CheckName {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Signer => "signer",
            Self::Scope => "scope",
            Self::Identity => "identity",
            Self::Files => "files",
            Self::Journal => "journal",
            Self::Figures => "figures",
            Self::Attestation => "attestation",
            Self::Timestamp => "timestamp",
            Self::Attachment(label) => label,
            Self::Policy => "policy",
            Self::Commit => "commit",
            Self::GivenPatch => "given_patch",
            Self::Applied => "applied",
            Self::Fleet => "fleet",
            Self::Demands => "demands",
        }
    }
}

impl Serialize for CheckName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: CheckName,
    pub ok: bool,
    /// The check needs a newer counterfoil. It has not failed, but `ok` is false.
    #[serde(skip_serializing_if = "Not::not")]
    pub skipped: bool,
    pub detail: String,
}

impl Check {
    pub(super) fn needing_journal(name: CheckName) -> Self {
        Self::skipped(name, "only a newer counterfoil can read this from the journal".to_owned())
    }

    pub(super) fn skipped(name: CheckName, detail: String) -> Self {
        Self { name, ok: false, skipped: true, detail }
    }

    pub(super) fn new(name: CheckName, result: CheckResult) -> Self {
        Self { name, ok: result.is_ok(), skipped: false, detail: result.unwrap_or_else(|problem| problem) }
    }
}

/// In words, what a check found to hold, or what it found to be wrong.
pub type CheckResult = Result<String, String>;
