//! The only route to HTTP: an endpoint with its proxy and certificates, and what to say when it cannot be reached.

pub mod gateway;
pub mod sigstore;
pub mod timestamp;

use std::cell::{Cell, OnceCell};
use std::error::Error;
use std::io;
use std::path::Path;
use std::time::Duration;

use chrono::{DateTime, Utc};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, Proxy, Url, redirect};

use crate::config::{is_local_address, parse_proxy};
use crate::host::Variables;
use crate::outcome::{ErrorCode, Failure};
use crate::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
pub const CA_FILE_BYTES: u64 = 4 << 20;

pub const PROXY_VARIABLES: [(&str, [&str; 4]); 2] = [
    ("https", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]),
    ("http", ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"]),
];

/// What the operator has declared about the way to a server.
#[derive(Clone, Copy)]
pub struct ConnectOptions<'a> {
    /// Without it, the environment's proxy serves every address that is not local.
    pub proxy: Option<&'a Url>,
    pub ca_file: Option<&'a Path>,
    /// How long the server may send nothing at all.
    pub idle_timeout: Duration,
}

/// Why no connection was made.
pub enum Unreachable {
    ForNow(String),
    ForGood(Failure),
}

/// One server. Its client follows no redirect and repeats no request.
pub struct Endpoint {
    host: String,
    proxy: Option<Url>,
    uses_tls: bool,
    authorities: Vec<Certificate>,
    idle_timeout: Duration,
    /// Made on first use: loading the system's certificates takes longer than the rest of start-up.
    client: OnceCell<Client>,
    reuses_connections: Cell<bool>,
    client_without_reuse: OnceCell<Client>,
}

impl ConnectOptions<'_> {
    pub fn usual(idle_timeout: Duration) -> Self {
        Self { proxy: None, ca_file: None, idle_timeout }
    }
}

impl Endpoint {
    pub fn new(url: &Url, options: ConnectOptions<'_>, variables: &Variables) -> Result<Self, Failure> {
        let proxy = match options.proxy {
            None => environment_proxy(url, variables)?,
            declared => declared.cloned(),
        };
        let uses_tls = proxy.iter().chain([url]).any(|url| url.scheme() == "https");
        Ok(Self {
            host: url.authority().to_owned(),
            uses_tls,
            proxy,
            authorities: options.ca_file.map(authorities).transpose()?.unwrap_or_default(),
            idle_timeout: options.idle_timeout,
            client: OnceCell::new(),
            reuses_connections: true.into(),
            client_without_reuse: OnceCell::new(),
        })
    }

    pub fn client(&self) -> Result<&Client, Failure> {
        let kept = if self.reuses_connections.get() { &self.client } else { &self.client_without_reuse };
        if let Some(client) = kept.get() {
            return Ok(client);
        }
        let client = self.build().map_err(|error| {
            let message = format!(
                "cannot load certificates ({}): check SSL_CERT_FILE, install the system's, or set the provider's ca_file",
                cause(error)
            );
            Failure::new(ErrorCode::Configuration, message)
        })?;
        Ok(kept.get_or_init(|| client))
    }

    /// Each later request gets a new connection.
    pub fn stop_reusing_connections(&self) {
        self.reuses_connections.set(false);
    }

    fn build(&self) -> reqwest::Result<Client> {
        let builder = Client::builder()
            .user_agent(concat!("counterfoil/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .pool_max_idle_per_host(if self.reuses_connections.get() { usize::MAX } else { 0 })
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(self.idle_timeout);
        let builder = match &self.proxy {
            Some(proxy) => builder.proxy(Proxy::all(proxy.clone())?),
            None => builder.no_proxy(),
        };
        if self.uses_tls { builder.tls_certs_merge(self.authorities.clone()) } else { builder.tls_certs_only([]) }
            .build()
    }

    pub fn unreachable(&self, error: reqwest::Error) -> Unreachable {
        let tls = chain(&error).find_map(|error| error.downcast_ref::<rustls::Error>()).cloned();
        let (cause, mut target, mut suspect) = (cause(error), self.host.clone(), "the base URL");
        if let Some(proxy) = &self.proxy {
            // The origin leaves out the user and the password.
            target.push_str(&format!(" through the proxy {}", proxy.origin().ascii_serialization()));
            suspect = "the proxy, NO_PROXY and the base URL";
        }
        let failed = |advice: &str| format!("cannot connect to {target} ({cause}): {advice}");
        let for_good = |code, message| Unreachable::ForGood(Failure::new(code, message));
        match tls {
            Some(rustls::Error::InvalidCertificate(_)) => for_good(
                ErrorCode::Provider,
                failed(
                    "the TLS certificate is not trusted. If a private CA issued it, name that CA's PEM file in the \
                     provider's ca_file, or in SSL_CERT_FILE",
                ),
            ),
            Some(rustls::Error::InvalidMessage(_)) => {
                for_good(ErrorCode::Provider, failed("the answer is not TLS; check the port, and http or https"))
            }
            // The HTTP client has no public type for a 407 to CONNECT.
            _ if cause.contains("proxy authorization required") => {
                for_good(ErrorCode::Authentication, failed("check the user and password in the proxy's URL"))
            }
            _ => Unreachable::ForNow(failed(&format!("check {suspect}"))),
        }
    }
}

/// A proxy that is set but unusable is an error: going round it could break the company's rules.
pub fn environment_proxy(url: &Url, variables: &Variables) -> Result<Option<Url>, Failure> {
    if is_local_address(url) {
        return Ok(None);
    }
    let mut names = PROXY_VARIABLES.iter().filter(|(scheme, _)| *scheme == url.scheme()).flat_map(|(_, names)| names);
    let Some((name, value)) = names.find_map(|name| Some((name, variables.text(name)?))) else { return Ok(None) };
    let exceptions = variables.text("NO_PROXY").or_else(|| variables.text("no_proxy")).unwrap_or_default();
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
    let text = text::read_regular(path, CA_FILE_BYTES).map_err(|error| unusable(error.to_string()))?;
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

pub fn requested_wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let number =
        |name, per_second: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? / per_second).ok();
    number("retry-after-ms", 1e3)
        .or_else(|| number("retry-after", 1.0))
        .or_else(|| (DateTime::parse_from_rfc2822(header("retry-after")?).ok()?.to_utc() - Utc::now()).to_std().ok())
}

/// `None` if the body is longer than `most_bytes`.
pub async fn read_body(mut response: reqwest::Response, most_bytes: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > most_bytes {
            return Ok(None);
        }
    }
    Ok(Some(body))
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
