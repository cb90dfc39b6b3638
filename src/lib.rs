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
