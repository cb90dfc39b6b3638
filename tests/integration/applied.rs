//! `verify --applied` agrees with what real git commits after the same work.

use serde_json::Value;

use crate::support::{Job, Model, Reply, Run, write};

pub const EDIT: [&str; 4] = ["--policy", "edit", "--export", "../out"];
pub const COMMIT: &str = "git add -A; git commit -qm next";
pub const FILES: &str = r"seq 40 > text; for name in gone tool to-link to-folder; do echo x > $name; done
    printf '\0\1' > binary; ln -s text link; mkdir folder; echo x > folder/file; printf 'a\r\nb\r\n' | tee raw > kept.auto
    git add -A; git commit -qm first
    printf '%s\n' '*.bat text eol=crlf' '*.auto text=auto' '*.id ident' '*.wide text working-tree-encoding=UTF-16LE' > .gitattributes
    printf 'a\r\nb\r\n' | tee run.bat gone.bat mode.bat > plain.auto; echo '$Id$' > a.id; printf 'a\0\n\0' > a.wide
    git add -A; git commit -qm second; rm a.id; git checkout -q a.id";
pub const WORK: &str = r#"sed -i.bak 's/^2$/two/' text; rm gone gone.bat to-link to-folder link; chmod +x tool mode.bat run.bat
    ln -s text to-link; ln -s tool link; rm -r folder; echo x > folder; mkdir to-folder; echo x > to-folder/file
    for name in raw run.bat kept.auto plain.auto to-folder/new.bat new.auto; do printf 'c\r\n' >> $name; done
    seq 900 >> binary; : > 'new empty'; echo x > $'odd "\t\n é*'; echo more >> a.id; printf 'b\0\n\0' >> a.wide"#;

/// Has the agent run `work`, from a script that is no part of the repository.
#[track_caller]
pub fn work_in(job: &Job, work: &str) {
    job.write("work.sh", work).sh("echo work.sh >> .git/info/exclude");
    let run = job.play([Reply::bash("bash -e work.sh")], &EDIT);
    run.ended("completed", 0);
    assert_eq!(run.payloads("ToolResult")[0]["exit_code"], 0, "{run:?}");
}

fn after(start: &str, work: &str) -> Job {
    let job = Job::new();
    job.sh(&format!("git init -q; {start}; {COMMIT}"));
    work_in(&job, work);
    job
}

pub fn applied(job: &Job, commit: &str) -> Run {
    job.cli(&["verify", "../out", "--applied", commit])
}

#[track_caller]
fn expect(run: Run, code: i32, words: &str) {
    assert!(run.code == code && format!("{}{}", run.stdout, run.stderr).contains(words), "{run:?}");
}

#[test]
fn every_kind_of_change_gives_the_tree_that_git_commits() {
    for format in ["sha1", "sha256"] {
        let job = Job::new();
        job.sh(&format!("git init -q --object-format={format}; {FILES}"));
        work_in(&job, WORK);
        job.sh(COMMIT);
        expect(applied(&job, "HEAD"), 0, "plus the signed patch; it has no trailer");
        expect(applied(&job, "HEAD~"), 6, " more\n");
        job.sh(&format!("chmod -x tool; echo x > extra; {COMMIT}"));
        expect(applied(&job, "HEAD"), 6, "plus the signed patch in extra, tool\n");
    }
}

#[test]
fn a_checkout_with_autocrlf_and_a_job_s_earlier_edit_are_seen_through() {
    let job = Job::new();
    job.sh(&format!(
        "git init -q; seq 40 | tee a > b; {COMMIT}; git config core.autocrlf true; rm a; git checkout -q a"
    ));
    job.sh("sed -i.bak 's/^1$/the job/' b; rm b.bak");
    work_in(&job, r"printf 'c\r\n' >> a; echo end >> b");
    job.sh(&format!("seq 40 > b; echo end >> b; {COMMIT}"));
    expect(applied(&job, "HEAD"), 0, "The evidence holds");
}

#[test]
fn a_subfolder_s_run_is_checked_from_anywhere_and_an_ignored_file_counts() {
    let job = Job::new();
    job.write("sub/a", "a\n").write(".gitignore", "*.log\n").sh(&format!("git init -q; {COMMIT}"));
    let model = Model::script([Reply::bash("echo b >> a"), write("notes.log", "x\n"), Reply::done()]);
    Run::of(job.agent(&model, &["--policy", "edit", "--export", "../../out"]).current_dir(job.path("sub")))
        .ended("completed", 0);
    job.sh(COMMIT);
    expect(applied(&job, "HEAD"), 6, "in sub/notes.log\n");
    job.sh("git add -f sub/notes.log; git commit -qm more; git worktree add -q ../second");
    let mut from_work_tree = job.command(&["verify", "../../out/evidence", "--applied", "HEAD"]);
    expect(Run::of(from_work_tree.current_dir(job.path("../second/sub"))), 0, "The evidence holds");
}

