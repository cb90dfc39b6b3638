//! The names of a bundle's files, and the signed list that covers them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::evidence::journal::Chain;
use crate::evidence::signing::{SigningKey, sha256};

pub const EVIDENCE: &str = "evidence";
pub const PAGE: &str = "report.html";
pub const ATTESTATION: &str = "attestation.dsse.json";
pub const REPORT: &str = "report.json";
pub const JOURNAL_DIR: &str = "journal";
/// An authority's reply, which dates the attestation.
pub const TIMESTAMP: &str = "attestation.tsr";
/// A Sigstore bundle, in which the job's identity signs the other files.
pub const KEYLESS: &str = "evidence.sigstore.json";
pub const SUMS: &str = "SHA256SUMS";
pub const SIGNATURE: &str = "SHA256SUMS.minisig";
pub const UNTRUSTED_COMMENT: &str = "counterfoil evidence";
/// Starts the signed comment of a fleet report, and tells it from a run's bundle.
pub const FLEET_KIND: &str = "kind=fleet";
/// A zip made on macOS repeats its folders here, with only their attributes in them.
pub const MACOS_ATTRIBUTES: &str = "__MACOSX";

/// The files of `evidence/`, by their paths within it.
pub type EvidenceFiles = BTreeMap<String, Vec<u8>>;

/// The files of a bundle, by their paths within it.
pub type BundleFiles = BTreeMap<String, Vec<u8>>;

pub fn journal_path(bundle: &Path, session: &str) -> PathBuf {
    bundle.join(EVIDENCE).join(journal_name(session))
}

pub fn journal_name(session: &str) -> String {
    format!("{JOURNAL_DIR}/{session}.jsonl")
}

/// The signed line that `minisign -V` prints.
pub fn trusted_comment(chain: &Chain) -> String {
    format!("session={} events={} head={}", chain.session, chain.events, chain.head)
}

/// The list of `files` and its signature. Write the signature last, so that a folder left half-written has none.
pub fn signed_list(files: &EvidenceFiles, key: &SigningKey, trusted_comment: &str) -> [(String, Vec<u8>); 2] {
    signed_digests(&files.iter().map(|(name, bytes)| (name.clone(), sha256(bytes))).collect(), key, trusted_comment)
}

/// As `signed_list`, for files of which only the digests are at hand.
pub fn signed_digests(
    digests: &BTreeMap<String, String>,
    key: &SigningKey,
    trusted_comment: &str,
) -> [(String, Vec<u8>); 2] {
    let sums: String = digests.iter().map(|(name, digest)| format!("{digest}  {name}\n")).collect();
    let signature = key.sign(sums.as_bytes(), UNTRUSTED_COMMENT, trusted_comment);
    [(SUMS.to_owned(), sums.into()), (SIGNATURE.to_owned(), signature.into())]
}

/// Whether `dir` has an entry of this name. A link counts, even if it leads nowhere.
pub fn has_entry(dir: &Path, name: &str) -> bool {
    dir.join(name).symlink_metadata().is_ok()
}
