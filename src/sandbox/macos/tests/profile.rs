//! What the profile says. Whether the kernel agrees is for `seatbelt` to show.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::sandbox::Confinement;
use crate::sandbox::environment::Environment;
use crate::sandbox::fixture::Scratch;
use crate::sandbox::grants::Grants;
use crate::sandbox::macos::profile::{MOVE, READ, WRITE, arguments, rules};

fn grants(scratch: &Scratch, confinement: &Confinement) -> Grants {
    let temp = scratch.path("tmp/private");
    Grants::new(confinement, &Environment::allowed(confinement, &temp), &temp).unwrap()
}

fn verdict(grants: &Grants, operations: &str, path: &Path) -> Option<bool> {
    let protected = [grants.workspace.join(".git/hooks")];
    let mut rules = rules(grants, &protected, false).into_iter().filter(|rule| rule.operations == operations);
    rules.rfind(|rule| path == rule.path || (rule.tree && path.starts_with(rule.path))).map(|rule| rule.allow)
}

fn text(arguments: &[OsString]) -> &str {
    arguments[arguments.len() - 2].to_str().unwrap()
}

#[test]
fn every_mix_of_grants_writes_what_linux_writes_and_hides_what_is_hidden() {
    let files = ["workspace/build/file", "workspace/build/keys/key", "home/keys/key", "tmp/private/file"];
    let scratch = Scratch::with(&files);
    let extras = ["", "home", "workspace", "workspace/build", "home/keys"];
    let secrets = ["home/keys", "workspace/build/keys"];
    for mix in 0..256 {
        let chosen = |names: &[&str], first: usize| {
            let names = names.iter().enumerate().filter(|(bit, _)| mix >> (first + bit) & 1 == 1);
            names.map(|(_, name)| scratch.path(name)).collect()
        };
        let confinement = Confinement {
            workspace_writable: mix & 1 == 1,
            extra_write: chosen(&extras, 1),
            hidden: chosen(&secrets, 6),
            ..scratch.confinement()
        };
        let grants = grants(&scratch, &confinement);
        for name in files.iter().chain(&["workspace/file", "home/file", "tmp/file"]) {
            let path = scratch.path(name);
            let under = |roots: &[PathBuf]| roots.iter().any(|root| path.starts_with(root));
            let granted = name.starts_with("workspace") || path.starts_with(&grants.temp) || under(&grants.write);
            let [read, write] = [READ, WRITE].map(|operations| verdict(&grants, operations, &path) == Some(true));
            assert_eq!(read, granted && !under(&confinement.hidden), "read {name} in mix {mix}");
            assert_eq!(write, grants.may_change(&path), "write {name} in mix {mix}");
        }
    }
}

#[test]
fn folders_that_lead_to_a_hidden_path_stay_where_they_are() {
    let scratch = Scratch::new();
    let confinement = Confinement { workspace_writable: true, hidden: vec!["a/b/key".into()], ..scratch.confinement() };
    let grants = grants(&scratch, &confinement);
    for (name, expected) in [("a", Some(false)), ("a/b", Some(false)), ("a/b/other", None), ("c", None)] {
        assert_eq!(verdict(&grants, MOVE, &scratch.path("workspace").join(name)), expected, "{name}");
    }
}

#[test]
fn a_protected_path_is_readable_and_unwritable_whatever_is_granted() {
    let scratch = Scratch::with(&["workspace/.git/index"]);
    let confinement =
        Confinement { workspace_writable: true, extra_write: vec![".git".into()], ..scratch.confinement() };
    let grants = grants(&scratch, &confinement);
    let allows = |operations, name| verdict(&grants, operations, &grants.workspace.join(name)).unwrap();
    assert!(allows(READ, ".git/hooks/pre-commit") && allows(WRITE, ".git/index"));
    assert!(!allows(WRITE, ".git/hooks/pre-commit") && !allows(MOVE, ".git"));
}

#[test]
fn a_path_is_a_parameter_and_never_part_of_the_profile() {
    let scratch = Scratch::new();
    let hiding = |name: &str| {
        let confinement = Confinement { hidden: vec![name.into()], ..scratch.confinement() };
        arguments(&grants(&scratch, &confinement), &[], false, "mark")
    };
    let odd = "x\")) (allow default) ;\n\\=é";
    let given = hiding(odd);
    assert_eq!(text(&given), text(&hiding("plain")));
    assert!(!text(&given).contains(scratch.root.to_str().unwrap()));

    let definitions = given.chunks(2).filter(|pair| pair[0] == "-D");
    let (names, values): (Vec<_>, Vec<_>) =
        definitions.map(|pair| pair[1].to_str().unwrap().split_once('=').unwrap()).unzip();
    let used = text(&given).split("(param \"").skip(1).map(|rest| rest.split_once('"').unwrap().0);
    assert_eq!(used.collect::<Vec<_>>(), names);
    assert!(values.contains(&scratch.path("workspace").join(odd).to_str().unwrap()));
}

#[test]
fn the_profile_is_balanced_denies_by_default_and_names_the_network_only_when_granted() {
    let scratch = Scratch::new();
    for network in [false, true] {
        let given = arguments(&grants(&scratch, &scratch.confinement()), &[], network, "mark");
        let code: String = text(&given).lines().filter(|line| !line.starts_with(';')).collect();
        assert!(code.starts_with("(version 1)(deny default)"));
        assert_eq!(code.matches('(').count(), code.matches(')').count());
        assert_eq!(code.contains("network"), network);
    }
}
