//! Input past the limits on size and nesting is refused clearly, and harms nothing else.

use serde_json::json;

use crate::support::{CONFIG, HOOKS, Job, Model, Reply, Run, Screens, assert_screens};

#[test]
fn arguments_of_any_depth_leave_a_record_that_can_be_read_back() {
    let job = Job::new();
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    let calls = [99, 100, 126].map(|levels| Reply::call("read", json!({"path": "a", "x": nested(levels)})));
    let run = job.play(calls, &["--details"]);
    run.ended("completed", 0);
    let too_deep = run.results().into_iter().map(|result| result.contains("at most 100 levels"));
    assert_eq!(too_deep.collect::<Vec<_>>(), [false, true, true]);
    assert_eq!(job.run(&Model::script([Reply::done()]), &["--resume", "last"]).code, 0);
}

#[test]
fn a_command_that_would_overwhelm_the_shell_grammar_is_not_run() {
    let job = Job::new();
    job.write("../rules.toml", "[[permissions.rules]]\ntool = \"bash\"\nmatch = \"touch *\"\ndecision = \"deny\"\n");
    let pipeline = |stages| format!("echo through{}", "|cat".repeat(stages));
    let commands = [pipeline(20), pipeline(2001), "a|".repeat(4000), "a)".repeat(30_000)];
    let run = job.play(commands.map(|command| Reply::bash(&command)), &["--policy", "../rules.toml"]);
    run.ended("approval_required", 3);
    let results = run.results();
    assert_eq!(results[0], "through\n");
    assert_eq!(results[1..].iter().filter(|result| result.contains("too indirect")).count(), 3);
}

#[test]
fn the_cause_of_a_bad_pattern_is_given_however_long_the_pattern() {
    let calls = [("grep", "(".repeat(16_000)), ("glob", "{".repeat(16_000))];
    let results = Job::new().play(calls.map(|(tool, it)| Reply::call(tool, json!({"pattern": it}))), &[]).results();
    assert_eq!(results[0], "invalid pattern: unclosed group");
    assert!(results[1].starts_with("invalid glob: ") && results[1].contains("alternate group"), "{}", results[1]);
    assert!(results[1].len() < 200);
}

#[test]
fn a_file_that_is_too_large_is_refused_with_its_limit() {
    let screens = Screens::default();
    let job = Job::new();
    job.write("schema.json", " ".repeat((1 << 20) + 1));
    let model = Model::script([Reply::done()]);
    assert_eq!(
        job.run(&model, &["--output-schema", "schema.json"]).shown(&screens, "--output-schema over its limit").code,
        1
    );
    assert!(model.requests().is_empty());
    assert_screens!(screens);
}

#[test]
fn nesting_past_its_limit_is_refused_with_that_limit() {
    let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
    for (file, text, words) in [
        (HOOKS, nested(128), "line 1 nests deeper than the limit of 127 levels"),
        (CONFIG, format!("a = {}", nested(81)), "nest at most 80 levels deep"),
    ] {
        assert_eq!(Job::new().write(file, text).cli(&["config", "check"]).says(words).code, 1);
    }
}

#[test]
fn a_ledger_entry_past_its_limit_is_refused_with_the_next_step() {
    let job = Job::new();
    job.write("../archive/ledger/000000000001.jsonl", vec![b' '; (16 << 20) + 1]);
    job.write(CONFIG, format!("[archive]\nurl = 'file://{}/archive'", job.root.display()));
    job.play([], &[]).says("is over the limit of 16 MiB; tell the archive's owner").ended("error", 1);
}

#[test]
fn a_hooks_output_past_its_limit_is_refused_with_the_next_step() {
    let job = Job::new();
    let handler = json!({"type": "command", "command": "head -c 16777217 /dev/zero"});
    job.write(HOOKS, json!({"hooks": {"SessionStart": [{"hooks": [handler]}]}}).to_string());
    job.play([], &[]).says("over the limit of 16 MiB; have it print less");
}

#[test]
fn a_dry_run_without_a_token_refuses_a_patch_past_its_limit() {
    for (files, code) in [(1000, 0), (1001, 3)] {
        let job = Job::new();
        let commit = job.sh("git init -q; git commit -q --allow-empty -m Start; git rev-parse HEAD");
        let model = Model::script([Reply::bash(&format!("seq {files} | xargs touch")), Reply::done()]);
        let forge = model.url();
        let variables = [
            ("GITHUB_SERVER_URL", forge.as_str()),
            ("GITHUB_API_URL", &forge),
            ("GITHUB_REPOSITORY", "acme/shop"),
            ("GITHUB_SHA", commit.trim()),
        ];
        Run::of(job.agent(&model, &["--policy", "edit", "--export", "../out"]).envs(variables)).ended("completed", 0);
        let run = Run::of(job.command(&["publish", "../out", "--as", "pull-request", "--dry-run"]).envs(variables));
        assert_eq!((run.code, run.stderr.contains("the limit is 1000")), (code, code == 3), "{run:?}");
    }
}
