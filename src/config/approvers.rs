//! The `[[approvers]]` tables: whose keys an organisation lets approve a call.

use serde_json::json;

use super::document::Document;
use super::error::ConfigError;
use super::listing::ListedSetting;
use super::place::Place;
use super::schema::ConfigFile;
use super::values::label;
use crate::evidence::signing::PublicKey;

/// A key must be on the list of every policy that has one, so that a job's own policy cannot add to the machine's.
#[derive(Debug, Clone, Default)]
pub struct Approvers(Vec<ApproverList>);

#[derive(Debug, Clone)]
struct ApproverList {
    named: Vec<(String, PublicKey)>,
    place: Place,
}

impl ApproverList {
    fn name_of(&self, public_key: &str) -> Result<&str, String> {
        let found = self.named.iter().find(|(_, key)| key.line() == public_key);
        found.map(|(name, _)| name.as_str()).ok_or_else(|| {
            let names: Vec<&str> = self.named.iter().map(|(name, _)| name.as_str()).collect();
            let who = if names.is_empty() { "nobody".to_owned() } else { format!("only {}", names.join(", ")) };
            format!("the organisation's policy ({}) lets {who} approve, and not the key {public_key}", self.place)
        })
    }
}

impl Approvers {
    pub(super) fn apply(&mut self, document: &Document, file: &ConfigFile) -> Result<(), ConfigError> {
        let Some(tables) = &file.approvers else { return Ok(()) };
        let place = tables.first().map_or(Place::File(document.name.clone()), |table| document.place(&table.name));
        document.require_organisation("[[approvers]]", &place)?;
        let mut list = ApproverList { named: Vec::new(), place };
        for table in tables {
            let key = document.check(&table.key, |text| PublicKey::of_setting(text))?;
            if list.name_of(key.line()).is_ok() {
                return Err(document.place(&table.key).error("an earlier approver has this key; give each their own"));
            }
            list.named.push((document.check(&table.name, |name| label("`name`", name))?, key));
        }
        self.0.push(list);
        Ok(())
    }

    pub fn keys(&self) -> impl Iterator<Item = &PublicKey> {
        self.0.iter().flat_map(|list| &list.named).map(|(_, key)| key)
    }

    /// The organisation's name for the key's holder. `None` if no policy says who may approve.
    pub fn name_of(&self, public_key: &str) -> Result<Option<&str>, String> {
        let names: Vec<&str> = self.0.iter().map(|list| list.name_of(public_key)).collect::<Result<_, _>>()?;
        Ok(names.first().copied())
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = ListedSetting> {
        self.0.iter().map(|ApproverList { named, place }| {
            let named: Vec<_> = named.iter().map(|(name, key)| json!({ "name": name, "key": key.line() })).collect();
            ListedSetting::new("approvers", named, Some(place))
        })
    }
}
