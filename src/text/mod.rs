//! Text as it comes from people's files, and as it may be shown in a terminal or a CI log.

mod addresses;
pub mod cut;
mod dates;
mod inert;
mod slips;
mod syntax;
mod wildcard;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub use addresses::without_logins;
pub use dates::{first_moment, last_moment};
pub use inert::{inert, inert_answer, inert_json, inert_line};
pub use slips::meant;
pub use syntax::{json, json_slip, toml_remedy};
pub use wildcard::wildcard;

/// How the marker in the place of a redacted value starts.
pub const MARKER_OPENING: &str = "[redacted:";

/// The [`clean`] text of a regular file.
pub fn read_regular(path: &Path, limit: u64) -> io::Result<String> {
    read_regular_as_it_is(path, limit).map(|text| clean(&text))
}

pub fn read_regular_as_it_is(path: &Path, limit: u64) -> io::Result<String> {
    // Opening a pipe could block for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_file(path, limit)
}

/// Reads UTF-8 text of at most `limit` bytes.
pub fn read(source: impl Read, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over the limit of {}; make it smaller", size(limit)),
        ));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as UTF-8"))
}

pub fn read_file(path: impl AsRef<Path>, limit: u64) -> io::Result<String> {
    read(File::open(path)?, limit)
}

/// In the largest unit that states it exactly.
pub fn size(bytes: u64) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} bytes"),
    }
}

/// Without a byte order mark, and with LF line ends.
pub fn clean(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Where long output may be cut. Other ASCII punctuation is common inside keys, passwords and URLs.
pub fn is_break(c: char) -> bool {
    c.is_whitespace() || "\"'`,;()[]{}<>|。、，".contains(c)
}

/// One word of a shell command, in which nothing is expanded.
pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Whether a list that spaces divide holds `name`.
pub fn among(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}
