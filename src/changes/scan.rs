//! Visits the folders of the workspace that can hold the run's work, and reads none of their files.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType};

use super::ignores::{GITIGNORE, Ignores, read_patterns};
use super::stat::Stat;
use crate::git::Repository;
use crate::workspace::{FolderListing, Listed, list_tree};

const GIT: &str = ".git";

/// What a scan needs to know. It is found once, so that no later scan has to look into `.git`.
pub struct ScanScope {
    pub root: PathBuf,
    /// The absolute paths of counterfoil's own state, keys and evidence.
    pub hidden: Vec<PathBuf>,
    top: Option<PathBuf>,
    /// The repository's `info/exclude`.
    pub excludes: Vec<u8>,
}

/// What a folder's parent knows of it.
struct FromParent {
    outer: Ignores,
    is_ignored: bool,
}

/// A folder that the scan has opened.
pub struct VisitedFolder<'a> {
    listing: &'a FolderListing<'a>,
    absolute: PathBuf,
    hidden: Vec<&'a OsStr>,
    ignores: Ignores,
    is_ignored: bool,
    /// The subfolders that are ignored, from the workspace.
    pub ignored_folders: Vec<PathBuf>,
}

impl<'a> VisitedFolder<'a> {
    /// The folder's path, relative to the workspace.
    pub fn path(&self) -> &'a Path {
        self.listing.path
    }

    /// The names of the files and links, ignored or not.
    pub fn files(&self) -> impl Iterator<Item = &'a OsStr> {
        self.entries().filter(|(_, kind)| *kind != FileType::Directory).map(|(name, _)| name)
    }

    pub fn ignores(&self, file: &OsStr) -> bool {
        self.is_ignored || self.ignores.cover_file(&self.absolute.join(file))
    }

    pub fn stat(&self, file: &OsStr) -> io::Result<Option<Stat>> {
        Stat::at(self.listing.folder, file)
    }

    fn entries(&self) -> impl Iterator<Item = (&'a OsStr, FileType)> {
        self.listing.entries().filter(|(name, _)| *name != GIT && !self.hidden.contains(name))
    }
}

impl ScanScope {
    pub fn new(root: &Path, hidden: Vec<PathBuf>, git: Option<&Repository>, excludes: Vec<u8>) -> Self {
        Self { root: root.to_owned(), hidden, top: git.map(|git| git.top().to_owned()), excludes }
    }

    /// Calls `visit` for each folder. An ignored one is entered only if `holds_known` says that it has files of
    /// interest. One for which `visit` fails counts as unlisted.
    pub fn scan<T: Send>(
        &self,
        holds_known: impl Fn(&Path) -> bool + Sync,
        visit: impl Fn(VisitedFolder<'_>) -> io::Result<T> + Sync,
    ) -> Listed<T> {
        let at_root = FromParent { outer: self.outer_ignores(), is_ignored: false };
        let listed = list_tree(&self.root, at_root, |listing, FromParent { outer, is_ignored }, below| {
            let absolute: PathBuf = self.root.components().chain(listing.path.components()).collect();
            let here = self.hidden.iter().filter(|hidden| hidden.parent() == Some(&absolute));
            let hidden = here.filter_map(|hidden| hidden.file_name()).collect();
            let ignores = if is_ignored { outer } else { self.ignores_in(listing, &absolute, outer) };
            let mut folder =
                VisitedFolder { listing, absolute, hidden, ignores, is_ignored, ignored_folders: Vec::new() };
            let mut ignored_folders = Vec::new();
            for (name, _) in folder.entries().filter(|(_, kind)| *kind == FileType::Directory) {
                let is_ignored = is_ignored || folder.ignores.cover_folder(&folder.absolute.join(name));
                if !is_ignored || holds_known(&listing.path.join(name)) {
                    below.push((name.to_owned(), FromParent { outer: folder.ignores.clone(), is_ignored }));
                }
                ignored_folders.extend(is_ignored.then(|| listing.path.join(name)));
            }
            folder.ignored_folders = ignored_folders;
            Some(visit(folder).map_err(|_| listing.path.to_owned()))
        });
        let mut all = Listed { found: Vec::with_capacity(listed.found.len()), unlisted: listed.unlisted };
        for visited in listed.found {
            match visited {
                Ok(found) => all.found.push(found),
                Err(folder) => all.unlisted.push(folder),
            }
        }
        all
    }

    fn outer_ignores(&self) -> Ignores {
        let Some(top) = &self.top else { return Ignores::default() };
        let above: Vec<_> = self.root.ancestors().skip(1).take_while(|folder| folder.starts_with(top)).collect();
        above.iter().rev().fold(Ignores::default().with(top, &self.excludes), |ignores, folder| {
            ignores.with(folder, &read_patterns(CWD, &folder.join(GITIGNORE)))
        })
    }

    fn ignores_in(&self, listing: &FolderListing<'_>, absolute: &Path, mut ignores: Ignores) -> Ignores {
        let has = |wanted: &str| listing.entries().any(|(name, _)| name == wanted);
        let read = |name: &str| read_patterns(listing.folder, Path::new(name));
        // A repository within the repository has rules of its own.
        if self.top.is_some() && absolute != self.root && has(GIT) {
            ignores = Ignores::default().with(absolute, &read(".git/info/exclude"));
        }
        if has(GITIGNORE) { ignores.with(absolute, &read(GITIGNORE)) } else { ignores }
    }
}
