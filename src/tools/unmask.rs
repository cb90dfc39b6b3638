//! Puts values back where the model wrote their markers, so that redaction damages no work.

use super::MAX_FILE_BYTES;
use crate::context::passage_note;
use crate::redact::{Redactor, markers};
use crate::workspace::Workspace;

/// In words for the model.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("Not run: the arguments hold the value of one of counterfoil's keys.")]
    Key,
    #[error("Not run: {0} stands for a value that cannot be restored here. Use edit on the text around it.")]
    Unknown(String),
    #[error(
        "Not run: {0} stands for a secret, which is restored only by write or edit, in a file that already holds it."
    )]
    Secret(String),
    #[error("Not run: the value behind {0} cannot be put into a command safely. Use edit or write, which restore it.")]
    Unsafe(String),
    #[error("Not run: a marker is restored only as it was shown, without backslashes. Use edit to change its line.")]
    Escaped,
    #[error("Not run: {0} is a note to you, and no line of the file. Write out the lines that it stands for.")]
    Note(String),
}

impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        refusal.to_string()
    }
}

pub fn command(command: &mut String, redactor: &Redactor) -> Result<(), Refusal> {
    restore(command, redactor, |marker| {
        let value = Some(personal_value(marker, redactor)?).filter(|value| is_one_word(value));
        value.ok_or_else(|| Refusal::Unsafe(marker.to_owned()))
    })?;
    // An escaped marker, as in a pattern for sed, would match nothing, and a replacement would write it out.
    if command.contains("\\[redacted:") && markers(&command.replace('\\', "")).next().is_some() {
        return Err(Refusal::Escaped);
    }
    Ok(())
}

pub fn path(path: &mut String, redactor: &Redactor) -> Result<(), Refusal> {
    restore(path, redactor, |marker| personal_value(marker, redactor))
}

pub fn glob(glob: &mut String, redactor: &Redactor) -> Result<(), Refusal> {
    restore(glob, redactor, |marker| Ok(globset::escape(&personal_value(marker, redactor)?)))
}

pub fn regex(pattern: &mut String, redactor: &Redactor) -> Result<(), Refusal> {
    *pattern = unescaped_markers(pattern);
    restore(pattern, redactor, |marker| Ok(regex::escape(&personal_value(marker, redactor)?)))
}

/// Restores texts that go into the file at `path`. It reads that file, so the call must have been allowed.
pub fn contents(
    path: &str,
    texts: &mut [&mut String],
    redactor: &Redactor,
    workspace: &Workspace,
) -> Result<(), Refusal> {
    let (mut file, note) = (String::new(), texts.iter().find_map(|text| passage_note(text)));
    if note.is_some() || texts.iter().any(|text| markers(text).next().is_some()) {
        // The tool meets the same error, and explains it.
        let bytes = workspace.read(path, MAX_FILE_BYTES).ok().flatten().unwrap_or_default();
        file = String::from_utf8_lossy(&bytes).into_owned();
        // This makes the file's markers known, even if an earlier process showed them.
        redactor.text(&mut file.clone());
    }
    if let Some(note) = note.filter(|note| !file.contains(note)) {
        return Err(Refusal::Note(note.to_owned()));
    }
    for text in texts {
        restore(text, redactor, |marker| match redactor.resolve(marker) {
            Some(masked) if file.contains(&masked.value) => {
                if !masked.kind.is_personal() {
                    // It may land where its format no longer gives it away.
                    redactor.add_value(&masked.value, masked.kind);
                }
                Ok(masked.value)
            }
            _ if file.contains(marker) => Ok(marker.to_owned()),
            Some(masked) if masked.kind.is_personal() => Ok(masked.value),
            Some(_) => Err(Refusal::Secret(marker.to_owned())),
            None => Err(Refusal::Unknown(marker.to_owned())),
        })?;
    }
    Ok(())
}

/// Personal data may be used anywhere, and a secret only in the file that holds it.
fn personal_value(marker: &str, redactor: &Redactor) -> Result<String, Refusal> {
    match redactor.resolve(marker) {
        Some(masked) if masked.kind.is_personal() => Ok(masked.value),
        Some(_) => Err(Refusal::Secret(marker.to_owned())),
        None => Err(Refusal::Unknown(marker.to_owned())),
    }
}

/// Whether the shell reads a value as the same plain text, quoted or not.
fn is_one_word(value: &str) -> bool {
    !value.starts_with('-') && value.chars().all(|c| c.is_alphanumeric() || "@._+-".contains(c))
}

/// A careful model escapes a marker's brackets in a regular expression.
fn unescaped_markers(pattern: &str) -> String {
    let plain = pattern.replace("\\[", "[").replace("\\]", "]");
    markers(&plain).fold(pattern.to_owned(), |pattern, range| {
        let (marker, inside) = (&plain[range.clone()], &plain[range.start + 1..range.end - 1]);
        pattern.replace(&format!("\\[{inside}\\]"), marker).replace(&format!("\\{marker}"), marker)
    })
}

fn restore(
    text: &mut String,
    redactor: &Redactor,
    value: impl Fn(&str) -> Result<String, Refusal>,
) -> Result<(), Refusal> {
    let (mut restored, mut copied) = (String::new(), 0);
    for range in markers(text) {
        restored.push_str(&text[copied..range.start]);
        copied = range.end;
        restored.push_str(&value(&text[range])?);
    }
    text.replace_range(..copied, &restored);
    if redactor.finds_key(text) { Err(Refusal::Key) } else { Ok(()) }
}
