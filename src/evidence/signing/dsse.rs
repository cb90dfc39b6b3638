//! DSSE envelopes around in-toto statements.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use ed25519_dalek::{Signer, VerifyingKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::PublicKey;

pub const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Signature {
    keyid: String,
    sig: String,
}

impl Envelope {
    pub(super) fn sign(key: &ed25519_dalek::SigningKey, statement: &[u8]) -> Self {
        let sig = BASE64_STANDARD.encode(key.sign(&signed_bytes(statement)).to_bytes());
        Self {
            payload_type: PAYLOAD_TYPE.to_owned(),
            payload: BASE64_STANDARD.encode(statement),
            signatures: vec![Signature { keyid: fingerprint(&key.verifying_key()), sig }],
        }
    }

    /// The payload, whoever signed it.
    pub fn statement(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.payload).ok().filter(|_| self.payload_type == PAYLOAD_TYPE)
    }

    /// We write one signature, so only the first counts.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let signed = self.statement().zip(self.signatures.first());
        signed.is_some_and(|(statement, signature)| key.signed_plainly(&signed_bytes(&statement), &signature.sig))
    }
}

/// DSSE's pre-authentication encoding.
pub fn signed_bytes(statement: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), statement.len()).as_bytes(), statement].concat()
}

/// OpenSSH's, which is the key id that cosign expects.
fn fingerprint(key: &VerifyingKey) -> String {
    let blob = [b"\0\0\0\x0bssh-ed25519\0\0\0\x20".as_slice(), key.as_bytes()].concat();
    format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(blob)))
}
