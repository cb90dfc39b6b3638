//! Tests of the real binary, against scripted model servers on loopback.
#![allow(clippy::unwrap_used)]

mod applied;
mod approval;
mod architecture;
mod archive;
mod archive_erasure;
#[cfg(target_os = "linux")]
mod archive_stores;
mod attestation;
mod audit;
mod budget;
#[cfg(target_os = "linux")]
mod campaign;
mod endings;
mod evidence;
mod examples;
mod findings;
mod fleet;
mod fleet_evidence;
mod folding;
mod formats;
mod fuzz;
mod habits;
mod help;
mod honesty;
mod hooks;
mod hosted;
mod init;
mod install;
mod installer;
mod instructions;
mod job_context;
#[cfg(target_os = "linux")]
mod keyless;
mod machinery;
mod manual;
mod memory;
mod network;
mod newcomers;
mod newer_release;
mod organisation;
mod outcome;
mod patch_secrets;
mod pipelines;
mod preflight;
mod presets;
mod proposal;
mod publish;
mod real_logs;
mod real_model;
mod recordings;
mod redaction;
mod resume;
#[cfg(target_os = "linux")]
mod sandbox;
mod saved_files;
#[cfg(target_os = "macos")]
mod seatbelt;
mod sign_in;
mod signers;
mod slash_commands;
pub mod support;
mod timestamp;
mod tools;
mod unmatched;

mod acceptance;
mod changes;
mod ci;
mod classification;
mod config;
mod context;
mod credentials;
mod definitions;
mod erasure;
mod layers;
mod limits;
mod mcp;
mod mcp_protocol;
mod policy;
mod recall;
mod report;
mod report_screens;
mod review;
mod rewind;
#[cfg(target_os = "linux")]
mod rollout;
mod routing;
mod subagents;
mod telemetry;
mod trusted_ref;
#[cfg(target_os = "linux")]
mod vendor_sdks;
mod wire;
mod wire_faults;
mod wire_recordings;
mod wire_usage;
