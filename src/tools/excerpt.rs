//! The lines of a file that a finding is about.

use std::borrow::Cow;

use bstr::ByteSlice;

use crate::text::cut;

const MOST_LINES: usize = 50;
const QUOTE_CHARS: usize = 8_000;

#[derive(Debug, PartialEq)]
pub struct Excerpt {
    pub line: u32,
    pub end_line: u32,
    pub quote: String,
    /// How often the same lines occur earlier in the file, whatever their indentation.
    pub twins_before: usize,
}

pub fn lines_of(content: &[u8]) -> Vec<Cow<'_, str>> {
    content.lines().map(String::from_utf8_lossy).collect()
}

impl Excerpt {
    /// Lines count from 1, and `last` is included. The error is for the model.
    pub fn of(lines: &[Cow<'_, str>], first: usize, last: usize) -> Result<Self, String> {
        const LOOK: &str = "read it with numbered: true";
        if first == 0 || last < first {
            return Err("line counts from 1, and end_line cannot be before it".to_owned());
        }
        let past_end = || format!("the file has {} lines; {LOOK}", lines.len());
        let chosen = lines.get(first - 1..last).ok_or_else(past_end)?;
        if chosen.len() > MOST_LINES {
            return Err(format!("a finding covers at most {MOST_LINES} lines; give those that matter most"));
        }
        if chosen.iter().all(|line| line.trim().is_empty()) {
            return Err(format!("the file is blank at line {first}; {LOOK}"));
        }
        let is_twin = |other: &&[Cow<'_, str>]| other.iter().zip(chosen).all(|(a, b)| a.trim() == b.trim());
        let number = |line: usize| u32::try_from(line).map_err(|_| past_end());
        Ok(Self {
            line: number(first)?,
            end_line: number(last)?,
            quote: cut::head(&chosen.join("\n"), QUOTE_CHARS).to_owned(),
            twins_before: lines[..last - 1].windows(chosen.len()).filter(is_twin).count(),
        })
    }

    /// The same lines in another version of the file.
    pub fn found_in(&self, lines: &[Cow<'_, str>]) -> Option<Self> {
        let wanted: Vec<_> = self.quote.split('\n').collect();
        let is_twin = |other: &[Cow<'_, str>]| other.iter().zip(&wanted).all(|(a, b)| a.trim() == b.trim());
        let twins = lines.windows(wanted.len()).enumerate().filter(|(_, other)| is_twin(other));
        let (at, _) = twins.take(self.twins_before + 1).last()?;
        Self::of(lines, at + 1, at + 1 + (self.end_line - self.line) as usize).ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn an_excerpt_is_found_again_after_lines_are_added_above(
            file in "( ?[abé]{0,2}\r?\n){1,12}", first in 0..14usize, last in 0..14usize, added in 0..4u32,
        ) {
            let Ok(excerpt) = Excerpt::of(&lines_of(file.as_bytes()), first, last) else { return Ok(()) };
            let longer = "new\n".repeat(added as usize) + &file;
            let found = excerpt.found_in(&lines_of(longer.as_bytes()));
            let moved = Excerpt { line: excerpt.line + added, end_line: excerpt.end_line + added, ..excerpt };
            prop_assert_eq!(found, Some(moved));
        }
    }
}
