//! The `read` tool.

use std::io::{BufRead, BufReader, Read as _};

use serde::Deserialize;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use super::encoding::{is_binary, split_bom};
use super::{FileContext, ToolError, Toolbox, base64_runs, suggestions, unmask};
use crate::text::cut;

/// A second call for the rest of so short a file would cost more than all of it.
const ALWAYS_WHOLE_BYTES: u64 = 500;
/// A longer line is cut, even if it is mostly base64.
const LONGEST_CLIPPED_LINE: u64 = 8 << 20;
/// Whether a file is binary is judged by this much of its start.
const BUFFER_BYTES: usize = 64 * 1024;

pub const DEFINITION: Definition = Definition {
    description: "Read a file, by lines",
    required: &[("path", JsonType::String)],
    optional: &[("offset", JsonType::Integer), ("limit", JsonType::Integer), ("numbered", JsonType::Boolean)],
    unlisted: &[],
    parse: parse::<Read>,
};

#[derive(Deserialize)]
struct Read {
    path: String,
    /// The first line to show, counted from 1.
    offset: Option<u64>,
    limit: Option<u64>,
    #[serde(default)]
    numbered: bool,
}

/// The lines that a call asks for.
#[derive(Clone, Copy)]
struct Lines {
    offset: u64,
    limit: u64,
    numbered: bool,
}

impl Action for Read {
    fn target(&self) -> Target<'_> {
        Target::readable(&self.path)
    }

    fn resolve(&mut self, toolbox: &Toolbox<'_>) -> Result<(), String> {
        Ok(unmask::path(&mut self.path, toolbox.redactor())?)
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move {
            let (bench, path) = (call.toolbox.workbench, self.path.clone());
            let (offset, limit) = (self.offset.unwrap_or(1).max(1), line_limit(self.limit));
            let lines = Lines { offset, limit, numbered: self.numbered };
            if let Target::KeptOutput = self.target() {
                return Ok(bench.on_kept(&path, move |context, text| page(text.as_bytes(), lines, context.room)).await);
            }
            let output = bench.on_thread(move |context| read(context, &path, lines)).await;
            Ok(bench.learn_secrets_in(output, vec![self.path.clone()]).await)
        })
    }
}

fn read(context: &FileContext, path: &str, lines: Lines) -> Result<String, ToolError> {
    let file = context.workspace.open_file(path).map_err(|error| suggestions::added_to(error.into(), context))?;
    let size = file.metadata()?.len();
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, context.cancel.reader(file));
    let (bom, start) = split_bom(reader.fill_buf()?)?;
    if is_binary(start) {
        return Ok(format!("[binary file, {size} bytes]"));
    }
    if start.is_empty() {
        return Ok("[empty file]".to_owned());
    }
    let bom_length = bom.len();
    reader.consume(bom_length);
    let lines =
        if lines.offset == 1 && size <= ALWAYS_WHOLE_BYTES { Lines { limit: u64::MAX, ..lines } } else { lines };
    page(reader, lines, context.room)
}

fn line_limit(limit: Option<u64>) -> u64 {
    limit.filter(|&limit| limit > 0).unwrap_or(u64::MAX)
}

/// At most `limit` lines from line `offset` on, in at most `room` characters, and then our notes.
fn page(mut reader: impl BufRead, Lines { offset, limit, numbered }: Lines, room: usize) -> Result<String, ToolError> {
    let mut next = 1;
    while next < offset && reader.skip_until(b'\n')? > 0 {
        next += 1;
    }
    if reader.fill_buf()?.is_empty() {
        return Err(ToolError::PastEnd { offset, lines: next - 1 });
    }
    // Enough that a line which is not read to its end cannot fit.
    let max_line_bytes = (room as u64).saturating_add(1).saturating_mul(4).max(LONGEST_CLIPPED_LINE);
    let (mut text, mut left, mut notes, mut raw) = (String::new(), room, Vec::new(), Vec::new());
    let mut all_utf8 = true;
    let more = loop {
        raw.clear();
        if reader.by_ref().take(max_line_bytes).read_until(b'\n', &mut raw)? == 0 {
            break false;
        }
        let mut line = base64_runs::clipped(&String::from_utf8_lossy(&raw)).replace("\r\n", "\n");
        if numbered {
            line.insert_str(0, &format!("{next}:"));
        }
        let length = line.chars().count();
        if next - offset == limit || (length > left && next > offset) {
            break true;
        }
        next += 1;
        if length > left {
            text.push_str(cut::head(&line, left));
            notes.push(format!("line {offset} is too long and was cut; use grep or bash for the rest"));
            if !raw.ends_with(b"\n") {
                reader.skip_until(b'\n')?;
            }
            break !reader.fill_buf()?.is_empty();
        }
        all_utf8 &= std::str::from_utf8(&raw).is_ok();
        text.push_str(&line);
        left -= length;
    };
    if !all_utf8 {
        notes.push("not UTF-8: \u{fffd} stands for other bytes".to_owned());
    }
    if more {
        notes.push(format!("more follows: read with offset {next}"));
    }
    for note in notes {
        cut::add_note(&mut text, &note);
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn an_overlong_line_is_cut_and_the_next_page_starts_after_it() {
        let file = format!("{}\nlast\n", "word ".repeat(1000));
        let text = page(file.as_bytes(), Lines { offset: 1, limit: u64::MAX, numbered: false }, 12).unwrap();
        assert!(text.starts_with("word word \n[line 1 is too long") && text.ends_with("offset 2]"), "{text}");
        assert_eq!(page(file.as_bytes(), Lines { offset: 2, limit: u64::MAX, numbered: false }, 12).unwrap(), "last\n");
        assert!(matches!(
            page(file.as_bytes(), Lines { offset: 9, limit: 1, numbered: false }, 12),
            Err(ToolError::PastEnd { lines: 2, .. })
        ));
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn the_pages_add_up_to_the_file(file in "([aé𝄞 ]{0,9}\r?\n){1,30}a?", limit in 1..9u64, room in 10..60usize) {
            let (mut seen, mut offset) = (String::new(), Some(1));
            while let Some(at) = offset {
                let text = page(file.as_bytes(), Lines { offset: at, limit, numbered: false }, room).unwrap();
                let (lines, note) = text.split_once("[more follows: read with offset ").unwrap_or((&text, ""));
                prop_assert!(lines.chars().count() <= room && lines.lines().count() as u64 <= limit);
                seen += lines;
                offset = note.trim_end_matches(']').parse().ok();
            }
            prop_assert_eq!(seen, file.replace("\r\n", "\n"));
        }
    }
}
