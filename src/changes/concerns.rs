//! Says why a reviewer should see a change before the others: it alters what judges the work, or what runs later.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use globset::{GlobBuilder, GlobSet};

use super::check_files::CheckFiles;
use super::{Change, Version};
use crate::evidence::event::{ChangeKind, Concern};
use crate::secrets::{is_build_output, is_dependency};

pub const PIPELINES: &str = ".{github,forgejo,gitea}/{workflows,actions}/** action.{yml,yaml} *.gitlab-ci.{yml,yaml} \
    .gitlab/ci/** Jenkinsfile* .{circleci,buildkite,woodpecker,tekton,ci,azure-pipelines}/** azure-pipelines*.{yml,yaml} \
    {bitbucket-pipelines,.drone,.travis,.woodpecker,.cirrus,appveyor,cloudbuild,buildspec}.{yml,yaml} CODEOWNERS";
const GIT_HOOKS: &str = "{.husky,.githooks,.git-hooks,githooks,git-hooks,.lefthook}/** .huskyrc* .simple-git-hooks* \
    {lefthook,.lefthook,lefthook-local,.pre-commit-config,.overcommit}.{yml,yaml,toml} .lintstagedrc* \
    {pre-commit,pre-push,commit-msg,prepare-commit-msg,post-checkout,post-commit,post-merge}";
const TESTS: &str = "{test,tests,Test,Tests,spec,testdata,e2e,__tests__,__snapshots__,*.Tests}/** {test,tests}.* test_* \
    *_{test,tests,spec}.* *.{test,spec}.* *{Test,Tests,IT}.{java,kt,scala,groovy,cs,swift,php} conftest.py *.{snap,bats}";
/// Rust keeps a file's tests at its end.
const INLINE_TESTS: &str = "#[cfg(test)]";

pub struct NotedChange {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub change: ChangeKind,
    pub concern: Concern,
}

/// Notes the changes in the patch that a reviewer should see first, each under its gravest concern.
pub fn in_patch(changes: &[Change], of_check: &CheckFiles) -> Vec<NotedChange> {
    let [pipelines, hooks, tests] = [PIPELINES, GIT_HOOKS, TESTS].map(at_any_depth);
    let concern = |change @ Change { path, .. }: &Change| match () {
        () if pipelines.is_match(path) => Some(Concern::Pipeline),
        () if hooks.is_match(path) => Some(Concern::GitHook),
        () if of_check.include(path) => Some(Concern::Check),
        () if tests.is_match(path) && !is_build_output(path) || alters_inline_tests(change) => Some(Concern::Test),
        () => None,
    };
    let noted = |change: &Change| {
        Some(NotedChange { concern: concern(change)?, path: change.path.clone(), change: change.kind() })
    };
    changes.iter().filter_map(noted).collect()
}

/// Tells routine build output from work that the patch lacks. `moved` are the files that were moved among the ignored.
pub fn of_ignored(changes: Vec<(PathBuf, ChangeKind)>, moved: Vec<PathBuf>, of_check: &CheckFiles) -> Vec<NotedChange> {
    let noted = |(path, change): (PathBuf, ChangeKind)| {
        // A fresh clone gets its packages afresh, so the work cannot rest on an edit to one.
        let is_routine = is_build_output(&path) && (change != ChangeKind::Modified || !is_dependency(&path));
        NotedChange { concern: if is_routine { Concern::BuildOutput } else { Concern::OutsidePatch }, path, change }
    };
    let mut all: Vec<_> = changes.into_iter().map(noted).collect();
    let is_filed = |path: &Path, concern| all.iter().any(|its| its.concern == concern && path.starts_with(&its.path));
    // A source folder may be named `build` too, and builds seldom write the shell scripts that a check runs.
    let scripts = of_check.shell_scripts().filter(|path| is_filed(path, Concern::BuildOutput) && !is_dependency(path));
    let work = scripts.cloned().chain(moved).filter(|path| !is_filed(path, Concern::OutsidePatch));
    let work: BTreeSet<_> = work.collect();
    all.retain(|its| !work.contains(&its.path));
    all.extend(work.into_iter().map(|path| NotedChange {
        path,
        change: ChangeKind::Added,
        concern: Concern::OutsidePatch,
    }));
    all
}

/// `ignored` are changes to ignored files, and `by_check` those that the check made to others.
pub fn outside_patch(ignored: Vec<NotedChange>, by_check: &[Change], patched: &[Change]) -> Vec<NotedChange> {
    let of_check = |change: &Change| NotedChange {
        path: change.path.clone(),
        change: change.kind(),
        concern: Concern::MadeByCheck,
    };
    let held: HashSet<&Path> = patched.iter().map(|change| change.path.as_path()).collect();
    let is_outside = |its: &NotedChange| !held.contains(its.path.as_path());
    ignored.into_iter().chain(by_check.iter().map(of_check)).filter(is_outside).collect()
}

/// Matches the patterns in any folder. An invalid one is skipped; a test shows that the built-in ones are valid.
pub fn at_any_depth(patterns: &str) -> GlobSet {
    let glob = |pattern| {
        GlobBuilder::new(&format!("**/{pattern}")).literal_separator(true).empty_alternates(true).build().ok()
    };
    GlobSet::new(patterns.split_whitespace().filter_map(glob)).unwrap_or_default()
}

fn alters_inline_tests(change: &Change) -> bool {
    fn tests(version: &Option<Version>) -> Option<&[u8]> {
        let bytes = &version.as_ref()?.bytes;
        bytes
            .get(bytes.rfind(INLINE_TESTS)?..)
            .filter(|tests| tests.contains_str("#[test]") || tests.contains_str("::test"))
    }
    change.path.extension().is_some_and(|its| its == "rs") && tests(&change.old) != tests(&change.new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_is_valid() {
        for patterns in
            [PIPELINES, GIT_HOOKS, TESTS].into_iter().chain(super::super::check_files::SETTINGS.map(|(_, it)| it))
        {
            assert_eq!(at_any_depth(patterns).len(), patterns.split_whitespace().count(), "{patterns}");
        }
    }
}
