//! A repository on a forge, and the two jobs of its pipeline: the run and the publisher.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use super::site::{Kind, PROJECT_ID, REPOSITORY, Site};
use crate::evidence::{PRIVATE, PUBLIC};
use crate::support::{EDIT, Job, Model, Reply, Run, write};

pub const FILE: &str = "src/pay.py";
pub const BUNDLE: &str = "../out";
/// The request adds lines 11 to 13 of [`FILE`] and changes line 33, so its diff shows 8 to 16 and 30 to 36.
const HISTORY: &str = "git init -q -b main; mkdir src; seq -f 'step_%g()' 40 >src/pay.py; seq -f 'old_%g()' 20 >src/old.py
git add .; git commit -qm base; git checkout -qb feature
{ seq -f 'step_%g()' 10; seq -f 'added_%g()' 3; seq -f 'step_%g()' 11 29; echo 'changed()'; seq -f 'step_%g()' 31 40; } >src/pay.py
git commit -qam change";

pub struct Project<'a> {
    pub job: Job,
    site: &'a dyn Site,
    /// What the CI service tells both jobs.
    pub variables: BTreeMap<&'static str, String>,
}

impl<'a> Project<'a> {
    /// In the pipeline of request 1.
    pub fn new(site: &'a dyn Site) -> Self {
        let job = Job::new();
        job.sh(&format!("{HISTORY}; git remote add origin {}; git push -q origin main feature", site.remote()));
        assert_eq!(job.cli(&["key", "generate", "--out", "../keys"]).code, 0);
        site.open_request();
        let mut project = Self { job, site, variables: BTreeMap::new() };
        project.start_request_pipeline();
        project
    }

    pub fn head(&self) -> String {
        self.job.sh("git rev-parse HEAD").trim().to_owned()
    }

    /// Commits what a shell line changes to the request, which starts a new pipeline.
    pub fn push(&mut self, change: &str) {
        self.job.sh(&format!("{change}; git add -A; git commit -qm more; git push -q origin feature"));
        self.site.await_head(&self.head());
        self.start_request_pipeline();
    }

    /// For the commit that is checked out, which may be a merge of the request.
    pub fn start_request_pipeline(&mut self) {
        let head = self.job.sh("git rev-parse feature").trim().to_owned();
        let side =
            |branch: &str, commit: &str| json!({"ref": branch, "sha": commit, "repo": {"full_name": REPOSITORY}});
        let base = side("main", self.job.sh("git rev-parse main").trim());
        self.start_pipeline(
            json!({"number": 1, "pull_request": {"number": 1, "head": side("feature", &head), "base": base}}),
        );
        let merged = if head == self.head() { "" } else { &head };
        self.set(
            [("GITHUB_EVENT_NAME", "pull_request"), ("GITHUB_REF", "refs/pull/1/merge")],
            [
                ("CI_PIPELINE_SOURCE", "merge_request_event"),
                ("CI_COMMIT_REF_NAME", "feature"),
                ("CI_MERGE_REQUEST_IID", "1"),
                // Only a pipeline for a merged result has a value here.
                ("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA", merged),
            ],
        );
    }

    pub fn start_main_pipeline(&mut self) {
        self.job.sh("git checkout -q main");
        self.start_pipeline(json!({"ref": "refs/heads/main"}));
        let gitlab = [("CI_PIPELINE_SOURCE", "push"), ("CI_COMMIT_REF_NAME", "main"), ("CI_COMMIT_BRANCH", "main")];
        self.set([("GITHUB_EVENT_NAME", "push"), ("GITHUB_REF", "refs/heads/main")], gitlab);
    }

