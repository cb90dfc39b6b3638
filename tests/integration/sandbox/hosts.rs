//! Imitates the hosts that CI uses, as `scripts/as_host.py` does, and plays commands on them.
#![allow(unsafe_code)]

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use libc::c_long;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::support::{CONFIG, EDIT, Job, Model, Reply, Run, wait_until};

/// Plain words, so that no redaction can pass a test for the sandbox.
pub const PRIVATE: &str = "plum orchard";
/// Makes a command wait, once `began` is there, until the test has written `../signals/go`.
pub const PAUSE: &str = "touch $SIGNALS/began; until [ -e $SIGNALS/go ]; do sleep 0.01; done";
/// Is set for a test that runs itself again inside the sandbox.
const INSIDE: &str = "INSIDE_THE_SANDBOX";

const MOUNT_CALLS: [c_long; 4] = [libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_mount_setattr];
const PRIVILEGED_CALLS: [c_long; 4] = [libc::SYS_unshare, libc::SYS_setns, libc::SYS_pidfd_getfd, libc::SYS_kcmp];
const LANDLOCK_CALLS: [c_long; 3] =
    [libc::SYS_landlock_create_ruleset, libc::SYS_landlock_add_rule, libc::SYS_landlock_restrict_self];
const DOCKER_CAPABILITIES: [u32; 14] = [0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31];

/// Makes each function a test on each kind of host. Those with namespaces fail where there are none.
macro_rules! on_each_host {
    ($($(#[$attribute:meta])* $name:ident,)*) => {$(
        mod $name {
            use crate::sandbox::hosts::{Host, Kind};

            fn test(kind: Kind, name: &str) {
                super::$name(&Host::new(kind, format!("{}::{name}", module_path!().split_once("::").unwrap().1)));
            }
            #[test] $(#[$attribute])* fn docker() { test(Kind::Docker, "docker") }
            #[test] $(#[$attribute])* fn ubuntu() { test(Kind::Ubuntu, "ubuntu") }
            #[test] $(#[$attribute])* fn old_kernel() { test(Kind::OldKernel, "old_kernel") }
            #[test] #[ignore = "needs user namespaces"] fn namespaces() { test(Kind::Namespaces, "namespaces") }
            #[test] #[ignore = "needs user namespaces"] fn no_landlock() { test(Kind::NoLandlock, "no_landlock") }
        }
    )*};
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// A default Docker job: root's fourteen capabilities, no namespaces and no `pidfd_getfd`.
    Docker,
    /// GitHub's Ubuntu: a user namespace is granted, and nothing can be mounted in it.
    Ubuntu,
    /// A Docker job on Linux 5.13, with the first version of Landlock.
    OldKernel,
    Namespaces,
    NoLandlock,
    Neither,
}

impl Kind {
    pub fn has_mounts(self) -> bool {
        matches!(self, Self::Namespaces | Self::NoLandlock)
    }

    pub fn impose(self, command: &mut Command) -> &mut Command {
        if matches!(self, Self::Docker | Self::OldKernel | Self::Neither) {
            let lacking = (0..41).filter(|number| !DOCKER_CAPABILITIES.contains(number));
            let lacking: Vec<_> = lacking.map(|number| CapabilitySet::from_bits_retain(1 << number)).collect();
            // SAFETY: makes system calls only. An ordinary user has nothing to lose.
            unsafe {
                command.pre_exec(move || {
                    lacking.iter().for_each(|capability| _ = remove_capability_from_bounding_set(*capability));
                    Ok(())
                })
            };
            refusing(command, &[MOUNT_CALLS, PRIVILEGED_CALLS].concat(), libc::EPERM);
        }
        match self {
            Self::Ubuntu => refusing(command, &MOUNT_CALLS, libc::EACCES),
            Self::NoLandlock | Self::Neither => refusing(command, &LANDLOCK_CALLS, libc::ENOSYS),
            Self::OldKernel => command.env("COUNTERFOIL_LANDLOCK_ABI", "1"),
            Self::Docker | Self::Namespaces => command,
        }
    }
}

pub fn refusing<'a>(command: &'a mut Command, calls: &[c_long], error: i32) -> &'a mut Command {
    let step = |code: u32, jf: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let refuse = |call: &c_long| {
        [
            step(libc::BPF_JMP | libc::BPF_JEQ, 1, *call as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | error as u32),
        ]
    };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    filter.extend(calls.iter().flat_map(refuse).chain([step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW)]));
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

/// A job whose workspace is a repository with one commit, of `file`.
pub struct Host {
    pub job: Job,
    pub kind: Kind,
    /// The test's full name.
    pub test: String,
}

pub struct Paused {
    pub runner: Child,
    _model: Model,
}

impl Host {
    pub fn new(kind: Kind, test: String) -> Host {
        let job = Job::new();
        if Host::inside().is_none() {
            job.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n").write("file", "one\n");
            job.sh("git init -q -b main . && git add . && git commit -qm first");
        }
        Host { job, kind, test }
    }

