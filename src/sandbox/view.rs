//! The view: what commands see of the checkout. It is made once, at the first command, and undone when the run ends.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::access_plan::{Mechanism, Visibility};
use super::checkout::{Backup, FileTime, HoldingFolder, Moved, Placeholder, StoredPath, UndoRecord};
use super::grants::{Grants, SandboxContext};
use super::repositories::{GuardedGitPaths, Repositories};
use super::scan::CheckoutScan;
use super::{SandboxError, ignored};
use crate::config::WorkspaceAccess;
use crate::git::{Commits, NestedRepositories};
use crate::secrets::{HOLDING_PREFIX, PROTECTED_FOLDERS};
use crate::tree;

/// Claude Code keeps whole work trees here. They set no rule for this one, so only their `.git` is protected.
pub const OTHER_WORK_TREES: &str = ".claude/worktrees";

pub struct View {
    pub grants: Grants,
    pub scan: CheckoutScan,
    pub record: UndoRecord,
    /// What no command may rename or remove, in a folder that it can otherwise write.
    pub pinned: Vec<PathBuf>,
    /// The holding folder's `files`, which this handle reaches even when the holding folder is closed.
    pub moved_files: Option<File>,
    /// What commands have put where a hidden file was moved from.
    pub left_by_commands: Vec<(PathBuf, FileTime)>,
    /// Git's paths are found when a file tool or the first command needs them.
    pub git_paths: Option<GuardedGitPaths>,
}

impl View {
    /// Changes nothing yet.
    pub fn new(context: &SandboxContext, grants: Grants, scan: CheckoutScan) -> View {
        let rules = &context.confinement;
        let record = UndoRecord {
            run: rules.run.clone(),
            top: context.top.clone(),
            private: context.folder.path().to_owned(),
            displaced_folder: rules.displaced_folder.clone(),
            begun: Some(std::time::SystemTime::now()),
            commands_write_git: rules.access != WorkspaceAccess::Read,
            commits: match (rules.access, context.has_mounts()) {
                (WorkspaceAccess::Write, _) | (WorkspaceAccess::Read, false) => Some(Commits::InPlace),
                // Without mounts the user's commits cannot be told from the agent's, so none may be dropped.
                (WorkspaceAccess::Scratch, false) => Some(Commits::Apart),
                (_, true) => None,
            },
            ..UndoRecord::default()
        };
        View {
            grants,
            scan,
            record,
            pinned: Vec::new(),
            moved_files: None,
            left_by_commands: Vec::new(),
            git_paths: None,
        }
    }

    /// Changes the checkout and the plan so that commands see this view. If it fails halfway, the record still undoes
    /// it.
    pub fn open(&mut self, context: &SandboxContext, repositories: &Repositories) -> Result<(), SandboxError> {
        self.git_paths = Some(repositories.guarded.clone());
        self.scan.hidden.extend(repositories.guarded.with_logins.iter().cloned());
        let users = self.scan.git_entries.iter().filter(|entry| !repositories.build_clones.contains(entry));
        self.record.nested = (context.confinement.access == WorkspaceAccess::Write)
            .then(|| NestedRepositories::besides(users.chain(&self.grants.hidden)));
        self.grants.fill_home_and_caches(context, &self.scan.manifests)?;
        let hidden: Vec<_> = self.grants.hidden.iter().chain(&self.scan.hidden).cloned().collect();
        self.configure_git(context, repositories, &hidden)?;
        let mut protected = self.protected_paths(context, repositories);
        for path in hidden {
            protected.extend((!tree::is_there(&path)).then(|| path.clone()));
            self.hide(context, path)?;
        }
        for socket in self.scan.sockets.iter().filter(|_| context.has_mounts()) {
            self.grants.plan.hide(socket.clone());
        }
        repositories.stand_in(context, self)?;
        self.move_away(0)?;

        protected.sort();
        let others = context.workspace().join(OTHER_WORK_TREES);
        protected.dedup_by(|inner, outer| inner.starts_with(outer) && !inner.starts_with(&others));
        protected.iter().try_for_each(|path| self.protect(context, path))?;
        if context.confinement.access == WorkspaceAccess::Scratch && self.grants.plan.writes(context.workspace()) {
            let backup = Backup::take(
                context.workspace(),
                self.backups(context).join("workspace"),
                self.never_restored(context),
            );
            self.record.scratch = Some(backup?);
        }
        self.seal(context)
    }

