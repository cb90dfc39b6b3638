//! Decides whether a tool call may run. No I/O.

mod command;
mod gaps;
#[cfg(test)]
mod layer_tests;
mod paths;
mod recipients;
mod shell;
#[cfg(test)]
mod tests;
mod wrappers;

use std::sync::Arc;

pub use command::{CommandLine, Hit};
pub use paths::forced_ask;
pub use shell::{simple_commands, statement_ends};

use crate::config::{AllowList, McpName, Pattern, Rule, RuleSet, Settings};
use crate::evidence::event::{self, Layer, Recipient, Verdict};
use crate::tool::{Effect, MatchOn, Tool};

/// Starts the recorded rule of a call that a signed approval let through.
pub const APPROVED: &str = "approved: ";

/// What a call acts on.
#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    Command(&'a str),
    /// An agent, a skill, or a memory entry as `scope/id`.
    Name(&'a str),
    /// Both paths are normalised, and relative to the workspace when they are inside it.
    Path {
        named: &'a str,
        /// After symbolic links.
        resolved: &'a str,
        /// Beyond both the workspace and what commands can reach.
        outside: bool,
        /// Named like a secret, and open to commands all the same.
        shared: bool,
        /// Our own state, keys or export folder.
        hidden: bool,
    },
    None,
}

