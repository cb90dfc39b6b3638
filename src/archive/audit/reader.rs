//! Reads an archive from many threads: a folder in place, and a bucket through temporary copies.

use std::fs;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::archive::ledger::entry_name;
use crate::archive::{Store, bundles, failure};
use crate::config::ArchiveAddress;
use crate::evidence::fleet::cores;
use crate::evidence::ledger::MAX_ENTRY_BYTES;
use crate::outcome::Failure;
use crate::text;

/// Each mostly waits for the store.
const THREADS_FOR_A_BUCKET: usize = 32;
/// While one waits for the disk, another can work.
const THREADS_FOR_A_CORE: usize = 3;
const MAX_BUNDLE_FILES: usize = 1000;
const MAX_BUNDLE_BYTES: u64 = 1 << 30;

pub struct Reader<'a> {
    pub store: &'a Store,
    pub runtime: &'a Runtime,
    pub temp_dir: &'a Path,
}

/// A bundle on this machine, for as long as this lasts.
pub struct LocalBundle {
    pub dir: PathBuf,
    _copy: Option<TempDir>,
}

impl Reader<'_> {
    fn folder(&self) -> Option<&Path> {
        if let ArchiveAddress::Folder(path) = &self.store.address { Some(path) } else { None }
    }

    pub fn threads(&self) -> usize {
        self.folder().map_or(THREADS_FOR_A_BUCKET, |_| THREADS_FOR_A_CORE * cores())
    }

    pub fn names(&self, folder: &str) -> Result<Vec<String>, Failure> {
        self.runtime.block_on(self.store.names(folder))
    }

    /// The outer error is the store's, and the inner one the entry's.
    pub fn entry(&self, number: u64) -> Result<Result<Vec<u8>, String>, Failure> {
        let name = entry_name(number);
        let Some(folder) = self.folder() else {
            let bytes = self.runtime.block_on(self.store.read(&name, MAX_ENTRY_BYTES))?;
            return Ok(bytes.map(Vec::from).ok_or_else(|| "is missing".to_owned()));
        };
        Ok(text::read_regular_as_it_is(&folder.join(name), MAX_ENTRY_BYTES).map(String::into_bytes).map_err(|cause| {
            match cause.kind() {
                std::io::ErrorKind::NotFound => "is missing".to_owned(),
                _ => format!("cannot be read: {cause}"),
            }
        }))
    }

    /// The errors are those of `entry`.
    pub fn bundle(&self, run: &str) -> Result<Result<LocalBundle, String>, Failure> {
        let prefix = format!("{}/{run}", bundles::FOLDER);
        if let Some(folder) = self.folder() {
            return Ok(Ok(LocalBundle { dir: folder.join(prefix), _copy: None }));
        }
        let files = self.runtime.block_on(self.store.files_below(&prefix, MAX_BUNDLE_FILES + 1))?;
        if files.len() > MAX_BUNDLE_FILES || files.iter().map(|(_, size)| size).sum::<u64>() > MAX_BUNDLE_BYTES {
            return Ok(Err(format!("has over {MAX_BUNDLE_FILES} files, or over {} MiB", MAX_BUNDLE_BYTES >> 20)));
        }
        let read = files.iter().map(async |(name, size)| self.store.read(&format!("{prefix}/{name}"), *size).await);
        let contents = self.runtime.block_on(try_join_all(read))?;
        let no_room =
            |cause| failure(format!("cannot copy a bundle to {}: {cause}; set TMPDIR", self.temp_dir.display()));
        let copy = tempfile::tempdir_in(self.temp_dir).map_err(no_room)?;
        for ((name, _), bytes) in files.iter().zip(contents) {
            // The library admits no `..` in a name.
            let (path, Some(bytes)) = (copy.path().join(name), bytes) else { continue };
            if let Err(cause) =
                fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, bytes))
            {
                return if cause.kind() == std::io::ErrorKind::StorageFull {
                    Err(no_room(cause))
                } else {
                    Ok(Err(format!("{name}: {cause}")))
                };
            }
        }
        Ok(Ok(LocalBundle { dir: copy.path().to_owned(), _copy: Some(copy) }))
    }
}
