//! Records a run's ending and seals its bundle.

use std::io::Read;
use std::time::Duration;

use reqwest::Url;

use crate::archive::Booking;
use crate::changes::discard_baseline;
use crate::config::Sigstore;
use crate::evidence::event::SessionEnded;
use crate::evidence::journal::TRANSCRIPT;
use crate::evidence::signing::SigningKey;
use crate::evidence::{BundleFiles, Destination, EVIDENCE, Results, Sealed, UnsignedBundle};
use crate::host::Host;
use crate::identity::JobToken;
use crate::net::{sigstore, timestamp};
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::session::{End, Interrupt, Observer, Recorder};
use crate::telemetry::Trace;

/// Cancelling is routine, and a bundle without this signature fails every audit by identity.
const SIGNING_GRACE: Duration = Duration::from_secs(3);
const UNSIGNED: &str = "the run was cancelled before it could sign as its job, so an audit must trust its key: ";

pub struct Closing<'a> {
    pub host: &'a Host,
    pub observer: &'a dyn Observer,
    pub recorder: &'a Recorder<'a>,
    pub key: &'a SigningKey,
    pub interrupt: &'a Interrupt,
    pub details: bool,
    pub timestamp_url: Option<Url>,
    pub sigstore: Option<Sigstore>,
}

pub fn signing_token(host: &Host, recorder: &Recorder<'_>) -> Result<JobToken, Failure> {
    JobToken::new(Some("SIGSTORE_ID_TOKEN"), &host.environment, recorder.redactor())
}

