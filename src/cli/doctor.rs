//! `counterfoil doctor`

use std::io::Write;

use serde::Serialize;

use super::Host;
use super::output::{show_notice, show_notices, write_json};
use super::settings::SettingsArgs;
use crate::commands::inspection::{Inspection, Trial, in_checkout};
use crate::evidence::event::SandboxFacts;
use crate::settings::Sources;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: SettingsArgs,
    /// Print an object with enforced_by, workspace, network, hosts, services and lacking
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Diagnosis {
    /// Empty with the sandbox off.
    enforced_by: Vec<String>,
    workspace: &'static str,
    network: bool,
    hosts: Vec<String>,
    services: Vec<String>,
    /// What commands will not have, each with its remedy.
    lacking: Vec<String>,
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let diagnosis = in_checkout(host, &show_notice, async |lock| {
        let (settings, _) = Sources::from(args.settings).resolve(host)?;
        show_notices(&settings.notices)?;
        let sandbox = Inspection::of(&settings, host, lock, Trial::Run).await?.sandbox;
        let (facts, lacking) = (sandbox.facts(), sandbox.lacking().await?);
        let workspace = match (facts.workspace_writable, facts.workspace_scratch) {
            (true, _) => "write",
            (_, true) => "scratch",
            _ => "read",
        };
        let SandboxFacts { enforced_by, network, hosts, services, .. } = facts;
        anyhow::Ok(Diagnosis { enforced_by, workspace, network, hosts, services, lacking })
    })?;
    if args.json {
        write_json(out, &diagnosis)?;
        return Ok(0);
    }
    let Diagnosis { enforced_by, workspace, network, hosts, services, lacking } = diagnosis;
    let sandbox = if enforced_by.is_empty() { "off".to_owned() } else { format!("works ({})", enforced_by.join(", ")) };
    writeln!(out, "sandbox: {sandbox}\nworkspace: {workspace}\nnetwork: {}", if network { "open" } else { "closed" })?;
    for (name, list) in [("hosts", hosts), ("services", services)].into_iter().filter(|(_, list)| !list.is_empty()) {
        writeln!(out, "{name}: {}", list.join(", "))?;
    }
    for line in lacking {
        writeln!(out, "- {}", text::inert(&line))?;
    }
    Ok(0)
}
