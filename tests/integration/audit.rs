//! `export --from URL`: the ledger and the bundles must account for each other.

use std::fs;

use serde_json::{Value, json};

use crate::archive::{SHARED, allowance, killed_run, run_in, with_archive};
use crate::support::{Job, Model, Reply, Run};

const KEYS: [&str; 2] = ["payments", "shop"];

/// Two teams with their own keys, and an auditor who trusts each for its own repositories.
fn organisation() -> Job {
    let job = with_archive(&allowance("everyone", "tokens = \"90m\""));
    let signer = |team: &str| {
        job.cli(&["key", "generate", "--out", &format!("../{team}")]);
        let key = job.read(&format!("../{team}/counterfoil.pub")).lines().last().unwrap().to_owned();
        format!(
            "[[signers]]\nname = \"{team}\"\nteam = \"{team}\"\nkey = \"{key}\"\nrepositories = [\"{team}/*\"]\nsince = 2020-01-01\n"
        )
    };
    job.write("../signers.toml", KEYS.map(signer).concat());
    job
}

fn key_of(job: &Job, team: &str) -> std::path::PathBuf {
    job.root.join(team).join("counterfoil.key")
}

/// Gives the run's id.
fn run(job: &Job, team: &str, repository: &str) -> String {
    let model = Model::script([Reply::done()]);
    let run =
        Run::of(run_in(job, repository, &model, &["--details"]).env("COUNTERFOIL_SIGNING_KEY", key_of(job, team)));
    run.ended("completed", 0);
    run.events()[0]["session"].as_str().unwrap().to_owned()
}

fn export(job: &Job, out: &str, args: &[&str]) -> (Run, Value) {
    let _ = fs::remove_dir_all(job.path(out));
    let from = format!("file://{}/archive", job.root.display());
    let run = job.cli(&[&["export", "--from", &from, "--signers", "../signers.toml", "--out", out], args].concat());
    assert!([0, 6].contains(&run.code), "{run:?}");
    (run, job.report(out))
}

#[track_caller]
fn assert_fails(job: &Job, args: &[&str], path: &str, cause: &str) {
    let (run, report) = export(job, "../report", args);
    let names =
        |item: &Value| item["path"].as_str().unwrap().contains(path) && item["cause"].as_str().unwrap().contains(cause);
    assert!(run.code == 6 && report["failed"].as_array().unwrap().iter().any(names), "{path}: {cause}\n{}", run.stdout);
}

/// Checks after `change`, and then puts the archive back.
#[track_caller]
fn assert_noticed(job: &Job, change: &str, path: &str, cause: &str) {
    job.sh(&format!("cd ..; cp -R archive kept; cd archive; {change}"));
    assert_fails(job, &[], path, cause);
    job.sh("cd ..; rm -r archive; mv kept archive");
}

#[test]
fn an_entry_of_the_highest_number_stops_a_run_with_its_name() {
    let (job, name) = (organisation(), format!("ledger/{}.jsonl", u64::MAX));
    job.write(&format!("../archive/{name}"), "");
    let model = Model::script([Reply::done()]);
    Run::of(&mut run_in(&job, "shop/web", &model, &[])).says(&name).ended("error", 1);
    assert!(model.requests().is_empty());
}

#[test]
fn a_whole_archive_gives_a_green_report_with_its_ledger() {
    let job = organisation();
    let runs = [run(&job, "payments", "payments/api"), run(&job, "shop", "shop/web")];
    let (exported, report) = export(&job, "../report", &[]);
    assert_eq!((exported.code, &report["runs"]["total"], &report["ledger"]["entries"]), (0, &json!(2), &json!(4)));
    assert_eq!(report["tokens"]["by_team"]["shop"]["runs"], 1);
    let days = report["ledger"]["allowances"][0]["days"].as_object().unwrap().values();
    assert_eq!(days.map(|day| day.as_f64().unwrap()).sum::<f64>(), report["tokens"]["charged"].as_f64().unwrap());
    assert!(runs.iter().all(|run| job.read("../report/evidence/runs.csv").contains(run)));
    assert_eq!(job.cli(&["verify", "../report"]).code, 0);
    assert_eq!(export(&job, "../report", &["--until", "2020-01-01"]).1["outside_period"], 2);
}

#[test]
fn whatever_is_deleted_altered_or_swapped_is_named() {
    let job = organisation();
    let [first, second] = [(); 2].map(|()| run(&job, "payments", "payments/api"));
    for number in 1..=4 {
        let entry = format!("ledger/{number:012}.jsonl");
        let (path, cause) = if number < 4 { (&entry, "is missing") } else { (&second, "settlement is missing") };
        assert_noticed(&job, &format!("rm {entry}"), path, cause);
        assert_noticed(&job, &format!("perl -pi -e 's/\"tokens\":/\"tokens\":1/' {entry}"), &entry, "was altered");
    }
    assert_noticed(&job, "cp ledger/*1.jsonl ledger/000000000003.jsonl", "3.jsonl", "holds entry 1");
    assert_noticed(&job, "rm ledger/*[34].jsonl", &second, "has no reservation");
    assert_noticed(&job, "cp ledger/*1.jsonl ledger/999999999999.jsonl", "5.jsonl", "every entry up to");
    assert_noticed(&job, &format!("rm -r runs/{first}"), &first, "bundle is missing");
    assert_noticed(&job, &format!("echo >>runs/{first}/evidence/report.json"), &first, "report.json");
    assert_noticed(&job, &format!("rm runs/{first}/answer.md"), &first, "records no erasure");
    assert_noticed(&job, &format!("rm -r runs/{first}; cp -R runs/{second} runs/{first}"), &first, "another run");
    assert_noticed(&job, &format!("cp -R runs/{first} runs/extra"), "runs/extra", "has no reservation");
    assert_eq!(export(&job, "../report", &[]).0.code, 0);
}

