//! What commands print.

use counterfoil::fold::{Shortener, TerminalLines};
use counterfoil::redact::{Redactor, markers};
use counterfoil::text;

use super::samples::samples;
use super::{fuzz, fuzz_text};

fn logs() -> Vec<Vec<u8>> {
    samples("tests/logs", "*.log").into_iter().map(|log| log[log.len().saturating_sub(4_000)..].to_vec()).collect()
}

/// The result fits its room, however the output arrives.
pub fn folding() {
    fuzz(&logs(), 4, |output| {
        let room = 100 + output.len() % 2_000;
        let [whole, pieces] = [usize::MAX, 1 + output.len() % 61].map(|size| {
            let (mut lines, mut folder) = (TerminalLines::default(), Shortener::new(room));
            output.chunks(size).for_each(|chunk| lines.push(chunk, &mut |line| folder.push(line)));
            lines.finish().iter().for_each(|line| folder.push(line));
            folder.finish()
        });
        assert!(whole == pieces && whole.chars().count() <= room, "{whole}\n{pieces}");
        !whole.is_empty()
    });
}

/// A known secret is hidden, and the rest can be restored.
pub fn redaction() {
    const KNOWN: &str = "made-up-key-5f1c09";
    let random = "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0iLoRuX";
    let mut texts = samples("tests/formats", "*.key");
    let lines = [
        format!("Authorization: Bearer {random}\ntoken = \"ghp_{random}\" # {KNOWN}\n"),
        format!("{{\"password\": \"{random}\", \"url\": \"postgres://app:{KNOWN}@db.example.com/a\\n\"}}"),
        format!("export API_KEY='{random}'\nsecret: |\n  {random}\n<password>{random}</password> --token={random}"),
        "Jo <jo.b@firm.internal>, +49 30 1234567, DE89 3704 0044 0532 0130 00, 4539-1488-0343-6467, 203.0.113.7".into(),
    ];
    texts.extend(lines.map(Vec::from));
    fuzz_text(&texts, 1, |original| {
        let (redactor, mut text) = (Redactor::new(b"seed", Vec::new()), original.to_owned());
        redactor.add_secret(KNOWN);
        redactor.text(&mut text);
        assert!(!text.contains(KNOWN) && !redactor.finds_secret(&text), "{text}");
        assert_eq!(text.matches('\n').count(), original.matches('\n').count());
        let mut restored = text.clone();
        for place in markers(&text).collect::<Vec<_>>().into_iter().rev() {
            // What holds a known key is never given back.
            let Some(masked) = redactor.resolve(&text[place.clone()]) else { return true };
            restored.replace_range(place, &masked.value);
        }
        assert_eq!(restored, original);
        text != original
    });
}

/// Text for a log holds no command.
pub fn log_text() {
    fuzz_text(&["::error file=a::b\n ::set-output name=a::b\r\u{1b}[31m##[group]x\n##vso[task.complete]"], 1, |raw| {
        for shown in [text::inert(raw), text::inert_line(raw, 40)] {
            assert!(!shown.contains(['\u{1b}', '\r']), "{shown:?}");
        }
        assert!(!text::inert(raw).lines().any(|line| line.trim_start().starts_with("::")));
        let json = text::inert_json(serde_json::Value::from(raw).to_string());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), raw);
        text::inert(raw) != raw
    });
}
