//! What the model can do. Each tool has a file here, and a row in `tool.rs`.

mod agent;
mod bash;
mod edit;
mod finding;
mod give_up;
mod glob;
mod grep;
mod memory_read;
mod memory_write;
mod read;
mod skill;
mod write;

mod action;
mod base64_runs;
mod cancel;
mod capture;
mod encoding;
mod excerpt;
mod history;
mod kept;
mod listing;
mod near_miss;
mod output;
mod search;
mod sources;
mod spelling;
mod suggestions;
mod unmask;
mod workbench;

use serde_json::Value;

use self::action::Definition;
use self::workbench::{FileContext, MAX_FILE_BYTES, ToolError};
use crate::definitions::Definitions;
use crate::hooks::Hooks;
use crate::memory::Recall;
use crate::message::ToolSpec;
use crate::policy::Policy;
use crate::redact::Redactor;
use crate::session::{Recorder, Screen};
use crate::tool::Tool;

pub use action::{Action, CallContext, Caller, Target, Work};
pub use bash::run_command;
pub use finding::Reviewed;
pub use give_up::GiveUp;
pub use history::History;
pub use output::{Folded, Output};
pub use spelling::normalised;
pub use suggestions::Hints;
pub use unmask::Refusal;
pub use workbench::Workbench;

fn definition(tool: Tool) -> Definition {
    match tool {
        Tool::Bash => bash::DEFINITION,
        Tool::Read => read::DEFINITION,
        Tool::Write => write::DEFINITION,
        Tool::Edit => edit::DEFINITION,
        Tool::Grep => grep::DEFINITION,
        Tool::Glob => glob::DEFINITION,
        Tool::Agent => agent::DEFINITION,
        Tool::Skill => skill::DEFINITION,
        Tool::MemoryRead => memory_read::DEFINITION,
        Tool::MemoryWrite => memory_write::DEFINITION,
        Tool::Finding => finding::DEFINITION,
        Tool::GiveUp => give_up::DEFINITION,
    }
}

/// What tools work with.
pub struct Toolbox<'a> {
    pub workbench: &'a Workbench,
    pub memory: &'a Recall<'a>,
    pub definitions: &'a Definitions,
    pub hooks: &'a Hooks,
    pub reviewed: &'a Reviewed,
    pub screen: &'a Screen<'a>,
}

impl Toolbox<'_> {
    pub fn recorder(&self) -> &Recorder<'_> {
        self.screen.recorder
    }

    pub fn redactor(&self) -> &Redactor {
        &self.workbench.redactor
    }
}

/// The built-in tools that the policy can ever allow, and that have something to work on. `finding` is not among them.
pub fn offered<'a>(policy: &'a Policy, definitions: &'a Definitions) -> impl Iterator<Item = Tool> + Clone {
    let is_of_use = |tool| tool != Tool::Skill || !definitions.skills.is_empty();
    let usual = Tool::all().filter(|tool| *tool != Tool::Finding);
    usual.filter(move |tool| !tool.is_governed() || policy.offers(tool) && is_of_use(*tool))
}

pub fn spec(tool: Tool) -> ToolSpec {
    let definition = definition(tool);
    ToolSpec {
        name: tool.name().to_owned(),
        description: definition.description.to_owned(),
        parameters: definition.parameters(),
    }
}

/// The call of a built-in tool. The error is for the model.
pub fn action(name: &str, arguments: &Value) -> Result<Box<dyn Action>, String> {
    let action = match (Tool::named(name), arguments) {
        (Some(tool), Value::Object(arguments)) => definition(tool).action(arguments),
        (Some(_), _) => Err("the arguments must be a JSON object".to_owned()),
        (None, _) => Err(format!("unknown tool, expected one of `{}`", Tool::governed_names().join("`, `"))),
    };
    action.map_err(|error| format!("invalid call of {name}: {error}"))
}
