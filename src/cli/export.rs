//! `counterfoil export`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use chrono::NaiveDate;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Url;

use super::Host;
use super::trusted_identity::IdentityArgs;
use super::verify::exit_code;
use crate::archive::{self, Audit, Store};
use crate::commands::inspection::runtime;
use crate::config::ArchiveAddress;
use crate::evidence::fleet::{self, Period, Scrutiny, terminal};
use crate::evidence::journal::StoredRun;
use crate::evidence::signing::{PublicKey, Signers, SigningKey};
use crate::evidence::{EVIDENCE, ledger_tip_of};
use crate::net::timestamp;
use crate::text;

const BAR: &str = "checking [{wide_bar}] {human_pos}/{human_len}, {eta} left";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder for the report; never overwrites one
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// An archive's address, or a folder with bundles at any depth; folders are repeatable [default: this machine's sessions]
    #[arg(long, value_name = "URL|DIR")]
    from: Vec<PathBuf>,
    /// A public key that may have signed bundles; repeatable [default: the key that this machine signs with]
    #[arg(long, value_name = "FILE", requires = "from")]
    key: Vec<PathBuf>,
    /// A file of trusted signers, which ties each key to its repositories and dates
    #[arg(long, value_name = "FILE", requires = "from", conflicts_with = "key")]
    signers: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityArgs,
    /// Demand that each run had an organisation's policy signed by this public key; repeatable
    #[arg(long, value_name = "FILE")]
    organisation_key: Vec<PathBuf>,
    /// Demand that the archive's ledger continues that of this earlier report
    #[arg(long, value_name = "DIR", requires = "from")]
    continues: Option<PathBuf>,
    /// The public key that signed that report [default: the key that this machine signs with]
    #[arg(long, value_name = "FILE", requires = "continues")]
    continues_key: Option<PathBuf>,
    /// The first day, as YYYY-MM-DD in UTC
    #[arg(long, value_name = "DATE", value_parser = day)]
    since: Option<NaiveDate>,
    /// The last day, as YYYY-MM-DD in UTC
    #[arg(long, value_name = "DATE", value_parser = day)]
    until: Option<NaiveDate>,
    /// Have this RFC 3161 authority date the report; the export fails if it does not
    #[arg(long, value_name = "URL", value_parser = super::prompt::authority)]
    timestamp_url: Option<Url>,
}

fn day(text: &str) -> Result<NaiveDate, &'static str> {
    // The length rules out a year of two digits, which would be read as the first century.
    text.parse().ok().filter(|_| text.len() == 10).ok_or("give a day as YYYY-MM-DD")
}

fn scrutiny(args: &Args, period: Period, own: &SigningKey) -> anyhow::Result<Scrutiny> {
    let signers = args.signers.as_deref().map(Signers::read).transpose()?;
    let mut keys = signers.as_ref().map_or_else(|| PublicKey::read_all(&args.key), |signers| Ok(signers.keys()))?;
    let identity = args.identity.trust()?;
    ensure!(identity.is_none() || !args.from.is_empty(), "--issuer needs bundles or an archive; give --from");
    // This machine's sessions are not signed.
    if keys.is_empty() && identity.is_none() && !args.from.is_empty() {
        keys.extend(own.public());
    }
    let organisation_keys = PublicKey::read_all(&args.organisation_key)?;
    Ok(Scrutiny { period, keys, signers, identity, organisation_keys, exporter: own.signer() })
}

/// An archive's folder is taken as one even without `file://`, or its ledger would go unread.
fn archive_address(from: &[PathBuf]) -> anyhow::Result<Option<ArchiveAddress>> {
    let address = |place: &PathBuf| match place.to_str().filter(|place| place.contains("://")) {
        Some(url) => Some(ArchiveAddress::parse(url).map_err(|problem| anyhow!("--from: {problem}"))),
        None => archive::lies_in(place).then(|| Ok(ArchiveAddress::Folder(place.canonicalize()?))),
    };
    let found = from.iter().find_map(address).transpose()?;
    ensure!(
        found.is_none() || from.len() == 1,
        "a report covers one archive, and no folder beside it; give --from once"
    );
    Ok(found)
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let period = Period { since: args.since, until: args.until };
    ensure!(
        args.since.zip(args.until).is_none_or(|(since, until)| since <= until),
        "--since is after --until; swap them"
    );
    fleet::check_vacant(&args.out)?;
    let signer = host.signing_key()?;
    let scrutiny = &scrutiny(&args, period, &signer)?;
    let archive = archive_address(&args.from)?;
    ensure!(archive.is_some() || args.continues.is_none(), "--continues needs an archive's address in --from");
    let mut continues = None;
    if let Some(dir) = &args.continues {
        let key = args.continues_key.as_deref().map(PublicKey::read).transpose()?.or_else(|| signer.public());
        match ledger_tip_of(dir, key.as_slice()) {
            Ok(tip) => {
                continues = Some(tip.context("the report in --continues was not made from an archive; leave it out")?)
            }
            Err(problem) => {
                super::complain(&anyhow!(
                    "the report in {} does not hold: {problem}; see --continues-key",
                    dir.display()
                ));
                return exit_code(false, Ok(()));
            }
        }
    }
    // It draws on stderr, and only if that is a terminal.
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(BAR)?.progress_chars("=> "));
    let progress = &mut |done: usize, all: usize| {
        bar.update(|state| {
            state.set_len(all as u64);
            state.set_pos(done as u64);
        })
    };
    let fleet = match archive {
        Some(address) => {
            Audit { store: &Store::open(address, host)?, scrutiny, continues }.run(&runtime()?, host, progress)?
        }
        None if args.from.is_empty() => fleet::sessions(&StoredRun::list(&host.data_dir)?, scrutiny, progress),
        None => fleet::bundles(&args.from, scrutiny, progress)?,
    };
    bar.finish_and_clear();
    let mut undated = None;
    fleet::write(&fleet, &args.out, &signer, |attestation| {
        let authority = args.timestamp_url.as_ref()?;
        let reply = runtime().and_then(|runtime| runtime.block_on(timestamp::fetch(authority, attestation, host)));
        reply.map_err(|failure| undated = Some(failure)).ok()
    })?;
    let place = text::inert_line(&args.out.join(EVIDENCE).display().to_string(), 1000);
    let written =
        writeln!(out, "{}\nreport: {place}, signed by {}", terminal::render(&fleet), signer.signer().public_key);
    let code = exit_code(fleet.holds(), written)?;
    match undated {
        Some(failure) if code == 0 => return Err(failure.into()),
        // That a bundle failed is the graver news, and keeps its exit code.
        Some(failure) => super::complain(&failure.into()),
        None => {}
    }
    ensure!(
        code != 0 || fleet.needing_newer == 0,
        "the sums are incomplete, as only a newer counterfoil can count {} of those left out; upgrade, and export again",
        fleet.needing_newer
    );
    Ok(code)
}
