//! Takes a session back to just before one of its prompts, as a new run of that session.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::chore::chore_after;
use super::patch::{holds_secret, keep_versions};
use super::{Host, secrets};
use crate::agent::Observer;
use crate::changes::{ChangeError, Manifest, Restore, Step};
use crate::config::Settings;
use crate::event::{Author, Event, Payload};
use crate::journal::{JOURNAL, Past, Reader, Stored, StoredError};
use crate::outcome::{ErrorCode, Failure};
use crate::workspace::{Workspace, WorkspaceError};

#[derive(Debug, thiserror::Error)]
pub enum RewindError {
    #[error(transparent)]
    Stored(#[from] StoredError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error("nothing was changed: {0}")]
    Plan(#[from] ChangeError),
    #[error(transparent)]
    Run(#[from] Failure),
    #[error("there is no prompt {0}; leave out --to to list the prompts")]
    NoPrompt(usize),
    #[error("an earlier rewind dropped what led to prompt {0}; choose another prompt, or add --files")]
    Dropped(usize),
    #[error("the session worked in another folder; rewind it from there")]
    Elsewhere,
    #[error("nothing was changed: a later run's snapshots are not on this machine; use --conversation")]
    NoSnapshots,
    #[error("nothing was changed: not all changes of a later run are on record; --force restores those that are")]
    Unrecorded,
    #[error("nothing was changed: these files hold later work; --force saves and overwrites them:{}", lines(.0))]
    LaterWork(Vec<PathBuf>),
    #[error(
        "nothing was changed: a run moved or removed an ignored path, so these files may be its only copy; \
         move them away, or --force saves and overwrites them:{}",
        lines(.0)
    )]
    OnlyCopies(Vec<PathBuf>),
    #[error("nothing was changed: {0} holds later work and a secret, so it cannot be saved; move it away first")]
    Unsavable(PathBuf),
}

fn lines(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| format!("\n  {path:?}")).collect()
}

#[derive(Serialize)]
pub struct Prompt {
    pub number: usize,
    pub seq: u64,
    pub ts: DateTime<Utc>,
    /// Absent if it was erased, or the session is sensitive.
    pub text: Option<String>,
    /// A rewind has taken it out of the conversation.
    pub dropped: bool,
}

pub struct Rewind {
    pub to: usize,
    pub files: bool,
    pub conversation: bool,
    pub force: bool,
}

#[derive(Serialize)]
pub struct Rewound {
    pub session: String,
    pub run: String,
    pub conversation: bool,
    pub files: usize,
    /// The folder of the run, with its bundle and snapshots.
    pub dir: String,
}

pub struct Timeline {
    stored: Stored,
    past: Past,
    workspace: Workspace,
}

impl Timeline {
    pub fn open(host: &Host, id: &str) -> Result<Self, RewindError> {
        let workspace = host.workspace()?;
        let stored = Stored::find(&host.data_dir, id, workspace.root())?;
        Ok(Self { past: stored.read()?, stored, workspace })
    }

    pub fn prompts(&self) -> Vec<Prompt> {
        let events = &self.past.events;
        let sensitive = self.past.is_sensitive();
        let prompts = events.iter().filter(|event| event.payload == Payload::UserMessage { author: Author::Operator });
        let describe = |(event, number): (&Event, usize)| Prompt {
            number,
            seq: event.seq,
            ts: event.ts,
            text: event.content.as_ref().filter(|_| !sensitive).and_then(|content| content.text.clone()),
            dropped: self.cuts_after(event.seq).any(|cut| cut <= event.seq),
        };
        prompts.zip(1..).map(describe).collect()
    }

    pub fn rewind(
        &self,
        wanted: &Rewind,
        host: &Host,
        settings: &Settings,
        observer: &dyn Observer,
    ) -> Result<Rewound, RewindError> {
        let Rewind { to, files, conversation, force } = *wanted;
        let to_seq = self.prompts().iter().find(|prompt| prompt.number == to).ok_or(RewindError::NoPrompt(to))?.seq;
        if conversation && self.cuts_after(to_seq).any(|cut| cut < to_seq) {
            return Err(RewindError::Dropped(to));
        }
        let mut runs = Stored::list(&host.data_dir)?;
        runs.retain(|run| run.session == self.stored.session);
        if !runs.iter().any(|run| self.is_here(run)) {
            return Err(RewindError::Elsewhere);
        }
        let restore = if files { self.plan(&runs, to_seq, force)? } else { Restore::default() };
        check_later_work(&restore, force, host, settings)?;

        let files = restore.changes.len();
        let done = chore_after(Some(&self.past), host, Some(settings), observer, |recorder| {
            keep_versions(&restore.changes, recorder).map_err(|error| Failure::new(ErrorCode::Export, error))?;
            recorder.journal().set_workspace(self.workspace.root())?;
            recorder.record(Payload::Rewound { to_seq, conversation, files }, None)?;
            restore.apply(&self.workspace).map_err(|error| {
                Failure::new(ErrorCode::Changes, format!("the rewind stopped halfway: {error}; repeat it with --force"))
            })?;
            let journal = recorder.journal();
            let (session, run) = (journal.session().to_owned(), journal.run().to_owned());
            Ok(Rewound { session, run, conversation, files, dir: journal.dir().display().to_string() })
        });
        Ok(done?)
    }

