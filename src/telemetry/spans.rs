//! Turns a run's events into spans, by the GenAI conventions. It reads named fields of payloads, and no message.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use reqwest::Url;
use sha2::{Digest, Sha256};

use super::context::TraceContext;
use super::otlp::{KIND_CLIENT, KIND_INTERNAL, Span, Value, nanoseconds, shortened};
use crate::evidence::event::{CheckKind, Event, HookResult, Payload, Purpose, Recipient, ToolStatus, Usage, label};
use crate::evidence::journal::Chain;
use crate::message::Stop;
use crate::outcome::{ErrorCode, Reason};

/// Parts of a host's name, with the conventions' name for its provider.
const PROVIDERS: [(&str, &str); 7] = [
    ("api.openai.com", "openai"),
    ("api.anthropic.com", "anthropic"),
    ("bedrock-", "aws.bedrock"),
    (".openai.azure.com", "azure.ai.openai"),
    (".services.ai.azure.com", "azure.ai.inference"),
    ("aiplatform.", "gcp.vertex_ai"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
];

/// What a later event may add to, within one agent.
#[derive(PartialEq)]
enum Work {
    ModelCall,
    Tool(String),
    Hook { event: String, source: String },
    Check,
}

pub struct Spans {
    /// The root comes first, so that it is sent even if time runs out.
    all: Vec<Span>,
    /// Each with the call that started its agent, and its place in `all`.
    under_way: Vec<(Option<String>, Work, usize)>,
    /// The model calls whose usage is an estimate, as that of one that was cut off is.
    unreported: Vec<usize>,
    subagents: BTreeMap<String, usize>,
    recipients: Vec<Recipient>,
    chain: Chain,
}

impl Spans {
    pub fn new(context: &TraceContext, chain: &Chain, began: DateTime<Utc>) -> Self {
        let parent = context.parent.as_ref();
        let root = Span {
            trace_id: parent.map_or_else(|| id(chain, "trace", 16), |parent| parent.trace_id.clone()),
            span_id: id(chain, "root", 8),
            parent_span_id: parent.map(|parent| parent.span_id.clone()).unwrap_or_default(),
            trace_state: parent.map(|parent| parent.state.clone()).unwrap_or_default(),
            name: concat!("invoke_agent ", env!("CARGO_PKG_NAME")).to_owned(),
            kind: KIND_INTERNAL,
            start_time_unix_nano: nanoseconds(began),
            ..Span::default()
        };
        let (under_way, unreported, subagents, recipients) = Default::default();
        let mut spans = Self { all: vec![root], under_way, unreported, subagents, recipients, chain: chain.clone() };
        spans.describe_agent(0, env!("CARGO_PKG_NAME"));
        spans
    }

    pub fn root(&mut self) -> &mut Span {
        &mut self.all[0]
    }

    pub fn add(&mut self, event: &Event) {
        self.follow(event);
    }

    /// Work that has no end on record stopped with the run.
    pub fn finish(mut self, reason: Reason) -> Vec<Span> {
        let now = Utc::now();
        self.root().end(now);
        for (_, _, at) in self.under_way.iter().filter(|(_, _, at)| self.unreported.contains(at)) {
            (reason != Reason::Completed).then(|| self.all[*at].fail(&label(&reason)));
        }
        self.all.iter_mut().filter(|span| span.is_open()).for_each(|span| span.end(now).fail(&label(&reason)));
        self.all
    }

    /// `None` where an event belongs to no span.
    fn follow(&mut self, event: &Event) -> Option<()> {
        let ts = event.ts;
        match &event.payload {
            Payload::SessionStarted(run) => {
                self.recipients = run.recipients().cloned().collect();
                self.root().set_if_known("gen_ai.provider.name", run.provider.as_ref().map(provider_name));
            }
            Payload::ModelRequested { provider, model, purpose, attempt, output_cap, .. } => {
                let span = self.begin_model_call(event, provider, model, *purpose);
                span.set("gen_ai.request.max_tokens", *output_cap).set("counterfoil.attempt", u64::from(*attempt));
            }
            Payload::Usage(usage) => self.bill(event, usage)?,
            Payload::AssistantMessage { stop, calls } => {
                let reason = match stop {
                    Stop::Done if *calls > 0 => "tool_call",
                    Stop::Done => "stop",
                    Stop::OutputCap => "length",
                    Stop::Refused => "content_filter",
                    Stop::Unknown => "unknown",
                };
                self.take(event, &Work::ModelCall)?.set("gen_ai.response.finish_reasons", Value::list([reason]));
            }
            Payload::ContextCompacted { .. } | Payload::ClosingAnswered { .. } => {
                self.take(event, &Work::ModelCall)?;
            }
            Payload::Error {
                code: code @ (ErrorCode::Provider | ErrorCode::Authentication | ErrorCode::Context),
                ..
            } => {
                self.take(event, &Work::ModelCall)?.end(ts).fail(&label(code));
            }
            Payload::ToolCall { call_id, tool } => {
                self.begin(event, Work::Tool(call_id.clone()), &format!("execute_tool {tool}"))
                    .set("gen_ai.operation.name", "execute_tool")
                    .set("gen_ai.tool.name", tool)
                    .set("gen_ai.tool.call.id", call_id)
                    .set("gen_ai.tool.type", "function");
            }
            Payload::PermissionDecided { call_id, decision, rule, .. } => {
                let at = self.find(event, &Work::Tool(call_id.clone()))?;
                self.all[at].set("counterfoil.decision", label(decision)).set("counterfoil.rule", rule);
            }
            Payload::ToolResult { call_id, status, exit_code, .. } => {
                let span = self.take(event, &Work::Tool(call_id.clone()))?.end(ts);
                span.set_if_known("process.exit.code", *exit_code);
                (*status != ToolStatus::Ok).then(|| span.fail(&label(status)));
            }
            Payload::SubagentStarted { call_id, name } => {
                let parent = self.find(event, &Work::Tool(call_id.clone())).unwrap_or_else(|| self.agent_of(event));
                let at = self.push(event, parent, &format!("invoke_agent {name}"));
                self.describe_agent(at, name);
                self.subagents.insert(call_id.clone(), at);
            }
            Payload::SubagentCompleted { call_id, reason, .. } => {
                let span = self.all[self.subagents.remove(call_id)?].end(ts);
                (*reason != Reason::Completed).then(|| span.fail(&label(reason)));
            }
            Payload::HookStarted { event: occasion, source, .. } => {
                self.begin(
                    event,
                    Work::Hook { event: occasion.clone(), source: source.clone() },
                    &format!("hook {occasion}"),
                );
            }
            Payload::HookCompleted { event: occasion, source, result, exit_code, .. } => {
                let span = self.take(event, &Work::Hook { event: occasion.clone(), source: source.clone() })?.end(ts);
                span.set("counterfoil.hook.result", label(result)).set_if_known("process.exit.code", *exit_code);
                (*result == HookResult::Failed).then(|| span.fail("failed"));
            }
            Payload::CheckStarted {} => {
                self.begin(event, Work::Check, "check");
            }
            Payload::CheckCompleted { kind: CheckKind::Command, passed, exit_code, .. } => {
                let span = self.take(event, &Work::Check)?.end(ts).set_if_known("process.exit.code", *exit_code);
                (!passed).then(|| span.fail("failed"));
            }
            _ => {}
        }
        Some(())
    }

    fn begin_model_call(&mut self, event: &Event, provider: &str, model: &str, purpose: Purpose) -> &mut Span {
        // An agent has one call at a time.
        self.take(event, &Work::ModelCall).filter(|earlier| earlier.is_open()).map(|earlier| earlier.end(event.ts));
        let (recipient, session) = (self.recipient(provider).cloned(), self.chain.session.clone());
        // The journal has no scheme, so only a port that the base URL spells out is known.
        let address = recipient.as_ref().and_then(|its| Url::parse(&format!("any://{}", its.host)).ok());
        let span = self.begin(event, Work::ModelCall, &format!("chat {model}"));
        span.kind = KIND_CLIENT;
        span.set("gen_ai.operation.name", "chat")
            .set("gen_ai.provider.name", recipient.as_ref().map_or(provider, provider_name))
            .set("gen_ai.request.model", model)
            .set("gen_ai.conversation.id", session)
            .set_if_known("server.address", address.as_ref().and_then(Url::host_str))
            .set_if_known("server.port", address.as_ref().and_then(Url::port).map(i32::from))
            .set("counterfoil.provider", provider)
            .set("counterfoil.purpose", label(&purpose))
            .set_if_known(
                "counterfoil.jurisdiction",
                recipient.and_then(|its| its.jurisdiction).map(|its| its.to_string()),
            )
    }

    fn bill(&mut self, event: &Event, usage: &Usage) -> Option<()> {
        let (at, tokens) = (self.find(event, &Work::ModelCall)?, usage.tokens);
        self.unreported.extend(usage.estimated.then_some(at));
        let prices = self.recipient(&usage.provider).and_then(|recipient| recipient.prices.clone());
        self.all[at]
            .end(event.ts)
            .set("gen_ai.usage.input_tokens", tokens.input)
            .set("gen_ai.usage.output_tokens", tokens.output)
            .set("gen_ai.usage.cache_read.input_tokens", tokens.cached)
            .set("gen_ai.usage.cache_write.input_tokens", tokens.cache_write)
            .set("counterfoil.usage.charged", usage.charged)
            .set("counterfoil.usage.estimated", usage.estimated)
            .set_if_known("counterfoil.usage.cost", prices.as_ref().map(|prices| prices.rates.of(tokens)))
            .set_if_known("counterfoil.currency", prices.map(|prices| prices.currency));
        Some(())
    }

    fn describe_agent(&mut self, at: usize, name: &str) {
        self.all[at]
            .set("gen_ai.operation.name", "invoke_agent")
            .set("gen_ai.agent.name", name)
            .set("gen_ai.conversation.id", &self.chain.session);
    }

    fn recipient(&self, id: &str) -> Option<&Recipient> {
        self.recipients.iter().find(|recipient| recipient.id == id)
    }

    fn agent_of(&self, event: &Event) -> usize {
        event.parent_call_id.as_ref().and_then(|call| self.subagents.get(call)).copied().unwrap_or_default()
    }

    fn begin(&mut self, event: &Event, work: Work, name: &str) -> &mut Span {
        let at = self.push(event, self.agent_of(event), name);
        self.under_way.push((event.parent_call_id.clone(), work, at));
        &mut self.all[at]
    }

    fn push(&mut self, event: &Event, parent: usize, name: &str) -> usize {
        let parent = &self.all[parent];
        self.all.push(Span {
            trace_id: parent.trace_id.clone(),
            trace_state: parent.trace_state.clone(),
            parent_span_id: parent.span_id.clone(),
            span_id: id(&self.chain, &event.seq.to_string(), 8),
            name: shortened(name),
            kind: KIND_INTERNAL,
            start_time_unix_nano: nanoseconds(event.ts),
            ..Span::default()
        });
        self.all.len() - 1
    }

    /// Some servers reuse the ids of calls, so the latest match counts.
    fn position(&self, event: &Event, wanted: &Work) -> Option<usize> {
        self.under_way.iter().rposition(|(agent, work, _)| *agent == event.parent_call_id && work == wanted)
    }

    fn find(&self, event: &Event, work: &Work) -> Option<usize> {
        Some(self.under_way[self.position(event, work)?].2)
    }

    fn take(&mut self, event: &Event, work: &Work) -> Option<&mut Span> {
        let (_, _, at) = self.under_way.remove(self.position(event, work)?);
        Some(&mut self.all[at])
    }
}

/// The journal's head covers random salts, so ids made from it are as good as random ones.
fn id(chain: &Chain, of: &str, bytes: usize) -> Vec<u8> {
    Sha256::digest(format!("{} {of}", chain.head))[..bytes].to_vec()
}

fn provider_name(recipient: &Recipient) -> &str {
    PROVIDERS.iter().find(|(part, _)| recipient.host.contains(part)).map_or(recipient.id.as_str(), |(_, name)| name)
}
