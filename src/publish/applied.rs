//! Ties a commit to a run's evidence, by its tree and its trailers.

use std::path::Path;

use anyhow::Context;

use crate::evidence::signing::sha256;
use crate::evidence::{CheckResult, PATCH, Report};
use crate::git::{Commit, PatchError, Scratch};
use crate::host::Host;

const NAMED_PATHS: usize = 10;

/// The trailers that name a run, as keys and values.
pub(super) fn trailers(report: &Report) -> [(&'static str, &str); 2] {
    let run = report.run.as_ref().and_then(|run| run.run.as_deref()).unwrap_or(&report.chain.session);
    [("Counterfoil-Run", run), ("Counterfoil-Journal-Head", &report.chain.head)]
}

/// The commit that the run started at, if `patch` is the one that it signed.
pub(super) fn base_of<'a>(report: &'a Report, patch: &[u8]) -> Result<&'a str, String> {
    if report.patch_sha256().ok_or("the run signed no patch")? != sha256(patch) {
        return Err(format!("the signed patch is not at hand; restore the bundle's {PATCH}"));
    }
    let base = report.run.as_ref().and_then(|run| run.base_commit.as_deref());
    let is_id = |id: &&str| [40, 64].contains(&id.len()) && hex::decode(id).is_ok();
    base.filter(is_id).ok_or_else(|| "the run recorded no commit".to_owned())
}

/// Whether the commit `name` of the current clone is the run's commit plus its patch. An error means that the clone
/// cannot tell.
pub fn check(name: &str, report: &Report, patch: Option<&[u8]>, host: &Host) -> anyhow::Result<CheckResult> {
    let patch = patch.unwrap_or_default();
    let base = match base_of(report, patch) {
        Ok(base) => base,
        Err(problem) => return Ok(Err(problem)),
    };
    let clone = host.repository(&host.current_dir).context("this folder is in no clone; run verify in one")?;
    let commit = Commit::find(clone.clone(), name)?.id;
    Commit::find(clone.clone(), base).with_context(|| format!("the run started at {base}"))?;
    let scratch = Scratch::borrowing(&clone, &host.temp_dir)?;
    let expected = match scratch.patched_tree(base, patch) {
        Ok(tree) => tree,
        Err(PatchError::Scratch(error)) => return Err(error.into()),
        Err(problem) => return Ok(Err(problem.to_string())),
    };
    let differences = scratch.changes(&expected.id, &commit)?;
    if !differences.is_empty() {
        let paths = listed(differences.iter().map(|change| change.path.as_path()));
        return Ok(Err(format!("{commit} differs from {base} plus the signed patch in {paths}")));
    }
    let named = names_run(&scratch.message_of(&commit)?, &trailers(report));
    Ok(named.map(|named| format!("{commit} is {base} plus the signed patch; {named}")))
}

/// Every line of the body counts, since a squash merge moves trailers into it, and may indent them.
fn names_run(message: &str, expected: &[(&str, &str)]) -> CheckResult {
    let mut verdict = "it has no trailer that names a run";
    for (key, value) in message.lines().skip(1).filter_map(|line| line.split_once(':')) {
        match expected.iter().find(|(ours, _)| ours.eq_ignore_ascii_case(key.trim())) {
            Some((_, ours)) if *ours == value.trim() => verdict = "its trailers name this run",
            Some((key, ours)) => {
                return Err(format!("the commit's {key} is {}, but this run's is {ours}", value.trim()));
            }
            None => {}
        }
    }
    Ok(verdict.to_owned())
}

/// The first paths, and a count of the rest.
pub(super) fn listed<'a>(paths: impl ExactSizeIterator<Item = &'a Path>) -> String {
    let rest = paths.len().saturating_sub(NAMED_PATHS);
    let named: Vec<_> = paths.take(NAMED_PATHS).map(|path| path.display().to_string()).collect();
    if rest == 0 { named.join(", ") } else { format!("{} and {rest} more", named.join(", ")) }
}
