//! A folder archive with an allowance, and what its ledger and its audit must say.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::Value;
use tempfile::TempDir;

use super::journal::Journal;
use super::machine::BUNDLE;
use super::{Checked, Findings, Trial};
use crate::support::pick;

pub const AMPLE_ALLOWANCE: u64 = 50_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trouble {
    None,
    /// Nothing can be reserved.
    LedgerBlocked,
    /// From the first request on, so that nothing can be settled.
    LedgerBlockedLater,
    UploadBlocked,
    /// It has this many KiB.
    Full(u32),
}

#[derive(Debug, Clone, Copy)]
pub struct Terms {
    pub allowance: u64,
    pub trouble: Trouble,
}

impl Terms {
    pub fn draw(budget: u64, can_be_full: bool, rng: &mut Rng) -> Self {
        use Trouble::*;
        let full = Full(rng.u32(4..100));
        let full = if can_be_full { full } else { UploadBlocked };
        Self {
            allowance: pick(rng, &[budget / 2, budget * 3 / 2, AMPLE_ALLOWANCE, AMPLE_ALLOWANCE]),
            trouble: pick(rng, &[None, None, None, None, LedgerBlocked, LedgerBlockedLater, UploadBlocked, full, full]),
        }
    }
}

/// It lies outside the job's folder, so that it has a disk of its own.
pub struct Archive {
    pub folder: PathBuf,
    terms: Terms,
    _scratch: TempDir,
}

/// Permissions would not stop root, but a file in the folder's place does.
fn block(folder: &Path) {
    if folder.exists() {
        fs::rename(folder, folder.with_extension("aside")).unwrap();
    }
    fs::write(folder, "").unwrap();
}

