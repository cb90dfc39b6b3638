//! Sends a finished run to the company's OpenTelemetry collector. The trace is made from the journal alone, which
//! holds no conversation text.

pub(crate) mod collector;
pub(crate) mod context;
mod otlp;
mod resource;
mod spans;
mod summary;
pub(crate) mod variables;

use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::{Instant, timeout_at};

use self::collector::Collector;
pub use self::collector::RECIPIENT_ID;
use self::context::TraceContext;
use self::otlp::{Resource, Span};
use self::spans::Spans;
pub use self::variables::add_header_secrets;
use self::variables::exporter_setting;
use crate::config::Settings;
use crate::evidence::Tally;
use crate::evidence::event::SessionEnded;
use crate::evidence::journal::{Journal, JournalReader};
use crate::host::Variables;
use crate::redact::Redactor;

/// Leaves a margin below the two seconds that the docs promise.
const LONGEST_DELAY: Duration = Duration::from_millis(1800);

/// The trace of a run that has begun.
pub struct Trace<'a> {
    variables: &'a Variables,
    /// Or why it gets nothing.
    collector: Result<Collector, String>,
    context: TraceContext,
    began: DateTime<Utc>,
    /// The journal's events before this one are those of earlier runs.
    first_seq: u64,
}

impl<'a> Trace<'a> {
    /// `None` unless the job's variables ask for a trace.
    pub fn begin(variables: &'a Variables, settings: Option<&Settings>, journal: &Journal) -> Option<Self> {
        let endpoint = exporter_setting(variables, "ENDPOINT").filter(|_| !variables::turn_traces_off(variables))?;
        let context = TraceContext::read(variables);
        context.is_sampled.then(|| Self {
            variables,
            collector: Collector::admitted(&endpoint, variables, settings),
            context,
            began: Utc::now(),
            first_seq: journal.chain().events,
        })
    }

    /// Does all its reading of `journal` at once, and leaves the sending to the future. The error is a notice.
    pub fn send(
        self,
        journal: &Journal,
        ended: &SessionEnded,
        redactor: &Redactor,
    ) -> impl Future<Output = Result<(), String>> + use<'a> {
        let asked = exporter_setting(self.variables, "TIMEOUT").and_then(|setting| setting.value.parse().ok());
        let asked = asked.filter(|millis| *millis > 0).map(Duration::from_millis);
        let patience = asked.unwrap_or(LONGEST_DELAY).min(LONGEST_DELAY);
        let deadline = Instant::now() + patience;
        let built = self.collector.as_ref().map_err(String::clone);
        let built = built.and_then(|_| self.build(journal, ended, redactor, deadline));
        async move {
            let unsent = |why| format!("no trace was sent: {why}");
            let (resource, spans) = built.map_err(unsent)?;
            let collector = self.collector.map_err(unsent)?;
            let sent = timeout_at(deadline, collector.send(&resource, spans, self.variables)).await;
            let sent = sent.unwrap_or_else(|_| Err(format!("not done within {} ms", patience.as_millis())));
            sent.map_err(|why| collector.complaint(&why))
        }
    }

    fn build(
        &self,
        journal: &Journal,
        ended: &SessionEnded,
        redactor: &Redactor,
        deadline: Instant,
    ) -> Result<(Resource, Vec<Span>), String> {
        let unreadable = |cause: String| format!("cannot read the journal again ({cause})");
        let lines = journal.lines().map_err(|error| unreadable(error.to_string()))?;
        let mut spans = Spans::new(&self.context, journal.chain(), self.began);
        let mut tally = Tally::default();
        for line in JournalReader::new(lines) {
            let event = line.map_err(|error| unreadable(error.to_string()))?.event;
            if Instant::now() >= deadline {
                return Err("the time for it ran out while the journal was read".to_owned());
            }
            if event.seq >= self.first_seq {
                spans.add(&event);
                tally.add(event);
            }
        }
        let report = tally.finish(journal.chain().clone());
        summary::describe(spans.root(), &report, journal.run(), ended);
        Ok((resource::describe(report.run.as_ref(), self.variables, redactor), spans.finish(ended.reason)))
    }
}
