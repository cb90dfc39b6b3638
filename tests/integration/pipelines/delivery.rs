//! The pipelines that publish, from the caller that `init` writes to what arrives on a scripted forge.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{API_KEY, VERSION, act_on, add_source, assert_built_once_without_keys, runner, shipped};
use crate::publish::project::{FILE, Project, finding};
use crate::publish::scripted::Scripted;
use crate::publish::site::{Kind, PROJECT_ID, REPOSITORY, Site};
use crate::support::{Job, Model, Reply, Run, in_own_network, write};

const GITHUB: &str = ".github/workflows/pipeline.yml";
const FORGEJO: &str = ".forgejo/workflows/pipeline.yml";
const GITLAB: &str = "ci-templates/gitlab-pipeline.yml";
const TITLE: &str = "Add three steps";
const CHECK: &str = "grep -q mended src/old.py || { echo \"broken-$((6 * 7))\"; exit 1; }";

fn parsed(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// A project on a forge, with the pipeline for one task.
pub struct Team<'a> {
    site: &'a Scripted,
    pub project: Project<'a>,
    model: Model,
    forge: &'static str,
    task: &'static str,
    /// What the team adds to the inputs of its caller.
    pub inputs: Value,
    /// A caller to use in place of the one that `init` writes.
    pub workflow: Option<String>,
    /// What the team's organisation has set on the forge.
    pub variables: BTreeMap<String, String>,
    pub archive_credential: Option<String>,
}

impl<'a> Team<'a> {
    pub fn new(site: &'a Scripted, forge: &'static str, task: &'static str) -> Self {
        let mut project = Project::new(site);
        add_source(&project.job);
        // The forge serves git only for its token, so this tag stands for a private copy.
        project.job.sh(&format!("git -C ../action push -q '{}' v{VERSION}", site.remote()));
        let first = match task {
            "review" => Reply::call("finding", finding(12, "This step runs twice.")),
            _ => write("src/old.py", "mended()\n"),
        };
        let model = Model::script([first, Reply::text("That is all."), Reply::text("It is done now.")]);
        let mut inputs = json!({"provider": "", "model": "scripted", "base-url": model.url()});
        match task {
            "review" => inputs["fail-on"] = json!("high"),
            "fix" => inputs["check"] = json!(CHECK),
            _ => inputs["prompt"] = json!("Mend it."),
        }
        inputs["hosts"] = json!("packages.example.com");
        inputs["services"] = json!("database.example.com:5432");
        // A runner finds these only among the project's own files.
        project.job.write(FORGEJO, shipped(FORGEJO)).write(GITLAB, shipped(GITLAB));
        project.job.write(".git/info/exclude", ".gitlab-ci-local\n");
        if task == "review" {
            project.push("true");
        } else {
            project.job.sh("git checkout -q main; git add .; git commit -qm pipeline; git push -q origin main");
            project.start_main_pipeline();
        }
        if forge != "github" {
            inputs["source"] = json!(format!("{}/{REPOSITORY}.git", site.url()));
        }
        Self {
            site,
            project,
            model,
            forge,
            task,
            inputs,
            workflow: None,
            variables: BTreeMap::new(),
            archive_credential: None,
        }
    }

    /// What `init` writes, with the team's inputs added at `pointer`.
    fn caller(&self, pointer: &str) -> Value {
        let scratch = Job::new();
        let server = if self.forge == "github" { "" } else { "https://git.example.com/" };
        let source = format!("{server}your-org/counterfoil");
        let said = scratch.cli(&["init", self.forge, "--task", self.task, "--source", &source]).stdout;
        let written = scratch.read(said.lines().next().unwrap().strip_prefix("Wrote ").unwrap());
        let mut caller = parsed(self.workflow.as_ref().unwrap_or(&written));
        let inputs = caller.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
        inputs.extend(self.inputs.as_object().unwrap().clone());
        caller
    }

    fn run(&self) -> Run {
        if self.forge == "gitlab" { self.under_gitlab_ci_local() } else { self.under_act() }
    }

