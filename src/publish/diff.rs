//! The lines of a request's diff, which are the only ones that a forge lets a comment sit on.

use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct FileDiff {
    /// The name before a rename.
    pub old_path: String,
    /// The added and unchanged lines that the diff shows, by their new number.
    pub lines: BTreeMap<u32, ShownLine>,
}

#[derive(Debug, PartialEq)]
pub struct ShownLine {
    pub text: String,
    /// `None` for a line that was added.
    pub old_number: Option<u32>,
    /// The first new line of its hunk.
    pub hunk: u32,
}

/// By each file's new path.
pub type Diff = BTreeMap<String, FileDiff>;

impl FileDiff {
    /// Reads one file's hunks, and skips whatever comes before the first.
    pub fn parse(old_path: &str, hunks: &str) -> Self {
        let mut file = Self { old_path: old_path.to_owned(), ..Self::default() };
        let (mut old, mut new, mut hunk) = (0_u32, 0_u32, None);
        for line in hunks.lines() {
            if let Some(start) = hunk_start(line) {
                ((old, new), hunk) = (start, Some(start.1));
            } else if let (Some(hunk), Some((sign @ (" " | "+" | "-"), text))) = (hunk, line.split_at_checked(1)) {
                if sign != "-" {
                    file.lines
                        .insert(new, ShownLine { text: text.into(), old_number: (sign == " ").then_some(old), hunk });
                }
                (old, new) = (old.saturating_add((sign != "+").into()), new.saturating_add((sign != "-").into()));
            }
        }
        file
    }
}

fn hunk_start(line: &str) -> Option<(u32, u32)> {
    let mut ranges = line.strip_prefix("@@ -")?.split(' ');
    let mut first = || ranges.next()?.trim_start_matches('+').split(',').next()?.parse().ok();
    first().zip(first())
}

/// Reads what `git diff` prints.
pub fn of_git(text: &str) -> Diff {
    let file = |part: &str| {
        let path =
            part.lines().take_while(|line| !line.starts_with("@@")).find_map(|line| line.strip_prefix("+++ "))?;
        let path = unquoted(path.trim_end_matches('\t'))?;
        let path = path.strip_prefix("b/")?;
        Some((path.to_owned(), FileDiff::parse(path, part)))
    };
    text.split("\ndiff --git ").filter_map(file).collect()
}

/// Git quotes a name as C does, unless it is plain ASCII. One with a control character gives `None`.
fn unquoted(name: &str) -> Option<String> {
    let Some(quoted) = name.strip_prefix('"') else { return Some(name.to_owned()) };
    let (mut bytes, mut rest) = (Vec::new(), quoted.strip_suffix('"')?);
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let (byte, length) = match escape.bytes().next()? {
            byte @ (b'"' | b'\\') => (byte, 1),
            _ => (u8::from_str_radix(escape.get(..3)?, 8).ok()?, 3),
        };
        bytes.push(byte);
        rest = &escape[length..];
    }
    bytes.extend(rest.bytes());
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn each_shown_line_is_the_one_that_both_files_have_there(
            old in "((a|b|c|\\+\\+ b/x|@@ -1 \\+1 @@|)\r?\n){0,20}",
            new in "((a|b|c|\\+\\+ b/x|@@ -1 \\+1 @@|)\r?\n){0,20}d?",
        ) {
            let changes = similar::TextDiff::from_lines(&old, &new);
            let text = changes.unified_diff().context_radius(1).header("a/a b", "b/a b\t").to_string();
            let diff = of_git(&format!("diff --git a/a b b/a b\n{text}"));
            prop_assert_eq!(diff.keys().collect::<Vec<_>>(), if old == new { vec![] } else { vec!["a b"] });
            for (number, line) in diff.values().flat_map(|file| &file.lines) {
                let at = |file: &'_ str, number: u32| file.lines().nth(number as usize - 1).map(str::to_owned);
                prop_assert_eq!(at(&new, *number), Some(line.text.clone()));
                prop_assert!(line.old_number.is_none_or(|number| at(&old, number) == Some(line.text.clone())));
            }
        }
    }
}
