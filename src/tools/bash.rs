//! The `bash` tool.

use std::time::Duration;

use serde::Deserialize;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use super::capture::{Capture, Captured};
use super::{Output, Toolbox, Workbench, sources, unmask};
use crate::outcome::{ErrorCode, Failure};
use crate::sandbox::{Exit, SandboxError};
use crate::text::{self, cut};

const DEFAULT_TIMEOUT_SECONDS: u64 = 10 * 60;
const MAX_TIMEOUT_SECONDS: u64 = 24 * 60 * 60;

pub const DEFINITION: Definition = Definition {
    description: "Run a command in a new shell. timeout: seconds",
    required: &[("command", JsonType::String)],
    optional: &[("timeout", JsonType::Integer)],
    unlisted: &[("cwd", JsonType::String)],
    parse: parse::<Bash>,
};

#[derive(Deserialize)]
struct Bash {
    command: String,
    /// Seconds.
    timeout: Option<u64>,
    cwd: Option<String>,
}

impl Action for Bash {
    fn target(&self) -> Target<'_> {
        Target::Command(&self.command)
    }

    fn resolve(&mut self, toolbox: &Toolbox<'_>) -> Result<(), String> {
        if let Some(folder) = self.cwd.take().filter(|folder| folder != ".") {
            self.command = format!("cd -- {} || exit\n{}", quoted(&folder), self.command);
        }
        Ok(unmask::command(&mut self.command, toolbox.redactor())?)
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move { Ok(run_command(call.toolbox, &self.command, self.timeout).await) })
    }
}

/// One word for the shell.
pub(super) fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@%+,".contains(c));
    if is_plain { word.to_owned() } else { text::shell_quoted(word) }
}

/// Runs a command after the lines that hooks have exported.
pub async fn run_command(toolbox: &Toolbox<'_>, command: &str, timeout: Option<u64>) -> Output {
    let output = execute(toolbox.workbench, &toolbox.hooks.with_exports(command.to_owned()), timeout).await;
    toolbox.workbench.learn_secrets_in(output, sources::named_in(command)).await
}

async fn execute(tools: &Workbench, command: &str, timeout: Option<u64>) -> Output {
    let sandbox = &tools.sandbox;
    let seconds = timeout.filter(|&seconds| seconds > 0).unwrap_or(DEFAULT_TIMEOUT_SECONDS).min(MAX_TIMEOUT_SECONDS);
    let mut capture = Capture::new(tools.room, &tools.redactor);
    let exit = sandbox.run(command, Duration::from_secs(seconds), &mut |chunk| capture.push(chunk)).await;
    let notes: Vec<_> = sandbox.take_notes().into_iter().map(|note| format!("sandbox: {note}")).collect();
    // Only a failure needs room for a note of its own.
    let limit = if matches!(exit, Ok(Exit::Code(0))) { tools.output_limit } else { tools.room };
    let limit = limit.saturating_sub(notes.iter().map(|note| note.len() + "[]\n".len()).sum()).max(limit / 2);
    let (mut text, folded, source) = match capture.finish(limit) {
        Captured::Whole(text) => (text, None, None),
        Captured::Folded { text, folded, kept } => {
            let source = kept.original.clone();
            tools.kept.add(kept);
            (text, Some(folded), Some(source))
        }
    };
    let exit_code = if let Ok(Exit::Code(code)) = exit { Some(code) } else { None };
    // Only a NUL is the model's to mend. After any other error, what it says of its work would rest on nothing.
    let fault = exit.as_ref().err().filter(|error| !matches!(error, SandboxError::NulByte));
    let fault = fault.map(|error| Failure::new(ErrorCode::Sandbox, error));
    let note = match exit {
        // Some servers refuse an empty tool result.
        Ok(Exit::Code(0)) => text.trim().is_empty().then(|| "no output".to_owned()),
        Ok(Exit::Code(code)) => Some(format!("exit code {code}")),
        Ok(Exit::Signal(signal)) => Some(format!("killed by signal {signal}")),
        Ok(Exit::TimedOut) => Some(format!("timed out after {seconds} s")),
        Err(error) => Some(format!("could not run: {error}")),
    };
    for note in notes.into_iter().chain(note) {
        cut::add_note(&mut text, &note);
    }
    Output { text, failed: exit_code != Some(0), exit_code, folded, source, fault }
}
