//! Why an attempt failed, and whether another could succeed.

use std::time::Duration;

use serde_json::Value;

use super::json::{elements, string};
use crate::net::cause;
use crate::outcome::{ErrorCode, Failure};

const DETAIL_CHARS: usize = 2_000;
/// Codes that mean an empty account. The message is no guide, since temporary rate limits mention billing too.
const OUT_OF_CREDIT: [&str; 3] = ["insufficient_quota", "billing_error", "billing_hard_limit_reached"];
/// Most servers have no code for a prompt that is too long.
const OVERFLOW_SIGNS: [&str; 9] = [
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "input is too long",
    "exceeds the maximum number of tokens",
];

#[derive(Debug, Clone, PartialEq)]
pub struct AttemptError {
    pub failure: Failure,
    pub transient: bool,
    /// How long the server asked us to wait.
    pub wait: Option<Duration>,
    pub kind: FaultKind,
}

/// The passing faults that are met with more than a few repeats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    /// A rate limit or an overload, which can last for minutes.
    Busy,
    EmptyReply,
    Other,
}

impl From<Failure> for AttemptError {
    fn from(failure: Failure) -> Self {
        Self { failure, transient: false, wait: None, kind: FaultKind::Other }
    }
}

impl AttemptError {
    pub fn permanent(code: ErrorCode, message: impl ToString) -> Self {
        Failure::new(code, message).into()
    }

    pub fn transient(message: impl ToString) -> Self {
        Self { transient: true, ..Self::permanent(ErrorCode::Provider, message) }
    }

    pub fn empty_reply() -> Self {
        Self { kind: FaultKind::EmptyReply, ..Self::transient("the model's reply held neither text nor a tool call") }
    }

    /// The cause is gone, as `change` tells, so the next attempt can follow at once.
    pub(super) fn mended(self, change: String) -> Self {
        let failure = Failure { code: ErrorCode::Provider, message: change, ..self.failure };
        Self { failure, transient: true, wait: Some(Duration::ZERO), kind: FaultKind::Other }
    }

    pub fn with_detail(mut self, detail: &str) -> Self {
        let mut detail = detail.trim();
        if let Some((end, _)) = detail.char_indices().nth(DETAIL_CHARS) {
            // Cut between words: half a key would escape redaction.
            detail = detail[..end].trim_end_matches(|c: char| c.is_ascii_graphic() && !"\",".contains(c));
        }
        self.failure.detail = (!detail.is_empty()).then(|| detail.to_owned());
        self
    }

    pub(super) fn overflow(what: &str) -> Self {
        let advice = "the conversation does not fit the model's context window. Give the task less to read, lower \
                      max_output_tokens, or use a larger window and declare it as the provider's context_window";
        Self::permanent(ErrorCode::Context, format!("{what}: {advice}"))
    }

    /// Classifies an error body. One that came inside a 200 has no `status`.
    pub fn from_server(status: Option<u16>, body: &str, key_advice: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let places = ["/error", "/0/error", "/response/error", "/choices/0/error"];
        let error = places.iter().filter_map(|place| json.pointer(place)).find(|error| !error.is_null());
        let error = error.unwrap_or(&json);
        let mut said = error["message"].as_str().or(error.as_str()).unwrap_or(body).to_owned();
        // OpenRouter's own message says only that the model's host failed.
        if let Some(relayed) = error["metadata"]["raw"].as_str() {
            said = format!("{said}: {relayed}");
        }
        let codes = ["code", "type", "status"].map(|name| string(&error[name]));
        let words = format!("{} {said}", codes.join(" ")).to_lowercase();
        let what = match status {
            Some(status) => format!("the server answered HTTP {status}"),
            None => "the server reported an error in its reply".to_owned(),
        };
        let permanent = |advice: &str| Self::permanent(ErrorCode::Provider, format!("{what}{advice}"));
        let failed = match status.unwrap_or_else(|| implied_status(error, codes)) {
            status if status == 402 || codes.iter().any(|code| OUT_OF_CREDIT.contains(code)) => permanent(
                ": the account's credit or quota does not cover the request. Add to it, or lower max_output_tokens",
            ),
            401 | 403 => Self::permanent(ErrorCode::Authentication, format!("{what}: {key_advice}")),
            300..=399 => permanent(", and redirects are not followed: set the base URL to the final address"),
            404 => permanent(": check the model's name, the api, and the base URL, which usually ends in /v1"),
            413 => Self::overflow(&what),
            400 | 422 | 500 if OVERFLOW_SIGNS.iter().any(|sign| words.contains(sign)) => Self::overflow(&what),
            429 | 503 | 529 => {
                Self { wait: delay_in_body(error, &words), kind: FaultKind::Busy, ..Self::transient(&what) }
            }
            408 | 409 | 500..=599 => Self { wait: delay_in_body(error, &words), ..Self::transient(&what) },
            _ if words.contains("/v1/responses") => permanent(": set api = \"responses\" for this model"),
            _ if words.contains("max_completion_tokens") => {
                permanent(": check the provider's cap_field and max_output_tokens")
            }
            _ => permanent(": check the provider's settings"),
        };
        failed.with_detail(&said)
    }
}

/// The status that an error inside a 200 would have had on its own.
fn implied_status(error: &Value, codes: [&str; 3]) -> u16 {
    let stated = ["code", "status", "status_code"].map(|name| error[name].to_string().trim_matches('"').parse().ok());
    let named = codes.map(|code| match code {
        "authentication_error" | "invalid_api_key" => Some(401),
        "permission_error" => Some(403),
        "not_found_error" | "model_not_found" => Some(404),
        "request_too_large" => Some(413),
        "rate_limit_error" | "rate_limit_exceeded" => Some(429),
        "overloaded_error" | "server_is_overloaded" => Some(529),
        "server_error" => Some(500),
        _ if ["invalid", "policy", "mismatch", "content_filter"].iter().any(|word| code.contains(word)) => Some(400),
        _ => None,
    });
    stated.into_iter().chain(named).flatten().find(|status| (400..600).contains(status)).unwrap_or(500)
}

/// Google's `retryDelay`, or a phrase such as "try again in 1.5s".
fn delay_in_body(error: &Value, words: &str) -> Option<Duration> {
    let stated = elements(&error["details"]).iter().find_map(|detail| detail["retryDelay"].as_str());
    let phrased = || ["try again in ", "retry in "].iter().find_map(|lead| words.split_once(lead)?.1.split(' ').next());
    humantime::parse_duration(stated.or_else(phrased)?.trim_end_matches(['.', ','])).ok()
}

pub(super) fn transport_error(error: reqwest::Error) -> AttemptError {
    if error.is_timeout() {
        return AttemptError::transient(
            "the server fell silent: if the model is just slow, raise the provider's idle_timeout",
        );
    }
    AttemptError::transient(format!("the connection broke ({})", cause(error)))
}
