//! The settings that only the operator makes: providers, the output limit and the energy factors.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use reqwest::Url;
use serde_json::json;

use super::document::Document;
use super::error::{ConfigError, unknown};
use super::flags::Flags;
use super::listing::ListedSetting;
use super::place::Place;
use super::provider::{API_KEY_ENV, DEFAULT_CONTEXT_WINDOW, Provider, parse_base_url};
use super::schema::ConfigFile;
use super::spanned::Spanned;
use super::units::within;
use super::values::label;
use super::{presets, provider_table, rates};
use crate::evidence::event::Purpose;
use crate::tokens::Factors;

const WORKING_WINDOWS: RangeInclusive<u64> = 1_000..=100_000_000;
const FLAG_PROVIDER_ID: &str = "command-line";
/// Servers that hold one model accept any name.
const UNNAMED_MODEL: &str = "default";

pub struct OperatorSettings {
    pub providers: Vec<Provider>,
    pub output_limit: usize,
    pub working_window: u64,
    pub factors: Option<Factors>,
    default_provider: Option<ProviderReference>,
    fallback: Vec<ProviderReference>,
    local: Option<ProviderReference>,
    delegates: BTreeMap<Purpose, ProviderReference>,
    /// Where each key, and each provider's table, was last set.
    places: BTreeMap<String, Place>,
}

/// A provider's id, where a setting names it.
struct ProviderReference {
    id: String,
    place: Place,
}

impl Default for OperatorSettings {
    fn default() -> Self {
        Self {
            providers: Vec::new(),
            output_limit: 30_000,
            factors: None,
            default_provider: None,
            fallback: Vec::new(),
            local: None,
            working_window: DEFAULT_CONTEXT_WINDOW,
            delegates: BTreeMap::new(),
            places: BTreeMap::new(),
        }
    }
}

impl OperatorSettings {
    pub fn apply(&mut self, document: &Document, file: &ConfigFile) -> Result<(), ConfigError> {
        let keys = keys(document, file);
        if let Some((key, place)) = keys.first() {
            let key = if key.starts_with("providers.") { "providers" } else { key };
            document.require_operator(&format!("`{key}`"), place)?;
        }
        self.places.extend(keys);
        let reference =
            |id: &Spanned<String>| ProviderReference { id: id.get_ref().clone(), place: document.place(id) };
        if let Some(id) = &file.routing.local {
            self.local = Some(reference(id));
        }
        for (purpose, id) in
            [(Purpose::Compaction, &file.routing.compaction), (Purpose::Subagent, &file.routing.subagents)]
        {
            self.delegates.extend(id.as_ref().map(|id| (purpose, reference(id))));
        }
        if let Some(window) = &file.working_window {
            self.working_window =
                document.check(window, |window| within("`working_window`", *window, WORKING_WINDOWS))?;
        }
        for table in &file.providers {
            let provider = provider_table::read(document, table)?;
            if self.providers.iter().any(|earlier| earlier.id.eq_ignore_ascii_case(&provider.id)) {
                return Err(document.place(&table.id).error("an earlier provider has this `id`; rename one of them"));
            }
            self.providers.push(provider);
        }
        if let Some(id) = &file.default_provider {
            self.default_provider = Some(reference(id));
        }
        if let Some(limit) = &file.output_limit {
            let limit = document.check(limit, |limit| within("`output_limit`", *limit, 100..=10_000_000))?;
            self.output_limit = limit as usize;
        }

        if let Some(ids) = &file.routing.fallback {
            self.fallback = ids.get_ref().iter().map(reference).collect();
        }
        self.factors = rates::factors(document, &file.usage, self.factors.take())?;
        Ok(())
    }

    pub fn apply_flags(&mut self, flags: &Flags) -> Result<(), ConfigError> {
        if let Some(window) = flags.working_window {
            let place = Place::Flag("--working-window");
            let checked = within("the working window", window, WORKING_WINDOWS);
            self.working_window = checked.map_err(|problem| place.clone().error(problem))?;
            self.places.insert("working_window".to_owned(), place);
        }
        Ok(())
    }

