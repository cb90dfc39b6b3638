//! What commands can and cannot do. Every target is a file, listener or process that the test made.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports, reason = "some tests need Linux"))]

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use crate::support::{CONFIG, EDIT, Job, Model, Reply, Run, wait_until};

/// Leaves a background job and a daemon, whose ids are in `pids` once that file exists.
const LINGER: &str = "sleep 300 & echo $! > new; (setsid bash -c 'echo $$ >> new; mv new pids; exec sleep 300' &)
    until [ -e pids ]; do sleep 0.01; done";

/// Without namespaces, so that process ids mean the same to the test and the command.
fn results(job: &Job, commands: &[&str], args: &[&str]) -> Vec<String> {
    let model = Model::script(commands.iter().copied().map(Reply::bash).chain([Reply::done()]));
    let run = Run::of(without_namespaces(&mut job.agent(&model, args)));
    run.ended("completed", 0);
    assert_eq!(run.results().len(), commands.len());
    run.results()
}

#[track_caller]
fn all_refused(job: &Job, commands: &[&str], args: &[&str]) {
    for (command, result) in commands.iter().zip(results(job, commands, args)) {
        assert!(result.contains("Permission denied") || result.contains("not permitted"), "{command}: {result}");
    }
}

fn lingering(job: &Job) -> usize {
    let pids = job.read("pids");
    assert_eq!(pids.lines().count(), 2);
    pids.lines().filter(|pid| Path::new("/proc").join(pid).exists()).count()
}

#[test]
fn by_default_commands_write_only_their_temporary_folder_which_is_then_removed() {
    let job = Job::new();
    job.write("file", "original");
    let mode = || fs::metadata(job.path("file")).unwrap().permissions().mode();
    let before = mode();
    all_refused(&job, &["echo x > file", "rm -f file", "chmod 777 file", "touch file", "touch $TMPDIR/../x"], &[]);
    assert_eq!((job.read("file").as_str(), mode()), ("original", before));

    let seen = results(&job, &["mkdir $TMPDIR/d; cp file $TMPDIR/d", "cat $TMPDIR/d/file; chmod 0 $TMPDIR/d"], &[]);
    assert!(seen[1].contains("original"), "{seen:?}");
    assert_eq!(fs::read_dir(job.path("../tmp")).unwrap().count(), 0);
}

#[test]
fn edit_opens_the_workspace_and_nothing_around_it() {
    let job = Job::new();
    job.write("../home/notes", "private");
    results(&job, &["echo made > new"], &EDIT);
    assert_eq!(job.read("new"), "made\n");
    all_refused(&job, &["cat ~/notes", "echo x > ~/notes", "chmod 777 ~/notes", "ln -s .. up; touch up/x"], &EDIT);
}

#[test]
fn state_and_export_stay_hidden_inside_granted_folders() {
    let job = Job::new();
    job.write("../home/notes", "granted");
    job.write(CONFIG, format!("[sandbox]\nread = [{:?}]", job.root));
    assert!(results(&job, &["cat ~/notes"], &["--export", "../first"])[0].contains("granted"));
    let read_state = "find ~/.local/share/counterfoil -type f -exec cat {} +";
    all_refused(&job, &[read_state, "touch ../out/x"], &["--policy", "edit", "--export", "../out"]);
}

