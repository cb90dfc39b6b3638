//! Writes and signs the bundle.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::attachments::{ATTACHMENTS, Attachment, Ingredients, MadeFrom, PATCH, PinnedBy, Results};
use super::destination::Destination;
use super::error::{ExportError, at};
use super::layout::{
    ATTESTATION, BundleFiles, EVIDENCE, EvidenceFiles, JOURNAL_DIR, KEYLESS, PAGE, REPORT, SIGNATURE, TIMESTAMP,
    journal_name, signed_list, trusted_comment,
};
use super::{attestation, keyless};
use crate::evidence::journal::{Journal, JournalReader, RecordedSession};
use crate::evidence::report::{Report, ReportFile, html, tables};
use crate::evidence::signing::{SigningKey, sha256};

#[derive(Debug)]
pub struct Sealed {
    pub dir: PathBuf,
    pub report: Report,
    pub patch: Option<PathBuf>,
    /// Where files that a command had left in the bundle's place were moved.
    pub displaced: Option<PathBuf>,
}

/// A bundle that is complete but for its timestamp and its signatures.
pub struct UnsignedBundle {
    report: Report,
    /// What `SHA256SUMS` will list.
    evidence: EvidenceFiles,
    beside: BTreeMap<&'static str, Vec<u8>>,
}

impl UnsignedBundle {
    /// Call it once every command has ended. With `details` the transcript and the timeline are added.
    pub fn new(journal: &Journal, key: &SigningKey, results: Results<'_>, details: bool) -> Result<Self, ExportError> {
        let altered = || ExportError::Altered(journal.dir().to_owned());
        let mut lines = Vec::new();
        journal.lines().and_then(|mut source| source.read_to_end(&mut lines)).map_err(at(journal.dir()))?;
        let report = Report::compute(&mut JournalReader::new(lines.as_slice())).ok();
        let report = report.filter(|report| report.chain == *journal.chain()).ok_or_else(altered)?;

        let mut conversation = None;
        if details {
            let transcript = journal.transcript().map_err(at(journal.dir()))?;
            conversation = Some(RecordedSession::of(lines.clone(), transcript).map_err(|_| altered())?);
        }
        let ingredients = Ingredients { results, conversation: conversation.as_ref() };
        let (mut beside, mut attachments) = (BTreeMap::new(), BTreeMap::new());
        for attachment @ Attachment { name, origin, pin, .. } in ATTACHMENTS {
            let (recorded, kept) = (attachment.digest_in_journal(&report), journal.dir().join(name));
            let bytes = match origin {
                MadeFrom::Ingredients(make) => make(&ingredients),
                MadeFrom::RunFolder => recorded.map(|_| fs::read(&kept)).transpose().map_err(at(&kept))?,
            };
            let Some(bytes) = bytes else { continue };
            match pin {
                PinnedBy::DigestInReport => drop(attachments.insert(*name, sha256(&bytes))),
                PinnedBy::DigestInJournal(_) if recorded != Some(&sha256(&bytes)) => return Err(altered()),
                PinnedBy::DigestInJournal(_) | PinnedBy::LineDigestsInJournal => {}
            }
            beside.insert(*name, bytes);
        }
        let evidence = render(ReportFile { report: &report, attachments }, lines, key).map_err(at(journal.dir()))?;
        Ok(Self { report, evidence, beside })
    }

    /// A bundle with neither an answer nor a transcript.
    pub fn without_conversation(journal: &Journal, key: &SigningKey) -> Result<Self, ExportError> {
        let details = false;
        Self::new(journal, key, Results::default(), details)
    }

    /// What a timestamp has to be for.
    pub fn attestation(&self) -> &[u8] {
        self.evidence.get(ATTESTATION).map_or(&[], Vec::as_slice)
    }

    pub fn add_timestamp(&mut self, reply: Vec<u8>) {
        self.evidence.insert(TIMESTAMP.to_owned(), reply);
    }

    /// What a keyless signature has to be for. It covers the timestamp, so ask for that first.
    pub fn keyless_statement(&self, key: &SigningKey) -> Vec<u8> {
        keyless::statement(&self.evidence, &key.signer().public_key).to_string().into_bytes()
    }

    pub fn add_keyless_signature(&mut self, sigstore_bundle: Vec<u8>) {
        self.evidence.insert(KEYLESS.to_owned(), sigstore_bundle);
    }

    /// What `seal` writes, for a copy elsewhere.
    pub fn signed_files(&self, key: &SigningKey, with_attachments: bool) -> BundleFiles {
        let list = signed_list(&self.evidence, key, &trusted_comment(&self.report.chain));
        let evidence =
            self.evidence.clone().into_iter().chain(list).map(|(name, bytes)| (format!("{EVIDENCE}/{name}"), bytes));
        let beside = self.beside.iter().filter(|_| with_attachments);
        evidence.chain(beside.map(|(name, bytes)| ((*name).to_owned(), bytes.clone()))).collect()
    }

    pub fn seal(self, destination: Destination, key: &SigningKey) -> Result<Sealed, ExportError> {
        let Self { report, evidence: files, beside } = self;
        let [sums, (_, signature)] = signed_list(&files, key, &trusted_comment(&report.chain));

        let displaced = destination.reclaim()?;
        let dir = destination.dir().to_owned();
        let evidence = dir.join(EVIDENCE);
        for folder in [&evidence, &evidence.join(JOURNAL_DIR)] {
            fs::create_dir(folder).map_err(at(folder))?;
        }
        files.into_iter().chain([sums]).try_for_each(|(name, bytes)| write_new(&evidence.join(name), &bytes))?;
        beside.iter().try_for_each(|(name, bytes)| write_new(&dir.join(name), bytes))?;
        // The signature comes last. Otherwise a half-written bundle would verify, its missing patch passing for erased.
        write_new(&evidence.join(SIGNATURE), &signature)?;
        let patch = beside.contains_key(PATCH).then(|| dir.join(PATCH));
        Ok(Sealed { dir, patch, report, displaced })
    }
}

fn render(file: ReportFile<'_>, lines: Vec<u8>, key: &SigningKey) -> io::Result<EvidenceFiles> {
    let report = file.report;
    let mut json = serde_json::to_vec_pretty(&file)?;
    json.push(b'\n');
    let mut files = BTreeMap::from([
        (journal_name(&report.chain.session), lines),
        (REPORT.to_owned(), json),
        (PAGE.to_owned(), html::render(report).map_err(io::Error::other)?.into_bytes()),
    ]);
    for table in tables::of(report) {
        files.insert(table.name.to_owned(), table.to_csv()?);
    }
    files.insert(ATTESTATION.to_owned(), attestation::write(report, &files, key)?);
    Ok(files)
}

/// Exclusive creation follows no link and shares no file through a hard link.
fn write_new(path: &Path, bytes: &[u8]) -> Result<(), ExportError> {
    File::create_new(path).and_then(|mut file| file.write_all(bytes)).map_err(at(path))
}
