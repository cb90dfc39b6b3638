//! One run from start to sealed bundle, however it ends.

mod absent;
mod booking;
mod closing;
mod opening;
mod preflight;
mod ready;
mod setup;

use std::path::PathBuf;

pub use preflight::{check_rules, check_run};

use self::booking::Desk;
use self::closing::Closing;
use self::opening::{Inputs, Opening};
use self::ready::Ready;
use crate::agent::{Acceptance, JobContext};
use crate::evidence::Sealed;
use crate::evidence::event::{Payload, SessionEnded, Signer, Source, Totals};
use crate::evidence::findings::{Finding, Severity};
use crate::host::Host;
use crate::outcome::{Ending, Failure, Stopped};
use crate::provider::Replay;
use crate::resume::Named;
use crate::sandbox;
use crate::session::{Interrupt, Observer, Recorder};
use crate::settings::{ProjectFiles, Sources};
use crate::telemetry::Trace;

type ReadTask = Box<dyn FnOnce(&ProjectFiles) -> Result<Task, Failure> + Send>;

pub struct Job {
    /// Called inside the session: reading stdin may block, and a task that cannot be read gets a bundle too.
    pub task: ReadTask,
    pub sources: Sources,
    pub export: Option<PathBuf>,
    pub details: bool,
    pub timestamp_url: Option<reqwest::Url>,
    pub strict: bool,
    /// The demo on its own replies, which has no place in an archive or in a public log.
    pub is_rehearsal: bool,
    pub resume: Option<Named>,
}

pub struct Task {
    pub workspace: PathBuf,
    /// Empty to go on with a resumed session's task.
    pub prompt: String,
    pub context: Vec<JobContext>,
    /// Whether the model gets the tool `finding`.
    pub findings: bool,
    /// The program's own, which a prompt such as `/agents` is taken to mean.
    pub subcommands: Vec<String>,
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
    /// Absent without `--findings`, and in a sensitive session.
    pub findings: Option<Vec<Finding>>,
    /// Of each finding, in a sensitive session too.
    pub severities: Vec<Severity>,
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
    let opening = Opening::of(&job, host, observer, interrupt).await?;
    let Opening { key, recorder, destination, mut started, mut inputs } = opening;
    if let Some(Inputs { settings, .. }) = inputs.as_mut().ok().filter(|_| job.is_rehearsal) {
        (settings.archive, settings.allowances, settings.sigstore) = Default::default();
    }
    // The checkout stays locked until the patch is made.
    let _lock = inputs.as_ref().map(|inputs| inputs.lock.clone()).ok();
    let Job { task, details, timestamp_url, .. } = job;
    let earlier = recorder.totals();
    let settings = inputs.as_ref().ok().map(|inputs| &inputs.settings);
    let trace = Trace::begin(&host.environment, settings, &recorder.journal());

    let mut desk = Desk { host, key: &key, recorder: &recorder, booking: None };
    let sigstore = inputs.as_ref().ok().and_then(|inputs| inputs.settings.sigstore.clone());
    started.identity_authority = sigstore.as_ref().map(|instance| instance.fulcio.origin().ascii_serialization());
    let ready = async {
        let mut inputs = inputs?;
        if sigstore.is_some() {
            // A job without a token learns so before it spends anything.
            closing::signing_token(host, &recorder)?;
        }
        desk.reserve(&mut inputs, &mut started, interrupt).await?;
        setup::prepare(task, inputs, &desk, interrupt, &mut started).await
    };
    let ready = ready.await;
    // A replay spends no tokens, so it has no place in a company's figures.
    let trace = trace.filter(|_| !started.replayed);
    // Without its start, a run's ending would stand alone in the journal, or pass for an earlier run's.
    recorder.record(Payload::SessionStarted(Box::new(started)), None)?;

    let (ending, answer) = work(ready, &recorder, interrupt).await;

    let closing =
        Closing { host, observer, recorder: &recorder, key: &key, interrupt, details, timestamp_url, sigstore };
    let (ended, sealed) = closing.seal(&ending, answer.as_deref(), destination, desk.booking, trace).await;
    let answer = answer.filter(|_| !recorder.is_sensitive());
    let patch = sealed.as_ref().and_then(|sealed| sealed.patch.clone());
    let severities = recorder.findings().iter().flatten().map(|finding| finding.severity).collect();
    let findings = recorder.findings().filter(|_| !recorder.is_sensitive());
    Ok(Finished { ended, earlier, answer, findings, severities, patch, signer: key.signer(), sealed })
}

/// Runs the agent if set-up succeeded, and puts what it changed on record. A run may have an answer and still fail.
async fn work(
    ready: Result<Ready, Ending>,
    recorder: &Recorder<'_>,
    interrupt: &Interrupt,
) -> (Ending, Option<String>) {
    let unless_signalled = |ending| interrupt.signal().map_or(ending, Ending::Signal);
    let ready = match ready {
        Ok(ready) => ready,
        Err(ending) => {
            recorder.finish_connections();
            return (unless_signalled(ending), None);
        }
    };
    let (changes, sandbox) = (ready.changes.clone(), ready.workbench.sandbox.clone());
    let (ending, answer) = match recorder.with_connections(ready.run(recorder, interrupt)).await {
        Ok(answer) => (Ending::Answered, Some(answer)),
        Err(Stopped { ending, answer }) => (ending, answer),
    };
    // Putting the checkout right may need the room that was kept, which no command may then take.
    let _ = sandbox.end_processes().await;
    recorder.journal_mut().commands_ended();
    recorder.finish_connections();
    let closed = sandbox.close().await;
    recorder.notices(&sandbox.take_notices());
    let ending = closed.map_or_else(|error| sandbox::failure(error).into(), |()| ending);
    (changes.settle(recorder, unless_signalled(ending)).await, answer)
}
