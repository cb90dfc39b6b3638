//! The text of one file, and positions in it.

use sha2::{Digest, Sha256};

use super::error::ConfigError;
use super::place::Place;
use super::schema::ConfigFile;
use super::spanned::Spanned;
use super::toml_errors;
use crate::evidence::event::{Layer, Source};

/// The size limit of one configuration or policy file.
pub const MAX_BYTES: usize = 256 * 1024;

const BUILT_IN: [(&str, &str); 4] = [
    ("read-only", include_str!("../../policies/read-only.toml")),
    ("edit", include_str!("../../policies/edit.toml")),
    ("eu-only", include_str!("../../policies/eu-only.toml")),
    ("strict-local", include_str!("../../policies/strict-local.toml")),
];

#[derive(Debug, Clone, PartialEq)]
pub struct Document {
    /// A path, or `built-in:NAME`.
    pub name: String,
    pub role: Role,
    pub text: String,
}

/// Whose file a document is. Documents apply in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Config,
    /// Its restrictions bind the sources that follow.
    Policy,
    /// Only restricts.
    Organisation,
    /// Only restricts.
    Project,
}

impl Role {
    pub(super) fn layer(self) -> Layer {
        match self {
            Self::Config | Self::Policy => Layer::Operator,
            Self::Organisation => Layer::Organisation,
            Self::Project => Layer::Project,
        }
    }

    pub(super) fn only_restricts(self) -> bool {
        self.layer() != Layer::Operator
    }
}

pub fn built_in(name: &str) -> Option<Document> {
    let (name, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
    Some(Document { name: format!("built-in:{name}"), role: Role::Policy, text: (*text).to_owned() })
}

pub fn built_in_names() -> Vec<&'static str> {
    BUILT_IN.iter().map(|(name, _)| *name).collect()
}

impl Document {
    /// Whether the text presents itself as an organisation's policy.
    pub fn names_organisation(&self) -> bool {
        self.parse().is_ok_and(|file| file.organisation.is_some())
    }

    pub(super) fn parse(&self) -> Result<ConfigFile, ConfigError> {
        if self.text.len() > MAX_BYTES {
            let problem = format!("the file is larger than {} KiB; check that it is the right one", MAX_BYTES / 1024);
            return Err(Place::File(self.name.clone()).error(problem));
        }
        // A failed download leaves an empty file, and the run would go on without the policy's denials.
        if self.role == Role::Policy && self.text.trim().is_empty() {
            let problem = "the policy is empty; restore its content, or leave out this --policy";
            return Err(Place::File(self.name.clone()).error(problem));
        }
        toml::from_str(&self.text).map_err(|fault| {
            let offset = fault.span().map_or(0, |span| span.start);
            let line = self.text.split('\n').nth(self.line_at(offset) - 1).unwrap_or_default();
            self.place_at(offset).error(toml_errors::explain(fault.message(), line))
        })
    }

    pub(super) fn source(&self) -> Source {
        Source::new(self.role.layer(), self.name.clone(), hex::encode(Sha256::digest(&self.text)))
    }

    pub(super) fn place<T>(&self, value: &Spanned<T>) -> Place {
        self.place_at(value.offset())
    }

    /// Converts a value, and reports a problem at its line.
    pub(super) fn check<T, U>(
        &self,
        value: &Spanned<T>,
        convert: impl FnOnce(&T) -> Result<U, String>,
    ) -> Result<U, ConfigError> {
        convert(value.get_ref()).map_err(|problem| self.place(value).error(problem))
    }

    /// The same for a key that may be absent.
    pub(super) fn optional<T, U>(
        &self,
        key: &Option<Spanned<T>>,
        convert: impl FnOnce(&T) -> Result<U, String>,
    ) -> Result<Option<U>, ConfigError> {
        key.as_ref().map(|value| self.check(value, convert)).transpose()
    }

    /// Refuses a setting that could grant, in a file that may only restrict.
    pub(super) fn require_operator(&self, what: &str, place: &Place) -> Result<(), ConfigError> {
        if self.role.only_restricts() {
            let problem =
                format!("this file can only restrict; move {what} to the operator's configuration (--config)");
            return Err(place.clone().error(problem));
        }
        Ok(())
    }

    /// Refuses a setting in the repository's own file, which a pull request could change.
    pub(super) fn refuse_project(&self, what: &str, place: &Place) -> Result<(), ConfigError> {
        if self.role == Role::Project {
            return Err(place
                .clone()
                .error(format!("move {what} to the organisation's policy, or the operator's (--config)")));
        }
        Ok(())
    }

    /// Refuses a table that means something only under an organisation's signature.
    pub(super) fn require_organisation(&self, what: &str, place: &Place) -> Result<(), ConfigError> {
        if self.role != Role::Organisation {
            let problem = format!("{what} belongs in an organisation's signed policy; move it there, or remove it");
            return Err(place.clone().error(problem));
        }
        Ok(())
    }

    fn place_at(&self, offset: usize) -> Place {
        Place::Line { file: self.name.clone(), line: self.line_at(offset) }
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + memchr::memchr_iter(b'\n', &self.text.as_bytes()[..offset.min(self.text.len())]).count()
    }
}
