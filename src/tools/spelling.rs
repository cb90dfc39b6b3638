//! Brings a call whose meaning is plain into its usual form. Hooks, the policy and the record all get that form.
//!
//! Models are trained on other agents' tools, and so use their names and arguments. Whatever is not plain stays as it
//! is, and the tool's error then names it.

use serde_json::{Map, Value};

use super::action::{Definition, JsonType};
use super::definition;
use crate::message::{Call, MAX_NESTING, nests_within};
use crate::text::among;
use crate::tool::Tool;

/// Other names of the tools, in lower case and without punctuation.
const TOOL_NAMES: [(Tool, &str); 7] = [
    (Tool::Bash, "shell sh terminal runcommand runshellcommand executecommand executebash exec execcommand"),
    (Tool::Read, "readfile viewfile openfile view"),
    (Tool::Write, "writefile createfile writetofile"),
    (Tool::Edit, "editfile strreplace replace"),
    (Tool::Grep, "grepsearch searchfiles searchfilecontent"),
    (Tool::Glob, "findfiles"),
    (Tool::Agent, "task"),
];

/// The same for arguments.
const ARGUMENT_NAMES: [(&str, &str); 16] = [
    ("path", "file filepath filename absolutepath targetfile dir directory folder"),
    ("content", "contents text filetext"),
    ("old", "oldstring oldstr oldtext"),
    ("new", "newstring newstr newtext"),
    ("all", "replaceall"),
    ("command", "cmd script"),
    ("cwd", "workdir workingdirectory directory"),
    ("pattern", "regex query"),
    ("glob", "include"),
    ("offset", "startline"),
    ("context", "c"),
    ("ignore_case", "i caseinsensitive"),
    ("name", "subagenttype skill"),
    ("prompt", "task"),
    ("line", "startline linenumber"),
    ("text", "message comment body"),
];

/// Arguments in which a model explains itself, or asks for what it gets anyway.
const REMARKS: &str = "description explanation justification reason reasoning thought summary n outputmode";

/// Flags for what we never do. Any other may ask for something by being false, as `overwrite` does.
const OFF_ANYWAY: &str = "runinbackground background isbackground multiline dangerouslydisablesandbox append";

pub fn normalised(call: &Call) -> Call {
    // Some servers leave a control token of the model's, or its namespace, on the name.
    let name = call.name.split(['<', '[', '(']).next().unwrap_or_default().trim();
    let name = name.strip_prefix("functions.").or(name.strip_prefix("default_api.")).unwrap_or(name);
    let tool = tool_named(name);
    let mut arguments = object(&call.arguments);
    if let (Some(tool), Some(given)) = (tool, &mut arguments) {
        *given = in_usual_form(std::mem::take(given), &definition(tool));
    }
    Call {
        id: call.id.clone(),
        name: tool.map_or(name, |tool| tool.name()).to_owned(),
        arguments: arguments.map_or_else(|| call.arguments.clone(), |given| Value::Object(given).to_string()),
    }
}

fn letters(name: &str) -> String {
    name.chars().filter(|c| !"_- ".contains(*c)).flat_map(char::to_lowercase).collect()
}

fn tool_named(name: &str) -> Option<Tool> {
    let name = letters(name);
    let other = || TOOL_NAMES.iter().find(|(_, names)| among(names, &name)).map(|(tool, _)| *tool);
    Tool::all().find(|tool| letters(tool.name()) == name).or_else(other)
}

/// The arguments may be missing, or encoded twice.
fn object(text: &str) -> Option<Map<String, Value>> {
    let parse = |text: &str| serde_json::from_str(text).ok().filter(|value| nests_within(value, MAX_NESTING));
    match parse(if text.trim().is_empty() { "{}" } else { text })? {
        Value::Object(given) => Some(given),
        Value::String(inner) => parse(&inner)?.as_object().cloned(),
        _ => None,
    }
}

