//! What has been spent and reserved, in tokens, money and carbon.

use crate::evidence::event::{Ceiling, Limits, Recipient};
use crate::tokens::{Factors, Rates, Tokens};

/// With fewer output tokens than this, a reply could not finish a sentence or a tool call.
pub const USEFUL_REPLY: u64 = 256;
/// Keeps rounding in sums of fractions from passing a ceiling.
const ROUNDING_MARGIN: f64 = 1e-9;

/// What one provider's tokens cost. Settings refuse a ceiling for which a figure is missing.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tariff {
    cost: Rates,
    gco2e: Rates,
}

impl From<&Recipient> for Tariff {
    fn from(recipient: &Recipient) -> Self {
        Self {
            cost: recipient.prices.as_ref().map(|prices| prices.rates).unwrap_or_default(),
            gco2e: recipient.factors.as_ref().and_then(Factors::gco2e_rates).unwrap_or_default(),
        }
    }
}

impl Tariff {
    /// The most that so many tokens, of any class, count against `ceiling`.
    pub fn dearest(&self, ceiling: Ceiling, tokens: u64) -> f64 {
        self.rates(ceiling).at_most(tokens, 0).max(self.rates(ceiling).at_most(0, tokens))
    }

    fn rates(&self, ceiling: Ceiling) -> Rates {
        match ceiling {
            Ceiling::SessionTokens => Rates { input: 1e6, cached: 1e6, cache_write: 1e6, output: 1e6 },
            Ceiling::MaxCost => self.cost,
            Ceiling::MaxGco2e => self.gco2e,
        }
    }
}

/// Token counts are whole numbers far below 2^53, so they are exact here too.
#[derive(Debug, Clone, Copy)]
pub struct Account {
    pub ceiling: Ceiling,
    pub limit: f64,
    pub spent: f64,
    reserved: f64,
}

impl Account {
    /// The output tokens that fit after `input`; `None` if the input itself does not.
    fn output_left(&self, input: u64, tariff: &Tariff) -> Option<u64> {
        let rates = tariff.rates(self.ceiling);
        let slack = if self.ceiling == Ceiling::SessionTokens { 0.0 } else { self.limit * ROUNDING_MARGIN };
        let left = self.limit - slack - self.spent - self.reserved - rates.at_most(input, 0);
        // Free output makes this infinite, which the cast saturates.
        (left > 0.0).then(|| (left / (rates.output / 1e6)) as u64)
    }

    pub fn share_spent(&self) -> f64 {
        self.spent / self.limit
    }
}

#[derive(Debug, Clone)]
pub struct Ledger {
    tokens: Account,
    others: Vec<Account>,
}

/// What is known of an attempt's tokens.
#[derive(Debug, Clone, Copy)]
pub enum Spent {
    Counted(Tokens),
    /// Charged at the dearest rates, and at no less than was reserved.
    Uncounted(Tokens),
}

/// Proof that an attempt fits. Only a [`Ledger`] makes one, and a wire sends nothing without it.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    input_bound: u64,
    output_cap: u64,
    lowered_by: Option<Ceiling>,
    tariff: Tariff,
}

impl Reservation {
    pub fn input_bound(&self) -> u64 {
        self.input_bound
    }

    /// Never 0, which some servers read as "no limit".
    pub fn output_cap(&self) -> u64 {
        self.output_cap
    }

    /// The ceiling that set `output_cap` below the provider's usual cap.
    pub fn lowered_by(&self) -> Option<Ceiling> {
        self.lowered_by
    }

    /// All that it allows, or what has been `seen` if that is more.
    pub fn at_least(&self, seen: Tokens) -> Tokens {
        Tokens { input: seen.input.max(self.input_bound), output: seen.output.max(self.output_cap), ..seen }
    }

    fn amount(&self, ceiling: Ceiling) -> f64 {
        self.tariff.rates(ceiling).at_most(self.input_bound, self.output_cap)
    }
}

impl Ledger {
    pub fn new(limits: &Limits) -> Self {
        let account = |ceiling, limit| Account { ceiling, limit, spent: 0.0, reserved: 0.0 };
        let others = [(Ceiling::MaxCost, limits.max_cost), (Ceiling::MaxGco2e, limits.max_gco2e)];
        Self {
            tokens: account(Ceiling::SessionTokens, limits.session_tokens as f64),
            others: others.into_iter().filter_map(|(ceiling, limit)| Some(account(ceiling, limit?))).collect(),
        }
    }

    fn accounts(&self) -> impl Iterator<Item = &Account> {
        [&self.tokens].into_iter().chain(&self.others)
    }

    fn accounts_mut(&mut self) -> impl Iterator<Item = &mut Account> {
        [&mut self.tokens].into_iter().chain(&mut self.others)
    }

    pub fn has_open_reservations(&self) -> bool {
        self.tokens.reserved > 0.0
    }

    pub fn account(&self, ceiling: Ceiling) -> Account {
        *self.accounts().find(|account| account.ceiling == ceiling).unwrap_or(&self.tokens)
    }

    /// The account with the greatest share spent. Only a server that breaks the cap can take it past 1.
    pub fn fullest(&self) -> Account {
        *self.accounts().max_by(|a, b| a.share_spent().total_cmp(&b.share_spent())).unwrap_or(&self.tokens)
    }

    /// The output tokens that fit after `input` under every ceiling, and the ceiling that allows fewest.
    pub fn output_left(&self, input: u64, tariff: &Tariff) -> (u64, Ceiling) {
        let allowed = self.accounts().map(|account| (account.output_left(input, tariff).unwrap_or(0), account.ceiling));
        allowed.min_by_key(|(output_left, _)| *output_left).unwrap_or((0, Ceiling::SessionTokens))
    }

