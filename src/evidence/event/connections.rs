//! What confined programs reached on the network, or tried to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A destination, the way to it, and the verdict.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Connection {
    /// Null for a name that may not be recorded: it holds a secret, a sensitive session asked for it, or it is past
    /// the limit on destinations.
    pub host: Option<String>,
    pub port: u16,
    pub via: Via,
    /// Absent if the connection was allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<ConnectionRefusal>,
    /// The MCP server that asked. Absent for commands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Proxy,
    /// Plain TCP.
    Direct,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionRefusal {
    NotListed,
    /// The name is listed, and leads only to private addresses.
    PrivateAddress,
    /// The name is listed, and leads to link-local or reserved addresses.
    SpecialAddress,
    /// TLS asked for this name inside a tunnel to another.
    OtherTlsName,
    SensitiveSession,
    TooMany,
}

/// What has happened since the last such event for the same `Connection`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    /// Bytes.
    pub sent: u64,
    pub received: u64,
    /// Connections past the limit on events, which have no `ConnectionDecided` of their own.
    pub more_connections: u64,
}
