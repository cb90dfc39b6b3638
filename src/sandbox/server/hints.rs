//! Names the setting that would give a server what it seems to lack.

use std::path::Path;

use super::Confined;
use crate::config::ServerWorkspace;
use crate::sandbox::access_plan::{AccessPlan, Visibility};
use crate::sandbox::hints::{ABSENT, NO_LISTENER, NO_NETWORK, REFUSED, says, words_of};
use crate::tree;

pub const IN_GENERAL: &str = "it runs in a sandbox, which the `sandbox` table of its `[[mcp]]` can widen, or turn off \
    with `enabled = false`, as `docker run` needs";
const NETWORK: &str = "the server's network is closed; the operator can list a host in its `sandbox.hosts`, or NAME:PORT in \
    its `sandbox.services` if it knows no proxy";
/// Python and Node have these words for a script or a package that is closed.
const UNREADABLE: &str = "can't open|cannot open|cannot find|cannot access";

pub fn for_failure(words: &str, server: &Confined) -> Option<String> {
    // What the gateway saw is certain, where the words only suggest a cause.
    let refusals = server.context.confinement.gateway.take_refusals();
    if !refusals.is_empty() {
        return Some(refusals.join("; "));
    }
    let complains = |line: &&str| [ABSENT, REFUSED, UNREADABLE].iter().any(|signs| says(&line.to_lowercase(), signs));
    let about_files = || {
        words.lines().rev().filter(complains).find_map(|line| {
            // A program starts its message with its own name, so the last path is the likeliest.
            let mut paths = words_of(line).rev().filter(|word| word.starts_with('/'));
            paths.find_map(|word| about_path(word, line, server))
        })
    };
    let is_offline = [NO_NETWORK, NO_LISTENER].iter().any(|signs| says(&words.to_lowercase(), signs));
    (is_offline && !server.context.confinement.network).then(|| NETWORK.to_owned()).or_else(about_files)
}

fn about_path(word: &str, line: &str, Confined { context, workspace, plan, hidden, .. }: &Confined) -> Option<String> {
    let path = tree::resolve(Path::new(word));
    let visibility = plan.deciding(&path).map(|(_, visibility)| visibility);
    let is_refused = says(&line.to_lowercase(), REFUSED) && !line.starts_with(word);
    let remedy = if ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder)) {
        return None;
    } else if hidden.iter().any(|hidden| path.starts_with(hidden)) {
        "is hidden from the server, and no grant opens it"
    } else if path.starts_with(&context.top) && *workspace == ServerWorkspace::None {
        "is closed to the server; the operator can set its `sandbox.workspace = \"read\"`"
    } else if path.starts_with(&context.top) {
        is_refused.then_some(
            "is in the checkout, which the server cannot write, and where a file that is newer than the server may be \
             closed; the operator can set its `sandbox.enabled = false`",
        )?
    } else if !plan.shows(&path) && (path.is_file() || path.is_dir()) {
        "is closed to the server; the operator can add it to its `sandbox.read` or `sandbox.write`"
    } else if !visibility.is_some_and(Visibility::is_writable) && (is_refused || is_in_closed_folder(&path, plan)) {
        "cannot be written by the server; the operator can add its folder to its `sandbox.write`"
    } else {
        return None;
    };
    Some(format!("{word:?} {remedy}"))
}

/// With mounts, such a folder is absent.
fn is_in_closed_folder(path: &Path, plan: &AccessPlan) -> bool {
    path.parent().is_some_and(|folder| folder.is_dir() && !plan.shows(folder))
}
