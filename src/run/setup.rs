//! Everything that must work before a token is spent.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::patch::Watch;
use super::resume::Resume;
use super::{Host, ProjectFiles, Task, classified, definitions, hooks, mcp, off_thread, route, secrets};
use crate::agent::{self, Acceptance, Agent, Interrupt, ModelGate, Recall, Recorder, Routes, Screen, ToolGate};
use crate::changes::Tracker;
use crate::config::Settings;
use crate::definitions::Definitions;
use crate::event::{Layer, SessionStarted, Verdict};
use crate::hooks::Hooks;
use crate::journal::TRANSCRIPT;
use crate::mcp::Servers;
use crate::memory::Store;
use crate::message::ToolSpec;
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::policy::{Decision, Policy, Subject};
use crate::provider::Recording;
use crate::sandbox::git::Repository;
use crate::sandbox::{Confinement, PathTest, Sandbox};
use crate::tools::{History, Tools};
use crate::workspace::Workspace;

pub struct Ready {
    prompt: String,
    acceptance: Acceptance,
    briefing: String,
    definitions: Definitions,
    specs: Vec<ToolSpec>,
    servers: Servers,
    hooks: Hooks,
    settings: Settings,
    policy: Policy,
    workspace: Workspace,
    tools: Tools,
    memory: Store,
    routes: Routes,
    pub watch: Watch,
    resume: Option<Resume>,
    recording: Option<Recording>,
}

/// Fills `started` as the facts become known, so that a failed start is on record too.
pub async fn prepare(
    (task, resume): (Task, Option<Resume>),
    settings: Settings,
    files: &ProjectFiles,
    mut hidden: Vec<PathBuf>,
    host: &Host,
    recorder: &Recorder<'_>,
    started: &mut SessionStarted,
) -> Result<Ready, Ending> {
    let policy = Policy::new(&settings);
    started.replayed = task.replay.is_some();
    started.limits = Some(settings.limits);
    started.trusted_commit = files.commit();
    started.sources = [settings.sources.clone(), task.sources].concat();

    let routes = match to_remember(&task.prompt) {
        Some(_) => Routes::new(Vec::new(), Vec::new(), None),
        None => route::choose(&settings, &policy, task.replay, host, recorder.redactor())?,
    };
    started.provider = routes.recipients().next().cloned();
    started.other_providers = routes.recipients().skip(1).cloned().collect();

    hidden.extend(secrets::files(&settings.providers));
    hidden.extend(task.record.iter().map(|path| host.current_dir.join(path)));
    let unusable = |error| Failure::new(ErrorCode::Configuration, error);
    let workspace = Workspace::open(&task.workspace, hidden.clone()).map_err(unusable)?;
    let instructions = files.instructions(&workspace)?;
    started.sources.extend(instructions.iter().map(|file| file.source(Layer::Instructions)));

    let definitions = definitions::load(host, files, &workspace)?;
    definitions.notices.iter().for_each(|notice| recorder.notice(notice));
    started.sources.extend_from_slice(&definitions.sources);
    let (session, transcript) = (recorder.journal().session().to_owned(), recorder.journal().dir().join(TRANSCRIPT));
    let hooks = hooks::load(host, &settings, &workspace, &session, &transcript)?;
    hooks.notices.iter().for_each(|notice| recorder.notice(notice));
    started.sources.extend_from_slice(&hooks.sources);
    started.hooks = hooks.counts();
    let servers = mcp::start(&settings, &policy, host, workspace.root()).await?;
    servers.notices.iter().for_each(|notice| recorder.notice(notice));
    started.other_providers.extend_from_slice(&servers.recipients);
    let specs = [&agent::offered_tools(&policy, &definitions), servers.specs()].concat();
    started.tools = specs.iter().map(|spec| spec.name.clone()).collect();

    let git = Repository::find(workspace.root(), host.variable("PATH").unwrap_or_default());
    let rules = &settings.sandbox;
    let commands_can_write = !rules.enabled || rules.workspace_writable || !rules.write.is_empty();
    let store = recorder.journal().dir().to_owned();
    let tracker = Arc::new(Tracker::new(workspace.clone(), git.clone(), store, commands_can_write));
    let read_policy = policy.clone();
    let read_denied: PathTest = Arc::new(move |path| {
        let subject = Subject::Path { named: path, resolved: path, outside: false, hidden: false };
        read_policy.decide("read", subject).verdict == Verdict::Deny
    });
    let history = git.clone().map(|git| History { git, read_denied: read_denied.clone() });
    let (classification, commit, files) = (settings.classification.clone(), files.commit(), workspace.clone());
    let classifier = Arc::new(
        off_thread(move || classified::index(&classification, &files, git.as_ref(), commit.as_deref())).await?,
    );
    let by_path = classifier.clone();

    let sandbox = Sandbox::start(Confinement {
        enabled: settings.sandbox.enabled,
        workspace: workspace.root().to_owned(),
        workspace_writable: settings.sandbox.workspace_writable,
        network: settings.sandbox.network,
        extra_read: settings.sandbox.read.clone(),
        extra_write: settings.sandbox.write.clone(),
        hidden,
        protected: [settings.files.clone(), hooks.files.clone()].concat(),
        classified: Arc::new(move |path| by_path.covers_path(path)),
        read_denied,
        environment: host.environment.clone().into_iter().collect(),
        pass_env: settings.sandbox.env.clone(),
        secret_env: secrets::variables(&settings),
        temp_root: host.temp_dir.clone(),
    })
    .await
    .map_err(|error| Failure::new(ErrorCode::Sandbox, error))?;
    let facts = started.sandbox.insert(sandbox.facts());
    let briefing = agent::briefing(facts, instructions.as_ref().map(|file| (file.name.as_str(), file.text.as_str())));

    let (search_policy, search_classifier, sensitive) = (policy.clone(), classifier.clone(), recorder.sensitivity());
    let searchable = Arc::new(move |path: &str| {
        search_policy.searchable(path) && (sensitive.load(Relaxed) || search_classifier.file(path).is_none())
    });
    let tools =
        Tools::new(workspace.clone(), sandbox, settings.output_limit, searchable, recorder.redactor().clone(), history);
    let recording = task.record.as_deref().map(Recording::create).transpose()?;
    if let Some(resume) = &resume {
        resume.restore_files(&workspace, &policy, &tracker, host, recorder, started).await?;
    }
    if to_remember(&task.prompt).is_none() {
        recorder.journal().set_workspace(workspace.root()).map_err(|error| Failure::new(ErrorCode::Journal, error))?;
    }
    Ok(Ready {
        prompt: task.prompt,
        acceptance: task.acceptance,
        briefing,
        definitions,
        specs,
        servers,
        hooks,
        memory: Store::open(&host.data_dir, workspace.clone(), settings.memory),
        settings,
        policy,
        workspace,
        tools,
        routes,
        watch: Watch { tracker, classifier },
        recording,
        resume,
    })
}

