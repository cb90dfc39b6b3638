//! Cost and CO₂e, from what each run declared. Unknown is never zero: every sum says which tokens it covers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::evidence::report::ModelTokens;
use crate::tokens::Factors;

/// A sum over the usage that has the prices or factors for it.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Covered {
    /// Null if no usage has them.
    pub amount: Option<f64>,
    /// The part of `tokens.total` that `amount` is for.
    pub tokens: u64,
}

impl Covered {
    pub(super) fn add(&mut self, amount: Option<f64>, tokens: u64) {
        if let Some(amount) = amount {
            *self.amount.get_or_insert_default() += amount;
            self.tokens = self.tokens.saturating_add(tokens);
        }
    }
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Cost {
    /// At declared prices. Currencies are never converted.
    pub by_currency: BTreeMap<String, Covered>,
    /// Tokens of unknown cost.
    pub unpriced_tokens: u64,
}

impl Cost {
    pub(super) fn add(&mut self, row: &ModelTokens) {
        match &row.currency {
            Some(currency) => self.by_currency.entry(currency.clone()).or_default().add(row.cost, row.totals.total),
            None => self.unpriced_tokens = self.unpriced_tokens.saturating_add(row.totals.total),
        }
    }
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Co2e")]
pub struct FleetCo2e {
    /// Null unless all usage has an energy factor.
    pub wh: Option<f64>,
    /// Null unless all usage has an energy factor and a carbon factor.
    pub gco2e: Option<f64>,
    pub covered_wh: Covered,
    pub covered_gco2e: Covered,
    /// One row for each model and each set of factors that its runs recorded.
    pub by_factors: Vec<FactorUse>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FactorUse {
    /// `PROVIDER/MODEL`
    pub model: String,
    /// Null if none was declared.
    pub factors: Option<Factors>,
    pub tokens: u64,
    pub wh: Option<f64>,
    pub gco2e: Option<f64>,
}

impl FleetCo2e {
    /// `total` is the fleet's tokens so far, with this row's.
    pub(super) fn add(&mut self, model: &str, row: &ModelTokens, factors: Option<Factors>, total: u64) {
        let tokens = row.totals.total;
        self.covered_wh.add(row.wh, tokens);
        self.covered_gco2e.add(row.gco2e, tokens);
        let whole = |part: &Covered| part.amount.filter(|_| part.tokens == total);
        (self.wh, self.gco2e) = (whole(&self.covered_wh), whole(&self.covered_gco2e));

        let rows = &mut self.by_factors;
        let first = rows.partition_point(|known| known.model.as_str() < model);
        let mut same_model = rows[first..].iter_mut().take_while(|known| known.model == model);
        if let Some(known) = same_model.find(|known| known.factors == factors) {
            let plus = |sum: Option<f64>, more: Option<f64>| Some(sum? + more?);
            known.tokens = known.tokens.saturating_add(tokens);
            (known.wh, known.gco2e) = (plus(known.wh, row.wh), plus(known.gco2e, row.gco2e));
        } else {
            rows.insert(first, FactorUse { model: model.to_owned(), factors, tokens, wh: row.wh, gco2e: row.gco2e });
        }
    }
}
