//! Keeps secrets and personal data out of all text that is sent, printed or stored.

mod addresses;
mod assigned;
mod committed;
mod content;
mod detached;
mod files;
mod known;
mod literal;
mod marker;
mod names;
mod numbers;
mod ordinary;
mod pem;
mod positional;
mod samples;
mod scan;
#[cfg(test)]
mod tests;
mod tokens;
mod values;
mod variables;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use regex::Regex;

pub use committed::CommittedSecrets;
pub use files::secrets_of_file;
pub use known::Secret;
pub use marker::{HashKey, MarkerKind, markers};
pub use variables::names_a_secret;

use self::files::secrets_in_settings;
use self::known::KnownSecrets;
use crate::evidence::event::Redactions;

/// Where each value to mask lies in a text, and its kind.
type Hits = Vec<(Range<usize>, MarkerKind)>;

/// What a marker stands for.
#[derive(Clone)]
pub struct MaskedValue {
    pub value: String,
    pub kind: MarkerKind,
}

/// Clones share what they know, so that a key which is first seen during a run is redacted everywhere.
/// The default one has nothing to key its markers with, and so finds only what `add_secret` gives it.
#[derive(Clone, Default)]
pub struct Redactor(Rc<RefCell<RedactorState>>);

#[derive(Default)]
struct RedactorState {
    marker_key: Option<HashKey>,
    known: KnownSecrets,
    committed: Option<committed::CommittedFinder>,
    patterns: Vec<Regex>,
    /// The kinds of personal data that the operator leaves readable.
    readable: Vec<MarkerKind>,
    /// What the model wrote before anything showed it. It is nobody's secret.
    made_up: HashSet<String>,
    /// The texts of the model's calls. A value in one of them is the model's own, even if the file that it went into
    /// makes it look like a secret.
    typed: HashSet<String>,
    /// The value behind each marker, in memory only. `None` where two values share a marker.
    masked: HashMap<String, Option<MaskedValue>>,
}

impl Redactor {
    /// The same `seed` gives the same markers. It must be secret, or a marker would confirm a guess.
    pub fn new(seed: &[u8], patterns: Vec<Regex>) -> Self {
        Self(Rc::new(RefCell::new(RedactorState {
            marker_key: Some(HashKey::new(seed)),
            patterns,
            ..RedactorState::default()
        })))
    }

    /// Of the kinds of personal data, only these are masked from now on.
    pub fn mask_personal(&self, kinds: &[MarkerKind]) {
        self.0.borrow_mut().readable = MarkerKind::PERSONAL.into_iter().filter(|kind| !kinds.contains(kind)).collect();
    }

    /// Adds one of counterfoil's own keys.
    pub fn add_secret(&self, secret: &str) {
        self.add_from("counterfoil's keys", secret, MarkerKind::Key);
    }

    /// Adds a key or a secret of the job. `source` is the variable or the file to name if it withholds a patch.
    pub fn add_from(&self, source: &str, value: &str, kind: MarkerKind) {
        self.0.borrow_mut().known.add(source, value, kind);
    }

    /// Adds any other secret, unless it is an ordinary word or path.
    pub fn add_value(&self, value: &str, kind: MarkerKind) {
        self.add_from("the job", value, kind);
    }

    /// Adds what is secret in one of the job's variables, if anything is.
    pub fn add_variable(&self, name: &str, value: &str) {
        variables::secrets(name, value).iter().for_each(|secret| self.add_from(name, secret, MarkerKind::Secret));
    }

    /// Adds the secrets in the text of a secrets file.
    pub fn add_file(&self, path: &str, text: &str) {
        secrets_in_settings(text).iter().for_each(|value| self.add_from(path, value, MarkerKind::Secret));
    }

    /// Adds `values` that a search of a whole file found. One that is already masked wherever it stands in `text` keeps
    /// the kind that it has there.
    pub fn add_unnoticed(&self, text: &str, values: impl IntoIterator<Item = String>) {
        let mut values = values.into_iter().peekable();
        let found = if values.peek().is_some() { self.0.borrow().find(text) } else { return };
        let is_masked =
            |at: usize| found.get(found.partition_point(|(it, _)| it.end <= at)).is_some_and(|(it, _)| it.start <= at);
        for value in values.filter(|value| text.match_indices(value).any(|(at, _)| !is_masked(at + value.len() - 1))) {
            if !self.0.borrow().typed.iter().any(|typed| typed.contains(&value)) {
                self.add_value(&value, MarkerKind::Password);
            }
        }
    }

    /// Sets the values of committed secrets files. They are masked, but withhold no patch, since the repository has
    /// them already.
    pub fn set_committed(&self, committed: CommittedSecrets) -> Result<(), aho_corasick::BuildError> {
        self.0.borrow_mut().committed = committed.finder()?;
        Ok(())
    }

    pub fn text(&self, text: &mut String) {
        self.counted(text, &mut Redactions::new());
    }

    pub fn counted(&self, text: &mut String, counts: &mut Redactions) {
        self.0.borrow_mut().mask(text, &mut [], counts);
    }

    pub fn finds_secret(&self, text: &str) -> bool {
        !self.0.borrow().find(text).is_empty()
    }

    /// The keys and secrets of the job, as opposed to those that were found in a text.
    pub fn job_secrets(&self) -> Vec<Secret> {
        self.0.borrow().known.of_job()
    }

