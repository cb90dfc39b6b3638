//! How a provider is reached: key file, headers, query, proxy and certificates.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::document::Document;
use super::error::ConfigError;
use super::schema;
use super::sign_in::{Purpose, SignInSettings};
use super::spanned::Spanned;
use super::values::{variable_name, web_url};

/// The HTTP client sets these itself, and another value would corrupt the request.
const FRAMING_HEADERS: [&str; 5] = ["connection", "content-length", "content-type", "host", "transfer-encoding"];
const KEY_HEADERS: [&str; 4] = ["api-key", "authorization", "proxy-authorization", "x-api-key"];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HttpSettings {
    /// The header for the key, where it is not the api's own.
    pub auth_header: Option<HeaderName>,
    pub api_key_file: Option<PathBuf>,
    /// In place of a key.
    pub sign_in: Option<SignInSettings>,
    /// What to do if there is no key.
    pub key_advice: Option<&'static str>,
    pub headers: HeaderMap,
    /// Headers, each with the variable that holds its secret value.
    pub headers_env: Vec<(HeaderName, String)>,
    pub query: BTreeMap<String, String>,
    pub proxy: Option<Url>,
    pub ca_file: Option<PathBuf>,
}

impl HttpSettings {
    pub(super) fn read(
        &mut self,
        document: &Document,
        table: &schema::ProviderTable,
        region: Option<&str>,
    ) -> Result<(), ConfigError> {
        self.api_key_file = document.optional(&table.api_key_file, |path| full_path(path))?;
        self.ca_file = document.optional(&table.ca_file, |path| full_path(path))?;
        self.proxy = document.optional(&table.proxy, |url| parse_proxy(url))?;
        if let Some(sign_in) = &table.sign_in {
            if let Some(key) = table.api_key_env.as_ref().or(table.api_key_file.as_ref()).or(table.auth_header.as_ref())
            {
                return Err(document
                    .place(key)
                    .error("a provider that signs in has no key; remove this, or `sign_in`"));
            }
            let purpose = Purpose { aws_region: region, azure_scope: "https://ai.azure.com/.default" };
            self.sign_in = Some(SignInSettings::read(document, sign_in, &purpose)?);
        }
        self.query.clone_from(&table.query);
        if let Some(name) = &table.auth_header {
            self.auth_header = Some(document.check(name, |name| header_name(name))?);
        }
        for (name, value) in &table.headers {
            let (name, value) = document.check(value, |value| plain_header(name, value))?;
            self.headers.insert(name, value);
        }
        self.headers_env = secret_headers(document, &table.headers_env)?;
        Ok(())
    }
}

/// Reads `headers_env`: each header with the variable that holds its value.
pub(super) fn secret_headers(
    document: &Document,
    table: &BTreeMap<String, Spanned<String>>,
) -> Result<Vec<(HeaderName, String)>, ConfigError> {
    let header = |name: &str, variable: &str| Ok((header_name(name)?, variable_name("`headers_env`", variable)?));
    table.iter().map(|(name, variable)| document.check(variable, |variable| header(name, variable))).collect()
}

/// Like curl, takes `host:port` to mean HTTP.
pub fn parse_proxy(text: &str) -> Result<Url, String> {
    let url = if text.contains("://") { web_url(text) } else { web_url(&format!("http://{text}")) };
    // An unescaped `/`, `?` or `#` in a password would make the user name pass for the host.
    let is_bare = |url: &Url| url.path() == "/" && url.query().is_none() && url.fragment().is_none();
    url.filter(is_bare).ok_or_else(|| {
        "a proxy must be an http or https URL, such as http://proxy.example.com:3128, with any password percent-encoded"
            .to_owned()
    })
}

pub fn header_name(text: &str) -> Result<HeaderName, String> {
    match text.parse::<HeaderName>() {
        Ok(name) if FRAMING_HEADERS.contains(&name.as_str()) => {
            Err(format!("the header `{name}` cannot be set; remove it"))
        }
        Ok(name) => Ok(name),
        Err(_) => Err("write a header's name alone, such as x-team, without a colon or a space".to_owned()),
    }
}

fn plain_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let name = header_name(name)?;
    if KEY_HEADERS.contains(&name.as_str()) {
        return Err(format!(
            "`{name}` carries a key, which does not belong in a file; name its variable in `api_key_env` or `headers_env`"
        ));
    }
    Ok((name, value.parse().map_err(|_| "a header's value must be one line of text")?))
}

/// A relative path would be read from the checkout, which is not trusted.
fn full_path(text: &str) -> Result<PathBuf, String> {
    Some(PathBuf::from(text)).filter(|path| path.is_absolute()).ok_or("write the file's full path, from `/`".to_owned())
}
