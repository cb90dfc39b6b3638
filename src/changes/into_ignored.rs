//! Finds the files that the agent moved into an ignored folder. The patch deletes or lacks them, so a clone loses them.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use rustix::fs::FileType;

use super::baseline::Baseline;
use super::stat::{FileTime, Stat};
use super::{Change, Version};
use crate::secrets::{is_dependency, is_tool_cache};
use crate::tree;
use crate::workspace::list_tree;

/// What the files that have vanished can be recognised by.
#[derive(Default)]
struct Vanished<'a> {
    names: HashSet<&'a OsStr>,
    contents: HashSet<&'a [u8]>,
    sizes: HashSet<u64>,
    /// A file keeps its inode and its times when its folder is moved.
    inodes: HashSet<(u64, FileTime)>,
}

impl Baseline {
    /// The files below the `ignored` paths that are, or look like, those that the agent deleted. In path order.
    pub fn moved_into_ignored(&self, ignored: &[PathBuf], changes: &[Change]) -> Vec<PathBuf> {
        let made = self.made_by_tools.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut vanished = self.vanished(changes);
        let made_and_gone = made.iter().filter(|path| !tree::is_there(&self.scope.root.join(path)));
        vanished.names.extend(made_and_gone.filter_map(|path| path.file_name()));
        // A build copies a file that was only renamed, which is no cause for concern.
        for Change { path, new, .. } in changes.iter().filter(|change| change.old.is_none()) {
            path.file_name().map(|name| vanished.names.remove(name));
            new.as_ref().map(|new| vanished.contents.remove(&new.bytes[..]));
        }
        if vanished.names.is_empty() && vanished.inodes.is_empty() {
            return Vec::new();
        }
        let mut moved: Vec<_> = ignored.iter().flat_map(|top| self.reappeared_below(top, &vanished)).collect();
        moved.sort();
        moved.dedup();
        moved
    }

    fn vanished<'a>(&self, changes: &'a [Change]) -> Vanished<'a> {
        let mut vanished = Vanished::default();
        for Change { path, old, .. } in changes.iter().filter(|change| change.new.is_none()) {
            let content = old.as_ref().map(|old| &old.bytes[..]).filter(|bytes| !bytes.is_empty());
            vanished.names.extend(path.file_name());
            vanished.contents.extend(content);
            vanished.sizes.extend(content.map(|bytes| bytes.len() as u64));
            vanished.inodes.extend(self.file(path).map(|file| (file.stat.inode, file.stat.modified)));
        }
        vanished
    }

    fn reappeared_below(&self, top: &Path, vanished: &Vanished<'_>) -> Vec<PathBuf> {
        let root = &self.scope.root;
        if !root.join(top).symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Vec::new();
        }
        let listed = list_tree(&root.join(top), (), |listing, (), below| {
            let folder = top.components().chain(listing.path.components()).collect::<PathBuf>();
            let mut found = Vec::new();
            for (name, kind) in listing.entries().filter(|(name, _)| *name != ".git" && !is_tool_cache(name)) {
                let path = folder.join(name);
                if kind == FileType::Directory {
                    below.extend((!self.scope.hidden.contains(&root.join(&path))).then(|| (name.to_owned(), ())));
                } else if let Ok(Some(stat)) = Stat::at(listing.folder, name)
                    && self.is_one_of(vanished, &path, &stat)
                {
                    found.push(path);
                }
            }
            Some(found)
        });
        listed.found.concat()
    }

    fn is_one_of(&self, vanished: &Vanished<'_>, path: &Path, stat: &Stat) -> bool {
        // Packages are full of common names, such as `index.js`.
        let has_name = || path.file_name().is_some_and(|name| vanished.names.contains(name)) && !is_dependency(path);
        let has_content = || {
            vanished.sizes.contains(&stat.size)
                && Version::read(&self.scope.root, path, stat).is_ok_and(|it| vanished.contents.contains(&it.bytes[..]))
        };
        vanished.inodes.contains(&(stat.inode, stat.modified))
            || (stat.changed >= self.taken_at && (has_name() || has_content()))
    }
}
