//! Follows the ledger from its first entry, and recomputes what each one claims. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};

use crate::archive::grant::Grant;
use crate::archive::ledger::entry_name;
use crate::evidence::fleet::{AllowanceUse, Omitted, Scrutiny};
use crate::evidence::ledger::{Act, Amounts, Cover, Entry, Erasure, Link, Release, Reservation, Settlement, Standing};

/// How far the clock of a job may be ahead of the auditor's.
const CLOCK_TOLERANCE: TimeDelta = TimeDelta::hours(1);

/// What is kept of a run in the ledger.
pub struct Booked {
    pub number: u64,
    pub run: String,
    pub digest: String,
    pub at: DateTime<Utc>,
    pub terms: Arc<Terms>,
    pub grant: Amounts,
    pub settled: Option<Settled>,
    /// The entry that freed its grant.
    pub released: Option<u64>,
    /// Absent without an erasure.
    pub erased: Option<Erased>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Erased {
    InPart,
    Wholly,
}

/// What the runs of a repository mostly share.
#[derive(PartialEq)]
pub struct Terms {
    pub signer: String,
    pub repository: Option<String>,
    currency: Option<String>,
    allowances: Vec<Cover>,
}

pub struct Settled {
    pub number: u64,
    pub head: String,
    pub used: Amounts,
    pub attachments: Box<[(String, u64)]>,
}

pub struct History<'a> {
    scrutiny: &'a Scrutiny,
    /// In the order of their reservations.
    pub booked: Vec<Booked>,
    /// The place in `booked` of each run's id.
    pub places: HashMap<String, usize>,
    latest_terms: HashMap<Option<String>, Arc<Terms>>,
    /// The last entry that could be read.
    pub tip: Option<Link>,
    pub faults: Vec<Omitted>,
    pub acts: Vec<String>,
}

impl<'a> History<'a> {
    pub fn new(scrutiny: &'a Scrutiny) -> Self {
        let (booked, places, latest_terms, tip, faults, acts) = Default::default();
        Self { scrutiny, booked, places, latest_terms, tip, faults, acts }
    }

    pub fn fault(&mut self, number: u64, cause: impl ToString) {
        self.faults.push(Omitted::new(entry_name(number).as_ref(), cause));
    }

    /// The chain must be whole from its start. Who may sign what is judged only in the period, as keys are retired.
    pub fn follow(&mut self, link: Link) {
        let Entry { number, at, .. } = link.entry;
        let before = self.tip.take().filter(|before| before.entry.number + 1 == number);
        if before.as_ref().is_some_and(|before| before.digest != link.entry.prev) {
            self.fault(number, format!("does not follow {}: one of the two was replaced", entry_name(number - 1)));
        }
        let standing = before.as_ref().map(|before| before.entry.standing.clone());
        let sums = standing.or((number == 1).then(Standing::default)).map_or(Ok(()), |it| check_sums(it, &link.entry));
        let is_in_order = before.is_none_or(|before| before.entry.at <= at);
        let recorded = self.record(&link);
        if !is_in_order || at > Utc::now() + CLOCK_TOLERANCE {
            self.fault(number, format!("is dated {at}, which is before the entry that it follows, or in the future"));
        }
        if self.is_in_period(at) {
            [sums, recorded].into_iter().filter_map(Result::err).for_each(|cause| self.fault(number, cause));
        }
        self.tip = Some(link);
    }

    pub fn is_in_period(&self, at: DateTime<Utc>) -> bool {
        self.scrutiny.period.holds(at.date_naive())
    }

    fn record(&mut self, Link { entry, digest }: &Link) -> Result<(), String> {
        match &entry.act {
            Act::Reserve(reservation) => self.reserve(entry, digest, reservation),
            Act::Settle(settlement) => self.settle(entry, settlement),
            Act::Release(Release { reservation, by, reason }) => {
                let booked = self.acted_on(entry, self.place_of(*reservation)?)?;
                booked.released = Some(entry.number);
                let words = format!("{by} freed the {} tokens of run {}: {reason}", booked.grant.tokens, booked.run);
                self.tell(entry, &words);
                Ok(())
            }
            Act::Erase(Erasure { runs, in_part, by, reason }) => {
                let named = runs.iter().take(3).map(String::as_str).collect::<Vec<_>>().join(", ");
                let more = if runs.len() > 3 { format!(" and {} more", runs.len() - 3) } else { String::new() };
                self.tell(entry, &format!("{by} erased content of run {named}{more}: {reason}"));
                let mut erase = |run| {
                    let place =
                        *self.places.get(run).ok_or_else(|| format!("erases run {run}, which never reserved"))?;
                    let erased = if in_part.contains(run) { Erased::InPart } else { Erased::Wholly };
                    self.acted_on(entry, place).map(|booked| booked.erased = booked.erased.max(Some(erased)))
                };
                runs.iter().map(&mut erase).fold(Ok(()), Result::and)
            }
        }
    }

