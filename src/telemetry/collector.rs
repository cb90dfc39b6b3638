//! Where the trace goes, whether the policy allows that, and the requests that carry it.

use std::path::Path;

use prost::Message;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};

use super::LONGEST_DELAY;
use super::otlp::{ExportRequest, ExportResponse, Resource, Span};
use super::variables::{ExporterSetting, exporter_setting, pairs};
use crate::config::{Allowed, Settings, has_credentials, header_name, is_local_address, web_url};
use crate::evidence::event::{Jurisdiction, Recipient};
use crate::host::Variables;
use crate::net::{ConnectOptions, Endpoint, cause, read_body};

/// The collector's name in `recipients.providers`.
pub const RECIPIENT_ID: &str = "telemetry";
/// It is a variable so that it is set where the endpoint is, and cannot outlive a change of that.
const JURISDICTION_VARIABLE: &str = "COUNTERFOIL_TELEMETRY_JURISDICTION";
const LONGEST_ANSWER: usize = 64 << 10;

pub struct Collector {
    url: Url,
    url_variable: String,
    headers: HeaderMap,
    encoding: Encoding,
}

#[derive(Clone, Copy)]
enum Encoding {
    Protobuf,
    Json,
}

impl Collector {
    /// No error quotes a variable's value, which may be secret.
    pub fn admitted(
        endpoint: &ExporterSetting,
        variables: &Variables,
        settings: Option<&Settings>,
    ) -> Result<Self, String> {
        let url = traces_url(endpoint)?;
        let settings = settings.ok_or("the run ended before its policy could admit the collector")?;
        admit(&url, variables, settings)?;
        let encoding = exporter_setting(variables, "PROTOCOL").map_or(Ok(Encoding::Protobuf), Encoding::named)?;
        let headers = exporter_setting(variables, "HEADERS").map(headers).transpose()?.unwrap_or_default();
        Ok(Self { url, url_variable: endpoint.variable.clone(), headers, encoding })
    }

    pub async fn send(&self, resource: &Resource, spans: Vec<Span>, variables: &Variables) -> Result<(), String> {
        let ca_file = exporter_setting(variables, "CERTIFICATE").map(|setting| Path::new(setting.value));
        let options = ConnectOptions { ca_file, ..ConnectOptions::usual(2 * LONGEST_DELAY) };
        let endpoint = Endpoint::new(&self.url, options, variables).map_err(|failure| failure.message)?;
        let client = endpoint.client().map_err(|failure| failure.message)?;
        let mut rejected = 0_i64;
        for batch in ExportRequest::batches(resource, spans) {
            let (content_type, body) = self.encoding.encode(&batch)?;
            let request = client.post(self.url.clone()).headers(self.headers.clone());
            let response = request.header(CONTENT_TYPE, content_type).body(body).send().await.map_err(cause)?;
            if !response.status().is_success() {
                return Err(format!("it answered {}", response.status()));
            }
            let answer = read_body(response, LONGEST_ANSWER).await.map_err(cause)?.unwrap_or_default();
            rejected = rejected.saturating_add(self.encoding.rejected_spans(&answer));
        }
        if rejected > 0 { Err(format!("it rejected {rejected} of the spans")) } else { Ok(()) }
    }

    pub fn complaint(&self, why: &str) -> String {
        let (origin, variable) = (self.url.origin().ascii_serialization(), &self.url_variable);
        format!("the collector at {origin} did not take the whole trace ({why}); check it, {variable} and the headers")
    }
}

impl Encoding {
    fn named(ExporterSetting { variable, value, .. }: ExporterSetting) -> Result<Self, String> {
        match value.to_ascii_lowercase().as_str() {
            "http/protobuf" => Ok(Self::Protobuf),
            "http/json" => Ok(Self::Json),
            _ => Err(format!(
                "{variable} must be http/protobuf or http/json, as grpc is not sent; set it so, and name the \
                 collector's HTTP port, usually 4318"
            )),
        }
    }

    fn encode(self, request: &ExportRequest) -> Result<(&'static str, Vec<u8>), String> {
        Ok(match self {
            Self::Protobuf => ("application/x-protobuf", request.encode_to_vec()),
            Self::Json => ("application/json", serde_json::to_vec(request).map_err(|error| error.to_string())?),
        })
    }

    fn rejected_spans(self, answer: &[u8]) -> i64 {
        let response = match self {
            Self::Protobuf => ExportResponse::decode(answer).ok(),
            Self::Json => serde_json::from_slice(answer).ok(),
        };
        response.and_then(|response| response.partial_success).map_or(0, |partial| partial.rejected_spans)
    }
}

fn traces_url(ExporterSetting { variable, value, is_for_traces_alone }: &ExporterSetting) -> Result<Url, String> {
    let mut url = web_url(value)
        .ok_or_else(|| format!("{variable} must be an http or https URL, such as https://otel.example.com:4318"))?;
    if has_credentials(&url) {
        return Err(format!("{variable} holds a login; move it to OTEL_EXPORTER_OTLP_HEADERS"));
    }
    if !is_for_traces_alone {
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

fn admit(url: &Url, variables: &Variables, settings: &Settings) -> Result<(), String> {
    let declared = variables.text(JURISDICTION_VARIABLE).map(Jurisdiction::new);
    let recipient = Recipient {
        id: RECIPIENT_ID.to_owned(),
        model: String::new(),
        api: "otlp".to_owned(),
        host: url.authority().to_owned(),
        jurisdiction: declared.filter(|name| !name.is_local() || is_local_address(url)),
        prices: None,
        factors: None,
    };
    let Some(list) = settings.allow_lists.iter().find(|list| !list.allowed.admits(&recipient)) else { return Ok(()) };
    let advice = match list.allowed {
        Allowed::Jurisdictions(_) => format!("{JURISDICTION_VARIABLE} must declare a jurisdiction on that list"),
        Allowed::Providers(_) => format!("the list must hold `{RECIPIENT_ID}`"),
        Allowed::Hosts(_) => "the list must hold that host".to_owned(),
    };
    Err(format!(
        "`{}` ({}) does not allow the collector at {}; {advice}",
        list.allowed.key(),
        list.place,
        recipient.host
    ))
}

fn headers(ExporterSetting { variable, value, .. }: ExporterSetting) -> Result<HeaderMap, String> {
    let header = |pair: Option<(String, String)>| {
        let (name, value) = pair?;
        let mut value = HeaderValue::from_str(&value).ok()?;
        value.set_sensitive(true);
        Some((header_name(&name).ok()?, value))
    };
    pairs(value).map(header).collect::<Option<_>>().ok_or_else(|| {
        format!("{variable} must hold name=value pairs between commas, without framing headers such as content-type")
    })
}
