//! The `memory_read` tool.

use serde::Deserialize;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use super::{Output, Toolbox};
use crate::session::screen::NO_LOCAL_MODEL;

pub const DEFINITION: Definition = Definition {
    description: "Read a note from earlier runs",
    required: &[("id", JsonType::String)],
    optional: &[],
    unlisted: &[],
    parse: parse::<MemoryRead>,
};

#[derive(Deserialize)]
struct MemoryRead {
    id: String,
}

impl Action for MemoryRead {
    fn target(&self) -> Target<'_> {
        Target::Name(self.id.clone())
    }

    fn resolve(&mut self, toolbox: &Toolbox<'_>) -> Result<(), String> {
        // Rules name an entry with its scope, which a call may leave out.
        self.id = toolbox.memory.store.resolve(&self.id).map_err(|error| error.to_string())?.to_string();
        Ok(())
    }

    fn objection(&self, toolbox: &Toolbox<'_>) -> Option<&'static str> {
        (!toolbox.screen.has_local_model && toolbox.memory.is_sensitive(&self.id)).then_some(NO_LOCAL_MODEL)
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move { Ok(Output::of(call.toolbox.memory.read(&self.id)?)) })
    }
}
