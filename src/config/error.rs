//! Configuration errors. They reach logs and the journal, so they never repeat text that could be a pasted key.

use serde_json::Value;

use super::document::Place;

/// Below this, the nearest known name is no likely meaning.
const LEAST_LIKENESS: f64 = 0.8;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ConfigError {
    pub place: Place,
    /// What is wrong, and what to do.
    pub problem: String,
}

/// Whether text reads as a name that a person chose, and not as a key.
pub(super) fn is_plain_name(text: &str) -> bool {
    let count = |test: fn(&char) -> bool| text.chars().filter(test).count();
    (1..=24).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && count(char::is_ascii_digit) <= 2
        && (count(char::is_ascii_uppercase) <= 2 || count(char::is_ascii_lowercase) == 0)
        && !text.starts_with("sk-")
}

/// Says that `name` is not among `known`, and suggests the nearest.
pub(super) fn unknown(kind: &str, name: &str, known: &[&str]) -> String {
    let list = known.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    if !is_plain_name(name) {
        return format!("unknown {kind}; use one of: {list}");
    }
    let lower = name.to_lowercase();
    let scores = known.iter().map(|candidate| (strsim::jaro_winkler(&lower, candidate), candidate));
    match scores.max_by(|a, b| a.0.total_cmp(&b.0)) {
        _ if known.len() == 1 => format!("unknown {kind} `{name}`; use {list}"),
        Some((likeness, nearest)) if likeness >= LEAST_LIKENESS => {
            format!("unknown {kind} `{name}`; the nearest is `{nearest}` (known here: {list})")
        }
        _ => format!("unknown {kind} `{name}`; use one of: {list}"),
    }
}

/// Where the key `name` belongs, at or below the table that `node` of the JSON Schema `root` describes.
fn homes(name: &str, root: &Value, node: &Value, path: &[&str], in_list: bool) -> Vec<String> {
    let defined = node["$ref"].as_str().and_then(|target| root.pointer(target.trim_start_matches('#')));
    let same_table = defined.into_iter().chain(node["anyOf"].as_array().into_iter().flatten());
    let mut found: Vec<String> = same_table.flat_map(|node| homes(name, root, node, path, in_list)).collect();
    found.extend(node.get("items").into_iter().flat_map(|items| homes(name, root, items, path, true)));
    for (key, value) in node["properties"].as_object().into_iter().flatten() {
        if key == name {
            found.push(match (path.join("."), in_list) {
                (table, _) if table.is_empty() => "at the top level, before the first [table]".to_owned(),
                (table, true) => format!("under [[{table}]]"),
                (table, false) => format!("under [{table}]"),
            });
        }
        found.extend(homes(name, root, value, &[path, &[key]].concat(), false));
    }
    found
}

/// Rewords the TOML reader's message, which quotes values. `line` is the text of the line at fault.
pub(super) fn explain(message: &str, line: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let quoted_after = |prefix: &str| found.strip_prefix(prefix).map(|rest| rest.trim_end_matches('`'));

    if let Some(name) = quoted_after("unknown field `") {
        if name == "api_key" {
            return "a key does not belong in a file; put it in an environment variable, and name that \
                    variable in the provider's `api_key_env`"
                .to_owned();
        }
        let schema = super::json_schema().to_value();
        return match homes(name, &schema, &schema, &[], false).join(" or ") {
            places if places.is_empty() => unknown("key", name, &known),
            places => format!("unknown key `{name}` here; it belongs {places}"),
        };
    }
    if let Some(name) = quoted_after("unknown variant `") {
        return unknown("value", name, &known);
    }
    if let Some(name) = quoted_after("missing field `") {
        return format!("this table has no `{name}`; add it");
    }
    if found.starts_with("invalid type") || found.starts_with("invalid value") || found.starts_with("invalid length") {
        let key = line.split_once('=').map(|(key, _)| key.trim()).filter(|key| is_plain_name(key));
        let subject = key.map_or("this".to_owned(), |key| format!("`{key}`"));
        let wanted = match expected {
            "u64" => "a whole number above 0, without quotes",
            "f64" => "a number, without quotes",
            "a boolean" => "true or false, without quotes",
            "a map" => "a table, such as { name = \"value\" }",
            "a string" => "text in quotes",
            "a sequence" if key.is_none() => "a list of tables, each under a heading in [[double brackets]]",
            "a sequence" => "a list in [brackets]",
            other => other,
        };
        return format!("{subject} must be {wanted}");
    }
    if found.starts_with("wanted ") {
        return "this value must be a word in quotes".to_owned();
    }
    match slip(message, line.trim()) {
        Some(remedy) => format!("not valid TOML; {remedy}"),
        None => format!("not valid TOML: {message}; correct this line"),
    }
}

/// The remedy for a usual slip in a line that does not parse.
fn slip(message: &str, line: &str) -> Option<&'static str> {
    let (key, value) = line.split_once('=').map_or((line, ""), |(key, value)| (key, value.trim()));
    let word = value.split([' ', '#']).next().unwrap_or_default();
    Some(match word.to_lowercase().as_str() {
        _ if line.contains('\r') => "save the file with LF or CRLF line ends",
        _ if line.contains(['\u{a0}', '“', '”', '‘', '’']) => {
            "retype this line's no-break spaces or curly quotes as plain ones"
        }
        _ if line.starts_with("```") => "remove the Markdown code fence",
        _ if line.starts_with("//") || line.starts_with(';') => "start a comment with #",
        _ if key.contains([':', '{']) || line == "---" => {
            "this looks like YAML or JSON, so write [table] and key = value"
        }
        _ if message.contains("duplicate") => "this key or table occurs twice, so merge the two",
        _ if message.contains("escape") || message.contains("unicode") => {
            "put text that holds a backslash in 'single quotes'"
        }
        "true" | "false" if word.contains(char::is_uppercase) => "write true or false, in lower case",
        "yes" | "no" | "on" | "off" => "write true or false",
        _ if word.starts_with(char::is_numeric) && word.contains(',') => {
            "write a number without commas, as 0.8 or 200_000"
        }
        _ if word.starts_with(char::is_alphanumeric) && word.contains(char::is_alphabetic) => {
            "put this value in quotes"
        }
        _ => return None,
    })
}
