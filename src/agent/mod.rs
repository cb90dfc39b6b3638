//! The loop: ask the model, run its calls, and say why it stopped.

mod acceptance;
mod background;
mod delegation;
mod earlier;
mod hooking;
mod interrupt;
mod model_gate;
mod preview;
mod prompt;
mod recall;
mod recorder;
mod route;
mod screen;
mod shaping;
mod spending;
mod tool_gate;
mod unmask;

pub use acceptance::{Acceptance, AnswerSchema};
pub use earlier::{Approved, Earlier};
pub use interrupt::Interrupt;
pub use model_gate::ModelGate;
pub use prompt::briefing;
pub use recall::Recall;
pub use recorder::{Observer, Recorder};
pub use route::{Route, Routes};
pub use screen::Screen;
pub use tool_gate::{ToolGate, decide, offered_tools};

use self::acceptance::Review;
use self::model_gate::Turn;
use crate::budget::{InputBound, Repetition};
use crate::context::{Gauge, History};
use crate::event::{Author, Content, Payload, Purpose};
use crate::hooks::Occasion;
use crate::message::ToolSpec;
use crate::outcome::{Ending, Failure, Reason};

/// How often in a row the model may try again after a tool call was cut off by the output cap.
const CUT_CALL_RETRIES: u32 = 2;
/// How often stop hooks may send an agent back to work.
const CONTINUATIONS: u32 = 8;

pub struct Agent<'a> {
    pub tools: &'a ToolGate<'a>,
    pub acceptance: &'a Acceptance,
}

/// What one agent and its model have said to each other.
struct Conversation {
    purpose: Purpose,
    system: String,
    tools: Vec<ToolSpec>,
    history: History,
    bound: InputBound,
    gauge: Gauge,
    /// A size that the provider has refused, which is a better guide than its declared window.
    window: Option<u64>,
    /// The messages whose shaping has been reported.
    shaped_up_to: usize,
    told_to_finish: bool,
}

impl Conversation {
    fn new(purpose: Purpose, system: String, tools: Vec<ToolSpec>) -> Self {
        let specs = tools.iter().map(|tool| tool.description.len() + tool.parameters.to_string().len());
        let gauge = Gauge { fixed_bytes: (system.len() + specs.sum::<usize>()) as u64, counted: None };
        let (history, bound) = Default::default();
        Self { purpose, system, tools, history, bound, gauge, window: None, shaped_up_to: 0, told_to_finish: false }
    }

    fn tell(&mut self, recorder: &Recorder<'_>, author: Author, text: String) -> Result<(), Failure> {
        self.history.apply(&recorder.record(Payload::UserMessage { author }, Some(Content::text(text)))?);
        Ok(())
    }
}

impl Agent<'_> {
    /// Returns the model's answer, or the reason why there is none. `indexes` lists memory, agents and skills.
    pub async fn run(&self, indexes: &str, prompt: String, earlier: Option<Earlier>) -> Result<String, Ending> {
        let ToolGate { recorder, screen, briefing, .. } = *self.tools;
        let mut system = [prompt::ROLE, briefing, indexes].concat();
        for (what, text) in [("the instructions hold", &system), ("the prompt holds", &prompt)] {
            if !screen.admits(text)? {
                return Err(Ending::Blocked(format!("{what} classified text; {}", screen::NO_LOCAL_MODEL)));
            }
        }
        recorder.redactor().text(&mut system);
        let mut conversation = Conversation::new(Purpose::Turn, system, self.tools.offered());
        let session = async {
            let ended = self.begin(&mut conversation, prompt, earlier).await;
            // The run's ending is settled, whatever becomes of these hooks.
            let _ = self.tools.fire(Occasion::SessionEnd).await;
            ended
        };
        self.tools.beside_async_hooks(Box::pin(session)).await
    }

    async fn begin(
        &self,
        conversation: &mut Conversation,
        prompt: String,
        earlier: Option<Earlier>,
    ) -> Result<String, Ending> {
        let resumed = earlier.is_some();
        if let Some(earlier) = earlier {
            self.take_up(conversation, earlier).await?;
        }
        let mut context = self.tools.fire(Occasion::SessionStart { resumed }).await?.context;
        if prompt.is_empty() {
            conversation.tell(self.tools.recorder, Author::Runner, prompt::GO_ON.to_owned())?;
        } else {
            let submitted = self.tools.fire(Occasion::UserPromptSubmit { prompt: &prompt }).await?;
            if submitted.block.is_some() {
                return Err(Ending::Blocked("a UserPromptSubmit hook refused the prompt".to_owned()));
            }
            context.extend(submitted.context);
            conversation.tell(self.tools.recorder, Author::Operator, prompt)?;
        }
        for text in context {
            conversation.tell(self.tools.recorder, Author::Runner, prompt::from_hook(&text))?;
        }
        self.work(conversation).await
    }

    /// An answer stands once no stop hook objects and it is accepted. Both counts are of earlier answers.
    async fn review(&self, answer: String, (continued, sent_back): &mut (u32, u32)) -> Result<Review, Ending> {
        if let Some(objection) = self.tools.objection(&answer, *continued > 0).await? {
            *continued += 1;
            let advice = format!("a stop hook still objects after {CONTINUATIONS} more tries");
            return if *continued > CONTINUATIONS {
                Err(Ending::Limit(Reason::StoppedByHook, advice))
            } else {
                Ok(Review::SentBack(objection))
            };
        }
        *sent_back += 1;
        self.acceptance.review(self.tools, answer, *sent_back - 1).await
    }

    /// The loop, for the session's agent and for sub-agents.
    async fn work(&self, conversation: &mut Conversation) -> Result<String, Ending> {
        let ToolGate { recorder, model, settings, .. } = *self.tools;
        let max_iterations = settings.limits.max_iterations;
        let mut repetition = Repetition::default();
        let (mut cut_calls, mut answers) = (0, (0, 0));
        for _ in 0..max_iterations {
            let calls = match model.ask(conversation, self.tools).await? {
                Turn::Answer(answer) => match self.review(answer, &mut answers).await? {
                    Review::Accepted(answer) => return Ok(answer),
                    Review::SentBack(feedback) => {
                        conversation.tell(recorder, Author::Runner, feedback)?;
                        continue;
                    }
                },
                Turn::Calls(calls) => calls,
                Turn::CutCall if cut_calls < CUT_CALL_RETRIES => {
                    cut_calls += 1;
                    conversation.tell(recorder, Author::Runner, prompt::CUT_CALL.to_owned())?;
                    continue;
                }
                Turn::CutCall | Turn::CutText => {
                    let advice = "the reply was cut off by the output cap: raise the provider's max_output_tokens, or \
                                  its context_window if that is full";
                    return Err(Ending::Limit(Reason::Incomplete, advice.to_owned()));
                }
            };
            cut_calls = 0;
            let (mut exchanges, mut failed) = (Vec::new(), false);
            for (result, call) in self.tools.pass_all(&calls).await?.into_iter().zip(calls) {
                failed |= conversation.history.apply(&result).is_some_and(|message| message.is_error());
                exchanges.push((call.name, call.arguments, result.content.and_then(|content| content.text)));
            }
            if let Some(repeats) = repetition.note(exchanges, failed) {
                let advice = format!("the model made the same calls {repeats} times, with the same results");
                return Err(Ending::Limit(Reason::Looping, advice + ": change the prompt or the policy"));
            }
        }
        let advice =
            format!("the work was not done after {max_iterations} turns: {}", settings.remedies.max_iterations);
        Err(Ending::Limit(Reason::MaxIterations, advice))
    }
}
