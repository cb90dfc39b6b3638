//! Every tool call passes here: record, hook, decide, run, redact.

use std::time::Instant;

use futures_util::future::join;
use serde_json::Value;

use super::delegation::Role;
use super::hooking::remarks;
use super::screen::{self, NO_LOCAL_MODEL};
use super::{Approved, Interrupt, ModelGate, Recall, Recorder, Screen, unmask};
use crate::budget::likely_tokens;
use crate::changes::Tracker;
use crate::classify::Classifier;
use crate::config::{Settings, TOOLS};
use crate::definitions::Definitions;
use crate::event::{ClassifiedBy, Content, Event, Payload, Purpose, Scope, Shaping, ToolStatus, Verdict};
use crate::hooks::{Hooks, Occasion, Outcome};
use crate::mcp::Servers;
use crate::message::{Call, MAX_NESTING, ToolSpec, nests_within};
use crate::outcome::{Ending, ErrorCode, Failure};
use crate::policy::{Decision, Policy, Subject};
use crate::tools::{self, Action, Folded, Output, Tools};
use crate::workspace::Workspace;

#[derive(Clone, Copy)]
pub struct ToolGate<'a> {
    pub recorder: &'a Recorder<'a>,
    pub interrupt: &'a Interrupt,
    pub settings: &'a Settings,
    pub policy: &'a Policy,
    pub screen: &'a Screen<'a>,
    pub workspace: &'a Workspace,
    pub tracker: &'a Tracker,
    pub tools: &'a Tools,
    pub memory: &'a Recall<'a>,
    pub servers: &'a Servers,
    pub hooks: &'a Hooks,
    pub model: &'a ModelGate<'a>,
    pub definitions: &'a Definitions,
    /// The tools that the session's own agent is offered.
    pub specs: &'a [ToolSpec],
    /// What every agent is told of its surroundings.
    pub briefing: &'a str,
    pub role: Option<Role<'a>>,
}

pub(super) struct Ran {
    pub status: ToolStatus,
    pub text: String,
    pub exit_code: Option<i32>,
    /// The run ends once this result is on record.
    ending: Option<Ending>,
}

impl Ran {
    fn not(status: ToolStatus, text: impl ToString) -> Self {
        Self { status, text: text.to_string(), exit_code: None, ending: None }
    }
}

/// The built-in tools that the policy can ever allow.
pub fn offered_tools(policy: &Policy, definitions: &Definitions) -> Vec<ToolSpec> {
    let is_of_use = |name: &str| name != "skill" || !definitions.skills.is_empty();
    tools::specs().into_iter().filter(|spec| policy.offers(&spec.name) && is_of_use(&spec.name)).collect()
}

