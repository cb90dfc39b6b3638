//! Reads objects by their ids, and works out the id that content would have.

use std::fmt;

use aws_lc_rs::digest;
use sha2::{Digest, Sha256};

use super::{GitError, Repository};

/// The hash by which a repository names its objects.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum ObjectFormat {
    #[default]
    Sha1,
    Sha256,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ObjectId {
    bytes: [u8; 32],
    format: ObjectFormat,
}

impl ObjectId {
    /// `None` unless there are as many bytes as one of the hashes has.
    pub fn new(id: &[u8]) -> Option<Self> {
        let format = [ObjectFormat::Sha1, ObjectFormat::Sha256].into_iter().find(|it| it.id_bytes() == id.len())?;
        let mut bytes = [0; 32];
        bytes[..id.len()].copy_from_slice(id);
        Some(Self { bytes, format })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.format.id_bytes()]
    }

    /// Whether it names the blob with this content.
    pub fn names(&self, content: &[u8]) -> bool {
        self.format.blob_id(content) == *self
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.as_bytes()))
    }
}

impl ObjectFormat {
    pub fn id_bytes(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    pub fn blob_id(self, content: &[u8]) -> ObjectId {
        let (header, mut bytes) = (format!("blob {}\0", content.len()), [0; 32]);
        match self {
            Self::Sha256 => bytes = Sha256::new_with_prefix(header).chain_update(content).finalize().into(),
            Self::Sha1 => {
                let mut sha1 = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
                sha1.update(header.as_bytes());
                sha1.update(content);
                bytes[..self.id_bytes()].copy_from_slice(sha1.finish().as_ref());
            }
        }
        ObjectId { bytes, format: self }
    }
}

impl Repository {
    pub fn object_format(&self) -> Result<ObjectFormat, GitError> {
        let name = self.output(&["rev-parse", "--show-object-format"], b"")?;
        Ok(if name.trim_ascii_end() == b"sha256" { ObjectFormat::Sha256 } else { ObjectFormat::Sha1 })
    }

    /// The size of each blob, in order. It is `None` for an object that is gone, or is no blob.
    pub fn blob_sizes(&self, ids: &[impl fmt::Display]) -> Result<Vec<Option<u64>>, GitError> {
        let output = self.batch("--batch-check", ids)?;
        let output = String::from_utf8_lossy(&output);
        let mut lines = output.lines();
        Ok(ids.iter().map(|_| lines.next()?.split_once(" blob ")?.1.parse().ok()).collect())
    }

    /// The blobs' bytes, in order. `None` for one that is gone.
    pub fn blobs(&self, ids: &[impl fmt::Display]) -> Result<Vec<Option<Vec<u8>>>, GitError> {
        let output = self.batch("--batch", ids)?;
        let mut rest = output.as_slice();
        let mut next = || {
            let (header, after) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
            rest = after;
            let size: usize = str::from_utf8(header).ok()?.trim_end().rsplit(' ').next()?.parse().ok()?;
            rest = after.get(size + 1..)?;
            Some(after[..size].to_vec())
        };
        Ok(ids.iter().map(|_| next()).collect())
    }

    fn batch(&self, option: &str, ids: &[impl fmt::Display]) -> Result<Vec<u8>, GitError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let lines: String = ids.iter().map(|id| format!("{id}\n")).collect();
        self.output(&["cat-file", option, "--buffer"], lines.as_bytes())
    }
}
