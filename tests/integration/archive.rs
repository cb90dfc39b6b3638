//! Allowances and the ledger, in a folder that several machines share.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Job, Model, Reply, Response, Run, wait_until};

pub const SHARED: [&str; 2] = ["--config", "../shared.toml"];

/// A job whose `../shared.toml` names the archive `../archive`, and then holds `more`.
pub fn with_archive(more: &str) -> Job {
    let job = Job::new();
    job.write("../shared.toml", format!("[archive]\nurl = \"file://{}/archive\"\n{more}", job.root.display()));
    job
}

pub fn allowance(name: &str, lines: &str) -> String {
    format!("[[allowances]]\nname = \"{name}\"\n{lines}\n")
}

pub fn run_in(job: &Job, repository: &str, model: &Model, args: &[&str]) -> Command {
    let mut command = job.agent(model, &[&SHARED, args].concat());
    command.env("GITHUB_REPOSITORY", repository);
    command
}

/// Starts a run, and kills it during its first request.
pub fn killed_run(job: &Job, repository: &str, args: &[&str]) {
    let (waiting, held) = std::sync::mpsc::channel();
    let model = Model::for_every_request(move |_| {
        let (release, wait) = std::sync::mpsc::channel::<()>();
        waiting.send(release).unwrap();
        Response::stream(move |_| wait.recv().or(Ok(())))
    });
    let mut child = run_in(job, repository, &model, args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| !model.requests().is_empty());
    child.kill().unwrap();
    child.wait().unwrap();
    drop(held);
}

/// Bills nearly as much as each request allows, and never stops.
fn runaway() -> Model {
    Model::with(|turn, request| {
        let call = Reply::call("glob", json!({ "pattern": format!("{turn}*") }));
        call.usage(request.bytes.len() as u64 / 4, request.output_cap() - 1, 0)
    })
}

fn overview(job: &Job) -> Value {
    let run = job.cli(&[&["allowances", "--json"][..], &SHARED].concat());
    serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"))
}

#[test]
fn runs_share_an_allowance_until_it_is_spent_and_each_leaves_its_bundle() {
    let job = with_archive(&allowance("Payments", "repositories = [\"payments/*\"]\ntokens = \"50k\""));
    let mut spent = 0;
    for repository in ["payments/api", "payments/web", "Payments/API"] {
        let run = Run::of(&mut run_in(&job, repository, &runaway(), &["--budget", "30k"]));
        spent += run.ended("budget_exceeded", 4)["charged"].as_u64().unwrap();
        let started = &run.payloads("SessionStarted")[0];
        assert_eq!(run.stderr.contains("allowance `payments` had"), started["limits"]["session_tokens"] != 30_000);
        let archived = format!("../archive/runs/{}", run.events()[0]["session"].as_str().unwrap());
        assert_eq!(job.cli(&["verify", &archived]).code, 0);
        assert_eq!(job.report(&archived)["run"]["ledger"]["allowances"], json!(["payments"]));
    }
    assert!((40_000..=50_000).contains(&spent), "{spent}");
    let row = &overview(&job)["allowances"][0];
    assert_eq!([&row["spent"], &row["held"], &row["left"]], [spent as f64, 0.0, 50_000.0 - spent as f64]);
    Run::of(&mut run_in(&job, "shop/api", &Model::script([Reply::done()]), &[])).ended("completed", 0);
}