    /// Picks the run's provider and applies the flags to it, in `providers` too.
    pub fn choose(&mut self, flags: &Flags, notices: &mut Vec<String>) -> Result<Option<Provider>, ConfigError> {
        if let Some(ProviderReference { id, place }) = &self.default_provider {
            self.check_known(id, place)?;
        }
        let base_url = flags.base_url.as_deref().map(parse_base_url).transpose();
        let base_url = base_url.map_err(|problem| Place::Flag("--base-url").error(problem))?;
        let model = flags.model.as_ref().map(|model| label("the model's name", model)).transpose();
        let model = model.map_err(|problem| Place::Flag("--model").error(problem))?;

        let mut provider = match (&flags.provider, base_url, &self.default_provider, &self.providers[..]) {
            (Some(id), base_url, ..) => self.named(id, &Place::Flag("--provider"), base_url, notices)?,
            (None, Some(base_url), ..) => {
                if model.is_none() {
                    notices.push(format!("no --model was given, so the server is asked for `{UNNAMED_MODEL}`"));
                }
                let provider = Provider::new(FLAG_PROVIDER_ID, base_url, UNNAMED_MODEL);
                Provider { api_key_env: Some(API_KEY_ENV.to_owned()), ..provider }
            }
            (None, None, Some(ProviderReference { id, place }), _) => self.named(id, place, None, notices)?,
            (None, None, None, [only]) => only.clone(),
            (None, None, None, _) => return Ok(None),
        };
        provider.model = model.unwrap_or(provider.model);
        if provider.model.is_empty() {
            let problem =
                format!("provider `{}` needs a model; add --model NAME, or `model` in its table", provider.id);
            return Err(Place::Flag("--model").error(problem));
        }
        provider.api = flags.api.unwrap_or(provider.api);
        provider.effort = flags.effort.or(provider.effort);
        provider.context_window = flags.context_window.or(provider.context_window);
        provider.max_output_tokens = flags.max_output_tokens.unwrap_or(provider.max_output_tokens);
        if provider.caches_on_request() && provider.lacks_cache_write_price() {
            notices.push(format!(
                "provider `{}` uses no prompt cache, so every turn costs the full price: add `cache_write` to its prices",
                provider.id
            ));
        }
        provider.settle_jurisdiction();
        match self.providers.iter_mut().find(|declared| declared.id == provider.id) {
            Some(declared) => declared.clone_from(&provider),
            None => self.providers.push(provider.clone()),
        }
        // The copy in `providers` keeps its usual variable or file, so that the key there is still treated as secret.
        if let Some(variable) = &flags.api_key_env {
            (provider.api_key_env, provider.http.api_key_file) = (Some(variable.clone()), None);
        }
        provider.http.key_advice = flags.key_advice;
        Ok(Some(provider))
    }

    pub fn with_factors(&self, provider: Provider) -> Provider {
        Provider { factors: provider.factors.clone().or_else(|| self.factors.clone()), ..provider }
    }

    pub fn fallbacks(&self, first: Option<&Provider>) -> Result<Vec<Provider>, ConfigError> {
        let others = self
            .fallback
            .iter()
            .filter(|ProviderReference { id, .. }| first.is_none_or(|first| !first.id.eq_ignore_ascii_case(id)));
        others.map(|ProviderReference { id, place }| self.routed(id, place)).collect()
    }

    pub fn delegates(&self) -> Result<Vec<(Purpose, Provider)>, ConfigError> {
        self.delegates
            .iter()
            .map(|(purpose, ProviderReference { id, place })| Ok((*purpose, self.routed(id, place)?)))
            .collect()
    }

    /// The provider that `routing.local` names. If it is also the run's provider, the flags apply to it.
    pub fn local(&self) -> Result<Option<Provider>, ConfigError> {
        let Some(ProviderReference { id, place }) = &self.local else { return Ok(None) };
        let provider = self.routed(id, place)?;
        if !provider.claims_local() {
            return Err(place.clone().error(format!(
                "`routing.local` receives classified content, so provider `{id}` needs jurisdiction = \"local\" and a \
                 loopback or private address; declare that, or name another provider"
            )));
        }
        Ok(Some(provider))
    }

    /// The values of headers, the query and `body` are left out, since they may be secret.
    pub fn entries(&self, chosen: Option<&Provider>, flags: &Flags) -> Vec<ListedSetting> {
        let entry = |key: &str, value| ListedSetting::new(key, value, self.places.get(key));
        let table_of = |provider: &Provider| self.places.get(&format!("providers.{}", provider.id));
        let flag = |given: bool, name| given.then_some(Place::Flag(name));
        let (by_url, by_id) =
            (flag(flags.base_url.is_some(), "--base-url"), flag(flags.provider.is_some(), "--provider"));
        let chooser = by_id.as_ref().or(by_url.as_ref()).or(self.places.get("default_provider"));
        let mut entries = vec![ListedSetting::new(
            "provider",
            chosen.map(|chosen| &chosen.id),
            chooser.or(chosen.and_then(table_of)),
        )];
        for provider in &self.providers {
            let is_chosen = chosen.is_some_and(|chosen| chosen.id == provider.id);
            let (by_model, by_api) = (flag(flags.model.is_some(), "--model"), flag(flags.api.is_some(), "--api"));
            let by_effort = flag(flags.effort.is_some(), "--effort");
            let by_window = flag(flags.context_window.is_some(), "--context-window");
            let by_cap = flag(flags.max_output_tokens.is_some(), "--max-output-tokens");
            let body_fields = Some(provider.body.keys().collect::<Vec<_>>()).filter(|names| !names.is_empty());
            for (key, value, flag) in [
                ("base_url", json!(provider.base_url.as_str()), &by_url),
                ("model", json!(provider.model), &by_model),
                ("api", json!(provider.api), &by_api),
                ("jurisdiction", json!(provider.jurisdiction), &None),
                ("api_key_env", json!(provider.api_key_env), &None),
                ("context_window", json!(provider.context_window), &by_window),
                ("max_output_tokens", json!(provider.max_output_tokens), &by_cap),
                ("effort", json!(provider.effort), &by_effort),
                ("body", json!(body_fields), &None),
                ("prices", json!(provider.prices), &None),
                ("usage", json!(provider.factors), &None),
            ] {
                let place = flag.as_ref().filter(|_| is_chosen).or(table_of(provider)).or(chooser);
                if !value.is_null() || key == "jurisdiction" {
                    entries.push(ListedSetting::new(&format!("providers.{}.{key}", provider.id), value, place));
                }
            }
        }
        entries.extend([
            entry("routing.local", json!(self.local.as_ref().map(|ProviderReference { id, .. }| id))),
            entry("routing.fallback", self.fallback.iter().map(|ProviderReference { id, .. }| id.as_str()).collect()),
            entry(
                "routing.compaction",
                json!(self.delegates.get(&Purpose::Compaction).map(|ProviderReference { id, .. }| id)),
            ),
            entry(
                "routing.subagents",
                json!(self.delegates.get(&Purpose::Subagent).map(|ProviderReference { id, .. }| id)),
            ),
            entry("working_window", json!(self.working_window)),
            entry("output_limit", json!(self.output_limit)),
            entry("usage", json!(self.factors)),
        ]);
        entries
    }

