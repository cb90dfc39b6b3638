//! Decides what a run may spend, from what it asks for and what its allowances have left. No I/O.

use crate::evidence::event::Ceiling;
use crate::evidence::ledger::{Account, Amounts, Cover, Standing};

/// An allowance that had less left than the run asked for.
#[derive(Debug)]
pub struct Shortage {
    pub ceiling: Ceiling,
    cover: Cover,
    account: Account,
}

#[derive(Debug, Default)]
pub struct Grant {
    /// Nothing at all if one allowance is spent.
    pub amounts: Amounts,
    /// The tightest allowance for each ceiling that one lowered.
    pub shortages: Vec<Shortage>,
}

impl Grant {
    /// Fails if the run's prices are in another currency than an allowance that caps cost.
    pub fn decide(
        asked: Amounts,
        currency: Option<&str>,
        covers: &[Cover],
        standing: &Standing,
    ) -> Result<Self, String> {
        let accounts: Vec<_> = covers.iter().map(|cover| (cover, standing.account(cover))).collect();
        for (cover, account) in accounts.iter().filter(|(cover, _)| cover.caps.cost_millionths.is_some()) {
            if let Some((theirs, ours)) = account.currency.as_deref().zip(currency).filter(|(a, b)| a != b) {
                let name = &cover.name;
                return Err(format!(
                    "allowance `{name}` counts in {theirs}, and this run's prices are in {ours}; declare them in {theirs}"
                ));
            }
        }
        let mut shortages = Vec::new();
        let amounts = Amounts::from_fn(|ceiling| {
            let left = accounts.iter().filter_map(|it| Some((it.1.left(ceiling, it.0.caps.get(ceiling)?), it)));
            let tightest = left.min_by_key(|(left, _)| *left).filter(|(left, _)| *left < asked.get(ceiling));
            let Some((left, (cover, account))) = tightest else { return asked.get(ceiling) };
            let currency = account.currency.as_deref().or(currency).map(str::to_owned);
            shortages.push(Shortage {
                ceiling,
                cover: (*cover).clone(),
                account: Account { currency, ..account.clone() },
            });
            left
        });
        let grant = Self { amounts, shortages };
        Ok(if grant.spent().is_some() { Self { amounts: Amounts::default(), ..grant } } else { grant })
    }

    /// An allowance that has nothing left.
    pub fn spent(&self) -> Option<&Shortage> {
        self.shortages.iter().find(|shortage| shortage.left() == 0)
    }
}

impl Shortage {
    fn cap(&self) -> u64 {
        self.cover.caps.get(self.ceiling).unwrap_or_default()
    }

    fn left(&self) -> u64 {
        self.account.left(self.ceiling, self.cap())
    }

    /// Names the allowance, and says what to do.
    pub fn advice(&self) -> String {
        let Self { ceiling, cover: Cover { name, period, .. }, account } = self;
        let [left, cap, held] =
            [self.left(), self.cap(), account.all_held().get(*ceiling)].map(|it| ceiling.to_figure(it));
        let unit = account.unit(*ceiling);
        let state = format!("allowance `{name}` had {left} of {cap} {unit} left for {period}");
        if held > 0.0 {
            format!(
                "{state}, as {held} are held by runs that have not settled; try again later, or see `counterfoil allowances`"
            )
        } else {
            format!("{state}; wait for its next period, or ask its owner to raise it")
        }
    }
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, TimeDelta};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::evidence::ledger::{Act, Caps, Reservation, Settlement};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn overlapping_and_killed_runs_never_pass_an_allowance(
            (team_cap, daily_cap) in (1..5_000u64, 1..5_000u64),
            steps in prop::collection::vec((1..900u64, 0..=4u64, any::<[bool; 3]>(), 0..6i64), 0..80),
        ) {
            let (mut standing, mut open, mut at) = (Standing::default(), Vec::new(), DateTime::UNIX_EPOCH);
            let mut billed = std::collections::BTreeMap::<String, u64>::new();
            for (number, (asked, quarters, [in_team, ends_one, is_killed], hours)) in (1..).step_by(2).zip(steps) {
                at += TimeDelta::hours(hours);
                let cover = |name: &str, period: String, cap| {
                    Cover { name: name.into(), period, caps: Caps { tokens: Some(cap), ..Caps::default() } }
                };
                let mut allowances = vec![cover("all", at.date_naive().to_string(), daily_cap)];
                allowances.extend(in_team.then(|| cover("team", "1970-01".into(), team_cap)));
                let asked = Amounts { tokens: asked, ..Amounts::default() };
                let grant = Grant::decide(asked, None, &allowances, &standing).unwrap().amounts;
                let used = Amounts { tokens: grant.tokens * quarters / 4, ..grant };
                for cover in &allowances {
                    let sum = billed.entry(cover.account()).or_default();
                    *sum += used.tokens;
                    prop_assert!(Some(*sum) <= cover.caps.tokens);
                }
                let reservation = Reservation { run: String::new(), repository: None, grant, currency: None, allowances };
                open.push((number, reservation.accounts(), used));
                standing.apply(number, at, &Act::Reserve(reservation));
                if ends_one && let (reservation, accounts, used) = open.remove(0) && !is_killed {
                    let (head, attachments) = Default::default();
                    standing.apply(number + 1, at, &Act::Settle(Settlement { reservation, head, used, accounts, attachments }));
                }
            }
        }
    }
}
