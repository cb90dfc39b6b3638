//! Everything that must work before a token is spent.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::spawn_blocking;

use super::booking::Desk;
use super::opening::Inputs;
use super::preflight::{Models, Preflight, check_details, check_mcp_tools};
use super::ready::{Ready, to_remember};
use super::{ReadTask, Task};
use crate::agent;
use crate::changes::{PatchRecorder, SNAPSHOTS, Tracker, secret_test};
use crate::classify::{self, Classifier};
use crate::config::{Settings, WorkspaceAccess};
use crate::definitions::Definitions;
use crate::evidence::event::{Layer, SessionStarted};
use crate::evidence::journal::TRANSCRIPT;
use crate::git::Repository;
use crate::hooks::Hooks;
use crate::host::Host;
use crate::instructions::{Expanded, Instructions, SlashCommands};
use crate::mcp::{self, Servers};
use crate::memory::MemoryStore;
use crate::message::ToolSpec;
use crate::outcome::{Ending, Failure, unusable};
use crate::policy::Policy;
use crate::provider::{self, Recording, Replay, Routes};
use crate::resume::Resume;
use crate::sandbox::{self, CheckoutLock, Confinement, Sandbox};
use crate::session::{Interrupt, Recorder};
use crate::settings::ProjectFiles;
use crate::tool::Tool;
use crate::tools::{self, Hints, History, Reviewed, Workbench};
use crate::tree;
use crate::workspace::Workspace;

const MAX_EXPOSED_BYTES: u64 = 16 << 20;

/// Fills `started` as the facts become known, so that a failed start is on record too.
pub async fn prepare(
    read_task: ReadTask,
    Inputs { settings, files, resume, hidden, export, lock, details }: Inputs,
    desk: &Desk<'_>,
    interrupt: &mut Interrupt,
    started: &mut SessionStarted,
) -> Result<Ready, Ending> {
    let Desk { host, recorder, .. } = *desk;
    recorder.notices(&settings.notices);
    interrupt.set_timeout(&settings);
    let task_files = files.clone();
    let task = interrupt.guard(off_thread(move || read_task(&task_files))).await??;
    if let Some(resume) = &resume {
        resume.check_has_task(&task.prompt)?;
        resume.check_approvers(&settings.approvers)?;
    }
    let setup = Setup {
        host,
        recorder,
        started,
        policy: Policy::new(&settings),
        settings,
        files,
        hidden,
        export,
        lock,
        details,
    };
    interrupt.guard(setup.stages(task, resume, desk)).await?
}

struct Setup<'a> {
    host: &'a Host,
    recorder: &'a Recorder<'a>,
    started: &'a mut SessionStarted,
    settings: Settings,
    policy: Policy,
    files: ProjectFiles,
    hidden: Vec<PathBuf>,
    export: Option<PathBuf>,
    lock: CheckoutLock,
    details: bool,
}

