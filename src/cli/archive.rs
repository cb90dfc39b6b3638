//! `counterfoil archive`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use chrono::{DateTime, TimeDelta, Utc};

use super::allowances::recorded_words;
use super::sessions::confirm;
use super::settings::SettingsArgs;
use super::verify::{DOES_NOT_HOLD, trusted_keys};
use super::{Host, complain};
use crate::archive::{self, Affected, Delivered, Delivery, Ledger, Selection, Store, Survey};
use crate::commands::inspection::runtime;
use crate::erasure::{Address, AddressSearch};
use crate::evidence::Unverified;
use crate::session::marker_key;
use crate::settings::Sources;
use crate::text;

/// How many runs a line names before it only counts them.
const RUNS_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Verify a bundle, then upload it and settle its run, where the run itself could not
    Add(AddArgs),
    /// Erase transcripts, answers, findings and patches from the archive; the ledger records it
    Erase(EraseArgs),
}

#[derive(clap::Args)]
struct AddArgs {
    /// The run's bundle
    bundle: PathBuf,
    /// A trusted public key; may be repeated [default: the key that this machine signs with]
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("selection").required(true).args(["run", "older_than", "address"])))]
struct EraseArgs {
    /// All content of this run, and of the runs that resumed it; may be repeated
    #[arg(long, value_name = "ID")]
    run: Vec<String>,
    /// All content of the runs that started longer ago than this, such as 90d or 2years
    #[arg(long, value_name = "DURATION", value_parser = time_ago)]
    older_than: Option<DateTime<Utc>>,
    /// The transcript lines and the files that hold this address, in any case
    #[arg(long, value_name = "EMAIL", value_parser = Address::parse)]
    address: Option<Address>,
    /// Show what would be erased, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Why, such as the number of a request; it stays in the ledger, so name no person
    #[arg(long, value_name = "TEXT", required_unless_present = "dry_run")]
    reason: Option<String>,
    /// Who erases [default: $USER]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    settings: SettingsArgs,
}

/// It counts from this machine's clock, since one job with a fast clock moves the ledger's ahead for all.
fn time_ago(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    if text.split(|c: char| !c.is_ascii_alphabetic()).any(|unit| unit == "m") {
        return Err("`m` could be months or minutes; write 6months or 6min");
    }
    let age = humantime::parse_duration(&text).ok().filter(|age| !age.is_zero());
    let time = age.and_then(|age| Utc::now().checked_sub_signed(TimeDelta::from_std(age).ok()?));
    time.ok_or("write an age above zero with its unit, such as 90d, 6months or 2years")
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    match args.action {
        Action::Add(args) => add(args, host, out),
        Action::Erase(args) => erase(args, host, out).map(|()| 0),
    }
}

fn store(settings: SettingsArgs, host: &Host) -> anyhow::Result<Store> {
    let (settings, _) = Sources::from(settings).resolve(host)?;
    let address = archive::operators_address(&settings, host)
        .context("no file declares [archive] or [[allowances]]; see --config")?;
    Ok(Store::open(address, host)?)
}

fn add(args: AddArgs, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let store = store(args.settings, host)?;
    let delivery = match Delivery::read(&args.bundle, &trusted_keys(&args.key, host)?) {
        Ok(delivery) => delivery,
        Err(error @ Unverified::NeedsNewer(_)) => bail!("the evidence {error}"),
        Err(Unverified::Broken(fault)) => {
            complain(&anyhow!("the evidence does not hold, so it is not archived: {fault}"));
            return Ok(DOES_NOT_HOLD);
        }
    };
    let (runtime, key) = (runtime()?, host.signing_key()?);
    let mut ledger = runtime.block_on(Ledger::open(store))?;
    let Delivered { run, settlement, was_settled, is_sensitive, withheld_by } =
        runtime.block_on(delivery.deliver(&mut ledger, &key))?;
    let verb = if was_settled { "had already settled" } else { "settles" };
    writeln!(out, "Run {} is in the archive. Entry {settlement} {verb} it.", shown(&run))?;
    if is_sensitive {
        writeln!(out, "The session is sensitive, so only its evidence is there.")?;
    }
    if let Some(entry) = withheld_by {
        writeln!(out, "No content was uploaded, since entry {entry} erased from this run or one that it resumed.")?;
    }
    Ok(0)
}

