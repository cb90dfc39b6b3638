//! The way to a server: proxy and certificates, and what to say when there is no getting through.

use std::cell::OnceCell;
use std::error::Error;
use std::io;
use std::path::Path;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Certificate, Client, Proxy, Url, redirect};

use super::Fault;
use super::credentials::{Variables, read_file};
use crate::config::{Provider, parse_proxy};
use crate::outcome::{ErrorCode, Failure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
pub const CA_FILE_BYTES: u64 = 4 << 20;

pub const PROXY_VARIABLES: [(&str, [&str; 4]); 2] = [
    ("https", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]),
    ("http", ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"]),
];

pub struct Network {
    host: String,
    proxy: Option<Url>,
    uses_tls: bool,
    authorities: Vec<Certificate>,
    idle_timeout: Duration,
    /// Made on first use: loading the system's certificates takes longer than the rest of start-up.
    client: OnceCell<Client>,
}

impl Network {
    pub fn new(provider: &Provider, variables: Variables<'_>) -> Result<Self, Failure> {
        let proxy = match &provider.access.proxy {
            None if !provider.is_local() => environment_proxy(&provider.base_url, variables)?,
            declared => declared.clone(),
        };
        Ok(Self {
            host: provider.base_url.authority().to_owned(),
            uses_tls: [proxy.as_ref(), Some(&provider.base_url)].iter().flatten().any(|url| url.scheme() == "https"),
            proxy,
            authorities: provider.access.ca_file.as_deref().map(authorities).transpose()?.unwrap_or_default(),
            idle_timeout: provider.idle_timeout,
            client: OnceCell::new(),
        })
    }

    pub fn client(&self) -> Result<&Client, Fault> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = self.build().map_err(|error| {
            let message = format!(
                "cannot load certificates ({}): check SSL_CERT_FILE, install the system's, or set the provider's ca_file",
                cause(error)
            );
            Fault::permanent(ErrorCode::Configuration, message)
        })?;
        Ok(self.client.get_or_init(|| client))
    }

    fn build(&self) -> reqwest::Result<Client> {
        let builder = Client::builder()
            .user_agent(concat!("counterfoil/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(self.idle_timeout);
        let builder = match &self.proxy {
            Some(proxy) => builder.proxy(Proxy::all(proxy.clone())?),
            None => builder.no_proxy(),
        };
        if self.uses_tls { builder.tls_certs_merge(self.authorities.clone()) } else { builder.tls_certs_only([]) }
            .build()
    }

    pub fn connect_fault(&self, error: reqwest::Error) -> Fault {
        let tls = chain(&error).find_map(|error| error.downcast_ref::<rustls::Error>()).cloned();
        let (cause, mut target, mut suspect) = (cause(error), self.host.clone(), "the base URL");
        if let Some(proxy) = &self.proxy {
            // The origin leaves out the user and the password.
            target.push_str(&format!(" through the proxy {}", proxy.origin().ascii_serialization()));
            suspect = "the proxy, NO_PROXY and the base URL";
        }
        let failed = |advice: &str| format!("cannot connect to {target} ({cause}): {advice}");
        match tls {
            Some(rustls::Error::InvalidCertificate(_)) => Fault::permanent(
                ErrorCode::Provider,
                failed(
                    "the TLS certificate is not trusted. If a private CA issued it, name that CA's PEM file in the \
                     provider's ca_file, or in SSL_CERT_FILE",
                ),
            ),
            Some(rustls::Error::InvalidMessage(_)) => Fault::permanent(
                ErrorCode::Provider,
                failed("the answer is not TLS; check the port, and http or https"),
            ),
            // The HTTP client has no public type for a 407 to CONNECT.
            _ if cause.contains("proxy authorization required") => {
                Fault::permanent(ErrorCode::Authentication, failed("check the user and password in the proxy's URL"))
            }
            _ => Fault::transient(failed(&format!("check {suspect}"))),
        }
    }
}

/// A proxy that is set but unusable is an error: going round it could break the company's rules.
fn environment_proxy(url: &Url, variables: Variables<'_>) -> Result<Option<Url>, Failure> {
    let mut names = PROXY_VARIABLES.iter().filter(|(scheme, _)| *scheme == url.scheme()).flat_map(|(_, names)| names);
    let Some((name, value)) = names.find_map(|name| Some((name, variables(name)?))) else { return Ok(None) };
    let exceptions = variables("NO_PROXY").or_else(|| variables("no_proxy")).unwrap_or_default();
    // The matcher is asked only whether the exceptions apply, so any proxy will do.
    let matcher = Matcher::builder().all("proxy.invalid").no(exceptions).build_lossy();
    if url.as_str().parse().is_ok_and(|uri| matcher.intercept(&uri).is_none()) {
        return Ok(None);
    }
    parse_proxy(value).map(Some).map_err(|problem| Failure::new(ErrorCode::Configuration, format!("{name}: {problem}")))
}

fn authorities(path: &Path) -> Result<Vec<Certificate>, Failure> {
    let unusable = |why: String| {
        let message = format!("cannot use the ca_file {} ({why}): give a file of PEM certificates", path.display());
        Failure::new(ErrorCode::Configuration, message)
    };
    let text = read_file(path, CA_FILE_BYTES).map_err(|error| unusable(error.to_string()))?;
    let certificates = Certificate::from_pem_bundle(text.as_bytes()).map_err(|error| unusable(cause(error)))?;
    if certificates.is_empty() {
        return Err(unusable("it holds no certificate".to_owned()));
    }
    // Only building a client parses them.
    Client::builder()
        .no_proxy()
        .tls_certs_only(certificates.clone())
        .build()
        .map_err(|error| unusable(cause(error)))?;
    Ok(certificates)
}

/// The innermost cause is the one that tells a user something. It never shows the URL, whose query may be secret.
pub fn cause(error: reqwest::Error) -> String {
    chain(&error.without_url()).last().map(ToString::to_string).unwrap_or_default()
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // The `source` of an I/O error skips the error that it wraps.
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    })
}
