//! Has a Sigstore instance certify a throw-away key for the job's identity, and signs one statement with that key.

use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use reqwest::Url;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use sigstore_verify::crypto::KeyPair;
use sigstore_verify::rekor::LogEntry;
use sigstore_verify::types::{Bundle, DerCertificate, KindVersion};

use super::{ConnectOptions, Endpoint, cause, read_body, timestamp};
use crate::config::Sigstore;
use crate::evidence::signing::{PAYLOAD_TYPE, signed_bytes};
use crate::host::Host;
use crate::outcome::{ErrorCode, Failure};
use crate::text;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 256 << 10;
const MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";

/// A Sigstore bundle around `statement`. The log, if there is one, receives the whole statement.
pub async fn sign(
    instance: &Sigstore,
    token: &SecretString,
    statement: &[u8],
    host: &Host,
) -> Result<Vec<u8>, Failure> {
    // The second attempt starts with a new key, since a log refuses an entry that it has.
    let signed = match attempt(instance, token, statement, host).await {
        Err(_) => attempt(instance, token, statement, host).await,
        signed => signed,
    };
    signed.map_err(|problem| {
        Failure::new(ErrorCode::Export, format!("the bundle has no keyless signature ({problem}); check [sigstore]"))
    })
}

async fn attempt(instance: &Sigstore, token: &SecretString, statement: &[u8], host: &Host) -> Result<Vec<u8>, String> {
    let key = KeyPair::generate_ecdsa_p256().map_err(words)?;
    let certificate = certify(&instance.fulcio, &key, token, host).await?;
    let signature = key.sign(&signed_bytes(statement)).map_err(words)?;
    let envelope = json!({
        "payload": BASE64_STANDARD.encode(statement),
        "payloadType": PAYLOAD_TYPE,
        "signatures": [{"sig": BASE64_STANDARD.encode(signature.as_bytes())}],
    });
    let mut material = json!({"certificate": {"rawBytes": BASE64_STANDARD.encode(certificate.as_bytes())}});
    if let Some(rekor) = &instance.rekor {
        material["tlogEntries"] = json!([log(rekor, &envelope, &certificate, host).await?]);
    }
    if let Some(authority) = &instance.timestamp {
        let reply =
            timestamp::reply(authority, signature.as_bytes(), host).await.map_err(|failure| failure.message)??;
        material["timestampVerificationData"] =
            json!({"rfc3161Timestamps": [{"signedTimestamp": BASE64_STANDARD.encode(reply)}]});
    }
    let bundle = json!({"mediaType": MEDIA_TYPE, "verificationMaterial": material, "dsseEnvelope": envelope});
    let bundle = format!("{bundle}\n");
    Bundle::from_json(&bundle).map_err(|error| format!("the answers make no Sigstore bundle: {error}"))?;
    Ok(bundle.into_bytes())
}

async fn certify(fulcio: &Url, key: &KeyPair, token: &SecretString, host: &Host) -> Result<DerCertificate, String> {
    let subject = subject_of(token).ok_or("the job's token is no JWT with a subject")?;
    let request = json!({
        "credentials": {"oidcIdentityToken": token.expose_secret()},
        "publicKeyRequest": {
            "publicKey": {"algorithm": "ECDSA", "content": key.public_key_der().map_err(words)?.to_pem()},
            "proofOfPossession": BASE64_STANDARD.encode(key.sign(subject.as_bytes()).map_err(words)?.as_bytes()),
        },
    });
    let reply = post(fulcio, "api/v2/signingCert", &request, host).await?;
    let forms = ["signedCertificateEmbeddedSct", "signedCertificateDetachedSct"];
    let leaf = forms.into_iter().find_map(|form| reply[form]["chain"]["certificates"][0].as_str());
    leaf.and_then(|pem| DerCertificate::from_pem(pem).ok()).ok_or_else(|| "Fulcio gave no certificate".to_owned())
}

fn subject_of(token: &SecretString) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.expose_secret().split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["sub"].as_str().map(str::to_owned)
}

/// The entry in the form that a bundle holds.
async fn log(rekor: &Url, envelope: &Value, certificate: &DerCertificate, host: &Host) -> Result<Value, String> {
    let content =
        json!({"envelope": envelope.to_string(), "verifiers": [BASE64_STANDARD.encode(certificate.to_pem())]});
    let request = json!({"apiVersion": "0.0.1", "kind": "dsse", "spec": {"proposedContent": content}});
    let reply = post(rekor, "api/v1/log/entries", &request, host).await?;
    let entry = reply.as_object().and_then(|by_id| by_id.values().next());
    let entry = entry.and_then(|entry| serde_json::from_str::<LogEntry>(&entry.to_string()).ok());
    let entry = entry.ok_or("Rekor gave no entry")?.to_bundle_entry(KindVersion::DsseV001).map_err(words)?;
    serde_json::to_value(entry).map_err(words)
}

async fn post(base: &Url, path: &str, body: &Value, host: &Host) -> Result<Value, String> {
    let failed = |why: String| format!("{}: {why}", base.origin().ascii_serialization());
    let endpoint = Endpoint::new(base, ConnectOptions::usual(CALL_TIMEOUT), &host.environment);
    let client = endpoint.and_then(|endpoint| endpoint.client().cloned()).map_err(|failure| failure.message)?;
    let request = client.post(format!("{}/{path}", base.as_str().trim_end_matches('/'))).body(body.to_string());
    let request = request.header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json");
    let response = request.timeout(CALL_TIMEOUT).send().await.map_err(cause).map_err(failed)?;
    let status = response.status();
    let reply = read_body(response, MAX_REPLY_BYTES).await.map_err(cause).map_err(failed)?;
    let reply = reply.ok_or_else(|| failed(format!("its answer is over {MAX_REPLY_BYTES} bytes")))?;
    let reply = serde_json::from_slice::<Value>(&reply).ok();
    if !status.is_success() {
        // A part of a token would pass the redactor, so a long message is left out and never cut.
        let message = reply.as_ref().and_then(|reply| reply["message"].as_str()).filter(|message| message.len() < 200);
        let message = message.map(|message| format!(", {}", text::inert_line(message, 200)));
        return Err(failed(format!("{status}{}", message.unwrap_or_default())));
    }
    reply.ok_or_else(|| failed("its answer is not JSON".to_owned()))
}

fn words(error: impl ToString) -> String {
    error.to_string()
}
