//! The flags with which `verify` and `export` trust a CI identity.

use std::path::PathBuf;

use anyhow::Context;

use crate::evidence::event::RepositoryPattern;
use crate::evidence::signing::IdentityTrust;
use crate::text;

const MAX_ROOT_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, clap::Args)]
pub struct IdentityArgs {
    /// Trust keyless signatures from jobs of this token issuer
    #[arg(long, value_name = "URL", requires_all = ["identity", "trusted_root"])]
    issuer: Option<String>,
    /// The workflow that must have signed, as its certificate names it; `*` stands for any text
    #[arg(long, value_name = "PATTERN", requires = "issuer", value_parser = pattern)]
    identity: Option<String>,
    /// The saved trusted_root.json of the Sigstore instance
    #[arg(long, value_name = "FILE", requires = "issuer")]
    trusted_root: Option<PathBuf>,
    /// Demand that the certificate is for this repository, such as acme/*; may be repeated
    #[arg(long, value_name = "PATTERN", requires = "issuer", value_parser = RepositoryPattern::parse)]
    repository: Vec<RepositoryPattern>,
    /// Also trust jobs on self-hosted runners, whose owners can sign as the workflow
    #[arg(long, requires = "issuer")]
    self_hosted: bool,
}

/// Anybody can get a certificate for a workflow of their own, so no `*` may stand for the server or the owner.
fn pattern(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let fixed = text.split('*').next().unwrap_or_default();
    let names_owner = fixed.starts_with("https://") && fixed.matches('/').count() >= 4;
    names_owner.then(|| text.to_owned()).ok_or("start with https://SERVER/OWNER/, and put any `*` after that")
}

impl IdentityArgs {
    pub fn trust(&self) -> anyhow::Result<Option<IdentityTrust>> {
        let Self { issuer: Some(issuer), identity: Some(identity), trusted_root: Some(path), .. } = self else {
            return Ok(None);
        };
        let unusable =
            || format!("cannot use --trusted-root {}; give the instance's trusted_root.json", path.display());
        let root = text::read_file(path, MAX_ROOT_BYTES).with_context(unusable)?;
        let trust = IdentityTrust::new(&root, issuer.trim(), identity, &self.repository, self.self_hosted);
        trust.map(Some).map_err(anyhow::Error::msg).with_context(unusable)
    }
}
