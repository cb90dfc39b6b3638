//! The shipped YAML, executed by `act` and `gitlab-ci-local`.
//!
//! Local stand-ins replace the actions that need the hosted service, and the release build.

#[cfg(target_os = "linux")]
pub mod delivery;

use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::{Job, Model, Page, Reply, Run, wait_until};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const BINARY: &str = env!("CARGO_BIN_EXE_counterfoil");
const API_KEY: &str = "made-up-key-5f1c9a7e";
const DENY_COMMANDS: &str = "[[permissions.rules]]\ntool = \"bash\"\ndecision = \"deny\"\n";
const PROMPT: &str = "Don't run $(touch ran), `touch ran` or \"$HOME\".\nSecond: line";

#[test]
fn every_pin_is_the_package_version() {
    let pin = Regex::new(concat!(
        r#"(?i)(?:counterfoil(?:@|[ /-]|@[0-9a-f]{40} # )|counterfoil/(?:-/raw|releases/download)/"#,
        r#"|(?:\bref|default|counterfoil_version)[:=] ?|--(?:version|tag|branch)[ =])["']?v?(\d+\.\d+\.\d+)"#
    ))
    .unwrap();
    let mut pinned = Vec::new();
    for place in
        ["action.yml", "README.md", "ci-templates", "docs", "examples", "scripts", "templates", ".github", ".forgejo"]
    {
        let files = ignore::WalkBuilder::new(Path::new(REPOSITORY).join(place)).hidden(false).build().flatten();
        for file in files.filter(|file| file.path().is_file()) {
            for found in pin.captures_iter(&String::from_utf8_lossy(&fs::read(file.path()).unwrap())) {
                assert_eq!(&found[1], VERSION, "{}: {}", file.path().display(), &found[0]);
                pinned.push(file.file_name().to_owned());
            }
        }
    }
    for file in ["gitlab.yml", "forgejo.yml", "ci.md"] {
        assert!(pinned.contains(&file.into()), "no pin was found in {file}");
    }
}

/// GitHub's runner hands the Action every input that it was given. `act` drops the undeclared ones.
#[test]
fn the_action_refuses_an_input_that_it_does_not_declare() {
    let action: Value = serde_saphyr::from_str(&shipped("action.yml")).unwrap();
    let step = &action["runs"]["steps"][0];
    assert_eq!(step["env"], json!({"INPUTS": "${{ toJSON(inputs) }}"}));
    let check = |inputs: &Value| {
        let job = Job::new();
        let mut bash = job.program("bash");
        bash.env("GITHUB_ACTION_PATH", REPOSITORY).env("INPUTS", format!("{inputs:#}"));
        Run::of(bash.args(["-ec", step["run"].as_str().unwrap()]))
    };
    let names = action["inputs"].as_object().unwrap().keys();
    let mut inputs: Value = names.map(|name| (name.replace("policy", "Policy"), "a\n  \"b\": c")).collect();
    assert_eq!(check(&inputs).code, 0);
    inputs["polcy"] = json!(API_KEY);
    let run = check(&inputs);
    assert_eq!(run.says("unknown input 'polcy'; use one of: prompt, prompt-file,").code, 2);
    assert!(!run.stderr.contains(API_KEY) && run.stdout.is_empty());
    assert_eq!(check(&Value::Null).says("cannot read the names").code, 2);
}

struct Ending {
    reason: &'static str,
    code: i32,
    inputs: Value,
    model: Model,
}

