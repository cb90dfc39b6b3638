//! Each promise of the sandbox, with user namespaces and without. Every target is one that the test made.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::sandbox::without_namespaces;
use crate::support::{CONFIG, EDIT, Job, Model, Reply, Run, wait_until};

/// Plain words, so that no redaction can pass a test for the sandbox.
const PRIVATE: &str = "plum orchard";

struct Host {
    job: Job,
    namespaces: bool,
}

fn on_both_hosts(test: impl Fn(&Host, &Job)) {
    for namespaces in [true, false] {
        let host = Host { job: Job::new(), namespaces };
        host.job.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n").write("file", "one\n");
        host.shell("git init -q . && git add . && git commit -qm first");
        test(&host, &host.job);
    }
}

impl Host {
    fn shell(&self, script: &str) -> String {
        let run = Run::of(self.job.program("bash").args(["-ec", script]));
        assert_eq!(run.code, 0, "{run:?}");
        run.stdout
    }

    fn agent(&self, model: &Model, args: &[&str]) -> Command {
        let mut agent = self.job.agent(model, args);
        if !self.namespaces {
            without_namespaces(&mut agent);
        }
        agent
    }

    fn play(&self, calls: impl Iterator<Item = Reply>, args: &[&str], variables: &[(&str, String)]) -> Run {
        let model = Model::script(calls.chain([Reply::done()]));
        let run = Run::of(self.agent(&model, args).envs(variables.iter().cloned()));
        assert!(!run.stdout.contains(PRIVATE) && !format!("{:?}", model.requests()).contains(PRIVATE), "{run:?}");
        assert!(!run.stdout.contains("[redacted:denied_line"), "{run:?}");
        assert!(self.namespaces || !run.stdout.contains("user-namespace"));
        run
    }

    fn results(&self, commands: &[&str], args: &[&str], variables: &[(&str, String)]) -> Vec<String> {
        let run = self.play(commands.iter().copied().map(Reply::bash), args, variables);
        run.ended("completed", 0);
        run.results()
    }

    /// Runs a script under `edit`, which must reach its end.
    fn works(&self, script: &str, variables: &[(&str, String)]) -> String {
        let result = self.results(&[&format!("set -e; {script}; echo finished")], &EDIT, variables).remove(0);
        assert!(result.contains("finished"), "{result}");
        result
    }

    /// Whether the runner can have namespaces, by the word of `unshare`.
    fn is_apart(&self) -> bool {
        let probe = self.job.program("unshare").args(["-Urmnpf", "--mount-proc", "true"]).output();
        self.namespaces && probe.is_ok_and(|probe| probe.status.success())
    }

    fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.job.path(name)).unwrap().permissions().mode()
    }
}

#[test]
fn a_denied_env_file_reaches_the_model_by_no_tool_even_if_tracked() {
    on_both_hosts(|host, job| {
        job.write(".env", PRIVATE)
            .write("../deny.toml", "[[permissions.rules]]\ntool = 'read'\nmatch = '.env'\ndecision = 'deny'\n");
        for tracked in [false, true] {
            for policy in ["read-only", "edit"] {
                let calls = [
                    Reply::call("read", json!({"path": ".env"})),
                    Reply::call("grep", json!({"pattern": "plum"})),
                    Reply::bash("cat .env; grep -r plum ."),
                    Reply::bash("git status --short && git diff && echo clean"),
                ];
                let run =
                    host.play(calls.into_iter(), &["--policy", policy, "--policy", "../deny.toml", "--no-strict"], &[]);
                run.ended("denied", 0);
                let results = run.results();
                assert!(results[2].contains(".env: Permission denied"), "{tracked} {results:?}");
                assert_eq!(results[3].trim(), "clean");
            }
            host.shell("git add .env; git commit -q --allow-empty -m env");
        }
        assert_eq!(host.shell("git ls-files -v"), "H .env\nH file\n");
    });
}

