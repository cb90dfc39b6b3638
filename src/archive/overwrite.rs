//! Replaces and deletes objects. In a bucket only an erasure does, so only its credential needs those rights.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode, UpdateVersion};

use super::{Store, failure};
use crate::config::ArchiveAddress;
use crate::outcome::Failure;

const MAX_BYTES: u64 = 1 << 30;

impl Store {
    /// Two erasures at once would each put back what the other took out. A folder has this lock against that, and a
    /// bucket the versions that `replace` compares.
    pub(super) fn lock_for_erasure(&self) -> Result<Option<File>, Failure> {
        let ArchiveAddress::Folder(path) = &self.address else { return Ok(None) };
        let lock = File::open(path).and_then(|dir| dir.lock().map(|()| Some(dir)));
        lock.map_err(|cause| failure(format!("cannot lock the archive {}: {cause}", self.address)))
    }

    pub(super) async fn read_with_version(&self, name: &str) -> Result<(Bytes, UpdateVersion), Failure> {
        let failed = |error| self.failed("read", name, &error);
        let found = self.objects.get(&Path::from(name)).await.map_err(failed)?;
        if found.meta.size > MAX_BYTES {
            let limit = crate::text::size(MAX_BYTES);
            return Err(failure(format!("{name} is over {limit}; delete it with the store's own tools")));
        }
        let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
        Ok((found.bytes().await.map_err(failed)?, version))
    }

    /// It is atomic.
    pub(super) async fn replace(&self, name: &str, read: UpdateVersion, bytes: Vec<u8>) -> Result<(), Failure> {
        let mode = if self.address.cloud().is_some() { PutMode::Update(read) } else { PutMode::Overwrite };
        let replaced = self.objects.put_opts(&Path::from(name), bytes.into(), mode.into()).await;
        replaced.map(drop).map_err(|error| self.failed_to_change("replace", name, &error))
    }

    pub(super) async fn delete(&self, name: &str) -> Result<(), Failure> {
        match self.objects.delete(&Path::from(name)).await {
            Err(Error::NotFound { .. }) => Ok(()),
            deleted => deleted.map_err(|error| self.failed_to_change("delete", name, &error)),
        }
    }

    /// What killed writers left in `folder`. The library writes a file as `NAME#1` first, and lists no such name.
    pub(super) fn drafts(&self, folder: &str) -> Result<Vec<PathBuf>, Failure> {
        let ArchiveAddress::Folder(root) = &self.address else { return Ok(Vec::new()) };
        let failed = |cause| failure(format!("cannot list {folder} in the archive {}: {cause}", self.address));
        let entries = match fs::read_dir(root.join(Path::from(folder).as_ref())) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(failed)?,
        };
        let is_draft = |name: &str| name.split_once('#').is_some_and(|(_, number)| number.parse::<u64>().is_ok());
        Ok(entries.iter().filter(|entry| is_draft(&entry.file_name().to_string_lossy())).map(|it| it.path()).collect())
    }

    fn failed_to_change(&self, verb: &str, name: &str, error: &Error) -> Failure {
        let advice = match error {
            Error::PermissionDenied { .. } => "check that the credential may do so, and that no lock holds the object",
            Error::Precondition { .. } => "another erasure changed it meanwhile",
            _ => return self.failed(verb, name, error),
        };
        failure(format!("cannot {verb} {name} in the archive {}: {advice}", self.address))
    }
}
