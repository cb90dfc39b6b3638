//! Turns `COUNTERFOIL_INPUT_*` variables into the main job's arguments.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Parser;
use serde_json::Value;

use super::{Service, request};
use crate::cli::{Host, prompt};
use crate::config::INPUT_API_KEY_ENV;
use crate::evidence::findings::Severity;
use crate::run::Job;

const PREFIX: &str = "COUNTERFOIL_INPUT_";
/// The inputs that become the flag of the same name.
const FLAGS: &str = "PROMPT PROMPT_FILE PROVIDER MODEL BASE_URL API CONFIG BUDGET MAX_ITERATIONS TIMEOUT CHECK OUTPUT_SCHEMA \
    REPLAY RESUME TIMESTAMP_URL EFFORT MAX_OUTPUT_TOKENS CONTEXT_WINDOW WORKING_WINDOW CONTEXT_FILE";
/// The inputs whose items each become such a flag.
const LISTS: [&str; 4] = ["POLICY", "KEY", "HOSTS", "SERVICES"];

#[derive(Parser)]
struct InputsAsFlags {
    #[command(flatten)]
    args: prompt::Args,
}

fn input<'a>(host: &'a Host, name: &str) -> Option<&'a str> {
    host.text(&format!("{PREFIX}{name}"))
}

fn list<'a>(host: &'a Host, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    input(host, name).unwrap_or_default().split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

fn switch(host: &Host, name: &str) -> anyhow::Result<Option<bool>> {
    let parse = |value: &str| {
        let parsed = value.to_lowercase().parse().ok();
        parsed.with_context(|| format!("the input `{}` is `{value}`; give true or false", name.to_lowercase()))
    };
    input(host, name).map(parse).transpose()
}

pub fn fail_on(host: &Host) -> anyhow::Result<Option<Severity>> {
    let parse = |name| {
        Severity::named(name).with_context(|| format!("the input `fail-on` is `{name}`; give high, medium or low"))
    };
    input(host, "FAIL_ON").map(parse).transpose()
}

pub fn export(service: Service, host: &Host) -> anyhow::Result<PathBuf> {
    Ok(host.current_dir.join(match (input(host, "EXPORT"), service) {
        (Some(dir), _) => dir.into(),
        (None, Service::Gitlab) => "counterfoil-out".into(),
        (None, Service::Github) => {
            let temp = host.variable("RUNNER_TEMP").map_or(host.temp_dir.as_path(), Path::new);
            temp.join(format!("counterfoil-{:016x}", getrandom::u64()?))
        }
    }))
}

pub fn tolerated(host: &Host) -> anyhow::Result<Vec<i32>> {
    let code = |item: &str| {
        let code = item.parse().ok().filter(|code| (3..=5).contains(code));
        code.with_context(|| format!("the input `tolerate` holds `{item}`; it takes only the exit codes 3, 4 and 5"))
    };
    list(host, "TOLERATE").flat_map(str::split_whitespace).map(code).collect()
}

