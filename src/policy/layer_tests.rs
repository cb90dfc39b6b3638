//! What the layers of settings, taken together, let a run do.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::{Policy, Subject};
use crate::config::*;
use crate::evidence::event::Recipient;

const HEADER: &str = "organisation = { id = 'acme', version = 1 }\n";
const PATHS: [&str; 5] = ["a", "src/a.rs", "hr/pay.csv", ".env", ".git/config"];
const LINES: [&str; 6] = ["ls", "git status", "git push", "git status && touch x", "$X", "(("];

fn document(role: Role, text: &str) -> Document {
    let header = if role == Role::Organisation { HEADER } else { "" };
    Document { name: format!("{role:?}.toml"), role, text: format!("{header}{text}\n# end") }
}

fn layered(layers: &[(Role, &str)]) -> Result<Settings, ConfigError> {
    resolve(&layers.iter().map(|(role, text)| document(*role, text)).collect::<Vec<_>>(), &Flags::default())
}

fn recipient(id: &str, host: &str, jurisdiction: Option<&str>) -> Recipient {
    let provider = Provider::new(id, format!("https://{host}/v1").parse().unwrap(), "m");
    Provider { jurisdiction: jurisdiction.map(crate::evidence::event::Jurisdiction::new), ..provider }.recipient()
}

#[test]
fn wiring_is_an_error_outside_the_operators_layer() {
    for role in [Role::Organisation, Role::Project] {
        for text in [
            "default_provider = 'ollama'",
            "output_limit = 500",
            "providers = [{ id = 'ollama' }]",
            "routing.local = 'ollama'",
            "routing.fallback = []",
            "usage.gco2_per_kwh = 0.0",
            "usage.source = 'x'",
        ] {
            assert!(layered(&[(role, text)]).unwrap_err().problem.contains("can only restrict"), "{text}");
        }
    }
}

#[test]
fn new_keys_are_checked_at_their_line() {
    for (role, text, remedy) in [
        (Role::Config, "redaction.patterns = ['a*']", "matches the empty string"),
        (Role::Config, "redaction.patterns = ['(a']", "unclosed group"),
        (Role::Project, "redaction.patterns = ['a']", "a project cannot"),
        (
            Role::Project,
            &format!("permissions.rules = [{}]", "{ tool = 'read', decision = 'ask' },".repeat(1001)),
            "over 1000",
        ),
        (Role::Project, HEADER, "signed policy"),
        (Role::Project, "classification.markers = [' ']", "a marker must be"),
        (Role::Project, "classification.paths = ['../x']", "relative to the workspace"),
        (Role::Project, "recipients.hosts = ['https://example.com/v1']", "a host alone"),
        (Role::Project, "memory.retention_days = 0", "from 1 to"),
        (Role::Config, "routing.local = 'm'\nproviders = [{ id = 'm', preset = 'mistral', model = 'm' }]", "\"local\""),
    ] {
        let error = layered(&[(role, text)]).unwrap_err().to_string();
        assert!(error.contains(".toml:1: ") && error.contains(remedy), "{error}");
    }
}

#[test]
fn a_layer_that_limits_commands_turns_the_sandbox_on() {
    for limit in ["enabled = true", "network = false", "workspace = 'read'", "write = ['/opt']", "read = []"] {
        let layers = [(Role::Config, "sandbox.enabled = false"), (Role::Organisation, &format!("sandbox.{limit}"))];
        let settings = layered(&layers).unwrap();
        assert!(settings.sandbox.enabled && !settings.notices.is_empty(), "{limit}");
    }
}

#[test]
fn hosts_match_whole_names() {
    let settings = layered(&[(Role::Project, "recipients.hosts = ['*.Example.com', '10.0.0.5:8080', '[::1]']")]);
    let policy = Policy::new(&settings.unwrap());
    let admitted = |host: &&str| policy.admits(&recipient("p", host, None)).is_ok();
    assert!(["a.example.com", "a.b.example.com:8443", "10.0.0.5:8080", "[::1]:80"].iter().all(admitted));
    assert!(!["example.com", "badexample.com", "a.example.com.test", "10.0.0.5:80"].iter().any(admitted));
}

