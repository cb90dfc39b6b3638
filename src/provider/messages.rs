//! The Anthropic Messages wire.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::{append, arguments, elements, string};
use super::outgoing::{AssistantPart, OutgoingMessage};
use super::partial::{PartialReply, ReplyItem};
use super::request::{Request, RequestDraft};
use super::stream::{Decode, StreamState};
use super::usage::UsageCounts;
use crate::message::{Call, Fields, Stop};
use crate::text::cut;

/// Of the server's reason for a refusal.
const DETAIL_CHARS: usize = 1_000;

#[derive(Serialize)]
struct Body<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<&'a str>,
    stream: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Value>,
    system: [CacheableBlock<'a>; 1],
    messages: Vec<WireMessage<'a>>,
}

#[derive(Serialize)]
struct WireMessage<'a> {
    role: &'a str,
    content: Vec<CacheableBlock<'a>>,
}

#[derive(Serialize)]
struct CacheableBlock<'a> {
    #[serde(flatten)]
    block: Block<'a>,
    /// Caches the prompt up to and including this block.
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Ephemeral>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "ephemeral")]
struct Ephemeral {}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: &'a str,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: Option<&'a RawValue>,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: &'a str,
        is_error: bool,
    },
    #[serde(untagged)]
    Opaque(&'a Value),
}

pub(super) fn draft(model: Option<&str>, request: Request<'_>, outgoing: &[OutgoingMessage<'_>]) -> RequestDraft {
    let tools = (request.tools.iter())
        .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters}));
    let mut messages: Vec<WireMessage<'_>> = Vec::new();
    for message in outgoing {
        let (role, blocks) = match message {
            OutgoingMessage::User(text) => ("user", vec![Block::Text { text }]),
            OutgoingMessage::Assistant(parts) => ("assistant", parts.iter().filter_map(replayed).collect()),
            OutgoingMessage::Result { id, text, is_error } => {
                // The server refuses an error without words.
                let content = if *is_error && text.trim().is_empty() { "[failed without output]" } else { text };
                ("user", vec![Block::ToolResult { tool_use_id: id, content, is_error: *is_error }])
            }
        };
        let content = blocks.into_iter().map(|block| CacheableBlock { block, cache_control: None });
        // The results of one turn's calls must share a message.
        match messages.last_mut().filter(|last| last.role == role) {
            Some(last) => last.content.extend(content),
            None => messages.push(WireMessage { role, content: content.collect() }),
        }
    }
    // Mark the end of this request and of the previous one, since the server looks for a cached prefix only
    // about twenty blocks back from a marker.
    let tails = messages.iter_mut().rev().filter(|message| message.role == "user").take(2);
    for tail in tails.filter_map(|message| message.content.last_mut()) {
        tail.cache_control = Some(Ephemeral {});
    }
    // Tools come before the system prompt, so this marker covers both.
    let system = [CacheableBlock { block: Block::Text { text: request.system }, cache_control: Some(Ephemeral {}) }];
    RequestDraft::new(&Body { model, stream: true, tools: tools.collect(), system, messages }, "max_tokens")
}

fn replayed<'a>(part: &'a AssistantPart<'a>) -> Option<Block<'a>> {
    match part {
        AssistantPart::Block(block) => Some(Block::Opaque(block)),
        // The server refuses a blank text block.
        AssistantPart::Text { text, .. } => (!text.trim().is_empty()).then_some(Block::Text { text }),
        AssistantPart::Call { id, call, .. } => {
            Some(Block::ToolUse { id, name: &call.name, input: serde_json::from_str(&call.arguments).ok() })
        }
    }
}

#[derive(Default)]
pub(super) struct Decoder {
    /// The unfinished blocks, by their index on the wire. Several may be open at once.
    open: HashMap<Option<u64>, OpenBlock>,
}

struct OpenBlock {
    at: usize,
    /// A call's arguments, unless deltas bring others.
    input: String,
}

