//! The `grep` tool.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use serde::Deserialize;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use super::encoding::is_binary;
use super::listing::{LEFT_OUT, Listing, Skipped, is_note};
use super::search::{Examined, Opener, Pattern, search};
use super::{FileContext, ToolError, Toolbox, suggestions, unmask};
use crate::text::cut;

/// A file with a longer line counts as not searched.
const MAX_LINE_BYTES: usize = 16 * 1024 * 1024;
/// How much of a long matching line is shown on each side of the start of the match.
const EXCERPT_BYTES: usize = 250;
const LEAST_COUNTED: usize = 10;
const ELSEWHERE_CHARS: usize = 300;
const MAX_CONTEXT: usize = 1000;
/// Whether a file with a NUL is binary is judged by this much of its start.
const SAMPLE_BYTES: usize = 8 * 1024;

pub const DEFINITION: Definition = Definition {
    description: "Search files by regex",
    required: &[("pattern", JsonType::String)],
    optional: &[("path", JsonType::String), ("glob", JsonType::String), ("context", JsonType::Integer)],
    unlisted: &[("ignore_case", JsonType::Boolean)],
    parse: parse::<Grep>,
};

#[derive(Clone, Deserialize)]
struct Grep {
    pattern: Pattern,
    path: Option<String>,
    glob: Option<Pattern>,
    /// Lines to show on each side of a match.
    #[serde(default)]
    context: usize,
    #[serde(default)]
    ignore_case: bool,
}

impl Action for Grep {
    fn target(&self) -> Target<'_> {
        self.path.as_deref().map_or(Target::Nothing, Target::readable)
    }

    fn resolve(&mut self, toolbox: &Toolbox<'_>) -> Result<(), String> {
        let redactor = toolbox.redactor();
        unmask::regex(&mut self.pattern.0, redactor)?;
        self.path.iter_mut().try_for_each(|path| unmask::path(path, redactor))?;
        Ok(self.glob.iter_mut().try_for_each(|Pattern(glob)| unmask::glob(glob, redactor))?)
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move {
            let (bench, grep) = (call.toolbox.workbench, self.clone());
            if let (Target::KeptOutput, Some(name)) = (self.target(), &self.path) {
                return Ok(bench.on_kept(name, move |files, text| grep.in_text(files, text)).await);
            }
            let output = bench.on_thread(move |files| grep.with_hints(files)).await;
            Ok(bench.learn_secrets_in(output, Vec::new()).await)
        })
    }
}

impl Grep {
    /// Adds what a model would get wrong or ask next: the count of a long list, or where else the pattern occurs.
    fn with_hints(&self, files: &FileContext) -> Result<String, ToolError> {
        let mut found = self.in_files(files)?;
        let count = found.lines().filter(|line| !is_note(line)).count();
        if count >= LEAST_COUNTED && self.context == 0 && !found.contains(LEFT_OUT) {
            cut::add_note(&mut found, &format!("{count} matching lines"));
        } else if count == 0 && self.path.is_some() && files.hints.matches_elsewhere {
            let nearby = FileContext { room: files.room.min(ELSEWHERE_CHARS), ..files.clone() };
            let elsewhere = Self { path: None, context: 0, ..self.clone() }.in_files(&nearby).unwrap_or_default();
            if elsewhere.lines().any(|line| !is_note(line)) {
                found = format!("{found}\n[outside that path:]\n{elsewhere}");
            }
        }
        Ok(found)
    }

    fn in_files(&self, files: &FileContext) -> Result<String, ToolError> {
        let (matcher, glob) = (self.matcher()?, self.glob.as_ref().map(|Pattern(glob)| glob.as_str()));
        search(files, self.path.as_deref(), glob.filter(|glob| !glob.is_empty()), || {
            let (matcher, mut searcher) = (matcher.clone(), self.searcher());
            move |open: Opener, name: &str| match open()? {
                Some(file) => Ok(in_file(files, &mut searcher, &matcher, &file, &format!("{name}:"))?),
                None => Ok(Examined::Lines(String::new())),
            }
        })
        .map_err(|error| suggestions::added_to(error, files))
    }

    fn in_text(&self, files: &FileContext, text: &str) -> Result<String, ToolError> {
        let (matcher, mut listing) = (self.matcher()?, Listing::new(files.room));
        let mut found = Matches::new(&matcher, "", files.room);
        self.searcher().search_reader(&matcher, files.cancel.reader(text.as_bytes()), &mut found)?;
        listing.add(Path::new(""), found.lines);
        Ok(listing.finish(Skipped::default()))
    }

