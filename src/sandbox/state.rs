//! The sandbox's state, and each step that waits for the disk or the supervisor. None runs on the runtime's thread.

use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::access_plan::{Mechanism, Visibility};
use super::checkout::{CheckoutLock, HoldingFolder, StoredPath, UndoTime};
use super::doors::Doors;
use super::environment::Environment;
use super::folder::PrivateFolder;
use super::grants::{Grants, SandboxContext, project_top};
use super::launch_spec::LaunchSpec;
use super::platform::{self, Supervisor};
use super::repair::Repair;
use super::repositories::Repositories;
use super::running::{ExitReport, Started};
use super::scan::CheckoutScan;
use super::view::View;
use super::{Confinement, SandboxError, hints, proxy_settings, reach};
use crate::config::WorkspaceAccess;
use crate::tree;
use crate::workspace::CommandReach;

/// The kernel refuses a single argument of 128 KiB, so longer commands reach bash through its stdin.
const LONGEST_ARGUMENT: usize = 100_000;
const RUN_STDIN: &str = r#"IFS= read -r -d '' __script; exec </dev/null; eval "unset __script; $__script""#;

pub struct SandboxState {
    // Fields drop in order, and the supervisor must go before the private folder, which the context holds.
    supervisor: Supervisor,
    pub context: SandboxContext,
    lock: CheckoutLock,
    /// How commands see the workspace.
    workspace: Visibility,
    /// The view is planned when it is first needed, and put in force at the first command.
    view: Option<View>,
    is_open: bool,
    /// The result of `View::stamps` when the rules in force were made. It is `None` while no command can be started.
    stamps: Option<Vec<Option<[i64; 3]>>>,
    index_age: Option<SystemTime>,
    launches: u64,
    /// Whether a process that a command started may be alive.
    is_busy: bool,
    /// Messages for the model's next result.
    pub notes: Vec<String>,
    /// Messages for the log.
    pub notices: Vec<String>,
}

pub enum Launch {
    /// The command has started. The number counts the launches so far.
    Started(Started, u64),
    /// Something must be moved, so no other run may be in the checkout.
    NeedsExclusiveLock,
    /// `renew` must be called while no other command runs.
    Stale,
}

impl SandboxState {
    /// Proves that bash runs under the best mechanism that the host has, unless no command will be run.
    pub fn start(confinement: Confinement, lock: CheckoutLock) -> Result<SandboxState, SandboxError> {
        let mut environment = Environment::allowed(&confinement);
        let home = environment.paths("HOME").next().map(|home| tree::resolve(&home));
        let top = project_top(&confinement.workspace, crate::git::top_of(&confinement.workspace), home.as_deref());
        let folder = private_folder(&confinement, &top)?;
        folder.part("tmp")?;
        let shell = environment.find_program("bash").or((!confinement.runs_commands).then(PathBuf::new));
        let search_path = tree::path_outside(&top, environment.get("PATH").unwrap_or_default());
        let mut supervisor = Supervisor::new(folder.path(), lock.descriptor()?, search_path.clone());
        let doors = Doors::open(&confinement.gateway, &mut supervisor, folder.path())?;
        proxy_settings::apply(&doors, &mut environment);
        let workspace = if confinement.access == WorkspaceAccess::Read { Visibility::Read } else { Visibility::Write };
        let (shell, mechanism) = (shell.ok_or(SandboxError::NoShell)?, platform::BEST);
        let context =
            SandboxContext { confinement, mechanism, environment, shell, top, home, search_path, folder, doors };
        let (view, stamps, index_age, notes, notices) = Default::default();
        let mut state = SandboxState {
            supervisor,
            context,
            lock,
            workspace,
            view,
            is_open: false,
            stamps,
            index_age,
            launches: 0,
            is_busy: false,
            notes,
            notices,
        };
        if state.context.confinement.runs_commands {
            state.choose_mechanism()?;
        }
        Ok(state)
    }

    /// For a sandbox that needs the chosen mechanism, and no view of the checkout.
    pub fn into_parts(self) -> (Supervisor, SandboxContext) {
        (self.supervisor, self.context)
    }

