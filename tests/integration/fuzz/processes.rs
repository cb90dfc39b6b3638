//! Targets that start the binary, git or bash. They are fuzzed blindly, and never under guidance.

use counterfoil::evidence::journal::RecordedSession;
use counterfoil::evidence::signing::sha256;
use counterfoil::evidence::{Demands, verify};
use counterfoil::hooks::{Hooks, HooksFile, Occasion};
use counterfoil::policy::{CommandLine, Hit};
use serde_json::{Value, json};

use super::files::{HOOK_ANSWERS, HOOKS};
use super::samples::{fixture, key, sealed};
use super::shell::LINES;
use super::{fuzz, fuzz_text};
use crate::formats::restored;
use crate::support::{Job, Model, Reply, Response, Run};

/// A target that starts the binary takes one seed in so many.
const BINARY_COST: usize = 100;

#[test]
fn no_changed_file_of_a_bundle_verifies() {
    let journal = "evidence/journal/20270102T114131950Z-8b089bc74634.jsonl";
    for name in [journal, "evidence/report.json", "evidence/tokens.csv", "transcript.jsonl", "changes.patch"] {
        let (job, original) = (restored(), sealed(name));
        fuzz(&[sealed(name)], 25, move |bytes| {
            let holds = verify(&job.write(&format!("out/{name}"), bytes).path("out"), &[key()], &Demands::default()).ok;
            assert_eq!(holds, bytes == original);
            holds
        });
    }
}

/// Makes a journal and a transcript of events that hold their content, so that changed ones get past the chain.
fn chained(events: &[u8]) -> [String; 2] {
    let (mut journal, mut transcript, mut prev) = (String::new(), String::new(), "0".repeat(64));
    let events = events.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<serde_json::Map<String, Value>>);
    for (seq, mut event) in events.enumerate() {
        if let Some(content) = event.remove("content") {
            let line = serde_json::json!({"seq": seq, "salt": "", "content": content}).to_string();
            event.insert("content_sha256".into(), sha256(line.as_bytes()).into());
            transcript += &(line + "\n");
        }
        event.extend([("seq".into(), seq.into()), ("prev".into(), prev.into())]);
        let line = Value::from(event).to_string();
        prev = sha256(line.as_bytes());
        journal += &(line + "\n");
    }
    [journal, transcript]
}

#[test]
fn no_command_crashes_on_a_session_whose_chain_holds() {
    const RUN: &str = "20270102T114131950Z-8b089bc74634+20270102T114132118Z-18cbf9f2319d";
    let dir = fixture("data/sessions").join(RUN);
    let past = RecordedSession::read(&dir.join("journal.jsonl"), &dir.join("transcript.jsonl")).unwrap();
    let events: String = past.events.iter().map(|event| serde_json::to_string(event).unwrap() + "\n").collect();
    fuzz(&[events], BINARY_COST, move |events| {
        let (job, id) = (restored(), &RUN[..32]);
        for (name, lines) in ["journal", "transcript"].into_iter().zip(chained(events)) {
            job.write(&format!("../home/.local/share/counterfoil/sessions/{RUN}/{name}.jsonl"), lines);
        }
        let commands = [&["sessions", "list"][..], &["sessions", "show", id], &["export", "--out", "../fleet"]];
        let runs = commands.map(|args| job.cli(args));
        let resumed = job.run(&Model::script([Reply::done()]), &["--resume", id, "--details"]);
        runs.iter().chain([&resumed]).for_each(|run| assert!((0..=6).contains(&run.code), "{run:?}"));
        resumed.code == 0
    });
}

