//! Checks journals on all cores, and keeps a short summary of each distinct run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, mpsc};
use std::{fs, thread};

use super::reading::{ReadError, Reading, split};
use super::run::CountedRun;
use super::sums::{CountedBundle, Fleet};
use super::{FleetError, Omitted, Scrutiny, find};
use crate::evidence::journal::{JOURNAL, StoredRun};
use crate::evidence::signing::PublicKey;
use crate::evidence::verify::{Demands, verify_fleet_report};

/// Called with the number of bundles that have been checked, and the number of all.
pub type Progress<'a> = &'a mut dyn FnMut(usize, usize);

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Earlier fleet reports that the exporter or a trusted key signed are recognised and left out.
pub fn bundles(roots: &[PathBuf], scrutiny: &Scrutiny, progress: Progress) -> Result<Fleet, FleetError> {
    let found = find::below(roots)?;
    let reporters: Vec<_> =
        scrutiny.keys.iter().cloned().chain(PublicKey::parse(&scrutiny.exporter.public_key)).collect();
    let is_fleet_report =
        |dir: &Path| verify_fleet_report(dir, &reporters, &Demands::default()).is_some_and(|report| report.ok);
    let read = |dir: &PathBuf| match scrutiny.read(dir, |_, _| Ok(())) {
        Err(_) if is_fleet_report(dir) => Ok(Reading::LeftOut("an earlier fleet report")),
        reading => reading,
    };
    let mut fleet = scrutiny.new_fleet();
    (fleet.failed, fleet.left_out) = (found.unreadable, found.unopened);
    Ok(gather(fleet, &Vec::from_iter(found.folders), PathBuf::clone, cores(), read, progress))
}

pub fn sessions(stored: &[StoredRun], scrutiny: &Scrutiny, progress: Progress) -> Fleet {
    let read = |run: &StoredRun| {
        if run.is_running()? {
            return Ok(Reading::LeftOut("still running"));
        }
        let lines = if run.was_stopped_before_its_journal()? { Vec::new() } else { fs::read(run.dir.join(JOURNAL))? };
        // A kill may have torn the last line.
        Ok(match memchr::memrchr(b'\n', &lines) {
            Some(end) => split(&lines[..=end], |report| scrutiny.count(report, None))?,
            None => Reading::LeftOut("stopped before its first event"),
        })
    };
    gather(scrutiny.new_fleet(), stored, |run| run.dir.clone(), cores(), read, progress)
}

pub fn gather<T: Sync>(
    mut fleet: Fleet,
    items: &[T],
    path: fn(&T) -> PathBuf,
    threads: usize,
    read: impl Fn(&T) -> Result<Reading, ReadError> + Sync,
    progress: Progress,
) -> Fleet {
    let queue = Mutex::new(items.iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let mut distinct = BTreeMap::<_, Box<CountedRun>>::new();
    thread::scope(|scope| {
        let (sender, readings) = mpsc::sync_channel(64);
        for _ in 0..threads {
            let (sender, next, read) = (sender.clone(), &next, &read);
            scope.spawn(move || std::iter::from_fn(next).all(|item| sender.send((item, read(item))).is_ok()));
        }
        drop(sender);
        for (done, (item, reading)) in (1..).zip(readings) {
            match reading {
                Err(error) => fleet.failed.push(Omitted::new(&path(item), error)),
                Ok(Reading::LeftOut(cause)) => fleet.left_out.push(Omitted::new(&path(item), cause)),
                Ok(Reading::NeedsNewer(unfamiliar)) => {
                    fleet.needing_newer += 1;
                    fleet.left_out.push(Omitted::new(&path(item), format!("needs a newer counterfoil: {unfamiliar}")));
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