    /// Hides files that have come since the view was made. No command may be alive.
    pub fn hide_arrivals(&mut self, context: &SandboxContext, arrivals: Vec<PathBuf>) -> Result<(), SandboxError> {
        self.record.holding.iter().try_for_each(HoldingFolder::open)?;
        let moved = self.record.moved.len();
        arrivals.iter().try_for_each(|path| self.hide(context, path.clone()))?;
        self.move_away(moved)?;
        self.scan.hidden.extend(arrivals);
        self.seal(context)
    }

    fn seal(&mut self, context: &SandboxContext) -> Result<(), SandboxError> {
        Repositories::skip_hidden_in_index(context, self)?;
        self.record.save()?;
        if let Some(holding) = &self.record.holding {
            self.moved_files = File::open(holding.files()).ok();
            holding.close()?;
        }
        Ok(())
    }

    /// Gives commands the user's settings without logins, and has their git pass the hidden files by.
    fn configure_git(
        &mut self,
        context: &SandboxContext,
        repositories: &Repositories,
        hidden: &[PathBuf],
    ) -> io::Result<()> {
        let Some((git, config)) = &repositories.outermost else { return Ok(()) };
        let hidden: Vec<_> = hidden.iter().map(PathBuf::as_path).collect();
        let mut patterns = ignored::own_patterns(context, git, config, &self.grants.plan, &hidden)?;
        let unmade = PROTECTED_FOLDERS.map(|name| context.workspace().join(name));
        let unmade = unmade.iter().map(PathBuf::as_path).filter(|path| context.has_mounts() && !tree::is_there(path));
        let inside = hidden.iter().copied().chain(unmade).filter_map(|path| path.strip_prefix(&context.top).ok());
        patterns.extend(ignored::patterns(inside.chain([Path::new(HOLDING_PREFIX)])));
        let folder = context.folder.part("settings")?;
        fs::write(folder.join("ignore"), patterns)?;
        let file = self.grants.private_home.as_ref().unwrap_or(&folder).join(".gitconfig");
        fs::write(&file, config.for_home(&folder.join("ignore")))?;
        if self.grants.private_home.is_none() {
            self.grants.environment.set("GIT_CONFIG_GLOBAL", file);
        }
        // The machine's settings are in that file too, and its own may include one that is closed.
        self.grants.environment.set("GIT_CONFIG_NOSYSTEM", "1");
        self.grants.plan.set(folder, Visibility::Read);
        Ok(())
    }

    fn protected_paths(&self, context: &SandboxContext, repositories: &Repositories) -> Vec<PathBuf> {
        let ours = PROTECTED_FOLDERS.iter().map(|name| context.workspace().join(name));
        let named = context.confinement.protected.iter().map(|path| context.workspace().join(path));
        // A repository that a command makes here, or a holding folder, would be taken for the real thing later.
        let unmade = [".git", HOLDING_PREFIX]
            .map(|name| context.workspace().join(name))
            .into_iter()
            .filter(|path| !tree::is_there(path));
        let all = ours.chain(named).chain(unmade).chain(repositories.guarded.protected.iter().cloned());
        let mut paths = Vec::new();
        for path in all {
            // A link is protected along with what it leads to.
            let links = path.ancestors().filter(|way| way.is_symlink());
            paths.extend(links.filter_map(|link| Some(tree::resolve(link.parent()?).join(link.file_name()?))));
            let inside = tree::children(&path)
                .filter(|child| !child.ends_with(OTHER_WORK_TREES))
                .flat_map(|child| tree::children(&child).chain([child]));
            paths.extend(inside.filter(|inner| inner.is_symlink()).map(|link| tree::resolve(&link)));
            paths.push(tree::resolve(&path));
        }
        paths.retain(|path| !context.workspace().starts_with(path));
        paths
    }

