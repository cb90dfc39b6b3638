//! Keeps the secrets that git never had out of the patch, and keeps the patch wherever it stays correct.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;

use super::archives::unpacked;
use super::local_secrets::LocalSecrets;
use super::secret_lines::restate_without_secrets;
use super::start_commits::StartCommits;
use super::{Change, ChangeError, Patch, Version, searchable};
use crate::evidence::event::Remedy;
use crate::redact::Secret;

/// A changed file that holds a secret.
pub struct SecretInFile {
    pub path: PathBuf,
    /// The variable or the file that the secret came from.
    pub source: String,
    pub remedy: Remedy,
}

pub struct SecretFilter<'a> {
    secrets: Vec<Secret>,
    finder: AhoCorasick,
    /// The positions in `secrets` of those that are committed already, and so may be in the patch.
    committed: HashSet<usize>,
    local: &'a LocalSecrets,
    in_git: &'a StartCommits,
}

impl<'a> SecretFilter<'a> {
    pub fn new(
        mut secrets: Vec<Secret>,
        local: &'a LocalSecrets,
        in_git: &'a StartCommits,
    ) -> Result<Self, ChangeError> {
        let of_files = local.values.iter().map(|(value, path)| (value.clone(), path.to_string_lossy().into_owned()));
        secrets.extend(of_files.collect::<BTreeSet<_>>().into_iter().map(|(value, source)| Secret { value, source }));
        let finder = AhoCorasick::new(secrets.iter().map(|secret| &secret.value)).map_err(|_| ChangeError::TooLarge)?;
        Ok(Self { secrets, finder, committed: HashSet::new(), local, in_git })
    }

    /// Returns the patch without the secrets that can be left out, and the files that held any. The caller must
    /// withhold the patch if one has that remedy. `write` makes a patch of changes.
    pub fn apply(
        mut self,
        patch: Patch,
        write: impl Fn(Vec<Change>) -> Result<Patch, ChangeError>,
    ) -> Result<(Patch, Vec<SecretInFile>), ChangeError> {
        self.note_committed(&patch);
        let sources: Vec<_> = (0..patch.changes.len()).map(|at| self.source_in(&patch, at)).collect();
        if sources.iter().all(Option::is_none) {
            return Ok((patch, Vec::new()));
        }
        let (mut changes, mut secrets_found) = (Vec::new(), Vec::new());
        for (mut change, source) in patch.changes.into_iter().zip(sources) {
            let remedy = source.as_ref().and_then(|_| self.remove_secret(&mut change));
            let found = source.zip(remedy);
            secrets_found.extend(found.map(|(source, remedy)| SecretInFile {
                path: change.path.clone(),
                source,
                remedy,
            }));
            changes.extend((remedy != Some(Remedy::FileLeftOut) && change.old != change.new).then_some(change));
        }
        let patch = write(changes)?;
        for (at, Change { path, .. }) in patch.changes.iter().enumerate() {
            if let Some(source) = self.source_in(&patch, at) {
                secrets_found.retain(|secret| secret.path != *path);
                secrets_found.push(SecretInFile { path: path.clone(), source, remedy: Remedy::PatchWithheld });
            }
        }
        Ok((patch, secrets_found))
    }

    /// Works out which secrets git has already. That is slow, so it is done only for files whose part of the patch
    /// shows one.
    fn note_committed(&mut self, patch: &Patch) {
        let (mut doubtful, mut likely) = (HashSet::new(), Vec::<&Path>::new());
        for (at, change) in patch.changes.iter().enumerate() {
            if patch.disclosed_by(at).any(|bytes| !self.found_in(bytes).is_empty()) {
                doubtful.extend(patch.disclosed_by(at).chain(change.contents()).flat_map(|it| self.found_in(it)));
                likely.push(&change.path);
            }
        }
        if doubtful.is_empty() {
            return;
        }
        let mut committed = HashSet::new();
        self.in_git.search(&likely, |bytes| {
            committed.extend(self.found_in(bytes));
            !doubtful.is_subset(&committed)
        });
        self.committed = committed;
    }

    fn found_in(&self, bytes: &[u8]) -> BTreeSet<usize> {
        let unpacked = if self.secrets.is_empty() { Vec::new() } else { unpacked(bytes) };
        let texts = [searchable(bytes), searchable(&unpacked)];
        let hits = texts.iter().flat_map(|text| self.finder.find_overlapping_iter(text.as_ref()));
        hits.map(|hit| hit.pattern().as_usize()).filter(|at| !self.committed.contains(at)).collect()
    }

    /// Where the secret came from that the change at this position discloses.
    fn source_in(&self, patch: &Patch, at: usize) -> Option<String> {
        let first = patch.disclosed_by(at).flat_map(|bytes| self.found_in(bytes)).min();
        first.map(|first| self.secrets[first].source.clone()).or_else(|| {
            // A binary key store has no value to search for, so it is recognised as a whole.
            let binary = patch.changes[at].contents().filter(|bytes| bytes.contains(&0));
            let mut copies = binary.filter_map(|bytes| Some((self.local.original_of(bytes)?, bytes)));
            copies.find(|(_, bytes)| !self.in_git.has_file_with(bytes)).map(|(path, _)| path.to_string_lossy().into())
        })
    }

    /// Rewrites the change without its secret, or says to leave the file out. `None` if either would make the patch
    /// wrong.
    fn remove_secret(&self, change: &mut Change) -> Option<Remedy> {
        let original = match (&change.old, &change.new) {
            (Some(_), _) => &change.path,
            (None, new) => self.local.original_of(&new.as_ref()?.bytes)?,
        };
        if !self.in_git.tracks(original) {
            // No clone has this file, so the patch can do without it. But with no commit, an existing file may be the
            // project's own.
            return (change.old.is_none() || self.in_git.has_commit()).then_some(Remedy::FileLeftOut);
        }
        // What a filter stored, such as an encrypted file or a pointer of LFS, has none of the file's lines.
        let has_lines = |stored: &Vec<u8>| !stored.contains(&0) && !stored.starts_with(b"version https://git-lfs");
        let committed = self.in_git.content_of(original).filter(|stored| has_lines(stored) && !change.is_binary())?;
        let new = change.new.as_ref().map(|version| &version.bytes[..]);
        let old = change.old.as_ref().map(|version| &version.bytes[..]).or(new)?;
        let versions =
            restate_without_secrets(&committed, old, new.unwrap_or(old), &|line| !self.found_in(line).is_empty())?;
        for (version, bytes) in [&mut change.old, &mut change.new].into_iter().zip(versions) {
            *version = version.take().map(|version| Version { bytes: bytes.into(), ..version });
        }
        Some(Remedy::LinesLeftOut)
    }
}
