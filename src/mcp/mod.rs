//! The client of the operator's MCP servers.

mod call;
mod catalogue;
mod connection;
mod process;
mod result;
mod schema;
mod start;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::join_all;
use serde_json::Value;

use crate::config::McpServer;
use crate::evidence::event::Recipient;
use crate::message::ToolSpec;
use crate::outcome::{ErrorCode, Failure};
use crate::tools::Output;
pub use call::McpCall;
use connection::{Channel, Connection, Unanswered};
pub use start::{start, unconfined};

/// Dropping this ends every server that was started, and whatever it started.
#[derive(Default)]
pub struct Servers {
    pub notices: Vec<String>,
    /// The servers that answered.
    pub recipients: Vec<Recipient>,
    /// The full name of each of their tools, offered or not.
    pub listed: Vec<String>,
    connections: Vec<Connection>,
    specs: Vec<ToolSpec>,
    /// For each offered name, the connection and the server's own name for the tool.
    tools: BTreeMap<String, (usize, String)>,
    /// Not yet on record.
    losses: RefCell<Vec<Loss>>,
}

/// An optional server that the run goes on without.
struct Loss {
    pub server: String,
    /// It may hold the server's own words.
    pub cause: String,
}

impl Servers {
    /// Connects to all at once. A route that could not be made comes as the reason.
    async fn connect(
        routes: Vec<(&McpServer, Result<Channel, String>)>,
        offers: impl Fn(&str) -> bool,
    ) -> Result<Self, Failure> {
        let attempts = routes
            .into_iter()
            .map(|(server, route)| async move { (server, async { Connection::open(server, route?).await }.await) });
        let mut servers = Self::default();
        for (server, attempt) in join_all(attempts).await {
            let name = &server.name;
            match attempt {
                Ok((connection, tools)) => {
                    servers.listed.extend(tools.iter().map(|tool| catalogue::full_name(name, &tool.name)));
                    for (spec, own_name) in catalogue::describe(name, tools, &offers, &mut servers.notices) {
                        servers.tools.insert(spec.name.clone(), (servers.connections.len(), own_name));
                        servers.specs.push(spec);
                    }
                    servers.connections.push(connection);
                    servers.recipients.push(server.recipient());
                }
                Err(cause) => servers.lose(server, "is unavailable", cause)?,
            }
        }
        servers.specs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(servers)
    }

    /// Fails unless the run may go on without the server.
    fn lose(&self, server: &McpServer, state: &str, cause: String) -> Result<(), Failure> {
        let McpServer { name, place, optional, .. } = server;
        if *optional {
            self.losses.borrow_mut().push(Loss { server: name.clone(), cause });
            return Ok(());
        }
        let message = format!(
            "the MCP server `{name}` ({place}) {state}: mend it, or give it `optional = true` if the work can do without"
        );
        Err(Failure { detail: Some(cause), ..Failure::new(ErrorCode::Mcp, message) })
    }

    /// The servers' homes, from which commands must be kept.
    pub fn private_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.connections.iter().filter_map(|connection| Some(connection.home.as_ref()?.private_folder()?.to_owned()))
    }

    pub fn specs(&self) -> &[ToolSpec] {
        &self.specs
    }

    /// Whether the tool's server is declared as "local".
    pub fn is_local(&self, tool: &str) -> bool {
        self.find(tool).is_some_and(|(connection, _)| connection.server.is_local())
    }

    /// `output_limit` is in characters. Dropping the future abandons the call, and leaves the server usable.
    pub async fn call(&self, tool: &str, arguments: Value, output_limit: usize) -> Output {
        let output = match (self.find(tool), arguments) {
            (None, _) => Output::of(Err("there is no such tool")),
            (Some((connection, name)), Value::Object(arguments)) => match connection.call(name, arguments).await {
                Ok(result) => result::with_hint(result::to_output(result), connection.home.as_deref()),
                Err(Unanswered { text, death }) => Output {
                    fault: death.and_then(|cause| self.lose(&connection.server, "has stopped", cause).err()),
                    ..Output::of(Err(text))
                },
            },
            _ => Output::of(Err("the arguments must be a JSON object")),
        };
        result::limited(output, output_limit)
    }

    fn find(&self, tool: &str) -> Option<(&Connection, &str)> {
        let (index, name) = self.tools.get(tool)?;
        Some((self.connections.get(*index)?, name))
    }
}
