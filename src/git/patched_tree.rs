//! Works out the tree that a checkout of a commit gives after `git apply` and `git add`.
//!
//! A run's patch holds the files' own bytes. So each file is first staged as a checkout has it, the patch is applied to
//! the index, and what git converts is converted back. No link is ever made on disk, and no filter is known.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::scratch::{Scratch, ScratchError, TreeChange, TreeEntry, fields, path_of};
use super::{GitError, Repository, lfs};
use crate::tree;

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error(transparent)]
    Scratch(#[from] ScratchError),
    #[error("the patch does not apply to the run's commit, as when the job changed a file before the agent did: {0}")]
    DoesNotApply(String),
    #[error(
        "{0} is in a submodule, so no commit of this repository can hold its change; run the agent in the submodule's own repository"
    )]
    InSubmodule(PathBuf),
    #[error(
        "git stores {path} through the filter {filter}, which counterfoil does not run; apply the patch in a clone that has the filter"
    )]
    Filtered { path: PathBuf, filter: String },
}

impl From<GitError> for PatchError {
    fn from(error: GitError) -> Self {
        Self::Scratch(error.into())
    }
}

impl From<io::Error> for PatchError {
    fn from(error: io::Error) -> Self {
        Self::Scratch(error.into())
    }
}

pub struct PatchedTree {
    pub id: String,
    /// From the base commit.
    pub changes: Vec<TreeChange>,
    /// The files that the tree holds as pointers to new content, which no LFS server has yet.
    pub new_in_lfs: Vec<PathBuf>,
}

/// What the patch says of one path.
struct Part {
    path: PathBuf,
    /// Of the content that the part starts from. Absent if only the mode changes.
    old_id: Option<String>,
    submodule: Option<Submodule>,
}

enum Submodule {
    Added,
    Removed,
}

/// The setting `core.autocrlf` of the run's checkout, as far as a file shows it.
#[derive(Clone, Copy, PartialEq)]
enum AutoCrlf {
    Off,
    On,
}

/// A file as the run found it, where that is not as git stores it.
struct CheckedOut {
    id: String,
    auto_crlf: AutoCrlf,
}

/// The attributes that are set or have a value.
type Attributes = HashMap<String, String>;

impl Scratch {
    pub fn patched_tree(&self, base: &str, patch: &[u8]) -> Result<PatchedTree, PatchError> {
        let stored: HashMap<_, _> = self.entries(base)?.into_iter().collect();
        self.run(&["read-tree", base], b"")?;
        let mut found = HashMap::new();
        let parts = self.parts_of(patch)?;
        let mut submodules: HashSet<&Path> =
            stored.iter().filter(|(_, entry)| entry.is_submodule()).map(|(path, _)| path.as_path()).collect();
        // A submodule's part comes before those of the files in it.
        for Part { path, old_id, submodule } in &parts {
            if path.ancestors().skip(1).any(|folder| submodules.contains(folder)) {
                return Err(PatchError::InSubmodule(path.clone()));
            }
            match submodule {
                Some(Submodule::Added) => _ = submodules.insert(path),
                Some(Submodule::Removed) => _ = submodules.remove(path.as_path()),
                None => {}
            }
            let old = stored.get(path).filter(|entry| entry.is_file());
            if let Some((entry, old_id)) = old.zip(old_id.as_ref()).filter(|(entry, old_id)| entry.id != **old_id) {
                found.insert(path.clone(), (entry, self.checked_out(path, old_id)?));
            }
        }
        // Only now, since a `.gitattributes` among them decides how the others are checked out.
        for (path, (entry, file)) in &found {
            self.stage(path, Some(&TreeEntry { mode: entry.mode, id: file.id.clone() }))?;
        }
        self.run(&["apply", "--cached", "--whitespace=nowarn"], patch).map_err(does_not_apply)?;

        let unconverted = self.changes(base, &self.write_tree()?)?;
        let (attributes, mut new_in_lfs) = (self.attributes(&unconverted)?, Vec::new());
        for TreeChange { path, old, new } in &unconverted {
            let Some(new) = new.as_ref().filter(|new| new.is_file()) else { continue };
            let old = old.as_ref().filter(|old| old.is_file());
            if old.is_some_and(|old| old.id == new.id) {
                continue;
            }
            let auto_crlf = found.get(path).map_or(AutoCrlf::Off, |(_, file)| file.auto_crlf);
            let has = |name: &str| attributes.get(path).and_then(|its| its.get(name));
            match has("filter").map(String::as_str) {
                Some("lfs") => {
                    if let Some(pointer) = lfs::pointer_to(&self.blob(new)?) {
                        self.stage(path, Some(&TreeEntry { mode: new.mode, id: self.store(&pointer)? }))?;
                        new_in_lfs.push(path.clone());
                    }
                }
                Some(filter) => return Err(PatchError::Filtered { path: path.clone(), filter: filter.to_owned() }),
                None => {
                    let is_text = auto_crlf == AutoCrlf::On || ["text", "eol", "crlf"].map(has) != [None; 3];
                    let is_rewritten = ["ident", "working-tree-encoding"].map(has) != [None; 2];
                    let content = (is_text || is_rewritten).then(|| self.blob(new)).transpose()?;
                    if let Some(content) = content.filter(|content| is_rewritten || content.contains(&b'\r')) {
                        self.add(path, old, new, &content, auto_crlf)?;
                    }
                }
            }
        }
        let id = self.write_tree()?;
        Ok(PatchedTree { changes: self.changes(base, &id)?, id, new_in_lfs })
    }

