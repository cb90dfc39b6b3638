//! Erases content from archived bundles. `evidence/` stays as it is, and the ledger names each run before it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use bstr::ByteSlice;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures_util::{StreamExt, stream};
use object_store::UpdateVersion;

use super::bundles::{FOLDER, erasure_mark};
use super::operator::refuse_stray_key;
use super::{Ledger, Store, failure};
use crate::erasure::{AddressSearch, Plan, Target};
use crate::evidence::event::Payload;
use crate::evidence::journal::JournalReader;
use crate::evidence::ledger::{Act, Erasure};
use crate::evidence::signing::SigningKey;
use crate::evidence::{ATTACHMENTS, EVIDENCE, JOURNAL_DIR, SIGNATURE};
use crate::outcome::Failure;
use crate::redact::MarkerKind;
use crate::text::MARKER_OPENING;

/// Keeps an entry at a few kilobytes, since the next job reads it.
const RUNS_IN_AN_ENTRY: usize = 100;
const RUNS_AT_ONCE: usize = 8;
/// So many faults mean that the store is down or refuses, and further requests are in vain.
const MAX_FAULTS: usize = 20;

pub enum Selection {
    /// With the runs that resumed them, whose bundles repeat their transcripts and changes.
    Runs(BTreeSet<String>),
    /// The runs that reserved before this time, and their lines in the transcripts of later runs.
    Before(DateTime<Utc>),
    Address {
        search: AddressSearch,
        /// The public key of the runs whose markers `search` knows.
        signer: Option<String>,
    },
}

/// What the ledger says of a run.
#[derive(Default)]
struct Listed {
    /// The time and the signer of its reservation.
    reserved: Option<(DateTime<Utc>, String)>,
    /// It has settled, or was released.
    has_ended: bool,
    is_released: bool,
    has_erasure: bool,
}

/// One run that has something to erase.
pub struct Affected<'a> {
    pub run: String,
    pub lines: usize,
    pub files: usize,
    target: Target<'a>,
    has_ended: bool,
}

/// What an erasure would do, and what it cannot reach.
#[derive(Default)]
pub struct Survey<'a> {
    pub affected: Vec<Affected<'a>>,
    /// Runs whose signed journal holds the address in the clear.
    pub in_journals: Vec<String>,
    /// Runs whose signed journal holds its marker.
    pub masked_in_journals: Vec<String>,
    /// By public key, how many runs hold addresses that were masked under it, and so cannot be told apart.
    pub masked_by_others: BTreeMap<String, usize>,
    /// Runs that have reserved, and whose bundle may yet arrive.
    pub awaited: Vec<String>,
    faults: Vec<String>,
    /// The keys that have reserved.
    signers: BTreeSet<String>,
}

/// What one bundle adds to the [`Survey`].
struct Finding<'a> {
    affected: Option<Affected<'a>>,
    in_journal: bool,
    masked_in_journal: bool,
    has_masked_addresses: bool,
    is_whole: bool,
}

impl<'a> Survey<'a> {
    /// Changes nothing. A damaged entry or bundle is a fault, and does not keep the others from being erased.
    pub async fn of(ledger: &Ledger, selection: &'a Selection) -> Result<Self, Failure> {
        let mut survey = Self::default();
        let runs = survey.list_runs(ledger).await?;
        let is_old = |listed: &Listed, limit| listed.reserved.as_ref().is_some_and(|(at, _)| at < limit);
        let chosen: BTreeSet<&str> = match selection {
            Selection::Runs(named) => named.iter().map(String::as_str).collect(),
            Selection::Before(limit) => {
                runs.iter().filter(|(_, it)| is_old(it, limit)).map(|(run, _)| &**run).collect()
            }
            Selection::Address { .. } => BTreeSet::new(),
        };
        if let Some(unknown) = chosen.iter().find(|run| !runs.contains_key(**run)) {
            return Err(failure(format!(
                "the archive {} has no run {unknown}, so nothing was changed; give the name of a folder under {FOLDER}/",
                ledger.store.address
            )));
        }
        let looks = runs.iter().map(|(run, listed)| {
            let (bundle, chosen) = (Bundle::new(&ledger.store, run, listed.has_ended), &chosen);
            async move { (run, listed, bundle.examine(selection, chosen, listed).await) }
        });
        let mut findings = stream::iter(looks).buffered(RUNS_AT_ONCE);
        while let Some((run, listed, finding)) = findings.next().await {
            match finding {
                Ok(finding) => survey.add(run, listed, finding, selection)?,
                Err(fault) => note_fault(&mut survey.faults, format!("run {run}: {}", fault.message))?,
            }
        }
        Ok(survey)
    }

