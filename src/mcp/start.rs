//! Starts the operator's MCP servers, each with only what it declares.

use std::collections::BTreeSet;
use std::rc::Rc;

use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use tokio::task::spawn_blocking;

use super::{Channel, Servers};
use crate::config::{McpProgram, McpServer, McpTransport, Settings};
use crate::host::Host;
use crate::net::{ConnectOptions, Endpoint};
use crate::outcome::Ending;
use crate::policy::Policy;
use crate::sandbox::{self, CheckoutLock, Confinement, ServerHome};

/// The servers that a run starts. One whose every tool the policy denies is not among them.
fn wanted<'a>(settings: &'a Settings, policy: &'a Policy) -> impl Iterator<Item = &'a McpServer> {
    settings.mcp.iter().filter(|server| policy.offers_server(&server.name))
}

/// The names of the programs that `start` runs outside the sandbox.
pub fn unconfined(settings: &Settings, policy: &Policy) -> BTreeSet<String> {
    let is_unconfined = |server: &&McpServer| server.program().is_some_and(|program| !program.sandbox.enabled);
    wanted(settings, policy).filter(is_unconfined).map(|server| server.name.clone()).collect()
}

/// `commands` gives the confinement of the run's commands, from which each server's is derived.
pub async fn start(
    settings: &Settings,
    policy: &Policy,
    host: &Host,
    lock: CheckoutLock,
    commands: impl Fn() -> Confinement,
) -> Result<Servers, Ending> {
    let programs = wanted(settings, policy)
        .filter_map(|server| Some((server.name.clone(), server.program()?.clone(), commands())));
    let programs: Vec<_> = programs.collect();
    let homes = spawn_blocking(move || ServerHome::for_each(programs, &lock)).await.map_err(sandbox::failure)?;
    let mut homes = homes.into_iter();
    let routes = wanted(settings, policy).filter_map(|server| {
        let route = match &server.transport {
            McpTransport::Stdio(program) => homes.next()?.and_then(|home| stdio(program, home, host)),
            McpTransport::Http { url, headers_env } => http(server, url, headers_env, host),
        };
        Some((server, route))
    });
    Ok(Servers::connect(routes.collect(), |tool| policy.offers(tool)).await?)
}

fn stdio(program: &McpProgram, home: ServerHome, host: &Host) -> Result<Channel, String> {
    let secrets = program.secret_env.iter().map(|name| Ok((name.clone(), secret(name, host)?)));
    Ok(Channel::Stdio { secrets: secrets.collect::<Result<_, String>>()?, home: Rc::new(home) })
}

fn http(server: &McpServer, url: &Url, headers_env: &[(HeaderName, String)], host: &Host) -> Result<Channel, String> {
    let headers = headers_env.iter().map(|(name, variable)| {
        let value = HeaderValue::from_str(secret(variable, host)?.expose_secret());
        let mut value = value.map_err(|_| format!("{variable} must hold one line of text"))?;
        value.set_sensitive(true);
        Ok((name.clone(), value))
    });
    let headers = headers.collect::<Result<_, String>>()?;
    let options = ConnectOptions::usual(server.start_timeout + server.call_timeout);
    let client = Endpoint::new(url, options, &host.environment).and_then(|endpoint| endpoint.client().cloned());
    let client = client.map_err(|failure| failure.message)?;
    Ok(Channel::Http { client, url: url.to_string(), headers })
}

fn secret(name: &str, host: &Host) -> Result<SecretString, String> {
    host.environment.secret(name).ok_or_else(|| format!("{name} is not set; give the job this secret"))
}
