//! One entry, and its stored form: a line of JSON, and a line with its signature.

use bstr::ByteSlice;
use chrono::{DateTime, SubsecRound, Utc};
use serde::ser::Error as _;
use serde::{Deserialize, Serialize};

use super::{Act, Standing};
use crate::evidence::signing::{PublicKey, SigningKey, sha256};

const VERSION: u32 = 1;
/// Comes before the signed line, so that no other signature of ours can pass for an entry's.
const PURPOSE: &[u8] = b"counterfoil ledger\n";
pub const MAX_ENTRY_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    v: u32,
    /// From 1, without gaps.
    pub number: u64,
    /// The digest of the entry before. Empty in the first.
    pub prev: String,
    /// Never before that of the entry before, so that a slow clock cannot reopen a period.
    pub at: DateTime<Utc>,
    pub signer: String,
    pub act: Act,
    /// After this entry, so that a job reads the newest entry and not the history.
    pub standing: Standing,
}

/// An entry whose signature holds, by the key that it names.
#[derive(Debug, Clone)]
pub struct Link {
    pub entry: Entry,
    /// Of both stored lines.
    pub digest: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SignatureLine {
    signature: String,
}

#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("is not a ledger entry")]
    Malformed,
    #[error("was altered: its signature does not match")]
    Altered,
    #[error("holds entry {0}")]
    Misplaced(u64),
    #[error("has format {0}, which only a newer counterfoil reads")]
    Newer(u32),
}

/// What every format of an entry has.
#[derive(Deserialize)]
struct AnyFormat {
    v: u32,
}

impl Link {
    /// The time of an entry that follows `tip`.
    pub fn time_after(tip: Option<&Self>, now: DateTime<Utc>) -> DateTime<Utc> {
        let now = now.trunc_subsecs(3);
        tip.map_or(now, |tip| tip.entry.at.max(now))
    }

    /// The entry that follows `tip`, and its stored form.
    pub fn after(
        tip: Option<&Self>,
        at: DateTime<Utc>,
        act: Act,
        key: &SigningKey,
    ) -> serde_json::Result<(Self, Vec<u8>)> {
        let (last, prev, mut standing) = tip.map_or_else(
            || (0, String::new(), Standing::default()),
            |tip| (tip.entry.number, tip.digest.clone(), tip.entry.standing.clone()),
        );
        let number = last.checked_add(1).ok_or_else(|| serde_json::Error::custom("the ledger has no number left"))?;
        standing.apply(number, at, &act);
        let entry = Entry { v: VERSION, number, prev, at, signer: key.signer().public_key, act, standing };
        let line = serde_json::to_vec(&entry)?;
        let signature = serde_json::to_vec(&SignatureLine { signature: key.sign_plainly(&[PURPOSE, &line].concat()) })?;
        let bytes = [line.as_slice(), b"\n", &signature, b"\n"].concat();
        Ok((Self { entry, digest: sha256(&bytes) }, bytes))
    }

    /// Reads what is stored as entry `number`.
    pub fn read(number: u64, bytes: &[u8]) -> Result<Self, EntryError> {
        let (line, rest) = bytes.split_once_str(b"\n").ok_or(EntryError::Malformed)?;
        let entry = serde_json::from_slice(line).ok().filter(|entry: &Entry| entry.v == VERSION).ok_or_else(|| {
            let newer = serde_json::from_slice(line).ok().filter(|any: &AnyFormat| any.v > VERSION);
            newer.map_or(EntryError::Malformed, |any| EntryError::Newer(any.v))
        })?;
        let stored: SignatureLine = serde_json::from_slice(rest).map_err(|_| EntryError::Malformed)?;
        // The signature's own line is unsigned, so it has one spelling.
        let is_as_written = serde_json::to_vec(&stored).is_ok_and(|usual| rest.strip_suffix(b"\n") == Some(&usual));
        let signed = |key: PublicKey| key.signed_plainly(&[PURPOSE, line].concat(), &stored.signature);
        if !is_as_written || !PublicKey::parse(&entry.signer).is_some_and(signed) {
            return Err(EntryError::Altered);
        }
        if entry.number != number {
            return Err(EntryError::Misplaced(entry.number));
        }
        Ok(Self { entry, digest: sha256(bytes) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::ledger::Release;

    #[test]
    fn no_byte_of_an_entry_can_change() {
        let data = tempfile::tempdir().unwrap();
        let key = SigningKey::load(None, data.path()).unwrap();
        let act = Act::Release(Release { reservation: 1, by: "a".into(), reason: "b".into() });
        let (link, bytes) = Link::after(None, Utc::now(), act, &key).unwrap();
        assert_eq!(Link::read(1, &bytes).unwrap().entry, link.entry);
        assert!(Link::read(2, &bytes).is_err());
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 1;
            assert!(Link::read(1, &changed).is_err(), "byte {index}");
        }
        assert!(Link::read(1, &[&bytes, &b"\n"[..]].concat()).is_err());
    }

    #[test]
    fn nothing_follows_the_highest_number() {
        let data = tempfile::tempdir().unwrap();
        let key = SigningKey::load(None, data.path()).unwrap();
        let act = Act::Release(Release { reservation: 1, by: "a".into(), reason: "b".into() });
        let (mut tip, _) = Link::after(None, Utc::now(), act.clone(), &key).unwrap();
        tip.entry.number = u64::MAX;
        assert!(Link::after(Some(&tip), Utc::now(), act, &key).is_err());
    }
}
