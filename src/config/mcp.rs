//! The MCP servers that the operator declares.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderName;

use super::document::Document;
use super::error::ConfigError;
use super::http::secret_headers;
use super::key_variables::holds_key;
use super::listing::ListedSetting;
use super::mcp_name::{MAX_NAME_BYTES, is_server_name};
use super::mcp_sandbox::{Bounds, ServerGrants};
use super::place::Place;
use super::provider::Provider;
use super::schema;
use super::spanned::Spanned;
use super::units::parse_duration;
use super::values::{has_credentials, is_local_address, jurisdiction, label, variable_name, web_url};
use crate::evidence::event::{Jurisdiction, Recipient};

const MAX_SERVERS: usize = 32;
const START_TIMEOUT: Duration = Duration::from_secs(30);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, Clone)]
pub struct McpServer {
    pub name: String,
    pub jurisdiction: Jurisdiction,
    pub transport: McpTransport,
    pub start_timeout: Duration,
    pub call_timeout: Duration,
    /// The run may go on without it.
    pub optional: bool,
    pub place: Place,
}

#[derive(Debug, Clone)]
pub enum McpTransport {
    Stdio(McpProgram),
    /// Each header comes with the variable that holds its secret value.
    Http {
        url: Url,
        headers_env: Vec<(HeaderName, String)>,
    },
}

#[derive(Debug, Clone)]
pub struct McpProgram {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Variables of the job that the program also gets.
    pub secret_env: Vec<String>,
    pub in_workspace: bool,
    pub sandbox: ServerGrants,
}

impl McpServer {
    pub fn secret_variables(&self) -> Vec<&str> {
        match &self.transport {
            McpTransport::Stdio(program) => program.secret_env.iter().map(String::as_str).collect(),
            McpTransport::Http { headers_env, .. } => headers_env.iter().map(|(_, name)| name.as_str()).collect(),
        }
    }

    pub fn program(&self) -> Option<&McpProgram> {
        match &self.transport {
            McpTransport::Stdio(program) => Some(program),
            McpTransport::Http { .. } => None,
        }
    }

    pub fn is_local(&self) -> bool {
        self.jurisdiction.is_local()
    }

    pub fn recipient(&self) -> Recipient {
        let host = match &self.transport {
            McpTransport::Stdio(_) => "stdio",
            McpTransport::Http { url, .. } => url.authority(),
        };
        Recipient {
            id: format!("mcp:{}", self.name),
            model: String::new(),
            api: "mcp".to_owned(),
            host: host.to_owned(),
            jurisdiction: Some(self.jurisdiction.clone()),
            prices: None,
            factors: None,
        }
    }

    pub(super) fn entry(&self) -> ListedSetting {
        let mut value = serde_json::json!({ "host": self.recipient().host, "jurisdiction": self.jurisdiction });
        if let Some(program) = self.program() {
            value["sandbox"] = program.sandbox.enabled.into();
        }
        ListedSetting::new(&format!("mcp.{}", self.name), value, Some(&self.place))
    }

    fn read(document: &Document, table: &schema::McpTable) -> Result<Self, ConfigError> {
        let place = document.place(&table.name);
        let name = document.check(&table.name, |name| {
            is_server_name(name).then(|| name.clone()).ok_or(format!(
                "write a `name` of up to {MAX_NAME_BYTES} letters, digits, `-` and single `_`, such as tracker"
            ))
        })?;
        let jurisdiction = document.check(&table.jurisdiction, |text| jurisdiction(text))?;
        let for_program = !(table.args.is_empty() && table.env.is_empty() && table.secret_env.is_empty())
            || table.in_workspace
            || table.sandbox.is_some();
        let transport = match (&table.command, &table.url) {
            (Some(command), None) if table.headers_env.is_empty() => program(document, table, command)?,
            (None, Some(url)) if !for_program => endpoint(document, table, url, &jurisdiction)?,
            _ => {
                return Err(place.error(
                    "give either `command`, with any `args`, `env`, `secret_env`, `in_workspace` and `sandbox`, or \
                     `url`, with any `headers_env`",
                ));
            }
        };
        let duration = |key: &Option<Spanned<schema::Quantity>>, default| {
            key.as_ref().map_or(Ok(default), |text| document.check(text, |text| parse_duration(&text.0)))
        };
        let start_timeout = duration(&table.start_timeout, START_TIMEOUT)?;
        let call_timeout = duration(&table.call_timeout, CALL_TIMEOUT)?;
        Ok(Self { name, jurisdiction, transport, start_timeout, call_timeout, optional: table.optional, place })
    }
}

