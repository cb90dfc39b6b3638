//! The `memory_write` tool.

use serde::Deserialize;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use super::{Output, Toolbox};
use crate::evidence::event::Scope;
use crate::memory::{MemoryError, PreparedWrite};

pub const DEFINITION: Definition = Definition {
    description: "Only if asked: keep a note for later runs. scope: project|user|global",
    required: &[("scope", JsonType::String), ("title", JsonType::String), ("content", JsonType::String)],
    optional: &[("id", JsonType::String)],
    unlisted: &[],
    parse: parse::<MemoryWrite>,
};

#[derive(Deserialize)]
struct MemoryWrite {
    scope: Scope,
    id: Option<String>,
    title: String,
    content: String,
}

impl Action for MemoryWrite {
    fn target(&self) -> Target<'_> {
        Target::Name(format!("{}/{}", self.scope, self.id.as_deref().unwrap_or_default()))
    }

    fn resolve(&mut self, toolbox: &Toolbox<'_>) -> Result<(), String> {
        // The store may choose the id or the scope, and the policy must decide on the entry that would change.
        let name = self.draft(toolbox).map_err(|error| error.to_string())?.entry.name;
        (self.scope, self.id) = (name.scope, Some(name.id));
        Ok(())
    }

    fn preview(&self, toolbox: &Toolbox<'_>, _: &dyn Fn(&str, &str) -> bool) -> Option<String> {
        self.draft(toolbox).ok().map(|draft| draft.diff)
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move {
            Ok(Output::of(match self.draft(call.toolbox) {
                Ok(draft) => call.toolbox.memory.save(&draft)?,
                Err(error) => Err(error),
            }))
        })
    }
}

impl MemoryWrite {
    fn draft(&self, toolbox: &Toolbox<'_>) -> Result<PreparedWrite, MemoryError> {
        toolbox.memory.draft(self.scope, self.id.as_deref(), Some(&self.title), &self.content)
    }
}