    fn choose_mechanism(&mut self) -> Result<(), SandboxError> {
        let mut reasons = Vec::new();
        if self.context.confinement.enabled {
            self.context.hidden()?;
            for mechanism in platform::mechanisms(&self.context.confinement) {
                match mechanism.and_then(|mechanism| self.try_out(mechanism)) {
                    Ok(()) => return self.check_owner(),
                    Err(reason) => reasons.push(reason),
                }
            }
        }
        // Advise turning the sandbox off only where that would help.
        let shell = self.context.shell.clone();
        self.trial(&LaunchSpec::new(&self.context, None))
            .map_err(|reason| SandboxError::BrokenShell { shell, reason })?;
        if reasons.is_empty() { Ok(()) } else { Err(SandboxError::Unavailable(reasons.join(", and "))) }
    }

    /// Some hosts grant a namespace and then refuse its mounts, so only a real command can tell.
    fn try_out(&mut self, mechanism: Mechanism) -> Result<(), String> {
        self.context.mechanism = mechanism;
        let mut grants = Grants::for_trial(&self.context).map_err(|error| error.to_string())?;
        let rules = &self.context.confinement;
        // A layer would hide from commands what the file tools write below it.
        if mechanism == Mechanism::Mounts && rules.access == WorkspaceAccess::Scratch && !rules.tools_write {
            let layered = Visibility::Layered { layer: self.context.folder.path().join("workspace") };
            grants.plan.set(self.context.workspace(), layered.clone());
            if self.trial(&LaunchSpec::new(&self.context, Some(&grants))).is_ok() {
                self.workspace = layered;
                return Ok(());
            }
            grants.plan.set(self.context.workspace(), Visibility::Read);
        }
        let failed = |reason| format!("bash does not run {} ({reason})", platform::describe(mechanism));
        self.trial(&LaunchSpec::new(&self.context, Some(&grants))).map_err(failed)
    }

    fn trial(&mut self, spec: &LaunchSpec) -> Result<(), String> {
        let mut run = || {
            self.supervisor.start(spec)?;
            let Started { mut lifeline, output, reaper } = self.supervisor.launch("echo ready", None)?;
            lifeline.set_read_timeout(Some(platform::PATIENCE))?;
            let mut bytes = [0; ExitReport::BYTES];
            let length = lifeline.read(&mut bytes)?;
            let report = ExitReport::parse(&bytes[..length])?;
            reaper.map(|mut reaper| reaper.wait()).transpose()?;
            let mut said = vec![0; rustix::io::ioctl_fionread(&output)?.min(500) as usize];
            (&output).read_exact(&mut said).map(|()| (report.exit(), String::from_utf8_lossy(&said).into_owned()))
        };
        let outcome = run();
        self.supervisor.stop_later();
        match outcome.map_err(|error: io::Error| error.to_string())? {
            (super::Exit::Code(0), output) if output.ends_with("ready\n") => Ok(()),
            (super::Exit::Code(code), output) => Err(format!("exit code {code}, output {:?}", output.trim())),
            (other, _) => Err(format!("{other:?}")),
        }
    }

    /// A holding folder in the checkout is closed only by its mode, so root's commands must lose their power over
    /// modes. They then could not write another user's checkout, which is refused here.
    fn check_owner(&self) -> Result<(), SandboxError> {
        let SandboxContext { top, confinement, .. } = &self.context;
        let is_foreign = rustix::process::geteuid().is_root()
            && top.metadata().is_ok_and(|its| its.uid() != 0 && its.mode() & 0o002 == 0);
        let would_move =
            matches!(self.context.mechanism, Mechanism::Landlock(_)) && self.workspace == Visibility::Write;
        if is_foreign && would_move && HoldingFolder::must_lie_inside(top, &confinement.data_dir) {
            return Err(SandboxError::ForeignMount(top.clone()));
        }
        Ok(())
    }

    /// Searches the checkout, the first time.
    pub fn plan(&mut self) -> Result<&View, SandboxError> {
        let view = match self.view.take() {
            Some(view) => view,
            None => {
                let grants = Grants::new(&self.context, self.workspace.clone())?;
                let scan = CheckoutScan::of(&self.context, &grants.hidden)?;
                View::new(&self.context, grants, scan)
            }
        };
        Ok(self.view.insert(view))
    }

