//! What is not published, and how the publisher says so.

use super::project::{BUNDLE, Project, finding};
use super::scripted::{SCRIPTED, Scripted};
use super::site::{Kind, Site};
use crate::support::Reply;

#[test]
fn evidence_that_does_not_hold_reaches_no_forge() {
    let forge = Scripted::new(Kind::GitHub);
    let project = Project::new(&forge);
    project.review(&[finding(11, "The sum overflows.")]);
    assert_eq!(project.job.cli(&["key", "generate", "--out", "../other"]).code, 0);
    project.ends(project.publisher("review").args(["--key", "../other/counterfoil.pub"]), 6);
    project.ends(project.publisher("review").env_remove("COUNTERFOIL_PUBLIC_KEY"), 1).says("COUNTERFOIL_PUBLIC_KEY");
    project.ends(project.publisher("review").env("COUNTERFOIL_PUBLIC_KEY", ""), 1).says("COUNTERFOIL_PUBLIC_KEY");
    for name in ["answer.md", "findings.json"] {
        let path = format!("{BUNDLE}/{name}");
        let genuine = project.job.read(&path);
        project.job.write(&path, genuine.replace("The sum", "No sum").replace("I read", "I approve"));
        project.ends(&mut project.publisher("review"), 6).says(name);
        std::fs::remove_file(project.job.path(&path)).unwrap();
        project.ends(&mut project.publisher("review"), 3).says(name);
        project.job.write(&path, genuine);
    }
    assert_eq!(forge.calls().len(), 0);
}

#[test]
fn a_run_that_was_replayed_or_belongs_elsewhere_is_refused() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let mut project = Project::new(&forge);
        let refused = |project: &Project, cause| {
            project.ends(project.publisher("comment").arg("--stopped"), 3).says(cause);
        };
        project.run([Reply::done()], &["--record", "../replies.jsonl"]).ended("completed", 0);
        project.run_command(project.job.configured(&["--replay", "../replies.jsonl"])).ended("completed", 0);
        refused(&project, "recording");

        project.set([("GITHUB_REPOSITORY", "acme/other")], [("CI_PROJECT_PATH", "acme/other")]);
        project.answer("For another repository.");
        project.start_request_pipeline();
        refused(&project, "acme/other");

        project.set([("GITHUB_SERVER_URL", "https://other.invalid")], [("CI_SERVER_URL", "https://other.invalid")]);
        project.answer("For the same name on another forge.");
        project.start_request_pipeline();
        refused(&project, "other.invalid");

        project.variables.clear();
        project.answer("From no pipeline.");
        project.start_request_pipeline();
        refused(&project, "no CI job");

        project.answer("For the commit before.");
        let earlier = project.variables.clone();
        project.push("echo more >more.txt");
        refused(&project, "commit");
        project.variables = earlier;
        refused(&project, "moved");
        assert_eq!(forge.writes(), [""; 0]);
    }
}

#[test]
fn a_missing_or_wrong_token_or_request_is_an_error_that_names_the_remedy() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let mut project = Project::new(&forge);
        project.answer("Fine.");
        for token in ["", "wrong", "two\nlines"] {
            project
                .ends(project.publisher("comment").env("COUNTERFOIL_FORGE_TOKEN", token), 1)
                .says("COUNTERFOIL_FORGE_TOKEN");
        }
        project.ends(project.publisher("comment").args(["--number", "9"]), 1).says("404");
        project.start_main_pipeline();
        project.answer("Fine.");
        project.ends(&mut project.publisher("comment"), 1).says("--number");
        project.ends(project.publisher("comment").args(["--number", "1"]), 3);
        assert_eq!(forge.writes(), [""; 0]);

        // A pipeline that a person starts on the request's branch has no request of its own.
        project.job.sh("git checkout -q feature");
        let head = project.head();
        project.set([("GITHUB_SHA", &head)], [("CI_COMMIT_SHA", &head)]);
        project.answer("Fine.");
        project.ends(
            project.publisher("comment").args(["--number", "1"]).env("COUNTERFOIL_FORGE_TOKEN", forge.token() + "\n"),
            0,
        );
        assert_eq!(forge.comments().len(), 1);
    }
}

#[test]
fn a_file_of_signers_keeps_a_key_to_its_repositories() {
    let forge = Scripted::new(Kind::GitHub);
    let project = Project::new(&forge);
    project.answer("All is well.");
    let run = project.job.report(BUNDLE)["run"].take();
    let publish = |repository: &serde_json::Value, code| {
        let key = &run["signer"]["public_key"];
        let text = format!("[[signers]]\nname = 'ci'\nkey = {key}\nrepositories = [{repository}]\nsince = 2020-01-01");
        project.job.write("../signers.toml", text);
        project.ends(project.publisher("comment").args(["--signers", "../signers.toml"]), code)
    };
    publish(&"elsewhere/*".into(), 6).says("may not sign for");
    assert_eq!(forge.calls().len(), 0);
    publish(&run["identity"]["repository"], 0);
    assert!(!forge.calls().is_empty());
}
