//! The three wires behind one interface: where a request goes, how it is written, and how its answer is read.

use std::cell::Cell;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Response;
use reqwest::header::{HeaderMap, HeaderValue};

use super::binding::Binding;
use super::cap_limit;
use super::chat::{self, ChatOptions};
use super::error::AttemptError;
use super::extra_fields::ExtraFields;
use super::outgoing::for_recipient;
use super::reply::{BilledTokens, Reply};
use super::request::{Reasoning, Request, RequestDraft};
use super::stream::{self, Decode};
use super::{messages, responses};
use crate::budget::Reservation;
use crate::config::{Api, CapField, Provider};
use crate::message::Origin;
use crate::net::requested_wait;
use crate::outcome::ErrorCode;

/// How Claude refuses a thinking block. A gateway may have changed the request, which no digest of ours can show.
const BOUND_SIGNS: [&str; 2] = ["bound to a different conversation", "`signature` in `thinking` block"];

/// Keeps a model's name within one segment of a path. Vertex puts `@` before a model's version.
const NOT_IN_MODEL_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');

pub(super) struct Wire {
    api: Api,
    origin: Origin,
    /// Vertex takes the model in the path, and the api's version in the body.
    is_vertex: bool,
    cap_field: CapField,
    /// Whether to send the one optional field that some servers refuse. On `chat` it asks for usage, and on
    /// `responses` for encrypted reasoning.
    sends_optional_field: Cell<bool>,
    extra_fields: ExtraFields,
    binding: Binding,
    /// The highest output cap that the server is not known to refuse.
    highest_cap: Cell<u64>,
}

impl Wire {
    pub fn new(provider: &Provider) -> Self {
        Self {
            api: provider.api,
            origin: Origin { provider: provider.id.clone(), model: provider.model.clone() },
            is_vertex: provider.is_vertex_messages(),
            cap_field: provider.cap_field,
            sends_optional_field: Cell::new(provider.stream_usage || provider.api != Api::Chat),
            extra_fields: ExtraFields::of(provider),
            binding: Binding::of(provider),
            highest_cap: Cell::new(u64::MAX),
        }
    }

    pub fn highest_cap(&self) -> u64 {
        self.highest_cap.get()
    }

    /// What follows the base URL.
    pub fn path(&self) -> String {
        match self.api {
            Api::Chat => "chat/completions".to_owned(),
            Api::Responses => "responses".to_owned(),
            Api::Messages if self.is_vertex => {
                let model = utf8_percent_encode(&self.origin.model, NOT_IN_MODEL_SEGMENT);
                format!("publishers/anthropic/models/{model}:streamRawPredict")
            }
            Api::Messages => "messages".to_owned(),
        }
    }

    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if self.api == Api::Messages && !self.is_vertex {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        headers
    }

    pub fn draft(&self, request: Request<'_>) -> RequestDraft {
        let (model, mut outgoing) = (&self.origin.model, for_recipient(request.messages, Some(&self.origin)));
        let reasoning = self.binding.withhold_stale(request, &mut outgoing);
        let mut draft = match self.api {
            Api::Chat => {
                let options = ChatOptions { stream_usage: self.sends_optional_field.get(), cap_field: self.cap_field };
                chat::draft(model, request, &outgoing, options)
            }
            Api::Responses => {
                let encrypted_reasoning = self.sends_optional_field.get();
                responses::draft(model, request, &outgoing, encrypted_reasoning)
            }
            Api::Messages => messages::draft((!self.is_vertex).then_some(model.as_str()), request, &outgoing),
        };
        draft.reasoning = reasoning;
        draft.with_fields(self.extra_fields.for_request(request))
    }

    /// Reads an answer whose status is a success.
    pub async fn read(
        &self,
        response: Response,
        reservation: &Reservation,
        key_advice: &str,
        billed: &mut BilledTokens,
    ) -> Result<Reply, AttemptError> {
        let decoder: Box<dyn Decode> = match self.api {
            Api::Chat => Box::<chat::Decoder>::default(),
            Api::Responses => Box::<responses::Decoder>::default(),
            Api::Messages => Box::<messages::Decoder>::default(),
        };
        let classify = |body: &str| self.classify(None, body, key_advice);
        stream::read(response, decoder, &classify, reservation, billed).await?.finish(&self.origin, reservation, billed)
    }

    /// Reads an answer whose status is an error.
    pub fn refusal(&self, status: u16, headers: &HeaderMap, body: &str, key_advice: &str) -> AttemptError {
        let failed = self.classify(Some(status), body, key_advice);
        AttemptError { wait: requested_wait(headers).or(failed.wait), ..failed }
    }

    /// If a change to the request would meet the server's complaint, makes it for the rest of the run.
    pub fn adapt(&self, failed: AttemptError, sent: &Reasoning, sent_cap: u64) -> AttemptError {
        let is_bad_request = !failed.transient && failed.failure.code != ErrorCode::Authentication;
        let Some(complaint) = failed.failure.detail.as_deref().filter(|_| is_bad_request) else { return failed };
        let change = if sent.is_sent && BOUND_SIGNS.iter().any(|sign| complaint.contains(sign)) {
            self.binding.start_anew();
            "the server refused the model's earlier reasoning, which is left out from now on".to_owned()
        } else if let Some(limit) = cap_limit::named_in(complaint, sent_cap) {
            self.highest_cap.set(limit.min(self.highest_cap()));
            format!("the server refused an output cap of {sent_cap}, so it is {limit} from now on")
        } else if let Some(field) = self.extra_fields.drop_refused(complaint) {
            format!("the server refused `{field}`, which is left out from now on")
        } else {
            return failed;
        };
        failed.mended(change)
    }

    fn classify(&self, status: Option<u16>, body: &str, key_advice: &str) -> AttemptError {
        let failed = AttemptError::from_server(status, body, key_advice);
        let (field, signs): (_, &[_]) = match self.api {
            Api::Chat => ("stream_options", &["stream_options", "include_usage"]),
            Api::Responses => ("include", &["reasoning.encrypted_content", "Encrypted content is not supported"]),
            Api::Messages => return failed,
        };
        let is_bad_request = !failed.transient && failed.failure.code == ErrorCode::Provider;
        if is_bad_request && signs.iter().any(|sign| body.contains(sign)) && self.sends_optional_field.replace(false) {
            return failed.mended(format!("the server refused `{field}`, which is left out from now on"));
        }
        failed
    }
}
