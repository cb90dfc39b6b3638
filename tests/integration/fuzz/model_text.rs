//! What a model writes, on its way to a tool or to a forge.

use counterfoil::evidence::findings::{Finding, sarif};
use counterfoil::parsers;
use counterfoil::tool::Tool;
use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;
use serde_json::Value;

use super::fuzz_text;

/// Only an offered tool is called, and one that has effects only if the reply starts with the call.
pub fn text_calls() {
    let replies = [
        "{\"name\": \"bash\", \"arguments\": {\"command\": \"ls\"}}\nThat lists them.",
        "I will look.\n{\"name\": \"read\", \"parameters\": {\"path\": \"a\"}}",
        "A `<tool_call>` follows.\n<tool_call>\n<function=read>\n<parameter=path>a</parameter></function></tool_call>",
        "```tool_code\nprint(default_api.read(path=\"a\"))\n```",
        "Now:\n\n<write><path>a</path><content>one\n\ntwo</content></write>",
        r#"[{"tool_calls":[{"id":"call_1","type":"function","function":{"name":"bash","arguments":"{}"}}]}]"#,
        "[TOOL_CALLS]read[ARGS]{\"path\": \"a\"} to=functions.read <｜tool▁call▁begin｜>",
    ];
    let tools: Vec<_> = Tool::governed().map(parsers::tool_spec).collect();
    fuzz_text(&replies, 1, move |reply| {
        let call = parsers::plain_call(reply, &tools, false).inspect(|(before, call)| {
            assert!(tools.iter().any(|tool| tool.name == call.name) && reply.trim().starts_with(before));
            assert!(before.is_empty() || !["bash", "write", "edit"].contains(&call.name.as_str()));
            assert!(serde_json::from_str::<Value>(&call.arguments).unwrap().is_object());
        });
        assert!(parsers::plain_call(reply, &[], true).is_none());
        call.is_some() | parsers::holds_text_call(reply, &tools)
    });
}

/// The result is one block of our own tags, within its room, with no link, mention, reference or quick action.
pub fn markup() {
    let texts = [
        "# Fixes #1, GH-2 and KEY-3\n\n@all &#64;a &commat;b !4 www.a.test\n/approve\n\n- `@a` **b** _c_\n  1. d\n\n---",
        "[a](https://a.test \"t\") ![b][c] <https://a.test> #[1](x) <img src=x> <!-- a -->\n\n[c]: //a.test",
        "> ```rs\n> @Test\n>\n> ```\n\n    code\n\n| a | b |\n|---|:-:|\n| #1 | \\| |\n\n<div>\n@a\n</div>\n\na  \nb",
    ];
    let [ours, code, live] = [
        "</?(div|p|br|hr|em|strong|ul|ol|li|blockquote|pre|code|table|tr|td)>",
        "<code>.*?</code>",
        r"(?i-u)&#x(40|23);[a-z0-9]|![0-9]|\bgh-[0-9]|:&#x2f;&#x2f;|\bwww\.",
    ]
    .map(|pattern| Regex::new(pattern).unwrap());
    fuzz_text(&texts, 1, move |text| {
        let room = 20 * (text.len() % 100);
        let html = parsers::of_markdown(text, room);
        assert!(html.len() <= room + 120 && html.split(['\n', '\r']).all(|line| line.starts_with('<')), "{html}");
        let blocks = Parser::new(&html).filter(|event| matches!(event, Event::Start(_)));
        assert!(blocks.eq([Event::Start(Tag::HtmlBlock)]), "{html}");
        for html in [&html, &parsers::words(text)] {
            assert!(!ours.replace_all(html, "").contains(['<', '@']) && !html.contains("://"), "{html}");
            assert!(!live.is_match(&code.replace_all(html, " ")), "{html}");
        }
        html != "<div></div>"
    });
}

/// In SARIF, a finding's text makes no link and its path is one relative address.
pub fn findings() {
    let finding = r#"{"path": "src/a b.rs", "line": 1, "end_line": 2, "severity": "high", "text": "See [a](b).",
"suggestion": "b\n", "quote": "a\n  b", "fingerprint": "0a"}"#;
    fuzz_text(&[finding], 1, |text| {
        let Ok(finding) = serde_json::from_str::<Finding>(text) else { return false };
        assert_eq!(finding.joined_with(finding.clone()), finding);
        let result = &sarif::log(std::slice::from_ref(&finding))["runs"][0]["results"][0];
        assert!(!result["message"]["text"].as_str().unwrap().contains("]("));
        let uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].as_str().unwrap();
        assert!(!uri.contains([':', '?', '#', ' ']));
        assert_eq!(percent_encoding::percent_decode_str(uri).decode_utf8().unwrap(), finding.path);
        true
    });
}
