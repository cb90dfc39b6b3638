//! Takes the changes of several runs back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::manifest::{Manifest, ManifestEntry, VersionDigest};
use super::stat::{LINK, file_mode};
use super::{Change, ChangeError, MAX_BYTES, UnrecordedChanges, Version};
use crate::workspace::{PathContent, Workspace};

/// The plan of a rewind. It reads all that it needs before any file is touched.
#[derive(Default)]
pub struct Restore {
    /// The changes that lead from the present workspace to the earlier one, in path order.
    pub changes: Vec<Change>,
    /// The changed files that hold work which is not the session's.
    pub later_work: BTreeSet<PathBuf>,
    /// Those of `later_work` that may be ignored files under another name.
    pub only_copies: Vec<PathBuf>,
    /// New files that are too large to save, and so stay.
    pub left: Vec<PathBuf>,
}

/// A run to take back.
pub struct RunToUndo {
    pub dir: PathBuf,
    pub manifest: Manifest,
    pub is_rewind: bool,
}

impl RunToUndo {
    fn author(&self) -> Author {
        if self.is_rewind { Author::Rewind } else { Author::Run }
    }
}

/// What made a change.
#[derive(PartialEq)]
enum Author {
    Run,
    Rewind,
}

/// What the runs did to one file.
struct FileHistory<'a> {
    first: &'a Option<VersionDigest>,
    last: &'a Option<VersionDigest>,
    /// The versions that hold an edit made between two runs.
    foreign: Vec<&'a Option<VersionDigest>>,
    may_be_only_copy: bool,
}

impl Restore {
    /// `runs` are oldest first, and `unrecorded` is all that came after them.
    pub fn plan(workspace: &Workspace, runs: &[RunToUndo], unrecorded: UnrecordedChanges) -> Result<Self, ChangeError> {
        let (mut plan, mut in_the_way) = (Self { left: unrecorded.too_large, ..Self::default() }, Vec::new());
        let since: Vec<_> = unrecorded.changes.iter().map(ManifestEntry::of).collect();
        let mut at_baseline: BTreeMap<_, _> = unrecorded.changes.into_iter().map(|it| (it.path, it.old)).collect();
        let maybe_later = BTreeSet::from_iter(unrecorded.maybe_later);
        let recorded = runs.iter().flat_map(|run| run.manifest.files.iter().map(|entry| (entry, run.author())));
        for (path, history) in &histories(recorded.chain(since.iter().map(|entry| (entry, Author::Run)))) {
            let (old, obstacles) = file_or_obstacles(workspace, path)?;
            let now = old.as_ref().map(VersionDigest::of);
            if now == *history.first {
                continue;
            }
            if now != *history.last || history.foreign.contains(&&now) || maybe_later.contains(path) {
                plan.later_work.insert(path.clone());
            } else if history.may_be_only_copy && now.is_some() {
                plan.later_work.insert(path.clone());
                plan.only_copies.push(path.clone());
            }
            let load = |digest: &VersionDigest| {
                let found = at_baseline.remove(path).flatten().filter(|version| VersionDigest::of(version) == *digest);
                let found = found.or_else(|| runs.iter().find_map(|run| digest.load(&run.dir)));
                found.ok_or_else(|| ChangeError::NotKept(path.clone()))
            };
            let new = history.first.as_ref().map(load).transpose()?;
            in_the_way.extend(obstacles);
            plan.changes.push(Change::new(path.clone(), old, new));
        }
        plan.clear_the_way(workspace, in_the_way)?;
        plan.changes.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(plan)
    }

    /// Plans to delete the files that stand where others have to go.
    fn clear_the_way(&mut self, workspace: &Workspace, mut in_the_way: Vec<PathBuf>) -> Result<(), ChangeError> {
        let mut handled: BTreeSet<_> = self.changes.iter().map(|change| change.path.clone()).collect();
        while let Some(path) = in_the_way.pop() {
            if handled.contains(&path) {
                continue;
            }
            let (old, inside) = file_or_obstacles(workspace, &path)?;
            in_the_way.extend(inside);
            if old.is_some() {
                handled.insert(path.clone());
                self.later_work.insert(path.clone());
                self.changes.push(Change::new(path, old, None));
            }
        }
        Ok(())
    }

    pub fn apply(&self, workspace: &Workspace) -> Result<(), ChangeError> {
        // Deletions come first, as a file may stand where a folder was.
        for change in self.changes.iter().filter(|change| change.new.is_none()) {
            workspace.remove(&change.path)?;
        }
        for Change { path, new, .. } in &self.changes {
            match new {
                Some(Version { mode: LINK, bytes, .. }) => workspace.put_link(path, bytes)?,
                Some(Version { permissions, bytes, .. }) => workspace.put_file(path, bytes, *permissions)?,
                None => {}
            }
        }
        Ok(())
    }
}

/// Follows each file through the entries, which are oldest first.
fn histories<'a>(entries: impl Iterator<Item = (&'a ManifestEntry, Author)>) -> BTreeMap<PathBuf, FileHistory<'a>> {
    let mut histories = BTreeMap::new();
    for (entry, author) in entries {
        let history = FileHistory { first: &entry.old, last: &entry.old, foreign: Vec::new(), may_be_only_copy: false };
        let history = histories.entry(entry.path()).or_insert(history);
        if entry.old != *history.last && entry.old != *history.first {
            history.foreign.push(&entry.old);
        }
        // A run builds on an outside edit, so its result holds that edit too. A rewind replaces it.
        if author == Author::Run && history.foreign.contains(&&entry.old) {
            history.foreign.push(&entry.new);
        }
        history.may_be_only_copy |= entry.may_be_only_copy;
        history.last = &entry.new;
    }
    histories
}

/// The file at `path`, or what would have to go for one to be there.
fn file_or_obstacles(workspace: &Workspace, path: &Path) -> Result<(Option<Version>, Vec<PathBuf>), ChangeError> {
    let file = |mode, permissions, bytes| (Some(Version { mode, permissions, bytes }), Vec::new());
    Ok(match workspace.inspect(path, MAX_BYTES)? {
        PathContent::File { permissions, bytes } => file(file_mode(permissions), permissions, bytes.into()),
        PathContent::Link(target) => file(LINK, 0o777, target.into()),
        PathContent::Nothing => (None, Vec::new()),
        PathContent::Folder(entries) => (None, entries),
        PathContent::Behind(obstacle) => (None, vec![obstacle]),
    })
}
