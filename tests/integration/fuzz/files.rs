//! What people write, and what their hooks answer.

use counterfoil::config::{self, Document, Flags, Role};
use counterfoil::definitions::{Agent, Skill};
use counterfoil::evidence::event::{MemoryRef, Scope, Verdict};
use counterfoil::hooks::{HookAnswer, Hooks, HooksFile, Occasion, assignments};
use counterfoil::memory::MemoryEntry;
use counterfoil::policy::{Policy, Subject};
use serde_json::json;

use super::fuzz_text;
use super::samples::{examples, samples};

pub const HOOKS: &str = r#"{"hooks": {
"PreToolUse": [{"matcher": "Bash|mcp__.*", "hooks": [{"type": "command", "command": "cat answer", "timeout": 30}]}],
"PostToolUse": [{"matcher": "^(?!Read)", "hooks": [{"type": "command", "if": "Edit(src/**)", "command": "a", "args": []}]}],
"Stop": [{"hooks": [{"type": "prompt", "prompt": "Done? $ARGUMENTS"}, {"type": "command", "command": "a", "async": true}]}]
}}"#;

/// A project's file loosens nothing.
pub fn configuration() {
    let defaults = config::resolve(&[], &Flags::default()).unwrap();
    let (limits, sandbox) = (defaults.limits, defaults.sandbox);
    fuzz_text(&[examples("toml"), samples("policies", "*.toml")].concat(), 1, move |text| {
        let resolve = |role| {
            let document = Document { name: "file.toml".into(), role, text: text.into() };
            config::resolve(&[document], &Flags::default()).map_err(|error| error.to_string())
        };
        if let Ok(project) = resolve(Role::Project) {
            assert!(project.limits.session_tokens <= limits.session_tokens);
            assert!(project.limits.timeout_ms <= limits.timeout_ms && project.provider.is_none());
            let powers = |it: &config::Settings| (it.sandbox.enabled, it.sandbox.workspace, it.sandbox.network);
            assert_eq!(powers(&project), (sandbox.enabled, sandbox.workspace, sandbox.network));
            let write = Policy::new(&project).decide(
                "write",
                Subject::Path { named: "a", resolved: "a", outside: false, shared: false, hidden: false },
            );
            assert_ne!(write.verdict, Verdict::Allow);
        }
        resolve(Role::Organisation).is_ok() | resolve(Role::Config).is_ok()
    });
}

pub fn units() {
    fuzz_text(&["200000", "200_000", "1.5m", "20k", "1h 30m", "90s", "1.5h", "2days 10ms 999999999ns"], 1, |text| {
        let (tokens, duration) = (config::parse_tokens(text), config::parse_duration(text));
        assert!(tokens != Ok(0) && !duration.as_ref().is_ok_and(|duration| duration.is_zero()));
        tokens.is_ok() || duration.is_ok()
    });
}

/// The files of agents, skills and memory.
pub fn definitions() {
    let mut files = [examples("markdown"), samples("tests/formats", "style.md")].concat();
    files.push(
        "---\nname: a\ndescription: Use when: \"x\"\n  and y\ntools: Read, Bash(git diff:*), mcp__a\n---\nGo.".into(),
    );
    files.push(
        "---\nname: b\ndescription: >-\n  Long\ntools: &t\n  - Read\ndisallowedTools: *t\nmaxTurns: 3\n---\nGo.".into(),
    );
    files.push("---\ntitle: 'It''s'\nsensitive: true\n---\n# Text\n".into());
    fuzz_text(&files, 1, |file| {
        let agent = Agent::parse(file, "a.md").ok().flatten();
        let skill = Skill::parse(file, "skills/a/SKILL.md").ok().flatten();
        let entry = MemoryEntry::parse(MemoryRef { scope: Scope::Global, id: "a".into() }, file);
        agent.is_some_and(|agent| agent.allows("read")) | skill.is_some() | entry.is_ok()
    });
}

pub fn hook_files() {
    fuzz_text(&[examples("json"), vec![HOOKS.into()]].concat(), 1, |text| {
        let Ok(HooksFile { handlers, declared, .. }) = HooksFile::parse(text, "hooks.json") else { return false };
        assert!(handlers.len() <= declared.len());
        let (mut hooks, arguments) = (Hooks::default(), &json!({"path": "src/a.rs"}));
        hooks.handlers = handlers;
        hooks.matching(&Occasion::PreToolUse { call_id: "a", tool: "bash", arguments });
        hooks.matching(&Occasion::PostToolUse { call_id: "a", tool: "edit", arguments, text: "", failed: false });
        true
    });
}

pub const HOOK_ANSWERS: [&str; 5] = [
    r#"{"decision":"block","reason":"No.","continue":false,"stopReason":"Enough."}"#,
    r#"{"hookSpecificOutput":{"permissionDecision":"allow","updatedInput":{"file_path":"/a/b","offset":2}}}"#,
    "checking\n{\"hookSpecificOutput\":{\"permissionDecision\":\"deny\",\"additionalContext\":\"a\"}}",
    "```json\n{\"ok\": false, \"reason\": \"No.\"}\n```",
    "export A='b c'\nB=\"$A\"\n",
];

pub fn hook_verdicts() {
    let handlers = HooksFile::parse(HOOKS, "hooks.json").unwrap().handlers;
    fuzz_text(&HOOK_ANSWERS, 1, move |text| {
        let occasion = Occasion::PreToolUse { call_id: "a", tool: "read", arguments: &json!({"path": "a"}) };
        assert!(assignments(text).all(|(name, _)| !name.contains('\n')));
        let judged = HookAnswer::of_answer(Ok(text), &handlers[0], &occasion);
        assert!(judged.block.is_some() || text.contains("true"), "a model's verdict failed open");
        judged.block.is_some()
    });
}
