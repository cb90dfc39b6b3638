//! What a fleet report gives an auditor beyond its sums, and bundles that come zipped.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil::evidence::signing::{SigningKey, sha256};
use serde_json::{Value, json};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::fleet::export;
use crate::formats::fixture;
use crate::support::{EDIT, Job, Model, Reply, Run, wait_until, write};

fn rows(job: &Job, path: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(job.path(path)).unwrap().deserialize().map(Result::unwrap).collect()
}

/// The names of the exceptions that a run's report has, in order.
fn exceptions_of_run(report: &Value) -> Vec<String> {
    let applies = |value: &Value| ![json!(0), json!(false), json!([]), Value::Null].contains(value);
    let found = report["exceptions"].as_object().unwrap().iter().filter(|(_, value)| applies(value));
    found.map(|(name, _)| (name.clone(), ())).collect::<BTreeMap<_, _>>().into_keys().collect()
}

fn exceptions_of_fleet(report: &Value) -> Vec<String> {
    serde_json::from_value::<BTreeMap<String, u64>>(report["exceptions"].clone()).unwrap().into_keys().collect()
}

#[test]
fn each_run_is_listed_with_its_job_and_one_name_on_two_forges_has_two_rows() {
    let (job, model) = (Job::new(), Model::with(|_, _| Reply::done().usage_in_all(990, 10, 0)));
    let figures = "jurisdiction = 'eu'\nprices = { currency = 'EUR', input = 500, cache_write = 0, output = 500 }\n\
                   usage = { wh_per_mtoken = 1e6, gco2_per_kwh = 1000.0 }";
    let jobs = [
        ("https://a.example.com", "web", figures),
        ("https://b.example.com", "web", figures),
        ("https://A.example.com/", "web", ""),
        ("https://b.example.com", "api", ""),
    ];
    for (number, (server, repository, extra)) in jobs.into_iter().enumerate() {
        let mut agent = job.configure(&model, extra).configured(&["--export", &format!("../all/{number}")]);
        agent.envs([("GITHUB_SERVER_URL", server), ("GITHUB_REPOSITORY", repository), ("GITHUB_JOB", "=1+1,\"x\"")]);
        Run::of(agent.env("GITHUB_RUN_ID", number.to_string())).ended("completed", 0);
    }
    let report = export(&job, "../out", &["--from", "../all"], 0);
    let repositories = report["tokens"]["by_repository"].as_object().unwrap();
    let runs: Value = repositories.iter().map(|(name, row)| (name, row["runs"].clone())).collect();
    assert_eq!(runs, json!({"api": 1, "web (a.example.com)": 2, "web (b.example.com)": 1}));
    let month = &job.report("../all/0")["started"].as_str().unwrap()[..7].to_owned();
    assert!(report["tokens"]["by_month"][month]["gco2e"]["amount"].as_f64().unwrap() >= 1000.0);
    assert_eq!(report["tokens"]["by_team"]["(no team)"]["cost"], report["cost"]);
    let estimates = job.read("../out/evidence/estimates.csv");
    assert!(estimates.contains("repository,web (a.example.com),EUR,0.5,1000,2000\n") && !estimates.contains(",api,"));
    let recipients = report["recipients"].as_array().unwrap().iter();
    let recipients: Value = recipients.map(|row| json!([row["jurisdiction"], row["runs"], row["tokens"]])).collect();
    assert_eq!(recipients, json!([[null, 2, 2000], ["eu", 2, 2000]]));

    let runs = rows(&job, "../out/evidence/runs.csv");
    let cells =
        |run: usize| ["server", "pipeline", "job", "total", "cost", "gco2e"].map(|name| runs[run][name].as_str());
    assert_eq!(cells(1), ["https://b.example.com", "1", "'=1+1,\"x\"", "1000", "0.5", "1000"]);
    assert_eq!(cells(3), ["https://b.example.com", "3", "'=1+1,\"x\"", "1000", "", ""]);
    let own = job.report("../all/1");
    assert_eq!(json!([runs[1]["run"], runs[1]["signer"]]), json!([own["session"], own["run"]["signer"]["public_key"]]));
    let page = job.read("../out/evidence/report.html");
    assert!(["(50.0%)", "Tokens a day", "SOC 2", "<bdi>eu</bdi>"].iter().all(|part| page.contains(part)), "{page}");
}

