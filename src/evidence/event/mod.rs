//! The one record of a run. The history, the totals and the report are all computed from these events.

mod attempts;
mod changes;
mod connections;
mod jurisdiction;
mod memory;
mod payload;
mod repository_pattern;
mod session;
mod severity;
mod usage;

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use attempts::*;
pub use changes::*;
pub use connections::*;
pub use jurisdiction::Jurisdiction;
pub use memory::*;
pub use payload::*;
pub use repository_pattern::RepositoryPattern;
pub use session::*;
pub use severity::Severity;
pub use usage::*;

use crate::message::{Call, Opaque};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub v: u32,
    pub session: String,
    /// Counts from 0, without gaps.
    pub seq: u64,
    pub ts: DateTime<Utc>,
    #[serde(flatten)]
    pub payload: Payload,
    /// Inside a sub-agent, the call that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_call_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub redactions: Redactions,
}

/// How many values were masked, by kind.
pub type Redactions = BTreeMap<String, u64>;

/// Conversation text. The journal holds only its salted hash.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Content {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<serde_json::Value>,
    /// In the transcript only: it is never shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Opaque>,
}

impl Content {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }
}

/// The name under which a unit variant appears in events.
pub fn label(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}
