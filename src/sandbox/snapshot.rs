//! Remembers protected paths before a command, and puts them back after it.
//!
//! No command is alive during either step, so none can swap a path between check and use.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::grants::{Grants, resolve};
use super::temp::remove_tree;

const MOST_BYTES: u64 = 256 << 20;
const MOST_ENTRIES: usize = 100_000;

enum Saved {
    Absent,
    File {
        mode: u32,
        links: u64,
        content: Vec<u8>,
    },
    Link(PathBuf),
    /// Holds nothing but the entries saved with it.
    Folder {
        mode: u32,
    },
    /// A folder that leads to a protected path, and whose other content is free.
    Way {
        original: Metadata,
    },
    /// Leads to a protected path and does not exist. It may become anything but a link.
    NoWay,
}

/// In the order of the map, a folder comes before what it holds.
pub struct Snapshot {
    grants: Grants,
    entries: BTreeMap<PathBuf, Saved>,
    /// Each `Way`, so that its inode stays its own. `restore` must not close them: a keeper has done so already.
    held: Vec<File>,
    bytes: u64,
}

impl Snapshot {
    pub fn take(mut pending: Vec<PathBuf>, grants: Grants) -> io::Result<Self> {
        let mut snapshot = Snapshot { grants, entries: BTreeMap::new(), held: Vec::new(), bytes: 0 };
        while let Some(path) = pending.pop() {
            snapshot.save(&path, &mut pending).map_err(|error| named(&path, &error))?;
        }
        Ok(snapshot)
    }

    fn save(&mut self, path: &Path, pending: &mut Vec<PathBuf>) -> io::Result<()> {
        if !matches!(self.entries.get(path), None | Some(Saved::Way { .. } | Saved::NoWay)) {
            return Ok(());
        }
        let ways: Vec<_> = path.ancestors().skip(1).take_while(|way| self.grants.in_writable_tree(way)).collect();
        for way in ways.into_iter().rev() {
            if !self.entries.contains_key(way) {
                let saved = match inspect(way)? {
                    None => Saved::NoWay,
                    Some(found) if found.is_dir() => {
                        self.held.push(File::open(way)?);
                        Saved::Way { original: found }
                    }
                    Some(found) if found.is_symlink() => Saved::Link(fs::read_link(way)?),
                    Some(_) => return Ok(()),
                };
                self.entries.insert(way.to_owned(), saved);
            }
            if let Some(Saved::Link(_)) = self.entries.get(way) {
                pending.extend(Some(resolve(path)).filter(|real| real != path));
                return Ok(());
            }
        }
        if !self.grants.in_writable_tree(path) {
            pending.extend(Some(resolve(path)).filter(|real| real != path));
            return Ok(());
        }
        let saved = match inspect(path)? {
            None => Saved::Absent,
            Some(_) if self.is_hidden(path) => return Ok(()),
            Some(found) if found.is_symlink() => {
                let target = fs::read_link(path)?;
                let real = resolve(&path.with_file_name(&target));
                pending.extend(Some(real).filter(|real| !path.starts_with(real)));
                Saved::Link(target)
            }
            Some(found) if found.is_dir() => {
                pending.extend(children(path)?);
                Saved::Folder { mode: found.mode() }
            }
            Some(found) if found.is_file() => {
                self.bytes += found.len();
                if self.bytes > MOST_BYTES || self.entries.len() > MOST_ENTRIES {
                    return Err(io::Error::other("protected paths hold over 256 MiB or 100,000 files; move some out"));
                }
                Saved::File { mode: found.mode(), links: found.nlink(), content: fs::read(path)? }
            }
            Some(_) => return Ok(()),
        };
        self.entries.insert(path.to_owned(), saved);
        Ok(())
    }

    fn is_hidden(&self, path: &Path) -> bool {
        self.grants.hidden.iter().any(|hidden| hidden.as_os_str() == path.as_os_str())
    }

    /// Lets go of each linked work tree that is gone together with its record, as after `git worktree remove`.
    fn forget_removed_work_trees(&mut self) {
        let gone = |path: &Path| matches!(inspect(path), Ok(None));
        let removed = self.entries.iter().filter_map(|(path, saved)| {
            let Saved::File { content, .. } = saved else { return None };
            let record = path.parent().filter(|_| path.ends_with("gitdir"))?;
            let records = record.parent().filter(|folder| folder.ends_with(".git/worktrees"))?;
            let pointer = resolve(&record.join(OsStr::from_bytes(content.trim_ascii_end())));
            let tree = pointer.parent().filter(|_| pointer.ends_with(".git"))?;
            (gone(record) && gone(tree)).then(|| [record, &pointer, records, tree].map(Path::to_owned))
        });
        for [record, pointer, records, tree] in removed.collect::<Vec<_>>() {
            self.entries.retain(|path, _| !path.starts_with(&record) && *path != pointer);
            for way in [records, tree] {
                if self.entries.keys().filter(|path| path.starts_with(&way)).count() == 1 {
                    self.entries.remove(&way);
                }
            }
        }
    }

