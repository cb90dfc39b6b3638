//! The single checks on a bundle's files.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::figures;
use super::inventory::Inventory;
use super::verification::CheckResult;
use crate::evidence::bundle::layout::{
    ATTESTATION, REPORT, SIGNATURE, SUMS, TIMESTAMP, UNTRUSTED_COMMENT, trusted_comment,
};
use crate::evidence::journal::Chain;
use crate::evidence::report::{Report, tables};
use crate::evidence::signing::timestamp::{Authorities, Timestamp};
use crate::evidence::signing::{PublicKey, SignatureError, sha256};

impl Inventory {
    pub(super) fn file(&self, name: &str) -> Result<&[u8], String> {
        self.files.get(name).map(Vec::as_slice).ok_or_else(|| format!("{name} is missing"))
    }

    pub(super) fn text(&self, name: &str) -> Result<&str, String> {
        str::from_utf8(self.file(name)?).map_err(|_| format!("{name} is not UTF-8"))
    }

    /// minisign ignores changes outside the signed parts of its file. We do not.
    pub(super) fn signed_comment(&self) -> Result<&str, String> {
        match self.text(SIGNATURE)?.splitn(5, '\n').collect::<Vec<_>>()[..] {
            [first, signature, comment, last, ""]
                if first.strip_prefix("untrusted comment: ") == Some(UNTRUSTED_COMMENT)
                    && !signature.ends_with('\r')
                    && !last.ends_with('\r') =>
            {
                comment.strip_prefix("trusted comment: ")
            }
            _ => None,
        }
        .ok_or_else(|| format!("{SIGNATURE} is not as counterfoil writes it"))
    }

    pub(super) fn signer<'a>(&self, keys: &'a [PublicKey]) -> Result<&'a PublicKey, String> {
        let advice = "give the signer's public key with --key";
        if keys.is_empty() {
            return Err(format!("this machine has no key of its own; {advice}"));
        }
        self.signer_among(keys)?.ok_or_else(|| {
            let trusted: Vec<_> = keys.iter().map(PublicKey::line).collect();
            format!("{}, not by {}; {advice}", SignatureError::OtherKey, trusted.join(" or "))
        })
    }

    /// For the keys of a file of signers, which may be too many to name.
    pub(super) fn listed_signer<'a>(&self, keys: &'a [PublicKey]) -> Result<&'a PublicKey, String> {
        self.signer_among(keys)?.ok_or_else(|| "the signature was made by a key that --signers does not list".into())
    }

    fn signer_among<'a>(&self, keys: &'a [PublicKey]) -> Result<Option<&'a PublicKey>, String> {
        for key in keys {
            match key.verify(self.file(SUMS)?, self.text(SIGNATURE)?) {
                Ok(()) => return Ok(Some(key)),
                Err(SignatureError::OtherKey) => {}
                Err(problem) => return Err(problem.to_string()),
            }
        }
        Ok(None)
    }

    pub(super) fn listed_files(&self) -> CheckResult {
        let mut listed = BTreeMap::new();
        for (number, line) in (1..).zip(self.text(SUMS)?.lines()) {
            let (digest, name) = line.split_once("  ").ok_or_else(|| format!("{SUMS} line {number} is malformed"))?;
            if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
                return Err(format!("{SUMS} line {number} names a path that may leave the bundle: {name}"));
            }
            if listed.insert(name, digest).is_some() {
                return Err(format!("{SUMS} lists {name} twice"));
            }
        }
        let removed =
            listed.keys().filter(|name| !self.files.contains_key(**name)).map(|name| format!("{name} was removed"));
        let others = self.files.iter().filter_map(|(name, bytes)| match listed.get(name.as_str()) {
            Some(digest) => (*digest != sha256(bytes)).then(|| format!("{name} was changed")),
            None => (name != SUMS && name != SIGNATURE).then(|| format!("{name} was added")),
        });
        let problems: Vec<_> = removed.chain(others).take(20).collect();
        let matching = format!("{} files match {SUMS}", listed.len());
        match (&problems[..], &self.litter[..]) {
            ([], []) => Ok(matching),
            ([], litter) => Ok(format!("{matching}; unsigned files from macOS are ignored: {}", litter.join(", "))),
            _ => Err(problems.join("; ")),
        }
    }

    /// The journal's name and its bytes.
    pub(super) fn journal(&self) -> Result<(&str, &[u8]), String> {
        let journals: Vec<_> = self.files.iter().filter(|(name, _)| name.starts_with("journal/")).collect();
        match journals[..] {
            [(name, lines)] => Ok((name, lines)),
            _ => Err(format!("expected one journal, found {}", journals.len())),
        }
    }

    pub(super) fn signed_chain(&self, chain: &Chain) -> CheckResult {
        let (signed, found) = (self.signed_comment()?, trusted_comment(chain));
        // Word by word, so that a release may add to the comment.
        if found.split(' ').all(|word| signed.split(' ').any(|other| other == word)) {
            Ok(format!("{} events in one chain, head {}", chain.events, chain.head))
        } else {
            Err(format!("the journal has {found}, but the signature says {signed}"))
        }
    }

    pub(super) fn stored_report(&self) -> Result<Value, String> {
        serde_json::from_slice(self.file(REPORT)?).map_err(|error| format!("{REPORT}: {error}"))
    }

    pub(super) fn figures(&self, stored: &Value, report: &Report) -> CheckResult {
        figures::check_json(stored, report)?;
        for table in tables::of(report) {
            figures::check_csv(self.file(table.name)?, &table)?;
        }
        Ok(format!("the report and its tables follow from the journal: {} tokens", report.tokens.totals.total))
    }

    /// Gives the time only if one of `authorities` vouches for it.
    pub(super) fn timestamp(
        &self,
        authorities: Option<&Authorities>,
    ) -> Result<(Option<DateTime<Utc>>, String), String> {
        let Some(reply) = self.files.get(TIMESTAMP) else {
            let demanded =
                || "the bundle has no timestamp; a run or an export gets one with --timestamp-url".to_owned();
            return authorities.map_or_else(|| Ok((None, format!("{TIMESTAMP} is absent"))), |_| Err(demanded()));
        };
        let problem = |error| format!("{TIMESTAMP} {error}");
        let stamp = Timestamp::read(reply, self.file(ATTESTATION)?).map_err(problem)?;
        let Some(authorities) = authorities else {
            return Ok((None, format!("{TIMESTAMP} claims {}; give --timestamp-ca to check who says so", stamp.time)));
        };
        stamp.vouched_for(authorities).map_err(problem)?;
        Ok((Some(stamp.time), format!("the attestation existed by {}", stamp.time)))
    }
}
