//! Each vendor's exchange of the job's token for a credential of its own.

use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::seen::{Fault, SeenSecrets};
use crate::config::{Exchange, SignInSettings};

const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";
const GOOGLE_CLOUD: &str = "https://www.googleapis.com/auth/cloud-platform";
/// What is assumed of a token that comes without its life.
const SHORTEST_USUAL_LIFE: Duration = Duration::from_secs(300);

pub enum Credential {
    Bearer(SecretString),
    Aws(AwsSession),
}

pub struct AwsSession {
    pub key_id: String,
    pub secret: SecretString,
    pub token: SecretString,
    pub region: String,
}

#[derive(Deserialize)]
struct OAuthReply {
    access_token: String,
    /// Some of Azure's endpoints give it as text.
    #[serde(default)]
    expires_in: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ImpersonationReply {
    access_token: String,
    expire_time: DateTime<Utc>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StsReply {
    assume_role_with_web_identity_result: StsResult,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StsResult {
    credentials: StsCredentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StsCredentials {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: DateTime<Utc>,
}

pub(super) struct Exchanger {
    pub settings: SignInSettings,
    pub client: Client,
    /// For Google's second step, which has its own address.
    pub impersonation: Option<(Client, Url)>,
}

impl Exchanger {
    /// The credential, and how long it lasts.
    pub async fn exchange(
        &self,
        job_token: &SecretString,
        seen: &SeenSecrets,
    ) -> Result<(Credential, Duration), Fault> {
        let body = seen.send(self.request(job_token.expose_secret())).await?;
        // A parser's own message could quote the credential.
        let malformed = || Fault::lasting("its answer holds no credential");
        if let Exchange::Aws { region, .. } = &self.settings.exchange {
            let reply: StsReply = quick_xml::de::from_str(&body).map_err(|_| malformed())?;
            let its = reply.assume_role_with_web_identity_result.credentials;
            let (secret, token) = (seen.keep(its.secret_access_key), seen.keep(its.session_token));
            let session = AwsSession { key_id: its.access_key_id, secret, token, region: region.clone() };
            return Ok((Credential::Aws(session), life_until(its.expiration)));
        }
        let OAuthReply { access_token, expires_in } = serde_json::from_str(&body).map_err(|_| malformed())?;
        let token = seen.keep(access_token);
        let Some((client, url)) = &self.impersonation else {
            let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
            let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            return Ok((Credential::Bearer(token), life.unwrap_or(SHORTEST_USUAL_LIFE)));
        };
        let request = client.post(url.clone()).bearer_auth(token.expose_secret());
        let body = seen.send(with_json(request, json!({"scope": [GOOGLE_CLOUD], "lifetime": "3600s"}))).await;
        let body = body.map_err(|fault| fault.within(|cause| format!("for the service account, {cause}")))?;
        let reply: ImpersonationReply = serde_json::from_str(&body).map_err(|_| malformed())?;
        Ok((Credential::Bearer(seen.keep(reply.access_token)), life_until(reply.expire_time)))
    }

    fn request(&self, job_token: &str) -> RequestBuilder {
        let post = self.client.post(self.settings.token_url.clone());
        match &self.settings.exchange {
            Exchange::Anthropic { federation_rule_id, organization_id, service_account_id, workspace_id } => with_json(
                post.header("anthropic-beta", "oauth-2025-04-20,oidc-federation-2026-04-01"),
                json!({
                    "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
                    "assertion": job_token,
                    "federation_rule_id": federation_rule_id,
                    "organization_id": organization_id,
                    "service_account_id": service_account_id,
                    "workspace_id": workspace_id,
                }),
            ),
            Exchange::OpenAi { identity_provider_id, service_account_id } => with_json(
                post,
                json!({
                    "grant_type": TOKEN_EXCHANGE,
                    "subject_token": job_token,
                    "subject_token_type": JWT,
                    "identity_provider_id": identity_provider_id,
                    "service_account_id": service_account_id,
                }),
            ),
            Exchange::Aws { role_arn, .. } => with_form(
                post,
                &[
                    ("Action", "AssumeRoleWithWebIdentity"),
                    ("Version", "2011-06-15"),
                    ("RoleArn", role_arn),
                    ("RoleSessionName", "counterfoil"),
                    ("WebIdentityToken", job_token),
                    ("DurationSeconds", "3600"),
                ],
            ),
            Exchange::Google { provider, impersonation_url } => with_form(
                post,
                &[
                    ("grant_type", TOKEN_EXCHANGE),
                    ("audience", &format!("//iam.googleapis.com/{provider}")),
                    (
                        "scope",
                        if impersonation_url.is_some() { "https://www.googleapis.com/auth/iam" } else { GOOGLE_CLOUD },
                    ),
                    ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
                    ("subject_token", job_token),
                    ("subject_token_type", JWT),
                ],
            ),
            Exchange::Azure { client_id, scope } => with_form(
                post,
                &[
                    ("grant_type", "client_credentials"),
                    ("client_id", client_id),
                    ("scope", scope),
                    ("client_assertion", job_token),
                    ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
                ],
            ),
        }
    }
}

/// Fields that are null are left out.
fn with_json(request: RequestBuilder, mut body: Value) -> RequestBuilder {
    body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    request.header(CONTENT_TYPE, "application/json").body(body.to_string())
}

fn with_form(request: RequestBuilder, fields: &[(&str, &str)]) -> RequestBuilder {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)
}

fn life_until(end: DateTime<Utc>) -> Duration {
    (end - Utc::now()).to_std().unwrap_or_default()
}
