//! Reads and checks one `[[providers]]` table.

use super::document::Document;
use super::error::{ConfigError, unknown};
use super::presets::Location;
use super::provider::{Provider, parse_base_url};
use super::regions::{self, Cloud};
use super::sign_in::Exchange;
use super::units::{COUNTS, parse_duration, within};
use super::values::{host_label, jurisdiction, label, variable_name};
use super::{body, presets, rates, schema};

pub(super) fn read(document: &Document, table: &schema::ProviderTable) -> Result<Provider, ConfigError> {
    let mut provider = starting_point(document, table)?;
    if let Some(model) = &table.model {
        provider.model = document.check(model, |model| label("`model`", model))?;
    }
    provider.http.read(document, table, provider.region.as_deref())?;
    provider.settle_jurisdiction();
    provider.api = table.api.unwrap_or(provider.api);
    provider.stream_usage = table.stream_usage.unwrap_or(provider.stream_usage);
    if let Some(name) = &table.api_key_env {
        provider.api_key_env = Some(document.check(name, |name| variable_name("`api_key_env`", name))?);
        provider.key_required = true;
    }
    if let Some(path) = &table.api_key_file {
        if table.api_key_env.is_some() {
            return Err(document.place(path).error("a key has one source; remove `api_key_env` or `api_key_file`"));
        }
        provider.api_key_env = None;
    }
    if let Some(declared) = &table.jurisdiction {
        let jurisdiction = document.check(declared, |text| jurisdiction(text))?;
        if jurisdiction.is_local() && !provider.is_local() {
            return Err(document.place(declared).error(
                "\"local\" needs a `base_url`, and any `proxy`, on localhost, or on a loopback or private address; \
                     use such an address, or declare where the server is",
            ));
        }
        provider.jurisdiction = Some(jurisdiction);
        provider.follows_region = false;
    }
    if let Some(window) = &table.context_window {
        provider.context_window = Some(document.check(window, |count| within("`context_window`", *count, COUNTS))?);
    }
    if let Some(cap) = &table.max_output_tokens {
        provider.max_output_tokens = document.check(cap, |count| within("`max_output_tokens`", *count, COUNTS))?;
    }
    if let Some(idle) = &table.idle_timeout {
        provider.idle_timeout = document.check(idle, |idle| parse_duration(&idle.0))?;
    }
    provider.effort = table.effort;
    provider.body = body::read(document, &table.body)?;
    provider.cap_field = table.cap_field.unwrap_or(provider.cap_field);
    provider.prices = table.prices.as_ref().map(|prices| rates::prices(document, prices, provider.api)).transpose()?;
    provider.factors = rates::factors(document, &table.usage, None)?;
    let signs_in_to_aws = provider.http.sign_in.as_ref().is_some_and(|it| matches!(it.exchange, Exchange::Aws { .. }));
    if let Some(region) = table.region.as_ref().filter(|_| provider.cloud.is_none() && !signs_in_to_aws) {
        let problem = "`region` has no effect but on Bedrock and Vertex; choose such a `preset`, or remove it";
        return Err(document.place(region).error(problem));
    }
    Ok(provider)
}

/// The table's preset, or else the defaults, at the table's address.
fn starting_point(document: &Document, table: &schema::ProviderTable) -> Result<Provider, ConfigError> {
    let id = document.check(&table.id, |id| label("`id`", id))?;
    let base_url = document.optional(&table.base_url, |url| parse_base_url(url))?;
    let region = document.optional(&table.region, |text| host_label("`region`", text))?;
    let project = document.optional(&table.project, |text| regions::project(text))?;
    let known = |name: &String| presets::find(name).ok_or_else(|| unknown("preset", name, &presets::preset_names()));
    let named = document.optional(&table.preset, known)?;
    let provider = match (named.or_else(|| presets::find(&id)), base_url) {
        (Some(preset), base_url) => {
            preset.provider(&id, Location { base_url, region, project }, "a `base_url` such as")
        }
        (None, None) => Err("this table has no `base_url`; add it, or a `preset`".to_owned()),
        (None, Some(_)) if table.model.is_none() => Err("this table has no `model`; add it".to_owned()),
        (None, Some(base_url)) => Ok(Provider { region, ..Provider::new(&id, base_url, "") }),
    };
    let provider = provider.map_err(|problem| document.place(&table.id).error(problem))?;
    if let Some(project) = &table.project
        && (provider.cloud != Some(Cloud::Vertex) || table.base_url.is_some())
    {
        let problem = "`project` only makes the address of the preset `vertex`, in place of a `base_url`; remove it";
        return Err(document.place(project).error(problem));
    }
    Ok(provider)
}
