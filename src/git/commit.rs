//! Reads files from the objects of one commit. The checkout is neither read nor changed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::{GitError, Repository};

/// Git follows no more links than this within a tree.
const MAX_LINKS: usize = 40;
const MAX_LINK_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(
        "it names no commit in this clone; fetch it first, as with `git fetch --depth=1 origin \
         +main:refs/remotes/origin/main` for origin/main, or `git fetch --depth=1 origin SHA`"
    )]
    Unknown,
    #[error(
        "more than one branch or tag has this name; give the commit's hash, or a full name such as refs/remotes/origin/main"
    )]
    Ambiguous,
    #[error("this clone lacks the object {object}; fetch it with `git fetch --refetch --no-filter origin {commit}`")]
    Incomplete { object: String, commit: String },
    #[error("in the trusted commit it {0}; commit a regular file there")]
    Irregular(&'static str),
    #[error("it is over the limit of {}; make it smaller", crate::text::size(*.0))]
    TooLarge(u64),
}

#[derive(Debug, Clone)]
pub struct Commit {
    repository: Repository,
    pub id: String,
    /// The listings read so far, by the id of their tree.
    trees: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

enum Object {
    /// With its path after links.
    File(String, PathBuf),
    Folder(String),
}

impl Commit {
    pub fn find(repository: Repository, name: &str) -> Result<Self, CommitError> {
        let name = format!("{name}^{{commit}}");
        let args = ["-c", "core.warnAmbiguousRefs=true", "rev-parse", "--verify", "--end-of-options", &name];
        let output = repository.command(&args).output().map_err(GitError::from)?;
        // Git would prefer a pull request's branch called `origin/main` to the remote's, and only warn.
        if String::from_utf8_lossy(&output.stderr).contains("is ambiguous") {
            return Err(CommitError::Ambiguous);
        }
        let id = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        if !output.status.success() || hex::decode(&id).is_err() {
            return Err(CommitError::Unknown);
        }
        Ok(Self { repository, id, trees: Arc::default() })
    }

    pub fn top(&self) -> &Path {
        self.repository.top()
    }

    pub fn read(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>, CommitError> {
        match self.reach(path)? {
            Some(Object::File(object, _)) => self.blob(&object, limit).map(Some),
            Some(Object::Folder(_)) => Err(CommitError::Irregular("is a folder")),
            None => Ok(None),
        }
    }

    /// The path that `path` leads to through the commit's links; none if no file is there.
    pub fn target(&self, path: &Path) -> Result<Option<PathBuf>, CommitError> {
        let Some(Object::File(_, target)) = self.reach(path)? else { return Ok(None) };
        Ok(Some(target))
    }

    /// The names in a folder; none if `path` is not one.
    pub fn names(&self, path: &Path) -> Result<Vec<String>, CommitError> {
        let Some(Object::Folder(tree)) = self.reach(path)? else { return Ok(Vec::new()) };
        let name = |line: &[u8]| Some(String::from_utf8_lossy(&line[memchr::memchr(b'\t', line)? + 1..]).into_owned());
        self.listing(&tree, |listing| listing.split(|byte| *byte == 0).filter_map(name).collect())
    }

    /// `path` starts at the top of the repository. Links are followed within the commit.
    ///
    /// `git cat-file --follow-symlinks` would be shorter, but it calls an object that a partial clone lacks
    /// "missing", just like a file that the commit does not have.
    fn reach(&self, path: &Path) -> Result<Option<Object>, CommitError> {
        let leaves = || CommitError::Irregular("is a link that leaves the repository");
        let (mut folders, mut rest, mut links) = (Vec::<String>::new(), path.to_owned(), 0);
        let mut reached = PathBuf::new();
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else {
                return Ok(Some(Object::Folder(folders.pop().unwrap_or_else(|| self.id.clone()))));
            };
            let mut after = parts.as_path().to_owned();
            match part {
                Component::CurDir => {}
                Component::ParentDir => {
                    folders.pop().ok_or_else(leaves)?;
                    reached.pop();
                }
                Component::RootDir | Component::Prefix(_) => return Err(leaves()),
                Component::Normal(name) => {
                    let Some((mode, object)) = self.entry(folders.last().unwrap_or(&self.id), name)? else {
                        return Ok(None);
                    };
                    match mode.as_str() {
                        "040000" => {
                            folders.push(object);
                            reached.push(name);
                        }
                        "160000" => return Err(CommitError::Irregular("lies in a submodule")),
                        "120000" if links == MAX_LINKS => return Err(CommitError::Irregular("is a loop of links")),
                        "120000" => {
                            links += 1;
                            after = PathBuf::from(OsStr::from_bytes(&self.blob(&object, MAX_LINK_BYTES)?)).join(after);
                        }
                        _ if after.as_os_str().is_empty() => return Ok(Some(Object::File(object, reached.join(name)))),
                        _ => return Ok(None),
                    }
                }
            }
            rest = after;
        }
    }

    fn listing<T>(&self, tree: &str, look: impl FnOnce(&[u8]) -> T) -> Result<T, CommitError> {
        let mut trees = self.trees.lock().unwrap_or_else(PoisonError::into_inner);
        if !trees.contains_key(tree) {
            trees.insert(tree.to_owned(), self.about(&["ls-tree", "-z", "--full-tree"], tree)?);
        }
        Ok(look(&trees[tree]))
    }

    /// The mode and object of a name in a tree.
    fn entry(&self, tree: &str, name: &OsStr) -> Result<Option<(String, String)>, CommitError> {
        self.listing(tree, |listing| {
            listing.split(|byte| *byte == 0).find_map(|line| {
                let (facts, entry_name) = line.split_at(memchr::memchr(b'\t', line)?);
                let mut facts = str::from_utf8(facts).ok().filter(|_| &entry_name[1..] == name.as_bytes())?.split(' ');
                Some((facts.next()?.to_owned(), facts.nth(1)?.to_owned()))
            })
        })
    }

    fn blob(&self, object: &str, limit: u64) -> Result<Vec<u8>, CommitError> {
        let size = self.about(&["cat-file", "-s"], object)?;
        if !String::from_utf8_lossy(&size).trim().parse().is_ok_and(|size: u64| size <= limit) {
            return Err(CommitError::TooLarge(limit));
        }
        self.about(&["cat-file", "blob"], object)
    }

    fn about(&self, command: &[&str], object: &str) -> Result<Vec<u8>, CommitError> {
        self.repository.output(&[command, &[object]].concat(), b"").map_err(|error| match error {
            GitError::Failed { .. } => CommitError::Incomplete { object: object.to_owned(), commit: self.id.clone() },
            other => other.into(),
        })
    }
}
