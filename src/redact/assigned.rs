//! Secrets of no known format, given away by the name that they are assigned to: `PASSWORD="hunter2hunter2"`.

use std::ops::Range;

use super::scan::{Class, WORD, looks_random, past_escape};
use super::{Found, Kind};

static NAME: Class = Class::alphanumeric_and(b"_-.");
static BARE: Class = Class::alphanumeric_and(b"_-.+/=~!@#$%^*?:");

const LONGEST_NAME: usize = 80;
const LONGEST_VALUE: usize = 512;
const SHORTEST_PASSWORD: usize = 6;
const SHORTEST_KEY: usize = 10;
/// Without a digit or a sign, anything shorter is more likely a word.
const SHORTEST_LETTERS: usize = 12;

const PASSWORDS: [&str; 4] = ["password", "passwd", "passphrase", "secret"];
const KEY_USES: [&str; 10] =
    ["api", "secret", "access", "private", "encryption", "signing", "master", "auth", "account", "license"];
/// Tokens that grant nothing, and that commands need.
const HARMLESS: [&str; 6] = ["public", "progress", "page", "next", "continuation", "cancel"];
/// A value that holds one of these, and reads like a name, names a secret and is none.
const LABELS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "cred", "auth"];
const PLACEHOLDERS: &str = "your example changeme change-me change_me placeholder replace redacted dummy xxxx *** ... \
    ${ $( {{ {% #{ %s %( :// ::";
/// As in `Sha256Digest` and `x25519_secret`.
const SIZES: [&str; 8] = ["16", "32", "64", "128", "256", "384", "512", "25519"];

/// What a name promises.
#[derive(Clone, Copy, PartialEq)]
pub enum Named {
    /// People choose it.
    Password,
    /// A program makes it.
    Key,
}

pub fn find(text: &str, found: &mut Found) {
    for at in memchr::memchr2_iter(b'=', b':', text.as_bytes()) {
        found.extend(assignment(text, at).map(|range| (range, Kind::Password)));
    }
}

/// The secret that the `=` or `:` at `at` assigns.
fn assignment(text: &str, at: usize) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let end = at - bytes[..at].iter().rev().take_while(|byte| b" \t\"'\\]".contains(byte)).count();
    if !may_end_name(*bytes[..end].last_chunk()?) {
        return None;
    }
    let from = end.saturating_sub(LONGEST_NAME);
    let name = &text[past_escape(bytes, from + NAME.start(&bytes[from..], end - from))..end];
    let named = named(name).filter(|_| !bytes[..end - name.len()].ends_with(b"/"))?;
    let start = value_start(bytes, at)?;
    let rest = &text[start..text.floor_char_boundary(start + LONGEST_VALUE)];
    if let Some(quote) = ["\"", "'", "\\\"", "b\"", "b'"].into_iter().find(|quote| rest.starts_with(quote)) {
        let (value, after) = rest[quote.len()..].split_once(quote.trim_start_matches('b'))?;
        let (start, is_closed) = (start + quote.len(), !after.starts_with(char::is_alphanumeric));
        return (is_closed && is_secret(named, name, value)).then_some(start..start + value.len());
    }
    let (value, after) = rest.split_at(BARE.end(rest.as_bytes(), 0));
    let (is_tight, is_setting) = (start == end + 1, !name.bytes().any(|byte| byte.is_ascii_lowercase()));
    let stands_alone = if is_tight {
        bytes[at] == b'=' && !after.starts_with(['(', '[', '{', '<'])
    } else {
        let after = after.trim_start_matches([' ', '\t']);
        after.is_empty() || ["\r", "\n", "#", "\\n", "\\r"].iter().any(|end| after.starts_with(end))
    };
    let may_be_code = !(is_tight && is_setting) && is_expression(value);
    (stands_alone && !may_be_code && is_secret(named, name, value)).then_some(start..start + value.len())
}

/// Spares nearly every `=` and `:` of source code the work on its name.
fn may_end_name(last: [u8; 3]) -> bool {
    matches!(&last.map(|byte| byte | 0x20), b"ord" | b"swd" | b"ase" | b"ret" | b"ass" | b"pwd" | b"ken" | b"key")
}

pub fn named(name: &str) -> Option<Named> {
    let name = name.to_ascii_lowercase().replace(['-', '.'], "_");
    let (last, joined) = (name.rsplit('_').next()?, name.replace('_', ""));
    if PASSWORDS.iter().any(|end| name.ends_with(end)) || (name != last && ["pass", "pwd"].contains(&last)) {
        return Some(Named::Password);
    }
    let key_use = joined.strip_suffix("key").or(joined.strip_suffix("keybase"));
    let is_key = name.ends_with("token") || key_use.is_some_and(|its| KEY_USES.iter().any(|end| its.ends_with(end)));
    (is_key && !HARMLESS.iter().any(|word| joined.contains(word))).then_some(Named::Key)
}