    /// Returns the paths that had changed. One failure does not keep the others from being put back.
    pub fn restore(&mut self) -> io::Result<BTreeSet<PathBuf>> {
        self.forget_removed_work_trees();
        let (mut changed, mut failure) = (BTreeSet::new(), None::<(&Path, io::Error)>);
        for (path, saved) in &self.entries {
            // What could not be put back may be a link to anywhere.
            if failure.as_ref().is_some_and(|(failed, _)| path.starts_with(failed)) {
                continue;
            }
            if let Err(error) = self.put_back(path, saved, &mut changed) {
                failure = Some((path, error));
            }
        }
        failure.map_or(Ok(changed), |(path, error)| Err(named(path, &error)))
    }

    fn put_back(&self, path: &Path, saved: &Saved, changed: &mut BTreeSet<PathBuf>) -> io::Result<()> {
        let now = inspect(path)?;
        let is = |test: &dyn Fn(&Metadata) -> bool| now.as_ref().is_some_and(test);
        match saved {
            Saved::Absent if now.is_none() => return Ok(()),
            Saved::NoWay if is(&|now| now.is_dir() && now.mode() & 0o700 != 0o700) => return set_mode(path, 0o755),
            Saved::NoWay if !is(&Metadata::is_symlink) => return Ok(()),
            Saved::Absent | Saved::NoWay => remove_tree(path)?,
            Saved::Link(target) if fs::read_link(path).is_ok_and(|now| now == *target) => return Ok(()),
            Saved::Link(target) => remove_tree(path).and_then(|()| symlink(target, path))?,
            Saved::File { mode, links, content } => {
                let alike = is(&|now| (now.mode(), now.nlink(), now.len()) == (*mode, *links, content.len() as u64));
                if alike && fs::read(path).is_ok_and(|now| now == *content) {
                    return Ok(());
                }
                let mut fresh = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
                fresh.write_all(content)?;
                set_mode(fresh.path(), *mode)?;
                if is(&Metadata::is_dir) {
                    remove_tree(path)?;
                }
                fresh.persist(path)?;
            }
            Saved::Folder { mode } => {
                let remade = ensure_folder(path, *mode)?;
                for extra in children(path)? {
                    if !self.entries.contains_key(&extra) && !self.is_hidden(&extra) {
                        remove_tree(&extra)?;
                        changed.insert(extra);
                    }
                }
                if !remade {
                    return Ok(());
                }
            }
            Saved::Way { original, .. } => {
                let moved = path.ends_with(".git") && !is(&|now| same(now, original));
                let fetched = moved && self.fetch_back(path, original).is_ok_and(|found| found);
                if !(ensure_folder(path, original.mode())? || fetched) {
                    return Ok(());
                }
            }
        }
        changed.insert(path.to_owned());
        Ok(())
    }

    /// Returns a repository that was moved away to its place.
    fn fetch_back(&self, place: &Path, original: &Metadata) -> io::Result<bool> {
        let mut walk = ignore::WalkBuilder::new(&self.grants.workspace);
        let mut entries = walk.add(&self.grants.temp).standard_filters(false).build().flatten();
        let Some(moved) = entries.find(|entry| entry.metadata().is_ok_and(|found| same(&found, original))) else {
            return Ok(false);
        };
        // It may lie inside its replacement.
        let aside = tempfile::tempdir_in(place.parent().unwrap_or(place))?;
        fs::rename(moved.path(), aside.path())?;
        let aside = aside.keep();
        remove_tree(place)?;
        fs::rename(aside, place).map(|()| true)
    }
}

/// Says whether anything had to be done.
fn ensure_folder(path: &Path, mode: u32) -> io::Result<bool> {
    match inspect(path)? {
        Some(now) if now.mode() == mode => return Ok(false),
        Some(now) if now.is_dir() => {}
        _ => remove_tree(path).and_then(|()| fs::create_dir(path))?,
    }
    set_mode(path, mode).map(|()| true)
}

fn inspect(path: &Path) -> io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        found => found.map(Some),
    }
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode & 0o7777))
}

fn named(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
