//! Prices and energy factors, as a table declares them.

use super::api::Api;
use super::document::Document;
use super::error::ConfigError;
use super::provider::Provider;
use super::schema;
use super::spanned::Spanned;
use super::values::label;
use crate::tokens::{Factors, Prices, Rates};

pub fn prices(document: &Document, table: &Spanned<schema::PricesTable>, api: Api) -> Result<Prices, ConfigError> {
    let declared = table.get_ref();
    let input = document.check(&declared.input, figure)?;
    let cache_write = optional(document, &declared.cache_write)?;
    // The `messages` wire always asks for caching, and cache writes usually cost more than plain input.
    if cache_write.is_none() && api == Api::Messages {
        return Err(document.place(table).error(
            "add `cache_write`, the price of input that the provider caches; where that costs no extra, repeat `input`",
        ));
    }
    Ok(Prices {
        currency: document.check(&declared.currency, |text| label("`currency`", text))?.to_uppercase(),
        rates: Rates {
            input,
            cached: optional(document, &declared.cached)?.unwrap_or(input),
            cache_write: cache_write.unwrap_or(input),
            output: document.check(&declared.output, figure)?,
        },
        cache_write_assumed: cache_write.is_none(),
    })
}

/// The factors that the table declares, with any that it leaves out taken from an earlier file.
pub fn factors(
    document: &Document,
    table: &schema::UsageTable,
    earlier: Option<Factors>,
) -> Result<Option<Factors>, ConfigError> {
    let earlier = earlier.unwrap_or_default();
    let factors = Factors {
        wh_per_mtoken: optional(document, &table.wh_per_mtoken)?.or(earlier.wh_per_mtoken),
        wh_per_mtoken_cached: optional(document, &table.wh_per_mtoken_cached)?.or(earlier.wh_per_mtoken_cached),
        wh_per_mtoken_output: optional(document, &table.wh_per_mtoken_output)?.or(earlier.wh_per_mtoken_output),
        gco2_per_kwh: optional(document, &table.gco2_per_kwh)?.or(earlier.gco2_per_kwh),
        source: table.source.as_ref().map(|source| source.get_ref().clone()).or(earlier.source),
    };
    Ok((factors != Factors::default()).then_some(factors))
}

pub fn ceiling(value: &f64) -> Result<Option<f64>, String> {
    figure(value)
        .ok()
        .filter(|value| *value > 0.0)
        .map(Some)
        .ok_or("a ceiling must be above 0 and at most 1000000000".into())
}

pub fn require_prices(recipients: &[&Provider]) -> Result<(), String> {
    let mut currencies = Vec::new();
    for Provider { id, prices, .. } in recipients {
        let advice = || {
            format!(
                "`max_cost` needs the prices of provider `{id}`; under its [[providers]] add \
                 prices = {{ currency = \"...\", input = ..., output = ... }}, for a million tokens"
            )
        };
        currencies.push(prices.as_ref().ok_or_else(advice)?.currency.as_str());
    }
    currencies.dedup();
    match currencies[..] {
        [first, second, ..] => {
            Err(format!("`max_cost` cannot add {first} to {second}; declare all prices in one currency"))
        }
        _ => Ok(()),
    }
}

pub fn require_factors(recipients: &[&Provider]) -> Result<(), String> {
    match recipients.iter().find(|provider| provider.factors.as_ref().and_then(Factors::gco2e_rates).is_none()) {
        Some(Provider { id, .. }) => Err(format!(
            "`max_gco2e` needs `wh_per_mtoken` and `gco2_per_kwh` for provider `{id}`; declare both in its `usage` table, \
             or under [usage]"
        )),
        None => Ok(()),
    }
}

fn optional(document: &Document, value: &Option<Spanned<f64>>) -> Result<Option<f64>, ConfigError> {
    document.optional(value, figure)
}

fn figure(value: &f64) -> Result<f64, String> {
    if (0.0..=1e9).contains(value) {
        Ok(*value)
    } else {
        Err("a factor or price must be from 0 to 1000000000".to_owned())
    }
}
