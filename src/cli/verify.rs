//! `counterfoil verify`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;

use super::Host;
use super::output::write_json;
use super::trusted_identity::IdentityArgs;
use crate::evidence::event::label;
use crate::evidence::signing::timestamp::Authorities;
use crate::evidence::signing::{PublicKey, Signers, sha256};
use crate::evidence::{self, CheckName, Demands, OpenedBundle, Summary, Verification};
use crate::net::CA_FILE_BYTES;
use crate::publish::applied;
use crate::text;

pub(super) const DOES_NOT_HOLD: i32 = 6;
/// Not 0, so that no gate passes on figures that were not recomputed.
const NEEDS_NEWER: i32 = 1;
const DETAIL_CHARACTERS: usize = 1000;

#[derive(Debug, Default, clap::Args)]
pub struct Args {
    /// A bundle or its evidence folder, or a zip file of either
    dir: PathBuf,
    /// A trusted public key, in minisign's form or PEM; may be repeated [default: the key that this machine signs with]
    #[arg(long, value_name = "FILE", conflicts_with = "issuer")]
    key: Vec<PathBuf>,
    /// A file of trusted signers, which ties each key to its repositories and dates
    #[arg(long, value_name = "FILE", conflicts_with_all = ["key", "issuer"])]
    signers: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityArgs,
    /// Demand that a policy with this SHA-256 was in force; may be repeated
    #[arg(long, value_name = "SHA256", value_parser = digest)]
    policy_digest: Vec<String>,
    /// Demand that the run started at this commit
    #[arg(long, value_name = "ID", value_parser = commit)]
    commit: Option<String>,
    /// Demand that this file is the patch that the run signed
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// Demand that this commit of the current clone is the run's commit plus the signed patch
    #[arg(long, value_name = "COMMIT")]
    applied: Option<String>,
    /// Demand a timestamp from an authority that these PEM certificates vouch for
    #[arg(long, value_name = "FILE")]
    timestamp_ca: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn of(dir: PathBuf) -> Self {
        Self { dir, ..Self::default() }
    }
}

fn hex_of(text: &str, lengths: &[usize]) -> Option<String> {
    let text = text.trim().to_ascii_lowercase();
    (lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(text)
}

fn digest(text: &str) -> Result<String, &'static str> {
    hex_of(text, &[64]).ok_or("give the 64 hex digits of the policy's SHA-256")
}

fn commit(text: &str) -> Result<String, &'static str> {
    hex_of(text, &[40, 64]).ok_or("give the commit's id in full, as `git rev-parse` prints it")
}

/// The keys in these files, or else the one that this machine signs with.
pub fn trusted_keys(files: &[PathBuf], host: &Host) -> anyhow::Result<Vec<PublicKey>> {
    if files.is_empty() {
        let own = host.existing_signing_key()?;
        return Ok(own.and_then(|key| key.public()).into_iter().collect());
    }
    Ok(PublicKey::read_all(files)?)
}

fn authorities(path: PathBuf) -> anyhow::Result<Authorities> {
    let unusable = || format!("cannot use --timestamp-ca {}", path.display());
    let pem = text::read_file(&path, CA_FILE_BYTES).with_context(unusable)?;
    Authorities::from_pem(&pem).context("give the authority's root certificate as PEM").with_context(unusable)
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let signers = args.signers.as_deref().map(Signers::read).transpose()?;
    let keys = signers.as_ref().map_or_else(|| trusted_keys(&args.key, host), |signers| Ok(signers.keys()))?;
    let identity = args.identity.trust()?;
    let authorities = args.timestamp_ca.map(authorities).transpose()?;
    let read = |path: PathBuf| std::fs::read(&path).with_context(|| format!("cannot read --patch {}", path.display()));
    let given_patch = args.patch.map(read).transpose()?;
    let patch_sha256 = given_patch.as_deref().map(sha256);
    let demands = Demands {
        policy_digests: args.policy_digest,
        commit: args.commit,
        patch_sha256,
        authorities,
        signers,
        identity,
    };
    let bundle = OpenedBundle::at(&args.dir, &host.temp_dir);
    let mut verification = match &bundle {
        Ok(bundle) => evidence::verify(&bundle.dir, &keys, &demands),
        Err(problem) => Verification::unopened(problem.clone()),
    };
    if let Some(name) = &args.applied {
        let patch = given_patch.or_else(|| evidence::read_patch(&bundle.as_ref().ok()?.dir).ok());
        (verification.demand(CheckName::Applied, |report| applied::check(name, report, patch.as_deref(), host)))
            .with_context(|| format!("cannot check --applied {name}"))?;
    }
    let written = if args.json { write_json(out, &verification) } else { writeln!(out, "{}", lines(&verification)) };
    if verification.summary.needs_newer_version { Ok(NEEDS_NEWER) } else { exit_code(verification.ok, written) }
}

/// A closed stdout must not turn "does not hold" into a mere error.
pub(super) fn exit_code(holds: bool, written: io::Result<()>) -> anyhow::Result<i32> {
    if holds { Ok(written.map(|()| 0)?) } else { Ok(DOES_NOT_HOLD) }
}

fn lines(verification: &Verification) -> String {
    let checks = verification.checks.iter().map(|check| {
        let mark = if check.ok {
            "ok"
        } else if check.skipped {
            "SKIP"
        } else {
            "FAILED"
        };
        format!("{mark:<7}{:<12}{}\n", check.name.as_str(), text::inert_line(&check.detail, DETAIL_CHARACTERS))
    });
    if verification.is_of_fleet() {
        let verdict =
            if verification.ok { "holds. To check its figures, export its bundles again" } else { "does not hold" };
        return checks.chain([format!("The fleet report {verdict}.")]).collect();
    }
    let verdict = match (verification.ok, verification.reason) {
        (true, Some(reason)) => format!("The evidence holds. The run ended as: {}.", label(&reason)),
        (true, None) => "The evidence holds. The run's end was not recorded.".to_owned(),
        (false, _) if verification.summary.needs_newer_version => {
            "The evidence is intact, but this counterfoil cannot recompute its figures. A newer one can.".to_owned()
        }
        (false, _) => "The evidence does not hold.".to_owned(),
    };
    checks.chain([answers(&verification.summary), verdict]).collect()
}

fn answers(summary: &Summary) -> String {
    let word = |holds| if holds { "yes" } else { "no" };
    format!(
        "Intact: {}. Signer trusted: {}. Run complete: {}. Figures recomputed: {}. Patch matches: {}. \
         Time attested: {}. Content: {}.\n",
        word(summary.intact),
        word(summary.signer_trusted),
        if summary.needs_newer_version && !summary.run_complete { "not checked" } else { word(summary.run_complete) },
        word(summary.figures_recomputed),
        summary.patch_matches.map_or("none to compare", word),
        word(summary.time_attested.is_some()),
        summary.content.map_or_else(|| "not checked".to_owned(), |content| label(&content)),
    )
}
