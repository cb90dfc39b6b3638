//! Keeps a conversation inside its window: stubs first, and a summary as the last resort.

use super::ModelGate;
use crate::agent::{Conversation, prompt};
use crate::budget::{USEFUL_REPLY, likely_tokens, whole_bound};
use crate::config::DEFAULT_CONTEXT_WINDOW;
use crate::context::{Projection, mask_point, summary_request};
use crate::evidence::event::{Content, Payload, Purpose, Shaping};
use crate::hooks::{HookRunner, Occasion};
use crate::message::Stop;
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::provider::Reply;

/// A conversation that fills less of its window can still be sent without a summary.
const SENDABLE: f64 = 0.95;

/// What a shortened result leaves for the reply to it, unless the model's replies are longer.
const FULL_REPLY: u64 = 1024;
const SHORTEST_RESULT: u64 = 200;
/// For our warnings on the budget, which may follow the results.
const NOTICE_BYTES: u64 = 200;
/// The JSON around one result, with its call's id.
const FRAMING_BYTES: u64 = 150;
/// A control character takes this many in JSON.
const MOST_BYTES_PER_CHAR: u64 = 6;

/// A summary that is still to be written.
struct Summary {
    /// It will stand for the messages before this one.
    before: usize,
    request: Box<Conversation>,
}

