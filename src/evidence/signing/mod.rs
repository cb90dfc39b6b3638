//! Ed25519 keys, signatures in minisign's format and DSSE, keyless signatures, timestamps and digests.

mod dsse;
mod error;
mod key;
mod key_files;
mod keyless;
mod minisign;
mod signers;
pub mod timestamp;

use sha2::{Digest, Sha256};

pub use dsse::{Envelope, PAYLOAD_TYPE, signed_bytes};
pub use error::KeyError;
pub use key::SigningKey;
pub use key_files::KeyFiles;
pub use keyless::{IdentityTrust, ProvenIdentity, TrustedIdentity};
pub use minisign::{PublicKey, SignatureError};
pub use signers::{Signers, SignersError, TrustedSigner};

/// In lower-case hex, as `sha256sum` prints it.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The lines of a key as an editor or a CI secret store may have left it: with a BOM, CRLF or indentation.
fn tidy_lines(text: &str) -> Vec<&str> {
    text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect()
}