/// In each of them the model first writes `new.txt`.
fn endings() -> [Ending; 4] {
    let ending = |reason, code, inputs, then: fn() -> Reply| {
        let write = || Reply::call("write", json!({"path": "new.txt", "content": "new\n"})).usage(900, 100, 0);
        Ending { reason, code, inputs, model: Model::with(move |turn, _| if turn == 0 { write() } else { then() }) }
    };
    let denied = Model::script([
        Reply::call("write", json!({"path": "new.txt", "content": "new\n"})),
        Reply::bash("true"),
        Reply::done(),
    ]);
    [
        ending("completed", 0, json!({"check": "test -f new.txt"}), || Reply::text("Done.\nreason=forged")),
        ending("budget_exceeded", 4, json!({"budget": "6000"}), || Reply::bash("true").usage(4800, 100, 0)),
        Ending { reason: "denied", code: 3, inputs: json!({"policy": "no-commands.toml"}), model: denied },
        ending("check_failed", 5, json!({"check": "test -f missing.txt"}), Reply::done),
    ]
}

fn inputs(model: &Model, more: &Value) -> Value {
    let mut inputs =
        json!({"prompt": PROMPT, "base-url": model.url(), "model": "scripted", "policy": "edit", "binary": BINARY});
    inputs.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    inputs
}

fn shipped(path: &str) -> String {
    fs::read_to_string(Path::new(REPOSITORY).join(path)).unwrap()
}

/// Adds a tagged copy of counterfoil, and a `cargo` that logs its call and gives the tested binary.
fn add_source(job: &Job) {
    let cargo = format!(
        "#!/bin/bash\n{{ echo \"$PWD: $*\"; env; }} >>'{}/builds'\nmkdir \"${{!#}}/release\"\nln -s '{BINARY}' \"${{!#}}/release\"\n",
        job.root.display()
    );
    job.write("../bin/cargo", cargo).sh(&format!(
        "cd ..; chmod +x bin/cargo; mkdir action artifacts cache
         cp -R '{REPOSITORY}'/{{action.yml,Cargo.toml,scripts,pack}} action
         cd action; git init -q; git add .; git commit -qm release; git tag v{VERSION}"
    ));
}

/// A project, a signing key, and the source.
fn project() -> Job {
    let job = Job::new();
    add_source(&job);
    job.write("no-commands.toml", shipped("policies/edit.toml") + DENY_COMMANDS)
        .write("template.yml", shipped("ci-templates/gitlab.yml"));
    job.sh(&format!(
        "git init -qb main; git add .; git commit -qm base
         git remote add origin http://127.0.0.1/team/project.git; git update-ref refs/remotes/origin/main HEAD
         git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main
         '{BINARY}' key generate --out ../keys"
    ));
    job
}

fn runner(job: &Job, program: &str) -> Command {
    let mut command = job.program(program);
    command.env("PATH", format!("{}/bin:{}", job.root.display(), std::env::var("PATH").unwrap()));
    command
}

fn act(job: &Job, workflow: &str) -> Command {
    let base = job.sh("git rev-parse origin/main");
    job.write("../event.json", json!({"pull_request": {"number": 1, "base": {"sha": base.trim()}}}).to_string());
    act_on(job, "pull_request", workflow, "")
}

