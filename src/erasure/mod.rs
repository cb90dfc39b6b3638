//! Decides what an erasure takes from a run's files, in the data folder and in the archive alike.

mod address;

use std::ops::Range;

pub use address::{Address, AddressSearch};

use crate::changes::binary_hunks;
use crate::evidence::ErasedBy;
use crate::evidence::journal::{ERASED_LINE, TextSearch};

pub enum Target<'a> {
    Everything,
    Texts(&'a TextSearch),
    Address(&'a AddressSearch),
    /// These lines of the transcript, counted from 0.
    Lines(Vec<Range<usize>>),
}

impl Target<'_> {
    /// Whether [`Plan::add`] looks at the bytes of such a file.
    pub fn reads(&self, method: ErasedBy) -> bool {
        match self {
            Self::Everything | Self::Lines(_) => method == ErasedBy::ReplacingLines,
            Self::Texts(_) => method != ErasedBy::DeletingWithTranscript,
            // A timeline also quotes the journal, as in the name of whoever approved a call.
            Self::Address(_) => true,
        }
    }

    fn is_in(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Everything => true,
            Self::Texts(search) => search.is_in(bytes),
            Self::Address(search) => search.is_in(bytes),
            Self::Lines(_) => false,
        }
    }

    fn takes_line(&self, index: usize, line: &[u8]) -> bool {
        line.trim_ascii_end() != ERASED_LINE.as_bytes()
            && match self {
                Self::Lines(ranges) => ranges.iter().any(|range| range.contains(&index)),
                _ => self.is_in(line),
            }
    }

    /// A binary hunk that cannot be decoded is taken to hold the text.
    fn takes_file(&self, bytes: &[u8], method: ErasedBy) -> bool {
        let may_hold = |literal: Option<Vec<u8>>| literal.is_none_or(|bytes| self.is_in(&bytes));
        self.is_in(bytes) || method == ErasedBy::DeletingPatch && binary_hunks(bytes).any(may_hold)
    }
}

/// What is to change in one run's files.
pub struct Plan<Name> {
    /// Each with its next version. Write them last: once a transcript is clean, nothing tells that a timeline has to go.
    pub transcripts: Vec<(Name, Vec<u8>)>,
    /// Counts a bundle's copy of a line too.
    pub lines: usize,
    whole: Vec<Name>,
    with_transcript: Vec<Name>,
}

impl<Name> Default for Plan<Name> {
    fn default() -> Self {
        Self { transcripts: Vec::new(), lines: 0, whole: Vec::new(), with_transcript: Vec::new() }
    }
}

impl<Name> Plan<Name> {
    /// `bytes` may be empty unless the target [reads](Target::reads) the file.
    pub fn add(&mut self, name: Name, method: ErasedBy, bytes: &[u8], target: &Target<'_>) {
        match method {
            ErasedBy::ReplacingLines => self.add_transcript(name, bytes, target),
            _ if target.takes_file(bytes, method) => self.delete(name),
            ErasedBy::DeletingWithTranscript => self.with_transcript.push(name),
            ErasedBy::Deleting | ErasedBy::DeletingPatch => {}
        }
    }

    pub fn delete(&mut self, name: Name) {
        self.whole.push(name);
    }

    pub fn deleted(&self) -> impl Iterator<Item = &Name> {
        self.whole.iter().chain(self.with_transcript.iter().filter(|_| self.lines > 0))
    }

    pub fn is_empty(&self) -> bool {
        self.lines == 0 && self.whole.is_empty()
    }

    fn add_transcript(&mut self, name: Name, bytes: &[u8], target: &Target<'_>) {
        let (before, mut kept) = (self.lines, Vec::new());
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if target.takes_line(index, line) {
                self.lines += 1;
                kept.extend(ERASED_LINE.bytes().chain(*b"\n"));
            } else {
                kept.extend(line);
            }
        }
        if self.lines > before {
            self.transcripts.push((name, kept));
        }
    }
}
