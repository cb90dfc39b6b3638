//! `workspace = "scratch"`, `expose` and `env`, and the hints that name them.

use super::hosts::{Host, PAUSE, PRIVATE};
use crate::support::{CONFIG, EDIT, Model, PROJECT, Reply, Run, read, rule, write};

const SCRATCH: &str = "[sandbox]\nworkspace = 'scratch'\n";
const BUILD: &str =
    "mkdir -p target/new; echo built > target/new/out; echo changed > target/old; echo two > file; rm -r docs
    chmod +x untracked; echo x > extra; git commit -qam two; cat .env; echo x > .claude/a.md; cat target/new/out";

fn all_that_commands_write_in_a_scratch_workspace_is_undone(host: &Host) {
    let job = &host.job;
    job.write(".gitignore", "target\n").write("docs/page", "page").sh("git add .; git commit -qm docs");
    job.write("target/old", "old").write("untracked", "draft").write(".env", PRIVATE).write(".claude/a.md", "a");
    let before = host.state();
    let hint = host.results(&["touch target/x"], &[], &[]).remove(0);
    assert!(hint.contains("`[sandbox] workspace = \"scratch\"`"), "{hint}");

    job.write(CONFIG, SCRATCH);
    let run = host.play(
        [Reply::bash(BUILD), Reply::bash("git log -1 --format=%s; cat file"), read("target/new/out")],
        &[],
        &[],
    );
    run.ended("completed", 0);
    assert_eq!(run.results()[1..], ["two\ntwo\n", "built\n"]);
    assert!(
        run.payloads("FilesChanged").is_empty()
            && run.payloads("SessionStarted")[0]["sandbox"]["workspace_scratch"] == true
    );
    // Without mounts a commit could be the user's, so it is kept under a spare name.
    job.sh("git for-each-ref --format='delete %(refname)' refs/counterfoil | git update-ref --stdin");
    assert_eq!((host.state(), host.kept("built")), (before, 0));
}

fn a_scratch_workspace_keeps_what_tools_write_and_what_the_user_saves(host: &Host) {
    let job = &host.job;
    job.write(CONFIG, SCRATCH);
    let runner = host.paused(PAUSE, &[]);
    job.write("file", "my own edit");
    host.go_on(runner).ended("completed", 0);
    assert!(job.read("file") == "my own edit" || host.kept("my own edit") == 1);

    job.write(CONFIG, format!("{SCRATCH}{}", rule("allow", "write")));
    let run =
        host.play([Reply::bash("echo x > by-command"), write("by-tool", "x"), Reply::bash("cat by-tool")], &[], &[]);
    run.ended("completed", 0);
    assert_eq!((run.results()[2].as_str(), job.sh("ls by-*").as_str()), ("x", "by-tool\n"));
    assert_eq!(run.payloads("FilesChanged")[0]["count"], 1);
}

fn an_exposed_file_is_read_by_commands_and_its_values_stay_masked(host: &Host) {
    let job = &host.job;
    job.write(".env", "APP=shop\nDB_PASSWORD=made-up-Xk29dq71\n").write("other.key", PRIVATE);
    let load = "set -e; . ./.env; echo $APP ${#DB_PASSWORD} $DB_PASSWORD; cat other.key || true";
    let run = host.play([Reply::bash(load)], &EDIT, &[]);
    assert!(run.says("hidden from commands: \".env\", \"other.key\"").results()[0].contains("`[sandbox] expose`"));

    job.write(PROJECT, "[sandbox]\nexpose = ['.env']");
    let run = host.play([Reply::bash(load)], &EDIT, &[]);
    assert!(!run.says("cannot widen `sandbox.expose`").results()[0].contains("shop"));

    job.write(CONFIG, "[sandbox]\nexpose = ['./.env']");
    let run = host.play([Reply::bash(load), read(".env")], &["--policy", "edit", "--export", "../out"], &[]);
    run.ended("completed", 0);
    assert!(run.results()[0].starts_with("shop 16 [redacted:") && !run.stdout.contains("Xk29dq71"), "{run:?}");
    assert!(job.read("../out/evidence/report.html").contains("exposed: .env"));
    host.play([Reply::bash("(echo; cat .env) > copy")], &EDIT, &[]).ended("blocked", 3);
}