/// Runs `workflow` for the event in `event.json`. `called` is the text of whatever else it calls.
fn act_on(job: &Job, event: &str, workflow: &str, called: &str) -> Command {
    let root = job.root.display();
    let stand_in = |action: &str, script: &str| {
        let env = json!({"NAME": "${{ inputs.name || inputs.key }}", "FOLDER": "${{ inputs.path }}"});
        let step = json!({"id": "it", "shell": "bash", "env": env, "run": script});
        let metadata = json!({
            "name": action, "description": "A stand-in.", "inputs": {"name": {}, "key": {}, "path": {}},
            "outputs": {"cache-hit": {"value": "${{ steps.it.outputs.hit }}"}},
            "runs": {"using": "composite", "steps": [step]},
        });
        job.write(&format!("../stand-ins/{action}/action.yml"), metadata.to_string());
    };
    let artifact = format!("'{root}/artifacts/'$NAME");
    let files = r#""$FOLDER$(test -f "$FOLDER" || echo /.)""#;
    stand_in("upload-artifact", &format!("rm -rf {artifact}; mkdir {artifact}; cp -R {files} {artifact}"));
    stand_in("download-artifact", &format!("cp -R {artifact} \"$FOLDER\""));
    stand_in("cache/save", &format!("cp -R \"$FOLDER\" '{root}/cache/'$NAME"));
    stand_in(
        "cache/restore",
        &format!(
            "mkdir -p \"${{FOLDER%/*}}\"\nif cp -R '{root}/cache/'$NAME \"$FOLDER\"; then echo hit=true >>$GITHUB_OUTPUT; fi"
        ),
    );
    job.write("../workflow.yml", workflow);

    let mut command = runner(job, "act");
    command.env("ACT_DISABLE_VERSION_CHECK", "1");
    command.args([event, "-W", "../workflow.yml", "-e", "../event.json", "-P", "ubuntu-latest=-self-hosted"]);
    command.args(["--no-cache-server", "--action-offline-mode", "--container-daemon-socket=-", "--env-file=/dev/null"]);
    command.arg(format!("--secret=COUNTERFOIL_API_KEY={API_KEY}"));
    command.arg(format!("--secret=COUNTERFOIL_SIGNING_KEY={}", job.read("../keys/counterfoil.key")));
    command.arg(format!("--local-repository=your-org/counterfoil@v{VERSION}={root}/action"));
    let hosted = Regex::new(r"uses: (\w+/(cache|upload-artifact|download-artifact))\S*@(\w+)").unwrap();
    for used in hosted.captures_iter(&(shipped("action.yml") + workflow + called)) {
        command.arg(format!("--local-repository={}@{}={root}/stand-ins/{}", &used[1], &used[3], &used[2]));
    }
    command
}

/// Runs the Action, then keeps its outputs in `outputs.json` and the files that they name beside it.
fn workflow(job: &Job, mut inputs: Value) -> String {
    inputs["api-key"] = json!("${{ secrets.COUNTERFOIL_API_KEY }}");
    inputs["signing-key"] = json!("${{ secrets.COUNTERFOIL_SIGNING_KEY }}");
    let keep = format!(
        "test ! -e ran; cd '{}'; printenv OUTPUTS >outputs.json; cat \"$PATCH\" >patch || true; cat \"$ANSWER\" >answer || true",
        job.root.display()
    );
    let env = json!({
        "OUTPUTS": "${{ toJSON(steps.agent.outputs) }}",
        "PATCH": "${{ steps.agent.outputs.patch }}",
        "ANSWER": "${{ steps.agent.outputs.answer-file }}",
    });
    let steps = json!([
        {"uses": "actions/checkout@v6"},
        {"id": "agent", "uses": format!("your-org/counterfoil@v{VERSION}"), "with": inputs},
        {"if": "always()", "env": env, "run": keep},
    ]);
    let agent = json!({"runs-on": "ubuntu-latest", "env": {"JOB_KEY": API_KEY}, "steps": steps});
    json!({"on": "pull_request", "jobs": {"agent": agent}}).to_string()
}

#[track_caller]
fn action_outputs(job: &Job, run: &Run, passes: bool) -> Value {
    assert!((run.code == 0) == passes && job.path("../outputs.json").exists(), "{}{}", run.stdout, run.stderr);
    serde_json::from_str(&job.read("../outputs.json")).unwrap()
}

#[track_caller]
fn run_action(job: &Job, inputs: Value, passes: bool) -> Value {
    action_outputs(job, &Run::of(&mut act(job, &workflow(job, inputs))), passes)
}

#[track_caller]
fn assert_verifies(job: &Job, bundle: &str) {
    let run = job.cli(&["verify", bundle, "--key", "../keys/counterfoil.pub"]);
    assert_eq!(run.code, 0, "{run:?}");
}

#[track_caller]
fn assert_built_once_without_keys(job: &Job) {
    let builds = job.read("../builds");
    assert_eq!(builds.matches(": build --release --locked").count(), 1, "{builds}");
    assert!(!builds.contains(API_KEY) && !builds.contains("COUNTERFOIL_"), "{builds}");
}

