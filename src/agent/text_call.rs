//! Notices a tool call that came as text, which happens when a server does not parse its model's markup.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::message::{Call, ToolSpec};
use crate::tool::{Effect, Tool};

/// The tags and tokens with which the model families open a call, each followed by the start of one.
static MARKUP: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let opening = r"<[^<>\s]{0,24}?(?:tool|function|action)[_▁-]?(?:calls?|use|code|request|start)[^<>\s]{0,24}>";
    let tokens = r"<\|(?:python_tag|START_ACTION)\|>|\[TOOL_(?:CALLS|REQUEST)\]|functools\[";
    let body = r"\s*(?:[\[{<]|[A-Za-z0-9_.:-]+(?:\s*[\[({<]|\s*\z)|\z)";
    let named = r#"<function=[A-Za-z]|<[^<>\s]{0,24}invoke name="|to=functions\.[A-Za-z]"#;
    Regex::new(&format!("(?:(?i:{opening})|{tokens}){body}|{named}")).ok()
});

/// What may stand between a tool's name and its first argument's.
const JOINING_WORDS: &str = "arguments args parameters params input action json id type function";
/// Before the name of a call without markup.
const LEADING_WORDS: &str =
    "name tool tool_name tool_calls calls function functions type action print default_api id call";
/// A call without markup names its tool and an argument within this many bytes.
const OPENING_BYTES: usize = 400;
/// Bounds the work on a long answer with many lines that could start a JSON value.
const MOST_JSON_STARTS: usize = 20;

/// Markup in backticks is a quotation. So is a call without markup, unless the reply ends with it.
pub fn is_in(answer: &str, tools: &[ToolSpec]) -> bool {
    if ends_with_json_call(answer, tools) || ends_with_element(answer, tools) {
        return true;
    }
    let blocks: Vec<&str> = answer.trim_end().trim_end_matches("```").split("```").collect();
    let (last, is_fenced) = (blocks[blocks.len() - 1], blocks.len().is_multiple_of(2));
    if blocks.iter().step_by(2).any(|prose| has_markup(&without_quotations(prose))) {
        return true;
    }
    if is_fenced {
        let code = last.split_once('\n').map_or(last, |(_language, code)| code);
        return starts_with_markup(code) || opens_call(code, tools);
    }
    // The reply ends like a call, and one of its last paragraph's lines begins it.
    let paragraph = last.rsplit("\n\n").next().unwrap_or(last);
    let mut starts = line_starts(paragraph).map(|at| &paragraph[at..]).chain([last]);
    last.ends_with(['}', ']', ')', '>']) && starts.any(|text| opens_call(text, tools))
}

