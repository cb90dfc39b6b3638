//! Requests to a forge's API, within its limits on rates, and page by page.

use std::time::Duration;

use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::host::Host;
use crate::net::{self, ConnectOptions, Endpoint, Unreachable};
use crate::publish::job::TOKEN_VARIABLE;
use crate::publish::{PublishError, Result};
use crate::text::inert_line;

const TIMEOUT: Duration = Duration::from_secs(60);
const MOST_BYTES: usize = 64 << 20;
const MOST_PAGES: usize = 200;
const MOST_WAITS: usize = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// What GitHub asks for when it names no time.
const USUAL_WAIT: Duration = Duration::from_secs(60);
const QUOTED_CHARS: usize = 400;

pub struct Api<'a> {
    base: Url,
    endpoint: Endpoint,
    authorization: HeaderValue,
    tell: &'a dyn Fn(&str),
}

pub struct Answer {
    pub status: StatusCode,
    headers: HeaderMap,
    pub text: String,
    /// The method and the path, for messages.
    call: String,
}

impl<'a> Api<'a> {
    pub fn new(base: &Url, token: &SecretString, host: &Host, tell: &'a dyn Fn(&str)) -> Result<Self> {
        let endpoint = Endpoint::new(base, ConnectOptions::usual(TIMEOUT), &host.environment);
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))
            .map_err(|_| PublishError::Failed(format!("{TOKEN_VARIABLE} must hold one line of text")))?;
        authorization.set_sensitive(true);
        let endpoint = endpoint.map_err(|failure| PublishError::Failed(failure.message))?;
        Ok(Self { base: base.clone(), endpoint, authorization, tell })
    }

    /// Each of `segments` is encoded, so that no name can lead to another path.
    pub fn url<'s>(&self, segments: impl IntoIterator<Item = &'s str>) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().into_iter().for_each(|mut path| _ = path.pop_if_empty());
        for segment in segments {
            url.path_segments_mut().into_iter().for_each(|mut path| _ = path.push(segment));
        }
        url
    }

    pub async fn get(&self, url: Url) -> Result<Value> {
        self.send(Method::GET, url, None).await?.json()
    }

    pub async fn write(&self, method: Method, url: Url, body: Value) -> Result<Value> {
        self.send(method, url, Some(body)).await?.json()
    }

    /// `page_size` is the parameter and the value that this forge takes for it.
    pub async fn list(&self, url: Url, page_size: (&str, &str)) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for page in 1..=MOST_PAGES {
            // The next page is asked for by number, so that no header can send the token elsewhere.
            let mut url = url.clone();
            url.query_pairs_mut().extend_pairs([page_size, ("page", &page.to_string())]);
            let answer = self.send(Method::GET, url, None).await?;
            let Value::Array(items) = answer.json()? else { return Err(answer.unexpected()) };
            let is_empty = items.is_empty();
            all.extend(items);
            if is_empty || !answer.has_more_than(all.len()) {
                return Ok(all);
            }
        }
        Err(PublishError::Failed(format!("{} has more than {MOST_PAGES} pages", url.path())))
    }

    /// Repeats only what the forge has turned away. Whatever else fails may have been carried out.
    pub async fn send(&self, method: Method, url: Url, body: Option<Value>) -> Result<Answer> {
        let mut waits = 0..MOST_WAITS;
        loop {
            let answer = self.send_once(&method, &url, body.as_ref()).await?;
            match answer.wait_asked() {
                None if answer.status.is_server_error() => return Err(PublishError::Transient(answer.in_words())),
                None => return Ok(answer),
                Some(wait) if wait <= LONGEST_WAIT && waits.next().is_some() => {
                    (self.tell)(&format!("The forge's rate limit asks for a wait of {} s.", wait.as_secs()));
                    tokio::time::sleep(wait).await;
                }
                Some(wait) => {
                    let advice = format!("its rate limit lasts {} s more; run this job again then", wait.as_secs());
                    return Err(PublishError::Failed(format!("{}: {advice}", answer.in_words())));
                }
            }
        }
    }

    async fn send_once(&self, method: &Method, url: &Url, body: Option<&Value>) -> Result<Answer> {
        let client = self.endpoint.client().map_err(|failure| PublishError::Failed(failure.message))?;
        let mut request = client.request(method.clone(), url.clone()).timeout(TIMEOUT);
        request = request.header(AUTHORIZATION, self.authorization.clone()).header(ACCEPT, "application/json");
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        }
        let call = format!("{method} {}", url.path());
        let broken = |error: reqwest::Error| match error.is_connect() {
            true => match self.endpoint.unreachable(error) {
                Unreachable::ForNow(message) => PublishError::Transient(message),
                Unreachable::ForGood(failure) => PublishError::Failed(failure.message),
            },
            false => PublishError::Transient(format!("{call} got no whole answer ({})", net::cause(error))),
        };
        let mut response = request.send().await.map_err(broken)?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let bytes = net::read_body(response, MOST_BYTES).await.map_err(broken)?;
        let too_long = || PublishError::Failed(format!("the answer to {call} is over {} MiB", MOST_BYTES >> 20));
        Ok(Answer { status, headers, text: String::from_utf8_lossy(&bytes.ok_or_else(too_long)?).into_owned(), call })
    }
}

impl Answer {
    pub fn successful(&self) -> Result<&Self> {
        let advice = match self.status.as_u16() {
            200..300 => return Ok(self),
            401 => format!("; check {TOKEN_VARIABLE}. On GitLab it must be an access token, not the job's own"),
            403 | 404 => format!("; check that {TOKEN_VARIABLE} may write to this repository and its requests"),
            _ => String::new(),
        };
        Err(PublishError::Failed(self.in_words() + &advice))
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.successful()?.text).map_err(|_| self.unexpected())
    }

    fn unexpected(&self) -> PublishError {
        PublishError::Failed(format!("{}, which is not what that API gives; check its address", self.in_words()))
    }

    fn in_words(&self) -> String {
        format!("the forge answered {} with {} ({})", self.call, self.status, inert_line(&self.text, QUOTED_CHARS))
    }

    fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim())
    }

    /// Gitea gives some lists whole, whatever page is asked for, and some with only a total.
    fn has_more_than(&self, count: usize) -> bool {
        self.header("link").is_some_and(|links| links.contains("rel=\"next\""))
            || self.header("x-next-page").is_some_and(|page| !page.is_empty())
            || self
                .header("x-total-count")
                .and_then(|total| total.parse().ok())
                .is_some_and(|total: usize| total > count)
    }

    fn wait_asked(&self) -> Option<Duration> {
        let until_reset = || {
            let reset = self.header("x-ratelimit-reset").filter(|_| self.header("x-ratelimit-remaining") == Some("0"));
            let seconds = reset?.parse::<i64>().ok()?.saturating_sub(chrono::Utc::now().timestamp());
            Some(Duration::from_secs(seconds.max(1).unsigned_abs()))
        };
        let named = || net::requested_wait(&self.headers).or_else(until_reset);
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some(named().unwrap_or(USUAL_WAIT)),
            StatusCode::FORBIDDEN => named().or(self.text.contains("secondary rate limit").then_some(USUAL_WAIT)),
            _ => None,
        }
    }
}
