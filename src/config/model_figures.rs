//! The `[[models]]` tables: an organisation's prices and energy factors, which replace the operator's.

use serde::Serialize;

use super::api::Api;
use super::document::Document;
use super::error::ConfigError;
use super::listing::ListedSetting;
use super::model_pattern::ModelPattern;
use super::place::Place;
use super::provider::Provider;
use super::rates;
use super::recipients::{covers_host, host_entry};
use super::schema::{ConfigFile, ModelTable};
use crate::tokens::{Factors, Prices};

pub struct ModelFigures {
    prices: Figures<Prices>,
    factors: Figures<Factors>,
    /// The figures that the providers in use were given.
    given: Vec<ListedSetting>,
}

/// One kind of figure. The first row that covers a model counts.
struct Figures<T> {
    key: &'static str,
    rows: Vec<(Coverage, T)>,
}

#[derive(Clone)]
struct Coverage {
    models: ModelPattern,
    /// `None` for every host.
    hosts: Option<Vec<String>>,
    place: Place,
}

impl Default for ModelFigures {
    fn default() -> Self {
        Self { prices: Figures::named("prices"), factors: Figures::named("usage"), given: Vec::new() }
    }
}

impl ModelFigures {
    pub fn apply(
        &mut self,
        document: &Document,
        file: &ConfigFile,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        let mut own = Self::default();
        for table in &file.models {
            own.add(document, table)?;
        }
        let currencies = self.prices.rows.iter().chain(&own.prices.rows).map(|(row, prices)| (row, &prices.currency));
        let first = currencies.clone().next().map(|(_, currency)| currency);
        if let Some((first, (row, other))) = first.zip(currencies.clone().find(|(_, other)| Some(*other) != first)) {
            let problem = format!("a ceiling cannot add {other} to {first}; declare all prices in one currency");
            return Err(row.place.clone().error(problem));
        }
        self.prices.adopt(own.prices, notices);
        self.factors.adopt(own.factors, notices);
        Ok(())
    }

    fn add(&mut self, document: &Document, table: &ModelTable) -> Result<(), ConfigError> {
        let place = document.place(&table.pattern);
        document.require_organisation("[[models]]", &place)?;
        let hosts = table.hosts.as_ref().map(|hosts| {
            hosts.iter().map(|host| document.check(host, |text| host_entry(text))).collect::<Result<_, _>>()
        });
        let models = document.check(&table.pattern, |text| ModelPattern::parse(text))?;
        let coverage = Coverage { models, hosts: hosts.transpose()?, place: place.clone() };
        // The operator chooses the wire, so the prices must be whole for the one that needs the most.
        let prices = table.prices.as_ref().map(|prices| rates::prices(document, prices, Api::Messages)).transpose()?;
        let factors = rates::factors(document, &table.usage, None)?;
        if prices.is_none() && factors.is_none() {
            return Err(place.error("this table has neither `prices` nor `usage`; add one"));
        }
        if factors.as_ref().is_some_and(|factors| factors.gco2e_rates().is_none()) {
            return Err(place.error("this table's `usage` needs both `wh_per_mtoken` and `gco2_per_kwh`; add them"));
        }
        self.prices.add(&coverage, prices)?;
        self.factors.add(&coverage, factors)
    }

    /// Gives a provider in use the organisation's figures. A model that has none cannot fall back on the operator's.
    pub fn impose_on(&mut self, provider: &mut Provider, notices: &mut Vec<String>) -> Result<(), ConfigError> {
        let user = provider.clone();
        let prices = self.prices.impose(&user, &mut provider.prices, notices)?;
        let factors = self.factors.impose(&user, &mut provider.factors, notices)?;
        for entry in prices.into_iter().chain(factors) {
            if !self.given.contains(&entry) {
                self.given.push(entry);
            }
        }
        Ok(())
    }

    /// Puts the figures that were given in the place of those that the operator declared.
    pub fn correct(self, listing: &mut Vec<ListedSetting>) {
        listing.retain(|entry| !self.given.iter().any(|given| given.key == entry.key));
        listing.extend(self.given);
    }
}

impl<T: Clone + PartialEq + Serialize> Figures<T> {
    fn named(key: &'static str) -> Self {
        Self { key, rows: Vec::new() }
    }

    fn add(&mut self, coverage: &Coverage, figure: Option<T>) -> Result<(), ConfigError> {
        let Some(figure) = figure else { return Ok(()) };
        if let Some((earlier, _)) = self.rows.iter().find(|(earlier, _)| earlier.includes(coverage)) {
            return Err(coverage.place.clone().error(format!(
                "this table's `{}` would never count, since {} covers its models first; move it above that one",
                self.key, earlier.place
            )));
        }
        self.rows.push((coverage.clone(), figure));
        Ok(())
    }

    /// The first policy keeps its say, since whoever edits a job can sign a second one with a key of their own.
    fn adopt(&mut self, later: Self, notices: &mut Vec<String>) {
        match (self.rows.first(), later.rows.first()) {
            (None, _) => *self = later,
            (Some((first, _)), Some((ignored, _))) => {
                notices.push(format!("{} cannot supply `{}`, since {} does", ignored.place, self.key, first.place));
            }
            (Some(_), None) => {}
        }
    }

    fn impose(
        &self,
        provider: &Provider,
        declared: &mut Option<T>,
        notices: &mut Vec<String>,
    ) -> Result<Option<ListedSetting>, ConfigError> {
        let (Provider { id, model, .. }, key, host) = (provider, self.key, provider.base_url.authority());
        let Some((first, _)) = self.rows.first() else { return Ok(None) };
        let Some((Coverage { place, .. }, figure)) = self.rows.iter().find(|(row, _)| row.covers(model, host)) else {
            return Err(first.place.clone().error(format!(
                "the organisation supplies `{key}`, and has none for the model `{model}` at {host} (provider `{id}`); \
                 choose a model under its [[models]], or ask the policy's owner to add this one"
            )));
        };
        let notice = format!("provider `{id}` takes its `{key}` from {place}, in place of the operator's");
        if declared.replace(figure.clone()).is_some_and(|own| own != *figure) && !notices.contains(&notice) {
            notices.push(notice);
        }
        Ok(Some(ListedSetting::new(&format!("providers.{id}.{key}"), figure, Some(place))))
    }
}

impl Coverage {
    fn covers(&self, model: &str, host: &str) -> bool {
        self.models.matches(model) && self.hosts.as_ref().is_none_or(|hosts| covers_host(hosts, host))
    }

    fn includes(&self, other: &Self) -> bool {
        let pattern = other.models.as_str();
        match &other.hosts {
            Some(hosts) => !hosts.is_empty() && hosts.iter().all(|host| self.covers(pattern, host)),
            None => self.hosts.is_none() && self.models.matches(pattern),
        }
    }
}
