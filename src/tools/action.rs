//! What each tool's file supplies: how the model sees the tool, and what a call of it does.

use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Output, Toolbox, kept};
use crate::outcome::Ending;
use crate::text;

/// `PATH_MAX` on Linux.
const MAX_PATH_BYTES: usize = 4096;
const NAME_CHARS: usize = 60;

/// A tool as the model sees it. Every request pays for each word.
pub struct Definition {
    pub description: &'static str,
    pub required: &'static [(&'static str, JsonType)],
    pub optional: &'static [(&'static str, JsonType)],
    /// Optional arguments that other agents' tools have. They work, and are not worth their tokens in every request.
    pub unlisted: &'static [(&'static str, JsonType)],
    /// Write `parse::<T>`, where `T` has a field for each argument.
    pub parse: fn(Value) -> serde_json::Result<Box<dyn Action>>,
}

#[derive(Clone, Copy)]
pub enum JsonType {
    String,
    Integer,
    Boolean,
}

/// What a call acts on, which is what the policy decides on.
pub enum Target<'a> {
    Command(&'a str),
    Path(&'a str),
    /// The full text of a folded output. Reading it touches no file.
    KeptOutput,
    Name(String),
    Nothing,
}

/// A tool's own failure is an [`Output`], which the model gets. An [`Ending`] stops the run.
pub type Work<'a> = LocalBoxFuture<'a, Result<Output, Ending>>;

/// The agent that makes a call.
pub trait Caller {
    /// Hands a task to the sub-agent `name`, on behalf of the call.
    fn delegate<'a>(&'a self, call_id: &'a str, name: String, task: String) -> Work<'a>;
}

/// All that a running call can use.
#[derive(Clone, Copy)]
pub struct CallContext<'a> {
    pub id: &'a str,
    pub caller: &'a dyn Caller,
    pub toolbox: &'a Toolbox<'a>,
}

/// A call with typed arguments. The tool gate records it, decides on it, and redacts its output.
pub trait Action {
    fn target(&self) -> Target<'_>;

    /// Dropping the future stops the work soon after.
    fn run<'a>(&'a self, call: CallContext<'a>) -> Work<'a>;

    /// Makes the target the real one before the policy sees it, as by restoring a masked value. The error is for the model.
    fn resolve(&mut self, _: &Toolbox<'_>) -> Result<(), String> {
        Ok(())
    }

    /// A reason of the tool's own to deny the call, whatever the rules say.
    fn objection(&self, _: &Toolbox<'_>) -> Option<&'static str> {
        None
    }

    /// A diff for whoever approves the call, if its arguments do not say it all. `may_show` gets a path and its text.
    fn preview(&self, _: &Toolbox<'_>, _may_show: &dyn Fn(&str, &str) -> bool) -> Option<String> {
        None
    }
}

pub fn parse<T: Action + DeserializeOwned + 'static>(arguments: Value) -> serde_json::Result<Box<dyn Action>> {
    Ok(Box::new(serde_json::from_value::<T>(arguments)?))
}

impl<'a> Target<'a> {
    /// For a tool that reads kept output as well as files.
    pub(super) fn readable(path: &'a str) -> Self {
        if kept::is_name(path) { Self::KeptOutput } else { Self::Path(path) }
    }

    pub fn path(&self) -> Option<&'a str> {
        if let Self::Path(path) = self { Some(path) } else { None }
    }
}

impl Definition {
    pub(super) fn arguments(&self) -> impl Iterator<Item = (&'static str, JsonType)> {
        self.listed().chain(self.unlisted.iter().copied())
    }

    fn listed(&self) -> impl Iterator<Item = (&'static str, JsonType)> {
        self.required.iter().chain(self.optional).copied()
    }

    /// The JSON Schema of the arguments.
    pub(super) fn parameters(&self) -> Value {
        let property = |(name, kind): (&str, JsonType)| (name.to_owned(), json!({ "type": kind.name() }));
        let properties: Map<String, Value> = self.listed().map(property).collect();
        let required: Vec<_> = self.required.iter().map(|(name, _)| name).collect();
        json!({ "type": "object", "properties": properties, "required": required })
    }

    /// The error is for the model.
    pub(super) fn action(&self, arguments: &Map<String, Value>) -> Result<Box<dyn Action>, String> {
        if let Some(problem) = self.misfit(arguments) {
            let names: Vec<&str> = self.listed().map(|(name, _)| name).collect();
            return Err(format!("{problem}. Its arguments are {}", names.join(", ")));
        }
        let given =
            arguments.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.clone(), value.clone()));
        let action = (self.parse)(Value::Object(given.collect())).map_err(|error| error.to_string())?;
        if action.target().path().is_some_and(|path| path.len() > MAX_PATH_BYTES || path.contains('\0')) {
            return Err(format!("a path holds at most {MAX_PATH_BYTES} bytes, and no NUL"));
        }
        Ok(action)
    }

    /// An unknown argument is refused, since ignoring it could do something other than what was asked.
    fn misfit(&self, arguments: &Map<String, Value>) -> Option<String> {
        let wrong = arguments.iter().filter(|(_, value)| !value.is_null()).find_map(|(key, value)| {
            match self.arguments().find(|(name, _)| name == key) {
                None => Some(format!("unknown field `{}`", text::inert_line(key, NAME_CHARS))),
                Some((_, kind)) => (!kind.fits(value)).then(|| format!("`{key}` must be {}", kind.in_words())),
            }
        });
        let missing = self.required.iter().find(|(name, _)| arguments.get(*name).is_none_or(Value::is_null));
        wrong.or(missing.map(|(name, _)| format!("missing field `{name}`")))
    }
}

impl JsonType {
    fn fits(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_u64(),
            Self::Boolean => value.is_boolean(),
        }
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::String => "a string",
            Self::Integer => "a whole number, 0 or more",
            Self::Boolean => "true or false",
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Integer => "integer",
            Self::Boolean => "boolean",
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::tool::Tool;
    use crate::tools::{action, spec};
    use serde_json::{Value, json};

    #[test]
    fn every_offered_argument_is_accepted_and_every_required_one_is_required() {
        for tool in Tool::governed().chain([Tool::Finding]) {
            let spec = spec(tool);
            let mut arguments = spec.parameters["properties"].clone();
            for value in arguments.as_object_mut().unwrap().values_mut() {
                *value = match value["type"].as_str().unwrap() {
                    "string" => json!("user"),
                    "integer" => json!(1),
                    _ => json!(true),
                };
            }
            assert!(action(&spec.name, &arguments).is_ok(), "{tool:?}");
            for key in arguments.as_object().unwrap().keys() {
                let mut without = arguments.clone();
                without[key] = Value::Null;
                let required = spec.parameters["required"].as_array().unwrap().contains(&json!(key));
                assert_eq!(action(&spec.name, &without).is_err(), required, "{} {key}", spec.name);
            }
        }
    }

    #[test]
    fn a_bad_call_is_explained() {
        for (name, arguments, expected) in [
            ("read", json!({}), "missing field `path`"),
            ("read", json!(["a"]), "JSON object"),
            ("read", json!({"path": "a\0b"}), "no NUL"),
            ("bash", json!({"command": "ls", "shell": "zsh"}), "unknown field `shell`"),
            ("cat", json!({}), "expected one of `bash`"),
            ("glob", json!({"pattern": "*".repeat(20_000)}), "at most"),
        ] {
            let error = action(name, &arguments).err().unwrap();
            assert!(error.contains(expected), "{error}");
        }
    }
}
