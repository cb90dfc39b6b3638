//! GitLab's dotenv, metrics, JUnit and Code Quality reports.

use std::path::{Path, PathBuf};

use super::{JobResult, cut, escape, findings};
use crate::evidence::event::label;

pub const FILES: [&str; 4] = ["counterfoil.env", "metrics.txt", "junit.xml", "codequality.json"];
const TEXT_BYTES: usize = 20_000;

/// The contents of [`FILES`]. An empty Code Quality report would say that a review found nothing, so it may be absent.
pub fn reports(result: &JobResult, workspace: &Path) -> [Option<String>; 4] {
    let code_quality = result.findings.as_deref().map(findings::code_quality);
    [Some(dotenv(result, workspace)), Some(metrics(result)), Some(junit(result)), code_quality]
}

/// These become variables of later jobs, so none holds a model's text. Those jobs may check out elsewhere.
fn dotenv(result: &JobResult, workspace: &Path) -> String {
    let relative = |path: &PathBuf| {
        path.strip_prefix(workspace).unwrap_or(path).display().to_string().replace(char::is_control, "")
    };
    let values = [
        ("REASON", Some(label(&result.reason))),
        ("EXIT_CODE", Some(result.exit_code.to_string())),
        ("TOKENS", Some(result.totals.total.to_string())),
        ("CO2E", result.co2e().map(|grams| grams.to_string())),
        ("BUNDLE", result.sealed.as_ref().map(|sealed| relative(&sealed.dir))),
        ("PATCH", result.patch.as_ref().map(relative)),
    ];
    values.map(|(name, value)| format!("COUNTERFOIL_{name}={}\n", value.unwrap_or_default())).concat()
}

fn metrics(result: &JobResult) -> String {
    let (totals, report) = (result.totals, result.report());
    let gauges = [
        ("exit_code", Some(f64::from(result.exit_code))),
        ("tokens", Some(totals.total as f64)),
        ("input_tokens", Some(totals.input as f64)),
        ("output_tokens", Some(totals.output as f64)),
        ("cached_tokens", Some(totals.cached as f64)),
        ("budget_tokens", report.and_then(|report| report.tokens.budget).map(|budget| budget as f64)),
        ("refused_calls", Some(result.notes.refusals.len() as f64)),
        ("cost", report.and_then(|report| report.tokens.cost)),
        ("co2e_grams", result.co2e()),
    ];
    let lines = gauges
        .into_iter()
        .filter_map(|(name, value)| Some(format!("# TYPE counterfoil_{name} gauge\ncounterfoil_{name} {}\n", value?)));
    lines.collect::<String>() + "# EOF\n"
}

/// The answer stays out: GitLab reads attachment tags in a test's output.
fn junit(result: &JobResult) -> String {
    let reason = label(&result.reason);
    let stopped = result.message.as_deref().unwrap_or(&reason);
    let refused = result.notes.refused();
    let cases = [
        ("the run completes", (result.exit_code != 0).then_some((reason.as_str(), stopped))),
        ("no call is refused", (!refused.is_empty()).then_some(("refused", refused.as_str()))),
    ];
    let (tests, failures) = (cases.len(), cases.iter().filter(|(_, failure)| failure.is_some()).count());
    let cases = cases.map(|(name, failure)| {
        let failure = failure
            .map(|(kind, text)| format!("<failure message=\"{kind}\">{}</failure>", escape(&cut(text, TEXT_BYTES))));
        format!("<testcase classname=\"counterfoil\" name=\"{name}\">{}</testcase>\n", failure.unwrap_or_default())
    });
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"counterfoil\" tests=\"{tests}\" failures=\"{failures}\">\n{}</testsuite>\n</testsuites>\n",
        cases.concat()
    )
}
