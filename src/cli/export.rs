//! `counterfoil export`

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use chrono::NaiveDate;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Url;

use super::Host;
use super::verify::exit_code;
use crate::commands::inspection::runtime;
use crate::evidence::EVIDENCE;
use crate::evidence::fleet::{self, Period, terminal};
use crate::evidence::journal::StoredRun;
use crate::evidence::signing::PublicKey;
use crate::net::timestamp;
use crate::text;

const BAR: &str = "checking [{wide_bar}] {human_pos}/{human_len}, {eta} left";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder for the report; never overwrites one
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A folder with bundles at any depth; repeatable [default: this machine's sessions]
    #[arg(long, value_name = "DIR")]
    from: Vec<PathBuf>,
    /// A public key that may have signed bundles; repeatable [default: the key that this machine signs with]
    #[arg(long, value_name = "FILE", requires = "from")]
    key: Vec<PathBuf>,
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

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let period = Period { since: args.since, until: args.until };
    ensure!(
        args.since.zip(args.until).is_none_or(|(since, until)| since <= until),
        "--since is after --until; swap them"
    );
    fleet::check_vacant(&args.out)?;
    let mut keys = PublicKey::read_all(&args.key)?;
    let signer = host.signing_key()?;
    if keys.is_empty() {
        keys.extend(signer.public());
    }
    // It draws on stderr, and only if that is a terminal.
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(BAR)?.progress_chars("=> "));
    let progress = &mut |done: usize, all: usize| {
        bar.update(|state| {
            state.set_len(all as u64);
            state.set_pos(done as u64);
        })
    };
    let fleet = if args.from.is_empty() {
        fleet::sessions(&StoredRun::list(&host.data_dir)?, &signer, period, progress)
    } else {
        fleet::bundles(&args.from, &keys, &signer, period, progress)?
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
    let code = exit_code(fleet.failed.is_empty(), written)?;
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