#[test]
fn a_key_signs_neither_runs_nor_acts_for_another_teams_repository() {
    let job = organisation();
    let forged = run(&job, "shop", "payments/api");
    assert_fails(&job, &[], "ledger/000000000001", "may not sign for payments/api");
    assert_fails(&job, &[], &forged, "may not sign for payments/api");

    killed_run(&job, "payments/api", &[]);
    assert_fails(&job, &[], "ledger/000000000003", "no trusted signer");
    assert_fails(&job, &[], "runs/", "killed or is still running");
    let mut release = job
        .command(&[&["allowances", "--release", "3", "--reason", "<b>", "--by", "x", "--yes"][..], &SHARED].concat());
    assert_eq!(Run::of(release.env("COUNTERFOIL_SIGNING_KEY", key_of(&job, "shop"))).code, 0);
    assert_fails(&job, &[], "ledger/000000000004", "may not sign for payments/api");
}

#[test]
fn a_ledger_that_was_cut_or_rewritten_does_not_continue_the_last_report() {
    let job = organisation();
    run(&job, "shop", "shop/web");
    let second = run(&job, "shop", "shop/web");
    export(&job, "../earlier", &[]);
    let continues = ["--continues", "../earlier"];
    assert_eq!(export(&job, "../report", &continues).1["ledger"]["continues"], 4);
    job.sh(&format!("cd ../archive; rm -r ledger/*[34].jsonl runs/{second}"));
    assert_fails(&job, &continues, "4.jsonl", "cut or rewritten");
    run(&job, "shop", "shop/web");
    assert_eq!(export(&job, "../report", &[]).0.code, 0);
    assert_fails(&job, &continues, "4.jsonl", "cut or rewritten");

    job.sh("echo >>../earlier/evidence/report.json");
    let from = format!("file://{}/archive", job.root.display());
    assert_eq!(
        job.cli(&[&["export", "--from", &from, "--out", "../other"][..], &continues].concat())
            .says("does not hold")
            .code,
        6
    );
}

#[test]
fn a_run_without_the_organisations_policy_or_with_a_look_alike_is_an_exception() {
    let job = organisation();
    job.write("../policy.toml", "[organisation]\nid = \"acme\"\nversion = 1");
    for owner in ["organisation", "imitator"] {
        job.cli(&["key", "generate", "--out", &format!("../{owner}")]);
        assert_eq!(
            job.cli(&["policy", "sign", "../policy.toml", "--key", &format!("../{owner}/counterfoil.key")]).code,
            0
        );
        let model = Model::script([Reply::done()]);
        let mut command = run_in(&job, "shop/web", &model, &[]);
        command.env("COUNTERFOIL_SIGNING_KEY", key_of(&job, "shop")).env("COUNTERFOIL_ORG_POLICY", "../policy.toml");
        Run::of(command.env("COUNTERFOIL_ORG_POLICY_KEY", format!("../{owner}/counterfoil.pub"))).ended("completed", 0);
        let (exported, _) = export(&job, "../report", &["--organisation-key", "../organisation/counterfoil.pub"]);
        assert_eq!(exported.code, if owner == "imitator" { 6 } else { 0 });
    }
    let bare = run(&job, "shop", "shop/web");
    let (_, report) = export(&job, "../report", &["--organisation-key", "../organisation/counterfoil.pub"]);
    assert_eq!([&report["exceptions"]["without_organisation_policy"], &report["runs"]["total"]], [2, 3]);
    assert!(job.read("../report/evidence/report.html").contains(&bare));
}

#[test]
fn an_erasure_of_some_lines_does_not_excuse_the_loss_of_the_transcript() {
    let job = with_archive("");
    let run = job.run(&Model::script([Reply::text("Ask ann@example.com.")]), &[&SHARED[..], &["--details"]].concat());
    let erase = ["archive", "erase", "--address", "ann@example.com", "--by", "x", "--reason", "y", "--yes"];
    assert_eq!(job.cli(&[&erase[..], &SHARED].concat()).code, 0);
    assert_eq!(job.cli(&["export", "--from", "../archive", "--out", "../one"]).code, 0);
    job.sh(&format!("rm ../archive/runs/{}/transcript.jsonl", run.events()[0]["session"].as_str().unwrap()));
    let exported = job.cli(&["export", "--from", "../archive", "--out", "../two"]);
    assert!(exported.code == 6 && exported.stdout.contains("transcript.jsonl"), "{exported:?}");
}

#[test]
fn resuming_a_run_that_went_round_the_ledger_does_not_make_it_count() {
    let job = with_archive("");
    job.play([], &[]).ended("completed", 0);
    assert_eq!(job.play([], &[&SHARED[..], &["--resume", "last"]].concat()).code, 0);
    let exported = job.cli(&["export", "--from", "../archive", "--out", "../report"]);
    assert!(exported.code == 6 && exported.stdout.contains("went round the ledger"), "{exported:?}");
}