    fn under_act(&self) -> Run {
        let job = &self.project.job;
        let mut caller = self.caller(&format!("/jobs/{}/with", self.task));
        let called = shipped(if self.forge == "github" { GITHUB } else { FORGEJO });
        // `act` does not know `$/`.
        let called = called.replace("$/pack", &format!("your-org/counterfoil/pack@v{VERSION}"));
        let call = &mut caller["jobs"][self.task];
        if self.archive_credential.is_some() && self.workflow.is_none() {
            call["secrets"]["archive-credential"] = json!("${{ secrets.COUNTERFOIL_ARCHIVE_CREDENTIAL }}");
        }
        if self.forge == "github" {
            job.write(&format!("../action/{GITHUB}"), &called);
        } else {
            call["uses"] = json!(format!("./{FORGEJO}"));
            call["secrets"]["source-token"] = json!("${{ secrets.GITHUB_TOKEN }}");
        }
        let mut event: Value = serde_json::from_str(&job.read(&self.project.variables["GITHUB_EVENT_PATH"])).unwrap();
        if self.task == "review" {
            event["pull_request"]["title"] = json!(TITLE);
        }
        event["repository"] = json!({"default_branch": "main", "full_name": REPOSITORY});
        job.write("../event.json", event.to_string());

        let variables = &self.project.variables;
        let event = if self.task == "approval" { "workflow_dispatch" } else { &variables["GITHUB_EVENT_NAME"] };
        let mut act = act_on(job, event, &caller.to_string(), &(called + &shipped("pack/action.yml")));
        for name in ["GITHUB_SERVER_URL", "GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_REF"] {
            act.arg(format!("--env={name}={}", variables[name]));
        }
        act.arg(format!("--secret=GITHUB_TOKEN={}", self.site.token()));
        act.arg(format!("--var=COUNTERFOIL_PUBLIC_KEY={}", job.read("../keys/counterfoil.pub")));
        act.args(self.variables.iter().map(|(name, value)| format!("--var={name}={value}")));
        act.args(
            self.archive_credential.iter().map(|lines| format!("--secret=COUNTERFOIL_ARCHIVE_CREDENTIAL={lines}")),
        );
        Run::of(act.args(["-P", "ubuntu-24.04=-self-hosted"]))
    }

    fn under_gitlab_ci_local(&self) -> Run {
        let job = &self.project.job;
        let inputs = self.caller("/include/0/inputs")["include"][0]["inputs"].take();
        let pipeline = json!({"include": [{"local": GITLAB, "inputs": inputs}]});
        job.write("../caller.yml", pipeline.to_string());
        let mut variables = json!({
            "CI_DEFAULT_BRANCH": "main",
            "CI_JOB_TOKEN": self.site.token(),
            "GITLAB_USER_LOGIN": "person",
            "COUNTERFOIL_SIGNING_KEY": job.root.join("keys/counterfoil.key"),
            "COUNTERFOIL_PUBLIC_KEY": job.read("../keys/counterfoil.pub"),
            "COUNTERFOIL_INPUT_API_KEY": API_KEY,
            "COUNTERFOIL_FORGE_TOKEN": {"values": {"counterfoil-publish": self.site.token()}},
        });
        for (name, value) in &self.project.variables {
            variables[name] = json!(value);
        }
        for (name, value) in &self.variables {
            variables[name] = json!(value);
        }
        if let Some(lines) = &self.archive_credential {
            let file = job.write("../credential", lines).root.join("credential");
            variables["COUNTERFOIL_ARCHIVE_CREDENTIAL"] = json!({"values": {"counterfoil-a*": file}});
        }
        match self.task {
            "review" => {
                variables["CI_MERGE_REQUEST_TITLE"] = json!(TITLE);
                variables["CI_MERGE_REQUEST_SOURCE_PROJECT_ID"] = json!(PROJECT_ID);
                variables["CI_MERGE_REQUEST_DIFF_BASE_SHA"] = json!(job.sh("git rev-parse main").trim());
            }
            "approval" => variables["CI_PIPELINE_SOURCE"] = json!("web"),
            _ => {}
        }
        job.write("../variables.yml", variables.to_string());
        let mut command = runner(job, "gitlab-ci-local");
        command.args(["--force-shell-executor", "--shell-isolation", "--no-artifacts-to-source"]);
        command.args(["--file=../caller.yml", "--variables-file=../variables.yml"]);
        if self.task == "approval" {
            command.arg("--manual=counterfoil-approval-approved");
        }
        Run::of(&mut command)
    }

    /// Stands in for GitHub's list of a run's approvals.
    fn approvals(&self, list: &Value) {
        self.project.job.write("../bin/curl", format!("#!/bin/sh\necho '{list}'\n")).sh("chmod +x ../bin/curl");
    }

    pub fn approve(&self) {
        let environments = json!([{"name": "counterfoil-approval"}]);
        self.approvals(&json!([{"state": "approved", "user": {"login": "person"}, "environments": environments}]));
    }

