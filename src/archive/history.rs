//! What an operator's commands need of the ledger beyond its newest entry.

use futures_util::{Stream, StreamExt, stream};

use super::{Ledger, failure};
use crate::evidence::event::KeyKind;
use crate::evidence::ledger::Link;
use crate::evidence::signing::SigningKey;
use crate::outcome::Failure;

const AT_ONCE: usize = 32;

impl Ledger {
    /// In order, from entry `first` to the newest that has been seen.
    pub(super) fn entries_from(&self, first: u64) -> impl Stream<Item = Result<Link, Failure>> + Unpin {
        stream::iter(first.max(1)..=self.length()).map(|number| self.entry(number)).buffered(AT_ONCE)
    }
}

/// An entry by a key that auditors do not trust fails their audit for good, and none trusts a key that was just made.
pub(super) fn refuse_stray_key(key: &SigningKey, has_reserved: impl FnOnce(&str) -> bool) -> Result<(), Failure> {
    let signer = key.signer();
    if signer.kind == KeyKind::Provided || has_reserved(&signer.public_key) {
        return Ok(());
    }
    Err(failure(
        "nothing was changed: this machine's generated key would sign the ledger's entry; set COUNTERFOIL_SIGNING_KEY \
         to a key that auditors trust for these runs",
    ))
}
