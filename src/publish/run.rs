//! What a bundle offers for publishing, once every check holds.

use std::path::Path;

use super::job::ForgeJob;
use super::{PublishError, Result};
use crate::evidence::findings::{FINDINGS, Finding};
use crate::evidence::signing::{PublicKey, Signers};
use crate::evidence::{self, ANSWER, PATCH, Report};
use crate::outcome::Reason;

pub struct VerifiedRun {
    pub report: Report,
    pub answer: Option<String>,
    /// `None` if the run was not asked for any.
    pub findings: Option<Vec<Finding>>,
    pub patch: Option<Vec<u8>>,
}

impl VerifiedRun {
    pub fn open(bundle: &Path, keys: &[PublicKey], signers: Option<&Signers>) -> Result<Self> {
        let (report, files) = evidence::checked_with(bundle, keys, signers, [ANSWER, FINDINGS, PATCH])?;
        // Without this, whoever deletes the findings on the way would turn a review clean.
        let [answer, findings, patch] = files.map(|file| {
            file.transpose().map_err(|name| PublishError::Refused(format!("the run signed {name}, which is missing")))
        });
        let findings = findings?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        Ok(Self {
            report,
            answer: answer?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
            findings: findings.map_err(|error| PublishError::Failed(format!("cannot read {FINDINGS}: {error}")))?,
            patch: patch?,
        })
    }

    pub fn is_complete(&self) -> bool {
        self.report.outcome.reason == Some(Reason::Completed)
    }

    /// The commit that the run started at, if the run belongs to this job's repository and commit.
    pub(super) fn commit_for(&self, job: &ForgeJob) -> Result<&str> {
        let refused = |why: String| Err(PublishError::Refused(why));
        if self.report.exceptions.replayed {
            return refused("the run played a recording, and called no model".to_owned());
        }
        let ours = format!("{}/{}", job.server, job.repository);
        for run in self.report.runs() {
            let place = run.identity.get("server").zip(run.repository());
            let theirs = place.map(|(server, repository)| format!("{}/{repository}", server.trim_end_matches('/')));
            if !theirs.as_ref().is_some_and(|theirs| theirs.eq_ignore_ascii_case(&ours)) {
                let theirs = theirs.unwrap_or_else(|| "no CI job".to_owned());
                return refused(format!("the run belongs to {theirs}, and this job to {ours}"));
            }
        }
        match self.report.run.as_ref().and_then(|run| run.base_commit.as_deref()) {
            Some(commit) if job.is_about(commit) => Ok(commit),
            Some(commit) => refused(format!("the run started at {commit}, which is not this job's commit")),
            None => refused("the run recorded no commit; check the repository out before it".to_owned()),
        }
    }
}
