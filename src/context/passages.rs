//! Finds the long passages of a new result that the model can already read in an earlier one.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

use crate::message::Message;

/// A passage is looked up by this many lines at its start.
const KEY_LINES: usize = 4;
/// Stay at each end of a passage, so that the model can place it.
const EDGE_LINES: usize = 2;
/// A note on less would save too little to be worth the model's search.
const SHORTEST_BYTES: usize = 400;
const NOTE_WORDS: &str = " lines left out, as in the earlier result of ";

/// The lines that earlier results show in full.
#[derive(Debug, Default)]
pub(super) struct Passages {
    results: Vec<Shown>,
    /// The result and the line at which a key first stands.
    starts: HashMap<u64, (usize, usize), foldhash::fast::FixedState>,
}

#[derive(Debug)]
struct Shown {
    message: Rc<Message>,
    call: String,
    /// The bytes of each line, or `None` where it was left out.
    lines: Vec<Option<Range<usize>>>,
}

impl Shown {
    fn line(&self, at: usize) -> Option<&str> {
        Some(&self.message.text()[self.lines.get(at)?.clone()?])
    }
}

impl Passages {
    /// The result with a note for each passage that is shown already, if it has any.
    pub fn shorten(&self, lines: &[&str]) -> Option<(String, Vec<Range<usize>>)> {
        let (mut text, mut left_out, mut copied, mut at) = (String::new(), Vec::new(), 0, 0);
        while at < lines.len() {
            let Some((length, earlier)) = self.passage(&lines[at..]) else {
                at += 1;
                continue;
            };
            let inner = at + EDGE_LINES..at + length - EDGE_LINES;
            if lines[inner.clone()].iter().map(|line| line.len()).sum::<usize>() >= SHORTEST_BYTES {
                text.extend(lines[copied..inner.start].iter().copied());
                text += &format!("[{}{NOTE_WORDS}{}]\n", inner.len(), earlier.call);
                copied = inner.end;
                left_out.push(inner);
            }
            at += length;
        }
        (!left_out.is_empty()).then(|| (text + &lines[copied..].concat(), left_out))
    }

    /// Remembers a result, which was sent without the lines `left_out`. `call` names it in later notes.
    pub fn add(&mut self, message: &Rc<Message>, call: String, lines: &[&str], left_out: &[Range<usize>]) {
        let ranges = lines.iter().scan(0, |end, line| Some(Some(std::mem::replace(end, *end + line.len())..*end)));
        let mut shown = Shown { message: message.clone(), call, lines: ranges.collect() };
        left_out.iter().for_each(|range| shown.lines[range.clone()].fill(None));
        for (at, (start, ranges)) in lines.windows(KEY_LINES).zip(shown.lines.windows(KEY_LINES)).enumerate() {
            if ranges.iter().all(Option::is_some) {
                self.starts.entry(key(start)).or_insert((self.results.len(), at));
            }
        }
        self.results.push(shown);
    }

    /// How many of the first `lines` stand in an earlier result.
    fn passage(&self, lines: &[&str]) -> Option<(usize, &Shown)> {
        let &(result, start) = self.starts.get(&key(lines.get(..KEY_LINES)?))?;
        let earlier = &self.results[result];
        let length = lines.iter().zip(start..).take_while(|(line, at)| earlier.line(*at) == Some(line)).count();
        (length >= KEY_LINES).then_some((length, earlier))
    }
}

fn key(lines: &[&str]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(lines)
}

/// The first note in `text`. A model that copies one into a file would lose the lines that it stands for.
pub fn passage_note(text: &str) -> Option<&str> {
    let is_count = |start: &str| start.strip_prefix('[').is_some_and(|count| count.parse::<usize>().is_ok());
    text.lines().find(|line| line.split_once(NOTE_WORDS).is_some_and(|(start, _)| is_count(start)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A view of one long file: where it starts, how long it is, and a line that has changed.
    fn view((start, length, changed): (usize, usize, usize)) -> String {
        (start..start + length).map(|at| format!("{:<60}\n", if at == changed { at + 1000 } else { at })).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn every_result_can_be_restored_from_the_text_that_was_sent(
            views in prop::collection::vec((0..60usize, 0..60usize, 0..120usize), 1..8),
        ) {
            let (mut passages, mut sent) = (Passages::default(), Vec::<String>::new());
            for text in views.into_iter().map(view) {
                let lines = Vec::from_iter(text.split_inclusive('\n'));
                let (short, left_out) = passages.shorten(&lines).unwrap_or((text.clone(), Vec::new()));
                let mut restored = Vec::new();
                for line in short.lines() {
                    let Some((count, call)) = line[1..line.len() - 1].split_once(NOTE_WORDS) else {
                        restored.push(line);
                        continue;
                    };
                    prop_assert_eq!(passage_note(line), Some(line));
                    let earlier = sent[call.parse::<usize>().unwrap()].lines();
                    let edge = restored[restored.len() - 1];
                    restored.extend(earlier.skip_while(|line| *line != edge).skip(1).take(count.parse().unwrap()));
                }
                prop_assert_eq!(restored, Vec::from_iter(text.lines()));
                passages.add(&Rc::new(Message::User { text: text.clone() }), sent.len().to_string(), &lines, &left_out);
                sent.push(short);
            }
        }
    }
}
