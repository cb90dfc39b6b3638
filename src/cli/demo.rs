//! `counterfoil demo`: the built-in example, start to finish.

use std::fs;
use std::io::{self, Write};

use anyhow::Context;

use super::console::Format;
use super::settings::SettingsArgs;
use super::{Host, prompt, verify};
use crate::agent::Acceptance;
use crate::evidence::{EVIDENCE, PAGE};
use crate::provider::Replay;
use crate::run::{Job, Task};
use crate::settings::Sources;

const PROJECT: [(&str, &str); 3] = [
    ("AGENTS.md", include_str!("../../examples/demo/project/AGENTS.md")),
    ("invoice.sh", include_str!("../../examples/demo/project/invoice.sh")),
    ("test.sh", include_str!("../../examples/demo/project/test.sh")),
];
const REPLIES: &str = include_str!("../../examples/demo/replies.jsonl");
const PROMPT: &str = "Fix the failing test.";
const CHECK: &str = "sh test.sh";
const BUDGET: u64 = 200_000;

#[derive(clap::Args)]
#[group(id = "demo")]
pub struct Args {
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let scratch = tempfile::Builder::new().prefix("counterfoil-demo-").tempdir_in(&host.temp_dir);
    let scratch = scratch.context("cannot make a scratch folder: set TMPDIR to a writable one")?.keep();
    let (workspace, bundle) = (scratch.join("project"), scratch.join("bundle"));
    fs::create_dir(&workspace)?;
    PROJECT.iter().try_for_each(|(name, text)| fs::write(workspace.join(name), text))?;

    let mut sources = Sources::from(args.settings);
    sources.workspace = Some(workspace.clone());
    sources.policies.insert(0, "edit".to_owned());
    sources.flags.budget.get_or_insert(BUDGET);
    let live = sources.flags.provider.is_some() || sources.flags.base_url.is_some();
    let replay = (!live).then(|| Replay::parse("the demo's replies", REPLIES)).transpose()?;
    writeln!(io::stderr(), "Demo: \"{PROMPT}\" in {}", workspace.display())?;
    if !live {
        writeln!(
            io::stderr(),
            "The model's replies are scripted and replayed; tools, sandbox and evidence are real.\n\
             Add --provider or --base-url to use a live model.\n"
        )?;
    }

    let task = Box::new(|_: &_| {
        Ok(Task {
            workspace,
            context: Vec::new(),
            findings: false,
            acceptance: Acceptance { check: Some(CHECK.to_owned()), schema: None },
            sources: Vec::new(),
            prompt: PROMPT.to_owned(),
            subcommands: Vec::new(),
            record: None,
            replay,
        })
    });
    let job = Job {
        task,
        sources,
        export: Some(bundle.clone()),
        details: true,
        timestamp_url: None,
        strict: true,
        is_rehearsal: !live,
        resume: None,
    };
    let exit_code = prompt::execute(job, Format::Text, host, &|_| {})?.ended.exit_code;
    writeln!(out, "\n$ counterfoil verify {}", bundle.display())?;
    let verified = verify::run(verify::Args::of(bundle.clone()), host, out)?;
    writeln!(out, "\nThe report: {}", bundle.join(EVIDENCE).join(PAGE).display())?;
    Ok(if exit_code == 0 { verified } else { exit_code })
}
