//! Findings in the forms that need no token: GitHub's annotations and GitLab's Code Quality report.

use serde_json::{Value, json};

use crate::evidence::findings::{Finding, Severity};
use crate::text::{inert, inert_line};

/// GitHub shows no more of one level for a step.
const ANNOTATIONS_PER_LEVEL: usize = 10;
const LISTED_CHARS: usize = 400;

/// Workflow commands for stdout, one a line.
pub fn annotations(findings: &[Finding]) -> String {
    let of = |severity| findings.iter().filter(move |it| it.severity == severity).take(ANNOTATIONS_PER_LEVEL);
    Severity::ALL.into_iter().flat_map(of).map(annotation).collect()
}

fn annotation(Finding { path, line, end_line, severity, text, .. }: &Finding) -> String {
    let level = match severity {
        Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low => "notice",
    };
    let escaped = |text: &str| inert(text).replace('%', "%25").replace('\n', "%0A");
    let file = escaped(path).replace(':', "%3A").replace(',', "%2C");
    let (name, text) = (severity.name(), escaped(text));
    format!("::{level} file={file},line={line},endLine={end_line},title=counterfoil ({name})::{text}\n")
}

/// One line for each, the worst first.
pub fn list(findings: &[Finding]) -> String {
    let of = |severity| findings.iter().filter(move |it| it.severity == severity);
    let line = |it: &Finding| format!("{} {}:{}: {}", it.severity.name(), it.path, it.line, it.text);
    Severity::ALL.into_iter().flat_map(of).map(|it| inert_line(&line(it), LISTED_CHARS) + "\n").collect()
}

pub fn code_quality(findings: &[Finding]) -> String {
    let issue = |finding: &Finding| {
        json!({
            "description": inert(&finding.text_without_links()),
            "check_name": finding.severity.rule(),
            "fingerprint": finding.fingerprint,
            "severity": match finding.severity {
                Severity::High => "critical",
                Severity::Medium => "major",
                Severity::Low => "minor",
            },
            "location": {"path": finding.path, "lines": {"begin": finding.line, "end": finding.end_line}},
        })
    };
    format!("{:#}\n", findings.iter().map(issue).collect::<Value>())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const AWKWARD: &str = "(a|:|::|,|%|%0A|\n|\r|##\\[|\u{1b}|\u{2028}|=){1,12}";

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn an_annotation_is_one_command_with_our_own_properties(path in AWKWARD, text in AWKWARD) {
            let (quote, fingerprint, suggestion) = Default::default();
            let finding = Finding { path, line: 1, end_line: 2, severity: Severity::Low, text, suggestion, quote, fingerprint };
            let command = annotation(&finding);
            prop_assert!(!command.trim_end_matches('\n').contains(char::is_control) && !command.contains("##["));
            let (properties, _) = command[2..].split_once("::").unwrap();
            let ours: Vec<_> = properties.split(',').skip(1).collect();
            prop_assert_eq!(ours, ["line=1", "endLine=2", "title=counterfoil (low)"]);
        }
    }
}