#[test]
fn hidden_files_stay_unread_and_unharmed_in_a_writable_workspace() {
    on_both_hosts(|host, job| {
        let hidden = [".env", "deploy/site.key", "plain", "data/counterfoil/note", "target/.env"];
        for name in hidden {
            job.write(name, PRIVATE);
        }
        symlink("plain", job.path(".env.local")).unwrap();
        fs::hard_link(job.path(".env"), job.path("twin")).unwrap();
        let modes = hidden.map(|name| host.mode(name));
        let commands = [
            "cat .env twin plain deploy/site.key data/counterfoil/note target/.env",
            "ln -s .env soft; cat soft; ln .env hard; cat hard; chmod 644 .env soft; cat .env",
            "mv .env moved; mv deploy elsewhere; mv data other; echo x > new; mv new .env; echo x > .env; chmod 0 deploy",
            "cat moved hard elsewhere/site.key other/counterfoil/note",
            "git stash -u; git stash -a; git clean -fdx; rm -rf ./* .env*; ls -A",
        ];
        let data = [("XDG_DATA_HOME", job.path("data").display().to_string())];
        let results = host.results(&commands, &["--policy", "edit", "--export", "out"], &data);
        assert_eq!(results[0].matches("Permission denied").count(), 6, "{results:?}");
        assert!(!job.path("file").exists() && !job.path("hard").exists() && job.path("out/evidence").exists());
        assert_eq!(hidden.map(|name| job.read(name)), [PRIVATE; 5]);
        assert_eq!(hidden.map(|name| host.mode(name)), modes);
    });
}

#[test]
fn classified_paths_are_hidden_and_the_policy_in_force_is_put_back() {
    on_both_hosts(|host, job| {
        let policy = "[classification]\npaths = ['plans/**']\n";
        job.write("plans/next.txt", PRIVATE).write("ci/rules.toml", policy);
        host.shell("git add .; git commit -qm plans");
        let commands =
            ["wc -c plans/next.txt", "echo > ci/rules.toml", "echo two > file; git commit -qam two; git status -s"];
        let results = host.results(&commands, &["--policy", "edit", "--policy", "ci/rules.toml"], &[]);
        assert!(results[0].contains("Permission denied") && results[1].contains("undone"), "{results:?}");
        assert_eq!((job.read("ci/rules.toml").as_str(), results[2].trim()), (policy, "[no output]"));
        assert_eq!(host.shell("git show --format= --name-only"), "file\n");
    });
}

#[test]
fn ordinary_work_goes_on_beside_a_secret() {
    on_both_hosts(|host, job| {
        job.write("tests/shared.pem", "a");
        host.shell("git add .");
        job.write(".env", PRIVATE).write("node_modules/tls/test.key", "b").write(".env.example", "c");
        let script = "cat tests/shared.pem node_modules/tls/test.key .env.example; rm -r node_modules; echo two >> file
            ln file linked; mv linked tests; git diff; git add -A; git commit -qm second; git status --short";
        let result = host.works(script, &[]);
        assert!(result.contains("abc") && result.contains("+two") && !result.contains("undone"), "{result}");
        assert_eq!(host.shell("git status --short; git log --format=%s"), "?? .env\nsecond\nfirst\n");
    });
}

#[test]
fn control_files_and_credential_stores_are_out_of_reach_wherever_they_lie() {
    on_both_hosts(|host, job| {
        job.write(CONFIG, format!("[sandbox]\nwrite = [{:?}]", job.root));
        let files =
            ["step/output", "../step/env", "../runner/script", "../workspace.tmp/variable", "../home/.aws/config"];
        for name in files {
            job.write(name, PRIVATE);
        }
        let variables = [
            ("GITHUB_ENV", "step/output"),
            ("FORGEJO_PATH", "../step/env"),
            ("RUNNER_TEMP", "../runner"),
            ("CI_PROJECT_DIR", ""),
        ]
        .map(|(name, path)| (name, job.path(path).display().to_string()));
        let commands = files.map(|name| format!("cat {name}; echo status=ok >> {name}"));
        for result in host.results(&commands.each_ref().map(String::as_str), &EDIT, &variables) {
            assert_eq!(result.matches("Permission denied").count(), 2, "{result}");
        }
        assert_eq!(files.map(|name| job.read(name)), [PRIVATE; 5]);
    });
}

