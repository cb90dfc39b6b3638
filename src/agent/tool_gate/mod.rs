//! Every tool call passes here: record, hook, decide, run, redact.

mod authoriser;
mod execution;
mod findings;
mod folder_instructions;
mod shortening;

use std::time::Instant;

use serde_json::Value;

use super::role::Role;
use crate::changes::Tracker;
use crate::evidence::event::{Content, Event, Payload, ToolStatus, Verdict};
use crate::hooks::{HookAnswer, HookRunner, Occasion, remarks};
use crate::instructions::Instructions;
use crate::mcp::{McpCall, Servers};
use crate::message::{Call, MAX_NESTING, ToolSpec, nests_within};
use crate::outcome::{Ending, Failure};
use crate::policy::{APPROVED, Decision, Policy, Subject};
use crate::resume::Approved;
use crate::session::{Interrupt, Recorder, Screen};
use crate::tool::{Effect, MatchOn, Tool};
use crate::tools::{self, Action, CallContext, Caller, Target, Toolbox, Workbench};

pub use authoriser::Authoriser;
use authoriser::Ruling;

const MAX_TOOL_NAME_BYTES: usize = 128;

pub struct ToolGate<'a> {
    recorder: &'a Recorder<'a>,
    interrupt: &'a Interrupt,
    authoriser: Authoriser<'a>,
    toolbox: Toolbox<'a>,
    servers: &'a Servers,
    tracker: &'a Tracker,
    instructions: &'a Instructions,
    /// The tools that the session's own agent is offered.
    specs: &'a [ToolSpec],
}

/// The agent whose call passes the gate.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub role: Role<'a>,
    pub hooks: HookRunner<'a>,
    pub caller: &'a dyn Caller,
    /// The bytes that the result may take in the next request, where the budget is that tight.
    pub room: Option<usize>,
}

/// A call's result, screened for classified content and not yet on record.
pub struct Ran {
    pub status: ToolStatus,
    pub text: String,
    pub exit_code: Option<i32>,
    /// The run ends once this result is on record.
    pub ending: Option<Ending>,
}

impl Ran {
    fn new(status: ToolStatus, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), exit_code: None, ending: None }
    }
}

impl<'a> ToolGate<'a> {
    pub fn new(
        toolbox: Toolbox<'a>,
        servers: &'a Servers,
        specs: &'a [ToolSpec],
        policy: &'a Policy,
        tracker: &'a Tracker,
        instructions: &'a Instructions,
        interrupt: &'a Interrupt,
    ) -> Self {
        let Screen { recorder, classifier, has_local_model } = *toolbox.screen;
        let authoriser = Authoriser { policy, classifier, has_local_model, workspace: &toolbox.workbench.workspace };
        Self { recorder, interrupt, authoriser, toolbox, servers, tracker, instructions, specs }
    }

    pub(super) fn workbench(&self) -> &Workbench {
        self.toolbox.workbench
    }

    pub(super) fn offered(&self, role: Role<'_>) -> Vec<ToolSpec> {
        self.specs.iter().filter(|spec| role.has_tool(&spec.name)).cloned().collect()
    }

    /// Whether an agent in this role could change anything without approval.
    pub(super) fn can_write(&self, role: Role<'_>, hooks: HookRunner<'_>) -> bool {
        let policy = self.authoriser.policy;
        let with_hooks = hooks.can_allow_calls().then(|| policy.allowed_by_hook());
        self.offered(role).iter().any(|spec| match Tool::named(&spec.name).map(Tool::effect) {
            Some(Effect::EndsWork) => false,
            Some(Effect::RunsCommands) => self.tracker.commands_can_write,
            _ => with_hooks.as_ref().unwrap_or(policy).may_grant(&spec.name),
        })
    }

    /// Whether `path` is a text of at most `max_bytes`, whose reading needs no approval and classifies nothing.
    pub(super) async fn allows_reading(&self, path: &str, max_bytes: u64) -> Result<bool, Ending> {
        let Some(text) = self.interrupt.guard(self.workbench().small_text(path, max_bytes)).await? else {
            return Ok(false);
        };
        self.on_sandbox(self.workbench().sandbox.learn_reach()).await?;
        Ok(self.authoriser.may_show(path, &text))
    }

