//! The secrets of one sign-in, and its requests, whose errors must not repeat them.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};

use crate::net::{cause, read_body};
use crate::redact::Redactor;
use crate::text;

pub const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 256 << 10;
/// Before each further attempt.
const WAITS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

/// A redactor stays on the run's thread, and an archive is read from many, so the secrets wait here.
#[derive(Default)]
pub struct SeenSecrets(Mutex<Vec<SecretString>>);

pub struct Fault {
    pub cause: String,
    /// Another attempt could succeed.
    is_passing: bool,
}

impl Fault {
    pub fn lasting(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_passing: false }
    }

    pub fn within(self, explain: impl FnOnce(String) -> String) -> Self {
        Self { cause: explain(self.cause), ..self }
    }
}

impl SeenSecrets {
    pub fn keep(&self, secret: impl Into<SecretString>) -> SecretString {
        let secret = secret.into();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(secret.clone());
        secret
    }

    pub fn teach(&self, redactor: &Redactor) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .for_each(|it| redactor.add_secret(it.expose_secret()));
    }

    pub fn masked(&self, mut text: String) -> String {
        let redactor = Redactor::default();
        self.teach(&redactor);
        redactor.text(&mut text);
        text
    }

    /// The body of a successful reply.
    pub async fn send(&self, request: RequestBuilder) -> Result<String, Fault> {
        let unreachable = |error| Fault { cause: cause(error), is_passing: true };
        let response = request.timeout(TIMEOUT).send().await.map_err(unreachable)?;
        let status = response.status();
        let body = read_body(response, MAX_REPLY_BYTES).await.map_err(unreachable)?;
        let body = String::from_utf8_lossy(&body.ok_or_else(|| Fault::lasting("its answer is too long"))?).into_owned();
        if status.is_success() {
            return Ok(body);
        }
        let said = text::inert_line(&self.masked(body).split_whitespace().collect::<Vec<_>>().join(" "), 400);
        let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Err(Fault { cause: format!("HTTP {}: {said}", status.as_u16()), is_passing })
    }
}

/// Repeats `attempt` while its fault may pass.
pub async fn patiently<T, F: Future<Output = Result<T, Fault>>>(attempt: impl Fn() -> F) -> Result<T, String> {
    let mut waits = WAITS.into_iter();
    loop {
        match (attempt().await, waits.next()) {
            (Err(fault), Some(wait)) if fault.is_passing => tokio::time::sleep(wait).await,
            (result, _) => return result.map_err(|fault| fault.cause),
        }
    }
}
