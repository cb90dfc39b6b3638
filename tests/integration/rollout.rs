//! The steps of docs/rollout.md, from its own blocks, against MinIO and the shipped pipelines.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use chrono::{Days, Utc};
use regex::Regex;
use serde_json::{Value, json};

use crate::pipelines::delivery::Team;
use crate::publish::scripted::Scripted;
use crate::publish::site::Kind;
use crate::support::{Credential, Job, Minio, Page, Run, in_own_network};

/// Keeps each value as `../variable/NAME` or `../secret/NAME`, without the last line end, as `gh` does.
const GH: &str =
    r#"gh() { mkdir -p "../$1"; if [ "${6:-}" = --body ]; then v=$7; else v=$(cat); fi; printf %s "$v" >"../$1/$3"; }"#;

/// Whoever follows the page, and the blocks that they have yet to use.
struct Operator {
    desk: Job,
    minio: Minio,
    blocks: std::vec::IntoIter<(String, String)>,
}

impl Operator {
    /// The page's next block, with this test's bucket, and with yesterday to tomorrow for every quarter.
    #[track_caller]
    fn next(&mut self, language: &str) -> String {
        let (found, text) = self.blocks.next().unwrap();
        assert_eq!(found, language, "{text}");
        let today = Utc::now().date_naive();
        let text = Regex::new(r"2027-\d\d-01").unwrap().replace_all(&text, (today - Days::new(1)).to_string());
        let text = Regex::new(r"until 2027-\S+").unwrap().replace_all(&text, format!("until {}", today + Days::new(1)));
        text.replace("example-evidence/counterfoil", "audit/agents").replace("example-evidence", "audit")
    }

    fn shell(&self, at: &Job, script: &str) -> Run {
        let binary = Path::new(env!("CARGO_BIN_EXE_counterfoil")).parent().unwrap().display();
        let script = format!("set -o pipefail; PATH='{binary}':$PATH\n{GH}\n{script}");
        Run::of(at.program("bash").args(["-ec", &script]).env("AWS_ENDPOINT_URL", self.minio.endpoint()))
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let run = self.shell(&self.desk, script);
        assert_eq!(run.code, 0, "{script}\n{}{}", run.stdout, run.stderr);
        run.stdout
    }

    #[track_caller]
    fn run_next(&mut self) -> String {
        let script = self.next("sh");
        self.run(&script)
    }

    /// Steps 1 to 4. Gives the jobs' credential.
    fn set_up(&mut self) -> Credential {
        self.run_next();
        let mut rights: Value = serde_json::from_str(&self.next("json")).unwrap();
        // As the page says to do on MinIO.
        rights["Statement"][2].as_object_mut().unwrap().remove("Condition").unwrap();
        let (jobs, reader) = (self.minio.limited_to(&rights), self.minio.session(&["s3:ListBucket", "s3:GetObject"]));
        let form = self.next("text");
        for (file, credential) in [("jobs.env", &jobs), ("reader.env", &reader)] {
            let filled = credential[..2].iter().fold(form.clone(), |text, (name, value)| {
                text.replace(&format!("{name}=..."), &format!("{name}={value}"))
            });
            // Only a temporary credential can be had without MinIO's own client.
            self.desk.write(file, format!("{filled}AWS_SESSION_TOKEN={}\n", credential[2].1));
        }
        let endpoint = format!("[archive]\nendpoint = '{}'", self.minio.endpoint());
        let policy = self.next("toml").replace("[archive]", &endpoint);
        self.desk.write("policy.toml", policy);
        self.run_next();
        self.run_next();
        jobs
    }

