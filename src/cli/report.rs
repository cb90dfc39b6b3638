//! `counterfoil report`

use std::io::Write;
use std::path::PathBuf;

use super::verify::{DOES_NOT_HOLD, trusted_keys};
use super::{Host, complain};
use crate::evidence::{self, Demands, OpenedBundle, Unverified};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A bundle or its evidence folder, or a zip file of either
    dir: PathBuf,
    /// A trusted public key; may be repeated [default: the key that this machine signs with]
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let keys = trusted_keys(&args.key, host)?;
    let bundle = OpenedBundle::at(&args.dir, &host.temp_dir);
    let dir = bundle.as_ref().map(|bundle| &bundle.dir);
    let is_of_fleet = |dir: &PathBuf| evidence::verify(dir, &keys, &Demands::default()).is_of_fleet();
    match dir.map_err(|problem| Unverified::Broken(problem.clone())).and_then(|dir| evidence::checked(dir, &keys)) {
        Ok((report, _)) => Ok(writeln!(out, "{}", evidence::terminal::render(&report)).map(|()| 0)?),
        Err(error @ Unverified::NeedsNewer(_)) => anyhow::bail!("the evidence {error}"),
        Err(_) if dir.is_ok_and(is_of_fleet) => {
            anyhow::bail!("this is a fleet report, not a run's bundle; check it with `verify` and open its report.html")
        }
        Err(Unverified::Broken(fault)) => {
            complain(&anyhow::anyhow!("the evidence does not hold, so its figures are not shown: {fault}"));
            Ok(DOES_NOT_HOLD)
        }
    }
}
