//! The conversation with one server.

use std::cell::Cell;
use std::collections::HashMap;
use std::error::Error;
use std::rc::Rc;

use humantime::format_duration;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, Implementation, JsonObject,
    ProtocolVersion, Tool,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService, ServiceError,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use secrecy::SecretString;
use tokio::time::timeout;

use super::process::Process;
use crate::config::McpServer;
use crate::sandbox::ServerHome;
use crate::text::cut;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_PAGES: usize = 50;
/// Of a server's own words in a notice.
const QUOTED_CHARS: usize = 400;

type Client = RunningService<RoleClient, ClientConfig>;

pub enum Channel {
    Stdio { home: Rc<ServerHome>, secrets: Vec<(String, SecretString)> },
    Http { client: reqwest::Client, url: String, headers: HashMap<HeaderName, HeaderValue> },
}

pub struct Connection {
    pub server: McpServer,
    client: Client,
    /// Until the server is found dead.
    process: Cell<Option<Process>>,
    /// It must outlast the process.
    pub home: Option<Rc<ServerHome>>,
    is_dead: Cell<bool>,
}

pub struct Unanswered {
    /// For the model.
    pub text: String,
    /// The cause, if this call is the first to find the server dead.
    pub death: Option<String>,
}

struct NotGreeted {
    why: String,
    /// Whether the server answered the greeting with an error, as one without a handshake does.
    was_refused: bool,
}

impl From<String> for NotGreeted {
    fn from(why: String) -> Self {
        Self { why, was_refused: false }
    }
}

impl Connection {
    /// Tries the handshake first: a server that predates discovery may ignore that request, or die of it.
    pub async fn open(server: &McpServer, route: Channel) -> Result<(Self, Vec<Tool>), String> {
        let opened = match Self::open_by(server, &route, ClientLifecycleMode::Initialize).await {
            Err(NotGreeted { why: refusal, was_refused: true }) => {
                let discovery =
                    ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
                let opened = Self::open_by(server, &route, discovery).await;
                opened.map_err(|failed| format!("{refusal}; without `initialize`: {}", failed.why).into())
            }
            opened => opened,
        };
        opened.map_err(|failed| failed.why)
    }

    async fn open_by(
        server: &McpServer,
        route: &Channel,
        lifecycle: ClientLifecycleMode,
    ) -> Result<(Self, Vec<Tool>), NotGreeted> {
        let (greeted, process, home) = match route {
            Channel::Stdio { home, secrets } => {
                let (process, output, input) = Process::spawn(home, secrets).map_err(|error| {
                    let is_absent = error.kind() == std::io::ErrorKind::NotFound;
                    let remedy = if is_absent { "install it outside the workspace" } else { "check its table" };
                    format!("cannot run {} ({error}); {remedy}", home.program().display())
                })?;
                let transport = AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_MESSAGE_BYTES);
                (greet(server, transport, lifecycle).await, Some(process), Some(home.clone()))
            }
            Channel::Http { client, url, headers } => {
                let config = StreamableHttpClientTransportConfig::with_uri(url.clone())
                    .custom_headers(headers.clone())
                    .max_sse_event_size(MAX_MESSAGE_BYTES)
                    .max_json_response_size(MAX_MESSAGE_BYTES);
                (
                    greet(server, StreamableHttpClientTransport::with_client(client.clone(), config), lifecycle).await,
                    None,
                    None,
                )
            }
        };
        match greeted {
            Ok((client, tools)) => Ok((
                Self { server: server.clone(), client, process: process.into(), home, is_dead: false.into() },
                tools,
            )),
            Err(failed) => {
                Err(NotGreeted { why: with_last_words(failed.why, process, home.as_deref()).await, ..failed })
            }
        }
    }

    pub async fn call(&self, tool: &str, arguments: JsonObject) -> Result<CallToolResult, Unanswered> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let mut death = None;
        let problem = match timeout(self.server.call_timeout, self.client.call_tool(request)).await {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(ServiceError::McpError(error))) => format!("refused the call: {}", error.message),
            Ok(Err(error)) if self.still_answers().await => format!("gave no usable answer ({})", cause(&error)),
            Ok(Err(error)) => {
                if !self.is_dead.replace(true) {
                    death = Some(with_last_words(cause(&error), self.process.take(), self.home.as_deref()).await);
                }
                "has stopped; go on without its tools".to_owned()
            }
            Err(_) => format!(
                "did not answer within {}; the call may still take effect",
                format_duration(self.server.call_timeout)
            ),
        };
        Err(Unanswered { text: format!("the MCP server `{}` {problem}", self.server.name), death })
    }

    /// One failed request, as through a busy gateway, is not yet a dead server. Not every protocol version has a ping.
    async fn still_answers(&self) -> bool {
        let listed = timeout(self.server.start_timeout, self.client.list_tools(None)).await;
        matches!(listed, Ok(Ok(_) | Err(ServiceError::McpError(_))))
    }
}

async fn with_last_words(why: String, process: Option<Process>, home: Option<&ServerHome>) -> String {
    let Some(process) = process else { return why };
    let words = process.last_words().await;
    let said = Some(words.trim()).filter(|words| !words.is_empty());
    let said = said.map(|words| format!("it said: {}", cut::tail(words, QUOTED_CHARS)));
    let hint = home.and_then(|home| home.hint_at_death(&words));
    [why].into_iter().chain(said).chain(hint).collect::<Vec<_>>().join("; ")
}

/// Declares no capability, so a server can ask for no model call, input or folder.
async fn greet(
    server: &McpServer,
    transport: impl Transport<RoleClient> + 'static,
    lifecycle: ClientLifecycleMode,
) -> Result<(Client, Vec<Tool>), NotGreeted> {
    let identity = Implementation::new("counterfoil", env!("CARGO_PKG_VERSION"));
    let mut config = ClientConfig::new(ClientCapabilities::default(), identity);
    if matches!(lifecycle, ClientLifecycleMode::Initialize) {
        config = config.with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    }
    let greeting = async {
        let client = config.serve_with_lifecycle(transport, lifecycle).await.map_err(|error| {
            use ClientInitializeError::{JsonRpcError, UncorrelatedErrorResponse};
            let was_refused = matches!(error, JsonRpcError(_) | UncorrelatedErrorResponse { .. });
            NotGreeted { why: cause(&error), was_refused }
        })?;
        let tools = client.list_all_tools_with_max_pages(MAX_PAGES).await.map_err(|error| cause(&error))?;
        Ok((client, tools.items))
    };
    timeout(server.start_timeout, greeting).await.unwrap_or_else(|_| {
        Err(format!("no answer within its `start_timeout` of {}", format_duration(server.start_timeout)).into())
    })
}

fn cause(error: &(dyn Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    match innermost.to_string() {
        // The library's own words tell a programmer which of its functions to call.
        words if words.contains(&MAX_MESSAGE_BYTES.to_string()) => {
            format!("its message is over the limit of {}; ask for less", crate::text::size(MAX_MESSAGE_BYTES as u64))
        }
        words => cut::head(&words, QUOTED_CHARS).to_owned(),
    }
}
