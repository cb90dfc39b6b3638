//! Turns the TOML reader's errors into advice, without repeating a value that could be a pasted key.

use serde_json::Value;

use super::error::{is_plain_name, unknown};
use super::schema::json_schema;
use crate::text;

/// How a file introduces a table: as `[table]` or as `[[table]]`.
#[derive(Clone, Copy)]
enum Heading {
    Table,
    ListOfTables,
}

/// Where the key `name` belongs, at or below the table that `node` of the JSON Schema `root` describes.
fn tables_with_key(name: &str, root: &Value, node: &Value, path: &[&str], heading: Heading) -> Vec<String> {
    let defined = node["$ref"].as_str().and_then(|target| root.pointer(target.trim_start_matches('#')));
    let same_table = defined.into_iter().chain(node["anyOf"].as_array().into_iter().flatten());
    let mut found: Vec<String> = same_table.flat_map(|node| tables_with_key(name, root, node, path, heading)).collect();
    found.extend(
        node.get("items").into_iter().flat_map(|items| tables_with_key(name, root, items, path, Heading::ListOfTables)),
    );
    for (key, value) in node["properties"].as_object().into_iter().flatten() {
        if key == name {
            found.push(match (path.join("."), heading) {
                (table, _) if table.is_empty() => "at the top level, before the first [table]".to_owned(),
                (table, Heading::ListOfTables) => format!("under [[{table}]]"),
                (table, Heading::Table) => format!("under [{table}]"),
            });
        }
        found.extend(tables_with_key(name, root, value, &[path, &[key]].concat(), Heading::Table));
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
        let schema = json_schema().to_value();
        return match tables_with_key(name, &schema, &schema, &[], Heading::Table).join(" or ") {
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
    match text::toml_remedy(message, line.trim()) {
        Some(remedy) => format!("not valid TOML; {remedy}"),
        None => format!("not valid TOML: {message}; correct this line"),
    }
}
