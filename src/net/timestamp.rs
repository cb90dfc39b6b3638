//! Asks the operator's authority for a timestamp. It learns a digest, and nothing else of the run.

use std::time::Duration;

use reqwest::Url;
use reqwest::header::CONTENT_TYPE;

use super::{ConnectOptions, Endpoint, cause, read_body};
use crate::evidence::signing::timestamp::{self, MAX_REPLY_BYTES, Timestamp};
use crate::host::Host;
use crate::outcome::{ErrorCode, Failure};

const ATTEMPTS: usize = 2;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);

/// The authority's reply, which holds for `data`.
pub async fn fetch(authority: &Url, data: &[u8], host: &Host) -> Result<Vec<u8>, Failure> {
    reply(authority, data, host).await?.map_err(|problem| {
        Failure::new(ErrorCode::Export, format!("{problem}, so the bundle has none; check --timestamp-url"))
    })
}

/// The outer error is this machine's, and the inner one the authority's.
pub(super) async fn reply(authority: &Url, data: &[u8], host: &Host) -> Result<Result<Vec<u8>, String>, Failure> {
    let endpoint = Endpoint::new(authority, ConnectOptions::usual(ATTEMPT_TIMEOUT), &host.environment)?;
    let client = endpoint.client()?;
    let mut problem = String::new();
    for _ in 0..ATTEMPTS {
        match ask(client, authority, data).await {
            Ok(reply) => return Ok(Ok(reply)),
            Err(why) => problem = why,
        }
    }
    Ok(Err(format!("no timestamp from {} ({problem})", authority.origin().ascii_serialization())))
}

async fn ask(client: &reqwest::Client, authority: &Url, data: &[u8]) -> Result<Vec<u8>, String> {
    let query = timestamp::request(data).map_err(|error| error.to_string())?;
    let request = client.post(authority.clone()).header(CONTENT_TYPE, "application/timestamp-query").body(query);
    let sent = request.timeout(ATTEMPT_TIMEOUT).send().await;
    let response = sent.and_then(reqwest::Response::error_for_status).map_err(cause)?;
    let reply = read_body(response, MAX_REPLY_BYTES).await.map_err(cause)?;
    let reply = reply.ok_or_else(|| format!("its answer is over {MAX_REPLY_BYTES} bytes"))?;
    Timestamp::read(&reply, data).map_err(|error| format!("its answer {error}"))?;
    Ok(reply)
}
