//! Objects by name, in a bucket or a folder.

use std::error::Error as _;
use std::fs;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

use super::{cloud, failure};
use crate::config::ArchiveAddress;
use crate::host::Host;
use crate::identity::SignIn;
use crate::net::ConnectOptions;
use crate::outcome::Failure;
use crate::text;

/// How often a write is tried whose result was lost.
const WRITE_ATTEMPTS: usize = 3;

pub struct Store {
    pub(super) objects: Box<dyn ObjectStore>,
    /// A bucket's server.
    endpoint: Option<String>,
    sign_in: Option<Arc<SignIn>>,
    pub address: ArchiveAddress,
}

impl Store {
    /// Sends no request. A folder must exist.
    pub fn open(address: ArchiveAddress, host: &Host) -> Result<Self, Failure> {
        let mut sign_in = None;
        let (objects, endpoint): (Box<dyn ObjectStore>, _) = match &address {
            ArchiveAddress::Folder(path) => {
                let missing = |cause| failure(format!("cannot open the archive {address}: {cause}; check its path"));
                fs::read_dir(path).map_err(missing)?;
                (Box::new(LocalFileSystem::new_with_prefix(path).map_err(failure)?.with_fsync(true)), None)
            }
            ArchiveAddress::Bucket(bucket) => {
                if let Some(settings) = &bucket.sign_in {
                    sign_in = Some(Arc::new(SignIn::new(
                        settings,
                        ConnectOptions::usual(cloud::IDLE_TIMEOUT),
                        &host.environment,
                    )?));
                }
                let (whole, endpoint) = cloud::open(bucket, sign_in.clone(), host)
                    .map_err(|why| failure(format!("the archive {address}: {why}")))?;
                (Box::new(PrefixStore::new(whole, bucket.prefix.as_str())), Some(endpoint))
            }
        };
        Ok(Self { objects, endpoint, sign_in, address })
    }

    /// As `open`, and makes a folder that is not there yet.
    pub fn open_to_write(address: ArchiveAddress, host: &Host) -> Result<Self, Failure> {
        if let ArchiveAddress::Folder(path) = &address {
            let failed = |cause| failure(format!("cannot make the archive {address}: {cause}; check its path"));
            fs::create_dir_all(path).map_err(failed)?;
        }
        Self::open(address, host)
    }

    pub async fn exists(&self, name: &str) -> Result<bool, Failure> {
        match self.objects.head(&Path::from(name)).await {
            Err(Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(|error| self.failed("read", name, &error)),
        }
    }

    /// `None` if there is no such object.
    pub async fn read(&self, name: &str, most_bytes: u64) -> Result<Option<Bytes>, Failure> {
        let found = match self.objects.get(&Path::from(name)).await {
            Err(Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(|error| self.failed("read", name, &error))?,
        };
        if found.meta.size > most_bytes {
            let (address, limit) = (&self.address, crate::text::size(most_bytes));
            return Err(failure(format!(
                "{name} in the archive {address} is over the limit of {limit}; tell the archive's owner"
            )));
        }
        found.bytes().await.map(Some).map_err(|error| self.failed("read", name, &error))
    }

    /// The objects and the folders that lie directly in `folder`.
    pub async fn names(&self, folder: &str) -> Result<Vec<String>, Failure> {
        let listed = self.objects.list_with_delimiter(Some(&Path::from(folder))).await;
        let listed = listed.map_err(|error| self.failed("list", folder, &error))?;
        let paths = listed.common_prefixes.iter().chain(listed.objects.iter().map(|object| &object.location));
        // A console makes a folder by storing an empty object under its name.
        Ok(paths.filter(|path| path.as_ref() != folder).filter_map(Path::filename).map(str::to_owned).collect())
    }

    /// The first `most` objects at any depth, each with its name from `folder` and its size.
    pub async fn files_below(&self, folder: &str, most: usize) -> Result<Vec<(String, u64)>, Failure> {
        let listed = self.objects.list(Some(&Path::from(folder))).take(most).try_collect::<Vec<_>>().await;
        let listed = listed.map_err(|error| self.failed("list", folder, &error))?;
        let named =
            |object: &ObjectMeta| Some(object.location.as_ref().strip_prefix(folder)?.strip_prefix('/')?.to_owned());
        Ok(listed.iter().filter_map(|object| Some((named(object)?, object.size))).collect())
    }

    /// Whether the object now holds `bytes`. It does not if another writer came first.
    pub async fn create(&self, name: &str, bytes: Bytes) -> Result<bool, Failure> {
        let (path, mut attempts) = (Path::from(name), 1..);
        loop {
            let Err(error) = self.objects.put_opts(&path, bytes.clone().into(), PutMode::Create.into()).await else {
                return Ok(true);
            };
            let failed = || self.failed("write", name, &error);
            // Where a credential may only create, Azure refuses a name that is taken before it reads the condition.
            let is_denied = matches!(error, Error::PermissionDenied { .. });
            if !is_denied && !matches!(error, Error::AlreadyExists { .. } | Error::Generic { .. }) {
                return Err(failed());
            }
            // A write whose answer was lost may have happened, and a repeated one then meets itself.
            let stored = match self.objects.get(&path).await {
                Err(Error::NotFound { .. }) if !is_denied && attempts.next() < Some(WRITE_ATTEMPTS) => continue,
                stored => stored.map_err(|_| failed())?,
            };
            return Ok(stored.meta.size == bytes.len() as u64 && stored.bytes().await.map_err(|_| failed())? == bytes);
        }
    }

    pub(super) fn failed(&self, verb: &str, name: &str, error: &Error) -> Failure {
        let advice = match (error, &self.endpoint) {
            (_, None) => "check the folder's permissions and free space".into(),
            (Error::PermissionDenied { .. } | Error::Unauthenticated { .. }, _) => {
                "check the credential, and that it may list, read and create objects there".into()
            }
            (Error::NotFound { .. }, _) => "check that the bucket exists".into(),
            // A sign-in that fails has no kind of its own.
            (_, Some(endpoint)) => format!("check the credential, the address {endpoint}, and that it is up"),
        };
        // The outer messages repeat the request's address, whose query may be a credential.
        let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        if let Some(refusal) = cause.and_then(|cause| cause.downcast_ref::<Failure>()) {
            return failure(format!("the archive {}: {refusal}", self.address));
        }
        // A store's error may repeat the token that it refused.
        let cause = cause.map_or_else(|| error.to_string(), ToString::to_string);
        let cause = text::inert_line(&self.sign_in.iter().fold(cause, |text, sign_in| sign_in.masked(text)), 300);
        failure(format!("cannot {verb} {name} in the archive {} ({cause}): {advice}", self.address))
    }
}
