//! `counterfoil -p`: the main job.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use reqwest::Url;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::Host;
use super::console::{Console, Format};
use super::settings::SettingsArgs;
use crate::agent::{Acceptance, AnswerSchema, JobContext};
use crate::evidence::event::{Event, Layer};
use crate::outcome::{ErrorCode, Failure};
use crate::provider::Replay;
use crate::resume::Named;
use crate::run;
use crate::run::{Finished, Job, Task};
use crate::session::Interrupt;
use crate::settings::ProjectFiles;
use crate::{git, text};

const PROMPT_BYTES: u64 = 32 << 20;
const SCHEMA_BYTES: u64 = 1 << 20;
const RECORDING_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("task").required(true).multiple(true).args(["prompt", "prompt_file", "resume"])))]
pub struct Args {
    /// The task; `-` reads it from stdin
    #[arg(short, long, allow_hyphen_values = true, value_parser = not_a_flag)]
    prompt: Option<String>,
    /// Read the task from a file
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// Untrusted text on what the job is about, such as a request's description
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    context: Option<String>,
    /// A file to give the model as untrusted text, such as a failed build's output
    #[arg(long, value_name = "FILE")]
    context_file: Option<PathBuf>,
    /// Continue a session: its id, `last`, or a bundle made with --details
    #[arg(long, value_name = "ID|last|BUNDLE")]
    resume: Option<PathBuf>,
    /// A public key trusted to sign the resumed bundle and approvals; repeatable [default: this machine's]
    #[arg(long, value_name = "FILE", requires = "resume")]
    key: Vec<PathBuf>,
    #[command(flatten)]
    settings: SettingsArgs,
    /// What stdout carries: the final answer, or one JSON event a line
    #[arg(long, value_enum, default_value_t, help_heading = "Results")]
    output: Format,
    /// A command that must pass, in the sandbox, before the work counts as done
    #[arg(long, value_name = "COMMAND", value_parser = not_blank, help_heading = "Results")]
    check: Option<String>,
    /// A JSON Schema that the answer must fit
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    output_schema: Option<PathBuf>,
    /// Have the model report findings at lines of files, as findings.json and findings.sarif in the bundle
    #[arg(long, help_heading = "Results")]
    findings: bool,
    /// Write the signed bundle here [default: in the data folder]
    #[arg(long, value_name = "DIR", help_heading = "Results")]
    export: Option<PathBuf>,
    /// Add the transcript and a readable timeline to the bundle
    #[arg(long, help_heading = "Results")]
    details: bool,
    /// Have this RFC 3161 authority date the bundle; the run fails if it does not
    #[arg(long, value_name = "URL", value_parser = authority, help_heading = "Results")]
    timestamp_url: Option<Url>,
    /// Exit 3 or 4 when the policy or a limit stops the work [default]
    #[arg(long, overrides_with = "no_strict", help_heading = "Results")]
    strict: bool,
    /// Exit 0 in place of 3 and 4
    #[arg(long, help_heading = "Results")]
    no_strict: bool,
    /// Keep the model's replies in a new file
    #[arg(long, value_name = "FILE", help_heading = "Model")]
    record: Option<PathBuf>,
    /// Play recorded replies in place of a model; tools and policy are real
    #[arg(long, value_name = "FILE", help_heading = "Model")]
    replay: Option<PathBuf>,
}

/// A prompt may be a Markdown list, but an empty unquoted variable must not swallow the flag after it.
fn not_a_flag(prompt: &str) -> Result<String, &'static str> {
    let is_flag = prompt.starts_with("--") && !prompt.contains(char::is_whitespace);
    if is_flag { Err("this is a flag; put the prompt after -p, in quotes") } else { Ok(prompt.to_owned()) }
}

pub(super) fn authority(url: &str) -> Result<Url, &'static str> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("give a full http or https URL, such as https://tsa.example.com")
}

/// An empty command would always pass.
fn not_blank(command: &str) -> Result<String, &'static str> {
    if command.trim().is_empty() { Err("give a command, or leave the flag out") } else { Ok(text::clean(command)) }
}

pub fn run(args: Args, host: &Host) -> anyhow::Result<i32> {
    let format = args.output;
    Ok(execute(args.into_job(host), format, host, &|_| {})?.ended.exit_code)
}

