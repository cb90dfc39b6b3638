//! Says whose trace it is: the service, and the CI job as its environment claims.

use std::collections::BTreeMap;

use super::otlp::{KeyValue, Resource};
use super::variables::pairs;
use crate::evidence::event::SessionStarted;
use crate::host::Variables;
use crate::redact::Redactor;

/// Every request repeats them.
const MOST_GIVEN_ATTRIBUTES: usize = 64;

pub fn describe(run: Option<&SessionStarted>, variables: &Variables, redactor: &Redactor) -> Resource {
    let own = [("service.name", env!("CARGO_PKG_NAME")), ("service.version", env!("CARGO_PKG_VERSION"))];
    let own = own.into_iter().map(|(key, value)| (key, value.to_owned())).chain(run.into_iter().flat_map(of_job));
    let given = pairs(variables.text("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default()).flatten();
    let named = variables.text("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name.to_owned()));
    // Of two values for one key, the later one stays.
    let all: BTreeMap<String, String> =
        own.map(|(key, value)| (key.to_owned(), value)).chain(given.take(MOST_GIVEN_ATTRIBUTES)).chain(named).collect();
    let attribute = |(key, mut value): (String, String)| {
        redactor.text(&mut value);
        KeyValue::new(&key, value)
    };
    Resource { attributes: all.into_iter().map(attribute).collect() }
}

fn of_job(run: &SessionStarted) -> impl Iterator<Item = (&'static str, String)> {
    let fact = |name| run.identity.get(name).cloned();
    let short = |name: String| {
        ["refs/heads/", "refs/tags/"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).to_owned()
    };
    // GitHub's name for a workflow ends in the ref that it ran from.
    let workflow = fact("workflow").and_then(|name| name.split('@').next().map(str::to_owned));
    let facts = [
        ("cicd.pipeline.name", workflow),
        ("cicd.pipeline.run.id", fact("pipeline")),
        ("cicd.pipeline.run.url.full", JobLinks::of(run).map(|links| links.pipeline)),
        ("vcs.repository.url.full", repository_url(run)),
        ("vcs.ref.head.name", fact("ref").map(short)),
        ("vcs.ref.head.revision", fact("commit").or_else(|| run.base_commit.clone())),
        ("vcs.change.id", fact("merge_request")),
    ];
    facts.into_iter().filter_map(|(key, value)| Some((key, value?)))
}

fn repository_url(run: &SessionStarted) -> Option<String> {
    Some(format!("{}/{}", run.identity.get("server")?.trim_end_matches('/'), run.repository()?))
}

pub struct JobLinks {
    pipeline: String,
    pub job: String,
}

impl JobLinks {
    pub fn of(run: &SessionStarted) -> Option<Self> {
        let (repository, pipeline) = (repository_url(run)?, run.identity.get("pipeline")?);
        // GitLab numbers its jobs. On GitHub and Forgejo a job's id cannot start with a digit.
        Some(match run.identity.get("job").filter(|job| job.parse::<u64>().is_ok()) {
            Some(job) => Self {
                pipeline: format!("{repository}/-/pipelines/{pipeline}"),
                job: format!("{repository}/-/jobs/{job}"),
            },
            None => {
                let page = format!("{repository}/actions/runs/{pipeline}");
                Self { job: page.clone(), pipeline: page }
            }
        })
    }
}
