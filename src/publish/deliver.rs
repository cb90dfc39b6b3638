//! The steps of each form of delivery.

use std::time::Duration;

use super::diff::Diff;
use super::forge::{Comment, Draft, Forge, Request};
use super::job::{ForgeJob, TOKEN_VARIABLE};
use super::proposal::Proposal;
use super::review::{Earlier, Numbering, Review};
use super::run::VerifiedRun;
use super::{PublishError, Result, messages};
use crate::evidence::event::label;
use crate::host::Host;

const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15)];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Form {
    /// One comment, which later runs update
    Comment,
    /// That comment, and the findings on their lines
    Review,
    /// A draft pull or merge request from the patch
    PullRequest,
}

pub struct Delivery<'a> {
    pub form: Form,
    /// Tells this job's comment and branches from those of other jobs.
    pub name: &'a str,
    pub title: &'a str,
    pub number: Option<u64>,
    /// A run that did not complete is reported as such, and not refused.
    pub reports_stops: bool,
    pub is_dry_run: bool,
    /// Gets a line for the log.
    pub tell: &'a dyn Fn(&str),
}

impl Delivery<'_> {
    fn done(&self, last_line: &str) -> Result<()> {
        (self.tell)(last_line);
        Ok(())
    }
}

pub async fn deliver(run: &VerifiedRun, delivery: &Delivery<'_>, host: &Host) -> Result<()> {
    let job = &ForgeJob::of(host, delivery.number)?;
    let commit = run.commit_for(job)?;
    if !run.is_complete() && !delivery.reports_stops {
        let ending = run.report.outcome.reason.map_or("without a record".to_owned(), |it| format!("as {}", label(&it)));
        return Err(PublishError::Refused(format!("the run ended {ending}; give --stopped to report that")));
    }
    let Some(token) = host.environment.secret(TOKEN_VARIABLE) else {
        if !delivery.is_dry_run {
            return Err(PublishError::Failed(format!("{TOKEN_VARIABLE} is not set; give this job the forge's token")));
        }
        if matches!(delivery.form, Form::PullRequest)
            && run.is_complete()
            && let Some(patch) = patch_of(run)?
        {
            Proposal::checked_base(&run.report, patch)?;
        }
        let no_diff = Diff::new();
        let summary = messages::summary(delivery.name, run, listed(run, &no_diff).as_ref(), job);
        (delivery.tell)(&format!("Without {TOKEN_VARIABLE}, the forge was not asked. The text would be:\n{summary}"));
        return Ok(());
    };
    let steps = Steps { run, delivery, job, commit, host, forge: Forge::new(job, token, host, delivery.tell)? };
    for pause in PAUSES {
        match steps.attempt().await {
            Err(PublishError::Transient(cause)) => (delivery.tell)(&format!("Trying again: {cause}")),
            outcome => return outcome,
        }
        tokio::time::sleep(pause).await;
    }
    steps.attempt().await
}

/// None if the run changed nothing.
fn patch_of(run: &VerifiedRun) -> Result<Option<&[u8]>> {
    match (&run.patch, &run.report.changes) {
        (None, Some(_)) => Err(PublishError::Refused("the run's patch is withheld; its report says why".to_owned())),
        (patch, _) => Ok(patch.as_deref()),
    }
}

/// The findings of a complete run, all in the summary.
fn listed<'a>(run: &'a VerifiedRun, no_diff: &'a Diff) -> Option<Review<'a>> {
    let findings = run.findings.as_deref().filter(|_| run.is_complete())?;
    Some(Review::plan(findings, no_diff, Numbering::Head, |_| Earlier::Nothing))
}

struct Steps<'a> {
    run: &'a VerifiedRun,
    delivery: &'a Delivery<'a>,
    job: &'a ForgeJob,
    /// Where the run started.
    commit: &'a str,
    host: &'a Host,
    forge: Forge<'a>,
}

