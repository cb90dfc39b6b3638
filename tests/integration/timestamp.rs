//! RFC 3161 timestamps, with `openssl ts` as the authority.

use std::fs;

use counterfoil::evidence::signing::sha256;
use counterfoil::evidence::signing::timestamp::{Authorities, Timestamp};
use serde_json::{Value, json};

use crate::evidence::{ATTESTATION, PRIVATE, relist};
use crate::newer_release::rewrite;
use crate::support::{Job, Model, Reply, Response, Run, documented};

const RSA: &str = "-newkey rsa:2048";
const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

/// An authority under an intermediate of `tsa-root.pem`, with `settings` added to its configuration.
fn authority(job: &Job, key: &str, settings: &str) -> Model {
    let issue = |name: &str, rest: &str| {
        job.sh(&format!(
            "openssl req -x509 -nodes {key} -subj /CN={name} -keyout ../{name}.key -out ../{name}.pem {rest}"
        ))
    };
    issue("root", "");
    issue("middle", "-CA ../root.pem -CAkey ../root.key");
    let usage = "-addext basicConstraints=CA:FALSE -addext extendedKeyUsage=critical,timeStamping";
    issue("tsa", &format!("-CA ../middle.pem -CAkey ../middle.key {usage}"));
    job.write("tsa-root.pem", job.read("../root.pem")).write("../serial", "01");
    let fixed = "serial=serial\nsigner_cert=tsa.pem\nsigner_key=tsa.key\ncerts=middle.pem\ndefault_policy=1.2.3";
    job.write(
        "../tsa.cnf",
        format!("[tsa]\ndefault_tsa=a\n[a]\n{fixed}\ndigests=sha256\nsigner_digest=sha256\n{settings}\n"),
    );
    let (mut openssl, root) = (job.program("openssl"), job.root.clone());
    openssl.current_dir(&root).args(["ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query"]);
    Model::with(move |_, request| {
        assert_eq!(request.headers["content-type"], "application/timestamp-query");
        fs::write(root.join("query"), &request.bytes).unwrap();
        Response::chunked(200, &openssl.output().unwrap().stdout, 1000)
    })
}

fn stamped(job: &Job, authority: &Model) -> Run {
    job.play([Reply::bash("true")], &["--export", "out", "--timestamp-url", &authority.url()])
}

fn verify(job: &Job, args: &[&str]) -> (i32, Value) {
    let run = job.cli(&[&["verify", "out", "--json"], args].concat());
    (run.code, serde_json::from_str::<Value>(&run.stdout).unwrap()["summary"]["time_attested"].take())
}

