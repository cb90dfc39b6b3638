//! `--findings`: from the model's call to the bundle and the CI services' reports.

use serde_json::{Value, json};

use crate::support::{CONFIG, EDIT, HOOKS, Job, Model, Reply, Run, write};

const CODE: &str = "\u{feff}def a():\r\n    return 1\r\n\r\ndef b():\r\n    return 1\r\n";
const FLAGS: [&str; 3] = ["--findings", "--export", "../out"];

fn project() -> Job {
    let job = Job::new();
    job.write("src/a b.py", CODE).sh("git init -q; git add .; git commit -qm one");
    job
}

/// A finding in the project's file, with these arguments changed.
fn finding(changes: Value) -> Reply {
    let mut arguments = json!({"path": "src/a b.py", "line": 2, "severity": "medium", "text": "It is wrong."});
    arguments.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Reply::call("finding", arguments)
}

fn parsed(job: &Job, path: &str) -> Value {
    serde_json::from_str(&job.read(path)).unwrap()
}

fn each(job: &Job, bundle: &str, field: &str) -> Value {
    parsed(job, &format!("{bundle}/findings.json")).as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

fn ci(job: &Job, service: &str, calls: impl IntoIterator<Item = Reply>, inputs: &[(&str, &str)]) -> Run {
    let model = Model::script(calls.into_iter().chain([Reply::done()]));
    let (mut command, url) = (job.command(&["ci", service]), model.url());
    let usual = [("PROMPT", "Review."), ("BASE_URL", &url), ("MODEL", "scripted")];
    command.envs(usual.iter().chain(inputs).map(|(name, value)| (format!("COUNTERFOIL_INPUT_{name}"), value)));
    Run::of(command.env("GITHUB_STEP_SUMMARY", job.path("../summary")))
}

#[test]
fn findings_are_signed_in_both_forms_and_may_be_erased_but_not_altered() {
    let job = project();
    let calls = [
        finding(json!({"line": "1", "end_line": 2, "suggestion": "def a():\n    return 2\n"})),
        finding(json!({"line": 5, "severity": "Low", "text": "See [this](https://example.com)."})),
        finding(json!({"line": 1, "end_line": 2, "severity": "high", "text": "It is slow."})),
    ];
    job.play(calls, &FLAGS).says("findings: 2\n  high src/a b.py:1: It is wrong. It is slow.\n").ended("completed", 0);
    let found = parsed(&job, "../out/findings.json");
    let joined = json!({
        "path": "src/a b.py", "line": 1, "end_line": 2, "severity": "high", "text": "It is wrong.\n\nIt is slow.",
        "suggestion": "def a():\n    return 2", "quote": "def a():\n    return 1", "fingerprint": found[1]["fingerprint"],
    });
    assert_eq!(found[1], joined);
    let results = &parsed(&job, "../out/findings.sarif")["runs"][0]["results"];
    assert_eq!(results[0]["message"]["text"], "See [this] (https://example.com).");
    assert_eq!(results[1]["level"], "error");
    assert_eq!(results[1]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"], "src/a%20b.py");
    job.sh("! grep -r 'It is slow' ../out/evidence");

    assert_eq!(job.cli(&["verify", "../out"]).code, 0);
    for name in ["../out/findings.json", "../out/findings.sarif"] {
        assert_eq!(job.write(name, "[]\n").cli(&["verify", "../out"]).code, 6);
        job.sh(&format!("rm {name}"));
        assert_eq!(job.cli(&["verify", "../out"]).code, 0);
    }
}

#[test]
fn the_tool_and_its_files_come_only_with_the_flag() {
    let (job, model) = (project(), Model::script([finding(json!({})), Reply::done()]));
    let run = job.run(&model, &FLAGS[1..]);
    assert!(run.results()[0].contains("no such tool") && !model.requests()[0].text.contains("finding"));
    job.sh("test ! -e ../out/findings.json; test ! -e ../out/findings.sarif; rm -r ../out");
    job.play([], &FLAGS).ended("completed", 0);
    assert_eq!(job.read("../out/findings.json"), "[]\n");
}

#[test]
fn a_wrong_finding_is_explained_and_fails_no_run() {
    let job = project();
    assert!(job.play([finding(json!({"path": "a b.py"}))], &["--findings"]).results()[0].contains("src/a b.py"));
    job.write("long.txt", "x\n".repeat(200)).write("image.bin", [0; 99]).write(".env", "A=b\n").write("guarded", "x\n");
    let guard = json!({"type": "command", "command": "if grep -q guarded; then exit 2; fi"});
    job.write(HOOKS, json!({"hooks": {"PreToolUse": [{"matcher": "Read", "hooks": [guard]}]}}).to_string());
    let cases = [
        (json!({"line": 6}), "the file has 5 lines"),
        (json!({"line": u64::MAX}), "the file has 5 lines"),
        (json!({"line": 0}), "counts from 1"),
        (json!({"end_line": 1}), "cannot be before"),
        (json!({"line": 3}), "blank at line 3"),
        (json!({"line": null}), "missing field `line`"),
        (json!({"severity": "blocker"}), "high, medium or low"),
        (json!({"text": " "}), "what is wrong"),
        (json!({"text": "a ".repeat(1001)}), "2000 characters"),
        (json!({"suggestion": "a ".repeat(5000)}), "8192 bytes"),
        (json!({"path": "a b.py"}), "no such file"),
        (json!({"path": "src"}), "Not recorded"),
        (json!({"path": "long.txt", "end_line": 52}), "at most 50 lines"),
        (json!({"path": "image.bin", "line": 1}), "binary"),
        (json!({"path": ".env", "line": 1}), "may not read"),
        (json!({"path": "guarded", "line": 1}), "may not read"),
        (json!({"path": HOOKS, "line": 1}), "Not recorded"),
    ];
    // A call that works now and then keeps the run from being taken for a loop.
    let good = |number: usize| finding(json!({"path": "long.txt", "line": number + 1}));
    let calls = cases.iter().enumerate().flat_map(|(at, (changes, _))| [finding(changes.clone()), good(at)]);
    let run = job.play(calls, &FLAGS);
    run.ended("completed", 0);
    for (result, (_, expected)) in run.results().iter().step_by(2).zip(&cases) {
        assert!(result.contains(expected), "{result} lacks {expected}");
    }
    assert_eq!(each(&job, "../out", "path"), json!(vec!["long.txt"; cases.len()]));
}

#[test]
fn the_count_is_limited_and_so_are_annotations() {
    let job = project();
    job.write("long.txt", "x\n".repeat(200));
    let one = |line| json!({"path": "long.txt", "line": line, "severity": "low", "text": "No."});
    let calls = (1..=101).fold(Reply::default(), |reply, line| reply.and_call("finding", one(line)));
    let run = ci(&job, "github", [calls], &[("FINDINGS", "true")]);
    assert_eq!(run.says("findings: 100\n").stdout.matches("::notice ").count(), 10);
}

#[test]
fn a_finding_keeps_its_fingerprint_and_the_commits_numbers_when_lines_move() {
    let job = project();
    job.play([finding(json!({})), finding(json!({"line": 5}))], &FLAGS);
    let before = each(&job, "../out", "fingerprint");
    assert_ne!(before[0], before[1]);

    let moved = write("a b.py", "import os\n\ndef a():\n    return 1\n\ndef b():\n    return 1\n");
    let again = finding(json!({"path": "a b.py", "line": 7, "text": "Other words."}));
    let model = Model::script([moved, again, Reply::done()]);
    let mut from_subfolder = job.agent(&model, &[&EDIT[..], &["--findings", "--export", "../../next"]].concat());
    Run::of(from_subfolder.current_dir(job.path("src"))).ended("completed", 0);
    let found = &parsed(&job, "../next/findings.json")[0];
    assert_eq!([&found["path"], &found["line"], &found["fingerprint"]], [&json!("src/a b.py"), &json!(5), &before[1]]);
}

#[test]
fn secrets_are_masked_and_no_suggestion_writes_a_marker() {
    let (job, secret) = (project(), "s3cr3t-0123456789abcdef");
    job.write("keys.py", format!("key = '{secret}'\n"));
    let arguments = json!({"path": "keys.py", "line": 1, "text": format!("{secret} leaks."), "suggestion": format!("KEY = '{secret}'")});
    let model = Model::script([finding(arguments), Reply::done()]);
    let run = Run::of(job.agent(&model, &FLAGS).env("DEPLOY_TOKEN", secret));
    assert!(run.results()[0].contains("without the suggestion"), "{run:?}");
    assert_eq!(job.files_holding(secret), [job.path("keys.py")]);
    assert_eq!(each(&job, "../out", "suggestion"), json!([null]));
}

#[test]
fn findings_follow_a_resume_a_rewind_a_new_commit_and_an_erasure() {
    let job = project();
    let first = job.play([finding(json!({}))], &["--findings"]);
    let resumed = |calls: Vec<Reply>, flags: &[&str]| {
        job.sh("rm -rf ../out");
        let run = job.play(calls, &[&["--resume", "last"], flags].concat());
        assert_eq!(run.code, 0, "{run:?}");
        each(&job, "../out", "line")
    };
    assert_eq!(resumed(vec![finding(json!({"line": 4}))], &FLAGS), json!([2, 4]));
    assert_eq!(job.cli(&["rewind", "--to", "2"]).code, 0);
    assert_eq!(resumed(vec![], &FLAGS[1..]), json!([2]));
    job.sh("git commit -q --allow-empty -m two");
    assert_eq!(resumed(vec![], &FLAGS), json!([]));

    assert_eq!(job.cli(&["sessions", "forget", first.events()[0]["session"].as_str().unwrap(), "--yes"]).code, 0);
    assert_eq!(job.files_holding("It is wrong."), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn github_gets_annotations_and_fail_on_fails_the_job_but_not_the_run() {
    let job = project();
    let hostile = || [finding(json!({"text": "100%\n::error::x ##[error]y"}))];
    let run = ci(&job, "github", hostile(), &[("FAIL_ON", "high")]);
    let annotation =
        r"::warning file=src/a b.py,line=2,endLine=2,title=counterfoil (medium)::100%25%0A\::error::x ##\[error]y";
    assert_eq!((run.code, run.stdout.lines().last()), (0, Some(annotation)));
    assert_eq!(ci(&job, "github", hostile(), &[("FAIL_ON", "medium")]).says("`fail-on` is medium").code, 7);
    let summary = job.read("../summary");
    assert!(summary.contains("(exit code 0)\n\nThe job fails") && summary.contains("medium src/a b.py:2: 100%"));
    for wrong in [&[("FAIL_ON", "any")][..], &[("FINDINGS", "yes")], &[("FINDINGS", "false"), ("FAIL_ON", "low")]] {
        assert_eq!(ci(&job, "github", [], wrong).says("the input `f").code, 2);
    }
}

#[test]
fn gitlab_gets_a_code_quality_report_and_never_the_checkouts() {
    let job = project();
    assert_eq!(ci(&job, "gitlab", [finding(json!({}))], &[("FINDINGS", "true")]).code, 0);
    let expected = json!([{
        "description": "It is wrong.", "check_name": "counterfoil/medium", "severity": "major",
        "fingerprint": each(&job, "counterfoil-out", "fingerprint")[0],
        "location": {"path": "src/a b.py", "lines": {"begin": 2, "end": 2}},
    }]);
    assert_eq!(parsed(&job, "counterfoil-out/codequality.json"), expected);
    job.sh("rm -r counterfoil-out");
    assert_eq!(ci(job.write("counterfoil-out/codequality.json", "[]"), "gitlab", [], &[]).code, 0);
    assert!(!job.path("counterfoil-out/codequality.json").exists());
}

#[test]
fn a_sensitive_session_shows_no_finding_and_still_fails_the_job() {
    for service in ["github", "gitlab"] {
        let (job, local) = (project(), Model::script([Reply::done()]));
        let desk = format!("id = 'desk'\nbase_url = '{}'\nmodel = 'm'\njurisdiction = 'local'", local.url());
        job.write(
            CONFIG,
            format!("classification.paths = ['src/**']\nrouting.local = 'desk'\n[[providers]]\n{desk}\n"),
        );
        let run = ci(&job, service, [finding(json!({}))], &[("FAIL_ON", "low"), ("EXPORT", "../out")]);
        assert!(run.code == 7 && !format!("{run:?}").contains("It is wrong"), "{run:?}");
        let holders = job.files_holding("It is wrong");
        assert!(holders.iter().all(|path| path.starts_with(job.root.join("home"))), "{holders:?}");
        job.sh("test ! -e ../out/findings.json; test ! -e ../out/codequality.json");
    }
}