    /// The input tokens that fit beside `output` under every ceiling. Open reservations will mostly be given back.
    pub fn input_left(&self, output: u64, tariff: &Tariff) -> u64 {
        let left = |account: &Account| {
            let rates = tariff.rates(account.ceiling);
            let left = account.limit - account.spent - rates.at_most(0, output);
            // Free input makes this infinite, which the cast saturates.
            (left.max(f64::MIN_POSITIVE) / rates.at_most(1, 0)) as u64
        };
        self.accounts().map(left).min().unwrap_or(0)
    }

    /// Fails with the ceiling under which too little is left for this input and a useful reply.
    pub fn reserve(&mut self, input_bound: u64, usual_cap: u64, tariff: Tariff) -> Result<Reservation, Ceiling> {
        let (output_left, tightest) = self.output_left(input_bound, &tariff);
        let output_cap = output_left.min(usual_cap);
        if output_cap < usual_cap.clamp(1, USEFUL_REPLY) {
            return Err(tightest);
        }
        let reservation =
            Reservation { input_bound, output_cap, lowered_by: (output_left < usual_cap).then_some(tightest), tariff };
        self.accounts_mut().for_each(|account| account.reserved += reservation.amount(account.ceiling));
        Ok(reservation)
    }

    /// Whether all these requests fit, one after the other, if each costs its input bound and its whole cap.
    pub fn affords(&self, requests: impl IntoIterator<Item = (u64, u64, Tariff)>) -> bool {
        let mut trial = self.clone();
        requests
            .into_iter()
            .all(|(input, cap, tariff)| trial.reserve(input, cap, tariff).is_ok_and(|its| its.lowered_by.is_none()))
    }

    /// Charges an attempt of an earlier run.
    pub(super) fn charge(&mut self, tariff: Tariff, spent: Spent) {
        self.settle(Reservation { input_bound: 0, output_cap: 0, lowered_by: None, tariff }, spent);
    }

    /// Returns the tokens charged.
    pub fn settle(&mut self, reservation: Reservation, spent: Spent) -> u64 {
        let charged = match spent {
            Spent::Counted(tokens) => tokens,
            Spent::Uncounted(seen) => reservation.at_least(seen),
        };
        for account in self.accounts_mut() {
            let rates = reservation.tariff.rates(account.ceiling);
            account.reserved = (account.reserved - reservation.amount(account.ceiling)).max(0.0);
            account.spent += match spent {
                Spent::Counted(_) => rates.of(charged),
                Spent::Uncounted(_) => rates.at_most(charged.input, charged.output),
            };
        }
        charged.total()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ledger(session_tokens: u64, max_cost: Option<f64>, max_gco2e: Option<f64>) -> Ledger {
        Ledger::new(&Limits { session_tokens, max_cost, max_gco2e, warn_at: 0.8, max_iterations: 1, timeout_ms: 1 })
    }

    #[test]
    fn the_cap_is_what_is_left_and_never_uselessly_small() {
        let cap = |input, usual| {
            let reservation = ledger(10_000, None, None).reserve(input, usual, Tariff::default());
            reservation.ok().map(|r| (r.output_cap(), r.lowered_by().is_some()))
        };
        assert_eq!(cap(1_000, 4_000), Some((4_000, false)));
        assert_eq!(cap(9_000, 4_000), Some((1_000, true)));
        assert_eq!(cap(9_900, 4_000), None);
        assert_eq!(cap(9_900, 50), Some((50, false)));
        assert_eq!(cap(10_001, 50), None);
        assert_eq!(cap(10, 0), None);
    }

    fn rates() -> impl Strategy<Value = Rates> {
        prop::array::uniform4(prop_oneof![Just(0.0), 0.0..80.0])
            .prop_map(|[input, cached, cache_write, output]| Rates { input, cached, cache_write, output })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn overlapping_attempts_never_pass_a_ceiling(
            (tokens, cost, gco2e) in (1..600_000u64, 0.01..20.0, 0.01..20.0),
            attempts in prop::collection::vec(
                (0..40_000u64, 1..20_000u64, (rates(), rates()), prop::array::uniform3(0..=4u64), any::<[bool; 2]>()),
                0..60,
            ),
        ) {
            let mut ledger = ledger(tokens, Some(cost), Some(gco2e));
            let (mut open, mut billed) = (Vec::new(), [0.0; 3]);
            for (input, usual_cap, (cost, gco2e), [used, cached, written], [settle_one, counted]) in attempts {
                open.extend(ledger.reserve(input, usual_cap, Tariff { cost, gco2e }));
                if let Some(reservation) = open.pop_if(|_| settle_one) {
                    let (input, output) = (reservation.input_bound, reservation.output_cap * used / 4);
                    let tokens = Tokens { input, output, cached: input * cached / 4, cache_write: input * written / 4 };
                    for (sum, account) in billed.iter_mut().zip(ledger.accounts()) {
                        *sum += reservation.tariff.rates(account.ceiling).of(tokens);
                    }
                    let spent = if counted { Spent::Counted(tokens) } else { Spent::Uncounted(Tokens::default()) };
                    ledger.settle(reservation, spent);
                }
                for (sum, account) in billed.iter().zip(ledger.accounts()) {
                    let at_risk: f64 = open.iter().map(|reservation| reservation.amount(account.ceiling)).sum();
                    prop_assert!(sum + at_risk <= account.limit, "{account:?}");
                }
            }
        }
    }
}