    fn parts_of(&self, patch: &[u8]) -> Result<Vec<Part>, PatchError> {
        let listing = self.run(&["apply", "--numstat", "-z", "--whitespace=nowarn"], patch).map_err(does_not_apply)?;
        let mut paths = fields(&listing).filter_map(|line| line.splitn_str(3, "\t").nth(2)).map(path_of);
        let mut parts = Vec::new();
        // A line of content starts with a sign or a space, and a line of binary content holds no space.
        for line in patch.split_str("\n") {
            if line.starts_with(b"diff --git ") {
                parts.extend(paths.next().map(|path| Part { path, old_id: None, submodule: None }));
            }
            let Some(part) = parts.last_mut() else { continue };
            match (line, line.strip_prefix(b"index ").and_then(|ids| ids.split_once_str(".."))) {
                (b"new file mode 160000", _) => part.submodule = Some(Submodule::Added),
                (b"deleted file mode 160000", _) => part.submodule = Some(Submodule::Removed),
                (_, Some((old, _))) => part.old_id = Some(old.to_str_lossy().into_owned()),
                _ => {}
            }
        }
        Ok(parts)
    }

    /// The form of the file that has `wanted` as its id. If none has, the job had changed the file, and the patch may
    /// still apply to the usual form.
    fn checked_out(&self, path: &Path, wanted: &str) -> Result<CheckedOut, PatchError> {
        let form = |auto_crlf| -> Result<CheckedOut, PatchError> {
            let said = self.on_path(&["checkout-index", "--temp"], path, auto_crlf)?;
            let file = self.repository.top.join(path_of(said.split_once_str("\t").unwrap_or_default().0));
            let content = fs::read(&file)?;
            fs::remove_file(file)?;
            Ok(CheckedOut { id: self.store(&content)?, auto_crlf })
        };
        let usual = form(AutoCrlf::Off)?;
        if usual.id == wanted {
            return Ok(usual);
        }
        Ok(Some(form(AutoCrlf::On)?).filter(|converted| converted.id == wanted).unwrap_or(usual))
    }

    /// Has git convert `content` as `git add` does.
    fn add(
        &self,
        path: &Path,
        old: Option<&TreeEntry>,
        new: &TreeEntry,
        content: &[u8],
        auto_crlf: AutoCrlf,
    ) -> Result<(), PatchError> {
        // Under `text=auto`, git keeps CRLF in a file that it already stores so.
        self.stage(path, old)?;
        let top = &self.repository.top;
        fs::create_dir_all(top.join(path.parent().unwrap_or(Path::new(""))))?;
        fs::write(top.join(path), content)?;
        let mode = if new.mode & 0o100 == 0 { "--chmod=-x" } else { "--chmod=+x" };
        self.on_path(&["update-index", "--add", mode], path, auto_crlf)?;
        // One file at a time is on disk, where two names that differ by case may be the same file.
        Ok(path.iter().take(1).try_for_each(|first| tree::remove(&top.join(first)))?)
    }

    fn on_path(&self, args: &[&str], path: &Path, auto_crlf: AutoCrlf) -> Result<Vec<u8>, GitError> {
        let setting = if auto_crlf == AutoCrlf::On { "core.autocrlf=true" } else { "core.autocrlf=false" };
        let git = self.command(&[&["-c", setting], args, &["-z", "--stdin"]].concat());
        Repository::feed(git, args, &[path.as_os_str().as_bytes(), b"\0"].concat())
    }

    /// By the `.gitattributes` files in the index.
    fn attributes(&self, changes: &[TreeChange]) -> Result<HashMap<PathBuf, Attributes>, GitError> {
        let paths: Vec<_> = changes.iter().flat_map(|change| [change.path.as_os_str().as_bytes(), b"\0"]).collect();
        let listing = self.run(&["check-attr", "--cached", "--all", "-z", "--stdin"], &paths.concat())?;
        let mut all = HashMap::<_, Attributes>::new();
        for row in fields(&listing).collect::<Vec<_>>().chunks_exact(3).filter(|row| row[2] != b"unset") {
            all.entry(path_of(row[0])).or_default().insert(row[1].to_str_lossy().into(), row[2].to_str_lossy().into());
        }
        Ok(all)
    }

    fn stage(&self, path: &Path, entry: Option<&TreeEntry>) -> Result<(), GitError> {
        let absent = || format!("0 {}\t", "00".repeat(self.format.id_bytes()));
        let facts = entry.map_or_else(absent, |TreeEntry { mode, id }| format!("{mode:o} {id}\t"));
        let line = [facts.as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat();
        self.run(&["update-index", "-z", "--index-info"], &line).map(drop)
    }

    fn store(&self, content: &[u8]) -> Result<String, GitError> {
        self.id_from(&["hash-object", "-w", "--no-filters", "--stdin"], content)
    }

    /// A partial clone lacks the blobs of files that the patch leaves alone.
    fn write_tree(&self) -> Result<String, GitError> {
        self.id_from(&["write-tree", "--missing-ok"], b"")
    }
}

fn does_not_apply(error: GitError) -> PatchError {
    match error {
        GitError::Failed { said, .. } => PatchError::DoesNotApply(said.replace("error: ", "").replace('\n', "; ")),
        error => error.into(),
    }
}
