//! One run from start to sealed bundle, however it ends.

mod approval;
mod carry;
mod chore;
mod classified;
mod commit;
pub mod definitions;
mod end;
pub mod erase;
mod explain;
mod forks;
mod head;
pub mod hooks;
mod host;
mod identity;
pub mod mcp;
pub mod memory;
mod organisation;
mod patch;
mod project;
mod resume;
mod rewind;
mod route;
mod secrets;
mod settings;
mod setup;
mod timestamp;

use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;

pub use chore::chore;
pub use explain::explain;
pub use host::{Host, SIGNING_KEY_VARIABLE};
pub use organisation::signature_path;
pub use project::ProjectFiles;
pub use resume::Named;
pub use rewind::{Rewind, Timeline};
pub use settings::{PROJECT_CONFIG, Sources};

use self::end::End;
use crate::agent::{Acceptance, Interrupt, Observer, Recorder};
use crate::event::{Payload, SessionEnded, SessionStarted, Signer, Source, Totals};
use crate::export::{Destination, Draft, Sealed};
use crate::journal::{Journal, TRANSCRIPT};
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::provider::Replay;
use crate::signing::SigningKey;

type ReadTask = Box<dyn FnOnce(&ProjectFiles) -> Result<Task, Failure> + Send>;

pub struct Job {
    /// Called inside the session: reading stdin may block, and a task that cannot be read gets a bundle too.
    pub task: ReadTask,
    pub sources: Sources,
    pub export: Option<PathBuf>,
    pub details: bool,
    pub timestamp_url: Option<reqwest::Url>,
    pub strict: bool,
    pub resume: Option<Named>,
}

pub struct Task {
    pub workspace: PathBuf,
    /// Empty to go on with a resumed session's task.
    pub prompt: String,
    pub acceptance: Acceptance,
    /// The files that the prompt and the schema came from.
    pub sources: Vec<Source>,
    pub record: Option<PathBuf>,
    pub replay: Option<Replay>,
}

pub struct Finished {
    pub ended: SessionEnded,
    /// The part of the totals that earlier runs of the session spent.
    pub earlier: Totals,
    pub answer: Option<String>,
    /// The bundle's `changes.patch`, if it has one.
    pub patch: Option<PathBuf>,
    pub signer: Signer,
    pub sealed: Option<Sealed>,
}

