//! The list of what a run has done to the checkout. A later release may have to read it, so its stored names stay.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{Backup, HoldingFolder};
use crate::git::{self, Commits, NestedRepositories, StandIn};
use crate::sandbox::folder::PrivateFolder;
use crate::{secrets, tree};

pub(super) const FILE: &str = "record.json";
/// The supervisor shows every second that it lives.
pub(super) const HEARTBEAT_SLACK_SECONDS: i64 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredPath(#[serde(with = "crate::stored_path")] pub PathBuf);

/// What a run leaves at the path of something that it has moved.
#[derive(Clone, Serialize, Deserialize)]
pub enum Placeholder {
    Nothing,
    Link(StoredPath),
    /// A `.git` file that names a git folder.
    Pointer(StoredPath),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Moved {
    /// The path from the top of the checkout.
    #[serde(with = "crate::stored_path")]
    pub name: PathBuf,
    #[serde(rename = "stands_in")]
    pub placeholder: Placeholder,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UndoRecord {
    pub run: String,
    #[serde(with = "crate::stored_path")]
    pub top: PathBuf,
    /// The run's private folder.
    #[serde(with = "crate::stored_path")]
    pub private: PathBuf,
    /// Where files are kept that were in the way of a repair.
    #[serde(rename = "aside", with = "crate::stored_path")]
    pub displaced_folder: PathBuf,
    /// When the view was planned. A checkout that was made later is not the one that this record describes.
    pub begun: Option<SystemTime>,
    /// A link to the private folder, by which the next run finds a record that has no holding folder.
    #[serde(rename = "signpost")]
    pub private_link: Option<StoredPath>,
    #[serde(rename = "vault")]
    pub holding: Option<HoldingFolder>,
    pub moved: Vec<Moved>,
    pub protected: Vec<Backup>,
    /// A copy of the whole workspace, if all that commands write there is to be undone.
    pub scratch: Option<Backup>,
    /// The empty folders that were made to mount on.
    pub mount_points: Vec<StoredPath>,
    pub repositories: Vec<StandIn>,
    /// Whether commands can write the scratch git folders. If not, any change there is the user's.
    pub commands_write_git: bool,
    /// What becomes of new commits. Without this they go with the scratch git folders.
    pub commits: Option<Commits>,
    /// This is set if the repositories that commands make outlast the run.
    pub nested: Option<NestedRepositories>,
    /// The holding folder has something that must not go back and may be the user's, so it is displaced and not
    /// deleted.
    #[serde(skip)]
    pub keeps_holding: bool,
}

impl Placeholder {
    pub fn place(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Link(target) => std::os::unix::fs::symlink(&target.0, path),
            Self::Pointer(target) => File::create_new(path)?.write_all(&pointer_to(&target.0)),
        }
    }

    pub fn is_at(&self, path: &Path) -> bool {
        match (self, path.symlink_metadata()) {
            (Self::Nothing, found) => found.is_err(),
            (Self::Link(target), _) => fs::read_link(path).is_ok_and(|now| now == target.0),
            (Self::Pointer(target), Ok(found)) => {
                let text = pointer_to(&target.0);
                found.is_file() && found.len() == text.len() as u64 && fs::read(path).is_ok_and(|now| now == text)
            }
            (Self::Pointer(_), Err(_)) => false,
        }
    }
}

fn pointer_to(folder: &Path) -> Vec<u8> {
    [b"gitdir: ", folder.as_os_str().as_encoded_bytes(), b"\n"].concat()
}

impl UndoRecord {
    /// Reads the record that was saved in a private folder or a holding folder.
    pub fn read(folder: &Path) -> io::Result<Option<UndoRecord>> {
        match fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }

    /// An earlier run's agent could have forged a holding folder that lies in a repository. The private folder's copy
    /// of the record is then used instead. Without that copy, only the moves that touch no protected path are trusted.
    pub fn into_trusted(self, holding: &HoldingFolder, top: &Path, data_dir: &Path) -> UndoRecord {
        let found_here = |record| UndoRecord { holding: Some(holding.clone()), top: top.to_owned(), ..record };
        if !holding.path.starts_with(top) && git::top_of(&holding.path).is_none() {
            return found_here(self);
        }
        let confirmed =
            PrivateFolder::is_genuine(&self.private).then(|| UndoRecord::read(&self.private).ok()?).flatten();
        if let Some(record) = confirmed.filter(|record| record.top == top) {
            return found_here(record);
        }
        let is_safe = |moved: &Moved| {
            let is_below = moved.name.components().all(|part| matches!(part, Component::Normal(_)));
            let is_lost_git =
                moved.name.ends_with(".git") && !top.join(&moved.name).symlink_metadata().is_ok_and(|its| its.is_dir());
            is_below && (is_lost_git || !secrets::is_protected(&moved.name.to_string_lossy()))
        };
        let (safe, doubtful): (Vec<_>, Vec<_>) = self.moved.into_iter().partition(is_safe);
        let (run, private, displaced_folder) =
            ("(unknown)".to_owned(), holding.path.clone(), data_dir.join("displaced"));
        found_here(UndoRecord {
            run,
            private,
            displaced_folder,
            moved: safe,
            keeps_holding: !doubtful.is_empty(),
            ..UndoRecord::default()
        })
    }

    /// Saves a copy for the supervisor and, if anything is to be moved, another for the next run.
    pub fn save(&self) -> io::Result<()> {
        self.holding.iter().try_for_each(|holding| self.save_in(&holding.path))?;
        self.save_in(&self.private)?;
        match self.private_link.as_ref().filter(|link| !tree::is_there(&link.0)) {
            Some(link) => std::os::unix::fs::symlink(&self.private, &link.0).map_err(tree::about(&link.0)),
            None => Ok(()),
        }
    }

    pub fn save_in(&self, folder: &Path) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        if folder != self.private {
            draft.as_file().sync_data()?;
        }
        draft.persist(folder.join(FILE)).map(drop).map_err(Into::into)
    }

    /// Holds copies of the git folders in a holding folder that lies inside the checkout, where `git clean` can remove
    /// it.
    pub fn spares(&self) -> PathBuf {
        self.private.join("spares")
    }

    pub fn keep_spare(&self, path: &Path) -> io::Result<()> {
        let spare = self.spares().join(path.strip_prefix(&self.top).map_err(io::Error::other)?);
        // A submodule's folder has come with its parent's.
        if tree::is_there(&spare) {
            return Ok(());
        }
        fs::create_dir_all(spare.parent().unwrap_or(&spare))?;
        tree::copy(path, &spare, &|_| false)
    }

    pub fn is_in(folder: &Path) -> bool {
        tree::is_there(&folder.join(FILE))
    }

    /// Whether another checkout has taken this one's place since the run was killed, as in a reused build folder.
    pub fn is_superseded(&self) -> bool {
        let (entry, Some(begun)) = (self.top.join(".git"), self.begun) else { return false };
        let moved = self.moved.iter().find(|moved| moved.name == Path::new(".git"));
        if moved.is_some_and(|moved| moved.placeholder.is_at(&entry)) {
            return false;
        }
        // Up to the run's last sign of life, a command may have made the `.git` that is there.
        let is_guarded = moved.is_none() && self.repositories.iter().any(|stand_in| stand_in.top == self.top);
        let last_alive = self.last_alive().filter(|_| !is_guarded).unwrap_or(begun);
        tree::is_born_after(&self.top, begun) || (entry.is_dir() && tree::is_born_after(&entry, last_alive))
    }

    /// The latest time at which a command can have been alive, if the supervisor left a sign.
    pub(super) fn last_alive(&self) -> Option<SystemTime> {
        let (seconds, _) = self.protected.iter().find_map(Backup::last_heartbeat)?;
        Some(UNIX_EPOCH + Duration::from_secs((seconds + HEARTBEAT_SLACK_SECONDS).unsigned_abs()))
    }

    /// Shows that commands may still be running, so that a later change is not taken for theirs.
    #[cfg(target_os = "linux")]
    pub fn beat(&self) {
        self.protected.iter().chain(&self.scratch).take(1).for_each(Backup::beat);
    }
}
