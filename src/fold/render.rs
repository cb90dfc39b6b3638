//! Chooses what to show of all that a [`Shortener`] has seen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::shape::{self, Vocabulary};
use super::{CONTEXT, Shortener, Tally};
use crate::text::cut;

/// With the notes that follow it, repetitive output stays under 6,000 bytes.
const FOLDED_BYTES: usize = 5400;
/// For output in which much repeats, but not most: its start and its end would be largely more of the same.
const MIXED_BYTES: usize = 12_000;
/// A shape is common once this many lines have it.
const COMMON: u64 = 8;
/// So many shapes that repeat equally often are a report, such as a traceback, and no list of progress.
const LONG_BLOCK: usize = 8;

/// A line that may be shown, and how many it stands for.
struct Candidate {
    first: u64,
    count: u64,
    usualness: u64,
    indent: usize,
}

impl Shortener {
    pub fn finish(self) -> String {
        let (candidates, repeated_percent) = self.candidates();
        let (room, size): (_, fn(&str) -> usize) = match repeated_percent {
            75.. => (self.room.min(FOLDED_BYTES), str::len),
            40.. => (self.room.min(MIXED_BYTES), str::len),
            _ => (self.room, |text| text.chars().count()),
        };
        let room = room.saturating_sub(gap(&(self.lines..2 * self.lines + 2)).len() + 2);
        let (head_room, tail_room) = match repeated_percent {
            75.. => (room / 12, room / 7),
            40.. => (room / 5, room / 5),
            _ => (room / 2, room / 2),
        };
        let (head, tail) = (fit(cut::head, &self.head, head_room, size), fit(cut::tail, &self.tail, tail_room, size));
        let is_tail_whole = self.tail[..self.tail.len() - tail.len()].ends_with('\n');
        let whole_in_tail = (tail.lines().count() as u64).saturating_sub((!is_tail_whole).into());
        let between = head.matches('\n').count() as u64 + 1..self.lines + 1 - whole_in_tail;
        let spare = if repeated_percent >= 40 { room - size(head) - size(tail) } else { 0 };

        let mut text = head.to_owned();
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        let mut next = between.start;
        for (number, line) in self.choose(&candidates, &between, spare) {
            text += &gap(&(next..number));
            text += &line;
            next = number + 1;
        }
        text + &gap(&(next..between.end)) + tail
    }

    /// Returns the lines that may be shown, rarest first, and the percentage of the output that repeats.
    fn candidates(&self) -> (Vec<Candidate>, u64) {
        let mut samples: Vec<(&str, &Tally)> =
            self.shapes.values().filter_map(|tally| Some((self.saved.get(&tally.first)?.as_str(), tally))).collect();
        samples.sort_by_key(|(_, tally)| tally.first);
        let many = COMMON.max(self.shapes.values().map(|tally| tally.count).sum::<u64>() / 100);
        let vocabulary = Vocabulary::new(samples.iter().map(|(line, tally)| (*line, tally.count)), many);
        let families = groups(&samples, |line| vocabulary.family(line));
        let (frames, labels) = (groups(&samples, shape::frame), groups(&samples, shape::label));
        let openers = groups(&samples, shape::opener);
        let (mut candidates, mut repeated) = (Vec::new(), 0);
        for (at, (line, tally)) in samples.iter().enumerate() {
            let (mut family, frame, label, opener) = (families[at], frames[at], labels[at], openers[at]);
            // Test titles in free prose share only their first word, so they are grouped by that. A title whose second
            // word is rare stays on its own.
            if opener.count >= many
                && opener.bytes > self.bytes / 4 * 3
                && family.count < many
                && tally.count < COMMON
                && label.count >= COMMON
            {
                family = opener;
            }
            let is_list_item = frame.count >= many && frame.bytes > self.bytes / 3;
            if tally.count >= COMMON || family.count >= many || label.count >= 8 * many || is_list_item {
                repeated += tally.bytes;
            }
            // A common family is represented by its first line alone.
            let count = if family.count < COMMON { tally.count } else { family.count };
            if family.count < COMMON || family.first == tally.first {
                let usualness = count.saturating_mul(frame.count).saturating_mul(label.count);
                candidates.push(Candidate {
                    first: tally.first,
                    count,
                    usualness,
                    indent: line.len() - line.trim_start().len(),
                });
            }
        }
        candidates.sort_by_key(|candidate| (candidate.usualness, candidate.first));
        (candidates, repeated * 100 / self.bytes.max(1))
    }

