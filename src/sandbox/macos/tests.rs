//! What the profile says. Whether the kernel agrees is for the integration tests to show.

use std::ffi::OsString;
use std::path::Path;

use super::profile::{Effect, MOVE, READ, WRITE, arguments, rules};
use crate::sandbox::access_plan::{AccessPlan, Visibility};

const TEMP: &str = "/private/tmp";

fn plan(entries: &[(&str, Visibility)]) -> AccessPlan {
    let mut plan = AccessPlan::default();
    entries.iter().for_each(|(path, visibility)| plan.set(path, visibility.clone()));
    plan
}

fn verdict(plan: &AccessPlan, operations: &str, path: &str) -> Option<bool> {
    let mut rules = rules(plan, Path::new(TEMP)).into_iter().filter(|rule| rule.operations == operations);
    let path = Path::new(path);
    rules
        .rfind(|rule| path == rule.path || (rule.tree && path.starts_with(&rule.path)))
        .map(|rule| rule.effect == Effect::Allow)
}

fn text(arguments: &[OsString]) -> &str {
    arguments[arguments.len() - 2].to_str().unwrap()
}

#[test]
fn every_mix_of_grants_reads_and_writes_what_the_plan_says() {
    let folders = ["/job", "/job/workspace", "/job/workspace/build", "/job/workspace/build/keys"];
    let shows = [None, Some(Visibility::Read), Some(Visibility::Write), Some(Visibility::Hidden)];
    for mix in 0..256 {
        let chosen =
            folders.iter().enumerate().filter_map(|(at, path)| Some((*path, shows[mix >> (2 * at) & 3].clone()?)));
        let plan = plan(&chosen.collect::<Vec<_>>());
        for file in folders.iter().chain(&["/elsewhere"]).map(|folder| format!("{folder}/file")) {
            let allowed = [READ, WRITE].map(|operations| verdict(&plan, operations, &file) == Some(true));
            assert_eq!(allowed, [plan.shows(file.as_ref()), plan.writes(file.as_ref())], "{file} in mix {mix}");
        }
    }
}

#[test]
fn folders_that_lead_to_a_hidden_or_protected_path_stay_where_they_are() {
    let plan =
        plan(&[("/w", Visibility::Write), ("/w/a/b/key", Visibility::Hidden), ("/w/ci/policy", Visibility::Read)]);
    for (name, expected) in
        [("a", Some(false)), ("a/b", Some(false)), ("ci", Some(false)), ("a/b/other", None), ("c", None)]
    {
        assert_eq!(verdict(&plan, MOVE, &format!("/w/{name}")), expected, "{name}");
    }
}

#[test]
fn a_path_is_a_parameter_and_never_part_of_the_profile() {
    let network = false;
    let hiding = |path: &str| {
        arguments(
            &plan(&[("/job", Visibility::Read), (path, Visibility::Hidden)]),
            Path::new(TEMP),
            network,
            None,
            "mark",
        )
    };
    let odd = "/job/x\")) (allow default) ;\n\\=é";
    let given = hiding(odd);
    assert_eq!(text(&given), text(&hiding("/job/plain")));
    assert!(!text(&given).contains("/job"));

    let definitions = given.chunks(2).filter(|pair| pair[0] == "-D");
    let (names, values): (Vec<_>, Vec<_>) =
        definitions.map(|pair| pair[1].to_str().unwrap().split_once('=').unwrap()).unzip();
    let used = text(&given).split("(param \"").skip(1).map(|rest| rest.split_once('"').unwrap().0);
    assert_eq!(used.collect::<Vec<_>>(), names);
    assert!(values.contains(&odd));
}

#[test]
fn the_profile_is_balanced_denies_by_default_and_names_addresses_only_when_granted() {
    for network in [false, true] {
        let given = arguments(&plan(&[("/job", Visibility::Write)]), Path::new(TEMP), network, None, "mark");
        let code: String = text(&given).lines().filter(|line| !line.starts_with(';')).collect();
        assert!(code.starts_with("(version 1)(deny default)"));
        assert_eq!(code.matches('(').count(), code.matches(')').count());
        assert_eq!(code.contains(" ip "), network);
    }
}
