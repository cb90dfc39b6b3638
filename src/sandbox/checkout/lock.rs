//! Keeps runs in one checkout apart, and finishes what a killed one left undone.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::undo::UndoTime;
use super::{HoldingFolder, UndoRecord, holding};
use crate::sandbox::folder::PrivateFolder;
use crate::sandbox::grants::project_top;
use crate::tree;

const POLL: Duration = Duration::from_millis(20);
/// The supervisor of a killed run needs a moment to put things back, which is not worth a notice.
const QUIET_POLLS: u32 = 50;

/// A lock on the checkout's top folder. Runs that only read share it, and so do runs in the folders below it.
#[derive(Clone)]
pub struct CheckoutLock(Arc<LockState>);

struct LockState {
    top: PathBuf,
    data_dir: PathBuf,
    search_path: OsString,
    folder: File,
    /// The folders above, the highest first.
    above: Vec<(PathBuf, File)>,
    is_exclusive: AtomicBool,
}

impl CheckoutLock {
    /// Opens the checkout's top folder, and does not lock it yet.
    pub fn at(
        workspace: &Path,
        home: Option<&Path>,
        data_dir: &Path,
        search_path: OsString,
    ) -> io::Result<CheckoutLock> {
        let workspace = workspace.canonicalize()?;
        // A kill may have come between moving `.git` and placing its stand-in.
        let is_top =
            |folder: &&Path| tree::is_there(&folder.join(".git")) || HoldingFolder::find(folder, data_dir).is_some();
        let top = project_top(&workspace, workspace.ancestors().find(is_top), home.map(tree::resolve).as_deref());
        let mut above: Vec<_> =
            top.ancestors().skip(1).filter_map(|folder| Some((folder.to_owned(), File::open(folder).ok()?))).collect();
        above.reverse();
        let (folder, data_dir) = (File::open(&top).or_else(|_| File::open(&workspace))?, data_dir.to_owned());
        Ok(CheckoutLock(Arc::new(LockState {
            top,
            data_dir,
            search_path,
            folder,
            above,
            is_exclusive: AtomicBool::new(false),
        })))
    }

    /// Waits until no other run is changing the checkout, and puts back what a killed one had moved.
    pub async fn share(&self, patience: Duration, tell: &dyn Fn(&str)) -> io::Result<()> {
        let busy = |_| {
            io::Error::other("another run is still running in this checkout; wait for its end, or use another checkout")
        };
        loop {
            tokio::time::timeout(patience, self.wait(File::try_lock_shared, tell)).await.map_err(busy)?;
            if HoldingFolder::find(&self.0.top, &self.0.data_dir).is_none() && !tree::is_there(&self.private_link()) {
                return Ok(());
            }
            self.make_exclusive(tell).await?;
            self.0.is_exclusive.store(false, Relaxed);
        }
    }

    /// Waits until no other run is in the checkout, and puts back what a killed one had moved.
    pub async fn make_exclusive(&self, tell: &dyn Fn(&str)) -> io::Result<()> {
        if self.is_exclusive() {
            return Ok(());
        }
        // The shared lock goes first. Two runs that both kept theirs would wait for each other for ever.
        let _ = self.0.folder.unlock();
        self.wait(File::try_lock, tell).await;
        let lock = self.clone();
        spawn_blocking(move || lock.recover()).await??.iter().for_each(|notice| tell(notice));
        self.0.is_exclusive.store(true, Relaxed);
        Ok(())
    }

    pub fn is_exclusive(&self) -> bool {
        self.0.is_exclusive.load(Relaxed)
    }

    /// Where a run that is alone in the checkout leaves a link to its private folder.
    pub fn private_link(&self) -> PathBuf {
        self.private_link_of(&self.0.top)
    }

    fn private_link_of(&self, top: &Path) -> PathBuf {
        self.0.data_dir.join(holding::name_for(top)).with_added_extension("private")
    }

    /// Whether a run could be the one that locks `folder`. Other programs lock folders too, as `flock /builds make`
    /// does, and must not hold a run up.
    fn may_have_run(&self, folder: &Path) -> bool {
        let has_holding = || HoldingFolder::find(folder, &self.0.data_dir).is_some();
        tree::is_there(&folder.join(".git")) || tree::is_there(&self.private_link_of(folder)) || has_holding()
    }

    /// The lock lasts while any copy of this is open, so that a supervisor can finish for a killed run.
    pub fn descriptor(&self) -> io::Result<File> {
        self.0.folder.try_clone()
    }

    /// Where the file system has no locks, runs are not kept apart.
    async fn wait(&self, try_lock: fn(&File) -> Result<(), TryLockError>, tell: &dyn Fn(&str)) {
        for poll in 0.. {
            let is_free = |tried| !matches!(tried, Err(TryLockError::WouldBlock));
            if self.0.above.iter().all(|(path, folder)| is_free(folder.try_lock_shared()) || !self.may_have_run(path))
                && is_free(try_lock(&self.0.folder))
            {
                return;
            }
            if poll == QUIET_POLLS {
                tell(&format!("waiting for another run in {} to end", self.0.top.display()));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn recover(&self) -> io::Result<Vec<String>> {
        let mut notices = self.recover_holding()?;
        let private = std::fs::read_link(self.private_link()).ok().filter(|private| PrivateFolder::is_genuine(private));
        let record = private.and_then(|private| UndoRecord::read(&private).ok()?);
        let lacks_holding =
            |record: &UndoRecord| record.holding.as_ref().is_none_or(|holding| !tree::is_there(&holding.path));
        if let Some(record) = record.filter(|record| record.top == self.0.top && lacks_holding(record)) {
            let failed = |error| {
                let (run, private) = (&record.run, record.private.display());
                io::Error::other(format!(
                    "cannot finish for the killed run {run} ({error}); take what you need from {private}, and remove it"
                ))
            };
            notices.extend(self.finish(&record, "had left undone is finished").map_err(failed)?);
        }
        tree::remove(&self.private_link()).map(|()| notices)
    }

    fn finish(&self, record: &UndoRecord, outcome: &str) -> io::Result<Vec<String>> {
        let notices = if record.is_superseded() {
            let (run, place) = (&record.run, record.abandon()?);
            vec![format!("what the killed run {run} held of an earlier checkout here is kept in {}", place.display())]
        } else {
            let notices = record.undo(&self.0.search_path, UndoTime::AfterKill)?;
            [vec![format!("what the killed run {} {outcome}", record.run)], notices].concat()
        };
        let _ = tree::remove(&record.private);
        Ok(notices)
    }

    fn recover_holding(&self) -> io::Result<Vec<String>> {
        let LockState { top, data_dir, .. } = &*self.0;
        let Some(holding) = HoldingFolder::find(top, data_dir) else { return Ok(Vec::new()) };
        let failed = |error: io::Error| {
            let files = holding.files();
            let advice =
                format!("move what {} holds back to {}, and remove its folder", files.display(), top.display());
            io::Error::other(format!("cannot put back what a killed run had moved ({error}); {advice}"))
        };
        holding.open().map_err(failed)?;
        let Some(record) = UndoRecord::read(&holding.path).map_err(failed)? else {
            // Without a record nothing was moved yet, or all is back.
            return tree::remove(&holding.path).map(|()| Vec::new()).map_err(failed);
        };
        self.finish(&record.into_trusted(&holding, top, data_dir), "had moved out of the checkout is back")
            .map_err(failed)
    }
}
