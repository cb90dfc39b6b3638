//! The secrets of one sign-in, and its requests, whose errors must not repeat them.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};

use crate::net::{cause, read_body, requested_wait};
use crate::redact::Redactor;
use crate::text;

pub const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 256 << 10;
/// Before each further attempt.
const WAITS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A redactor stays on the run's thread, and an archive is read from many, so the secrets wait here.
#[derive(Default)]
pub struct SeenSecrets(Mutex<Vec<SecretString>>);

pub struct Fault {
    pub cause: String,
    /// Another attempt could succeed.
    pub is_passing: bool,
    /// How long the server asked us to wait.
    wait: Option<Duration>,
}

impl Fault {
    pub fn lasting(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_passing: false, wait: None }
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
        let unreachable = |error| Fault { cause: cause(error), is_passing: true, wait: None };
        let response = request.timeout(TIMEOUT).send().await.map_err(unreachable)?;
        let (status, wait) = (response.status(), requested_wait(response.headers()));
        let body = read_body(response, MAX_REPLY_BYTES).await.map_err(unreachable)?;
        let body = String::from_utf8_lossy(&body.ok_or_else(|| Fault::lasting("its answer is too long"))?).into_owned();
        if status.is_success() {
            return Ok(body);
        }
        let said = text::inert_line(&self.masked(body).split_whitespace().collect::<Vec<_>>().join(" "), 400);
        let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Err(Fault { cause: format!("HTTP {}: {said}", status.as_u16()), is_passing, wait })
    }
}

/// Repeats `attempt` while its fault may pass.
pub async fn patiently<T, F: Future<Output = Result<T, Fault>>>(attempt: impl Fn() -> F) -> Result<T, Fault> {
    let mut waits = WAITS.into_iter();
    loop {
        match (attempt().await, waits.next()) {
            (Err(Fault { is_passing: true, wait, .. }), Some(usual)) => {
                tokio::time::sleep(wait.unwrap_or_default().clamp(usual, LONGEST_WAIT)).await;
            }
            (result, _) => return result,
        }
    }
}
