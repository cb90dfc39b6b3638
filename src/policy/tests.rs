use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::{Document, Flags, Role, built_in, resolve};
use Verdict::{Allow, Ask, Deny};

fn rule(decision: &str, tool: &str, pattern: &str) -> String {
    let pattern = if pattern.is_empty() { String::new() } else { format!("match = '{pattern}'\n") };
    format!("[[permissions.rules]]\ntool = '{tool}'\ndecision = '{decision}'\n{pattern}")
}

/// Each source is a built-in policy's name or a file's text.
fn policy(sources: &[&str]) -> Policy {
    let file = |text: &str| Document { name: "p.toml".into(), role: Role::Policy, text: text.into() };
    let documents: Vec<_> = sources.iter().map(|source| built_in(source).unwrap_or_else(|| file(source))).collect();
    Policy::new(&resolve(&documents, &Flags::default()).unwrap())
}

fn link<'a>(named: &'a str, resolved: &'a str) -> Subject<'a> {
    Subject::Path { named, resolved, outside: false, shared: false, hidden: false }
}

#[track_caller]
fn assert_paths(policy: &Policy, tool: &str, verdict: Verdict, paths: &[&str]) {
    let wrong: Vec<_> = paths.iter().filter(|path| policy.decide(tool, link(path, path)).verdict != verdict).collect();
    assert!(wrong.is_empty(), "not {verdict:?}: {wrong:?}");
}

#[track_caller]
fn assert_commands(policy: &Policy, verdict: Verdict, lines: &[&str]) {
    let wrong: Vec<_> =
        lines.iter().filter(|line| policy.decide("bash", Subject::Command(line)).verdict != verdict).collect();
    assert!(wrong.is_empty(), "not {verdict:?}: {wrong:#?}");
}

#[test]
fn by_default_only_what_changes_nothing_is_allowed() {
    assert_paths(&policy(&[]), "read", Allow, &["a", ".git/config"]);
    assert_paths(&policy(&[]), "write", Ask, &["a"]);
    assert_commands(&policy(&[]), Allow, &["anything ((("]);
    for grant in [
        "enabled = false",
        "network = true",
        "hosts = ['npm']",
        "services = ['db:1']",
        "workspace = 'write'",
        "write = ['/opt']",
    ] {
        assert_commands(&policy(&[&format!("[sandbox]\n{grant}")]), Ask, &["ls"]);
    }
}

#[test]
fn read_only_beats_edit_in_either_order() {
    for policy in [policy(&["edit", "read-only"]), policy(&["read-only", "edit"])] {
        assert_paths(&policy, "edit", Deny, &["a"]);
        assert!(!policy.offers("write") && policy.offers("bash"));
    }
}

#[test]
fn some_paths_ask_whatever_is_allowed() {
    let policy = policy(&["edit", &rule("allow", "read", "")]);
    assert_paths(
        &policy,
        "read",
        Ask,
        &[".env", "a/.ENV.local", "prod.env", "tls/server.key", "id_rsa", ".ssh/config"],
    );
    assert_paths(
        &policy,
        "read",
        Allow,
        &[".env.example", "example.env", "id_rsa.pub", "src/env.rs", "src/key", "env"],
    );
    assert_paths(&policy, "write", Ask, &[".git/hooks/x", ".GIT/config", "sub/.git", ".Claude/a", ".counterfoil/a"]);
    assert_paths(&policy, "write", Allow, &[".gitignore", ".github/a"]);
    assert_eq!(policy.decide("read", link("notes", ".env")).verdict, Ask);
    let far = |hidden| {
        policy
            .decide("read", Subject::Path { named: "a", resolved: "/a", outside: true, shared: false, hidden })
            .verdict
    };
    assert_eq!((far(false), far(true)), (Ask, Deny));
}

#[test]
fn a_grant_needs_link_and_target_and_a_restriction_either() {
    let policy = policy(&[&rule("allow", "write", "src/**"), &rule("deny", "write", "src/gen")]);
    let verdict = |named, resolved| policy.decide("write", link(named, resolved)).verdict;
    assert_eq!([verdict("src/a", "src/b"), verdict("src/a", "b"), verdict("a", "src/b")], [Allow, Ask, Ask]);
    assert_eq!([verdict("src/a", "src/gen/b"), verdict("SRC/Gen/a", "src/b")], [Deny, Deny]);
}

#[test]
fn searches_skip_what_may_not_be_read() {
    let policy = policy(&[&rule("deny", "read", "*.csv"), &rule("ask", "read", "/hr/"), &rule("deny", "grep", "x/*")]);
    assert!(policy.searchable("src/a.rs"));
    assert!(!["a/b.csv", "hr/a/b", ".env", "x/y/z"].iter().any(|path| policy.searchable(path)));
}

