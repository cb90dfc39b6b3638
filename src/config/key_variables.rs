//! Which environment variables hold counterfoil's own keys.

use super::presets;
use super::provider::{API_KEY_ENV, Provider};
use super::sign_in::IDENTITY_VARIABLES;

pub const SIGNING_KEY_VARIABLE: &str = "COUNTERFOIL_SIGNING_KEY";
/// In a CI job, the key of whichever provider is chosen.
pub const INPUT_API_KEY_ENV: &str = "COUNTERFOIL_INPUT_API_KEY";
/// The headers for an OpenTelemetry collector, which usually carry its key.
pub const OTLP_HEADER_VARIABLES: [&str; 4] = [
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
    "OTEL_EXPORTER_OTLP_METRICS_HEADERS",
    "OTEL_EXPORTER_OTLP_LOGS_HEADERS",
];

/// The variables that hold a key or a secret header: those of the presets and of `providers`, in use or not.
pub fn secret_variables(providers: &[Provider]) -> impl Iterator<Item = &str> {
    let declared = providers.iter().flat_map(|provider| {
        provider
            .http
            .headers_env
            .iter()
            .map(|(_, variable)| variable)
            .chain(&provider.api_key_env)
            .chain(provider.http.sign_in.iter().map(|its| &its.token_env))
    });
    let built_in: Vec<&str> =
        presets::key_variables().chain([API_KEY_ENV, INPUT_API_KEY_ENV]).chain(IDENTITY_VARIABLES).collect();
    declared.map(String::as_str).chain(built_in).chain(OTLP_HEADER_VARIABLES)
}

pub(super) fn holds_key(variable: &str, providers: &[Provider]) -> bool {
    variable == SIGNING_KEY_VARIABLE || secret_variables(providers).any(|secret| secret == variable)
}