#[test]
fn a_policy_that_limits_one_way_to_the_network_limits_all_three() {
    let granted = "[sandbox]\nenabled = false\nnetwork = true\nhosts = ['pypi', 'm.a.test:443']\nservices = ['db:1']";
    for (role, limit, left) in [
        (Role::Organisation, "network = false", ""),
        (Role::Policy, "network = false", ""),
        (Role::Organisation, "hosts = ['*.a.test', 'npm']", "m.a.test:443"),
        (Role::Project, "services = ['db:*']", "db:1"),
        (Role::Policy, "hosts = ['b.test']", "b.test"),
        (Role::Organisation, "hosts = ['pypi.org']\nservices = ['*:*']", "pypi.org:443 db:1"),
    ] {
        let sandbox = layered(&[(Role::Config, granted), (role, &format!("[sandbox]\n{limit}"))]).unwrap().sandbox;
        let reachable = written(&[sandbox.reachable.hosts, sandbox.reachable.services].concat()).join(" ");
        assert_eq!((sandbox.enabled, sandbox.network, reachable.as_str()), (true, false, left), "{limit}");
    }
    let flags = Flags { hosts: vec!["pypi".into()], services: vec!["db:1".into()], ..Flags::default() };
    let settings = resolve(&[document(Role::Policy, "[sandbox]\nnetwork = false")], &flags).unwrap();
    assert!(settings.sandbox.reachable.is_empty() && settings.notices.len() == 2, "{:?}", settings.notices);
}

