//! What earlier releases stored still opens.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::evidence::{fails, relist};
use crate::support::{CONFIG, Job, Model, Reply, Run};

const SESSION: &str = "20270102T114131950Z-8b089bc74634";
const FIRST_ARCHIVED: &str = "20270104T232227355Z-8d4a6ebc13c1";
/// It resumed the first.
const ERASED: &str = "20270104T232227411Z-66d1a90d3560";

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/v1").join(name)
}

/// The full path of a fixture beside `v1`.
pub fn stored(name: &str) -> String {
    format!("{}/tests/formats/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// With the data folder in place, the bundle in `out` and the keys in `../keys`.
pub fn restored() -> Job {
    let job = Job::new();
    let copy = "cp -R \"$1/data\" ~/.local/share/counterfoil; cp -R \"$1/bundle\" out; cp -R \"$1/data/keys\" ..";
    let script = format!("mkdir -p ~/.local/share; {copy}; cp \"$1/tsa-root.pem\" .");
    // A session goes on only in the folder where it worked.
    let script = script + "; for file in ~/.local/share/*/sessions/*/workspace; do printf %s \"$PWD\" >\"$file\"; done";
    assert_eq!(Run::of(job.program("bash").args(["-ec", &script, "-"]).arg(fixture(""))).code, 0);
    job
}

fn json_of(job: &Job, args: &[&str]) -> Value {
    let run = job.cli(args);
    assert_eq!(run.code, 0, "{run:?}");
    serde_json::from_str(&run.stdout).unwrap()
}

#[test]
fn a_bundle_verifies_whole_and_enters_a_fleet_report() {
    let job = restored();
    let verified = json_of(&job, &["verify", "out", "--json", "--timestamp-ca", "tsa-root.pem"]);
    let expected = json!({
        "intact": true, "signer_trusted": true, "run_complete": true, "figures_recomputed": true,
        "patch_matches": true, "time_attested": "2027-01-02T11:41:32Z", "content": "present",
    });
    assert_eq!(verified["summary"], expected);
    assert_eq!(job.cli(&["export", "--from", "out", "--out", "fleet"]).code, 0);
    let fleet: Value = job.report("fleet");
    assert_eq!(fleet["tokens"]["by_repository"]["example/shop"]["total"], 4284);
}

#[test]
fn a_data_folder_is_listed_shown_resumed_and_erased() {
    let job = restored();
    let sessions = json_of(&job, &["sessions", "list", "--json"]);
    assert_eq!(json!([sessions[1]["session"], sessions[1]["runs"], sessions[1]["tokens"]]), json!([SESSION, 2, 7632]));
    assert!(job.cli(&["sessions", "show", SESSION]).stdout.contains("I could not push."));
    assert!(job.cli(&["memory", "show", "style"]).stdout.contains("Quote every variable."));

    let model = Model::script([Reply::done().usage_in_all(1000, 10, 0)]);
    let run = job.run(&model, &["--resume", SESSION]);
    run.says("session 8642").says("key: RWSUzGuwtynOlk9LvBV0d6I5H2iuRaZvpXI0iTnCUXN3JtqHoB2bGqgu");
    assert!(
        ["Fix the failing test.", "Push it.", "Shell style"].iter().all(|text| model.requests()[0].text.contains(text))
    );

    job.sh("rm -r out");
    assert_eq!(job.cli(&["sessions", "forget", SESSION, "--yes"]).code, 0);
    assert_eq!(job.files_holding("tax_percent"), Vec::<PathBuf>::new());
}

#[test]
fn no_change_to_a_timestamp_moves_its_time_or_its_subject() {
    use counterfoil::evidence::signing::timestamp::{Authorities, Timestamp};
    let [reply, data] = ["tsr", "dsse.json"]
        .map(|kind| std::fs::read(fixture(&format!("bundle/evidence/attestation.{kind}"))).unwrap());
    let roots = Authorities::from_pem(&std::fs::read_to_string(fixture("tsa-root.pem")).unwrap()).unwrap();
    let attested = |reply: &[u8], data: &[u8]| {
        Timestamp::read(reply, data).ok().filter(|stamp| stamp.vouched_for(&roots).is_ok()).map(|stamp| stamp.time)
    };
    let time = attested(&reply, &data).unwrap();
    for index in 0..reply.len() {
        let mut changed = reply.clone();
        changed[index] ^= 1;
        // The envelope's own bytes are not signed.
        assert!(attested(&changed, &data).is_none_or(|other| other == time), "byte {index}");
        assert_eq!((attested(&changed, b"other"), attested(&reply[..index], &data)), (None, None));
    }
}

#[test]
fn the_key_holder_cannot_keep_a_timestamp_for_a_new_attestation() {
    let job = restored();
    let attestation = job.read(crate::evidence::ATTESTATION);
    relist(job.write(crate::evidence::ATTESTATION, attestation + " "), "");
    fails(&job, "attestation.tsr is for other data");
}

/// A bundle is resumed only at its commit. The fixtures keep that commit's name and file, but no repository.
fn at_stored_base(job: &Job) {
    job.write("invoice.sh", "net=$price\necho \"$net\"\n");
    job.sh("git init -q && git add invoice.sh && echo e3adce6f4659e33da140b6dcff4af5917feb5255 >.git/HEAD");
}

/// With a copy of the stored archive in `../archive`.
fn with_archive() -> Job {
    let job = restored();
    assert_eq!(Run::of(job.program("cp").args(["-R", &stored("archive"), ".."])).code, 0);
    job
}

#[test]
fn an_archive_is_audited_whole_and_continues_its_report() {
    let job = with_archive();
    let earlier = stored("attested-fleet/report");
    let run = job.cli(&["export", "--from", "../archive", "--continues", &earlier, "--out", "fleet"]);
    // The run whose reservation was released is the only fault.
    assert!(run.code == 6 && run.stdout.contains("entry 6 freed them"), "{run:?}");
    let now = job.report("fleet");
    assert_eq!(now["failed"].as_array().unwrap().len(), 1);
    assert_eq!(json!([now["runs"]["total"], now["tokens"]["by_repository"]["acme/shop"]["total"]]), json!([2, 2020]));
    assert!(run.stdout.contains("ledger: 7 entries, 0 never settled"), "{run:?}");
    assert!(["The runner was lost", "request 17"].iter().all(|reason| now["ledger"].to_string().contains(reason)));
    for (run, content) in [(FIRST_ARCHIVED, "present"), (ERASED, "erased")] {
        assert_eq!(
            json_of(&job, &["verify", &format!("../archive/runs/{run}"), "--json"])["summary"]["content"],
            content
        );
    }
}

#[test]
fn an_archive_keeps_its_claims_and_takes_further_entries() {
    let job = with_archive();
    job.write(CONFIG, format!("[archive]\nurl = 'file://{}/archive'", job.root.display()));
    job.sh(&format!("cp -R ../archive/runs/{FIRST_ARCHIVED} ../first"));
    at_stored_base(&job);
    assert_eq!(job.play([], &["--resume", "../first"]).says(ERASED).says("session 1010").code, 1);

    let entries = || std::fs::read_dir(job.path("../archive/ledger")).unwrap().count();
    let before = entries();
    job.play([], &[]).ended("completed", 0);
    assert_eq!(entries(), before + 2);
    job.cli(&["export", "--from", "../archive", "--out", "fleet"]);
    assert_eq!(job.report("fleet")["failed"].as_array().unwrap().len(), 1);
}

#[test]
fn a_bundle_with_findings_and_connections_verifies_and_is_resumed() {
    let (job, bundle) = (restored(), stored("review"));
    let verified = json_of(&job, &["verify", &bundle, "--json"]);
    let expected = json!({
        "intact": true, "signer_trusted": true, "run_complete": true, "figures_recomputed": true,
        "patch_matches": true, "time_attested": null, "content": "present",
    });
    assert_eq!(verified["summary"], expected);
    assert!(
        ["findings.json matches", "findings.sarif matches"].iter().all(|words| verified.to_string().contains(words))
    );
    assert_eq!(job.cli(&["export", "--from", &bundle, "--out", "fleet"]).code, 0);
    assert_eq!(job.report("fleet")["exceptions"]["connections_refused"], 1);

    at_stored_base(&job);
    let model = Model::script([Reply::done()]);
    assert_eq!(job.run(&model, &["--resume", &bundle]).says("out 11 · cached 0 · session 5221").code, 0);
    assert!(model.requests()[0].text.contains("This keeps only the last price."));
}

#[test]
fn a_keyless_bundle_proves_its_job() {
    let (job, bundle, root) = (Job::new(), stored("keyless/bundle"), stored("keyless/trusted_root.json"));
    let workflow = "https://github.com/acme/compliance/.github/workflows/agent.yml@refs/heads/main";
    let trust =
        ["--issuer", "https://token.actions.githubusercontent.com", "--identity", workflow, "--trusted-root", &root];
    let verified = json_of(&job, &[&["verify", &bundle, "--json"][..], &trust].concat());
    let proven = &verified["summary"]["proven_identity"];
    assert_eq!(json!([proven["identity"], proven["repository"]]), json!([workflow, "https://github.com/acme/shop"]));
    assert_eq!(job.cli(&[&["export", "--from", &bundle, "--out", "fleet"][..], &trust].concat()).code, 0);
    assert_eq!(job.report("fleet")["runs"]["proven"], 1);
}

#[test]
fn an_attested_fleet_report_verifies_with_its_time() {
    let (report, root) = (stored("attested-fleet/report"), stored("attested-fleet/tsa-root.pem"));
    let verified = json_of(&restored(), &["verify", &report, "--json", "--timestamp-ca", &root]);
    assert_eq!(verified["summary"]["time_attested"], "2027-01-04T23:22:30Z");
    assert!(verified.to_string().contains("attestation.dsse.json follows from the report"), "{verified}");
}

#[test]
fn a_signed_policy_binds_a_run_and_is_known_in_its_bundle() {
    let (job, key) = (restored(), stored("organisation/policy.pub"));
    let model = Model::script([Reply::done()]);
    let mut agent = job.agent(&model, &[]);
    agent.env("COUNTERFOIL_ORG_POLICY", stored("organisation/policy.toml")).env("COUNTERFOIL_ORG_POLICY_KEY", &key);
    Run::of(&mut agent).says("requires a lasting signing key").ended("error", 1);
    Run::of(agent.env("COUNTERFOIL_SIGNING_KEY", crate::evidence::PRIVATE)).says("budget 500000").ended("completed", 0);
    assert_eq!(job.cli(&["export", "--from", &stored("review"), "--organisation-key", &key, "--out", "fleet"]).code, 0);
}
