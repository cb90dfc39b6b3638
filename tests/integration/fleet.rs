//! `export`: one report over many runs.

use std::fs;
use std::process::Stdio;
use std::sync::mpsc;

use chrono::{Days, NaiveDate};
use counterfoil::evidence::signing::PublicKey;
use serde_json::{Value, json};

use crate::support::{Job, Model, Reply, Run, wait_until};

fn spend(job: &Job, input: u64, args: &[&str]) {
    let run = job.run(&Model::script([Reply::text("ok").usage_in_all(input, 10, 0)]), args);
    assert_eq!(run.code, 0, "{run:?}");
}

#[track_caller]
pub fn export(job: &Job, out: &str, args: &[&str], code: i32) -> Value {
    let run = job.cli(&[&["export", "--out", out], args].concat());
    assert_eq!(run.code, code, "{run:?}");
    assert_eq!(run.stderr, "", "no progress bar without a terminal");
    let report = serde_json::from_str(&job.read(&format!("{out}/evidence/report.json"))).unwrap();
    let schema = serde_json::from_str(include_str!("../../schemas/fleet.schema.json")).unwrap();
    jsonschema::validate(&schema, &report).unwrap();
    report
}

/// The runs and the tokens of each row.
fn breakdown(report: &Value, by: &str) -> Value {
    let rows = report["tokens"][format!("by_{by}")].as_object().unwrap();
    rows.iter().map(|(name, row)| (name, json!([row["runs"], row["total"]]))).collect()
}

#[test]
fn copies_count_once_and_each_resume_counts() {
    let job = Job::new();
    spend(&job, 700, &["--export", "../all/a", "--details"]);
    spend(&job, 800, &["--resume", "last", "--export", "../all/deep/b"]);
    let first: Value = job.report("../all/a");
    spend(&job, 900, &["--resume", "../all/a", "--export", "../all/c"]);
    job.sh("cp -R ../all/a ../all/copy && ln -s . ../all/loop");
    for (out, args) in [("../all/one", &["--from", "../all"][..]), ("../two", &["--from", "../all"]), ("../own", &[])] {
        let report = export(&job, out, args, 0);
        assert_eq!(report["tokens"]["total"], 2430, "{report}");
        assert_eq!(report["runs"]["by_reason"]["completed"], 3);
        assert!(report["co2e"]["wh"].is_null());
    }
    let report = export(&job, "../three", &["--from", "../all", "--from", "../all/a"], 0);
    let listed: Vec<_> = report["bundles"].as_array().unwrap().iter().map(|bundle| &bundle["tokens"]).collect();
    assert_eq!(listed, [710, 1620, 710, 1520]);
    assert_eq!(breakdown(&report, "repository"), json!({"(not recorded)": [3, 2430]}));
    assert_eq!(report["left_out"][1]["cause"], "an earlier fleet report");
    let again = job.cli(&["export", "--out", "../two"]);
    assert!(again.code == 1 && again.stderr.contains("never overwritten"), "{again:?}");

    let key = PublicKey::parse(first["run"]["signer"]["public_key"].as_str().unwrap()).unwrap();
    let sums = job.read("../two/evidence/SHA256SUMS");
    key.verify(sums.as_bytes(), &job.read("../two/evidence/SHA256SUMS.minisig")).unwrap();
    assert!(sums.contains(&counterfoil::evidence::signing::sha256(job.read("../two/evidence/report.json").as_bytes())));
}

#[test]
fn a_failed_bundle_is_listed_as_text_and_not_counted() {
    let job = Job::new();
    spend(&job, 700, &["--export", "../all/a"]);
    spend(&job, 800, &["--export", "../all/<script>"]);
    job.write("../all/<script>/evidence/tokens.csv", "changed");
    let report = export(&job, "../out", &["--from", "../all"], 6);
    assert_eq!(report["tokens"]["total"], 710);
    assert_eq!(report["failed"][0]["path"], "../all/<script>/evidence");
    assert!(!job.read("../out/evidence/report.html").contains("<script"));
}