impl ToolGate<'_> {
    pub(super) fn offered(&self) -> Vec<ToolSpec> {
        self.specs.iter().filter(|spec| self.role_allows(&spec.name)).cloned().collect()
    }

    /// A tool that the policy never allows is not listed, and calling it anyway is a denial.
    fn is_mcp(&self, tool: &str) -> bool {
        let is_plain =
            tool.len() <= 128 && tool.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        self.servers.specs().iter().any(|spec| spec.name == tool)
            || tool.starts_with("mcp__") && is_plain && !self.policy.offers(tool)
    }

    fn role_allows(&self, tool: &str) -> bool {
        self.role.is_none_or(|role| tool != "agent" && (role.allows)(tool))
    }

    /// Returns the call's `ToolResult`, which is recorded however the call ends.
    pub(super) async fn pass(&self, call: &Call, approved: Option<&Approved>) -> Result<Event, Ending> {
        self.interrupt.check()?;
        let started = Instant::now();
        let known = TOOLS.contains(&call.name.as_str()) || self.is_mcp(&call.name);
        let (call_id, tool) = (call.id.clone(), if known { &call.name } else { "unknown" }.to_owned());
        let arguments = serde_json::from_str(&call.arguments).ok().filter(|value| nests_within(value, MAX_NESTING));
        let arguments = arguments.unwrap_or_else(|| Value::from(call.arguments.as_str()));
        let content = Content { arguments: Some(arguments.clone()), ..Content::default() };
        self.recorder.record(Payload::ToolCall { call_id: call_id.clone(), tool: tool.clone() }, Some(content))?;

        let cancelled =
            |ending| Ran { ending: Some(ending), ..Ran::not(ToolStatus::Cancelled, "Cancelled: the run ended.") };
        let Ran { status, text, exit_code, ending } =
            self.handle(call, known, arguments, approved).await.unwrap_or_else(cancelled);
        let duration_ms = u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX);
        let result = Payload::ToolResult { call_id, tool, status, exit_code, duration_ms };
        let result = self.recorder.record(result, Some(Content::text(text)))?;
        ending.map_or(Ok(result), Err)
    }

    async fn handle(
        &self,
        call: &Call,
        known: bool,
        arguments: Value,
        approved: Option<&Approved>,
    ) -> Result<Ran, Ending> {
        let (call_id, tool) = (call.id.as_str(), call.name.as_str());
        if self.role.is_some_and(|role| role.purpose == Purpose::Hook) && !self.role_allows(tool) {
            // The operator's judge is no part of the work, so its slip is no denial.
            return Ok(Ran::not(ToolStatus::Failed, "Not run: you can only read and search."));
        }
        if known && !self.role_allows(tool) {
            return self.deny(call, "built-in: this agent does not have that tool".to_owned());
        }
        let action = match self.parse(tool, &arguments) {
            Ok(action) => action,
            Err(_) if known && !self.policy.offers(tool) => {
                return self.deny(call, self.policy.decide(tool, Subject::None).rule);
            }
            Err(problem) => return Ok(Ran::not(ToolStatus::Failed, problem)),
        };
        let hooked = self.fire(Occasion::PreToolUse { call_id, tool, arguments: &arguments }).await?;
        let Outcome { block, permission, arguments: rewritten, context, .. } = hooked;
        if let Some(reason) = &block {
            let denied = self.deny(call, "a PreToolUse hook blocked it".to_owned())?;
            return Ok(Ran { text: denied.text + &remarks([reason]), ..denied });
        }
        // What a hook has rewritten is decided afresh, and nobody has approved it.
        let (action, arguments, approved) = match rewritten.filter(|rewritten| *rewritten != arguments) {
            None => (action, arguments, approved),
            Some(rewritten) => match self.parse(tool, &rewritten) {
                Ok(action) => (action, rewritten, None),
                Err(_) => return self.deny(call, "a PreToolUse hook rewrote it into no valid call".to_owned()),
            },
        };
        let mut ran = match self.judge(tool, &action, permission, approved)? {
            Decision { verdict: Verdict::Deny, rule } => self.deny(call, rule)?,
            Decision { verdict: Verdict::Ask, rule } => self.ask(call, &action, arguments, &rule).await?,
            Decision { verdict: Verdict::Allow, rule } => self.allow(call, action, &arguments, &rule).await?,
        };
        ran.text += &remarks(&context);
        Ok(ran)
    }

    fn judge(
        &self,
        tool: &str,
        action: &Action,
        hook: Option<Verdict>,
        approved: Option<&Approved>,
    ) -> Result<Decision, Failure> {
        let granted = (hook == Some(Verdict::Allow)).then(|| self.policy.allowed_by_hook());
        let mut decision = self.decide(granted.as_ref().unwrap_or(self.policy), tool, action)?;
        if hook == Some(Verdict::Ask) && decision.verdict == Verdict::Allow {
            decision = Decision { verdict: Verdict::Ask, rule: "a PreToolUse hook asks for it".to_owned() };
        }
        // An approval lifts only an `ask`, and only while the call would still do what was shown.
        let is_approved = decision.verdict == Verdict::Ask && approved.is_some_and(|its| self.is_as_shown(action, its));
        if is_approved { self.lift(action, &decision.rule) } else { Ok(decision) }
    }

    async fn ask(&self, call: &Call, action: &Action, arguments: Value, rule: &str) -> Result<Ran, Ending> {
        self.record_decision(call, Verdict::Ask, rule)?;
        let content = Content { text: self.preview(action), arguments: Some(arguments), ..Content::default() };
        self.recorder
            .record(Payload::ApprovalRequested { call_id: call.id.clone(), tool: call.name.clone() }, Some(content))?;
        self.fire(Occasion::Notification { message: &format!("A call to {} needs approval", call.name) }).await?;
        let text = format!("Not run: this needs approval ({rule}). It is recorded for review; do not work around it.");
        Ok(Ran::not(ToolStatus::ApprovalRequired, text))
    }

    async fn allow(&self, call: &Call, action: Action, arguments: &Value, rule: &str) -> Result<Ran, Ending> {
        self.record_decision(call, Verdict::Allow, rule)?;
        let mut ran = match unmask::contents(action, self.recorder.redactor(), self.workspace) {
            Ok(action) => self.execute(&call.id, action).await?,
            Err(refusal) => return Ok(Ran::not(ToolStatus::Failed, refusal)),
        };
        let (call_id, tool, failed) = (call.id.as_str(), call.name.as_str(), ran.status == ToolStatus::Failed);
        match self.fire(Occasion::PostToolUse { call_id, tool, arguments, text: &ran.text, failed }).await {
            Ok(after) => {
                ran.text = after.output.unwrap_or(ran.text) + &remarks(after.block.iter().chain(&after.context))
            }
            Err(ending) => ran.ending = Some(ending),
        }
        Ok(ran)
    }

    /// The error is for the model.
    fn parse(&self, tool: &str, arguments: &Value) -> Result<Action, String> {
        if !arguments.is_object() {
            return Err(format!(
                "Not run: the arguments were not a complete JSON object of at most {MAX_NESTING} levels."
            ));
        }
        let action = match self.is_mcp(tool) {
            true => Action::Mcp { tool: tool.to_owned(), arguments: arguments.clone() },
            false => Action::parse(tool, arguments)?,
        };
        let action = unmask::subject(action, self.recorder.redactor()).map_err(|refusal| refusal.to_string())?;
        self.memory.resolve(action).map_err(|error| error.to_string())
    }

    fn deny(&self, call: &Call, rule: String) -> Result<Ran, Ending> {
        self.record_decision(call, Verdict::Deny, &rule)?;
        Ok(Ran::not(ToolStatus::Denied, format!("Denied ({rule}). Do not work around it.")))
    }

    fn record_decision(&self, call: &Call, decision: Verdict, rule: &str) -> Result<(), Failure> {
        let (call_id, tool, rule) = (call.id.clone(), call.name.clone(), rule.to_owned());
        self.recorder.record(Payload::PermissionDecided { call_id, tool, decision, rule }, None).map(drop)
    }

    /// Runs what has been allowed and recorded, and screens its output.
    pub(super) async fn execute(&self, call_id: &str, action: Action) -> Result<Ran, Ending> {
        let can_write = match action {
            Action::Write { .. } | Action::Edit { .. } | Action::Mcp { .. } => true,
            Action::MemoryWrite { scope, .. } => scope == Scope::Project,
            Action::Bash { .. } => self.tracker.commands_can_write,
            _ => false,
        };
        let secrets = async {
            if !matches!(action, Action::Bash { .. } | Action::Mcp { .. }) {
                return Ok(());
            }
            self.tools.learn_committed_secrets().await.map_err(|error| {
                Failure::new(ErrorCode::Sandbox, format!("cannot read the secrets files in git's history: {error}"))
            })
        };
        let baseline = async { if can_write { self.tracker.before_write().await } else { Ok(()) } };
        // Side by side, since each is slow the first time in a large repository.
        let (secrets, baseline) = self.interrupt.guard(join(secrets, baseline)).await?;
        secrets?;
        baseline.map_err(Failure::from)?;
        let Output { text, failed, exit_code, source, folded } = match (self.memory.run(&action)?, action) {
            (Some(output), _) => output,
            (_, Action::Agent { name, prompt }) => self.delegate(call_id, &name, prompt).await?,
            (_, Action::Bash { command, timeout }) => {
                self.interrupt
                    .guard(self.tools.run(Action::Bash { command: self.hooks.with_exports(command), timeout }))
                    .await?
            }
            (_, Action::Skill { name }) => self.skill(&name),
            (_, Action::Mcp { tool, arguments }) => {
                self.interrupt.guard(self.servers.call(&tool, arguments, self.settings.output_limit)).await?
            }
            (_, action) => self.interrupt.guard(self.tools.run(action)).await?,
        };
        if let Some(Folded { bytes, redactions }) = folded {
            // Without folding, no more than the limit would have been sent.
            let saved_tokens =
                likely_tokens(bytes.min(self.settings.output_limit as u64).saturating_sub(text.len() as u64));
            let folded = Payload::ContextShaped { action: Shaping::Folded, results: 1, saved_tokens, before: None };
            self.recorder.record_redacted(folded, redactions)?;
        }
        let admitted = source.map_or(Ok(true), |source| self.screen.admits(&source))? && self.screen.admits(&text)?;
        let (status, text) = match (admitted, failed) {
            (false, _) => (ToolStatus::Withheld, "The output holds classified content, so it is withheld.".to_owned()),
            (true, true) => (ToolStatus::Failed, text),
            (true, false) => (ToolStatus::Ok, text),
        };
        Ok(Ran { status, text, exit_code, ending: None })
    }

    fn lift(&self, action: &Action, rule: &str) -> Result<Decision, Failure> {
        let place = action.path().map(|path| self.workspace.locate(path));
        let classified = place.and_then(|place| screen::file(self.screen.classifier, self.workspace, &place));
        classified.map_or(Ok(()), |by| self.screen.mark_sensitive(by))?;
        Ok(Decision { verdict: Verdict::Allow, rule: format!("approved: {rule}") })
    }

    fn decide(&self, policy: &Policy, tool: &str, action: &Action) -> Result<Decision, Failure> {
        let Screen { classifier, has_local_model, .. } = *self.screen;
        let (decision, classified) = decide(policy, classifier, has_local_model, self.workspace, tool, action);
        if matches!(action, Action::Mcp { .. }) && self.recorder.is_sensitive() && !self.servers.is_local(tool) {
            return Ok(Decision {
                verdict: Verdict::Deny,
                rule: "built-in: a sensitive session uses only local servers".to_owned(),
            });
        }
        if let Action::MemoryRead { id } = action
            && !has_local_model
            && self.memory.is_sensitive(id)
        {
            return Ok(Decision { verdict: Verdict::Deny, rule: format!("built-in: {NO_LOCAL_MODEL}") });
        }
        classified.map_or(Ok(()), |by| self.screen.mark_sensitive(by))?;
        Ok(decision)
    }
}