fn program(
    document: &Document,
    table: &schema::McpTable,
    command: &Spanned<String>,
) -> Result<McpTransport, ConfigError> {
    let command = document.check(command, |text| match label("`command`", text)? {
        text if text.starts_with('/') || !text.contains(['/', ' ']) => Ok(text),
        _ => Err("write a program's name, or its full path from `/`, and put its arguments in `args`".to_owned()),
    })?;
    let env = table
        .env
        .iter()
        .map(|(name, value)| document.check(value, |value| Ok((variable_name("`env`", name)?, value.clone()))));
    let secrets = table.secret_env.iter().map(|name| document.check(name, |name| variable_name("`secret_env`", name)));
    Ok(McpTransport::Stdio(McpProgram {
        command,
        args: table.args.clone(),
        env: env.collect::<Result<_, _>>()?,
        secret_env: secrets.collect::<Result<_, _>>()?,
        in_workspace: table.in_workspace,
        sandbox: ServerGrants::read(document, table)?,
    }))
}

fn endpoint(
    document: &Document,
    table: &schema::McpTable,
    url: &Spanned<String>,
    jurisdiction: &Jurisdiction,
) -> Result<McpTransport, ConfigError> {
    let url = document.check(url, |text| {
        let url = web_url(text).ok_or("`url` must be a full http or https URL, such as https://mcp.example.com/mcp")?;
        let problem = if has_credentials(&url) || url.query().is_some() {
            "`url` must hold no credentials and no query; name a secret's variable in `headers_env`"
        } else if jurisdiction.is_local() && !is_local_address(&url) {
            "\"local\" needs a `url` on localhost, or on a loopback or private address; use such an address, or \
             declare where the server is"
        } else if url.scheme() == "http" && !table.headers_env.is_empty() && !is_local_address(&url) {
            "a secret header goes over plain http only to a local address; use https"
        } else {
            return Ok(url);
        };
        Err(problem.to_owned())
    })?;
    Ok(McpTransport::Http { url, headers_env: secret_headers(document, &table.headers_env)? })
}

pub(super) fn apply(
    servers: &mut Vec<McpServer>,
    document: &Document,
    file: &schema::ConfigFile,
) -> Result<(), ConfigError> {
    for table in &file.mcp {
        let place = document.place(&table.name);
        document.require_operator("`mcp`", &place)?;
        let server = McpServer::read(document, table)?;
        if let Some(earlier) = servers.iter().find(|earlier| earlier.name.eq_ignore_ascii_case(&server.name)) {
            return Err(place.error(format!("a server at {} has this name; rename one", earlier.place)));
        }
        if servers.len() == MAX_SERVERS {
            return Err(place.error(format!("there are over {MAX_SERVERS} MCP servers; remove some")));
        }
        servers.push(server);
    }
    Ok(())
}

/// Holds each program to the limits, and gives a notice for all that they take away.
pub(super) fn limit(servers: &mut [McpServer], bounds: &Bounds) -> Vec<String> {
    let settle = |server: &mut McpServer| match &mut server.transport {
        McpTransport::Stdio(program) => program.sandbox.settle(&server.name, &server.place, bounds),
        McpTransport::Http { .. } => Vec::new(),
    };
    servers.iter_mut().flat_map(settle).collect()
}

pub(super) fn refuse_keys(servers: &[McpServer], providers: &[Provider]) -> Result<(), ConfigError> {
    for server in servers {
        if let Some(name) = server.secret_variables().into_iter().find(|name| holds_key(name, providers)) {
            let problem = format!("{name} holds a key, which MCP servers never get; give this one a secret of its own");
            return Err(server.place.clone().error(problem));
        }
    }
    Ok(())
}
