//! Bundles and sessions that only a newer release understands.

use counterfoil::evidence::signing::{SigningKey, sha256};
use serde_json::{Value, json};

use crate::evidence::{ATTESTATION, PRIVATE, PUBLIC, relist, statement};
use crate::support::{DATA, Job, Model, Reply, Run, write};

const REPORT: &str = "out/evidence/report.json";

/// A finished run in `out` with every attachment, signed with the key in `../keys`.
pub fn sealed() -> Job {
    let job = Job::new();
    assert_eq!(job.cli(&["key", "generate", "--out", "../keys"]).code, 0);
    let model = Model::script([write("a.txt", "a\n").usage(700, 20, 0), Reply::done().usage_in_all(900, 10, 0)]);
    let mut agent = job.agent(&model, &["--policy", "edit", "--export", "out", "--details"]);
    Run::of(agent.env("COUNTERFOIL_SIGNING_KEY", PRIVATE)).ended("completed", 0);
    job
}

fn session(job: &Job) -> String {
    job.report("out")["session"].as_str().unwrap().to_owned()
}

fn journal(job: &Job) -> String {
    format!("out/evidence/journal/{}.jsonl", session(job))
}

fn first<'a>(events: &'a mut [Value], kind: &str) -> &'a mut Value {
    events.iter_mut().find(|event| event["type"] == kind).unwrap()
}

pub fn unknown_type(events: &mut [Value]) {
    first(events, "PermissionDecided")["type"] = json!("LaterEvent");
}

/// Changes the events of the journal at `path`, chains them again, and returns the new head.
fn rechain(job: &Job, path: &str, change: fn(&mut [Value])) -> String {
    let mut events: Vec<Value> = job.read(path).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    change(&mut events);
    let (mut lines, mut head) = (String::new(), "0".repeat(64));
    for mut event in events {
        event["prev"] = json!(head);
        head = sha256(event.to_string().as_bytes());
        lines += &format!("{event}\n");
    }
    job.write(path, lines);
    head
}

/// Makes `out` the bundle that a release with these events would have signed.
pub fn rewrite(job: &Job, change: fn(&mut [Value])) {
    let (head, mut report) = (rechain(job, &journal(job), change), job.report("out"));
    let signature = "out/evidence/SHA256SUMS.minisig";
    job.write(signature, job.read(signature).replace(report["head"].as_str().unwrap(), &head));
    report["head"] = json!(head);
    let started: Value = serde_json::from_str(job.read(&journal(job)).lines().next().unwrap()).unwrap();
    report["run"] = started["payload"].clone();
    job.write(REPORT, report.to_string());
    attest(job, |statement| statement["predicate"]["journal"]["head"] = json!(head));
}

/// Attests the report and the journal as they now are, and signs the bundle.
fn attest(job: &Job, change: impl FnOnce(&mut Value)) {
    let mut statement = statement(job);
    for (index, path) in [REPORT, &journal(job)].into_iter().enumerate() {
        statement["subject"][index]["digest"]["sha256"] = json!(sha256(job.read(path).as_bytes()));
    }
    change(&mut statement);
    let key = SigningKey::load(Some(job.path(PRIVATE).as_os_str()), &job.root).unwrap();
    relist(job.write(ATTESTATION, serde_json::to_vec(&key.attest(statement.to_string().as_bytes())).unwrap()), "");
}

fn change_report(job: &Job, change: impl FnOnce(&mut Value)) {
    let mut report = job.report("out");
    change(&mut report);
    attest(job.write(REPORT, report.to_string()), |_| {});
}

fn verify(job: &Job, demands: &[&str]) -> (i32, Value) {
    let run = job.cli(&[&["verify", "out", "--key", PUBLIC, "--json"], demands].concat());
    (run.code, serde_json::from_str(&run.stdout).unwrap())
}

#[track_caller]
fn needs_newer(job: &Job, cause: &str) {
    let (code, result) = verify(job, &[]);
    let summary = ["intact", "signer_trusted", "patch_matches", "needs_newer_version", "figures_recomputed"]
        .map(|key| result["summary"][key].clone());
    assert_eq!(summary, [true, true, true, true, false], "{result}");
    assert_eq!((code, &result["ok"], &result["reason"]), (1, &json!(false), &Value::Null), "{result}");
    let unmet: Vec<_> = result["checks"].as_array().unwrap().iter().filter(|check| check["ok"] == false).collect();
    assert_eq!(json!([unmet.len(), unmet[0]["name"], unmet[0]["skipped"]]), json!([1, "figures", true]));
    assert!(unmet[0]["detail"].as_str().unwrap().contains(cause), "{cause}: {result}");
}

