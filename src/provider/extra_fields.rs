//! The fields of a request that depend on the provider's settings and not on the conversation.

use std::cell::Cell;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::request::Request;
use crate::config::{Api, Provider, Vendor};
use crate::message::Fields;

pub(super) struct ExtraFields {
    /// The operator's `body`, with the effort.
    declared: Fields,
    cache_hint: Cell<Option<CacheHint>>,
}

#[derive(Clone, Copy)]
enum CacheHint {
    /// Leads requests that begin alike to the same cache.
    Key,
    /// Asks for a cache, without which Claude has none.
    Control,
}

impl CacheHint {
    fn field(self) -> &'static str {
        match self {
            Self::Key => "prompt_cache_key",
            Self::Control => "cache_control",
        }
    }
}

impl ExtraFields {
    pub fn of(provider: &Provider) -> Self {
        let mut declared = provider.body.clone();
        if let Some(effort) = provider.effort {
            let table = match (provider.api, provider.vendor) {
                (Api::Messages, _) => Some("output_config"),
                (Api::Responses, _) | (Api::Chat, Some(Vendor::OpenRouter)) => Some("reasoning"),
                (Api::Chat, _) => None,
            };
            match table.map(|name| declared.entry(name).or_insert(Value::Null)) {
                Some(Value::Object(table)) => drop(table.insert("effort".to_owned(), json!(effort))),
                Some(other) => *other = json!({"effort": effort}),
                None => drop(declared.insert("reasoning_effort".to_owned(), json!(effort))),
            }
        }
        if provider.is_vertex_messages() {
            declared.entry("anthropic_version").or_insert(json!("vertex-2023-10-16"));
        }
        let cache_hint = match provider.vendor {
            _ if provider.api == Api::Messages => None,
            Some(Vendor::OpenAi | Vendor::Mistral) => Some(CacheHint::Key),
            _ if provider.caches_on_request() && !provider.lacks_cache_write_price() => Some(CacheHint::Control),
            _ => None,
        };
        Self { cache_hint: cache_hint.filter(|hint| !declared.contains_key(hint.field())).into(), declared }
    }

    pub fn for_request(&self, request: Request<'_>) -> Fields {
        let mut fields = self.declared.clone();
        if let Some(hint) = self.cache_hint.get() {
            let value = match hint {
                // The request holds this text anyway, so the key tells the provider nothing more.
                CacheHint::Key => hex::encode(&Sha256::digest(request.system)[..16]).into(),
                CacheHint::Control => json!({"type": "ephemeral"}),
            };
            fields.insert(hint.field().to_owned(), value);
        }
        fields
    }

    /// If a server's complaint names the cache hint, stops sending it and returns its name.
    pub fn drop_refused(&self, complaint: &str) -> Option<&'static str> {
        self.cache_hint.get().filter(|hint| complaint.contains(hint.field()))?;
        self.cache_hint.take().map(CacheHint::field)
    }
}
