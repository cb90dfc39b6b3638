//! `counterfoil init`

use crate::support::{Job, Page, Run, Screens, assert_screens};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const POLICY: &str = ".counterfoil/config.toml";
const FORGES: [(&str, &str, &str); 3] = [
    ("github", "example/tool", ".github/workflows/counterfoil.yml"),
    ("gitlab", "https://git.example.com/example/tool", ".gitlab-ci.yml"),
    ("forgejo", "https://git.example.com/example/tool", ".forgejo/workflows/counterfoil.yml"),
];

#[test]
fn each_forge_gets_a_pipeline_and_a_policy_at_the_top_of_the_checkout() {
    let screens = Screens::default();
    for (forge, source, path) in FORGES {
        let job = Job::new();
        job.sh("git init -q; mkdir deep");
        let mut init = job.command(&["init", forge, "--source", &format!("{source}.git@{COMMIT}")]);
        assert_eq!(Run::of(init.current_dir(job.path("deep"))).code, 0);
        let pipeline = job.read(path);
        assert!(pipeline.contains(source) && pipeline.contains(COMMIT), "{pipeline}");
        assert!(["__", "your-org", "tool.git"].iter().all(|left| !pipeline.contains(left)), "{pipeline}");
        assert_eq!(job.cli(&["policy", "check", POLICY]).code, 0);
        job.play([], &["--policy", "read-only"]).ended("completed", 0);

        assert_eq!(job.cli(&["init", forge]).shown(&screens, format!("init {forge}, a second time")).code, 1);
        assert_eq!(job.read(path), pipeline);
    }
    assert_screens!(screens);
}

#[test]
fn an_existing_pipeline_and_policy_are_kept() {
    let screens = Screens::default();
    let job = Job::new();
    job.write(".gitlab-ci.yml", "theirs").write(POLICY, "# theirs");
    job.cli(&["init", "gitlab"]).shown(&screens, "init gitlab");
    assert_eq!([job.read(".gitlab-ci.yml"), job.read(POLICY)], ["theirs", "# theirs"]);
    assert!(job.read(".gitlab/counterfoil.yml").contains("project: your-org/counterfoil\n"));
    assert_screens!(screens);
}

#[test]
fn a_source_of_another_form_writes_nothing() {
    let screens = Screens::default();
    let job = Job::new();
    for (forge, source) in [("github", "a/b\n  run: x"), ("github", "a/${{ b }}"), ("github", "a"), ("gitlab", "a/b")] {
        assert_eq!(
            job.cli(&["init", forge, "--source", source])
                .shown(&screens, format!("init {forge} --source {source:?}"))
                .code,
            1
        );
    }
    assert_eq!(job.sh("ls -A"), "");
    assert_screens!(screens);
}

#[test]
fn the_suggested_key_lies_outside_the_checkout() {
    let job = Job::new();
    let said = Run::of(job.command(&["init", "github"]).env("HOME", job.root.join("o'brien home"))).stdout;
    let line = said.lines().find_map(|line| line.trim().strip_prefix("counterfoil key")).unwrap();
    job.sh(&format!("{} key {line}", env!("CARGO_BIN_EXE_counterfoil")));
    let keys = job.files_holding("PRIVATE KEY");
    assert!(keys.len() == 1 && keys[0].starts_with(job.root.join("o'brien home")), "{keys:?}");

    let said = Run::of(job.command(&["init", "gitlab"]).env("HOME", &job.workspace)).stdout;
    assert!(said.contains("--out <a folder outside this checkout>"), "{said}");
}

#[test]
fn a_teams_own_file_is_at_most_12_lines_for_a_review_and_15_for_a_fix() {
    let screens = Screens::default();
    for (forge, source, _) in FORGES {
        let job = Job::new();
        for (task, most) in [("review", 12), ("fix", 15), ("approval", 15)] {
            let init = ["init", forge, "--task", task, "--source", &format!("{source}@{COMMIT}")];
            let run = job.cli(&init);
            run.shown(&screens, format!("init {forge} --task {task}"));
            if (forge, task) == ("forgejo", "approval") {
                assert_eq!(run.code, 1);
                continue;
            }
            let caller = job.read(run.stdout.lines().next().unwrap().strip_prefix("Wrote ").unwrap());
            assert!(caller.lines().count() <= most && caller.lines().all(|line| line.len() <= 100), "{caller}");
            assert!(caller.contains(COMMIT) && !caller.contains("__") && !caller.contains('#'), "{caller}");
            assert_eq!(job.cli(&init).says("exists, so nothing was written").code, 1);
        }
    }
    assert_screens!(screens);
}

#[test]
fn the_manual_shows_the_callers_as_they_are_written() {
    let samples = Page::read("docs/ci.md").samples("yaml");
    let shown = [("github", "review", ""), ("gitlab", "review", "https://git.example.com/"), ("github", "fix", "")];
    for (sample, (forge, task, server)) in samples.iter().zip(shown) {
        let job = Job::new();
        let run = job.cli(&["init", forge, "--task", task, "--source", &format!("{server}your-org/counterfoil")]);
        let caller = job.read(run.stdout.lines().next().unwrap().strip_prefix("Wrote ").unwrap());
        assert_eq!(sample.trim_end(), caller.trim_end());
    }
}
