//! What a run needs in order to leave evidence: a key, a journal and a folder for the bundle.

use std::path::PathBuf;
use std::time::Duration;

use super::Job;
use crate::config::Settings;
use crate::evidence::Destination;
use crate::evidence::event::SessionStarted;
use crate::evidence::signing::SigningKey;
use crate::host::Host;
use crate::outcome::Failure;
use crate::resume::{self, Resume};
use crate::sandbox::{self, CheckoutLock};
use crate::session::{self, Interrupt, Observer, Recorder, claim_destination, open_journal, own_destination};
use crate::settings::ProjectFiles;

const A_MOMENT: Duration = Duration::from_millis(900);

pub struct Opening<'a> {
    pub key: SigningKey,
    pub recorder: Recorder<'a>,
    pub destination: Destination,
    /// Not yet recorded, since set-up adds to it.
    pub started: SessionStarted,
    /// A fault in these ends the run on the record, like any later one.
    pub inputs: Result<Inputs, Failure>,
}

/// What set-up starts from.
pub struct Inputs {
    pub settings: Settings,
    pub files: ProjectFiles,
    pub resume: Option<Resume>,
    /// Our state, keys and evidence.
    pub hidden: Vec<PathBuf>,
    pub export: Option<PathBuf>,
    pub lock: CheckoutLock,
    pub details: bool,
}

impl<'a> Opening<'a> {
    pub async fn of(
        job: &Job,
        host: &Host,
        observer: &'a dyn Observer,
        interrupt: &Interrupt,
    ) -> Result<Self, Failure> {
        let (workspace, tell) =
            (job.sources.workspace.as_ref().unwrap_or(&host.current_dir), |text: &str| observer.notice(text));
        let enter = async |patience| {
            let entered = interrupt.until_signal(sandbox::share_checkout(host, workspace, patience, &tell)).await;
            entered.unwrap_or_else(|_| Err(sandbox::failure("stopped while it waited for another run")))
        };
        // A killed run may have moved the key or the bundle, but a resume that is refused should not wait first.
        let early = enter(Some(A_MOMENT)).await;
        let key = host.signing_key()?;
        // A session that cannot be resumed is left as it is, and the refusal gets a session of its own.
        let (journal, resume) =
            match job.resume.as_ref().map(|named| resume::load(named, &job.sources, host, &key)).transpose() {
                Ok(Some((past, resume))) => (open_journal(host, Some(&past))?, Ok(Some(resume))),
                other => (open_journal(host, None)?, other.map(|_| None)),
            };
        let export = job.export.as_ref().map(|dir| host.current_dir.join(dir));
        let (destination, claimed) = match export.as_deref().map(|dir| claim_destination(dir, host)).transpose() {
            Ok(Some(destination)) => (destination, Ok(())),
            other => (own_destination(&journal, host)?, other.map(drop)),
        };
        let lock = if early.is_err() && resume.is_ok() { enter(job.sources.flags.timeout).await } else { early };
        let resolved = lock.as_ref().map_err(Failure::clone).and_then(|_| job.sources.resolve(host));
        let redactor = session::redactor(host, resolved.as_ref().ok().map(|(settings, _)| settings), &key);
        let recorder = Recorder::new(journal, redactor, observer);
        recorder.journal_mut().reserve_disk_space(destination.dir());

        let mut started = SessionStarted::new(key.signer(), job.strict);
        started.identity = session::ci_identity(host);
        started.timestamp_authority = job.timestamp_url.as_ref().map(|url| url.origin().ascii_serialization());
        if let Ok(Some(resume)) = &resume {
            recorder.continue_from(&resume.earlier.events);
            started.run = Some(recorder.journal().run().to_owned());
            started.omits_earlier_changes = resume::may_have_changed_files(&resume.earlier.events);
        }

        let inputs = claimed.and(resume).and_then(|resume| {
            let (settings, files) = resolved?;
            let mut hidden = host.hidden_paths(&settings, Some(&key));
            hidden.extend(export.clone());
            hidden.extend(resume.as_ref().and_then(Resume::bundle_dir));
            Ok(Inputs { settings, files, resume, hidden, export, lock: lock?, details: job.details })
        });
        Ok(Self { key, recorder, destination, started, inputs })
    }
}