    /// A provider that `[routing]` names. No flag applies to it.
    fn routed(&self, id: &str, place: &Place) -> Result<Provider, ConfigError> {
        let mut provider = self.named(id, place, None, &mut Vec::new())?;
        if provider.model.is_empty() {
            let problem =
                format!("provider `{id}` needs a model; under [[providers]] give id = \"{id}\" and its `model`");
            return Err(place.clone().error(problem));
        }
        provider.settle_jurisdiction();
        Ok(self.with_factors(provider))
    }

    /// A declared provider, or else a preset, moved to `base_url` if there is one.
    fn named(
        &self,
        id: &str,
        place: &Place,
        base_url: Option<Url>,
        notices: &mut Vec<String>,
    ) -> Result<Provider, ConfigError> {
        let mut provider = match (self.declared(id), presets::find(id)) {
            (Some(declared), _) => declared.clone(),
            (None, Some(preset)) => {
                let setting = match place {
                    Place::Flag(_) => "--base-url",
                    _ => "a [[providers]] table with this `id` and a `base_url` such as",
                };
                return preset
                    .provider(preset.name(), presets::Location { base_url, ..Default::default() }, setting)
                    .map_err(|problem| place.clone().error(problem));
            }
            (None, None) => return Err(self.unknown(id, place)),
        };
        if let Some(base_url) = base_url {
            let was_declared = provider.jurisdiction.is_some();
            provider.move_to(base_url);
            if was_declared && provider.jurisdiction.is_none() {
                notices.push("--base-url names another server, so its jurisdiction is undeclared".to_owned());
            }
        }
        Ok(provider)
    }

    /// Ignores case, as presets do. Otherwise `Mistral` would skip the operator's `mistral` table and get the preset.
    fn declared(&self, id: &str) -> Option<&Provider> {
        self.providers.iter().find(|provider| provider.id.eq_ignore_ascii_case(id))
    }

    fn check_known(&self, id: &str, place: &Place) -> Result<(), ConfigError> {
        if self.declared(id).is_some() || presets::find(id).is_some() { Ok(()) } else { Err(self.unknown(id, place)) }
    }

    fn unknown(&self, id: &str, place: &Place) -> ConfigError {
        let mut ids: Vec<&str> = self.providers.iter().map(|provider| provider.id.as_str()).collect();
        ids.extend(presets::preset_names().into_iter().filter(|name| self.declared(name).is_none()));
        place.clone().error(unknown("provider", id, &ids))
    }
}

/// The operator-only keys that a file sets, each with its place.
fn keys(document: &Document, file: &ConfigFile) -> Vec<(String, Place)> {
    let usage = &file.usage;
    let figures = [&usage.wh_per_mtoken, &usage.wh_per_mtoken_cached, &usage.wh_per_mtoken_output, &usage.gco2_per_kwh];
    let single = [
        ("default_provider", file.default_provider.as_ref().map(|key| document.place(key))),
        ("output_limit", file.output_limit.as_ref().map(|key| document.place(key))),
        ("working_window", file.working_window.as_ref().map(|key| document.place(key))),
        ("routing.compaction", file.routing.compaction.as_ref().map(|key| document.place(key))),
        ("routing.subagents", file.routing.subagents.as_ref().map(|key| document.place(key))),
        ("routing.local", file.routing.local.as_ref().map(|key| document.place(key))),
        ("routing.fallback", file.routing.fallback.as_ref().map(|key| document.place(key))),
        ("usage", usage.source.as_ref().map(|key| document.place(key))),
        ("usage", figures.into_iter().flatten().next().map(|key| document.place(key))),
    ];
    let tables = file
        .providers
        .iter()
        .map(|table| (format!("providers.{}", table.id.get_ref().trim()), document.place(&table.id)));
    single.into_iter().filter_map(|(key, place)| Some((key.to_owned(), place?))).chain(tables).collect()
}
