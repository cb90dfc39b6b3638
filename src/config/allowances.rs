//! The `[[allowances]]` tables: what many runs may spend together in a month or a day.

use chrono::{DateTime, Utc};

use super::document::Document;
use super::error::ConfigError;
use super::listing::ListedSetting;
use super::place::Place;
use super::provider::Provider;
use super::rates;
use super::schema::{AllowanceTable, ConfigFile};
use super::units::parse_tokens;
use super::values::label;
use crate::evidence::event::{Ceiling, RepositoryPattern};
use crate::evidence::ledger::{Caps, Cover};

#[derive(Debug, Clone)]
pub struct Allowance {
    /// In lower case.
    pub name: String,
    pub caps: Caps,
    pub place: Place,
    /// `None` covers every run.
    repositories: Option<Vec<RepositoryPattern>>,
    is_daily: bool,
}

impl Allowance {
    pub fn covers(&self, repository: Option<&str>) -> bool {
        let matches =
            |pattern: &RepositoryPattern| repository.map_or(pattern.is_universal(), |name| pattern.matches(name));
        self.repositories.as_ref().is_none_or(|patterns| patterns.iter().any(matches))
    }

    pub fn at(&self, time: DateTime<Utc>) -> Cover {
        let mut period = time.date_naive().to_string();
        period.truncate(period.len() - if self.is_daily { 0 } else { "-31".len() });
        Cover { name: self.name.clone(), period, caps: self.caps }
    }

    /// A cap on cost or CO₂e holds only if every provider that a run may turn to has the figures.
    pub fn require_figures(&self, recipients: &[&Provider]) -> Result<(), ConfigError> {
        let check = |(ceiling, _)| match ceiling {
            Ceiling::SessionTokens => Ok(()),
            Ceiling::MaxCost => rates::require_prices(recipients),
            Ceiling::MaxGco2e => rates::require_factors(recipients),
        };
        self.caps.each().try_for_each(check).map_err(|problem| self.place.clone().error(problem))
    }

    pub(super) fn entry(&self) -> ListedSetting {
        let cap = |ceiling: Ceiling| self.caps.get(ceiling).map(|cap| ceiling.to_figure(cap));
        let value = serde_json::json!({
            "period": if self.is_daily { "day" } else { "month" },
            "tokens": self.caps.tokens,
            "max_cost": cap(Ceiling::MaxCost),
            "max_gco2e": cap(Ceiling::MaxGco2e),
        });
        ListedSetting::new(&format!("allowances.{}", self.name), value, Some(&self.place))
    }
}

/// Every file adds to the list, and a run must fit under all that cover it.
pub(super) fn apply(all: &mut Vec<Allowance>, document: &Document, file: &ConfigFile) -> Result<(), ConfigError> {
    for table in &file.allowances {
        let allowance = read(document, table)?;
        if let Some(earlier) = all.iter().find(|earlier| earlier.name == allowance.name) {
            return Err(allowance.place.error(format!("{} has an allowance of this name; rename one", earlier.place)));
        }
        all.push(allowance);
    }
    Ok(())
}

fn read(document: &Document, table: &AllowanceTable) -> Result<Allowance, ConfigError> {
    let place = document.place(&table.name);
    document.refuse_project("[[allowances]]", &place)?;
    let figure = |key, ceiling: Ceiling| {
        let figure = document.optional(key, rates::ceiling)?.flatten();
        Ok::<_, ConfigError>(figure.map(|figure| ceiling.to_whole(figure)))
    };
    let caps = Caps {
        tokens: document.optional(&table.tokens, |count| parse_tokens(&count.0))?,
        cost_millionths: figure(&table.max_cost, Ceiling::MaxCost)?,
        gco2e_millionths: figure(&table.max_gco2e, Ceiling::MaxGco2e)?,
    };
    if caps == Caps::default() {
        return Err(place.error("this allowance limits nothing; add `tokens`, `max_cost` or `max_gco2e`"));
    }
    let repositories = match &table.repositories {
        Some(list) if list.get_ref().is_empty() => {
            return Err(document.place(list).error("an empty list covers no run; to cover all, leave it out"));
        }
        Some(list) => {
            let patterns = list.get_ref().iter().map(|entry| document.check(entry, |it| RepositoryPattern::parse(it)));
            Some(patterns.collect::<Result<_, _>>()?)
        }
        None => None,
    };
    let is_daily = document.optional(&table.period, |text| match text.trim().to_lowercase().as_str() {
        "day" => Ok(true),
        "month" => Ok(false),
        _ => Err("`period` is \"month\" or \"day\"".to_owned()),
    })?;
    let name = document.check(&table.name, |name| label("`name`", name))?.to_lowercase();
    Ok(Allowance { name, caps, place, repositories, is_daily: is_daily.unwrap_or(false) })
}
