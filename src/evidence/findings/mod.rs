//! What a review found, each at its lines of a file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The bundle's file that holds a JSON array of [`Finding`].
pub const FINDINGS: &str = "findings.json";

/// A greater severity is a worse one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Low,
    Medium,
    High,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::High, Self::Medium, Self::Low];

    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// From the repository's top.
    pub path: String,
    pub line: u32,
    pub end_line: u32,
    pub severity: Severity,
    pub text: String,
    /// What is to replace the lines.
    pub suggestion: Option<String>,
    /// The lines as the commit has them, redacted, joined by `\n`.
    pub quote: String,
    /// In hex. It comes from the path and the quote, so it survives moved lines and a model's other words.
    pub fingerprint: String,
}
