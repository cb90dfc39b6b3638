//! Checks on the kinds of text that many tables hold.

use std::net::IpAddr;
use std::path::{Component, PathBuf};

use reqwest::Url;

use super::error::is_plain_name;
use crate::evidence::event::Jurisdiction;

pub(super) fn label(what: &str, text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.is_empty() || text.len() > 512 || text.contains(char::is_control) {
        return Err(format!("{what} must be one line of 1 to 512 bytes"));
    }
    Ok(text.to_owned())
}

/// Refuses a key that was pasted in place of its variable's name. Many keys are valid identifiers too, so a name
/// with lower-case letters must also look like words.
pub(super) fn variable_name(what: &str, name: &str) -> Result<String, String> {
    let is_identifier =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_conventional =
        name.split('_').all(|part| part.len() < 20 && (is_plain_name(part) || !part.contains(char::is_lowercase)));
    if is_identifier && is_conventional {
        Ok(name.to_owned())
    } else {
        Err(format!(
            "{what} takes the name of an environment variable, such as MY_NAME, without `$` and never its value"
        ))
    }
}

/// No name but `localhost` counts, since DNS could point it anywhere.
pub fn is_local_address(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_private(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.is_unique_local(),
        Err(_) => host == "localhost",
    }
}

pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn has_credentials(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// Refuses invisible characters and regex anchors, with which a restriction would silently match nothing.
pub(super) fn check_typing(what: &str, text: &str) -> Result<(), String> {
    if text.contains(['\u{ad}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{2060}', '\u{feff}']) {
        Err(format!("{what} holds an invisible character; retype it"))
    } else if text.starts_with('^') || text.ends_with('$') {
        Err(format!("{what} is not a regular expression; leave out `^` and `$`, and write `*` for any text"))
    } else {
        Ok(())
    }
}

pub(super) fn jurisdiction(text: &str) -> Result<Jurisdiction, String> {
    label("`jurisdiction`", text).map(|name| Jurisdiction::new(&name))
}

/// A relative path would let a link in the checkout choose what is granted.
pub(super) fn absolute_path(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    if path.is_absolute() && !text.contains(['\0', '*']) && path.components().all(|part| part != Component::ParentDir) {
        Ok(path)
    } else {
        Err("write the full path of a file or folder, starting with `/`, without `~`, `..` or `*`".to_owned())
    }
}

/// A name that becomes part of a host's.
pub(super) fn host_label(what: &str, text: &str) -> Result<String, String> {
    let name = label(what, text)?.to_ascii_lowercase();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if is_plain { Ok(name) } else { Err(format!("{what} takes letters, digits and `-`")) }
}
