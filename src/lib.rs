//! A headless compliance runner for coding agents. Each module imports only those listed after it in
//! `docs/architecture.md`. Modules are public only for the binary, the tests and the benchmark.

mod agent;
pub mod archive;
pub mod budget;
pub mod changes;
mod ci;
pub mod classify;
pub mod cli;
mod commands;
pub mod config;
mod context;
pub mod definitions;
mod erasure;
pub mod evidence;
pub mod fold;
pub mod git;
pub mod hooks;
pub mod host;
pub mod identity;
mod instructions;
mod mcp;
pub mod memory;
pub mod message;
mod net;
pub mod outcome;
pub mod policy;
pub mod provider;
pub mod publish;
pub mod redact;
mod resume;
pub mod run;
mod sandbox;
pub mod secrets;
#[cfg(test)]
mod seeded;
mod session;
pub mod settings;
mod stored_path;
mod telemetry;
pub mod text;
pub mod tokens;
pub mod tool;
mod tools;
mod tree;
pub mod workspace;

/// The parsers of private modules, for the tests that fuzz them.
#[doc(hidden)]
pub mod parsers {
    pub use crate::agent::text_call::{is_in as holds_text_call, plain_call};
    pub use crate::net::gateway::proxy::{destination_of, readdress};
    pub use crate::net::gateway::tunnel::read_hello;
    pub use crate::publish::diff::of_git as diff_of_git;
    pub use crate::publish::markup::{of_markdown, words};
    pub use crate::sandbox::logins::formats::{of_cargo, of_lines, of_script, of_xml};
    pub use crate::sandbox::registries::addresses::{JobValues, without_credentials};
    pub use crate::sandbox::registries::formats::{Kept, of_classic_yarn, of_npm, of_pip, of_uv, of_yarn};
    pub use crate::sandbox::registries::maven::of_settings as of_maven;
    pub use crate::telemetry::collector::Collector;
    pub use crate::telemetry::context::TraceContext;
    pub use crate::telemetry::variables::{add_header_secrets, exporter_setting};
    pub use crate::tools::spec as tool_spec;
}