fn withheld_variables_are_named_once_and_the_remedy_works(host: &Host) {
    let job = &host.job;
    let set = [
        ("PGHOST", "db"),
        ("GITHUB_SHA", "abc"),
        ("COUNTERFOIL_API_KEY", "made-up-key-123"),
        ("BASH_ENV", "file"),
        ("CI", "true"),
    ];
    let variables = set.map(|(name, value)| (name, value.to_owned()));
    let told = "variables withheld: PGHOST, BASH_ENV; the operator can list one in `[sandbox] env`";
    for enabled in [true, false] {
        job.write(CONFIG, format!("[sandbox]\nenabled = {enabled}"));
        let run = host.play(["false | tail", "env"].map(Reply::bash), &EDIT, &variables);
        let results = run.says(told).results();
        assert!(results[0].contains(told) && results[1].contains("CI=true"), "{results:?}");
        assert!(
            !["withheld", "PGHOST", "_API_KEY", "GITHUB_"].iter().any(|text| results[1].contains(text)),
            "{results:?}"
        );
    }
    job.write(CONFIG, "[sandbox]\nenv = ['PGHOST']");
    assert!(host.results(&["echo $PGHOST"], &[], &variables)[0].starts_with("db\n"));
}

fn the_hint_for_a_closed_folder_names_a_remedy_that_works(host: &Host) {
    let job = &host.job;
    let data = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let file = data.path().canonicalize().unwrap().join("table");
    std::fs::write(&file, "rows\n").unwrap();
    let show = format!("cat {file:?} 2>&1 | tail");
    assert!(host.results(&[&show], &[], &[])[0].contains("is closed; the operator can add it to `[sandbox] read`"));
    job.write(CONFIG, format!("[sandbox]\nread = [{file:?}]"));
    let results = host.results(&[&show, &format!("echo x >> {file:?}")], &[], &[]);
    assert!(results[0] == "rows\n" && results[1].contains("`[sandbox] write`"), "{results:?}");
}

fn a_failure_that_is_not_the_sandboxs_gets_no_false_hint(host: &Host) {
    host.job.write("plain", "");
    let commands =
        ["/bin/sh -c absent", "/bin/sh -c ./plain", "echo 'GET / 404 Not Found'; false", "echo '/ not found'; false"];
    for result in host.results(&commands, &EDIT, &[]) {
        assert!(!result.contains("[sandbox]"), "{result}");
    }
    let result = host.results(&["/etc/passwd"], &[], &[]).remove(0);
    assert!(!result.contains("cannot write") && !result.contains("read-only"), "{result}");
}

fn a_secret_above_the_workspace_is_named_without_a_remedy_that_would_be_rejected(host: &Host) {
    host.job.write(".env", PRIVATE).write("app/file", "");
    let model = Model::script([Reply::bash("cat ../.env; echo '../.env: not found'; false"), Reply::done()]);
    let result = Run::of(host.agent(&model, &EDIT).current_dir(host.job.path("app"))).results().remove(0);
    assert!(result.contains("hidden outside the workspace") && !result.contains("expose"), "{result}");
    assert_eq!(result.contains("reads as empty"), host.kind.has_mounts());
}

fn doctor_says_what_is_enforced_and_lacking_and_changes_nothing(host: &Host) {
    let job = &host.job;
    job.write(".env", PRIVATE);
    let before = host.state();
    let doctor = |args: &[&str]| Run::of(host.kind.impose(job.command(args).env("PGHOST", "db")));
    let run = doctor(&["doctor"]);
    assert!(run.code == 0 && run.stdout.starts_with("sandbox: works ("), "{run:?}");
    assert!(
        ["\".env\"", "PGHOST", "\"scratch\"", "[sandbox] hosts"].iter().all(|text| run.stdout.contains(text)),
        "{run:?}"
    );
    assert_eq!(run.stdout.contains("without user namespaces"), !host.kind.has_mounts());
    let facts: serde_json::Value =
        serde_json::from_str(&doctor(&["doctor", "--json", "--policy", "edit"]).stdout).unwrap();
    assert_eq!(
        (&facts["workspace"], facts["enforced_by"][0] == "user-namespace"),
        (&"write".into(), host.kind.has_mounts())
    );
    assert_eq!((host.state(), job.sh("ls -A ../tmp ../home")), (before, "../home:\n.gitconfig\n\n../tmp:\n".into()));
}

on_each_host! {
    all_that_commands_write_in_a_scratch_workspace_is_undone,
    a_scratch_workspace_keeps_what_tools_write_and_what_the_user_saves,
    an_exposed_file_is_read_by_commands_and_its_values_stay_masked,
    withheld_variables_are_named_once_and_the_remedy_works,
    the_hint_for_a_closed_folder_names_a_remedy_that_works,
    a_failure_that_is_not_the_sandboxs_gets_no_false_hint,
    a_secret_above_the_workspace_is_named_without_a_remedy_that_would_be_rejected,
    doctor_says_what_is_enforced_and_lacking_and_changes_nothing,
}
