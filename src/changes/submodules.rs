//! States a submodule's move as git does, by its commit, and not by the files that came with it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Change, Version};
use crate::git::{GITLINK, Index, ObjectId, Position, Repository};

/// Where each submodule that moved stood before. `None` for a new one.
pub type SubmoduleOrigins = BTreeMap<PathBuf, Option<Position>>;

/// The submodules at the baseline.
#[derive(Default)]
pub struct Submodules {
    index_stamp: Option<[i64; 4]>,
    gitlinks: BTreeMap<PathBuf, ObjectId>,
    positions: BTreeMap<PathBuf, Position>,
}

impl Submodules {
    pub fn of(git: &Repository, index: &Index) -> Self {
        let gitlinks = git.gitlinks(index);
        Self { index_stamp: git.index_stamp(), positions: git.positions(&gitlinks), gitlinks }
    }

    pub fn commits(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.positions.iter().map(|(path, position)| (path.as_path(), position.commit.as_str()))
    }

    /// Puts the moves among `changes`, those since `earlier` included, and takes out the files that they account for.
    pub fn add_moves(
        &self,
        changes: &mut Vec<Change>,
        git: &Repository,
        earlier: &SubmoduleOrigins,
    ) -> SubmoduleOrigins {
        let index = (git.index_stamp() != self.index_stamp).then(|| git.index().ok()).flatten();
        let now = git.positions(index.map(|index| git.gitlinks(&index)).as_ref().unwrap_or(&self.gitlinks));
        let mut origins = SubmoduleOrigins::new();
        for path in earlier.keys().chain(self.positions.keys()).chain(now.keys()).collect::<BTreeSet<_>>() {
            let old = earlier.get(path).map_or_else(|| self.positions.get(path), Option::as_ref);
            if old != now.get(path) {
                add_move(changes, git, path, old, now.get(path));
                origins.insert(path.clone(), old.cloned());
            }
        }
        changes.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
        origins
    }
}

fn add_move(changes: &mut Vec<Change>, git: &Repository, path: &Path, old: Option<&Position>, new: Option<&Position>) {
    let is_inside = |change: &Change| change.path.starts_with(path) && change.path != path;
    if let Some(Position { commit, checked_out: true }) = new {
        // A commit that exists only here cannot be fetched, so its files stay in the patch.
        let published = git.submodule(path).filter(|submodule| submodule.is_published(commit));
        match published.and_then(|submodule| submodule.files_at(commit).ok()) {
            Some(files) => changes.retain(|change| {
                let committed = change.path.strip_prefix(path).ok().and_then(|inside| files.get(inside));
                let is_as_committed = match (committed, &change.new) {
                    (Some((mode, id)), Some(new)) => *mode == new.mode && id.names(&new.bytes),
                    (committed, new) => committed.is_none() && new.is_none(),
                };
                !(is_inside(change) && is_as_committed)
            }),
            None if old.is_none() => return,
            None => {}
        }
    } else if old.is_some() {
        changes.retain(|change| !(is_inside(change) && change.new.is_none()));
    }
    let [old, new] = [old, new].map(|position| position.map(|position| gitlink(&position.commit)));
    if old != new {
        changes.push(Change::new(path.to_owned(), old, new));
    }
}

const GITLINK_WORDS: &str = "Subproject commit ";

fn gitlink(commit: &str) -> Version {
    Version { mode: GITLINK, permissions: 0, bytes: format!("{GITLINK_WORDS}{commit}\n").into() }
}

/// The commit, if this is a submodule's version.
pub fn commit_of(version: &Version) -> Option<&str> {
    let words = Some(&version.bytes).filter(|_| version.mode == GITLINK)?;
    str::from_utf8(words).ok()?.trim_end().strip_prefix(GITLINK_WORDS)
}

pub fn moves_submodule(patch: &[u8]) -> bool {
    let mode = format!(" {GITLINK:o}");
    let starts: [&[u8]; 3] = [b"index ", b"new file mode", b"deleted file mode"];
    let mut lines = patch.split(|&byte| byte == b'\n');
    lines.any(|line| line.ends_with(mode.as_bytes()) && starts.iter().any(|start| line.starts_with(start)))
}
