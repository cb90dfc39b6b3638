//! The `skill` tool.

use serde::Deserialize;

use super::Output;
use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use crate::text::cut;

pub const DEFINITION: Definition = Definition {
    description: "Load a listed skill",
    required: &[("name", JsonType::String)],
    optional: &[],
    unlisted: &[],
    parse: parse::<Skill>,
};

#[derive(Deserialize)]
struct Skill {
    name: String,
}

impl Action for Skill {
    fn target(&self) -> Target<'_> {
        Target::Name(self.name.clone())
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move {
            let (skills, limit) = (&call.toolbox.definitions.skills, call.toolbox.workbench.output_limit);
            let skill = skills.iter().find(|skill| skill.name == self.name).ok_or("No such skill.");
            Ok(Output::of(skill.map(|skill| format!("{}:\n{}", skill.source, cut::head(&skill.body, limit)))))
        })
    }
}
