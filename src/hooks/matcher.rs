//! Which occasions a handler is for: its group's `matcher`, and its own `if`.

use std::path::Path;

use fancy_regex::Regex;
use globset::Glob;

use super::{Occasion, translate};
use crate::policy::{CommandLine, Hit};

#[derive(Clone)]
pub enum Matcher {
    Everything,
    Names(Vec<String>),
    Pattern(Regex),
}

impl Matcher {
    pub fn parse(text: &str) -> Result<Self, String> {
        if matches!(text.trim(), "" | "*") {
            Ok(Self::Everything)
        } else if text.chars().all(|c| c.is_ascii_alphanumeric() || " _-,|".contains(c)) {
            Ok(Self::Names(text.split(['|', ',']).map(|name| name.trim().to_owned()).collect()))
        } else {
            let invalid = |error| format!("the matcher `{text}` is not a regular expression ({error})");
            Regex::new(text).map(Self::Pattern).map_err(invalid)
        }
    }

    pub fn accepts(&self, occasion: &Occasion) -> bool {
        let Some(subject) = occasion.subject() else { return true };
        let is_tool = |name: &str| occasion.call().is_some_and(|(tool, _)| translate::names(name, tool));
        match self {
            Self::Everything => true,
            Self::Names(names) => names.iter().any(|name| name == subject || is_tool(name)),
            Self::Pattern(pattern) => {
                let mut names = [subject].into_iter().chain((subject == "Agent").then_some("Task"));
                names.any(|name| pattern.is_match(name).unwrap_or(true))
            }
        }
    }
}

/// One permission rule, as in `Bash(git push *)`. In doubt it holds, so that a guard runs.
#[derive(Clone)]
pub struct Condition {
    tool: String,
    pattern: Option<String>,
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let Some((tool, rest)) = text.split_once('(') else { return Ok(Self { tool: text.to_owned(), pattern: None }) };
        let pattern =
            rest.strip_suffix(')').ok_or_else(|| format!("the `if` rule `{text}` lacks its closing bracket"))?;
        Ok(Self { tool: tool.trim().to_owned(), pattern: Some(pattern.to_owned()) })
    }

    pub fn holds(&self, occasion: &Occasion, workspace: &Path) -> bool {
        let Some((tool, arguments)) = occasion.call() else { return false };
        let of_server = self.tool.starts_with("mcp__")
            && tool.strip_prefix(self.tool.trim_end_matches("__*")).is_some_and(|rest| rest.starts_with("__"));
        // A rule on Edit covers every tool that changes a file.
        if !(translate::names(&self.tool, tool) || of_server || (self.tool == "Edit" && tool == "write")) {
            return false;
        }
        let Some(pattern) = &self.pattern else { return true };
        match (tool, arguments["command"].as_str(), arguments["path"].as_str()) {
            ("bash", Some(command), _) => CommandLine::parse(command).may_run(pattern) != Hit::No,
            ("agent", ..) => pattern == "*" || arguments["name"].as_str().is_none_or(|name| name == pattern),
            ("read" | "write" | "edit", _, Some(path)) => {
                let anywhere = format!("**/{}", pattern.trim_start_matches("./").trim_start_matches(['~', '/']));
                let path = translate::absolute(path, workspace);
                Glob::new(anywhere.trim_end_matches('/')).map_or(true, |glob| {
                    let glob = glob.compile_matcher();
                    path.ancestors().any(|path| glob.is_match(path))
                })
            }
            _ => true,
        }
    }
}