    /// Tells whether a text holds one of the [`Self::job_secrets`] of this moment, on any thread.
    pub fn known_finder(&self) -> impl Fn(&str) -> bool + Send + Sync + use<> {
        let known = self.0.borrow().known.clone();
        move |text| known.holds_any(text)
    }

    /// Whether `text` holds one of counterfoil's own keys.
    pub fn finds_key(&self, text: &str) -> bool {
        self.0.borrow().known.holds_key(text)
    }

    /// The value behind a marker that this redactor has made. counterfoil's keys have none.
    pub fn resolve(&self, marker: &str) -> Option<MaskedValue> {
        self.0.borrow().masked.get(marker)?.clone()
    }
}

impl RedactorState {
    /// The values to mask: in order, without overlaps, and clear of line ends and markers.
    fn find(&self, text: &str) -> Hits {
        let mut found = Hits::new();
        self.known.find(text, &mut found);
        self.committed.iter().for_each(|committed| committed.find(text, &mut found));
        if self.marker_key.is_some() {
            find_credentials(text, &mut found);
            addresses::find_emails(text, &mut found);
            numbers::find(text, &mut found);
        }
        found.retain(|(_, kind)| !self.readable.contains(kind));
        let matches = self.patterns.iter().flat_map(|pattern| pattern.find_iter(text));
        found.extend(matches.map(|hit| (hit.range(), MarkerKind::Pattern)));
        if found.is_empty() {
            return found;
        }
        let mut found = without_markers_and_line_ends(text, merged(found));
        found.retain(|(range, kind)| !kind.may_be_made_up() || !self.made_up.contains(&text[range.clone()]));
        found
    }

    /// Notes the values of the wanted kinds in a text of the model's, unless they are known or were ever masked.
    fn note_made_up(&mut self, text: &str, is_wanted: fn(MarkerKind) -> bool) {
        for (range, kind) in self.find(text).into_iter().filter(|(_, kind)| is_wanted(*kind)) {
            let (value, mut known) = (&text[range], Hits::new());
            self.known.find(value, &mut known);
            self.committed.iter().for_each(|committed| committed.find(value, &mut known));
            let was_masked = self.masked.values().flatten().any(|masked| masked.value == value);
            if kind.may_be_made_up()
                && known.is_empty()
                && !was_masked
                && !self.patterns.iter().any(|it| it.is_match(value))
            {
                self.made_up.insert(value.to_owned());
            }
        }
    }

    /// Replaces each value with its marker, and moves the ascending `offsets` along with the text.
    fn mask(&mut self, text: &mut String, offsets: &mut [usize], counts: &mut Redactions) {
        // Repeat, since text beside a new marker now starts or ends a word, and may match.
        loop {
            let found = self.find(text);
            if found.is_empty() {
                return;
            }
            let (mut result, mut copied) = (String::with_capacity(text.len()), 0);
            let mut offsets = offsets.iter_mut().peekable();
            for (range, kind) in found {
                while let Some(offset) = offsets.next_if(|offset| **offset <= range.start) {
                    *offset = result.len() + offset.saturating_sub(copied);
                }
                result.push_str(&text[copied..range.start]);
                copied = range.end;
                result.push_str(&self.marker(&text[range], kind));
                *counts.entry(kind.name().to_owned()).or_default() += 1;
            }
            offsets.for_each(|offset| *offset = result.len() + offset.saturating_sub(copied));
            result.push_str(&text[copied..]);
            *text = result;
        }
    }

    fn marker(&mut self, value: &str, kind: MarkerKind) -> String {
        let Some(key) = self.marker_key.as_ref().filter(|_| kind != MarkerKind::Key) else {
            return marker::KEY.to_owned();
        };
        let marker = key.marker(kind, value);
        let first = || Some(MaskedValue { value: value.to_owned(), kind });
        self.masked.entry(marker.clone()).or_insert_with(first).take_if(|first| first.value != value);
        marker
    }
}

/// Finds secrets by their formats and their names.
fn find_credentials(text: &str, found: &mut Hits) {
    for detect in [tokens::find, pem::find, addresses::find_passwords, assigned::find, positional::find] {
        detect(text, found);
    }
}

/// Joins values that overlap into one, of the gravest kind.
fn merged(mut found: Hits) -> Hits {
    found.sort_by_key(|(range, _)| range.start);
    found.dedup_by(|(next, next_kind), (range, kind)| {
        let overlaps = next.start < range.end;
        if overlaps {
            (range.end, *kind) = (range.end.max(next.end), (*kind).min(*next_kind));
        }
        overlaps
    });
    found
}

/// Leaving out markers makes redaction idempotent, and leaving out line ends keeps line numbers.
fn without_markers_and_line_ends(text: &str, found: Hits) -> Hits {
    let mut old_markers = markers(text).peekable();
    let mut pieces = Hits::new();
    for (range, kind) in found {
        let mut at = range.start;
        while at < range.end {
            while old_markers.next_if(|marker| marker.end <= at).is_some() {}
            let next = old_markers.peek().cloned().unwrap_or(range.end..range.end);
            for line in text[at..next.start.clamp(at, range.end)].split(['\n', '\r']) {
                pieces.extend((!line.is_empty()).then_some((at..at + line.len(), kind)));
                at += line.len() + 1;
            }
            at = next.end;
        }
    }
    pieces
}
