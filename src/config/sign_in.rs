//! A `sign_in` table: how the CI job's identity token becomes a vendor's short-lived credential.

use reqwest::Url;

use super::document::Document;
use super::error::{ConfigError, unknown};
use super::schema::{Optional, SignInTable};
use super::spanned::Spanned;
use super::values::{has_credentials, host_label, is_local_address, label, variable_name, web_url};

const ID_TOKEN_VARIABLE: &str = "COUNTERFOIL_ID_TOKEN";
pub const TOKEN_REQUEST_URL: &str = "ACTIONS_ID_TOKEN_REQUEST_URL";
pub const TOKEN_REQUEST_TOKEN: &str = "ACTIONS_ID_TOKEN_REQUEST_TOKEN";
/// Whoever has these can act as the job.
pub(super) const IDENTITY_VARIABLES: [&str; 4] =
    [ID_TOKEN_VARIABLE, "SIGSTORE_ID_TOKEN", TOKEN_REQUEST_URL, TOKEN_REQUEST_TOKEN];
const VENDORS: [&str; 5] = ["anthropic", "openai", "aws", "google", "azure"];

#[derive(Debug, Clone, PartialEq)]
pub struct SignInSettings {
    pub exchange: Exchange,
    /// Where the job's token is exchanged.
    pub token_url: Url,
    pub audience: String,
    /// Holds the job's token where the CI service hands one over, as GitLab does.
    pub token_env: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Exchange {
    Anthropic {
        federation_rule_id: String,
        organization_id: String,
        service_account_id: Option<String>,
        workspace_id: Option<String>,
    },
    OpenAi {
        identity_provider_id: String,
        service_account_id: String,
    },
    Aws {
        role_arn: String,
        region: String,
    },
    Google {
        /// From `projects/`.
        provider: String,
        /// With a service account.
        impersonation_url: Option<Url>,
    },
    Azure {
        client_id: String,
        scope: String,
    },
}

/// What follows from the provider or archive that signs in.
pub(super) struct Purpose<'a> {
    pub aws_region: Option<&'a str>,
    pub azure_scope: &'a str,
}

/// Reads the keys of one table, and remembers which.
struct Keys<'a> {
    document: &'a Document,
    table: &'a SignInTable,
    used: Vec<&'static str>,
}

impl SignInSettings {
    pub(super) fn read(document: &Document, table: &SignInTable, purpose: &Purpose<'_>) -> Result<Self, ConfigError> {
        let mut keys = Keys { document, table, used: Vec::new() };
        let (exchange, usual_url, usual_audience) = keys.exchange(purpose)?;
        keys.refuse_unused()?;
        let audience = document.optional(&table.audience, |text| label("`audience`", text))?;
        let token_url = match document.optional(&table.token_url, |url| secure_url(url))? {
            Some(url) => url,
            None => document.check(&table.with, |_| secure_url(&usual_url))?,
        };
        let token_env = document.optional(&table.token_env, |name| variable_name("`token_env`", name))?;
        Ok(Self {
            audience: audience.or(usual_audience).ok_or_else(|| keys.lacks("audience"))?,
            token_env: token_env.unwrap_or_else(|| ID_TOKEN_VARIABLE.to_owned()),
            exchange,
            token_url,
        })
    }
}

