//! When to mask old results, and when and what to summarise.

use super::{History, Projection};
use crate::budget::likely_tokens;
use crate::message::Message;

const MASK_ABOVE: f64 = 0.5;
/// Each masking costs the provider's cache, so one goes well under 40% and the next is far off.
const MASK_DOWN_TO: f64 = 0.3;
const WORTH_MASKING: f64 = 0.05;
const LATEST_RESULTS: usize = 3;
const COMPACT_ABOVE: f64 = 0.8;
const KEPT_AFTER_SUMMARY: f64 = 0.15;
/// No tokenizer does better on a whole conversation, whatever a server reports.
const BYTES_PER_TOKEN_AT_BEST: u64 = 6;

/// Estimates how full the window is, from the last count that the provider gave.
#[derive(Debug, Default, Clone, Copy)]
pub struct Gauge {
    /// The system prompt and the tools.
    pub fixed_bytes: u64,
    /// A projection's bytes, and the input tokens reported for it.
    pub counted: Option<(u64, u64)>,
}

impl Gauge {
    pub fn tokens(&self, projected_bytes: u64) -> u64 {
        let bytes = self.fixed_bytes + projected_bytes;
        let estimate = match self.counted {
            None => likely_tokens(bytes),
            Some((counted, tokens)) if projected_bytes >= counted => {
                tokens.saturating_add(likely_tokens(projected_bytes - counted))
            }
            Some((counted, tokens)) => tokens.saturating_mul(bytes) / (self.fixed_bytes + counted),
        };
        estimate.max(bytes / BYTES_PER_TOKEN_AT_BEST)
    }

    fn share(&self, projection: &Projection, window: u64) -> f64 {
        self.tokens(projection.bytes()) as f64 / window as f64
    }
}

/// The place in the history before which results should now be masked, if it is time to move it.
pub fn mask_point(history: &History, gauge: Gauge, window: u64) -> Option<usize> {
    let share = |masked_before| gauge.share(&Projection::masking(history, masked_before), window);
    let now = gauge.share(&Projection::of(history), window);
    if now <= MASK_ABOVE {
        return None;
    }
    let unread = history.places(|message| matches!(message, Message::Assistant { .. })).next_back()?;
    let latest =
        history.places(|message| matches!(message, Message::ToolResult { .. })).nth_back(LATEST_RESULTS - 1)?;
    let points: Vec<usize> = (history.masked_before + 1..=latest.min(unread)).collect();
    let point = *points.get(points.partition_point(|&point| share(point) > MASK_DOWN_TO)).or(points.last())?;
    (now - share(point) >= WORTH_MASKING).then_some(point)
}

/// If what would be sent is still too large: the place before which to summarise, and the text to summarise, which is
/// cut to suit a model with `summariser_window`.
pub fn summary_request(
    history: &History,
    gauge: Gauge,
    window: u64,
    summariser_window: u64,
) -> Option<(usize, String)> {
    let projection = Projection::of(history);
    let (bytes, share) = (projection.bytes(), gauge.share(&projection, window));
    if share <= COMPACT_ABOVE {
        return None;
    }
    let bytes_per_window = bytes as f64 / share;
    // The cut is made before a reply, so that no call is parted from its result. The latest turn always stays.
    let is_reply = |message: &Message| matches!(message, Message::Assistant { .. });
    let (mut kept_bytes, mut cut, mut replies_kept) = (0, None, 0);
    for (at, message) in projection.messages.iter().enumerate().rev() {
        kept_bytes += message.bytes();
        if is_reply(message) {
            if cut.is_some() && kept_bytes as f64 > bytes_per_window * KEPT_AFTER_SUMMARY {
                break;
            }
            (cut, replies_kept) = (Some(at), replies_kept + 1);
        }
    }
    let old = &projection.messages[..cut?];
    // The prompts stay as they are, so only what follows them can shrink.
    let shrinkable: u64 = old.iter().skip(1).map(|message| message.bytes()).sum();
    if shrinkable < bytes / 5 {
        return None;
    }
    let room = (bytes_per_window * summariser_window as f64 / window as f64 * MASK_ABOVE) as usize;
    // An earlier summary is all that is left of its part, so it is not abridged with the rest.
    let earlier = history.summary.as_ref().map_or("", |summary| summary.text.as_str());
    let mut entries: Vec<String> = old.iter().map(|message| plain(message)).collect();
    entries
        .first_mut()
        .into_iter()
        .for_each(|prompts| prompts.truncate(prompts.floor_char_boundary(prompts.len().saturating_sub(earlier.len()))));
    let earlier = &earlier[..earlier.floor_char_boundary(room / 2)];
    let text = format!("{earlier}\n{}", abridged(entries, room - earlier.len()));
    Some((history.places(is_reply).nth_back(replies_kept - 1)?, text))
}

fn plain(message: &Message) -> String {
    match message {
        Message::User { text } => format!("User: {text}"),
        Message::ToolResult { text, .. } => format!("Result: {text}"),
        Message::Assistant { text, calls, .. } => {
            let calls = calls.iter().map(|call| format!("\nCall: {} {}", call.name, call.arguments));
            format!("Agent: {text}{}", calls.collect::<String>())
        }
    }
}

/// Shortens the longest entries first, and alike, until all fit.
fn abridged(entries: Vec<String>, room: usize) -> String {
    let size = |longest: usize| entries.iter().map(|entry| entry.len().min(longest) + 1).sum::<usize>();
    let mut limits = std::iter::successors(Some(room), |&longest| Some(longest * 7 / 8).filter(|&shorter| shorter > 0));
    let longest = limits.find(|&longest| size(longest) <= room).unwrap_or(0);
    entries.iter().flat_map(|entry| [&entry[..entry.floor_char_boundary(longest)], "\n"]).collect()
}
