//! Tokens, money and carbon in whole numbers, so that every reader of the ledger gets the same sums.

use serde::{Deserialize, Serialize};

use crate::evidence::event::Ceiling;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Amounts {
    pub tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub cost_millionths: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub gco2e_millionths: u64,
}

/// What an allowance allows in one period. It sets at least one of the three.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Caps {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_millionths: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gco2e_millionths: Option<u64>,
}

fn is_zero(amount: &u64) -> bool {
    *amount == 0
}

impl Ceiling {
    pub const ALL: [Self; 3] = [Self::SessionTokens, Self::MaxCost, Self::MaxGco2e];

    fn parts_of_a_unit(self) -> f64 {
        if self == Self::SessionTokens { 1.0 } else { 1e6 }
    }

    pub fn unit(self, currency: Option<&str>) -> &str {
        match self {
            Self::SessionTokens => "tokens",
            Self::MaxCost => currency.unwrap_or("in money"),
            Self::MaxGco2e => "gCO2e",
        }
    }

    /// Rounds up, so that no spending is lost.
    pub fn to_whole(self, figure: f64) -> u64 {
        (figure * self.parts_of_a_unit()).ceil() as u64
    }

    /// In tokens, the currency or grams.
    pub fn to_figure(self, whole: u64) -> f64 {
        whole as f64 / self.parts_of_a_unit()
    }
}

impl Amounts {
    pub fn from_fn(amount: impl FnMut(Ceiling) -> u64) -> Self {
        let [tokens, cost_millionths, gco2e_millionths] = Ceiling::ALL.map(amount);
        Self { tokens, cost_millionths, gco2e_millionths }
    }

    pub fn get(&self, ceiling: Ceiling) -> u64 {
        match ceiling {
            Ceiling::SessionTokens => self.tokens,
            Ceiling::MaxCost => self.cost_millionths,
            Ceiling::MaxGco2e => self.gco2e_millionths,
        }
    }

    pub fn plus(self, more: &Self) -> Self {
        Self::from_fn(|ceiling| self.get(ceiling).saturating_add(more.get(ceiling)))
    }
}

impl Caps {
    pub fn get(&self, ceiling: Ceiling) -> Option<u64> {
        match ceiling {
            Ceiling::SessionTokens => self.tokens,
            Ceiling::MaxCost => self.cost_millionths,
            Ceiling::MaxGco2e => self.gco2e_millionths,
        }
    }

    /// Those that are set.
    pub fn each(&self) -> impl Iterator<Item = (Ceiling, u64)> + use<> {
        let caps = *self;
        Ceiling::ALL.into_iter().filter_map(move |ceiling| Some((ceiling, caps.get(ceiling)?)))
    }
}
