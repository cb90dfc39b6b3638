//! Undoes what a record lists. Every step can be repeated.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use super::backup::{FileTime, changed_at};
use super::displace::Parents;
use super::undo_record::{FILE, HEARTBEAT_SLACK_SECONDS};
use super::{Backup, HoldingFolder, Moved, UndoRecord};
use crate::git::{RunEnd, StandIn};
use crate::workspace::{Next, WalkEntry, Workspace};
use crate::{secrets, tree};

/// When a record is undone.
#[derive(Clone, Copy, PartialEq)]
pub enum UndoTime {
    /// As the run ends, so no later work of the user's can be in the checkout.
    RunEnd,
    /// By a later run, because the run was killed together with its supervisor.
    AfterKill,
}

impl UndoRecord {
    /// Puts the checkout right. No command may be alive. Returns what the user must be told.
    ///
    /// After a kill, the user may have worked on since, so only what changed while the run lived is put back.
    pub fn undo(&self, search_path: &OsStr, when: UndoTime) -> io::Result<Vec<String>> {
        self.holding
            .iter()
            .try_for_each(|holding| if holding.path.is_dir() { holding.open() } else { self.rebuild(holding) })?;
        if self.scratch.is_some() {
            // Commands may have filled the disk, and the copies need room.
            ["tmp", "var", "home", "caches"].iter().for_each(|part| drop(tree::remove(&self.private.join(part))));
        }
        let (restored, mut displaced) = (self.restore_all(when), Vec::new());
        // The repository goes back even if a copy could not.
        for moved in self.moved.iter().rev() {
            displaced.extend(self.move_back(moved)?);
        }
        displaced.extend(restored?);
        for folder in self.mount_points.iter().rev() {
            // A mount point that the user has filled meanwhile stays.
            let _ = fs::remove_dir(&folder.0);
        }
        let mut notices = Vec::from_iter(self.displacement_notice(&displaced));
        for stand_in in &self.repositories {
            notices.extend(self.finish_repository(stand_in, search_path)?);
        }
        notices.extend(self.settle_nested(search_path, when));
        if !self.keeps_holding {
            // If we are killed from here on, the supervisor must remove the holding folder, and repeat nothing else.
            let UndoRecord { run, top, private, holding, .. } = self.clone();
            let rest = UndoRecord { run, top, private, holding, ..UndoRecord::default() };
            if rest.holding.is_none() || rest.save_in(&self.private).is_err() {
                tree::remove(&self.private.join(FILE))?;
            }
        }
        self.private_link.iter().try_for_each(|link| tree::remove(&link.0))?;
        if let Some(holding) = &self.holding {
            if self.keeps_holding {
                notices.extend(self.displacement_notice(&Vec::from_iter(self.displace(&holding.path)?)));
            }
            tree::remove(&holding.path.join(FILE)).and_then(|()| tree::remove(&holding.path))?;
            if !self.keeps_holding {
                tree::remove(&self.private.join(FILE))?;
            }
        }
        Ok(notices)
    }

    /// Rebuilds from the spare copies a holding folder that was removed, as by `git clean`.
    fn rebuild(&self, holding: &HoldingFolder) -> io::Result<()> {
        if !tree::is_there(&self.spares()) {
            return Ok(());
        }
        fs::create_dir(&holding.path).and_then(|()| holding.open())?;
        // The stand-ins still borrow objects from the spares, so those stay. The record marks the holding folder as
        // whole.
        tree::copy(&self.spares(), &holding.files(), &|_| false).and_then(|()| self.save())
    }

    /// Leaves the checkout as it is, and keeps what the run had of the earlier one. Returns where that is.
    pub fn abandon(&self) -> io::Result<PathBuf> {
        let place = self.unused_place(Path::new("earlier-checkout"));
        if let Some(holding) = &self.holding {
            tree::relocate(&holding.path, &place)?;
        }
        if tree::is_there(&self.private.join("repositories")) {
            tree::relocate(&self.private.join("repositories"), &place.join("repositories"))?;
        }
        Ok(place)
    }

    fn restore_all(&self, when: UndoTime) -> io::Result<Vec<PathBuf>> {
        let mut displaced = Vec::new();
        for backup in &self.protected {
            displaced.extend(self.restore(backup, &self.changes(backup, when), &|_| true)?);
        }
        if let Some(backup) = &self.scratch {
            let (changes, visible) = (self.changes(backup, when), not_ignored(&backup.path));
            // Ignored build output is simply deleted. Anything else may be the user's, even if git ignores it.
            let is_worth_keeping = |path: &Path| {
                visible.as_ref().is_none_or(|visible| visible.contains(path))
                    || !secrets::is_build_output(path.strip_prefix(&self.top).unwrap_or(path))
            };
            displaced.extend(self.restore(backup, &changes, &is_worth_keeping)?);
        }
        // From here on the backups no longer describe the checkout.
        if !self.protected.is_empty() || self.scratch.is_some() {
            let _ = UndoRecord { protected: Vec::new(), scratch: None, ..self.clone() }.save();
        }
        Ok(displaced)
    }

