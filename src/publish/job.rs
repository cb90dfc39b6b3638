//! The forge, the repository and the request, as the CI service states them. None of it comes from the bundle.

use reqwest::Url;

use super::{PublishError, Result};
use crate::host::Host;
use crate::text;

pub const TOKEN_VARIABLE: &str = "COUNTERFOIL_FORGE_TOKEN";
const EVENT_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ForgeKind {
    Github,
    /// Or Forgejo.
    Gitea,
    Gitlab,
}

pub struct ForgeJob {
    pub kind: ForgeKind,
    /// Without a final slash.
    pub server: String,
    pub api: Url,
    pub repository: String,
    /// The pull or merge request.
    pub number: Option<u64>,
    /// The commit that the job is about: the request's head, or else the branch's. `None` if only the forge knows.
    pub head: Option<String>,
    /// The service's trial merge of that head, which jobs check out by default.
    pub merge: Option<String>,
    pub branch: Option<String>,
    /// The page that offers the bundle.
    pub pipeline_url: Option<String>,
}

impl ForgeJob {
    /// `number` names a request that the job's event does not.
    pub fn of(host: &Host, number: Option<u64>) -> Result<Self> {
        let job = match (host.text("GITHUB_API_URL"), host.text("CI_API_V4_URL")) {
            (Some(api), _) => Self::of_actions(host, api)?,
            (None, Some(api)) => Self::of_gitlab(host, api)?,
            (None, None) => {
                let advice =
                    "publish runs in a job of GitHub, Forgejo or GitLab, which sets GITHUB_API_URL or CI_API_V4_URL";
                return Err(PublishError::Failed(advice.to_owned()));
            }
        };
        Ok(if number.is_some() && number != job.number { Self { number, head: None, merge: None, ..job } } else { job })
    }

    pub fn is_about(&self, commit: &str) -> bool {
        self.head.as_deref().is_none_or(|head| head == commit) || self.merge.as_deref() == Some(commit)
    }

    fn of_actions(host: &Host, api: &str) -> Result<Self> {
        let (server, repository) = (required(host, "GITHUB_SERVER_URL")?, required(host, "GITHUB_REPOSITORY")?);
        let is_gitea = api.trim_end_matches('/').ends_with("/api/v1");
        let read = |path| text::json(&text::read_file(path, EVENT_BYTES).map_err(|error| error.to_string())?);
        let event = host.variable("GITHUB_EVENT_PATH").map(read).transpose();
        let event = event.map_err(|error| PublishError::Failed(format!("cannot read GITHUB_EVENT_PATH: {error}")))?;
        let at = |pointer: &str| event.as_ref()?.pointer(pointer);
        let first = |pointers: [&str; 2]| pointers.iter().find_map(|pointer| Some(at(pointer)?.as_str()?.to_owned()));
        let (commit, reference) = (required(host, "GITHUB_SHA")?, host.text("GITHUB_REF").unwrap_or_default());
        // A comment on a request starts its job at the default branch, and names no head.
        let commented = at("/issue/pull_request").filter(|it| !it.is_null()).and_then(|_| at("/issue/number"));
        let number = at("/pull_request/number").or(at("/workflow_run/pull_requests/0/number")).or(commented);
        let head = first(["/pull_request/head/sha", "/workflow_run/head_sha"]);
        let branch = first(["/pull_request/head/ref", "/workflow_run/head_branch"]);
        let run = host.text(if is_gitea { "GITHUB_RUN_NUMBER" } else { "GITHUB_RUN_ID" });
        Ok(Self {
            kind: if is_gitea { ForgeKind::Gitea } else { ForgeKind::Github },
            api: address(api, "GITHUB_API_URL")?,
            number: number.and_then(serde_json::Value::as_u64),
            merge: (reference.starts_with("refs/pull/") && head.is_some()).then(|| commit.clone()),
            head: head.or(commented.is_none().then_some(commit)),
            branch: branch.or(reference.strip_prefix("refs/heads/").map(str::to_owned)),
            pipeline_url: run.map(|run| format!("{server}/{repository}/actions/runs/{run}")),
            server,
            repository,
        })
    }

    fn of_gitlab(host: &Host, api: &str) -> Result<Self> {
        let owned = |name| host.text(name).map(str::to_owned);
        let commit = required(host, "CI_COMMIT_SHA")?;
        // Only a pipeline for merged results sets this.
        let source = owned("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA");
        Ok(Self {
            kind: ForgeKind::Gitlab,
            server: required(host, "CI_SERVER_URL")?,
            api: address(api, "CI_API_V4_URL")?,
            repository: required(host, "CI_PROJECT_PATH")?,
            number: host.text("CI_MERGE_REQUEST_IID").and_then(|number| number.parse().ok()),
            merge: source.is_some().then(|| commit.clone()),
            head: source.or(Some(commit)),
            branch: owned("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME").or(owned("CI_COMMIT_BRANCH")),
            pipeline_url: owned("CI_PIPELINE_URL"),
        })
    }
}

fn required(host: &Host, name: &str) -> Result<String> {
    let value = host.text(name).map(|value| value.trim_end_matches('/').to_owned());
    value.ok_or_else(|| {
        PublishError::Failed(format!("{name} is not set; pass the CI service's variables on to this step"))
    })
}

fn address(text: &str, name: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| PublishError::Failed(format!("{name} must be an http or https address")))
}
