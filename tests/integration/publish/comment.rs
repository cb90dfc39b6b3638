//! The one comment that is updated in place.

use serde_json::json;

use super::project::{Project, finding};
use super::scripted::{SCRIPTED, Scripted};
use super::site::{Comment, Kind, Site};
use crate::support::Reply;

#[test]
fn the_comment_is_found_among_pages_of_copies_and_no_other_is_touched() {
    for (kind, account) in [
        (Kind::GitHub, None),
        (Kind::GitHub, Some("our-app[bot]")),
        (Kind::GitHub, Some("machine-user")),
        (Kind::GitLab, None),
    ] {
        let forge = Scripted::new(kind);
        if let Some(account) = account {
            forge.state().account = account.into();
        }
        let project = Project::new(&forge);
        project.answer("The first answer.");
        project.publish("comment", &[]);
        let first = forge.state().comments.remove(0);
        for shown in ["The first answer.", "completed", "731", "/77"] {
            assert!(first.body.to_lowercase().contains(&shown.to_lowercase()), "{shown} is not in {}", first.body);
        }
        // Ours is on the second page from either end. The others are a person's, an app's and a deleted account's.
        let others = ["person", "another-app[bot]", ""].repeat(35);
        for author in others.iter().chain([&first.author.as_str()]).chain(&others) {
            forge.state().store(Comment { author: (*author).into(), ..first.clone() });
        }
        project.answer("The second answer.");
        project.publish("comment", &[]);
        let comments = forge.comments();
        let changed: Vec<_> = comments.iter().filter(|comment| comment.body != first.body).collect();
        assert_eq!((comments.len(), changed.len(), &changed[0].author), (211, 1, &first.author));
        assert!(changed[0].body.contains("The second answer."));
    }
}

#[test]
fn each_name_has_its_own_comment() {
    let forge = Scripted::new(Kind::GitHub);
    let project = Project::new(&forge);
    project.answer("Fine.");
    for name in ["review-security", "review", "review-security", "review"] {
        project.publish("comment", &["--name", name]);
    }
    assert_eq!(forge.comments().len(), 2);
    project.ends(project.publisher("comment").args(["--name", "a --> b"]), 2).says("--name");
}

/// Both jobs start at the default branch, whatever the run checked out.
#[test]
fn a_job_that_a_comment_or_another_workflow_started_finds_its_request() {
    let forge = Scripted::new(Kind::GitHub);
    let mut project = Project::new(&forge);
    project.answer("Fine.");
    let commented = json!({"issue": {"number": 1, "pull_request": {}}});
    let followed = json!({"workflow_run": {"head_sha": project.head(), "head_branch": "feature", "pull_requests": [{"number": 1}]}});
    project.job.sh("git checkout -q main");
    for event in [&commented, &followed] {
        project.start_pipeline(event.clone());
        project.publish("comment", &[]);
        assert_eq!(forge.state().comments.drain(..).count(), 1);
    }
    project.answer("About the default branch.");
    for event in [commented, followed] {
        project.start_pipeline(event);
        project.ends(&mut project.publisher("comment"), 3);
    }
}

#[test]
fn a_long_answer_is_cut_to_fit() {
    let forge = Scripted::new(Kind::GitHub);
    let project = Project::new(&forge);
    for line in ["@a <b> é `c` #1\n".to_owned(), "`".repeat(20)] {
        project.answer(&format!("It starts here.\n{}", line.repeat(6_000)));
        project.publish("comment", &[]);
        let [comment] = &forge.comments()[..] else { panic!("there is more than one comment") };
        assert!(comment.body.contains("It starts here.") && comment.body.contains("/77"));
    }
}

#[test]
fn a_stopped_run_is_reported_only_on_request_and_with_nothing_that_it_made() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let mut project = Project::new(&forge);
        let stop = |project: &Project| {
            let work = Reply::text("Half a thought.").and_call("finding", finding(11, "Half a finding."));
            let work = work.and_call("write", json!({"path": "half.txt", "content": "half"}));
            let args = ["--findings", "--policy", "edit", "--budget", "9000"];
            project.run([work.usage(8_900, 10, 0)], &args).ended("budget_exceeded", 4);
        };
        stop(&project);
        for form in ["comment", "review", "pull-request"] {
            project.ends(&mut project.publisher(form), 3).says("--stopped");
        }
        assert_eq!(forge.writes(), [""; 0]);
        project.publish("review", &["--stopped"]);
        let [comment] = &forge.comments()[..] else { panic!("{:?}", forge.comments()) };
        assert!(comment.body.contains("Stopped by the budget") && !comment.body.contains("Half"), "{comment:?}");

        project.start_main_pipeline();
        stop(&project);
        project.publish("pull-request", &["--stopped"]);
        assert_eq!(forge.writes().len(), 1);
    }
}

#[test]
fn a_dry_run_shows_the_text_and_writes_nothing() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let project = Project::new(&forge);
        project.review(&[finding(11, "The sum overflows.")]);
        for form in ["comment", "review"] {
            let shown = project.publish(form, &["--dry-run"]).stdout;
            assert!(shown.contains("The sum overflows.") && shown.contains("I read the change."), "{shown}");
        }
        project.fix("src/mended.py", "I mended it.");
        assert!(project.publish("pull-request", &["--dry-run"]).stdout.contains("I mended it."));
        assert_eq!(forge.writes(), [""; 0]);
    }
}