#[track_caller]
fn is_broken(job: &Job, demands: &[&str], cause: &str) {
    let (code, result) = verify(job, demands);
    assert!(code == 6 && result["summary"]["needs_newer_version"].is_null(), "{cause}: {result}");
    assert!(result.to_string().contains(cause), "{cause}: {result}");
}

/// Runs each case on its own copy of `out`.
fn on_copies<T>(job: &Job, cases: impl IntoIterator<Item = T>, mut run: impl FnMut(T)) {
    job.sh("rm -rf ../original; cp -R out ../original");
    for case in cases {
        run(case);
        job.sh("rm -r out; cp -R ../original out");
    }
}

#[test]
fn an_unknown_type_value_field_or_format_is_neither_broken_nor_passed() {
    type Case = (fn(&mut [Value]), &'static str);
    let cases: [Case; 7] = [
        (unknown_type, "`LaterEvent`"),
        (|events| first(events, "Usage")["payload"]["purpose"] = json!("review"), "`review`"),
        (|events| first(events, "SessionEnded")["payload"]["reason"] = json!("paused"), "`paused`"),
        (|events| first(events, "Usage")["payload"]["audio"] = json!(7), "/payload/audio"),
        (|events| events[0]["payload"]["sandbox"]["gpu"] = json!(false), "/payload/sandbox/gpu"),
        (|events| events[1]["trace"] = json!("x"), "line 2 has the unknown field /trace"),
        (|events| (events[2]["v"], events[2]["payload"]) = (json!(2), json!([])), "line 3 has format 2"),
    ];
    let job = sealed();
    rewrite(&job, |events| events[1]["says_nothing"] = Value::Null);
    assert_eq!(verify(&job, &[]).0, 0);
    on_copies(&job, cases, |(change, cause)| {
        rewrite(&job, change);
        needs_newer(&job, cause);
    });
    rewrite(&job, |events| first(events, "Usage")["payload"]["input"] = json!("unknown variant `a`, expected b"));
    is_broken(&job, &[], "is not an event");
}

#[test]
fn a_newer_report_or_attestation_is_compared_as_far_as_it_is_known() {
    let job = sealed();
    rewrite(&job, |events| events[0]["payload"]["version"] = json!("999.0.0"));
    assert_eq!(verify(&job, &[]).0, 0);
    on_copies(&job, [("tokens", "audio"), ("attachments", "later.json")], |(table, key)| {
        change_report(&job, |report| report[table][key] = json!("1"));
        needs_newer(&job, &format!("report.json has the unknown field /{table}/{key}"));
        change_report(&job, |report| report["tokens"]["total"] = json!(1));
        is_broken(&job, &[], "/tokens/total is 1");
    });
    attest(&job, |statement| statement["predicateType"] = json!("urn:counterfoil:attestation:run:v2"));
    needs_newer(&job, "attestation.dsse.json has format 2");
}

#[test]
fn tampering_fails_whatever_a_bundle_says_of_its_version() {
    type Case = (fn(&Job), &'static str);
    fn edit_journal(job: &Job) -> &Job {
        job.write(&journal(job), job.read(&journal(job)).replace("\"v\":1", "\"v\":2"))
    }
    fn append(job: &Job, name: &str) {
        job.sh(&format!("echo >>out/{name}"));
    }
    let cases: [Case; 9] = [
        (|job| append(job, "evidence/tokens.csv"), "tokens.csv was changed"),
        (|job| append(job, "answer.md"), "not the signed answer"),
        (|job| append(job, "changes.patch"), "not the signed patch"),
        (|job| append(job, "transcript.jsonl"), "not the one that the journal recorded"),
        (|job| _ = edit_journal(job), "was changed"),
        (|job| relist(edit_journal(job), ""), "line 2 does not follow"),
        (
            |job| {
                rechain(job, &journal(job), |events| events[0]["v"] = json!(2));
                relist(job, "");
            },
            "but the signature says",
        ),
        (|job| relist(job.write(REPORT, job.read(REPORT) + " "), ""), "its subject does not follow"),
        (|job| change_report(job, |report| report["events"] = json!(1)), "/events is 1"),
    ];
    let job = sealed();
    rewrite(&job, unknown_type);
    on_copies(&job, cases, |(tamper, cause)| {
        tamper(&job);
        is_broken(&job, &[], cause);
        assert_eq!(job.cli(&["report", "out", "--key", PUBLIC]).code, 6);
    });
    assert_eq!(job.cli(&["verify", "out"]).code, 6, "the signer is not trusted");
}

#[test]
fn no_gate_passes_on_a_newer_bundle() {
    let job = sealed();
    rewrite(&job, unknown_type);
    let (commit, policy) = ("0".repeat(40), "0".repeat(64));
    let (code, result) =
        verify(&job, &["--commit", &commit, "--policy-digest", &policy, "--patch", "out/changes.patch"]);
    let skipped = result["checks"].as_array().unwrap().iter().filter(|check| check["skipped"] == true);
    let skipped: Value = skipped.map(|check| check["name"].clone()).collect();
    assert_eq!((code, skipped), (1, json!(["figures", "policy", "commit"])));
    is_broken(&job, &["--patch", "a.txt"], "but the signed patch has");
}

#[test]
fn a_fleet_report_names_a_newer_bundle_and_counts_the_others() {
    let job = sealed();
    job.sh("cp -R out ../sound");
    rewrite(&job, unknown_type);
    let export = |out| job.cli(&["export", "--from", "out", "--from", "../sound", "--key", PUBLIC, "--out", out]);
    assert_eq!(export("../one").says("the sums are incomplete").code, 1);
    let fleet = job.report("../one");
    assert_eq!(
        json!([fleet["runs"]["total"], fleet["failed"], fleet["left_out"][0]["path"]]),
        json!([1, [], "out/evidence"])
    );
    assert!(job.read("../one/evidence/report.html").contains("1 bundle left for a newer counterfoil; 1 run verified"));
    job.write("../sound/evidence/tokens.csv", "");
    assert_eq!(export("../two").code, 6);
}

#[test]
fn a_newer_session_is_named_and_never_continued() {
    let job = sealed();
    let (id, model) = (session(&job), Model::with(|_, _| Reply::done()));
    rewrite(&job, unknown_type);
    assert_eq!(job.run(&model, &["--resume", "./out", "--key", PUBLIC]).says("only a newer counterfoil").code, 1);

    let stored = format!("{DATA}/sessions/{id}/journal.jsonl");
    rechain(&job, &stored, |events| first(events, "SessionEnded")["payload"]["reason"] = json!("paused"));
    for run in [
        job.run(&model, &["--resume", &id]),
        job.cli(&["sessions", "show", &id]),
        job.cli(&["approve", &id, "--yes"]),
        job.cli(&["rewind", "--to", "1"]),
    ] {
        assert_eq!(run.says("was written by a newer counterfoil").code, 1);
    }
    assert!(model.requests().is_empty());
    let listed: Value = serde_json::from_str(&job.cli(&["sessions", "list", "--json"]).stdout).unwrap();
    assert_eq!(json!([listed[0]["session"], listed[0]["state"]]), json!([id, "newer_version"]));
    assert_eq!(job.cli(&["export", "--out", "../fleet"]).code, 1);
    assert_eq!(job.report("../fleet")["failed"], json!([]));
    assert_eq!(job.cli(&["sessions", "forget", &id, "--yes"]).code, 0);
}

#[test]
fn a_resume_is_refused_if_it_cannot_count_what_a_newer_sibling_spent() {
    let job = Job::new();
    job.play([], &["--export", "../first", "--details"]).ended("completed", 0);
    assert_eq!(job.play([], &["--resume", "../first"]).code, 0);
    let sibling = job.sh(&format!("ls {DATA}/sessions/*+*/journal.jsonl"));
    rechain(&job, sibling.trim(), |events| events.last_mut().unwrap()["payload"]["audio"] = json!(7));
    assert_eq!(job.play([], &["--resume", "../first"]).says("was written by a newer counterfoil").code, 1);
}
