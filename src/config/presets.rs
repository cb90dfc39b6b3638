//! The providers that are known by name. Their facts are in `presets.toml`.

use std::sync::LazyLock;

use reqwest::Url;
use serde::Deserialize;

use super::api::{Api, CapField};
use super::http::header_name;
use super::provider::{DEFAULT_MAX_OUTPUT_TOKENS, Provider, ServerSoftware, Vendor, parse_base_url};
use super::regions::Cloud;
use crate::evidence::event::Jurisdiction;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    name: String,
    base_url: String,
    /// Each customer has an address of their own, and `base_url` only shows its shape.
    #[serde(default)]
    base_url_is_pattern: bool,
    /// The region fills in `base_url`, and gives the jurisdiction.
    cloud: Option<Cloud>,
    #[serde(default)]
    model: String,
    #[serde(default)]
    api: Api,
    #[serde(default)]
    cap_field: CapField,
    api_key_env: String,
    auth_header: Option<String>,
    jurisdiction: Option<Jurisdiction>,
    stream_usage: Option<bool>,
    software: Option<ServerSoftware>,
    vendor: Option<Vendor>,
    context_window: Option<u64>,
    max_output_tokens: Option<u64>,
}

/// Where the settings put a preset's server.
#[derive(Default)]
pub struct Location {
    pub base_url: Option<Url>,
    pub region: Option<String>,
    pub project: Option<String>,
}

#[derive(Deserialize)]
struct Presets {
    preset: Vec<Preset>,
}

static PRESETS: LazyLock<Presets> =
    LazyLock::new(|| toml::from_str(include_str!("presets.toml")).expect("the built-in presets are valid"));

pub fn find(name: &str) -> Option<&'static Preset> {
    PRESETS.preset.iter().find(|preset| preset.name.eq_ignore_ascii_case(name))
}

pub fn preset_names() -> Vec<&'static str> {
    PRESETS.preset.iter().map(|preset| preset.name.as_str()).collect()
}

pub fn key_variables() -> impl Iterator<Item = &'static str> {
    PRESETS.preset.iter().map(|preset| preset.api_key_env.as_str())
}

impl Preset {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The preset as a provider, at the location's `base_url` or else its usual address. `setting` is how the user
    /// would give a `base_url`.
    pub fn provider(&self, id: &str, location: Location, setting: &str) -> Result<Provider, String> {
        let usual = self.usual_address(&location).as_deref().map(parse_base_url).transpose()?;
        let follows_region = self.cloud.is_some() && usual.is_some();
        let address = usual.or_else(|| location.base_url.clone()).ok_or_else(|| self.lacks_address(setting))?;
        let mut provider = Provider {
            api: self.api,
            cap_field: self.cap_field,
            api_key_env: Some(self.api_key_env.clone()),
            key_required: self.software.is_none(),
            jurisdiction: self.jurisdiction.clone(),
            stream_usage: self.stream_usage.unwrap_or(true),
            software: self.software,
            vendor: self.vendor,
            context_window: self.context_window,
            max_output_tokens: self.max_output_tokens.unwrap_or(DEFAULT_MAX_OUTPUT_TOKENS),
            cloud: self.cloud,
            region: location.region,
            follows_region,
            ..Provider::new(id, address, &self.model)
        };
        provider.http.auth_header = self.auth_header.as_deref().map(header_name).transpose()?;
        if let Some(base_url) = location.base_url {
            provider.move_to(base_url);
        }
        Ok(provider)
    }

    fn usual_address(&self, location: &Location) -> Option<String> {
        match self.cloud {
            Some(cloud) => cloud.address(&self.base_url, location.region.as_ref()?, location.project.as_deref()),
            None => (!self.base_url_is_pattern).then(|| self.base_url.clone()),
        }
    }

    fn lacks_address(&self, setting: &str) -> String {
        let Self { name, base_url, .. } = self;
        let keys = match self.cloud {
            None => return format!("`{name}` needs the address of your resource; add {setting} {base_url}"),
            Some(Cloud::Bedrock) => "`region`",
            Some(Cloud::Vertex) => "`region` and `project`",
        };
        format!("`{name}` has no address; give {keys} in its [[providers]] table, or add {setting} {base_url}")
    }
}