#[test]
#[ignore = "needs act"]
fn the_action_sets_outputs_and_uploads_the_bundle_on_every_ending() {
    for Ending { reason, code, inputs: more, model } in endings() {
        let job = project();
        let outputs = run_action(&job, inputs(&model, &more), code == 0);
        assert_eq!((&outputs["reason"], &outputs["exit-code"]), (&json!(reason), &json!(code.to_string())));
        assert!(outputs["tokens"].as_str().unwrap().parse::<u64>().unwrap() > 0);
        assert_eq!(model.requests()[0].prompt().split("\n\n").next(), Some(PROMPT));
        assert_verifies(&job, "../artifacts/counterfoil");
        job.sh("git apply ../patch; test \"$(cat new.txt)\" = new");
        if code == 0 {
            assert_eq!(outputs["answer"], "Done.\nreason=forged");
            assert_eq!(job.read("../answer").trim_end(), "Done.\nreason=forged");
        }
    }
}

#[test]
#[ignore = "needs act"]
fn the_action_trusts_the_base_of_a_pull_request_and_can_tolerate_a_denial() {
    let job = project();
    job.write("policy.toml", shipped("policies/read-only.toml"));
    job.sh("git add .; git commit -qm strict; git update-ref refs/remotes/origin/main HEAD");
    job.write("policy.toml", shipped("policies/edit.toml")).sh("git commit -qam loosen");
    let model = Model::script([Reply::call("write", json!({"path": "new.txt", "content": ""})), Reply::done()]);
    let more = json!({"policy": "policy.toml", "tolerate": "3,4", "artifact-name": "review"});
    let outputs = run_action(&job, inputs(&model, &more), true);
    assert_eq!((&outputs["reason"], &outputs["exit-code"]), (&json!("denied"), &json!("3")));
    assert_verifies(&job, "../artifacts/review");
}

#[test]
#[ignore = "needs act"]
fn the_action_builds_without_keys_and_then_uses_its_cache() {
    let job = project();
    for _ in 0..2 {
        let model = Model::script([Reply::done()]);
        let outputs = run_action(&job, inputs(&model, &json!({"binary": "", "upload": "false"})), true);
        assert_eq!(outputs["reason"], "completed");
    }
    assert_built_once_without_keys(&job);
    assert!(!job.path("../artifacts/counterfoil").exists());
    let key = || job.sh("../action/scripts/ci-binary.sh cache-key");
    let before = key();
    job.write("../action/src/main.rs", "fn main() {}");
    assert_ne!(key(), before);
}

#[test]
#[ignore = "needs act and minisign"]
#[cfg(target_os = "linux")]
fn the_action_installs_a_signed_release_and_runs_no_altered_one() {
    let job = project();
    let name = format!("counterfoil-{VERSION}-{}-unknown-linux-musl", std::env::consts::ARCH);
    job.write(&format!("../mirror/{name}/counterfoil"), format!("#!/bin/sh\nexec '{BINARY}' \"$@\"\n"));
    job.sh(&format!(
        "cd ../mirror; tar -czf {name}.tar.gz {name}; sha256sum *.tar.gz >SHA256SUMS
         minisign -GW -p key.pub -s key; minisign -Sm SHA256SUMS -s key -t 'counterfoil {VERSION}'"
    ));
    let model = Model::script([Reply::done()]);
    let url = format!("file://{}/mirror", job.root.display());
    let inputs =
        inputs(&model, &json!({"binary": "", "release-url": url, "release-key": job.read("../mirror/key.pub")}));
    assert_eq!(run_action(&job, inputs.clone(), true)["reason"], "completed");

    job.sh(&format!("echo >>../mirror/{name}.tar.gz"));
    let run = Run::of(&mut act(&job, &workflow(&job, inputs)));
    assert!(run.code != 0 && run.stdout.contains("does not have the signed digest"), "{}", run.stdout);
    assert_eq!((model.requests().len(), job.path("../builds").exists()), (1, false));
}