/// The call in a reply that starts or ends with a bare `{"name": …, "arguments": {…}}`, and the text before it.
///
/// Small models often leave out the tags by which their server knows a call. One in backticks is a quotation.
pub fn plain_call<'a>(reply: &'a str, tools: &[ToolSpec], call_requested: bool) -> Option<(&'a str, Call)> {
    let reply = reply.trim();
    line_starts(reply).filter(|at| reply[*at..].starts_with('{')).take(MOST_JSON_STARTS).find_map(|at| {
        let (before, rest) = reply.split_at(at);
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<PlainCall>();
        let PlainCall { name, arguments } = values.next()?.ok()?;
        let after = &rest[values.byte_offset()..];
        let stands_apart = after.is_empty() || at == 0 && after.trim_start_matches(' ').starts_with('\n');
        let is_quoted = before.matches("```").count() % 2 == 1 || has_markup(reply);
        // The words before it may say that it is not to be run, unless we have just asked for a call.
        let is_meant = at == 0
            || call_requested
            || Tool::named(&name).is_some_and(|tool| tool.effect() == Effect::Reads && tool != Tool::Agent);
        let is_offered = tools.iter().any(|tool| tool.name == name);
        let call = Call { id: "from-text".to_owned(), name, arguments: Value::Object(arguments).to_string() };
        (stands_apart && !is_quoted && is_meant && is_offered).then(|| (before.trim_end(), call))
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainCall {
    name: String,
    #[serde(alias = "parameters")]
    arguments: serde_json::Map<String, Value>,
}

/// A backtick that has no partner on its line quotes nothing.
fn without_quotations(prose: &str) -> String {
    let unquoted = |line| {
        let parts: Vec<&str> = str::split(line, '`').collect();
        let kept = parts.iter().enumerate().filter(|(at, _)| at % 2 == 0 || at + 1 == parts.len());
        kept.map(|(_, part)| *part).collect::<Vec<_>>().join("'")
    };
    prose.split_inclusive('\n').map(unquoted).collect()
}

/// The fields of a call may come in any order, and its arguments may hold any text, so it is parsed as a whole.
fn ends_with_json_call(answer: &str, tools: &[ToolSpec]) -> bool {
    let text = answer.trim_end().trim_end_matches("```");
    let mut values =
        line_starts(text).map(|at| &text[at..]).filter(|rest| rest.starts_with(['{', '['])).take(MOST_JSON_STARTS);
    values.any(|rest| serde_json::from_str(rest).is_ok_and(|value| is_json_call(&value, tools)))
}

fn is_json_call(value: &Value, tools: &[ToolSpec]) -> bool {
    if let Some(items) = value.as_array() {
        return items.iter().any(|item| is_json_call(item, tools));
    }
    let names_a_tool =
        tools.iter().any(|tool| value["name"].as_str().is_some_and(|it| tool.name.eq_ignore_ascii_case(it)));
    let has_arguments = ["arguments", "parameters", "input", "args"].iter().any(|key| value.get(key).is_some());
    let mut wrapped = ["tool_calls", "tool_call", "function", "function_call"].iter().filter_map(|key| value.get(key));
    names_a_tool && has_arguments || wrapped.any(|inner| is_json_call(inner, tools))
}

/// As in `<write><path>a</path>…</write>`, however long.
fn ends_with_element(answer: &str, tools: &[ToolSpec]) -> bool {
    let name = answer.trim_end().strip_suffix('>').and_then(|rest| rest.rsplit_once("</")).map(|(_, name)| name);
    name.and_then(|name| answer.find(&format!("<{name}>"))).is_some_and(|at| opens_call(&answer[at..], tools))
}

fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1))
}

fn has_markup(text: &str) -> bool {
    // Most answers are spared the making of the pattern.
    let may_have = text.contains(['<', '[']) || text.contains("to=");
    may_have && MARKUP.as_ref().is_some_and(|markup| markup.is_match(text))
}

fn starts_with_markup(code: &str) -> bool {
    code.trim_start().starts_with(['<', '[']) && has_markup(code)
}

