//! A temporary repository of our own. It has none of a clone's hooks, filters or settings.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;
use chrono::{DateTime, Utc};
use tempfile::TempDir;

use super::{Folders, GITLINK, GitError, ObjectFormat, Repository};

const LINK: u32 = 0o120_000;
/// The same patch must give the same tree on every machine.
const SETTINGS: [&str; 7] = [
    "core.ignoreCase=false",
    "core.precomposeUnicode=false",
    "core.protectHFS=true",
    "core.safecrlf=false",
    "core.eol=lf",
    "gc.auto=0",
    "maintenance.auto=false",
];

#[derive(Debug, thiserror::Error)]
pub enum ScratchError {
    #[error(transparent)]
    Git(#[from] GitError),
    #[error("cannot work in a temporary repository: {0}; check TMPDIR and its free space")]
    Io(#[from] io::Error),
}

/// What a tree has at a path.
#[derive(Debug, Clone, PartialEq)]
pub struct TreeEntry {
    pub mode: u32,
    pub id: String,
}

impl TreeEntry {
    pub fn is_file(&self) -> bool {
        !self.is_link() && !self.is_submodule()
    }

    pub fn is_link(&self) -> bool {
        self.mode == LINK
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == GITLINK
    }

    fn parse(mode: &str, id: &str) -> Option<Self> {
        let mode = u32::from_str_radix(mode, 8).ok().filter(|&mode| mode != 0)?;
        Some(Self { mode, id: id.to_owned() })
    }
}

#[derive(Debug)]
pub struct TreeChange {
    /// From the top of the repository.
    pub path: PathBuf,
    pub old: Option<TreeEntry>,
    pub new: Option<TreeEntry>,
}

pub struct NewCommit<'a> {
    pub tree: &'a str,
    pub parent: &'a str,
    pub message: &'a str,
    pub name: &'a str,
    pub email: &'a str,
    pub time: DateTime<Utc>,
}

pub struct Scratch {
    pub(super) repository: Repository,
    pub(super) format: ObjectFormat,
    _folder: TempDir,
}

impl Scratch {
    pub fn new(temp_dir: &Path, search_path: OsString, format: ObjectFormat) -> Result<Self, ScratchError> {
        let folder = tempfile::Builder::new().prefix("counterfoil-git-").tempdir_in(temp_dir)?;
        let top = folder.path().canonicalize()?;
        let repository = Repository { workspace: top.clone(), top, search_path };
        let scratch = Self { repository, format, _folder: folder };
        let hash = if format == ObjectFormat::Sha256 { "sha256" } else { "sha1" };
        scratch.run(&["init", "--quiet", "--template=", "--object-format", hash], b"")?;
        Ok(scratch)
    }

    /// One that can read the clone's objects, and writes none there.
    pub fn borrowing(clone: &Repository, temp_dir: &Path) -> Result<Self, ScratchError> {
        let scratch = Self::new(temp_dir, clone.search_path.clone(), clone.object_format()?)?;
        let objects = Folders::of(&clone.top)?.common.join("objects");
        fs::write(scratch.repository.top.join(".git/objects/info/alternates"), objects.as_os_str().as_bytes())?;
        Ok(scratch)
    }

    pub(super) fn command(&self, args: &[&str]) -> Command {
        let settings = SETTINGS.iter().flat_map(|setting| ["-c", setting]);
        let mut git = self.repository.command(&settings.collect::<Vec<_>>());
        git.args(args).env("GIT_ATTR_NOSYSTEM", "1");
        git
    }

    pub(super) fn run(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>, GitError> {
        Repository::feed(self.command(args), args, input)
    }

    /// For a command that prints one id.
    pub(super) fn id_from(&self, args: &[&str], input: &[u8]) -> Result<String, GitError> {
        Ok(self.run(args, input)?.trim().to_str_lossy().into_owned())
    }

    pub fn blob(&self, entry: &TreeEntry) -> Result<Vec<u8>, GitError> {
        self.run(&["cat-file", "blob", &entry.id], b"")
    }

    /// Every file, link and submodule of a commit or tree.
    pub fn entries(&self, tree: &str) -> Result<Vec<(PathBuf, TreeEntry)>, GitError> {
        let listing = self.run(&["ls-tree", "-r", "-z", tree], b"")?;
        let entry = |line: &[u8]| {
            let (facts, path) = line.split_once_str("\t")?;
            let (mode, rest) = facts.to_str().ok()?.split_once(' ')?;
            Some((path_of(path), TreeEntry::parse(mode, rest.split_once(' ')?.1)?))
        };
        Ok(fields(&listing).filter_map(entry).collect())
    }

    /// Compares two commits or trees.
    pub fn changes(&self, from: &str, to: &str) -> Result<Vec<TreeChange>, GitError> {
        let listing =
            self.run(&["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", from, to], b"")?;
        let change = |pair: &[&[u8]]| {
            let facts = pair[0].to_str_lossy();
            let facts: Vec<_> = facts.trim_start_matches(':').split(' ').collect();
            let side = |at: usize| TreeEntry::parse(facts.get(at)?, facts.get(at + 2)?);
            TreeChange { path: path_of(pair[1]), old: side(0), new: side(1) }
        };
        Ok(fields(&listing).collect::<Vec<_>>().chunks_exact(2).map(change).collect())
    }

    pub fn message_of(&self, commit: &str) -> Result<String, GitError> {
        let object = self.run(&["cat-file", "commit", commit], b"")?;
        Ok(object.split_once_str("\n\n").unwrap_or_default().1.to_str_lossy().into_owned())
    }

    /// The commit's id follows from `commit` alone.
    pub fn commit(&self, commit: &NewCommit<'_>) -> Result<String, GitError> {
        let NewCommit { tree, parent, message, name, email, time } = commit;
        let who = format!("{name} <{email}> {} +0000", time.timestamp());
        let object = format!("tree {tree}\nparent {parent}\nauthor {who}\ncommitter {who}\n\n{message}");
        self.id_from(&["hash-object", "-w", "-t", "commit", "--stdin"], object.as_bytes())
    }
}

/// The parts of a listing in which each ends with a zero byte.
pub(super) fn fields(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split_inclusive(|&byte| byte == 0).map(|field| field.strip_suffix(b"\0").unwrap_or(field))
}

pub(super) fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
