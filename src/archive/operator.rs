//! What an operator's commands need of the ledger beyond its newest entry.

use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::{Ledger, failure};
use crate::evidence::event::KeyKind;
use crate::evidence::ledger::{Act, Entry, Link, Release, Reservation};
use crate::evidence::signing::SigningKey;
use crate::outcome::Failure;

const AT_ONCE: usize = 32;

impl Ledger {
    /// In order, from entry `first` to the newest that has been seen.
    pub(super) fn entries_from(&self, first: u64) -> impl Stream<Item = Result<Link, Failure>> + Unpin {
        stream::iter(first.max(1)..=self.length()).map(|number| self.entry(number)).buffered(AT_ONCE)
    }

    /// Frees what a killed run holds, and gives its reservation.
    pub async fn release(&mut self, release: Release, key: &SigningKey) -> Result<Reservation, Failure> {
        let number = release.reservation;
        let mut entries = self.entries_from(number);
        let first = entries.try_next().await?.map(|link| link.entry).filter(|entry| entry.number == number);
        let Some(Entry { act: Act::Reserve(reservation), signer, .. }) = first else {
            return Err(failure(format!(
                "entry {number} is no reservation; `counterfoil allowances` lists the open ones"
            )));
        };
        refuse_stray_key(key, |ours| ours == signer)?;
        while let Some(Link { entry, .. }) = entries.try_next().await? {
            let verb = match entry.act {
                Act::Settle(its) if its.reservation == number => "settled",
                Act::Release(its) if its.reservation == number => "released",
                _ => continue,
            };
            return Err(failure(format!("entry {} has already {verb} run {}", entry.number, reservation.run)));
        }
        drop(entries);
        self.append(key, |_, _| Ok(Act::Release(release.clone()))).await?;
        Ok(reservation)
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
