//! The archive that runs share: a bucket or a folder with every bundle, and the ledger that accounts for them.
//!
//! ```text
//! ledger/000000000001.jsonl    one entry
//! runs/<run id>/               one bundle
//! resumed/<journal head>       the run that went on from that state
//! erased/<run id>              empty: content of that run was erased
//! ```
//!
//! A run only reads objects and creates new ones.

mod add;
mod audit;
mod booking;
mod bundles;
mod cloud;
mod erase;
mod grant;
mod ledger;
mod operator;
mod overwrite;
mod signed_in;
mod store;

use std::fs;
use std::path::Path;

pub use add::{Delivered, Delivery};
pub use audit::Audit;
pub use booking::{Applicant, Booking, covering};
pub use erase::{Affected, Selection, Survey};
pub use ledger::Ledger;
pub use store::Store;

use crate::config::{ArchiveAddress, Settings};
use crate::host::Host;
use crate::identity::JobToken;
use crate::outcome::{ErrorCode, Failure};

/// Allowances without an `[archive]` are kept in the data folder.
pub fn address(settings: &Settings, host: &Host) -> Option<ArchiveAddress> {
    let embedded = || (!settings.allowances.is_empty()).then(|| ArchiveAddress::Folder(host.data_dir.join("archive")));
    settings.archive.clone().or_else(embedded)
}

/// For an operator's commands, which outside a CI job take their credential from the environment.
pub fn operators_address(settings: &Settings, host: &Host) -> Option<ArchiveAddress> {
    let mut address = address(settings, host)?;
    if let ArchiveAddress::Bucket(bucket) = &mut address {
        bucket.sign_in.take_if(|sign_in| !JobToken::is_offered(&sign_in.token_env, &host.environment));
    }
    Some(address)
}

pub fn lies_in(folder: &Path) -> bool {
    let mut names = fs::read_dir(folder.join(ledger::FOLDER)).into_iter().flatten().flatten();
    names.any(|file| ledger::entry_number(&file.file_name().to_string_lossy()).is_some())
}

fn failure(message: impl ToString) -> Failure {
    Failure::new(ErrorCode::Archive, message)
}
