//! Turns a model's Markdown into HTML that a forge shows and does not act on.
//!
//! The result has no blank line, so a forge reads all of it as one HTML block, and every line starts with a tag, so
//! none is a quick action. It has no link, image or attribute.

use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

use crate::text::inert;

/// Takes no room, and keeps a forge from recognising what it is put into.
const JOINER: char = '\u{2060}';
/// Mentions, references to issues and requests, and addresses that would become links.
static LIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)[@#!]\b|@|\bgh-\b|:/|\bwww\b").expect("the expression is valid"));

/// Plain words, in any place but code.
pub fn words(text: &str) -> String {
    escaped(&LIVE.replace_all(&inert(text), format!("${{0}}{JOINER}")))
}

/// Forges leave code alone, so it needs no joiner, and can be copied.
pub fn code(text: &str) -> String {
    format!("<code>{}</code>", escaped(&inert(text)))
}

pub fn code_block(text: &str) -> String {
    format!("<pre>{}</pre>", code(text.trim_end_matches('\n')))
}

/// GitLab seeks closing keywords in the source, code included, so what could follow one is spelt as an entity.
pub fn escaped(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    let (mut previous, mut is_after_key) = (' ', false);
    for character in text.chars() {
        match character {
            '&' => html.push_str("&amp;"),
            '<' => html.push_str("&lt;"),
            '>' => html.push_str("&gt;"),
            '"' => html.push_str("&quot;"),
            '\n' | '#' | '@' | '`' | '[' => html.push_str(&format!("&#x{:x};", u32::from(character))),
            '/' if previous == ':' => html.push_str("&#x2f;"),
            // `Fixes KEY-1` closes an issue in an outside tracker.
            '-' if is_after_key => html.push_str("&#x2d;"),
            _ => html.push(character),
        }
        is_after_key = character.is_ascii_uppercase() || (is_after_key && matches!(character, '0'..='9' | '_'));
        previous = character;
    }
    html
}

/// At most about `most_bytes`, with a note if there was more.
pub fn of_markdown(markdown: &str, most_bytes: usize) -> String {
    let mut writer = HtmlWriter::default();
    let markdown = inert(markdown);
    for event in pulldown_cmark::TextMergeStream::new(Parser::new_ext(&markdown, Options::ENABLE_TABLES)) {
        writer.write(event, most_bytes);
        if writer.is_cut {
            break;
        }
    }
    let HtmlWriter { html, open, is_cut, .. } = writer;
    let note = if is_cut { "<p><em>Cut short. The bundle has the rest.</em></p>" } else { "" };
    format!("<div>{html}{}{note}</div>", open.into_iter().rev().collect::<String>())
}

#[derive(Default)]
struct HtmlWriter {
    html: String,
    /// What ends each element that is open, and their length in all.
    open: Vec<String>,
    open_bytes: usize,
    is_in_code: bool,
    is_cut: bool,
}

impl HtmlWriter {
    fn write(&mut self, event: Event<'_>, most_bytes: usize) {
        let room = most_bytes.saturating_sub(self.html.len() + self.open_bytes);
        self.is_cut = room == 0;
        match event {
            _ if self.is_cut => {}
            Event::Start(tag) => self.start(tag, room),
            Event::End(end) => {
                self.is_in_code &= end != TagEnd::CodeBlock;
                let closing = self.open.pop().unwrap_or_default();
                self.open_bytes -= closing.len();
                self.html += &closing;
            }
            Event::Text(text) if self.is_in_code => self.add(&text, room, escaped),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.add(&text, room, words),
            Event::Code(text) => self.add(&text, room, code),
            Event::SoftBreak | Event::HardBreak => self.html += "\n<br>",
            Event::Rule => self.html += "\n<hr>",
            _ => {}
        }
    }

    fn add(&mut self, mut text: &str, room: usize, render: fn(&str) -> String) {
        loop {
            let html = render(text);
            if html.len() <= room || text.is_empty() {
                return self.html += &html;
            }
            self.is_cut = true;
            text = &text[..text.floor_char_boundary(text.len() * room / html.len())];
        }
    }

    fn start(&mut self, tag: Tag<'_>, room: usize) {
        let block = |name: &str| (format!("\n<{name}>"), format!("</{name}>"));
        let inline = |name: &str| (format!("<{name}>"), format!("</{name}>"));
        let (opening, closing) = match tag {
            Tag::Paragraph | Tag::HtmlBlock => block("p"),
            // A heading of the model's must not pass for one of ours.
            Tag::Heading { .. } => ("\n<p><strong>".into(), "</strong></p>".into()),
            Tag::BlockQuote(_) => block("blockquote"),
            Tag::CodeBlock(_) => {
                self.is_in_code = true;
                ("\n<pre><code>".into(), "</code></pre>".into())
            }
            Tag::List(first) => block(if first.is_some() { "ol" } else { "ul" }),
            Tag::Item => block("li"),
            Tag::Table(_) => block("table"),
            Tag::TableHead | Tag::TableRow => block("tr"),
            Tag::TableCell => inline("td"),
            Tag::Emphasis => inline("em"),
            Tag::Strong => inline("strong"),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                let shown = Some(format!(" ({})", code(&dest_url))).filter(|shown| shown.len() < room);
                // Without a break on each side, `#[1](x)` would come out as a reference.
                (JOINER.into(), shown.unwrap_or_else(|| JOINER.into()))
            }
            _ => Default::default(),
        };
        self.html += &opening;
        self.open_bytes += closing.len();
        self.open.push(closing);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ordinary_markdown_keeps_its_shape() {
        let html = of_markdown("# Faults\n\n- `a<b` is **wrong**, see [this](x.md)\n\n```rs\n@Test\n\nf()\n```", 1000);
        let expected = "<div>\n<p><strong>Faults</strong></p>\n<ul>\n<li><code>a&lt;b</code> is <strong>wrong</strong>, see \
            \u{2060}this (<code>x.md</code>)</li></ul>\n<pre><code>&#x40;Test&#xa;&#xa;f()&#xa;</code></pre></div>";
        assert_eq!(html, expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded::config() })]
        #[test]
        fn nothing_is_left_that_a_forge_acts_on(
            text in r"(@|&#64;|&commat;|all|#|&#35;|1|fixes |/approve|\n|\r|\n\n|    |```|`|\*|>|- |!|\[|\]|\(|\)|https://|a\.test|<|<!--|<img src=|\\| |\|){0,30}",
            most in 0..400_usize,
        ) {
            let html = of_markdown(&text, most);
            prop_assert!(html.len() <= most + 120 && html.lines().all(|line| line.starts_with('<')), "{html}");
            let mut blocks = Parser::new(&html).filter(|event| matches!(event, Event::Start(_)));
            prop_assert_eq!((blocks.next(), blocks.next()), (Some(Event::Start(Tag::HtmlBlock)), None));
            let ours = Regex::new("</?(div|p|br|hr|em|strong|ul|ol|li|blockquote|pre|code|table|tr|td)>").unwrap();
            prop_assert!(!ours.replace_all(&html, "").contains(['<', '@']) && !html.contains("://"), "{html}");
            let prose = Regex::new("<code>.*?</code>").unwrap().replace_all(&html, " ");
            prop_assert!(!Regex::new("&#x(40|23);[a-z0-9]").unwrap().is_match(&prose), "{html}");
        }
    }
}
