//! Every model call passes here: route, reserve, record, send, settle.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::screen::NO_LOCAL_MODEL;
use super::spending::Spending;
use super::{Conversation, Interrupt, Recorder, Route, Routes, ToolGate, prompt};
use crate::budget::{InputSize, Reservation, must_be_truncated};
use crate::config::Settings;
use crate::context::Projection;
use crate::event::{Author, Ceiling, Content, Payload, Purpose};
use crate::message::{Call, Stop};
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::policy::Policy;
use crate::provider::{Bill, Draft, Fault, Model, Recording, Reply, Request};
use crate::redact::{Redactor, markers};
use crate::tokens::Tokens;

const RETRIES: usize = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(400);
/// A longer wait than this is not worth it while a fallback is left.
const WAIT_BEFORE_FALLBACK: Duration = Duration::from_secs(60);

pub struct ModelGate<'a> {
    pub(super) recorder: &'a Recorder<'a>,
    pub(super) interrupt: &'a Interrupt,
    pub(super) spending: Spending<'a>,
    pub(super) routes: Routes,
    pub(super) settings: &'a Settings,
    recording: Option<Recording>,
    policy: &'a Policy,
}

/// What a reply asks of the loop.
pub(super) enum Turn {
    Answer(String),
    Calls(Vec<Call>),
    /// The provider's usual cap cut the reply short. Its calls are dropped, never repaired.
    CutCall,
    CutText,
}

/// An attempt that brought a reply.
struct Replied {
    reply: Reply,
    reported: Option<Tokens>,
    cap_lowered_by: Option<Ceiling>,
}

impl<'a> ModelGate<'a> {
    pub fn new(
        recorder: &'a Recorder<'a>,
        interrupt: &'a Interrupt,
        routes: Routes,
        policy: &'a Policy,
        settings: &'a Settings,
        recording: Option<Recording>,
    ) -> Self {
        Self { recorder, interrupt, spending: Spending::new(recorder, settings), recording, routes, policy, settings }
    }

    pub(super) async fn ask(&self, conversation: &mut Conversation, gate: &ToolGate<'_>) -> Result<Turn, Ending> {
        self.shape(conversation, gate).await?;
        let replied = self.exchange(conversation, gate).await?;
        self.accept(conversation, replied)
    }

    /// A question whose reply joins no conversation.
    pub(super) async fn ask_aside(&self, request: &mut Conversation, gate: &ToolGate<'_>) -> Result<Reply, Ending> {
        let replied = self.exchange(request, gate).await?;
        self.keep_for_replay(&replied)?;
        self.spending.check_not_overshot()?;
        Ok(replied.reply)
    }

    /// Goes through the routes until one replies.
    async fn exchange(&self, conversation: &mut Conversation, gate: &ToolGate<'_>) -> Result<Replied, Ending> {
        let mut may_shrink = conversation.purpose != Purpose::Compaction;
        loop {
            let [route, ref fallbacks @ ..] = self.routes.next(self.recorder.is_sensitive(), conversation.purpose)[..]
            else {
                return Err(Ending::Blocked(NO_LOCAL_MODEL.to_owned()));
            };
            let mut failure = match self.persist(route, !fallbacks.is_empty(), conversation).await? {
                Ok(replied) => return Ok(replied),
                Err(failure) => failure,
            };
            if !self.is_next(route, conversation.purpose) {
                continue;
            }
            if failure.code == ErrorCode::Context && std::mem::take(&mut may_shrink) {
                self.recorder.error(&failure, false)?;
                conversation.window = Some(conversation.gauge.tokens(Projection::of(&conversation.history).bytes()));
                if Box::pin(self.shape(conversation, gate)).await? {
                    continue;
                }
            }
            let Some(next) = fallbacks.first() else { return Err(failure.into()) };
            failure
                .message
                .push_str(&format!("; falling back from `{}` to `{}`", route.recipient.id, next.recipient.id));
            self.recorder.error(&failure, false)?;
            route.given_up.set(true);
            (conversation.window, may_shrink) = (None, conversation.purpose != Purpose::Compaction);
            if may_shrink {
                Box::pin(self.shape(conversation, gate)).await?;
            }
        }
    }