    pub fn start_pipeline(&mut self, event: Value) {
        let (url, commit) = (self.site.url(), self.head());
        let version = if self.site.kind() == Kind::Gitea { 1 } else { 3 };
        let event_file = format!("../event-{commit}.json");
        let event_path = self.job.write(&event_file, event.to_string()).path(&event_file);
        self.variables.clear();
        let github = [
            ("GITHUB_ACTIONS", "true"),
            ("GITHUB_SERVER_URL", &url),
            ("GITHUB_API_URL", &format!("{url}/api/v{version}")),
            ("GITHUB_REPOSITORY", REPOSITORY),
            ("GITHUB_SHA", &commit),
            ("GITHUB_RUN_ID", "77"),
            ("GITHUB_RUN_NUMBER", "5"),
            ("GITHUB_EVENT_PATH", event_path.to_str().unwrap()),
        ];
        let gitlab = [
            ("GITLAB_CI", "true"),
            ("CI_SERVER_URL", &url),
            ("CI_API_V4_URL", &format!("{url}/api/v4")),
            ("CI_PROJECT_PATH", REPOSITORY),
            ("CI_PROJECT_ID", PROJECT_ID),
            ("CI_COMMIT_SHA", &commit),
            ("CI_PIPELINE_ID", "77"),
            ("CI_PIPELINE_URL", &format!("{url}/{REPOSITORY}/-/pipelines/77")),
        ];
        self.set(github, gitlab);
    }

    /// Sets those of the two lists that this forge has.
    pub fn set<const A: usize, const B: usize>(
        &mut self,
        github: [(&'static str, &str); A],
        gitlab: [(&'static str, &str); B],
    ) {
        let chosen = if self.site.kind() == Kind::GitLab { &gitlab[..] } else { &github };
        self.variables.extend(chosen.iter().map(|(name, value)| (*name, (*value).to_owned())));
    }

    /// Leaves a signed bundle in [`BUNDLE`], and the checkout as it was.
    pub fn run_command(&self, mut agent: Command) -> Run {
        let _ = std::fs::remove_dir_all(self.job.path(BUNDLE));
        let run =
            Run::of(agent.args(["--export", BUNDLE]).envs(&self.variables).env("COUNTERFOIL_SIGNING_KEY", PRIVATE));
        self.job.sh("git reset -q --hard; git clean -qfd");
        run
    }

    pub fn run(&self, replies: impl IntoIterator<Item = Reply>, args: &[&str]) -> Run {
        self.run_command(self.job.agent(&Model::script(replies), args))
    }

    pub fn answer(&self, text: &str) {
        self.run([Reply::text(text).usage_in_all(700, 31, 0)], &[]).ended("completed", 0);
    }

    pub fn review(&self, findings: &[Value]) {
        let calls = findings.iter().fold(Reply::default(), |reply, finding| reply.and_call("finding", finding.clone()));
        let run = self.run([calls, Reply::text("I read the change.")], &["--findings"]);
        run.ended("completed", 0);
        let kept: Vec<Value> = serde_json::from_str(&self.job.read(&format!("{BUNDLE}/findings.json"))).unwrap();
        assert_eq!(kept.len(), findings.len(), "{:?}", run.results());
    }

    pub fn fix(&self, path: &str, answer: &str) {
        self.run([write(path, "mended()\n"), Reply::text(answer)], &EDIT).ended("completed", 0);
    }

    /// It starts outside the checkout.
    pub fn publisher(&self, form: &str) -> Command {
        let mut command = self.job.command(&["publish", BUNDLE, "--as", form]);
        command.current_dir(self.job.root.join("tmp")).envs(&self.variables);
        command.env("COUNTERFOIL_FORGE_TOKEN", self.site.token()).env("COUNTERFOIL_PUBLIC_KEY", self.job.read(PUBLIC));
        command
    }

    #[track_caller]
    pub fn ends(&self, publisher: &mut Command, code: i32) -> Run {
        let run = Run::of(publisher);
        assert_eq!(run.code, code, "on {:?}:\n{}{}", self.site.kind(), run.stdout, run.stderr);
        assert!(!format!("{run:?}").contains(&self.site.token()), "the token was printed");
        run
    }

    #[track_caller]
    pub fn publish(&self, form: &str, args: &[&str]) -> Run {
        self.ends(self.publisher(form).args(args), 0)
    }

    /// Those on the forge that the publisher made.
    pub fn proposed_branches(&self) -> Vec<String> {
        let listed = self.job.sh("git ls-remote origin 'refs/heads/counterfoil/*'");
        listed.lines().map(|line| line.split_once("refs/heads/").unwrap().1.to_owned()).collect()
    }
}

pub fn finding(line: u64, text: &str) -> Value {
    json!({"path": FILE, "line": line, "severity": "high", "text": text})
}

pub fn suggestion([line, end_line]: [u64; 2], text: &str, replacement: &str) -> Value {
    json!({"path": FILE, "line": line, "end_line": end_line, "severity": "medium", "text": text, "suggestion": replacement})
}
