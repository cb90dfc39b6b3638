//! What the tool gate would decide, without a run.

use serde_json::json;

use super::{Host, SIGNING_KEY_VARIABLE, secrets, unusable};
use crate::agent;
use crate::classify::Classifier;
use crate::config::{Classification, Settings};
use crate::outcome::Failure;
use crate::policy::{Decision, Policy};
use crate::signing::SigningKey;
use crate::tools::Action;
use crate::workspace::Workspace;

/// `argument` is what `match` is compared with: a command line, or a path.
pub fn explain(settings: &Settings, host: &Host, tool: &str, argument: &str) -> Result<Decision, Failure> {
    let arguments = match tool {
        "bash" => json!({ "command": argument }),
        "write" => json!({ "path": argument, "content": "" }),
        "edit" => json!({ "path": argument, "old": "", "new": "" }),
        "grep" | "glob" => json!({ "path": argument, "pattern": "" }),
        "agent" => json!({ "name": argument, "prompt": "" }),
        "skill" => json!({ "name": argument }),
        "memory_read" => json!({ "id": argument }),
        "memory_write" => {
            let (scope, id) = argument.split_once('/').unwrap_or((argument, ""));
            json!({ "scope": scope, "id": id, "title": "", "content": "" })
        }
        _ => json!({ "path": argument }),
    };
    let action = match tool.starts_with("mcp__") {
        true => Action::Mcp { tool: tool.to_owned(), arguments },
        false => Action::parse(tool, &arguments).map_err(unusable)?,
    };
    let key = SigningKey::existing(host.variable(SIGNING_KEY_VARIABLE), &host.data_dir).map_err(unusable)?;
    let hidden = secrets::hidden_paths(host, settings, key.as_ref());
    let workspace = Workspace::open(&host.current_dir, hidden).map_err(unusable)?;
    let Classification { paths, markers } = &settings.classification;
    let classifier = Classifier::new(paths.clone(), markers).map_err(unusable)?;
    let has_local_model = settings.local_provider().is_some();
    Ok(agent::decide(&Policy::new(settings), &classifier, has_local_model, &workspace, tool, &action).0)
}
