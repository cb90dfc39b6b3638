//! The `glob` tool.

use serde::Deserialize;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use super::search::{Pattern, names};
use super::{Toolbox, unmask};

pub const DEFINITION: Definition = Definition {
    description: "List files, e.g. src/**/*.rs",
    required: &[("pattern", JsonType::String)],
    optional: &[],
    unlisted: &[("path", JsonType::String)],
    parse: parse::<Glob>,
};

#[derive(Deserialize)]
struct Glob {
    pattern: Pattern,
    path: Option<String>,
}

impl Action for Glob {
    fn target(&self) -> Target<'_> {
        self.path.as_deref().map_or(Target::Nothing, Target::Path)
    }

    fn resolve(&mut self, toolbox: &Toolbox<'_>) -> Result<(), String> {
        self.path.iter_mut().try_for_each(|path| unmask::path(path, toolbox.redactor()))?;
        Ok(unmask::glob(&mut self.pattern.0, toolbox.redactor())?)
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move {
            let (pattern, path) = (self.pattern.0.clone(), self.path.clone());
            Ok(call.toolbox.workbench.on_thread(move |context| names(context, path.as_deref(), &pattern)).await)
        })
    }
}
