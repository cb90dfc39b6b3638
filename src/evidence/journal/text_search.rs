//! Recognises texts in stored bytes, however they were escaped, wrapped or prefixed on the way there.

use std::collections::BTreeSet;

/// A whole text of less [`weight`] is too common to be searched for by itself.
const TEXT_WEIGHT: usize = 10;
/// The least weight for a text that is one word, and for one line or sentence of a longer text.
const PIECE_WEIGHT: usize = 16;
/// The JSON fields in which a short text can stand alone.
const FIELDS: [&str; 3] = ["title", "content", "text"];

#[derive(Default)]
pub struct TextSearch {
    /// Any one of these is a match.
    distinctive: BTreeSet<String>,
    /// Short parts of one text, which match only where all of them occur.
    groups: Vec<BTreeSet<String>>,
    has_short: bool,
}

impl TextSearch {
    pub fn new(texts: &[&str]) -> Self {
        let mut search = Self::default();
        let wholes: BTreeSet<_> = texts.iter().map(|text| plain(text)).filter(|text| !text.is_empty()).collect();
        for whole in &wholes {
            let is_word = whole.bytes().all(|byte| byte.is_ascii_alphabetic());
            if weight(whole) >= if is_word { PIECE_WEIGHT } else { TEXT_WEIGHT } {
                search.distinctive.insert(whole.clone());
            } else {
                search.has_short = true;
                search.distinctive.extend(FIELDS.map(|key| format!("\"{key}\":\"{whole}\"")));
                search.distinctive.extend(FIELDS.map(|key| format!("\"{key}\": \"{whole}\"")));
            }
        }
        for text in texts {
            let pieces = text.lines().chain(text.lines().flat_map(|line| line.split(". "))).map(plain);
            search.distinctive.extend(pieces.filter(|piece| weight(piece) >= PIECE_WEIGHT));
            search.group(text.lines().map(plain).filter(|line| !line.is_empty()).collect());
        }
        search.group(wholes);
        search
    }

    fn group(&mut self, group: BTreeSet<String>) {
        if group.len() > 1 && group.iter().map(|part| weight(part)).sum::<usize>() >= TEXT_WEIGHT {
            self.groups.push(group);
        }
    }

    /// Whether a text is too common to be searched for by itself.
    pub fn has_short(&self) -> bool {
        self.has_short
    }

    pub fn is_in(&self, stored: &[u8]) -> bool {
        let stored = plain(&String::from_utf8_lossy(stored));
        let stands = |part: &String| {
            stored.match_indices(part.as_str()).any(|(at, _)| {
                !stored[..at].ends_with(char::is_alphanumeric)
                    && !stored[at + part.len()..].starts_with(char::is_alphanumeric)
            })
        };
        self.distinctive.iter().any(|text| stored.contains(text.as_str()))
            || self.groups.iter().any(|group| group.iter().all(stands))
    }
}

/// How unlikely a text is to occur by chance.
fn weight(text: &str) -> usize {
    text.chars().filter(|c| c.is_alphanumeric()).map(|c| if c.is_ascii_alphabetic() { 1 } else { 2 }).sum()
}

/// A form that is the same for a text and for its JSON at any depth: no escapes, and single spaces.
pub fn plain(text: &str) -> String {
    let mut units = Vec::with_capacity(text.len());
    for (index, part) in text.split('\\').enumerate() {
        let code = || u16::from_str_radix(part.strip_prefix('u')?.get(..4)?, 16).ok();
        let (unit, skipped) = match (part.bytes().next(), code()) {
            _ if index == 0 => (None, 0),
            (Some(b'n' | b'r' | b't' | b'f' | b'b'), _) => (Some(u16::from(b' ')), 1),
            (_, Some(unit)) => (Some(unit), 5),
            _ => (None, 0),
        };
        units.extend(unit.into_iter().chain(part[skipped..].encode_utf16()));
    }
    // Without its NULs, UTF-16 reads as ASCII.
    units.retain(|unit| !matches!(unit, 0 | 0xfeff));
    let text = String::from_utf16_lossy(&units);
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_text_is_found_however_it_is_stored(text in "[a-z]{6} [0-9]{3}[a-z\"\\\\/é😀 \t\n]{0,40}") {
            let search = TextSearch::new(&[&text]);
            let once = serde_json::to_string(&format!("before {text} after")).unwrap();
            let ascii = once.replace('é', "\\u00e9").replace('😀', "\\ud83d\\ude00").replace('/', "\\/");
            let diff: String = text.lines().map(|line| format!("+{line}\r\n")).collect();
            for stored in [once, ascii, diff, text.replace('\n', "\r\n")] {
                prop_assert!(search.is_in(stored.as_bytes()), "{stored}");
                prop_assert!(search.is_in(&serde_json::to_vec(&stored).unwrap()), "{stored}");
            }
        }
    }

    #[test]
    fn short_titles_and_trivial_lines_find_nothing_by_themselves() {
        let search = TextSearch::new(&["Tests", "```\nmake check\n```\n}\n"]);
        assert!(!search.is_in(b"Tests pass.\n```\nfn main() {\n}\n```"));
        assert!(search.is_in(br#"{"arguments":"{\"title\": \"Tests\"}"}"#));
        assert!(TextSearch::new(&["Editor", "Use vim"]).is_in(b"# Editor\n\nUse vim\n"));
        assert!(!TextSearch::new(&["", " \n"]).is_in(b"anything"));
    }
}