    /// Returns the call's `ToolResult`, which is recorded however the call ends.
    pub(super) async fn pass(
        &self,
        call: &Call,
        approved: Option<&Approved>,
        from: Requester<'_>,
    ) -> Result<Event, Ending> {
        self.interrupt.check()?;
        let started = Instant::now();
        // Any other name is the model's own text, which has no place in a payload.
        let tool = if self.is_known(&call.name) { &call.name } else { "unknown" }.to_owned();
        let call_id = call.id.clone();
        let arguments = serde_json::from_str(&call.arguments).ok().filter(|value| nests_within(value, MAX_NESTING));
        let arguments = arguments.unwrap_or_else(|| Value::from(call.arguments.as_str()));
        let content = Content { arguments: Some(arguments.clone()), ..Content::default() };
        self.recorder.record(Payload::ToolCall { call_id: call_id.clone(), tool: tool.clone() }, Some(content))?;

        let cancelled =
            |ending| Ran { ending: Some(ending), ..Ran::new(ToolStatus::Cancelled, "Cancelled: the run ended.") };
        let Ran { status, mut text, exit_code, ending } =
            self.handle(call, arguments, approved, from).await.unwrap_or_else(cancelled);

        if let Some(room) = from.room {
            self.shorten(&mut text, room)?;
        }
        let duration_ms = u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX);
        let result = Payload::ToolResult { call_id, tool, status, exit_code, duration_ms };
        let result = self.recorder.record(result, Some(Content::text(text)))?;
        ending.map_or(Ok(result), Err)
    }

    async fn handle(
        &self,
        call: &Call,
        arguments: Value,
        approved: Option<&Approved>,
        from: Requester<'_>,
    ) -> Result<Ran, Ending> {
        let (call_id, tool, policy) = (call.id.as_str(), call.name.as_str(), self.authoriser.policy);
        if from.role.is_judge() && !from.role.has_tool(tool) {
            // The operator's judge is no part of the work, so its slip is no denial.
            return Ok(Ran::new(ToolStatus::Failed, "Not run: you can only read and search."));
        }
        if tool == Tool::GiveUp.name() {
            // However its arguments are spelled, the call means that the work is not done.
            return self.execute(Some(Tool::GiveUp), &tools::GiveUp {}, self.context(call, from)).await;
        }
        if tool == Tool::Finding.name() {
            return self.take_finding(call, &arguments, from).await;
        }
        if self.is_known(tool) && !from.role.has_tool(tool) {
            return self.deny(call, "built-in: this agent does not have that tool");
        }
        let action = match self.parse(tool, &arguments) {
            Ok(action) => action,
            Err(_) if self.is_known(tool) && !policy.offers(tool) => {
                return self.deny(call, &policy.decide(tool, Subject::None).rule);
            }
            Err(problem) => return Ok(Ran::new(ToolStatus::Failed, problem)),
        };

        let hooked = from.hooks.fire(Occasion::PreToolUse { call_id, tool, arguments: &arguments }).await?;
        let HookAnswer { block, permission, arguments: rewritten, context, .. } = hooked;
        if let Some(reason) = &block {
            let denied = self.deny(call, "a PreToolUse hook blocked it")?;
            return Ok(Ran { text: denied.text + &remarks([reason]), ..denied });
        }
        // What a hook has rewritten is decided afresh, and nobody has approved it.
        let (action, arguments, approved) = match rewritten.filter(|rewritten| *rewritten != arguments) {
            None => (action, arguments, approved),
            Some(rewritten) => match self.parse(tool, &rewritten) {
                Ok(action) => (action, rewritten, None),
                Err(_) => return self.deny(call, "a PreToolUse hook rewrote it into no valid call"),
            },
        };

        let mut ran = match self.decide(tool, &*action, permission, approved).await? {
            Decision { verdict: Verdict::Deny, rule } => self.deny(call, &rule)?,
            Decision { verdict: Verdict::Ask, rule } => self.ask(call, &*action, arguments, &rule, from.hooks).await?,
            Decision { verdict: Verdict::Allow, rule } => self.allow(call, &*action, &arguments, &rule, from).await?,
        };
        ran.text += &remarks(&context);
        Ok(ran)
    }

    async fn decide(
        &self,
        tool: &str,
        action: &dyn Action,
        hook: Option<Verdict>,
        approved: Option<&Approved>,
    ) -> Result<Decision, Ending> {
        if let Some(reason) = action.objection(&self.toolbox) {
            return Ok(Decision::built_in(Verdict::Deny, reason));
        }
        let target = action.target();
        let uses_files = Tool::named(tool).is_some_and(|tool| tool.match_on() == MatchOn::Path);
        // File tools reach what commands may reach. Listing the workspace needs no such knowledge.
        if uses_files && (tool != Tool::Glob.name() || matches!(target, Target::Path(_))) {
            self.on_sandbox(self.workbench().sandbox.learn_reach()).await?;
        }
        let Ruling { mut decision, classified } = self.authoriser.rule(tool, &target, hook);
        // An approval lifts only an `ask`, and only while the call would still do what was shown.
        if decision.verdict == Verdict::Ask && approved.is_some_and(|approved| self.is_as_shown(action, approved)) {
            decision = Decision { verdict: Verdict::Allow, rule: format!("{APPROVED}{}", decision.rule) };
        }
        if let (Verdict::Allow, Some(by)) = (decision.verdict, classified) {
            self.toolbox.screen.mark_sensitive(by)?;
        }
        Ok(decision)
    }

    fn deny(&self, call: &Call, rule: &str) -> Result<Ran, Ending> {
        self.record_decision(call, Verdict::Deny, rule)?;
        Ok(Ran::new(ToolStatus::Denied, format!("Denied ({rule}). Do not work around it.")))
    }

    async fn ask(
        &self,
        call: &Call,
        action: &dyn Action,
        arguments: Value,
        rule: &str,
        hooks: HookRunner<'_>,
    ) -> Result<Ran, Ending> {
        self.record_decision(call, Verdict::Ask, rule)?;
        let content = Content { text: self.preview(action), arguments: Some(arguments), ..Content::default() };
        self.recorder
            .record(Payload::ApprovalRequested { call_id: call.id.clone(), tool: call.name.clone() }, Some(content))?;
        hooks.fire(Occasion::Notification { message: &format!("A call to {} needs approval", call.name) }).await?;
        let text = format!("Not run: this needs approval ({rule}). It is recorded for review; do not work around it.");
        Ok(Ran::new(ToolStatus::ApprovalRequired, text))
    }

    async fn allow(
        &self,
        call: &Call,
        action: &dyn Action,
        arguments: &Value,
        rule: &str,
        from: Requester<'_>,
    ) -> Result<Ran, Ending> {
        self.record_decision(call, Verdict::Allow, rule)?;
        let mut ran = self.execute(Tool::named(&call.name), action, self.context(call, from)).await?;
        if ran.ending.is_some() {
            return Ok(ran);
        }
        let (call_id, tool, failed) = (call.id.as_str(), call.name.as_str(), ran.status == ToolStatus::Failed);
        match from.hooks.fire(Occasion::PostToolUse { call_id, tool, arguments, text: &ran.text, failed }).await {
            Ok(after) => {
                if after.output.as_ref().is_some_and(|output| output != ran.text.trim_end()) {
                    self.workbench().forget_folded(&ran.text);
                }
                ran.text = after.output.unwrap_or(ran.text) + &remarks(after.block.iter().chain(&after.context))
            }
            Err(ending) => ran.ending = Some(ending),
        }
        if let Err(ending) = self.add_folder_instructions(&mut ran, call, action, arguments, from.role).await {
            ran.ending = Some(ending);
        }
        Ok(ran)
    }

    /// The error is for the model.
    fn parse(&self, tool: &str, arguments: &Value) -> Result<Box<dyn Action + 'a>, String> {
        if !arguments.is_object() {
            return Err(format!(
                "Not run: the arguments were not a complete JSON object of at most {MAX_NESTING} levels."
            ));
        }
        let mut action: Box<dyn Action> = match self.is_mcp(tool) {
            true => Box::new(McpCall { servers: self.servers, tool: tool.to_owned(), arguments: arguments.clone() }),
            false => tools::action(tool, arguments)?,
        };
        action.resolve(&self.toolbox)?;
        Ok(action)
    }

    /// A tool that the policy never allows is not listed, and calling it anyway is a denial.
    fn is_mcp(&self, tool: &str) -> bool {
        let is_plain = tool.len() <= MAX_TOOL_NAME_BYTES
            && tool.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        self.servers.specs().iter().any(|spec| spec.name == tool)
            || tool.starts_with("mcp__") && is_plain && !self.authoriser.policy.offers(tool)
    }

    fn is_known(&self, tool: &str) -> bool {
        Tool::named(tool).is_some() || self.is_mcp(tool)
    }

    fn context<'c>(&'c self, call: &'c Call, from: Requester<'c>) -> CallContext<'c> {
        CallContext { id: &call.id, caller: from.caller, toolbox: &self.toolbox }
    }

    fn preview(&self, action: &dyn Action) -> Option<String> {
        action.preview(&self.toolbox, &|path, text| self.authoriser.may_show(path, text))
    }

    fn is_as_shown(&self, action: &dyn Action, approved: &Approved) -> bool {
        let mut now = self.preview(action);
        now.iter_mut().for_each(|diff| self.recorder.redactor().text(diff));
        // The two header lines are skipped, since they may hold an id that is made up anew each time.
        let hunks = |diff: &Option<String>| {
            diff.as_ref().map(|diff| diff.lines().skip(2).map(str::to_owned).collect::<Vec<_>>())
        };
        hunks(&now) == hunks(&approved.shown)
    }

    fn record_decision(&self, call: &Call, verdict: Verdict, rule: &str) -> Result<(), Failure> {
        self.recorder.decision(&call.id, &call.name, verdict, rule)
    }
}