    /// What the file tools may reach.
    pub fn reach(&mut self) -> Result<CommandReach, SandboxError> {
        self.plan()?;
        let Some(view) = self.view.as_mut() else { return Ok(CommandReach::default()) };
        if view.git_paths.is_none() {
            view.git_paths = Some(Repositories::find(&self.context, &view.scan, &view.grants.plan).guarded);
        }
        Ok(reach::of(&self.context, view)?)
    }

    pub fn launch(&mut self, command: &str) -> Result<Launch, SandboxError> {
        if !self.context.workspace().is_dir() {
            return Err(SandboxError::NoWorkspace(self.context.workspace().to_owned()));
        }
        if !self.is_open && !self.open()? {
            return Ok(Launch::NeedsExclusiveLock);
        }
        let stamps = self.open_view().map(|view| view.stamps(&self.context)).unwrap_or_default();
        if self.stamps.as_ref() != Some(&stamps) || !self.arrivals()?.is_empty() {
            return Ok(Launch::Stale);
        }
        self.accept_changes()?;
        let script = (command.len() > LONGEST_ARGUMENT).then(|| {
            let mut script = tempfile::tempfile_in(self.context.folder.path())?;
            script.write_all(command.as_bytes()).and_then(|()| script.rewind()).map(|()| script)
        });
        let script = script.transpose()?;
        let started = self.supervisor.launch(if script.is_some() { RUN_STDIN } else { command }, script);
        let started = started.inspect_err(|_| self.stamps = None)?;
        (self.launches, self.is_busy) = (self.launches + 1, true);
        Ok(Launch::Started(started, self.launches))
    }

    /// The files to hide that git has brought in. The checkout is searched only if an index has changed.
    fn arrivals(&mut self) -> io::Result<Vec<PathBuf>> {
        let Some(view) = self.open_view() else { return Ok(Vec::new()) };
        let age = view.index_age();
        if age == self.index_age {
            return Ok(Vec::new());
        }
        let arrivals = view.scan.arrivals(&self.context, &view.grants.hidden)?;
        if arrivals.is_empty() {
            self.index_age = age;
        }
        Ok(arrivals)
    }

    fn accept_changes(&mut self) -> io::Result<()> {
        let Some(view) = self.open_view().filter(|_| !self.is_busy) else { return Ok(()) };
        let notice = view.record.displacement_notice(&view.accept_changes()?);
        self.notices.extend(notice);
        Ok(())
    }

    /// Puts the view in force. Returns false if the checkout's lock must be made exclusive first.
    fn open(&mut self) -> Result<bool, SandboxError> {
        if self.context.confinement.enabled {
            self.plan()?;
            let Some(mut view) = self.view.take() else { return Ok(false) };
            let repositories = Repositories::find(&self.context, &view.scan, &view.grants.plan);
            if repositories.must_move(&self.context) && !self.lock.is_exclusive() {
                return Ok(false);
            }
            view.record.private_link = self.lock.is_exclusive().then(|| StoredPath(self.lock.private_link()));
            if let Err(error) = view.open(&self.context, &repositories) {
                view.record.undo(&self.context.search_path, UndoTime::RunEnd).map_err(SandboxError::Unrestored)?;
                ["repositories", "backups", "caches", "home"]
                    .iter()
                    .try_for_each(|part| tree::remove(&self.context.folder.path().join(part)))?;
                return Err(error);
            }
            self.index_age = view.index_age();
            self.view = Some(view);
        }
        self.is_open = true;
        let opening = hints::opening(&self.context, self.open_view());
        self.notices.extend(opening.iter().cloned());
        self.notes.extend(opening);
        Ok(true)
    }

    pub fn planned_view(&self) -> Option<&View> {
        self.view.as_ref()
    }

    pub fn open_view(&self) -> Option<&View> {
        self.view.as_ref().filter(|_| self.is_open && self.context.confinement.enabled)
    }

    /// Brings the rules up to date. If they must change, that ends the processes that commands left running.
    pub fn renew(&mut self) -> Result<(), SandboxError> {
        let arrivals = self.arrivals()?;
        if !arrivals.is_empty() {
            self.interrupt_processes()?;
            self.view.as_mut().map(|view| view.hide_arrivals(&self.context, arrivals)).transpose()?;
        }
        self.index_age = self.open_view().and_then(View::index_age);
        let stamps = self.open_view().map(|view| view.stamps(&self.context)).unwrap_or_default();
        if self.stamps.as_ref() != Some(&stamps) {
            self.interrupt_processes()?;
            let mut spec = LaunchSpec::new(&self.context, self.open_view().map(|view| &view.grants));
            if let Some(view) = self.open_view() {
                spec.pinned = view.pinned.iter().cloned().map(StoredPath).collect();
                spec.root_overrides_modes =
                    !view.record.holding.as_ref().is_some_and(|holding| view.pinned.contains(&holding.path));
            }
            self.supervisor.start(&spec)?;
            self.stamps = Some(stamps);
        }
        Ok(())
    }

