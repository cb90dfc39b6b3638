//! `changes.patch` holds what the run changed, and real `git apply` reproduces it.

use serde_json::json;

use crate::support::{Job, Model, Reply, Run, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use std::process::Stdio;

const EDIT: [&str; 4] = ["--policy", "edit", "--export", "../out"];
const FILES: &str = r"seq 40 > text; echo aaaa > same; echo x > gone; echo x > tool; echo x > to-link; echo x > to-folder
    printf 'a\r\nb\r\n' > crlf; printf 'caf\351\nx\ry' > latin; printf '\0\1' > binary; : > empty; ln -s text link
    mkdir folder; echo x > folder/file; echo build/ > .gitignore; mkdir build; echo old > build/old";
const WORK: &str = r#"sed -i.bak 's/^2$/two/; s/^30$/thirty/' text; touch -r same stamp; echo bbbb > same; touch -r stamp same
    rm gone empty to-link to-folder link; chmod +x tool; ln -s text to-link; ln -s same link; rm -r folder; echo x > folder
    mkdir to-folder; echo x > to-folder/file; printf 'c\r\n' >> crlf; printf '\377' >> latin; seq 900 >> binary
    : > 'new empty'; printf '\0' > new.bin; echo x > $'odd "\t\\\n é'; echo new > build/new"#;

/// Runs `work` from a script, and checks that the patch turns a copy of the start into the end.
#[track_caller]
fn reproduce(job: &Job, work: &str) -> Run {
    job.write("work.sh", work).sh("cp -a . ../before");
    let run = job.play([Reply::bash("bash -e work.sh")], &EDIT);
    run.ended("completed", 0);
    assert_eq!(run.payloads("ToolResult")[0]["exit_code"], 0, "{run:?}");
    job.sh("cd ../before; rm -rf .git; git apply ../out/changes.patch");
    let list = "find . -name .git -prune -o -name build -prune -o -type f -perm -100 -print | sort";
    assert_eq!(job.sh(list), job.sh(&format!("cd ../before; {list}")));
    job.sh("diff -r --no-dereference -x .git -x build . ../before");
    assert_eq!(job.cli(&["verify", "../out"]).code, 0);
    run
}

#[test]
fn every_kind_of_change_applies_from_any_start() {
    let commit = "git init -q; sleep 0.05; git add .; git commit -qm one";
    for start in ["true", commit, &format!("{commit}; echo dirty >> text; echo mine > untracked")] {
        let job = Job::new();
        job.sh(&format!("{FILES}; {start}"));
        let changed = &reproduce(&job, WORK).payloads("FilesChanged")[0];
        let binary =
            json!({"path": "binary", "change": "modified", "binary": true, "old_mode": "100644", "new_mode": "100644"});
        assert_eq!((&changed["count"], &changed["files"][0]), (&json!(19), &binary), "{changed}");
        assert!(job.read("../out/evidence/report.html").contains("to-folder/file"));
        job.sh("echo >> ../out/changes.patch");
        assert_ne!(job.cli(&["verify", "../out"]).code, 0);
    }
}

#[test]
fn commits_ignore_rules_and_conversions_do_not_mislead() {
    let job = Job::new();
    job.sh(FILES);
    job.sh("git init -q; echo 'same filter=up' > .gitattributes; echo PASSWORD=lying-about > .env; sleep 0.05
        git -c core.autocrlf=true -c filter.up.clean='tr a-z A-Z' add . ':!.env'; git commit -qm one; echo dirty >> text");
    let work =
        "git checkout -q text; echo more >> same; printf 'c\\r\\n' >> crlf; echo tool > .gitignore; echo y >> tool
        git -c user.name=a -c user.email=a@example.com commit -qam two";
    assert_eq!(reproduce(&job, work).payloads("FilesChanged")[0]["count"], 5);
    assert!(!job.files_holding("lying-about").iter().any(|path| !path.ends_with(".env")));
}

#[test]
fn a_subfolder_s_patch_applies_there_after_a_limit() {
    let job = Job::new();
    job.write("sub/a", "a\n").sh("git init -q; git add .; git commit -qm one");
    let model = Model::script([Reply::bash("echo b >> a; sleep 300")]);
    let args = ["--policy", "edit", "--export", "../../out", "--timeout", "3s"];
    Run::of(job.agent(&model, &args).current_dir(job.path("sub"))).ended("timeout", 4);
    assert_eq!(job.sh("cd sub; git checkout -q a; git apply ../../out/changes.patch; cat a"), "a\nb\n");
}

#[test]
fn a_known_secret_withholds_the_patch() {
    let secret = "k3Jx9-Qw7zP1mN5v";
    for (content, work) in [("\n", "echo x >> file"), ("\n", "rm file"), ("\0", "echo x >> file")] {
        let job = Job::new();
        job.write("file", format!("{secret}{content}"));
        let model = Model::script([Reply::bash(work), Reply::done()]);
        let run = Run::of(job.agent(&model, &EDIT).env("DEPLOY_TOKEN", secret));
        run.ended("blocked", 3);
        assert_eq!(run.payloads("FilesChanged")[0]["withheld"], "secret");
        assert!(!job.path("../out/changes.patch").exists());
        assert!(job.files_holding(secret).iter().all(|path| path.starts_with(&job.workspace)));
    }
}

#[test]
fn classified_content_withholds_the_patch() {
    let job = Job::new();
    job.write("../home/.config/counterfoil/config.toml", "[classification]\nmarkers = [\"top secret\"]\n");
    let run = job.play([Reply::bash("printf 'top %s' secret > note")], &EDIT);
    run.ended("blocked", 3);
    assert_eq!(run.payloads("FilesChanged")[0]["withheld"], "classified");
    assert!(!job.path("../out/changes.patch").exists());
}

#[test]
fn a_long_list_is_cut_and_too_large_a_change_is_an_error() {
    let run = Job::new().play([Reply::bash("seq -f '%0200g' 6000 | xargs touch")], &EDIT);
    run.ended("completed", 0);
    assert_eq!(run.payloads("FilesChanged")[0]["count"], 6000);
    let run = Job::new().play([Reply::bash("dd if=/dev/null of=big bs=1048576 seek=300")], &EDIT);
    assert_eq!(run.ended("error", 1)["code"], "changes");
}

#[test]
fn removing_an_untracked_credentials_file_does_not_publish_it() {
    let job = Job::new();
    job.write("gha-creds-1.json", "lying-about").write(".npmrc", "lying-about").sh("git init -q");
    let run = job.play([Reply::bash("rm gha-creds-1.json .npmrc; echo x > new")], &EDIT);
    run.ended("completed", 0);
    assert_eq!(run.payloads("FilesChanged")[0]["count"], 1);
    assert!(job.files_holding("lying-about").is_empty());
}

#[test]
fn the_patch_survives_a_budget_stop_a_failed_check_and_a_signal() {
    let write = || Reply::bash("echo new > a.txt");
    let over_budget = Model::script([write().usage(4_000, 5_500, 0)]);
    let giving_up = Model::with(move |number, _| if number == 0 { write() } else { Reply::done() });
    let stuck = Model::script([Reply::bash("echo new > a.txt; touch started; sleep 300")]);
    for (model, args, code) in [
        (over_budget, ["--budget", "10000"], 4),
        (giving_up, ["--check", "false"], 5),
        (stuck, ["--timeout", "60s"], 143),
    ] {
        let job = Job::new();
        job.write("a.txt", "old\n").sh("git init -q; git add .; git commit -qm base");
        let mut agent = job.agent(&model, &["--policy", "edit", "--export", "../out"]);
        let mut child = agent.args(args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        if code == 143 {
            wait_until(|| job.path("started").exists());
            kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        }
        assert_eq!(child.wait().unwrap().code(), Some(code));
        assert_eq!(job.sh("git stash -qu; git apply ../out/changes.patch; cat a.txt"), "new\n");
    }
}

#[test]
fn a_new_file_in_a_folder_that_is_no_longer_ignored_is_the_runs_work() {
    let job = Job::new();
    job.write(".gitignore", "gen\n").write("gen/old", "old").sh("git init -q; git add .; git commit -qm base");
    let run = job.play([Reply::bash("sleep 0.02; rm .gitignore; echo new > gen/new")], &["--policy", "edit"]);
    let files = run.payloads("FilesChanged").remove(0)["files"].take();
    assert_eq!(
        files.as_array().unwrap().iter().map(|file| &file["path"]).collect::<Vec<_>>(),
        [".gitignore", "gen/new"]
    );
}

#[test]
fn what_only_the_check_wrote_is_no_part_of_the_patch() {
    let check =
        "mkdir -p cache; date +%N | tee cache/run >stamp; echo x >>lock; rm -f gone; echo tidy >>fix; test -e late";
    let job = Job::new();
    job.sh("echo 1 | tee lock gone >fix; git init -q; git add .; git commit -qm one; cp -a . ../before");
    let turns = [Reply::bash("echo 2 >fix"), Reply::done(), Reply::bash("touch late; echo my-record >stamp")];
    let run = job.play(turns, &[&EDIT[..], &["--check", check]].concat());
    run.ended("completed", 0);
    job.sh("cd ../before; git apply ../out/changes.patch");
    assert_eq!(job.sh("cd ../before; git status --short"), " M fix\n?? late\n?? stamp\n");
    assert_eq!(job.read("../before/fix"), "2\ntidy\ntidy\n", "the agent's files are as the check passed them");
    assert_eq!(run.payloads("FilesLeftOut"), [json!({"count": 3})]);
    assert_eq!(job.cli(&["rewind", "--to", "1"]).code, 0);
    assert_eq!(job.sh("git status --short"), "");
}

#[test]
fn a_check_alone_makes_no_patch_however_it_ends() {
    for (check, timeout, code) in [
        ("touch made", "60s", 0),
        ("date +%N >made; false", "60s", 5),
        ("touch made; sleep 60", "2s", 4),
        ("truncate -s 300M made", "60s", 0),
    ] {
        let (job, model) = (Job::new(), Model::with(|_, _| Reply::done()));
        let run = job.run(&model, &[&EDIT[..], &["--check", check, "--timeout", timeout]].concat());
        assert_eq!((run.code, job.path("made").exists()), (code, true), "{run:?}");
        assert!(run.payloads("FilesChanged").is_empty() && !job.path("../out/changes.patch").exists());
    }
}
