//! The registry settings of each tool's file, in that file's format. Each function gives `None` if there are none.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::addresses::JobValues;
use crate::text::among;

const OF_NPM: &str = "registry strict-ssl replace-registry-host";
const OF_PIP: &str = "index-url extra-index-url find-links no-index trusted-host";
const OF_UV: &str = "index-url extra-index-url find-links no-index index-strategy allow-insecure-host native-tls \
    system-certs python-install-mirror index.name index.url index.default index.explicit index.format pip.index-url \
    pip.extra-index-url pip.find-links pip.no-index pip.index-strategy";
const OF_YARN: &str = "npmRegistryServer unsafeHttpWhitelist enableStrictSsl httpsCaFilePath caFilePath";
const CERTIFICATES: &str = "cafile cert httpsCaFilePath caFilePath";

/// Cleans the values that are kept, and notes the certificate stores among them.
pub struct Kept<'a> {
    pub values: &'a JobValues,
    pub certificates: Vec<PathBuf>,
}

impl Kept<'_> {
    pub fn value(&mut self, key: &str, value: &str) -> String {
        let value = self.values.expanded(value.trim()).replace(['\r', '\n'], " ");
        if among(CERTIFICATES, key) {
            self.certificates.push(value.trim_matches(['"', '\'']).into());
            return value;
        }
        self.values.cleaned(&value)
    }

    /// `key` is the dotted path to `value`. The entries of a list have the list's own.
    fn tree(&mut self, key: &str, value: Value, is_kept: fn(&str) -> bool) -> Option<Value> {
        match value {
            Value::Object(entries) => {
                let inner = |(name, value): (String, Value)| {
                    let path = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
                    Some((name, self.tree(&path, value, is_kept)?))
                };
                let kept: Map<_, _> = entries.into_iter().filter_map(inner).collect();
                (!kept.is_empty()).then(|| kept.into())
            }
            Value::Array(entries) => {
                let kept: Vec<_> = entries.into_iter().filter_map(|entry| self.tree(key, entry, is_kept)).collect();
                (!kept.is_empty()).then(|| kept.into())
            }
            Value::String(text) => is_kept(key).then(|| self.value(key, &text).into()),
            other => is_kept(key).then_some(other),
        }
    }
}

pub fn is_npm_setting(key: &str) -> bool {
    among(OF_NPM, key) || (key.starts_with('@') && key.ends_with(":registry"))
}

pub fn of_npm(text: &str, kept: &mut Kept) -> Option<String> {
    of_pairs(text, '=', kept)
}

pub fn of_classic_yarn(text: &str, kept: &mut Kept) -> Option<String> {
    of_pairs(text, ' ', kept)
}

fn of_pairs(text: &str, separator: char, kept: &mut Kept) -> Option<String> {
    let setting = |line: &str| {
        let (written, value) = line.trim().split_once(separator)?;
        let key = written.trim().trim_matches('"');
        let value = value.trim_start();
        let closing = value.strip_prefix(['"', '\'']).and_then(|rest| rest.find(&value[..1]));
        let value = closing.map_or(value.split_whitespace().next()?, |at| &value[..at + 2]);
        let value = (is_npm_setting(key) || key == "cafile").then(|| kept.value(key, value))?;
        // A comment may hold an old token. It is cut last, since a password may hold a `;`.
        let value = if closing.is_some() { &value } else { value.split(';').next()? };
        Some(format!("{written}{separator}{value}\n"))
    };
    Some(text.lines().filter_map(setting).collect::<String>()).filter(|lines| !lines.is_empty())
}

pub fn of_pip(text: &str, kept: &mut Kept) -> Option<String> {
    let (mut lines, mut has_settings) = (String::new(), false);
    // A line that is indented further than the last setting continues its value.
    let mut last: Option<(usize, String)> = None;
    for line in text.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with(['#', ';'])) {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        let is_kept = |key: &str| among(OF_PIP, key) || key == "cert";
        if let Some((_, key)) = last.as_ref().filter(|(its, _)| indent > *its) {
            lines.extend(is_kept(key).then(|| format!("    {}\n", kept.value(key, line))));
        } else if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            lines += &format!("[{section}]\n");
            last = None;
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = key.trim().trim_start_matches("--").to_lowercase().replace('_', "-");
            has_settings |= is_kept(&key);
            lines.extend(is_kept(&key).then(|| format!("{key} = {}\n", kept.value(&key, value))));
            last = Some((indent, key));
        }
    }
    has_settings.then_some(lines)
}

pub fn of_uv(text: &str, kept: &mut Kept) -> Option<String> {
    toml::to_string(&kept.tree("", toml::from_str(text).ok()?, |key| among(OF_UV, key))?).ok()
}

/// The result is JSON, which is YAML too.
pub fn of_yarn(text: &str, kept: &mut Kept) -> Option<String> {
    let is_kept =
        |key: &str| among(OF_YARN, key) || (key.starts_with("npmScopes.") && key.ends_with(".npmRegistryServer"));
    Some(format!("{:#}\n", kept.tree("", serde_saphyr::from_str(text).ok()?, is_kept)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_registry_settings_are_kept() {
        type Format = fn(&str, &mut Kept) -> Option<String>;
        let cases: [(Format, &str, &str); 6] = [
            (
                of_npm,
                "registry=\"https://me:X; X@a.test/\" ; X\n@own:registry=https://me:X;X@b.test/;X",
                "registry=\"https://a.test/\"\n@own:registry=https://b.test/\n",
            ),
            (
                of_npm,
                "registry=https://X@a.test/ ; X\r\n@own:registry=https://b.test/\r\n//a.test/:_authToken=X\r\nkey=X\r\ncert=X",
                "registry=https://a.test/\n@own:registry=https://b.test/\n",
            ),
            (
                of_classic_yarn,
                "\"@own:registry\" \"https://me:X@a.test/?X\"\n\"//a.test/:_authToken\" X",
                "\"@own:registry\" \"https://a.test/\"\n",
            ),
            (
                of_pip,
                "[global]\n  proxy = me:X@p\n    index-url = X\n  Extra_Index_Url:\n    https://X@a.test\n# X\n    https://b.test?X\n  client-cert = X",
                "[global]\nextra-index-url = \n    https://a.test\n    https://b.test\n",
            ),
            (
                of_uv,
                "publish-url = 'X'\n[[index]]\nurl = 'https://me:X@a.test'\ndefault = true\nauthenticate = 'always'",
                "[[index]]\ndefault = true\nurl = \"https://a.test\"\n",
            ),
            (
                of_yarn,
                "npmAuthToken: X\nnpmScopes:\n  own:\n    npmAuthIdent: X\n    npmRegistryServer: https://X@a.test",
                "{\n  \"npmScopes\": {\n    \"own\": {\n      \"npmRegistryServer\": \"https://a.test\"\n    }\n  }\n}\n",
            ),
        ];
        let mut kept = Kept { values: &JobValues::default(), certificates: Vec::new() };
        for (format, given, wanted) in cases {
            assert_eq!(format(given, &mut kept).as_deref(), Some(wanted));
            assert_eq!(format("[no settings", &mut kept), None);
        }
        assert!(kept.certificates.is_empty());
    }
}
