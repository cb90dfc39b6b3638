//! Talking to a model: over HTTP, or from a recording. Start reading at `model.rs`.

mod binding;
mod cap_limit;
mod chat;
mod connect;
mod credentials;
mod error;
mod extra_fields;
mod http;
mod json;
mod messages;
mod model;
mod outgoing;
mod partial;
mod recording;
mod reply;
mod request;
mod responses;
mod route;
mod signed_in;
mod stream;
mod usage;
mod window;
mod wire;

pub use connect::connect;
pub use credentials::{check_key_transport, read_key_file};
pub use error::{AttemptError, FaultKind};
pub use http::{Server, endpoint_of};
pub use model::Model;
pub use recording::{Recording, Replay};
pub use reply::{BilledTokens, Reply};
pub use request::{Request, RequestDraft};
pub use route::{Route, Routes};
pub use window::Window;
