//! Forges that are slow to allow, or that lose an answer.

use super::project::{FILE, Project, finding};
use super::scripted::{Fault, Scripted};
use super::site::{Kind, Site};

/// The ends of the paths that create a comment, an inline comment and a request.
const CREATING: [(Kind, [&str; 3]); 2] = [
    (Kind::GitHub, ["/comments", "/reviews", "/pulls"]),
    (Kind::GitLab, ["/notes", "/discussions", "/merge_requests"]),
];

fn everything_arrives_once(kind: Kind, faults: [Fault; 3]) {
    let forge = Scripted::new(kind);
    let project = Project::new(&forge);
    let (_, paths) = CREATING.into_iter().find(|(its_kind, _)| *its_kind == kind).unwrap();
    paths.into_iter().zip(faults).for_each(|(path, fault)| forge.fail("POST", path, fault));
    project.review(&[finding(11, "One."), finding(12, "Two.")]);
    project.publish("review", &[]);
    assert_eq!((forge.comments().len(), forge.inline().len()), (1, 2));
    project.fix(FILE, "I mended it.");
    project.publish("pull-request", &[]);
    assert_eq!((forge.requests().len(), forge.state().faults.len()), (2, 0));
}

#[test]
fn on_github_a_write_whose_answer_is_lost_is_not_made_again() {
    everything_arrives_once(Kind::GitHub, [Fault::AnswerLost, Fault::GatewayGaveUp, Fault::AnswerLost]);
}

#[test]
fn on_gitlab_a_write_whose_answer_is_lost_is_not_made_again() {
    everything_arrives_once(Kind::GitLab, [Fault::GatewayGaveUp, Fault::AnswerLost, Fault::GatewayGaveUp]);
}

#[test]
fn on_github_a_write_that_was_turned_away_is_made_after_the_wait() {
    everything_arrives_once(Kind::GitHub, [Fault::RateLimit(403), Fault::Status(503), Fault::RateLimit(429)]);
}

#[test]
fn on_gitlab_a_write_that_was_turned_away_is_made_after_the_wait() {
    everything_arrives_once(Kind::GitLab, [Fault::Status(503), Fault::RateLimit(429), Fault::Status(502)]);
}

#[test]
fn a_rate_limit_on_the_identity_is_not_taken_for_the_jobs_token() {
    let forge = Scripted::new(Kind::GitHub);
    forge.state().account = "machine-user".into();
    let project = Project::new(&forge);
    project.answer("Fine.");
    project.publish("comment", &[]);
    forge.fail("GET", "/user", Fault::RateLimit(403));
    project.publish("comment", &[]);
    assert_eq!(forge.comments().len(), 1);
}

#[test]
fn a_failure_to_learn_the_account_leads_to_no_guess_and_no_second_comment() {
    // GraphQL reports its errors with a 200.
    for (account, method, path, status, code) in [
        ("machine-user", "GET", "/user", 403, 1),
        ("our-app[bot]", "POST", "/graphql", 401, 1),
        ("our-app[bot]", "POST", "/graphql", 200, 0),
    ] {
        let forge = Scripted::new(Kind::GitHub);
        forge.state().account = account.into();
        let project = Project::new(&forge);
        project.answer("Fine.");
        project.publish("comment", &[]);
        forge.fail(method, path, Fault::Status(status));
        project.ends(&mut project.publisher("comment"), code);
        assert_eq!(forge.comments().len(), 1, "{account} after {status}");
    }
}

#[test]
fn a_transfer_by_git_is_tried_again_unless_it_was_forbidden() {
    for (method, path, fault, code) in [
        ("GET", "/info/refs", Fault::Status(503), 0),
        ("GET", "/info/refs", Fault::Status(200), 0),
        ("POST", "/git-upload-pack", Fault::AnswerLost, 0),
        ("POST", "/git-receive-pack", Fault::GatewayGaveUp, 0),
        ("POST", "/git-receive-pack", Fault::Status(403), 1),
    ] {
        let forge = Scripted::new(Kind::GitHub);
        let project = Project::new(&forge);
        project.fix(FILE, "I mended it.");
        forge.fail(method, path, fault);
        project.ends(&mut project.publisher("pull-request"), code);
        let made = usize::from(code == 0);
        assert_eq!((forge.requests().len() - 1, project.proposed_branches().len()), (made, made), "{fault:?}");
        assert!(forge.state().faults.is_empty());
    }
}

#[test]
fn a_long_rate_limit_ends_the_job_with_the_time_to_wait() {
    let forge = Scripted::new(Kind::GitHub);
    let project = Project::new(&forge);
    project.answer("Fine.");
    forge.fail("POST", "/comments", Fault::HourUsedUp);
    project.ends(&mut project.publisher("comment"), 1).says("run this job again");
    assert_eq!(forge.writes().len(), 1);
}

#[test]
fn a_forbidden_write_is_tried_once_and_the_job_can_be_run_again() {
    for (kind, [_, _, requests]) in CREATING {
        let forge = Scripted::new(kind);
        let project = Project::new(&forge);
        project.fix(FILE, "I mended it.");
        forge.fail("POST", requests, Fault::Status(403));
        project.ends(&mut project.publisher("pull-request"), 1).says("403").says("The scripted fault");
        project.publish("pull-request", &[]);
        assert_eq!((forge.requests().len(), project.proposed_branches().len()), (2, 1));
    }
}
