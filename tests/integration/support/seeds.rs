//! Seeded tests that are quick by default and long on request.

use std::ops::Range;

use fastrand::Rng;

/// `NAME_RUNS` seeds, or else `quick` of them, from `NAME_SEED` or else 0.
pub fn seeds(name: &str, quick: u64) -> Range<u64> {
    let number = |suffix| std::env::var(format!("{name}_{suffix}")).ok().map(|text| text.parse().unwrap());
    let first = number("SEED").unwrap_or(0);
    first..first + number("RUNS").unwrap_or(quick)
}

pub fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}
