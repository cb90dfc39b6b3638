//! The `[organisation]` table: which policy this is, and how long it holds.

use chrono::{DateTime, Utc};

use super::document::{Document, Role};
use super::error::ConfigError;
use super::listing::ListedSetting;
use super::place::Place;
use super::schema::ConfigFile;
use super::values::label;
use crate::text::last_moment;

#[derive(Debug, Clone)]
pub struct PolicyIdentity {
    pub id: String,
    pub version: String,
    expires: Option<(DateTime<Utc>, Place)>,
    place: Place,
}

impl PolicyIdentity {
    /// An organisation's policy must have the table, and no other file may.
    pub(super) fn read(document: &Document, file: &ConfigFile) -> Result<Option<Self>, ConfigError> {
        let table = match (&file.organisation, document.role) {
            (Some(table), Role::Organisation) => table,
            (None, Role::Organisation) => {
                return Err(Place::File(document.name.clone())
                    .error("an organisation's policy needs an [organisation] table with `id` and `version`; add it"));
            }
            (Some(table), _) => {
                return Err(document.place(&table.id).error(
                    "[organisation] belongs in a signed policy; name this file in COUNTERFOIL_ORG_POLICY, or remove the table",
                ));
            }
            (None, _) => return Ok(None),
        };
        let moment = |value: &toml::Value| last_moment("expires", value);
        let expires = table.expires.as_ref().map(|time| Ok((document.check(time, moment)?, document.place(time))));
        Ok(Some(Self {
            id: document.check(&table.id, |id| label("`id`", id))?,
            version: document.check(&table.version, |version| label("`version`", &version.0))?,
            expires: expires.transpose()?,
            place: document.place(&table.id),
        }))
    }

    pub(super) fn entry(&self) -> ListedSetting {
        let expires = self.expires.as_ref().map(|(time, _)| time);
        let value = serde_json::json!({ "id": self.id, "version": self.version, "expires": expires });
        ListedSetting::new("organisation", value, Some(&self.place))
    }

    pub fn check_expiry(&self, now: DateTime<Utc>) -> Result<(), ConfigError> {
        match &self.expires {
            Some((time, place)) if now > *time => Err(place.clone().error(format!(
                "the organisation's policy `{}` expired at {time}; ask its owner for a current, signed one",
                self.id
            ))),
            _ => Ok(()),
        }
    }
}
