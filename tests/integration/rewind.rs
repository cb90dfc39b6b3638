//! `counterfoil rewind` restores files and conversation, and spares later work.

use serde_json::Value;

use crate::support::{Job, Model, Reply, Run};

fn work(job: &Job, script: &str, more: &[&str]) {
    job.write("work.sh", script);
    let run = job.play([Reply::bash("bash -e work.sh")], &[&["--policy", "edit"], more].concat());
    assert_eq!(run.code, 0, "{run:?}");
    assert_eq!(run.payloads("ToolResult")[0]["exit_code"], 0, "{run:?}");
}

#[track_caller]
fn rewind(job: &Job, args: &[&str]) -> Value {
    let run = job.cli(&[&["rewind", "--json"], args].concat());
    assert_eq!(run.code, 0, "{run:?}");
    serde_json::from_str(&run.stdout).unwrap()
}

#[track_caller]
fn refused(job: &Job, args: &[&str]) -> Run {
    let run = job.cli(&[&["rewind"], args].concat());
    assert_eq!(run.code, 1, "{run:?}");
    run
}

#[test]
fn every_kind_of_change_is_taken_back_and_sealed() {
    let job = Job::new();
    job.sh("for f in text gone tool to-link to-folder; do echo $f > $f; done; chmod 600 text; ln -s text link
        mkdir folder; echo x > folder/file; git init -q; git add .; git commit -qm one; cp -a . ../before");
    let script = r"echo more >> text; chmod +x tool; rm -r gone to-link to-folder link folder; ln -s text to-link
        ln -s /tmp link; ln -s to-folder folder; mkdir -p to-folder/empty new/deep; echo y > to-folder/file
        printf '\0' > new/deep/$'odd\n\377'";
    work(&job, script, &[]);
    let prompts = rewind(&job, &[]);
    assert_eq!(prompts[0]["text"], "Do the task.");
    refused(&job, &["--to", "2"]).says("no prompt 2");

    let done = rewind(&job, &["--to", "1"]);
    job.sh("diff -r --no-dereference -x .git -x work.sh . ../before; test ! -x tool; ls -l text | grep ^-rw-------");
    let (dir, session) = (done["dir"].as_str().unwrap(), done["session"].as_str().unwrap());
    assert_eq!(job.cli(&["verify", &format!("{dir}/bundle")]).code, 0);
    let (before, after) =
        (job.read(&format!("{dir}/../{session}/journal.jsonl")), job.read(&format!("{dir}/journal.jsonl")));
    assert!(after.strip_prefix(&before).unwrap().contains("Rewound"));
    assert_eq!(rewind(&job, &[])[0]["dropped"], true);
    assert_eq!(rewind(&job, &["--to", "1"])["files"], 0);

    job.sh("mkdir ../other");
    Run::of(job.command(&["rewind", session, "--to", "1"]).current_dir(job.path("../other"))).says("another folder");
}

#[test]
fn later_work_is_named_and_saved_and_no_link_is_followed() {
    let job = Job::new();
    job.sh("echo old > one; echo old > two; mkdir sub ../outside; echo old > sub/file; echo theirs > ../outside/file");
    work(&job, "echo new | tee one two sub/file", &[]);
    job.sh("echo precious > one; rm -r sub; ln -s ../outside sub");
    refused(&job, &["--to", "1"]).says("\"one\"").says("\"sub\"").says("--force");
    assert_eq!(job.sh("cat one two").trim(), "precious\nnew");
    rewind(&job, &["--to", "1", "--force"]);
    assert_eq!(job.sh("cat one two sub/file ../outside/file").trim(), "old\nold\nold\ntheirs");
    assert_eq!(job.files_holding("precious").len(), 1);
}

#[test]
fn a_version_with_a_secret_is_not_kept_and_a_missing_one_stops_everything() {
    let (job, secret) = (Job::new(), "correct-horse-battery-91");
    job.write("a", "old").write("settings", secret);
    let model = Model::script([Reply::bash("echo new | tee a settings"), Reply::done()]);
    Run::of(job.agent(&model, &["--policy", "edit"]).env("DEPLOY_TOKEN", secret)).ended("blocked", 3);
    assert!(job.files_holding(secret).is_empty());
    refused(&job, &["--to", "1", "--force"]).says("settings");
    assert_eq!(rewind(&job, &["--to", "1", "--conversation"])["files"], 0);
    assert_eq!(job.read("a"), "new\n");
}

#[test]
fn only_the_chain_counts_and_a_resume_goes_on_from_the_rewind() {
    let job = Job::new();
    work(&job, "echo 1 > file", &[]);
    let first = rewind(&job, &["--to", "1", "--conversation"])["run"].as_str().unwrap().to_owned();
    work(&job, "echo sibling > other", &["--resume", &first]);
    work(&job, "echo 2 >> file", &["--resume", &first]);
    job.sh("echo mine >> file");
    work(&job, "echo 3 >> file", &["--resume", "last"]);
    refused(&job, &["--to", "2"]).says("later work");

    rewind(&job, &["--to", "3"]);
    assert_eq!(job.read("file"), "1\n2\nmine\n");
    let model = Model::script([Reply::done()]);
    assert_eq!(job.run(&model, &["--resume", "last"]).code, 0);
    assert_eq!(model.requests()[0].messages().iter().filter(|message| message["role"] == "user").count(), 2);

    refused(&job, &["--to", "1", "--files"]).says("later work");
    rewind(&job, &["--to", "1", "--files", "--force"]);
    job.sh("test ! -e file; test -e other");
    rewind(&job, &["--to", "2", "--files"]);
    assert_eq!(job.read("file"), "1\n");
}

#[test]
fn a_private_file_comes_back_private() {
    let job = Job::new();
    job.sh("echo old | tee gone remade; chmod 600 gone remade");
    work(&job, "rm gone remade; echo new > remade", &[]);
    rewind(&job, &["--to", "1"]);
    assert_eq!(job.sh("ls -l gone remade | cut -c1-10").trim(), "-rw-------\n-rw-------");
}

#[test]
fn a_moved_ignored_file_needs_force() {
    for script in ["mv ign kept", "cp ign kept; rm ign", "mv out/file kept"] {
        let job = Job::new();
        job.sh(
            "git init -q; printf 'ign\nout\n' > .gitignore; mkdir out; echo precious | tee ign out/file; sleep 0.05",
        );
        work(&job, script, &[]);
        refused(&job, &["--to", "1"]).says("ignored path").says("\"kept\"").says("--force");
        assert_eq!(job.read("kept"), "precious\n");
        let done = rewind(&job, &["--to", "1", "--force"]);
        job.sh(&format!("test ! -e kept && grep -r precious '{}/snapshots'", done["dir"].as_str().unwrap()));
    }
}

#[test]
fn snapshots_hold_only_earlier_versions_for_their_owner_until_the_session_is_forgotten() {
    let job = Job::new();
    job.sh("printf 'far above\n1\n2\n3\n4\n' > notes; echo untracked value > .env");
    work(&job, "echo 5 >> notes; echo fresh value | tr a-z A-Z > new.key", &["--export", "../out", "--details"]);
    let copies = |text| -> Vec<_> {
        job.files_holding(text).into_iter().filter(|path| path.parent() != job.path("notes").parent()).collect()
    };
    let [kept] = &copies("far above")[..] else { panic!("{:?}", copies("far above")) };
    let folder = kept.parent().unwrap();
    assert!(folder.ends_with("snapshots") && copies("untracked value").is_empty());
    assert!(copies("FRESH VALUE").iter().all(|path| path.ends_with("changes.patch")));
    let modes = job.sh(&format!("cd '{}'; ls -ld .. . * | cut -c1-10", folder.display()));
    assert_eq!(modes.trim(), "drwx------\ndrwx------\n-rw-------\n-rw-------\n-rw-------");

    let session = folder.parent().unwrap().file_name().unwrap().to_str().unwrap();
    assert_eq!(job.cli(&["sessions", "forget", session, "--yes"]).code, 0);
    assert!(copies("far above").is_empty());
}
