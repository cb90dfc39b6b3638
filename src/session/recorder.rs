//! The one way to make an event: redact it, journal it, then show it.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::screen::NO_LOCAL_MODEL;
use crate::evidence::event::{Content, Event, Payload, Redactions, SessionEnded, ToolStatus, Totals, Usage, Verdict};
use crate::evidence::findings::Finding;
use crate::evidence::journal::{Journal, JournalPosition};
use crate::net::gateway::ConnectionLog;
use crate::outcome::{Ending, Failure, Refusals, lenient};
use crate::redact::Redactor;
use crate::text::inert;

tokio::task_local! {
    /// The call whose sub-agent is at work. Sub-agents take turns on one task, so no field could hold it.
    static PARENT_CALL: String;
}

pub trait Observer {
    fn event(&self, event: &Event);
    /// Something that the operator should know and that is no part of the record.
    fn notice(&self, text: &str);
}

pub struct Recorder<'a> {
    journal: RefCell<Journal>,
    redactor: Redactor,
    observer: &'a dyn Observer,
    totals: RefCell<Totals>,
    /// Each `Usage` that the journal refused, with the call of its sub-agent.
    unwritten_usage: RefCell<Vec<(Usage, Option<String>)>>,
    refusals: RefCell<Refusals>,
    findings: RefCell<Option<Vec<Finding>>>,
    sensitive: Arc<AtomicBool>,
    connections: ConnectionLog,
    /// As the run's `SessionStarted` says.
    is_strict: Cell<bool>,
    /// False while what earlier runs wrote has not passed today's redaction and classification.
    pub transcript_may_leave: Cell<bool>,
    /// The run's changes could not be put on record, so a rewind needs its baseline.
    pub needs_baseline: Cell<bool>,
}

impl<'a> Recorder<'a> {
    pub fn new(journal: Journal, redactor: Redactor, observer: &'a dyn Observer) -> Self {
        let sensitive = Arc::<AtomicBool>::default();
        Self {
            journal: RefCell::new(journal),
            redactor,
            observer,
            totals: RefCell::default(),
            unwritten_usage: RefCell::default(),
            refusals: RefCell::default(),
            findings: RefCell::default(),
            connections: ConnectionLog::new(sensitive.clone()),
            sensitive,
            is_strict: Cell::new(true),
            transcript_may_leave: Cell::new(true),
            needs_baseline: Cell::new(false),
        }
    }

    /// Totals and sensitivity go on from earlier runs. Refusals do not.
    pub fn continue_from(&self, events: &[Event]) {
        events.iter().for_each(|event| self.count(&event.payload));
        self.refusals.take();
        self.transcript_may_leave.set(false);
    }

    /// Returns the event as redacted. Act only after this has succeeded.
    pub fn record(&self, payload: Payload, content: Option<Content>) -> Result<Event, Failure> {
        self.record_unshown(payload, content).map(|event| self.show(event))
    }

    /// For content that has been redacted already, with these counts.
    pub fn record_masked(&self, payload: Payload, content: Content, redactions: Redactions) -> Result<Event, Failure> {
        self.append(payload, Some(content), redactions).map(|event| self.show(event))
    }

    fn show(&self, mut event: Event) -> Event {
        // Neither classified text nor a model's reasoning has a place in a CI log.
        let withheld = event.content.take_if(|_| self.is_sensitive());
        let opaque = event.content.as_mut().and_then(|content| content.opaque.take());
        self.observer.event(&event);
        event.content = withheld.or(event.content.map(|shown| Content { opaque, ..shown }));
        event
    }

    /// For an event about text that was masked already, and that no event holds whole.
    pub fn record_redacted(&self, payload: Payload, redactions: Redactions) -> Result<(), Failure> {
        self.append(payload, None, redactions).map(|event| self.observer.event(&event))
    }

    pub fn record_unshown(&self, payload: Payload, mut content: Option<Content>) -> Result<Event, Failure> {
        if let (Payload::AssistantMessage { .. }, Some(reply)) = (&payload, &content) {
            self.redactor.note_reply(reply);
        }
        let redactions = content.as_mut().map(|content| self.redactor.content(content)).unwrap_or_default();
        self.append(payload, content, redactions)
    }

