//! One attempt over HTTP.

use std::cell::Cell;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, SERVER};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use super::credentials::Credentials;
use super::error::{AttemptError, transport_error};
use super::reply::{BilledTokens, Reply};
use super::request::{Request, RequestDraft};
use super::signed_in::SignIns;
use super::wire::Wire;
use crate::budget::Reservation;
use crate::config::Provider;
use crate::host::Variables;
use crate::message::Part;
use crate::net::{ConnectOptions, Endpoint, Unreachable};
use crate::outcome::{ErrorCode, Failure};
use crate::redact::Redactor;
use crate::tokens::Tokens;

const ERROR_BODY_BYTES: usize = 64 << 10;
const LOOK_UP_BYTES: usize = 4 << 20;
/// The server errors that come before any work, and so are not billed.
const TURNED_AWAY: [u16; 2] = [503, 529];

pub struct Server {
    provider: Provider,
    wire: Wire,
    endpoint: Endpoint,
    credentials: Credentials,
    /// Whether a request has been repeated with a new key, and none has been accepted since.
    has_tried_new_key: Cell<bool>,
}

pub fn endpoint_of(provider: &Provider, variables: &Variables) -> Result<Endpoint, Failure> {
    let (proxy, ca_file) = (provider.http.proxy.as_ref(), provider.http.ca_file.as_deref());
    Endpoint::new(&provider.base_url, ConnectOptions { proxy, ca_file, idle_timeout: provider.idle_timeout }, variables)
}

impl Server {
    /// Checks the provider's key, files and proxy, and sends nothing. `redactor` learns each key that a file supplies.
    pub fn new(
        provider: Provider,
        variables: &Variables,
        redactor: &Redactor,
        sign_ins: &mut SignIns,
    ) -> Result<Self, Failure> {
        let credentials = Credentials::new(&provider, variables, redactor, sign_ins)?;
        let (wire, endpoint) = (Wire::new(&provider), endpoint_of(&provider, variables)?);
        Ok(Self { wire, endpoint, credentials, provider, has_tried_new_key: false.into() })
    }

    pub fn provider(&self) -> &Provider {
        &self.provider
    }

    pub(super) fn highest_cap(&self) -> u64 {
        self.wire.highest_cap()
    }

    pub(super) fn draft(&self, request: Request<'_>) -> RequestDraft {
        self.wire.draft(request)
    }

    pub(super) async fn send(
        &self,
        draft: RequestDraft,
        reservation: &Reservation,
        billed: &mut BilledTokens,
    ) -> Result<Reply, AttemptError> {
        let reasoning = draft.reasoning.clone();
        let mut reply = (self.exchange(draft, reservation, billed).await)
            .map_err(|failed| self.without_query(self.wire.adapt(failed, &reasoning, reservation.output_cap())))?;
        if let Some(opaque) = &mut reply.opaque
            && opaque.parts.iter().any(|part| matches!(part, Part::Block(_)))
        {
            opaque.bound_to = reasoning.request_digest;
        }
        Ok(reply)
    }

    async fn exchange(
        &self,
        draft: RequestDraft,
        reservation: &Reservation,
        billed: &mut BilledTokens,
    ) -> Result<Reply, AttemptError> {
        let credentials = self.credentials.headers().await.map_err(|failure| match failure.code {
            ErrorCode::Provider => AttemptError::transient(failure.message),
            _ => failure.into(),
        })?;
        let request = self.request_with(credentials.clone(), Method::POST, &self.wire.path(), "text/event-stream")?;
        let key_advice = &self.credentials.advice;
        let at_most = reservation.at_least(Tokens::default());
        *billed = BilledTokens::Unknown(at_most);
        let response = match request.body(draft.capped(reservation)).send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                *billed = BilledTokens::Free;
                return Err(match self.endpoint.unreachable(error) {
                    Unreachable::ForNow(message) => AttemptError::transient(message),
                    Unreachable::ForGood(failure) => failure.into(),
                });
            }
            Err(error) => return Err(transport_error(error)),
        };
        // It promises to keep the connection and then closes it. A request lost that way would be charged in full.
        if response.headers().get(SERVER).is_some_and(|name| name == "llama.cpp") {
            self.endpoint.stop_reusing_connections();
        }
        let status = response.status();
        if status.is_success() {
            self.has_tried_new_key.set(false);
            return self.wire.read(response, reservation, key_advice, billed).await;
        }
        *billed = if status.is_server_error() && !TURNED_AWAY.contains(&status.as_u16()) {
            BilledTokens::Unknown(Tokens { output: 0, ..at_most })
        } else {
            BilledTokens::Free
        };
        let headers = response.headers().clone();
        let failed = self.wire.refusal(status.as_u16(), &headers, &body(response, ERROR_BODY_BYTES).await, key_advice);
        if status == StatusCode::UNAUTHORIZED
            && !self.has_tried_new_key.get()
            && let Some(change) = self.credentials.replace(&credentials).await
        {
            self.has_tried_new_key.set(true);
            return Err(failed.mended(format!("the server refused the key, and {change}")));
        }
        Err(failed)
    }

    /// Asks for a fact about the server, at no cost in tokens. Any failure gives `None`.
    pub(super) async fn look_up(&self, path: &str, question: Option<Value>) -> Option<Value> {
        let credentials = self.credentials.headers().await.ok()?;
        let request = |method| self.request_with(credentials, method, path, "application/json").ok();
        let request = match question {
            Some(question) => request(Method::POST)?.body(question.to_string()),
            None => request(Method::GET)?,
        };
        let response = request.send().await.ok()?.error_for_status().ok()?;
        serde_json::from_str(&body(response, LOOK_UP_BYTES).await).ok()
    }

    fn request_with(
        &self,
        credentials: HeaderMap,
        method: Method,
        path: &str,
        accept: &'static str,
    ) -> Result<RequestBuilder, AttemptError> {
        let mut headers = self.wire.headers();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static(accept));
        headers.extend(self.provider.http.headers.clone());
        headers.extend(credentials);
        if let Some(beta) = self.credentials.beta() {
            headers.append("anthropic-beta", HeaderValue::from_static(beta));
        }
        Ok(self.endpoint.client()?.request(method, self.url(path)).headers(headers))
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.provider.base_url.clone();
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        for (name, value) in &self.provider.http.query {
            url.query_pairs_mut().append_pair(name, value);
        }
        url
    }

    /// Error pages repeat the address, and a query may hold a secret. It may as well hold a date or a team's name,
    /// so its values are taken out of errors only, and not out of the conversation.
    fn without_query(&self, mut failed: AttemptError) -> AttemptError {
        let redactor = Redactor::default();
        for pair in self.url("").query().unwrap_or_default().split('&') {
            redactor.add_secret(pair);
            redactor.add_secret(pair.split_once('=').unwrap_or_default().1);
        }
        self.provider.http.query.values().for_each(|value| redactor.add_secret(value));
        failed.failure.detail.iter_mut().for_each(|detail| redactor.text(detail));
        failed
    }
}

async fn body(mut response: Response, limit: usize) -> String {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}