#[test]
fn a_running_session_is_left_out_and_once_killed_is_interrupted_despite_a_torn_line() {
    let job = Job::new();
    let (release, held) = mpsc::channel::<()>();
    let model = Model::with(move |turn, _| {
        if turn > 0 {
            let _ = held.recv();
        }
        Reply::call("read", json!({"path": "absent"})).usage(700, 10, 0)
    });
    let mut agent = job.agent(&model, &[]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let journal = || job.files_holding("ModelRequested").into_iter().find(|path| path.ends_with("journal.jsonl"));
    let lines = || journal().map(|path| fs::read_to_string(path).unwrap()).unwrap_or_default();
    wait_until(|| lines().matches("ModelRequested").count() == 2 && lines().ends_with('\n'));
    let report = export(&job, "../running", &[], 0);
    assert_eq!(report["runs"]["total"], 0);
    assert_eq!(report["left_out"][0]["cause"], "still running");

    agent.kill().unwrap();
    agent.wait().unwrap();
    drop(release);
    let request = serde_json::from_str::<Value>(lines().lines().last().unwrap()).unwrap()["payload"].take();
    let reserved = request["input_bound"].as_u64().unwrap() + request["output_cap"].as_u64().unwrap();
    fs::write(journal().unwrap(), lines() + r#"{"v":1,"se"#).unwrap();
    spend(&job, 800, &[]);
    let report = export(&job, "../killed", &[], 0);
    assert_eq!(report["runs"]["by_reason"], json!({"completed": 1, "interrupted": 1}));
    assert_eq!([&report["tokens"]["total"], &report["tokens"]["open_reservation"]], [1520, reserved]);
    assert_eq!(report["exceptions"]["open_reservation"], 1);
    assert_eq!(job.cli(&["verify", "../killed"]).code, 0);
}

#[test]
fn repositories_are_told_apart_and_co2e_needs_every_factor() {
    let job = Job::new();
    let model = Model::with(|_, _| Reply::text("ok").usage_in_all(990, 10, 0));
    let factors = "usage = { wh_per_mtoken = 1e6, gco2_per_kwh = 1000.0, source = '<i>survey' }";
    for (repository, folder, extra) in [("=1+1", "known/a", factors), ("web", "known/b", factors), ("web", "c", "")] {
        let mut agent = job.configure(&model, extra).configured(&["--export", &format!("../all/{folder}")]);
        Run::of(agent.env("GITHUB_REPOSITORY", repository)).ended("completed", 0);
    }
    let known = export(&job, "../known", &["--from", "../all/known"], 0);
    assert_eq!([&known["co2e"]["wh"], &known["co2e"]["gco2e"]], [2000.0, 2000.0]);
    let all = export(&job, "../out", &["--from", "../all"], 0);
    assert!(all["co2e"]["gco2e"].is_null());
    assert_eq!(all["co2e"]["covered_gco2e"], json!({"amount": 2000.0, "tokens": 2000}));
    let mut rows = all["co2e"]["by_factors"].as_array().unwrap().clone();
    rows.sort_by_key(|row| row["tokens"].as_u64());
    let rows: Vec<_> = rows.iter().map(|row| json!([row["tokens"], row["wh"], row["factors"]["source"]])).collect();
    assert_eq!(rows, [json!([1000, null, null]), json!([2000, 2000.0, "<i>survey"])]);
    let page = job.read("../out/evidence/report.html");
    assert!(page.contains("covers 66.7% of tokens") && page.contains("survey") && !page.contains("<i>"));
    assert_eq!(all["tokens"]["by_repository"]["web"]["total"], 2000);
    assert!(job.read("../out/evidence/tokens.csv").contains("repository,'=1+1,990,10,0,1000,0,1\n"));

    job.cli(&["key", "generate", "--out", "../other"]);
    let untrusted = export(&job, "../none", &["--from", "../all", "--key", "../other/counterfoil.pub"], 6);
    assert_eq!(untrusted["failed"].as_array().unwrap().len(), 3);
}

#[test]
fn a_period_includes_both_its_days() {
    let job = Job::new();
    spend(&job, 700, &["--export", "../all/a"]);
    let own: Value = job.report("../all/a");
    let day: NaiveDate = own["started"].as_str().unwrap()[..10].parse().unwrap();
    let [before, day, after] = [day - Days::new(1), day, day + Days::new(1)].map(|day| day.to_string());
    let within = export(&job, "../within", &["--from", "../all", "--since", &day, "--until", &day], 0);
    assert_eq!(breakdown(&within, "day"), json!({&day: [1, 710]}));
    for (flag, day) in [("--since", &after), ("--until", &before)] {
        let report = export(&job, &format!("../{day}"), &["--from", "../all", flag, day], 0);
        assert_eq!([&report["runs"]["total"], &report["tokens"]["total"], &report["outside_period"]], [0, 0, 1]);
    }
    assert_eq!(job.cli(&["export", "--out", "x", "--since", &after, "--until", &day]).says("swap them").code, 1);
    assert_eq!(job.cli(&["export", "--out", "x", "--since", "27-01-01"]).says("YYYY-MM-DD").code, 2);
}

#[test]
fn models_policies_and_currencies_are_kept_apart() {
    let job = Job::new();
    let model = Model::with(|_, _| Reply::text("ok").usage_in_all(990, 10, 0));
    let prices =
        |currency| format!("prices = {{ currency = '{currency}', input = 500, cache_write = 0, output = 500 }}");
    job.write("../rules.toml", "[[permissions.rules]]\ntool = 'bash'\nmatch = 'rm *'\ndecision = 'deny'\n");
    for (extra, name) in [(prices("EUR"), "large"), (prices("EUR"), "small"), (prices("USD"), "large")] {
        job.configure(&model, &extra.replace("500", if name == "small" { "250" } else { "500" }));
        let path = "../home/.config/counterfoil/config.toml";
        job.write(path, job.read(path).replace("scripted", name));
        Run::of(&mut job.configured(&[])).ended("completed", 0);
    }
    job.sh("rm ../home/.config/counterfoil/config.toml");
    spend(&job, 90, &["--policy", "../rules.toml"]);
    spend(&job, 190, &["--policy", "../rules.toml"]);

    let report = export(&job, "../out", &[], 0);
    let by_currency = json!({"EUR": {"amount": 0.75, "tokens": 2000}, "USD": {"amount": 0.5, "tokens": 1000}});
    assert_eq!(report["cost"], json!({"by_currency": by_currency, "unpriced_tokens": 300}));
    assert!(job.read("../out/evidence/report.html").contains("<dt>EUR</dt><dd>0.7500</dd>"));
    let models = breakdown(&report, "model");
    assert_eq!([&models["main/large"], &models["main/small"]], [&json!([2, 2000]), &json!([1, 1000])]);
    let policies = breakdown(&report, "policy");
    let digest = counterfoil::evidence::signing::sha256(job.read("../rules.toml").as_bytes());
    assert_eq!(policies[format!("rules.toml@{digest:.12}")], json!([2, 300]), "{policies}");
    assert_eq!(policies.as_object().unwrap().len(), 4);
}

#[test]
fn exceptions_are_counted_in_runs() {
    let job = Job::new();
    let write = || Reply::call("write", json!({"path": "a", "content": "a"}));
    job.play([write()], &["--policy", "read-only", "--export", "../all/denied"]).ended("denied", 3);
    job.run(&Model::script([Reply::done().without_usage()]), &["--export", "../all/estimated"]).ended("completed", 0);
    job.play([], &["--budget", "10", "--export", "../all/stopped"]).ended("budget_exceeded", 4);
    job.sh("cp -R ../all/denied ../all/same");
    let report = export(&job, "../out", &["--from", "../all"], 0);
    assert_eq!(report["exceptions"], json!({"denied": 1, "limit": 1, "estimated_usage": 1, "generated_key": 3}));
    assert_eq!(report["bundles"][0]["exceptions"], json!(["denied", "generated_key"]));
    assert!(job.read("../out/evidence/report.html").contains("Actions were denied in 1 run."));
}

#[test]
fn memory_is_summed_over_runs_and_commands() {
    let job = Job::new();
    job.write(".counterfoil/memory/theirs.md", "From the repository\n");
    job.write(".counterfoil/config.toml", "[classification]\nmarkers = ['SECRET']");
    let commands = ["add --id a One", "add --id b SECRET", "show b", "trust theirs --yes", "forget a --yes"];
    for command in commands.into_iter().chain(["add --scope user --id old Outdated"]) {
        let run = Run::of(job.command(&["memory"]).args(command.split(' ')));
        assert_eq!(run.code, 0, "{run:?}");
    }
    job.sh("find ../home -name old.md -exec touch -t 200101010000 {} +");
    spend(&job, 700, &[]);
    assert_eq!(job.cli(&["-p", "/remember Three"]).code, 0);
    let report = export(&job, "../out", &[], 0);
    assert_eq!(report["memory"], json!({"writes": 4, "reads": 1, "trusts": 1, "deletions": 2, "expired": 1}));
}

#[test]
fn verify_checks_a_fleet_report_but_never_takes_it_for_a_run() {
    let job = Job::new();
    spend(&job, 700, &["--export", "../all/a"]);
    export(&job, "../out", &["--from", "../all"], 0);
    assert_eq!(job.cli(&["verify", "../out"]).code, 0);
    job.cli(&["key", "generate", "--out", "../other"]);
    for demand in [["--key", "../other/counterfoil.pub"], ["--commit", &"a".repeat(40)]] {
        assert_eq!(job.cli(&[&["verify", "../out"], &demand[..]].concat()).code, 6);
    }
    for (change, cause) in [
        ("echo >>evidence/report.json", "report.json was changed"),
        ("touch evidence/more", "more was added"),
        ("rm evidence/tokens.csv", "tokens.csv was removed"),
        ("touch changes.patch", "does not sign it"),
    ] {
        job.sh(&format!("rm -rf ../all/b; cp -R ../out ../all/b; cd ../all/b; {change}"));
        let run = job.cli(&["verify", "../all/b"]);
        assert!(run.code == 6 && run.stdout.contains(cause), "{run:?}");
    }
    job.sh("rm ../all/b/changes.patch; echo >>../all/b/evidence/report.json");
    assert_eq!(export(&job, "../again", &["--from", "../all"], 6)["failed"][0]["path"], "../all/b/evidence");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs script"]
fn a_terminal_shows_a_progress_bar() {
    let job = Job::new();
    spend(&job, 700, &[]);
    spend(&job, 800, &[]);
    let export = format!("'{}' export --out ../out", env!("CARGO_BIN_EXE_counterfoil"));
    let run = Run::of(job.program("script").args(["-qec", &export, "/dev/null"]).env("TERM", "xterm"));
    let parts = ["=>  ", "] 1/2", "==] 2/2", "runs: 2"];
    assert!(run.code == 0 && parts.iter().all(|part| run.stdout.contains(part)), "{run:?}");
}

#[test]
fn a_resumed_run_is_over_budget_by_the_whole_sessions_usage() {
    let job = Job::new();
    spend(&job, 60_000, &["--budget", "100k"]);
    job.run(&Model::script([Reply::done().usage(60_000, 10, 0)]), &["--resume", "last", "--budget", "100k"]);
    let report = export(&job, "../out", &[], 0);
    assert_eq!([&report["runs"]["total"], &report["exceptions"]["tokens_over_budget"]], [2, 1]);
}

#[test]
fn a_rewind_is_a_run_of_its_own_and_hides_no_spend() {
    let job = Job::new();
    spend(&job, 700, &[]);
    for _ in 0..2 {
        assert_eq!(job.cli(&["rewind", "--to", "1"]).code, 0);
    }
    spend(&job, 800, &["--resume", "last", "--export", "../all/a"]);
    for (out, args) in [("../own", &[][..]), ("../out", &["--from", "../all"])] {
        let report = export(&job, out, args, 0);
        assert_eq!([&report["runs"]["total"], &report["tokens"]["total"]], [4, 1520]);
    }
}

#[test]
fn an_approval_does_not_hide_the_next_call_that_waits() {
    let job = Job::new();
    let write = |path| [Reply::call("write", json!({"path": path, "content": "x"}))];
    job.play(write("a"), &[]).ended("approval_required", 3);
    assert_eq!(job.cli(&["approve", "last", "--by", "reviewer", "--yes"]).code, 0);
    assert_eq!(job.play(write("b"), &["--resume", "last", "--export", "../all/a"]).code, 3);
    let session: Value = job.report("../all/a");
    assert_eq!(session["exceptions"]["awaiting_approval"], 1);
    assert_eq!(export(&job, "../out", &["--from", "../all"], 0)["exceptions"]["awaiting_approval"], 1);
    let runs = job.read("../out/evidence/runs.csv");
    assert_eq!(Vec::from_iter(runs.lines().skip(1).map(|row| row.contains("awaiting_approval"))), [false, true]);
}

#[test]
fn an_archive_is_named_and_what_macos_unpacks_beside_a_bundle_is_no_bundle() {
    let job = Job::new();
    spend(&job, 700, &["--export", "../all/a"]);
    job.write("../all/__MACOSX/a/evidence/._report.json", "").write("../all/__MACOSX/a/evidence/journal/._x", "");
    job.write("../all/b.ZIP", "").write("../all/c.tar.gz", "").write("../all/notes.txt", "");
    let report = export(&job, "../out", &["--from", "../all"], 0);
    let left_out: Vec<_> = report["left_out"].as_array().unwrap().iter().map(|item| &item["path"]).collect();
    assert_eq!(left_out, ["../all/b.ZIP", "../all/c.tar.gz"]);
}

#[test]
fn a_run_that_was_killed_before_its_journal_is_left_out_but_one_that_lost_it_fails() {
    let (job, transcript) =
        (Job::new(), "../home/.local/share/counterfoil/sessions/20270101T000000000Z-0/transcript.jsonl");
    let run = job.write(transcript, "").cli(&["export", "--out", "../one"]);
    assert!(run.code == 0 && run.stdout.contains("stopped before its first event"), "{run:?}");
    assert_eq!(job.write(transcript, "{}\n").cli(&["export", "--out", "../two"]).code, 6);
}
