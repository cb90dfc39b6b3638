//! Names the usual slips in JSON and TOML that a person wrote. No message quotes the text, which could hold a key.

use super::clean;

pub fn json(text: &str) -> Result<serde_json::Value, String> {
    let text = clean(text);
    serde_json::from_str(&text).map_err(|error| json_slip(&text, &error))
}

/// `error` came from parsing `text`.
pub fn json_slip(text: &str, error: &serde_json::Error) -> String {
    let (number, message) = (error.line(), error.to_string());
    let line = text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
    let at_fault = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    match at_fault.chars().next() {
        _ if text.trim().is_empty() => "it is empty".to_owned(),
        _ if message.starts_with("recursion limit") => {
            format!("line {number} nests deeper than the limit of 127 levels")
        }
        _ if message.starts_with("invalid escape") => {
            format!("line {number} has a lone backslash, which JSON writes as \\\\")
        }
        _ if message.starts_with("control character") => {
            // A line break is counted to the line that it starts.
            let number = number - usize::from(error.column() == 0);
            format!(
                "line {number} lacks a closing quote, or has a line break or a tab in a text, which JSON writes as \\n or \\t"
            )
        }
        Some('`') => format!("line {number} has a Markdown code fence, which is not JSON"),
        Some('/' | '#') => format!("line {number} has a comment, which JSON does not allow"),
        Some('\'' | '“' | '”') => format!("line {number} needs plain double quotes"),
        Some('\u{a0}') => format!("line {number} has a no-break space in place of a plain one"),
        _ => format!("it is not JSON: {message}"),
    }
}

/// The remedy for a common mistake in a line of TOML that does not parse.
pub fn toml_remedy(message: &str, line: &str) -> Option<&'static str> {
    let (key, value) = line.split_once('=').map_or((line, ""), |(key, value)| (key, value.trim()));
    let word = value.split([' ', '#']).next().unwrap_or_default();
    Some(match word.to_lowercase().as_str() {
        _ if message.contains("recursion") => "nest at most 80 levels deep",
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
