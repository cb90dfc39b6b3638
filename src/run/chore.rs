//! Work that calls no model, such as a change to memory. It gets a session and a signed bundle like any run.

use super::{End, Host, SIGNING_KEY_VARIABLE, claim, secrets};
use crate::agent::{Observer, Recorder};
use crate::config::Settings;
use crate::event::{Payload, SessionStarted};
use crate::export::Draft;
use crate::journal::{Journal, Past};
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::signing::SigningKey;

pub fn chore<T>(
    host: &Host,
    settings: Option<&Settings>,
    observer: &dyn Observer,
    work: impl FnOnce(&Recorder<'_>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    chore_after(None, host, settings, observer, work)
}

/// With a `past`, the work is a further run of that session.
pub fn chore_after<T>(
    past: Option<&Past>,
    host: &Host,
    settings: Option<&Settings>,
    observer: &dyn Observer,
    work: impl FnOnce(&Recorder<'_>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let key = SigningKey::load(host.variable(SIGNING_KEY_VARIABLE), &host.data_dir)
        .map_err(|error| Failure::new(ErrorCode::Configuration, error))?;
    let journal = past
        .map_or_else(|| Journal::create(&host.data_dir), |past| Journal::fork(&host.data_dir, past))
        .map_err(|error| Failure::new(ErrorCode::Journal, error))?;
    let destination = claim(&journal.dir().join("bundle"), host)?;
    let recorder = Recorder::new(journal, secrets::redactor(host, settings, &key), observer);
    past.iter().for_each(|past| recorder.continue_from(&past.events));
    let mut started = SessionStarted::new(key.signer(), true);
    started.identity = super::identity::claimed(host);
    started.sources = settings.map(|settings| settings.sources.clone()).unwrap_or_default();
    let done = recorder.record(Payload::SessionStarted(Box::new(started)), None).and_then(|_| work(&recorder));
    // The failure's own words may name what was to be forgotten.
    let failed = |failure: &Failure| Ending::Failed(Failure::new(failure.code, "the command failed"));
    End::record(&recorder, &done.as_ref().map_or_else(failed, |_| Ending::Answered), true);
    Draft::new(&recorder.journal(), &key, None, false)
        .and_then(|draft| draft.seal(destination, &key))
        .map_err(|error| Failure::new(ErrorCode::Export, error))?;
    done
}