#[test]
fn trailers_must_name_this_run() {
    let job = after("echo a > a", "echo b >> a");
    let report = job.report("../out");
    let [run, head] = ["session", "head"].map(|key| report[key].as_str().unwrap());
    let with = |body: &str| {
        job.sh(&format!("git commit -qa --allow-empty -m subject -m '{body}'"));
        applied(&job, "HEAD")
    };
    expect(with(&format!("Counterfoil-Run: {run}\nCounterfoil-Journal-Head: {head}")), 0, "its trailers name this run");
    expect(with(&format!("Counterfoil-Run: {run}\n\n  counterfoil-journal-head: 00\n\nmore")), 6, "Head is 00, but");
    expect(with("Counterfoil-Run: other"), 6, "Counterfoil-Run is other, but");
    let json = job.cli(&["verify", "../out", "--applied", "HEAD", "--json"]);
    let json: Value = serde_json::from_str(&json.stdout).unwrap();
    assert!(json["ok"] == false && json["reason"].is_null() && json["head"].is_null(), "{json}");
}

#[test]
fn what_is_missing_is_named() {
    let job = after("echo a > a", "echo b >> a");
    job.sh(&format!("{COMMIT}; git clone -q --depth=1 file://$PWD ../shallow"));
    expect(applied(&job, "nothing"), 1, "names no commit in this clone");
    let from = |folder| Run::of(job.command(&["verify", "../out", "--applied", "HEAD"]).current_dir(job.path(folder)));
    expect(from("../shallow"), 1, "the run started at");
    expect(from("../home"), 1, "in no clone");
    job.sh("mv ../out/changes.patch ../kept");
    expect(applied(&job, "HEAD"), 6, "restore the bundle's changes.patch");
    expect(job.cli(&["verify", "../out", "--applied", "HEAD", "--patch", "../kept"]), 0, "The evidence holds");
    job.sh("(cat ../kept; echo) > ../out/changes.patch");
    expect(applied(&job, "HEAD"), 6, "not checked, since another check failed");
    expect(applied(&after("echo a > a", "true"), "HEAD"), 6, "the run signed no patch");
}

#[test]
fn nothing_of_the_clone_runs_or_changes() {
    let job = after("echo a > a; echo 'b filter=up' > .gitattributes", "echo b >> a");
    job.sh(COMMIT);
    job.sh(
        "printf '#!/bin/sh\ntouch %s/ran\n' $HOME > ../spy; chmod +x ../spy; echo '* filter=up' > .git/info/attributes
        for key in filter.up.clean filter.up.smudge core.fsmonitor diff.external; do
            git config $key $PWD/../spy; git config --global $key $PWD/../spy; done
        cp ../spy .git/hooks/post-index-change; cp -a .git ../before",
    );
    expect(applied(&job, "HEAD"), 0, "The evidence holds");
    job.sh("diff -r .git ../before; test ! -e ~/ran; test -z \"$(ls $TMPDIR | grep counterfoil-git)\"");
    let job = after("echo 'b filter=up' > .gitattributes", "echo b > b");
    expect(applied(&job, "HEAD"), 6, "git stores b through the filter up");
}

#[test]
fn a_submodule_s_move_is_in_the_tree_but_its_files_cannot_be() {
    let start = "git init -q ../lib; (cd ../lib; for n in 1 2; do echo $n > f; git add f; git commit -qm $n; done)
        git -c protocol.file.allow=always submodule -q add ../lib lib";
    let job = after(start, "git -C lib checkout -q HEAD~");
    job.sh(COMMIT);
    expect(applied(&job, "HEAD"), 0, "The evidence holds");
    expect(applied(&job, "HEAD~"), 6, "in lib\n");
    expect(applied(&after(start, "echo x > lib/new"), "HEAD"), 6, "lib/new is in a submodule");
}

#[test]
#[ignore = "needs git-lfs"]
fn a_file_in_lfs_is_expected_as_its_pointer() {
    let start = r"git lfs install --skip-repo; git lfs track '*.big'; printf '\0old' | tee a.big mode.big > gone.big";
    let job = after(start, "echo new | tee new.big >> a.big; rm gone.big; chmod +x mode.big; : > empty.big");
    job.sh(COMMIT);
    expect(applied(&job, "HEAD"), 0, "The evidence holds");
}
