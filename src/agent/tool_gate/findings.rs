//! A finding quotes its file, so the hooks and rules of `read` decide on it.

use serde_json::{Value, json};

use super::{Ran, Requester, ToolGate};
use crate::context::standing;
use crate::evidence::event::{Event, Payload, ToolStatus, Verdict};
use crate::evidence::findings::Finding;
use crate::hooks::Occasion;
use crate::message::Call;
use crate::outcome::Ending;
use crate::tool::Tool;

/// This is no denial: a diff may show the model a file that it cannot open, and the review must not fail for that.
const UNREADABLE: &str = "Not recorded: you may not read this file. Report the problem in your reply.";

impl ToolGate<'_> {
    pub(super) async fn take_finding(
        &self,
        call: &Call,
        arguments: &Value,
        from: Requester<'_>,
    ) -> Result<Ran, Ending> {
        if !self.takes_findings() || !from.role.has_tool(&call.name) {
            return Ok(Ran::new(ToolStatus::Failed, "Not run: you have no such tool. Report it in your reply."));
        }
        let action = match self.parse(&call.name, arguments) {
            Ok(action) => action,
            Err(problem) => return Ok(Ran::new(ToolStatus::Failed, problem)),
        };
        let (tool, as_read) = (Tool::Read.name(), json!({ "path": arguments["path"] }));
        let hooked = from.hooks.fire(Occasion::PreToolUse { call_id: &call.id, tool, arguments: &as_read }).await?;
        if hooked.block.is_some() || hooked.arguments.is_some_and(|rewritten| rewritten["path"] != as_read["path"]) {
            return Ok(Ran::new(ToolStatus::Failed, UNREADABLE));
        }
        let decision = self.decide(tool, &*action, hooked.permission, None).await?;
        if decision.verdict != Verdict::Allow {
            return Ok(Ran::new(ToolStatus::Failed, UNREADABLE));
        }
        self.record_decision(call, Verdict::Allow, &decision.rule)?;
        self.execute(Some(Tool::Finding), &*action, self.context(call, from)).await
    }

    pub fn takes_findings(&self) -> bool {
        self.specs.iter().any(|spec| spec.name == Tool::Finding.name())
    }

    /// Keeps the findings of earlier runs that no rewind has dropped and that are about today's commit.
    pub fn take_up_findings(&self, events: &[Event]) {
        let mut is_same_commit = false;
        for event in standing(events) {
            match &event.payload {
                Payload::SessionStarted(run) => {
                    is_same_commit = run.base_commit == self.toolbox.reviewed.base_commit;
                    if run.tools.iter().any(|tool| tool == Tool::Finding.name()) && is_same_commit {
                        self.recorder.keep_findings([]);
                    }
                }
                Payload::FindingReported { .. } if is_same_commit => {
                    self.recorder.keep_findings(Finding::in_event(event))
                }
                _ => {}
            }
        }
    }
}
