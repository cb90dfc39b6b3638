//! The parts that an agent can play, and the tools that go with each.

use crate::definitions;
use crate::evidence::event::Purpose;
use crate::hooks::Subagent;
use crate::tool::Tool;

const JUDGE_TOOLS: [Tool; 3] = [Tool::Read, Tool::Grep, Tool::Glob];

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// The agent that got the operator's prompt.
    Main,
    Subagent {
        call_id: &'a str,
        definition: &'a definitions::Agent,
    },
    /// The agent of an `agent` hook.
    Judge,
}

impl<'a> Role<'a> {
    /// The session's policy applies as well.
    pub fn has_tool(self, name: &str) -> bool {
        match self {
            Self::Main => true,
            Self::Subagent { definition, .. } if name == Tool::Finding.name() => definition.allows(Tool::Read.name()),
            Self::Subagent { definition, .. } => name == Tool::GiveUp.name() || definition.allows(name),
            Self::Judge => JUDGE_TOOLS.iter().any(|tool| tool.name() == name),
        }
    }

    pub fn is_judge(self) -> bool {
        matches!(self, Self::Judge)
    }

    pub fn purpose(self) -> Purpose {
        match self {
            Self::Main => Purpose::Turn,
            Self::Subagent { .. } => Purpose::Subagent,
            Self::Judge => Purpose::Hook,
        }
    }

    pub fn subagent(self) -> Option<Subagent<'a>> {
        let Self::Subagent { call_id, definition } = self else { return None };
        Some(Subagent { id: call_id, name: &definition.name })
    }
}
