//! Joins an archive's ledger and its bundles both ways, into a fleet report.

mod history;
mod join;
mod reader;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::thread;

use tokio::runtime::Runtime;

use self::history::{Booked, History};
use self::reader::Reader;
use super::{Store, bundles, failure, ledger};
use crate::evidence::LedgerTip;
use crate::evidence::fleet::{self, Fleet, LedgerSummary, Omitted, Progress, Scrutiny};
use crate::evidence::ledger::Link;
use crate::host::Host;
use crate::outcome::Failure;

/// How many entries are read at once. A larger gap in the numbers is named as a whole.
const BATCH: usize = 1024;

pub struct Audit<'a> {
    pub store: &'a Store,
    pub scrutiny: &'a Scrutiny,
    /// Where an earlier report left the ledger.
    pub continues: Option<LedgerTip>,
}

impl Audit<'_> {
    /// Fails only if the archive cannot be read, which says nothing of its evidence.
    pub fn run(&self, runtime: &Runtime, host: &Host, progress: Progress) -> Result<Fleet, Failure> {
        let reader = Reader { store: self.store, runtime, temp_dir: &host.temp_dir };
        // A run reserves before it uploads, so in this order no bundle is newer than the ledger.
        let mut stored = BTreeSet::from_iter(reader.names(bundles::FOLDER)?.into_iter().filter(|it| !is_litter(it)));
        let (mut history, is_continued) = self.read_ledger(&reader)?;
        if stored.is_empty() && history.tip.is_none() && history.faults.is_empty() {
            let address = &self.store.address;
            return Err(failure(format!("{address} holds no ledger and no bundle; check the address")));
        }
        let mut fleet = self.scrutiny.new_fleet();
        fleet.failed = std::mem::take(&mut history.faults);
        let (mut present, mut open) = (Vec::new(), Vec::new());
        for booked in &history.booked {
            let has_bundle = stored.remove(&booked.run);
            if !history.is_in_period(booked.at) {
                fleet.outside_period += u64::from(has_bundle);
                continue;
            }
            fleet.failed.extend(join::gap(booked, has_bundle).map(|cause| omitted(&booked.run, cause)));
            if booked.settled.is_none() && booked.released.is_none() {
                open.push(omitted(
                    &booked.run,
                    format!("entry {} holds {} tokens", booked.number, booked.grant.tokens),
                ));
            }
            present.extend(has_bundle.then_some(booked));
        }
        let unbooked = "has no reservation: it went round the ledger, or its entry was deleted";
        fleet.failed.extend(stored.iter().map(|run| omitted(run, unbooked)));
        fleet.ledger = Some(LedgerSummary {
            archive: self.store.address.to_string(),
            entries: history.tip.as_ref().map_or(0, |tip| tip.entry.number),
            tip: history.tip.as_ref().map(|tip| tip.digest.clone()).unwrap_or_default(),
            continues: self.continues.as_ref().filter(|_| is_continued).map(|earlier| earlier.entries),
            allowances: history.allowance_use(),
            open,
            acts: std::mem::take(&mut history.acts),
        });
        history.places = Default::default();

        let outage = OnceLock::new();
        let read = |booked: &&Booked| {
            // Once the store has failed, the rest is not worth waiting for.
            let bundle = outage.get().cloned().map_or_else(|| reader.bundle(&booked.run), Err);
            let bundle = bundle.map_err(|failure| outage.get_or_init(|| failure).clone())??;
            let joins = |report: &_, journal: &_| join::check(booked, &bundle.dir, report, journal);
            self.scrutiny.read(&bundle.dir, joins).map(|reading| reading.with_last_run_on(booked.at.date_naive()))
        };
        let fleet = fleet::gather(fleet, &present, |booked| place(&booked.run), reader.threads(), read, progress);
        outage.into_inner().map_or(Ok(fleet), Err)
    }

    /// Also says whether the ledger holds the earlier report's tip.
    fn read_ledger(&self, reader: &Reader<'_>) -> Result<(History<'_>, bool), Failure> {
        let (mut history, mut numbers, mut is_continued) = (History::new(self.scrutiny), Vec::<u64>::new(), false);
        for listed in
            BTreeSet::from_iter(reader.names(ledger::FOLDER)?.iter().filter_map(|name| ledger::entry_number(name)))
        {
            let next = numbers.last().map_or(1, |last| last + 1);
            if listed - next > BATCH as u64 {
                history.fault(next, format!("is missing, and so is every entry up to {}", listed - 1));
                numbers.push(listed);
            } else {
                // A listing may pass over an entry that is written meanwhile, so each is asked for.
                numbers.extend(next..=listed);
            }
        }
        for batch in numbers.chunks(BATCH) {
            for (number, link) in batch.iter().zip(read_entries(reader, batch)?) {
                let Some(link) = link.map_err(|cause| history.fault(*number, cause)).ok() else { continue };
                is_continued |=
                    self.continues.as_ref().is_some_and(|it| it.entries == *number && it.tip == link.digest);
                history.follow(link);
            }
        }
        if let Some(earlier) = self.continues.as_ref().filter(|_| !is_continued) {
            history.fault(
                earlier.entries,
                "is not the entry at which the earlier report ended: the ledger was cut or rewritten",
            );
        }
        Ok((history, is_continued))
    }
}

/// In the order of `numbers`. Checking signatures is most of the work, so the threads share it.
fn read_entries(reader: &Reader<'_>, numbers: &[u64]) -> Result<Vec<Result<Link, String>>, Failure> {
    let read = |number: &u64| {
        Ok(reader.entry(*number)?.and_then(|bytes| Link::read(*number, &bytes).map_err(|problem| problem.to_string())))
    };
    thread::scope(|scope| {
        let shares = numbers.chunks(numbers.len().div_ceil(reader.threads()));
        let workers: Vec<_> = shares.map(|share| scope.spawn(|| share.iter().map(read).collect::<Vec<_>>())).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// What a file manager leaves in a folder that it shows.
fn is_litter(name: &str) -> bool {
    name == ".DS_Store" || name.starts_with("._")
}

fn place(run: &str) -> PathBuf {
    format!("{}/{run}", bundles::FOLDER).into()
}

fn omitted(run: &str, cause: impl ToString) -> Omitted {
    Omitted::new(&place(run), cause)
}
