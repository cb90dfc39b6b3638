//! The `edit` tool.

use memchr::memmem;
use serde::Deserialize;

use super::action::{Action, CallContext, Definition, JsonType, Target, Work, parse};
use super::encoding::{LfView, require_compatible, split_bom, usual_line_end, with_line_ends};
use super::{FileContext, MAX_FILE_BYTES, Output, ToolError, Toolbox, near_miss, suggestions, unmask};

const MAX_LINES_NAMED: usize = 5;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    #[error("old is empty; give the text to replace, or use write")]
    Empty,
    #[error("old and new are the same")]
    Same,
    #[error("old was not found; copy it exactly from the file")]
    Absent,
    #[error("old was not found; copy it exactly. The closest is at line {0}")]
    Near(usize),
    #[error("old matches more than once (lines {0}); add surrounding text, or set all")]
    Ambiguous(String),
    #[error("the result would pass the limit of {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
}

pub const DEFINITION: Definition = Definition {
    description: "Replace exact text, which must be unique unless all",
    required: &[("path", JsonType::String), ("old", JsonType::String), ("new", JsonType::String)],
    optional: &[("all", JsonType::Boolean)],
    unlisted: &[],
    parse: parse::<Edit>,
};

#[derive(Clone, Deserialize)]
struct Edit {
    path: String,
    old: String,
    new: String,
    #[serde(default)]
    all: bool,
}

