use super::*;

/// Prints the ids of a background job, and of a daemon in a session of its own.
const LINGER: &str = "sleep 300 & echo $!; (setsid bash -c 'echo $$; echo > $TMPDIR/$0; exec sleep 300' $$ &)
    until [ -e $TMPDIR/$$ ]; do sleep 0.01; done";

fn assert_gone(pids: &str) {
    assert_eq!(pids.lines().count(), 2, "{pids}");
    for pid in pids.lines() {
        assert!(!Path::new(&format!("/proc/{}", pid.parse::<u32>().unwrap())).exists(), "{pid} lives");
    }
}

#[tokio::test]
async fn output_is_merged_and_the_ending_is_told() {
    let scratch = Scratch::new();
    let sandbox = Sandbox::start(scratch.confinement()).await.unwrap();
    assert_eq!(run(&sandbox, "echo a; echo b >&2; cat; echo c; exit 7").await, (Exit::Code(7), "a\nb\nc\n".into()));
    assert_eq!(run(&sandbox, "kill -TERM $$").await.0, Exit::Signal(15));
    assert_eq!(succeeds(&sandbox, "head -c 3000000 /dev/zero").await.len(), 3_000_000);
    assert_eq!(succeeds(&sandbox, "yes | head -1").await, "y\n");
    assert!(matches!(sandbox.run("a\0b", PATIENCE, &mut |_| ()).await, Err(SandboxError::NulByte)));
    let long = format!("wc -c <<'END'\n{}\nEND\nreadlink /proc/self/fd/0; exit 3", "$'\\\"".repeat(100_000));
    assert_eq!(run(&sandbox, &long).await, (Exit::Code(3), "400001\n/dev/null\n".into()));
}

#[tokio::test]
async fn nothing_outlives_an_exit_a_timeout_or_a_cancellation() {
    let scratch = Scratch::new();
    for enabled in [true, false] {
        let sandbox = Sandbox::prepare(Confinement { enabled, ..scratch.confinement() }, Jail::new).unwrap();
        assert_gone(&succeeds(&sandbox, LINGER).await);

        let endless = format!("{{ {LINGER}; }} > $TMPDIR/pids; trap '' TERM; yes");
        let pids = || fs::read_to_string(sandbox.temp_dir().join("pids")).unwrap();
        let flowing = tokio::sync::Notify::new();
        let mut notify = |_: &[u8]| flowing.notify_one();
        tokio::select! {
            exit = sandbox.run(&endless, PATIENCE, &mut notify) => panic!("{exit:?}"),
            () = flowing.notified() => assert_eq!(pids().lines().count(), 2),
        }
        assert_gone(&pids());

        assert_eq!(sandbox.run(&endless, Duration::from_secs(1), &mut |_| ()).await.unwrap(), Exit::TimedOut);
        assert_gone(&pids());
    }
}

#[tokio::test]
async fn clean_up_spares_other_commands() {
    let scratch = Scratch::new();
    let sandbox = Sandbox::prepare(scratch.confinement(), Jail::new).unwrap();
    let patient = "cd $TMPDIR; (until [ -e go ]; do sleep 0.01; done && echo alive &) | cat";
    let (output, ()) = tokio::join!(succeeds(&sandbox, patient), async {
        assert_gone(&succeeds(&sandbox, LINGER).await);
        fs::write(sandbox.temp_dir().join("go"), "").unwrap();
    });
    assert_eq!(output, "alive\n");
}

#[tokio::test]
async fn a_command_reaches_its_own_processes_and_no_others() {
    let scratch = Scratch::new();
    let mut bystander =
        std::os::unix::process::CommandExt::process_group(Command::new("sleep").arg("60"), 0).spawn().unwrap();
    let (other, us) = (bystander.id().to_string(), std::process::id().to_string());
    for sandbox in scratch.on_each_abi(|_| ()) {
        for pid in [&other, &us, "$PPID"] {
            is_refused(&sandbox, &format!("kill -0 {pid}")).await;
            is_refused(&sandbox, &format!("cat /proc/{pid}/environ")).await;
        }
        is_refused(&sandbox, &format!("kill -0 -- -{other}")).await;
        succeeds(&sandbox, "sleep 60 & kill $! && set -m && { sleep 60 & kill -- -$!; } && ulimit -n 100").await;
    }
    bystander.kill().unwrap();
    bystander.wait().unwrap();
}

#[tokio::test]
async fn a_command_inherits_no_privilege_descriptor_or_terminal() {
    let scratch = Scratch::new();
    let _inheritable = rustix::io::dup(fs::File::open(scratch.path("home/file")).unwrap()).unwrap();
    let sandbox = Sandbox::start(scratch.confinement()).await.unwrap();
    let status = succeeds(&sandbox, "cat /proc/self/status").await;
    for line in
        ["CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "SigBlk:\t0000000000000000"]
    {
        assert!(status.contains(line), "{line} in {status}");
    }
    assert_eq!(succeeds(&sandbox, "ls /proc/$$/fd; cut -d' ' -f7 /proc/$$/stat").await, "0\n1\n2\n0\n");
}

#[tokio::test]
async fn commands_that_run_at_once_share_no_loopback() {
    let scratch = Scratch::new();
    let sandbox = Sandbox::start(scratch.confinement()).await.unwrap();
    let meet = |own, other| {
        format!("readlink /proc/self/ns/net; cd $TMPDIR; : >{own}; until [ -e {other} ]; do sleep 0.01; done")
    };
    let (one, other) = (meet("a", "b"), meet("b", "a"));
    let (one, other) = tokio::join!(succeeds(&sandbox, &one), succeeds(&sandbox, &other));
    let later = succeeds(&sandbox, "readlink /proc/self/ns/net").await;
    let host = format!("{}\n", fs::read_link("/proc/self/ns/net").unwrap().display());
    let is_apart = sandbox.facts().enforced_by.contains(&"network-namespace".to_owned());
    assert_eq!([one != other, one != host, other != host], [is_apart; 3]);
    assert!(later == one || later == other);
}