    fn plan(&self, runs: &[Stored], to_seq: u64, force: bool) -> Result<Restore, RewindError> {
        let with_manifest = runs.iter().filter_map(|run| Some((run, Manifest::read(&run.dir)?)));
        let mut manifests: HashMap<_, _> =
            with_manifest.map(|(run, manifest)| (manifest.after.clone(), (run, manifest))).collect();
        let path = self.stored.dir.join(JOURNAL);
        let journal = File::open(&path).map_err(|cause| StoredError::Io { path: path.clone(), cause })?;
        let mut later = Vec::new();
        let mut complete = true;
        // A run may have changed files, and has not yet ended.
        let mut unsettled = false;
        let mut last_was_patch = false;
        for entry in Reader::new(BufReader::new(journal)).take(self.past.events.len()).skip(to_seq as usize) {
            let entry = entry.map_err(|cause| StoredError::Damaged { path: path.clone(), cause })?;
            let follows_patch =
                std::mem::replace(&mut last_was_patch, matches!(entry.event.payload, Payload::FilesChanged(_)));
            match entry.event.payload {
                // One manifest serves both events.
                Payload::FilesLeftOut { .. } if follows_patch => {}
                Payload::FilesChanged(_) | Payload::FilesLeftOut { .. } | Payload::Rewound { files: 1.., .. } => {
                    // A sibling's manifest follows a line that this chain does not have.
                    let (run, manifest) = manifests.remove(&entry.prev).ok_or(RewindError::NoSnapshots)?;
                    if !self.is_here(run) {
                        return Err(RewindError::Elsewhere);
                    }
                    complete &= manifest.complete;
                    let is_rewind = matches!(entry.event.payload, Payload::Rewound { .. });
                    later.push(Step { dir: run.dir.clone(), manifest, is_rewind });
                }
                Payload::PermissionDecided { .. } | Payload::CheckStarted {} => unsettled = true,
                Payload::SessionEnded(_) => unsettled = false,
                // The run before was killed.
                Payload::SessionStarted(_) => complete &= !unsettled,
                Payload::Error { code: ErrorCode::Changes, .. } => complete = false,
                _ => {}
            }
        }
        if !force && (unsettled || !complete) {
            return Err(RewindError::Unrecorded);
        }
        Ok(Restore::plan(&self.workspace, &later)?)
    }

    fn is_here(&self, run: &Stored) -> bool {
        run.workspace().is_some_and(|its| its == self.workspace.root())
    }

    /// The places to which the conversation was rewound after the event `seq`.
    fn cuts_after(&self, seq: u64) -> impl Iterator<Item = u64> {
        self.past.events.iter().skip(seq as usize).filter_map(|event| match event.payload {
            Payload::Rewound { to_seq, conversation: true, .. } => Some(to_seq),
            _ => None,
        })
    }
}

fn check_later_work(restore: &Restore, force: bool, host: &Host, settings: &Settings) -> Result<(), RewindError> {
    if restore.later_work.is_empty() {
        return Ok(());
    }
    if !force && restore.only_copies.len() == restore.later_work.len() {
        return Err(RewindError::OnlyCopies(restore.only_copies.clone()));
    }
    if !force {
        return Err(RewindError::LaterWork(restore.later_work.iter().cloned().collect()));
    }
    let key = host.signing_key()?;
    let redactor = secrets::redactor(host, Some(settings), &key);
    let mut overwritten = restore.changes.iter().filter(|change| restore.later_work.contains(&change.path));
    let unsavable = overwritten.find(|change| {
        let name = change.path.as_os_str().as_encoded_bytes();
        change.old.iter().any(|old| holds_secret(&old.bytes, &redactor) || holds_secret(name, &redactor))
    });
    unsavable.map_or(Ok(()), |change| Err(RewindError::Unsavable(change.path.clone())))
}
