//! What each allowance has used in its current period.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Act, Amounts, Cover};
use crate::evidence::event::Ceiling;

/// By [`Cover::account`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing(BTreeMap<String, Account>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Account {
    pub spent: Amounts,
    /// The grant of each run that has not settled, by the number of its reservation.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub held: BTreeMap<u64, Amounts>,
    /// That of the period's first run with prices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
}

impl Account {
    pub fn all_held(&self) -> Amounts {
        self.held.values().fold(Amounts::default(), Amounts::plus)
    }

    pub fn unit(&self, ceiling: Ceiling) -> &str {
        ceiling.unit(self.currency.as_deref())
    }

    pub fn left(&self, ceiling: Ceiling, cap: u64) -> u64 {
        cap.saturating_sub(self.spent.plus(&self.all_held()).get(ceiling))
    }
}

impl Standing {
    /// Empty until a run has reserved in that period.
    pub fn account(&self, cover: &Cover) -> Account {
        self.0.get(&cover.account()).cloned().unwrap_or_default()
    }

    /// `number` and `at` are those of the entry that holds `act`.
    pub fn apply(&mut self, number: u64, at: DateTime<Utc>, act: &Act) {
        // The name of a month or day that is current starts today's date.
        let today = at.date_naive().to_string();
        self.0.retain(|name, _| name.split_once('/').is_some_and(|(period, _)| today.starts_with(period)));
        match act {
            Act::Reserve(reservation) if reservation.grant != Amounts::default() => {
                for name in reservation.accounts() {
                    let account = self.0.entry(name).or_default();
                    account.held.insert(number, reservation.grant);
                    account.currency = account.currency.take().or_else(|| reservation.currency.clone());
                }
            }
            Act::Settle(settlement) => {
                for (_, account) in self.0.iter_mut().filter(|(name, _)| settlement.accounts.contains(name)) {
                    account.held.remove(&settlement.reservation);
                    account.spent = account.spent.plus(&settlement.used);
                }
            }
            Act::Release(release) => self.0.values_mut().for_each(|account| {
                account.held.remove(&release.reservation);
            }),
            Act::Reserve(_) | Act::Erase(_) => {}
        }
    }
}