#[test]
fn a_killed_run_stays_charged_until_a_recorded_act_frees_it() {
    let job =
        with_archive(&(allowance("all", "tokens = \"40k\"\nperiod = \"Day\"") + &allowance("wide", "tokens = \"9m\"")));
    killed_run(&job, "a/b", &[]);
    let model = Model::script([Reply::done()]);
    let refused = Run::of(&mut run_in(&job, "a/b", &model, &[]));
    refused.says("allowance `all` had 0 of 40000 tokens").says("40000 are held").ended("budget_exceeded", 4);
    assert!(model.requests().is_empty());
    assert_eq!(overview(&job)["open"][0]["reservation"], 1);

    let release = |number| {
        job.cli(
            &[&["allowances", "--release", number, "--reason", "lost", "--by", "ops", "--yes"][..], &SHARED].concat(),
        )
    };
    assert_eq!(release("2").says("has already settled").code, 1);
    assert_eq!(release("3").says("is no reservation").code, 1);
    assert_eq!(release("1").code, 0);
    assert_eq!(release("1").says("has already released").code, 1);
    assert_eq!(overview(&job)["allowances"][1]["left"], 9e6);
    Run::of(&mut run_in(&job, "a/b", &model, &[])).ended("completed", 0);
}

#[test]
fn cost_and_carbon_are_capped_by_the_dearest_tokens_that_a_run_could_buy() {
    for (cap, unit) in [("max_cost = 0.05", "EUR"), ("max_gco2e = 0.05", "gCO2e")] {
        let (job, model) = (with_archive(&allowance("team", cap)), runaway());
        let provider = |currency| {
            format!(
                "[[providers]]\nid = \"p\"\nbase_url = \"{}\"\nmodel = \"m\"\nmax_output_tokens = 2000\n\
                 prices = {{ currency = \"{currency}\", input = 1, output = 2 }}\n\
                 usage = {{ wh_per_mtoken = 10, gco2_per_kwh = 200 }}",
                model.url()
            )
        };
        let run = |currency| {
            job.write("../provider.toml", provider(currency));
            Run::of(&mut job.configured(&["--config", "../shared.toml", "--policy", "../provider.toml"]))
        };
        run("EUR").says(&format!("allowance `team` had 0.05 of 0.05 {unit}")).ended("budget_exceeded", 4);
        run("EUR").ended("budget_exceeded", 4);
        let spent = overview(&job)["allowances"][0]["spent"].as_f64().unwrap();
        assert!((0.035..=0.05).contains(&spent), "{spent}");
        assert_eq!(run("JPY").code, if unit == "EUR" { 1 } else { 4 });
        let unpriced = Run::of(&mut run_in(&job, "a/b", &model, &[]));
        unpriced.says("needs").ended("error", 1);
    }
}

#[test]
fn an_archive_that_cannot_be_used_stops_the_run_before_it_spends() {
    let (job, model) = (with_archive(""), Model::script([Reply::done()]));
    Run::of(&mut run_in(&job, "a/b", &Model::script([Reply::done()]), &[])).ended("completed", 0);
    let newest = "../archive/ledger/000000000002.jsonl";
    job.write(newest, job.read(newest).replace("\"tokens\":", "\"tokens\":1"));
    let run = Run::of(&mut run_in(&job, "a/b", &model, &[]));
    assert_eq!(run.says("000000000002.jsonl").says("was altered").ended("error", 1)["code"], "archive");
    job.sh("rm -r ../archive; touch ../archive");
    Run::of(&mut run_in(&job, "a/b", &model, &[])).says("cannot make the archive").ended("error", 1);
    assert!(model.requests().is_empty());
}

#[test]
fn no_tool_or_command_reaches_the_archive_and_a_repository_cannot_name_one() {
    let job = Job::new();
    job.write("../shared.toml", format!("[archive]\nurl = \"file://{}/kept\"", job.workspace.display()));
    let calls = [Reply::bash("cat kept/ledger/*; rm -rf kept"), crate::support::read("kept/ledger/000000000001.jsonl")];
    let run = job.play(calls, &[&SHARED[..], &["--policy", "edit"]].concat());
    assert!(run.results().iter().all(|result| !result.contains("standing")), "{run:?}");
    assert!(job.path("kept/ledger/000000000002.jsonl").exists(), "{run:?}");

    job.write(".counterfoil/config.toml", allowance("other-team", "tokens = 5"));
    assert_eq!(job.cli(&["config", "check"]).says("move [[allowances]]").code, 1);
}