impl<'a> Subject<'a> {
    /// A path in the workspace that passes no link.
    pub fn inside(relative: &'a str) -> Self {
        Self::Path { named: relative, resolved: relative, outside: false, shared: false, hidden: false }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub verdict: Verdict,
    /// The rule with its file and line, or the built-in reason. It enters the journal, so it never quotes the subject.
    pub rule: String,
}

impl Decision {
    pub fn built_in(verdict: Verdict, reason: &str) -> Self {
        Self { verdict, rule: format!("built-in: {reason}") }
    }
}

#[derive(Debug, Clone)]
pub struct Policy {
    layers: Arc<[RuleSet]>,
    allow_lists: Arc<[AllowList]>,
    /// The sandbox lets commands neither write nor reach the network.
    commands_are_harmless: bool,
    memory_enabled: bool,
    hook_allows: bool,
}

/// Why a verdict was reached. Put into words only when a decision is recorded.
enum Ground<'a> {
    Rule(&'a Rule),
    /// The command line hides whether this rule applies.
    Doubt(&'a Rule),
    Closed(&'a RuleSet),
    BuiltIn(&'static str),
}

impl Policy {
    pub fn new(settings: &Settings) -> Self {
        Self {
            hook_allows: false,
            memory_enabled: settings.memory.enabled,
            layers: settings.permissions.layers.as_slice().into(),
            commands_are_harmless: settings.permissions.commands_are_harmless,
            allow_lists: settings.allow_lists.as_slice().into(),
        }
    }

    /// Whether every layer lets `recipient` have the conversation. The error names the rule and what to do.
    pub fn admits(&self, recipient: &Recipient) -> Result<(), String> {
        self.allow_lists.iter().try_for_each(|list| recipients::check(list, recipient))
    }

    /// For one call that a hook allows, which counts no more than an operator's `allow`.
    pub fn allowed_by_hook(&self) -> Self {
        Self { hook_allows: true, ..self.clone() }
    }

    pub fn decide(&self, tool: impl AsRef<str>, subject: Subject<'_>) -> Decision {
        let (verdict, ground) = self.judge(tool.as_ref(), subject);
        let rule = match ground {
            Ground::Rule(rule) => describe(rule),
            Ground::Doubt(rule) => format!("the command is too indirect to check against {}", describe(rule)),
            Ground::Closed(layer) => {
                let place = layer.closed_at.as_ref().map(ToString::to_string).unwrap_or_default();
                format!("default = \"deny\" ({place}), and no rule allows this")
            }
            Ground::BuiltIn(reason) => return Decision::built_in(verdict, reason),
        };
        Decision { verdict, rule }
    }

    /// False when every call of the tool would be denied.
    pub fn offers(&self, tool: impl AsRef<str>) -> bool {
        let tool = tool.as_ref();
        is_tool(tool)
            && !self.is_switched_off(tool)
            && self.layers.iter().all(|layer| {
                let denied = rules_for(layer, tool).any(|rule| rule.verdict == Verdict::Deny && rule.pattern.is_none());
                let has_way_in = rules_for(layer, tool).any(|rule| rule.verdict != Verdict::Deny);
                !denied && (layer.closed_at.is_none() || has_way_in)
            })
    }

    /// False when every call of every tool of this MCP server would be denied.
    pub fn offers_server(&self, server: &str) -> bool {
        let whole = McpName::Server(server);
        self.layers.iter().all(|layer| {
            let denied = layer.rules.iter().any(|rule| rule.verdict == Verdict::Deny && rule.covers_mcp(whole));
            let is_about =
                |rule: &Rule| rule.covers_mcp(whole) || McpName::parse(&rule.tool).is_some_and(|it| whole.covers(it));
            let has_way_in = layer.rules.iter().any(|rule| rule.verdict != Verdict::Deny && is_about(rule));
            !denied && (layer.closed_at.is_none() || has_way_in)
        })
    }

    /// Whether a rule, or the hook of [`Self::allowed_by_hook`], can let a tool make changes unasked.
    pub fn may_grant(&self, tool: impl AsRef<str>) -> bool {
        let tool = tool.as_ref();
        effect(tool) != Some(Effect::Reads)
            && (self.hook_allows || self.rules(tool).any(|rule| rule.verdict == Verdict::Allow))
    }

    /// Whether a tool other than the shell may change the workspace unasked.
    pub fn lets_tools_write(&self) -> bool {
        let mut writers =
            Tool::all().filter(|tool| matches!(tool.effect(), Effect::ChangesFiles | Effect::ChangesMemory));
        writers.any(|tool| self.offers(tool) && self.may_grant(tool))
    }

    /// Whether `grep` and `glob` may look at a file: `read` is allowed, and no pattern of theirs restricts it.
    pub fn searchable(&self, relative_path: &str) -> bool {
        let restricted = self
            .rules(Tool::Grep.name())
            .chain(self.rules(Tool::Glob.name()))
            .any(|rule| rule.verdict != Verdict::Allow && rule.pattern.is_some() && covers_path(rule, relative_path));
        !restricted && self.judge(Tool::Read.name(), Subject::inside(relative_path)).0 == Verdict::Allow
    }

    fn is_switched_off(&self, tool: &str) -> bool {
        !self.memory_enabled && Tool::named(tool).is_some_and(|tool| tool.match_on() == MatchOn::MemoryEntry)
    }

    fn rules<'a>(&'a self, tool: &str) -> impl Iterator<Item = &'a Rule> {
        self.layers.iter().flat_map(move |layer| rules_for(layer, tool))
    }

    fn judge(&self, tool: &str, subject: Subject<'_>) -> (Verdict, Ground<'_>) {
        if !is_tool(tool) {
            return (Verdict::Deny, Ground::BuiltIn("there is no such tool"));
        }
        if self.is_switched_off(tool) {
            return (Verdict::Deny, Ground::BuiltIn("memory is switched off"));
        }
        let target = match subject {
            Subject::Path { hidden: true, .. } => {
                return (Verdict::Deny, Ground::BuiltIn("counterfoil's state, keys and evidence are out of reach"));
            }
            Subject::Name(name) => Target::Paths([name, name]),
            Subject::Path { named, resolved, .. } => Target::Paths([named, resolved]),
            Subject::Command(text) if self.rules(tool).any(|rule| rule.pattern.is_some()) => {
                Target::Line(CommandLine::parse(text))
            }
            Subject::Command(_) | Subject::None => Target::Whole,
        };
        let first = |verdicts: &[Verdict], hit: Hit| {
            let of_twin = twins(tool).flat_map(|twin| self.rules(twin.name())).filter(|rule| rule.pattern.is_some());
            self.rules(tool)
                .chain(of_twin)
                .find(|rule| verdicts.contains(&rule.verdict) && target.restricted_by(rule) == hit)
        };

        if let Some(rule) = first(&[Verdict::Deny], Hit::Yes) {
            return (Verdict::Deny, Ground::Rule(rule));
        }
        for layer in self.layers.iter().filter(|layer| layer.closed_at.is_some()) {
            if target.covered_by(rules_for(layer, tool).filter(|rule| rule.verdict != Verdict::Deny)).is_none() {
                return (Verdict::Deny, Ground::Closed(layer));
            }
        }
        if let Some(rule) = first(&[Verdict::Ask], Hit::Yes) {
            return (Verdict::Ask, Ground::Rule(rule));
        }
        if let Some(rule) = first(&[Verdict::Deny, Verdict::Ask], Hit::Maybe) {
            return (Verdict::Ask, Ground::Doubt(rule));
        }
        if let Some(reason) = paths::forced_ask(subject, effect(tool).unwrap_or(Effect::ChangesFiles)) {
            return (Verdict::Ask, Ground::BuiltIn(reason));
        }
        let operator = self.layers.iter().filter(|layer| layer.layer == Layer::Operator);
        let grants = operator.flat_map(|layer| rules_for(layer, tool)).filter(|rule| rule.verdict == Verdict::Allow);
        if let Some(rule) = target.covered_by(grants) {
            return (Verdict::Allow, Ground::Rule(rule));
        }
        let (verdict, reason) = self.without_a_rule(tool);
        (verdict, Ground::BuiltIn(reason))
    }

    fn without_a_rule(&self, tool: &str) -> (Verdict, &'static str) {
        match effect(tool) {
            Some(Effect::Reads) => (Verdict::Allow, "reading the workspace is allowed"),
            _ if self.hook_allows => (Verdict::Allow, "a hook allows it"),
            Some(Effect::RunsCommands) if self.commands_are_harmless => {
                (Verdict::Allow, "commands are allowed while they can neither write nor reach the network")
            }
            Some(Effect::RunsCommands) => {
                (Verdict::Ask, "a command that could write or reach the network needs a rule that allows it")
            }
            None => (Verdict::Ask, "an MCP tool needs a rule that allows it"),
            Some(Effect::ChangesMemory) => (Verdict::Ask, "a change to memory needs a rule that allows it"),
            _ => (Verdict::Ask, "a change needs a rule that allows it, such as those of --policy edit"),
        }
    }
}

/// A subject in the form that patterns are compared with.
enum Target<'a> {
    Paths([&'a str; 2]),
    Line(CommandLine),
    /// Only a rule without a pattern applies.
    Whole,
}

impl Target<'_> {
    /// A restriction applies when it matches any part.
    fn restricted_by(&self, rule: &Rule) -> Hit {
        match (self, &rule.pattern) {
            (_, None) => Hit::Yes,
            (Self::Paths(paths), _) if paths.iter().any(|path| covers_path(rule, path)) => Hit::Yes,
            (Self::Line(line), Some(Pattern::Command(pattern))) => line.may_run(pattern),
            _ => Hit::No,
        }
    }

    /// A grant needs every part matched. Gives the rule that matched the first.
    fn covered_by<'r>(&self, mut rules: impl Iterator<Item = &'r Rule> + Clone) -> Option<&'r Rule> {
        let covering = |part: &dyn Fn(&Rule) -> bool| rules.clone().find(|rule| part(rule));
        let by_pattern = match self {
            Self::Paths([named, resolved]) => {
                covering(&|rule| covers_path(rule, resolved)).and(covering(&|rule| covers_path(rule, named)))
            }
            Self::Line(line) => {
                let each = line.grantable().iter().map(|command| covering(&|rule| covers_command(rule, command)));
                each.reduce(|first, next| next.and(first)).flatten()
            }
            Self::Whole => None,
        };
        by_pattern.or_else(|| rules.find(|rule| rule.pattern.is_none()))
    }
}

