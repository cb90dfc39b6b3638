//! The manual's pages, taken apart.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

#[derive(Default)]
pub struct Page {
    /// From the top of the repository.
    pub name: String,
    pub path: PathBuf,
    /// Each with its language, which is empty for an indented block.
    pub blocks: Vec<(String, String)>,
    pub spans: Vec<String>,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
}

impl Page {
    /// The README, and the Markdown files under docs/ and examples/.
    pub fn all() -> Vec<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let files = ["README.md", "docs", "examples"].into_iter().flat_map(|place| ignore::Walk::new(root.join(place)));
        let paths = files.map(|file| file.unwrap().into_path());
        paths.filter(|path| path.extension().is_some_and(|end| end == "md")).map(Self::read).collect()
    }

    pub fn read(path: impl AsRef<Path>) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let path = root.join(path);
        let text = fs::read_to_string(&path).unwrap();
        let mut page = Self { name: path.strip_prefix(root).unwrap().display().to_string(), path, ..Self::default() };
        let in_html = Regex::new(r#"(?:src|href)="([^"]*)""#).unwrap();
        let (mut inner, mut language) = (String::new(), String::new());
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. } | Tag::CodeBlock(CodeBlockKind::Indented)) => inner.clear(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    (inner, language) = (String::new(), name.into_string())
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string())
                }
                Event::Html(html) | Event::InlineHtml(html) => {
                    page.links.extend(in_html.captures_iter(&html).map(|found| found[1].to_owned()));
                }
                Event::Text(text) => inner += &text,
                Event::Code(code) => {
                    inner += &code;
                    page.spans.push(code.into_string());
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push((std::mem::take(&mut language), inner.clone())),
                Event::End(TagEnd::Heading(_)) => {
                    let kept = inner.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
                    page.anchors.push(kept.to_lowercase().replace(' ', "-"));
                }
                _ => {}
            }
        }
        page
    }

    pub fn samples(&self, language: &str) -> Vec<String> {
        self.blocks.iter().filter(|(found, _)| found == language).map(|(_, text)| text.clone()).collect()
    }
}
