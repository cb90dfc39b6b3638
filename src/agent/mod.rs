//! The loop: ask the model, run its calls, and say why it stopped.

mod acceptance;
mod answer_json;
mod check_script;
mod conversation;
mod job_context;
mod main_agent;
mod model_gate;
mod orientation;
mod prompt;
mod resuming;
mod role;
mod subagents;
pub(crate) mod text_call;
mod tool_gate;

pub use acceptance::{Acceptance, AnswerSchema};
pub use job_context::JobContext;
pub use model_gate::ModelGate;
pub use prompt::briefing;
pub use tool_gate::{Authoriser, ToolGate};

use self::acceptance::Review;
use self::conversation::Conversation;
use self::model_gate::{CUT_OFF, Turn};
use self::role::Role;
use self::tool_gate::Requester;
use crate::budget::Repetition;
use crate::config::Settings;
use crate::definitions::Definitions;
use crate::evidence::event::Author;
use crate::hooks::{self, HookRunner, Occasion, Subagent};
use crate::message::Call;
use crate::outcome::{Ending, ErrorCode, Failure, Reason, Stopped};
use crate::session::{Interrupt, Recorder, Screen};
use crate::tool::Tool;
use crate::tools;

/// How often in a row the model may try again after a tool call was cut off by the output cap, or came as text.
const CALL_RETRIES: u32 = 2;
/// How often stop hooks may send an agent back to work.
const CONTINUATIONS: u32 = 8;
const NEVER_REPAIRED: &str = "the model wrote a tool call as text, and never made it as a call: check that the model \
    can call tools and that the server parses them, as llama.cpp does with --jinja and vLLM with --tool-call-parser";

/// What all the agents of a run work with.
pub struct Shared<'a> {
    pub model_gate: &'a ModelGate<'a>,
    pub tool_gate: &'a ToolGate<'a>,
    pub hooks: HookRunner<'a>,
    pub recorder: &'a Recorder<'a>,
    pub interrupt: &'a Interrupt,
    pub screen: &'a Screen<'a>,
    pub settings: &'a Settings,
    pub definitions: &'a Definitions,
    /// What every agent is told of its surroundings.
    pub briefing: &'a str,
}

pub struct Agent<'a> {
    shared: &'a Shared<'a>,
    role: Role<'a>,
    acceptance: &'a Acceptance,
}

/// The setbacks of one agent so far. Each kind has a limit.
#[derive(Default)]
struct Setbacks {
    cut_calls_in_a_row: u32,
    /// Since a call came as text. Only a real call resets it, or the model could go on as if its call had run.
    replies_without_the_call: u32,
    objections: u32,
    rejections: u32,
    repetition: Repetition,
}