    fn stored(&self, kind: &str) -> BTreeMap<String, String> {
        let files = fs::read_dir(self.desk.root.join(kind)).unwrap().flatten();
        files.map(|file| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap())).collect()
    }

    /// Runs a pipeline, with what step 4 stored, through to what it publishes.
    #[track_caller]
    fn pipeline(&self, forge: &'static str, task: &'static str, workflow: Option<String>) {
        let site = Scripted::new(if forge == "gitlab" { Kind::GitLab } else { Kind::GitHub });
        let mut team = Team::new(&site, forge, task);
        let (mut variables, secrets) = (self.stored("variable"), self.stored("secret"));
        let job = &team.project.job;
        job.write("../keys/counterfoil.key", &secrets["COUNTERFOIL_SIGNING_KEY"]);
        job.write("../keys/counterfoil.pub", variables.remove("COUNTERFOIL_PUBLIC_KEY").unwrap());
        let seen_by_build = job.root.join("seen-by-build");
        if let Some(check) = team.inputs["check"].as_str() {
            team.inputs["check"] = json!(format!("env >>'{}' || true; {check}", seen_by_build.display()));
        }
        if workflow.is_none() {
            team.inputs["details"] = if forge == "gitlab" { json!("true") } else { json!(true) };
        }
        (team.workflow, team.variables) = (workflow, variables);
        team.archive_credential = Some(secrets["COUNTERFOIL_ARCHIVE_CREDENTIAL"].clone());
        team.approve();
        team.assert_delivers();
        if task == "fix" {
            assert!(!fs::read_to_string(seen_by_build).unwrap().contains("AWS_"));
        }
    }

    /// Step 9, on a machine that has only the report and the key. Gives the bundles that failed.
    #[track_caller]
    fn audit(&self, script: &str) -> Value {
        let (auditor, desk) = (Job::new(), self.desk.workspace.display());
        auditor.sh(&format!("cp -R '{desk}/2027-q2' .; cp '{desk}/keys/reports/counterfoil.pub' reports.pub"));
        let run = self.shell(&auditor, script);
        assert_eq!(run.code, 0, "{run:?}");
        auditor.sh("echo >>2027-q2/evidence/runs.csv");
        assert_eq!(self.shell(&auditor, script).code, 6);
        serde_json::from_str::<Value>(&run.stdout[run.stdout.find("{\n").unwrap()..]).unwrap()["failed"].take()
    }
}

#[test]
#[ignore = "needs minio, act, gitlab-ci-local and jq"]
fn the_page_leads_from_nothing_to_two_signed_reports() {
    if !in_own_network("rollout::the_page_leads_from_nothing_to_two_signed_reports", "") {
        return;
    }
    let blocks = Page::read("docs/rollout.md").blocks.into_iter();
    let mut operator = Operator { desk: Job::new(), minio: Minio::start(), blocks };
    let jobs = operator.set_up();
    let workflow = operator.next("yaml");
    operator.pipeline("github", "review", Some(workflow));
    operator.run_next();
    let watch = operator.next("sh");
    assert!(operator.run(&watch).contains("shop"));
    let left: Value = serde_json::from_str(&operator.run(&format!("{} --json", watch.trim_end()))).unwrap();
    operator.run_next();
    let first = operator.desk.report("2027-q1");
    assert_eq!((&first["runs"]["total"], &first["failed"]), (&json!(1), &json!([])), "{first:#}");
    assert_eq!(left["allowances"][0]["spent"].as_f64().unwrap(), first["tokens"]["total"].as_f64().unwrap());
    assert_eq!(first["cost"]["unpriced_tokens"], 0);

    // An approval is two runs, in two jobs.
    for (forge, task) in [("github", "approval"), ("forgejo", "fix"), ("gitlab", "approval")] {
        operator.pipeline(forge, task, None);
    }
    let (export, audit) = (operator.next("sh"), operator.next("sh"));
    assert_eq!(operator.blocks.len(), 0, "a block of the page was not run");
    operator.run(&export);
    assert_eq!(operator.desk.report("2027-q2")["runs"]["total"], 6);
    assert_eq!(operator.audit(&audit), json!([]));

    let (minio, names) = (&operator.minio, operator.minio.names());
    let run = names.last().unwrap().split('/').nth(1).unwrap();
    for name in names.iter().filter(|name| name.starts_with(&format!("runs/{run}/"))) {
        assert_eq!(["GET", "DELETE"].map(|method| minio.object(&jobs, method, name, "").0), [403, 403], "{name}");
        assert_eq!(minio.object(&minio.owner(), "DELETE", name, "").0, 204);
    }
    assert_eq!(operator.shell(&operator.desk, &format!("rm -r 2027-q2\n{export}")).code, 6);
    let failed = operator.audit(&audit);
    assert!(failed.as_array().unwrap().len() == 1 && failed.to_string().contains(run), "{failed:#}");
}
