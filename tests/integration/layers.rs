//! The organisation's and the project's layers, and the commands that explain them.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Job, Model, PROJECT, Reply, Run, Screens, assert_screens};

const HEADER: &str = "[organisation]\nid = 'acme'\nversion = 7\n";
pub const SIGNED: [(&str, &str); 2] =
    [("COUNTERFOIL_ORG_POLICY", "../org.toml"), ("COUNTERFOIL_ORG_POLICY_KEY", "../keys/counterfoil.pub")];

pub fn organisation(rest: &str) -> Job {
    let job = Job::new();
    job.write("../org.toml", format!("{HEADER}{rest}"));
    assert_eq!(job.cli(&["key", "generate", "--out", "../keys"]).code, 0);
    let signed = job.cli(&["policy", "sign", "../org.toml", "--key", "../keys/counterfoil.key"]);
    assert_eq!(signed.code, 0, "{}", signed.stderr);
    job
}

#[track_caller]
fn assert_refused(screens: &Screens, case: &str, job: &Job, variables: &[(&str, &str)]) {
    let model = Model::script([Reply::done()]);
    let run = Run::of(job.agent(&model, &["--no-strict"]).envs(variables.iter().copied()));
    assert_eq!(run.shown(screens, case).ended("error", 1)["code"], "configuration");
    assert!(model.requests().is_empty());
}

#[test]
fn the_organisations_cap_beats_the_projects_request() {
    let screens = Screens::default();
    let job = organisation("[budget]\nsession_tokens = '50k'\n");
    job.write(PROJECT, "\u{feff}[budget]\r\nsession_tokens = '500k'\r\n");
    let run = Run::of(job.agent(&Model::script([Reply::done()]), &["--budget", "1m"]).envs(SIGNED));
    run.shown(&screens, "--budget 1m").ended("completed", 0);
    let started = &run.payloads("SessionStarted")[0];
    assert_eq!(started["limits"]["session_tokens"], 50_000);
    let digest = |path| hex::encode(Sha256::digest(job.read(path)));
    let expected = json!([
        { "layer": "organisation", "name": "../org.toml", "sha256": digest("../org.toml"), "id": "acme", "version": "7",
          "key": job.read("../keys/counterfoil.pub").lines().last() },
        { "layer": "project", "name": PROJECT, "sha256": digest(PROJECT) },
    ]);
    assert_eq!(started["sources"], expected);
    assert_screens!(screens);
}

#[test]
fn any_faulty_piece_of_the_organisations_policy_stops_the_run() {
    let screens = Screens::default();
    let job = organisation("");
    assert_refused(&screens, "no key", &job, &SIGNED[..1]);
    assert_refused(&screens, "no policy", &job, &SIGNED[1..]);
    assert_refused(&screens, "an absent key", &job, &[SIGNED[0], (SIGNED[1].0, "absent.pub")]);
    assert_refused(&screens, "an absent policy", &job, &[(SIGNED[0].0, "absent.toml"), SIGNED[1]]);
    let private = job.read("../keys/counterfoil.key");
    assert_refused(&screens, "the private key", &job, &[SIGNED[0], (SIGNED[1].0, &private)]);
    assert_eq!(job.files_holding(private.lines().nth(1).unwrap()).len(), 1);
    job.cli(&["key", "generate", "--out", "../other"]);
    assert_refused(&screens, "another's key", &job, &[SIGNED[0], (SIGNED[1].0, &job.read("../other/counterfoil.pub"))]);
    job.write("../org.toml", format!("{HEADER}# changed"));
    assert_refused(&screens, "a changed policy", &job, &SIGNED);
    fs::remove_file(job.path("../org.toml.minisig")).unwrap();
    assert_refused(&screens, "no signature", &job, &SIGNED);

    let expired = format!("{HEADER}expires = 2020-01-31\n");
    job.write("../org.toml", &expired);
    let sign = job.cli(&["policy", "sign", "../org.toml", "--key", "../keys/counterfoil.key"]);
    assert_eq!(sign.shown(&screens, "signing an expired policy").code, 1);
    let key = counterfoil::evidence::signing::SigningKey::load(Some(private.as_ref()), &job.root).unwrap();
    job.write("../org.toml.minisig", key.sign(expired.as_bytes(), "a", "b"));
    assert_refused(&screens, "an expired policy", &job, &SIGNED);
    assert_screens!(screens);
}

#[test]
#[ignore = "needs minisign"]
fn minisign_and_we_accept_each_others_signatures() {
    let job = organisation("expires = 2999-01-01T00:00:00Z\n");
    let minisign = |args: &[&str]| assert_eq!(Run::of(job.program("minisign").args(args)).code, 0, "{args:?}");
    minisign(&["-V", "-p", "../keys/counterfoil.pub", "-m", "../org.toml"]);
    minisign(&["-G", "-W", "-p", "../m.pub", "-s", "../m.key"]);
    minisign(&["-S", "-s", "../m.key", "-m", "../org.toml"]);
    for key in ["../m.pub".to_owned(), job.read("../m.pub")] {
        let run = Run::of(job.command(&["policy", "check"]).envs([SIGNED[0], (SIGNED[1].0, &key)]));
        assert_eq!((run.code, run.stdout.as_str()), (0, "ok  organisation ../org.toml\n"), "{}", run.stderr);
    }
}