pub fn job(service: Service, export: &Path, host: &Host) -> anyhow::Result<Job> {
    // A value that is not UTF-8 would count as unset, which could silently drop a policy.
    let mut inputs = host.environment.expose_all().filter(|(name, _)| name.to_string_lossy().starts_with(PREFIX));
    if let Some((name, _)) = inputs.find(|(_, value)| value.to_str().is_none()) {
        bail!("{} is not UTF-8; set it as UTF-8", name.display());
    }
    let [prompt, file, resume] = ["PROMPT", "PROMPT_FILE", "RESUME"].map(|name| input(host, name).is_some());
    if prompt && file || !(prompt || file || resume) {
        bail!("give one of the inputs `prompt` and `prompt-file`");
    }
    let flag = |name: &str, value: &str| format!("--{}={value}", name.to_lowercase().replace('_', "-"));
    let mut words = vec!["counterfoil".to_owned()];
    words.extend(FLAGS.split(' ').filter_map(|name| Some(flag(name, input(host, name)?))));
    words.extend(LISTS.iter().flat_map(|name| list(host, name).map(|item| flag(name, item))));
    if switch(host, "DETAILS")? == Some(true) {
        words.push("--details".to_owned());
    }
    match (switch(host, "FINDINGS")?, fail_on(host)?) {
        (Some(false), Some(_)) => bail!("the input `fail-on` needs findings; remove it, or `findings: false`"),
        (Some(true), _) | (None, Some(_)) => words.push("--findings".to_owned()),
        (_, None) => {}
    }
    let context = match input(host, "CONTEXT") {
        Some(off) if off.eq_ignore_ascii_case("none") => None,
        Some(text) => Some(text.to_owned()),
        None => request::described(service, host)?,
    };
    words.extend(context.map(|text| flag("CONTEXT", &text)));
    let InputsAsFlags { args } = InputsAsFlags::try_parse_from(words).map_err(|error| {
        let error = error.to_string();
        let cause = error.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        anyhow::anyhow!("{cause}. Change the input of that name")
    })?;

    let mut job = args.into_job(host);
    job.export = Some(export.to_owned());
    job.sources.flags.api_key_env = host.environment.secret(INPUT_API_KEY_ENV).map(|_| INPUT_API_KEY_ENV.to_owned());
    job.sources.flags.key_advice = Some(match service {
        Service::Github => "pass a secret as the input `api-key`. A misspelt secret is empty, and a fork gets none",
        Service::Gitlab => {
            "set the masked CI/CD variable COUNTERFOIL_INPUT_API_KEY. A protected one reaches only protected branches"
        }
    });
    match input(host, "TRUSTED_REF") {
        Some(name) if name.eq_ignore_ascii_case("none") => {}
        Some(name) => job.sources.trusted_ref = Some(name.to_owned()),
        None => {
            job.sources.trusted_ref = base_commit(service, host)
                .context("cannot find the base commit of this request; name it in the input `trusted-ref`")?;
            job.sources.trusted_ref_advice = Some(match service {
                Service::Github => "The rules come from the pull request's base: check out with `fetch-depth: 0`",
                Service::Gitlab => "The rules come from the merge request's base: set `GIT_DEPTH: 0` for this job",
            });
        }
    }
    Ok(job)
}

/// The commit whose project memory is to be trusted.
pub fn memory_commit<'a>(job: &'a Job, host: &'a Host) -> Option<&'a str> {
    match input(host, "TRUST_MEMORY")? {
        off if off.eq_ignore_ascii_case("false") => None,
        // Without a trusted commit, the checkout supplies the rules and instructions as well.
        on if on.eq_ignore_ascii_case("true") => Some(job.sources.trusted_ref.as_deref().unwrap_or("HEAD")),
        name => Some(name),
    }
}

/// None where no pull or merge request can have supplied the checkout.
fn base_commit(service: Service, host: &Host) -> anyhow::Result<Option<String>> {
    match service {
        Service::Github => {
            let pointer = match host.text("GITHUB_EVENT_NAME").unwrap_or_default() {
                // Reviews and their comments check out the request's code too.
                name if name.starts_with("pull_request") => "/pull_request/base/sha",
                "merge_group" => "/merge_group/base_sha",
                // These run from the default branch, and often go on to check out a request's code.
                "issue_comment" | "workflow_run" => {
                    return Ok(Some(host.text("GITHUB_SHA").context("GITHUB_SHA is not set")?.to_owned()));
                }
                _ => return Ok(None),
            };
            let event = request::github_event(host)?;
            Ok(Some(event.pointer(pointer).and_then(Value::as_str).context("the event names no base")?.to_owned()))
        }
        Service::Gitlab => {
            let base = host.text("CI_MERGE_REQUEST_TARGET_BRANCH_SHA").or(host.text("CI_MERGE_REQUEST_DIFF_BASE_SHA"));
            if base.is_none() && host.text("CI_MERGE_REQUEST_IID").is_some() {
                bail!("CI_MERGE_REQUEST_DIFF_BASE_SHA is not set");
            }
            Ok(base.map(str::to_owned))
        }
    }
}