    fn matcher(&self) -> Result<RegexMatcher, grep_regex::Error> {
        let mut builder = RegexMatcherBuilder::new();
        builder.multi_line(true).crlf(true).line_terminator(Some(b'\n')).case_insensitive(self.ignore_case);
        builder.build(&self.pattern.0)
    }

    fn searcher(&self) -> Searcher {
        let around = self.context.min(MAX_CONTEXT);
        SearcherBuilder::new().heap_limit(Some(MAX_LINE_BYTES)).before_context(around).after_context(around).build()
    }
}

/// Stops at a NUL, and starts again only if the file is text all the same.
fn in_file(
    files: &FileContext,
    searcher: &mut Searcher,
    matcher: &RegexMatcher,
    mut file: &File,
    prefix: &str,
) -> io::Result<Examined> {
    let mut search = |detection, file| {
        let mut found = Matches::new(matcher, prefix, files.room);
        searcher.set_binary_detection(detection);
        searcher.search_reader(matcher, files.cancel.reader(file), &mut found).map(|()| found)
    };
    let found = search(BinaryDetection::quit(0), file)?;
    if !found.met_nul {
        return Ok(Examined::Lines(found.lines));
    }
    let mut start = [0; SAMPLE_BYTES];
    let length = file.read_at(&mut start, 0)?;
    if is_binary(&start[..length]) {
        return Ok(Examined::Binary);
    }
    file.rewind()?;
    Ok(Examined::Lines(search(BinaryDetection::none(), file)?.lines))
}

/// The matching lines and their context, up to the first line that does not fit.
struct Matches<'a> {
    matcher: &'a RegexMatcher,
    prefix: &'a str,
    lines: String,
    room: usize,
    met_nul: bool,
}

impl<'a> Matches<'a> {
    fn new(matcher: &'a RegexMatcher, prefix: &'a str, room: usize) -> Self {
        Self { matcher, prefix, lines: String::new(), room, met_nul: false }
    }

    /// Returns whether there is room for more.
    fn add(&mut self, number: Option<u64>, line: &[u8]) -> bool {
        let line = format!("{}{}:{}\n", self.prefix, number.unwrap_or_default(), excerpt(self.matcher, line));
        self.lines.push_str(&line);
        self.room.checked_sub(line.chars().count()).map(|left| self.room = left).is_some()
    }
}

impl Sink for Matches<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        Ok(self.add(found.line_number(), found.bytes()))
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.add(near.line_number(), near.bytes()))
    }

    fn binary_data(&mut self, _: &Searcher, _offset: u64) -> io::Result<bool> {
        self.met_nul = true;
        Ok(false)
    }
}

/// The line, or the part of a long one around its first match.
fn excerpt(matcher: &RegexMatcher, line: &[u8]) -> String {
    let line = line.trim_ascii_end();
    if line.len() <= 2 * EXCERPT_BYTES {
        return String::from_utf8_lossy(line).into_owned();
    }
    let at = matcher.find(line).ok().flatten().map_or(0, |found| found.start());
    let (start, end) = (at.saturating_sub(EXCERPT_BYTES), line.len().min(at + EXCERPT_BYTES));
    let (before, after) = (String::from_utf8_lossy(&line[start..at]), String::from_utf8_lossy(&line[at..end]));
    let kept_before = if start > 0 { cut::trim_open_start(&before) } else { &before };
    let kept_after = if end < line.len() { cut::trim_open_end(&after) } else { &after };
    // The match may start inside a token, so the place where the halves meet is no safe edge.
    let kept = match (kept_before, kept_after) {
        ("", _) if start > 0 => cut::trim_open_start(kept_after).to_owned(),
        (_, "") => cut::trim_open_end(kept_before).to_owned(),
        _ => [kept_before, kept_after].concat(),
    };
    let ellipsis = |is_cut: bool| if is_cut { "[...]" } else { "" };
    [ellipsis(start > 0), &kept, ellipsis(end < line.len())].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_long_line_is_shown_around_its_match() {
        let line = format!("{0}needle{0}", "f(x);".repeat(500));
        let shown = excerpt(&RegexMatcher::new("needle").unwrap(), line.as_bytes());
        assert!(shown.starts_with("[...]") && shown.contains(";needlef(x)") && shown.len() < 520, "{shown}");
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn an_excerpt_never_splits_a_secret(before in "(a{0,300}[ ,]){0,3}", after in "([ ,]a{0,300}){0,3}", left in 0..400usize, right in 0..400usize) {
            let secret = format!("{}N{}", "X".repeat(left), "X".repeat(right));
            let shown = excerpt(&RegexMatcher::new("N").unwrap(), format!("{before}{secret}{after}").as_bytes());
            prop_assert!(!shown.replace(&secret, "").contains(['X', 'N']), "{shown}");
        }
    }
}