    /// Whether only moving the path away can keep commands from it.
    pub fn is_beyond_landlock(&self, context: &SandboxContext, path: &Path) -> bool {
        let workspace = context.workspace();
        matches!(context.mechanism, Mechanism::Landlock(_))
            && path.starts_with(workspace)
            && self.grants.plan.writes(workspace)
    }

    pub fn hide(&mut self, context: &SandboxContext, path: PathBuf) -> Result<(), SandboxError> {
        if !self.is_beyond_landlock(context, &path) {
            // A path that was hidden from the start is not hidden again, which would take back deliberate grants below
            // it.
            if !self.grants.hidden.contains(&path) {
                self.grants.plan.hide(path);
            }
            return Ok(());
        }
        self.grants.plan.remove(&path);
        let is_listed = |paths: &[PathBuf]| paths.iter().any(|listed| tree::resolve(listed) == path);
        // Another user's file may be closed to us as it is.
        let is_open = rustix::fs::access(&path, rustix::fs::Access::READ_OK).is_ok();
        if !is_open || is_listed(context.confinement.export.as_slice()) {
            return Ok(());
        }
        let in_use = is_listed(&context.confinement.in_use);
        let kept = self.plan_move(context, &path, Placeholder::Nothing)?;
        if in_use && let Some(moved) = self.record.moved.last_mut() {
            if kept.starts_with(&context.top) {
                return Err(SandboxError::StateInWorkspace(path));
            }
            moved.placeholder = Placeholder::Link(StoredPath(kept));
            self.pinned.push(path);
        }
        Ok(())
    }

    pub fn holding(&mut self, context: &SandboxContext) -> io::Result<HoldingFolder> {
        if let Some(holding) = &self.record.holding {
            return Ok(holding.clone());
        }
        // A granted folder is avoided, because hiding something in it would keep commands from making new entries
        // there.
        let holding =
            HoldingFolder::create(&context.top, &context.confinement.data_dir, |place| self.grants.plan.shows(place))?;
        if holding.is_inside && self.is_beyond_landlock(context, &holding.path) {
            self.pinned.push(holding.path.clone());
        } else {
            self.grants.plan.hide(holding.path.clone());
        }
        self.record.holding = Some(holding.clone());
        // The supervisor can then remove the folder, even if we are killed before the first move.
        self.record.save_in(&self.record.private).map(|()| holding)
    }

    /// Returns where the path will be.
    pub fn plan_move(
        &mut self,
        context: &SandboxContext,
        path: &Path,
        placeholder: Placeholder,
    ) -> io::Result<PathBuf> {
        let name = path.strip_prefix(&context.top).map_err(io::Error::other)?.to_owned();
        let kept = self.holding(context)?.files().join(&name);
        self.record.moved.push(Moved { name, placeholder });
        Ok(kept)
    }

    /// Carries out the planned moves from number `first` on.
    fn move_away(&mut self, first: usize) -> Result<(), SandboxError> {
        let Some(holding) = self.record.holding.as_ref() else { return Ok(()) };
        self.record.save()?;
        for Moved { name, placeholder } in &self.record.moved[first..] {
            let path = self.record.top.join(name);
            let moved = tree::relocate(&path, &holding.files().join(name)).and_then(|()| placeholder.place(&path));
            moved.map_err(|cause| SandboxError::Unmovable { path, cause })?;
        }
        Ok(())
    }

