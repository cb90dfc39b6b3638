//! The script of the example that merges bundles, on bundles of replayed runs.

use serde_json::{Value, json};

use crate::support::{Job, Run};

const ANSWER: &str = "@everyone $(touch ran)\r![x](https://example.com/x)\n```\nEOF";

fn project() -> Job {
    let job = Job::new();
    job.write("a.txt", "old\n");
    job.sh(&format!("mkdir ../bin; ln -s {} ../bin/", env!("CARGO_BIN_EXE_counterfoil")));
    job.sh("git init -q; git add .; git commit -qm a");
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
