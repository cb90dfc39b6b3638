//! What the service says of the pull or merge request that a job is for.

use anyhow::Context;
use serde_json::Value;

use super::Service;
use crate::cli::Host;
use crate::text;

const EVENT_BYTES: u64 = 64 << 20;

pub fn github_event(host: &Host) -> anyhow::Result<Value> {
    let path = host.variable("GITHUB_EVENT_PATH").context("GITHUB_EVENT_PATH is not set")?;
    Ok(serde_json::from_str(&text::clean(&text::read_file(path, EVENT_BYTES)?))?)
}

/// Its base, title and description. None where there is no request.
pub fn described(service: Service, host: &Host) -> Option<String> {
    let event;
    let [title, description, branch, commit] = match service {
        Service::Github => {
            event = github_event(host).ok()?;
            // A comment's event has the request as an issue, without its base.
            let as_issue = event.get("issue").filter(|issue| issue["pull_request"].is_object());
            let request = event.get("pull_request").filter(|it| it.is_object()).or(as_issue)?;
            ["/title", "/body", "/base/ref", "/base/sha"].map(|pointer| request.pointer(pointer)?.as_str())
        }
        Service::Gitlab => ["TITLE", "DESCRIPTION", "TARGET_BRANCH_NAME", "DIFF_BASE_SHA"]
            .map(|name| host.text(&format!("CI_MERGE_REQUEST_{name}"))),
    };
    let parts =
        [("Base branch", branch), ("Base commit", commit), ("Title", Some(title?)), ("Description", description)];
    Some(parts.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}\n", value?))).collect())
}
