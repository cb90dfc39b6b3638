//! Wires the parts that set-up made into the two gates, and starts the agent.

use crate::agent::{Acceptance, Agent, JobContext, ModelGate, Shared, ToolGate};
use crate::changes::PatchRecorder;
use crate::config::Settings;
use crate::definitions::Definitions;
use crate::evidence::event::{ClassifiedBy, Verdict};
use crate::hooks::{HookRunner, Hooks};
use crate::instructions::Instructions;
use crate::mcp::Servers;
use crate::memory::{MemoryStore, Recall};
use crate::message::ToolSpec;
use crate::outcome::{Ending, Failure, Stopped};
use crate::policy::{Decision, Policy, Subject};
use crate::provider::{Recording, Routes};
use crate::resume::Resume;
use crate::session::screen::NO_LOCAL_MODEL;
use crate::session::{Interrupt, Recorder, Screen};
use crate::tool::Tool;
use crate::tools::{Reviewed, Toolbox, Workbench};

pub struct Ready {
    pub prompt: String,
    pub context: Vec<JobContext>,
    pub reviewed: Reviewed,
    pub acceptance: Acceptance,
    pub briefing: String,
    pub instructions: Instructions,
    pub definitions: Definitions,
    pub specs: Vec<ToolSpec>,
    pub servers: Servers,
    pub hooks: Hooks,
    pub settings: Settings,
    pub policy: Policy,
    pub workbench: Workbench,
    pub memory: MemoryStore,
    pub routes: Routes,
    pub changes: PatchRecorder,
    pub resume: Option<Resume>,
    pub recording: Option<Recording>,
}

/// The text of a `/remember` prompt, which calls no model.
pub fn to_remember(prompt: &str) -> Option<&str> {
    let text = prompt.strip_prefix("/remember")?;
    (text.is_empty() || text.starts_with(char::is_whitespace)).then(|| text.trim())
}

impl Ready {
    pub async fn run(self, recorder: &Recorder<'_>, interrupt: &Interrupt) -> Result<String, Stopped> {
        let (settings, policy) = (&self.settings, &self.policy);
        let screen =
            &Screen { recorder, classifier: &self.changes.classifier, has_local_model: self.routes.has_local() };
        let memory = &Recall { store: &self.memory, screen };
        let indexes = memory.index()? + &self.definitions.index(|tool| policy.offers(tool));
        if let Some(text) = to_remember(&self.prompt) {
            return Ok(self.remember(text, memory).await?);
        }
        self.screen_instruction_paths(screen)?;
        self.servers.record_losses(recorder)?;
        let (definitions, hooks) = (&self.definitions, &self.hooks);
        let toolbox =
            Toolbox { workbench: &self.workbench, memory, definitions, hooks, reviewed: &self.reviewed, screen };
        let shared = Shared {
            model_gate: &ModelGate::new(recorder, interrupt, self.routes, policy, settings, self.recording),
            tool_gate: &ToolGate::new(
                toolbox,
                &self.servers,
                &self.specs,
                policy,
                &self.changes.tracker,
                &self.instructions,
                interrupt,
            ),
            hooks: HookRunner::new(hooks, screen, interrupt, settings.output_limit),
            briefing: &self.briefing,
            recorder,
            interrupt,
            screen,
            settings,
            definitions,
        };
        let (earlier, _lock) = self.resume.map(|resume| (resume.earlier, resume.lock)).unzip();
        let prompt = self.prompt + &self.acceptance.brief();
        Agent::main(&shared, &self.acceptance).run(&indexes, prompt, &self.context, earlier).await
    }

    /// The agent screens their text. A file may be classified by its path, whatever it holds.
    fn screen_instruction_paths(&self, screen: &Screen<'_>) -> Result<(), Ending> {
        match self.instructions.at_start.files.iter().any(|file| file.has_classified_path(screen.classifier)) {
            true if screen.has_local_model => Ok(screen.mark_sensitive(ClassifiedBy::Path)?),
            true => Err(Ending::Blocked(format!("the instructions hold classified text; {NO_LOCAL_MODEL}"))),
            false => Ok(()),
        }
    }

    async fn remember(&self, text: &str, memory: &Recall<'_>) -> Result<String, Ending> {
        let Decision { verdict, rule } = self.policy.decide(Tool::MemoryWrite, Subject::Name("project/new"));
        if verdict == Verdict::Deny {
            return Err(Ending::Blocked(format!("the policy forbids /remember: {rule}")));
        }
        self.changes.tracker.before_write().await.map_err(Failure::from)?;
        Ok(memory.remember(text)?)
    }
}