    fn changes(&self, backup: &Backup, when: UndoTime) -> Vec<PathBuf> {
        let Some((seconds, _)) = backup.last_heartbeat() else { return Vec::new() };
        let until: FileTime = (seconds + HEARTBEAT_SLACK_SECONDS, 0);
        let nearest = |path: &Path| path.ancestors().find_map(|path| path.symlink_metadata().ok());
        let mut changes = backup.differences();
        changes
            .retain(|path| when == UndoTime::RunEnd || nearest(path).is_some_and(|found| changed_at(&found) <= until));
        changes
    }

    /// Restores `changes` from the backup, and returns the paths whose changed version was displaced.
    pub fn restore(
        &self,
        backup: &Backup,
        changes: &[PathBuf],
        keeps: &dyn Fn(&Path) -> bool,
    ) -> io::Result<Vec<PathBuf>> {
        let mut displaced = Vec::new();
        for path in changes {
            let parents = if backup.had(path) { Parents::Needed } else { Parents::Optional };
            displaced.extend(self.clear_the_way(path, parents)?);
            if !keeps(path) {
                tree::remove(path)?;
            }
            displaced.extend(self.displace(path)?);
            backup.restore(path).map_err(tree::about(path))?;
        }
        Ok(displaced)
    }

    fn move_back(&self, Moved { name, placeholder }: &Moved) -> io::Result<Vec<PathBuf>> {
        let is_kept = |kept: &PathBuf| tree::is_there(kept) && kept.parent().is_some_and(|at| tree::resolve(at) == at);
        let Some(kept) = self.holding.as_ref().map(|holding| holding.files().join(name)).filter(is_kept) else {
            return Ok(Vec::new());
        };
        let path = self.top.join(name);
        let mut displaced = self.clear_the_way(&path, Parents::Needed)?;
        if placeholder.is_at(&path) {
            tree::remove(&path)?;
        }
        displaced.extend(self.displace(&path)?);
        tree::relocate(&kept, &path).map_err(tree::about(&path)).map(|()| displaced)
    }

    fn finish_repository(&self, stand_in: &StandIn, search_path: &OsStr) -> io::Result<Vec<String>> {
        let mut notices = Vec::new();
        // With mounts only commands see the scratch folder. Without, the user may have changed a setting in it.
        if let Some(changed) = stand_in.changed_config().filter(|_| self.holding.is_some()) {
            let path = stand_in.top.join(".git/config");
            if self.commands_write_git || !stand_in.adopt_config(search_path, &changed).unwrap_or(false) {
                self.keep(&path, &changed)?;
                notices.extend(self.displacement_notice(&[path]));
            }
        }
        if self.holding.is_some() && !self.commands_write_git {
            stand_in.adopt_lists()?;
        }
        if let Some(commits) = self.commits {
            match stand_in.bring_back(search_path, &self.run, commits) {
                Ok(more) => notices.extend(more),
                Err(error) => {
                    let place = self.unused_place(&stand_in.top.join(".git"));
                    tree::relocate(&stand_in.scratch(), &place)?;
                    notices.push(format!(
                        "the agent's commits could not be brought back ({error}); they are in {}",
                        place.display()
                    ));
                }
            }
        }
        Ok(notices)
    }

    fn settle_nested(&self, search_path: &OsStr, when: UndoTime) -> Vec<String> {
        let Some(nested) = &self.nested else { return Vec::new() };
        nested.settle(&RunEnd {
            top: &self.top,
            search_path,
            stand_ins: &self.repositories,
            until: self.last_alive().filter(|_| when == UndoTime::AfterKill),
            ours: self.holding.iter().map(|holding| holding.path.clone()).chain([self.private.clone()]).collect(),
            moved_to: self.holding.as_ref().map(HoldingFolder::files),
            displaced_folder: &self.displaced_folder,
            displace: &|path| self.displace(path).map(drop),
        })
    }
}

/// The paths that git does not ignore, or `None` if the workspace cannot be listed.
fn not_ignored(root: &Path) -> Option<HashSet<PathBuf>> {
    let paths = Mutex::new(HashSet::new());
    let note = |entry: WalkEntry| {
        paths.lock().map_or(Next::Quit, |mut paths| {
            paths.insert(root.join(entry.path));
            Next::Continue
        })
    };
    Workspace::open(root, Vec::new()).ok()?.walk(".", || note).ok()?;
    paths.into_inner().ok()
}