#[test]
fn allowances_without_an_archive_are_kept_on_this_machine() {
    let job = Job::new();
    job.write("../shared.toml", allowance("mine", "tokens = \"1m\""));
    let charged = job.play([], &SHARED).says("only the runs that share").ended("completed", 0)["charged"].as_f64();
    assert_eq!(overview(&job)["allowances"][0]["spent"].as_f64(), charged);
}

#[test]
fn a_policy_can_require_an_archive_and_an_allowance_that_covers_the_run() {
    let job = with_archive(&allowance("payments", "repositories = [\"payments/*\"]\ntokens = \"1m\""));
    job.write("../require.toml", "[require]\narchive = true\nallowance = true");
    let (model, policy) = (Model::script([Reply::done()]), ["--policy", "../require.toml"]);
    job.run(&model, &policy).says("requires an archive").ended("error", 1);
    Run::of(&mut run_in(&job, "shop/api", &model, &policy)).says("no allowance covers shop/api").ended("error", 1);
    assert!(model.requests().is_empty());
    Run::of(&mut run_in(&job, "payments/api", &model, &policy)).ended("completed", 0);
}

#[test]
fn one_state_of_a_session_is_resumed_once_across_machines_and_charged_once() {
    let job = with_archive(&allowance("all", "tokens = \"1m\""));
    job.cli(&["key", "generate", "--out", "../keys"]);
    let on_machine = |machine: &str, args: &[&str]| {
        let model = Model::script([Reply::done()]);
        let mut command = job.agent(&model, &[&SHARED, args].concat());
        command
            .env("XDG_DATA_HOME", job.root.join(machine))
            .env("COUNTERFOIL_SIGNING_KEY", job.root.join("keys/counterfoil.key"));
        Run::of(&mut command)
    };
    on_machine("one", &["--details", "--export", "../first"]).ended("completed", 0);
    // A resume that has reserved, and then cannot start, leaves the state free.
    assert_eq!(on_machine("two", &["--resume", "../first", "--record", "/absent/file"]).says("/absent/file").code, 1);
    let second = on_machine("three", &["--resume", "../first"]);
    let (total, winner) =
        (second.payloads("SessionEnded")[0]["charged"].as_f64(), &second.payloads("SessionStarted")[0]["run"]);
    let late = on_machine("four", &["--resume", "../first"]);
    assert_eq!([second.code, late.code], [0, 1]);
    late.says(winner.as_str().unwrap()).says("already gone on");
    assert_eq!(overview(&job)["allowances"][0]["spent"].as_f64(), total);
}

#[test]
fn deleted_entries_do_not_give_an_allowance_back() {
    for deleted in ["*[34].jsonl", "*[1-7].jsonl"] {
        let job = with_archive(&allowance("all", "tokens = \"9m\""));
        (0..4).for_each(|_| drop(job.play([], &SHARED).ended("completed", 0)));
        let before = overview(&job);
        job.sh(&format!("rm ../archive/ledger/{deleted}"));
        assert_eq!(overview(&job), before);
        assert_eq!(job.play([], &SHARED).payloads("SessionStarted")[0]["ledger"]["entry"], 9);
    }
}

#[test]
fn a_resumed_run_does_not_bring_erased_content_back() {
    let job = with_archive("");
    let args = [&SHARED[..], &["--details"]].concat();
    let first = job.run(&Model::script([Reply::text("Zanzibar")]), &args).events()[0]["session"].take();
    let erase = ["archive", "erase", "--run", first.as_str().unwrap(), "--by", "x", "--reason", "y", "--yes"];
    assert_eq!(job.cli(&[&erase[..], &SHARED].concat()).code, 0);
    assert_eq!(job.play([], &[&args[..], &["--resume", "last"]].concat()).says("only evidence/ is archived").code, 0);
    assert!(!job.files_holding("Zanzibar").iter().any(|file| file.starts_with(job.root.join("archive"))));
    assert_eq!(job.cli(&["export", "--from", "../archive", "--out", "../report"]).code, 0);
    assert_eq!(job.report("../report")["ledger"]["entries"], 5);
}
