//! `counterfoil allowances`

use std::io::Write;

use anyhow::Context;
use serde::Serialize;

use super::Host;
use super::sessions::confirm;
use super::settings::SettingsArgs;
use crate::archive::{self, Ledger, Store};
use crate::commands::inspection::runtime;
use crate::config::Settings;
use crate::evidence::event::Ceiling;
use crate::evidence::ledger::{Act, Release};
use crate::settings::Sources;
use crate::text;

const WORDS_BYTES: usize = 500;

#[derive(clap::Args)]
pub struct Args {
    /// Print an object, with the allowances and the open reservations
    #[arg(long, conflicts_with = "release")]
    json: bool,
    /// Free what a killed run holds, by the number of its reservation; the ledger records it
    #[arg(long, value_name = "NUMBER", requires = "reason")]
    release: Option<u64>,
    /// Why it is freed
    #[arg(long, value_name = "TEXT", requires = "release")]
    reason: Option<String>,
    /// Who frees it [default: $USER]
    #[arg(long, value_name = "NAME", requires = "release")]
    by: Option<String>,
    /// Free it without asking
    #[arg(long, requires = "release")]
    yes: bool,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(Default, Serialize)]
struct Overview {
    allowances: Vec<AllowanceRow>,
    open: Vec<OpenRow>,
}

/// One cap of one allowance.
#[derive(Serialize)]
struct AllowanceRow {
    name: String,
    period: String,
    unit: String,
    cap: f64,
    spent: f64,
    held: f64,
    left: f64,
}

/// A run that has reserved and not settled.
#[derive(Serialize)]
struct OpenRow {
    reservation: u64,
    run: String,
    repository: Option<String>,
    since: String,
    tokens: u64,
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let (settings, _) = Sources::from(args.settings).resolve(host)?;
    let address = archive::operators_address(&settings, host)
        .context("no file declares [archive] or [[allowances]]; see --config")?;
    let runtime = runtime()?;
    let mut ledger = runtime.block_on(Ledger::open(Store::open_to_write(address, host)?))?;
    if let Some(reservation) = args.release {
        let by = recorded_words(args.by.as_deref().or(host.text("USER")), "who frees it with --by NAME")?;
        let reason = recorded_words(args.reason.as_deref(), "why with --reason TEXT")?;
        if !args.yes {
            confirm(&format!("Free reservation {reservation}? What its run spent is then charged to no allowance."))?;
        }
        let freed = runtime.block_on(ledger.release(Release { reservation, by, reason }, &host.signing_key()?))?;
        let (run, tokens) = (text::inert_line(&freed.run, 200), freed.grant.tokens);
        writeln!(out, "Entry {} frees the {tokens} tokens of run {run}.", ledger.length())?;
        return Ok(0);
    }
    let overview = runtime.block_on(Overview::of(&ledger, &settings))?;
    if args.json {
        writeln!(out, "{}", text::inert_json(serde_json::to_string(&overview)?))?;
    } else {
        overview.show(out)?;
    }
    Ok(0)
}

/// An operator's words for a ledger entry, which nobody can change afterwards.
pub(super) fn recorded_words(words: Option<&str>, wanted: &str) -> anyhow::Result<String> {
    let words = words.map(str::trim).filter(|words| (1..=WORDS_BYTES).contains(&words.len()));
    words.map(str::to_owned).with_context(|| format!("say {wanted}, in at most {WORDS_BYTES} bytes"))
}

impl Overview {
    async fn of(ledger: &Ledger, settings: &Settings) -> anyhow::Result<Self> {
        let (standing, mut overview, mut open) =
            (ledger.standing(), Self::default(), std::collections::BTreeSet::new());
        for cover in settings.allowances.iter().map(|allowance| allowance.at(ledger.now())) {
            let account = standing.account(&cover);
            open.extend(account.held.keys().copied());
            let row = |(ceiling, cap): (Ceiling, u64)| {
                let wholes =
                    [cap, account.spent.get(ceiling), account.all_held().get(ceiling), account.left(ceiling, cap)];
                let [cap, spent, held, left] = wholes.map(|whole| ceiling.to_figure(whole));
                let (name, period, unit) = (cover.name.clone(), cover.period.clone(), account.unit(ceiling).to_owned());
                AllowanceRow { name, period, unit, cap, spent, held, left }
            };
            overview.allowances.extend(cover.caps.each().map(row));
        }
        for reservation in open {
            let entry = ledger.entry(reservation).await?.entry;
            if let Act::Reserve(its) = entry.act {
                let (since, tokens) = (entry.at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true), its.grant.tokens);
                overview.open.push(OpenRow { reservation, run: its.run, repository: its.repository, since, tokens });
            }
        }
        Ok(overview)
    }

    fn show(&self, out: &mut dyn Write) -> std::io::Result<()> {
        let cell = |text: &str| text::inert_line(text, 200);
        writeln!(
            out,
            "{:<20}  {:<10}  {:>13}  {:>13}  {:>13}  {:>13}  UNIT",
            "ALLOWANCE", "PERIOD", "CAP", "SPENT", "HELD", "LEFT"
        )?;
        for AllowanceRow { name, period, unit, cap, spent, held, left } in &self.allowances {
            writeln!(
                out,
                "{:<20}  {period:<10}  {cap:>13}  {spent:>13}  {held:>13}  {left:>13}  {}",
                cell(name),
                cell(unit)
            )?;
        }
        for OpenRow { reservation, run, repository, since, tokens } in &self.open {
            let of = repository.as_ref().map(|name| format!(" of {}", cell(name))).unwrap_or_default();
            writeln!(
                out,
                "Reservation {reservation} has held {tokens} tokens since {since}, for run {}{of}.",
                cell(run)
            )?;
        }
        if !self.open.is_empty() {
            writeln!(out, "If such a run was killed, free it with --release NUMBER --reason TEXT.")?;
        }
        Ok(())
    }
}
