//! The text of all that is posted. Whatever a model or a repository wrote goes through `markup`.

use std::sync::LazyLock;

use regex::Regex;

use super::job::{ForgeJob, ForgeKind};
use super::markup::{self, code, code_block, words};
use super::review::{Earlier, Inline, Review};
use super::run::VerifiedRun;
use crate::evidence::event::label;
use crate::evidence::findings::Finding;
use crate::evidence::{Report, basis, changes_to_review, cost, grouped, rough, summary_lines, verdict};
use crate::text::{cut, inert};

/// Together these keep a comment under GitHub's 65,536 characters.
const ANSWER_BYTES: usize = 20_000;
const LIST_BYTES: usize = 24_000;
const FINDING_BYTES: usize = 4_000;
const DETAIL_BYTES: usize = 300;
/// As much as a run records.
const SUGGESTION_BYTES: usize = 8 << 10;

/// What must not be posted as it is, which a suggestion has to be: a quick action, a fence, a marker or a mask.
static NO_SUGGESTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?im)^\s*/[a-z_]+(\s|$)|```|<!-- counterfoil|\[redacted").expect("the expression is valid")
});

/// A comment is ours only if it starts with this, where no other text can stand.
pub fn summary_mark(name: &str) -> String {
    format!("<!-- counterfoil {name} -->")
}

fn finding_mark(finding: &Finding) -> String {
    let fingerprint: String = finding.fingerprint.chars().filter(char::is_ascii_hexdigit).collect();
    format!("<!-- counterfoil finding {fingerprint} -->")
}

/// A finding's comment, up to its suggestion.
fn statement(finding: &Finding) -> String {
    let text = markup::of_markdown(&finding.text, FINDING_BYTES);
    format!("{}\n<p>{}, says a model:</p>\n{text}", finding_mark(finding), severity(finding))
}

/// `posted` are the texts of our own comments on lines.
pub fn said_earlier(finding: &Finding, posted: &[String]) -> Earlier {
    let is_posted = |start: String| posted.iter().any(|body| body.starts_with(&start));
    if is_posted(statement(finding)) {
        Earlier::TheSame
    } else if is_posted(finding_mark(finding)) {
        Earlier::OtherWords
    } else {
        Earlier::Nothing
    }
}

/// The one comment of a name, or the description of a request.
pub fn summary(name: &str, run: &VerifiedRun, review: Option<&Review<'_>>, job: &ForgeJob) -> String {
    let report = &run.report;
    let mut parts = vec![summary_mark(name), format!("### counterfoil {}: {}", code(name), verdict(report).0)];
    if !run.is_complete() {
        parts.push("The run did not finish its work, so nothing that it wrote is shown here.".to_owned());
    } else if let Some(answer) = &run.answer {
        parts.push(format!("A model wrote this:\n\n{}", markup::of_markdown(answer, ANSWER_BYTES)));
    } else {
        parts.push("The bundle holds no answer.".to_owned());
    }
    parts.extend(review.map(findings));
    let to_review = changes_to_review(report).into_iter();
    let to_review =
        to_review.map(|it| format!("{} {}", words(&it.headline), code(cut::head(&it.detail, DETAIL_BYTES))));
    let exceptions: Vec<_> = to_review.chain(summary_lines(report).iter().map(|line| words(line))).collect();
    parts.extend((!exceptions.is_empty()).then(|| list(exceptions.into_iter())));
    parts.push(footer(report, job));
    parts.join("\n\n")
}

fn findings(Review { inline, repeated, elsewhere }: &Review<'_>) -> String {
    let on_lines = inline.len() + repeated;
    let mut text = match (on_lines, elsewhere.len()) {
        (0, 0) => return "**No findings.**".to_owned(),
        (0, listed) => format!("**Findings: {listed}.**"),
        (_, listed) => format!("**Findings: {}**, with {on_lines} in comments on their lines.", on_lines + listed),
    };
    let mut room = LIST_BYTES;
    let items = elsewhere.iter().map(|finding| {
        let place = code(&format!("{}:{}", finding.path, finding.line));
        format!("{} {place}{}", severity(finding), markup::of_markdown(&finding.text, FINDING_BYTES))
    });
    let items: Vec<_> =
        items.take_while(|item| room.checked_sub(item.len()).map(|left| room = left).is_some()).collect();
    let unlisted = elsewhere.len() - items.len();
    if !items.is_empty() {
        text += &format!("\n\n{}", list(items.into_iter()));
    }
    text.extend((unlisted > 0).then(|| format!("\n\nThe bundle has {unlisted} more.")));
    text
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("<ul>{}</ul>", items.map(|item| format!("\n<li>{item}</li>")).collect::<String>())
}

fn severity(finding: &Finding) -> String {
    format!("<strong>{}</strong>", label(&finding.severity))
}

pub fn footer(report: &Report, job: &ForgeJob) -> String {
    let tokens = &report.tokens;
    let budget = tokens.budget.map(|budget| format!(" of {}", grouped(&budget))).unwrap_or_default();
    let mut facts = vec![
        verdict(report).0.to_owned(),
        format!("Tokens: {}{budget}", grouped(&tokens.totals.total)),
        format!("Cost: {}", words(&cost(&tokens.cost, &tokens.currency))),
    ];
    facts.extend(report.co2e.gco2e.map(|grams| format!("CO₂e, estimated: {} g", rough(grams))));
    let address = |url: &String| url.replace('&', "&amp;").replace(['"', '<', '>', '\n', '\r'], "");
    facts.extend(job.pipeline_url.as_ref().map(|url| format!("<a href=\"{}\">Signed evidence</a>", address(url))));
    let commit = report.run.as_ref().and_then(|run| run.base_commit.as_deref()).unwrap_or_default();
    let [run, commit, head] = [run_id(report), commit, &report.chain.head].map(code);
    let basis = basis(report).unwrap_or_default();
    format!("<p><sub>{}<br>Run {run} at {commit}, with the journal's head {head}. {basis}</sub></p>", facts.join(" · "))
}

pub fn run_id(report: &Report) -> &str {
    report.run.as_ref().and_then(|run| run.run.as_deref()).unwrap_or(&report.chain.session)
}

pub fn inline_comment(inline: &Inline<'_>, forge: ForgeKind) -> String {
    let finding = inline.finding;
    let mut body = statement(finding);
    if let Some(suggestion) = finding.suggestion.as_deref().filter(|it| it.len() <= SUGGESTION_BYTES) {
        let lines = suggestion.replace("\r\n", "\n");
        let more = inline.last.saturating_sub(inline.first);
        let is_harmless = !NO_SUGGESTION.is_match(&lines) && inert(&lines) == lines;
        let tag = match forge {
            _ if !inline.is_exact || !is_harmless => None,
            ForgeKind::Gitlab => Some(format!("suggestion:-0+{more}")),
            // A comment there covers one line.
            ForgeKind::Gitea if more > 0 => None,
            ForgeKind::Gitea | ForgeKind::Github => Some("suggestion".to_owned()),
        };
        let end = if lines.is_empty() || lines.ends_with('\n') { "" } else { "\n" };
        body += &match tag {
            Some(tag) => format!("\n\n```{tag}\n{lines}{end}```"),
            None => format!("\n<p>For lines {} to {}:</p>\n{}", finding.line, finding.end_line, code_block(&lines)),
        };
    }
    body
}
