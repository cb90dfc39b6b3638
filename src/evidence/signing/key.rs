//! The private key: given by the operator, or made on first use.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ed25519_dalek::pkcs8::DecodePrivateKey;
use secrecy::SecretString;

use super::error::{KeyError, at};
use super::key_files::PRIVATE;
use super::{Envelope, KeyFiles, PublicKey, minisign, tidy_lines};
use crate::evidence::event::{KeyKind, Signer};

const MAX_KEY_BYTES: u64 = 16 * 1024;

pub struct SigningKey {
    key: ed25519_dalek::SigningKey,
    /// The base64 lines of the PEM that it came from.
    body: Vec<SecretString>,
    kind: KeyKind,
    path: Option<PathBuf>,
}

impl SigningKey {
    /// `provided` is PEM text or a path. Without it, the data folder's key is used, and made if there is none.
    pub fn load(provided: Option<&OsStr>, data_dir: &Path) -> Result<Self, KeyError> {
        if let Some(key) = Self::existing(provided, data_dir)? {
            return Ok(key);
        }
        let dir = data_dir.join("keys");
        match KeyFiles::write_new(&dir) {
            // Another process got there first, and its key is as good.
            Ok(_) | Err(KeyError::Exists(_)) => Self::stored(&dir.join(PRIVATE)),
            Err(error) => Err(error),
        }
    }

    /// As `load`, but never makes a key.
    pub fn existing(provided: Option<&OsStr>, data_dir: &Path) -> Result<Option<Self>, KeyError> {
        let path = data_dir.join("keys").join(PRIVATE);
        match provided {
            Some(value) => Self::provided(value).map(Some),
            None if path.exists() => Self::stored(&path).map(Some),
            None => Ok(None),
        }
    }

    fn provided(value: &OsStr) -> Result<Self, KeyError> {
        let text = value.to_string_lossy();
        if text.contains("-----BEGIN") {
            return Self::parse(&text, KeyKind::Provided, None).ok_or(KeyError::Malformed);
        }
        let path = value.to_str().map_or(Path::new(value), |text| Path::new(text.trim()));
        let text = read_key(path).map_err(|error| KeyError::Unreadable(error.kind()))?;
        Self::parse(&text, KeyKind::Provided, Some(path)).ok_or(KeyError::Malformed)
    }

    fn stored(path: &Path) -> Result<Self, KeyError> {
        let text = read_key(path).map_err(at(path))?;
        Self::parse(&text, KeyKind::Generated, Some(path)).ok_or_else(|| KeyError::Damaged(path.to_owned()))
    }

    fn parse(text: &str, kind: KeyKind, path: Option<&Path>) -> Option<Self> {
        let lines = tidy_lines(text);
        let key = ed25519_dalek::SigningKey::from_pkcs8_pem(&lines.join("\n")).ok()?;
        let body = lines.into_iter().filter(|line| !line.starts_with("-----")).map(SecretString::from).collect();
        Some(Self { key, body, kind, path: path.map(Path::to_owned) })
    }

    pub fn signer(&self) -> Signer {
        Signer { kind: self.kind, public_key: minisign::public_line(&self.key.verifying_key()) }
    }

    pub fn public(&self) -> Option<PublicKey> {
        PublicKey::parse(&self.signer().public_key)
    }

    /// The text forms of the private key, for redaction.
    pub fn secrets(&self) -> Vec<SecretString> {
        // The first line of 64 characters ends with the seed; any others hold the public half.
        self.body.first().cloned().into_iter().chain([hex::encode(self.key.as_bytes()).into()]).collect()
    }

    /// A secret for another purpose, which is the same in every run and tells nothing of the key.
    pub fn seed_for(&self, purpose: &str) -> Vec<u8> {
        super::sha256(&[purpose.as_bytes(), self.key.as_bytes()].concat()).into_bytes()
    }

    /// The file that holds the key, unless it was given as text.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The text of a `.minisig` file. Each comment is one line, and only `trusted` is signed.
    pub fn sign(&self, message: &[u8], untrusted: &str, trusted: &str) -> String {
        minisign::sign(&self.key, message, untrusted, trusted)
    }

    /// A bare Ed25519 signature, in base64.
    pub fn sign_plainly(&self, message: &[u8]) -> String {
        BASE64_STANDARD.encode(ed25519_dalek::Signer::sign(&self.key, message).to_bytes())
    }

    /// Signs an in-toto statement.
    pub fn attest(&self, statement: &[u8]) -> Envelope {
        Envelope::sign(&self.key, statement)
    }
}

impl PublicKey {
    pub fn read(path: &Path) -> Result<Self, KeyError> {
        Self::parse(&read_key(path).map_err(at(path))?).ok_or_else(|| KeyError::NotPublic(path.to_owned()))
    }

    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>, KeyError> {
        paths.iter().map(|path| Self::read(path)).collect()
    }
}

fn read_key(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_KEY_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn many_first_uses_agree_on_one_private_key() {
        let data = tempfile::tempdir().unwrap();
        let load = || SigningKey::load(None, data.path()).unwrap().signer();
        let signers: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..16).map(|_| scope.spawn(load)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let files = KeyFiles::in_dir(&data.path().join("keys"));
        for public in [files.minisign, files.pem] {
            let public = PublicKey::read(&public).unwrap();
            assert!(signers.iter().all(|signer| signer.public_key == public.line()));
        }
        assert_eq!(files.private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(data.path().join("keys")).unwrap().count(), 3);
    }

    #[test]
    fn a_key_is_read_as_people_save_it_and_never_quoted() {
        let dir = tempfile::tempdir().unwrap();
        let files = KeyFiles::generate(dir.path()).unwrap();
        let load = |value: &str| SigningKey::load(Some(value.as_ref()), dir.path());
        let clean = load(&format!("{}\n", files.private.display())).unwrap();
        let pem = fs::read_to_string(&files.private).unwrap();
        let messy = load(&format!("\u{feff}\r\n  {}", pem.replace('\n', " \r\n  "))).unwrap();
        assert_eq!(messy.signer(), clean.signer());
        let body = pem.lines().nth(1).unwrap();
        assert!(messy.secrets().iter().any(|secret| secrecy::ExposeSecret::expose_secret(secret) == body));
        for damaged in [body, &pem.replace('\n', " "), &pem[..60], " "] {
            assert!(!load(damaged).err().unwrap().to_string().contains(&body[..24]));
        }
    }
}