    async fn list_runs(&mut self, ledger: &Ledger) -> Result<BTreeMap<String, Listed>, Failure> {
        let stored = ledger.store.names(FOLDER).await?.into_iter().filter(|name| !name.starts_with('.'));
        let mut runs: BTreeMap<_, _> = stored.map(|run| (run, Listed::default())).collect();
        let (mut entries, mut reserved) = (ledger.entries_from(1), BTreeMap::new());
        while let Some(link) = entries.next().await {
            let entry = match link {
                Ok(link) => link.entry,
                Err(fault) => {
                    note_fault(&mut self.faults, fault.message)?;
                    continue;
                }
            };
            let (closed, is_released) = match entry.act {
                Act::Reserve(its) => {
                    self.signers.insert(entry.signer.clone());
                    runs.entry(its.run.clone()).or_default().reserved.get_or_insert((entry.at, entry.signer));
                    reserved.insert(entry.number, its.run);
                    continue;
                }
                Act::Erase(its) => {
                    its.runs.into_iter().for_each(|run| runs.entry(run).or_default().has_erasure = true);
                    continue;
                }
                Act::Settle(its) => (its.reservation, false),
                Act::Release(its) => (its.reservation, true),
            };
            if let Some(listed) = reserved.get(&closed).and_then(|run| runs.get_mut(run)) {
                (listed.has_ended, listed.is_released) = (true, is_released);
            }
        }
        Ok(runs)
    }

    fn add(&mut self, run: &str, listed: &Listed, found: Finding<'a>, selection: &Selection) -> Result<(), Failure> {
        self.in_journals.extend(found.in_journal.then(|| run.to_owned()));
        self.masked_in_journals.extend(found.masked_in_journal.then(|| run.to_owned()));
        let Some((_, its_signer)) = &listed.reserved else {
            // An entry that named such a run would fail every later audit.
            let fault =
                format!("the ledger has no reservation of {FOLDER}/{run}: delete it with the store's own tools");
            return found.affected.map_or(Ok(()), |_| note_fault(&mut self.faults, fault));
        };
        self.affected.extend(found.affected);
        match selection {
            Selection::Address { signer, .. } if found.has_masked_addresses && signer.as_ref() != Some(its_signer) => {
                *self.masked_by_others.entry(its_signer.clone()).or_default() += 1;
            }
            Selection::Runs(named) if named.contains(run) && !found.is_whole && !listed.has_ended => {
                let advice = "wait for its end, or free it with `counterfoil allowances --release` if it was killed";
                return note_fault(&mut self.faults, format!("run {run} may still upload its content: {advice}"));
            }
            _ => {}
        }
        self.awaited.extend((!found.is_whole && !listed.is_released && !listed.has_erasure).then(|| run.to_owned()));
        Ok(())
    }

