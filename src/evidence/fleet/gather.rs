//! Checks journals on all cores, and keeps a short summary of each distinct run.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, mpsc};
use std::{fs, thread};

use super::run::CountedRun;
use super::sums::{CountedBundle, Fleet};
use super::{FleetError, Omitted, Period, find};
use crate::evidence::event::Payload;
use crate::evidence::journal::{Chain, ChainError, JOURNAL, JournalReader, StoredRun};
use crate::evidence::report::{Report, Tally};
use crate::evidence::signing::{PublicKey, SigningKey};
use crate::evidence::verify::{Demands, Unverified, checked, verify_fleet_report};

/// Called with the number of bundles that have been checked, and the number of all.
pub type Progress<'a> = &'a mut dyn FnMut(usize, usize);

enum Reading {
    Sound(Chain, Vec<CountedRun>),
    LeftOut(&'static str),
    /// With the first thing that this release does not know.
    NeedsNewer(String),
}

type ReadError = Box<dyn Error + Send + Sync>;

/// `own` is the key that signs the new report. Earlier fleet reports that it signed are recognised and left out.
pub fn bundles(
    roots: &[PathBuf],
    keys: &[PublicKey],
    own: &SigningKey,
    period: Period,
    progress: Progress,
) -> Result<Fleet, FleetError> {
    let found = find::below(roots)?;
    let reporters: Vec<_> = keys.iter().cloned().chain(own.public()).collect();
    let is_fleet_report =
        |dir: &Path| verify_fleet_report(dir, &reporters, &Demands::default()).is_some_and(|report| report.ok);
    let read = |dir: &PathBuf| match checked(dir, keys) {
        Ok((report, _)) if report.earlier_runs.is_empty() => {
            Ok(Reading::Sound(report.chain.clone(), CountedRun::of(report).into_iter().collect()))
        }
        Ok((_, lines)) => Ok(split(&lines)?),
        Err(Unverified::NeedsNewer(unfamiliar)) => Ok(Reading::NeedsNewer(unfamiliar)),
        Err(_) if is_fleet_report(dir) => Ok(Reading::LeftOut("an earlier fleet report")),
        Err(Unverified::Broken(problem)) => Err(problem.into()),
    };
    let mut fleet = Fleet::new(period, keys.iter().map(|key| key.line().to_owned()).collect(), own.signer());
    (fleet.failed, fleet.left_out) = (found.unreadable, found.unopened);
    Ok(gather(fleet, &Vec::from_iter(found.folders), PathBuf::as_path, read, progress))
}

pub fn sessions(stored: &[StoredRun], own: &SigningKey, period: Period, progress: Progress) -> Fleet {
    let read = |run: &StoredRun| {
        if run.is_running()? {
            return Ok(Reading::LeftOut("still running"));
        }
        let lines = if run.was_stopped_before_its_journal()? { Vec::new() } else { fs::read(run.dir.join(JOURNAL))? };
        // A kill may have torn the last line.
        Ok(match memchr::memrchr(b'\n', &lines) {
            Some(end) => split(&lines[..=end])?,
            None => Reading::LeftOut("stopped before its first event"),
        })
    };
    gather(Fleet::new(period, Vec::new(), own.signer()), stored, |run| &run.dir, read, progress)
}

/// Computes a separate report for each run of a journal.
fn split(lines: &[u8]) -> Result<Reading, ChainError> {
    let (mut reader, mut tally, mut reports) = (JournalReader::new(lines), Tally::default(), Vec::<Report>::new());
    while let Some(entry) = reader.next() {
        let event = match entry {
            Err(error) if error.needs_newer() => return Ok(Reading::NeedsNewer(format!("the journal's {error}"))),
            entry => entry?.event,
        };
        match event.payload {
            Payload::SessionStarted(_) => reports
                .push(std::mem::take(&mut tally).finish(Chain { events: event.seq, ..reader.progress().clone() })),
            // It answers a call of an earlier run, so it is set against that run's and not against this one's.
            Payload::ApprovalGranted(approval) => {
                if let Some(asked) = reports.iter_mut().find(|report| approval.request_seq < report.chain.events) {
                    asked.exceptions.awaiting_approval = asked.exceptions.awaiting_approval.saturating_sub(1);
                }
                continue;
            }
            _ => {}
        }
        tally.add(event);
    }
    reports.push(tally.finish(reader.progress().clone()));
    let mut spent = 0_u64;
    let count = |mut report: Report| {
        // The budget is the session's, so earlier runs count against it.
        spent = spent.saturating_add(report.tokens.totals.total);
        report.exceptions.tokens_over_budget = report.tokens.budget.map_or(0, |budget| spent.saturating_sub(budget));
        CountedRun::of(report)
    };
    Ok(Reading::Sound(reader.progress().clone(), reports.into_iter().filter_map(count).collect()))
}

fn gather<T: Sync>(
    mut fleet: Fleet,
    items: &[T],
    path: fn(&T) -> &Path,
    read: impl Fn(&T) -> Result<Reading, ReadError> + Sync,
    progress: Progress,
) -> Fleet {
    let queue = Mutex::new(items.iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let mut distinct = BTreeMap::<_, Box<CountedRun>>::new();
    thread::scope(|scope| {
        let (sender, readings) = mpsc::sync_channel(64);
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            let (sender, next, read) = (sender.clone(), &next, &read);
            scope.spawn(move || std::iter::from_fn(next).all(|item| sender.send((item, read(item))).is_ok()));
        }
        drop(sender);
        for (done, (item, reading)) in (1..).zip(readings) {
            match reading {
                Err(error) => fleet.failed.push(Omitted::new(path(item), error)),
                Ok(Reading::LeftOut(cause)) => fleet.left_out.push(Omitted::new(path(item), cause)),
                Ok(Reading::NeedsNewer(unfamiliar)) => {
                    fleet.needing_newer += 1;
                    fleet.left_out.push(Omitted::new(path(item), format!("needs a newer counterfoil: {unfamiliar}")));
                }
                Ok(Reading::Sound(chain, mut runs)) => {
                    runs.retain(|run| fleet.period.holds(run.day));
                    match CountedBundle::of(path(item).display().to_string(), chain, &runs) {
                        Some(bundle) => fleet.bundles.push(bundle),
                        None => fleet.outside_period += 1,
                    }
                    for run in runs {
                        if distinct.get(&run.id).is_none_or(|known| run.supersedes(known)) {
                            distinct.insert(run.id.clone(), Box::new(run));
                        }
                    }
                }
            }
            progress(done, items.len());
        }
    });
    // In a fixed order, so that the threads' timing changes no figure.
    distinct.into_values().for_each(|run| fleet.add(*run));
    fleet.bundles.sort_by(|one, other| one.path.cmp(&other.path));
    for list in [&mut fleet.failed, &mut fleet.left_out] {
        list.sort();
        list.dedup();
    }
    fleet
}
