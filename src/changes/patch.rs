//! Writes changes in the format of `git diff --binary`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::stat::LINK;
use super::submodules::commit_of;
use super::{Change, ChangeError, MAX_BYTES, Version, io_error_at};
use crate::git::{ObjectFormat, lfs};

const CONTEXT_LINES: usize = 3;
/// How long to search for the shortest diff. After that, hunks are still correct but may be longer.
pub(super) const SEARCH_TIME: Duration = Duration::from_millis(500);
pub(super) const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

pub struct Patch {
    pub bytes: Vec<u8>,
    pub changes: Vec<Change>,
    /// The part of `bytes` that states each change.
    parts: Vec<Range<usize>>,
}

impl Patch {
    /// `in_lfs` are the files that git LFS stores.
    pub(super) fn new(
        changes: Vec<Change>,
        prefix: &Path,
        format: ObjectFormat,
        in_lfs: &HashSet<PathBuf>,
    ) -> Result<Self, ChangeError> {
        let mut writer = PatchWriter { out: Vec::new(), format, deadline: Instant::now() + SEARCH_TIME };
        let mut parts = Vec::new();
        for change in &changes {
            let start = writer.out.len();
            let path = &prefix.join(&change.path);
            let encoding = if change.is_binary() { HunkFormat::Binary } else { HunkFormat::Text };
            let encoding_of = |version: &Version| if version.mode == LINK { HunkFormat::Text } else { encoding };
            let pointer = in_lfs.contains(&change.path).then(|| pointer_before(change)).flatten();
            match (pointer.as_ref().or(change.old.as_ref()), change.new.as_ref()) {
                (Some(old), Some(new)) if (old.mode == LINK) != (new.mode == LINK) => {
                    let removed = writer.file(path, Some(old), None, encoding_of(old));
                    removed.and_then(|()| writer.file(path, None, Some(new), encoding_of(new)))
                }
                (old, new) => writer.file(path, old, new, encoding),
            }
            .map_err(io_error_at(path))?;
            parts.push(start..writer.out.len());
        }
        if writer.out.len() as u64 > MAX_BYTES {
            return Err(ChangeError::TooLarge);
        }
        Ok(Self { bytes: writer.out, changes, parts })
    }

    /// All that the patch discloses: its text, and the names and binary content that it encodes.
    pub fn disclosed(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.changes.len()).flat_map(|at| self.disclosed_by(at))
    }

    /// Like [`Self::disclosed`], for the change at this position only.
    pub(super) fn disclosed_by(&self, at: usize) -> impl Iterator<Item = &[u8]> {
        let change = &self.changes[at];
        let binary = change.is_binary().then(|| change.contents()).into_iter().flatten();
        [&self.bytes[self.parts[at].clone()], change.path.as_os_str().as_bytes()].into_iter().chain(binary)
    }
}

/// `git apply` sees a file in LFS as its pointer, so that is the old side. The new side stays content, since no LFS
/// server has it yet.
fn pointer_before(change: &Change) -> Option<Version> {
    let is_replaced = |old: &&Version| change.new.as_ref().is_none_or(|new| new.bytes != old.bytes);
    let old = change.old.as_ref().filter(|old| old.mode != LINK).filter(is_replaced)?;
    Some(Version { bytes: lfs::pointer_to(&old.bytes)?.into(), ..*old })
}

#[derive(Clone, Copy, PartialEq)]
enum HunkFormat {
    Text,
    Binary,
}

struct PatchWriter {
    out: Vec<u8>,
    format: ObjectFormat,
    deadline: Instant,
}

impl PatchWriter {
    fn file(
        &mut self,
        path: &Path,
        old: Option<&Version>,
        new: Option<&Version>,
        encoding: HunkFormat,
    ) -> io::Result<()> {
        let (a, b) = (quoted("a/", path), quoted("b/", path));
        writeln!(self.out, "diff --git {a} {b}")?;
        let mut same_mode = String::new();
        match (old.map(|old| old.mode), new.map(|new| new.mode)) {
            (Some(old), Some(new)) if old != new => writeln!(self.out, "old mode {old:o}\nnew mode {new:o}")?,
            (Some(old), None) => writeln!(self.out, "deleted file mode {old:o}")?,
            (None, Some(new)) => writeln!(self.out, "new file mode {new:o}")?,
            (mode, _) => same_mode.extend(mode.map(|mode| format!(" {mode:o}"))),
        }
        let (from, to) = (self.object_id(old), self.object_id(new));
        if from != to {
            writeln!(self.out, "index {from}..{to}{same_mode}")?;
        }
        let [before, after] = [old, new].map(|version| version.map_or(&[][..], |version| &version.bytes));
        if before == after {
            return Ok(());
        }
        if encoding == HunkFormat::Binary {
            writeln!(self.out, "GIT binary patch")?;
            return self.literal(after).and_then(|()| self.literal(before));
        }
        writeln!(self.out, "--- {}\n+++ {}", old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b))?;
        self.hunks(before, after)
    }

    fn object_id(&self, version: Option<&Version>) -> String {
        let Some(version) = version else { return "00".repeat(self.format.id_bytes()) };
        commit_of(version).map_or_else(|| self.format.blob_id(&version.bytes).to_string(), str::to_owned)
    }

    fn hunks(&mut self, before: &[u8], after: &[u8]) -> io::Result<()> {
        let [old, new] = [before, after].map(|bytes| bytes.lines_with_terminator().collect::<Vec<_>>());
        let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(self.deadline));
        for hunk in group_diff_ops(steps, CONTEXT_LINES) {
            let span = |side: fn(&similar::DiffOp) -> Range<usize>| {
                let start = hunk.iter().map(side).find(|lines| !lines.is_empty()).map_or(0, |lines| lines.start + 1);
                format!("{start},{}", hunk.iter().map(|step| side(step).len()).sum::<usize>())
            };
            writeln!(self.out, "@@ -{} +{} @@", span(|step| step.old_range()), span(|step| step.new_range()))?;
            for step in &hunk {
                if step.tag() == DiffTag::Equal {
                    self.lines(b' ', &old[step.old_range()]);
                } else {
                    self.lines(b'-', &old[step.old_range()]);
                    self.lines(b'+', &new[step.new_range()]);
                }
            }
        }
        Ok(())
    }

    fn lines(&mut self, sign: u8, lines: &[&[u8]]) {
        for line in lines {
            self.out.push(sign);
            self.out.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                self.out.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    }

    /// Writes a binary hunk: deflated, in lines of base 85 that each start with a letter for their length.
    fn literal(&mut self, bytes: &[u8]) -> io::Result<()> {
        writeln!(self.out, "literal {}", bytes.len())?;
        for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
            self.out.push(BASE85[9 + line.len()]);
            for group in line.chunks(4) {
                let word = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
                self.out.extend([4, 3, 2, 1, 0].map(|place| BASE85[(word / 85u32.pow(place) % 85) as usize]));
            }
            self.out.push(b'\n');
        }
        writeln!(self.out)
    }
}

/// The path as git writes it: quoted as in C, unless every byte is plain.
fn quoted(side: &str, path: &Path) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let bytes = path.as_os_str().as_bytes();
    let spell =
        |byte: &u8| if is_plain(byte) || *byte == b' ' { char::from(*byte).into() } else { format!("\\{byte:03o}") };
    let name: String = bytes.iter().map(spell).collect();
    if bytes.iter().all(is_plain) { format!("{side}{name}") } else { format!("\"{side}{name}\"") }
}
