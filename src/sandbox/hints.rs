//! Tells the model and the log what the sandbox keeps from commands, and which setting would change that.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::Access as Mode;

use super::access_plan::{Mechanism, Visibility};
use super::grants::SandboxContext;
use super::view::View;
use crate::config::WorkspaceAccess;
use crate::git::Repository;
use crate::tree;

pub const NO_NETWORK: &str = "could not resolve|couldn't resolve|name resolution|network is unreachable|enetunreach|\
    eai_again| enotfound";
pub const NO_LISTENER: &str = "connection refused|econnrefused|couldn't connect";
pub const REFUSED: &str = "permission denied|operation not permitted|eacces|eperm|read-only file system|erofs";
pub const ABSENT: &str = "no such file|enoent|not found";
const NETWORK_CLOSED: &str = "the network is closed; the operator can list a host or a registry in `[sandbox] hosts`";
const NOT_BY_PROXY: &str = "names resolve only through the proxy in $HTTPS_PROXY; for a program that knows no proxy, \
    the operator can list NAME:PORT in `[sandbox] services`";
const OWN_SERVERS_ONLY: &str = "commands reach only servers that they started, and those of the job's that the \
    operator lists in `[sandbox] services`";
const READ_ONLY: &str = "the workspace is read-only; in place of a read-only policy, the operator can set \
    `[sandbox] workspace = \"scratch\"` or use `--policy edit`";
const OPEN_FOLDER: &str = "the operator can add its folder to `[sandbox] write`";
const OPEN_LOGINS: &str = "the operator can list the file itself in `[sandbox] read`";
const MOST_PATHS: usize = 5;
const MOST_VARIABLES: usize = 12;

/// What the first command's result and the log say, if anything of the job's is kept from commands.
pub fn opening(context: &SandboxContext, view: Option<&View>) -> Vec<String> {
    let (root, secrets) = (context.workspace(), view.iter().flat_map(|view| &view.scan.secrets));
    let (inside, above): (Vec<_>, Vec<_>) = secrets.cloned().partition(|path| path.starts_with(root));
    let empty = if context.has_mounts() { " (each reads as empty)" } else { "" };
    let inside = some_of(&inside, root).map(|files| {
        format!("hidden from commands: {files}{empty}; the operator can list a file in `[sandbox] expose`")
    });
    let above = some_of(&above, root).map(|files| format!("hidden outside the workspace: {files}{empty}"));
    let filtered: BTreeSet<_> = view.iter().flat_map(|view| &view.grants.filtered).map(|file| &file.real).collect();
    let filtered = listed(filtered.iter().map(|path| format!("{path:?}")), MOST_PATHS)
        .map(|files| format!("commands get a copy without logins of {files}; {OPEN_LOGINS}"));
    let variables = listed(context.environment.withheld.iter().cloned(), MOST_VARIABLES)
        .map(|names| format!("variables withheld: {names}; the operator can list one in `[sandbox] env`"));
    let pointer = view.and_then(|_| Repository::at(&context.top, &context.search_path).remedy_for_pointer()).map(|remedy| {
        format!("commands have no git, because the folder that .git names does not point back; the operator can run `{remedy}` beside .git")
    });
    [inside, above, filtered, pointer, variables].into_iter().flatten().collect()
}

/// What the settings and the host keep from commands.
pub fn of_host(context: &SandboxContext) -> Vec<String> {
    let rules = &context.confinement;
    let read_only = (rules.access == WorkspaceAccess::Read).then_some(READ_ONLY);
    let of_mechanism: &[&str] = match context.mechanism {
        Mechanism::Mounts => &[],
        Mechanism::Landlock(_) => &[
            "without user namespaces, /tmp is closed and commands use $TMPDIR; `[sandbox] write` can open the machine's own",
            "without user namespaces, there is no System V IPC and no datagram socket; a runner that allows them has both",
        ],
        Mechanism::Seatbelt => &["on macOS, /tmp and loopback are closed, and no process outlives its command"],
    };
    let is_closed = !rules.network && context.doors.proxy.is_none();
    let lines = read_only.into_iter().chain(is_closed.then_some(NETWORK_CLOSED)).chain(of_mechanism.iter().copied());
    lines.map(str::to_owned).collect()
}

/// Explains the end of the output of a command that may have failed, if the sandbox seems to be the cause.
pub fn for_failure(output: &str, context: &SandboxContext, view: &View) -> Option<String> {
    let lower = output.to_lowercase();
    about_network(&lower, context)
        .or_else(|| about_variables(output, context))
        .or_else(|| about_files(output, context, view))
}

/// Whether `lower`, a text in lower case, holds one of the `signs`, which `|` separates.
pub fn says(lower: &str, signs: &str) -> bool {
    signs.split('|').any(|sign| lower.contains(sign))
}

fn about_network(lower: &str, context: &SandboxContext) -> Option<String> {
    let unresolved = if context.doors.proxy.is_some() { NOT_BY_PROXY } else { NETWORK_CLOSED };
    let hints = [(NO_NETWORK, unresolved), (NO_LISTENER, OWN_SERVERS_ONLY)];
    let (_, hint) = hints.into_iter().find(|(signs, _)| !context.confinement.network && says(lower, signs))?;
    Some(hint.into())
}

fn about_variables(output: &str, context: &SandboxContext) -> Option<String> {
    let mut words = output.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = words.find(|word| word.len() > 3 && context.environment.withheld.iter().any(|name| name == word))?;
    Some(format!("{name} is withheld; the operator can list it in `[sandbox] env`"))
}