#[test]
fn a_project_grants_nothing() {
    let screens = Screens::default();
    let job = Job::new();
    job.write(
        PROJECT,
        "[sandbox]\nenabled = false\nworkspace = 'write'\n[[permissions.rules]]\ntool = 'write'\ndecision = 'allow'",
    );
    let run = job.play([Reply::call("write", json!({ "path": "a", "content": "" })), Reply::bash("touch b")], &[]);
    run.shown(&screens, "a project that widens the sandbox and allows writing").ended("approval_required", 3);
    assert!(!job.path("a").exists() && !job.path("b").exists());
    job.write(PROJECT, "[[providers]]\nid = 'ollama'");
    assert_refused(&screens, "a project that declares a provider", &job, &[]);
    assert_screens!(screens);
}

#[test]
fn a_projects_configuration_must_be_a_file_in_the_workspace() {
    let screens = Screens::default();
    let job = Job::new();
    job.write("../outside/config.toml", "canary = 1");
    symlink("../outside", job.path(".counterfoil")).unwrap();
    assert_refused(&screens, "a link out of the workspace", &job, &[]);
    assert_eq!(job.files_holding("canary").len(), 1);
    fs::remove_file(job.path(".counterfoil")).unwrap();
    fs::create_dir(job.path(".counterfoil")).unwrap();
    assert_eq!(Run::of(job.program("mkfifo").arg(PROJECT)).code, 0);
    assert_refused(&screens, "a pipe", &job, &[]);
    assert_screens!(screens);
}

#[test]
fn built_in_jurisdiction_policies_refuse_other_and_undeclared_providers() {
    let screens = Screens::default();
    for (declared, policy, admitted) in [
        ("eu", "eu-only", true),
        ("us", "eu-only", false),
        ("eu", "strict-local", false),
        ("local", "strict-local", true),
        ("", "eu-only", false),
    ] {
        let (job, model) = (Job::new(), Model::script([Reply::done()]));
        job.configure(
            &model,
            &if declared.is_empty() { String::new() } else { format!("jurisdiction = '{declared}'") },
        );
        let run = Run::of(&mut job.configured(&["--policy", policy]));
        assert_eq!((run.code == 0, model.requests().len()), (admitted, admitted.into()), "{}", run.stderr);
        run.shown(&screens, format!("jurisdiction {declared:?} under {policy}"));
        assert_eq!(job.cli(&["config", "check", "--policy", policy]).code, i32::from(!admitted));
    }
    assert_screens!(screens);
}

#[test]
fn config_check_names_each_source_and_shows_no_secret() {
    let (job, model) = (organisation("[memory]\nretention_days = 30\n"), Model::script([Reply::done()]));
    job.configure(&model, "api_key_env = 'KEY'\nquery = { code = 'canary' }\n[redaction]\npatterns = ['canary']");
    job.write(PROJECT, "[budget]\nmax_iterations = 9");
    let check = |more: &[&str]| {
        let run =
            Run::of(job.command(&["config", "check", "--budget", "9k"]).args(more).envs(SIGNED).env("KEY", "canary"));
        assert!(run.code == 0 && !run.stdout.contains("canary"), "{run:?}");
        run.stdout
    };
    assert!(check(&[]).contains("budget.session_tokens = 9000"));
    let listing: Vec<Value> = serde_json::from_str(&check(&["--json"])).unwrap();
    for (key, value, source) in [
        ("budget.session_tokens", json!(9000), "--budget"),
        ("budget.max_iterations", json!(9), ".counterfoil/config.toml:2"),
        ("memory.retention_days", json!(30), "../org.toml:5"),
        ("sandbox.network", json!(false), "default"),
    ] {
        assert!(listing.contains(&json!({ "key": key, "value": value, "source": source })), "{key}: {listing:?}");
    }
    assert!(model.requests().is_empty() && !job.path("../home/.local").exists());
}

#[test]
fn policy_check_reports_every_file() {
    let screens = Screens::default();
    let job = Job::new();
    job.write("good.toml", HEADER).write("bad.toml", "[budgt]").write(PROJECT, "output_limit = 500");
    let run = job.cli(&["policy", "check", "bad.toml", "good.toml", PROJECT]);
    run.shown(&screens, "policy check");
    assert_eq!((run.code, run.stdout.as_str()), (1, "ok  good.toml\n"));
    assert_eq!(job.cli(&["policy", "sign", "good.toml"]).shown(&screens, "policy sign without a key").code, 1);
    assert_screens!(screens);
}

#[test]
fn policy_explain_agrees_with_the_gate() {
    let job = Job::new();
    job.write(
        PROJECT,
        "classification.paths = ['hr']\n[[permissions.rules]]\ntool = 'bash'\nmatch = 'touch'\ndecision = 'deny'",
    );
    symlink(".env", job.path("link")).unwrap();
    for (tool, argument, verdict) in
        [("bash", "env touch x", "deny"), ("bash", "ls", "allow"), ("read", "link", "ask"), ("read", "hr/pay", "deny")]
    {
        let explained = job.cli(&["policy", "explain", tool, argument, "--policy", "edit", "--json"]);
        let explained: Value = serde_json::from_str(&explained.stdout).unwrap();
        let call = if tool == "bash" { Reply::bash(argument) } else { Reply::call(tool, json!({ "path": argument })) };
        let decided = &job.play([call], &["--policy", "edit"]).payloads("PermissionDecided")[0];
        assert_eq!(explained, json!({ "tool": tool, "decision": verdict, "rule": decided["rule"] }));
        assert_eq!(decided["decision"], verdict);
    }
}
