//! Bedrock's short-lived API key: a request that is signed with SigV4 and never sent.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::ExposeSecret;

use super::AwsSession;
use crate::evidence::signing::sha256;

const HOST: &str = "bedrock.amazonaws.com";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// It ends with the session, which is sooner than the twelve hours that it names.
pub fn bedrock_key(session: &AwsSession, now: DateTime<Utc>) -> String {
    let (time, day) = (now.format("%Y%m%dT%H%M%SZ").to_string(), now.format("%Y%m%d").to_string());
    let scope = [&day, &session.region, "bedrock", "aws4_request"];
    let pairs = [
        ("Action", "CallWithBearerToken"),
        ("X-Amz-Algorithm", ALGORITHM),
        ("X-Amz-Credential", &format!("{}/{}", session.key_id, scope.join("/"))),
        ("X-Amz-Date", &time),
        ("X-Amz-Expires", "43200"),
        ("X-Amz-SignedHeaders", "host"),
        ("X-Amz-Security-Token", session.token.expose_secret()),
    ];
    let mut query = pairs.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED)));
    let as_sent = query.join("&");
    query.sort();
    let request = format!("POST\n/\n{}\nhost:{HOST}\n\nhost\n{}", query.join("&"), sha256(b""));
    let statement = format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), sha256(request.as_bytes()));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let secret = format!("AWS4{}", session.secret.expose_secret()).into_bytes();
    let signature = hex::encode(scope.into_iter().chain([statement.as_str()]).fold(secret, sign));
    format!(
        "bedrock-api-key-{}",
        BASE64_STANDARD.encode(format!("{HOST}/?{as_sent}&X-Amz-Signature={signature}&Version=1"))
    )
}
