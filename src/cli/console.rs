//! Shows a run: its result on stdout, its progress on stderr.

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::timeout;

use super::Host;
use super::outlet::Outlet;
use crate::agent::{Interrupt, Observer};
use crate::ci::subject;
use crate::event::{Event, HookResult, KeyKind, Payload, SessionStarted, ToolStatus, Totals, Verdict, label};
use crate::run::Finished;
use crate::text::{inert, inert_answer, inert_json, inert_line};

const SUBJECT_CHARS: usize = 100;
/// Of a failed check's output.
const CHECK_LINES: usize = 3;
const MESSAGE_CHARS: usize = 2_000;
const CLEAR_LINE: &str = "\r\x1b[2K";
/// How long a reader still gets once the run is cancelled or out of time.
const LAST_WRITE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub struct Console<'a> {
    listener: &'a dyn Fn(&Event),
    format: Format,
    stdout: Outlet,
    stderr: Outlet,
    /// Whether stderr ends in a status line that is redrawn.
    live: Cell<bool>,
    totals: RefCell<Totals>,
}

impl Observer for Console<'_> {
    fn event(&self, event: &Event) {
        (self.listener)(event);
        if self.format == Format::Json
            && let Ok(json) = serde_json::to_string(event)
        {
            self.stdout.send(inert_json(json) + "\n");
        }
        if let Payload::Usage(usage) = &event.payload {
            self.totals.borrow_mut().add(usage);
            self.show(String::new());
        }
        if let Some(line) = progress(event) {
            let indent = if event.parent_call_id.is_some() { "    " } else { "" };
            self.line(&format!("{indent}{line}"));
        }
    }

    fn notice(&self, text: &str) {
        self.line(&format!("notice: {text}"));
    }
}

impl<'a> Console<'a> {
    pub fn new(format: Format, host: &Host, listener: &'a dyn Fn(&Event)) -> Self {
        // Some CI services give a job a terminal and keep its output as a log.
        let live = io::stderr().is_terminal() && host.text("CI").is_none() && host.text("TERM") != Some("dumb");
        let (stdout, stderr) = (Outlet::new(io::stdout()), Outlet::new(io::stderr()));
        Self { listener, format, stdout, stderr, live: Cell::new(live), totals: RefCell::default() }
    }

    fn line(&self, text: &str) {
        self.show(inert(text) + "\n");
    }

    fn show(&self, lines: String) {
        if self.live.get() {
            let Totals { input, output, total, .. } = *self.totals.borrow();
            let status = format!("in {} · out {} · session {}", short(input), short(output), short(total));
            self.stderr.send(format!("{CLEAR_LINE}{lines}{status}"));
        } else if !lines.is_empty() {
            self.stderr.send(lines);
        }
    }

    pub async fn close(self, finished: &Finished, interrupt: &Interrupt) {
        if self.live.replace(false) {
            self.stderr.send(CLEAR_LINE.to_owned());
        }
        let mut closing = closing_lines(finished);
        // On a shared terminal the answer has to come after the progress lines.
        let _ = patiently(self.stderr.drain(), interrupt).await;
        if let (Format::Text, Some(answer)) = (self.format, &finished.answer) {
            self.stdout.send(inert_answer(answer) + "\n");
        }
        if let Err(error) = patiently(self.stdout.drain(), interrupt).await {
            closing.insert(0, format!("notice: stdout is incomplete ({error}); the bundle has the record"));
        }
        let stderr = Outlet::new(io::stderr());
        stderr.send(inert(&closing.join("\n")) + "\n");
        let _ = patiently(stderr.drain(), interrupt).await;
    }
}

/// Waits for a slow reader for as long as the run itself could have taken.
async fn patiently(drain: impl Future<Output = io::Result<()>>, interrupt: &Interrupt) -> io::Result<()> {
    let mut drain = std::pin::pin!(drain);
    match interrupt.guard(&mut drain).await {
        Ok(written) => written,
        Err(_) => timeout(LAST_WRITE, drain).await?,
    }
}

fn progress(event: &Event) -> Option<String> {
    let content = event.content.as_ref();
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
            let said = content.and_then(|content| content.text.as_deref()).unwrap_or_default();
            let last: Vec<_> = said.lines().rev().filter(|line| !line.trim().is_empty()).take(CHECK_LINES).collect();
            let last: String =
                last.iter().rev().map(|line| format!("\n  {}", inert_line(line, MESSAGE_CHARS))).collect();
            format!("> check ({}) failed{last}", label(kind))
        }
        Payload::ContextCompacted { .. } => "the older conversation was summarised".to_owned(),
        Payload::SubagentCompleted { name, reason, .. } => format!("  {name}: {}", label(reason)),
        Payload::HookCompleted { event, result, failure, .. } => {
            let said = content.and_then(|content| content.text.as_deref());
            let said: Vec<_> =
                failure.as_deref().into_iter().chain(said).map(|text| inert_line(text, MESSAGE_CHARS)).collect();
            let is_news = !said.is_empty() || matches!(result, HookResult::Blocked | HookResult::Stopped);
            is_news.then(|| format!("  {event} hook {}: {}", label(result), said.join("; ")))?
        }
        Payload::BudgetWarning { spent, ceiling, .. } => {
            format!("warning: {} is near, after {spent} tokens", label(ceiling))
        }
        Payload::Error { message, fatal, .. } => {
            let detail =
                content.and_then(|content| content.text.as_deref()).map(|text| inert_line(text, MESSAGE_CHARS));
            match (fatal, detail) {
                (true, detail) => format!("received: {}", detail?),
                (false, Some(detail)) => format!("attempt failed: {message}: {detail}"),
                (false, None) => format!("attempt failed: {message}"),
            }
        }
        _ => return None,
    })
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
        (true, false) => "commands cannot write",
    };
    let hooks: String =
        started.hooks.iter().map(|(source, count)| format!(" · hooks: {count} from {source}")).collect();
    Some(format!("counterfoil {} · {model} · budget {} · {confinement}{hooks}", started.version, limits.session_tokens))
}

fn closing_lines(Finished { ended, earlier, signer, sealed, .. }: &Finished) -> Vec<String> {
    let reason = label(&ended.reason);
    let mut lines = vec![ended.message.as_ref().map(|message| format!("{reason}: {message}")).unwrap_or(reason)];
    if let Some(sealed) = sealed {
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

fn short(count: u64) -> String {
    match count {
        0..1_000 => count.to_string(),
        1_000..99_950 => format!("{:.1}k", count as f64 / 1e3),
        99_950..999_500 => format!("{:.0}k", count as f64 / 1e3),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_are_shortened_for_the_status_line() {
        assert_eq!(
            [999, 1_100, 12_400, 340_000, 2_000_000].map(super::short),
            ["999", "1.1k", "12.4k", "340k", "2.0M"]
        );
    }
}