#[test]
fn a_token_in_gits_configuration_is_withheld_and_git_still_works() {
    on_both_hosts(|host, job| {
        host.shell(&format!(
            "git config http.extraheader 'x: {PRIVATE}'; git remote add origin 'https://me:{PRIVATE}@example.com/r'"
        ));
        let before = (job.read(".git/config"), host.shell("ls -A .git"));
        for args in [&[][..], &EDIT] {
            let results = host.results(&["grep -r plum .git; git status --short && git remote -v"], args, &[]);
            assert!(results[0].contains("https://example.com/r"), "{results:?}");
            assert_eq!((job.read(".git/config"), host.shell("ls -A .git")), before);
        }
    });
}

#[test]
fn changes_to_protected_paths_are_undone_and_the_model_is_told() {
    on_both_hosts(|host, job| {
        job.write(".claude/settings.json", "{}").write("../outside/settings.json", "kept");
        let state = || host.shell("ls -A . .claude .git .git/hooks; cat .git/config .claude/*; git log --oneline");
        let before = state();
        let commands = [
            "git config core.pager changed",
            "echo x > .git/hooks/pre-commit; chmod 0 .git/hooks .git",
            "mkdir .counterfoil; echo x > .counterfoil/policy.toml",
            "rm -r .claude; ln -s ../outside .claude",
            "echo ../elsewhere > .git/commondir",
            "mv .git old; echo 'gitdir: old' > .git",
            "mv .git old; git init -q; mv old .git",
        ];
        for (command, result) in commands.iter().zip(host.results(&commands, &EDIT, &[])) {
            assert!(result.contains("protected paths were undone"), "{command}: {result}");
        }
        let slow = Reply::call("bash", json!({"command": "echo x > .claude/new; sleep 60", "timeout": 1}));
        let result = host.play([slow].into_iter(), &EDIT, &[]).results().remove(0);
        assert!(result.contains("undone") && result.contains("timed out"), "{result}");
        assert_eq!((state(), job.read("../outside/settings.json").as_str()), (before, "kept"));
    });
}

#[test]
fn a_stopped_or_killed_runner_leaves_files_as_they_were_and_no_process() {
    for signal in [Signal::TERM, Signal::KILL] {
        on_both_hosts(|host, job| {
            job.write(".env", PRIVATE);
            job.write("site.key", PRIVATE).write(".counterfoil/config.toml", "# kept\n");
            job.write("../deny.toml", "[[permissions.rules]]\ntool = 'read'\nmatch = '*.key'\ndecision = 'deny'\n");
            host.shell("git add site.key; git commit -qm key; git config http.extraheader 'x: y'");
            let before = (host.mode(".env"), job.read(".git/config"));
            let model = Model::script([Reply::bash(
                "mkdir .claude; rm -r .counterfoil; echo x > .git/hooks/pre-commit; git config core.pager x; \
                 touch .git/index.lock; mv .git moved; setsid flock file sh -c 'touch began; sleep 300' & sleep 300",
            )]);
            let mut runner = host.agent(&model, &DENY_ENV).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            wait_until(|| job.path("began").exists());
            kill_process(Pid::from_child(&runner), signal).unwrap();
            runner.wait().unwrap();
            wait_until(|| job.path(".git").exists() && !job.path(".git/config.withheld").exists());
            assert_eq!((host.mode(".env"), job.read(".git/config")), before);
            wait_until(|| File::open(job.path("file")).unwrap().try_lock().is_ok());
            for planted in [".claude", ".git/hooks/pre-commit", ".git/index.lock", "moved"] {
                assert!(!job.path(planted).exists(), "{signal:?} {planted}");
            }
            assert_eq!(job.read(".counterfoil/config.toml"), "# kept\n");
            assert_eq!(host.shell("git ls-files -v"), "H file\nH site.key\n");
        });
    }
}

