//! The runs of a session on this machine that a resumed record does not hold, as when one bundle is resumed twice.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{BufReader, ErrorKind};
use std::path::Path;

use crate::evidence::event::{Approval, Event, Payload};
use crate::evidence::journal::{JOURNAL, JournalReader, RecordedSession, StoredRun, StoredRunError};
use crate::evidence::signing::sha256;
use crate::outcome::{Failure, unusable};

pub(super) struct Forks {
    /// Each run once, without content.
    pub events: Vec<Event>,
    /// Locked while this run lasts, since two at once could not know what the other spends.
    pub lock: File,
}

impl Forks {
    pub fn of(past: &RecordedSession, data_dir: &Path) -> Result<Self, Failure> {
        let lock = take_lock(&past.chain.session, data_dir)?;
        let mut seen: HashSet<String> = past.events.iter().filter_map(run_begun).collect();
        seen.insert(past.chain.session.clone());
        let mut events = Vec::new();
        for stored in StoredRun::list(data_dir).map_err(unusable)? {
            if stored.session != past.chain.session || seen.contains(&stored.run) {
                continue;
            }
            let path = stored.dir.join(JOURNAL);
            let journal = match File::open(&path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                opened => opened.map_err(|cause| unusable(StoredRunError::Io { path, cause }))?,
            };
            let mut is_new = false;
            let mut reader = JournalReader::new(BufReader::new(journal));
            // A kill may have torn the last line.
            for entry in reader.by_ref().map_while(Result::ok) {
                if let Payload::SessionStarted(_) = entry.event.payload {
                    is_new = run_begun(&entry.event).is_some_and(|run| seen.insert(run));
                }
                events.extend(is_new.then_some(entry.event));
            }
            // What that run spent cannot be counted, and it shares the budget.
            if let Some(cause) = reader.unfamiliar_line() {
                return Err(unusable(StoredRunError::at_line(&stored.dir.join(JOURNAL), cause)));
            }
        }
        Ok(Self { events, lock })
    }

    pub fn check_unused(&self, approval: &Approval) -> Result<(), Failure> {
        let uses = |event: &Event| matches!(&event.payload, Payload::ApprovalGranted(its) if its == approval);
        let Some(at) = self.events.iter().position(uses) else { return Ok(()) };
        let run = self.events[..at].iter().rev().find_map(run_begun).unwrap_or_default();
        Err(unusable(format!(
            "run {run} has already used the approval of call {}: go on with `--resume {run}`. Without an archive, \
             you can also approve the call again to repeat it",
            approval.request_seq
        )))
    }
}

fn run_begun(event: &Event) -> Option<String> {
    if let Payload::SessionStarted(started) = &event.payload { started.run.clone() } else { None }
}

fn take_lock(session: &str, data_dir: &Path) -> Result<File, Failure> {
    let folder = data_dir.join("resuming");
    let failed =
        |cause| unusable(format!("cannot lock a file in {}: {cause}; check its permissions", folder.display()));
    let file = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(sha256(session.as_bytes()))));
    let file = file.map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(unusable("another resume of this session is running, on the same budget: wait until it has ended"))
        }
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}
