//! `counterfoil approve`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};

use super::Host;
use super::sessions::confirm;
use crate::ci::call_in_full;
use crate::config::SIGNING_KEY_VARIABLE;
use crate::resume::Named;
use crate::settings::Sources;
use crate::text;

const NAME_BYTES: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// A session's id, `last`, or a bundle made with --details
    #[arg(value_name = "ID|last|BUNDLE")]
    session: PathBuf,
    /// The call to approve, by its number or its id [default: the only one that waits]
    #[arg(long, value_name = "ID", conflicts_with = "all")]
    call: Option<String>,
    /// Approve every call that waits
    #[arg(long)]
    all: bool,
    /// Who approves [default: the organisation's name for the key, or $USER]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// The public key of the bundle's signer [default: the key that this machine signs with]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Sign without asking
    #[arg(long)]
    yes: bool,
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let key = host.signing_key()?;
    let found = Named { name: args.session, keys: args.key.into_iter().collect() }.find(host, &key)?;
    let mut asks = found.waiting_calls();
    ensure!(!asks.is_empty(), "no call of this session waits for approval");
    if let Some(wanted) = &args.call {
        asks.retain(|ask| ask.seq.to_string() == *wanted || ask.call_id == *wanted);
        ensure!(!asks.is_empty(), "no call {wanted} waits for approval; leave out --call to see those that do");
    }
    for ask in &asks {
        let heading = text::inert(&format!("call {}: {} (sha256 {})", ask.seq, ask.tool, ask.digest));
        writeln!(out, "{heading}\n{}", ask.content.as_ref().map(call_in_full).unwrap_or_default())?;
    }
    ensure!(asks.len() == 1 || args.all, "{} calls wait; choose with --call NUMBER, or give --all", asks.len());
    asks.iter().try_for_each(|ask| ask.exact().map(drop))?;
    let approvers = Sources::default().approvers(host)?;
    let named = approvers.name_of(&key.signer().public_key);
    let named = named.map_err(|why| anyhow!("{why}; set {SIGNING_KEY_VARIABLE} to an approver's key"))?;
    let by = args.by.as_deref().or(named).or(host.text("USER")).map(str::trim);
    let by = by.filter(|by| (1..=NAME_BYTES).contains(&by.len()));
    let by = by.with_context(|| format!("say who approves with --by NAME, in at most {NAME_BYTES} bytes"))?;
    if !args.yes {
        confirm("Approve what is shown?")?;
    }
    for ask in &asks {
        let path = found.approve(ask, by, &key)?;
        writeln!(out, "{}", text::inert(&format!("Approved call {}: {}", ask.seq, path.display())))?;
    }
    Ok(0)
}
