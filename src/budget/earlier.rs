//! Charges what earlier runs of a session spent, at their own prices.

use super::{Ledger, Spent, Tariff};
use crate::evidence::event::{AttemptEnd, AttemptsInFlight, Event, Limits, Payload, Recipient, Requested, Usage};
use crate::tokens::Tokens;

/// What an attempt reserved, and at which prices.
#[derive(Default)]
struct Reserved {
    tariff: Tariff,
    bound: Tokens,
}

impl Ledger {
    /// Has no ceilings, and only counts what these lists of events spent.
    pub fn of_earlier(lists: &[&[Event]]) -> Self {
        let (session_tokens, max_cost, max_gco2e) = (u64::MAX, Some(f64::MAX), Some(f64::MAX));
        let mut ledger =
            Self::new(&Limits { session_tokens, max_cost, max_gco2e, warn_at: 1.0, max_iterations: 0, timeout_ms: 0 });
        lists.iter().for_each(|events| ledger.carry(events));
        ledger
    }

    /// An attempt whose result is unknown costs all that it reserved.
    pub fn carry(&mut self, events: &[Event]) {
        let mut recipients: Vec<&Recipient> = Vec::new();
        let mut in_flight = AttemptsInFlight::default();
        for event in events {
            if let Payload::SessionStarted(run) = &event.payload {
                recipients = run.recipients().collect();
            }
            let ended = in_flight.follow(event, |Requested { provider, bound, .. }| {
                let recipient = recipients.iter().copied().find(|recipient| recipient.id == provider);
                Reserved { tariff: recipient.map(Tariff::from).unwrap_or_default(), bound }
            });
            ended.into_iter().for_each(|end| self.charge_attempt(end));
        }
        in_flight.leave_open().into_iter().for_each(|end| self.charge_attempt(end));
    }

    fn charge_attempt(&mut self, end: AttemptEnd<'_, Reserved>) {
        match end {
            AttemptEnd::Billed(Reserved { tariff, .. }, Usage { tokens, charged, .. })
                if *charged == tokens.total() =>
            {
                self.charge(tariff, Spent::Counted(*tokens));
            }
            // The provider's count was not relied on, so the run charged at least what it had reserved.
            AttemptEnd::Billed(Reserved { tariff, bound }, Usage { tokens, .. }) => {
                let (input, output) = (tokens.input.max(bound.input), tokens.output.max(bound.output));
                self.charge(tariff, Spent::Uncounted(Tokens { input, output, ..bound }));
            }
            AttemptEnd::LeftOpen(Reserved { tariff, bound }) => self.charge(tariff, Spent::Uncounted(bound)),
        }
    }
}
