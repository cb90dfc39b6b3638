//! Delivers a bundle whose run could not upload it, or could not settle.

use std::collections::BTreeMap;
use std::mem;
use std::path::Path;

use bstr::ByteSlice;
use futures_util::TryStreamExt;

use super::operator::refuse_stray_key;
use super::{Ledger, booking, bundles, failure};
use crate::evidence::event::{LedgerPlace, SessionStarted};
use crate::evidence::journal::{ERASED_LINE, TRANSCRIPT};
use crate::evidence::ledger::{Act, Erasure, Reservation, Settlement};
use crate::evidence::signing::{PublicKey, SigningKey};
use crate::evidence::{self, BundleFiles, Report, Unverified};
use crate::outcome::Failure;

/// How often the settlement may lose its place in the ledger to other writers.
const ATTEMPTS: usize = 100;
const MAX_FILES: usize = 2000;

/// A bundle of which every check holds.
pub struct Delivery {
    report: Report,
    journal: Vec<u8>,
    files: BundleFiles,
}

pub struct Delivered {
    pub run: String,
    /// The number of the entry.
    pub settlement: u64,
    pub was_settled: bool,
    pub is_sensitive: bool,
    /// The erasure that kept content out, by the number of its entry.
    pub withheld_by: Option<u64>,
}

/// What the ledger holds on a run, as far as it has been read.
#[derive(Default)]
struct Record {
    read_to: u64,
    settled: Option<(u64, Settlement)>,
    /// The first erasure that names the run, or one that it resumed.
    erasure: Option<u64>,
    is_named_in_erasure: bool,
}

impl Delivery {
    pub fn read(dir: &Path, keys: &[PublicKey]) -> Result<Self, Unverified> {
        let before = evidence::read_files(dir);
        let (report, journal) = evidence::checked(dir, keys)?;
        let files = before.map_err(Unverified::Broken)?;
        if evidence::read_files(dir).as_ref() != Ok(&files) {
            return Err(Unverified::Broken("the bundle changed while it was read".to_owned()));
        }
        Ok(Self { report, journal, files })
    }

    /// It may be repeated.
    pub async fn deliver(mut self, ledger: &mut Ledger, key: &SigningKey) -> Result<Delivered, Failure> {
        let (number, reservation) = self.reservation(ledger).await?;
        let run = reservation.run.clone();
        let first = self.report.runs().filter_map(|run| Some(run.ledger.as_ref()?.entry)).min().unwrap_or(number);
        let mut record = Record { read_to: first, ..Record::default() };
        record.catch_up(ledger, number, &self.report).await?;
        if let Some((entry, _)) = record.settled.as_ref().filter(|(_, its)| its.head != self.report.chain.head) {
            return Err(failure(format!("entry {entry} settled run {run} with another journal; give that bundle")));
        }

        let (is_sensitive, offered) = (self.report.exceptions.sensitive, bundles::attachment_sizes(&self.files));
        let stored = stored_sizes(ledger, &run).await?;
        let expected = record.settled.as_ref().map(|(_, settlement)| settlement.attachments.clone());
        let is_lacking = |name: &String| !stored.contains_key(name);
        let would_be_uploaded = expected.as_ref().unwrap_or(&offered).keys().any(is_lacking) && !is_sensitive;
        let withheld_by = record.erasure.filter(|_| would_be_uploaded);
        let to_record = withheld_by.filter(|_| !record.is_named_in_erasure);
        if to_record.is_some() || record.settled.is_none() {
            refuse_stray_key(key, |ours| self.report.run.iter().any(|run| run.signer.public_key == ours))?;
        }
        if let Some(entry) = to_record {
            let reason = format!("It repeats the content of a run that entry {entry} erased.");
            let erasure = Erasure {
                runs: vec![run.clone()],
                in_part: Vec::new(),
                by: "counterfoil archive add".to_owned(),
                reason,
            };
            ledger.append(key, |_, _| Ok(Act::Erase(erasure.clone()))).await?;
            record.is_named_in_erasure = true;
        }
        let mut files = mem::take(&mut self.files);
        files.retain(|name, bytes| {
            let Some(size) = offered.get(name) else { return true };
            // This copy may have lost lines since the run uploaded its own.
            let is_poorer = name == TRANSCRIPT && !is_lacking(name) && bytes.contains_str(ERASED_LINE);
            let is_as_settled = expected.as_ref().is_none_or(|expected| expected.get(name) == Some(size));
            !is_sensitive && record.erasure.is_none() && is_as_settled && !is_poorer
        });
        bundles::upload(&ledger.store, &run, files).await?;
        bundles::remove_drafts(&ledger.store, &run)?;

        let attachments = stored_sizes(ledger, &run).await?;
        let missing = expected.iter().flatten().find(|(name, size)| attachments.get(*name) != Some(size));
        if let Some((name, _)) = missing.filter(|_| !record.is_named_in_erasure) {
            return Err(failure(format!(
                "the evidence of run {run} is archived, but not its {name} as the ledger lists it: add a copy of the \
                 bundle that has it, or record the loss with `counterfoil archive erase --run {run}`"
            )));
        }
        let settlement = booking::settlement(number, &reservation, &self.files, self.journal.as_slice())?;
        let was_settled = record.settled.is_some();
        let settlement = record.settle(ledger, Settlement { attachments, ..settlement }, &self.report, key).await?;
        Ok(Delivered { run, settlement, was_settled, is_sensitive, withheld_by })
    }

