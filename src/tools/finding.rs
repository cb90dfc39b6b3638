//! The `finding` tool. The gate lets a call through only if `read` may open its file.

use std::path::Path;

use serde::Deserialize;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use super::encoding::{is_binary, split_bom};
use super::excerpt::{Excerpt, lines_of};
use super::{MAX_FILE_BYTES, Output, ToolError, Toolbox, suggestions, unmask};
use crate::evidence::event::{Content, Payload};
use crate::evidence::findings::{self, Finding, Severity};
use crate::git::{Commit, Repository};
use crate::outcome::Failure;
use crate::text;

const MOST_FINDINGS: usize = 100;
/// GitLab takes no longer message from a SARIF file.
const TEXT_CHARS: usize = 2_000;
const SUGGESTION_BYTES: usize = 8 << 10;

pub const DEFINITION: Definition = Definition {
    description: "Report a problem; get line numbers from grep or numbered read. severity: high|medium|low. \
        suggestion: code to replace the lines",
    required: &[
        ("path", JsonType::String),
        ("line", JsonType::Integer),
        ("severity", JsonType::String),
        ("text", JsonType::String),
    ],
    optional: &[("end_line", JsonType::Integer), ("suggestion", JsonType::String)],
    unlisted: &[],
    parse: parse::<Report>,
};

/// What the findings of a run are about.
#[derive(Clone, Default)]
pub struct Reviewed {
    pub git: Option<Repository>,
    pub base_commit: Option<String>,
    /// If so, lines may have moved since that commit by the run's own doing.
    pub may_change: bool,
}

#[derive(Deserialize)]
struct Report {
    path: String,
    line: usize,
    end_line: Option<usize>,
    severity: String,
    text: String,
    suggestion: Option<String>,
}

impl Action for Report {
    fn target(&self) -> Target<'_> {
        Target::Path(&self.path)
    }

    fn resolve(&mut self, toolbox: &Toolbox<'_>) -> Result<(), String> {
        Ok(unmask::path(&mut self.path, toolbox.redactor())?)
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move {
            Ok(match self.checked(call.toolbox).await {
                Ok(finding) => record(finding, call.toolbox)?,
                Err(problem) => not_recorded(&problem),
            })
        })
    }
}

impl Report {
    /// The error is for the model.
    async fn checked(&self, toolbox: &Toolbox<'_>) -> Result<Finding, String> {
        let severity = Severity::named(&self.severity).ok_or("severity must be high, medium or low")?;
        let text = text::clean(&self.text).trim().to_owned();
        if text.is_empty() {
            return Err("say in text what is wrong".to_owned());
        }
        // Some models fill each optional argument with an empty value.
        let suggestion = self.suggestion.as_deref().filter(|code| !code.trim().is_empty()).map(text::clean);
        let suggestion = suggestion.map(|code| code.strip_suffix('\n').unwrap_or(&code).to_owned());
        if suggestion.as_ref().is_some_and(|code| code.len() > SUGGESTION_BYTES) {
            return Err(format!("a suggestion holds at most {SUGGESTION_BYTES} bytes; shorten it or leave it out"));
        }
        let place = toolbox.workbench.workspace.locate(&self.path);
        if place.outside || Path::new(&place.resolved).is_absolute() {
            return Err("the file is outside the workspace".to_owned());
        }
        let prefix = toolbox.reviewed.git.as_ref().map_or(Path::new(""), Repository::prefix);
        let path = prefix.join(&place.resolved).to_string_lossy().into_owned();
        let Excerpt { line, end_line, quote, twins_before } = self.excerpt(&path, toolbox).await?;

        // A secret may be known only by what the rest of its file says.
        let shown = Output::of(Ok::<_, String>(quote));
        let shown = toolbox.workbench.learn_secrets_in(shown, vec![self.path.clone()]).await;
        if shown.failed {
            return Err(shown.text);
        }
        let suggestion = suggestion.filter(|code| *code != shown.text);
        // A digest of the true lines would confirm a guess at a secret in them.
        let mut masked = shown.text.clone();
        toolbox.redactor().text(&mut masked);
        let fingerprint = findings::fingerprint(&path, &masked, twins_before);
        Ok(Finding { path, line, end_line, severity, text, suggestion, quote: shown.text, fingerprint })
    }

    async fn excerpt(&self, from_top: &str, toolbox: &Toolbox<'_>) -> Result<Excerpt, String> {
        let (path, from_top, reviewed) = (self.path.clone(), from_top.to_owned(), toolbox.reviewed.clone());
        let (first, last) = (self.line, self.end_line.filter(|&end| end > 0).unwrap_or(self.line));
        let (sender, mut receiver) = tokio::sync::oneshot::channel();
        let read = toolbox.workbench.on_thread(move |context| {
            context.workspace.open_file(&path).map_err(|error| suggestions::added_to(error.into(), context))?;
            let file = context.workspace.read(&path, MAX_FILE_BYTES)?.ok_or(ToolError::Missing(String::new()))?;
            let excerpt = match split_bom(&file)?.1 {
                content if is_binary(content) => Err("the file is binary; report this in your reply".to_owned()),
                content => Excerpt::of(&lines_of(content), first, last),
            };
            let _ = sender.send(excerpt.map(|excerpt| reviewed.as_committed(&from_top, &excerpt).unwrap_or(excerpt)));
            Ok(String::new())
        });
        let failure = read.await.text;
        receiver.try_recv().unwrap_or(Err(failure))
    }
}

impl Reviewed {
    /// The same lines where the commit has them, since that is where a forge shows a finding.
    fn as_committed(&self, path: &str, excerpt: &Excerpt) -> Option<Excerpt> {
        let git = self.git.clone().filter(|_| self.may_change)?;
        let file = Commit::find(git, self.base_commit.as_ref()?).ok()?.read(Path::new(path), MAX_FILE_BYTES).ok()??;
        excerpt.found_in(&lines_of(split_bom(&file).ok()?.1))
    }
}

fn record(finding: Finding, toolbox: &Toolbox<'_>) -> Result<Output, Failure> {
    let recorder = toolbox.recorder();
    if !toolbox.screen.admits(&finding.quote)? {
        return Ok(not_recorded("these lines hold classified content"));
    }
    let known = recorder.findings().unwrap_or_default();
    let earlier = known.iter().find(|earlier| earlier.fingerprint == finding.fingerprint);
    let finding = match earlier {
        Some(earlier) => earlier.joined_with(finding),
        None if known.len() < MOST_FINDINGS => finding,
        None => {
            return Ok(not_recorded(&format!("{MOST_FINDINGS} findings is the limit; sum up the rest in your reply")));
        }
    };
    if finding.text.chars().count() > TEXT_CHARS {
        return Ok(not_recorded(&format!("the text on these lines may hold {TEXT_CHARS} characters; shorten it")));
    }
    let content = Content { arguments: serde_json::to_value(&finding).ok(), ..Content::default() };
    let event = recorder.record(Payload::FindingReported { severity: finding.severity }, Some(content))?;
    let Some(recorded) = Finding::in_event(&event) else { return Ok(not_recorded("redaction has made it unusable")) };
    let said = match (earlier, finding.suggestion.is_some() && recorded.suggestion.is_none()) {
        (_, true) => "Recorded without the suggestion, which would write a masked value.",
        (Some(_), false) => "Added to the earlier finding on these lines.",
        (None, false) => "Recorded.",
    };
    recorder.keep_findings([recorded]);
    Ok(Output::of(Ok::<_, String>(said.to_owned())))
}

fn not_recorded(problem: &str) -> Output {
    Output::of(Err(format!("Not recorded: {problem}")))
}
