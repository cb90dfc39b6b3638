//! The `agent` tool.

use serde::Deserialize;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use crate::definitions::GENERAL_PURPOSE;

pub const DEFINITION: Definition = Definition {
    description: "Hand a self-contained task to a sub-agent",
    required: &[("prompt", JsonType::String)],
    optional: &[("name", JsonType::String)],
    unlisted: &[],
    parse: parse::<Agent>,
};

#[derive(Deserialize)]
struct Agent {
    name: Option<String>,
    prompt: String,
}

impl Action for Agent {
    fn target(&self) -> Target<'_> {
        Target::Name(self.name())
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        call.caller.delegate(call.id, self.name(), self.prompt.clone())
    }
}

impl Agent {
    fn name(&self) -> String {
        self.name.as_deref().unwrap_or(GENERAL_PURPOSE).to_owned()
    }
}
