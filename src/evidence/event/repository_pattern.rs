//! Names some repositories, as a CI job's environment spells them.

use std::fmt;

use crate::text::wildcard;

const MAX_BYTES: usize = 512;

/// Such as `acme/shop` or `acme/*`. Case is ignored, as forges do, and `*` stands for any text, `/` included.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RepositoryPattern(String);

impl RepositoryPattern {
    /// Refuses what could match no repository, such as a URL or a list.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let is_name =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+*".contains(c));
        if text.len() <= MAX_BYTES && text.contains(['/', '*']) && text.split('/').all(is_name) {
            Ok(Self(text))
        } else {
            Err("write one repository with its owner and without its server, such as acme/shop, or acme/* for several"
                .to_owned())
        }
    }

    pub fn matches(&self, repository: &str) -> bool {
        wildcard(&self.0, &repository.to_ascii_lowercase())
    }

    /// Whether it is `*` alone, which also stands for runs that name no repository.
    pub fn is_universal(&self) -> bool {
        self.0.chars().all(|c| c == '*')
    }
}

impl fmt::Display for RepositoryPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_ignores_case_and_covers_whole_names() {
        let matches = |pattern, name| RepositoryPattern::parse(pattern).unwrap().matches(name);
        assert!(matches(" Acme/* ", "ACME/group/shop") && matches("acme/shop", "Acme/Shop") && matches("*", "a/b"));
        assert!(!matches("acme/*", "acme-evil/shop") && !matches("acme/shop", "acme/shop2"));
        assert!(!matches("acme/*", "evil/acme/shop"));
        for slip in ["", "shop", "acme/", "https://example.com/acme/shop", "acme/a, acme/b", "^acme/.*$"] {
            assert!(RepositoryPattern::parse(slip).is_err(), "{slip}");
        }
    }
}
