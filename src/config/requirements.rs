//! The `[require]` table: what a run must have before it spends. No later file lifts a requirement.

use super::document::Document;
use super::error::ConfigError;
use super::listing::ListedSetting;
use super::model_pattern::ModelPattern;
use super::place::Place;
use super::provider::Provider;
use super::schema::RequireTable;

/// Each is set to the place that requires it.
#[derive(Debug, Clone, Default)]
pub struct Requirements {
    pub archive: Option<Place>,
    pub allowance: Option<Place>,
    pub lasting_key: Option<Place>,
    pub details: Option<Place>,
    /// A model must be on every list.
    pub models: Vec<(Vec<ModelPattern>, Place)>,
}

impl Requirements {
    pub(super) fn apply(
        &mut self,
        document: &Document,
        table: &RequireTable,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        for (required, value) in [
            (&mut self.archive, &table.archive),
            (&mut self.allowance, &table.allowance),
            (&mut self.lasting_key, &table.lasting_key),
            (&mut self.details, &table.details),
        ] {
            let Some(value) = value else { continue };
            let place = document.place(value);
            match (*value.get_ref(), &*required) {
                (true, _) => *required = Some(place),
                (false, Some(earlier)) => notices.push(format!("{place} cannot lift what {earlier} requires")),
                (false, None) => {}
            }
        }
        if let Some(list) = &table.models {
            let patterns = list.get_ref().iter().map(|entry| document.check(entry, |text| ModelPattern::parse(text)));
            self.models.push((patterns.collect::<Result<_, _>>()?, document.place(list)));
        }
        Ok(())
    }

    pub fn admit_model(&self, Provider { id, model, .. }: &Provider) -> Result<(), String> {
        let refusing = self.models.iter().find(|(patterns, _)| !patterns.iter().any(|it| it.matches(model)));
        let Some((patterns, place)) = refusing else { return Ok(()) };
        let names: Vec<&str> = patterns.iter().map(ModelPattern::as_str).collect();
        let allowed = if names.is_empty() { "none".to_owned() } else { format!("only {}", names.join(", ")) };
        Err(format!(
            "provider `{id}` has the model `{model}`, and `require.models` ({place}) allows {allowed}; choose a model \
             that the rule allows"
        ))
    }

    pub(super) fn entries(&self) -> Vec<ListedSetting> {
        let switches = [
            ("require.archive", &self.archive),
            ("require.allowance", &self.allowance),
            ("require.lasting_key", &self.lasting_key),
            ("require.details", &self.details),
        ];
        let set = switches.into_iter().filter(|(_, place)| place.is_some());
        let lists = self.models.iter().map(|(list, place)| ListedSetting::new("require.models", list, Some(place)));
        set.map(|(key, place)| ListedSetting::new(key, true, place.as_ref())).chain(lists).collect()
    }
}