#[test]
fn the_hosts_listeners_and_processes_are_out_of_reach_and_the_hint_names_the_setting() {
    on_both_hosts(|host, _| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let connect = format!("echo x > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
        let inspect = format!("cat /proc/{}/environ", std::process::id());
        let run = host.play([connect.as_str(), "touch file", &inspect].map(Reply::bash).into_iter(), &[], &[]);
        let results = run.results();
        assert!(listener.accept().is_err() && results[0].contains("`[sandbox] network = true`"), "{results:?}");
        assert!(results[1].contains("--policy edit"), "{results:?}");
        assert!(results[2].contains(if host.is_apart() { "No such file" } else { "Permission denied" }), "{results:?}");
        assert_eq!(run.stdout.contains("network-namespace"), host.is_apart());
    });
}

#[test]
#[ignore = "needs python3"]
fn unix_sockets_stay_closed_with_the_network_open() {
    on_both_hosts(|host, job| {
        job.write(CONFIG, "[sandbox]\nnetwork = true");
        let listener = UnixListener::bind(job.path("docker.sock")).unwrap();
        listener.set_nonblocking(true).unwrap();
        let connect = "/usr/bin/python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"docker.sock\")'";
        assert!(host.results(&[connect], &EDIT, &[])[0].contains("not permitted") && listener.accept().is_err());
    });
}

#[test]
#[ignore = "needs pytest"]
fn pytest_works_and_with_namespaces_can_listen_lock_and_open_terminals() {
    on_both_hosts(|host, job| {
        let apart = "import multiprocessing, os, socket\ndef test_apart():\n    multiprocessing.Lock(); os.openpty()\n    \
            server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname())\n";
        job.write(".env", PRIVATE).write("test_a.py", "def test_a(tmp_path):\n    (tmp_path / 'x').write_text('x')\n");
        job.write("test_b.py", if host.is_apart() { apart } else { "def test_b():\n    assert 1 + 1 == 2\n" });
        assert!(host.works("/usr/bin/python3 -m pytest -q", &[]).contains("2 passed"));
    });
}