fn to_remember(prompt: &str) -> Option<&str> {
    prompt
        .strip_prefix("/remember")
        .filter(|text| text.is_empty() || text.starts_with(char::is_whitespace))
        .map(str::trim)
}

impl Ready {
    pub async fn run(self, recorder: &Recorder<'_>, interrupt: &Interrupt) -> Result<String, Ending> {
        let policy = &self.policy;
        let screen = &Screen { recorder, classifier: &self.watch.classifier, has_local_model: self.routes.has_local() };
        let memory = &Recall { store: &self.memory, screen };
        let indexes = memory.index()? + &self.definitions.index(policy.offers("agent"), policy.offers("skill"));
        if let Some(text) = to_remember(&self.prompt) {
            let Decision { verdict, rule } = policy.decide("memory_write", Subject::Name("project/new"));
            if verdict == Verdict::Deny {
                return Err(Ending::Blocked(format!("the policy forbids /remember: {rule}")));
            }
            self.watch.tracker.before_write().await.map_err(Failure::from)?;
            return Ok(memory.remember(text)?);
        }
        let model = &ModelGate::new(recorder, interrupt, self.routes, policy, &self.settings, self.recording);
        let tools = &ToolGate {
            recorder,
            interrupt,
            policy,
            screen,
            memory,
            workspace: &self.workspace,
            tools: &self.tools,
            settings: &self.settings,
            tracker: &self.watch.tracker,
            model,
            definitions: &self.definitions,
            specs: &self.specs,
            servers: &self.servers,
            hooks: &self.hooks,
            briefing: &self.briefing,
            role: None,
        };
        let (earlier, _turn) = self.resume.map(|resume| (resume.earlier, resume.turn)).unzip();
        Agent { tools, acceptance: &self.acceptance }
            .run(&indexes, self.prompt + &self.acceptance.brief(), earlier)
            .await
    }
}