    /// Calls `erased` with each run that is done, and the number of the entry that names it.
    pub async fn carry_out(
        &mut self,
        ledger: &mut Ledger,
        (by, reason): (&str, &str),
        key: &SigningKey,
        mut erased: impl FnMut(&Affected<'_>, u64),
    ) -> Result<(), Failure> {
        refuse_stray_key(key, |ours| self.signers.contains(ours))?;
        let _lock = ledger.store.lock_for_erasure()?;
        for batch in self.affected.chunks(RUNS_IN_AN_ENTRY) {
            let runs = batch.iter().map(|affected| affected.run.clone()).collect();
            let partly = batch.iter().filter(|affected| !matches!(affected.target, Target::Everything));
            let in_part = partly.map(|affected| affected.run.clone()).collect();
            let record = Erasure { runs, in_part, by: by.to_owned(), reason: reason.to_owned() };
            let number = ledger.append(key, |_, _| Ok(Act::Erase(record.clone()))).await?.entry.number;
            let store = &ledger.store;
            let work = batch
                .iter()
                .map(|it| async move { (it, Bundle::new(store, &it.run, it.has_ended).erase(&it.target).await) });
            let mut results = stream::iter(work).buffered(RUNS_AT_ONCE);
            while let Some((affected, result)) = results.next().await {
                match result {
                    Ok(()) => erased(affected, number),
                    Err(fault) => note_fault(&mut self.faults, format!("run {}: {}", affected.run, fault.message))?,
                }
            }
        }
        Ok(())
    }

    pub fn check_complete(&self) -> Result<(), Failure> {
        if self.faults.is_empty() { Ok(()) } else { Err(incomplete(&self.faults)) }
    }
}

fn note_fault(faults: &mut Vec<String>, fault: String) -> Result<(), Failure> {
    faults.push(fault);
    if faults.len() < MAX_FAULTS { Ok(()) } else { Err(incomplete(faults)) }
}

fn incomplete(faults: &[String]) -> Failure {
    failure(format!("the erasure is incomplete; {}; repeat the command once that is over", faults.join("; ")))
}

/// One run's folder in the archive, which may be half uploaded or absent.
struct Bundle<'a> {
    store: &'a Store,
    run: &'a str,
    folder: String,
    has_ended: bool,
}

/// A file of a [`Bundle`].
enum Stored {
    /// With its version, if it was read.
    Object(String, Option<UpdateVersion>),
    Draft(PathBuf),
}

impl<'b> Bundle<'b> {
    fn new(store: &'b Store, run: &'b str, has_ended: bool) -> Self {
        Self { store, run, folder: format!("{FOLDER}/{run}"), has_ended }
    }