/// Records nothing. Also says whether running the call would make the session sensitive.
pub fn decide(
    policy: &Policy,
    classifier: &Classifier,
    has_local_model: bool,
    workspace: &Workspace,
    tool: &str,
    action: &Action,
) -> (Decision, Option<ClassifiedBy>) {
    if let Action::Bash { command, .. } = action {
        return (policy.decide(tool, Subject::Command(command)), None);
    }
    if let Some(name) = action.name() {
        return (policy.decide(tool, Subject::Name(&name)), None);
    }
    if action.kept_output().is_some() && policy.offers(tool) {
        return (Decision { verdict: Verdict::Allow, rule: "built-in: output of an allowed command".to_owned() }, None);
    }
    let Some(place) = action.path().map(|path| workspace.locate(path)) else {
        return (policy.decide(tool, Subject::None), None);
    };
    let decision = policy.decide(tool, place.subject());
    match screen::file(classifier, workspace, &place).filter(|_| decision.verdict != Verdict::Deny) {
        Some(_) if !has_local_model => {
            (Decision { verdict: Verdict::Deny, rule: format!("built-in: {NO_LOCAL_MODEL}") }, None)
        }
        Some(by) if decision.verdict == Verdict::Allow => (decision, Some(by)),
        _ => (decision, None),
    }
}