impl ModelGate<'_> {
    /// Returns whether anything was masked or summarised.
    pub(super) async fn shape(&self, conversation: &mut Conversation, hooks: HookRunner<'_>) -> Result<bool, Ending> {
        let window = self.window(conversation.purpose).await?.min(conversation.refused_size.unwrap_or(u64::MAX));
        let masked = self.mask(conversation, window)?;
        let summarised = match self.summary_due(conversation, window)? {
            Some(due) => Box::pin(self.compact(conversation, due, window, hooks)).await?,
            None => false,
        };
        self.report_duplicates(conversation)?;
        Ok(masked || summarised)
    }

    /// The bytes that each result of the latest reply's calls may have, if the budget could not send them all whole.
    pub fn room_for_results(&self, conversation: &Conversation, calls: usize) -> Option<usize> {
        let route = self.next_route(conversation.purpose)?;
        let whole = (calls * self.settings.output_limit) as u64 * MOST_BYTES_PER_CHAR;
        let reply = conversation.history.messages().last().map_or(0, |reply| likely_tokens(reply.bytes()));
        let next_reply = (reply + reply / 4).max(FULL_REPLY).min(route.max_output_tokens);
        let left_for_input = |reply| self.spending.input_left(reply, &route.recipient);
        // Most turns are far from the ceiling, and are spared the drafting of a request.
        if left_for_input(next_reply) > whole + conversation.likely_tokens() * MOST_BYTES_PER_CHAR * 2 {
            return None;
        }
        let taken = conversation.draft(route).input.at_most + NOTICE_BYTES + calls as u64 * FRAMING_BYTES;
        let room = |reply| left_for_input(reply).saturating_sub(taken) / calls.max(1) as u64;
        // Where not even a short result fits, it stays whole for a resume with a larger budget.
        [next_reply, USEFUL_REPLY].into_iter().map(room).find(|room| *room >= SHORTEST_RESULT).map(|room| room as usize)
    }

    fn mask(&self, Conversation { history, gauge, .. }: &mut Conversation, window: u64) -> Result<bool, Failure> {
        let Some(before) = mask_point(history, *gauge, window) else { return Ok(false) };
        let (old, new) = (Projection::of(history), history.masking(before));
        let masked = Payload::ContextShaped {
            action: Shaping::Masked,
            results: new.masked - old.masked,
            saved_tokens: gauge.tokens(old.bytes()).saturating_sub(gauge.tokens(new.bytes())),
            before: Some(before),
        };
        history.apply(&self.recorder.record(masked, None)?);
        Ok(true)
    }

    /// Where the budget cannot pay for both a summary and a reply, the model is told to finish instead.
    fn summary_due(&self, conversation: &mut Conversation, window: u64) -> Result<Option<Summary>, Failure> {
        let summariser = self.next_route(Purpose::Compaction);
        let its_window = summariser.and_then(|route| route.window.known()).unwrap_or(window).min(window);
        let Some((before, text)) = summary_request(&conversation.history, conversation.gauge, window, its_window)
        else {
            return Ok(None);
        };
        let request = Box::new(Conversation::aside(Purpose::Compaction, prompt::SUMMARISE, text));
        if !self.would_cost_the_last_reply(&request, conversation, before, window) {
            return Ok(Some(Summary { before, request }));
        }
        if !conversation.told_to_finish {
            conversation.tell_to_finish(self.recorder)?;
        }
        Ok(None)
    }

    /// False if a hook forbids it.
    async fn compact(
        &self,
        conversation: &mut Conversation,
        Summary { before, mut request }: Summary,
        window: u64,
        hooks: HookRunner<'_>,
    ) -> Result<bool, Ending> {
        if hooks.fire(Occasion::PreCompact).await?.block.is_some() {
            return Ok(false);
        }
        let Reply { text: mut summary, stop, .. } = self.ask_aside(&mut request, hooks).await?;
        // A summary that the cap cut short still serves.
        if matches!(stop, Stop::Refused | Stop::Unknown) || summary.trim().is_empty() {
            let advice = "the conversation is too long, and the model gave no summary of it: check routing.compaction";
            return Err(Failure::new(ErrorCode::Context, advice).into());
        }
        summary.truncate(summary.floor_char_boundary(summary_bytes(window) as usize));
        conversation.told_to_finish = false;
        let saved_bytes = conversation.history.bytes_summarised(before).saturating_sub(summary.len() as u64);
        let compacted = Payload::ContextCompacted { before, saved_tokens: likely_tokens(saved_bytes) };
        conversation.history.apply(&self.recorder.record(compacted, Some(Content::text(summary)))?);
        Ok(true)
    }

    fn report_duplicates(&self, Conversation { history, shaped_up_to, .. }: &mut Conversation) -> Result<(), Failure> {
        let duplicates = &Projection::of(history).duplicates;
        let new = &duplicates[duplicates.partition_point(|(at, _)| at < shaped_up_to)..];
        if !new.is_empty() {
            let saved_tokens = likely_tokens(new.iter().map(|(_, saved)| saved).sum());
            let (action, results) = (Shaping::Deduplicated, new.len());
            self.recorder.record(Payload::ContextShaped { action, results, saved_tokens, before: None }, None)?;
        }
        *shaped_up_to = history.messages().len();
        Ok(())
    }

    /// Whether the conversation can be sent as it is, and perhaps no longer once `request` is paid for.
    fn would_cost_the_last_reply(
        &self,
        request: &Conversation,
        conversation: &Conversation,
        before: usize,
        window: u64,
    ) -> bool {
        let routes = self.next_route(request.purpose).zip(self.next_route(conversation.purpose));
        let Some((summariser, own)) = routes else { return false };
        let (asked, whole) = (request.draft(summariser).input, conversation.draft(own));
        let kept = whole.draft.bytes().saturating_sub(conversation.history.bytes_summarised(before));
        let compacted = kept + summary_bytes(window);
        let summary = (asked.at_most, summariser.usual_cap(asked), &summariser.recipient);
        (conversation.likely_tokens() as f64) < window as f64 * SENDABLE
            && self.spending.affords(&[(whole.input.at_most, USEFUL_REPLY, &own.recipient)])
            && !self.spending.affords(&[summary, (whole_bound(compacted), USEFUL_REPLY, &own.recipient)])
    }

    async fn window(&self, purpose: Purpose) -> Result<u64, Ending> {
        let mut known = None;
        if let Some(route) = self.next_route(purpose) {
            self.interrupt.guard(route.window.update_first(&route.model)).await?;
            known = route.window.known();
        }
        Ok(known.unwrap_or(DEFAULT_CONTEXT_WINDOW).min(self.settings.working_window))
    }
}

/// The most that is kept of a summary. A byte for each two tokens of the window is about an eighth of it.
fn summary_bytes(window: u64) -> u64 {
    window / 2
}
