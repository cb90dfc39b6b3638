//! The text of a settings file without its logins. Each function gives `None` if there is nothing to take out.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use toml::{Table, Value};

use crate::redact::names_a_secret;
use crate::sandbox::registries::addresses::{compiled, without_credentials};
use crate::text::{self, among};

/// Matches a secret setting in an INI, YAML, properties or netrc file. A value that starts with `$` only says where the
/// secret is.
static SECRET_SETTING: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r#"(?i-u)((\b|_|smtp)pass|passw(or)?d|passphrase|secret|token|_auth|(api|secret|access)[-_]?key|extraheader)["']?\s*[=:]\s*["']?[!#%&(-~]|^\s*GOAUTH=|^\s*(machine\s[ -~]*\s)?password\s+[!-<>-~]"#,
    )
});
static SECRET_WORD: LazyLock<Regex> = LazyLock::new(|| {
    compiled(r#"(?i-u)passw|secret|token|(api|access)_?key|["'](bearer|basic) |\b(pass|pwd|value|username)\b"#)
});
/// Matches quoted text. The first group is a call such as `getenv(`, which shows that the text only names a secret.
static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| compiled(r#"((?:[Ee]nv|Property|Variable)\s*[(\[]\s*)?("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"#));
static XML_COMMENT: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?s)<!--.*?-->"));
static XML_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r"(?is)(<[a-z0-9._-]*(?:password|passphrase|secret|token|key|value)>)\s*(?:<!\[CDATA\[.*?\]\]>|[^<$\s][^<]*)",
    )
});
/// Matches an address with a query that holds a token. The first group is the address without it.
static SECRET_QUERY: LazyLock<Regex> = LazyLock::new(|| {
    compiled(r#"(?i)(://[^\s"'<?]+)\?[^\s"'<]*(?:token|key|sig|signature|auth|secret|password)=[^\s"'<]*"#)
});
/// Matches the start of a line whose value is a registry's address.
static REGISTRY_SETTING: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"(?i-u)^\s*[\w@:.-]*(index[-_]url|registry|goproxy)\s*="));

fn without_addresses(text: &str) -> String {
    let text = if text.contains('?') { SECRET_QUERY.replace_all(text, "$1") } else { text.into() };
    String::from_utf8_lossy(&text::without_logins(text.as_bytes())).into_owned()
}

/// Filters a file that has one setting on each line.
pub fn of_lines(text: &str) -> Option<String> {
    let is_switch =
        |line: &str| line.split_once(['=', ':']).is_some_and(|(_, value)| among("true false", value.trim()));
    let lines = text.lines().map(|line| match REGISTRY_SETTING.find(line) {
        Some(key) => key.as_str().to_owned() + &without_credentials(&line[key.end()..]),
        None => line.to_owned(),
    });
    let lines = lines.filter(|line| is_switch(line) || !SECRET_SETTING.is_match(line));
    // A proxy's address may lack its scheme.
    let kept: Vec<String> =
        lines.map(|line| line.split_inclusive(['=', ' ']).map(without_addresses).collect()).collect();
    let kept: Vec<String> = kept.iter().map(|line| without_addresses(line)).collect();
    (!text.lines().eq(&kept)).then(|| kept.join("\n") + "\n")
}

/// Filters Groovy and Kotlin. The script must still run, so each secret becomes an empty string.
pub fn of_script(text: &str) -> Option<String> {
    let words = |code: &str| -> Vec<String> {
        code.split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .map(str::to_owned)
            .collect()
    };
    // In `password = mine`, the secret is where `mine` is set.
    let used = text.lines().filter_map(|line| Some(&line[SECRET_WORD.find(line)?.end()..]));
    let used: Vec<String> = used.flat_map(|rest| words(rest.split([';', '}']).next().unwrap_or(rest))).collect();
    let declared = |line: &str| {
        let (left, _) = line.split_once('=').filter(|(left, _)| !left.contains(['{', '(']))?;
        words(left).iter().any(|word| used.contains(word)).then_some(left.len())
    };
    let cleaned = text.lines().map(|line| {
        let secret = SECRET_WORD.find(line).map(|word| word.start());
        let start = secret.into_iter().chain(declared(line)).min().unwrap_or(usize::MAX);
        QUOTED.replace_all(line, |found: &Captures| match found.get(2) {
            Some(quoted) if quoted.start() >= start && found.get(1).is_none() && is_literal(quoted.as_str()) => {
                quoted.as_str()[..1].repeat(2)
            }
            _ => without_addresses(&found[0]),
        })
    });
    let cleaned: Vec<_> = cleaned.collect();
    (!text.lines().eq(cleaned.iter().map(AsRef::<str>::as_ref))).then(|| cleaned.join("\n") + "\n")
}

