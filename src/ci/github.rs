//! Step outputs and the step summary of GitHub and Forgejo.

use std::path::PathBuf;

use super::{JobResult, cut, escape, findings};
use crate::evidence::event::{Totals, label};
use crate::evidence::{Report, basis, changes_to_review, check, rough, summary_lines};
use crate::text::inert_answer;

/// Fits a comment on a pull request, and one variable of a later step.
const ANSWER_BYTES: usize = 60_000;
/// The limit for each other block of the summary. Together they keep it well under GitHub's 1 MiB, even escaped.
const LIST_BYTES: usize = 20_000;

/// The text for `GITHUB_OUTPUT`. Nobody may be able to guess `delimiter`.
pub fn outputs(result: &JobResult, delimiter: &str) -> String {
    let path = |path: Option<&PathBuf>| path.map(|path| path.display().to_string());
    let values = [
        ("reason", Some(label(&result.reason))),
        ("exit-code", Some(result.exit_code.to_string())),
        ("tokens", Some(result.totals.total.to_string())),
        ("co2e", result.co2e().map(|grams| grams.to_string())),
        // A later step is likely to print it.
        ("answer", result.answer.as_deref().map(|answer| cut(&inert_answer(answer), ANSWER_BYTES))),
        ("answer-file", path(result.answer_file.as_ref())),
        ("patch", path(result.patch.as_ref())),
        ("bundle", path(result.sealed.as_ref().map(|sealed| &sealed.dir))),
    ];
    values.map(|(name, value)| format!("{name}<<{delimiter}\n{}\n{delimiter}\n", value.unwrap_or_default())).concat()
}

/// Markdown in which all outside text lies within `<pre>`.
pub fn summary(result: &JobResult) -> String {
    let reason = label(&result.reason).replace('_', " ");
    let mut parts = vec![format!("## counterfoil: {reason} (exit code {})", result.exit_code)];
    parts.extend(result.message.as_deref().map(|message| verbatim(message, LIST_BYTES)));
    parts.extend(result.failed_on.as_ref().map(|why| format!("The job fails, as {why}.")));
    parts.extend(result.report().and_then(basis).map(str::to_owned));
    parts.extend(
        result.report().and_then(check).map(|command| format!("The check:\n\n{}", verbatim(command, LIST_BYTES))),
    );
    parts.extend(result.report().map(to_review));
    parts.extend(result.report().map(exceptions));
    parts.push(spending(result));
    let changed = if result.notes.sensitive { String::new() } else { result.notes.changed.join("\n") };
    for (title, text, limit) in [
        ("Refused calls", result.notes.refused().as_str(), LIST_BYTES),
        ("Findings", &findings::list(result.findings.as_deref().unwrap_or_default()), ANSWER_BYTES),
        ("Changed files", &changed, LIST_BYTES),
        ("Answer", result.answer.as_deref().unwrap_or_default(), ANSWER_BYTES),
    ] {
        if !text.is_empty() {
            parts.push(format!("### {title}\n\n{}", verbatim(text, limit)));
        }
    }
    parts.push(match &result.sealed {
        Some(sealed) => {
            let key = sealed.report.run.as_ref().map_or("", |run| &run.signer.public_key);
            format!(
                "### Evidence\n\n- Journal: {} events, head `{}`\n- Key: `{key}`",
                sealed.report.chain.events, sealed.report.chain.head
            )
        }
        None => "No bundle was written.".to_owned(),
    });
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

/// Only `</pre>` ends this block. A code fence would not do: parsers cap its length, so enough backticks close it.
fn verbatim(text: &str, limit: usize) -> String {
    format!("<pre>\n{}\n</pre>", escape(&cut(text.trim_end(), limit)))
}

fn to_review(report: &Report) -> String {
    let lines: String = changes_to_review(report).iter().map(|it| format!("{} {}\n", it.headline, it.detail)).collect();
    if lines.is_empty() { lines } else { format!("### Review these first\n\n{}", verbatim(&lines, LIST_BYTES)) }
}

fn exceptions(report: &Report) -> String {
    let list: String = summary_lines(report).iter().map(|line| format!("\n- {line}")).collect();
    if list.is_empty() { list } else { format!("### Exceptions\n{list}") }
}

fn spending(result: &JobResult) -> String {
    let Totals { input, output, cached, total, .. } = result.totals;
    let tokens = result.report().map(|report| &report.tokens);
    let budget = tokens.and_then(|tokens| tokens.budget).map(|budget| format!(" of {budget}")).unwrap_or_default();
    let mut text = format!("### Spent\n\n- Tokens: {total}{budget} (in {input}, out {output}, cached {cached})");
    if let Some((cost, currency)) = tokens.and_then(|tokens| tokens.cost.zip(tokens.currency.as_ref())) {
        let currency: String = currency.chars().filter(|c| c.is_alphanumeric() || "$€£¥".contains(*c)).collect();
        text += &format!("\n- Cost: {cost:.4} {currency}");
    }
    if let Some(grams) = result.co2e() {
        text += &format!("\n- CO₂e, estimated: {} g", rough(grams));
    }
    text
}