    fn reserve(&mut self, entry: &Entry, digest: &str, reservation: &Reservation) -> Result<(), String> {
        let Reservation { run, repository, grant, currency, allowances } = reservation.clone();
        if self.places.contains_key(&run) {
            return Err(format!("reserves for run {run} a second time"));
        }
        // A keyless run's key is throw-away. Its bundle names this entry and that key, and fails the join if it is
        // missing or untrusted. The key is still not admitted for a release or an erasure.
        let admitted = match self.scrutiny.identity {
            Some(_) => Ok(()),
            None => self.scrutiny.admits(&entry.signer, repository.as_deref(), entry.at).map(drop),
        };
        let terms = Terms { signer: entry.signer.clone(), repository, currency, allowances };
        let terms = match self.latest_terms.get(&terms.repository).filter(|latest| ***latest == terms) {
            Some(latest) => latest.clone(),
            None => self.latest_terms.entry(terms.repository.clone()).insert_entry(Arc::new(terms)).get().clone(),
        };
        self.places.insert(run.clone(), self.booked.len());
        let (number, at, digest) = (entry.number, entry.at, digest.to_owned());
        self.booked.push(Booked { number, run, digest, at, terms, grant, settled: None, released: None, erased: None });
        admitted
    }

    fn settle(&mut self, entry: &Entry, settlement: &Settlement) -> Result<(), String> {
        let Settlement { reservation, head, used, accounts, attachments } = settlement.clone();
        let place = self.place_of(reservation)?;
        // A run's own settlement holds even if its key's term ended meanwhile.
        let is_own = self.booked[place].terms.signer == entry.signer;
        let booked = if is_own { &mut self.booked[place] } else { self.acted_on(entry, place)? };
        if booked.settled.is_some() {
            return Err(format!("settles run {} a second time", booked.run));
        }
        booked.settled =
            Some(Settled { number: entry.number, head, used, attachments: attachments.into_iter().collect() });
        let is_same = booked.terms.allowances.iter().map(Cover::account).eq(accounts);
        is_same.then_some(()).ok_or_else(|| format!("charges other allowances than run {} reserved from", booked.run))
    }

    fn place_of(&self, reservation: u64) -> Result<usize, String> {
        let place = self.booked.binary_search_by_key(&reservation, |booked| booked.number);
        place.map_err(|_| format!("refers to entry {reservation}, which is no reservation"))
    }

    /// A run, if the entry's signer may act on it. An act outside the period is not judged here, so it stands.
    fn acted_on(&mut self, entry: &Entry, place: usize) -> Result<&mut Booked, String> {
        if self.is_in_period(entry.at) || self.is_in_period(self.booked[place].at) {
            self.scrutiny.admits(&entry.signer, self.booked[place].terms.repository.as_deref(), entry.at)?;
        }
        Ok(&mut self.booked[place])
    }

    fn tell(&mut self, entry: &Entry, words: &str) {
        if self.scrutiny.period.since.is_none_or(|since| since <= entry.at.date_naive()) {
            self.acts.push(format!("Entry {} ({}): {words}", entry.number, entry.at.date_naive()));
        }
    }

    /// What the period's runs were charged, on the day of their reservations.
    pub fn allowance_use(&self) -> Vec<AllowanceUse> {
        let mut all = BTreeMap::<_, AllowanceUse>::new();
        for booked in self.booked.iter().filter(|booked| self.is_in_period(booked.at)) {
            let held = if booked.released.is_some() { Amounts::default() } else { booked.grant };
            let charged = booked.settled.as_ref().map_or(held, |settled| settled.used);
            for Cover { name, period, caps } in &booked.terms.allowances {
                for (ceiling, cap) in caps.each() {
                    let unit = ceiling.unit(booked.terms.currency.as_deref());
                    let row = all.entry((name, period, unit)).or_insert_with(|| {
                        let (name, period, unit) = (name.clone(), period.clone(), unit.to_owned());
                        AllowanceUse { name, period, unit, cap: 0.0, days: BTreeMap::new() }
                    });
                    // Where a cap was changed, the latest stands.
                    row.cap = ceiling.to_figure(cap);
                    *row.days.entry(booked.at.date_naive()).or_default() += ceiling.to_figure(charged.get(ceiling));
                }
            }
        }
        all.into_values().collect()
    }
}

/// `standing` is that of the entry before.
fn check_sums(mut standing: Standing, entry: &Entry) -> Result<(), String> {
    if let Act::Reserve(Reservation { grant, currency, allowances, .. }) = &entry.act {
        let today = entry.at.date_naive().to_string();
        let fits =
            Grant::decide(*grant, currency.as_deref(), allowances, &standing).is_ok_and(|due| due.amounts == *grant);
        if !fits || allowances.iter().any(|cover| !today.starts_with(&cover.period)) {
            return Err("grants more than its allowances had left".to_owned());
        }
    }
    standing.apply(entry.number, entry.at, &entry.act);
    (standing == entry.standing)
        .then_some(())
        .ok_or("has totals that do not follow from the entries before it".to_owned())
}