impl Setup<'_> {
    async fn stages(mut self, task: Task, resume: Option<Resume>, desk: &Desk<'_>) -> Result<Ready, Ending> {
        let may_change = self.commands_can_write() || self.policy.lets_tools_write() || resume.is_some();
        if may_change {
            self.lock.make_exclusive(&|notice| self.recorder.notice(notice)).await.map_err(sandbox::failure)?;
        }
        self.describe(&task);
        check_details(&self.settings, self.details)?;
        let Task { workspace, prompt, context, findings, subcommands, acceptance, record, replay, .. } = task;
        let calls_model = to_remember(&prompt).is_none();
        if !calls_model && (acceptance.check.is_some() || acceptance.schema.is_some()) {
            return Err(unusable("/remember only stores a note, so leave out --check and --output-schema").into());
        }
        if findings && !self.policy.offers(Tool::Read) {
            return Err(unusable("--findings quotes files, and the policy denies `read`; allow that tool").into());
        }

        self.hidden.extend(record.iter().map(|path| self.host.current_dir.join(path)));
        let workspace = Workspace::open(&workspace, self.hidden.clone()).map_err(unusable)?;
        let prompt = if calls_model { self.expand(prompt, &subcommands, &workspace)? } else { prompt };
        let models = if replay.is_some() { Models::Replayed } else { Models::Live };
        let Preflight { instructions, definitions, hooks, .. } =
            self.preflight(&workspace, if calls_model { models } else { Models::Unused })?;
        let routes = if calls_model { self.choose_routes(replay)? } else { Routes::default() };
        let git = self.host.repository(workspace.root());
        self.mask_exposed(&workspace)?;
        let changes = self.watch_files(&workspace, git.clone(), acceptance.check.clone()).await?;
        let servers = self.start_servers(&workspace, &hooks, &changes.classifier).await?;
        self.recorder.notices(&check_mcp_tools(&servers.listed, &self.policy, &definitions, &hooks)?);
        let memory = MemoryStore::open(&self.host.data_dir, workspace.clone(), self.settings.memory);
        let specs = self.offer_tools(&definitions, &servers, &memory, findings.then_some(Tool::Finding));
        let reviewed = Reviewed { git: git.clone(), base_commit: self.started.base_commit.clone(), may_change };

        let runs_commands = calls_model && (self.policy.offers(Tool::Bash) || acceptance.check.is_some());
        let confinement =
            Confinement { runs_commands, ..self.confinement(&workspace, &hooks, changes.classifier.clone()) };
        let sandbox =
            Sandbox::start(confinement, self.lock.clone(), workspace.clone()).await.map_err(sandbox::failure)?;
        let briefing = self.brief(&sandbox, &instructions);
        let mut workbench = self.workbench(&workspace, sandbox, changes.classifier.clone(), git);
        workbench.hints = Hints::allowed_by(&self.policy, &hooks);
        let recording = record.as_deref().map(Recording::create).transpose()?;

        let Self { host, recorder, started, settings, policy, .. } = self;
        if let Some(resume) = &resume {
            resume.restore_files(&workspace, &policy, &changes.tracker, host, recorder, started).await?;
            desk.claim_resume().await?;
        }
        if calls_model {
            recorder.journal().set_workspace(workspace.root()).map_err(Failure::from)?;
        }
        Ok(Ready {
            prompt,
            context,
            reviewed,
            acceptance,
            briefing,
            instructions,
            definitions,
            specs,
            servers,
            hooks,
            settings,
            policy,
            workbench,
            memory,
            routes,
            changes,
            resume,
            recording,
        })
    }

    fn describe(&mut self, task: &Task) {
        self.started.base_commit = self.host.repository(&task.workspace).and_then(|git| git.head());
        self.started.replayed = task.replay.is_some();
        self.started.limits = Some(self.settings.limits);
        self.started.trusted_commit = self.files.commit();
        self.started.sources = [&self.settings.sources[..], &task.sources].concat();
    }

    /// The text of the command that the prompt names, or else the prompt.
    fn expand(&mut self, prompt: String, subcommands: &[String], workspace: &Workspace) -> Result<String, Ending> {
        let (host, files, policy) = (self.host, &self.files, &self.policy);
        let notice = &|text: &str| self.recorder.notice(text);
        let expanded = SlashCommands { host, files, workspace, policy, subcommands, notice }.expand(&prompt)?;
        let Some(Expanded { prompt, source }) = expanded else { return Ok(prompt) };
        // Only the operator's own words are remembered without approval.
        if to_remember(&prompt).is_some() {
            return Err(unusable(format!("{} cannot call /remember; give that to -p yourself", source.name)).into());
        }
        self.started.sources.push(source);
        Ok(prompt)
    }

    fn choose_routes(&mut self, replay: Option<Replay>) -> Result<Routes, Ending> {
        let routes = provider::connect(&self.settings, replay, self.host, self.recorder.redactor())?;
        self.started.provider = routes.recipients().next().cloned();
        self.started.other_providers = routes.recipients().skip(1).cloned().collect();
        Ok(routes)
    }

    fn preflight(&mut self, workspace: &Workspace, models: Models) -> Result<Preflight, Ending> {
        let mut checked = Preflight::of(&self.settings, &self.files, workspace, self.host, models)?;
        let (journal, Preflight { instructions, definitions, hooks, notices }) =
            (self.recorder.journal(), &mut checked);
        hooks.surroundings.session = journal.session().to_owned();
        hooks.surroundings.transcript = journal.dir().join(TRANSCRIPT);
        self.started.sources.extend(instructions.at_start.files.iter().map(|it| it.file.source(Layer::Instructions)));
        self.started.sources.extend([&definitions.sources[..], &hooks.sources].concat());
        self.started.hooks = hooks.counts();
        drop(journal);
        self.recorder.notices(notices);
        Ok(checked)
    }

    async fn start_servers(
        &mut self,
        workspace: &Workspace,
        hooks: &Hooks,
        classifier: &Arc<Classifier>,
    ) -> Result<Servers, Ending> {
        self.started.unconfined_servers = mcp::unconfined(&self.settings, &self.policy);
        let commands = || self.confinement(workspace, hooks, classifier.clone());
        let servers = mcp::start(&self.settings, &self.policy, self.host, self.lock.clone(), commands).await?;
        self.hidden.extend(servers.private_folders());
        self.recorder.notices(&servers.notices);
        self.started.other_providers.extend_from_slice(&servers.recipients);
        Ok(servers)
    }

    fn offer_tools(
        &mut self,
        definitions: &Definitions,
        servers: &Servers,
        memory: &MemoryStore,
        asked_for: Option<Tool>,
    ) -> Vec<ToolSpec> {
        let built_in = tools::offered(&self.policy, definitions).chain(asked_for);
        let built_in = built_in.filter(|tool| *tool != Tool::MemoryRead || memory.may_have_entries()).map(tools::spec);
        let specs: Vec<_> = built_in.chain(servers.specs().iter().cloned()).collect();
        self.started.tools = specs.iter().map(|spec| spec.name.clone()).collect();
        specs
    }

    async fn watch_files(
        &self,
        workspace: &Workspace,
        git: Option<Repository>,
        check: Option<String>,
    ) -> Result<PatchRecorder, Failure> {
        let store = self.recorder.journal().dir().to_owned();
        let tracker = Tracker::new(
            workspace.clone(),
            git.clone(),
            store,
            secret_test(self.recorder.redactor()),
            self.commands_can_write(),
        );

        let (rules, commit, workspace) = (self.settings.classification.clone(), self.files.commit(), workspace.clone());
        let index = move || classify::load(&rules, &workspace, git.as_ref(), commit.as_deref());
        Ok(PatchRecorder { tracker: Arc::new(tracker), classifier: Arc::new(off_thread(index).await?), check })
    }

    fn commands_can_write(&self) -> bool {
        let rules = &self.settings.sandbox;
        // What they write there is undone, but it must not get into the baseline for what the tools write.
        let shares_with_tools = rules.workspace == WorkspaceAccess::Scratch && self.policy.lets_tools_write();
        !rules.enabled || rules.workspace == WorkspaceAccess::Write || !rules.write.is_empty() || shares_with_tools
    }

    fn confinement(&self, workspace: &Workspace, hooks: &Hooks, classifier: Arc<Classifier>) -> Confinement {
        let usual = sandbox::confinement(
            &self.settings,
            self.host,
            workspace.root(),
            self.hidden.clone(),
            classifier.path_test(),
            self.recorder.connections().clone(),
        );
        let journal = self.recorder.journal();
        Confinement {
            export: self.export.clone(),
            protected: [&usual.protected[..], &hooks.files].concat(),
            run: journal.run().to_owned(),
            // There it is erased with the session.
            displaced_folder: journal.dir().join(SNAPSHOTS).join("displaced"),
            ..usual
        }
    }

    /// Commands may use what an exposed file holds, and neither the model nor the patch may have it.
    fn mask_exposed(&self, workspace: &Workspace) -> Result<(), Failure> {
        let named = self.settings.sandbox.expose.iter().map(|name| workspace.root().join(name));
        let files = named.flat_map(|path| tree::entries(&tree::resolve(&path))).filter(|(_, found)| found.is_file());
        for (path, _) in files.filter(|(path, _)| path.starts_with(workspace.root())) {
            let bytes = workspace.read(&path.to_string_lossy(), MAX_EXPOSED_BYTES).map_err(unusable)?;
            let name = path.strip_prefix(workspace.root()).unwrap_or(&path).to_string_lossy();
            self.recorder.redactor().add_file(&name, &String::from_utf8_lossy(&bytes.unwrap_or_default()));
        }
        Ok(())
    }

    fn brief(&mut self, sandbox: &Sandbox, instructions: &Instructions) -> String {
        let facts = self.started.sandbox.insert(sandbox.facts());
        instructions.at_start.files.iter().for_each(|file| file.teach_secrets(self.recorder.redactor()));
        agent::briefing(facts, &instructions.at_start.files)
    }

    fn workbench(
        &self,
        workspace: &Workspace,
        sandbox: Sandbox,
        classifier: Arc<Classifier>,
        git: Option<Repository>,
    ) -> Workbench {
        let (policy, sensitive) = (self.policy.clone(), self.recorder.sensitivity());
        let searchable = Arc::new(move |path: &str| {
            policy.searchable(path) && (sensitive.load(Relaxed) || classifier.file(path).is_none())
        });
        let history = git.map(|git| History { git, read_denied: sandbox::read_denied_by(self.policy.clone()) });
        let redactor = self.recorder.redactor().clone();
        Workbench::new(workspace.clone(), sandbox, self.settings.output_limit, searchable, redactor, history)
    }
}

/// For set-up that may block, so that a signal or the timeout can still end the run.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    spawn_blocking(work).await.map_err(unusable)?
}
