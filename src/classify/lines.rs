//! Fingerprints of classified lines, found again behind any prefix, such as a diff's `+` or grep's `file:12:`.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

const OPENING: usize = 8;
/// Longer lines are taken in pieces, so that a part of one is found too.
const PIECE: usize = 63;
/// Shorter lines without a digit, such as `import os`, occur everywhere.
const SHORTEST_WORDS: usize = 12;

#[derive(Default)]
pub struct Lines {
    /// For a piece's first bytes, a bit for each length that such a piece has. It is asked at every byte of a text.
    lengths: HashMap<[u8; OPENING], u64, foldhash::fast::RandomState>,
    pieces: HashSet<u64>,
    hasher: RandomState,
}

impl Lines {
    pub fn learn(&mut self, text: &str) {
        // Commands' output loses its NULs, which makes UTF-16 readable.
        let text = text.replace('\0', "");
        let pieces = text
            .trim_start_matches(['\u{feff}', '\u{fffd}'])
            .lines()
            .flat_map(|line| line.trim().as_bytes().chunks(PIECE));
        for piece in pieces.filter(|piece| is_telling(piece)) {
            if let Some(opening) = piece.first_chunk() {
                *self.lengths.entry(*opening).or_default() |= 1 << piece.len();
                self.pieces.insert(self.hasher.hash_one(piece));
            }
        }
    }

    pub fn found_in(&self, text: &str) -> bool {
        let text = text.as_bytes();
        let starts_piece = |rest: &[u8]| {
            let lengths = *self.lengths.get(rest.first_chunk::<OPENING>()?)?;
            let mut candidates = (OPENING..=PIECE).filter(|length| lengths >> length & 1 == 1);
            candidates.find(|&length| {
                rest.get(..length).is_some_and(|piece| self.pieces.contains(&self.hasher.hash_one(piece)))
            })
        };
        !self.pieces.is_empty() && (0..text.len()).any(|start| starts_piece(&text[start..]).is_some())
    }
}

fn is_telling(piece: &[u8]) -> bool {
    let letters = piece.iter().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()).count();
    letters >= 6 && (piece.len() >= SHORTEST_WORDS || piece.iter().any(u8::is_ascii_digit))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn lines_that_tell_nothing_are_not_learnt() {
        let mut lines = Lines::default();
        lines.learn("import os\n}\n------------------------\nada,95000\r\n");
        assert!(!lines.found_in("import os\n}\n------------------------\nada,95001"));
        assert!(lines.found_in("+ada,95000"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_line_is_found_whatever_surrounds_it(
            file in prop::collection::vec("[a-zé]{12}[a-z0-9é ,]{0,200}", 1..8),
            (before, after, chosen) in (".{0,20}", ".{0,20}", any::<prop::sample::Index>()),
        ) {
            let mut lines = Lines::default();
            lines.learn(&file.join("\r\n  "));
            let shown = format!("{before}{}{after}", chosen.get(&file));
            prop_assert!(lines.found_in(&shown));
            prop_assert!(!lines.found_in(&shown.to_uppercase()));
        }
    }
}