#[test]
#[ignore = "needs openssl"]
fn openssl_accepts_the_timestamp_by_the_documented_command_and_so_does_verify() {
    for (key, settings) in [(RSA, "clock_precision_digits=6"), (P256, "signer_digest=sha384\ntsa_name=yes")] {
        let job = Job::new();
        let tsa = authority(&job, key, settings);
        stamped(&job, &tsa).ended("completed", 0);
        assert_eq!(job.report("out")["run"]["timestamp_authority"], format!("http://127.0.0.1:{}", tsa.port));
        let command = documented("docs/verifying.md", "openssl ts -verify");
        assert!(job.sh(&command).contains("Verification: OK"));
        let (code, time) = verify(&job, &["--timestamp-ca", "tsa-root.pem"]);
        assert!(code == 0 && time.is_string(), "{time}");
        assert_eq!(verify(&job, &[]), (0, Value::Null));

        // A root of the same name, with another key.
        authority(&job, key, settings);
        assert_eq!(verify(&job, &["--timestamp-ca", "tsa-root.pem"]), (6, Value::Null));
        assert_ne!(Run::of(job.program("bash").args(["-c", &command])).code, 0);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_timestamp_after_the_keys_term_fails_whatever_the_journal_says() {
    let (job, model) = (Job::new(), Model::script([Reply::done()]));
    job.cli(&["key", "generate", "--out", "../keys"]);
    Run::of(job.agent(&model, &["--export", "out"]).env("COUNTERFOIL_SIGNING_KEY", PRIVATE)).ended("completed", 0);
    let key = job.report("out")["run"]["signer"]["public_key"].take();
    let term = "since = 2020-01-01\nuntil = 2020-12-31";
    job.write("signers.toml", format!("[[signers]]\nname = 'old'\nkey = {key}\nrepositories = ['*']\n{term}"));
    let mut report = job.report("out");
    (report["started"], report["ended"]) = (json!("2020-06-01T00:00:00Z"), json!("2020-06-01T00:00:00Z"));
    job.write("out/evidence/report.json", report.to_string());
    rewrite(&job, |events| events.iter_mut().for_each(|it| it["ts"] = json!("2020-06-01T00:00:00Z")));
    let verify = |args: &[&str]| job.cli(&[&["verify", "out", "--signers", "signers.toml"], args].concat());

    authority(&job, P256, "");
    job.sh(&format!("openssl ts -query -sha256 -cert -data {ATTESTATION} -out ../query"));
    job.sh("cd ..; openssl ts -reply -config tsa.cnf -queryfile query -out workspace/out/evidence/attestation.tsr");
    let digest = sha256(&fs::read(job.path("out/evidence/attestation.tsr")).unwrap());
    relist(&job, &format!("{digest}  attestation.tsr\n"));
    assert_eq!(verify(&[]).code, 0, "{:?}", verify(&[]));
    let dated = verify(&["--timestamp-ca", "tsa-root.pem"]);
    assert!(dated.code == 6 && dated.stdout.contains("by its timestamp, the key of `old`"), "{dated:?}");
}

#[test]
#[ignore = "needs openssl"]
fn a_fleet_report_is_dated_like_a_bundle() {
    let job = Job::new();
    let tsa = authority(&job, P256, "");
    job.play([], &[]).ended("completed", 0);
    assert_eq!(job.cli(&["export", "--out", "out", "--timestamp-url", &tsa.url()]).code, 0);
    assert!(job.sh(&documented("docs/verifying.md", "openssl ts -verify")).contains("Verification: OK"));
    let (code, time) = verify(&job, &["--timestamp-ca", "tsa-root.pem"]);
    assert!(code == 0 && time.is_string(), "{time}");
    authority(&job, P256, "");
    assert_eq!(verify(&job, &["--timestamp-ca", "tsa-root.pem"]), (6, Value::Null));
}

#[test]
fn an_export_without_the_timestamp_that_it_asked_for_fails_and_keeps_its_report() {
    let (job, down) = (Job::new(), Model::with(|_, _| Response::status(503, &[], "busy")));
    let export = |out| job.cli(&["export", "--from", "../all", "--out", out, "--timestamp-url", &down.url()]);
    job.play([], &["--export", "../all/a"]).ended("completed", 0);
    assert_eq!(export("out").says("check --timestamp-url").code, 1);
    assert_eq!(verify(&job, &[]), (0, Value::Null));
    let root = crate::formats::fixture("tsa-root.pem");
    assert_eq!(verify(&job, &["--timestamp-ca", root.to_str().unwrap()]), (6, Value::Null));
    job.write("../all/a/evidence/tokens.csv", "");
    assert_eq!(export("failed").says("check --timestamp-url").code, 6);
}

#[test]
#[ignore = "needs openssl"]
fn a_refusal_is_no_timestamp() {
    let job = Job::new();
    stamped(&job, &authority(&job, P256, "digests=sha512")).says("is a refusal, with status 2").ended("error", 1);
}

#[test]
fn a_run_without_the_timestamp_that_it_asked_for_fails_and_keeps_its_bundle() {
    let of_another_run = fs::read(crate::formats::fixture("bundle/evidence/attestation.tsr")).unwrap();
    for (status, body, cause) in [
        (503, &b"busy"[..], "503"),
        (200, b"<html>", "is not an RFC 3161 reply"),
        (200, &[0; 100_000], "is over 65536 bytes"),
        (200, &of_another_run, "is for other data"),
    ] {
        let (job, body) = (Job::new(), body.to_vec());
        let run = stamped(&job, &Model::with(move |_, _| Response::chunked(status, &body, 4096)));
        assert_eq!(run.says(cause).says("check --timestamp-url").ended("error", 1)["code"], "export");
        let outcome = job.report("out")["outcome"].take();
        assert_eq!(
            json!([outcome["reason"], outcome["exit_code"], job.read("out/answer.md")]),
            json!(["error", 1, "Done."])
        );
        assert_eq!(verify(&job, &[]), (0, Value::Null));
        let root = crate::formats::fixture("tsa-root.pem");
        assert_eq!(verify(&job, &["--timestamp-ca", root.to_str().unwrap()]), (6, Value::Null));
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_that_is_not_for_timestamps_cannot_date_a_bundle() {
    let job = Job::new();
    stamped(&job, &authority(&job, P256, "")).ended("completed", 0);
    job.sh(&format!(
        "cd ..; openssl req -x509 -nodes {P256} -subj /CN=plain -keyout plain.key -out plain.pem -CA middle.pem \
             -CAkey middle.key -addext basicConstraints=CA:FALSE
         openssl ts -reply -in workspace/out/evidence/attestation.tsr -token_out -out token
         openssl cms -verify -noverify -binary -inform DER -in token -out statement"
    ));
    let roots = Authorities::from_pem(&job.read("tsa-root.pem")).unwrap();
    for (name, is_authority) in [("tsa", true), ("plain", false)] {
        job.sh(&format!(
            "cd ..; openssl cms -sign -binary -nodetach -econtent_type id-smime-ct-TSTInfo -in statement \
                 -signer {name}.pem -inkey {name}.key -certfile middle.pem -outform DER -out token
             openssl ts -reply -token_in -in token -out reply"
        ));
        let [reply, data] = ["../reply", ATTESTATION].map(|path| fs::read(job.path(path)).unwrap());
        assert_eq!(Timestamp::read(&reply, &data).unwrap().vouched_for(&roots).is_ok(), is_authority);
    }
}

#[test]
fn a_failed_timestamp_hides_no_limit_and_its_run_counts_once() {
    let (job, down) = (Job::new(), Model::with(|_, _| Response::status(503, &[], "busy")));
    let model = Model::script([Reply::bash("true").usage(700, 10, 0)]);
    job.run(&model, &["--max-iterations", "1", "--export", "out", "--timestamp-url", &down.url()]).ended("error", 1);
    assert_eq!(job.report("out")["exceptions"]["limit"], "max_iterations");
    let model = Model::script([Reply::done().usage_in_all(800, 10, 0)]);
    assert_eq!(job.run(&model, &["--resume", "last"]).code, 0);
    assert_eq!(job.cli(&["export", "--out", "../fleet"]).code, 0);
    let fleet: Value = job.report("../fleet");
    assert_eq!([&fleet["runs"]["total"], &fleet["tokens"]["total"], &fleet["exceptions"]["limit"]], [2, 1520, 1]);
}
