//! Text as it may be shown in a terminal or a CI log.

/// Control characters, and those that reorder or break a line.
fn steers_display(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that neither a terminal nor a CI runner will obey. Line breaks and tabs stay.
pub fn inert(text: &str) -> String {
    let stripped = anstream::adapter::strip_str(text).to_string();
    let plain = stripped.replace(|c| steers_display(c) && !matches!(c, '\n' | '\t'), "");
    // Runners obey `::` at the start of a trimmed line and `##[` anywhere, and may skip invisible characters.
    let mut shown = String::with_capacity(plain.len());
    for line in plain.split_inclusive('\n') {
        let skeleton: String = line.chars().filter(|&c| c.is_ascii() || c.is_alphanumeric()).collect();
        let mut line = line.to_owned();
        if skeleton.trim_start().starts_with("::") {
            line = line.replacen(':', "\\:", 1);
        }
        if skeleton.contains("##[") || skeleton.contains("##vso[") {
            line = line.replace('[', "\\[");
        }
        shown.push_str(&line);
    }
    shown
}

/// The same on one line, of at most `limit` characters.
pub fn inert_line(text: &str, limit: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let mut line: Vec<char> = words.take(limit.saturating_add(1)).collect();
    if line.len() > limit {
        line.truncate(limit.saturating_sub(1));
        line.push('…');
    }
    inert(&String::from_iter(line))
}

/// JSON that decodes to the same value, and that neither a terminal nor a CI runner will obey.
pub fn inert_json(json: String) -> String {
    // Outside its strings JSON has none of these characters, so escaping them anywhere is safe.
    let escapes = |c: char| c == '#' || (c > '~' && steers_display(c));
    if !json.contains(escapes) {
        return json;
    }
    let mut shown = String::with_capacity(json.len() + 16);
    let mut chars = json.chars().peekable();
    while let Some(c) = chars.next() {
        let harmless_hash = c == '#' && chars.peek().is_some_and(|&next| next.is_ascii() && !"[v".contains(next));
        if escapes(c) && !harmless_hash {
            shown.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// An answer that nothing will obey. One that is JSON still decodes to the same value.
pub fn inert_answer(answer: &str) -> String {
    match serde_json::from_str::<serde::de::IgnoredAny>(answer) {
        // In JSON a bare carriage return is only white space.
        Ok(_) => inert_json(answer.trim_end().replace('\r', "")),
        Err(_) => inert(answer.trim_end()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn obeyed(text: &str) -> bool {
        let text = text.replace('\u{200b}', "");
        text.contains("##[")
            || text.contains("##vso[")
            || text.lines().any(|line| line.trim_start().starts_with("::"))
            || text.contains(['\x1b', '\r', '\u{9b}'])
    }

    #[test]
    fn ordinary_text_is_unchanged() {
        let text = "## Résumé\n\tuse std::io; // a[0]\n";
        assert_eq!(inert(text), text);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn nothing_shown_is_obeyed(text in "(#|##|:|::|\\[|vso| |\n|\r|\u{1b}|\u{1b}\\[0m|\u{9b}|\u{200b}|\\\\|a){0,12}") {
            prop_assert!(!obeyed(&inert(&text)));
            prop_assert!(!obeyed(&inert_line(&text, 8)));
            let json = inert_json(serde_json::to_string(&text).unwrap());
            prop_assert!(!obeyed(&json));
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
