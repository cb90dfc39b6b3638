//! A model server, as the settings describe it.

use std::time::Duration;

use reqwest::Url;
use serde::Deserialize;

use super::api::{Api, CapField, Effort};
use super::http::HttpSettings;
use super::regions::Cloud;
use super::values::{has_credentials, is_local_address, web_url};
use crate::evidence::event::{self, Jurisdiction, Recipient};
use crate::message::Fields;
use crate::tokens::{Factors, Prices};

/// Holds the key, if there is one, of the provider that `--base-url` defines.
pub(super) const API_KEY_ENV: &str = "COUNTERFOIL_API_KEY";
pub const DEFAULT_CONTEXT_WINDOW: u64 = 128_000;
pub const DEFAULT_MAX_OUTPUT_TOKENS: u64 = 16_000;

/// A server that people run themselves. It needs no key, and can be asked for its context window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerSoftware {
    LlamaCpp,
    Ollama,
    Vllm,
}

/// A hosted service whose requests differ from others' on the same wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Anthropic,
    Mistral,
    OpenAi,
    OpenRouter,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Provider {
    pub id: String,
    pub base_url: Url,
    pub api: Api,
    /// Empty only for a preset that is not in use, where `--model` could still supply it.
    pub model: String,
    pub api_key_env: Option<String>,
    /// Whether it is an error for `api_key_env` to be unset.
    pub key_required: bool,
    pub jurisdiction: Option<Jurisdiction>,
    /// Absent unless the configuration, a flag or the preset declares it.
    pub context_window: Option<u64>,
    pub max_output_tokens: u64,
    pub effort: Option<Effort>,
    /// Further fields for each request.
    pub body: Fields,
    pub stream_usage: bool,
    /// How long the server may send nothing at all.
    pub idle_timeout: Duration,
    pub cap_field: CapField,
    pub prices: Option<Prices>,
    /// Energy factors: its own, or else those of `[usage]`.
    pub factors: Option<Factors>,
    pub software: Option<ServerSoftware>,
    pub vendor: Option<Vendor>,
    pub cloud: Option<Cloud>,
    pub region: Option<String>,
    /// Whether the region and the model give the jurisdiction. They do at the region's own address, unless one is declared.
    pub follows_region: bool,
    pub http: HttpSettings,
}

impl Provider {
    /// A provider without a key, and with every default.
    pub fn new(id: &str, base_url: Url, model: &str) -> Self {
        Self {
            id: id.to_owned(),
            base_url,
            api: Api::default(),
            model: model.to_owned(),
            api_key_env: None,
            key_required: false,
            jurisdiction: None,
            context_window: None,
            max_output_tokens: DEFAULT_MAX_OUTPUT_TOKENS,
            effort: None,
            body: Fields::new(),
            idle_timeout: Duration::from_secs(300),
            stream_usage: true,
            cap_field: CapField::default(),
            prices: None,
            factors: None,
            software: None,
            vendor: None,
            cloud: None,
            region: None,
            follows_region: false,
            http: HttpSettings::default(),
        }
    }

    /// As far as the settings show: a gateway may serve Claude under any name.
    pub fn is_claude(&self) -> bool {
        self.vendor == Some(Vendor::Anthropic) || self.model.to_lowercase().contains("claude")
    }

    /// Whether requests take Vertex's form of the messages api, which names the model in the path.
    pub fn is_vertex_messages(&self) -> bool {
        self.cloud == Some(Cloud::Vertex) && self.api == Api::Messages
    }

    /// Whether there is a prompt cache only if a field at the top of the request asks for it.
    pub fn caches_on_request(&self) -> bool {
        self.vendor == Some(Vendor::OpenRouter) && self.api != Api::Messages && self.is_claude()
    }

    /// Whether the declared prices would understate what writing to the cache costs.
    pub fn lacks_cache_write_price(&self) -> bool {
        self.prices.as_ref().is_some_and(|prices| prices.cache_write_assumed)
    }

    /// Whether the address, and that of its own proxy if it has one, is loopback or private.
    pub fn is_local(&self) -> bool {
        self.http.proxy.iter().chain([&self.base_url]).all(is_local_address)
    }

    /// Changes the address. A jurisdiction was declared for the old server, so another server loses it. The
    /// exception is `local`, which can be checked against the new address.
    pub(super) fn move_to(&mut self, base_url: Url) {
        let same_server = match self.cloud {
            // Its path names a region too.
            Some(Cloud::Vertex) => {
                self.base_url.as_str().trim_end_matches('/') == base_url.as_str().trim_end_matches('/')
            }
            _ => self.base_url.origin() == base_url.origin(),
        };
        self.base_url = base_url;
        self.follows_region &= same_server;
        if self.claims_local() {
            self.settle_jurisdiction()
        } else if !same_server {
            self.jurisdiction = None
        }
    }

    /// Derives the jurisdiction of a region, and removes `local` if requests would in fact leave the private network.
    /// Both depend on the model, so call it once that is known.
    pub(super) fn settle_jurisdiction(&mut self) {
        if let (true, Some(cloud), Some(region)) = (self.follows_region, self.cloud, &self.region) {
            self.jurisdiction = cloud.jurisdiction(region, &self.model);
        }
        // ollama passes requests for these models on to its hosted service.
        let model = self.model.to_lowercase();
        let relayed =
            self.software == Some(ServerSoftware::Ollama) && (model.ends_with(":cloud") || model.ends_with("-cloud"));
        if self.claims_local() && (relayed || !self.is_local()) {
            self.jurisdiction = None;
        }
    }

    pub(super) fn claims_local(&self) -> bool {
        self.jurisdiction.as_ref().is_some_and(Jurisdiction::is_local)
    }

    pub fn recipient(&self) -> Recipient {
        Recipient {
            id: self.id.clone(),
            model: self.model.clone(),
            api: event::label(&self.api),
            host: self.base_url.authority().to_owned(),
            jurisdiction: self.jurisdiction.clone(),
            prices: self.prices.clone(),
            factors: self.factors.clone(),
        }
    }
}

pub(super) fn parse_base_url(text: &str) -> Result<Url, String> {
    let url =
        web_url(text).ok_or("the base URL must be a full http or https URL, such as https://llm.example.com/v1")?;
    let has_other_query = url.query_pairs().any(|(name, _)| name != "api-version");
    if has_credentials(&url) || has_other_query || url.fragment().is_some() {
        return Err(format!(
            "the base URL must hold no credentials, no fragment and no query but `api-version`; \
             put the key in the variable that `api_key_env` names, or in {API_KEY_ENV} with --base-url, and other \
             parameters in the provider's `query`"
        ));
    }
    if url.path().trim_end_matches('/').ends_with("/chat/completions") {
        return Err("the base URL ends before the api's own path; remove /chat/completions".to_owned());
    }
    if let Some(api) = ["responses", "messages"].iter().find(|api| url.path().ends_with(&format!("/v1/{api}"))) {
        return Err(format!("the base URL ends before the api's own path; remove /{api}, and choose the api `{api}`"));
    }
    Ok(url)
}
