//! Checks a Sigstore bundle against a saved trust root, an issuer and a pattern of identities. No network.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use sigstore_verify::trust_root::TrustedRoot;
use sigstore_verify::types::Bundle;
use sigstore_verify::{VerificationPolicy, Verifier};

use super::PAYLOAD_TYPE;
use crate::evidence::event::RepositoryPattern;
use crate::text;

/// Whose keyless signatures count.
#[derive(Clone)]
pub struct IdentityTrust {
    verifier: Arc<Verifier>,
    policy: VerificationPolicy,
    pub terms: TrustedIdentity,
    /// Any repository if there are none.
    pub repositories: Vec<RepositoryPattern>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct TrustedIdentity {
    pub issuer: String,
    /// `*` stands for any text.
    pub identity: String,
    /// Empty for any.
    pub repositories: Vec<String>,
    /// Whether jobs on self-hosted runners count.
    pub self_hosted: bool,
    pub trusted_root_sha256: String,
}

/// What a certificate says of the job that signed.
#[derive(Debug, Clone, Serialize)]
pub struct ProvenIdentity {
    pub issuer: String,
    /// The workflow that ran, with its ref.
    pub identity: String,
    /// With its server, as an address.
    pub repository: String,
    pub commit: String,
}

impl fmt::Debug for IdentityTrust {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.terms.fmt(out)
    }
}

impl IdentityTrust {
    /// Fails only for a `root` that is unusable.
    pub fn new(
        root: &str,
        issuer: &str,
        identity: &str,
        repositories: &[RepositoryPattern],
        self_hosted: bool,
    ) -> Result<Self, String> {
        let trusted_root_sha256 = super::sha256(root.as_bytes());
        let root = TrustedRoot::from_json(&text::json(root)?.to_string()).map_err(|error| error.to_string())?;
        // The auditor's root decides what is demanded, and never the bundle. A verified time is needed in any case.
        let mut policy = VerificationPolicy::any_identity().require_issuer(issuer);
        if root.tlogs.is_empty() {
            policy = policy.skip_tlog_unsafe();
        }
        if root.ctlogs.is_empty() {
            policy = policy.skip_sct();
        }
        let verifier = Arc::new(Verifier::new(&root).map_err(|error| error.to_string())?);
        let terms = TrustedIdentity {
            issuer: issuer.to_owned(),
            identity: identity.to_owned(),
            repositories: repositories.iter().map(ToString::to_string).collect(),
            self_hosted,
            trusted_root_sha256,
        };
        Ok(Self { verifier, policy, terms, repositories: repositories.to_vec() })
    }

    /// Who signed, and the statement. `subject` must be one of the statement's subjects.
    pub fn check(&self, bundle: &str, subject: &[u8]) -> Result<(ProvenIdentity, Value), String> {
        let bundle = Bundle::from_json(bundle).map_err(|error| error.to_string())?;
        let result = self.verifier.verify(subject, &bundle, &self.policy).map_err(|error| error.to_string())?;
        let identity = result.identity().ok_or("its certificate names nobody")?.as_str();
        if !is_named_by(&self.terms.identity, identity) {
            return Err(format!("it was signed by {identity}, which --identity does not match"));
        }
        let job = result.certificate().map(|certificate| certificate.ci_claims.clone());
        // A repository's maintainers can register a runner of their own, and take the token from it.
        let runner = job.as_ref().and_then(|job| job.runner_environment.as_deref());
        if !self.terms.self_hosted && !matches!(runner, Some("github-hosted" | "gitlab-hosted")) {
            return Err("its certificate names no hosted runner; if you control all runners, give --self-hosted".into());
        }
        let source = job.and_then(|job| job.source_repository_uri.zip(job.source_repository_digest));
        let (repository, commit) = source.ok_or("its certificate names no repository or no commit")?;
        let statement = statement_in(&bundle).ok_or("it holds no in-toto statement")?;
        let (issuer, identity) = (self.terms.issuer.clone(), identity.to_owned());
        Ok((ProvenIdentity { issuer, identity, repository, commit }, statement))
    }
}

/// A branch's name may hold an `@`, so a `*` that took one could pass any branch off as the trusted ref.
fn is_named_by(pattern: &str, identity: &str) -> bool {
    let at_signs = |text: &str| text.matches('@').count();
    text::wildcard(pattern, identity) && at_signs(identity) <= at_signs(pattern).max(1)
}

/// From the parsed bundle, so that these are the very bytes that were verified.
fn statement_in(bundle: &Bundle) -> Option<Value> {
    let bundle = serde_json::to_value(bundle).ok()?;
    let envelope = Some(&bundle["dsseEnvelope"]).filter(|envelope| envelope["payloadType"] == PAYLOAD_TYPE)?;
    serde_json::from_slice(&BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?).ok()
}
