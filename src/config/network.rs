//! `network`, `hosts` and `services`. Each is a way round the other two, so a policy that limits one limits all three.

use super::document::{Document, Role};
use super::error::ConfigError;
use super::flags::Flags;
use super::host_rule::{HostRule, NetworkGrants, written};
use super::listing::ListedSetting;
use super::narrowable::Narrowable;
use super::place::Place;
use super::schema::SandboxTable;
use super::spanned::Spanned;

const MOST_ENTRIES: usize = 1_000;

pub type ReadEntry = fn(&str) -> Result<Vec<HostRule>, String>;

pub struct NetworkSettings {
    pub open: Narrowable<bool>,
    hosts: Narrowable<Vec<HostRule>>,
    services: Narrowable<Vec<HostRule>>,
}

impl Default for NetworkSettings {
    fn default() -> Self {
        Self {
            open: Narrowable::with_default("sandbox.network", false),
            hosts: Narrowable::with_default("sandbox.hosts", Vec::new()),
            services: Narrowable::with_default("sandbox.services", Vec::new()),
        }
    }
}

/// Where a table closes the network or lists what may be reached, if it does.
pub fn limited_at(document: &Document, table: &SandboxTable) -> Option<Place> {
    match &table.network {
        Some(open) => (!open.get_ref()).then(|| document.place(open)),
        None => table.hosts.iter().chain(&table.services).next().map(|list| document.place(list)),
    }
}

/// A file that only restricts may name many services with one entry.
pub fn service_reader(role: Role) -> ReadEntry {
    if role.only_restricts() { HostRule::of_service_limit } else { HostRule::of_service }
}

/// Reads `hosts` or `services`.
pub fn read_rules(
    document: &Document,
    list: &Spanned<Vec<Spanned<String>>>,
    read: ReadEntry,
) -> Result<Vec<HostRule>, ConfigError> {
    document.check(list, |entries| check_count(entries.len()))?;
    let rules = list.get_ref().iter().map(|entry| document.check(entry, |text| read(text)));
    Ok(rules.collect::<Result<Vec<_>, _>>()?.concat())
}

fn check_count(entries: usize) -> Result<(), String> {
    match entries {
        0..=MOST_ENTRIES => Ok(()),
        _ => Err(format!("a list has at most {MOST_ENTRIES} entries; shorten it, for hosts by writing *.example.com")),
    }
}

pub fn host_reader(role: Role) -> ReadEntry {
    if role.only_restricts() { HostRule::of_hosts } else { HostRule::of_granted_hosts }
}

impl NetworkSettings {
    pub fn apply(
        &mut self,
        document: &Document,
        table: &SandboxTable,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        let role = document.role;
        let limit = limited_at(document, table).filter(|_| role == Role::Policy || role.only_restricts());
        self.open.read(document, &table.network, notices, |open| Ok(*open))?;
        if let (None, Some(place)) = (&table.network, &limit) {
            self.open.limit_to(false, place.clone(), role, notices);
        }
        let hosts = (&mut self.hosts, &table.hosts, host_reader(role));
        for (setting, list, read) in [hosts, (&mut self.services, &table.services, service_reader(role))] {
            match (list, &limit) {
                (Some(list), _) => setting.set(read_rules(document, list, read)?, document.place(list), role, notices),
                (None, Some(place)) => setting.limit_to(Vec::new(), place.clone(), role, notices),
                (None, None) => {}
            }
        }
        Ok(())
    }

    pub fn apply_flags(&mut self, flags: &Flags, notices: &mut Vec<String>) -> Result<(), ConfigError> {
        let rules = |entries: &[String], read: ReadEntry| {
            let rules = entries.iter().map(|entry| read(entry).map_err(|problem| format!("{entry:?}: {problem}")));
            let rules = check_count(entries.len()).and_then(|()| rules.collect::<Result<Vec<_>, _>>());
            (!entries.is_empty()).then(|| rules.map(|rules| rules.concat()))
        };
        self.hosts.flag("--hosts", rules(&flags.hosts, HostRule::of_granted_hosts), notices)?;
        self.services.flag("--services", rules(&flags.services, HostRule::of_service), notices)
    }

    pub fn grants(&self) -> NetworkGrants {
        NetworkGrants { hosts: self.hosts.value.clone(), services: self.services.value.clone() }
    }

    pub fn entries(&self) -> [ListedSetting; 3] {
        let listed = |setting: &Narrowable<Vec<HostRule>>| setting.entry(written(&setting.value));
        [self.open.entry(self.open.value), listed(&self.hosts), listed(&self.services)]
    }
}
