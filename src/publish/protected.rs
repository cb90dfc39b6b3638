//! Finds the changes that no proposal may hold: those to what runs the pipeline, or governs later runs.

use std::path::{Component, Path, PathBuf};

use globset::GlobSet;
use unicode_normalization::UnicodeNormalization;

use crate::changes::{PIPELINES, at_any_depth};
use crate::evidence::Report;
use crate::evidence::event::{Layer, Scope, Source};
use crate::evidence::signing::sha256;
use crate::git::{GitError, Scratch, TreeChange, TreeEntry};
use crate::memory::PROJECT_FOLDER;
use crate::policy::APPROVED;
use crate::tree;

const SETTINGS: &str = ".{counterfoil,claude}/** .gitmodules";
/// A link or a submodule can stand for a folder, and so supply these files in it.
const INSIDE: [&str; 3] = ["file", "workflows/file", "ci/file"];

/// The protected paths among the changes to `base`.
pub fn among<'a>(
    changes: &'a [TreeChange],
    base: &str,
    report: &Report,
    scratch: &Scratch,
) -> Result<Vec<&'a Path>, GitError> {
    let sources: Vec<_> =
        report.runs().flat_map(|run| &run.sources).filter(|source| source.layer != Layer::Instructions).collect();
    let mut names = Names::new(sources.iter().copied());
    let entries = scratch.entries(base)?;
    // The name of a policy may start above the repository, where only its content tells it from a namesake.
    for source in sources {
        let name = folded(Path::new(&source.name));
        let is_named =
            |path: &Path| path.file_name() == Path::new(&source.name).file_name() && name.ends_with(folded(path));
        for (path, entry) in entries.iter().filter(|(path, _)| is_named(path)) {
            if source.commit.is_some() || !entry.is_file() || sha256(&scratch.blob(entry)?) == source.sha256 {
                names.from_top.push(folded(path));
            }
        }
    }
    let mut links: Vec<_> = entries.iter().filter(|(_, entry)| entry.is_link()).collect();
    while let Some(at) = links.iter().position(|(path, _)| names.cover_folder(path)) {
        let (path, entry) = links.swap_remove(at);
        names.add_target(path, &String::from_utf8_lossy(&scratch.blob(entry)?));
    }
    let is_protected = |change: &&TreeChange| {
        let are_files = change.old.iter().chain(&change.new).all(TreeEntry::is_file);
        if are_files {
            names.cover(&change.path) && !(change.new.is_some() && is_approved_memory(&change.path, changes, report))
        } else {
            names.cover_folder(&change.path)
        }
    };
    Ok(changes.iter().filter(is_protected).map(|change| change.path.as_path()).collect())
}

/// All are folded.
struct Names {
    patterns: GlobSet,
    /// Policies by their path from a workspace, which may be any folder.
    in_any_folder: Vec<PathBuf>,
    /// Files, and folders with all that is in them.
    from_top: Vec<PathBuf>,
}

impl Names {
    fn new<'a>(sources: impl Iterator<Item = &'a Source>) -> Self {
        let relative = sources.map(|source| Path::new(&source.name)).filter(|name| name.is_relative());
        Self {
            patterns: at_any_depth(&format!("{PIPELINES} {SETTINGS}").to_lowercase()),
            in_any_folder: relative.map(folded).filter(|name| name.file_name().is_some()).collect(),
            from_top: Vec::new(),
        }
    }

    fn cover(&self, path: &Path) -> bool {
        let path = folded(path);
        self.patterns.is_match(&path)
            || self.in_any_folder.iter().any(|name| path.ends_with(name))
            || self.from_top.iter().any(|name| path.starts_with(name))
    }

    /// Whether the path is protected, or would hold something protected if it were a folder.
    fn cover_folder(&self, path: &Path) -> bool {
        let folder = folded(path);
        let leads_to =
            |name: &PathBuf| name.ancestors().any(|above| above.file_name().is_some() && folder.ends_with(above));
        self.cover(path)
            || INSIDE.iter().any(|inside| self.cover(&path.join(inside)))
            || self.in_any_folder.iter().any(leads_to)
            || self.from_top.iter().any(|name| name.starts_with(&folder))
    }

    /// To change what a protected link leads to is to change the protected file.
    fn add_target(&mut self, link: &Path, target: &str) {
        let target = folded(&tree::normalise(&Path::new("/").join(link).with_file_name(target)));
        self.from_top.extend(Some(target).filter(|target| target.file_name().is_some()));
    }
}