    async fn examine<'a>(
        &self,
        selection: &'a Selection,
        chosen: &BTreeSet<&str>,
        listed: &Listed,
    ) -> Result<Finding<'a>, Failure> {
        let (mut in_journal, mut masked_in_journal) = (false, false);
        let is_chosen = chosen.contains(self.run);
        let target = match selection {
            Selection::Address { search, .. } => {
                if let Some(name) = self.journal_name().await? {
                    let journal = self.read_journal(&name).await?;
                    (in_journal, masked_in_journal) = (search.is_readable_in(&journal), search.is_masked_in(&journal));
                }
                Some(Target::Address(search))
            }
            _ if is_chosen => Some(Target::Everything),
            Selection::Runs(_) => self.lines_repeated_from(chosen).await?.map(|_| Target::Everything),
            Selection::Before(_) => self.lines_repeated_from(chosen).await?.map(Target::Lines),
        };
        let (mut affected, mut has_masked_addresses) = (None, false);
        if let Some(target) = target {
            let marker = format!("{MARKER_OPENING}{}:", MarkerKind::Email.name());
            let plan = self.plan(&target, |bytes| has_masked_addresses |= bytes.contains_str(&marker)).await?;
            // A named run is put on record even if it has nothing here, so that `archive add` brings nothing later.
            let needs_record = is_chosen && matches!(selection, Selection::Runs(_)) && !listed.has_erasure;
            let (run, lines, files) = (self.run.to_owned(), plan.lines, plan.deleted().count());
            affected = (needs_record || !plan.is_empty()).then_some(Affected {
                run,
                lines,
                files,
                target,
                has_ended: self.has_ended,
            });
        }
        let is_whole = self.store.exists(&format!("{}/{EVIDENCE}/{SIGNATURE}", self.folder)).await?;
        Ok(Finding { affected, in_journal, masked_in_journal, has_masked_addresses, is_whole })
    }

    /// A journal is named after its session, which is named after its first run.
    async fn journal_name(&self) -> Result<Option<String>, Failure> {
        let names = self.store.names(&format!("{}/{EVIDENCE}/{JOURNAL_DIR}", self.folder)).await?;
        Ok(names.into_iter().find(|name| name.ends_with(".jsonl") && !name.starts_with('.')))
    }

    async fn read_journal(&self, name: &str) -> Result<Bytes, Failure> {
        Ok(self.store.read_with_version(&format!("{}/{EVIDENCE}/{JOURNAL_DIR}/{name}", self.folder)).await?.0)
    }

    /// The transcript's lines that are from one of `runs`. `None` unless this run resumed one of them.
    async fn lines_repeated_from(&self, runs: &BTreeSet<&str>) -> Result<Option<Vec<Range<usize>>>, Failure> {
        let is_resumed = |name: &String| !runs.is_empty() && name.strip_suffix(".jsonl") != Some(self.run);
        let Some(name) = self.journal_name().await?.filter(is_resumed) else { return Ok(None) };
        let (mut ranges, mut lines, mut is_within) = (Vec::new(), 0, false);
        for line in JournalReader::new(&*self.read_journal(&name).await?) {
            let line = line.map_err(|error| failure(format!("its journal's {error}, so name it with --run")))?;
            if let Payload::SessionStarted(started) = &line.event.payload {
                is_within = runs.contains(started.run.as_ref().unwrap_or(&line.event.session).as_str());
                ranges.extend(is_within.then_some(lines..lines));
            }
            lines += usize::from(line.content_sha256.is_some());
            if let Some(range) = ranges.last_mut().filter(|_| is_within) {
                range.end = lines;
            }
        }
        Ok((!ranges.is_empty()).then_some(ranges))
    }

    /// `seen` is shown each attachment that is read.
    async fn plan(&self, target: &Target<'_>, mut seen: impl FnMut(&[u8])) -> Result<Plan<Stored>, Failure> {
        let (mut plan, present) = (Plan::default(), self.store.names(&self.folder).await?);
        for attachment in ATTACHMENTS.iter().filter(|attachment| present.iter().any(|name| name == attachment.name)) {
            let name = format!("{}/{}", self.folder, attachment.name);
            let is_read = target.reads(attachment.erasure);
            let (bytes, version) =
                if is_read { Some(self.store.read_with_version(&name).await?) } else { None }.unzip();
            let bytes = bytes.unwrap_or_default();
            seen(&bytes);
            plan.add(Stored::Object(name, version), attachment.erasure, &bytes, target);
        }
        // A draft may be cut anywhere, so no search can clear it. A run that is still uploading needs its own.
        if self.has_ended || matches!(target, Target::Everything) {
            self.store.drafts(&self.folder)?.into_iter().for_each(|path| plan.delete(Stored::Draft(path)));
        }
        Ok(plan)
    }

    /// Reads the files again, since those of all runs would not fit in memory.
    async fn erase(&self, target: &Target<'_>) -> Result<(), Failure> {
        self.store.create(&erasure_mark(self.run), Bytes::new()).await?;
        let plan = self.plan(target, |_| {}).await?;
        for stored in plan.deleted() {
            match stored {
                Stored::Object(name, _) => self.store.delete(name).await?,
                Stored::Draft(path) => fs::remove_file(path)
                    .map_err(|cause| failure(format!("cannot delete {}: {cause}", path.display())))?,
            }
        }
        for (stored, bytes) in plan.transcripts {
            if let Stored::Object(name, Some(version)) = stored {
                self.store.replace(&name, version, bytes).await?;
            }
        }
        Ok(())
    }
}
