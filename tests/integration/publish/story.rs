//! The life of a request, which is the same on every forge.

use serde_json::json;

use super::project::{BUNDLE, FILE, Project, finding};
use super::scripted::Scripted;
use super::site::{Kind, PERSON, Site};
use crate::evidence::PUBLIC;

/// Git quotes this name in a diff.
const ODD: &str = "src/é \"1\".py";

pub fn review_twice_and_fix(site: &dyn Site) -> Project<'_> {
    let mut project = Project::new(site);
    let places = || site.inline().iter().map(|comment| (comment.path.clone(), comment.lines[1])).collect::<Vec<_>>();
    project.review(&[
        finding(11, "On an added line."),
        finding(15, "On an unchanged line."),
        finding(22, "Outside the diff."),
    ]);
    project.publish("review", &[]);
    assert_eq!(places(), [11, 15].map(|line| (FILE.to_owned(), line)));
    let [summary] = &site.comments()[..] else { panic!("{:?}", site.comments()) };
    assert!(summary.body.contains("Outside the diff"), "{}", summary.body);

    // The copy holds the marker, and the push moves every line down by two.
    site.comment_as_person(&summary.body);
    project
        .push(&format!("{{ echo 'first()'; echo 'second()'; cat {FILE}; }} >moved; mv moved {FILE}; echo 1 >'{ODD}'"));
    project.review(&[
        finding(13, "The same, in other words."),
        finding(17, "This too."),
        finding(2, "New."),
        json!({"path": ODD, "line": 1, "severity": "low", "text": "Odd."}),
        finding(25, "Also outside."),
    ]);
    for _ in 0..2 {
        project.publish("review", &[]);
        assert_eq!(places().len(), 4, "{:?}", site.inline());
        assert!(site.inline().iter().any(|comment| comment.lines[1] == 2 && comment.body.contains("New")));
        assert!(places().contains(&(ODD.to_owned(), 1)));
    }
    let [updated, copy] = &site.comments()[..] else { panic!("{:?}", site.comments()) };
    assert!(
        updated.id == summary.id && updated.body.contains("Also outside") && !updated.body.contains("Outside the diff")
    );
    assert_eq!((copy.author.as_str(), copy.body.trim()), (PERSON, summary.body.trim()));

    project.start_main_pipeline();
    project.fix("src/mended.py", "I mended the build. Fixes #1, `closes #1`, resolves #[1](x).");
    for _ in 0..2 {
        project.publish("pull-request", &["--name", "fix", "--title", "Mend the build"]);
    }
    let [_, fix] = &site.requests()[..] else { panic!("{:?}", site.requests()) };
    assert!(
        fix.draft && fix.base == "main" && fix.title.ends_with("Mend the build") && fix.body.contains("I mended"),
        "{fix:?}"
    );
    assert!(fix.head.starts_with("counterfoil/fix-") && project.proposed_branches() == [fix.head.clone()]);
    let changed = project.job.sh(&format!("git fetch -q origin {}; git diff --name-only main FETCH_HEAD", fix.head));
    assert_eq!(changed, "src/mended.py\n");
    let applied = |commit| project.job.cli(&["verify", BUNDLE, "--key", PUBLIC, "--applied", commit]);
    let genuine = applied("FETCH_HEAD");
    assert_eq!((genuine.code, applied("feature").code), (0, 6), "{genuine:?}");
    project
}

#[test]
fn on_github_a_request_is_reviewed_twice_without_repeats_and_a_fix_arrives() {
    review_twice_and_fix(&Scripted::new(Kind::GitHub));
}

#[test]
fn on_gitlab_a_request_is_reviewed_twice_without_repeats_and_a_fix_arrives() {
    review_twice_and_fix(&Scripted::new(Kind::GitLab));
}
