//! What the service says of the pull or merge request that a job is for.

use std::path::Path;

use anyhow::Context;
use serde_json::Value;

use super::Service;
use crate::cli::Host;
use crate::text;

const EVENT_BYTES: u64 = 64 << 20;

pub fn github_event(host: &Host) -> anyhow::Result<Value> {
    let path = host.variable("GITHUB_EVENT_PATH").context("GITHUB_EVENT_PATH is not set")?;
    let event = text::read_file(path, EVENT_BYTES).map_err(|error| error.to_string()).and_then(|it| text::json(&it));
    event.map_err(anyhow::Error::msg).context("cannot read GITHUB_EVENT_PATH")
}

/// Its base, title and description. None where there is no request.
pub fn described(service: Service, host: &Host) -> anyhow::Result<Option<String>> {
    Ok(match service {
        // A container that the job starts may have the variable without the file.
        Service::Github if !host.variable("GITHUB_EVENT_PATH").is_some_and(|path| Path::new(path).exists()) => None,
        Service::Github => {
            let event =
                github_event(host).context("cannot describe this request; give the input `context`, or `none`")?;
            // A comment's event has the request as an issue, without its base.
            let as_issue = event.get("issue").filter(|issue| issue["pull_request"].is_object());
            let request = event.get("pull_request").filter(|it| it.is_object()).or(as_issue);
            listed(["/title", "/body", "/base/ref", "/base/sha"].map(|pointer| request?.pointer(pointer)?.as_str()))
        }
        Service::Gitlab => listed(
            ["TITLE", "DESCRIPTION", "TARGET_BRANCH_NAME", "DIFF_BASE_SHA"]
                .map(|name| host.text(&format!("CI_MERGE_REQUEST_{name}"))),
        ),
    })
}

fn listed([title, description, branch, commit]: [Option<&str>; 4]) -> Option<String> {
    let parts =
        [("Base branch", branch), ("Base commit", commit), ("Title", Some(title?)), ("Description", description)];
    Some(parts.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}\n", value?))).collect())
}