impl Args {
    pub fn into_job(self, host: &Host) -> Job {
        let Args { prompt, prompt_file, context, context_file, findings, check, output_schema, record, replay, .. } =
            self;
        let workspace = host.current_dir.clone();
        let task = Box::new(move |files: &ProjectFiles| {
            let read =
                |flag, path: Option<PathBuf>, limit| path.map(|path| files.read_input(flag, &path, limit)).transpose();
            let prompt_file = read("--prompt-file", prompt_file, PROMPT_BYTES)?;
            let schema_file = read("--output-schema", output_schema, SCHEMA_BYTES)?;
            let replay = read("--replay", replay, RECORDING_BYTES)?.map(|file| Replay::parse(&file.name, &file.text));
            let schema = schema_file.as_ref().map(|file| parse_schema(&file.name, &file.text));
            let context_file = context_file.map(|path| read_context(&path, &workspace)).transpose()?;
            Ok(Task {
                workspace,
                context: context.as_deref().map(JobContext::text).into_iter().chain(context_file).collect(),
                findings,
                sources: prompt_file.iter().chain(&schema_file).map(|file| file.source(Layer::Instructions)).collect(),
                prompt: read_prompt(prompt, prompt_file.map(|file| file.text))?,
                subcommands: super::subcommand_names(),
                acceptance: Acceptance { check, schema: schema.transpose()? },
                record,
                replay: replay.transpose()?,
            })
        });
        let resume = self.resume.map(|name| Named { name, keys: self.key });
        Job {
            task,
            resume,
            sources: self.settings.into(),
            export: self.export,
            details: self.details,
            timestamp_url: self.timestamp_url,
            strict: !self.no_strict,
            is_rehearsal: false,
        }
    }
}

fn parse_schema(name: &str, text: &str) -> Result<AnswerSchema, Failure> {
    AnswerSchema::parse(text).map_err(|problem| {
        Failure::new(ErrorCode::Configuration, format!("cannot use {name}: {problem}. Check --output-schema"))
    })
}

fn read_context(named: &Path, workspace: &Path) -> Result<JobContext, Failure> {
    let (path, checkout) = (workspace.join(named), git::top_of(workspace).unwrap_or(workspace));
    // A change could commit a link of that name, and so have any file of the machine sent to the model.
    let is_link_in_checkout = |step: &Path| {
        step.is_symlink()
            && step.parent().and_then(|it| it.canonicalize().ok()).is_none_or(|it| it.starts_with(checkout))
    };
    let file = match path.ancestors().any(is_link_in_checkout) {
        true => Err(io::Error::other("it is behind a link in the checkout")),
        false => File::open(&path),
    };
    file.and_then(JobContext::output).map_err(|error| {
        Failure::new(
            ErrorCode::Configuration,
            format!("cannot read {}: {error}. Check --context-file", named.display()),
        )
    })
}

fn read_prompt(given: Option<String>, from_file: Option<String>) -> Result<String, Failure> {
    let prompt = match (from_file, given.as_deref()) {
        (Some(text), _) => text,
        (None, Some("-")) => text::read(io::stdin(), PROMPT_BYTES).map_err(|error| {
            Failure::new(ErrorCode::Configuration, format!("cannot read the prompt from stdin: {error}"))
        })?,
        (None, Some(prompt)) => prompt.to_owned(),
        // Only with --resume.
        (None, None) => return Ok(String::new()),
    };
    let prompt = text::clean(&prompt).trim().to_owned();
    if prompt.is_empty() {
        return Err(Failure::new(ErrorCode::Configuration, "the prompt is empty: say what the agent should do"));
    }
    Ok(prompt)
}

/// Runs a job to its end, showing it on stdout and stderr, and its events to `listener`.
pub fn execute(job: Job, format: Format, host: &Host, listener: &dyn Fn(&Event)) -> anyhow::Result<Finished> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let finished = runtime.block_on(async {
        let mut interrupt = Interrupt::new(watch_signals()?);
        let console = Console::new(format, host, listener);
        let finished = run::run(job, host, &console, &mut interrupt).await?;
        console.close(&finished, &interrupt).await;
        Ok(finished)
    });
    // A file tool that is stuck in the kernel must not keep the process alive.
    runtime.shutdown_background();
    finished
}

fn watch_signals() -> io::Result<watch::Receiver<Option<i32>>> {
    // Once caught, this one no longer kills us: a write past `ulimit -f` fails as it would on a full disk.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    let (sender, receiver) = watch::channel(None);
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()] {
        let (mut arrivals, sender) = (signal(kind)?, sender.clone());
        tokio::spawn(async move {
            arrivals.recv().await;
            sender.send_modify(|first| *first = first.or(Some(kind.as_raw_value())));
        });
    }
    Ok(receiver)
}