/// `None` for the tool of an MCP server.
fn effect(tool: &str) -> Option<Effect> {
    Tool::named(tool).map(Tool::effect)
}

/// The other tools whose restrictions on paths bind this one too.
fn twins(name: &str) -> impl Iterator<Item = Tool> {
    let tool = Tool::named(name).filter(|tool| tool.match_on() == MatchOn::Path);
    let binds = move |other: &Tool| match tool {
        // A search leaves out each restricted file instead: see `Policy::searchable`.
        None | Some(Tool::Grep | Tool::Glob) => false,
        Some(tool) if tool.effect() == Effect::Reads => *other == Tool::Read,
        // Any tool that changes files can give one any content.
        Some(_) => other.effect() == Effect::ChangesFiles,
    };
    Tool::all().filter(move |other| Some(*other) != tool).filter(binds)
}

fn is_tool(name: &str) -> bool {
    Tool::named(name).is_some_and(Tool::is_governed) || matches!(McpName::parse(name), Some(McpName::Tool(..)))
}

fn rules_for<'a>(layer: &'a RuleSet, tool: &str) -> impl Iterator<Item = &'a Rule> + Clone {
    let mcp = McpName::parse(tool);
    layer.rules.iter().filter(move |rule| match mcp {
        Some(tool) => rule.covers_mcp(tool),
        None => rule.tool == tool,
    })
}

fn covers_path(rule: &Rule, path: &str) -> bool {
    matches!(&rule.pattern, Some(Pattern::Path { globs, .. }) if globs.is_match(path))
}

fn covers_command(rule: &Rule, command: &str) -> bool {
    matches!(&rule.pattern, Some(Pattern::Command(pattern)) if command::matches(pattern, command))
}

fn describe(rule: &Rule) -> String {
    let pattern = rule.pattern.as_ref().map(|pattern| format!(" \"{}\"", pattern.text())).unwrap_or_default();
    let reason = rule.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{} {}{pattern} ({}){reason}", event::label(&rule.verdict), rule.tool, rule.place)
}
