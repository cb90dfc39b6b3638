//! A file as people save it gives the same result as a clean one, or a message that names the cause.

use std::fs;

use crate::formats::{fixture, stored};
use crate::support::{Job, Model, Reply, Run};

#[test]
fn slips_in_signers_and_in_a_trusted_root_are_named() {
    let (job, bundle) = (Job::new(), stored("keyless/bundle"));
    let keyless = ["--issuer", "https://example.com", "--identity", "https://example.com/a/*", "--trusted-root"];
    for (flags, text, words) in [
        (&["--signers"][..], "```toml\n[[signers]]\n```", "line 1: not valid TOML; remove the Markdown code fence"),
        (&["--signers"], "[[signers]]\nname\u{a0}= 'a'", "line 2: not valid TOML; retype this line's no-break spaces"),
        (&["--signers"], "[[signers]]\nname = Shop", "line 2: not valid TOML; put this value in quotes"),
        (&keyless, "```json\n{}\n```", "line 1 has a Markdown code fence"),
        (&keyless, "{\n// Ours\n}", "line 2 has a comment"),
        (&keyless, "", "it is empty"),
    ] {
        let run = job.write("file", text).cli(&[&["verify", &bundle], flags, &["file"]].concat());
        assert_eq!(run.says(words).code, 1);
    }
}

#[test]
fn a_public_key_may_have_any_line_ends() {
    let (job, key) = (Job::new(), fs::read_to_string(fixture("data/keys/counterfoil.pub")).unwrap());
    for end in ["\r\n", "\r"] {
        job.write("key", format!("\u{feff}{}", key.replace('\n', end)));
        assert_eq!(job.cli(&["verify", &stored("review"), "--key", "key"]).code, 0);
    }
}

#[test]
fn an_event_file_that_cannot_be_read_is_not_taken_for_a_job_without_a_request() {
    let job = Job::new();
    job.write("../event.json", "// Made for a trial\n{\"pull_request\": {\"title\": \"Add it\"}}");
    let run_with = |context: &str| {
        let (mut command, model) = (job.command(&["ci", "github"]), Model::script([Reply::done()]));
        let url = model.url();
        let inputs =
            [("PROMPT", "Go."), ("BASE_URL", &url), ("MODEL", "m"), ("TRUSTED_REF", "none"), ("CONTEXT", context)];
        command.envs(inputs.map(|(name, value)| (format!("COUNTERFOIL_INPUT_{name}"), value)));
        Run::of(command.env("GITHUB_EVENT_PATH", "../event.json"))
    };
    assert_eq!(run_with("").says("GITHUB_EVENT_PATH: line 1 has a comment").says("the input `context`").code, 2);
    assert_eq!(run_with("none").code, 0);
}

#[test]
#[cfg(target_os = "linux")]
fn registry_settings_keep_their_mirror_and_lose_their_login_however_they_were_saved() {
    let job = Job::new();
    let go = "\u{feff}GOPRIVATE=b.test\r\nGOPROXY=https://me:made-up-login@a.test\r\n";
    job.write("../home/.config/go/env", go.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    job.write("../home/.npmrc", "\u{feff}registry=https://a.test/\r@own:registry=https://b.test/\r");
    job.write("../home/.config/pip/pip.conf", "[global]\rindex-url = https://a.test/simple\r");
    let commands = [
        "cat ~/.npmrc ~/.config/pip/pip.conf",
        r#"tr -d '\0' <"${GOENV:-$HOME/.config/go/env}" | sed s/made-up/LEAKED/"#,
    ];
    let results = job.play(commands.map(Reply::bash), &[]).results();
    let mirrors =
        "registry=https://a.test/\n@own:registry=https://b.test/\n[global]\nindex-url = https://a.test/simple\n";
    assert!(results[0].starts_with(mirrors), "{results:?}");
    assert!(results[1].contains("GOPROXY=https://a.test\n") && !results[1].contains("LEAKED"), "{results:?}");
}
