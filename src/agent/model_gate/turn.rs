//! Puts a reply on record, and says what it asks of the loop.

use super::ModelGate;
use super::attempt::Replied;
use crate::agent::{Conversation, text_call};
use crate::evidence::event::{Content, Payload, Purpose};
use crate::message::{Call, Stop};
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::provider::Reply;

pub const CUT_OFF: &str = "the reply was cut off by the output cap: raise the provider's max_output_tokens, or its \
    context_window if that is full";

pub enum Turn {
    Answer(String),
    Calls(Vec<Call>),
    /// The provider's usual cap cut the reply short. Its calls are dropped, never repaired.
    CutCall,
    CutText,
}

impl ModelGate<'_> {
    pub(super) fn accept(&self, conversation: &mut Conversation, replied: Replied) -> Result<Turn, Ending> {
        self.keep_for_replay(&replied, conversation.purpose)?;
        let Replied { reply: Reply { mut text, mut calls, mut opaque, stop, stop_label, .. }, cap_lowered_by, .. } =
            replied;
        if stop == Stop::Done
            && calls.is_empty()
            && let Some((before, call)) = text_call::plain_call(&text, &conversation.tools, conversation.call_requested)
        {
            // What followed the call was written as if it had run.
            (text, calls, opaque) = (before.to_owned(), vec![call], None);
        }
        let had_calls = !calls.is_empty();
        if stop != Stop::Done {
            calls.clear();
        }
        let own_arguments: Vec<String> = calls.iter().map(|call| call.arguments.clone()).collect();
        let payload = Payload::AssistantMessage { stop, calls: calls.len() };
        let event = self.recorder.record(payload, Some(Content { calls, opaque, ..Content::text(text) }))?;
        conversation.history.apply(&event);
        let Content { text, calls, .. } = event.content.unwrap_or_default();
        // What runs is what the model wrote, and not the record's copy.
        let calls = calls.into_iter().zip(own_arguments).map(|(call, arguments)| Call { arguments, ..call }).collect();

        let failed = |message: &str| Failure { detail: Some(stop_label), ..Failure::new(ErrorCode::Provider, message) };
        let turn = match (stop, cap_lowered_by) {
            (Stop::Refused, _) => {
                return Err(failed("the model or its content filter refused to answer: change the prompt").into());
            }
            (Stop::Unknown, _) => {
                return Err(failed("the model stopped for a reason that is not known to mean success").into());
            }
            (Stop::Done, _) if had_calls => Ok(Turn::Calls(calls)),
            (Stop::Done, _) => Ok(Turn::Answer(text.unwrap_or_default())),
            (Stop::OutputCap, Some(ceiling)) => {
                Err(self.spending.exceeded(ceiling, "the reply was cut off to stay within that"))
            }
            (Stop::OutputCap, None) if had_calls => Ok(Turn::CutCall),
            (Stop::OutputCap, None) => Ok(Turn::CutText),
        };
        let turn = self.spending.check_not_overshot().and(turn);
        if !matches!(turn, Ok(Turn::Calls(_))) {
            // No request may follow that would give the warning.
            self.spending.warn_if_due(conversation)?;
        }
        turn
    }

    pub(super) fn keep_for_replay(
        &self,
        Replied { reply, reported, .. }: &Replied,
        purpose: Purpose,
    ) -> Result<(), Failure> {
        let Some(recording) = self.recording.as_ref().filter(|_| !self.recorder.is_sensitive()) else { return Ok(()) };
        let mut content = Content { calls: reply.calls.clone(), ..Content::text(&reply.text) };
        self.recorder.redactor().note_reply(&content);
        self.recorder.redactor().content(&mut content);
        recording.add(&content, reply.stop, *reported, purpose)
    }
}