fn file() -> impl Strategy<Value = String> {
    let keys: [(&str, &[&str]); 22] = [
        ("budget.session_tokens", &["10", "'5m'"]),
        ("budget.max_iterations", &["3", "900"]),
        ("budget.timeout", &["'1m'", "'9h'"]),
        ("budget.max_cost", &["1.0", "9.0"]),
        ("budget.max_gco2e", &["1.0", "9.0"]),
        ("sandbox.enabled", &["true", "false"]),
        ("sandbox.network", &["true", "false"]),
        ("sandbox.hosts", &["[]", "['pypi']", "['*.org', 'a.test:22']"]),
        ("sandbox.services", &["[]", "['db:1']", "['db:1', 'a.test:22']"]),
        ("sandbox.workspace", &["'read'", "'write'"]),
        ("sandbox.read", &["[]", "['/a']", "['/a/b', '/c']"]),
        ("sandbox.write", &["[]", "['/a']", "['/a/b', '/c']"]),
        ("sandbox.env", &["['A']", "['A', 'B']"]),
        ("memory.enabled", &["true", "false"]),
        ("memory.project", &["true", "false"]),
        ("memory.retention_days", &["1", "90"]),
        ("jurisdiction.allow", &["['eu']", "['eu', 'us']"]),
        ("recipients.providers", &["['a']", "['a', 'b']"]),
        ("recipients.hosts", &["['a.example.com']", "['*.example.com']"]),
        ("classification.paths", &["['hr']", "['*.rs']"]),
        ("classification.markers", &["['X']", "['Y']"]),
        ("permissions.default", &["'deny'"]),
    ];
    let line = |(key, values): (&'static str, &'static [&'static str])| {
        select(values).prop_map(move |value| format!("{key} = {value}\n"))
    };
    let lines = keys.map(line).prop_flat_map(|lines| subsequence(lines.to_vec(), 0..8));
    let rule = (
        select(&["bash", "read", "write"][..]),
        select(&["*", "git *", "touch", "src/**", "hr"][..]),
        select(&["allow", "ask", "deny"][..]),
    )
        .prop_map(|(tool, pattern, verdict)| {
            format!("{{ tool = '{tool}', match = '{pattern}', decision = '{verdict}' }}")
        });
    (lines, prop::collection::vec(rule, 0..4))
        .prop_map(|(lines, rules)| format!("{}permissions.rules = [{}]", lines.concat(), rules.join(", ")))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn another_layer_never_allows_more(
        files in [file(), file(), file(), file()],
        roles in [select(&[Role::Organisation, Role::Project][..]), select(&[Role::Organisation, Role::Project][..])],
        budget in prop::option::of(1..9_000_000_u64),
    ) {
        let roles = [Role::Config, Role::Policy, roles[0], roles[1]];
        let documents: Vec<_> = roles.iter().zip(&files).map(|(role, text)| document(*role, text)).collect();
        let [none, one, both] = [2, 3, 4].map(|count| resolve(&documents[..count], &Flags { budget, ..Flags::default() }).unwrap());
        assert_no_wider(&none, &one);
        assert_no_wider(&one, &both);
    }
}

fn assert_no_wider(before: &Settings, after: &Settings) {
    let (old, new) = (before.limits, after.limits);
    assert!(new.session_tokens <= old.session_tokens && new.max_iterations <= old.max_iterations);
    assert!(new.timeout_ms <= old.timeout_ms);
    for (old, new) in [(old.max_cost, new.max_cost), (old.max_gco2e, new.max_gco2e)] {
        assert!(new.unwrap_or(f64::MAX) <= old.unwrap_or(f64::MAX));
    }
    let (old, new) = (&before.sandbox, &after.sandbox);
    assert!(new.enabled >= old.enabled && new.network <= old.network && new.workspace <= old.workspace);
    for (old, new) in [(&old.read, &new.read), (&old.write, &new.write)] {
        assert!(new.iter().all(|path| old.iter().any(|tree| path.starts_with(tree))));
    }
    for (name, port) in [("pypi.org", 443), ("a.test", 22), ("db", 1)] {
        let asked = Destination { host: HostName::parse(name).unwrap(), port };
        let reaches = |sandbox: &SandboxSettings| {
            let mut rules = sandbox.reachable.hosts.iter().chain(&sandbox.reachable.services);
            sandbox.network || !sandbox.enabled || rules.any(|rule| rule.matches(&asked))
        };
        assert!(reaches(new) <= reaches(old), "{asked}");
    }
    assert!(new.env.iter().all(|name| old.env.contains(name)));
    let (old, new) = (before.memory, after.memory);
    assert!(new.enabled <= old.enabled && new.project <= old.project);
    assert!(new.retention_days.unwrap_or(u64::MAX) <= old.retention_days.unwrap_or(u64::MAX));
    let (old, new) = (&before.classification, &after.classification);
    assert!(old.markers.iter().all(|marker| new.markers.contains(marker)));
    assert!(PATHS.iter().all(|path| new.paths.is_match(path) >= old.paths.is_match(path)));

    let (old, new) = (Policy::new(before), Policy::new(after));
    let paths = PATHS.map(Subject::inside);
    let calls = paths.into_iter().flat_map(|path| [("read", path), ("write", path)]);
    for (tool, subject) in calls.chain(LINES.map(|line| ("bash", Subject::Command(line)))) {
        assert!(new.decide(tool, subject).verdict >= old.decide(tool, subject).verdict, "{tool} {subject:?}");
        assert!(new.offers(tool) <= old.offers(tool));
    }
    assert!(PATHS.iter().all(|path| new.searchable(path) <= old.searchable(path)));
    for (id, host) in [("a", "a.example.com"), ("b", "b.example.com"), ("c", "example.org")] {
        for recipient in [None, Some("eu"), Some("us")].map(|declared| recipient(id, host, declared)) {
            assert!(new.admits(&recipient).is_ok() <= old.admits(&recipient).is_ok());
        }
    }
}