#[test]
fn hook_outcomes() {
    let (job, runtime) = (Job::new(), tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    fuzz(&HOOK_ANSWERS, 20, move |answer| {
        let (mut hooks, text) = (Hooks::default(), String::from_utf8_lossy(answer));
        hooks.surroundings.workspace.clone_from(&job.write("answer", answer).workspace);
        hooks.surroundings.temp_root = job.root.join("tmp");
        hooks.surroundings.environment.insert("PATH".into(), std::env::var_os("PATH").unwrap());
        let handlers = HooksFile::parse(HOOKS, "hooks.json").unwrap().handlers;
        let occasion = Occasion::PreToolUse { call_id: "a", tool: "read", arguments: &json!({"path": "a"}) };
        let outcome = runtime.block_on(hooks.run_command(&handlers[0], &occasion, None));
        assert!(outcome.permission.is_none() || text.contains("ecision"));
        outcome.exit_code == Some(0) && outcome.failure.is_none()
    });
}

#[test]
fn the_base_commit_is_the_one_that_git_names() {
    let job = Job::new();
    job.sh(
        "git init -qb main; git commit -qm a --allow-empty; git branch old; git tag -a v1 -m a; git pack-refs --all",
    );
    let id = job.sh("git rev-parse HEAD");
    let heads = [&id, "ref: refs/heads/main\n", "ref: refs/heads/old\n"];
    let files = heads.map(|head| format!("{head}\u{1}{}", job.read(".git/packed-refs")));
    fuzz_text(&files, BINARY_COST, move |files| {
        let (head, packed) = files.split_once('\u{1}').unwrap_or((files, ""));
        let run = job.write(".git/HEAD", head).write(".git/packed-refs", packed).play([], &[]);
        let ours = run.payloads("SessionStarted")[0]["base_commit"].as_str().map(str::to_owned);
        let gits = Run::of(
            job.program("git").args(["rev-parse", "--verify", "-q", "HEAD"]).stderr(std::process::Stdio::null()),
        );
        assert!(gits.code != 0 || ours.as_ref().is_none_or(|ours| ours == gits.stdout.trim()), "{ours:?} {gits:?}");
        ours.is_some()
    });
}

#[test]
fn git_applies_the_patch_between_any_two_files() {
    let pairs =
        ["a\nb\nc\n\u{1}a\nB\nc", "-- a\r\n++ b\r\n\u{1}@@ -1 +1 @@\n\\ No newline\n", "\0\u{2}old\u{1}\0new\n"];
    fuzz(&pairs, BINARY_COST, |pair| {
        let (before, after) = pair.split_at(memchr::memchr(1, pair).unwrap_or(0));
        let (job, after) = (Job::new(), after.get(1..).unwrap_or_default());
        // The name passes through git's listing of its index, and through the patch's header.
        let name: String = String::from_utf8_lossy(after).chars().filter(|c| !"/\0".contains(*c)).take(12).collect();
        let file = format!("files/a{name}");
        job.write(&file, before).write("after", after).sh("git init -q; git add .; git commit -qm a; cp -a . ../copy");
        let run = job.play([Reply::bash("cp after files/*")], &["--policy", "edit", "--export", "../out"]);
        run.ended("completed", 0);
        if before != after {
            job.sh("cd ../copy; git apply ../out/changes.patch 2>/dev/null; cmp after files/*");
        }
        before != after
    });
}

/// Restricted, with no programs and no deep recursion, so that a line can do nothing but call `mark`.
const HARMLESS: &str = "mark() { echo MARKED >&9; }; exec 9>&1 >/dev/null; FUNCNEST=2; PATH=/none
ulimit -t 5; enable -n kill suspend; set -r; eval \"$0\"";

#[test]
fn a_line_that_runs_a_command_is_never_cleared_of_it() {
    let job = Job::new();
    fuzz_text(LINES, 1, move |line| {
        let is_cleared = CommandLine::parse(line).may_run("mark") == Hit::No;
        if is_cleared && line.len() < 1_000 && !line.contains('\0') {
            let output = job.program("bash").args(["-c", HARMLESS, line]).output().unwrap();
            assert!(!String::from_utf8_lossy(&output.stdout).contains("MARKED"));
        }
        is_cleared
    });
    assert_eq!(Job::new().program("bash").args(["-c", HARMLESS, "tool; mark"]).output().unwrap().stdout, b"MARKED\n");
}

#[test]
fn a_bad_line_after_the_finish_costs_no_reply() {
    let server = Model::with(|_, request| Response::sse(Reply::done().sse(request) + "bad line\n"));
    Job::new().run(&server, &[]).ended("completed", 0);
    assert_eq!(server.requests().len(), 1);
}