impl Steps<'_> {
    async fn attempt(&self) -> Result<()> {
        let request = match self.job.number {
            Some(number) => Some(self.unmoved(self.forge.request(number).await?)?),
            None => None,
        };
        match (self.delivery.form, request) {
            (Form::PullRequest, request) if self.run.is_complete() => self.propose(request).await,
            (Form::PullRequest, None) => self.delivery.done("The run stopped, so there is nothing to propose."),
            (_, Some(request)) => self.comment(&request).await,
            (_, None) => {
                Err(PublishError::Failed("this job has no pull or merge request; name one with --number".into()))
            }
        }
    }

    fn unmoved(&self, request: Request) -> Result<Request> {
        let expected = self.job.head.as_deref().unwrap_or(self.commit);
        if request.head == expected {
            return Ok(request);
        }
        let Request { number, head, .. } = request;
        Err(PublishError::Refused(format!("the head of request {number} has moved from {expected} to {head}")))
    }

    async fn comment(&self, request: &Request) -> Result<()> {
        let (Self { run, delivery, job, forge, .. }, mut diff) = (self, Diff::new());
        let author = forge.own_account().await?;
        let ours = |comments: Vec<Comment>| comments.into_iter().filter(|comment| author.wrote(comment));
        let review = match run.findings.as_deref().filter(|_| delivery.form == Form::Review && run.is_complete()) {
            Some(findings @ [_, ..]) => {
                diff = forge.diff(request).await?;
                let posted: Vec<_> = ours(forge.inline_comments(request).await?).map(|comment| comment.body).collect();
                let numbering = if request.head == self.commit { Numbering::Head } else { Numbering::Merge };
                Some(Review::plan(findings, &diff, numbering, |finding| messages::said_earlier(finding, &posted)))
            }
            _ => listed(run, &diff),
        };
        if let Some(Review { inline, .. }) = review.as_ref().filter(|review| !review.inline.is_empty()) {
            let comments: Vec<_> = inline.iter().map(|it| (it, messages::inline_comment(it, job.kind))).collect();
            for (inline, body) in comments.iter().filter(|_| delivery.is_dry_run) {
                (delivery.tell)(&format!("Would comment on {}:{}:\n{body}", inline.finding.path, inline.first));
            }
            if !delivery.is_dry_run {
                forge.post_review(request, &messages::footer(&run.report, job), &comments).await?;
                (delivery.tell)(&format!("Comments posted on lines: {}", comments.len()));
            }
        }
        let (body, mark) =
            (messages::summary(delivery.name, run, review.as_ref(), job), messages::summary_mark(delivery.name));
        let earlier = ours(forge.comments(request).await?).find(|comment| comment.body.starts_with(&mark));
        if delivery.is_dry_run {
            return delivery.done(&format!("Would comment on request {}:\n{body}", request.number));
        }
        if earlier.as_ref().is_none_or(|earlier| earlier.body != body) {
            forge.put_comment(request, earlier.map(|earlier| earlier.id), &body).await?;
        }
        delivery.done(&format!("The comment on request {} is up to date.", request.number))
    }

    async fn propose(&self, request: Option<Request>) -> Result<()> {
        let Self { run, delivery, job, forge, host, .. } = self;
        let Some(patch) = patch_of(run)? else {
            return delivery.done("The run changed nothing, so there is nothing to propose.");
        };
        if request.as_ref().is_some_and(|request| request.is_from_fork) {
            let why = "the request's branch is in a fork, where this job cannot propose a change; use --as review";
            return Err(PublishError::Refused(why.to_owned()));
        }
        let target = request.map(|request| request.branch).or(job.branch.clone());
        let target =
            target.ok_or_else(|| PublishError::Failed("this job has no branch to propose a change to".into()))?;
        let branch = format!("counterfoil/{}-{}", delivery.name, messages::run_id(&run.report));
        if let Some(address) = forge.find_draft(&branch, &target).await? {
            return delivery.done(&format!("The change is proposed already: {address}"));
        }
        let proposal = Proposal::prepare(&forge.remote(), &target, &run.report, patch, delivery.title, host)?;
        let no_diff = Diff::new();
        let body = messages::summary(delivery.name, run, listed(run, &no_diff).as_ref(), job);
        if delivery.is_dry_run {
            return delivery.done(&format!("Would push {} as {branch}, and propose it:\n{body}", proposal.commit));
        }
        proposal.push(&branch)?;
        let address =
            forge.open_draft(&Draft { branch: &branch, target: &target, title: delivery.title, body: &body }).await?;
        delivery.done(&format!("Proposed {}: {address}", proposal.commit))
    }
}
