//! `counterfoil publish`

use std::cell::RefCell;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

use super::verify::{DOES_NOT_HOLD, trusted_keys};
use super::{Host, complain, redacted};
use crate::commands::inspection::runtime;
use crate::evidence::Unverified;
use crate::evidence::signing::{PublicKey, Signers};
use crate::publish::{self, Delivery, Form, PublishError, VerifiedRun};

const KEY_VARIABLE: &str = "COUNTERFOIL_PUBLIC_KEY";
const REFUSED: i32 = 3;

#[derive(clap::Args)]
#[command(after_help = format!(
    "The forge's token is in {}. The forge, the repository and the request come from the CI job's variables.",
    publish::TOKEN_VARIABLE
))]
pub struct Args {
    /// The bundle of a run in this pipeline
    bundle: PathBuf,
    /// What to post
    #[arg(long = "as", value_name = "FORM")]
    form: Form,
    /// A trusted public key; may be repeated [default: the text in COUNTERFOIL_PUBLIC_KEY, or else this machine's key]
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// A file of trusted signers, which ties each key to its repositories and dates
    #[arg(long, value_name = "FILE", conflicts_with = "key")]
    signers: Option<PathBuf>,
    /// Tells this job's comment and branches from those of other jobs
    #[arg(long, default_value = "run", value_parser = name)]
    name: String,
    /// The title of the request, and the subject of its commit
    #[arg(long, value_name = "TEXT", default_value = "Apply the changes of a counterfoil run", value_parser = title)]
    title: String,
    /// The pull or merge request [default: the job's]
    #[arg(long, value_name = "N")]
    number: Option<u64>,
    /// Report a run that did not complete as stopped, in place of refusing it
    #[arg(long)]
    stopped: bool,
    /// Make every check, and print what would be posted
    #[arg(long)]
    dry_run: bool,
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (text.len() <= 40 && text.split('-').all(is_word))
        .then(|| text.to_owned())
        .ok_or("give up to 40 letters, digits and single hyphens")
}

fn title(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let fits = (1..=200).contains(&text.len()) && !text.contains(char::is_control);
    fits.then(|| text.to_owned()).ok_or("give one line of up to 200 bytes")
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let signers = args.signers.as_deref().map(Signers::read).transpose()?;
    let keys = match (&signers, host.text(KEY_VARIABLE).filter(|_| args.key.is_empty())) {
        (Some(signers), _) => signers.keys(),
        // GitLab passes a variable of the type File as a path.
        (None, Some(path)) if path.starts_with('/') => trusted_keys(&[path.into()], host)?,
        (None, Some(text)) => vec![
            PublicKey::parse(text).with_context(|| format!("{KEY_VARIABLE} must hold the text of counterfoil.pub"))?,
        ],
        (None, None) => trusted_keys(&args.key, host)?,
    };
    anyhow::ensure!(
        !keys.is_empty(),
        "no key is trusted; put the text of counterfoil.pub in {KEY_VARIABLE}, or give --key"
    );
    let out = RefCell::new(out);
    let delivery = Delivery {
        form: args.form,
        name: &args.name,
        title: &args.title,
        number: args.number,
        reports_stops: args.stopped,
        is_dry_run: args.dry_run,
        // A closed log is no reason to stop halfway.
        tell: &|line| drop(writeln!(out.borrow_mut(), "{}", redacted::for_log(line))),
    };
    let published =
        async { publish::deliver(&VerifiedRun::open(&args.bundle, &keys, signers.as_ref())?, &delivery, host).await };
    let Err(error) = runtime()?.block_on(published) else { return Ok(0) };
    let code = match error {
        PublishError::Unverified(Unverified::Broken(_)) => DOES_NOT_HOLD,
        PublishError::Refused(_) => REFUSED,
        _ => 1,
    };
    complain(&anyhow::anyhow!("{error}"));
    Ok(code)
}
