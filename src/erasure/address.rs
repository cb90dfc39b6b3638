//! Recognises a person's e-mail address in stored bytes, in the clear or as the marker that masks it.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use crate::evidence::journal::plain;
use crate::redact::{HashKey, MarkerKind, markers};

const MAX_BYTES: usize = 254;
/// Markers are computed for each way to capitalise this many of an address's words.
const WORDS_VARIED: usize = 6;

/// As it was typed.
#[derive(Clone)]
pub struct Address(String);

impl Address {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim().trim_start_matches('<').trim_end_matches('>');
        let is_made_of = |part: &str, signs: &str| part.chars().all(|c| c.is_alphanumeric() || signs.contains(c));
        let is_address = text.split_once('@').is_some_and(|(local, domain)| {
            !local.is_empty()
                && is_made_of(local, ".!#$%&'*+-/=?^_`{|}~")
                && is_made_of(domain, ".-")
                && domain.contains('.')
                && domain.split('.').all(|label| !label.is_empty())
        });
        let address = (is_address && text.len() <= MAX_BYTES).then(|| Self(text.to_owned()));
        address.ok_or("give one whole address, such as name@example.com")
    }

    /// Whether `words` hold anybody's address.
    pub fn is_any_in(words: &str) -> bool {
        let mut parts = words.split(|c: char| !c.is_alphanumeric() && !"@.-_+".contains(c));
        parts.any(|part| Self::parse(part.trim_end_matches('.')).is_ok())
    }

    /// A marker is of the exact spelling, so the usual ones are tried.
    fn spellings(&self) -> impl Iterator<Item = String> {
        let lower = self.0.to_lowercase();
        let capitalised = move |choice: usize| {
            let words = lower.split_inclusive(|c: char| !c.is_alphanumeric()).enumerate();
            let word = |(index, word): (usize, &str)| {
                let capital = word.chars().next().filter(|_| index < WORDS_VARIED && choice & (1 << index) != 0);
                capital.map_or_else(|| word.to_owned(), |c| format!("{}{}", c.to_uppercase(), &word[c.len_utf8()..]))
            };
            words.map(word).collect::<String>()
        };
        (0..1 << WORDS_VARIED).map(capitalised).chain([self.0.clone(), self.0.to_uppercase()])
    }
}

pub struct AddressSearch {
    lower: String,
    markers: BTreeSet<String>,
}

impl AddressSearch {
    /// Only markers that were made with `key` can be recognised.
    pub fn new(address: &Address, key: Option<&HashKey>) -> Self {
        let markers = address.spellings().filter_map(|spelling| Some(key?.marker(MarkerKind::Email, &spelling)));
        Self { lower: address.0.to_lowercase(), markers: markers.collect() }
    }

    pub fn is_in(&self, stored: &[u8]) -> bool {
        self.is_masked_in(stored) || self.is_readable_in(stored)
    }

    pub fn is_masked_in(&self, stored: &[u8]) -> bool {
        let text = String::from_utf8_lossy(stored);
        markers(&text).any(|range| self.markers.contains(&text[range]))
    }

    pub fn is_readable_in(&self, stored: &[u8]) -> bool {
        let text = String::from_utf8_lossy(stored);
        let unescaped = plain(&text);
        // Each decoding can also spoil a spelling: a backslash or `%` may be no escape.
        self.stands_in(&text)
            || self.stands_in(&unescaped)
            || self.stands_in(&percent_decode_str(&unescaped).decode_utf8_lossy())
    }

    /// Not within a longer address. A dot may follow, as in the name of a file.
    fn stands_in(&self, text: &str) -> bool {
        // Scripts without spaces put their words right beside an address.
        let is_letter = |c: char| c.is_alphanumeric() && c < '\u{800}';
        let text = text.to_lowercase();
        text.match_indices(&self.lower).any(|(at, found)| {
            let before = text[..at].strip_suffix(['.', '_', '-', '+']);
            !before.unwrap_or(&text[..at]).ends_with(is_letter) && !text[at + found.len()..].starts_with(is_letter)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_in_any_case_and_encoding_but_not_within_another() {
        let search = AddressSearch::new(&Address::parse(" <Bé.Ann@example.com> ").unwrap(), None);
        for found in [
            "+BÉ.ANN@EXAMPLE.COM\r\n",
            r#""to:\nb\u00e9.ann@example.com.""#,
            r#""diff\n-bé.ann@example.com""#,
            r"C:\keys\bé.ann@example.com.pub",
            "?to=%3Cb%C3%A9.ann%40example.com%3E",
            "请联系bé.ann@example.com谢谢",
        ] {
            assert!(search.is_in(found.as_bytes()), "{found}");
        }
        for other in ["abé.ann@example.com", "jo.bé.ann@example.com", "bé.ann@example.community", "ann@example.com"]
        {
            assert!(!search.is_in(other.as_bytes()), "{other}");
        }
    }

    #[test]
    fn only_a_whole_address_is_taken() {
        for text in ["", "ann", "@example.com", "ann@", "ann@example", "ann@example.", "a@example.com,b@example.com"] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
        assert!(Address::is_any_in("Asked by (ann@example.com).") && !Address::is_any_in("Ticket 7 @ 10.30"));
    }
}
