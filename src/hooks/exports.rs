//! `CLAUDE_ENV_FILE`: the lines with which a `SessionStart` hook sets variables for later commands.

use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::text;

const MAX_BYTES: u64 = 64 << 10;

/// Deleted when it is dropped, as it may hold secrets.
pub(super) struct ExportsFile(NamedTempFile);

impl ExportsFile {
    pub fn beside(transcript: &Path) -> io::Result<Self> {
        NamedTempFile::new_in(transcript.with_file_name("")).map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn read(&self) -> io::Result<String> {
        let lines = text::read_file(self.path(), MAX_BYTES);
        lines.map(|lines| text::clean(&lines)).map_err(|error| io::Error::other(format!("CLAUDE_ENV_FILE: {error}")))
    }
}

/// The names and values that are written out in `lines`.
pub fn assignments(lines: &str) -> impl Iterator<Item = (&str, &str)> {
    lines.lines().filter_map(|line| {
        let (declared, value) = line.split_once('=')?;
        Some((declared.split_whitespace().last()?, value.trim().trim_matches(['"', '\''])))
    })
}

/// With `eval`, a slip in `lines` cannot swallow the command.
pub(super) fn before(lines: &str, command: String) -> String {
    if lines.is_empty() { command } else { format!("eval {}\n{command}", text::shell_quoted(lines)) }
}
