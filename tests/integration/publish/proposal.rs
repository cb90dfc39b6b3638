//! A patch as a draft request.

use super::project::{BUNDLE, FILE, Project};
use super::scripted::{SCRIPTED, Scripted};
use super::site::{Kind, Site};

#[test]
fn a_fix_of_a_request_goes_into_its_branch_and_stays_closed_once_a_person_closes_it() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let project = Project::new(&forge);
        project.fix(FILE, "I mended it.");
        project.publish("pull-request", &["--title", &"é".repeat(100)]);
        let [_, fix] = &forge.requests()[..] else { panic!("{:?}", forge.requests()) };
        assert!(fix.draft && fix.base == "feature" && fix.body.contains("/77"), "{fix:?}");
        forge.state().requests[1].closed = true;
        project.publish("pull-request", &["--title", &"é".repeat(100)]);
        assert_eq!(forge.requests().len(), 2);
        assert_eq!(project.job.files_holding(&forge.token()), [""; 0].map(std::path::PathBuf::from));
    }
}

#[test]
fn a_run_without_changes_opens_nothing() {
    let forge = Scripted::new(Kind::GitHub);
    let mut project = Project::new(&forge);
    project.start_main_pipeline();
    project.answer("Nothing needs a change.");
    project.publish("pull-request", &[]);
    assert_eq!(forge.writes(), [""; 0]);
}

#[test]
fn a_changed_patch_a_pipeline_file_a_fork_and_a_moved_branch_are_refused() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let mut project = Project::new(&forge);
        project.fix(FILE, "I mended it.");
        forge.state().from_fork = true;
        project.ends(&mut project.publisher("pull-request"), 3).says("fork");

        project.start_main_pipeline();
        project.fix("CODEOWNERS", "I own it now.");
        project.ends(&mut project.publisher("pull-request"), 3).says("CODEOWNERS");

        project.fix(FILE, "I mended it.");
        project.job.sh("git commit -q --allow-empty -m later; git push -q origin main");
        project.ends(&mut project.publisher("pull-request"), 3).says("main");

        let patch = format!("{BUNDLE}/changes.patch");
        project.job.write(&patch, project.job.read(&patch).replace("mended", "broken"));
        project.ends(&mut project.publisher("pull-request"), 6);
        assert_eq!(forge.writes(), [""; 0]);
    }
}
