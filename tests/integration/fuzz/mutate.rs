//! Changes a sample a little, so that most of it still parses and the parser gets far.

use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;
use regex::bytes::Regex;

use crate::support::pick;

const MAX_BYTES: usize = 128 << 10;

#[rustfmt::skip]
const AWKWARD: &[&str] = &[
    "\0", "\r", "\n", "\r\n", "\n\n", "\t", " ", "\u{b}", "\u{c}", "\u{feff}", "\u{85}", "\u{a0}", "\u{2028}", "é", "İ", "ß", "語", "𝄞",
    "\u{301}", "\u{1b}[", "\"", "'", "`", "\\", "\\\n", "\\u0000", "\\ud800", "(", ")", "[", "]", "{", "}", "$", "$(", "*", "&",
    "|", ";", ":", ",", "=", "#", "-", "---\n", "<", ">", "!", "..", "%",
];

#[rustfmt::skip]
const VALUES: &[&str] = &[
    "0", "1", "2", "-1", "0.5", "1e-320", "1e308", "nan", "inf", "65536", "4294967296", "9223372036854775807",
    "18446744073709551615", "99999999999999999999999", "null", "true", "false", "[]", "{}", "[[]]", "[{}]", "\"\"", "\"é\"",
];

static VALUE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(?-u)"[^"\n]*"|\d+|[a-z_]+|\[\]|\{\}"#).unwrap());
static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\b\d+\b").unwrap());

pub fn one_of(samples: &[&[u8]], rng: &mut Rng) -> Vec<u8> {
    changed(pick(rng, samples).to_vec(), samples, rng)
}

/// The samples lend lines and values.
pub fn changed(mut bytes: Vec<u8>, samples: &[&[u8]], rng: &mut Rng) -> Vec<u8> {
    for _ in 0..pick(rng, &[1, 1, 1, 2, 2, 3, 5, 12]) {
        let other = pick(rng, samples);
        let (place, replacement) = change(&bytes, other, rng);
        bytes.splice(place, replacement);
        bytes.truncate(MAX_BYTES);
    }
    bytes
}

fn change(bytes: &[u8], other: &[u8], rng: &mut Rng) -> (Range<usize>, Vec<u8>) {
    let here = span(bytes, rng);
    let gap = here.start..here.start;
    match rng.u8(..16) {
        0 => (here.start..here.end.min(here.start + 1), vec![rng.u8(..)]),
        1 => (here, Vec::new()),
        2 => (here.start..bytes.len(), Vec::new()),
        3..=5 => (gap, pick(rng, AWKWARD).into()),
        6 => (gap, other[span(other, rng)].to_vec()),
        // Depth and length are what make a parser overflow its stack, or crawl.
        7 => (gap, bytes[here].repeat(pick(rng, &[1, 1, 2, 50, 3_000]))),
        8 => (line(bytes, rng), Vec::new()),
        9 => (line(bytes, rng), other[line(other, rng)].to_vec()),
        10 => {
            let start = line(bytes, rng).start;
            (start..start, other[line(other, rng)].to_vec())
        }
        11 | 12 => (found(&NUMBER, bytes, rng), pick(rng, VALUES).into()),
        13 => (found(&VALUE, bytes, rng), pick(rng, VALUES).into()),
        _ => (found(&VALUE, bytes, rng), other[found(&VALUE, other, rng)].to_vec()),
    }
}

fn span(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let start = rng.usize(..=bytes.len());
    start..bytes.len().min(start + pick(rng, &[1, 1, 2, 3, 5, 8, 20]))
}

fn line(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let at = rng.usize(..=bytes.len());
    let start = memchr::memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1);
    start..memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |end| at + end + 1)
}

fn found(pattern: &Regex, bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let line = line(bytes, rng);
    let places: Vec<_> = pattern.find_iter(&bytes[line.clone()]).map(|found| found.range()).collect();
    let place = rng.choice(places).unwrap_or_default();
    line.start + place.start..line.start + place.end
}