fn in_usual_form(mut given: Map<String, Value>, definition: &Definition) -> Map<String, Value> {
    if given.len() == 1
        && let Some(Value::Object(inner)) = given.get("arguments").or(given.get("parameters"))
    {
        given = inner.clone();
    }
    let mut usual = Map::new();
    for (key, value) in given.iter().filter(|(_, value)| !value.is_null()) {
        let Some((name, kind)) = argument_named(key, definition) else {
            let is_off = value == false && among(OFF_ANYWAY, &letters(key));
            if !is_empty(value) && !is_off && !among(REMARKS, &letters(key)) {
                usual.insert(key.clone(), value.clone());
            }
            continue;
        };
        if value == "" && definition.required.iter().all(|(required, _)| *required != name) {
            continue;
        }
        let value = converted(value, name, kind).unwrap_or_else(|| value.clone());
        // Two spellings with different values are not plain, so the other one is kept for the error.
        let other = given.get(name).filter(|exact| key != name && !exact.is_null()).or(usual.get(name));
        let conflicts = key != name && other.is_some_and(|other| *other != value);
        usual.insert(if conflicts { key } else { name }.to_owned(), value);
    }
    usual
}

fn argument_named(key: &str, definition: &Definition) -> Option<(&'static str, JsonType)> {
    let key = letters(key);
    let is_other_name = |name: &str| ARGUMENT_NAMES.iter().any(|(usual, others)| *usual == name && among(others, &key));
    definition.arguments().find(|(name, _)| letters(name) == key || is_other_name(name))
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

fn converted(value: &Value, name: &str, kind: JsonType) -> Option<Value> {
    Some(match (kind, value) {
        (JsonType::Integer, Value::String(text)) => text.trim().parse::<u64>().ok()?.into(),
        (JsonType::Integer, Value::Number(number)) if number.is_f64() => {
            (number.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0)? as u64).into()
        }
        (JsonType::Boolean, Value::String(text)) => text.trim().to_lowercase().parse::<bool>().ok()?.into(),
        // A fraction may have lost digits, as 1.10 does, so it is no plain text.
        (JsonType::String, Value::Number(number)) if !number.is_f64() => number.to_string().into(),
        (JsonType::String, Value::Object(_)) if name == "content" && !has_fraction(value) => {
            format!("{value:#}\n").into()
        }
        (JsonType::String, Value::Array(words)) if name == "command" => command_line(words)?.into(),
        _ => return None,
    })
}

/// A number that is too long for 64 bits counts as one.
fn has_fraction(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_fraction),
        Value::Object(fields) => fields.values().any(has_fraction),
        other => other.is_f64(),
    }
}

/// A command that came as a program and its arguments.
fn command_line(words: &[Value]) -> Option<String> {
    match words.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?[..] {
        [line] | ["bash" | "sh", "-c" | "-lc", line] => Some(line.to_owned()),
        // A list of whole commands is something else.
        [program, ..] if program.contains(' ') => None,
        [] => None,
        // Such a word may be meant for the shell or for the program.
        ref words if words.iter().any(|word| among("> >> < | || && ; & 2>&1", word)) => None,
        ref words => Some(words.iter().map(|word| super::bash::quoted(word)).collect::<Vec<_>>().join(" ")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn the_usual_form_is_final_and_an_edit_keeps_its_texts(
            name in "(edit|Edit|str_replace)(<\\|end\\|>)?",
            keys in ("old|old_string|oldText", "new|new_str", "path|file_path"),
            (old, new) in (".{0,9}", ".{0,9}"),
        ) {
            let arguments = json!({keys.0: old, keys.1: new, keys.2: "a", "description": old}).to_string();
            let usual = normalised(&Call { id: "1".into(), name, arguments });
            prop_assert_eq!(&usual.arguments, &json!({"old": old, "new": new, "path": "a"}).to_string());
            prop_assert_eq!(&usual.name, "edit");
            prop_assert_eq!(normalised(&usual), usual);
        }
    }
}