impl Keys<'_> {
    /// With the vendor's own address, and its usual audience if it has one.
    fn exchange(&mut self, purpose: &Purpose<'_>) -> Result<(Exchange, String, Option<String>), ConfigError> {
        let usual = |text: &str| text.to_owned();
        Ok(match self.table.with.get_ref().trim().to_lowercase().as_str() {
            "anthropic" => {
                let exchange = Exchange::Anthropic {
                    federation_rule_id: self.needed("federation_rule_id", label)?,
                    organization_id: self.needed("organization_id", label)?,
                    service_account_id: self.optional("service_account_id", label)?,
                    workspace_id: self.optional("workspace_id", label)?,
                };
                (exchange, usual("https://api.anthropic.com/v1/oauth/token"), Some(usual("https://api.anthropic.com")))
            }
            "openai" => {
                let identity_provider_id = self.needed("identity_provider_id", label)?;
                let service_account_id = self.needed("service_account_id", label)?;
                (
                    Exchange::OpenAi { identity_provider_id, service_account_id },
                    usual("https://auth.openai.com/oauth/token"),
                    None,
                )
            }
            "aws" => {
                let region = self.optional("region", host_label)?.or(purpose.aws_region.map(usual));
                let region = region.ok_or_else(|| self.lacks("region"))?;
                let url = format!("https://sts.{region}.amazonaws.com/");
                // A key for Bedrock holds only in the region that it is sent to.
                let region = purpose.aws_region.map_or(region, usual);
                (
                    Exchange::Aws { role_arn: self.needed("role_arn", label)?, region },
                    url,
                    Some(usual("sts.amazonaws.com")),
                )
            }
            "google" => {
                let provider = self.needed("workload_identity_provider", workload_provider)?;
                let of_account =
                    self.optional("service_account", |what, account| impersonation_url(&label(what, account)?))?;
                let impersonation_url = self.optional("impersonation_url", |_, url| secure_url(url))?.or(of_account);
                let audience = format!("https://iam.googleapis.com/{provider}");
                (
                    Exchange::Google { provider, impersonation_url },
                    usual("https://sts.googleapis.com/v1/token"),
                    Some(audience),
                )
            }
            "azure" => {
                let tenant =
                    self.needed("tenant_id", |what, id| host_label(what, &id.replace('.', "-")).and(label(what, id)))?;
                let scope = self.optional("scope", label)?.unwrap_or_else(|| usual(purpose.azure_scope));
                let url = format!("https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token");
                (
                    Exchange::Azure { client_id: self.needed("client_id", label)?, scope },
                    url,
                    Some(usual("api://AzureADTokenExchange")),
                )
            }
            other => return Err(self.document.place(&self.table.with).error(unknown("vendor", other, &VENDORS))),
        })
    }

    /// The keys that only some vendors take.
    fn all(&self) -> impl Iterator<Item = (&'static str, &Spanned<String>)> {
        let table = self.table;
        let keys: [(_, &Optional<String>); _] = [
            ("federation_rule_id", &table.federation_rule_id),
            ("organization_id", &table.organization_id),
            ("service_account_id", &table.service_account_id),
            ("workspace_id", &table.workspace_id),
            ("identity_provider_id", &table.identity_provider_id),
            ("role_arn", &table.role_arn),
            ("region", &table.region),
            ("workload_identity_provider", &table.workload_identity_provider),
            ("service_account", &table.service_account),
            ("impersonation_url", &table.impersonation_url),
            ("tenant_id", &table.tenant_id),
            ("client_id", &table.client_id),
            ("scope", &table.scope),
        ];
        keys.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))
    }

    fn optional<T>(
        &mut self,
        key: &'static str,
        convert: impl FnOnce(&str, &str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        self.used.push(key);
        let value = self.all().find(|(name, _)| *name == key);
        value.map(|(_, value)| self.document.check(value, |text| convert(&format!("`{key}`"), text))).transpose()
    }

    fn needed<T>(
        &mut self,
        key: &'static str,
        convert: impl FnOnce(&str, &str) -> Result<T, String>,
    ) -> Result<T, ConfigError> {
        self.optional(key, convert)?.ok_or_else(|| self.lacks(key))
    }

    fn lacks(&self, key: &str) -> ConfigError {
        self.document.place(&self.table.with).error(format!("signing in with this vendor needs `{key}`; add it"))
    }

    fn refuse_unused(&self) -> Result<(), ConfigError> {
        self.all().find(|(name, _)| !self.used.contains(name)).map_or(Ok(()), |(name, value)| {
            Err(self.document.place(value).error(format!("`{name}` belongs to another vendor's sign-in; remove it")))
        })
    }
}

/// The job's token goes there.
fn secure_url(text: &str) -> Result<Url, String> {
    let url =
        web_url(text.trim()).filter(|url| !has_credentials(url) && (url.scheme() == "https" || is_local_address(url)));
    url.ok_or_else(|| {
        "write a full https address, without a credential; http serves only a loopback or private one".into()
    })
}

/// Google's console shows the name with its host in front.
fn workload_provider(what: &str, text: &str) -> Result<String, String> {
    let name = label(what, text)?;
    let name = name.split_once("//iam.googleapis.com/").map_or(name.as_str(), |(_, name)| name);
    let shape = "projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME";
    let fits = name.starts_with("projects/") && name.split('/').count() == shape.split('/').count();
    if fits { Ok(name.to_owned()) } else { Err(format!("write {what} as {shape}")) }
}

fn impersonation_url(account: &str) -> Result<Url, String> {
    if !account.contains('@') || account.contains(['/', '?', '#', ' ', '\\']) {
        return Err("`service_account` is the account's email address".to_owned());
    }
    secure_url(&format!(
        "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{account}:generateAccessToken"
    ))
}
