//! Carries a file's byte order mark and line ends over to text from the model, which has neither.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use super::ToolError;

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const WIDE_BOMS: [&[u8]; 3] = [b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff"];
const LF: &[u8] = b"\n";
const CRLF: &[u8] = b"\r\n";

/// Judges a file by its start. A source file may hold a stray NUL, as in a test of a parser.
pub fn is_binary(start: &[u8]) -> bool {
    let nuls = memchr::memchr_iter(0, start).count();
    let is_odd_control = |byte: &u8| (1..0x20).contains(byte) && !b"\t\n\r\x0c\x1b".contains(byte);
    let is_invalid = || str::from_utf8(start).is_err_and(|error| error.error_len().is_some());
    nuls > 0 && (nuls > 1 + start.len() / 100 || start.iter().any(is_odd_control) || is_invalid())
}

/// Splits a file into its byte order mark, which may be empty, and the rest.
pub fn split_bom(file: &[u8]) -> Result<(&[u8], &[u8]), ToolError> {
    if WIDE_BOMS.iter().any(|bom| file.starts_with(bom)) {
        return Err(ToolError::WideEncoding);
    }
    Ok(file.split_at(if file.starts_with(UTF8_BOM) { UTF8_BOM.len() } else { 0 }))
}

/// Which legacy encoding a file uses cannot be told from its bytes, and only ASCII is the same in all.
pub fn require_compatible(file: &[u8], text: &str) -> Result<(), ToolError> {
    if text.is_ascii() || std::str::from_utf8(file).is_ok() { Ok(()) } else { Err(ToolError::MixedEncoding) }
}

/// Each line's text and its end, which the last line may lack.
fn lines(bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    bytes.split_inclusive(|&byte| byte == b'\n').map(|line| {
        let text = line.strip_suffix(CRLF).or_else(|| line.strip_suffix(LF)).unwrap_or(line);
        line.split_at(text.len())
    })
}

/// The line end that most lines have.
pub fn usual_line_end(bytes: &[u8]) -> &'static [u8] {
    let crlf = memchr::memmem::find_iter(bytes, CRLF).count();
    if crlf * 2 > memchr::memchr_iter(b'\n', bytes).count() { CRLF } else { LF }
}

/// Gives `new` the line ends of the `old` that it replaces. A line that survives keeps its own end; any other
/// takes that of the line whose place it has, or else `usual`.
pub fn with_line_ends(new: &str, old: &[u8], usual: &[u8]) -> Vec<u8> {
    let old_lines = || lines(old).filter(|(_, end)| !end.is_empty());
    let mut ends_by_text: HashMap<&[u8], VecDeque<&[u8]>> = HashMap::new();
    if old_lines().any(|(_, end)| end != usual) {
        for (text, end) in old_lines() {
            ends_by_text.entry(text).or_default().push_back(end);
        }
    }
    let mut ends_by_place = old_lines().map(|(_, end)| end);
    let mut result = Vec::with_capacity(new.len());
    for (text, end) in lines(new.as_bytes()) {
        result.extend_from_slice(text);
        if !end.is_empty() {
            let own = ends_by_text.get_mut(text).and_then(VecDeque::pop_front);
            result.extend_from_slice(own.or(ends_by_place.next()).unwrap_or(usual));
        }
    }
    result
}

/// A file as the model sees it, with LF for CRLF.
pub struct LfView<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// The offsets in `bytes` of each LF that lost its CR.
    shortened: Vec<usize>,
}

impl<'a> LfView<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        let (mut bytes, mut shortened, mut copied) = (Vec::new(), Vec::new(), 0);
        for cr in memchr::memmem::find_iter(file, CRLF) {
            bytes.extend_from_slice(&file[copied..cr]);
            shortened.push(bytes.len());
            copied = cr + 1;
        }
        if shortened.is_empty() {
            return Self { bytes: file.into(), shortened };
        }
        bytes.extend_from_slice(&file[copied..]);
        Self { bytes: bytes.into(), shortened }
    }

    /// Never falls between a CR and its LF.
    pub fn offset_in_file(&self, offset: usize) -> usize {
        offset + self.shortened.partition_point(|&lf| lf < offset)
    }
}
