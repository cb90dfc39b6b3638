//! Says what is wrong in a recording that a person wrote. No message quotes a value, since it goes into the journal.

use serde::Deserialize;
use serde_json::Value;

use crate::message::Stop;
use crate::text;

const NAME_CHARS: usize = 40;

/// What a field holds.
#[derive(Clone, Copy)]
enum Kind {
    Switch,
    Text,
    Count,
    Stop,
    Calls,
    Arguments,
    Usage,
}

struct Shape {
    fields: &'static [(&'static str, Kind)],
    required: &'static [&'static str],
    example: &'static str,
}

const REPLY: Shape = Shape {
    fields: &[
        ("text", Kind::Text),
        ("calls", Kind::Calls),
        ("stop", Kind::Stop),
        ("usage", Kind::Usage),
        ("closing", Kind::Switch),
    ],
    required: &[],
    example: r#"{"text": "Done."}"#,
};
const CALL: Shape = Shape {
    fields: &[("name", Kind::Text), ("arguments", Kind::Arguments), ("id", Kind::Text)],
    required: &["name", "arguments"],
    example: r#"{"name": "bash", "arguments": {"command": "ls"}}"#,
};
const USAGE: Shape = Shape {
    fields: &[("input", Kind::Count), ("output", Kind::Count), ("cached", Kind::Count), ("cache_write", Kind::Count)],
    required: &["input", "output"],
    example: r#"{"input": 900, "output": 12}"#,
};

/// The number of the line on which `rest`, an end of `text`, starts.
pub fn line_at(text: &str, rest: &str) -> usize {
    1 + text[..text.len() - rest.len()].matches('\n').count()
}

/// `rest` is the end of `text`, from the reply that does not parse.
pub fn in_syntax(text: &str, rest: &str, error: &serde_json::Error) -> String {
    let meets_the_next = error.line() > line_at(text, rest) && error.column() == 1;
    let next = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    if rest.starts_with(',') {
        "a comma follows it; remove that, and write one reply a line".to_owned()
    } else if error.is_eof() || (meets_the_next && next.starts_with('{')) {
        "it is never closed; add the `}`, `]` or quote that it lacks".to_owned()
    } else {
        format!("{}. Write one JSON object a line, such as {}", text::json_slip(text, error), REPLY.example)
    }
}

/// For a field that occurs twice, a number out of range or deep nesting. The error's position counts from the reply.
pub fn in_value(error: &serde_json::Error) -> String {
    let message = error.to_string();
    format!("{}; correct this reply", message.split(" at line ").next().unwrap_or_default())
}

pub fn in_fields(reply: &Value) -> Result<(), String> {
    match reply {
        Value::Array(_) => Err("it is a list; remove its brackets and commas, and write one reply a line".to_owned()),
        _ => REPLY.check("", reply),
    }
}

impl Shape {
    /// `path` is empty for the reply itself.
    fn check(&self, path: &str, value: &Value) -> Result<(), String> {
        let subject = if path.is_empty() { "it".to_owned() } else { format!("`{path}`") };
        let path_of = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        let example = self.example;
        let given = value.as_object().ok_or_else(|| format!("{subject} must be an object, such as {example}"))?;
        for (name, value) in given {
            let Some((_, kind)) = self.fields.iter().find(|(known, _)| known == name) else {
                let known = self.fields.iter().map(|(known, _)| *known);
                let all = known.clone().map(|known| format!("`{known}`")).collect::<Vec<_>>().join(", ");
                let advice = text::meant(name, known).map_or(format!("use {all}"), |meant| format!("write `{meant}`"));
                return Err(format!("unknown field `{}`; {advice}", path_of(&text::inert_line(name, NAME_CHARS))));
            };
            kind.check(&path_of(name), value)?;
        }
        let missing = self.required.iter().find(|name| !given.contains_key(**name));
        missing.map_or(Ok(()), |name| Err(format!("{subject} has no `{name}`; add it, as in {example}")))
    }
}

impl Kind {
    fn check(self, path: &str, value: &Value) -> Result<(), String> {
        let (fits, expected) = match (self, value) {
            (Self::Stop | Self::Usage, Value::Null) => return Ok(()),
            (Self::Usage, _) => return USAGE.check(path, value),
            (Self::Calls, Value::Array(calls)) => {
                return calls.iter().enumerate().try_for_each(|(at, call)| CALL.check(&format!("{path}[{at}]"), call));
            }
            (Self::Calls, _) => (false, "a list in [brackets], even of one call"),
            (Self::Switch, _) => (value.is_boolean(), "true or false, without quotes"),
            (Self::Text, _) => (value.is_string(), "text in double quotes"),
            (Self::Count, _) => (value.is_u64(), "a whole number from 0, without quotes or a point"),
            (Self::Stop, _) => (Stop::deserialize(value).is_ok(), r#""done", "output_cap", "refused" or "unknown""#),
            (Self::Arguments, _) => (value.is_object() || value.is_string(), r#"an object, such as {"command": "ls"}"#),
        };
        if fits { Ok(()) } else { Err(format!("`{path}` must be {expected}")) }
    }
}
