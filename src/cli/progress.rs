//! The lines on stderr that show the progress and the end of a run.

use std::path::PathBuf;

use crate::ci::{self, subject};
use crate::evidence::event::{
    Delivery, Event, HookResult, KeyKind, Payload, SessionStarted, ToolStatus, Totals, Verdict, label,
};
use crate::evidence::{basis, changes_to_review};
use crate::run::Finished;
use crate::text::inert_line;

const SUBJECT_CHARS: usize = 100;
/// How many of a failed check's last lines are shown.
const CHECK_LINES: usize = 3;
const MESSAGE_CHARS: usize = 2_000;

/// `None` for an event that is not worth a line.
pub fn line(event: &Event) -> Option<String> {
    let text = event.content.as_ref().and_then(|content| content.text.as_deref());
    Some(match &event.payload {
        Payload::SessionStarted(started) => banner(started)?,
        Payload::ToolCall { tool, .. } => {
            format!("> {tool} {}", inert_line(subject(event).unwrap_or_default(), SUBJECT_CHARS))
        }
        Payload::PermissionDecided { decision: Verdict::Deny, rule, .. } => format!("  denied: {rule}"),
        Payload::PermissionDecided { decision: Verdict::Ask, rule, .. } => format!("  needs approval: {rule}"),
        Payload::ToolResult { status: ToolStatus::Failed, exit_code: Some(code), .. } => format!("  exit {code}"),
        Payload::ToolResult {
            status: status @ (ToolStatus::Failed | ToolStatus::Cancelled | ToolStatus::Withheld),
            ..
        } => {
            format!("  {}", label(status))
        }
        Payload::SessionClassified { by } => {
            format!("classified by {}: only the local model is called from here", label(by))
        }
        Payload::CheckCompleted { kind, passed: true, .. } => format!("> check ({}) passed", label(kind)),
        Payload::CheckCompleted { kind, .. } => {
            format!("> check ({}) failed{}", label(kind), last_lines(text.unwrap_or_default()))
        }
        Payload::ClosingAnswered { delivery: Delivery::Unclear } => {
            "warning: asked whether its answer delivers the task, the model said neither yes nor no".to_owned()
        }
        Payload::ServerLost { server } => {
            format!("warning: the run goes on without the MCP server `{server}`: {}", shown(text.unwrap_or_default()))
        }
        Payload::ContextCompacted { .. } => "the older conversation was summarised".to_owned(),
        Payload::SubagentCompleted { name, reason, .. } => format!("  {name}: {}", label(reason)),
        Payload::HookCompleted { event, result, failure, .. } => {
            let said: Vec<_> = failure.as_deref().into_iter().chain(text).map(shown).collect();
            let is_news = !said.is_empty() || matches!(result, HookResult::Blocked | HookResult::Stopped);
            is_news.then(|| format!("  {event} hook {}: {}", label(result), said.join("; ")))?
        }
        Payload::BudgetWarning { spent, ceiling, .. } => {
            format!("warning: {} is near, after {spent} tokens", label(ceiling))
        }
        Payload::SecretsKeptOut { files } => {
            files.iter().map(|file| format!("notice: {}", shown(&file.in_words()))).collect::<Vec<_>>().join("\n")
        }
        // `closing_lines` prints the message itself, so only the server's text is shown here.
        Payload::Error { fatal: true, .. } => format!("received: {}", shown(text?)),
        Payload::Error { message, .. } => match text {
            Some(detail) => format!("attempt failed: {message}: {}", shown(detail)),
            None => format!("attempt failed: {message}"),
        },
        _ => return None,
    })
}

fn shown(text: &str) -> String {
    inert_line(text, MESSAGE_CHARS)
}

fn last_lines(output: &str) -> String {
    let last: Vec<_> = output.lines().rev().filter(|line| !line.trim().is_empty()).take(CHECK_LINES).collect();
    last.iter().rev().map(|line| format!("\n  {}", shown(line))).collect()
}

fn banner(started: &SessionStarted) -> Option<String> {
    let (provider, limits, sandbox) = (started.provider.as_ref()?, started.limits?, started.sandbox.as_ref()?);
    let model = match started.replayed {
        true => "replayed replies, no model".to_owned(),
        false => format!("{} at {}", provider.model, provider.host),
    };
    let confinement = match (sandbox.enabled, sandbox.workspace_writable) {
        (false, _) => "sandbox OFF",
        (true, true) => "commands can write",
        (true, false) if sandbox.workspace_scratch => "what commands write is undone",
        (true, false) => "commands cannot write",
    };
    let hooks: String =
        started.hooks.iter().map(|(source, count)| format!(" · hooks: {count} from {source}")).collect();
    Some(format!("counterfoil {} · {model} · budget {} · {confinement}{hooks}", started.version, limits.session_tokens))
}

pub fn closing_lines(Finished { ended, earlier, signer, sealed, findings, .. }: &Finished) -> Vec<String> {
    let reason = label(&ended.reason);
    let mut lines = vec![ended.message.as_ref().map(|message| format!("{reason}: {message}")).unwrap_or(reason)];
    if let Some(findings) = findings {
        lines.push(format!("findings: {}", findings.len()));
        lines.extend(ci::findings::list(findings).lines().map(|line| format!("  {line}")));
    }
    if let Some(sealed) = sealed {
        lines.extend(basis(&sealed.report).map(str::to_owned));
        let to_review = changes_to_review(&sealed.report);
        lines.extend(to_review.iter().map(|it| format!("review first: {} {}", it.headline, shown(&it.detail))));
        let moved = |dir: &PathBuf| format!("notice: what commands left in the export folder is in {}", dir.display());
        lines.extend(sealed.displaced.as_ref().map(moved));
        lines.push(format!("evidence: {}", sealed.dir.display()));
        lines.push(format!("journal: {} events · head {}", sealed.report.chain.events, sealed.report.chain.head));
        let kind = if signer.kind == KeyKind::Generated { " (made on this machine)" } else { "" };
        lines.push(format!("key: {}{kind}", signer.public_key));
    }
    let Totals { input, output, cached, total, estimated, .. } = ended.totals;
    if estimated > 0 {
        lines.push(format!("notice: {estimated} of these tokens are estimates, not a provider's count"));
    }
    let (input, output, cached) = (input - earlier.input, output - earlier.output, cached - earlier.cached);
    lines.push(format!("tokens: in {input} · out {output} · cached {cached} · session {total}"));
    lines
}
