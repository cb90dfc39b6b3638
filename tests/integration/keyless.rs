//! Keyless signatures, made against the Sigstore project's mock and checked with real cosign.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use counterfoil::evidence::signing::sha256;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::evidence::{PRIVATE, PUBLIC, relist};
use crate::support::{CONFIG, Job, Model, PROJECT, Page, Reply, Response, Run, documented, in_own_network, wait_until};

const ISSUER: &str = "https://token.actions.githubusercontent.com";
const WORKFLOW: &str = "https://github.com/acme/compliance/.github/workflows/agent.yml@refs/heads/main";
const COMMIT: &str = "1111111111111111111111111111111111111111";
const CLAIMS: [(&str, &str); 3] =
    [("GITHUB_SERVER_URL", "https://github.com"), ("GITHUB_REPOSITORY", "acme/shop"), ("GITHUB_SHA", COMMIT)];
const ROOT: &str = "../sigstore/trusted_root.json";
const KEYLESS: &str = "out/evidence/evidence.sigstore.json";

struct Instance {
    server: Child,
    url: String,
}

impl Instance {
    fn start(job: &Job) -> Self {
        job.write("../sigstore/mock.cjs", include_str!("keyless_mock.cjs"));
        let mut node = job.program("node");
        node.arg("mock.cjs").current_dir(job.path("../sigstore")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = node.env("NODE_PATH", std::env::var("COUNTERFOIL_SIGSTORE_MOCK").unwrap()).spawn().unwrap();
        let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { server, url: format!("http://127.0.0.1:{port}") }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // This closes its stdin, which ends it.
        self.server.wait().unwrap();
    }
}

fn table(url: &str) -> String {
    format!("[sigstore]\nfulcio_url = '{url}'\nrekor_url = '{url}'\n")
}

/// For a job of acme/shop, but for `changes`.
fn token(changes: &[(&str, &str)]) -> String {
    let mut claims = json!({
        "iss": ISSUER, "sub": "repo:acme/shop:ref:refs/heads/main", "workflow_url": WORKFLOW,
        "repository": "acme/shop", "sha": COMMIT, "runner_environment": "github-hosted",
    });
    changes.iter().for_each(|(name, value)| claims[name] = json!(value));
    let parts = [r#"{"alg":"RS256"}"#, &claims.to_string(), "made up"];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}

/// A run that claims to be of acme/shop.
fn run(job: &Job, out: &str, variables: &[(&str, &str)]) -> Run {
    let model = Model::script([Reply::done()]);
    Run::of(job.agent(&model, &["--export", out]).envs(CLAIMS).envs(variables.iter().copied()))
}

fn signed_run(job: &Job, out: &str, changes: &[(&str, &str)]) {
    run(job, out, &[("SIGSTORE_ID_TOKEN", &token(changes))]).ended("completed", 0);
}

fn trusting(job: &Job, root: &str, args: &[&str]) -> Run {
    job.cli(&[args, &["--issuer", ISSUER, "--identity", WORKFLOW, "--trusted-root", root]].concat())
}

#[track_caller]
fn prints(run: Run, code: i32, words: &str) {
    assert!(run.code == code && run.stdout.contains(words), "{run:?}");
}

#[test]
#[ignore = "needs @sigstore/mock, cosign, minisign and openssl"]
fn cosign_and_verify_accept_the_job_and_no_other() {
    if !in_own_network("keyless::cosign_and_verify_accept_the_job_and_no_other", "") {
        return;
    }
    let job = Job::new();
    let instance = Instance::start(&job);
    job.write(CONFIG, table(&instance.url)).write("trusted_root.json", job.read(ROOT));
    job.cli(&["key", "generate", "--out", "../keys"]);
    let service = Model::with(|_, request| {
        assert!(request.path.ends_with("audience=sigstore"), "{}", request.path);
        Response::status(200, &[], &json!({"value": token(&[])}).to_string())
    });
    let url = service.url();
    let variables = [
        ("ACTIONS_ID_TOKEN_REQUEST_URL", url.as_str()),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "made-up-request-token"),
        ("COUNTERFOIL_SIGNING_KEY", PRIVATE),
    ];
    run(&job, "out", &variables).ended("completed", 0);
    assert!(job.files_holding(&token(&[])).is_empty());

    let cosign = documented("docs/keyless.md", "cosign verify-blob-attestation");
    job.sh(&cosign);
    let ours = documented("docs/keyless.md", "counterfoil verify");
    let shown = job.sh(&ours.replacen("counterfoil", env!("CARGO_BIN_EXE_counterfoil"), 1));
    assert!(shown.contains(&format!("{WORKFLOW} ran for https://github.com/acme/shop at {COMMIT}")), "{shown}");
    let result: Value = serde_json::from_str(&trusting(&job, ROOT, &["verify", "out", "--json"]).stdout).unwrap();
    assert_eq!(result["summary"]["proven_identity"]["commit"], COMMIT);
    assert!(job.read("out/evidence/report.html").contains("Proof of identity asked of"));
    prints(job.cli(&["verify", "out", "--key", PUBLIC]), 0, "the repository and commit are claimed");
    job.sh(&format!("minisign -Vm out/evidence/SHA256SUMS -p {PUBLIC}; cd out/evidence; sha256sum -c SHA256SUMS"));

    let verify = |out| trusting(&job, ROOT, &["verify", out]);
    prints(trusting(&job, ROOT, &["verify", "out", "--repository", "other/*"]), 6, "--repository does not match");
    for (claim, value, cause) in [
        (
            "workflow_url",
            "https://github.com/acme/shop/.github/workflows/own.yml@refs/heads/main",
            "--identity does not",
        ),
        ("iss", "https://issuer.example.com", "issuer.example.com"),
        ("repository", "acme/other", "the certificate is for https://github.com/acme/other"),
        ("sha", "2222222222222222222222222222222222222222", "the certificate is for 2222"),
        ("runner_environment", "self-hosted", "--self-hosted"),
    ] {
        signed_run(&job, claim, &[(claim, value)]);
        prints(verify(claim), 6, cause);
    }
    signed_run(&job, "branch", &[("workflow_url", &WORKFLOW.replace("main", "x.yml@refs/heads/main"))]);
    let any_file = ["--issuer", ISSUER, "--identity", &WORKFLOW.replace("agent", "*"), "--trusted-root", ROOT];
    prints(job.cli(&[&["verify", "out"][..], &any_file].concat()), 0, "proven by");
    prints(job.cli(&[&["verify", "branch"][..], &any_file].concat()), 6, "--identity does not");
    let other = token(&[("repository", "acme/other")]);
    run(&job, "../contradicted", &[("SIGSTORE_ID_TOKEN", &other), ("COUNTERFOIL_SIGNING_KEY", PRIVATE)]);
    let export = ["export", "--from", "../contradicted", "--out", "../fleet", "--key", PUBLIC];
    prints(trusting(&job, ROOT, &export), 6, "the certificate is for https://github.com/acme/other");
    prints(trusting(&job, ROOT, &["verify", "runner_environment", "--self-hosted"]), 0, "proven by");
    let stranger = Job::new();
    drop(Instance::start(&stranger));
    prints(trusting(&job, stranger.path(ROOT).to_str().unwrap(), &["verify", "out"]), 6, "FAILED signer");

    // Whoever holds the run's key can sign the list again, but not as the job.
    let original = job.read("out/evidence/report.html");
    job.write("out/evidence/report.html", "All is well.");
    relist(&job, "");
    assert_eq!(job.cli(&["verify", "out", "--key", PUBLIC]).code, 0);
    prints(verify("out"), 6, "is for other files");
    assert_ne!(Run::of(job.program("bash").args(["-c", &cosign.replace("report.json", "report.html")])).code, 0);
    job.write("out/evidence/report.html", original).write("out/evidence/extra", "");
    relist(&job, &format!("{}  extra\n", sha256(b"")));
    prints(verify("out"), 6, "is for other files");
    fs::remove_file(job.path(KEYLESS)).unwrap();
    prints(verify("out"), 6, "has no keyless signature");

    job.write(CONFIG, format!("[sigstore]\nfulcio_url = '{0}'\ntimestamp_url = '{0}/timestamp'", instance.url));
    signed_run(&job, "unlogged", &[]);
    prints(trusting(&job, "../sigstore/without_log.json", &["verify", "unlogged"]), 0, "proven by");
    prints(verify("unlogged"), 6, "FAILED signer");
    job.sh(&format!("{} --insecure-ignore-tlog --use-signed-timestamps", cosign.replace("out/", "unlogged/")));
}

#[test]
#[ignore = "needs @sigstore/mock and openssl"]
fn an_archive_of_throw_away_keys_is_audited_by_identity() {
    if !in_own_network("keyless::an_archive_of_throw_away_keys_is_audited_by_identity", "") {
        return;
    }
    let job = Job::new();
    let instance = Instance::start(&job);
    let url = format!("file://{}/archive", job.root.display());
    fs::create_dir(job.path("../archive")).unwrap();
    let archive = format!("[archive]\nurl = '{url}'\n");
    job.write(CONFIG, format!("{archive}{}", table(&instance.url)));
    signed_run(&job, "../a", &[]);
    job.sh("rm -r ../home/.local/share/counterfoil/keys");
    let model = Model::script([Reply::bash("touch started; sleep 300")]);
    let mut second = job.agent(&model, &["--export", "../b", "--policy", "edit"]);
    let second = second.envs(CLAIMS).env("SIGSTORE_ID_TOKEN", token(&[])).stdout(Stdio::piped()).stderr(Stdio::piped());
    let second = second.spawn().unwrap();
    wait_until(|| job.path("started").exists());
    kill_process(Pid::from_child(&second), Signal::INT).unwrap();
    Run::from(second.wait_with_output().unwrap()).ended("cancelled", 130);
    job.sh("rm -r ../home/.local/share/counterfoil/keys");
    let export = |out, more: &[&str]| trusting(&job, ROOT, &[&["export", "--from", &url, "--out", out], more].concat());
    prints(export("../proven", &[]), 0, "identity: 2 proven, 0 claimed");
    let report = job.report("../proven");
    assert_eq!(report["trusted_identity"]["identity"], WORKFLOW);
    assert_eq!(report["exceptions"].get("generated_key"), None);
    assert_eq!(job.read("../proven/evidence/runs.csv").matches(WORKFLOW).count(), 2);
    assert!(job.read("../proven/evidence/report.html").contains("commit of 2 of 2 runs"));

    job.write(CONFIG, &archive).cli(&["key", "generate", "--out", "../keys"]);
    run(&job, "../c", &[("COUNTERFOIL_SIGNING_KEY", PRIVATE)]).ended("completed", 0);
    prints(export("../unsigned", &[]), 6, "has no keyless signature");
    prints(export("../mixed", &["--key", PUBLIC]), 0, "identity: 2 proven, 1 claimed");
    // Without its bundle, nothing vouches for a reservation.
    job.sh(&format!("rm -r ../archive/runs/{}", job.report("../c")["session"].as_str().unwrap()));
    prints(export("../lost", &[]), 6, "its bundle is missing");
}

#[test]
#[ignore = "needs @sigstore/mock and openssl"]
fn the_documented_workflow_signs_and_a_certificate_proves_only_its_own_run() {
    if !in_own_network("keyless::the_documented_workflow_signs_and_a_certificate_proves_only_its_own_run", "") {
        return;
    }
    let (job, model) = (Job::new(), Model::script([Reply::done()]));
    let instance = Instance::start(&job);
    job.configure(&model, &table(&instance.url));
    let workflow: Value = serde_saphyr::from_str(&Page::read("docs/keyless.md").samples("yaml")[0]).unwrap();
    let steps = workflow["jobs"]["agent"]["steps"].as_array().unwrap();
    let line = steps.iter().find_map(|step| step["run"].as_str()).unwrap();
    let line = line.replace("/etc/counterfoil/config.toml", CONFIG).replacen("counterfoil", "\"$0\"", 1);
    let token = token(&[]);
    let variables = [("PROMPT", "Do the task."), ("RUNNER_TEMP", ".."), ("SIGSTORE_ID_TOKEN", &token)];
    let mut step = job.program("bash");
    let first = Run::of(step.args(["-c", &line, env!("CARGO_BIN_EXE_counterfoil")]).envs(CLAIMS).envs(variables));
    assert!(first.code == 0, "{first:?}");

    let model = Model::script([Reply::done()]);
    job.configure(&model, &table(&instance.url));
    let mut resume = job.configured(&["--resume", "last", "--export", "../resumed"]);
    assert_eq!(Run::of(resume.envs(CLAIMS).envs(variables)).code, 0);
    let export = |args: &[&str]| trusting(&job, ROOT, &[&["export", "--from", "../resumed"], args].concat());
    prints(export(&["--out", "../last"]), 0, "identity: 1 proven, 1 claimed");
    prints(export(&["--out", "../both", "--from", "../out"]), 0, "identity: 2 proven, 0 claimed");
}

#[test]
fn a_run_that_cannot_sign_fails_and_keeps_its_bundle() {
    for (status, body, cause) in
        [(503, r#"{"message": "busy"}"#, "busy"), (200, "<html>", "not JSON"), (200, "{}", "no certificate")]
    {
        let (job, down) = (Job::new(), Model::with(move |_, _| Response::status(status, &[], body)));
        job.write(CONFIG, table(&down.url()));
        let failed = run(&job, "out", &[("SIGSTORE_ID_TOKEN", &token(&[]))]);
        assert_eq!(failed.says(cause).says("check [sigstore]").ended("error", 1)["code"], "export");
        assert_eq!(job.report("out")["outcome"]["exit_code"], 1);
        assert_eq!(job.report("out")["exceptions"]["generated_key"], true);
        assert!(job.cli(&["verify", "out"]).code == 0 && !job.path(KEYLESS).exists());
    }
}

#[test]
fn a_job_without_a_token_spends_nothing() {
    let (job, unasked) = (Job::new(), Model::with(|_, _| Response::status(500, &[], "")));
    job.write(CONFIG, table(&unasked.url()));
    assert_eq!(run(&job, "out", &[]).says("SIGSTORE_ID_TOKEN").ended("error", 1)["total"], 0);
}

#[test]
fn the_demo_signs_nothing_as_the_job_and_enters_no_archive() {
    let (job, unasked) = (Job::new(), Model::for_every_request(|_| Response::status(500, &[], "")));
    job.write(CONFIG, format!("[archive]\nurl = 'file://{}/archive'\n{}", job.root.display(), table(&unasked.url())));
    let demo = Run::of(job.command(&["demo"]).env("SIGSTORE_ID_TOKEN", token(&[])));
    assert!(demo.code == 0 && unasked.requests().is_empty() && !job.path("../archive").exists(), "{demo:?}");
}

#[test]
fn unsafe_settings_are_refused() {
    let job = Job::new();
    for (text, cause) in [
        (table("http://sigstore.example.com"), "such as https://"),
        ("[sigstore]\nfulcio_url = 'https://sigstore.example.com'".to_owned(), "nothing would date"),
    ] {
        assert_eq!(job.write("own.toml", text).cli(&["config", "check", "--config", "own.toml"]).says(cause).code, 1);
    }
    job.write(PROJECT, table("https://sigstore.example.com"));
    assert_eq!(job.cli(&["config", "check"]).says("move [sigstore] to").code, 1);
    let verify = |identity| {
        job.cli(&["verify", "out", "--issuer", ISSUER, "--identity", identity, "--trusted-root", "own.toml"])
    };
    for anybody in ["*", "https://github.com/*", "https://github.com/acme*/x"] {
        assert_ne!(verify(anybody).says("https://SERVER/OWNER/").code, 0);
    }
    assert_eq!(verify(WORKFLOW).says("cannot use --trusted-root").code, 1);
}