#[test]
fn the_page_names_the_first_runs_of_an_exception_and_the_list_has_all() {
    let job = Job::new();
    (0..7).for_each(|_| drop(job.play([], &["--budget", "10"]).ended("budget_exceeded", 4)));
    export(&job, "../out", &[], 0);
    let (page, runs) = (job.read("../out/evidence/report.html"), rows(&job, "../out/evidence/runs.csv"));
    assert!(runs.iter().all(|run| run["exceptions"] == "limit generated_key"), "{runs:?}");
    let named: Vec<_> = runs.iter().map(|run| page.contains(&run["run"])).collect();
    assert_eq!(named, [true, true, true, true, true, false, false]);
    assert!(page.contains("and 2 more"));
}

#[test]
fn an_approved_and_resumed_session_has_the_same_exceptions_in_both_reports() {
    let job = Job::new();
    job.play([write("a", "x")], &["--export", "../all/m"]).ended("approval_required", 3);
    assert_eq!(export(&job, "../waiting", &["--from", "../all"], 0)["exceptions"]["awaiting_approval"], 1);
    assert_eq!(job.cli(&["approve", "last", "--by", "reviewer", "--yes"]).code, 0);
    assert_eq!(job.play([], &["--resume", "last", "--export", "../all/n"]).code, 0);
    // The bundle that still waits is read both before and after the one that knows better.
    job.sh("cp -R ../all/m ../all/z");
    for (out, args) in [("../own", &[][..]), ("../out", &["--from", "../all"])] {
        assert_eq!(exceptions_of_fleet(&export(&job, out, args, 0)), exceptions_of_run(&job.report("../all/n")));
        assert!(!job.read(&format!("{out}/evidence/report.html")).contains("did not complete"));
    }
}

#[test]
fn a_killed_and_resumed_session_has_the_same_exceptions_in_both_reports() {
    for is_in_command in [true, false] {
        let job = Job::new();
        let (release, held) = std::sync::mpsc::channel::<()>();
        let model = Model::with(move |turn, _| {
            if turn > 0 {
                let _ = held.recv();
            }
            Reply::bash(if is_in_command { "sleep 30" } else { "true" }).usage(700, 10, 0)
        });
        let mut agent = job.agent(&model, &EDIT).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let (event, times) = if is_in_command { ("PermissionDecided", 1) } else { ("ModelRequested", 2) };
        let journal = || job.files_holding(event).into_iter().find(|path| path.ends_with("journal.jsonl"));
        wait_until(|| journal().is_some_and(|path| fs::read_to_string(path).unwrap().matches(event).count() == times));
        agent.kill().unwrap();
        agent.wait().unwrap();
        drop(release);
        let resumed = job.play([], &["--resume", "last", "--export", "../all/a"]);
        assert_eq!(resumed.code, 0, "{resumed:?}");

        let session = job.report("../all/a");
        assert_eq!(json!([session["exceptions"]["interrupted"], session["earlier_reasons"]]), json!([1, [null]]));
        assert!(job.read("../all/a/evidence/report.html").contains("<b>Run 1</b>: interrupted"));
        for (out, args) in [("../own", &[][..]), ("../out", &["--from", "../all"])] {
            let fleet = export(&job, out, args, 0);
            assert_eq!(exceptions_of_fleet(&fleet), exceptions_of_run(&session));
            for figure in ["total", "charged", "open_reservation"] {
                assert_eq!(fleet["tokens"][figure], session["tokens"][figure], "{figure}");
            }
        }
    }
}

