//! The scripts of the examples' second jobs, on bundles of replayed runs and with a stand-in `gh`.

use serde_json::{Value, json};

use crate::support::{Job, Run};

const GH: &str = "#!/bin/bash\necho \"$*\" >>../gh.log\n[ $1 != pr ] || cp \"${!#}\" ../body\n";
const ANSWER: &str = "@everyone $(touch ran)\r![x](https://example.com/x)\n```\nEOF";

fn project() -> Job {
    let job = Job::new();
    job.write("../bin/gh", GH).write("../gh.log", "").write("a.txt", "old\n").write(".github/workflows/ci.yml", "x\n");
    job.sh(&format!("chmod +x ../bin/gh; ln -s {} ../bin/", env!("CARGO_BIN_EXE_counterfoil")));
    job.sh("git init -q; git add .; git commit -qm a; git init -q --bare ../origin; git remote add origin ../origin");
    job.sh("../bin/counterfoil key generate --out ../ours; ../bin/counterfoil key generate --out ../other");
    job
}

/// Leaves `../bundle-NAME`, and the checkout as the second job would find it.
fn replay(job: &Job, name: &str, key: &str, command: &str, args: &[&str]) {
    let call = json!({"calls": [{"name": "bash", "arguments": {"command": command}}]});
    job.write("../replies", format!("{call}\n{}\n", json!({"text": ANSWER})));
    let export = format!("../bundle-{name}");
    let mut agent = job.configured(&["--replay", "../replies", "--policy", "edit", "--export", &export]);
    Run::of(agent.args(args).env("COUNTERFOIL_SIGNING_KEY", job.root.join(key).join("counterfoil.key")));
    job.sh(&format!("test -d {export}/evidence; git reset -q --hard; git clean -qfd"));
}

fn second_job(job: &Job, script: &str, args: &[&str], repositories: &str) -> Run {
    let mut command = job.program(format!("{}/examples/{script}", env!("CARGO_MANIFEST_DIR")));
    command.env("PATH", format!("{}/bin:{}", job.root.display(), std::env::var("PATH").unwrap()));
    command.env("COUNTERFOIL_PUBLIC_KEY", job.read("../ours/counterfoil.pub")).env("REPOSITORIES", repositories);
    Run::of(command.args(args))
}

fn review(job: &Job, name: &str) -> Run {
    second_job(job, "review/post-review.sh", &[&format!("../bundle-{name}"), "7"], "")
}

fn propose(job: &Job, name: &str) -> Run {
    second_job(job, "fix-build/open-pull-request.sh", &[&format!("../bundle-{name}"), "main", "fix"], "")
}

#[test]
#[ignore = "needs jq"]
fn only_a_sound_and_completed_review_is_posted_and_as_text() {
    let job = project();
    replay(&job, "good", "ours", "true", &[]);
    replay(&job, "foreign", "other", "true", &[]);
    replay(&job, "stopped", "ours", "true", &["--max-iterations", "1"]);
    job.sh("cp -r ../bundle-good ../bundle-altered; echo more >>../bundle-altered/answer.md");
    assert_eq!([review(&job, "foreign").code, review(&job, "altered").code], [6, 6]);
    assert_eq!(review(&job, "stopped").says("ended as max_iterations").code, 1);
    assert_eq!(job.read("../gh.log"), "");

    assert_eq!(review(&job, "good").code, 0);
    assert!(job.read("../gh.log").starts_with("pr comment 7 --body-file "));
    let body = job.read("../body");
    assert!(body.contains("@everyone $(touch ran)") && !body.contains('\r') && !job.path("ran").exists());
    assert!(body.lines().skip(2).all(|line| line.starts_with("    ")), "{body}");
}

#[test]
#[ignore = "needs jq"]
fn only_a_signed_patch_that_spares_the_workflows_is_proposed() {
    let job = project();
    replay(&job, "good", "ours", "echo new >a.txt; echo b >b.txt", &[]);
    replay(&job, "idle", "ours", "true", &[]);
    replay(&job, "workflow", "ours", "mkdir .GitLab; echo x >.GitLab/ci.yml", &[]);
    replay(&job, "moved", "ours", "mv .github/workflows/ci.yml gone.yml", &[]);
    job.sh("cp -r ../bundle-good ../bundle-altered; echo >>../bundle-altered/changes.patch");
    assert_eq!(propose(&job, "altered").code, 6);
    assert_eq!(propose(&job, "idle").says("has no patch").code, 1);
    for name in ["workflow", "moved"] {
        assert_eq!(propose(&job, name).says("changes a pipeline").code, 1);
    }
    assert_eq!(job.sh("cat ../gh.log; git ls-remote origin"), "");

    assert_eq!(propose(&job, "good").code, 0);
    assert_eq!(job.sh("git status --short; git -C ../origin show fix:a.txt fix:b.txt"), "new\nb\n");
    assert!(job.read("../gh.log").contains("pr create --base main --head fix "));
}

#[test]
#[ignore = "needs jq"]
fn bundles_are_merged_and_a_gap_fails_the_job() {
    let job = project();
    replay(&job, "api", "ours", "true", &[]);
    replay(&job, "web", "ours", "ls", &[]);
    replay(&job, "stopped", "ours", "true", &["--max-iterations", "1"]);
    replay(&job, "foreign", "other", "true", &[]);
    job.sh("cp -r ../bundle-api ../bundle-copy");
    let merge = |names: &str| {
        job.sh("rm -rf fleet");
        second_job(&job, "many-repositories/merge-bundles.sh", &["..", "fleet"], names)
    };
    let spent = |name: &str| {
        let report: Value = serde_json::from_str(&job.read(&format!("../bundle-{name}/evidence/report.json"))).unwrap();
        report["tokens"]["total"].as_u64().unwrap()
    };

    let run = merge(r#"["api", "web"]"#);
    assert!(run.code == 0 && run.stdout.ends_with(&format!("| {} |\n", spent("api") + spent("web"))), "{run:?}");
    assert!(
        ["api", "web"].iter().all(|name| run.stdout.contains(&format!("`{name}` | completed | {} |", spent(name))))
    );

    let run = merge(r#"["api", "absent", "foreign", "stopped"]"#);
    assert_eq!(run.says("completed run: 3").code, 1);
    assert!(run.stdout.contains("`foreign` | missing or altered | unknown |"), "{run:?}");
    let listed = job.sh("jq -r '.bundles[].reason, .failed[].path' fleet/evidence/report.json");
    assert_eq!(listed, "completed\nmax_iterations\n../bundle-foreign/evidence\n");
    assert_eq!(merge(r#"["api", "copy"]"#).says("a copy of another").code, 1);
}
