//! What stands in a value's place: `[redacted:email:3fa91c2e]`.

use std::ops::Range;

use blake2::{Blake2s256, Digest};

pub const OPENING: &str = crate::text::MARKER_OPENING;
const HASH_BYTES: usize = 4;
/// counterfoil's keys are never restored, so they need no hash.
pub const KEY: &str = "[redacted:key]";

/// The kind of a masked value, which its marker names. The gravest come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MarkerKind {
    /// One of counterfoil's own keys.
    Key,
    /// The value of an environment variable.
    Secret,
    PrivateKey,
    Token,
    Password,
    /// A line of a committed secrets file that the policy denies.
    DeniedLine,
    Pattern,
    Iban,
    Card,
    Email,
    Phone,
}

impl MarkerKind {
    pub const PERSONAL: [Self; 4] = [Self::Iban, Self::Card, Self::Email, Self::Phone];
    const HASHED: [Self; 10] = {
        use MarkerKind::*;
        [Secret, PrivateKey, Token, Password, DeniedLine, Pattern, Iban, Card, Email, Phone]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Secret => "secret",
            Self::PrivateKey => "private_key",
            Self::Token => "token",
            Self::Password => "password",
            Self::DeniedLine => "denied_line",
            Self::Pattern => "pattern",
            Self::Iban => "iban",
            Self::Card => "card",
            Self::Email => "email",
            Self::Phone => "phone",
        }
    }

    pub fn is_personal(self) -> bool {
        Self::PERSONAL.contains(&self)
    }

    /// Whether only its look gives such a value away, so that it may be the model's own invention.
    pub(super) fn may_be_made_up(self) -> bool {
        self.is_personal() || matches!(self, Self::PrivateKey | Self::Token | Self::Password)
    }
}

pub struct HashKey([u8; 32]);

impl HashKey {
    pub fn new(seed: &[u8]) -> Self {
        Self(Blake2s256::new().chain_update("counterfoil redaction markers").chain_update(seed).finalize().into())
    }

    pub fn marker(&self, kind: MarkerKind, value: &str) -> String {
        // BLAKE2 has no length extension, so a key of fixed length in front makes it a keyed hash.
        let hash = Blake2s256::new().chain_update(self.0).chain_update(value).finalize();
        format!("{OPENING}{}:{}]", kind.name(), hex::encode(&hash[..HASH_BYTES]))
    }
}

/// Where `text` holds markers.
pub fn markers(text: &str) -> impl Iterator<Item = Range<usize>> {
    memchr::memmem::find_iter(text.as_bytes(), OPENING).filter_map(|at| {
        if text[at..].starts_with(KEY) {
            return Some(at..at + KEY.len());
        }
        let rest = &text[at + OPENING.len()..];
        let rest = MarkerKind::HASHED.iter().find_map(|kind| rest.strip_prefix(kind.name())?.strip_prefix(':'))?;
        let (hash, rest) = rest.split_at_checked(2 * HASH_BYTES)?;
        let rest = rest.strip_prefix(']').filter(|_| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        Some(at..text.len() - rest.len())
    })
}
