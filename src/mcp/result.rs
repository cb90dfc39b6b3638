//! A tool's result as text for the model.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

use crate::sandbox::ServerHome;
use crate::text::cut;
use crate::tools::Output;

const CUT_NOTE: &str = "the rest was cut; ask for less";
/// How much of the end of a failure is searched for signs of a refusal.
const HINTED_CHARS: usize = 4096;

pub fn to_output(result: CallToolResult) -> Output {
    let mut parts: Vec<String> = result.content.into_iter().map(block_text).collect();
    let structured = result.structured_content.filter(|value| !is_told_by(&parts, value));
    parts.extend(structured.map(|value| value.to_string()));
    let text =
        Some(parts.join("\n")).filter(|text| !text.trim().is_empty()).unwrap_or_else(|| "[no content]".to_owned());
    Output::of(if result.is_error == Some(true) { Err(text) } else { Ok(text) })
}

/// Most servers repeat structured content as text: whole, as its only field, or as that field's items.
fn is_told_by(parts: &[String], structured: &Value) -> bool {
    let says = |part: &String, value: &Value| {
        value.as_str() == Some(part) || serde_json::from_str::<Value>(part).is_ok_and(|parsed| parsed == *value)
    };
    let only_field =
        structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
    let is_itemised = only_field.and_then(Value::as_array).is_some_and(|items| {
        !items.is_empty() && items.len() == parts.len() && parts.iter().zip(items).all(|(part, item)| says(part, item))
    });
    is_itemised || parts.iter().any(|part| says(part, structured) || only_field.is_some_and(|value| says(part, value)))
}

fn block_text(block: ContentBlock) -> String {
    match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::ResourceLink(link) => {
            let about = link.description.map(|description| format!(": {description}")).unwrap_or_default();
            format!("[a link to {}, {}{about}]", link.uri, link.name)
        }
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => "[a binary resource was left out]".to_owned(),
        },
        _ => "[content that is not text was left out]".to_owned(),
    }
}

/// Adds to a failure the setting that would help, if the server's sandbox seems to be the cause.
pub fn with_hint(mut output: Output, home: Option<&ServerHome>) -> Output {
    if let Some(hint) = home.filter(|_| output.failed).and_then(|home| home.hint(cut::tail(&output.text, HINTED_CHARS)))
    {
        cut::add_note(&mut output.text, &hint);
    }
    output
}

pub fn limited(output: Output, limit: usize) -> Output {
    if output.text.chars().nth(limit).is_none() {
        return output;
    }
    let mut text = cut::head(&output.text, limit.saturating_sub(CUT_NOTE.len() + "\n[]\n".len())).to_owned();
    cut::add_note(&mut text, CUT_NOTE);
    Output { text, source: Some(output.text.into()), ..output }
}
