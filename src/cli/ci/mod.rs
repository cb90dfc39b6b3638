//! `counterfoil ci`: one job, with its inputs from variables and its results in the service's files.

mod files;
mod inputs;
mod request;

use std::cell::RefCell;
use std::path::Path;

use anyhow::Context;

use super::console::Format;
use super::{Host, complain, memory, prompt};
use crate::ci::{JobResult, Notes};
use crate::evidence::ANSWER;
use crate::run::{Finished, Job};

/// The exit code of a job whose run would pass, but for the input `fail-on`.
const FAILED_ON_FINDINGS: i32 = 7;

#[derive(clap::Args)]
pub struct Args {
    service: Service,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Service {
    /// GitHub or Forgejo Actions: step outputs and a summary
    Github,
    /// GitLab: dotenv, metrics and JUnit reports
    Gitlab,
}

pub fn run(Args { service }: Args, host: &Host) -> anyhow::Result<i32> {
    let export = inputs::export(service, host)?;
    let unstarted = |exit_code, error: anyhow::Error| {
        complain(&error);
        JobResult::unstarted(exit_code, super::redacted::masked(&format!("{error:#}")))
    };
    let (result, tolerated) = match (inputs::job(service, &export, host), inputs::tolerated(host)) {
        (Ok(job), Ok(codes)) => {
            (execute(job, service, &export, host).unwrap_or_else(|error| unstarted(1, error)), codes)
        }
        (Err(error), _) | (_, Err(error)) => (unstarted(2, error), Vec::new()),
    };
    match service {
        Service::Github => files::write_github(&result, host)?,
        Service::Gitlab => files::write_gitlab(&result, &export, host)?,
    }
    let exit_code = if tolerated.contains(&result.exit_code) { 0 } else { result.exit_code };
    let Some(why) = result.failed_on.filter(|_| exit_code == 0) else { return Ok(exit_code) };
    complain(&anyhow::anyhow!("the job fails, as {why}"));
    Ok(FAILED_ON_FINDINGS)
}

fn execute(job: Job, service: Service, export: &Path, host: &Host) -> anyhow::Result<JobResult> {
    if service == Service::Gitlab {
        // A job that is killed must not leave the checkout's files as its reports.
        files::clear_gitlab(export, host).with_context(|| format!("cannot clear {}", export.display()))?;
    }
    if let Some(commit) = inputs::memory_commit(&job, host) {
        memory::trust_commit(&job.sources, commit, host, &mut std::io::stderr())
            .context("cannot follow the input `trust-memory`")?;
    }
    let fail_on = inputs::fail_on(host)?;
    let notes = RefCell::new(Notes::default());
    let Finished { ended, answer, findings, severities, patch, sealed, .. } =
        prompt::execute(job, Format::Text, host, &|event| notes.borrow_mut().add(event))?;
    let failed_on = fail_on.and_then(|least| {
        let count = severities.iter().filter(|severity| **severity >= least).count();
        (count > 0).then(|| {
            format!("`fail-on` is {}, and the findings of that severity or worse number {count}", least.name())
        })
    });
    Ok(JobResult {
        findings,
        failed_on,
        reason: ended.reason,
        exit_code: ended.exit_code,
        message: ended.message,
        totals: ended.totals,
        answer_file: sealed.as_ref().filter(|_| answer.is_some()).map(|sealed| sealed.dir.join(ANSWER)),
        answer,
        patch,
        sealed,
        notes: notes.into_inner(),
    })
}