/// Whether the text starts with an offered tool's name and then one of its arguments', with only punctuation and the
/// words of some format around them. That covers JSON, Python and XML.
fn opens_call(text: &str, tools: &[ToolSpec]) -> bool {
    let start = &text[..text.floor_char_boundary(OPENING_BYTES)];
    let among = |list, word: &str| crate::text::among(list, &word.to_lowercase());
    let words = start.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).filter(|word| !word.is_empty());
    let mut words = words.skip_while(|word| among(LEADING_WORDS, word) || word.starts_with("call_"));
    let Some(tool) = words.next().and_then(|name| tools.iter().find(|tool| tool.name.eq_ignore_ascii_case(name)))
    else {
        return false;
    };
    let Some(next) = words.next() else { return false };
    let is_announced = |word: &str| start.contains(&format!("\"{word}\"")) && among("arguments parameters", word);
    let argument = [next].into_iter().chain(words).find(|word| !among(JOINING_WORDS, word));
    let is_assigned =
        |name: &str| ["=", "\":", "':", ">", ":"].iter().any(|mark| start.contains(&format!("{name}{mark}")));
    is_announced(next)
        || argument.is_some_and(|name| tool.parameters["properties"].get(name).is_some() && is_assigned(name))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    fn is_in(answer: &str) -> bool {
        super::is_in(answer, &crate::tool::Tool::governed().map(crate::tools::spec).collect::<Vec<_>>())
    }

    #[test]
    fn a_call_is_noticed_in_each_familys_markup() {
        for call in [
            "<tool_call>\n{\"name\": \"read_file\", \"arguments\": {\"path\": \"a\"}}\n</tool_call>",
            "<tool_call>\n<function=read>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>",
            "<tool_call>read\n<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>",
            "<function=read>{\"path\": \"a\"}</function>",
            "<|python_tag|>{\"name\": \"read\", \"parameters\": {\"path\": \"a\"}}",
            "[TOOL_CALLS]read[ARGS]{\"path\": \"a\"}",
            "[TOOL_CALLS] [{\"name\": \"read\", \"arguments\": {\"path\": \"a\"}}]",
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>read<｜tool▁sep｜>{\"path\": \"a\"}<｜tool▁call▁end｜>",
            "<｜DSML｜invoke name=\"read\">",
            "<|tool_call_begin|>functions.read:0<|tool_call_argument_begin|>{\"path\": \"a\"}",
            "<invoke name=\"read\"><parameter name=\"path\">a</parameter></invoke>",
            "<|channel|>commentary to=functions.read <|constrain|>json<|message|>{\"path\": \"a\"}",
            "<start_function_call>call:read{path:a}<end_function_call>",
            "<|tool_call>call:read{path:a}<tool_call|>",
            "<|tool_call_start|>[read(path=\"a\")]<|tool_call_end|>",
            "<|START_ACTION|>[{\"tool_name\": \"read\", \"parameters\": {\"path\": \"a\"}}]<|END_ACTION|>",
            "functools[{\"name\": \"read\", \"arguments\": {\"path\": \"a\"}}]",
            "{\"name\": \"read\", \"arguments\": {\"file_path\": \"a\"}}",
            "{\n  \"type\": \"function\",\n  \"name\": \"bash\",\n  \"parameters\": {\"command\": \"ls\"}\n}",
            "{\"tool\": \"read\", \"path\": \"a\"}",
            "[read(path=\"a\"), bash(command=\"ls\")]",
            "```json\n{\"name\": \"read\", \"arguments\": {\"path\": \"a\"}}\n```",
            "```tool_code\nprint(default_api.read(path=\"a\"))\n```",
            "```xml\n<tool_call>{\"name\": \"ls\"}</tool_call>\n```",
            "<read>\n<path>a</path>\n</read>",
            "<write><path>a</path><content>one\n\ntwo</content></write>",
            r#"{"name":"write","arguments":{"path":"R.md","content":"a\n```sh\nls\n```\n"}}"#,
            r#"{"arguments":{"command":"ls"},"name":"bash"}"#,
            r#"<TOOLCALL>[{"name":"bash"}]</TOOLCALL>"#,
            r#"{"type":"tool_use","id":"toolu_01A","name":"bash","input":{"command":"ls"}}"#,
            r#"{"tool_calls":[{"id":"abc123","type":"function","function":{"name":"bash","arguments":"{}"}}]}"#,
            "A lone ` here.\n<tool_call>{}</tool_call>",
            "Action: read\nAction Input: {\"path\": \"a\"}",
        ] {
            assert!(is_in(call) && is_in(&format!("I will look at the file.\n{call}\n")), "{call}");
        }
        assert!(is_in("<tool_call>{\"name\": \"bash\", \"arguments\": {}}</tool_call>\nIt worked. All tests pass."));
    }

    #[test]
    fn an_answer_that_quotes_or_resembles_a_call_is_none() {
        for answer in [
            "The parser drops `<tool_call>{}</tool_call>` when it is split.",
            "The template wraps each call in <tool_call> tags, and so does the test.",
            "It sends:\n```\n<tool_call>{\"name\": \"read\"}</tool_call>\n```\nThat is the bug.",
            "Fixed the call:\n```python\ndata = read(path=name)\n```",
            "Read path handling is fixed (see io.py)",
            "{\"name\": \"read\", \"severity\": \"high\"}",
            "{\"tool\": \"grep\", \"version\": \"3.11\"}",
            "Run this:\n```bash\nbash test.sh\n```",
            "Use Vec<String> and items[0].",
            "",
            "```",
        ] {
            assert!(!is_in(answer), "{answer}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(15), ..Default::default() })]

        #[test]
        fn prose_neither_is_a_call_nor_hides_one(prose in "(read|path|bash|command|tool|é|語|[ .,\n]){0,200}") {
            prop_assert!(!is_in(&prose));
            let call = "<tool_call>{}</tool_call>";
            prop_assert!(is_in(&[&prose, call, &prose].concat()));
        }
    }
}
