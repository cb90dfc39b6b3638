//! Keeps a conversation inside its window: stubs first, and a summary as the last resort.

use super::{Conversation, ModelGate, ToolGate, prompt};
use crate::budget::{USEFUL_REPLY, likely_tokens, whole_bound};
use crate::config::DEFAULT_CONTEXT_WINDOW;
use crate::context::{History, Projection, mask_point, summary_request};
use crate::event::{Content, Payload, Purpose, Shaping};
use crate::hooks::Occasion;
use crate::message::Stop;
use crate::outcome::{Ending, ErrorCode, Failure};

/// A conversation that fills less of its window can still be sent without a summary.
const SENDABLE: f64 = 0.95;

impl ModelGate<'_> {
    /// Returns whether anything was masked or summarised.
    pub(super) async fn shape(&self, conversation: &mut Conversation, gate: &ToolGate<'_>) -> Result<bool, Ending> {
        let window = self.window(conversation.purpose).await?.min(conversation.window.unwrap_or(u64::MAX));
        let (history, gauge) = (&mut conversation.history, conversation.gauge);
        let mut shaped = false;
        if let Some(before) = mask_point(history, gauge, window) {
            let (old, new) = (Projection::of(history), history.masking(before));
            let saved_tokens = gauge.tokens(old.bytes()).saturating_sub(gauge.tokens(new.bytes()));
            let (action, results) = (Shaping::Masked, new.masked - old.masked);
            let payload = Payload::ContextShaped { action, results, saved_tokens, before: Some(before) };
            history.apply(&self.recorder.record(payload, None)?);
            shaped = true;
        }
        let summariser = self.routes.next(self.recorder.is_sensitive(), Purpose::Compaction);
        let summariser_window = summariser.first().and_then(|route| route.window.known()).unwrap_or(window).min(window);
        if let Some((before, text)) = summary_request(history, gauge, window, summariser_window) {
            let mut request = Conversation::new(Purpose::Compaction, prompt::SUMMARISE.to_owned(), Vec::new());
            request.history = History::of_prompt(text);
            if self.would_cost_the_last_reply(&request, conversation, before, window) {
                if !conversation.told_to_finish {
                    conversation.tell_to_finish(self.recorder)?;
                }
            } else if Box::pin(gate.fire(Occasion::PreCompact)).await?.block.is_none() {
                let mut summary = self.summarise(request, gate).await?;
                summary.truncate(summary.floor_char_boundary(summary_bytes(window) as usize));
                conversation.told_to_finish = false;
                let saved_bytes = conversation.history.bytes_summarised(before).saturating_sub(summary.len() as u64);
                let compacted = Payload::ContextCompacted { before, saved_tokens: likely_tokens(saved_bytes) };
                conversation.history.apply(&self.recorder.record(compacted, Some(Content::text(summary)))?);
                shaped = true;
            }
        }
        let history = &conversation.history;
        let duplicates = Projection::of(history).duplicates;
        let new = &duplicates[duplicates.partition_point(|&at| at < conversation.shaped_up_to)..];
        if !new.is_empty() {
            let saved_tokens = likely_tokens(new.iter().map(|&at| history.messages()[at].bytes()).sum());
            let payload = Payload::ContextShaped {
                action: Shaping::Deduplicated,
                results: new.len(),
                saved_tokens,
                before: None,
            };
            self.recorder.record(payload, None)?;
        }
        conversation.shaped_up_to = history.messages().len();
        Ok(shaped)
    }

    /// Whether the conversation can be sent as it is, and perhaps no longer once `request` is paid for.
    fn would_cost_the_last_reply(
        &self,
        request: &Conversation,
        conversation: &Conversation,
        before: usize,
        window: u64,
    ) -> bool {
        let route = |purpose| self.routes.next(self.recorder.is_sensitive(), purpose).first().copied();
        let Some((summariser, own)) = route(request.purpose).zip(route(conversation.purpose)) else { return false };
        let (asked, whole, history) = (request.draft(summariser).input, conversation.draft(own), &conversation.history);
        let compacted = whole.draft.bytes().saturating_sub(history.bytes_summarised(before)) + summary_bytes(window);
        let summary = (asked.at_most, summariser.usual_cap(asked), &summariser.recipient);
        (conversation.gauge.tokens(Projection::of(history).bytes()) as f64) < window as f64 * SENDABLE
            && self.spending.affords(&[(whole.input.at_most, USEFUL_REPLY, &own.recipient)])
            && !self.spending.affords(&[summary, (whole_bound(compacted), USEFUL_REPLY, &own.recipient)])
    }

    async fn window(&self, purpose: Purpose) -> Result<u64, Ending> {
        let routes = self.routes.next(self.recorder.is_sensitive(), purpose);
        let mut known = None;
        if let Some(route) = routes.first() {
            self.interrupt.guard(route.window.update_first(&route.model)).await?;
            known = route.window.known();
        }
        Ok(known.unwrap_or(DEFAULT_CONTEXT_WINDOW).min(self.settings.working_window.unwrap_or(u64::MAX)))
    }

    async fn summarise(&self, mut request: Conversation, gate: &ToolGate<'_>) -> Result<String, Ending> {
        let reply = self.ask_aside(&mut request, gate).await?;
        // A summary that the cap cut short still serves.
        if matches!(reply.stop, Stop::Refused | Stop::Unknown) || reply.text.trim().is_empty() {
            let advice = "the conversation is too long, and the model gave no summary of it: check routing.compaction";
            return Err(Failure::new(ErrorCode::Context, advice).into());
        }
        Ok(reply.text)
    }
}

/// The most that is kept of a summary. A byte for each two tokens of the window is about an eighth of it.
fn summary_bytes(window: u64) -> u64 {
    window / 2
}