#[test]
#[ignore = "needs pytest"]
fn a_port_is_free_for_the_next_command() {
    let serve = "/usr/bin/python3 -c \"import socket; server = socket.socket(); server.bind(('127.0.0.1', 8123)); \
        server.listen(); client = socket.create_connection(('127.0.0.1', 8123)); server.accept()[0].close(); print(1)\"";
    on_both_hosts(|host, _| {
        if host.is_apart() {
            assert_eq!(host.results(&[serve, &format!("{serve} && echo again")], &[], &[]), ["1\n", "1\nagain\n"]);
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn no_descriptor_reaches_a_command_where_close_range_is_refused() {
    let (job, model) = (Job::new(), Model::script([Reply::bash("ls /proc/$$/fd; true"), Reply::done()]));
    let agent = job.agent(&model, &[]);
    let mut leaky = job.program("bash");
    leaky.args(["-c", "exec \"$@\" 7</dev/null", "-"]).arg(agent.get_program()).args(agent.get_args());
    let run = Run::of(crate::sandbox::refusing(&mut leaky, libc::SYS_close_range, libc::EPERM));
    assert_eq!(run.results(), ["0\n1\n2\n"]);
}

#[test]
#[ignore = "needs npm"]
fn npm_test_works() {
    on_both_hosts(|host, job| {
        job.write(".env", PRIVATE).write("package.json", r#"{"scripts": {"test": "node --test"}}"#);
        job.write("a.test.js", "require('node:test')('adds', () => require('node:assert').equal(1 + 1, 2));");
        assert!(host.works("npm test", &[]).contains("pass 1"));
    });
}

#[test]
fn cargo_test_works() {
    on_both_hosts(|host, job| {
        job.write(".env", PRIVATE).write("Cargo.toml", "[package]\nname = \"small\"\nedition = \"2021\"");
        job.write("src/lib.rs", "#[test]\nfn adds() { assert_eq!(1 + 1, 2); }");
        let toolchain =
            ["CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"].map(|name| Some((name, std::env::var(name).ok()?)));
        assert!(host.works("cargo test", &toolchain.into_iter().flatten().collect::<Vec<_>>()).contains("1 passed"));
    });
}

const DENY_ENV: [&str; 5] = ["--policy", "edit", "--policy", "../deny.toml", "--no-strict"];

fn commit_a_denied_env_file(host: &Host) {
    host.job.write("../deny.toml", "[[permissions.rules]]\ntool = 'read'\nmatch = '.env'\ndecision = 'deny'\n");
    host.job.write(".env", PRIVATE);
    host.shell("git add .env; git commit -qm env");
}

#[test]
fn the_users_ignore_list_holds_and_a_repository_cannot_have_a_file_copied() {
    on_both_hosts(|host, job| {
        job.write(".env", PRIVATE).write("notes.mine", "kept").write("../home/global", "*.mine\n");
        job.write("../home/local", format!("# {PRIVATE}\n*.mine\n"));
        for setting in ["--global core.excludesFile '~/global'", "core.excludesFile '~/local'"] {
            host.shell(&format!("git config {setting}"));
            let result = host.works("git clean -fd; cat \"$GIT_CONFIG_VALUE_0\"", &[]);
            assert!(job.path("notes.mine").exists(), "{setting}: {result}");
        }
        host.shell("git config core.excludesFile .env");
        host.works("cat \"$GIT_CONFIG_VALUE_0\"", &[]);
    });
}

#[test]
fn stash_reset_and_a_stale_lock_leave_a_tracked_hidden_file_as_it_was() {
    on_both_hosts(|host, job| {
        commit_a_denied_env_file(host);
        let script = "echo two > file && git stash && git stash pop && git reset --hard && echo finished";
        let results = host.results(&[script, "touch .git/index.lock"], &DENY_ENV, &[]);
        assert!(results[0].contains("finished"), "{results:?}");
        assert_eq!(host.shell("git ls-files -v; git status --short"), "H .env\nH file\n");
        assert!(!job.path(".git/index.lock").exists() && job.read(".env") == PRIVATE);
    });
}

#[test]
fn a_denied_file_that_a_merge_brings_is_hidden_from_later_commands() {
    on_both_hosts(|host, _| {
        host.shell("git checkout -qb other");
        commit_a_denied_env_file(host);
        host.shell("git checkout -q -");
        let results = host.results(&["git merge -q other", "cat .e*"], &DENY_ENV, &[]);
        assert!(results[1].contains(".env: Permission denied"), "{results:?}");
    });
}

#[test]
fn git_reads_an_enclosing_or_linked_repository_but_not_its_token() {
    let enclosed = "mv .git ..; git add file; git commit -qm second";
    let linked = "mkdir ../main; mv .git file ../main; git -C ../main worktree add -q \"$PWD\"";
    for layout in [enclosed, linked] {
        on_both_hosts(|host, job| {
            // The enclosing folder must not hold the home.
            let home = tempfile::tempdir().unwrap();
            let variables = [("HOME", home.path().display().to_string())];
            host.shell(&format!("{layout}; git config http.extraheader 'x: {PRIVATE}'; echo two > file"));
            let script = "git log --oneline; git diff .; cat ../.git/config* ../main/.git/config* || true";
            let result = host.works(script, &variables);
            assert!(result.contains("first") && result.contains("+two"), "{result}");
            assert!(host.shell("git config http.extraheader").contains(PRIVATE));
            if layout == linked {
                job.write("../main/.git/note", PRIVATE);
                host.shell("echo /nowhere/.git > \"$(git rev-parse --git-dir)/gitdir\"");
                host.works("! cat ../main/.git/note", &variables);
            }
        });
    }
}

#[test]
fn a_work_tree_can_be_removed() {
    on_both_hosts(|host, job| {
        host.shell("git worktree add -q tree");
        assert!(!host.works("git worktree remove tree", &[]).contains("undone"));
        assert!(!job.path(".git/worktrees").exists() && !job.path("tree").exists());
    });
}

#[test]
fn a_killed_runners_keeper_puts_files_back_after_a_work_tree_was_removed() {
    on_both_hosts(|host, job| {
        host.shell("git worktree add -q tree");
        let command = "git worktree remove tree && mkdir .claude && touch began && sleep 60";
        let model = Model::script([Reply::bash(command)]);
        let mut runner = host.agent(&model, &EDIT).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until(|| job.path("began").exists());
        runner.kill().unwrap();
        runner.wait().unwrap();
        wait_until(|| !job.path(".claude").exists());
    });
}
