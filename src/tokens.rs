//! Token counts by class, and what the operator says that they cost in money, energy and carbon.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    /// Includes `cached` and `cache_write`.
    pub input: u64,
    /// Includes reasoning.
    pub output: u64,
    /// Read from the provider's cache.
    #[serde(default)]
    pub cached: u64,
    #[serde(default)]
    pub cache_write: u64,
}

impl Tokens {
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// An amount for a million tokens of each class.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rates {
    pub input: f64,
    pub cached: f64,
    pub cache_write: f64,
    pub output: f64,
}

impl Rates {
    pub fn of(self, tokens: Tokens) -> f64 {
        let cached = tokens.cached.min(tokens.input);
        let written = tokens.cache_write.min(tokens.input - cached);
        let plain = tokens.input - cached - written;
        let classes =
            [(plain, self.input), (cached, self.cached), (written, self.cache_write), (tokens.output, self.output)];
        classes.iter().map(|&(count, rate)| count as f64 * rate).sum::<f64>() / 1e6
    }

    /// With all input at its dearest, for when the cache's part is not known.
    pub fn at_most(self, input: u64, output: u64) -> f64 {
        let dearest = Self { input: self.input.max(self.cached).max(self.cache_write), ..self };
        dearest.of(Tokens { input, output, ..Tokens::default() })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prices {
    pub currency: String,
    #[serde(flatten)]
    pub rates: Rates,
    /// No price was declared for cache writes, so that of input stands in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cache_write_assumed: bool,
}

/// The operator's figures for energy and carbon. We supply none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Factors {
    /// For every class that has no figure of its own.
    pub wh_per_mtoken: Option<f64>,
    pub wh_per_mtoken_cached: Option<f64>,
    pub wh_per_mtoken_output: Option<f64>,
    pub gco2_per_kwh: Option<f64>,
    pub source: Option<String>,
}

impl Factors {
    pub fn wh_rates(&self) -> Option<Rates> {
        self.scaled(1.0)
    }

    pub fn gco2e_rates(&self) -> Option<Rates> {
        self.scaled(self.gco2_per_kwh? / 1e3)
    }

    fn scaled(&self, by: f64) -> Option<Rates> {
        let input = self.wh_per_mtoken? * by;
        let own = |factor: Option<f64>| factor.map_or(input, |factor| factor * by);
        Some(Rates {
            input,
            cached: own(self.wh_per_mtoken_cached),
            cache_write: input,
            output: own(self.wh_per_mtoken_output),
        })
    }
}
