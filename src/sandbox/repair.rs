//! Undoes between commands the changes to the checkout that the kernel could not prevent.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::checkout::{FileTime, Moved, Parents, Placeholder, changed_at};
use super::grants::SandboxContext;
use super::view::View;
use crate::git::Repository;
use crate::tree;

#[derive(Default)]
pub struct Repair {
    /// The paths that were put right.
    pub changed: Vec<PathBuf>,
    /// The paths whose changed version was displaced.
    pub displaced: Vec<PathBuf>,
}

impl View {
    /// Whether a protected path, or the link that stands for a moved one, has changed. It only reads.
    pub fn is_disturbed(&self) -> bool {
        self.lost_placeholders().next().is_some()
            || self.record.protected.iter().any(|backup| !backup.differences().is_empty())
    }

    /// Restores the protected paths and the placeholders. No command may be alive.
    pub fn repair(&self) -> io::Result<Repair> {
        let (record, mut changed, mut displaced) = (&self.record, Vec::new(), Vec::new());
        for backup in &record.protected {
            let differences = backup.differences();
            displaced.extend(record.restore(backup, &differences, &|_| true)?);
            changed.extend(differences);
        }
        for (path, placeholder) in self.lost_placeholders().collect::<Vec<_>>() {
            displaced.extend(record.clear_the_way(&path, Parents::Needed)?);
            displaced.extend(record.displace(&path)?);
            placeholder.place(&path)?;
            changed.push(path);
        }
        Ok(Repair { changed, displaced })
    }

    /// Accepts the changes that were made while no command was alive, which are the user's or counterfoil's. Returns the
    /// paths whose earlier version was displaced.
    pub fn accept_changes(&self) -> io::Result<Vec<PathBuf>> {
        for backup in &self.record.protected {
            backup.differences().iter().try_for_each(|path| backup.adopt(path))?;
        }
        let mut displaced = Vec::new();
        let saved_anew = self.in_hidden_places().into_iter().filter(|found| !self.left_by_commands.contains(found));
        for ((path, _), holding) in
            saved_anew.flat_map(|found| self.record.holding.iter().map(move |holding| (found.clone(), holding)))
        {
            let kept = holding.files().join(path.strip_prefix(&self.record.top).map_err(io::Error::other)?);
            holding.open()?;
            self.record.displace(&kept)?;
            tree::relocate(&path, &kept).and_then(|()| holding.close())?;
            displaced.push(path);
        }
        Ok(displaced)
    }

    /// Call it when a command has ended, so that a file of its own is not taken for a secret that the user has saved.
    pub fn note_hidden_places(&mut self) {
        self.left_by_commands = self.in_hidden_places();
    }

    /// The files that stand where a hidden one was moved from, each with the time of its last change.
    fn in_hidden_places(&self) -> Vec<(PathBuf, FileTime)> {
        let emptied = self.record.moved.iter().filter(|moved| matches!(moved.placeholder, Placeholder::Nothing));
        let file_at = |path: PathBuf| {
            let found = path.symlink_metadata().ok().filter(|found| found.is_file() && tree::resolve(&path) == path)?;
            Some((path, changed_at(&found)))
        };
        emptied.filter_map(|moved| file_at(self.record.top.join(&moved.name))).collect()
    }

    /// Accepts a change that a file tool has made with the policy's permission.
    pub fn accept(&self, path: &Path) -> io::Result<()> {
        self.record.protected.iter().chain(&self.record.scratch).try_for_each(|backup| backup.adopt(path))
    }

    /// Takes from the scratch git folders what would run a program. Without mounts, the operator's hooks and editor use
    /// those folders too.
    pub fn remove_git_programs(&self, context: &SandboxContext) -> io::Result<Repair> {
        let (record, mut changed, mut displaced) = (&self.record, Vec::new(), Vec::new());
        for stand_in in record.repositories.iter().filter(|_| record.holding.is_some() && record.commands_write_git) {
            let entry = stand_in.top.join(".git");
            let mut keep = |name: &str, bytes: &[u8]| {
                displaced.extend(record.keep(&entry.join(name), bytes).map(|()| entry.join(name)))
            };
            if stand_in.remove_programs(&|| Repository::at(&stand_in.top, &context.search_path), &mut keep)? {
                changed.push(entry);
            }
        }
        Ok(Repair { changed, displaced })
    }

    /// When git last wrote an index, as it does when it brings in files.
    pub fn index_age(&self) -> Option<SystemTime> {
        let indexes = self.record.repositories.iter().map(|stand_in| stand_in.scratch().join("index"));
        indexes.filter_map(|index| index.symlink_metadata().ok()?.modified().ok()).max()
    }

    fn lost_placeholders(&self) -> impl Iterator<Item = (PathBuf, &Placeholder)> {
        let placed = self.record.moved.iter().filter(|moved| !matches!(moved.placeholder, Placeholder::Nothing));
        let placed = placed.map(|Moved { name, placeholder }| (self.record.top.join(name), placeholder));
        placed.filter(|(path, placeholder)| !placeholder.is_at(path))
    }
}