/// One spelling for all that some file system takes for the same path. Leading `/` and `..` are dropped.
fn folded(path: &Path) -> PathBuf {
    let is_ignored = |c: &char| matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}');
    let text = path.to_string_lossy();
    let letters = text.nfkd().filter(|c| !is_ignored(c)).flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    // Windows reads a backslash as a separator, and drops a name's last dots and spaces, and a stream after a colon.
    let path = tree::normalise(&Path::new("/").join(letters.collect::<String>().replace('\\', "/")));
    let names =
        path.components().filter_map(|part| if let Component::Normal(name) = part { name.to_str() } else { None });
    names
        .map(|name| name.split(':').next().unwrap_or(name).trim_end_matches(['.', ' ']))
        .filter(|name| !name.is_empty())
        .collect()
}

/// Whether this is the file of a project's entry whose last write in the session had a signed approval.
fn is_approved_memory(path: &Path, changes: &[TreeChange], report: &Report) -> bool {
    let writes =
        report.memory.operations.iter().filter(|its| its.operation == "write" && its.entry.scope == Scope::Project);
    let mut files = writes.map(|write| (write.seq, format!("{PROJECT_FOLDER}/{}.md", write.entry.id)));
    let Some((seq, file)) = files.rfind(|(_, file)| path.ends_with(file)) else { return false };
    // The workspace may be any folder. This is its entry if the run changed that, and no namesake in another folder.
    let is_the_workspace_s = report.changes.iter().flat_map(|all| &all.files).any(|changed| changed.path == file)
        && changes.iter().filter(|change| change.path.ends_with(&file)).count() == 1;
    let call = report.actions.iter().rfind(|call| call.seq < seq).filter(|call| call.tool == "memory_write");
    let is_approved = call.and_then(|call| call.rule.as_deref()).is_some_and(|rule| rule.starts_with(APPROVED));
    // The journal has no digest of the entry, so only the sandbox shows that no command rewrote it.
    is_the_workspace_s && is_approved && !report.approvals.is_empty() && !report.exceptions.sandbox_off
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> Names {
        Names::new([Source::new(Layer::Operator, "../rules/./Café.toml".to_owned(), String::new())].iter())
    }

    #[test]
    fn protected_files_are_found_in_any_spelling() {
        let paths = [
            ".github/workflows/a.yml",
            "sub/.claude/settings.json",
            ".counterfoil/config.toml",
            ".gitmodules",
            "Jenkinsfile",
            "docs/CODEOWNERS",
            "rules/café.toml",
            "sub/rules/cafe\u{301}.toml",
        ];
        let (names, mut random) = (names(), fastrand::Rng::with_seed(1));
        for path in paths.into_iter().cycle().take(800) {
            let respell = |c: char| match (random.u8(..6), c) {
                (0, '/') => "\\".to_owned(),
                (1, '/') => ". /".to_owned(),
                (0, _) => c.to_uppercase().collect(),
                (1, 's') => "\u{17f}".to_owned(),
                (1, 'k') => "\u{212a}".to_owned(),
                (2, _) => format!("{c}\u{200c}"),
                _ => c.to_string(),
            };
            let spelled: String = path.chars().map(respell).collect();
            assert!(names.cover(Path::new(&spelled)), "{spelled:?}");
        }
    }

    #[test]
    fn ordinary_files_pass_and_only_a_link_can_stand_for_a_folder() {
        let names = names();
        for path in ["src/claude/mod.rs", ".github/ISSUE_TEMPLATE/bug.md", "AGENTS.md", "rules/other.toml", "..."] {
            assert!(!names.cover(Path::new(path)) && !names.cover_folder(Path::new(path)), "{path}");
        }
        for path in [".github", ".GitHub/workflows", ".gitlab", "sub/.claude", ".counterfoil", "rules"] {
            assert!(names.cover_folder(Path::new(path)), "{path}");
        }
    }
}
