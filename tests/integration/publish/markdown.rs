//! What a forge would do with a text, besides showing it.

use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use regex::{Captures, Regex};

/// Links to this host, which only the model's text names, count as effects.
const OUTSIDE: &str = "outside.invalid";
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^|[^a-zA-Z0-9])(@[a-zA-Z0-9]+|([#!]|GH-)[0-9]+|https?://outside\.invalid)").unwrap()
});
static NO_PROSE: LazyLock<Regex> = LazyLock::new(|| Regex::new("(?s)<code>.*?</code>|<[^>]*>").unwrap());
static ENTITY: LazyLock<Regex> = LazyLock::new(|| Regex::new("&#?[a-zA-Z0-9]+;").unwrap());

/// Mentions, references, images, live HTML, outside links and quick actions. Forges look for the first two in the
/// rendered text, so neither a backslash nor an entity disarms them.
pub fn effects(markdown: &str) -> Vec<String> {
    // GitLab drops carriage returns before it looks for commands, and a renderer takes them for line ends.
    [markdown.replace('\r', ""), markdown.replace("\r\n", "\n").replace('\r', "\n")]
        .iter()
        .flat_map(|text| scan(text))
        .collect()
}

fn scan(markdown: &str) -> Vec<String> {
    let (mut found, mut prose, mut in_code) = (Vec::new(), String::new(), false);
    for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
        match event {
            Event::Start(Tag::CodeBlock(_)) => in_code = true,
            Event::End(TagEnd::CodeBlock) => in_code = false,
            Event::Start(Tag::Image { dest_url, .. }) => found.push(format!("image {dest_url}")),
            Event::Start(Tag::Link { dest_url, .. }) if dest_url.contains(OUTSIDE) => {
                found.push(format!("link {dest_url}"))
            }
            Event::Start(Tag::Paragraph) => found.extend(commands(&markdown[range])),
            Event::Start(Tag::HtmlBlock) => {
                let html = &markdown[range];
                found.extend(commands(html).chain(live_html(html)));
                prose += &text_of(html);
            }
            Event::InlineHtml(html) => found.extend(live_html(&html)),
            Event::Text(text) if !in_code => prose += &text,
            _ => prose.push('\n'),
        }
    }
    found.extend(REFERENCE.captures_iter(&prose).map(|found| format!("reference {}", &found[1])));
    found
}

fn commands(text: &str) -> impl Iterator<Item = String> {
    text.lines().filter(|line| line.starts_with('/')).map(|line| format!("quick action {line}"))
}

fn live_html(html: &str) -> Option<String> {
    let tags = html.split('<').skip(1).map(|rest| rest.split('>').next().unwrap());
    tags.filter(|tag| tag.starts_with("img") || tag.contains(OUTSIDE)).map(|tag| format!("html {tag}")).next()
}

/// What a reader sees outside code.
fn text_of(html: &str) -> String {
    let character = |found: &Captures| {
        let decoded =
            Parser::new(&found[0]).find_map(|event| if let Event::Text(text) = event { Some(text) } else { None });
        decoded.map(|text| text.to_string()).unwrap_or_default()
    };
    ENTITY.replace_all(&NO_PROSE.replace_all(html, "\n"), character).into_owned()
}

/// GitLab matches these in the raw text of a description, code included, and every forge does in a commit's message.
pub fn closing_keywords(text: &str) -> Vec<String> {
    let verbs = "clos(e[sd]?|ing)|fix(e[sd]|ing)?|resolv(e[sd]?|ing)|implement(s|ed|ing)?";
    let closing = Regex::new(&format!(
        r"(?i-u)\b({verbs}):? +(issues? +)?([\w/.-]*#\d+|(?-i:[A-Z][A-Z0-9_]+)-\d+|https?://[!-~]+/issues/\d+)"
    ));
    closing.unwrap().find_iter(text).map(|found| format!("closing {}", found.as_str())).collect()
}

/// The HTML comments, which readers do not see.
pub fn hidden(markdown: &str) -> Vec<String> {
    let comment = |event| match event {
        Event::Html(html) | Event::InlineHtml(html) if html.contains("<!--") => Some(html.trim().to_owned()),
        _ => None,
    };
    Parser::new(markdown).filter_map(comment).collect()
}

/// The tag and the content of each block that a forge would offer to apply.
pub fn suggestions(markdown: &str) -> Vec<(String, String)> {
    let (mut found, mut open) = (Vec::new(), None);
    for event in Parser::new(markdown) {
        match (event, &mut open) {
            (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(tag))), _) if tag.starts_with("suggestion") => {
                open = Some((tag.to_string(), String::new()));
            }
            (Event::Text(text), Some((_, content))) => *content += &text,
            (Event::End(TagEnd::CodeBlock), _) => found.extend(open.take()),
            _ => {}
        }
    }
    found
}

#[test]
fn the_scan_sees_what_is_live_and_passes_what_is_code() {
    for live in [
        "@all",
        "\\@all",
        "&#64;all",
        "a\n/approve",
        "![](x)",
        "<img src=x>",
        "see #7",
        "<p>&#x40;all</p>",
        "https://outside.invalid",
    ] {
        assert!(!effects(live).is_empty(), "{live}");
        assert_eq!(effects(&format!("```\n{live}\n```")), [""; 0]);
    }
    assert_eq!(closing_keywords("```\nFixes: acme/shop#7\n```").len(), 1);
}