#[test]
fn the_network_is_closed_until_the_operator_opens_it() {
    let job = Job::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let connect = format!("echo x > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    all_refused(&job, &[&connect], &EDIT);
    assert!(listener.accept().is_err());
    job.write(CONFIG, "[sandbox]\nnetwork = true");
    results(&job, &[&connect], &EDIT);
    assert!(listener.accept().is_ok());
}

#[test]
fn commands_see_neither_keys_nor_unlisted_variables() {
    for enabled in [true, false] {
        let job = Job::new();
        job.write(CONFIG, format!("[sandbox]\nenabled = {enabled}\nenv = [\"WANTED\"]"));
        let model = Model::script([Reply::bash("env"), Reply::done()]);
        let variables = [("COUNTERFOIL_API_KEY", "made-up-key-123"), ("GITHUB_OUTPUT", "file"), ("WANTED", "yes")];
        let run = Run::of(job.agent(&model, &EDIT).envs(variables));
        let seen = &run.results()[0];
        assert!(seen.contains("WANTED=yes") && !seen.contains("_API_KEY") && !seen.contains("GITHUB_"), "{seen}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn commands_cannot_signal_or_inspect_the_runner() {
    let runner = "$(cut -d' ' -f4 /proc/$PPID/stat)";
    let attempts = ["$PPID", runner].map(|pid| [format!("kill -TERM {pid}"), format!("cat /proc/{pid}/environ")]);
    all_refused(&Job::new(), &attempts.iter().flatten().map(String::as_str).collect::<Vec<_>>(), &EDIT);
}

#[cfg(target_os = "linux")]
#[test]
fn children_that_linger_are_gone_before_the_next_call() {
    let job = Job::new();
    let seen = results(&job, &[LINGER, "for pid in $(<pids); do [ -e /proc/$pid ] || printf gone,; done"], &EDIT);
    assert!(seen[1].contains("gone,gone,"), "{seen:?}");
    assert_eq!(lingering(&job), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn no_process_outlives_a_runner_that_is_stopped_or_killed() {
    for kill_group in [false, true] {
        let job = Job::new();
        let model = Model::script([Reply::bash(&format!("{LINGER}; yes"))]);
        let mut command = job.agent(&model, &EDIT);
        let runner = without_namespaces(&mut command)
            .process_group(0)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_until(|| job.path("pids").exists());
        assert_eq!(lingering(&job), 2);
        if kill_group {
            kill_process_group(Pid::from_child(&runner), Signal::KILL).unwrap();
            runner.wait_with_output().unwrap();
            wait_until(|| lingering(&job) == 0);
        } else {
            kill_process(Pid::from_child(&runner), Signal::TERM).unwrap();
            Run::from(runner.wait_with_output().unwrap()).ended("cancelled", 143);
            assert_eq!(lingering(&job), 0);
        }
    }
}

#[test]
fn a_shell_that_cannot_start_stops_the_run_before_any_model_call() {
    let (job, model) = (Job::new(), Model::script([Reply::done()]));
    let run = Run::of(job.agent(&model, &[]).env("PATH", job.path("../bin")));
    run.says("bash was not found").ended("error", 1);

    fs::create_dir(job.path("../bin")).unwrap();
    std::os::unix::fs::symlink("/usr/bin/false", job.path("../bin/bash")).unwrap();
    let run = Run::of(job.agent(&model, &[]).env("PATH", job.path("../bin")));
    run.says("bash cannot start: exit code 1").ended("error", 1);
    assert!(model.requests().is_empty());
}

/// Makes Landlock look absent to the program, as on an old kernel.
#[cfg(target_os = "linux")]
fn without_landlock(mut command: Command) -> Run {
    Run::of(refusing(&mut command, libc::SYS_landlock_create_ruleset, libc::ENOSYS))
}

/// Refuses `unshare`, as Docker's default profile does.
pub fn without_namespaces(command: &mut Command) -> &mut Command {
    #[cfg(target_os = "linux")]
    refusing(command, libc::SYS_unshare, libc::EPERM);
    command
}

#[cfg(target_os = "linux")]
#[test]
fn a_host_that_grants_a_namespace_and_refuses_its_mounts_gets_the_sandbox_without() {
    let (job, model) = (Job::new(), Model::script([Reply::bash("touch file"), Reply::done()]));
    let run = Run::of(refusing(&mut job.agent(&model, &[]), libc::SYS_mount, libc::EACCES));
    run.ended("completed", 0);
    assert!(run.results()[0].contains("Permission denied") && !run.stdout.contains("-namespace"), "{run:?}");
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn refusing(command: &mut Command, call: libc::c_long, error: i32) -> &mut Command {
    let step = |code: u32, jf: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | error as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: the closure makes two system calls, and the filter outlives them.
    unsafe {
        command.pre_exec(move || {
            rustix::thread::set_no_new_privs(true)?;
            let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        })
    }
}

#[cfg(target_os = "linux")]
#[test]
fn without_landlock_the_run_stops_unless_the_sandbox_is_off_which_the_report_shows() {
    let (job, model) = (Job::new(), Model::script([Reply::bash("echo made > ../outside"), Reply::done()]));
    let run = without_landlock(job.agent(&model, &EDIT));
    run.says("does not offer Landlock").says("[sandbox] enabled = false").ended("error", 1);
    assert!(model.requests().is_empty());

    job.write(CONFIG, "[sandbox]\nenabled = false");
    without_landlock(job.agent(&model, &["--policy", "edit", "--export", "../out"])).ended("completed", 0);
    assert_eq!(job.read("../outside"), "made\n");
    let report: Value = job.report("../out");
    assert_eq!(report["exceptions"]["sandbox_off"], true, "{report}");
    assert!(job.read("../out/evidence/report.html").contains("The sandbox was off"));
}