    pub fn agent(&self, model: &Model, args: &[&str]) -> Command {
        let mut agent = self.job.agent(model, args);
        self.kind.impose(&mut agent);
        agent
    }

    /// Also checks that the host was the one meant, and that nothing private came out.
    pub fn play(&self, calls: impl IntoIterator<Item = Reply>, args: &[&str], variables: &[(&str, String)]) -> Run {
        let model = Model::script(calls.into_iter().chain([Reply::done()]));
        let run = Run::of(self.agent(&model, args).envs(variables.iter().cloned()));
        assert!(!run.stdout.contains(PRIVATE) && !format!("{:?}", model.requests()).contains(PRIVATE), "{run:?}");
        assert!(!run.stdout.contains("[redacted:denied_line"), "{run:?}");
        let is_on = !run.stdout.contains(r#""enabled":false"#);
        assert_eq!(run.stdout.contains("mount-namespace"), is_on && self.kind.has_mounts(), "{run:?}");
        run
    }

    pub fn results(&self, commands: &[&str], args: &[&str], variables: &[(&str, String)]) -> Vec<String> {
        let run = self.play(commands.iter().copied().map(Reply::bash), args, variables);
        run.ended("completed", 0);
        run.results()
    }

    /// Runs a script under `edit`, which must reach its end.
    #[track_caller]
    pub fn works(&self, script: &str, variables: &[(&str, String)]) -> String {
        let result = self.results(&[&format!("set -e; {script}\necho finished")], &EDIT, variables).remove(0);
        assert!(result.contains("finished\n"), "{result}");
        result
    }

    #[track_caller]
    pub fn all_fail(&self, commands: &[&str], args: &[&str]) {
        for (command, result) in commands.iter().zip(self.results(commands, args, &[])) {
            assert!(result.contains("[exit code "), "{command}: {result}");
        }
    }

    /// Starts a run, and returns once its one command, which holds `PAUSE`, has come that far.
    pub fn paused(&self, command: &str, args: &[&str]) -> Paused {
        let model = Model::script([Reply::bash(command), Reply::done()]);
        let signals = self.job.root.join("signals");
        self.job.sh("rm -rf ../signals; mkdir ../signals");
        self.job
            .write(CONFIG, format!("[sandbox]\nwrite = [{signals:?}]\nenv = ['SIGNALS']\n{}", self.earlier_settings()));
        let mut agent = self.agent(&model, args);
        let runner = agent
            .env("SIGNALS", &signals)
            .process_group(0)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_until(|| signals.join("began").exists());
        Paused { runner, _model: model }
    }

    fn earlier_settings(&self) -> String {
        let allowed = "[[permissions.rules]]\ntool = 'bash'\ndecision = 'allow'\n";
        let earlier = std::fs::read_to_string(self.job.path(CONFIG)).unwrap_or_default();
        earlier.lines().filter(|line| line.starts_with("workspace")).map(|line| format!("{line}\n")).collect::<String>()
            + allowed
    }

    pub fn go_on(&self, Paused { runner, _model }: Paused) -> Run {
        self.job.write("../signals/go", "");
        runner.wait_with_output().unwrap().into()
    }

    /// What `again_inside` passed, in the copy of the test that runs in the sandbox.
    pub fn inside() -> Option<String> {
        std::env::var(INSIDE).ok()
    }

    /// For calls that bash cannot make, runs this very test again as a command. `settings` go into `[sandbox]`.
    #[track_caller]
    pub fn again_inside(&self, argument: &str, settings: &str, args: &[&str]) {
        let program = std::env::current_exe().unwrap();
        let allowed = "[[permissions.rules]]\ntool = 'bash'\ndecision = 'allow'";
        self.job.write(CONFIG, format!("[sandbox]\nread = [{program:?}]\n{settings}\n{allowed}"));
        let command = format!("{}; exit", self.command_for_again(argument));
        let result = self.results(&[&command], args, &[]).remove(0);
        assert!(result.contains("ok. 1 passed"), "{result}");
    }

    pub fn command_for_again(&self, argument: &str) -> String {
        let program = std::env::current_exe().unwrap();
        format!("{INSIDE}='{argument}' LAUNCHER=$PPID {program:?} --exact {} --include-ignored", self.test)
    }

    pub fn mode(&self, name: &str) -> u32 {
        std::fs::metadata(self.job.path(name)).unwrap().permissions().mode()
    }

    /// The checkout's files, refs, index and settings, and what lies beside the checkout.
    pub fn state(&self) -> String {
        self.job.sh(
            "find . -path ./.git -prune -o -printf '%p %y %m\\n' -type f -exec cksum {} + | sort; ls -A .. .git/hooks | grep -v signals
            stat -c %F .git; cat .git/config .git/HEAD; git for-each-ref; git stash list; git ls-files -sv; git fsck --no-dangling",
        )
    }

    /// The files that a run has kept because they had to give way.
    pub fn kept(&self, text: &str) -> usize {
        self.job.files_holding(text).iter().filter(|path| path.to_string_lossy().contains("/displaced/")).count()
    }
}
