//! The workspace just before the first change, and where each file's content can be had again.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sha2::{Digest, Sha256};

use super::copies::{Copies, CopyLocation};
use super::scan::ScanScope;
use super::stat::{FileTime, Stat};
use super::{ChangeError, Version};
use crate::git::{ObjectId, Repository};

pub struct Baseline {
    pub scope: ScanScope,
    pub git: Option<Repository>,
    /// Keyed by the folder's path, relative to the workspace.
    pub folders: HashMap<OsString, BaselineFolder>,
    /// Ignored paths and credentials. They are not the run's work, whatever becomes of the ignore rules.
    pub left_out: HashSet<PathBuf>,
    /// The inodes of the credentials, which may have other names.
    pub credentials: HashSet<u64>,
    pub unlisted: HashSet<PathBuf>,
    pub copies: Copies,
    /// When the baseline was taken, by the file system's clock.
    pub taken_at: FileTime,
    /// The files that a file tool has made since. They are the run's work, even if git ignores them.
    pub made_by_tools: Mutex<HashSet<PathBuf>>,
}

/// The files of one folder. Their names share a buffer, as there may be millions.
#[derive(Default)]
pub struct BaselineFolder {
    pub names: Vec<u8>,
    /// In the order of their names.
    pub files: Vec<BaselineFile>,
}

pub struct BaselineFile {
    name: Range<u32>,
    pub stat: Stat,
    pub source: ContentSource,
}

#[derive(Clone, Copy)]
pub enum ContentSource {
    GitBlob(ObjectId),
    /// In git LFS's store, under this SHA-256.
    Lfs([u8; 32]),
    Copy([u8; 32], CopyLocation),
    /// The file has not been read yet, or is unreadable or too large, which matters only if it changes. A tracked file
    /// has its id from git's index.
    Unread(Option<ObjectId>),
}

impl BaselineFile {
    pub fn name<'a>(&self, names: &'a [u8]) -> &'a OsStr {
        OsStr::from_bytes(&names[self.name.start as usize..self.name.end as usize])
    }

    /// Whether the file still has its mode and content from the baseline. `now` is its present stat data. Needs no git.
    pub fn is_unchanged(&self, root: &Path, path: &Path, now: &Stat) -> Result<bool, ChangeError> {
        if (now.mode, now.size) != (self.stat.mode, self.stat.size) {
            return Ok(false);
        }
        let read = || Version::read(root, path, now).map(|version| version.bytes);
        Ok(match self.source {
            ContentSource::GitBlob(id) => {
                read().map(|bytes| id.names(&bytes) || id.names(&with_plain_line_ends(&bytes)))?
            }
            ContentSource::Lfs(digest) | ContentSource::Copy(digest, _) => Sha256::digest(read()?)[..] == digest,
            // With no content to compare, these two must do. They survive a move away and back.
            ContentSource::Unread(_) => (now.inode, now.modified) == (self.stat.inode, self.stat.modified),
        })
    }
}

impl BaselineFolder {
    /// Files must be pushed in the order of their names, which `position` relies on.
    pub fn push(&mut self, name: &OsStr, stat: Stat, source: ContentSource) {
        let start = self.names.len() as u32;
        self.names.extend_from_slice(name.as_bytes());
        self.files.push(BaselineFile { name: start..self.names.len() as u32, stat, source });
    }

    pub fn position(&self, name: &OsStr) -> Option<usize> {
        self.files.binary_search_by(|file| file.name(&self.names).cmp(name)).ok()
    }
}

impl Baseline {
    pub fn file(&self, path: &Path) -> Option<&BaselineFile> {
        let folder = self.folders.get(path.parent()?.as_os_str())?;
        folder.files.get(folder.position(path.file_name()?)?)
    }

    /// Each path as it was, or `None` if there was no such file. Runs git.
    pub fn versions(&self, paths: &[&Path]) -> Result<Vec<Option<Version>>, ChangeError> {
        let in_git =
            |path: &&Path| if let ContentSource::GitBlob(id) = self.file(path)?.source { Some(id) } else { None };
        let ids: Vec<_> = paths.iter().filter_map(in_git).collect();
        let mut blobs = self.git.as_ref().map(|git| git.blobs(&ids)).transpose()?.into_iter().flatten();
        let version = |path: &&Path| {
            let Some(BaselineFile { stat, source, .. }) = self.file(path) else { return Ok(None) };
            let bytes = match source {
                ContentSource::GitBlob(_) => blobs.next().flatten().and_then(|blob| checked_out(blob, stat.size)),
                ContentSource::Lfs(digest) => self.git.as_ref().and_then(|git| git.lfs_content(digest)),
                ContentSource::Copy(digest, location) => {
                    let bytes =
                        self.copies.get(*location, stat.size).filter(|bytes| Sha256::digest(bytes)[..] == digest[..]);
                    Some(bytes.ok_or_else(|| ChangeError::NotKept(path.into()))?)
                }
                ContentSource::Unread(_) => None,
            };
            let bytes = bytes.ok_or_else(|| ChangeError::Lost(path.into()))?;
            Ok(Some(Version { mode: stat.mode, permissions: stat.permissions, bytes: bytes.into() }))
        };
        paths.iter().map(version).collect()
    }
}

fn with_plain_line_ends(bytes: &[u8]) -> Vec<u8> {
    bstr::ByteSlice::replace(bytes, "\r\n", "\n")
}

/// The file of `size` bytes that git stored as `blob`, with or without turning CRLF into LF.
fn checked_out(blob: Vec<u8>, size: u64) -> Option<Vec<u8>> {
    let fits = |bytes: &Vec<u8>| bytes.len() as u64 == size;
    if fits(&blob) {
        return Some(blob);
    }
    Some(blob.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..])).filter(fits)
}