#[test]
fn a_closed_layer_passes_only_its_own_rules() {
    let rules = [rule("allow", "read", "src/"), rule("allow", "bash", "ls *"), rule("ask", "bash", "make *")].concat();
    let policy = policy(&["[permissions]\ndefault = 'deny'", &rules]);
    assert_paths(&policy, "read", Allow, &["src/a"]);
    assert_paths(&policy, "read", Deny, &["a", ".env"]);
    assert_commands(&policy, Ask, &["ls; make"]);
    assert_commands(&policy, Deny, &["ls && touch x", "make; pwd", "ls (", ""]);
    assert!(policy.offers("read") && !policy.offers("grep"));
}

#[test]
fn a_decision_names_its_rule_and_not_the_subject() {
    let policy = policy(&[&format!("\n{}reason = 'no uploads'", rule("deny", "bash", "curl *"))]);
    assert_eq!(
        policy.decide("bash", Subject::Command("curl private")).rule,
        "deny bash \"curl *\" (p.toml:2): no uploads"
    );
}

#[test]
fn a_pattern_allows_only_lines_made_of_matching_commands() {
    let rules = rule("allow", "bash", "git status") + &rule("allow", "bash", "cargo test *");
    let policy = policy(&["[sandbox]\nworkspace = 'write'", &rules]);
    assert_commands(
        &policy,
        Allow,
        &[
            "git  status",
            "cargo test",
            "cargo test -p a 'b; c' 2>&1",
            "git status && (cargo test $X | cargo test) # ok",
            "git status >/dev/null",
            "cargo test \\\n  --all",
            "cargo test \"$(git status)\"",
            "cargo test\ngit status\n",
        ],
    );
    assert_commands(
        &policy,
        Ask,
        &[
            "git status && touch x",
            "git status; touch x",
            "git status\ntouch x",
            "git status & touch x",
            "git status -s",
            "git status > x",
            "git status >/dev/null -s",
            "cargo test $(touch x)",
            "cargo test `touch x`",
            "cargo testx",
            "cargo test <(touch x)",
            "PATH=. git status",
            "PATH=.; git status",
            "./git status",
            "'git status'",
            "env git status",
            "git() { cargo test; }; git status",
            "cargo test \\ #; touch x",
            "cargo test 'a",
            "git $X",
            "cargo test ${X:=1}",
            "((PATH=1)); git status",
            "cargo test a\n\\touch x",
        ],
    );
}

#[test]
fn a_restriction_sees_through_wrappers_and_quotes() {
    let policy = policy(&["edit", &rule("deny", "bash", "touch"), &rule("deny", "bash", "git push *")]);
    assert_commands(
        &policy,
        Deny,
        &[
            "touch x",
            "env touch x",
            "env -i A=1 touch x",
            "env -u A touch x",
            "sudo -u root touch x",
            "A=1 touch x",
            "timeout -s KILL 5s nice -n 1 touch x",
            "echo x | xargs -n1 touch",
            "command touch x",
            "exec touch x",
            "bash -c 'touch x'",
            "sh -ec \"A=1 touch x\"",
            "bash -o pipefail -c 'ls | touch x'",
            "/usr/bin/touch x",
            "t\"ou\"ch x",
            "\\touch x",
            "eval 'touch x'",
            "echo \"$(touch x)\"",
            "for f in a; do touch $f; done",
            "find . -exec touch {} +",
            "time touch x",
            "git push",
            "git -C . push origin",
            "A=$(touch x)",
        ],
    );
    assert_commands(
        &policy,
        Ask,
        &[
            "$T x",
            "tou\\\nch x",
            "$'touch' x",
            "{touch,x}",
            "/usr/bin/t?uch x",
            "echo touch x | sh",
            "sh -c \"$X\"",
            "env -S 'nice touch x'",
            "git $X",
            "echo push | xargs git",
            "git >/dev/null push",
            "cat <<E\n`touch x`\nE",
            "ls (",
            "git -C $D $X",
            "cat <<E\n<<E\n$a`touch x`",
            "cat <<E\n E\necho '\nE\ntouch x #'",
            "echo touch x | xargs -I@ sh -c @",
            "echo touch | xargs -I% env % x",
        ],
    );
    assert_commands(
        &policy,
        Allow,
        &[
            "echo touch",
            "timeout 5 grep touch a",
            "command -v touch",
            "touchy",
            "ls | xargs -I {} wc {}",
            "git log $X",
            "git commit -m push",
            "cat > a <<'E'\ntouch `x`\nE",
            "export A=1; [ -f a ] && bash run.sh",
            "for f in *.rs; do wc -l \"$f\"; done",
            "find . -name '*.rs' | xargs wc -l",
            "echo $((1 + 2)) \"${A:-b}\"",
            "python3 -c \"\nprint(1)\n\"",
        ],
    );
}

