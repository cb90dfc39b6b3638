//! What a review found, each at its lines of a file.

pub mod sarif;

use serde::{Deserialize, Serialize};

use crate::evidence::event::Event;
pub use crate::evidence::event::Severity;
use crate::evidence::signing::sha256;
use crate::text::MARKER_OPENING;

/// The bundle's file that holds a JSON array of [`Finding`].
pub const FINDINGS: &str = "findings.json";
pub const SARIF: &str = "findings.sarif";

const FINGERPRINT_DIGITS: usize = 32;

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
    /// The lines, redacted and joined by `\n`.
    pub quote: String,
    /// In hex. It comes from the path and the quote, so it survives moved lines and a model's other words.
    pub fingerprint: String,
}

impl Finding {
    /// What a `FindingReported` event holds, unless it was erased.
    pub fn in_event(event: &Event) -> Option<Self> {
        let mut finding = Self::deserialize(event.content.as_ref()?.arguments.as_ref()?).ok()?;
        // Applying it would put the marker in the place of a real value.
        finding.suggestion.take_if(|code| code.contains(MARKER_OPENING));
        Some(finding)
    }

    /// One finding that says what both say of the same lines.
    pub fn joined_with(&self, later: Self) -> Self {
        Self {
            text: if self.text.contains(&later.text) {
                self.text.clone()
            } else {
                format!("{}\n\n{}", self.text, later.text)
            },
            severity: self.severity.max(later.severity),
            suggestion: later.suggestion.or_else(|| self.suggestion.clone()),
            ..later
        }
    }

    /// For readers that would make a link or an image of `[words](address)`.
    pub fn text_without_links(&self) -> String {
        self.text.replace("](", "] (")
    }
}

/// Indentation does not count. `twins_before` tells apart the places where a file repeats the lines.
pub fn fingerprint(path: &str, quote: &str, twins_before: usize) -> String {
    let lines: Vec<_> = quote.lines().map(str::trim).collect();
    let mut digest = sha256(format!("{path}\0{twins_before}\0{}", lines.join("\n")).as_bytes());
    digest.truncate(FINGERPRINT_DIGITS);
    digest
}
