//! What one bundle or journal gives a fleet report.

use std::error::Error;

use chrono::NaiveDate;

use super::run::CountedRun;
use crate::evidence::event::Payload;
use crate::evidence::journal::{Chain, ChainError, JournalReader};
use crate::evidence::report::{Report, Tally};

pub enum Reading {
    Sound(Chain, Vec<CountedRun>),
    LeftOut(&'static str),
    /// With the first thing that this release does not know.
    NeedsNewer(String),
}

pub type ReadError = Box<dyn Error + Send + Sync>;

impl Reading {
    /// For an archived bundle, whose run belongs to the `day` of its reservation.
    pub fn with_last_run_on(mut self, day: NaiveDate) -> Self {
        if let Self::Sound(_, runs) = &mut self {
            runs.last_mut().into_iter().for_each(|run| run.day = day);
        }
        self
    }
}

/// Computes a separate report for each run of a journal.
pub(super) fn split(lines: &[u8], count: impl Fn(Report) -> Option<CountedRun>) -> Result<Reading, ChainError> {
    let (mut reader, mut tally, mut reports) = (JournalReader::new(lines), Tally::default(), Vec::<Report>::new());
    while let Some(entry) = reader.next() {
        let event = match entry {
            Err(error) if error.needs_newer() => return Ok(Reading::NeedsNewer(format!("the journal's {error}"))),
            entry => entry?.event,
        };
        match event.payload {
            Payload::SessionStarted(_) => reports
                .push(std::mem::take(&mut tally).finish(Chain { events: event.seq, ..reader.progress().clone() })),
            // It answers a call of an earlier run, so it is set against that run's and not against this one's.
            Payload::ApprovalGranted(approval) => {
                if let Some(asked) = reports.iter_mut().find(|report| approval.request_seq < report.chain.events) {
                    asked.exceptions.awaiting_approval = asked.exceptions.awaiting_approval.saturating_sub(1);
                }
                continue;
            }
            _ => {}
        }
        tally.add(event);
    }
    reports.push(tally.finish(reader.progress().clone()));
    let mut spent = 0_u64;
    let with_earlier = |mut report: Report| {
        // The budget is the session's, so earlier runs count against it.
        spent = spent.saturating_add(report.tokens.totals.total);
        report.exceptions.tokens_over_budget = report.tokens.budget.map_or(0, |budget| spent.saturating_sub(budget));
        count(report)
    };
    Ok(Reading::Sound(reader.progress().clone(), reports.into_iter().filter_map(with_earlier).collect()))
}