    fn append(
        &self,
        mut payload: Payload,
        mut content: Option<Content>,
        mut redactions: Redactions,
    ) -> Result<Event, Failure> {
        // Counted first: tokens are spent whether or not the journal takes the line.
        self.count(&payload);
        match &mut payload {
            Payload::Error { message, .. } => self.redactor.counted(message, &mut redactions),
            Payload::HookCompleted { failure: Some(failure), .. } => self.redactor.counted(failure, &mut redactions),
            Payload::Usage(usage) => usage.raw.retain(|name, _| !self.redactor.finds_secret(name)),
            _ => {}
        }
        // Reasoning cannot be redacted and must go back to its sender, so the transcript may have to do without it.
        let unstored =
            content.as_mut().and_then(|content| content.opaque.take_if(|opaque| !self.redactor.may_store(opaque)));
        let parent = PARENT_CALL.try_with(String::clone).ok();
        let usage = if let Payload::Usage(usage) = &payload { Some(usage.clone()) } else { None };
        let append = || Ok(self.journal.borrow_mut().append(payload, content, redactions, parent.clone())?);
        let mut event = self.write_late_usage().and_then(|()| append()).inspect_err(|_| {
            let owed = usage.map(|usage| (Usage { raw: Default::default(), ..usage }, parent.clone()));
            self.unwritten_usage.borrow_mut().extend(owed);
        })?;
        if let (Some(content), Some(_)) = (&mut event.content, &unstored) {
            content.opaque = unstored;
        }
        Ok(event)
    }

    /// Without its `Usage`, an attempt that is followed by an error would pass for free in the ledger and in a resume.
    fn write_late_usage(&self) -> Result<(), Failure> {
        let mut unwritten = self.unwritten_usage.borrow_mut();
        while let Some((usage, parent)) = unwritten.last().cloned() {
            let event = self.journal.borrow_mut().append(Payload::Usage(usage), None, Redactions::new(), parent)?;
            unwritten.pop();
            self.observer.event(&event);
        }
        Ok(())
    }

    /// Only for events that nobody has been shown.
    pub fn withdraw_to(&self, position: &JournalPosition) {
        self.journal.borrow_mut().withdraw_to(position);
    }

    /// Marks the events of `work` as a sub-agent's.
    pub async fn inside<T>(&self, call_id: &str, work: impl Future<Output = T>) -> T {
        PARENT_CALL.scope(call_id.to_owned(), work).await
    }

    pub fn decision(&self, call_id: &str, tool: &str, decision: Verdict, rule: &str) -> Result<(), Failure> {
        let (call_id, tool, rule) = (call_id.to_owned(), tool.to_owned(), rule.to_owned());
        self.record(Payload::PermissionDecided { call_id, tool, decision, rule }, None).map(drop)
    }

    /// For a failure that the run outlives.
    pub fn error(&self, failure: &Failure) -> Result<Event, Failure> {
        let payload = Payload::Error { code: failure.code, message: failure.message.clone(), fatal: false };
        self.record(payload, failure.detail.as_ref().map(Content::text))
    }

    pub fn fatal_error(&self, failure: &Failure) -> Result<Event, Failure> {
        let payload = Payload::Error { code: failure.code, message: failure.message.clone(), fatal: true };
        self.record(payload, failure.detail.as_ref().map(Content::text))
    }

    fn count(&self, payload: &Payload) {
        match payload {
            Payload::SessionStarted(run) => self.is_strict.set(run.strict),
            Payload::Usage(usage) => self.totals.borrow_mut().add(usage),
            Payload::SessionClassified { .. } => self.sensitive.store(true, Relaxed),
            Payload::PermissionDecided { tool, decision, rule, .. } => {
                let mut refusals = self.refusals.borrow_mut();
                let first = match decision {
                    Verdict::Allow => return,
                    Verdict::Ask => &mut refusals.awaiting_approval,
                    Verdict::Deny => &mut refusals.denied,
                };
                first.get_or_insert_with(|| format!("{tool}: {rule}"));
            }
            Payload::ToolResult { tool, status: ToolStatus::Withheld, .. } => {
                let why = || format!("{tool}: its output is withheld, as {NO_LOCAL_MODEL}");
                self.refusals.borrow_mut().denied.get_or_insert_with(why);
            }
            _ => {}
        }
    }

