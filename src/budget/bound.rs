//! An upper bound on a request's input tokens, without a tokenizer.

use std::rc::Rc;

use crate::message::Message;

/// What a server's chat template may add that the request does not show, such as a preamble on tool use.
const TEMPLATE_MARGIN: u64 = 1024;
/// What a template may add to appended messages alone. Their JSON framing already outweighs most templates.
const APPEND_MARGIN: u64 = 128;
/// A truncated prompt fills the window, and no server has a smaller one.
const SMALLEST_WINDOW: u64 = 1024;

/// A guess that suits prose and code. It is no bound.
pub fn likely_tokens(bytes: u64) -> u64 {
    bytes.div_ceil(4)
}

/// For a request of which no part has been counted.
pub fn whole_bound(body_bytes: u64) -> u64 {
    body_bytes + TEMPLATE_MARGIN
}

/// The fewest tokens that a conversation's request can have. It remembers each message's words, to count them once.
#[derive(Debug, Default)]
pub struct InputFloor(Vec<(Rc<Message>, u64)>);

impl InputFloor {
    /// Whether a server that counted `reported` input tokens cannot have read all of `messages`.
    pub fn must_be_truncated(&mut self, system: &str, messages: &[Rc<Message>], reported: u64) -> bool {
        let unchanged = self.0.iter().zip(messages).take_while(|((known, _), message)| known == *message).count();
        self.0.truncate(unchanged);
        self.0.extend(messages[unchanged..].iter().map(|message| (message.clone(), word_pieces(message.text()))));
        // A word costs a token, and a long one more. Two thirds of that is below any tokenizer's count.
        let floor = (word_pieces(system) + self.0.iter().map(|(_, pieces)| pieces).sum::<u64>()) * 2 / 3;
        (SMALLEST_WINDOW..floor).contains(&reported)
    }
}

/// One for each eight letters or digits of a word, or part of eight.
fn word_pieces(text: &str) -> u64 {
    let step = |(pieces, length): (u64, u64), byte: u8| {
        let length = (length + 1) * u64::from(byte.is_ascii_alphanumeric());
        (pieces + u64::from(length % 8 == 1), length)
    };
    text.bytes().fold((0, 0), step).0
}

#[derive(Debug, Clone, Copy)]
pub struct InputSize {
    /// No content costs more than a token a byte; digits and hashes cost exactly that.
    pub at_most: u64,
    pub likely: u64,
}

/// Bounds the requests of one conversation.
#[derive(Debug, Default)]
pub struct InputBound {
    last: Option<Counted>,
}

#[derive(Debug)]
struct Counted {
    provider: String,
    messages: Vec<Rc<Message>>,
    body_bytes: u64,
    tokens: u64,
}

impl InputBound {
    pub fn of(&self, provider: &str, messages: &[Rc<Message>], body_bytes: u64) -> InputSize {
        let whole = InputSize { at_most: whole_bound(body_bytes), likely: likely_tokens(body_bytes) };
        let Some(last) = self.last.as_ref().filter(|last| last.provider == provider) else { return whole };
        let Some(removed) = replaced_bytes(&last.messages, messages) else { return whole };
        // Text that is gone cannot have raised the count, so only what is new needs a bound.
        let added = (body_bytes + removed).saturating_sub(last.body_bytes);
        let at_most = last.tokens.saturating_add(added + APPEND_MARGIN);
        match removed {
            0 => InputSize { at_most, likely: last.tokens.saturating_add(likely_tokens(added)) },
            _ => InputSize { at_most: at_most.min(whole.at_most), ..whole },
        }
    }

    /// Notes the input plus output that the provider reported for a request.
    pub fn learn(&mut self, provider: &str, messages: &[Rc<Message>], body_bytes: u64, tokens: u64) {
        self.last = Some(Counted { provider: provider.to_owned(), messages: messages.to_vec(), body_bytes, tokens });
    }
}

/// The bytes, as JSON, of the results that `now` has with another text. `None` if it differs otherwise than by those
/// and by messages at its end.
fn replaced_bytes(before: &[Rc<Message>], now: &[Rc<Message>]) -> Option<u64> {
    let changed = before.iter().zip(now.get(..before.len())?).filter(|(before, now)| before != now);
    let bytes = |(before, now): (&Rc<Message>, &Rc<Message>)| match (&**before, &**now) {
        (Message::ToolResult { text, .. }, Message::ToolResult { .. }) => {
            Some(serde_json::to_vec(text).ok()?.len() as u64)
        }
        _ => None,
    };
    changed.map(bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_counts_once_for_each_eight_letters_begun() {
        assert_eq!(["", "a, b", "12345678", "123456789 é x"].map(word_pieces), [0, 2, 1, 3]);
    }

    #[test]
    fn only_an_appending_request_gets_the_tighter_bound() {
        let user = |text: &str| Rc::new(Message::User { text: text.into() });
        let mut bound = InputBound::default();
        assert_eq!(bound.of("p", &[user("a")], 4_000).at_most, 4_000 + TEMPLATE_MARGIN);
        bound.learn("p", &[user("a")], 4_000, 1_100);
        assert_eq!(bound.of("p", &[user("a"), user("b")], 4_500).at_most, 1_600 + APPEND_MARGIN);
        assert_eq!(bound.of("other", &[user("a"), user("b")], 4_500).at_most, 4_500 + TEMPLATE_MARGIN);
        assert_eq!(bound.of("p", &[user("changed"), user("b")], 4_500).at_most, 4_500 + TEMPLATE_MARGIN);
    }
}