/// Past `=`, `:`, `:=`, `=>` or `==`, or a type as in `: &str =`.
fn value_start(text: &[u8], at: usize) -> Option<usize> {
    let past_spaces = |at: usize| at + text[at..].iter().take_while(|byte| b" \t".contains(byte)).count();
    let start = match text[at..] {
        [b':', b':', ..] => return None,
        [_, b'=' | b'>', ..] => past_spaces(at + 2),
        _ => past_spaces(at + 1),
    };
    let types = ["&str = ", "&'static str = ", "str = ", "string = ", "String = "];
    Some(start + types.iter().find(|name| text[start..].starts_with(name.as_bytes())).map_or(0, |name| name.len()))
}

/// Whether text without quotes could be a variable, a member, a type or a number.
fn is_expression(value: &str) -> bool {
    let value = value.trim_start_matches(['*', '@', '!', ':']).trim_end_matches(['?', '!', ':', '.']);
    if !value.bytes().all(|byte| WORD.has(byte) || b".?".contains(&byte)) {
        return value.contains('=') && !value.ends_with('=');
    }
    if value.starts_with(|c: char| c.is_ascii_digit()) {
        return value.starts_with("0x") && value.len() <= 18;
    }
    let numbers = || value.split(|c: char| !c.is_ascii_digit()).filter(|number| !number.is_empty());
    let has_parts = value.contains(['_', '.']);
    match numbers().filter(|number| !SIZES.contains(number)).count() {
        0 => value.len() < 20 || has_parts || has_label(value) || !looks_random(value.as_bytes()),
        1 => numbers().all(|number| number.len() == 1 || SIZES.contains(&number)) && (has_parts || has_label(value)),
        2 => has_parts && numbers().all(|number| number.len() == 1),
        _ => false,
    }
}

fn has_label(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    LABELS.iter().any(|label| value.contains(label))
}

/// Whether a literal under this name is a secret, as opposed to a label, a reference, a version or a placeholder.
pub fn is_secret(named: Named, name: &str, value: &str) -> bool {
    let shortest = if named == Named::Password { SHORTEST_PASSWORD } else { SHORTEST_KEY };
    if value.len() < shortest || value.contains(|c: char| c.is_whitespace() || c == '\\') || stands_in(value) {
        return false;
    }
    let is_name = value.chars().all(|c| c.is_alphabetic() || "_-./:".contains(c));
    let is_constant = value.contains('_') && value.bytes().all(|byte| WORD.has(byte) && !byte.is_ascii_lowercase());
    if is_constant && has_label(value) {
        return false;
    }
    if !is_name {
        return named == Named::Password || value.bytes().any(|byte| byte.is_ascii_digit());
    }
    let is_generated = value.len() >= 20 && looks_random(value.as_bytes()) && !has_label(value);
    let is_own_name = name.replace(['_', '-'], "").to_ascii_lowercase().ends_with(&value.to_ascii_lowercase());
    let is_one_word = value.bytes().all(|byte| byte.is_ascii_alphabetic()) && !is_own_name;
    let is_phrase = value.split('-').count() >= 3 && !has_label(value);
    is_generated || (named == Named::Password && value.len() >= SHORTEST_LETTERS && (is_one_word || is_phrase))
}

/// A variable, a template, a placeholder, a path or a version.
pub fn stands_in(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let is_enclosed = ["<>", "{}", "[]", "()", "%%", "@@", "__"]
        .iter()
        .any(|pair| value.starts_with(&pair[..1]) && value.ends_with(&pair[1..]));
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.bytes().all(|byte| NAME.has(byte) || b":>".contains(&byte))
            && (name.contains('_') || has_label(name) || !looks_random(name.as_bytes()))
    });
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        && (value.contains('.') || !looks_random(value.as_bytes()));
    let version = value.rsplit([':', '@']).next().unwrap_or(value).trim_start_matches(['^', '~', '<', '>', '=', 'v']);
    let is_version = version.split(['.', '-']).take(2).filter(|part| part.parse::<u16>().is_ok()).count() == 2;
    is_enclosed
        || is_variable
        || is_path
        || (is_version && version.contains('.'))
        || !value.bytes().any(|byte| byte.is_ascii_alphanumeric())
        || PLACEHOLDERS.split(' ').any(|placeholder| lower.contains(placeholder))
}