    /// For findings that are on record. From the first call on, the session has a list, even if it is empty.
    pub fn keep_findings(&self, findings: impl IntoIterator<Item = Finding>) {
        let mut kept = self.findings.borrow_mut();
        let kept = kept.get_or_insert_default();
        for finding in findings {
            kept.retain(|earlier| earlier.fingerprint != finding.fingerprint);
            kept.push(finding);
        }
    }

    pub fn findings(&self) -> Option<Vec<Finding>> {
        self.findings.borrow().clone()
    }

    pub fn has_refusals(&self) -> bool {
        *self.refusals.borrow() != Refusals::default()
    }

    /// What `SessionEnded` would say if the run ended now.
    pub fn summary(&self, ending: &Ending) -> SessionEnded {
        let (reason, exit_code, mut message) = ending.verdict(&self.refusals.borrow());
        let exit_code = if self.is_strict.get() { exit_code } else { lenient(exit_code) };
        message.iter_mut().for_each(|message| self.redactor.text(message));
        let code = if let Ending::Failed(failure) = ending { Some(failure.code) } else { None };
        SessionEnded { reason, exit_code, code, message, totals: self.totals() }
    }

    pub fn notice(&self, text: &str) {
        // Dropping a colour code may join the halves of a secret.
        let mut text = inert(text);
        self.redactor.text(&mut text);
        self.observer.notice(&text);
    }

    pub fn notices(&self, texts: &[String]) {
        texts.iter().for_each(|text| self.notice(text));
    }

    pub fn is_sensitive(&self) -> bool {
        self.sensitive.load(Relaxed)
    }

    /// [`Self::is_sensitive`], for other threads.
    pub fn sensitivity(&self) -> Arc<AtomicBool> {
        self.sensitive.clone()
    }

    pub fn connections(&self) -> &ConnectionLog {
        &self.connections
    }

    pub fn totals(&self) -> Totals {
        *self.totals.borrow()
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub fn journal(&self) -> Ref<'_, Journal> {
        self.journal.borrow()
    }

    /// For the room that it keeps. Events go through [`Self::record`].
    pub fn journal_mut(&self) -> RefMut<'_, Journal> {
        self.journal.borrow_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::event::Purpose;
    use crate::outcome::ErrorCode;
    use crate::tokens::Tokens;

    impl Observer for RefCell<Vec<Payload>> {
        fn event(&self, event: &Event) {
            self.borrow_mut().push(event.payload.clone());
        }

        fn notice(&self, _: &str) {}
    }

    #[test]
    fn usage_that_the_journal_refused_is_written_before_the_next_event_and_counted_once() {
        let (data, shown) = (tempfile::tempdir().unwrap(), RefCell::new(Vec::new()));
        let recorder = Recorder::new(Journal::create(data.path()).unwrap(), Redactor::default(), &shown);
        let too_long = Usage {
            provider: "local".to_owned(),
            model: "small".to_owned(),
            purpose: Purpose::Closing,
            tokens: Tokens { input: 70, ..Tokens::default() },
            estimated: false,
            charged: 70,
            raw: [("x ".repeat(1 << 19), 1)].into(),
        };
        recorder.record(Payload::Usage(too_long), None).unwrap_err();
        let no_patch = Payload::Error { code: ErrorCode::Changes, message: "no room".to_owned(), fatal: false };
        recorder.record(no_patch, None).unwrap();

        assert!(matches!(shown.borrow()[..], [Payload::Usage(Usage { charged: 70, .. }), Payload::Error { .. }]));
        assert_eq!((recorder.journal().chain().events, recorder.totals.borrow().total), (2, 70));
    }
}