#[test]
fn the_attestation_names_each_file_and_one_of_another_report_fails_though_the_list_is_signed_again() {
    let job = Job::new();
    job.cli(&["key", "generate", "--out", "../keys"]);
    let secret = job.read("../keys/counterfoil.key");
    job.play([], &[]).ended("completed", 0);
    for out in ["one", "two"] {
        assert_eq!(Run::of(job.command(&["export", "--out", out]).env("COUNTERFOIL_SIGNING_KEY", &secret)).code, 0);
    }
    let envelope = job.read("one/evidence/attestation.dsse.json");
    let payload = serde_json::from_str::<Value>(&envelope).unwrap()["payload"].take();
    let statement: Value = serde_json::from_slice(&BASE64_STANDARD.decode(payload.as_str().unwrap()).unwrap()).unwrap();
    let subject = |name| json!({"name": name, "digest": {"sha256": sha256(job.read(&format!("one/evidence/{name}")).as_bytes())}});
    let subjects = ["estimates.csv", "report.html", "report.json", "runs.csv", "tokens.csv"].map(subject);
    assert_eq!(json!([statement["subject"], statement["predicate"]["runs"]]), json!([subjects, 1]));

    let verify = || job.cli(&["verify", "two", "--key", "../keys/counterfoil.pub"]);
    assert_eq!(verify().code, 0);
    let own = sha256(job.read("two/evidence/attestation.dsse.json").as_bytes());
    let sums = job.read("two/evidence/SHA256SUMS").replace(&own, &sha256(envelope.as_bytes()));
    let signature = SigningKey::load(Some(secret.as_ref()), &job.root).unwrap().sign(
        sums.as_bytes(),
        "counterfoil evidence",
        "kind=fleet",
    );
    job.write("two/evidence/attestation.dsse.json", envelope).write("two/evidence/SHA256SUMS", sums);
    job.write("two/evidence/SHA256SUMS.minisig", signature);
    let run = verify();
    assert!(run.code == 6 && run.stdout.matches("FAILED").count() == 1, "{run:?}");
    assert!(run.stdout.contains("FAILED attestation"), "{run:?}");
}

#[test]
fn a_report_from_before_attestations_still_holds() {
    let [report, key] = ["../unattested-fleet", "data/keys/counterfoil.pub"].map(fixture);
    let run = Run::of(Job::new().command(&["verify", "--key"]).arg(key).arg(report));
    assert!(run.code == 0 && run.stdout.contains("attestation.dsse.json is absent"), "{run:?}");
}

#[test]
#[ignore = "needs python3"]
fn a_zipped_bundle_verifies_at_any_depth_and_leaves_nothing_behind() {
    let job = Job::new();
    job.play([write("a", "x")], &["--policy", "edit", "--export", "../deep/out"]).ended("completed", 0);
    let zipped = |from: &str, what: &str| {
        job.sh(&format!("rm -f x.zip; cd {from}; python3 -m zipfile -c '{}' {what}", job.path("x.zip").display()));
        job.cli(&["verify", "x.zip"])
    };
    for (from, what) in
        [("../deep/out/evidence", "*"), ("../deep/out", "evidence"), ("..", "deep"), ("../deep/out", "*")]
    {
        let run = zipped(from, what);
        assert_eq!(run.code, 0, "{from}: {run:?}");
    }
    assert_eq!(job.cli(&["report", "x.zip"]).code, 0);
    job.write("../deep/out/changes.patch", "other");
    assert!(zipped("..", "deep").stdout.contains("FAILED patch"));
    job.sh("cp -R ../deep/out ../deep/second");
    assert!(zipped("..", "deep").stdout.contains("more than the bundle"));
    assert!(job.files_holding("trusted comment").iter().all(|path| !path.starts_with(job.root.join("tmp"))));
}

#[test]
fn a_zip_that_is_no_plain_bundle_is_refused_with_the_cause() {
    let (job, options) = (Job::new(), SimpleFileOptions::default());
    let refused = |cause: &str| {
        let run = job.cli(&["verify", "x.zip"]);
        assert!(run.code == 6 && run.stdout.contains(cause), "{cause}: {run:?}");
    };
    let make = |fill: &dyn Fn(&mut ZipWriter<File>)| {
        let mut zip = ZipWriter::new(File::create(job.path("x.zip")).unwrap());
        fill(&mut zip);
        zip.finish().unwrap();
    };
    job.write("x.zip", "plain text");
    refused("cannot use x.zip as a zipped bundle");
    make(&|zip| zip.start_file("../escaped", options).unwrap());
    refused("leaves the bundle");
    make(&|zip| zip.add_symlink("evidence", "..", options).unwrap());
    refused("is a symbolic link");
    make(&|zip| (0..2001).for_each(|number| zip.start_file(number.to_string(), options).unwrap()));
    refused("more than 2000 entries");

    make(&|zip| {
        zip.start_file("large", options).unwrap();
        zip.write_all(b"x").unwrap();
    });
    let mut bytes = fs::read(job.path("x.zip")).unwrap();
    // The unpacked size is at these offsets in the local header and in the central one.
    for at in [22, memchr::memmem::rfind(&bytes, b"PK\x01\x02").unwrap() + 24] {
        bytes[at..at + 4].copy_from_slice(&(600_u32 << 20).to_le_bytes());
    }
    job.write("x.zip", bytes);
    refused("limit of 512 MiB");
    assert_eq!(fs::read_dir(job.root.join("tmp")).unwrap().count(), 0);
}
