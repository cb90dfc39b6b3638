//! The `write` tool.

use std::time::Duration;

use serde::Deserialize;
use similar::TextDiff;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use super::encoding::{require_compatible, split_bom, usual_line_end, with_line_ends};
use super::{FileContext, MAX_FILE_BYTES, Output, ToolError, Toolbox, base64_runs, unmask};

const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

pub const DEFINITION: Definition = Definition {
    description: "Create or overwrite a file",
    required: &[("path", JsonType::String), ("content", JsonType::String)],
    optional: &[],
    unlisted: &[],
    parse: parse::<Write>,
};

#[derive(Deserialize)]
struct Write {
    path: String,
    content: String,
}

impl Action for Write {
    fn target(&self) -> Target<'_> {
        Target::Path(&self.path)
    }

    fn resolve(&mut self, toolbox: &Toolbox<'_>) -> Result<(), String> {
        Ok(unmask::path(&mut self.path, toolbox.redactor())?)
    }

    fn preview(&self, toolbox: &Toolbox<'_>, may_show: &dyn Fn(&str, &str) -> bool) -> Option<String> {
        let Self { path, content } = self;
        let old = toolbox.workbench.workspace.read(path, MAX_FILE_BYTES).ok()??;
        let (text, hidden) = (String::from_utf8_lossy(&old), format!("[{} bytes that may not be shown]\n", old.len()));
        let shown = if may_show(path, &text) { &*text } else { &hidden };
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(shown, content);
        Some(diff.unified_diff().header(path, path).to_string())
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move {
            let (bench, path, mut content) = (call.toolbox.workbench, self.path.clone(), self.content.clone());
            Ok(match unmask::contents(&path, &mut [&mut content], &bench.redactor, &bench.workspace) {
                Ok(()) => bench.on_thread(move |context| write(context, &path, &content)).await,
                Err(refusal) => Output::of(Err(refusal)),
            })
        })
    }
}

fn write(context: &FileContext, path: &str, content: &str) -> Result<String, ToolError> {
    let Some(file) = context.workspace.read(path, MAX_FILE_BYTES)? else {
        context.workspace.write(path, content.as_bytes())?;
        return Ok("Created.".to_owned());
    };
    if base64_runs::would_lose_data(&file, content) {
        return Err(ToolError::Clipped);
    }
    let (bom, body) = split_bom(&file)?;
    require_compatible(body, content)?;
    let content = if bom.is_empty() { content } else { content.trim_start_matches('\u{feff}') };
    // A file without line ends has no style to keep.
    let body = if body.contains(&b'\n') { with_line_ends(content, body, usual_line_end(body)) } else { content.into() };
    context.workspace.write(path, &[bom, &body].concat())?;
    Ok("Overwritten.".to_owned())
}