    /// Numbered lines from `between` that fit in `room` bytes, with the notes on the gaps before them.
    fn choose(&self, candidates: &[Candidate], between: &Range<u64>, room: usize) -> BTreeMap<u64, String> {
        let gap_bytes = gap(&(self.lines..2 * self.lines + 2)).len();
        let (mut shown, mut used) = (BTreeMap::new(), 0);
        let mut show = |number: u64, count: u64, limit: usize| {
            let Some(line) = self.saved.get(&number).filter(|_| between.contains(&number)) else { return false };
            if shown.contains_key(&number) {
                return true;
            }
            let alike = if count > 1 { format!(" [{count} alike]") } else { String::new() };
            let line = format!("{number}: {line}{alike}\n");
            let neighbours = [number - 1, number + 1].iter().filter(|near| shown.contains_key(*near)).count();
            let total = used + line.len() + gap_bytes - neighbours * gap_bytes;
            if total <= limit {
                used = total;
                shown.insert(number, line);
            }
            total <= limit
        };
        let (rare, common): (Vec<_>, Vec<_>) = candidates.iter().partition(|pick| pick.count < COMMON);
        // One cause may fail many tests in the same words. Each test's own lines are rare, and must not crowd it out.
        let common = in_outline_order(common);
        for (pick, _) in common.iter().filter(|(_, block_lines)| *block_lines >= LONG_BLOCK) {
            show(pick.first, pick.count, room / 4);
        }
        let common: Vec<_> = common.into_iter().map(|(pick, _)| pick).collect();
        let mut picked: Vec<_> = rare.iter().filter(|pick| show(pick.first, pick.count, room * 2 / 3)).collect();
        picked.extend(common.iter().filter(|pick| show(pick.first, pick.count, room * 4 / 5)));
        for distance in 1..=CONTEXT {
            for pick in picked.iter().filter(|pick| pick.count < COMMON.max(self.lines / 100)) {
                show(pick.first + distance, 1, room);
                show(pick.first.saturating_sub(distance), 1, room);
            }
        }
        for pick in rare {
            show(pick.first, pick.count, room);
        }
        shown
    }
}

/// Orders repeated lines by how much they are likely to say, and gives each the length of its block.
///
/// Lines that repeat equally often form a block. Tools put the cause near a block's end or its start, and indent it
/// less than the source and the frames that they quote. Blocks take turns, and a rarer one gets more turns.
fn in_outline_order(mut lines: Vec<&Candidate>) -> Vec<(&Candidate, usize)> {
    lines.sort_by_key(|line| (line.count, line.first));
    let mut turns = Vec::new();
    for block in lines.chunk_by(|a, b| a.count == b.count) {
        let mut outline: Vec<_> = block.iter().enumerate().collect();
        outline.sort_by_key(|&(at, line)| (line.indent, at.min(block.len() - 1 - at), Reverse(at)));
        turns.extend((1..).zip(outline).map(|(turn, (_, line))| (line.count.saturating_mul(turn), *line, block.len())));
    }
    turns.sort_by_key(|(turn, line, _)| (*turn, line.usualness, line.first));
    turns.into_iter().map(|(_, line, block_lines)| (line, block_lines)).collect()
}

/// For each sample, the total of all that share its key.
fn groups(samples: &[(&str, &Tally)], key: impl Fn(&str) -> u64) -> Vec<Tally> {
    let keys: Vec<u64> = samples.iter().map(|(line, _)| key(line)).collect();
    let mut totals = HashMap::new();
    for ((_, tally), key) in samples.iter().zip(&keys) {
        let total = totals.entry(key).or_insert(Tally { first: tally.first, count: 0, bytes: 0 });
        total.count += tally.count;
        total.bytes += tally.bytes;
    }
    keys.iter().map(|key| totals[key]).collect()
}

fn gap(lines: &Range<u64>) -> String {
    match lines.end.saturating_sub(lines.start) {
        0 => String::new(),
        1 => "[1 line left out]\n".to_owned(),
        count => format!("[{count} lines left out]\n"),
    }
}

/// The longest cut of `text` that `size` puts within `room`.
fn fit(cut: fn(&str, usize) -> &str, text: &str, room: usize, size: fn(&str) -> usize) -> &str {
    (1..=4).map(|width| cut(text, room / width)).find(|piece| size(piece) <= room).unwrap_or_default()
}
