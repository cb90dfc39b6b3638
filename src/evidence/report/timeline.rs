//! A session as plain text, for people.

use crate::evidence::event::{Event, Payload, Verdict, label};
use crate::text;

const LINE_CHARS: usize = 1000;

/// The whole timeline of a bundle.
pub fn render(events: &[Event]) -> String {
    events.iter().filter_map(|event| describe(event, "(erased)")).collect()
}

/// The part of the timeline that tells of one event, if any does. `absent` stands for content that the event has lost.
pub fn describe(event: &Event, absent: &str) -> Option<String> {
    let Heading { text: heading, has_content } = heading(event)?;
    let body = match &event.content {
        Some(content) => content.text.clone().or_else(|| content.arguments.as_ref().map(ToString::to_string)),
        None => has_content.then(|| absent.to_owned()),
    };
    // Content has a margin, so that it cannot pass for a heading. An escape that is left open ends with its line.
    let with_margin = |line| text::inert(&format!("\n    | {line}"));
    let lines: String = body.iter().flat_map(|body| body.lines()).map(with_margin).collect();
    if lines.is_empty() && matches!(event.payload, Payload::AssistantMessage { .. }) {
        return None;
    }
    let within = if event.parent_call_id.is_some() { "sub-agent: " } else { "" };
    let heading = text::inert_line(&heading, LINE_CHARS);
    Some(format!("{} #{} {within}{heading}{lines}\n", event.ts.format("%H:%M:%S"), event.seq))
}

struct Heading {
    text: String,
    /// An event of this kind is always recorded with content, so if it has none, that was erased or withheld.
    has_content: bool,
}

/// `None` for an event that the timeline leaves out.
fn heading(event: &Event) -> Option<Heading> {
    let with_content = |text| Some(Heading { text, has_content: true });
    let fact = match &event.payload {
        Payload::UserMessage { author } => return with_content(label(author)),
        Payload::AssistantMessage { .. } => return with_content("assistant".to_owned()),
        Payload::ToolCall { tool, .. } => return with_content(format!("call of {tool}")),
        Payload::ToolResult { tool, status, .. } => {
            return with_content(format!("result of {tool} ({})", label(status)));
        }
        Payload::ContextCompacted { .. } => return with_content("summary".to_owned()),
        Payload::SessionStarted(_) => format!("session {}, {} UTC", event.session, event.ts.date_naive()),
        Payload::PermissionDecided { decision, rule, .. } if *decision != Verdict::Allow => {
            format!("{}: {rule}", label(decision))
        }
        Payload::ApprovalGranted(approval) => {
            format!("#{} approved by {}", approval.request_seq, approval.approver.as_ref().unwrap_or(&approval.by))
        }
        Payload::BudgetWarning { spent, .. } => format!("budget warning, after {spent} tokens"),
        Payload::CheckCompleted { passed, .. } => format!("check {}", if *passed { "passed" } else { "failed" }),
        Payload::HookCompleted { event, result, .. } => format!("{event} hook {}", label(result)),
        Payload::SessionClassified { by } => format!("classified by {}", label(by)),
        Payload::SubagentCompleted { name, reason, .. } => format!("{name} ended: {}", label(reason)),
        Payload::Rewound { to_seq, .. } => format!("rewound to #{to_seq}"),
        Payload::FilesChanged(changes) => format!("files changed: {}", changes.count),
        Payload::ContentErased { run, lines, files, .. } => format!("erased from {run}: {lines} lines, {files} files"),
        Payload::Error { message, .. } => format!("error: {message}"),
        Payload::SessionEnded(end) => format!("ended: {}, {} tokens", label(&end.reason), end.totals.total),
        _ => return None,
    };
    Some(Heading { text: fact, has_content: false })
}
