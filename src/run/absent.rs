//! Finds the paths, programs and providers that the settings name and this job lacks. Each may still arrive, or be
//! another job's, so none is an error.

use std::path::{Path, PathBuf};

use crate::config::{Allowed, Pattern, Rule, Settings, UnmatchedName, preset_names};
use crate::evidence::event::Verdict;
use crate::host::Host;
use crate::telemetry;
use crate::text::{self, among};
use crate::tree;

const SHELL_BUILTINS: &str = ". : [ alias bg bind builtin cd command declare disown echo enable eval exec exit export \
    false fg hash history jobs kill let local mapfile popd printf pushd pwd read readonly set shopt source test time trap \
    true type typeset ulimit umask unalias unset wait";
const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

pub fn gaps(settings: &Settings, host: &Host, root: &Path) -> Vec<UnmatchedName> {
    let rules = settings.permissions.layers.iter().flat_map(|layer| &layer.rules);
    let programs = rules.filter_map(|rule| program(rule, host));
    let paths = settings.path_patterns.iter().filter_map(|pattern| {
        let (name, meant) = missing_part(root, &pattern.text)?;
        // A rule on writing may well be about a file that is yet to be made.
        (meant.is_some() || !pattern.is_about_writing)
            .then(|| UnmatchedName::new(&pattern.place, "path", &name, meant.as_deref()))
    });
    let gaps = paths.chain(programs).chain(granted_paths(settings, root)).chain(recipients(settings));
    gaps.map(|gap| UnmatchedName { restricts: false, ..gap }).collect()
}

/// The start of a pattern up to the first name that is not there, and the like of it that is.
fn missing_part(root: &Path, pattern: &str) -> Option<(String, Option<String>)> {
    let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
    // A bare name may lie at any depth, and a full path gets a notice of its own.
    if !pattern.contains('/') || pattern.starts_with('/') {
        return None;
    }
    let mut reached = PathBuf::new();
    for name in pattern.split('/').take_while(|name| !name.contains(WILDCARDS)) {
        if tree::is_there(&root.join(&reached).join(name)) {
            reached.push(name);
            continue;
        }
        let beside = tree::children(&root.join(&reached));
        let beside: Vec<String> = beside.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect();
        let shown = |name: &str| reached.join(name).display().to_string();
        return match text::meant(name, beside.iter().map(String::as_str)) {
            // A restriction covers that spelling.
            Some(meant) if meant.to_lowercase() == name.to_lowercase() => None,
            meant => Some((shown(name), meant.map(shown))),
        };
    }
    None
}

fn program(rule: &Rule, host: &Host) -> Option<UnmatchedName> {
    let Some(Pattern::Command(pattern)) = &rule.pattern else { return None };
    let name = pattern.split(' ').next().filter(|name| !name.contains(['*', '/']))?;
    let folders = || std::env::split_paths(host.variable("PATH").unwrap_or(tree::DEFAULT_PATH.as_ref()));
    let is_known = |name: &str| among(SHELL_BUILTINS, name) || folders().any(|folder| folder.join(name).is_file());
    let lower = name.to_lowercase();
    let meant = is_known(&lower).then_some(lower.as_str());
    // Only a restriction ignores case.
    let is_void = !is_known(name) && (meant.is_none() || rule.verdict == Verdict::Allow);
    is_void.then(|| UnmatchedName::new(&rule.place, "program", name, meant))
}

fn granted_paths<'a>(settings: &'a Settings, root: &'a Path) -> impl Iterator<Item = UnmatchedName> {
    let sandbox = &settings.sandbox;
    let lists =
        [("sandbox.read", &sandbox.read), ("sandbox.write", &sandbox.write), ("sandbox.expose", &sandbox.expose)];
    lists.into_iter().flat_map(move |(key, paths)| {
        let absent = paths.iter().filter(move |path| !tree::is_there(&root.join(path)));
        absent.map(move |path| UnmatchedName::new(format!("`{key}`"), "path", &path.to_string_lossy(), None))
    })
}

fn recipients(settings: &Settings) -> Vec<UnmatchedName> {
    let declared = settings.providers.iter().map(|provider| provider.id.to_lowercase());
    let servers = settings.mcp.iter().map(|server| server.recipient().id.to_lowercase());
    let built_in = preset_names().into_iter().chain([telemetry::RECIPIENT_ID]).map(str::to_owned);
    let known: Vec<String> = declared.chain(servers).chain(built_in).collect();
    let lists = settings.allow_lists.iter().filter(|list| matches!(list.allowed, Allowed::Providers(_)));
    let entries = lists.flat_map(|list| list.allowed.names().into_iter().map(move |id| (&list.place, id)));
    let absent = entries.filter(|(_, id)| !known.iter().any(|name| name == id));
    absent
        .map(|(place, id)| UnmatchedName::new(place, "provider", id, text::meant(id, known.iter().map(String::as_str))))
        .collect()
}
