//! What one agent and its model have said to each other.

use std::rc::Rc;

use super::prompt;
use crate::budget::{InputBound, InputFloor, InputSize};
use crate::context::{Gauge, History, Projection};
use crate::evidence::event::{Author, Content, Payload, Purpose};
use crate::message::ToolSpec;
use crate::outcome::Failure;
use crate::provider::{Request, RequestDraft, Route};
use crate::session::Recorder;

pub struct Conversation {
    pub purpose: Purpose,
    pub system: String,
    pub tools: Vec<ToolSpec>,
    pub history: History,
    pub bound: InputBound,
    pub floor: InputFloor,
    /// The bytes of reasoning that were left out of the request that `bound` last learnt from.
    pub withheld_when_counted: Option<u64>,
    pub gauge: Gauge,
    /// A size that the provider has refused, which is a better guide than its declared window.
    pub refused_size: Option<u64>,
    /// The messages whose shaping has been reported.
    pub shaped_up_to: usize,
    pub told_to_finish: bool,
    /// The model has been told to send its call again, since it came as text.
    pub call_requested: bool,
    /// The tokens that must be left once the agent has answered.
    pub room_after_answer: u64,
}

/// The conversation as a request to one route.
pub struct Drafted {
    pub projection: Rc<Projection>,
    pub draft: RequestDraft,
    pub input: InputSize,
}

impl Conversation {
    pub fn new(purpose: Purpose, system: String, tools: Vec<ToolSpec>) -> Self {
        let specs = tools.iter().map(|tool| tool.description.len() + tool.parameters.to_string().len());
        Self {
            gauge: Gauge { fixed_bytes: (system.len() + specs.sum::<usize>()) as u64, counted: None },
            purpose,
            system,
            tools,
            history: History::default(),
            bound: InputBound::default(),
            floor: InputFloor::default(),
            withheld_when_counted: None,
            refused_size: None,
            shaped_up_to: 0,
            told_to_finish: false,
            call_requested: false,
            room_after_answer: 0,
        }
    }

    /// One question, without tools.
    pub fn aside(purpose: Purpose, system: &str, question: String) -> Self {
        Self { history: History::of_prompt(question), ..Self::new(purpose, system.to_owned(), Vec::new()) }
    }

    pub fn tell(&mut self, recorder: &Recorder<'_>, author: Author, text: String) -> Result<(), Failure> {
        self.history.apply(&recorder.record(Payload::UserMessage { author }, Some(Content::text(text)))?);
        Ok(())
    }

    pub fn tell_to_finish(&mut self, recorder: &Recorder<'_>) -> Result<(), Failure> {
        self.told_to_finish = true;
        self.tell(recorder, Author::Runner, prompt::LAST_REPLY.to_owned())
    }

    /// Of the next request.
    pub fn likely_tokens(&self) -> u64 {
        self.gauge.tokens(Projection::of(&self.history).bytes())
    }

    pub fn draft(&self, route: &Route) -> Drafted {
        let projection = Projection::of(&self.history);
        let request = Request { system: &self.system, tools: &self.tools, messages: &projection.messages };
        let draft = route.model.draft(request);
        // Reasoning that has gone since the last count must not offset text that is new, whose bytes may cost more.
        let gone = self.withheld_when_counted.map_or(0, |then| draft.withheld_bytes().saturating_sub(then));
        let input = self.bound.of(&route.recipient.id, &projection.messages, draft.bytes() + gone);
        Drafted { projection, draft, input }
    }
}
