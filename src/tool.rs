//! The built-in tools, and what the policy must know of each. What a tool does is in its file under `tools/`.

/// What a rule's `match` is compared with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MatchOn {
    Command,
    Path,
    /// Of a sub-agent or a skill.
    Name,
    /// An entry of memory, as `scope/id`.
    MemoryEntry,
    /// No rule and no hook can name the tool.
    Nothing,
}

/// The most that a call can do. It decides what the call gets when no rule covers it, and what is saved before it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    ChangesFiles,
    ChangesMemory,
    RunsCommands,
    EndsWork,
}

macro_rules! tools {
    ($($tool:ident: $name:literal, $match_on:ident, $effect:ident;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Tool { $($tool),* }

        const TABLE: &[(Tool, &str, MatchOn, Effect)] = &[$((Tool::$tool, $name, MatchOn::$match_on, Effect::$effect)),*];
    };
}

// Tools are offered in this order, so that all requests share a prefix that the provider can cache.
tools! {
    Bash: "bash", Command, RunsCommands;
    Read: "read", Path, Reads;
    Write: "write", Path, ChangesFiles;
    Edit: "edit", Path, ChangesFiles;
    Grep: "grep", Path, Reads;
    Glob: "glob", Path, Reads;
    Agent: "agent", Name, Reads;
    Skill: "skill", Name, Reads;
    MemoryRead: "memory_read", MemoryEntry, Reads;
    MemoryWrite: "memory_write", MemoryEntry, ChangesMemory;
    GiveUp: "give_up", Nothing, EndsWork;
    Finding: "finding", Nothing, Reads;
}

impl Tool {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        TABLE.iter().map(|(tool, ..)| *tool)
    }

    /// The tools that rules, hooks and tool lists can name.
    pub fn governed() -> impl Iterator<Item = Self> + Clone {
        Self::all().filter(|tool| tool.is_governed())
    }

    pub fn governed_names() -> Vec<&'static str> {
        Self::governed().map(Self::name).collect()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    pub fn match_on(self) -> MatchOn {
        TABLE[self as usize].2
    }

    pub fn effect(self) -> Effect {
        TABLE[self as usize].3
    }

    pub fn is_governed(self) -> bool {
        self.match_on() != MatchOn::Nothing
    }
}

/// Lets a tool stand wherever a name from a model, a rule or an MCP server can.
impl AsRef<str> for Tool {
    fn as_ref(&self) -> &str {
        self.name()
    }
}