    #[track_caller]
    pub fn assert_delivers(&self) {
        let run = self.run();
        let log = format!("{} {}:\n{}{}", self.forge, self.task, run.stdout, run.stderr);
        // The review's finding fails its pipeline, and is published all the same.
        assert_eq!(run.code == 0, self.task != "review", "{log}");
        assert_built_once_without_keys(&self.project.job);
        if self.task == "review" {
            let places: Vec<_> = self.site.inline().into_iter().map(|comment| (comment.path, comment.lines)).collect();
            assert_eq!((places, self.site.comments().len()), (vec![(FILE.to_owned(), [12, 12])], 1), "{log}");
        } else {
            let proposed = self.site.requests().pop().unwrap();
            assert!(proposed.draft && proposed.head.starts_with(&format!("counterfoil/{}-", self.task)), "{log}");
            let change = format!("git -C '{}' diff --name-only main {}", self.site.remote(), proposed.head);
            assert_eq!(self.project.job.sh(&change), "src/old.py\n");
        }
        let asked = &self.model.requests()[0].text;
        assert_eq!(asked.contains("broken-42"), self.task == "fix");
        assert_eq!(asked.contains(TITLE), self.task == "review");
        // The policy of a review turns the network off.
        let reaches = asked.contains("reach only packages.example.com") && asked.contains("database.example.com:5432");
        assert_eq!(reaches, self.task != "review", "{asked}");
    }
}

fn delivers(test: &str, forge: &'static str, tasks: &[&'static str]) {
    if !in_own_network(&format!("pipelines::delivery::{test}"), "") {
        return;
    }
    for task in tasks {
        let site = Scripted::new(if forge == "gitlab" { Kind::GitLab } else { Kind::GitHub });
        let team = Team::new(&site, forge, task);
        team.approve();
        team.assert_delivers();
    }
}

#[test]
#[ignore = "needs act and jq"]
fn github_gets_each_result() {
    delivers("github_gets_each_result", "github", &["review", "fix", "approval"]);
}

#[test]
#[ignore = "needs act"]
fn forgejo_gets_each_result() {
    delivers("forgejo_gets_each_result", "forgejo", &["review", "fix"]);
}

#[test]
#[ignore = "needs gitlab-ci-local"]
fn gitlab_gets_each_result() {
    delivers("gitlab_gets_each_result", "gitlab", &["review", "fix", "approval"]);
}

#[test]
#[ignore = "needs act and jq"]
fn a_passing_build_and_a_missing_approval_publish_nothing() {
    if !in_own_network("pipelines::delivery::a_passing_build_and_a_missing_approval_publish_nothing", "") {
        return;
    }
    let site = Scripted::new(Kind::GitHub);
    let mut team = Team::new(&site, "github", "fix");
    team.inputs["check"] = json!("test -z \"$COUNTERFOIL_SIGNING_KEY$COUNTERFOIL_INPUT_API_KEY\"");
    team.inputs["cache"] = json!(true);
    for _ in 0..2 {
        let run = team.run();
        assert!(run.code == 0 && team.model.requests().is_empty() && site.writes().is_empty(), "{}", run.stdout);
    }
    assert_built_once_without_keys(&team.project.job);

    let site = Scripted::new(Kind::GitHub);
    let team = Team::new(&site, "github", "approval");
    team.approvals(&json!([]));
    let run = team.run();
    assert!(run.code != 0 && run.stdout.contains("| Nobody approved") && site.writes().is_empty(), "{}", run.stdout);
}

#[test]
#[ignore = "needs act"]
fn a_binary_that_changed_after_the_first_job_gets_no_token() {
    if !in_own_network("pipelines::delivery::a_binary_that_changed_after_the_first_job_gets_no_token", "") {
        return;
    }
    let site = Scripted::new(Kind::GitHub);
    let mut team = Team::new(&site, "github", "fix");
    let kit = team.project.job.root.join("artifacts/counterfoil-fix-kit/kit.tar");
    team.inputs["check"] = json!(format!("echo >>'{}' || true; {CHECK}", kit.display()));
    let run = team.run();
    assert!(run.code != 0 && run.stdout.contains("kit.tar: FAILED") && site.calls().is_empty(), "{}", run.stdout);
}

