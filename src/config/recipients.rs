//! Allow-lists for who may receive the conversation.

use super::document::{Document, Role};
use super::error::ConfigError;
use super::listing::ListedSetting;
use super::place::Place;
use super::schema::ConfigFile;
use super::spanned::Spanned;
use super::values::{label, web_url};
use crate::evidence::event::{Jurisdiction, Recipient};

/// A recipient must be on every list.
#[derive(Debug, Clone)]
pub struct AllowList {
    pub allowed: Allowed,
    pub place: Place,
    role: Role,
}

/// The entries of one list, in lower case.
#[derive(Debug, Clone)]
pub enum Allowed {
    Jurisdictions(Vec<Jurisdiction>),
    /// By their ids.
    Providers(Vec<String>),
    Hosts(Vec<String>),
}

impl Allowed {
    /// The setting that holds this kind of list.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Jurisdictions(_) => "jurisdiction.allow",
            Self::Providers(_) => "recipients.providers",
            Self::Hosts(_) => "recipients.hosts",
        }
    }

    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Jurisdictions(all) => all.iter().map(Jurisdiction::as_str).collect(),
            Self::Providers(all) | Self::Hosts(all) => all.iter().map(String::as_str).collect(),
        }
    }

    pub fn admits(&self, recipient: &Recipient) -> bool {
        match self {
            Self::Jurisdictions(all) => recipient.jurisdiction.as_ref().is_some_and(|its| all.contains(its)),
            Self::Providers(ids) => ids.contains(&recipient.id.to_lowercase()),
            Self::Hosts(hosts) => covers_host(hosts, &recipient.host.to_lowercase()),
        }
    }

    /// Whether `other` is the same kind of list, and has an entry that this one would not admit.
    fn is_widened_by(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Jurisdictions(ours), Self::Jurisdictions(theirs)) => theirs.iter().any(|name| !ours.contains(name)),
            (Self::Providers(ours), Self::Providers(theirs)) => theirs.iter().any(|id| !ours.contains(id)),
            (Self::Hosts(ours), Self::Hosts(theirs)) => theirs.iter().any(|host| !covers_host(ours, host)),
            _ => false,
        }
    }
}

impl AllowList {
    pub(super) fn entry(&self) -> ListedSetting {
        ListedSetting::new(self.allowed.key(), self.allowed.names(), Some(&self.place))
    }
}

/// An entry without a port covers every port, and `*.` covers the names below a domain.
pub(super) fn covers_host(entries: &[String], host: &str) -> bool {
    let without_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map(|(name, _)| name);
    entries.iter().any(|entry| {
        without_port.into_iter().chain([host]).any(|host| match entry.strip_prefix('*') {
            Some(domain) => host.ends_with(domain),
            None => host == entry,
        })
    })
}

pub(super) fn apply(
    lists: &mut Vec<AllowList>,
    document: &Document,
    file: &ConfigFile,
    notices: &mut Vec<String>,
) -> Result<(), ConfigError> {
    let mut add = |allowed, place| add(lists, AllowList { allowed, place, role: document.role }, notices);
    if let Some(list) = &file.jurisdiction.allow {
        let names = read(document, list, |text| name_entry(text).map(|name| Jurisdiction::new(&name)))?;
        add(Allowed::Jurisdictions(names), document.place(list));
    }
    if let Some(list) = &file.recipients.providers {
        add(Allowed::Providers(read(document, list, name_entry)?), document.place(list));
    }
    if let Some(list) = &file.recipients.hosts {
        add(Allowed::Hosts(read(document, list, host_entry)?), document.place(list));
    }
    Ok(())
}

fn read<T>(
    document: &Document,
    list: &Spanned<Vec<Spanned<String>>>,
    convert: fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, ConfigError> {
    list.get_ref().iter().map(|entry| document.check(entry, |text| convert(text))).collect()
}

fn add(lists: &mut Vec<AllowList>, list: AllowList, notices: &mut Vec<String>) {
    let AllowList { allowed, place, role } = &list;
    if let Allowed::Hosts(hosts) = allowed {
        let remarks = hosts.iter().filter_map(|host| Some((host, advice_if_unmatchable(host)?)));
        notices.extend(remarks.map(|(host, why)| format!("{place}: `{host}` matches no host; {why}")));
    }
    // The configuration's list is a default, which the operator's policies replace.
    if *role == Role::Policy {
        lists.retain(|earlier| earlier.allowed.key() != allowed.key() || earlier.role != Role::Config);
    }
    if *role != Role::Organisation
        && let Some(earlier) = lists.iter().find(|earlier| earlier.allowed.is_widened_by(allowed))
    {
        notices.push(format!("{place} cannot widen `{}`, which is limited at {}", allowed.key(), earlier.place));
    }
    lists.push(list);
}

/// Advice for a host entry that can never match, because no URL spells its host that way.
fn advice_if_unmatchable(host: &str) -> Option<&'static str> {
    let name = host.strip_prefix("*.").unwrap_or(host);
    if name.starts_with('.') {
        return Some("write `*.` before a domain for the names below it");
    }
    match web_url(&format!("https://{name}")).zip(web_url(&format!("http://{name}"))) {
        Some((secure, plain)) if secure.port() != plain.port() => Some("leave out the port that the scheme implies"),
        Some((url, _)) if url.authority() == name => None,
        _ => Some("write it as in a URL, such as llm.example.com, 10.0.0.5:8080 or [::1]"),
    }
}

pub(super) fn host_entry(text: &str) -> Result<String, String> {
    let text = label("each entry", text)?.to_lowercase();
    let name = text.strip_prefix("*.").unwrap_or(&text);
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c)) {
        return Err("write a host alone, such as llm.example.com, *.example.com or 10.0.0.5:8080".to_owned());
    }
    Ok(text)
}

fn name_entry(text: &str) -> Result<String, String> {
    let text = label("each entry", text)?.to_lowercase();
    if text.contains(',') {
        return Err("put each entry in quotes of its own, as in [\"a\", \"b\"]".to_owned());
    }
    Ok(text)
}
