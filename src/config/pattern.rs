//! A rule's `match`, and the path patterns of classification, checked and compiled.

use globset::{Glob, GlobBuilder, GlobSet};
use unicode_normalization::UnicodeNormalization;

use super::McpName;
use crate::event::Verdict;

const MAX_PATTERN_BYTES: usize = 1024;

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

/// Gives `None` for a pattern that covers everything.
pub(super) fn compile(tool: &str, text: &str, verdict: Verdict) -> Result<Option<Pattern>, String> {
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
