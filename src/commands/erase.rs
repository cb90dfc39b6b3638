//! Erases content from stored runs. Journals and `evidence/` stay as they are, so all that was signed still verifies.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::changes::SNAPSHOTS;
use crate::erasure::{Plan, Target};
use crate::evidence::event::Payload;
use crate::evidence::journal::{JOURNAL, SESSIONS, StoredRun, TRANSCRIPT, TextSearch};
use crate::evidence::{ATTACHMENTS, EVIDENCE, ErasedBy};
use crate::host::Host;
use crate::outcome::{ErrorCode, Failure};
use crate::session::Recorder;

/// Starts the name of a transcript's next version, which a kill may leave behind.
const DRAFT: &str = ".erasing-";

#[derive(Debug, Default)]
pub struct Erasure {
    pub sessions: BTreeSet<String>,
    /// Sessions whose journal itself holds a text, as in the name of a changed file.
    in_journals: BTreeSet<String>,
    /// Sessions with a run that is still going, and holds no text so far.
    running: BTreeSet<String>,
    has_short: bool,
}

impl fmt::Display for Erasure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.sessions.is_empty() {
            writeln!(out, "No stored session had anything to erase.")?;
        }
        for session in &self.sessions {
            writeln!(out, "Erased from session {session}.")?;
        }
        for session in &self.in_journals {
            writeln!(out, "The signed journal of {session} still holds it; only deleting its folders removes that.")?;
        }
        for session in &self.running {
            writeln!(
                out,
                "Session {session} is still running and holds none of it. Should it yet repeat the entry, \
                 `sessions forget` erases that."
            )?;
        }
        if self.has_short {
            writeln!(out, "A very short title or text stays where it occurs apart from the rest of the entry.")?;
        }
        write!(
            out,
            "Out of reach: git history, bundles already exported or handed out, recordings, CI logs, \
             and what providers received."
        )
    }
}

/// Erases every transcript line, answer, patch and snapshot that holds one of `texts`. After a failure it can be
/// called again, so keep the texts until it has succeeded.
pub fn texts(host: &Host, recorder: &Recorder<'_>, texts: &[&str]) -> Result<Erasure, Failure> {
    let search = TextSearch::new(texts);
    let erasure = erase(host, recorder, &Target::Texts(&search), None)?;
    Ok(Erasure { has_short: search.has_short(), ..erasure })
}

/// Erases all content of all the runs of a session.
pub fn session(host: &Host, recorder: &Recorder<'_>, id: &str) -> Result<Erasure, Failure> {
    erase(host, recorder, &Target::Everything, Some(id))
}

/// `name` is the path from the run's folder. `None` for a file that holds no content.
fn erasure_method(name: &Path) -> Option<ErasedBy> {
    let attachment = ATTACHMENTS.iter().find(|attachment| name.ends_with(attachment.name));
    attachment.map(|attachment| attachment.erasure).or(name.starts_with(SNAPSHOTS).then_some(ErasedBy::Deleting))
}

fn erase(host: &Host, recorder: &Recorder<'_>, target: &Target<'_>, session: Option<&str>) -> Result<Erasure, Failure> {
    // Two erasures at once would each put back what the other took out.
    let lock = File::open(host.data_dir.join(SESSIONS)).and_then(|dir| dir.lock().map(|()| dir));
    let _lock = lock.map_err(|cause| Failure::new(ErrorCode::Journal, format!("cannot lock the sessions: {cause}")))?;
    let mut runs = StoredRun::list(&host.data_dir).map_err(|error| Failure::new(ErrorCode::Journal, error))?;
    runs.retain(|run| run.run != recorder.journal().run() && session.is_none_or(|id| run.session == id));
    let (mut erasure, mut faults) = (Erasure::default(), Vec::new());
    for run in runs {
        if let Err(cause) = erasure.add(&run, target, recorder)? {
            faults.push(format!("run {}: {cause}", run.run));
        }
    }
    if faults.is_empty() {
        return Ok(erasure);
    }
    let done: String = erasure.sessions.iter().map(|session| format!("\nErased from session {session}.")).collect();
    let message = format!("the erasure is incomplete; {}; repeat the command once that is over", faults.join("; "));
    Err(Failure::new(ErrorCode::Journal, message + &done))
}

impl Erasure {
    /// Erases from one run. After the inner error the other runs are still worth trying.
    fn add(
        &mut self,
        run: &StoredRun,
        target: &Target<'_>,
        recorder: &Recorder<'_>,
    ) -> Result<io::Result<()>, Failure> {
        let RunErasure { plan, is_live } = match RunErasure::new(run, target) {
            Ok(erasure) => erasure,
            Err(cause) => return Ok(Err(cause)),
        };
        let is_empty = plan.is_empty();
        if is_live && is_empty && matches!(target, Target::Texts(_)) {
            self.running.insert(run.session.clone());
            return Ok(Ok(()));
        }
        if is_live {
            // It has the content in memory too, and would write it to its bundle.
            return Ok(Err(io::Error::other("it is still running")));
        }
        if is_empty {
            return Ok(Ok(()));
        }
        let (session, lines, files) = (run.session.clone(), plan.lines, plan.deleted().count());
        recorder.record(Payload::ContentErased { session, run: run.run.clone(), lines, files }, None)?;
        Ok(carry_out(&plan).map(|()| {
            if let Target::Texts(search) = target
                && fs::read(run.dir.join(JOURNAL)).is_ok_and(|journal| search.is_in(&journal))
            {
                self.in_journals.insert(run.session.clone());
            }
            self.sessions.insert(run.session.clone());
        }))
    }
}

/// What is to change in one run's folder.
struct RunErasure {
    plan: Plan<PathBuf>,
    /// The run is still in conversation, so nothing of it can be changed.
    is_live: bool,
}

impl RunErasure {
    fn new(run: &StoredRun, target: &Target<'_>) -> io::Result<Self> {
        let (mut plan, mut is_live) = (Plan::default(), false);
        if run.is_running()? {
            // A command that calls no model has no conversation, now or later.
            is_live =
                run.workspace().is_some() || fs::metadata(run.dir.join(TRANSCRIPT)).is_ok_and(|file| file.len() > 0);
            if !is_live {
                return Ok(Self { plan, is_live });
            }
        }
        let mut walk = ignore::WalkBuilder::new(&run.dir);
        for entry in walk.standard_filters(false).filter_entry(|entry| entry.file_name() != EVIDENCE).build() {
            let entry = entry.map_err(io::Error::other)?;
            if !entry.file_type().is_some_and(|kind| kind.is_file()) {
                continue;
            }
            let name = entry.path().strip_prefix(&run.dir).map_err(io::Error::other)?;
            if let Some(method) = erasure_method(name) {
                let bytes = if target.reads(method) { fs::read(entry.path())? } else { Vec::new() };
                plan.add(entry.into_path(), method, &bytes, target);
            } else if entry.file_name().to_string_lossy().starts_with(DRAFT) {
                plan.delete(entry.into_path());
            }
        }
        Ok(Self { plan, is_live })
    }
}

fn carry_out(plan: &Plan<PathBuf>) -> io::Result<()> {
    plan.deleted().try_for_each(fs::remove_file)?;
    for (path, bytes) in &plan.transcripts {
        let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT, path.with_file_name(""))?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
    }
    Ok(())
}
