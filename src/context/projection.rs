//! The messages to send, given what has been masked and summarised.

use std::collections::HashMap;
use std::rc::Rc;

use super::History;
use crate::message::{Call, Message};

/// A stub would save nothing on less.
const WORTH_A_STUB: usize = 200;
const CALL_CHARS: usize = 100;
/// A sub-agent's answer cost a whole conversation, and cannot be had again by repeating a command.
const NEVER_MASKED: &str = "agent";

#[derive(Debug, Default, PartialEq)]
pub struct Projection {
    pub messages: Vec<Rc<Message>>,
    /// The places in the history of the results that are sent as a pointer to an earlier one.
    pub duplicates: Vec<usize>,
    pub masked: usize,
}

impl Projection {
    pub fn of(history: &History) -> Self {
        Self::masking(history, history.masked_before)
    }

    pub(super) fn masking(history: &History, masked_before: usize) -> Self {
        let mut projection = Self::default();
        let first = history.summary.as_ref().map_or(0, |summary| summary.before);
        if let Some(summary) = &history.summary {
            for at in history.pinned(first) {
                projection.push(&history.messages[at]);
            }
            projection
                .push(&Rc::new(Message::User { text: format!("[Summary of your work so far]\n{}", summary.text) }));
        }
        let (mut calls, mut visible): (&[Call], HashMap<&str, &Call>) = Default::default();
        for (at, message) in history.messages.iter().enumerate().skip(first) {
            let stub = match &**message {
                Message::Assistant { calls: made, .. } => {
                    calls = made;
                    None
                }
                Message::ToolResult { call_id, text, .. } if text.len() > WORTH_A_STUB => {
                    match (calls.iter().find(|call| call.id == *call_id), visible.get(text.as_str())) {
                        (None, _) => None,
                        (Some(call), _) if call.name == NEVER_MASKED => None,
                        (Some(_), _) if at < masked_before => {
                            projection.masked += 1;
                            Some("[Old result removed. Repeat the call if you need it.]".to_owned())
                        }
                        (Some(_), Some(original)) => {
                            projection.duplicates.push(at);
                            let arguments: String = original.arguments.chars().take(CALL_CHARS).collect();
                            Some(format!("[Identical to the earlier result of {} {arguments}]", original.name))
                        }
                        (Some(call), None) => {
                            visible.insert(text, call);
                            None
                        }
                    }
                }
                _ => None,
            };
            projection.push(&stub.map_or_else(|| message.clone(), |stub| Rc::new(message.with_text(stub))));
        }
        projection
    }

    /// Some servers refuse a user turn after a tool result or after another user turn, so those are joined.
    fn push(&mut self, message: &Rc<Message>) {
        match (&**message, self.messages.last_mut()) {
            (Message::User { text }, Some(last)) if !matches!(**last, Message::Assistant { .. }) => {
                *last = Rc::new(last.with_text(format!("{}\n\n{text}", last.text())));
            }
            _ => self.messages.push(message.clone()),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.messages.iter().map(|message| message.bytes()).sum()
    }
}
