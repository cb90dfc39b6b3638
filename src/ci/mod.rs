//! A job's result in the forms that CI services read. Nothing here touches a file.

pub mod findings;
pub mod github;
pub mod gitlab;

use std::path::PathBuf;

use crate::evidence::event::{ChangedFile, Content, Event, Payload, Totals, Verdict, label};
use crate::evidence::findings::Finding;
use crate::evidence::{Report, Sealed};
use crate::outcome::Reason;
use crate::text::{inert, inert_line};

const LINE_CHARS: usize = 1_000;
/// The most that is shown of a call that waits for approval. `approve` shows it whole.
const CALL_BYTES: usize = 8 << 10;

pub struct JobResult {
    pub reason: Reason,
    /// The run's exit code, even if the input `tolerate` lets the step succeed.
    pub exit_code: i32,
    pub message: Option<String>,
    pub totals: Totals,
    pub answer: Option<String>,
    pub answer_file: Option<PathBuf>,
    pub findings: Option<Vec<Finding>>,
    /// Why the input `fail-on` fails the job, if it does.
    pub failed_on: Option<String>,
    pub patch: Option<PathBuf>,
    pub sealed: Option<Sealed>,
    pub notes: Notes,
}

impl JobResult {
    /// The result of a job that failed before it had a session.
    pub fn unstarted(exit_code: i32, message: String) -> Self {
        Self {
            reason: Reason::Error,
            exit_code,
            message: Some(message),
            totals: Totals::default(),
            answer: None,
            answer_file: None,
            findings: None,
            failed_on: None,
            patch: None,
            sealed: None,
            notes: Notes::default(),
        }
    }

    fn report(&self) -> Option<&Report> {
        self.sealed.as_ref().map(|sealed| &sealed.report)
    }

    /// In grams. Unknown is not zero.
    fn co2e(&self) -> Option<f64> {
        self.report()?.co2e.gco2e
    }
}

/// What a reader wants to know and the report, which holds no content, cannot say.
#[derive(Default)]
pub struct Notes {
    refusals: Vec<RefusedCall>,
    changed: Vec<String>,
    sensitive: bool,
}

struct RefusedCall {
    verdict: Verdict,
    tool: String,
    rule: String,
    /// What was to be approved.
    subject: Option<String>,
}

impl Notes {
    pub fn add(&mut self, event: &Event) {
        match &event.payload {
            Payload::PermissionDecided { decision, tool, rule, .. } if *decision != Verdict::Allow => {
                self.refusals.push(RefusedCall {
                    verdict: *decision,
                    tool: tool.clone(),
                    rule: rule.clone(),
                    subject: None,
                });
            }
            Payload::ApprovalRequested { .. } => {
                if let Some(refusal) = self.refusals.last_mut() {
                    refusal.subject = event.content.as_ref().map(|content| cut(&call_in_full(content), CALL_BYTES));
                }
            }
            Payload::FilesChanged(changes) => {
                let line =
                    |file: &ChangedFile| inert_line(&format!("{} {}", label(&file.change), file.path), LINE_CHARS);
                let unlisted = changes.count.saturating_sub(changes.files.len());
                self.changed.extend(changes.withheld.map(|why| format!("[the patch is withheld: {}]", label(&why))));
                self.changed.extend(changes.files.iter().map(line));
                self.changed.extend((unlisted > 0).then(|| format!("[and {unlisted} more]")));
            }
            Payload::SessionClassified { .. } => self.sensitive = true,
            _ => {}
        }
    }

    fn refused(&self) -> String {
        let describe = |RefusedCall { verdict, tool, rule, subject }: &RefusedCall| {
            let line = inert_line(&format!("{} {tool}: {rule}", label(verdict)), LINE_CHARS);
            match subject.as_ref().filter(|_| !self.sensitive) {
                Some(subject) => format!("{line}\n{}\n", subject.trim_end()),
                None => line + "\n",
            }
        };
        self.refusals.iter().map(describe).collect()
    }
}

/// The command, pattern or path of the call that an event carries.
pub fn subject(event: &Event) -> Option<&str> {
    let arguments = event.content.as_ref()?.arguments.as_ref()?;
    ["command", "pattern", "path"].iter().find_map(|name| arguments[name].as_str())
}

/// Every argument, and the diff if one was recorded. Each line has a margin, so that none can pass for one of ours.
pub fn call_in_full(Content { arguments, text, .. }: &Content) -> String {
    // What is approved must be seen, so control and invisible characters are spelled out.
    let spell = |c: char| if "\t\\'\"".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    let visible = |line: &str| line.chars().map(spell).collect::<String>();
    let arguments = arguments.iter().filter_map(|arguments| arguments.as_object()).flatten();
    let parts =
        arguments.map(|(name, value)| (name.as_str(), value.as_str().map_or_else(|| value.to_string(), Into::into)));
    let mut shown = String::new();
    for (name, value) in parts.chain(text.clone().map(|diff| ("diff", diff))) {
        let margin = match name {
            "old" => '-',
            "new" | "content" => '+',
            _ => '|',
        };
        shown += &format!("  {}:\n", visible(name));
        shown.extend(value.split('\n').map(|line| format!("  {margin} {}\n", visible(line))));
    }
    inert(&shown)
}

/// At most `limit` bytes, and a note if there were more.
fn cut(text: &str, limit: usize) -> String {
    match text.split_at(text.floor_char_boundary(limit)) {
        (whole, "") => whole.to_owned(),
        (start, rest) => format!("{start}\n[cut: {} more bytes are in the bundle]", rest.len()),
    }
}

/// For the content or a quoted attribute of an XML or HTML element. It grows at most fivefold.
fn escape(text: &str) -> String {
    let allowed = inert(text).replace(['\u{fffe}', '\u{ffff}'], "");
    allowed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&#34;")
}
