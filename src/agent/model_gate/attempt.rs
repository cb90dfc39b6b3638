//! One request to one provider: reserve, record, send, settle.

use super::ModelGate;
use crate::agent::conversation::{Conversation, Drafted};
use crate::budget::Reservation;
use crate::context::Projection;
use crate::evidence::event::{Ceiling, Payload};
use crate::message::Stop;
use crate::outcome::{Ending, ErrorCode};
use crate::provider::{AttemptError, BilledTokens, Model, Reply, Route};
use crate::tokens::Tokens;

/// An attempt that brought a reply.
pub struct Replied {
    pub reply: Reply,
    pub reported: Option<Tokens>,
    pub cap_lowered_by: Option<Ceiling>,
}

impl ModelGate<'_> {
    /// The outer error ends the run; the inner one may be worth another attempt.
    pub(super) async fn attempt(
        &self,
        route: &Route,
        conversation: &mut Conversation,
        attempt: u32,
    ) -> Result<Result<Replied, AttemptError>, Ending> {
        if let Model::Live(_) = route.model {
            self.policy.admits(&route.recipient).map_err(Ending::Blocked)?;
        }
        self.interrupt.guard(route.window.update_first(&route.model)).await?;
        let Some((Drafted { projection, draft, .. }, reservation)) = self.admit(route, conversation).await? else {
            return Ok(Err(AttemptError::permanent(ErrorCode::Provider, "the route has changed")));
        };
        let requested = Payload::ModelRequested {
            provider: route.recipient.id.clone(),
            model: route.recipient.model.clone(),
            purpose: conversation.purpose,
            attempt,
            input_bound: reservation.input_bound(),
            output_cap: reservation.output_cap(),
            saved_tokens: conversation.history.saved_tokens(&projection),
        };
        if let Err(failure) = self.recorder.record(requested, None) {
            // Another agent may be waiting for this room.
            self.spending.settle(
                reservation,
                BilledTokens::Free,
                Default::default(),
                &route.recipient,
                conversation.purpose,
            )?;
            return Err(failure.into());
        }

        let (body_bytes, cap_lowered_by) = (draft.bytes(), reservation.lowered_by());
        let withheld_bytes = draft.withheld_bytes();
        let mut bill = BilledTokens::Free;
        let sent = self.interrupt.guard(route.model.send(draft, &reservation, &mut bill)).await;
        let raw_usage = if let Ok(Ok(reply)) = &sent { reply.raw_usage.clone() } else { Default::default() };
        self.spending.settle(reservation, bill, raw_usage, &route.recipient, conversation.purpose)?;

        route.window.update(&route.model).await;
        let reported = if let BilledTokens::Reported(tokens) = bill { Some(tokens) } else { None };
        if let Some(fault) = reported.and_then(|tokens| truncation(route, conversation, &projection, tokens.input)) {
            return Ok(Err(fault));
        }
        if let BilledTokens::Reported(tokens) | BilledTokens::Simulated(tokens) = bill {
            conversation.bound.learn(&route.recipient.id, &projection.messages, body_bytes, tokens.total());
            conversation.withheld_when_counted = Some(withheld_bytes);
            conversation.gauge.counted = Some((projection.bytes(), tokens.input));
        }
        Ok(sent?.and_then(not_empty).map(|reply| Replied { reply, reported, cap_lowered_by }))
    }

    /// `None` if another agent has meanwhile made the session sensitive, or given up this route.
    async fn admit(
        &self,
        route: &Route,
        conversation: &mut Conversation,
    ) -> Result<Option<(Drafted, Reservation)>, Ending> {
        self.spending.warn_if_due(conversation)?;
        let mut drafted = conversation.draft(route);
        while self.spending.is_crowded(drafted.input.at_most, route.usual_cap(drafted.input), &route.recipient) {
            self.interrupt.guard(self.spending.next_settlement()).await?;
        }
        if !self.is_next(route, conversation.purpose) {
            return Ok(None);
        }
        // A long conversation can go from below `warn_at` to no room in one turn. The model should hear of it first.
        let has_begun = drafted.projection.messages.len() > 1;
        let is_last = self.spending.is_last(drafted.input, conversation.room_after_answer, &route.recipient);
        if has_begun && !conversation.told_to_finish && is_last {
            conversation.tell_to_finish(self.recorder)?;
            drafted = conversation.draft(route);
        }
        let reservation =
            self.spending.reserve(drafted.input.at_most, route.usual_cap(drafted.input), &route.recipient)?;
        Ok(Some((drafted, reservation)))
    }
}

/// Some servers silently drop the start of a prompt that is too long. `input` is what this one counted.
fn truncation(route: &Route, conversation: &mut Conversation, sent: &Projection, input: u64) -> Option<AttemptError> {
    let is_cut = Some(input) == route.window.known()
        || conversation.floor.must_be_truncated(&conversation.system, &sent.messages, input);
    is_cut.then(|| {
        let message = format!(
            "the server read only {input} tokens of a longer prompt: raise its context size (for ollama, \
             OLLAMA_CONTEXT_LENGTH), and declare it as the provider's context_window"
        );
        AttemptError::permanent(ErrorCode::Context, message)
    })
}

fn not_empty(reply: Reply) -> Result<Reply, AttemptError> {
    if reply.stop == Stop::Done && reply.calls.is_empty() && reply.text.trim().is_empty() {
        return Err(AttemptError::empty_reply());
    }
    Ok(reply)
}
