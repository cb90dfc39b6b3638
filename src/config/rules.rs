//! Permission rules, checked and compiled, each with the place where it was written.

use globset::{Glob, GlobBuilder, GlobSet};
use serde_json::json;
use unicode_normalization::UnicodeNormalization;

use super::document::{Document, Place};
use super::error::{ConfigError, unknown};
use super::listing::Entry;
use super::mcp::McpName;
use super::schema;
use crate::event::{Layer, Verdict};

/// The tools that a rule can name.
pub const TOOLS: [&str; 10] =
    ["bash", "read", "write", "edit", "grep", "glob", "agent", "skill", "memory_read", "memory_write"];
const FILE_TOOLS: [&str; 5] = ["read", "write", "edit", "grep", "glob"];
/// In one file.
const MAX_RULES: usize = 1000;
const MAX_PATTERN_BYTES: usize = 1024;

#[derive(Debug, Clone)]
pub struct Permissions {
    pub layers: Vec<RuleSet>,
    /// The operator's sandbox lets commands neither write nor reach the network. Other layers have no say, since
    /// they would turn an `ask` into an `allow` by tightening the sandbox.
    pub commands_are_harmless: bool,
}

/// The rules of one layer. Their order does not matter.
#[derive(Debug, Clone)]
pub struct RuleSet {
    pub layer: Layer,
    pub rules: Vec<Rule>,
    /// Where `default = "deny"` closed the layer.
    pub closed_at: Option<Place>,
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub tool: String,
    /// Absent when the rule covers every use of the tool.
    pub pattern: Option<Pattern>,
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub place: Place,
}

#[derive(Debug, Clone)]
pub enum Pattern {
    /// Words with single spaces between them, in which `*` stands for any text.
    Command(String),
    Path {
        text: String,
        globs: GlobSet,
    },
}

impl Pattern {
    pub fn text(&self) -> &str {
        match self {
            Self::Command(text) | Self::Path { text, .. } => text,
        }
    }
}

impl RuleSet {
    pub(super) fn new(layer: Layer) -> Self {
        Self { layer, rules: Vec::new(), closed_at: None }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        let closed = self.closed_at.iter().map(|place| Entry::new("permissions.default", "deny", Some(place)));
        closed.chain(self.rules.iter().map(|rule| {
            let pattern = rule.pattern.as_ref().map(Pattern::text);
            let value = json!({ "decision": rule.verdict, "tool": rule.tool, "match": pattern });
            Entry::new("permissions.rules", value, Some(&rule.place))
        }))
    }

    pub(super) fn path_patterns(&self) -> impl Iterator<Item = (String, Place)> {
        let on_files = self.rules.iter().filter(|rule| FILE_TOOLS.contains(&rule.tool.as_str()));
        on_files.filter_map(|rule| Some((rule.pattern.as_ref()?.text().to_owned(), rule.place.clone())))
    }

    pub(super) fn add(
        &mut self,
        document: &Document,
        table: &schema::Permissions,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        if let Some(default) = &table.default {
            self.closed_at = Some(document.place(default));
        }
        if let Some(extra) = table.rules.get(MAX_RULES) {
            return Err(document
                .place(extra)
                .error(format!("this file has over {MAX_RULES} rules; combine some with `*`")));
        }
        for entry in &table.rules {
            let (raw, place) = (entry.get_ref(), document.place(entry));
            let tool = document.check(&raw.tool, |tool| check_tool(tool, raw.decision).map(|()| tool.clone()))?;
            let pattern =
                raw.pattern.as_ref().map(|text| document.check(text, |text| compile(&tool, text, raw.decision)));
            let pattern = pattern.transpose()?.flatten();
            if matches!(&pattern, Some(Pattern::Path { text, .. }) if text.starts_with('/')) {
                notices.push(format!(
                    "{place}: `match` starts with `/`, but files in the workspace are matched by their relative path"
                ));
            }
            if raw.decision == Verdict::Allow && document.role.only_restricts() && self.closed_at.is_none() {
                notices
                    .push(format!("{place}: this `allow` grants nothing, since only the operator's files can grant"));
            }
            self.rules.push(Rule { tool, pattern, verdict: raw.decision, reason: raw.reason.clone(), place });
        }
        Ok(())
    }
}

fn check_tool(tool: &str, verdict: Verdict) -> Result<(), String> {
    match McpName::parse(tool) {
        Some(McpName::All) if verdict == Verdict::Allow => {
            Err("an `allow` must name the server, as in mcp__SERVER__*".to_owned())
        }
        None if tool.starts_with("mcp") => Err("write mcp__SERVER__TOOL, mcp__SERVER__* or mcp__*".to_owned()),
        None if tool.contains('(') => Err("write the tool's name alone, and its pattern in `match`".to_owned()),
        None if tool.contains(['*', '|', ',']) => Err("a rule covers one tool; write one for each".to_owned()),
        None if !TOOLS.contains(&tool) => Err(unknown("tool", tool, &TOOLS)),
        _ => Ok(()),
    }
}

