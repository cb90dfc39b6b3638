//! Real commands under the real Seatbelt.
#![allow(unsafe_code)]

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use std::{env, fs, io, ptr};

use crate::sandbox::fixture::{PATIENCE, Scratch, run, run_for, succeeds};
use crate::sandbox::{Confinement, Exit, Sandbox, harden_runner};

/// Prints the ids of a background job, and of a daemon in a session of its own.
const LINGER: &str = r#"sleep 300 & echo $!
    perl -MPOSIX -e 'pipe R, W; if ($p = fork) { close W; <R>; print "$p\n" } else { setsid; exec "sleep", 300 }'"#;

async fn all_refused(sandbox: &Sandbox, commands: &[&str]) {
    for command in commands {
        let (exit, output) = run(sandbox, command).await;
        assert!(exit != Exit::Code(0) && output.contains("not permitted"), "{command}: {exit:?} {output}");
    }
}

#[tokio::test]
async fn commands_read_and_write_only_what_is_granted() {
    let scratch = Scratch::new();
    let sandbox = Sandbox::start(scratch.confinement()).await.unwrap();
    assert_eq!(sandbox.facts().enforced_by, ["seatbelt"]);
    assert_eq!(succeeds(&sandbox, "cp file $TMPDIR; cat <(cat $TMPDIR/file) 2>/dev/null").await, "original");
    all_refused(&sandbox, &["echo x > file", "rm -f file", "chmod 777 file", "ln file $TMPDIR/hard"]).await;
    all_refused(&sandbox, &["cat ~/file", "cat /System/Volumes/Data$HOME/file", "touch $TMPDIR/../new"]).await;
    assert_eq!(run(&sandbox, "echo $0; exit 7").await, (Exit::Code(7), "bash\n".into()));
}

#[tokio::test]
async fn hidden_and_protected_paths_hold_inside_a_writable_workspace() {
    let scratch = Scratch::with(&["workspace/a/key", "workspace/b/policy"]);
    let confinement = Confinement {
        workspace_writable: true,
        hidden: vec!["a/key".into()],
        protected: vec![scratch.path("workspace/b/policy")],
        ..scratch.confinement()
    };
    let sandbox = Sandbox::start(confinement).await.unwrap();
    succeeds(&sandbox, "cat b/policy && echo x > a/new && mv a/new b/new").await;
    all_refused(&sandbox, &["cat a/key", "cat A/KEY", "mv a c", "mv a/key key", "ln a/key key", "cp -c a/key key"])
        .await;
    all_refused(&sandbox, &["echo x > b/policy", "echo x > B/POLICY", "mv b c", "ln b/policy link"]).await;
}

#[tokio::test]
async fn the_network_opens_when_granted_and_the_hosts_unix_sockets_never() {
    let scratch = Scratch::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let _socket = UnixListener::bind(scratch.path("workspace/s")).unwrap();
    let tcp = format!("echo x > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    let unix = "perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0 and connect S, pack_sockaddr_un q(s) or die $!'";
    all_refused(&Sandbox::start(scratch.confinement()).await.unwrap(), &[&tcp, unix]).await;
    let online = Sandbox::start(Confinement { network: true, ..scratch.confinement() }).await.unwrap();
    succeeds(&online, &tcp).await;
    all_refused(&online, &[unix]).await;
}

#[tokio::test]
async fn nothing_outlives_an_exit_or_a_timeout() {
    let scratch = Scratch::new();
    let sandbox = Sandbox::start(scratch.confinement()).await.unwrap();
    for (ending, timeout, expected) in [("exit", PATIENCE, Exit::Code(0)), ("wait", PATIENCE / 12, Exit::TimedOut)] {
        let (exit, pids) = run_for(&sandbox, &format!("{LINGER}; {ending}"), timeout).await;
        assert_eq!((exit, pids.lines().count()), (expected, 2), "{pids}");
        for pid in pids.lines() {
            // SAFETY: takes and returns numbers.
            assert_eq!(unsafe { libc::getsid(pid.parse().unwrap()) }, -1, "{pid} lives");
        }
    }
}

#[tokio::test]
async fn clean_up_spares_other_commands() {
    let scratch = Scratch::new();
    let sandbox = Sandbox::start(scratch.confinement()).await.unwrap();
    let patient = "until [ -e $TMPDIR/go ]; do sleep 0.01; done; echo alive";
    let (output, _) = tokio::join!(succeeds(&sandbox, patient), async {
        succeeds(&sandbox, LINGER).await;
        fs::write(sandbox.temp_dir().join("go"), "").unwrap();
    });
    assert_eq!(output, "alive\n");
}

fn shows_canary(pid: u32) -> bool {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid as i32];
    let mut block = vec![0_u8; 256 * 1024];
    let mut length = block.len();
    // SAFETY: the kernel writes at most `length` bytes.
    unsafe { libc::sysctl(name.as_mut_ptr(), 3, block.as_mut_ptr().cast(), &mut length, ptr::null_mut(), 0) };
    memchr::memmem::find(&block, b"CANARY=made-up").is_some()
}

/// The test starts itself again: as a bystander with a canary in its environment, as a reader, and as a runner.
#[tokio::test]
async fn other_processes_cannot_be_signalled_or_read() {
    const NAME: &str = "other_processes_cannot_be_signalled_or_read";
    match env::var("SEATBELT_TEST_ROLE").as_deref() {
        Ok("bystander") => return drop(io::read_to_string(io::stdin())),
        Ok("runner") => {
            assert!(shows_canary(std::process::id()));
            harden_runner().unwrap();
            return assert!(!shows_canary(std::process::id()) && env::var("CANARY").unwrap() == "made-up");
        }
        Ok(pid) => return assert!(!shows_canary(pid.parse().unwrap())),
        Err(_) => {}
    }
    let (scratch, program) = (Scratch::new(), env::current_exe().unwrap());
    let start = |role| {
        let variables = [("SEATBELT_TEST_ROLE", role), ("CANARY", "made-up")];
        Command::new(&program).arg(NAME).env_clear().envs(variables).stdin(Stdio::piped()).spawn().unwrap()
    };
    assert!(start("runner").wait().unwrap().success());

    let mut bystander = start("bystander");
    let sandbox = Sandbox::start(Confinement { extra_read: vec![program.clone()], ..scratch.confinement() });
    let (sandbox, pid) = (sandbox.await.unwrap(), bystander.id());
    assert!(shows_canary(pid));
    let reader = format!("SEATBELT_TEST_ROLE={pid} '{}' {NAME}", program.display());
    assert!(succeeds(&sandbox, &reader).await.contains("1 passed"));
    all_refused(&sandbox, &[&format!("kill -0 {pid}"), "kill -0 $PPID"]).await;
    succeeds(&sandbox, "sleep 60 & kill $!").await;
    bystander.wait().unwrap();
}
