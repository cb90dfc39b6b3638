//! The settings that the command line gives.

use std::time::Duration;

use super::api::{Api, Effort};

/// The command line's part of the operator's layer.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    /// A variable that holds the chosen provider's key, in place of its usual source.
    pub api_key_env: Option<String>,
    /// What to do if that provider has no key, where setting its usual variable is not the way.
    pub key_advice: Option<&'static str>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub api: Option<Api>,
    pub effort: Option<Effort>,
    pub max_output_tokens: Option<u64>,
    pub context_window: Option<u64>,
    pub working_window: Option<u64>,
    pub budget: Option<u64>,
    pub max_iterations: Option<u64>,
    pub timeout: Option<Duration>,
    pub hosts: Vec<String>,
    pub services: Vec<String>,
}