    fn protect(&mut self, context: &SandboxContext, path: &Path) -> io::Result<()> {
        let is_holding = self.record.holding.as_ref().is_some_and(|holding| holding.path == path);
        let is_moved = self.record.moved.iter().any(|moved| path.starts_with(context.top.join(&moved.name)));
        let is_absent_secret =
            !tree::is_there(path) && path.parent().is_some_and(|folder| self.grants.plan.writes(folder));
        if !(self.grants.plan.writes(path) || is_absent_secret) || is_holding || is_moved {
            return Ok(());
        }
        let is_our_folder = PROTECTED_FOLDERS.iter().any(|name| context.workspace().join(name) == path);
        if context.has_mounts() && is_our_folder && !tree::is_there(path) {
            // The user can then save a file there, and commands cannot.
            self.record.mount_points.push(StoredPath(path.to_owned()));
            self.record.save()?;
            if fs::create_dir(path).is_ok() {
                return self.cover_mount_point(context, path);
            }
        }
        let is_enforced = match context.mechanism {
            Mechanism::Mounts => path.symlink_metadata().is_ok_and(|found| !found.is_symlink()),
            Mechanism::Landlock(_) => false,
            Mechanism::Seatbelt => true,
        };
        if is_enforced {
            if self.grants.plan.writes(path) {
                self.grants.plan.set(path, Visibility::Read);
            }
            return Ok(());
        }
        let copy = self.backups(context).join(self.record.protected.len().to_string());
        let skipped = [self.never_restored(context), vec![context.workspace().join(OTHER_WORK_TREES)]].concat();
        Backup::take(path, copy, skipped).map(|backup| self.record.protected.push(backup))
    }

    /// Makes a mount point look like a repository. `git clean` passes those by, and would otherwise fail to remove it.
    fn cover_mount_point(&mut self, context: &SandboxContext, path: &Path) -> io::Result<()> {
        let source = context.folder.part("placeholder")?;
        if let Some(stand_in) = self.record.repositories.first().filter(|_| !tree::is_there(&source.join(".git"))) {
            Placeholder::Pointer(StoredPath(stand_in.scratch())).place(&source.join(".git"))?;
        }
        self.grants.plan.set(path, Visibility::Replaced { source, writable: false });
        Ok(())
    }

    /// The folder for what the next run needs after a kill.
    pub fn durable(&self, context: &SandboxContext) -> PathBuf {
        let outside = self.record.holding.as_ref().filter(|holding| !holding.is_inside);
        outside.map_or(context.folder.path(), |holding| &holding.path).to_owned()
    }

    fn backups(&self, context: &SandboxContext) -> PathBuf {
        self.durable(context).join("backups")
    }

    /// counterfoil's own output, and what is put right in another way.
    fn never_restored(&self, context: &SandboxContext) -> Vec<PathBuf> {
        let streams =
            ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().filter_map(|stream| fs::read_link(stream).ok());
        let moved = self.record.moved.iter().map(|moved| context.top.join(&moved.name));
        let ours = self.grants.hidden.iter().filter(|path| tree::is_there(path)).cloned();
        streams.chain(moved).chain(ours).chain(self.record.holding.iter().map(|holding| holding.path.clone())).collect()
    }

    /// Identifies the files behind the plan's paths. The kernel's rules name files and not paths, so they must be made
    /// anew if this changes.
    pub fn stamps(&self, context: &SandboxContext) -> Vec<Option<[i64; 3]>> {
        let identity = |path: &Path| path.symlink_metadata().ok().map(|its| [its.dev() as i64, its.ino() as i64, 0]);
        let mut stamps: Vec<_> = self.grants.plan.entries().map(|(path, _)| identity(path)).collect();
        if matches!(context.mechanism, Mechanism::Landlock(_)) {
            // A folder that leads to a hidden path is granted entry by entry.
            let hidden =
                self.grants.plan.below(&context.top).filter(|(_, visibility)| **visibility == Visibility::Hidden);
            let folders =
                hidden.flat_map(|(path, _)| path.ancestors().skip(1).take_while(|at| at.starts_with(&context.top)));
            let folders: std::collections::BTreeSet<_> = folders.collect();
            stamps.extend(
                folders.iter().map(|folder| folder.metadata().ok().map(|its| [0, its.mtime(), its.mtime_nsec()])),
            );
        }
        stamps
    }
}