    /// The reservation that the bundle names, with its number, if this ledger holds that very entry.
    async fn reservation(&self, ledger: &Ledger) -> Result<(u64, Reservation), Failure> {
        let Some(started @ SessionStarted { ledger: Some(LedgerPlace { archive, entry, digest, .. }), .. }) =
            &self.report.run
        else {
            return Err(failure("this run made no reservation, so no archive can account for it; keep it elsewhere"));
        };
        let run = run_id(started, &self.report);
        let other = || {
            failure(format!(
                "run {run} reserved as entry {entry} of {archive}, and the ledger in {} does not hold that \
                 reservation; check [archive], or tell its owner",
                ledger.store.address
            ))
        };
        if !(1..=ledger.length()).contains(entry) {
            return Err(other());
        }
        let link = ledger.entry(*entry).await?;
        let is_its_own = link.digest == *digest && link.entry.signer == started.signer.public_key;
        match link.entry.act {
            Act::Reserve(reservation) if is_its_own && reservation.run == run => Ok((*entry, reservation)),
            _ => Err(other()),
        }
    }
}

fn run_id<'a>(started: &'a SessionStarted, report: &'a Report) -> &'a str {
    started.run.as_ref().unwrap_or(&report.chain.session)
}

/// Of the files beside `evidence/`.
async fn stored_sizes(ledger: &Ledger, run: &str) -> Result<BTreeMap<String, u64>, Failure> {
    let files = ledger.store.files_below(&format!("{}/{run}", bundles::FOLDER), MAX_FILES).await?;
    Ok(files.into_iter().filter(|(name, _)| evidence::ATTACHMENTS.iter().any(|known| known.name == name)).collect())
}

impl Record {
    async fn catch_up(&mut self, ledger: &Ledger, reservation: u64, report: &Report) -> Result<(), Failure> {
        let mut entries = ledger.entries_from(self.read_to + 1);
        while let Some(link) = entries.try_next().await? {
            self.read_to = link.entry.number;
            match link.entry.act {
                Act::Settle(its) if its.reservation == reservation => self.settled = Some((self.read_to, its)),
                Act::Erase(its) => {
                    let names = |started| its.runs.iter().any(|run| run == run_id(started, report));
                    self.erasure = self.erasure.or(report.runs().any(names).then_some(self.read_to));
                    self.is_named_in_erasure |= report.run.iter().any(names);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives the number of the run's settlement. A second one would charge it twice, so every entry before is read.
    async fn settle(
        &mut self,
        ledger: &mut Ledger,
        settlement: Settlement,
        report: &Report,
        key: &SigningKey,
    ) -> Result<u64, Failure> {
        let busy = || failure("the ledger stayed too busy to settle the run; try again");
        for _ in 0..ATTEMPTS {
            self.catch_up(ledger, settlement.reservation, report).await?;
            if let Some((number, _)) = self.settled {
                return Ok(number);
            }
            let mut calls = 0;
            let unless_overtaken = |_: &_, _| {
                calls += 1;
                if calls == 1 { Ok(Act::Settle(settlement.clone())) } else { Err(busy()) }
            };
            let appended = ledger.append(key, unless_overtaken).await;
            if calls == 1 {
                return appended.map(|link| link.entry.number);
            }
        }
        Err(busy())
    }
}
