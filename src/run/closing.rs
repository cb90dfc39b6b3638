//! Records a run's ending and seals its bundle.

use reqwest::Url;

use crate::changes::discard_baseline;
use crate::evidence::event::SessionEnded;
use crate::evidence::journal::TRANSCRIPT;
use crate::evidence::signing::SigningKey;
use crate::evidence::{Destination, Results, Sealed, UnsignedBundle};
use crate::host::Host;
use crate::net::timestamp;
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::session::{End, Interrupt, Observer, Recorder};

pub struct Closing<'a> {
    pub host: &'a Host,
    pub observer: &'a dyn Observer,
    pub recorder: &'a Recorder<'a>,
    pub key: &'a SigningKey,
    pub interrupt: &'a Interrupt,
    pub details: bool,
    pub timestamp_url: Option<Url>,
}

impl Closing<'_> {
    /// A missing timestamp or bundle takes the place of `ending`.
    pub async fn seal(
        &self,
        ending: &Ending,
        answer: Option<&str>,
        destination: Destination,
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
        recorder.journal_mut().release_disk_space();
        let sealed = draft.and_then(|draft| draft.seal(destination, key));
        self.tell_if_withheld();

        // The last event is shown only now, so that it cannot claim success for a run that left no bundle.
        if let (Err(error), Some(_)) = (&sealed, &end.event) {
            end = end.corrected(recorder, &Failure::new(ErrorCode::Export, error).into());
        }
        if let Some(event) = &end.event {
            self.observer.event(event);
        }
        (end.summary, sealed.ok())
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

    fn tell_if_withheld(&self) {
        if self.recorder.is_sensitive() {
            let transcript = self.recorder.journal().dir().join(TRANSCRIPT);
            let notice = format!("the session is sensitive, so its content is withheld; see {}", transcript.display());
            self.observer.notice(&notice);
        }
    }
}
