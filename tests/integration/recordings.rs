//! A mistake in a recording is named with its line, its field and what is expected.

use crate::support::{Job, Run};

const FIRST: &str = r#"{"calls": [{"name": "glob", "arguments": {"pattern": "*"}}]}"#;

fn replay(job: &Job, recording: &str) -> Run {
    Run::of(&mut job.write("../replies", recording).configured(&["--replay", "../replies"]))
}

#[test]
fn each_mistake_is_named_before_anything_runs() {
    let job = Job::new();
    for (reply, words) in [
        (r#"{"txet": "a"}"#, "unknown field `txet`; write `text`"),
        (r#"{"content": "a"}"#, "unknown field `content`; use `text`, `calls`, `stop`, `usage`, `closing`"),
        (r#"{"text": null}"#, "`text` must be text in double quotes"),
        (r#"{"text": "a", "text": "b"}"#, "duplicate field `text`; correct"),
        (r#"{"closing": "true"}"#, "`closing` must be true or false"),
        (r#"{"stop": "end_turn"}"#, r#"`stop` must be "done", "output_cap", "refused" or "unknown""#),
        (r#"{"calls": {"name": "bash"}}"#, "`calls` must be a list"),
        (r#"{"calls": ["bash"]}"#, "`calls[0]` must be an object"),
        (r#"{"calls": [{"name": "a", "arguments": {}}, {"name": "b"}]}"#, "`calls[1]` has no `arguments`"),
        (r#"{"calls": [{"name": "bash", "args": {}}]}"#, "unknown field `calls[0].args`; use `name`, `arguments`"),
        (r#"{"calls": [{"name": "bash", "arguments": ["ls"]}]}"#, "`calls[0].arguments` must be an object"),
        (r#"{"usage": {"input": 9}}"#, "`usage` has no `output`"),
        (r#"{"usage": {"input": "9", "output": 1}}"#, "`usage.input` must be a whole number"),
        (r#"{"usage": {"input": 9, "output": 1, "cahced": 3}}"#, "unknown field `usage.cahced`; write `cached`"),
        (r#"[{"text": "a"}]"#, "it is a list"),
        (r#"[false, "a", [], null, null]"#, "it is a list"),
        (r#""Done.""#, "it must be an object"),
        (r#"{"text": "a"},"#, "a comma follows it"),
        (r#"{"text": "a""#, "it is never closed"),
        (r#"{"text": "a}"#, "line 3 lacks a closing quote"),
        (r#"{"text": "\d"}"#, "line 3 has a lone backslash"),
        ("{'text': 'a'}", "line 3 needs plain double quotes"),
        ("# The answer", "line 3 has a comment"),
        ("```", "line 3 has a Markdown code fence"),
    ] {
        let run = replay(&job, &format!("{FIRST}\n\n{reply}\n{FIRST}\n"));
        run.says(&format!("../replies:3: not a recorded reply: {words}")).ended("error", 1);
        assert!(run.results().is_empty(), "{reply}");
    }
    replay(&job, r#"{"closing": true, "text": "DELIVERED"}"#).says("put the answer before it").ended("error", 1);
    replay(&job, FIRST).says("end it with a reply that has `text` and no `calls`").ended("error", 1);
}

#[test]
fn a_reply_may_span_lines_and_have_every_field() {
    let usage = r#""usage": {"input": 900, "output": 12, "cached": 1, "cache_write": 2}"#;
    let calls = r#""calls": [{"id": "a", "name": "glob", "arguments": "{\"pattern\": \"*\"}"}]"#;
    let first = format!("\u{feff}{{\r\n{calls},\r\n{usage},\r\n\"stop\": null, \"closing\": false\r\n}}\r\n");
    let run = replay(&Job::new(), &format!("{first}{{\"text\": \"Done.\", \"stop\": \"done\", {usage}}}"));
    run.says("session 1824").ended("completed", 0);
}
