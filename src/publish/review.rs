//! Decides which findings become comments on the diff, and where. No I/O.

use super::diff::Diff;
use crate::evidence::findings::{Finding, Severity};

/// GitHub's limits on rates allow few more at once.
const MOST_INLINE: usize = 30;

pub struct Inline<'a> {
    pub finding: &'a Finding,
    /// The lines that the comment covers.
    pub first: u32,
    pub last: u32,
    /// The diff shows all of the finding's lines, just as it quotes them, so a suggestion would replace the right ones.
    pub is_exact: bool,
    pub old_path: &'a str,
    /// The number that `first` had before the change, unless the change added it.
    pub old_number: Option<u32>,
}

#[derive(Default)]
pub struct Review<'a> {
    pub inline: Vec<Inline<'a>>,
    /// How many findings have a comment on their lines already.
    pub repeated: usize,
    /// The findings that only the summary can hold.
    pub elsewhere: Vec<&'a Finding>,
}

/// Which commit the findings' line numbers count in.
#[derive(Clone, Copy, PartialEq)]
pub enum Numbering {
    Head,
    /// A trial merge, in which the target's changes may have moved the lines.
    Merge,
}

/// What the publisher's earlier comments say about a finding's lines.
#[derive(Clone, Copy)]
pub enum Earlier {
    Nothing,
    TheSame,
    /// The same fault in other words, or another fault. Nothing tells which.
    OtherWords,
}

impl<'a> Review<'a> {
    /// The gravest findings come first. Those that have their comment count towards the limit, so a retry adds none.
    pub fn plan(
        findings: &'a [Finding],
        diff: &'a Diff,
        numbering: Numbering,
        earlier: impl Fn(&Finding) -> Earlier,
    ) -> Self {
        let mut ordered: Vec<_> = findings.iter().collect();
        ordered.sort_by_key(|finding| [Severity::High, Severity::Medium].map(|grave| finding.severity != grave));
        let mut review = Self::default();
        for finding in ordered {
            let has_room = review.inline.len() + review.repeated < MOST_INLINE;
            match (earlier(finding), place(finding, diff, numbering)) {
                (Earlier::TheSame, _) => review.repeated += 1,
                (Earlier::Nothing, Some(inline)) if has_room => review.inline.push(inline),
                _ => review.elsewhere.push(finding),
            }
        }
        review
    }
}

fn place<'a>(finding: &'a Finding, diff: &'a Diff, numbering: Numbering) -> Option<Inline<'a>> {
    let file = diff.get(&finding.path)?;
    let shown: Vec<_> = file.lines.range(finding.line..=finding.end_line.max(finding.line)).collect();
    let (&first, top) = *shown.first()?;
    let bare = |text: &'a str| text.trim_start_matches('\u{feff}').trim_end_matches('\r');
    let is_exact = (first, *shown.last()?.0) == (finding.line, finding.end_line)
        && shown.iter().all(|(_, line)| line.hunk == top.hunk)
        && shown.iter().map(|(_, line)| bare(&line.text)).eq(finding.quote.split('\n').map(bare));
    let last = if is_exact { finding.end_line } else { first };
    let inline = Inline { finding, first, last, is_exact, old_path: &file.old_path, old_number: top.old_number };
    (is_exact || numbering == Numbering::Head).then_some(inline)
}
