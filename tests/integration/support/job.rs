//! A scratch CI job: a workspace, a home and a temporary folder, with a clean environment.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use super::{CONFIG, Model, Reply};

pub struct Job {
    /// Holds `workspace`, `home` and `tmp`; from the workspace it is `..`.
    pub root: PathBuf,
    pub workspace: PathBuf,
    _scratch: TempDir,
}

impl Job {
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for folder in ["workspace", "home", "tmp"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        Self { workspace: root.join("workspace"), root, _scratch: scratch }
    }

    pub fn path(&self, from_workspace: &str) -> PathBuf {
        self.workspace.join(from_workspace)
    }

    pub fn write(&self, from_workspace: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(from_workspace);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn read(&self, from_workspace: &str) -> String {
        fs::read_to_string(self.path(from_workspace)).unwrap()
    }

    /// The `report.json` of a bundle.
    pub fn report(&self, bundle: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{bundle}/evidence/report.json"))).unwrap()
    }

    /// Any program, in the workspace and with the job's environment.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.workspace).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.root.join("home")).env("TMPDIR", self.root.join("tmp"));
        command
    }

    /// Runs a shell line that must succeed, with an identity for git.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        let identity = ["AUTHOR", "COMMITTER"]
            .map(|who| [(format!("GIT_{who}_NAME"), "test"), (format!("GIT_{who}_EMAIL"), "test@example.com")]);
        let run = Run::of(self.program("bash").args(["-ec", line]).envs(identity.concat()));
        assert_eq!(run.code, 0, "{line}: {run:?}");
        run.stdout
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_counterfoil"));
        command.args(args);
        command
    }

    pub fn cli(&self, args: &[&str]) -> Run {
        Run::of(&mut self.command(args))
    }

    /// A run against `model` with JSON output, to be started by the caller.
    pub fn agent(&self, model: &Model, args: &[&str]) -> Command {
        let mut command = self.command(&["-p", "Do the task.", "--base-url", &model.url(), "--model", "scripted"]);
        command.args(["--output", "json"]).args(args);
        command
    }

    pub fn run(&self, model: &Model, args: &[&str]) -> Run {
        Run::of(&mut self.agent(model, args))
    }

    /// Runs a model that makes these calls, one a turn, and then says that it is done.
    pub fn play(&self, calls: impl IntoIterator<Item = Reply>, args: &[&str]) -> Run {
        self.run(&Model::script(calls.into_iter().chain([Reply::done()])), args)
    }

    /// Writes a configuration that makes `model` the provider `main`, with `extra` lines added to its table.
    pub fn configure(&self, model: &Model, extra: &str) -> &Self {
        let provider = format!("id = \"main\"\nbase_url = \"{}\"\nmodel = \"scripted\"", model.url());
        let config = format!("default_provider = \"main\"\n[[providers]]\n{provider}\n{extra}\n");
        self.write(CONFIG, config)
    }

    /// A run with JSON output against the provider that the configuration or `args` choose.
    pub fn configured(&self, args: &[&str]) -> Command {
        self.command(&[&["-p", "Do the task.", "--output", "json"], args].concat())
    }

    /// The files in the job's folders that contain `needle`.
    pub fn files_holding(&self, needle: &str) -> Vec<PathBuf> {
        let files = ignore::WalkBuilder::new(&self.root).standard_filters(false).build().flatten();
        let holds =
            |path: &PathBuf| path.is_file() && String::from_utf8_lossy(&fs::read(path).unwrap()).contains(needle);
        files.map(ignore::DirEntry::into_path).filter(holds).collect()
    }
}

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    pub fn events(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn events_of(&self, kind: &str) -> Vec<Value> {
        self.events().into_iter().filter(|event| event["type"] == kind).collect()
    }

    pub fn payloads(&self, kind: &str) -> Vec<Value> {
        self.events_of(kind).into_iter().map(|mut event| event["payload"].take()).collect()
    }

    /// What the model was told, for each tool call.
    pub fn results(&self) -> Vec<String> {
        self.events_of("ToolResult").iter().map(|event| event["content"]["text"].as_str().unwrap().to_owned()).collect()
    }

    /// Checks that exit code, last event and `tokens:` line agree, and returns the last event's payload.
    #[track_caller]
    pub fn ended(&self, reason: &str, code: i32) -> Value {
        let last = self.events().pop().unwrap_or_else(|| panic!("no events: {}", self.stderr));
        let ended = &last["payload"];
        let seen = (last["type"].as_str(), ended["reason"].as_str(), ended["exit_code"].as_i64(), self.code);
        assert_eq!(seen, (Some("SessionEnded"), Some(reason), Some(code.into()), code), "{}", self.stderr);
        let [input, output, cached, total] = ["input", "output", "cached", "total"].map(|name| &ended[name]);
        let totals = format!("tokens: in {input} · out {output} · cached {cached} · session {total}");
        assert_eq!(self.stderr.lines().last(), Some(totals.as_str()));
        ended.clone()
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The paragraph of a page that holds `words`, so that a test runs the very command that readers see.
pub fn documented(page: &str, words: &str) -> String {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    text.split("\n\n").find(|block| block.starts_with("    ") && block.contains(words)).unwrap().to_owned()
}
