//! The command line: the only module that reads the environment or prints.

mod agents;
mod allowances;
mod approve;
mod archive;
mod background_writer;
mod ci;
mod completions;
mod config;
mod console;
mod demo;
mod doctor;
mod export;
mod hooks;
mod init;
mod key;
mod memory;
mod output;
mod policy;
mod progress;
mod prompt;
mod publish;
mod redacted;
mod report;
mod rewind;
mod schema;
mod sessions;
mod settings;
mod trusted_identity;
mod usage_advice;
mod verify;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

use self::output::complain;
use crate::host::Host;
use crate::sandbox;

const EXIT_CODES: &str = "Exit codes:
  0      completed
  1      error
  2      wrong command line
  3      the policy stopped an action
  4      a limit stopped the work: budget_exceeded, max_iterations, timeout, looping, incomplete, stopped_by_hook
  5      the work is not done: check_failed, invalid_output, gave_up
  6      the evidence does not hold
  128+N  cancelled by signal N";

/// Runs one prompt with a coding agent, unattended, under a hard token budget and a policy, and leaves signed evidence.
#[derive(Parser)]
#[command(name = "counterfoil", version, after_help = EXIT_CODES)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    prompt: prompt::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Check a bundle: signer, files, journal and figures
    Verify(verify::Args),
    /// Verify a bundle, and show its report as a table
    Report(report::Args),
    /// Verify many bundles, and sign one report for a period
    Export(export::Args),
    /// Show what each allowance has left, or free what a killed run holds
    Allowances(allowances::Args),
    /// Add a bundle to the archive, or erase content from it
    Archive(archive::Args),
    /// Verify a bundle, and post its result to the pull or merge request
    Publish(publish::Args),
    /// Show a call that waits for approval, and sign for it
    Approve(approve::Args),
    /// Fix a small built-in project, then export and verify the evidence
    Demo(demo::Args),
    /// Run one job of a CI service, with inputs from COUNTERFOIL_INPUT_* variables
    Ci(ci::Args),
    /// Write a pipeline and a policy for this repository
    Init(init::Args),
    /// List, show or erase stored sessions
    Sessions(sessions::Args),
    /// List the prompts of a session, or go back to one
    Rewind(rewind::Args),
    /// List the operator's hooks
    Hooks(hooks::Args),
    /// Make a signing key
    Key(key::Args),
    /// Show the effective settings
    Config(config::Args),
    /// Show what this host can enforce, and what commands will lack; calls no model
    Doctor(doctor::Args),
    /// Check, sign or explain a policy
    Policy(policy::Args),
    /// List, show, add, forget or trust what the agent remembers
    Memory(memory::Args),
    /// List the sub-agents, with the tools that each would have
    Agents(agents::Args),
    /// Print the JSON Schema of the configuration, an event or a report
    Schema(schema::Args),
    /// Print the completion script for a shell
    Completions(completions::Args),
    /// Print the man page
    Man(completions::ManArgs),
}

pub fn main() -> ExitCode {
    match dispatch() {
        Ok(code) => ExitCode::from(u8::try_from(code).unwrap_or(1)),
        Err(error) => {
            complain(&error);
            ExitCode::FAILURE
        }
    }
}

fn subcommand_names() -> Vec<String> {
    Cli::command().get_subcommands().map(|command| command.get_name()).chain(["help"]).map(str::to_owned).collect()
}

fn dispatch() -> anyhow::Result<i32> {
    let arguments: Vec<_> = env::args_os().collect();
    if let Some(supervised) = sandbox::supervise_if_asked(&arguments, &env::var_os("PATH").unwrap_or_default()) {
        return Ok(supervised.map(|()| 0)?);
    }
    sandbox::harden_runner().context("cannot shield this process from the commands that it runs")?;
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The message quotes the arguments, which may hold a secret, so it is redacted.
        Err(error) if error.use_stderr() => {
            let _ = write!(io::stderr(), "{}", redacted::for_log(&usage_advice::added_to(error).to_string()));
            return Ok(2);
        }
        Err(help) => help.exit(),
    };
    let host = host()?;
    let out = &mut io::stdout();
    match cli.command {
        None => prompt::run(cli.prompt, &host),
        Some(Command::Verify(args)) => verify::run(args, &host, out),
        Some(Command::Report(args)) => report::run(args, &host, out),
        Some(Command::Export(args)) => export::run(args, &host, out),
        Some(Command::Allowances(args)) => allowances::run(args, &host, out),
        Some(Command::Archive(args)) => archive::run(args, &host, out),
        Some(Command::Publish(args)) => publish::run(args, &host, out),
        Some(Command::Approve(args)) => approve::run(args, &host, out),
        Some(Command::Ci(args)) => ci::run(args, &host),
        Some(Command::Demo(args)) => demo::run(args, &host, out),
        Some(Command::Config(args)) => config::run(args, &host, out),
        Some(Command::Doctor(args)) => doctor::run(args, &host, out),
        Some(Command::Policy(args)) => policy::run(args, &host, out),
        Some(Command::Memory(args)) => memory::run(args, &host, out),
        Some(Command::Agents(args)) => agents::run(args, &host, out),
        Some(Command::Schema(args)) => schema::run(args, out),
        Some(Command::Sessions(args)) => sessions::run(args, &host, out),
        Some(Command::Rewind(args)) => rewind::run(args, &host, out),
        Some(Command::Hooks(args)) => hooks::run(args, &host, out),
        Some(Command::Key(args)) => key::run(args, out),
        Some(Command::Init(args)) => init::run(args, &host, out),
        Some(Command::Completions(args)) => completions::run(args, out),
        Some(Command::Man(args)) => completions::man(args, out),
    }
}

fn host() -> anyhow::Result<Host> {
    let current_dir = env::current_dir().context("cannot find the current directory")?;
    let temp_dir = current_dir.join(env::temp_dir());
    let folder = |variable: &str, below_home: &str| {
        let chosen = env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
        let usual = || env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(below_home));
        chosen.or_else(usual).map(|dir| dir.join("counterfoil"))
    };
    // Without a home, state lasts one run. The name is random, so that nobody can plant files there first.
    let throwaway = temp_dir.join(format!("counterfoil-data-{:016x}", getrandom::u64()?));
    Ok(Host {
        data_dir: folder("XDG_DATA_HOME", ".local/share").unwrap_or(throwaway),
        config_dir: folder("XDG_CONFIG_HOME", ".config"),
        environment: env::vars_os().collect(),
        current_dir,
        temp_dir,
    })
}
