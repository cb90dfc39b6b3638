//! Commands on awkward hosts and in long runs: inherited signal state, low limits, and folders that come and go.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::sandbox::{refusing, without_namespaces};
use crate::support::{CONFIG, EDIT, HOOKS, Job, Model, Reply, Run, wait_until};

/// The agent, started by a shell that has run `setup`.
fn after(setup: &str, job: &Job, model: &Model, args: &[&str]) -> Command {
    let (agent, mut shell) = (job.agent(model, args), job.program("bash"));
    shell.args(["-c", &format!("{setup}; exec \"$@\""), "-"]).arg(agent.get_program()).args(agent.get_args());
    shell
}

#[test]
#[allow(unsafe_code)]
fn a_parent_that_ignores_or_blocks_signals_changes_nothing() {
    let job = Job::new();
    job.write("tracked.key", "shared").sh("git init -q . && git add . && git commit -qm first");
    let model = Model::script(["cat tracked.key", "touch began; sleep 60"].map(Reply::bash));
    let mut agent = job.agent(&model, &EDIT);
    // SAFETY: makes system calls only, with plain data that outlives them.
    unsafe {
        agent.pre_exec(|| {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            libc::signal(libc::SIGTERM, libc::SIG_IGN);
            Ok(())
        })
    };
    let runner = agent.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| job.path("began").exists());
    kill_process(Pid::from_child(&runner), Signal::TERM).unwrap();
    let run = Run::from(runner.wait_with_output().unwrap());
    run.ended("cancelled", 143);
    // Only git's answer shows that this file is no secret.
    assert_eq!(run.results()[0], "shared");
}

#[test]
fn no_descriptor_limit_opens_a_secret_or_closes_a_granted_file() {
    let job = Job::new();
    job.write("a/b/.env", "plum orchard").write("file", "readable");
    let mut worked = false;
    for limit in (10..40).step_by(2) {
        let model = Model::script([Reply::bash("cat file; rev a/b/.env"), Reply::done()]);
        let run = Run::of(&mut after(&format!("ulimit -n {limit}"), &job, &model, &EDIT));
        worked = run.results().iter().any(|result| result.starts_with("readable") && result.contains("denied"));
        assert!(worked || format!("{run:?}").contains("Too many open files"), "{limit}: {run:?}");
    }
    assert!(worked);
}

#[test]
fn a_granted_folder_that_is_made_again_is_granted_unless_a_link_leads_there() {
    for has_openat2 in [true, false] {
        let job = Job::new();
        job.write("../way/build/old", "").write("../home/build/kept", "");
        job.write(CONFIG, format!("[sandbox]\nwrite = [{:?}]", job.root.join("way/build")));
        let root = job.root.clone();
        let model = Model::with(move |turn, _| {
            match turn {
                0 => {}
                1 => fs::remove_dir_all(root.join("way/build")).and(fs::create_dir(root.join("way/build"))).unwrap(),
                2 => fs::remove_dir_all(root.join("way")).and(symlink("home", root.join("way"))).unwrap(),
                _ => return Reply::done(),
            }
            Reply::bash("echo made > ../way/build/new && cat ../way/build/new")
        });
        let mut agent = job.agent(&model, &EDIT);
        if !has_openat2 {
            refusing(&mut agent, libc::SYS_openat2, libc::ENOSYS);
        }
        let results = Run::of(&mut agent).results();
        assert_eq!(results[..2], ["made\n", "made\n"]);
        assert!(results[2].contains("Permission denied") && !job.path("../home/build/new").exists(), "{results:?}");
    }
}

#[test]
fn a_workspace_that_was_removed_is_named() {
    let job = Job::new();
    let workspace = job.workspace.clone();
    let model = Model::with(move |_, _| fs::remove_dir(&workspace).map_or(Reply::done(), |()| Reply::bash("true")));
    let run = job.run(&model, &[]);
    assert!(run.stdout.contains("workspace no longer exists"), "{run:?}");
}

/// A process's threads, and its children, living or not.
fn holdings(pid: u32) -> [usize; 2] {
    let others = fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("status")).ok());
    let children = others.filter(|other| String::from_utf8_lossy(other).contains(&format!("\nPPid:\t{pid}\n")));
    [fs::read_dir(format!("/proc/{pid}/task")).unwrap().count(), children.count()]
}

#[test]
fn many_commands_and_hooks_that_cannot_start_leave_nothing_behind() {
    const COMMANDS: usize = 80;
    for namespaces in [true, false] {
        let job = Job::new();
        let hook = json!({"type": "command", "command": "./missing-hook", "args": []});
        job.write(HOOKS, json!({"hooks": {"PostToolUse": [{"hooks": [hook]}]}}).to_string());
        let (pid, held) = (Arc::new(OnceLock::new()), Arc::new(Mutex::new([0; 2])));
        let (runner_pid, at_end) = (pid.clone(), held.clone());
        let model = Model::with(move |turn, _| {
            if turn < COMMANDS {
                return Reply::bash(&format!("sleep 300 & wc -l < /proc/mounts # {turn}"));
            }
            *at_end.lock().unwrap() = holdings(*runner_pid.wait());
            Reply::done()
        });
        // One descriptor lost with each command would pass this limit.
        let mut agent = after("ulimit -n 64", &job, &model, &["--max-iterations", "100"]);
        if !namespaces {
            without_namespaces(&mut agent);
        }
        let runner = agent.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        pid.set(runner.id()).unwrap();
        let run = Run::from(runner.wait_with_output().unwrap());
        run.says("No such file").ended("completed", 0);
        let mounts = run.results();
        assert!(mounts[0].starts_with(|first: char| first.is_ascii_digit()), "{}", mounts[0]);
        assert_eq!(mounts[COMMANDS - 1].lines().next(), mounts[0].lines().next());
        let [threads, children] = *held.lock().unwrap();
        assert!(threads < 20 && children < 10, "{threads} {children}");
    }
}
