//! The token with which the CI service vouches for this job.

use reqwest::{Client, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::refused;
use super::seen::{Fault, SeenSecrets, TIMEOUT, patiently};
use crate::config::{TOKEN_REQUEST_TOKEN, TOKEN_REQUEST_URL};
use crate::host::Variables;
use crate::net::{ConnectOptions, Endpoint};
use crate::outcome::Failure;
use crate::redact::Redactor;

pub(super) enum TokenSource {
    /// GitLab gives a job one token, whose audience its pipeline has fixed.
    Given(SecretString),
    /// GitHub and Forgejo give a new one whenever they are asked.
    OnRequest { client: Client, url: Url, bearer: SecretString },
}

#[derive(Deserialize)]
struct Issued {
    value: String,
}

impl TokenSource {
    pub fn find(variable: Option<&str>, variables: &Variables) -> Result<Self, Failure> {
        if let Some(token) = variable.and_then(|name| variables.secret(name)) {
            return Ok(Self::Given(token));
        }
        let Some((url, bearer)) = variables.text(TOKEN_REQUEST_URL).zip(variables.secret(TOKEN_REQUEST_TOKEN)) else {
            return Err(refused(format!(
                "this job has no identity token. On GitHub give it `permissions: id-token: write`, on Forgejo \
                 `enable-openid-connect: true`, and on GitLab `id_tokens` with the name {}",
                variable.unwrap_or("that `token_env` gives")
            )));
        };
        let url = Url::parse(url)
            .map_err(|_| refused(format!("{TOKEN_REQUEST_URL} is no address; leave it as the runner set it")))?;
        let client = Endpoint::new(&url, ConnectOptions::usual(TIMEOUT), variables)?.client()?.clone();
        Ok(Self::OnRequest { client, url, bearer })
    }

    pub async fn fetch(&self, audience: &str, seen: &SeenSecrets) -> Result<SecretString, Fault> {
        let (client, mut url, bearer) = match self {
            Self::Given(token) => return Ok(seen.keep(token.clone())),
            Self::OnRequest { client, url, bearer } => (client, url.clone(), seen.keep(bearer.clone())),
        };
        url.query_pairs_mut().append_pair("audience", audience);
        let reply = seen.send(client.get(url).bearer_auth(bearer.expose_secret())).await;
        let issued = reply.and_then(|body| {
            serde_json::from_str::<Issued>(&body).map_err(|_| Fault::lasting("its answer holds none"))
        });
        let issued =
            issued.map_err(|fault| fault.within(|cause| format!("the CI service gave no identity token: {cause}")))?;
        Ok(seen.keep(issued.value))
    }
}

/// For those who present the token itself.
pub struct JobToken {
    source: TokenSource,
    redactor: Redactor,
}

impl JobToken {
    /// `variable` holds the token if it is set. Sends nothing.
    pub fn new(variable: Option<&str>, variables: &Variables, redactor: &Redactor) -> Result<Self, Failure> {
        Ok(Self { source: TokenSource::find(variable, variables)?, redactor: redactor.clone() })
    }

    pub fn is_offered(variable: &str, variables: &Variables) -> bool {
        [variable, TOKEN_REQUEST_TOKEN].iter().any(|name| variables.secret(name).is_some())
    }

    pub async fn fetch(&self, audience: &str) -> Result<SecretString, Failure> {
        let seen = SeenSecrets::default();
        let token = patiently(|| self.source.fetch(audience, &seen)).await;
        seen.teach(&self.redactor);
        token.map_err(|fault| refused(fault.cause))
    }
}