#[test]
fn a_restriction_ignores_the_case_of_all_but_options() {
    let policy = policy(&["edit", &rule("deny", "bash", "Git Push"), &rule("deny", "bash", "git branch *-D*")]);
    assert_commands(&policy, Deny, &["git push", "GIT push origin", "git branch -D old"]);
    assert_commands(&policy, Ask, &["git $X"]);
    assert_commands(&policy, Allow, &["git branch -d old", "git pull"]);
}

#[test]
fn lines_past_the_limits_ask() {
    let policy = policy(&["edit", &rule("deny", "bash", "touch")]);
    let nested = format!("{}ls{}", "echo $(".repeat(3000), ")".repeat(3000));
    assert_commands(&policy, Ask, &[&nested, &"ls ".repeat(30_000), &"env -a ".repeat(2000), &"eval ".repeat(2000)]);
    // Each of these would take the grammar minutes.
    let slow = [format!("[[ a && {}", "-& ".repeat(20_000)), "${a#b".repeat(12_000), "a;)".repeat(20_000)];
    assert_commands(&policy, Ask, &slow.each_ref().map(String::as_str));
    assert_commands(&policy, Deny, &[&format!("cat <<'E'\n{}E\ntouch a", "let a = &b;\n".repeat(2000))]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_restriction_never_loosens_and_order_never_matters(
        rules in prop::collection::vec(("allow|ask|deny", "(a|b|\\*)( (a|b|\\*))?|"), 0..5),
        extra in ("ask|deny", "(a|b|\\*)( (a|b|\\*))?|"),
        line in "(env )?[ab]( [ab]| \\$X)?(( && | \\| )[ab]( [ab])?)?",
    ) {
        let verdict = |rules: &[(String, String)]| {
            let text: String = rules.iter().map(|(decision, pattern)| rule(decision, "bash", pattern)).collect();
            policy(&[&format!("[sandbox]\nnetwork = true\n{text}")]).decide("bash", Subject::Command(&line)).verdict
        };
        let mut rules = rules;
        let before = verdict(&rules);
        rules.reverse();
        prop_assert_eq!(verdict(&rules), before);
        rules.push(extra);
        prop_assert!(verdict(&rules) >= before);
    }
}

/// Real bash is the judge: no line that the policy allows may run the function `mark`.
#[test]
fn bash_agrees_with_the_parser() {
    const PIECES: &[&str] = &[
        " ", " ", " ", "\n", ";", "&&", "|", "(", ")", "$(", "`", "'", "\"", "\\", "\\\n", "#", "{ ", "; }", "$",
        "${A:-", "}", "mark", " mark ", ";mark", "\nmark", "$(mark)", "`mark`", "ma", "rk", "echo ", "a", "A=",
        "eval ", "! ", "<<E\n", "\nE\n", "<<<", " 2>&1", "<(", "[[ ", " ]]", "time ",
    ];
    let denying = policy(&["edit", &rule("deny", "bash", "mark")]);
    let granting = policy(&["[sandbox]\nnetwork = true", &rule("allow", "bash", "echo *")]);
    let folder = tempfile::tempdir().unwrap();
    let bash_runs = std::cell::Cell::new(0);
    let config = ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let lines = ("(echo )?", prop::collection::vec(prop::sample::select(PIECES), 1..8));
    let result = proptest::test_runner::TestRunner::new(config).run(&lines, |(start, pieces)| {
        let line = start + &pieces.concat();
        let allows = |policy: &Policy| policy.decide("bash", Subject::Command(&line)).verdict == Allow;
        if line.contains("rk") && (allows(&denying) || allows(&granting)) {
            let script = format!("mark() {{ echo MARKED >&9; }}; exec 9>&1\n{line}");
            let output =
                std::process::Command::new("bash").args(["-c", &script]).current_dir(&folder).output().unwrap();
            bash_runs.set(bash_runs.get() + 1);
            prop_assert!(!String::from_utf8_lossy(&output.stdout).contains("MARKED"), "{line:?}");
        }
        Ok(())
    });
    result.unwrap();
    assert!(bash_runs.get() > 50, "only {} lines were allowed", bash_runs.get());
}
