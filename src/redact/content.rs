//! Redacts an event's content without breaking its structure.

use serde_json::Value;

use super::{MarkerKind, Redactor};
use crate::evidence::event::{Content, Redactions};
use crate::message::{MAX_NESTING, Opaque, Part, nests_within};
use crate::tool::Tool;

impl Redactor {
    /// Lets what the model made up in this reply stay readable. A credential does so only in a call, where the model
    /// needs it. In the reply's text it stays masked, since that text gets published.
    /// needs it; its words get published.
    pub fn note_reply(&self, reply: &Content) {
        let note = |text: &str, is_wanted| self.0.borrow_mut().note_made_up(text, is_wanted);
        reply.text.iter().for_each(|text| note(text, MarkerKind::is_personal));
        // What the model searches for is no invention of its own.
        let calls = reply.calls.iter().filter(|call| call.name != Tool::Grep.name());
        for arguments in calls.filter_map(|call| serde_json::from_str(&call.arguments).ok()) {
            each_text(&arguments, &|text| {
                note(text, |_| true);
                self.0.borrow_mut().typed.insert(text.to_owned());
            });
        }
    }

    /// Opaque data stays whole, as its signature would not survive a change, unless it holds one of counterfoil's keys.
    pub fn content(&self, content: &mut Content) -> Redactions {
        let mut masker = ContentMasker { redactor: self, counts: Redactions::new() };
        content.opaque.take_if(|opaque| holds(opaque, &|text| self.finds_key(text)));
        if let Some(text) = &mut content.text {
            masker.parted_text(text, content.opaque.as_mut().map_or(&mut [], |opaque| &mut opaque.parts));
        }
        for call in &mut content.calls {
            masker.text(&mut call.id);
            masker.text(&mut call.name);
            masker.json_text(&mut call.arguments);
        }
        content.arguments.iter_mut().for_each(|value| masker.json(value));
        masker.counts
    }

    /// Whether opaque data holds nothing that would be redacted, and so may be stored.
    pub fn may_store(&self, opaque: &Opaque) -> bool {
        !holds(opaque, &|text| self.finds_secret(text))
    }
}

fn each_text(value: &Value, visit: &dyn Fn(&str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter().for_each(|item| each_text(item, visit)),
        Value::Object(fields) => fields.values().for_each(|field| each_text(field, visit)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn holds(opaque: &Opaque, finds: &dyn Fn(&str) -> bool) -> bool {
    fn within(value: &Value, finds: &dyn Fn(&str) -> bool) -> bool {
        match value {
            Value::String(text) => finds(text),
            Value::Array(items) => items.iter().any(|item| within(item, finds)),
            Value::Object(fields) => fields.iter().any(|(name, field)| finds(name) || within(field, finds)),
            Value::Number(number) => finds(&number.to_string()),
            Value::Null | Value::Bool(_) => false,
        }
    }
    // Data that could not be read back from the record counts as holding a secret.
    serde_json::to_value(&opaque.parts)
        .map_or(true, |parts| !nests_within(&parts, MAX_NESTING) || within(&parts, finds))
}

struct ContentMasker<'a> {
    redactor: &'a Redactor,
    counts: Redactions,
}

impl ContentMasker<'_> {
    fn text(&mut self, text: &mut String) {
        self.parted_text(text, &mut []);
    }

    /// Keeps each part's length true to the redacted text.
    fn parted_text(&mut self, text: &mut String, parts: &mut [Part]) {
        let lengths: Vec<&mut usize> = parts
            .iter_mut()
            .filter_map(|part| if let Part::Text { bytes, .. } = part { Some(bytes) } else { None })
            .collect();
        let mut ends = Vec::new();
        for length in &lengths {
            ends.push(ends.last().unwrap_or(&0) + **length);
        }
        self.redactor.0.borrow_mut().mask(text, &mut ends, &mut self.counts);
        let mut start = 0;
        for (length, end) in lengths.into_iter().zip(ends) {
            (*length, start) = (end - start, end);
        }
    }

    /// Parses JSON before masking it, since escapes would hide a value or give it another marker than it has in a file.
    fn json_text(&mut self, text: &mut String) {
        let Ok(mut value) = serde_json::from_str::<Value>(text) else { return self.text(text) };
        let before = self.counts.clone();
        self.json(&mut value);
        // Parsing drops all but the last of a repeated name, and the text may hold a value under the others.
        if self.counts != before || self.redactor.finds_secret(text) {
            *text = value.to_string();
        }
    }

    fn json(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => {
                for (mut name, mut field) in std::mem::take(fields) {
                    self.text(&mut name);
                    self.json(&mut field);
                    fields.insert(name, field);
                }
            }
            Value::Number(number) if self.redactor.finds_secret(&number.to_string()) => {
                *value = number.to_string().into();
                self.json(value);
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}
