//! Puts a sealed bundle into the archive.

use std::collections::BTreeMap;

use futures_util::future::{join_all, try_join_all};

use super::{Store, failure};
use crate::evidence::{BundleFiles, EVIDENCE, JOURNAL_DIR, SIGNATURE};
use crate::outcome::Failure;
use crate::tree;

pub(super) const FOLDER: &str = "runs";

/// An empty object that tells a resumed run of an erasure, without its reading the whole ledger.
pub(super) fn erasure_mark(run: &str) -> String {
    format!("erased/{run}")
}

/// The sizes of the files beside `evidence/`.
pub(super) fn attachment_sizes(files: &BundleFiles) -> BTreeMap<String, u64> {
    let beside = files.iter().filter(|(name, _)| !name.contains('/'));
    beside.map(|(name, bytes)| (name.clone(), bytes.len() as u64)).collect()
}

/// It may be repeated after a failure.
pub(super) async fn upload(store: &Store, run: &str, mut files: BundleFiles) -> Result<(), Failure> {
    let put = async |(name, bytes): (String, Vec<u8>)| {
        let name = format!("{FOLDER}/{run}/{name}");
        let is_ours = store.create(&name, bytes.into()).await?;
        let taken = || failure(format!("the archive {} already holds another {name}; tell its owner", store.address));
        is_ours.then_some(()).ok_or_else(taken)
    };
    // The signature comes last, so that half a bundle never verifies.
    let signature = files.remove_entry(&format!("{EVIDENCE}/{SIGNATURE}"));
    // Each write is awaited even if another fails, since one that is abandoned leaves a draft in a folder.
    join_all(files.into_iter().map(&put)).await.into_iter().collect::<Result<(), _>>()?;
    try_join_all(signature.map(&put)).await.map(drop)
}

/// A killed upload leaves drafts, and a bundle with a file too many does not verify.
pub(super) fn remove_drafts(store: &Store, run: &str) -> Result<(), Failure> {
    for part in ["", EVIDENCE, &format!("{EVIDENCE}/{JOURNAL_DIR}")] {
        for draft in store.drafts(&format!("{FOLDER}/{run}/{part}"))? {
            tree::remove(&draft).map_err(|cause| failure(format!("cannot delete {}: {cause}", draft.display())))?;
        }
    }
    Ok(())
}
