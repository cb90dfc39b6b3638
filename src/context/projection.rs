//! The messages to send, given what has been masked and summarised.

use std::collections::hash_map::{Entry, HashMap};
use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::History;
use crate::message::{Call, Message};
use crate::tool::Tool;

/// A stub would save nothing on less.
const WORTH_A_STUB: usize = 200;
const CALL_CHARS: usize = 100;
/// A sub-agent's answer cost a whole conversation, and cannot be had again by repeating a command.
const NEVER_MASKED: Tool = Tool::Agent;

/// What each projection needs of a long result. It is worked out once, since every step makes several projections.
#[derive(Debug)]
pub(super) struct LongResult {
    digest: [u8; 32],
    masked: Rc<Message>,
}

impl LongResult {
    pub fn of(message: &Message) -> Option<Self> {
        matches!(message, Message::ToolResult { text, .. } if text.len() > WORTH_A_STUB).then(|| Self {
            digest: Sha256::digest(message.text()).into(),
            masked: Rc::new(message.with_text("[Old result removed. Repeat the call if you need it.]".to_owned())),
        })
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Projection {
    pub messages: Vec<Rc<Message>>,
    /// The places in the history of the results that are sent as a pointer to an earlier one.
    pub duplicates: Vec<usize>,
    pub masked: usize,
    bytes: u64,
}

impl Projection {
    pub fn of(history: &History) -> Rc<Self> {
        history.projection.get_or_init(|| Rc::new(Self::masking(history, history.masked_before))).clone()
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
        let (mut calls, mut visible): (&[Call], HashMap<&[u8; 32], &Call>) = Default::default();
        for (at, (message, long)) in history.messages.iter().zip(&history.long_results).enumerate().skip(first) {
            let stub = match (&**message, long) {
                (Message::Assistant { calls: made, .. }, _) => {
                    calls = made;
                    None
                }
                (Message::ToolResult { call_id, .. }, Some(long)) => {
                    match calls.iter().find(|call| call.id == *call_id).filter(|call| call.name != NEVER_MASKED.name())
                    {
                        None => None,
                        Some(_) if at < masked_before => {
                            projection.masked += 1;
                            Some(long.masked.clone())
                        }
                        Some(call) => match visible.entry(&long.digest) {
                            Entry::Occupied(original) => {
                                projection.duplicates.push(at);
                                Some(Rc::new(message.with_text(pointer_to(original.get()))))
                            }
                            Entry::Vacant(place) => {
                                place.insert(call);
                                None
                            }
                        },
                    }
                }
                _ => None,
            };
            projection.push(stub.as_ref().unwrap_or(message));
        }
        projection.bytes = projection.messages.iter().map(|message| message.bytes()).sum();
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
        self.bytes
    }
}

fn pointer_to(original: &Call) -> String {
    let arguments: String = original.arguments.chars().take(CALL_CHARS).collect();
    format!("[Identical to the earlier result of {} {arguments}]", original.name)
}
