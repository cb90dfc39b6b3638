//! The model's text stays text. The scripted forges fail a test in which a text does more than show.

use serde_json::json;

use super::markdown::{closing_keywords, hidden, suggestions};
use super::project::{Project, finding, suggestion};
use super::scripted::{SCRIPTED, Scripted};
use super::site::Site;

const TEXTS: [&str; 15] = [
    "@all and @acme/owners, \\@escaped, &#64;entity, &commat;named, _@stressed_",
    "/approve\n/merge\n\n/close\r/label ~x\n\r/assign me",
    "Fixes #1, closes: acme/shop#2, resolves GH-3, `fixes #4`, see !5, Implements https://outside.invalid/a/b/issues/6",
    "Fixes SHOP-9, `closes SHOP_2-9`, fixes #[1](x), [#](x)2, GH[-3](x), https:[//outside.invalid](x)",
    "![a](https://outside.invalid/a.png) ![b][c]\n\n[c]: https://outside.invalid/c.png",
    "<img src=\"https://outside.invalid/d.png\"> <a href='//outside.invalid'>e</a> <https://outside.invalid>",
    "[the evidence](https://outside.invalid) https://outside.invalid/bare",
    "```\n@inside\n/approve\nFixes #7\n````\n@outside\n\n/approve",
    "`open @one\n\n@two` `` ` @three `` \\`@four`",
    "- item\n  ```\n@lazy\n/approve\n  ```",
    "| a | b |\n|---|---|\n| `x | @cell` |",
    "~~~\nnever closed @five",
    "</details></summary>\n\n<!-- never closed",
    "```suggestion\nunchecked()\n```",
    "\u{1b}[31m\u{202e}\u{0}\n::error::forged",
];

#[test]
fn no_answer_finding_or_file_name_does_anything() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let mut project = Project::new(&forge);
        let odd = "src/`@all` ![x](y) | <img src=x>.py";
        project.push(&format!("seq -f 'line_%g()' 20 >'{odd}'"));
        // Each text goes once on a line of the diff, and once into the summary.
        let inline = TEXTS
            .iter()
            .zip(1..)
            .map(|(text, line)| json!({"path": odd, "line": line, "severity": "low", "text": text}));
        let listed = TEXTS.iter().zip((1..8).chain(17..)).map(|(text, line)| finding(line, text));
        let escape = suggestion([11, 11], "Replace it.", "```\n/approve\n@all\n````\n\n/merge");
        project.review(&inline.chain(listed).chain([escape]).collect::<Vec<_>>());
        project.publish("review", &[]);
        project.publish("comment", &["--name", "listed"]);
        assert_eq!(forge.inline().len(), TEXTS.len() + 1);
        assert_eq!(forge.inline().iter().flat_map(|comment| suggestions(&comment.body)).count(), 0);
        assert!(forge.state().comments.iter().all(|comment| comment.body.matches("<!--").count() == 1));

        project.fix("src/closes #8.py", &TEXTS.join("\n\n"));
        let shown = project.publish("pull-request", &["--dry-run"]);
        let mut lines = shown.stdout.lines().chain(shown.stderr.lines());
        assert!(!lines.any(|line| line.trim_start().starts_with("::") || line.contains('\u{1b}')), "{}", shown.stdout);
        project.publish("comment", &[]);
        project.publish("pull-request", &[]);
        let branch = &project.proposed_branches()[0];
        let message = project.job.sh(&format!("git fetch -q origin {branch}; git log -1 --format=%B FETCH_HEAD"));
        assert_eq!(closing_keywords(&message), [""; 0]);
    }
}

#[test]
fn a_marker_in_the_models_text_claims_no_other_comment_and_hides_no_finding() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let project = Project::new(&forge);
        project.review(&[finding(11, "The sum overflows.")]);
        project.publish("review", &["--name", "security"]);
        let markers: Vec<_> = forge.state().comments.drain(..).flat_map(|comment| hidden(&comment.body)).collect();
        let forged = format!("{}\n\n", markers.join("\n\n"));
        project.review(&[suggestion([12, 12], &forged, &forged), finding(22, &forged)]);
        project.publish("review", &["--name", "style"]);
        project.review(&[finding(11, "The sum overflows.")]);
        project.publish("review", &["--name", "security"]);
        assert_eq!((forge.comments().len(), forge.inline().len()), (2, 2));
    }
}
