//! The flags for settings, which several commands share.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::{self, Api, Effort, Flags};
use crate::settings::Sources;

#[derive(clap::Args)]
pub struct SettingsArgs {
    /// One from the configuration, or a preset such as mistral, openai, anthropic or ollama
    #[arg(long, value_name = "ID", help_heading = "Model")]
    provider: Option<String>,
    /// The model's name at the provider
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    model: Option<String>,
    /// A model server, such as http://127.0.0.1:8080/v1; any key comes from COUNTERFOIL_API_KEY
    #[arg(long, value_name = "URL", help_heading = "Model")]
    base_url: Option<String>,
    /// The protocol that the server speaks
    #[arg(long, value_enum, help_heading = "Model")]
    api: Option<Api>,
    /// How hard the model is to think [default: the model's own]
    #[arg(long, value_enum, value_name = "LEVEL", ignore_case = true, help_heading = "Model")]
    effort: Option<Effort>,
    /// The cap on one reply, reasoning included [default: the preset's, or 16k]
    #[arg(long, value_name = "TOKENS", value_parser = config::parse_tokens, help_heading = "Model")]
    max_output_tokens: Option<u64>,
    /// The model's context window [default: the preset's or the server's, or 128k]
    #[arg(long, value_name = "TOKENS", value_parser = config::parse_tokens, help_heading = "Model")]
    context_window: Option<u64>,
    /// The most of that window to use [default: 128k]
    #[arg(long, value_name = "TOKENS", value_parser = config::parse_tokens, help_heading = "Model")]
    working_window: Option<u64>,
    /// The operator's configuration [default: ~/.config/counterfoil/config.toml]
    #[arg(long, value_name = "FILE", help_heading = "Limits")]
    config: Option<PathBuf>,
    /// A policy file, or a built-in policy such as read-only or edit; repeatable
    #[arg(long, value_name = "NAME|FILE", help_heading = "Limits")]
    policy: Vec<String>,
    /// Read the repository's policy, configuration and instructions from this commit, not from the checkout
    #[arg(long, value_name = "REF", value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Limits")]
    trusted_ref: Option<String>,
    /// The most input plus output tokens that the run may spend [default: 2m]
    #[arg(long, value_name = "TOKENS", value_parser = config::parse_tokens, help_heading = "Limits")]
    budget: Option<u64>,
    /// The most turns that the model may take [default: 200]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Limits")]
    max_iterations: Option<u64>,
    /// The longest that the run may take [default: 60m]
    #[arg(long, value_name = "DURATION", value_parser = config::parse_duration, help_heading = "Limits")]
    timeout: Option<Duration>,
    /// Hosts that commands may reach through the proxy, or presets such as pypi, npm and crates
    #[arg(long, value_name = "HOST,...", value_delimiter = ',', help_heading = "Limits")]
    hosts: Vec<String>,
    /// Servers that commands may reach by plain TCP, such as postgres:5432
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', help_heading = "Limits")]
    services: Vec<String>,
}

impl From<SettingsArgs> for Sources {
    fn from(args: SettingsArgs) -> Self {
        let SettingsArgs {
            provider,
            model,
            base_url,
            api,
            effort,
            max_output_tokens,
            context_window,
            working_window,
            config,
            policy,
            trusted_ref,
            budget,
            max_iterations,
            timeout,
            hosts,
            services,
        } = args;
        let flags = Flags {
            provider,
            model,
            base_url,
            api,
            effort,
            max_output_tokens,
            context_window,
            working_window,
            budget,
            max_iterations,
            timeout,
            hosts,
            services,
            ..Flags::default()
        };
        Self { config, policies: policy, flags, trusted_ref, ..Self::default() }
    }
}
