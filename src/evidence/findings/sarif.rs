//! Findings as SARIF 2.1.0, which code scanning services and editors read.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Finding, Severity};

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn log(findings: &[Finding]) -> Value {
    let rules = Severity::ALL.map(|severity| {
        json!({
            "id": severity.rule(),
            "shortDescription": {"text": format!("A model's finding of {} severity", severity.name())},
            "defaultConfiguration": {"level": level(severity)},
        })
    });
    let driver = json!({"name": "counterfoil", "version": env!("CARGO_PKG_VERSION"), "rules": rules});
    let results: Vec<_> = findings.iter().map(result).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    })
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low => "note",
    }
}

fn result(finding: &Finding) -> Value {
    let Finding { path, line, end_line, severity, text, suggestion, quote, fingerprint } = finding;
    let file = json!({"uri": utf8_percent_encode(path, ESCAPED_IN_PATHS).to_string()});
    let region = json!({"startLine": line, "endLine": end_line, "snippet": {"text": quote}});
    let message = finding.text_without_links();
    let mut result = json!({
        "ruleId": severity.rule(),
        "level": level(*severity),
        "message": {"text": message},
        "locations": [{"physicalLocation": {"artifactLocation": file, "region": region}}],
        "partialFingerprints": {"counterfoil/v1": fingerprint},
    });
    if message != *text {
        // An erasure finds this file by the exact words.
        result["properties"] = json!({"text": text});
    }
    if let Some(suggestion) = suggestion {
        let lines = json!({"startLine": line, "endLine": end_line});
        let replacement = json!({"deletedRegion": lines, "insertedContent": {"text": suggestion}});
        result["fixes"] = json!([{"artifactChanges": [{"artifactLocation": file, "replacements": [replacement]}]}]);
    }
    result
}