#[test]
#[ignore = "needs act"]
fn the_action_gives_the_tokens_and_their_co2e() {
    let job = project();
    let model = Model::script([Reply::done().usage(900, 100, 0)]);
    job.configure(&model, "usage = { wh_per_mtoken = 1e6, gco2_per_kwh = 50.0, source = \"made up\" }");
    let outputs = run_action(&job, json!({"prompt": PROMPT, "binary": BINARY}), true);
    let number = |name: &str| outputs[name].as_str().unwrap().parse::<f64>().unwrap();
    // The closing question takes 21 tokens more.
    assert_eq!((number("tokens"), number("co2e")), (1021.0, 51.05));
}

#[test]
#[ignore = "needs act"]
fn a_signal_to_the_steps_own_process_still_uploads_sealed_evidence() {
    let job = project();
    let root = job.root.display();
    job.write("../bin/noted", format!("#!/bin/sh\necho $$ $PPID >'{root}/pids'\nexec '{BINARY}' \"$@\"\n"));
    job.sh("chmod +x ../bin/noted");
    let model = Model::script([Reply::bash("sleep 600")]);
    let mut command = act(&job, &workflow(&job, inputs(&model, &json!({"binary": "noted"}))));
    let act = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    wait_until(|| !model.requests().is_empty());
    let pids = job.read("../pids");
    let (step, parent) = pids.trim().split_once(' ').unwrap();
    job.sh(&format!("kill -INT {step}"));
    assert_eq!(parent, act.id().to_string(), "a shell stands between the runner and counterfoil");
    let outputs = action_outputs(&job, &act.wait_with_output().unwrap().into(), false);
    assert_eq!((&outputs["reason"], &outputs["exit-code"]), (&json!("cancelled"), &json!("130")));
    assert_verifies(&job, "../artifacts/counterfoil");
}

#[test]
#[ignore = "needs act"]
fn the_forgejo_workflow_uploads_its_bundle() {
    let job = project();
    let model = Model::script([Reply::done()]);
    job.configure(&model, "");
    let run = Run::of(act(&job, &shipped("ci-templates/forgejo.yml")).arg("--var=COUNTERFOIL_PROVIDER=main"));
    assert_eq!(run.code, 0, "{}{}", run.stdout, run.stderr);
    assert_verifies(&job, "../artifacts/counterfoil");
}

/// The page's sample that holds `words`, and a configuration that leads its provider to `model`.
fn sample(job: &Job, model: &Model, words: &str) -> String {
    let provider = format!("[[providers]]\nid = 'anthropic'\nbase_url = '{}'\n", model.url());
    job.write("../home/.config/counterfoil/config.toml", provider);
    Page::read("docs/ci.md").samples("yaml").into_iter().find(|text| text.contains(words)).unwrap()
}

#[test]
#[ignore = "needs act"]
fn the_manuals_workflow_runs_as_it_is_written() {
    let (job, model) = (project(), Model::script([Reply::done()]));
    let run = Run::of(act(&job, &sample(&job, &model, "runs-on")).arg(format!("--secret=MODEL_KEY={API_KEY}")));
    assert_eq!(run.code, 0, "{}{}", run.stdout, run.stderr);
    assert_eq!(model.requests()[0].headers["x-api-key"], API_KEY);
    assert_eq!(job.cli(&["verify", "../artifacts/counterfoil"]).code, 0);
}

