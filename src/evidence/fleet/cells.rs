//! Several short texts in one allocation, as a report may keep them for a great many runs.

const SEPARATOR: &str = "\0";

#[derive(Debug)]
pub struct Cells(Box<str>);

impl Cells {
    pub fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let texts = texts.into_iter().map(|text| text.replace(SEPARATOR, "\u{fffd}"));
        Self(Vec::from_iter(texts).join(SEPARATOR).into())
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split(SEPARATOR)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_text_can_shift_the_cells_after_it() {
        let cells = super::Cells::new(["", "a\0b", "c", ""]);
        assert_eq!(Vec::from_iter(cells.iter()), ["", "a\u{fffd}b", "c", ""]);
    }
}