impl Decode for Decoder {
    fn event(&mut self, event: &Value, reply: &mut PartialReply) -> StreamState {
        let (index, delta) = (event["index"].as_u64(), &event["delta"]);
        match string(&event["type"]) {
            "message_start" => {
                // Its output count is a placeholder, which must not pass for the final one.
                let mut usage = event["message"]["usage"].clone();
                usage.as_object_mut().map(|usage| usage.remove("output_tokens"));
                reply.report(&usage, UsageCounts::messages);
            }
            "content_block_start" => self.start(index, &event["content_block"], reply),
            "content_block_delta" => self.extend(index, delta, reply),
            "content_block_stop" => self.close(index, reply),
            "message_delta" => self.end(delta, &event["usage"], reply),
            "message_stop" => return StreamState::Ended,
            _ => {}
        }
        StreamState::More
    }

    fn whole(&mut self, body: &Value, reply: &mut PartialReply) -> StreamState {
        for block in elements(&body["content"]) {
            self.start(None, block, reply);
            self.close(None, reply);
        }
        self.end(body, &body["usage"], reply);
        StreamState::Ended
    }
}

impl Decoder {
    fn start(&mut self, index: Option<u64>, block: &Value, reply: &mut PartialReply) {
        let item = match string(&block["type"]) {
            "" => return,
            "text" => ReplyItem::Text(string(&block["text"]).to_owned(), Fields::new()),
            "tool_use" => {
                let [id, name] = ["id", "name"].map(|name| string(&block[name]).to_owned());
                ReplyItem::Call(Call { id, name, arguments: String::new() }, Fields::new())
            }
            _ => ReplyItem::Block(block.clone()),
        };
        let input = arguments(&block["input"]);
        reply.hold(block);
        reply.meter(string(&block["text"]).len() + string(&block["thinking"]).len() + input.len());
        self.open.insert(index, OpenBlock { at: reply.items.len(), input });
        reply.items.push(item);
    }

    fn extend(&mut self, index: Option<u64>, delta: &Value, reply: &mut PartialReply) {
        let [text, json, thinking] = ["text", "partial_json", "thinking"].map(|name| string(&delta[name]));
        reply.meter(text.len() + json.len() + thinking.len());
        delta.get("signature").inspect(|signature| reply.hold(signature));
        match self.open.get(&index).map(|open| &mut reply.items[open.at]) {
            Some(ReplyItem::Text(whole, _)) => whole.push_str(text),
            Some(ReplyItem::Call(call, _)) => call.arguments.push_str(json),
            Some(ReplyItem::Block(block)) => {
                for name in ["thinking", "signature"].into_iter().filter(|&name| delta[name].is_string()) {
                    append(&mut block[name], &delta[name]);
                }
            }
            None => reply.push_text(text),
        }
    }

    fn close(&mut self, index: Option<u64>, reply: &mut PartialReply) {
        if let Some(OpenBlock { at, input }) = self.open.remove(&index)
            && let ReplyItem::Call(call, _) = &mut reply.items[at]
            && call.arguments.is_empty()
        {
            call.arguments = input;
        }
    }

    fn end(&mut self, ending: &Value, usage: &Value, reply: &mut PartialReply) {
        reply.report(usage, UsageCounts::messages);
        let label = string(&ending["stop_reason"]);
        let stop = match label {
            "" => return,
            "end_turn" | "tool_use" | "stop_sequence" => Stop::Done,
            "max_tokens" => Stop::OutputCap,
            "refusal" => Stop::Refused,
            _ => Stop::Unknown,
        };
        reply.cut_short |= self.open.values().any(|open| matches!(reply.items[open.at], ReplyItem::Call(..)));
        let details =
            ["category", "explanation"].map(|name| cut::head(string(&ending["stop_details"][name]), DETAIL_CHARS));
        let details = details.into_iter().filter(|detail| stop == Stop::Refused && !detail.is_empty());
        reply.stop = Some((stop, [label].into_iter().chain(details).collect::<Vec<_>>().join(": ")));
    }
}