impl Closing<'_> {
    /// A missing timestamp, keyless signature or bundle takes the place of `ending`.
    pub async fn seal(
        &self,
        ending: &Ending,
        answer: Option<&str>,
        destination: Destination,
        booking: Option<Booking>,
        trace: Option<Trace<'_>>,
    ) -> (SessionEnded, Option<Sealed>) {
        let Self { recorder, key, .. } = *self;
        recorder.journal_mut().commands_ended();
        let mut end = End::record(recorder, ending);
        if !recorder.needs_baseline.get() {
            discard_baseline(recorder.journal().dir());
        }

        // An exported bundle is there to be uploaded. The transcript in the data folder keeps what is withheld.
        let may_hold_content = !recorder.is_sensitive() || destination.dir().starts_with(recorder.journal().dir());
        let details = self.may_add_transcript() && may_hold_content;
        let findings = recorder.findings();
        let results =
            if may_hold_content { Results { answer, findings: findings.as_deref() } } else { Results::default() };
        let new_draft = || UnsignedBundle::new(&recorder.journal(), key, results, details);
        let mut draft = new_draft();
        if let Ok(unstamped) = &mut draft
            && let Err(failed) = self.stamp(unstamped).await
            && !matches!(ending, Ending::Signal(_))
        {
            end = end.corrected(recorder, &failed);
            draft = new_draft();
        }
        if let Ok(unsigned) = &mut draft
            && let Err(failed) = Box::pin(self.sign_as_job(unsigned)).await
        {
            if matches!(ending, Ending::Signal(_)) {
                recorder.notice(&format!("{UNSIGNED}{}", key.signer().public_key));
            } else {
                end = end.corrected(recorder, &failed);
                draft = new_draft();
                // The earlier timestamp was for another ending. The run has failed, whether or not it gets a new one.
                if let Ok(unstamped) = &mut draft {
                    let _ = self.stamp(unstamped).await;
                }
            }
        }
        recorder.journal_mut().release_disk_space();
        // What a sensitive session holds stays on this machine.
        let copy = |draft: &UnsignedBundle| draft.signed_files(key, !recorder.is_sensitive());
        let to_archive = booking.map(|booking| (booking, draft.as_ref().map(copy).unwrap_or_default()));
        let sealed = draft.and_then(|draft| draft.seal(destination, key));
        self.tell_if_withheld();
        if let Some((booking, files)) = to_archive
            && let Err(failure) = Box::pin(self.archive(booking, files, sealed.as_ref().ok())).await
        {
            if matches!(ending, Ending::Signal(_)) || end.event.is_none() {
                recorder.notice(&failure.message);
            } else {
                end = end.corrected(recorder, &failure.into());
            }
        }

        // The last event is shown only now, so that it cannot claim success for a run that left no bundle.
        if let (Err(error), Some(_)) = (&sealed, &end.event) {
            end = end.corrected(recorder, &Failure::new(ErrorCode::Export, error).into());
        }
        let sending = trace.map(|trace| Box::pin(trace.send(&recorder.journal(), &end.summary, recorder.redactor())));
        if let Some(sending) = sending
            && let Err(notice) = sending.await
        {
            recorder.notice(&notice);
        }
        if let Some(event) = &end.event {
            self.observer.event(event);
        }
        (end.summary, sealed.ok())
    }

    /// A run whose bundle is not in the archive has failed. One that could not settle only stays charged in full.
    async fn archive(&self, booking: Booking, mut files: BundleFiles, sealed: Option<&Sealed>) -> Result<(), Failure> {
        let mut journal = Vec::new();
        let read = self.recorder.journal().lines().and_then(|mut lines| lines.read_to_end(&mut journal));
        read.map_err(|cause| Failure::new(ErrorCode::Journal, format!("cannot read the journal again: {cause}")))?;
        let earlier = sealed.into_iter().flat_map(|sealed| {
            sealed.report.earlier_runs.iter().map(|run| run.run.as_deref().unwrap_or(&sealed.report.chain.session))
        });
        // Where the archive cannot tell, the content stays here.
        if booking.has_erased(&Vec::from_iter(earlier)).await.unwrap_or(true) {
            files.retain(|name, _| name.starts_with(EVIDENCE));
            self.recorder
                .notice("only evidence/ is archived, since content of this session may have been erased there");
        }
        let closed = booking.close(files, journal.as_slice(), self.key).await;
        let remedy = sealed.map(|sealed| format!(". Then run `counterfoil archive add {}`", sealed.dir.display()));
        let told = |effect: &str, failure: Failure| Failure {
            message: format!("{effect}: {}{}", failure.message, remedy.as_deref().unwrap_or_default()),
            ..failure
        };
        closed.uploaded.map_err(|failure| told("the bundle is not archived", failure))?;
        if let Err(failure) = closed.settled {
            self.recorder.notice(&told("the run stays charged its whole grant", failure).message);
        }
        Ok(())
    }

    fn may_add_transcript(&self) -> bool {
        let may_leave = self.recorder.transcript_may_leave.get();
        if self.details && !may_leave {
            let notice = "the bundle has no transcript, as its earlier part has not passed today's rules unchanged";
            self.observer.notice(notice);
        }
        self.details && may_leave
    }

    async fn stamp(&self, draft: &mut UnsignedBundle) -> Result<(), Ending> {
        let Some(authority) = &self.timestamp_url else { return Ok(()) };
        // A cancelled job has only seconds left, and needs them to leave a bundle at all.
        let reply = self.interrupt.until_signal(timestamp::fetch(authority, draft.attestation(), self.host)).await??;
        draft.add_timestamp(reply);
        Ok(())
    }

    async fn sign_as_job(&self, draft: &mut UnsignedBundle) -> Result<(), Ending> {
        let Some(instance) = &self.sigstore else { return Ok(()) };
        let statement = draft.keyless_statement(self.key);
        let signed = async {
            let token = signing_token(self.host, self.recorder)?.fetch(&instance.audience).await?;
            sigstore::sign(instance, &token, &statement, self.host).await
        };
        draft.add_keyless_signature(self.interrupt.until_after_signal(SIGNING_GRACE, signed).await??);
        Ok(())
    }

    fn tell_if_withheld(&self) {
        if self.recorder.is_sensitive() {
            let transcript = self.recorder.journal().dir().join(TRANSCRIPT);
            let notice = format!("the session is sensitive, so its content is withheld; see {}", transcript.display());
            self.observer.notice(&notice);
        }
    }
}
