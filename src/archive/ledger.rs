//! Reads and appends to the ledger. Of two writers of one number the store lets one win, and the other tries the next.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;

use super::{Store, failure};
use crate::evidence::ledger::{Act, Link, MAX_ENTRY_BYTES, Standing};
use crate::evidence::signing::SigningKey;
use crate::outcome::Failure;

pub(super) const FOLDER: &str = "ledger";
/// How long a writer may keep losing to others.
const PATIENCE: Duration = Duration::from_secs(120);
/// How many numbers one round of the search asks for at once.
const PROBES: u64 = 4;
/// How far past the newest entry a job looks for more.
const LOOK_AHEAD: [u64; 6] = [2, 3, 4, 8, 32, 256];
/// No ledger gets this long, and no sum with such a number overflows.
const MOST_ENTRIES: u64 = 1 << 40;

pub struct Ledger {
    pub store: Store,
    /// The newest entry that has been seen.
    tip: Option<Link>,
}

pub(super) fn entry_name(number: u64) -> String {
    format!("{FOLDER}/{number:012}.jsonl")
}

/// `name` is that of a file in the ledger's folder.
pub(super) fn entry_number(name: &str) -> Option<u64> {
    let number = name.strip_suffix(".jsonl")?.parse().ok().filter(|number| *number > 0)?;
    entry_name(number).ends_with(&format!("/{name}")).then_some(number)
}

impl Ledger {
    pub async fn open(store: Store) -> Result<Self, Failure> {
        let mut ledger = Self { store, tip: None };
        ledger.catch_up(0).await?;
        while let Some(later) = ledger.beyond_a_gap().await? {
            ledger.catch_up(later).await?;
        }
        Ok(ledger)
    }

    /// An entry that shows that the search stopped at deleted ones. Writing there would start from old totals.
    async fn beyond_a_gap(&self) -> Result<Option<u64>, Failure> {
        // An empty ledger is quick to list, and listing also tells it from a bucket that does not exist.
        if self.tip.is_none() {
            return Ok(self.store.names(FOLDER).await?.iter().filter_map(|name| entry_number(name)).max());
        }
        let probes = LOOK_AHEAD.map(|distance| self.length() + distance);
        let found =
            try_join_all(probes.iter().map(async |number| self.store.exists(&entry_name(*number)).await)).await?;
        // Where jobs are writing, the very next entry exists by now, and there is no gap.
        let later = probes.into_iter().zip(found).filter_map(|(number, exists)| exists.then_some(number)).max();
        let is_gap = later.is_some() && !self.store.exists(&entry_name(self.length() + 1)).await?;
        Ok(later.filter(|_| is_gap))
    }

    pub fn length(&self) -> u64 {
        self.tip.as_ref().map_or(0, |tip| tip.entry.number)
    }

    pub fn standing(&self) -> Standing {
        self.tip.as_ref().map(|tip| tip.entry.standing.clone()).unwrap_or_default()
    }

    /// The time that a new entry would have.
    pub fn now(&self) -> DateTime<Utc> {
        Link::time_after(self.tip.as_ref(), Utc::now())
    }

    pub async fn entry(&self, number: u64) -> Result<Link, Failure> {
        let name = entry_name(number);
        let broken = |problem: &dyn std::fmt::Display| {
            failure(format!("{name} in the archive {} {problem}; tell the archive's owner", self.store.address))
        };
        let bytes = self.store.read(&name, MAX_ENTRY_BYTES).await?.ok_or_else(|| broken(&"is missing"))?;
        Link::read(number, &bytes).map_err(|problem| broken(&problem))
    }

    /// `decide` is called again whenever another writer came first.
    pub async fn append(
        &mut self,
        key: &SigningKey,
        mut decide: impl FnMut(&Standing, DateTime<Utc>) -> Result<Act, Failure>,
    ) -> Result<Link, Failure> {
        let began = Instant::now();
        for losses in 0_u32.. {
            let (at, attempt) = (self.now(), Instant::now());
            let (link, bytes) =
                Link::after(self.tip.as_ref(), at, decide(&self.standing(), at)?, key).map_err(failure)?;
            if self.store.create(&entry_name(link.entry.number), bytes.into()).await? {
                return Ok(self.tip.insert(link).clone());
            }
            if began.elapsed() > PATIENCE {
                break;
            }
            // The first loss mostly means that our tip was old. Later waits follow the store's own pace.
            let share = f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX);
            let wait = attempt.elapsed().mul_f64(share * f64::from((1 << losses.min(5)) - 1));
            tokio::time::sleep(wait.min(Duration::from_secs(5))).await;
            self.catch_up(link.entry.number).await?;
        }
        Err(failure(format!(
            "the ledger in {} stayed too busy to write for two minutes; try again",
            self.store.address
        )))
    }

    /// Finds the newest entry from one that is `known` to exist. Listing would take as long as the ledger is.
    async fn catch_up(&mut self, mut known: u64) -> Result<(), Failure> {
        let (mut absent, mut stride) = (None::<u64>, 1_u64);
        while absent.is_none_or(|absent| absent != known + 1) {
            if known > MOST_ENTRIES {
                let (address, name) = (&self.store.address, entry_name(known));
                return Err(failure(format!(
                    "{address} claims to hold every entry up to {name}; check its endpoint and that file"
                )));
            }
            let mut probes: Vec<u64> = match absent {
                None => (0..PROBES as u32).map(|power| known + stride * PROBES.pow(power)).collect(),
                Some(absent) => (1..PROBES).map(|part| known + ((absent - known) * part / PROBES).max(1)).collect(),
            };
            probes.dedup();
            stride = (stride * PROBES.pow(PROBES as u32)).min(1 << 32);
            let found = try_join_all(probes.iter().map(async |number| self.store.exists(&entry_name(*number)).await));
            let answers: Vec<_> = probes.iter().copied().zip(found.await?).collect();
            // The ledger may grow meanwhile, so only what is absent above the highest that exists counts.
            known = answers.iter().filter(|(_, exists)| *exists).map(|(number, _)| *number).max().unwrap_or(known);
            absent = probes.into_iter().find(|number| *number > known).or(absent);
        }
        if known > 0 {
            self.tip = Some(self.entry(known).await?);
        }
        Ok(())
    }
}
