//! Books a run in the archive before set-up, and claims a resumed state after it.

use std::time::Duration;

use super::opening::Inputs;
use crate::archive::{Applicant, Booking};
use crate::budget::Ledger;
use crate::evidence::event::SessionStarted;
use crate::evidence::signing::SigningKey;
use crate::host::Host;
use crate::outcome::Ending;
use crate::session::{Interrupt, Recorder};

const EMBEDDED: &str =
    "there is no [archive], so the allowances count only the runs that share this machine's data folder";
/// An entry may be on its way when a signal comes. Left alone, it would hold the grant and fail every audit.
const RESERVING_GRACE: Duration = Duration::from_secs(3);
const UNCONFIRMED: &str =
    "the run was cancelled before the archive answered; `counterfoil allowances` shows whether it holds a grant";

pub struct Desk<'a> {
    pub host: &'a Host,
    pub key: &'a SigningKey,
    pub recorder: &'a Recorder<'a>,
    /// Absent without an archive. Once made, it must be closed however the run ends.
    pub booking: Option<Booking>,
}

impl Desk<'_> {
    /// Lowers the run's limits to its grant.
    pub async fn reserve(
        &mut self,
        inputs: &mut Inputs,
        started: &mut SessionStarted,
        interrupt: &Interrupt,
    ) -> Result<(), Ending> {
        let Inputs { settings, resume, .. } = inputs;
        let past = resume.as_ref().map(|resume| [resume.earlier.events.as_slice(), &resume.earlier.forks]);
        let earlier = &Ledger::of_earlier(&past.unwrap_or_default());
        let run = &self.recorder.journal().run().to_owned();
        let applicant = Applicant { run, repository: started.repository(), earlier };
        let unless_cancelled = || interrupt.signal().map_or(Ok(()), |signal| Err(Ending::Signal(signal)));
        unless_cancelled()?;
        let reserving = Box::pin(Booking::reserve(&applicant, settings, self.host, self.key));
        let reserved = interrupt.until_after_signal(RESERVING_GRACE, reserving).await;
        self.booking = reserved.inspect_err(|_| self.recorder.notice(UNCONFIRMED))??;
        let Some(booking) = &self.booking else { return Ok(()) };
        if settings.archive.is_none() {
            self.recorder.notice(EMBEDDED);
        }
        started.ledger = Some(booking.place.clone());
        // The run's record names its policy even if its allowance is spent.
        started.sources.clone_from(&settings.sources);
        unless_cancelled()?;
        booking.limit(settings, earlier)
    }

    /// It comes after set-up, so that a resume that cannot start leaves the state free.
    pub async fn claim_resume(&self) -> Result<(), Ending> {
        let Some(booking) = &self.booking else { return Ok(()) };
        let head = self.recorder.journal().chain().head.clone();
        Ok(booking.claim_resume(&head).await?)
    }
}
