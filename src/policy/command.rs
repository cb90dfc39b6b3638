//! Compares command patterns with a parsed command line.

use super::shell::{self, Word};
use super::wrappers::{self, Runs};
use crate::text::wildcard;

/// In a command's text for a grant: what only `*` can match. No pattern holds a control character.
const UNMATCHABLE: &str = "\0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hit {
    No,
    /// It depends on what only the running shell knows.
    Maybe,
    Yes,
}

pub struct CommandLine {
    /// Each simple command as written. Empty if the line holds anything that a pattern cannot vouch for.
    grantable: Vec<String>,
    runs: Runs,
}

impl CommandLine {
    pub fn parse(text: &str) -> Self {
        let script = shell::parse(text);
        let runs = wrappers::see_through(&script);
        let is_grantable = script.is_plain && !runs.is_incomplete;
        let grantable = script.commands.iter().filter(|_| is_grantable).map(|words| as_written(words)).collect();
        Self { grantable, runs }
    }

    pub fn grantable(&self) -> &[String] {
        &self.grantable
    }

    /// Whether the line runs a command that starts as `pattern` says, by whatever route.
    pub fn may_run(&self, pattern: &str) -> Hit {
        let (program, arguments) = pattern.split_at(pattern.find(' ').unwrap_or(pattern.len()));
        let pattern = format!("{}{arguments}", wrappers::base_name(program));
        // Other agents spell "and any arguments" as `:*` or `.*`, and a restriction written so must not be void.
        let start =
            pattern.strip_suffix(".*").filter(|start| start.ends_with(char::is_alphanumeric)).unwrap_or(&pattern);
        let with_arguments = format!("{} *", start.trim_end_matches(":*").trim_end_matches(" *"));
        let in_any_case = names_in_lower_case(&with_arguments);
        let fixed_start = in_any_case.split('*').next().unwrap_or_default();

        let mut hit = if self.runs.is_incomplete { Hit::Maybe } else { Hit::No };
        for run in &self.runs.commands {
            if matches(&pattern, &run.text)
                || matches(&with_arguments, &run.text)
                || matches(&in_any_case, &names_in_lower_case(&run.text))
            {
                return Hit::Yes;
            }
            let could_become = |known: &String| fixed_start.starts_with(known) || known.starts_with(fixed_start);
            if run.known_start.as_deref().map(names_in_lower_case).as_ref().is_some_and(could_become) {
                hit = Hit::Maybe;
            }
        }
        hit
    }
}

/// An option keeps its case, since `-D` is not `-d`.
fn names_in_lower_case(command: &str) -> String {
    let is_option = |word: &str| word.starts_with('-') || word.contains("*-");
    let words = command.split(' ').map(|word| if is_option(word) { word.to_owned() } else { word.to_lowercase() });
    words.collect::<Vec<_>>().join(" ")
}

fn as_written(words: &[Word]) -> String {
    let spell =
        |word: &Word| if word.is_literal { word.text.replace(' ', UNMATCHABLE) } else { UNMATCHABLE.to_owned() };
    words.iter().map(spell).collect::<Vec<_>>().join(" ")
}

/// `*` stands for any text, and a final ` *` for no arguments too.
pub fn matches(pattern: &str, command: &str) -> bool {
    wildcard(pattern, command) || pattern.strip_suffix(" *").is_some_and(|bare| wildcard(bare, command))
}
