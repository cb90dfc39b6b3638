//! Cost and CO₂e, from the prices and factors that each run declared.

use std::collections::BTreeMap;

use super::model::{Co2e, ModelTokens, TokenFigures};
use crate::evidence::event::{Purpose, Recipient, Totals, Usage};
use crate::tokens::{Factors, Rates};

impl TokenFigures {
    pub(super) fn sum_costs(&mut self) {
        let first = self.by_model.first().and_then(|row| row.currency.clone());
        self.currency = first.filter(|first| self.by_model.iter().all(|row| row.currency.as_ref() == Some(first)));
        self.cost = self.currency.as_ref().and_then(|_| self.by_model.iter().map(|row| row.cost).sum());
    }
}

impl Co2e {
    pub(super) fn estimate(rows: &[ModelTokens], recipients: &[&Recipient]) -> Self {
        let declared =
            recipients.iter().filter_map(|recipient| Some((recipient.id.clone(), recipient.factors.clone()?)));
        let factors: BTreeMap<_, _> = declared.collect();
        let sum = |rates: fn(&Factors) -> Option<Rates>, amount: fn(&ModelTokens) -> Option<f64>| {
            factors.values().find_map(rates)?;
            rows.iter().try_fold(0.0, |sum, row| Some(sum + amount(row)?))
        };
        let (wh, gco2e) = (sum(Factors::wh_rates, |row| row.wh), sum(Factors::gco2e_rates, |row| row.gco2e));
        let covered = rows.iter().filter(|row| row.wh.is_some()).map(|row| row.totals.total);
        Self { wh, gco2e, covered_tokens: covered.fold(0, u64::saturating_add), factors }
    }
}

impl ModelTokens {
    pub(super) fn new(usage: &Usage) -> Self {
        Self::unpriced(usage.provider.clone(), usage.model.clone(), usage.purpose, Totals::default())
    }

    pub fn unpriced(provider: String, model: String, purpose: Purpose, totals: Totals) -> Self {
        Self { provider, model, purpose, totals, cost: None, currency: None, wh: None, gco2e: None }
    }

    pub fn price(&mut self, Recipient { prices, factors, .. }: &Recipient) {
        let amount = |rates: Option<Rates>| rates.map(|rates| rates.of(self.totals.tokens()));
        self.cost = amount(prices.as_ref().map(|prices| prices.rates));
        self.currency = prices.as_ref().map(|prices| prices.currency.clone());
        self.wh = amount(factors.as_ref().and_then(Factors::wh_rates));
        self.gco2e = amount(factors.as_ref().and_then(Factors::gco2e_rates));
    }
}
