//! Reads the standard `OTEL_*` variables.

use percent_encoding::percent_decode_str;

use crate::config::OTLP_HEADER_VARIABLES;
use crate::host::Variables;
use crate::redact::{MarkerKind, Redactor, names_a_secret};

pub struct ExporterSetting<'a> {
    pub variable: String,
    pub value: &'a str,
    pub is_for_traces_alone: bool,
}

/// Each setting has a variable for traces alone, which wins over the general one.
pub fn exporter_setting<'a>(variables: &'a Variables, name: &str) -> Option<ExporterSetting<'a>> {
    ["TRACES_", ""].into_iter().find_map(|signal| {
        let variable = format!("OTEL_EXPORTER_OTLP_{signal}{name}");
        Some(ExporterSetting { value: variables.text(&variable)?, variable, is_for_traces_alone: !signal.is_empty() })
    })
}

pub fn turn_traces_off(variables: &Variables) -> bool {
    let lacks_otlp = |list: &str| !list.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"));
    variables.text("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variables.text("OTEL_TRACES_EXPORTER").is_some_and(lacks_otlp)
}

/// The entries of `key=value,key=value`, percent-decoded. One of another form is `None`.
pub fn pairs(list: &str) -> impl Iterator<Item = Option<(String, String)>> {
    let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    list.split(',').filter(|entry| !entry.trim().is_empty()).map(move |entry| {
        let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        Some((decoded(key), decoded(value)))
    })
}

/// The values are secrets whether or not a trace is sent.
pub fn add_header_secrets(redactor: &Redactor, variables: &Variables) {
    for variable in OTLP_HEADER_VARIABLES {
        let list = variables.text(variable).unwrap_or_default();
        let as_written = list.split(',').filter_map(|entry| entry.split_once('='));
        let as_written = as_written.map(|(name, value)| (name.trim().to_owned(), value.to_owned()));
        for (name, value) in pairs(list).flatten().chain(as_written) {
            // A tenant's name such as `production` is a header too, and must not be masked in every file.
            let is_key = name.eq_ignore_ascii_case("authorization") || names_a_secret(&name);
            let kind = if is_key { MarkerKind::Key } else { MarkerKind::Secret };
            let after_scheme = value.split_once(' ').map(|(_, token)| token);
            after_scheme.into_iter().chain([value.as_str()]).for_each(|part| redactor.add_from(variable, part, kind));
        }
    }
}