/// Fails only where there can be no evidence: without a key or a journal, nothing runs.
pub async fn run(
    job: Job,
    host: &Host,
    observer: &dyn Observer,
    interrupt: &mut Interrupt,
) -> Result<Finished, Failure> {
    let key = SigningKey::load(host.variable(SIGNING_KEY_VARIABLE), &host.data_dir)
        .map_err(|error| Failure::new(ErrorCode::Configuration, error))?;
    // A session that cannot be resumed is left as it is, and the refusal gets a session of its own.
    let (journal, resume) = match job.resume.map(|named| resume::load(&named, host, &key)).transpose() {
        Ok(Some((past, resume))) => (Journal::fork(&host.data_dir, &past), Ok(Some(resume))),
        other => (Journal::create(&host.data_dir), other.map(|_| None)),
    };
    let journal = journal.map_err(|error| Failure::new(ErrorCode::Journal, error))?;
    let export = job.export.map(|dir| host.current_dir.join(dir));
    let (destination, export_failure) = match export.as_deref().map(|dir| claim(dir, host)).transpose() {
        Ok(Some(destination)) => (destination, None),
        other => (claim(&journal.dir().join("bundle"), host)?, other.err()),
    };
    let settings = job.sources.resolve(host);
    let recorder = Recorder::new(
        journal,
        secrets::redactor(host, settings.as_ref().ok().map(|(settings, _)| settings), &key),
        observer,
    );

    let mut started = SessionStarted::new(key.signer(), job.strict);
    started.identity = identity::claimed(host);
    started.timestamp_authority = job.timestamp_url.as_ref().map(|url| url.origin().ascii_serialization());
    if let Ok(Some(resume)) = &resume {
        recorder.continue_from(&resume.earlier.events);
        started.run = Some(recorder.journal().run().to_owned());
        started.omits_earlier_changes = carry::may_have_changed_files(&resume.earlier.events);
    }
    let earlier = recorder.totals();
    let hidden = [Some(host.data_dir.clone()), export, key.path().map(|path| host.current_dir.join(path))];
    let ready = async {
        export_failure.map_or(Ok(()), Err)?;
        let resume = resume?;
        let (settings, files) = settings?;
        settings.notices.iter().for_each(|notice| observer.notice(notice));
        interrupt.set_timeout(&settings);
        let (read_task, inputs) = (job.task, files.clone());
        let task = interrupt.guard(off_thread(move || read_task(&inputs))).await??;
        resume.iter().try_for_each(|resume| resume.check_has_task(&task.prompt))?;
        started.base_commit = head::head(&task.workspace, host);
        let hidden = hidden.into_iter().chain(resume.iter().map(resume::Resume::bundle_dir)).flatten().collect();
        interrupt.guard(setup::prepare((task, resume), settings, &files, hidden, host, &recorder, &mut started)).await?
    };
    let ready: Result<_, Ending> = ready.await;
    let watch = ready.as_ref().ok().map(|ready| ready.watch.clone());
    // Without its start, a run's ending would stand alone in the journal, or pass for an earlier run's.
    recorder.record(Payload::SessionStarted(Box::new(started)), None)?;
    let result = match ready {
        Ok(ready) => ready.run(&recorder, interrupt).await,
        Err(ending) => Err(ending),
    };

    let answer = result.as_ref().ok().cloned();
    let ending = interrupt.signal().map(Ending::Signal).or(result.err()).unwrap_or(Ending::Answered);
    let ending = match watch {
        Some(watch) => watch.settle(&recorder, ending),
        None => ending,
    };
    let mut end = End::record(&recorder, &ending, job.strict);
    // An exported bundle is there to be uploaded. The transcript in the data folder keeps what is withheld.
    let may_hold_content = !recorder.is_sensitive() || destination.dir().starts_with(recorder.journal().dir());
    let sealed_answer = answer.as_deref().filter(|_| may_hold_content);
    let transcript_may_leave = recorder.transcript_may_leave.get();
    if job.details && !transcript_may_leave {
        observer.notice("the bundle has no transcript, as its earlier part has not passed today's rules unchanged");
    }
    let details = job.details && may_hold_content && transcript_may_leave;
    let new_draft = || Draft::new(&recorder.journal(), &key, sealed_answer, details);
    let mut draft = new_draft();
    if let (Some(authority), Ok(unstamped)) = (&job.timestamp_url, &mut draft) {
        // A cancelled job has only seconds left, and needs them to leave a bundle at all.
        let reply = interrupt.until_signal(timestamp::fetch(authority, unstamped.attestation(), host)).await;
        match reply.and_then(|reply| Ok(reply?)) {
            Ok(reply) => unstamped.add_timestamp(reply),
            Err(_) if matches!(ending, Ending::Signal(_)) => {}
            Err(ending) => {
                end = end.corrected(&recorder, &ending, job.strict);
                draft = new_draft();
            }
        }
    }
    let sealed = draft.and_then(|draft| draft.seal(destination, &key));
    if recorder.is_sensitive() {
        let transcript = recorder.journal().dir().join(TRANSCRIPT);
        observer.notice(&format!("the session is sensitive, so its content is withheld; see {}", transcript.display()));
    }
    let answer = answer.filter(|_| !recorder.is_sensitive());
    // The last event is shown only now, so that it cannot claim success for a run that left no bundle.
    if let (Err(error), Some(_)) = (&sealed, &end.event) {
        end = end.corrected(&recorder, &Failure::new(ErrorCode::Export, error).into(), job.strict);
    }
    end.event.iter().for_each(|event| observer.event(event));
    let patch = sealed.as_ref().ok().and_then(|sealed| sealed.patch.clone());
    Ok(Finished { ended: end.summary, earlier, answer, patch, signer: key.signer(), sealed: sealed.ok() })
}

/// For set-up that may block, so that a signal or the timeout can still end the run.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    spawn_blocking(work).await.map_err(|crash| Failure::new(ErrorCode::Configuration, crash))?
}

fn claim(dir: &Path, host: &Host) -> Result<Destination, Failure> {
    Destination::claim(dir, &host.current_dir).map_err(|error| Failure::new(ErrorCode::Export, error))
}
