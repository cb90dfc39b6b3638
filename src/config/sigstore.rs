//! The `[sigstore]` table: the instance that certifies the job's identity. There is no default, as the public instance
//! publishes the repository's name.

use reqwest::Url;

use super::document::{Document, Role};
use super::error::ConfigError;
use super::listing::ListedSetting;
use super::place::Place;
use super::schema::ConfigFile;
use super::values::{has_credentials, is_local_address, label, web_url};

#[derive(Debug, Clone, PartialEq)]
pub struct Sigstore {
    pub fulcio: Url,
    /// At least one of these two is set, to show that the signature was made in the certificate's few minutes.
    pub rekor: Option<Url>,
    pub timestamp: Option<Url>,
    pub audience: String,
}

/// The instance that the files have named so far.
#[derive(Default)]
pub(super) struct SigstoreChoice(Option<(Sigstore, Place, Role)>);

impl SigstoreChoice {
    /// A later file's table replaces an earlier one's, so the organisation's wins.
    pub fn apply(
        &mut self,
        document: &Document,
        file: &ConfigFile,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        let Some(table) = &file.sigstore else { return Ok(()) };
        let place = document.place(&table.fulcio_url);
        document.refuse_project("[sigstore]", &place)?;
        let audience = document.optional(&table.audience, |text| label("`audience`", text))?;
        let instance = Sigstore {
            fulcio: document.check(&table.fulcio_url, |text| address(text))?,
            rekor: document.optional(&table.rekor_url, |text| address(text))?,
            timestamp: document.optional(&table.timestamp_url, |text| address(text))?,
            audience: audience.unwrap_or_else(|| "sigstore".to_owned()),
        };
        if instance.rekor.is_none() && instance.timestamp.is_none() {
            return Err(place.error("nothing would date the signature; add `rekor_url` or `timestamp_url`"));
        }
        match self.0.as_ref().filter(|(earlier, ..)| *earlier != instance) {
            Some((_, at, Role::Organisation)) => {
                return Err(place.error(format!("{at} names another Sigstore instance; make them agree")));
            }
            Some((_, at, _)) => notices.push(format!("{place} replaces the Sigstore instance of {at}")),
            None => {}
        }
        self.0 = Some((instance, place, document.role));
        Ok(())
    }

    pub fn instance(&self) -> Option<Sigstore> {
        self.0.as_ref().map(|(instance, ..)| instance.clone())
    }

    pub fn entries(&self) -> Vec<ListedSetting> {
        let Some((Sigstore { fulcio, rekor, timestamp, .. }, place, _)) = &self.0 else { return Vec::new() };
        let urls = [("fulcio_url", Some(fulcio)), ("rekor_url", rekor.as_ref()), ("timestamp_url", timestamp.as_ref())];
        let entry = |(key, url): (&str, Option<&Url>)| {
            Some(ListedSetting::new(&format!("sigstore.{key}"), url?.as_str(), Some(place)))
        };
        urls.into_iter().filter_map(entry).collect()
    }
}

fn address(text: &str) -> Result<Url, String> {
    let url = web_url(text.trim()).filter(|url| !has_credentials(url) && url.query().is_none());
    url.filter(|url| url.scheme() == "https" || is_local_address(url))
        .ok_or_else(|| "write an address such as https://sigstore.example.com, without a credential or `?`".to_owned())
}