impl Archive {
    pub fn new(terms: Terms) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().canonicalize().unwrap();
        match terms.trouble {
            Trouble::LedgerBlocked => block(&folder.join("ledger")),
            Trouble::UploadBlocked => block(&folder.join("runs")),
            _ => {}
        }
        Self { folder, terms, _scratch: scratch }
    }

    pub fn settings(&self) -> String {
        let (folder, tokens) = (self.folder.display(), self.terms.allowance);
        format!("[archive]\nurl = \"file://{folder}\"\n[[allowances]]\nname = \"all\"\ntokens = {tokens}")
    }

    /// What befalls it when the model gets its first request.
    pub fn later_trouble(&self) -> Option<impl FnOnce() + Send + use<>> {
        let ledger = self.folder.join("ledger");
        (self.terms.trouble == Trouble::LedgerBlockedLater).then_some(move || block(&ledger))
    }

    pub fn mend(&self) {
        for folder in ["ledger", "runs"].map(|name| self.folder.join(name)).into_iter().filter(|path| path.is_file()) {
            fs::remove_file(&folder).unwrap();
            if folder.with_extension("aside").exists() {
                fs::rename(folder.with_extension("aside"), folder).unwrap();
            }
        }
    }

    fn entry_path(&self, number: usize) -> PathBuf {
        self.folder.join(format!("ledger/{number:012}.jsonl"))
    }

    fn ledger(&self) -> Ledger {
        let texts = (1..).map_while(|number| fs::read_to_string(self.entry_path(number)).ok());
        Ledger(texts.map(|text| serde_json::from_str(text.lines().next().unwrap()).unwrap()).collect())
    }

    pub fn holds(&self, trial @ Trial { plan, outcome, job, .. }: &Trial, journal: &Journal) -> Checked<Findings> {
        let ledger = self.ledger();
        self.charges_the_bill(trial, &ledger)?;
        let started = journal.of_type("SessionStarted").last();
        let entry = started.and_then(|started| started["payload"]["ledger"]["entry"].as_u64());
        let is_settled = entry.is_some_and(|entry| ledger.settlement(entry).is_some());
        let has_ended = journal.this_run().any(|event| event["type"] == "SessionEnded");
        if outcome.status.code().is_none() && !has_ended {
            require!(!is_settled, "a run that was killed at work is settled");
        }
        if outcome.status.success() {
            let archived = self.folder.join("runs").join(run_id(started.unwrap()));
            let verified = trial.cli(&["verify", archived.to_str().unwrap()]);
            require!(verified.code == 0, "exit 0, and the archive lacks the bundle: {verified:?}");
        }
        if ledger.0.is_empty() {
            require!(!self.audit_passes(trial, journal)?, "the audit passes without a ledger");
            return Ok(vec![("archive", "nothing reserved".to_owned())]);
        }
        let mut state = "audit passed";
        if !self.audit_passes(trial, journal)? {
            let is_hindered = self.terms.trouble != Trouble::None || plan.fault.stops_writes();
            let is_excused = is_hindered || outcome.status.code().is_none() || trial.is_resumed;
            require!(is_excused, "the audit fails, though the run could close its booking");
            state = "audit failed, grant held";
            if entry.is_some() && trial.cli(&["verify", BUNDLE]).code == 0 {
                let added = trial.cli(&["archive", "add", job.path(BUNDLE).to_str().unwrap()]);
                require!(added.code == 0, "a sound bundle cannot be added: {added:?}");
                self.charges_the_bill(trial, &self.ledger())?;
                state = if self.audit_passes(trial, journal)? { "audit passed after add" } else { state };
                require!(
                    state != "audit failed, grant held" || trial.is_resumed,
                    "the audit fails after `archive add`"
                );
            } else if is_settled {
                state = "audit failed, no bundle";
            }
        }
        Ok(vec![("archive", state.to_owned())])
    }

    fn charges_the_bill(&self, Trial { books, .. }: &Trial, ledger: &Ledger) -> Checked {
        let (billed, allowance) = (books.billed, self.terms.allowance);
        let (mut spent, mut held) = (0_u64, 0);
        for (number, reservation) in ledger.reservations() {
            match ledger.settlement(number) {
                Some(settlement) => spent = spent.saturating_add(tokens(&settlement["used"])),
                None => held += tokens(&reservation["grant"]),
            }
        }
        let standing = ledger.0.last().and_then(|entry| entry["standing"].as_object()?.values().next());
        let stated = standing.map_or((0, 0), |account| {
            let grants = account["held"].as_object().into_iter().flat_map(|held| held.values());
            (tokens(&account["spent"]), grants.map(tokens).sum())
        });
        require!(stated == (spent, held), "the standing is {stated:?}, with {spent} spent and {held} held");
        if !books.broke_terms() {
            require!(spent.saturating_add(held) >= billed, "{billed} were billed, {spent} charged and {held} held");
            require!(billed <= allowance, "the server billed {billed} tokens of an allowance of {allowance}");
        }
        Ok(())
    }

    /// An audit that passes must have every run, and must fail once a part of one is taken away.
    fn audit_passes(&self, trial: &Trial, journal: &Journal) -> Checked<bool> {
        let audit = || {
            let _ = fs::remove_dir_all(trial.job.path("../audit"));
            let run =
                trial.cli(&["export", "--from", &format!("file://{}", self.folder.display()), "--out", "../audit"]);
            require!([0, 1, 6].contains(&run.code), "the audit crashed: {run:?}");
            Ok(run.code == 0)
        };
        if !audit()? {
            return Ok(false);
        }
        let (ledger, listed) = (self.ledger(), trial.job.read("../audit/evidence/runs.csv"));
        let reserved = ledger.reservations().map(|(_, reservation)| reservation["run"].as_str().unwrap());
        let spenders = journal.0.split_inclusive(|event| event["type"] == "ModelRequested").filter_map(|events| {
            let started = events.iter().rfind(|event| event["type"] == "SessionStarted")?;
            (events.last()?["type"] == "ModelRequested").then(|| run_id(started))
        });
        let runs: Vec<_> = reserved.chain(spenders).collect();
        for run in &runs {
            let is_there = listed.contains(run) && self.folder.join("runs").join(run).is_dir();
            require!(is_there, "the audit passes without run {run}");
        }
        let bundles = runs.iter().map(|run| self.folder.join("runs").join(run));
        let parts: Vec<_> = bundles.chain((1..=ledger.0.len()).map(|number| self.entry_path(number))).collect();
        let (part, aside) = (pick(&mut Rng::with_seed(trial.plan.seed), &parts), self.folder.join("taken"));
        fs::rename(&part, &aside).unwrap();
        require!(!audit()?, "the audit passes without {}", part.display());
        fs::rename(aside, part).unwrap();
        Ok(true)
    }
}

struct Ledger(Vec<Value>);

impl Ledger {
    fn reservations(&self) -> impl Iterator<Item = (u64, &Value)> {
        self.0.iter().filter_map(|entry| Some((entry["number"].as_u64()?, entry["act"].get("reserve")?)))
    }

    fn settlement(&self, reservation: u64) -> Option<&Value> {
        self.0.iter().filter_map(|entry| entry["act"].get("settle")).find(|it| it["reservation"] == reservation)
    }
}

fn tokens(amounts: &Value) -> u64 {
    amounts["tokens"].as_u64().unwrap()
}

/// A session's first run has the session's id.
fn run_id(started: &Value) -> &str {
    started["payload"]["run"].as_str().or(started["session"].as_str()).unwrap()
}