    /// Tries one provider until it replies or is given up. The outer error ends the run.
    async fn persist(
        &self,
        route: &Route,
        has_fallback: bool,
        conversation: &mut Conversation,
    ) -> Result<Result<Replied, Failure>, Ending> {
        let mut backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_BACKOFF).with_max_times(RETRIES).with_jitter().build();
        let mut attempt = 1;
        loop {
            let Fault { mut failure, transient, wait } = match self.attempt(route, conversation, attempt).await? {
                Ok(replied) => return Ok(Ok(replied)),
                Err(fault) => fault,
            };
            let Some(pause) = backoff.next().filter(|_| transient).map(|pause| wait.unwrap_or(pause)) else {
                if attempt > 1 {
                    failure.message.push_str(&format!("; gave up after {attempt} attempts"));
                }
                return Ok(Err(failure));
            };
            let seconds = pause.as_secs();
            if has_fallback && pause > WAIT_BEFORE_FALLBACK {
                failure.message.push_str(&format!(" and asks for a wait of {seconds} s"));
                return Ok(Err(failure));
            }
            if pause >= self.interrupt.time_left() {
                failure.message.push_str(&format!(
                    "; a wait of {seconds} s for the next attempt would pass the timeout: run again later, or {}",
                    self.settings.remedies.timeout
                ));
                return Ok(Err(failure));
            }
            self.recorder.error(&failure, false)?;
            self.interrupt.guard(tokio::time::sleep(pause)).await?;
            attempt += 1;
        }
    }

    /// The outer error ends the run; the inner one may be worth another attempt.
    async fn attempt(
        &self,
        route: &Route,
        conversation: &mut Conversation,
        attempt: u32,
    ) -> Result<Result<Replied, Fault>, Ending> {
        if let Model::Live(_) = route.model {
            self.policy.admits(&route.recipient).map_err(Ending::Blocked)?;
        }
        self.interrupt.guard(route.window.update_first(&route.model)).await?;
        let Some((Drafted { projection, draft, .. }, reservation)) = self.admit(route, conversation).await? else {
            return Ok(Err(Fault::permanent(ErrorCode::Provider, "the route has changed")));
        };
        let (provider, model) = (route.recipient.id.clone(), route.recipient.model.clone());
        let (input_bound, output_cap) = (reservation.input_bound(), reservation.output_cap());
        let (purpose, saved_tokens) = (conversation.purpose, conversation.history.saved_tokens(&projection));
        let requested =
            Payload::ModelRequested { provider, model, purpose, attempt, input_bound, output_cap, saved_tokens };
        self.recorder.record(requested, None)?;

        let (body_bytes, cap_lowered_by, mut bill) = (draft.bytes(), reservation.lowered_by(), Bill::Free);
        let sent = self.interrupt.guard(route.model.send(draft, &reservation, &mut bill)).await;
        let raw_usage = if let Ok(Ok(reply)) = &sent { reply.raw_usage.clone() } else { Default::default() };
        self.spending.settle(reservation, bill, raw_usage, &route.recipient, purpose)?;

        route.window.update(&route.model).await;
        let messages = &projection.messages;
        let reported = if let Bill::Reported(tokens) = bill { Some(tokens) } else { None };
        if let Some(Tokens { input, .. }) = reported
            && (Some(input) == route.window.known() || must_be_truncated(&conversation.system, messages, input))
        {
            let message = format!(
                "the server read only {input} tokens of a longer prompt: raise its context size (for ollama, \
                 OLLAMA_CONTEXT_LENGTH), and declare it as the provider's context_window"
            );
            return Ok(Err(Fault::permanent(ErrorCode::Context, message)));
        }
        if let Bill::Reported(tokens) | Bill::Simulated(tokens) = bill {
            conversation.bound.learn(&route.recipient.id, messages, body_bytes, tokens.total());
            conversation.gauge.counted = Some((projection.bytes(), tokens.input));
        }
        Ok(sent?.and_then(|reply| {
            if reply.stop == Stop::Done && reply.calls.is_empty() && reply.text.trim().is_empty() {
                return Err(Fault::transient("the model's reply held neither text nor a tool call"));
            }
            Ok(Replied { reply, reported, cap_lowered_by })
        }))
    }

    /// `None` if another agent has meanwhile made the session sensitive, or given up this route.
    async fn admit(
        &self,
        route: &Route,
        conversation: &mut Conversation,
    ) -> Result<Option<(Drafted, Reservation)>, Ending> {
        self.spending.warn_if_due(conversation)?;
        let mut drafted = conversation.draft(route);
        while self.spending.is_crowded(drafted.input.at_most, route.usual_cap(drafted.input), &route.recipient) {
            self.interrupt.guard(self.spending.next_settlement()).await?;
        }
        if !self.is_next(route, conversation.purpose) {
            return Ok(None);
        }
        // A long conversation can go from below `warn_at` to no room in one turn. The model should hear of it first.
        let has_begun = drafted.projection.messages.len() > 1;
        if has_begun && !conversation.told_to_finish && self.spending.is_last(drafted.input, &route.recipient) {
            conversation.tell_to_finish(self.recorder)?;
            drafted = conversation.draft(route);
        }
        let reservation =
            self.spending.reserve(drafted.input.at_most, route.usual_cap(drafted.input), &route.recipient)?;
        Ok(Some((drafted, reservation)))
    }

    fn is_next(&self, route: &Route, purpose: Purpose) -> bool {
        self.routes.next(self.recorder.is_sensitive(), purpose).first().is_some_and(|next| std::ptr::eq(*next, route))
    }

    pub(super) fn is_on_tape(&self) -> bool {
        self.recording.is_some()
            || self.routes.next(false, Purpose::Turn).iter().any(|route| matches!(route.model, Model::Replayed(_)))
    }

    fn keep_for_replay(&self, Replied { reply, reported, .. }: &Replied) -> Result<(), Failure> {
        let Some(recording) = self.recording.as_ref().filter(|_| !self.recorder.is_sensitive()) else { return Ok(()) };
        let mut content = Content { calls: reply.calls.clone(), ..Content::text(&reply.text) };
        self.recorder.redactor().content(&mut content);
        content.calls.iter_mut().for_each(|call| unmask_made_up(&mut call.arguments, self.recorder.redactor()));
        recording.add(&content, reply.stop, *reported)
    }

    fn accept(&self, conversation: &mut Conversation, replied: Replied) -> Result<Turn, Ending> {
        self.keep_for_replay(&replied)?;
        let Replied { reply: Reply { text, mut calls, opaque, stop, stop_label, .. }, cap_lowered_by, .. } = replied;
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
}