impl Action for Edit {
    fn target(&self) -> Target<'_> {
        Target::Path(&self.path)
    }

    fn resolve(&mut self, toolbox: &Toolbox<'_>) -> Result<(), String> {
        Ok(unmask::path(&mut self.path, toolbox.redactor())?)
    }

    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a> {
        Box::pin(async move {
            let (bench, Self { path, mut old, mut new, all }) = (call.toolbox.workbench, self.clone());
            let places = if all { Places::All } else { Places::One };
            if let Err(refusal) = unmask::contents(&path, &mut [&mut old, &mut new], &bench.redactor, &bench.workspace)
            {
                return Ok(Output::of(Err(refusal)));
            }
            let output = bench.on_thread(move |context| edit(context, &path, &old, &new, places)).await;
            Ok(bench.learn_secrets_in(output, vec![self.path.clone()]).await)
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Places {
    One,
    All,
}

fn edit(context: &FileContext, path: &str, old: &str, new: &str, places: Places) -> Result<String, ToolError> {
    let file = context
        .workspace
        .read(path, MAX_FILE_BYTES)?
        .ok_or_else(|| ToolError::Missing(suggestions::for_path(context, path)))?;
    let (bom, body) = split_bom(&file)?;
    require_compatible(body, old)?;
    require_compatible(body, new)?;
    let (mut edited, count) = replace(body, old, new, places).map_err(|mismatch| {
        let closest = match mismatch {
            Mismatch::Near(line) => Some(line),
            Mismatch::Absent => None,
            _ => return ToolError::Edit(mismatch, String::new()),
        };
        // The policy may let a file be changed and not read.
        let place = context.workspace.locate(path);
        let may_show =
            context.hints.file_text && [place.resolved, place.named].iter().all(|it| (context.searchable)(it));
        let shown = may_show.then(|| near_miss::shown(&String::from_utf8_lossy(body), old, closest));
        ToolError::Edit(mismatch, shown.unwrap_or_default())
    })?;
    edited.splice(..0, bom.iter().copied());
    context.workspace.write(path, &edited)?;
    Ok(if count == 1 { "Edited.".to_owned() } else { format!("Edited {count} places.") })
}

/// The changed file and the number of replacements. Bytes outside the matches stay as they are.
fn replace(file: &[u8], old: &str, new: &str, places: Places) -> Result<(Vec<u8>, usize), Mismatch> {
    let old = old.replace("\r\n", "\n");
    if old.is_empty() {
        return Err(Mismatch::Empty);
    }
    if old == new.replace("\r\n", "\n") {
        return Err(Mismatch::Same);
    }
    let view = LfView::new(file);
    require_match(&view.bytes, &old, places)?;
    let usual = usual_line_end(file);
    let (mut result, mut copied, mut count) = (Vec::with_capacity(file.len()), 0, 0);
    for at in memmem::find_iter(&view.bytes, &old) {
        let (start, end) = (view.offset_in_file(at), view.offset_in_file(at + old.len()));
        result.extend_from_slice(&file[copied..start]);
        result.extend(with_line_ends(new, &file[start..end], usual));
        (copied, count) = (end, count + 1);
        if (result.len() + file.len() - copied) as u64 > MAX_FILE_BYTES {
            return Err(Mismatch::TooLarge);
        }
    }
    result.extend_from_slice(&file[copied..]);
    Ok((result, count))
}

fn require_match(text: &[u8], old: &str, places: Places) -> Result<(), Mismatch> {
    // Matches that overlap are ambiguous too.
    let find_from = |from: usize| memmem::find(&text[from..], old.as_bytes()).map(|at| from + at);
    let matches: Vec<usize> =
        std::iter::successors(find_from(0), |at| find_from(at + 1)).take(MAX_LINES_NAMED + 1).collect();
    let line_of = |at: usize| memchr::memchr_iter(b'\n', &text[..at]).count() + 1;
    match matches.len() {
        0 => Err(near_miss::line_of(&String::from_utf8_lossy(text), old).map_or(Mismatch::Absent, Mismatch::Near)),
        count if count == 1 || places == Places::All => Ok(()),
        count => {
            let lines: Vec<String> = matches.iter().take(MAX_LINES_NAMED).map(|&at| line_of(at).to_string()).collect();
            Err(Mismatch::Ambiguous(lines.join(", ") + if count > MAX_LINES_NAMED { ", ..." } else { "" }))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_miss_or_an_ambiguity_is_explained() {
        let file = b"aaa\n\tlet x;\nb\nb\n";
        for (old, expected) in [
            ("", Mismatch::Empty),
            ("new", Mismatch::Same),
            ("zzz", Mismatch::Absent),
            ("    let x;", Mismatch::Near(2)),
            ("b", Mismatch::Ambiguous("3, 4".into())),
            ("aa", Mismatch::Ambiguous("1, 1".into())),
        ] {
            assert_eq!(replace(file, old, "new", Places::One), Err(expected));
        }
    }

    #[test]
    fn lines_of_a_mixed_file_keep_their_ends_when_they_move() {
        let (result, _) = replace(b"a\r\nb\nc\r\nd", "a\nb\nc\n", "new\na\nb\nc\n", Places::One).unwrap();
        assert_eq!(result, b"new\r\na\r\nb\nc\r\nd");
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn a_crlf_file_changes_like_its_lf_twin(file in "[ab\n]{0,30}\n", old in "[ab\n]{1,3}", new in "[abc\n]{0,5}", all in prop_oneof![Just(Places::One), Just(Places::All)]) {
            let lf = replace(file.as_bytes(), &old, &new, all);
            let crlf = replace(file.replace('\n', "\r\n").as_bytes(), &old, &new, all);
            match lf {
                Err(mismatch) => prop_assert_eq!(crlf, Err(mismatch)),
                Ok((result, count)) => {
                    let expected = file.replace(&old, &new);
                    prop_assert_eq!(result, expected.as_bytes());
                    prop_assert_eq!(crlf, Ok((expected.replace('\n', "\r\n").into_bytes(), count)));
                }
            }
        }

        #[test]
        fn bytes_outside_the_match_never_change(before: Vec<u8>, after: Vec<u8>) {
            let file = |middle: &[u8]| [&before, middle, &after].concat();
            prop_assert_eq!(replace(&file(b"<old\r\nx\n>"), "<old\nx\n>", "<new\nx\n>", Places::One), Ok((file(b"<new\r\nx\n>"), 1)));
        }
    }
}
