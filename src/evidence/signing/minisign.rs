//! minisign's public key and signature formats.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use blake2::{Blake2b512, Digest};
use ed25519_dalek::pkcs8::DecodePublicKey;
use ed25519_dalek::{Signer, VerifyingKey};
use sha2::Sha256;

#[derive(Debug, thiserror::Error)]
pub enum SignatureError {
    #[error("the signature is not in minisign's format")]
    Malformed,
    #[error("the signature was made by another key")]
    OtherKey,
    #[error("the signature does not match what it signs")]
    Mismatch,
}

#[derive(Debug, Clone)]
pub struct PublicKey {
    line: String,
    key: minisign_verify::PublicKey,
}

impl PublicKey {
    /// Reads an Ed25519 public key in PEM, or in minisign's form with or without its comment line.
    pub fn parse(text: &str) -> Option<Self> {
        let lines = super::tidy_lines(text);
        let line = match lines.as_slice() {
            [line] => (*line).to_owned(),
            [comment, line] if comment.starts_with("untrusted comment:") => (*line).to_owned(),
            pem => public_line(&VerifyingKey::from_public_key_pem(&pem.join("\n")).ok()?),
        };
        Some(Self { key: minisign_verify::PublicKey::from_base64(&line).ok()?, line })
    }

    /// For the value of `key` in a file. The error does not quote it, since it could be a private key.
    pub fn of_setting(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| "`key` must be a public key; give the last line of its counterfoil.pub".into())
    }

    /// minisign's one-line form.
    pub fn line(&self) -> &str {
        &self.line
    }

    fn ed25519(&self) -> Option<VerifyingKey> {
        VerifyingKey::from_bytes(BASE64_STANDARD.decode(&self.line).ok()?.last_chunk()?).ok()
    }

    /// Checks a bare Ed25519 signature in base64.
    pub fn signed_plainly(&self, message: &[u8], signature: &str) -> bool {
        let signature =
            BASE64_STANDARD.decode(signature).ok().and_then(|it| ed25519_dalek::Signature::from_slice(&it).ok());
        self.ed25519().zip(signature).is_some_and(|(key, signature)| key.verify_strict(message, &signature).is_ok())
    }

    /// Checks `message` and the signature's trusted comment.
    pub fn verify(&self, message: &[u8], signature: &str) -> Result<(), SignatureError> {
        let signature = minisign_verify::Signature::decode(signature).map_err(|_| SignatureError::Malformed)?;
        self.key.verify(message, &signature, false).map_err(|error| match error {
            minisign_verify::Error::UnexpectedKeyId => SignatureError::OtherKey,
            _ => SignatureError::Mismatch,
        })
    }
}

/// minisign picks an id at random. Ours follows from the key, so that the PEM forms need not carry it.
fn key_id(key: &VerifyingKey) -> Vec<u8> {
    Sha256::digest(key.as_bytes())[..8].to_vec()
}

pub(super) fn public_line(key: &VerifyingKey) -> String {
    BASE64_STANDARD.encode([b"Ed".as_slice(), &key_id(key), key.as_bytes()].concat())
}

pub(super) fn sign(key: &ed25519_dalek::SigningKey, message: &[u8], untrusted: &str, trusted: &str) -> String {
    let signature = key.sign(&Blake2b512::digest(message)).to_bytes();
    let over_comment = key.sign(&[signature.as_slice(), trusted.as_bytes()].concat()).to_bytes();
    format!(
        "untrusted comment: {untrusted}\n{}\ntrusted comment: {trusted}\n{}\n",
        BASE64_STANDARD.encode([b"ED".as_slice(), &key_id(&key.verifying_key()), &signature].concat()),
        BASE64_STANDARD.encode(over_comment),
    )
}