/// No replay could restore personal data that the model made up. What looks like a credential stays masked, since
/// recordings get committed.
fn unmask_made_up(arguments: &mut String, redactor: &Redactor) {
    for range in markers(arguments).collect::<Vec<_>>().into_iter().rev() {
        if let Some(masked) =
            redactor.resolve(&arguments[range.clone()]).filter(|it| it.made_up && it.kind.is_personal())
        {
            let json = serde_json::Value::from(masked.value).to_string();
            arguments.replace_range(range, &json[1..json.len() - 1]);
        }
    }
}

pub(super) struct Drafted {
    projection: Projection,
    pub draft: Draft,
    pub input: InputSize,
}

impl Conversation {
    pub(super) fn tell_to_finish(&mut self, recorder: &Recorder<'_>) -> Result<(), Failure> {
        self.told_to_finish = true;
        self.tell(recorder, Author::Runner, prompt::LAST_REPLY.to_owned())
    }

    pub(super) fn draft(&self, route: &Route) -> Drafted {
        let projection = Projection::of(&self.history);
        let draft =
            route.model.draft(Request { system: &self.system, tools: &self.tools, messages: &projection.messages });
        let input = self.bound.of(&route.recipient.id, &projection.messages, draft.bytes());
        Drafted { projection, draft, input }
    }
}