impl Agent<'_> {
    /// The loop, for the session's agent and for sub-agents. Returns the answer, or the reason why there is none.
    async fn work(&self, conversation: &mut Conversation) -> Result<String, Stopped> {
        let Shared { recorder, model_gate, settings, .. } = *self.shared;
        let mut setbacks = Setbacks::default();
        let turns = settings.limits.max_iterations;
        for _ in 0..turns {
            conversation.call_requested = setbacks.replies_without_the_call > 0;
            match model_gate.ask(conversation, self.hooks()).await? {
                Turn::Calls(calls) => {
                    let calls: Vec<Call> = calls.iter().map(tools::normalised).collect();
                    (setbacks.cut_calls_in_a_row, setbacks.replies_without_the_call) = (0, 0);
                    let gave_up = self.reason_to_give_up(&calls);
                    self.act(calls, conversation, &mut setbacks.repetition).await?;
                    if gave_up.is_some() {
                        let advice = "the model gave up, and its answer says why".to_owned();
                        return Err(Stopped { ending: Ending::Rejected(Reason::GaveUp, advice), answer: gave_up });
                    }
                }
                Turn::Answer(answer)
                    if setbacks.replies_without_the_call > 0 || text_call::is_in(&answer, &conversation.tools) =>
                {
                    if setbacks.replies_without_the_call == CALL_RETRIES {
                        return Err(Failure::new(ErrorCode::Provider, NEVER_REPAIRED).into());
                    }
                    setbacks.replies_without_the_call += 1;
                    conversation.tell(recorder, Author::Runner, prompt::TEXT_CALL.to_owned())?;
                }
                Turn::Answer(answer) => match self.review(answer, &mut setbacks).await? {
                    Review::Accepted(answer) => return Ok(answer),
                    Review::SentBack(feedback) => conversation.tell(recorder, Author::Runner, feedback)?,
                },
                Turn::CutCall if setbacks.cut_calls_in_a_row < CALL_RETRIES => {
                    setbacks.cut_calls_in_a_row += 1;
                    conversation.tell(recorder, Author::Runner, prompt::CUT_CALL.to_owned())?;
                }
                Turn::CutCall | Turn::CutText => {
                    return Err(Ending::Limit(Reason::Incomplete, CUT_OFF.to_owned()).into());
                }
            }
        }
        let advice = format!("the work was not done after {turns} turns: {}", settings.remedies.max_iterations);
        Err(Ending::Limit(Reason::MaxIterations, advice).into())
    }

    /// However its arguments are spelled, the call means that the work is not done.
    fn reason_to_give_up(&self, calls: &[Call]) -> Option<String> {
        let call = calls.iter().find(|call| call.name == Tool::GiveUp.name() && !self.role.is_judge())?;
        let arguments: serde_json::Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        let mut reason = arguments["reason"].as_str().unwrap_or(&call.arguments).to_owned();
        self.shared.recorder.redactor().text(&mut reason);
        Some(reason)
    }

    /// Runs one turn's calls, and adds their results to the conversation.
    async fn act(
        &self,
        calls: Vec<Call>,
        conversation: &mut Conversation,
        repetition: &mut Repetition,
    ) -> Result<(), Ending> {
        let (mut exchanges, mut failed) = (Vec::new(), false);
        let room = self.shared.model_gate.room_for_results(conversation, calls.len());
        for (result, call) in self.pass_all(&calls, room).await?.into_iter().zip(calls) {
            failed |= conversation.history.apply(&result).is_some_and(|message| message.is_error());
            exchanges.push((call.name, call.arguments, result.content.and_then(|content| content.text)));
        }
        let Some(repeats) = repetition.note(exchanges, failed) else { return Ok(()) };
        let advice = format!("the model made the same calls {repeats} times, with the same results");
        Err(Ending::Limit(Reason::Looping, advice + ": change the prompt or the policy"))
    }

    /// An answer stands once no stop hook objects and it is accepted.
    async fn review(&self, answer: String, setbacks: &mut Setbacks) -> Result<Review, Ending> {
        let active = setbacks.objections > 0;
        let stop = match self.role.subagent() {
            Some(Subagent { name, .. }) => Occasion::SubagentStop { name, active, answer: &answer },
            None => Occasion::Stop { active, answer: &answer },
        };
        if let Some(objection) = self.hooks().fire(stop).await?.block {
            if setbacks.objections == CONTINUATIONS {
                let advice = format!("a stop hook still objects after {CONTINUATIONS} more tries");
                return Err(Ending::Limit(Reason::StoppedByHook, advice));
            }
            setbacks.objections += 1;
            return Ok(Review::SentBack(hooks::as_message(&objection)));
        }
        let review = self.acceptance.review(self.shared, answer, setbacks.rejections).await?;
        setbacks.rejections += u32::from(matches!(review, Review::SentBack(_)));
        Ok(review)
    }

    /// A hook's own agent fires no hooks, or one hook could start another without end.
    fn hooks(&self) -> HookRunner<'_> {
        if self.role.is_judge() { self.shared.hooks } else { self.shared.hooks.for_agent(self, self.role.subagent()) }
    }

    fn requester(&self) -> Requester<'_> {
        Requester { role: self.role, hooks: self.hooks(), caller: self, room: None }
    }
}