#[test]
#[ignore = "needs gitlab-ci-local"]
fn the_template_takes_the_manuals_inputs() {
    let (job, model) = (project(), Model::script([Reply::done()]));
    let mut pipeline: Value = serde_saphyr::from_str(&sample(&job, &model, "ci-templates/gitlab.yml")).unwrap();
    let inputs = &mut pipeline["include"][0]["inputs"];
    inputs["source"] = json!(job.root.join("action"));
    let run = run_template(&job, inputs);
    assert_eq!(run.code, 0, "{}{}", run.stdout, run.stderr);
    assert_eq!(model.requests()[0].headers["x-api-key"], API_KEY);
    assert_verifies(&job, GITLAB_ARTIFACTS);
}

const GITLAB_ARTIFACTS: &str = ".gitlab-ci-local/artifacts/counterfoil/counterfoil-out";

/// Runs the template in a merge request, then a job that keeps the variables that it was handed in `variables`.
fn run_template(job: &Job, inputs: &Value) -> Run {
    let script = format!("env | grep ^COUNTERFOIL_ >'{}/variables'", job.root.display());
    let after = json!({"stage": "deploy", "when": "always", "script": [script]});
    let pipeline = json!({"include": [{"local": "template.yml", "inputs": inputs}], "after": after});
    job.write(".gitlab-ci.yml", pipeline.to_string()).sh("git add .; git commit -qm pipeline");
    let mut command = runner(job, "gitlab-ci-local");
    command.args(["--force-shell-executor", "--shell-isolation", "--no-artifacts-to-source"]);
    for variable in [
        "CI_PIPELINE_SOURCE=merge_request_event".to_owned(),
        format!("CI_MERGE_REQUEST_DIFF_BASE_SHA={}", job.sh("git rev-parse origin/main").trim()),
        format!("COUNTERFOIL_INPUT_API_KEY={API_KEY}"),
        format!("COUNTERFOIL_SIGNING_KEY={}/keys/counterfoil.key", job.root.display()),
    ] {
        command.args(["--variable", &variable]);
    }
    Run::of(&mut command)
}

#[test]
#[ignore = "needs gitlab-ci-local"]
fn the_template_leaves_artifacts_and_reports_on_every_ending() {
    for Ending { reason, code, inputs: more, model } in endings() {
        let job = project();
        let run = run_template(&job, &inputs(&model, &more));
        assert!((run.code == 0) == (code == 0) && job.path("../variables").exists(), "{}{}", run.stdout, run.stderr);
        let variables = job.read("../variables");
        let value = |name: &str| {
            let found = variables.lines().find_map(|line| line.strip_prefix(&format!("COUNTERFOIL_{name}=")));
            found.unwrap_or_else(|| panic!("no {name}: {}{}", run.stdout, run.stderr))
        };
        assert_eq!((value("REASON"), value("EXIT_CODE")), (reason, code.to_string().as_str()));
        assert_eq!(model.requests()[0].prompt().split("\n\n").next(), Some(PROMPT));
        assert_verifies(&job, &format!("{GITLAB_ARTIFACTS}/../{}", value("BUNDLE")));
        job.sh(&format!("git apply {GITLAB_ARTIFACTS}/../{}; test \"$(cat new.txt)\" = new", value("PATCH")));
        assert!(job.read(&format!("{GITLAB_ARTIFACTS}/metrics.txt")).contains(value("TOKENS")));
        assert_eq!(job.read(&format!("{GITLAB_ARTIFACTS}/junit.xml")).contains("<failure"), code != 0);
    }
}

#[test]
#[ignore = "needs gitlab-ci-local"]
fn the_template_builds_its_pinned_tag_and_refuses_another_version() {
    let job = project();
    let model = Model::script([Reply::done()]);
    let run = run_template(&job, &inputs(&model, &json!({"source": job.root.join("action")})));
    assert_eq!(run.code, 0, "{}{}", run.stdout, run.stderr);
    assert_built_once_without_keys(&job);

    let run = run_template(&project(), &inputs(&model, &json!({"binary": "git"})));
    run.says(&format!("This template needs counterfoil {VERSION}"));
    assert_eq!((run.code, model.requests().len()), (1, 1));
}