/// Tries each word as a path, in the lines that complain of a refused or absent file. The last line comes first.
fn about_files(output: &str, context: &SandboxContext, view: &View) -> Option<String> {
    let mut has_other_cause = false;
    for line in output.lines().rev() {
        let lower = line.to_lowercase();
        // A web server's "404 Not Found" is about no file.
        let is_absent = says(&lower, ABSENT) && !lower.contains("404 not found");
        if !is_absent && !says(&lower, REFUSED) {
            continue;
        }
        for word in words_of(line) {
            let mention = Mention { line, lower: &lower, word, path: tree::resolve(&context.workspace().join(word)) };
            match mention.why_hidden(context, view).map(Cause::Sandbox).or_else(|| mention.why_closed(context, view)) {
                Some(Cause::Sandbox(hint)) => return Some(hint),
                Some(Cause::NotExecutable) => has_other_cause = true,
                None => {}
            }
        }
    }
    let is_read_only = context.confinement.access == WorkspaceAccess::Read;
    (is_read_only && !has_other_cause && says(&output.to_lowercase(), REFUSED)).then(|| READ_ONLY.into())
}

/// The parts of a line that may be paths.
pub fn words_of(line: &str) -> impl DoubleEndedIterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()[]".contains(c)).filter(|word| !word.is_empty())
}

/// A word in an error message, taken as a path.
struct Mention<'a> {
    line: &'a str,
    /// The line in lower case.
    lower: &'a str,
    word: &'a str,
    path: PathBuf,
}

enum Cause {
    /// The sandbox is in the way, as this hint explains.
    Sandbox(String),
    /// The file would fail to run outside the sandbox too.
    NotExecutable,
}

impl Mention<'_> {
    /// Explains a path that is kept from commands for what it holds.
    fn why_hidden(&self, context: &SandboxContext, view: &View) -> Option<String> {
        let Self { word, path, .. } = self;
        if view.scan.secrets.contains(path) && path.starts_with(context.workspace()) {
            Some(format!("{word:?} is hidden; the operator can list it in `[sandbox] expose`"))
        } else if view.grants.filtered.iter().any(|file| file.real == *path) {
            Some(format!("{word:?} holds a login; {OPEN_LOGINS}"))
        } else if view.scan.hidden.contains(path) || view.grants.hidden.iter().any(|its| path.starts_with(its)) {
            Some(format!("{word:?} is hidden, and no setting opens it"))
        } else {
            None
        }
    }

    /// Explains an absolute path that commands were not granted, or were granted only for reading.
    fn why_closed(&self, context: &SandboxContext, view: &View) -> Option<Cause> {
        let (Self { line, lower, word, path }, plan) = (self, &view.grants.plan);
        let is_under = |path: &Path, folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
        // A program starts its message with its own name.
        let is_speaker = || plan.shows(path) && line.starts_with(word) && path.is_file() && self.can(Mode::EXEC_OK);
        if !word.starts_with('/') || is_speaker() || is_under(Path::new(word), &["/proc", "/sys", "/dev"]) {
            return None;
        }
        let visibility = plan.deciding(path).map(|(_, visibility)| visibility);
        let (is_refused, is_outside) = (says(lower, REFUSED), !path.starts_with(&context.top));
        let is_in_temp = [path, Path::new(word)].iter().any(|path| is_under(path, &["/tmp", "/var/tmp"]));
        if is_refused && visibility.is_none() && !context.has_mounts() && !path.is_file() && is_in_temp {
            return Some(Cause::Sandbox("this host cannot give commands a private /tmp; use $TMPDIR".into()));
        }
        // Commands can pass through a folder that leads to a granted path.
        if !is_outside || (!plan.shows(path) && plan.below(path).next().is_some()) {
            return None;
        }
        if matches!(visibility, None | Some(Visibility::Replaced { .. })) && (path.is_file() || path.is_dir()) {
            let hint = format!("{word:?} is closed; the operator can add it to `[sandbox] read` or `write`");
            return Some(Cause::Sandbox(hint));
        }
        (is_refused && !visibility.is_some_and(Visibility::is_writable)).then(|| self.why_refused(context))
    }

    /// Tells a refused write from an attempt to run a file that is not executable.
    fn why_refused(&self, context: &SandboxContext) -> Cause {
        let Self { lower, word, path, .. } = self;
        let may_have_been_run = lower.contains("permission denied") && path.is_file() && !self.can(Mode::EXEC_OK);
        if !may_have_been_run {
            Cause::Sandbox(format!("commands cannot write {word:?}; {OPEN_FOLDER}"))
        } else if !context.has_mounts() && self.can(Mode::WRITE_OK) {
            // A mount says "read-only file system", but the other mechanisms say "permission denied" for both.
            Cause::Sandbox(format!("{word:?} is neither executable nor writable; for writing, {OPEN_FOLDER}"))
        } else {
            Cause::NotExecutable
        }
    }

    fn can(&self, access: Mode) -> bool {
        rustix::fs::access(&self.path, access).is_ok()
    }
}

pub fn undone(changed: &[PathBuf], workspace: &Path) -> Option<String> {
    Some(format!("changes to protected paths were undone: {}", some_of(changed, workspace)?))
}

/// The first few paths, from `root` where they lie below it.
pub fn some_of(paths: &[PathBuf], root: &Path) -> Option<String> {
    listed(paths.iter().map(|path| format!("{:?}", path.strip_prefix(root).unwrap_or(path))), MOST_PATHS)
}

fn listed(names: impl ExactSizeIterator<Item = String>, most: usize) -> Option<String> {
    let more = names.len().checked_sub(most).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    let first: Vec<_> = names.take(most).collect();
    (!first.is_empty()).then(|| first.join(", ") + &more.unwrap_or_default())
}