fn erase(args: EraseArgs, host: &Host, out: &mut dyn Write) -> anyhow::Result<()> {
    let selection = selection(&args, host)?;
    let words = if args.dry_run { None } else { Some(words_for_ledger(&args, &selection, host)?) };
    let runtime = runtime()?;
    let mut ledger = runtime.block_on(Ledger::open(store(args.settings, host)?))?;
    let mut survey = runtime.block_on(Survey::of(&ledger, &selection))?;
    let amount = |it: &Affected<'_>| format!("from run {} (lines: {}, files: {})", shown(&it.run), it.lines, it.files);
    match words {
        _ if survey.affected.is_empty() => writeln!(out, "Nothing to erase was found.")?,
        None => survey.affected.iter().try_for_each(|it| writeln!(out, "Would erase {}.", amount(it)))?,
        Some((by, reason)) => {
            if !args.yes {
                let runs: Vec<_> = survey.affected.iter().map(|it| it.run.clone()).collect();
                confirm(&format!("Erase content of {} from {} for good?", named(&runs), ledger.store.address))?;
            }
            // The ledger has the record, so a closed stdout must not stop the erasure.
            let erased =
                |it: &Affected<'_>, entry| drop(writeln!(out, "Erased {}, as entry {entry} records.", amount(it)));
            runtime.block_on(survey.carry_out(&mut ledger, (&by, &reason), &host.signing_key()?, erased))?;
        }
    }
    show_what_stays(&survey, out)?;
    Ok(survey.check_complete()?)
}

fn selection(args: &EraseArgs, host: &Host) -> anyhow::Result<Selection> {
    Ok(match (&args.address, args.older_than) {
        (Some(address), _) => {
            let key = host.existing_signing_key()?;
            let search = AddressSearch::new(address, key.as_ref().map(marker_key).as_ref());
            Selection::Address { search, signer: key.map(|key| key.signer().public_key) }
        }
        (None, Some(limit)) => Selection::Before(limit),
        (None, None) => Selection::Runs(args.run.iter().map(|run| run.trim().to_owned()).collect()),
    })
}

/// Who erases, and why.
fn words_for_ledger(args: &EraseArgs, selection: &Selection, host: &Host) -> anyhow::Result<(String, String)> {
    let by = recorded_words(args.by.as_deref().or(host.text("USER")), "who erases with --by NAME")?;
    let reason = recorded_words(args.reason.as_deref(), "why with --reason TEXT")?;
    let names_person =
        |words: &str| matches!(selection, Selection::Address { search, .. } if search.is_in(words.as_bytes()));
    let forever = "and nothing can be erased from the ledger";
    ensure!(
        !Address::is_any_in(&reason) && !names_person(&reason),
        "--reason holds an address, {forever}; give the number of the request instead"
    );
    ensure!(!names_person(&by), "--by holds the address to erase, {forever}; give a name or a role instead");
    Ok((by, reason))
}

fn show_what_stays(survey: &Survey<'_>, out: &mut dyn Write) -> io::Result<()> {
    for (runs, what) in [(&survey.in_journals, "the address"), (&survey.masked_in_journals, "the address's marker")] {
        for run in runs {
            let way = "only deleting the bundle removes that, and the archive then lacks a run";
            writeln!(out, "The signed journal of run {} still holds {what}; {way}.", shown(run))?;
        }
    }
    for (signer, count) in &survey.masked_by_others {
        writeln!(
            out,
            "Addresses are masked in runs signed by {} (runs: {count}). To find this one among them, repeat the \
             command with that key in COUNTERFOIL_SIGNING_KEY.",
            shown(signer)
        )?;
    }
    if !survey.awaited.is_empty() {
        writeln!(out, "No whole bundle has arrived for {}; repeat the command if one does.", named(&survey.awaited))?;
    }
    writeln!(
        out,
        "Out of reach: earlier versions that a bucket keeps, its replicas and backups, runners' data folders, CI \
         artifacts and logs, and what providers received."
    )
}

fn shown(name: &str) -> String {
    text::inert_line(name, 200)
}

fn named(runs: &[String]) -> String {
    let first = runs.iter().take(RUNS_NAMED).map(|run| shown(run)).collect::<Vec<_>>().join(", ");
    match runs.len() {
        1 => format!("run {first}"),
        ..=RUNS_NAMED => format!("runs {first}"),
        count => format!("runs {first} and {} more", count - RUNS_NAMED),
    }
}