#[test]
fn no_job_has_both_the_project_and_the_token_or_an_unchecked_binary() {
    for path in [GITHUB, FORGEJO] {
        for (name, job) in parsed(&shipped(path))["jobs"].as_object().unwrap() {
            let text = job.to_string();
            let runs_the_agent = name == "agent" || name == "approved";
            assert_eq!(text.contains("actions/checkout@"), runs_the_agent, "{path}: {name}");
            assert_eq!(text.contains("secrets.signing-key"), runs_the_agent, "{path}: {name}");
            assert_eq!(text.contains("secrets.archive-credential"), runs_the_agent, "{path}: {name}");
            assert_eq!(text.contains("FORGE_TOKEN"), name == "publish", "{path}: {name}");
            assert_eq!(text.contains("sha256sum --check"), name != "binary", "{path}: {name}");
            if path == GITHUB && name != "publish" {
                assert!(job["permissions"].as_object().unwrap().values().all(|level| level == "read"), "{name}");
            }
        }
    }
}

#[test]
fn forgejo_runs_the_agent_with_the_same_settings_as_github() {
    let [github, forgejo] = [GITHUB, FORGEJO].map(|path| parsed(&shipped(path))["jobs"].take());
    for step in ["/agent/steps/2", "/agent/steps/3", "/publish/steps/1", "/publish/steps/3"] {
        assert_eq!(github.pointer(step).unwrap(), forgejo.pointer(step).unwrap());
    }
}

#[test]
fn a_missing_setting_or_a_stray_token_stops_a_step_with_advice() {
    let job = Job::new();
    for (step, task, (name, value), advice) in [
        ("pack", "reviw", ("A", ""), "must be review, fix or approval"),
        ("pack", "fix", ("A", ""), "needs the input check"),
        ("pack", "approval", ("A", ""), "needs the input prompt"),
        ("pack", "review", ("COUNTERFOIL_PUBLIC_KEY", ""), "set the variable COUNTERFOIL_PUBLIC_KEY"),
        ("agent", "review", ("COUNTERFOIL_SIGNING_KEY", ""), "no signing key"),
        ("agent", "review", ("COUNTERFOIL_FORGE_TOKEN", "made-up"), "environment counterfoil-publish"),
        ("agent", "review", ("COUNTERFOIL_ORG_POLICY_BASE64", "IyBh"), "set all of COUNTERFOIL_ORG_POLICY_BASE64"),
        ("agent", "review", ("COUNTERFOIL_ARCHIVE_CREDENTIAL", "PATH=/made-up"), "must be NAME=VALUE"),
    ] {
        let mut script = job.program(format!("{}/scripts/pipeline.sh", super::REPOSITORY));
        let run = Run::of(script.args([step, "gitlab"]).env("COUNTERFOIL_TASK", task).env(name, value));
        assert_eq!(run.says(advice).code, 2);
    }
}

#[test]
fn a_policy_and_a_credential_arrive_whole_however_they_were_pasted() {
    let job = Job::new();
    let shows = "#!/bin/sh\ncat \"$COUNTERFOIL_ORG_POLICY\"; env | grep -e ^AWS_ -e CREDENTIAL | sort\n";
    job.write("pipeline.sh", shipped("scripts/pipeline.sh")).write("counterfoil", shows).sh("chmod +x *");
    let mut script = job.program(job.path("pipeline.sh"));
    script.args(["agent", "github"]).envs([
        ("COUNTERFOIL_TASK", "review"),
        ("COUNTERFOIL_SIGNING_KEY", "made-up"),
        ("COUNTERFOIL_ORG_POLICY_BASE64", "IyBh\r\nDQo= "),
        ("COUNTERFOIL_ORG_POLICY_SIGNATURE", "made-up"),
        ("COUNTERFOIL_ORG_POLICY_KEY", "made-up"),
        ("AWS_SESSION_TOKEN", "the-projects-own"),
        (
            "COUNTERFOIL_ARCHIVE_CREDENTIAL",
            "\u{feff}# Jobs\r\nexport AWS_ACCESS_KEY_ID=\"id\"\r\n\r\n AWS_SECRET_ACCESS_KEY = a/$b+= \r\n",
        ),
    ]);
    let run = Run::of(&mut script);
    assert_eq!(run.stdout, "# a\r\nAWS_ACCESS_KEY_ID=id\nAWS_SECRET_ACCESS_KEY=a/$b+=\n", "{}", run.stderr);
    let run = Run::of(script.env("COUNTERFOIL_ORG_POLICY_BASE64", "[organisation]"));
    assert_eq!(run.says("is not base64").code, 2);
}