    /// Notes that a command has ended, and returns whether `repair` must be called.
    pub fn after_command(&mut self, launch: u64, report: Option<ExitReport>) -> Result<bool, SandboxError> {
        match report {
            Some(report) => self.is_busy = report.others_live || launch != self.launches,
            None => self.stamps = None,
        }
        self.view.iter_mut().for_each(View::note_hidden_places);
        let Some(view) = self.open_view() else { return Ok(false) };
        let (removed, is_disturbed) =
            (view.remove_git_programs(&self.context).map_err(SandboxError::Unrestored)?, view.is_disturbed());
        self.tell_of_repair(removed);
        Ok(is_disturbed)
    }

    /// Restores the protected paths. Live processes are ended first, since one could swap a folder for a link while we
    /// write.
    pub fn repair(&mut self) -> Result<(), SandboxError> {
        if self.is_busy {
            self.interrupt_processes()?;
        }
        let repaired = self.open_view().map(View::repair).transpose().map_err(SandboxError::Unrestored)?;
        self.tell_of_repair(repaired.unwrap_or_default());
        // A repair can change a command's file through a hard link, which must not be taken for an edit by the user.
        self.view.iter_mut().for_each(View::note_hidden_places);
        Ok(())
    }

    fn tell_of_repair(&mut self, Repair { changed, displaced }: Repair) {
        self.notes.extend(hints::undone(&changed, self.context.workspace()));
        self.notices.extend(self.view.as_ref().and_then(|view| view.record.displacement_notice(&displaced)));
    }

    fn interrupt_processes(&mut self) -> Result<(), SandboxError> {
        if self.is_busy {
            self.notes.push("the processes that earlier commands left running were ended".to_owned());
        }
        self.stop()
    }

    fn stop(&mut self) -> Result<(), SandboxError> {
        self.stamps = None;
        self.supervisor.stop()?;
        if std::mem::take(&mut self.is_busy) {
            self.after_command(self.launches, None)?;
            self.repair()?;
        }
        Ok(())
    }

    pub fn end_processes(&mut self) -> Result<(), SandboxError> {
        if self.is_busy { self.stop() } else { Ok(()) }
    }

    pub fn accept(&self, path: &Path) -> io::Result<()> {
        self.open_view().map_or(Ok(()), |view| view.accept(path))
    }

    /// Ends every process, and puts the checkout right. It can be repeated.
    pub fn close(&mut self) -> Result<(), SandboxError> {
        let stopped = self.supervisor.stop().and_then(|()| self.accept_changes());
        if let Some(view) = self.view.take().filter(|_| std::mem::take(&mut self.is_open)) {
            self.notices.extend(
                view.record.undo(&self.context.search_path, UndoTime::RunEnd).map_err(SandboxError::Unrestored)?,
            );
        }
        self.supervisor.dismiss();
        let _ = tree::remove(self.context.folder.path());
        Ok(stopped?)
    }
}

/// Commands must not be able to write the folder as a whole, so another place is taken if they can write `TMPDIR`.
fn private_folder(confinement: &Confinement, top: &Path) -> Result<PrivateFolder, SandboxError> {
    let is_written = |root: &Path| {
        let root = tree::resolve(root);
        let mut granted = confinement.extra_write.iter().chain(&confinement.granted_to_others);
        root.starts_with(top) || granted.any(|extra| root.starts_with(tree::resolve(extra)))
    };
    let roots = [confinement.temp_root.as_path(), Path::new("/tmp"), Path::new("/var/tmp")];
    let root = roots.into_iter().find(|root| !is_written(root)).unwrap_or(&confinement.temp_root);
    PrivateFolder::create(root).map_err(|cause| SandboxError::TempDir { root: root.to_owned(), cause })
}
