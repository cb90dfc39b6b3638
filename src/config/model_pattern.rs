//! Names some models, as a provider's `model` spells them.

use serde::Serialize;

use super::values::{check_typing, label};
use crate::text::wildcard;

/// Case is ignored, and `*` stands for any text.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ModelPattern(String);

impl ModelPattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let what = "a model's pattern";
        let text = label(what, text)?.to_lowercase();
        check_typing(what, &text)?;
        if text.contains([',', '|', '{', '?']) {
            return Err(format!("{what} is one name, in which `*` stands for any text; write each by itself"));
        }
        Ok(Self(text))
    }

    pub fn matches(&self, model: &str) -> bool {
        wildcard(&self.0, &model.to_lowercase())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
