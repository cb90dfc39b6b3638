//! The messages to send, given what has been masked and summarised.

use std::collections::HashMap;
use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::History;
use super::passages::Passages;
use crate::message::{Call, Message};
use crate::tool::Tool;

/// A stub would save nothing on less.
const WORTH_A_STUB: usize = 200;
const CALL_CHARS: usize = 100;
/// A sub-agent's answer cost a whole conversation, and cannot be had again by repeating a command.
const NEVER_MASKED: Tool = Tool::Agent;

/// What each projection needs of a long result. It is worked out once, since masking tries many projections.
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

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Projection {
    pub messages: Vec<Rc<Message>>,
    /// The results that point to earlier ones: the place of each in the history, and the bytes that it saves.
    pub duplicates: Vec<(usize, u64)>,
    pub masked: usize,
    bytes: u64,
}

impl Projection {
    pub fn of(history: &History) -> Rc<Self> {
        let mut projector = history.projector.borrow_mut();
        projector.get_or_insert_with(|| Projector::new(history, history.masked_before)).catch_up(history)
    }

    pub(super) fn masking(history: &History, masked_before: usize) -> Rc<Self> {
        Projector::new(history, masked_before).catch_up(history)
    }

    /// Some servers refuse a user turn after a tool result or after another user turn, so those are joined.
    fn push(&mut self, message: Rc<Message>) {
        self.bytes += message.bytes();
        match (&*message, self.messages.last_mut()) {
            (Message::User { text }, Some(last)) if !matches!(**last, Message::Assistant { .. }) => {
                *last = Rc::new(last.with_text(format!("{}\n\n{text}", last.text())));
                self.bytes += "\n\n".len() as u64;
            }
            _ => self.messages.push(message),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// Extends a projection as the history grows, so that a step costs only its own messages.
#[derive(Debug, Default)]
pub(super) struct Projector {
    projection: Rc<Projection>,
    masked_before: usize,
    next: usize,
    last_reply: Option<Rc<Message>>,
    /// By digest, the calls whose results are sent whole.
    whole: HashMap<[u8; 32], String>,
    passages: Passages,
    /// The digest of the latest long result, if passages of it were left out.
    just_shortened: Option<[u8; 32]>,
}

impl Projector {
    fn new(history: &History, masked_before: usize) -> Self {
        let mut projection = Projection::default();
        let next = history.summary.as_ref().map_or(0, |summary| summary.before);
        if let Some(summary) = &history.summary {
            history.pinned(next).for_each(|at| projection.push(history.messages[at].clone()));
            projection
                .push(Rc::new(Message::User { text: format!("[Summary of your work so far]\n{}", summary.text) }));
        }
        Self { projection: Rc::new(projection), masked_before, next, ..Self::default() }
    }

    fn catch_up(&mut self, history: &History) -> Rc<Projection> {
        while let Some(message) = history.messages.get(self.next) {
            if matches!(**message, Message::Assistant { .. }) {
                self.last_reply = Some(message.clone());
            }
            let stub = history.long_results[self.next].as_ref().and_then(|long| self.stub(message, long));
            Rc::make_mut(&mut self.projection).push(stub.unwrap_or_else(|| message.clone()));
            self.next += 1;
        }
        self.projection.clone()
    }

    /// What is sent in place of a long result, unless it goes whole.
    fn stub(&mut self, result: &Rc<Message>, long: &LongResult) -> Option<Rc<Message>> {
        let reply = self.last_reply.clone()?;
        let (Message::Assistant { calls, .. }, Message::ToolResult { call_id, .. }) = (&*reply, &**result) else {
            return None;
        };
        let call = calls.iter().find(|call| call.id == *call_id).filter(|call| call.name != NEVER_MASKED.name())?;
        if self.next < self.masked_before {
            Rc::make_mut(&mut self.projection).masked += 1;
            return Some(long.masked.clone());
        }
        let text = self.without_repeats(result, long, call)?;
        let saved = result.bytes().saturating_sub(text.len() as u64);
        Rc::make_mut(&mut self.projection).duplicates.push((self.next, saved));
        Some(Rc::new(result.with_text(text)))
    }

    fn without_repeats(&mut self, result: &Rc<Message>, long: &LongResult, call: &Call) -> Option<String> {
        // A model that asks again at once wants to see it all.
        let is_asked_again = self.just_shortened.take() == Some(long.digest);
        if let Some(original) = self.whole.get(&long.digest) {
            return Some(format!("[Identical to the earlier result of {original}]"));
        }
        let name = format!("{} {}", call.name, String::from_iter(call.arguments.chars().take(CALL_CHARS)));
        let lines = Vec::from_iter(result.text().split_inclusive('\n'));
        let (text, left_out) = if is_asked_again { None } else { self.passages.shorten(&lines) }.unzip();
        self.passages.add(result, name.clone(), &lines, &left_out.unwrap_or_default());
        if text.is_some() {
            self.just_shortened = Some(long.digest);
        } else {
            self.whole.insert(long.digest, name);
        }
        text
    }
}
