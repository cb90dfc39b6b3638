//! Trust in a CI identity: it vouches for the bundle's files and key, and the run's claims are held to its certificate.

use std::path::Path;

use super::inventory::Inventory;
use super::verification::CheckResult;
use crate::evidence::bundle::keyless;
use crate::evidence::bundle::layout::{ATTESTATION, KEYLESS};
use crate::evidence::report::Report;
use crate::evidence::signing::{IdentityTrust, ProvenIdentity, PublicKey};

pub(super) const ONLY_CLAIMED: &str =
    "the repository and commit are claimed; --issuer, --identity and --trusted-root check the keyless signature";

const UNSIGNED: &str = "the bundle has no keyless signature: its run had no [sigstore], or ended before it could sign. \
    If its job's log shows its key, trust that with --key";

/// Who signed these very files, and the key that may have signed their list.
pub(super) fn vouch(bundle: &Inventory, trust: &IdentityTrust) -> Result<(ProvenIdentity, PublicKey), String> {
    if !bundle.files.contains_key(KEYLESS) {
        return Err(UNSIGNED.to_owned());
    }
    let checked = trust.check(bundle.text(KEYLESS)?, bundle.file(ATTESTATION)?);
    let (proven, signed) = checked.map_err(|problem| format!("{KEYLESS}: {problem}"))?;
    let key = signed["predicate"]["public_key"].as_str().and_then(PublicKey::parse);
    let key = key.filter(|key| signed == keyless::statement(&bundle.files, key.line()));
    Ok((proven, key.ok_or_else(|| format!("{KEYLESS} is for other files: one was changed, added or removed"))?))
}

/// Whether the trusted identity signed these files, whatever they say.
pub fn is_signed_as(dir: &Path, trust: &IdentityTrust) -> bool {
    Inventory::read(dir).is_ok_and(|bundle| vouch(&bundle, trust).is_ok())
}

pub(super) fn check(trust: &IdentityTrust, proven: &ProvenIdentity, key: &PublicKey, report: &Report) -> CheckResult {
    let ProvenIdentity { issuer, identity, repository, commit } = proven;
    let last = report.run.as_ref().ok_or("the journal records no run")?;
    if last.signer.public_key != key.line() {
        return Err(format!("the journal names the key {}, but {} signed it", last.signer.public_key, key.line()));
    }
    let certified = repository.split_once("://").map_or(repository.as_str(), |(_, rest)| rest);
    // Nothing but this certificate vouches for an earlier run, so that must be of the same repository.
    for run in report.runs() {
        let (forge, name) = run.forge().zip(run.repository()).ok_or("a run claims no repository")?;
        let claimed = format!("{forge}/{name}");
        // Were the owner passed off as part of the server, the same address would give another name.
        if !claimed.eq_ignore_ascii_case(certified) || forge.contains('/') {
            return Err(format!(
                "a run claims the repository {name} at {forge}, but the certificate is for {repository}"
            ));
        }
        if !trust.repositories.is_empty() && !trust.repositories.iter().any(|pattern| pattern.matches(name)) {
            return Err(format!("the certificate is for {name}, which --repository does not match"));
        }
    }
    let claimed = last.identity.get("commit").ok_or("the run claims no commit")?;
    if !claimed.eq_ignore_ascii_case(commit) {
        return Err(format!("the run claims the commit {claimed}, but the certificate is for {commit}"));
    }
    Ok(format!("proven by {issuer}: {identity} ran for {repository} at {commit}"))
}
