//! Runs the binary on a machine that fails in one way.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use super::archive::Trouble;
use super::{Trial, background};
use crate::sandbox::hosts::Kind;
use crate::support::Job;

/// The binary under test. `CAMPAIGN_BINARY` can name another, such as a release build.
pub static BINARY: LazyLock<String> = LazyLock::new(|| {
    let named = std::env::var("CAMPAIGN_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_counterfoil").to_owned());
    let path = Path::new(&named).canonicalize().unwrap_or_else(|error| panic!("CAMPAIGN_BINARY={named}: {error}"));
    path.display().to_string()
});
pub const DATA: &str = "../home/.local/share/counterfoil";
pub const BUNDLE: &str = "../out";
/// How late something may be on a busy machine before it counts as hung.
const GRACE: Duration = Duration::from_secs(60);
pub const PRIVATE_MOUNTS: [&str; 2] = ["unshare", "-Urm"];
/// A user whom the machine does not know, so that no home can be looked up either.
const UNKNOWN_USER: [&str; 3] = ["unshare", "--map-user=54321", "--map-group=54321"];

/// Covers the job's folder with a copy of it that has `$0` KiB to spare, and copies the result back.
///
/// `mount` must not repeat the old options: they name an ordinary user by an id that means nothing in the namespace.
pub const ON_SMALL_DISK: &str = r#"cd .. && root=$PWD && mount -t tmpfs tmpfs "$root" && cp -a . "$root" || exit 99
mount --options-mode ignore -o "remount,size=$(($(du -sk "$root" | cut -f1) + $0))k" "$root" || exit 99
(cd "$root/workspace" && exec "$@"); code=$?
cp -af "$root/." . && exit $code"#;
const ON_READ_ONLY: &str = r#"mount --bind -o ro "$0" "$0" || exit 99; exec "$@""#;
/// Covers the empty folder `$0` with a disk of `$1`, and copies the result back.
const ON_SMALL_ARCHIVE: &str = r#"here=$PWD; cd "$0" && mount -t tmpfs -o "size=$1" tmpfs "$0" || exit 99
(shift; cd "$here" && exec "$@"); code=$?
cp -af "$0/." . && exit $code"#;
/// Most kinds of host forbid the mounts that a fault needs, so this imposes them once those are made.
const AS_HOST: [&str; 3] = ["python3", "-IS", concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/as_host.py")];

fn works(words: &[&str]) -> bool {
    Job::new().program(words[0]).args(&words[1..]).output().is_ok_and(|it| it.status.success())
}

static HAS_AS_HOST: LazyLock<bool> =
    LazyLock::new(|| cfg!(target_arch = "x86_64") && works(&[&AS_HOST[..], &["docker", "true"]].concat()));

pub static HAS_NAMESPACES: LazyLock<bool> = LazyLock::new(|| {
    works(&[&PRIVATE_MOUNTS[..], &["mount", "-t", "tmpfs", "tmpfs", "."]].concat())
        && works(&[&UNKNOWN_USER[..], &["true"]].concat())
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Sigint,
    Sigterm,
    Sigkill,
    FullDisk,
    FileSizeLimit,
    ReadOnlyData,
    NoHome,
    ClosedStdout,
}

impl Fault {
    /// Those with most moments to strike at come twice.
    #[rustfmt::skip]
    pub const ALL: [Self; 12] = [
        Self::None, Self::Sigint, Self::Sigterm, Self::Sigkill, Self::FullDisk, Self::FileSizeLimit, Self::ReadOnlyData,
        Self::NoHome, Self::ClosedStdout, Self::None, Self::Sigkill, Self::FullDisk,
    ];

    pub fn signal(self) -> Option<Signal> {
        match self {
            Self::Sigint => Some(Signal::INT),
            Self::Sigterm => Some(Signal::TERM),
            Self::Sigkill => Some(Signal::KILL),
            _ => None,
        }
    }

    pub fn stops_writes(self) -> bool {
        matches!(self, Self::FullDisk | Self::FileSizeLimit | Self::ReadOnlyData)
    }
}

#[derive(Default)]
pub struct Outcome {
    pub status: ExitStatus,
    pub hung: bool,
    /// The command lines of processes that outlived the run.
    pub left_behind: Vec<String>,
    pub stderr: String,
}

pub fn run(trial @ Trial { plan, job, server, .. }: &Trial, task: [&str; 2], rng: &mut Rng) -> Outcome {
    let mut command = command(trial, rng);
    let (stdout, writer) = io::pipe().unwrap();
    let mut child = command.args(task).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
    drop(command);
    let wanted = if plan.fault == Fault::ClosedStdout { rng.u64(..4_000) } else { u64::MAX };
    thread::spawn(move || text(stdout.take(wanted)));
    let stderr = child.stderr.take().map(|stderr| thread::spawn(move || text(stderr))).unwrap();

    // Counted from a request, the moment falls inside the run however slow the machine is.
    let (after_request, delay) = (rng.usize(..=plan.steps + 1), Duration::from_micros(1 << rng.u32(8..17)));
    let (mut signal, mut due) = (plan.fault.signal(), None);
    let (mut deadline, mut hung) = (Instant::now() + plan.timeout + GRACE, false);
    let status = loop {
        if let Some(status) = child.try_wait().unwrap() {
            break status;
        }
        if signal.is_some() && due.is_none() && server.requests().len() >= after_request {
            due = Some(Instant::now() + delay.mul_f64(1.0 + rng.f64()));
        }
        if let Some(signal) = signal.take_if(|_| due.is_some_and(|due| Instant::now() >= due)) {
            kill_process(Pid::from_child(&child), signal).unwrap();
            deadline = Instant::now() + GRACE;
        }
        if Instant::now() > deadline {
            hung = true;
            child.kill().unwrap();
        }
        sleep(Duration::from_millis(if signal.is_some() { 2 } else { 10 }));
    };
    // Only a runner that was killed may leave it to its supervisor to end the commands.
    let mut left_behind = naming(&format!("{}{}", job.workspace.display(), background::NAME));
    if left_behind.is_empty() || status.code().is_none() {
        left_behind = survivors(job);
    }
    // A survivor may hold the pipes open.
    let stderr = if left_behind.is_empty() { stderr.join().unwrap() } else { String::new() };
    put_data_in_place(job);
    Outcome { status, hung, left_behind, stderr }
}

fn command(trial @ Trial { plan, job, .. }: &Trial, rng: &mut Rng) -> Command {
    let (kib, data) = (rng.u32(1..160), job.path(DATA).display().to_string());
    let (spare, size_limit) = (kib.to_string(), format!("ulimit -f {}; exec \"$@\"", kib / 6));
    let in_namespace = |script, argument| [&PRIVATE_MOUNTS[..], &["bash", "-c", script, argument]].concat();
    let as_host = |name| [&AS_HOST[..], &[name]].concat();
    let host = match plan.host {
        Kind::Namespaces => vec![],
        Kind::Docker => as_host("docker"),
        Kind::Ubuntu => as_host("ubuntu"),
        Kind::OldKernel => [vec!["env", "COUNTERFOIL_LANDLOCK_ABI=1"], as_host("docker")].concat(),
        Kind::NoLandlock => as_host("no-landlock"),
        Kind::Neither => [as_host("no-landlock"), as_host("docker")].concat(),
    };
    let may_unshare = *HAS_NAMESPACES && (host.is_empty() || *HAS_AS_HOST);
    let small_archive = match plan.archive.map(|terms| terms.trouble).zip(trial.archive.as_ref()) {
        Some((Trouble::Full(kib), archive)) if may_unshare => {
            Some((archive.folder.to_str().unwrap(), format!("{kib}k")))
        }
        _ => None,
    };
    let outer = small_archive
        .iter()
        .flat_map(|(folder, size)| [in_namespace(ON_SMALL_ARCHIVE, *folder), vec![size.as_str()]].concat());
    let launcher = match (plan.fault, may_unshare) {
        (Fault::FullDisk, true) => in_namespace(ON_SMALL_DISK, &spare),
        (Fault::FullDisk | Fault::FileSizeLimit, _) => vec!["bash", "-c", &size_limit, "-"],
        (Fault::ReadOnlyData, true) => {
            fs::create_dir_all(&data).unwrap();
            if rng.bool() {
                assert_eq!(trial.cli(&["key", "generate", "--out", &format!("{data}/keys")]).code, 0);
            }
            in_namespace(ON_READ_ONLY, &data)
        }
        // Permissions would not stop root, but a file in the folder's place does.
        (Fault::ReadOnlyData, false) => {
            job.write(&format!("{DATA}/sessions"), "");
            vec![]
        }
        (Fault::NoHome, true) => [&["env", "-u", "HOME"], &UNKNOWN_USER[..]].concat(),
        // Unset, it would be looked up, and the run would write to the real one.
        (Fault::NoHome, false) => vec!["env", "HOME=nowhere"],
        _ => vec![],
    };
    let mut words: Vec<_> = outer.chain(launcher).collect();
    let unshares = words.contains(&"unshare");
    words.extend(host.into_iter().filter(|_| unshares).chain([BINARY.as_str()]));
    let mut command = job.program(words[0]);
    if !unshares {
        plan.host.impose(&mut command);
    }
    command.args(&words[1..]).args(["--output", "json", "--policy", "edit"]);
    command.args(["--config", "../home/.config/counterfoil/config.toml", "--export"]).arg(job.path(BUNDLE));
    command.args([format!("--budget={}", plan.budget), format!("--timeout={}ms", plan.timeout.as_millis())]);
    command.args(rng.bool().then_some("--details")).envs(&trial.variables);
    command.args(trial.network.iter().flat_map(|network| network.flags()));
    command.args(plan.publishing.filter(|it| it.form == "review").map(|_| "--findings"));
    command
}

fn text(mut source: impl Read) -> String {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn naming(text: &str) -> Vec<String> {
    let lines = fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| fs::read(entry.path().join("cmdline")));
    lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " ")).filter(|line| line.contains(text)).collect()
}

/// Processes that name the job's folder, once they have had time to end.
fn survivors(job: &Job) -> Vec<String> {
    let (started, root) = (Instant::now(), job.root.to_str().unwrap());
    loop {
        let alive = naming(root);
        if alive.is_empty() || started.elapsed() > GRACE {
            return alive;
        }
        sleep(Duration::from_millis(50));
    }
}

/// Without a home, the data folder is a temporary one.
fn put_data_in_place(job: &Job) {
    for entry in fs::read_dir(job.root.join("tmp")).unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("counterfoil-data-") {
            fs::create_dir_all(job.path(DATA)).unwrap();
            fs::rename(entry.path(), job.path(DATA)).unwrap();
        }
    }
}
