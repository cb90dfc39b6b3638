//! Takes the credentials out of a registry's address, or a list of addresses. No I/O.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Stands for a token in a path. The address then fails at the mirror, where without it a tool would ask the public registry.
const WITHHELD: &str = "withheld";
/// A shorter value, such as `ci`, may well be a part of an honest address.
const SHORTEST_SECRET: usize = 8;

pub fn compiled(expression: &str) -> Regex {
    Regex::new(expression).expect("the expression is valid")
}

/// Matches up to the host. uv lets a name come first.
static START: LazyLock<Regex> = LazyLock::new(|| compiled(r#"(?-u)(^|[\s,|])["']?([\w.-]+=)?[A-Za-z][\w+.-]*://"#));
/// Matches what may follow an address in a list.
static END: LazyLock<Regex> = LazyLock::new(|| compiled(r#"(?-u)([,|](direct|off)|[\s,|"'])*$"#));
static HOST: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?-u)^([\w.-]*|\[[0-9A-Fa-f:.]+\])(:\d+)?$"));
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| compiled(r"\$\{(?:env\.)?([A-Za-z0-9_]+)(?:\?|:?-([^}]*))?\}"));

/// The job's variables, which a settings file may refer to.
#[derive(Default)]
pub struct JobValues {
    plain: BTreeMap<String, String>,
    secret: BTreeMap<String, String>,
}

impl JobValues {
    pub fn new<'a>(variables: impl Iterator<Item = (&'a str, &'a str)>, is_secret: impl Fn(&str) -> bool) -> Self {
        let owned = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let (secret, plain) = owned.partition(|(name, _)| is_secret(name));
        Self { plain, secret }
    }

    /// Fills in each `${NAME}`, since commands lack most variables.
    pub fn expanded(&self, value: &str) -> String {
        let fill = |found: &Captures| match self.plain.get(&found[1]) {
            Some(value) => value.clone(),
            None if self.secret.contains_key(&found[1]) => WITHHELD.to_owned(),
            None => found.get(2).map_or(&found[0], |fallback| fallback.as_str()).to_owned(),
        };
        REFERENCE.replace_all(value, fill).into_owned()
    }

    pub fn cleaned(&self, value: &str) -> String {
        let secrets = self.secret.values().filter(|secret| secret.len() >= SHORTEST_SECRET);
        // A test database's password is often the project's name, which the mirror's name may hold too.
        let hide = |text: String, secret: &String| text.replace(&format!("/{secret}/"), &format!("/{WITHHELD}/"));
        let mut cleaned = secrets.fold(without_credentials(value) + "/", hide);
        cleaned.pop();
        cleaned
    }
}

pub fn without_credentials(list: &str) -> String {
    let (mut cleaned, mut start, mut from) = (String::new(), "", 0);
    for next in START.find_iter(list).map(Some).chain([None]) {
        let piece = &list[from..next.map_or(list.len(), |next| next.start())];
        let (address, end) = piece.split_at(END.find(piece).map_or(piece.len(), |end| end.start()));
        let is_account = start.ends_with("ssh://") && address.starts_with("git@");
        let address = if is_account { address } else { after_login(address) };
        cleaned += start;
        if start.is_empty() {
            // Go's patterns hold `?`, and the public key of its checksum database looks like a token.
            cleaned += address.split_once('?').filter(|(_, query)| query.contains('=')).map_or(address, |(it, _)| it);
        } else {
            let parts = address.split(['?', '#']).next().unwrap_or_default().split('/').enumerate();
            let parts = parts.map(|(at, part)| if at > 0 && looks_like_a_token(part) { WITHHELD } else { part });
            cleaned += &parts.collect::<Vec<_>>().join("/");
        }
        cleaned += end;
        (start, from) = next.map_or(("", 0), |next| (next.as_str(), next.end()));
    }
    cleaned
}

/// A password may hold a bare `/`, and an honest path may hold an `@`, as in `/@scope` or Azure's `/feed@Local`.
fn after_login(address: &str) -> &str {
    let authority = |text: &'_ str| text.split('/').next().unwrap_or_default().to_owned();
    let mut rest = address;
    for (at, _) in address.match_indices('@') {
        let (before, after) = (&address[address.len() - rest.len()..at], &address[at + 1..]);
        let is_in_path = before.contains('/') && HOST.is_match(&authority(before));
        let is_in_query = before.split_once('?').is_some_and(|(_, query)| query.contains('='));
        let follows_host = is_in_query || authority(before).contains('.');
        if !is_in_path || (!follows_host && authority(after).contains(['.', ':'])) {
            rest = after;
        }
    }
    rest
}

/// Names of feeds and projects are words or UUIDs. A token is a long run that mixes digits and letters.
fn looks_like_a_token(part: &str) -> bool {
    part.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let is_digit = |at: usize| run.as_bytes()[at].is_ascii_digit();
        run.len() >= 16 && (1..run.len()).filter(|at| is_digit(*at) != is_digit(at - 1)).count() >= 3
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn honest_settings_stay() {
        for value in [
            "https://pkgs.example.com/org/0a1b2c3d-0a1b-4c2d-8e3f-0a1b2c3d4e5f/_packaging/feed@Local/npm/registry/",
            "http://nexus:8081/repository/@scope/ http://[::1]:3141/simple",
            "https://a.example.com|https://b.example.com,direct",
            "own=https://a.example.com/simple other=https://b.example.com/ThirdPartyReleases2024",
            "https://a.test/repo/team@example.com/simple https://a.test:8443/npm/@a/feed@v1.0/",
            "ssh://git@example.com/index.git",
            "*.example.com,example.org/team?",
            "sum.example.com+033de0ae+Ac4zctda0e5eza9HJyk9SxEdh/x https://sum.example.com",
            "",
        ] {
            assert_eq!(without_credentials(value), value);
        }
    }

    #[test]
    fn tokens_in_paths_and_queries_go() {
        let values = JobValues::new([("TOKEN", "plain-horse"), ("HOST", "a.test")].into_iter(), |name| name == "TOKEN");
        for (given, kept) in [
            ("https://a.test/k8Zq2LmP0vXw7RtY/simple", "https://a.test/withheld/simple"),
            ("https://a.test/plain-horse", "https://a.test/withheld"),
            ("https://${HOST}/t-${TOKEN}/${NONE:-simple}", "https://a.test/t-withheld/simple"),
            ("https://a.test/x?t=1,2&u=me@b.test&v=https://c,direct", "https://a.test/x,direct"),
            ("\"https://a.test/#key\"", "\"https://a.test/\""),
            ("me:word@a.test/x?t=1", "a.test/x"),
            ("https://ab/cd@a.test/x", "https://a.test/x"),
        ] {
            assert_eq!(values.cleaned(&values.expanded(given)), kept);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn no_login_is_left(login in "(me:)?Z[A-Z0-9@%!/?#,| é]{0,12}Z", before in "(http://a.test[ ,|])?(own=)?", after in "(,direct)?") {
            let kept = without_credentials(&format!("{before}https://{login}@b.test/simple{after}"));
            prop_assert_eq!(kept, format!("{before}https://b.test/simple{after}"));
        }
    }
}
