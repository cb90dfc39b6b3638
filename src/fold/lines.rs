//! Turns a stream of bytes into the lines that a terminal would be left showing.

use bstr::ByteSlice;

use crate::text::cut;

/// The rest of a longer line is dropped.
const MAX_LINE_BYTES: usize = 4 << 20;
/// Stands for a line of binary data, which would cost a token a byte and tell a model nothing.
const NOISE: &str = "[binary data]";
const NOISE_SAMPLE: usize = 96;

#[derive(Default)]
pub struct TerminalLines {
    /// The bytes that have come since the last carriage return or line end.
    open: Vec<u8>,
    /// What the line shows so far.
    shown: String,
}

impl TerminalLines {
    /// Calls `emit` with each finished line, its line end included.
    pub fn push(&mut self, mut chunk: &[u8], emit: &mut impl FnMut(&str)) {
        while let Some(at) = memchr::memchr2(b'\n', b'\r', chunk) {
            self.extend(&chunk[..at]);
            self.overwrite();
            if chunk[at] == b'\n' {
                self.shown.push('\n');
                emit(&self.shown);
                self.shown.clear();
            }
            chunk = &chunk[at + 1..];
        }
        self.extend(chunk);
    }

    /// The last line, if it has no line end.
    pub fn finish(mut self) -> Option<String> {
        self.overwrite();
        Some(self.shown).filter(|line| !line.is_empty())
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.open.extend_from_slice(&bytes[..bytes.len().min(MAX_LINE_BYTES - self.open.len())]);
    }

    /// Shows the pending bytes without escape sequences. They are stripped line by line, so that a sequence that is
    /// left open cannot swallow all that follows.
    fn overwrite(&mut self) {
        match str::from_utf8(&self.open) {
            Ok(text) if !has_controls(&self.open) => show(&mut self.shown, [text].into_iter()),
            Err(_) if is_noise(&self.open) => show(&mut self.shown, [NOISE].into_iter()),
            _ => show(&mut self.shown, anstream::adapter::strip_str(&self.open.to_str_lossy())),
        }
        if self.open.len() == MAX_LINE_BYTES {
            self.shown.truncate(cut::trim_open_end(&self.shown).len());
            self.shown.push_str("[...]");
        }
        self.open.clear();
    }
}

/// Most lines have nothing to strip. A fold over a fixed size has no early exit, so the compiler tests it all at once.
fn has_controls(bytes: &[u8]) -> bool {
    let is_control = |byte: &u8| byte.is_ascii_control() & (*byte != b'\t');
    let (blocks, rest) = bytes.as_chunks::<16>();
    blocks.iter().any(|block| block.iter().fold(false, |found, byte| found | is_control(byte)))
        || rest.iter().any(is_control)
}

/// Whether bytes that are no UTF-8 are no other text either. Text in any encoding has next to none of these controls,
/// and compressed or random data has one in thirteen bytes.
fn is_noise(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(NOISE_SAMPLE)];
    let odd = start.iter().filter(|byte| matches!(byte, 0x01..=0x06 | 0x10..=0x1a | 0x1c..=0x1f)).count();
    odd >= 2 && odd * 32 >= start.len() && start.iter().filter(|byte| !byte.is_ascii()).count() * 4 >= start.len()
}

/// Replaces the line with the pieces. If they hold no text, the line stays as it was.
fn show<'a>(line: &mut String, pieces: impl Iterator<Item = &'a str>) {
    let mut pieces = pieces.skip_while(|piece| piece.is_empty()).peekable();
    if pieces.peek().is_some() {
        line.clear();
        line.extend(pieces);
    }
}
