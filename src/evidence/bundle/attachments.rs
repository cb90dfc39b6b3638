//! The files beside `evidence/`. They hold conversation text or code, so they may be erased, but not altered.
//!
//! Sealing, verifying, claiming the export folder and erasing all work from [`ATTACHMENTS`].

use crate::evidence::findings::{FINDINGS, Finding, SARIF, sarif};
use crate::evidence::journal::{RecordedSession, TRANSCRIPT};
use crate::evidence::report::{Report, timeline};

pub const ANSWER: &str = "answer.md";
pub const TIMELINE: &str = "timeline.txt";
pub const PATCH: &str = "changes.patch";

/// In the order in which `verify` checks them.
pub const ATTACHMENTS: &[Attachment] = &[
    Attachment {
        name: ANSWER,
        label: "answer",
        origin: MadeFrom::Ingredients(|from| Some(from.results.answer?.into())),
        pin: PinnedBy::DigestInReport,
        erasure: ErasedBy::Deleting,
    },
    Attachment {
        name: FINDINGS,
        label: "findings",
        origin: MadeFrom::Ingredients(|from| json_file(&from.results.findings?)),
        pin: PinnedBy::DigestInReport,
        erasure: ErasedBy::Deleting,
    },
    Attachment {
        name: SARIF,
        label: "sarif",
        origin: MadeFrom::Ingredients(|from| json_file(&sarif::log(from.results.findings?))),
        pin: PinnedBy::DigestInReport,
        erasure: ErasedBy::Deleting,
    },
    Attachment {
        name: TIMELINE,
        label: "timeline",
        origin: MadeFrom::Ingredients(|from| Some(timeline::render(&from.conversation?.events).into())),
        pin: PinnedBy::DigestInReport,
        erasure: ErasedBy::DeletingWithTranscript,
    },
    Attachment {
        name: PATCH,
        label: "patch",
        origin: MadeFrom::RunFolder,
        pin: PinnedBy::DigestInJournal(Report::patch_sha256),
        erasure: ErasedBy::DeletingPatch,
    },
    Attachment {
        name: TRANSCRIPT,
        label: "transcript",
        origin: MadeFrom::Ingredients(|from| Some(from.conversation?.transcript.clone())),
        pin: PinnedBy::LineDigestsInJournal,
        erasure: ErasedBy::ReplacingLines,
    },
];

pub struct Attachment {
    pub name: &'static str,
    /// What `verify` calls the file and its check.
    pub label: &'static str,
    pub origin: MadeFrom,
    pub pin: PinnedBy,
    pub erasure: ErasedBy,
}

fn json_file(value: &impl serde::Serialize) -> Option<Vec<u8>> {
    Some((serde_json::to_string_pretty(value).ok()? + "\n").into_bytes())
}

/// What the model delivered.
#[derive(Clone, Copy, Default)]
pub struct Results<'a> {
    pub answer: Option<&'a str>,
    /// Only with `--findings`.
    pub findings: Option<&'a [Finding]>,
}

/// What a run offers for its attachments when it is sealed.
pub struct Ingredients<'a> {
    pub results: Results<'a>,
    /// Only with `--details`.
    pub conversation: Option<&'a RecordedSession>,
}

pub enum MadeFrom {
    /// The function gives the file's bytes, or `None` if this bundle has no such file.
    Ingredients(fn(&Ingredients<'_>) -> Option<Vec<u8>>),
    /// A file of the same name in the run's folder, which is copied if the journal holds its digest.
    RunFolder,
}

/// What ties a file to the bundle's signature.
pub enum PinnedBy {
    /// `attachments` in `report.json` has its digest.
    DigestInReport,
    /// An event has its digest, which the function finds. The file is a subject of the attestation too.
    DigestInJournal(fn(&Report) -> Option<&str>),
    /// Each of its lines has its digest in a line of the journal.
    LineDigestsInJournal,
}

/// How a text is erased from a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ErasedBy {
    /// The file is deleted if it holds the text.
    Deleting,
    /// As `Deleting`, and the compressed binary files within the patch are searched too.
    DeletingPatch,
    /// The file repeats the transcript in another layout, so it is deleted when the transcript loses a line.
    DeletingWithTranscript,
    /// Each line that holds the text is replaced by a marker.
    ReplacingLines,
}

impl Attachment {
    /// The digest of the whole file, if the journal behind `report` has one.
    pub fn digest_in_journal<'a>(&self, report: &'a Report) -> Option<&'a str> {
        match self.pin {
            PinnedBy::DigestInJournal(find) => find(report),
            PinnedBy::DigestInReport | PinnedBy::LineDigestsInJournal => None,
        }
    }
}
