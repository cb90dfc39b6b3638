//! The `give_up` tool. It only answers the call: the loop ends the work once the turn's other calls have run.

use serde::Deserialize;

use super::Output;
use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};

pub const DEFINITION: Definition = Definition {
    description: "End the task as not done",
    required: &[("reason", JsonType::String)],
    optional: &[],
    unlisted: &[],
    parse: parse::<GiveUp>,
};

#[derive(Deserialize)]
pub struct GiveUp {}

impl Action for GiveUp {
    fn target(&self) -> Target<'_> {
        Target::Nothing
    }

    fn run<'a>(&'a self, _: CallContext<'a>) -> Work<'a> {
        Box::pin(async { Ok(Output::of(Ok::<_, String>("The task has ended as not done.".to_owned()))) })
    }
}
