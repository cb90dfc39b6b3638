//! One setting that later sources may make stricter, and where it was set.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::document::{Document, Role};
use super::error::ConfigError;
use super::listing::ListedSetting;
use super::place::Place;
use super::schema::WorkspaceAccess;
use super::spanned::Spanned;

/// A value that can be more or less permissive.
pub trait Narrow: PartialEq + Sized {
    /// What both permit.
    fn narrow(&self, other: &Self) -> Self;
}

impl Narrow for u64 {
    fn narrow(&self, other: &Self) -> Self {
        *self.min(other)
    }
}

/// `None` is no ceiling.
impl Narrow for Option<f64> {
    fn narrow(&self, other: &Self) -> Self {
        self.iter().chain(other).copied().reduce(f64::min)
    }
}

/// `None` is no ceiling.
impl Narrow for Option<u64> {
    fn narrow(&self, other: &Self) -> Self {
        self.iter().chain(other).copied().min()
    }
}

impl Narrow for f64 {
    fn narrow(&self, other: &Self) -> Self {
        self.min(*other)
    }
}

impl Narrow for Duration {
    fn narrow(&self, other: &Self) -> Self {
        *self.min(other)
    }
}

impl Narrow for WorkspaceAccess {
    fn narrow(&self, other: &Self) -> Self {
        *self.min(other)
    }
}

/// `true` permits and `false` forbids.
impl Narrow for bool {
    fn narrow(&self, other: &Self) -> Self {
        *self && *other
    }
}

impl Narrow for Vec<String> {
    fn narrow(&self, other: &Self) -> Self {
        self.iter().filter(|name| other.contains(name)).cloned().collect()
    }
}

/// Each path stands for its whole tree.
impl Narrow for Vec<PathBuf> {
    fn narrow(&self, other: &Self) -> Self {
        let under = |path: &PathBuf, trees: &Self| trees.iter().any(|tree| path.starts_with(tree));
        let ours = self.iter().filter(|path| under(path, other));
        let theirs = other.iter().filter(|path| under(path, self) && !self.contains(path));
        let mut both: Self = ours.cloned().collect();
        let more: Self = theirs.filter(|path| !under(path, &both)).cloned().collect();
        both.extend(more);
        both
    }
}

pub struct Narrowable<T> {
    key: &'static str,
    pub value: T,
    /// The policy file that set `value`. Later sources can only narrow it.
    pub fixed_by: Option<Place>,
    pub set_at: Option<Place>,
    /// A file that allows no more than `value`, whatever a flag says.
    held_at: Option<Place>,
}

impl<T: Narrow> Narrowable<T> {
    pub fn with_default(key: &'static str, value: T) -> Self {
        Self { key, value, fixed_by: None, set_at: None, held_at: None }
    }

    pub fn set(&mut self, wanted: T, place: Place, role: Role, notices: &mut Vec<String>) {
        if role.only_restricts() {
            return self.restrict(wanted, place, role, notices);
        }
        if let Some(policy) = &self.fixed_by {
            let narrowed = wanted.narrow(&self.value);
            if narrowed != wanted {
                notices.push(format!("{place} cannot widen `{}`, which the policy limits at {policy}", self.key));
                self.value = narrowed;
                return;
            }
        }
        if wanted != self.value {
            self.held_at = None;
        }
        self.value = wanted;
        self.set_at = Some(place.clone());
        if role == Role::Policy {
            self.held_at = Some(place.clone());
            self.fixed_by = Some(place);
        }
    }

    /// A limit that a policy implies by its other keys. Unlike a key of its own, it never grants.
    pub fn limit_to(&mut self, most: T, place: Place, role: Role, notices: &mut Vec<String>) {
        if role == Role::Policy {
            self.fixed_by = Some(place.clone());
        }
        self.restrict(most, place, role, notices);
    }

    fn restrict(&mut self, wanted: T, place: Place, role: Role, notices: &mut Vec<String>) {
        let narrowed = self.value.narrow(&wanted);
        // An organisation's budget and hosts are usually above the operator's. They are only ceilings, so get no notice.
        let is_list = matches!(self.key, "sandbox.hosts" | "sandbox.services");
        let is_ceiling = role == Role::Organisation && (self.key.starts_with("budget.") || is_list);
        if wanted.narrow(&self.value) != wanted && !is_ceiling {
            let limit = self.set_at.as_ref().map_or("by default".to_owned(), |earlier| format!("at {earlier}"));
            notices.push(format!("{place} cannot widen `{}`, which is limited {limit}", self.key));
        }
        if narrowed == wanted {
            self.held_at = Some(place.clone());
        }
        if narrowed != self.value {
            if let Some(earlier) = &self.set_at {
                notices.push(format!(
                    "{earlier} asks for more than {place} allows in `{}`, so that limit holds",
                    self.key
                ));
            }
            (self.value, self.set_at) = (narrowed, Some(place));
        }
    }

    /// How to raise this limit: by its flag, unless it has none or a file holds it down.
    pub fn remedy(&self, flag: Option<&str>) -> String {
        match (self.held_at.as_ref(), flag) {
            (None, Some(flag)) => format!("raise {flag}"),
            (held_at, _) => {
                let place = held_at.or(self.set_at.as_ref()).map(|place| format!(" at {place}"));
                format!("raise `{}`{}", self.key, place.unwrap_or_default())
            }
        }
    }

    pub fn entry(&self, shown: impl Serialize) -> ListedSetting {
        ListedSetting::new(self.key, shown, self.set_at.as_ref())
    }

    pub fn read<Raw>(
        &mut self,
        document: &Document,
        raw: &Option<Spanned<Raw>>,
        notices: &mut Vec<String>,
        convert: impl FnOnce(&Raw) -> Result<T, String>,
    ) -> Result<(), ConfigError> {
        if let Some(raw) = raw {
            self.set(document.check(raw, convert)?, document.place(raw), document.role, notices);
        }
        Ok(())
    }

    pub fn flag(
        &mut self,
        flag: &'static str,
        value: Option<Result<T, String>>,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        if let Some(value) = value {
            let value = value.map_err(|problem| Place::Flag(flag).error(problem))?;
            self.set(value, Place::Flag(flag), Role::Config, notices);
        }
        Ok(())
    }
}

impl<Item> Narrowable<Vec<Item>>
where
    Vec<Item>: Narrow,
{
    pub fn read_list(
        &mut self,
        document: &Document,
        raw: &Option<Spanned<Vec<Spanned<String>>>>,
        notices: &mut Vec<String>,
        convert: impl Fn(&str) -> Result<Item, String>,
    ) -> Result<(), ConfigError> {
        if let Some(raw) = raw {
            let items = raw.get_ref().iter().map(|item| document.check(item, |text| convert(text)));
            self.set(items.collect::<Result<_, _>>()?, document.place(raw), document.role, notices);
        }
        Ok(())
    }
}
