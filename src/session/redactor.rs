//! What must reach no model, command or record: the secrets of every provider, in use or not, and the job's.

use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;

use crate::config::{self, ArchiveAddress, McpServer, Personal, Provider, Settings};
use crate::evidence::signing::SigningKey;
use crate::host::Host;
use crate::net::PROXY_VARIABLES;
use crate::provider::read_key_file;
use crate::redact::{HashKey, MarkerKind, Redactor};
use crate::telemetry::add_header_secrets;

const SEED_PURPOSE: &str = "redaction";

/// What the markers of runs under this key are made with.
pub fn marker_key(key: &SigningKey) -> HashKey {
    HashKey::new(&key.seed_for(SEED_PURPOSE))
}

pub fn redactor(host: &Host, settings: Option<&Settings>, key: &SigningKey) -> Redactor {
    let patterns = settings.map(|settings| settings.redaction_patterns.clone()).unwrap_or_default();
    let redactor = Redactor::new(&key.seed_for(SEED_PURPOSE), patterns);
    if let Some(chosen) = settings.and_then(|settings| settings.masked_personal.as_ref()) {
        redactor.mask_personal(&chosen.iter().map(kind_of).collect::<Vec<_>>());
    }
    let (providers, servers) = settings.map_or((&[][..], &[][..]), |all| (&all.providers, &all.mcp));
    let of_archive = settings.into_iter().flat_map(|all| &all.archive).flat_map(ArchiveAddress::secret_variables);
    add_keys(&redactor, host, key_variables(providers, servers).chain(of_archive));
    let from_files = settings.into_iter().flat_map(Settings::key_files).filter_map(|path| read_key_file(&path).ok());
    from_files.for_each(|key| redactor.add_secret(key.expose_secret()));
    key.secrets().iter().for_each(|secret| redactor.add_secret(secret.expose_secret()));
    add_proxy_passwords(&redactor, host, providers);
    add_header_secrets(&redactor, &host.environment);
    add_job_secrets(&redactor, host);
    redactor
}

fn kind_of(personal: &Personal) -> MarkerKind {
    match personal {
        Personal::Email => MarkerKind::Email,
        Personal::Phone => MarkerKind::Phone,
        Personal::Iban => MarkerKind::Iban,
        Personal::Card => MarkerKind::Card,
    }
}

fn key_variables<'a>(providers: &'a [Provider], servers: &'a [McpServer]) -> impl Iterator<Item = &'a str> {
    config::secret_variables(providers).chain(servers.iter().flat_map(McpServer::secret_variables))
}

fn add_keys<'a>(redactor: &Redactor, host: &Host, variables: impl Iterator<Item = &'a str>) {
    for (name, value) in variables.filter_map(|name| Some((name, host.environment.secret(name)?))) {
        let value = value.expose_secret();
        redactor.add_from(name, value, MarkerKind::Key);
        // A header's value may be `Bearer TOKEN`, and a server may echo the token alone.
        if let Some((_, token)) = value.split_once(' ') {
            redactor.add_from(name, token, MarkerKind::Key);
        }
    }
}

fn add_proxy_passwords(redactor: &Redactor, host: &Host, providers: &[Provider]) {
    let names = PROXY_VARIABLES.iter().flat_map(|(_, names)| names);
    let inherited = names.filter_map(|name| config::parse_proxy(host.text(name)?).ok());
    for proxy in inherited.chain(providers.iter().filter_map(|provider| provider.http.proxy.clone())) {
        let password = proxy.password().unwrap_or_default();
        redactor.add_secret(password);
        redactor.add_secret(&percent_decode_str(password).decode_utf8_lossy());
    }
}

fn add_job_secrets(redactor: &Redactor, host: &Host) {
    let variables = host.environment.expose_all().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    variables.for_each(|(name, value)| redactor.add_variable(name, value));
}
