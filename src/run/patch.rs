//! Decides whether the run's patch may leave, and puts it on record.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs;
use std::sync::Arc;

use bstr::ByteSlice;

use crate::agent::Recorder;
use crate::changes::{Change, ChangeError, Manifest, Patch, Settled, Tracker, Version};
use crate::classify::Classifier;
use crate::event::{ChangeKind, ChangedFile, FilesChanged, Payload, Withheld};
use crate::export::PATCH;
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::redact::Redactor;
use crate::signing::sha256;

/// Of the list of files as JSON, well under the journal's limit for a line.
const LIST_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Watch {
    pub tracker: Arc<Tracker>,
    pub classifier: Arc<Classifier>,
}

impl Watch {
    /// Call it once every command has ended. Returns the ending, which the patch may make worse.
    pub fn settle(&self, recorder: &Recorder<'_>, ending: Ending) -> Ending {
        let blocked = |what| Ending::Blocked(format!("{PATCH} is withheld: it holds {what}; review the workspace"));
        match (self.record(recorder), ending) {
            (Err(failure), ending @ (Ending::Signal(_) | Ending::Failed(_))) => {
                // The run has failed already, and the write of its last event is checked.
                let _ = recorder.error(&failure);
                ending
            }
            (Err(failure), _) => failure.into(),
            (Ok(Some(Withheld::Secret)), Ending::Answered) => blocked("a secret of this job"),
            (Ok(Some(Withheld::Classified)), Ending::Answered) => blocked("classified content"),
            (Ok(_), ending) => ending,
        }
    }

    fn record(&self, recorder: &Recorder<'_>) -> Result<Option<Withheld>, Failure> {
        let Settled { own, patch, makeup } = self.tracker.settle()?;
        if own.is_empty() && patch.is_none() {
            return Ok(None);
        }
        let changed = patch.as_ref().map(|patch| self.keep(patch, recorder)).transpose()?;
        if let Err(error) = keep_versions(&own, recorder).and_then(|()| makeup.keep(recorder.journal().dir())) {
            // The work and its patch still stand.
            let message = format!("this run cannot be rewound: {error}");
            recorder.error(&Failure::new(ErrorCode::Changes, message))?;
        }
        let held: HashSet<_> = patch.iter().flat_map(|patch| &patch.changes).map(|change| &change.path).collect();
        let count = own.iter().filter(|change| !held.contains(&change.path)).count();
        let withheld = changed.as_ref().and_then(|changed| changed.withheld);
        let left_out = (count > 0).then_some(Payload::FilesLeftOut { count });
        for payload in changed.map(Payload::FilesChanged).into_iter().chain(left_out) {
            recorder.record(payload, None)?;
        }
        Ok(withheld)
    }

    fn keep(&self, patch: &Patch, recorder: &Recorder<'_>) -> Result<FilesChanged, Failure> {
        let withheld = self.withheld(patch, recorder);
        if withheld != Some(Withheld::Secret) {
            let kept = recorder.journal().dir().join(PATCH);
            let unwritten =
                |cause| Failure::new(ErrorCode::Changes, format!("cannot write {}: {cause}", kept.display()));
            fs::write(&kept, &patch.bytes).map_err(unwritten)?;
        }
        let mut size = 0;
        let shown = patch.changes.iter().filter(|_| !recorder.is_sensitive());
        let shown = shown.filter(|change| self.classifier.text(&change.path.to_string_lossy()).is_none());
        let files = shown.map(|change| describe(change, recorder)).take_while(|file| {
            size += serde_json::to_vec(file).map_or(LIST_BYTES, |json| json.len());
            size < LIST_BYTES
        });
        let patch_sha256 = withheld.is_none().then(|| sha256(&patch.bytes));
        Ok(FilesChanged { count: patch.changes.len(), files: files.collect(), patch_sha256, withheld })
    }

    fn withheld(&self, patch: &Patch, recorder: &Recorder<'_>) -> Option<Withheld> {
        let texts = || patch.disclosed().map(searchable);
        let is_classified = |change: &Change| {
            self.classifier.file(&change.path.to_string_lossy()).is_some()
                || self.classifier.has_markers() && change.contents().any(|bytes| self.classifier.marks(bytes))
        };
        if texts().any(|text| recorder.redactor().finds_known(&text)) {
            Some(Withheld::Secret)
        } else if recorder.is_sensitive() {
            Some(Withheld::Sensitive)
        } else {
            let found =
                patch.changes.iter().any(is_classified) || texts().any(|text| self.classifier.text(&text).is_some());
            found.then_some(Withheld::Classified)
        }
    }
}

/// Call it just before recording the event that tells of the changes.
pub fn keep_versions(changes: &[Change], recorder: &Recorder<'_>) -> Result<(), ChangeError> {
    let journal = recorder.journal();
    Manifest::keep(journal.dir(), journal.chain().head.clone(), changes, |bytes| {
        holds_secret(bytes, recorder.redactor())
    })
}

pub fn holds_secret(bytes: &[u8], redactor: &Redactor) -> bool {
    redactor.finds_known(&searchable(bytes))
}

/// Without its NULs, UTF-16 reads as ASCII.
fn searchable(bytes: &[u8]) -> Cow<'_, str> {
    let text = bytes.to_str_lossy();
    if bytes.contains(&0) { text.replace('\0', "").into() } else { text }
}

fn describe(change: &Change, recorder: &Recorder<'_>) -> ChangedFile {
    let mut path = change.path.to_string_lossy().into_owned();
    recorder.redactor().text(&mut path);
    let mode = |version: &Option<Version>| version.as_ref().map(|version| format!("{:o}", version.mode));
    let kind = match (&change.old, &change.new) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Deleted,
        _ => ChangeKind::Modified,
    };
    ChangedFile {
        path,
        change: kind,
        binary: change.is_binary(),
        old_mode: mode(&change.old),
        new_mode: mode(&change.new),
    }
}