fn is_literal(quoted: &str) -> bool {
    !quoted.starts_with("\"$") && !quoted.contains("://")
}

/// Filters Maven's XML. Comments are passed over, since Maven's own settings file has sample passwords in them.
pub fn of_xml(text: &str) -> Option<String> {
    let active = XML_COMMENT.replace_all(text, "");
    let kept: String = XML_SECRET.replace_all(&active, "$1").split_inclusive('<').map(without_addresses).collect();
    (kept != active).then_some(kept)
}

pub fn of_cargo(text: &str) -> Option<String> {
    // Nothing tells where a login lies in a file that cannot be parsed.
    let Ok(given) = text.parse::<Table>() else { return Some(String::new()) };
    let mut kept = given.clone();
    if let Some(Value::Table(variables)) = kept.get_mut("env") {
        variables.retain(|name, _| !names_a_secret(name));
    }
    clean_table(&mut kept);
    (kept != given).then(|| kept.to_string())
}

fn clean_table(table: &mut Table) {
    table.retain(|name, value| !(value.is_str() && among("token secret-key", name)));
    for (name, value) in table {
        match value {
            Value::String(address) if among("index registry", name) => *address = without_credentials(address),
            other => clean(other),
        }
    }
}

fn clean(value: &mut Value) {
    match value {
        Value::String(text) => *text = without_addresses(text),
        Value::Array(values) => values.iter_mut().for_each(clean),
        Value::Table(table) => clean_table(table),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Filter = fn(&str) -> Option<String>;

    const WITH_LOGINS: [(Filter, &str); 18] = [
        (of_lines, "index-url = https://host/simple?t=X"),
        (of_xml, "<url>https://host/m2?a=1&amp;sig=X</url>"),
        (of_script, "url = uri('https://host/m2?private_token=X')"),
        (of_script, "credentials { username 'ci'; password 'X' }"),
        (of_script, "password = System.getenv(\"PW\") ?: \"X\""),
        (of_script, "val mine = \"X\"\nmaven { credentials.password = mine }"),
        (of_script, "credentials(HttpHeaderCredentials) {\n name = \"Job\"\n value = \"X\"\n}"),
        (of_script, "System.setProperty('http.proxyPassword', 'X')"),
        (of_script, "url = uri(\"https://ci:X@host/m2\")"),
        (of_xml, "<server><password>\n X</password></server>"),
        (of_xml, "<password><![CDATA[X]]></password><url>https://X@host</url>"),
        (of_lines, "//host/:_authToken=X"),
        (of_lines, "index-url = https://ci:X@host/simple"),
        (of_lines, "proxy = ci:X@host:3128"),
        (of_lines, "machine host login ci password X"),
        (of_lines, "[http]\n\textraHeader = Authorization: basic X"),
        (of_lines, "[sendemail]\nsmtpPass = \"X\""),
        (of_lines, "helper = \"!f() { echo password=X; }; f\""),
    ];

    #[test]
    fn files_without_a_login_are_left_alone() {
        assert_eq!(of_script("maven { url 'https://host/m2'\n password = System.getenv('PW') }"), None);
        assert_eq!(of_xml("<!-- <password>sample</password> --><password>${env.PW}</password>"), None);
        assert_eq!(
            of_lines(
                "always-auth=true\n_authToken=${T}\naskpass = /bin/ask\nemail = me@example.com\n# no password here"
            ),
            None
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded::config() })]

        #[test]
        fn no_login_is_left(secret in "Zq[0-9][A-Za-z0-9_.!+-]{4,20}") {
            for (filter, sample) in WITH_LOGINS {
                let kept = filter(&format!("first\n{}\nlast", sample.replace('X', &secret)));
                prop_assert!(kept.is_some_and(|it| !it.contains("Zq") && it.contains("first") && it.contains("last")), "{sample}");
            }
        }
    }
}
