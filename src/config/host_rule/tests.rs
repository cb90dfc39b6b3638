use proptest::prelude::*;

use super::*;

fn rules(entries: &str) -> Vec<HostRule> {
    entries.split_whitespace().flat_map(|entry| HostRule::of_hosts(entry).unwrap()).collect()
}

fn destination(text: &str) -> Destination {
    let (host, port) = text.rsplit_once(':').unwrap();
    Destination { host: HostName::parse(host).unwrap(), port: port.parse().unwrap() }
}

#[test]
fn an_entry_matches_what_it_says_and_no_more() {
    for (entry, matched, unmatched) in [
        ("A.Test.", "a.test:443 A.TEST.:80", "a.test:22 b.a.test:443 xa.test:443 a.test.evil.test:443"),
        ("*.a.test", "b.a.test:443 c.b.a.test:80", "a.test:443 xa.test:443 b.a.test:8443"),
        ("a.test:8443", "a.test:8443", "a.test:443"),
        ("127.0.0.1:*", "0x7f.1:1 2130706433:9 [::ffff:127.0.0.1]:80", "127.0.0.2:80 localhost:80"),
        ("[::1]", "[0::1]:443", "[::1]:444"),
        ("bücher.test", "xn--bcher-kva.test:443", "bucher.test:443"),
        ("PyPI", "pypi.org:443 files.pythonhosted.org:443", "upload.pypi.org:443 pypi.org:80"),
    ] {
        let allows = |text| rules(entry).iter().any(|rule| rule.matches(&destination(text)));
        assert!(matched.split(' ').all(allows) && !unmatched.split(' ').any(allows), "{entry}");
    }
}

#[test]
fn what_is_no_entry_is_refused() {
    for entry in ["", "pipy", "https://a.test", "a.test/x", "u@a.test", "a.test:0", "a.test:x", "::1", "a..test"] {
        assert!(HostRule::of_hosts(entry).is_err(), "{entry}");
    }
    for entry in ["*a.test", "a.*.test", "*.1.2.3.4", ".a.test", "a.test, b.test", "10.0.0.0/8"] {
        assert!(HostRule::of_hosts(entry).is_err(), "{entry}");
    }
    assert!(["localhost:*", "[::1]:*"].iter().all(|entry| HostRule::of_granted_hosts(entry).is_err()));
    assert!(["postgres", "postgres:*", "*:5432"].iter().all(|entry| HostRule::of_service(entry).is_err()));
}

#[test]
fn every_preset_holds_plain_names_and_is_what_a_refusal_suggests() {
    for (preset, name) in PRESETS.iter().flat_map(|(preset, names)| names.iter().map(move |name| (preset, name))) {
        assert_eq!(HostName::parse(name), Some(HostName::Domain(name.clone())));
        assert_eq!(destination(&format!("{name}:443")).as_entry(), *preset);
    }
}

#[test]
fn narrowing_makes_nothing_explicit() {
    let explicit = |granted, limit| rules(granted).narrow(&rules(limit))[0].is_explicit;
    assert!(explicit("m.a.test:443", "*.a.test") && explicit("10.0.0.1", "*:*"));
    assert!(!explicit("*.a.test", "m.a.test:443") && !explicit("*", "10.0.0.1") && !explicit("pypi", "pypi.org:443"));
}

proptest! {
    #![proptest_config(crate::seeded::config())]
    #[test]
    fn narrowing_leaves_exactly_what_both_allow(
        one in r"((\*|(\*\.)?([ab]\.){1,2}test|10\.0\.0\.[12])(|:\*|:443|:22) ){0,4}",
        other in r"((\*|(\*\.)?([ab]\.){1,2}test|10\.0\.0\.[12])(|:\*|:443|:22) ){0,4}",
        asked in r"(([ab]\.){1,3}test|10\.0\.0\.[12]):(80|443|22)",
    ) {
        let (one, other, asked) = (rules(&one), rules(&other), destination(&asked));
        let allows = |rules: &[HostRule]| rules.iter().any(|rule| rule.matches(&asked));
        prop_assert_eq!(allows(&one.narrow(&other)), allows(&one) && allows(&other));
        prop_assert_eq!(one.narrow(&one), one.clone());
        prop_assert_eq!(rules(&written(&one).join(" ")), one);
    }
}