/// Gives `None` for a pattern that covers everything.
fn compile(tool: &str, text: &str, verdict: Verdict) -> Result<Option<Pattern>, String> {
    let text = text.trim();
    if text.is_empty() || text.len() > MAX_PATTERN_BYTES || text.contains(|c: char| c.is_control() && c != '\t') {
        return Err(format!(
            "`match` must be one line of 1 to {MAX_PATTERN_BYTES} bytes; leave it out to cover every use of the tool"
        ));
    }
    if text.to_lowercase().starts_with(&format!("{tool}(")) {
        return Err("write `match` without the tool's name and the brackets around it".to_owned());
    }
    match (tool, text) {
        ("bash", "*") if verdict == Verdict::Allow => command_pattern(text).map(Some),
        (_, "*" | "**") => Ok(None),
        _ if McpName::parse(tool).is_some() => {
            Err("a rule for an MCP tool covers every call; remove `match`".to_owned())
        }
        ("bash", _) => command_pattern(text).map(Some),
        _ => path_pattern(text, verdict).map(Some),
    }
}

/// Such a pattern would match nothing, and a restriction would be void.
fn check_typing(what: &str, text: &str) -> Result<(), String> {
    if text.contains(['\u{ad}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{2060}', '\u{feff}']) {
        Err(format!("{what} holds an invisible character; retype it"))
    } else if text.starts_with('^') {
        Err(format!("{what} is not a regular expression; leave out `^` and `$`, and write `*` for any text"))
    } else {
        Ok(())
    }
}

fn command_pattern(text: &str) -> Result<Pattern, String> {
    check_typing("`match`", text)?;
    if text.split_whitespace().any(|word| word.starts_with(['–', '—', '−', '“', '‘'])) {
        return Err("`match` holds a typographic dash or quote; write plain hyphens, and no quotes".to_owned());
    }
    if text.contains(['|', '&', ';', '<', '>', '"', '\'', '`']) {
        return Err("`match` is compared with one command at a time, after its quotes are removed; write one rule \
                    for each command, without quotes, redirections, `|`, `&` or `;`"
            .to_owned());
    }
    Ok(Pattern::Command(text.split_whitespace().collect::<Vec<_>>().join(" ")))
}

fn path_pattern(text: &str, verdict: Verdict) -> Result<Pattern, String> {
    let globs = GlobSet::new(path_globs("`match`", text, verdict)?);
    let globs = globs.map_err(|fault| format!("`match` is not a valid path pattern: {}", fault.kind()))?;
    Ok(Pattern::Path { text: text.to_owned(), globs })
}

/// An `allow` covers exactly what it says. A restriction also covers other case and accent spellings, what lies in a matching
/// folder, and a bare name at any depth.
pub(super) fn path_globs(what: &str, text: &str, verdict: Verdict) -> Result<Vec<Glob>, String> {
    check_typing(what, text)?;
    if lists_several(text) {
        return Err(format!("{what} takes one pattern; write {{a,b}} for either of two, or [,] for a comma in a name"));
    }
    let path = text.trim_start_matches("./");
    let stem = path.trim_end_matches('/');
    if stem.is_empty()
        || text.contains('\\')
        || text.contains("//")
        || text.starts_with(['~', '!'])
        || stem.split('/').any(|part| matches!(part, "." | ".."))
    {
        return Err(format!(
            "write {what} relative to the workspace, such as \"src/**\", without `~`, `!`, `..`, `//` or `\\`"
        ));
    }
    let restricts = verdict != Verdict::Allow;
    let forms = if restricts {
        let rooted = if stem.contains('/') { stem.trim_start_matches('/').to_owned() } else { format!("**/{stem}") };
        let forms = [stem.to_owned(), format!("{stem}/**"), format!("{rooted}/**"), rooted];
        // Accents may be stored apart from their letters, as on macOS.
        let mut forms: Vec<String> =
            forms.into_iter().flat_map(|form| [form.nfc().collect(), form.nfd().collect(), form]).collect();
        forms.dedup();
        forms
    } else if path.ends_with('/') || path.ends_with("/**") {
        let folder = stem.trim_end_matches("/**");
        let contents = format!("{folder}/**");
        // The folder itself, for `grep` and `glob`. With a wildcard in it, this form would cover files as well.
        if folder.contains('*') { vec![contents] } else { vec![contents, folder.to_owned()] }
    } else {
        vec![stem.to_owned()]
    };
    let build = |form: &String| GlobBuilder::new(form).literal_separator(true).case_insensitive(restricts).build();
    let globs: Result<_, _> = forms.iter().map(build).collect();
    globs.map_err(|fault| format!("{what} is not a valid path pattern: {}", fault.kind()))
}

/// Whether a comma or a bar stands outside all brackets.
fn lists_several(text: &str) -> bool {
    let mut depth = 0;
    text.chars().any(|c| {
        depth += i32::from("{[".contains(c)) - i32::from("}]".contains(c));
        depth == 0 && ",|".contains(c)
    })
}
