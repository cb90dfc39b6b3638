//! The entries of `hosts` and `services`, and the destinations that they match.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::LazyLock;

use super::narrowable::Narrow;

const MOST_NAME_BYTES: usize = 253;
const WEB_PORTS: [u16; 2] = [443, 80];
const HOW_TO_WRITE: &str =
    "write a name or an address, with a port if need be, such as mirror.example.com:8443, *.example.com or [::1]:5432";

static PRESETS: LazyLock<BTreeMap<String, Vec<String>>> =
    LazyLock::new(|| toml::from_str(include_str!("host_presets.toml")).expect("a test reads the presets"));

/// A name in lower case and without a final dot, or an address in its canonical form.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum HostName {
    Domain(String),
    Address(IpAddr),
}

impl HostName {
    /// Reads every spelling that a URL allows, such as `0x7f.1`, so that none can pass for a name.
    pub fn parse(text: &str) -> Option<Self> {
        match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => {
                let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
                let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_plain);
                (name.len() <= MOST_NAME_BYTES && name.split('.').all(is_label)).then_some(Self::Domain(name))
            }
        }
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Domain(name) => name == "localhost",
            Self::Address(address) => address.is_loopback(),
        }
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Domain(name) => name.fmt(f),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: HostName,
    pub port: u16,
}

impl Destination {
    /// What the operator would write in `hosts` to allow this.
    pub fn as_entry(&self) -> String {
        let name = self.host.to_string();
        match PRESETS.iter().find(|(_, names)| self.port == WEB_PORTS[0] && names.contains(&name)) {
            Some((preset, _)) => preset.clone(),
            None if WEB_PORTS.contains(&self.port) && name.contains('.') => name,
            None => self.to_string(),
        }
    }
}

impl From<std::net::SocketAddr> for Destination {
    fn from(address: std::net::SocketAddr) -> Self {
        Self { host: HostName::Address(address.ip().to_canonical()), port: address.port() }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[derive(Debug, Clone, PartialEq)]
enum Names {
    Any,
    /// The names that end in this, which starts with a dot.
    Below(String),
    One(HostName),
}

impl Names {
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Below(end), Self::Below(name) | Self::One(HostName::Domain(name))) => name.ends_with(end),
            _ => self == other,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ports {
    Any,
    Web,
    One(u16),
}

impl Ports {
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Web, Self::One(port)) => WEB_PORTS.contains(port),
            _ => self == other,
        }
    }
}

#[derive(Debug, Clone)]
pub struct HostRule {
    names: Names,
    ports: Ports,
    /// The operator wrote this very address, or this very name with its port. It may then be private.
    pub is_explicit: bool,
}

/// A layer that repeats an entry narrows nothing, however it spells that.
impl PartialEq for HostRule {
    fn eq(&self, other: &Self) -> bool {
        (&self.names, self.ports) == (&other.names, other.ports)
    }
}

impl HostRule {
    /// An entry of `hosts`, which may be a preset.
    pub fn of_hosts(text: &str) -> Result<Vec<Self>, String> {
        let word = text.trim().to_lowercase();
        if let Some(names) = PRESETS.get(&word) {
            let names = names.iter().map(|name| Names::One(HostName::Domain(name.clone())));
            return Ok(names
                .map(|names| Self { names, ports: Ports::One(WEB_PORTS[0]), is_explicit: false })
                .collect());
        }
        if !word.contains(['.', ':', '*', '/']) {
            let presets = PRESETS.keys().cloned().collect::<Vec<_>>().join(", ");
            return Err(format!("this is no preset; those are {presets}. For a host of this name, add its port"));
        }
        Ok(vec![Self::parse(&word)?])
    }

    /// An entry of `hosts` that grants. Commands' own servers are on loopback too, so not all of its ports can be given.
    pub fn of_granted_hosts(text: &str) -> Result<Vec<Self>, String> {
        match &Self::of_hosts(text)?[..] {
            [Self { names: Names::One(host), ports: Ports::Any, .. }] if host.is_loopback() => {
                Err("on this machine's loopback, list each port, as in 127.0.0.1:8080".to_owned())
            }
            rules => Ok(rules.to_vec()),
        }
    }

    /// An entry of `services` that grants one.
    pub fn of_service(text: &str) -> Result<Vec<Self>, String> {
        match Self::parse(text)? {
            rule @ Self { names: Names::One(_), ports: Ports::One(_), .. } => Ok(vec![rule]),
            _ => Err("a service is one name or address with its port, such as postgres:5432 or 127.0.0.1:6379".into()),
        }
    }

    /// An entry of `services` in a layer that only narrows, where it may be a pattern.
    pub fn of_service_limit(text: &str) -> Result<Vec<Self>, String> {
        match Self::parse(text)? {
            Self { ports: Ports::Web, .. } => Err("add the service's port, or `:*` for any, as in postgres:*".into()),
            rule => Ok(vec![rule]),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains(['/', '@']) {
            return Err(format!("leave out the scheme, the login and the path; {HOW_TO_WRITE}"));
        }
        let (name, ports) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            None => (text, Some(Ports::Web)),
            Some((name, "*")) => (name, Some(Ports::Any)),
            Some((name, port)) => (name, port.parse().ok().filter(|port| *port > 0).map(Ports::One)),
        };
        let names = match (name, name.strip_prefix("*.").map(HostName::parse)) {
            ("*", _) => Some(Names::Any),
            (_, Some(Some(HostName::Domain(parent)))) => Some(Names::Below(format!(".{parent}"))),
            _ => HostName::parse(name).map(Names::One),
        };
        let (names, ports) = names.zip(ports).ok_or(HOW_TO_WRITE)?;
        let is_explicit =
            matches!((&names, ports), (Names::One(HostName::Address(_)), _) | (Names::One(_), Ports::One(_)));
        Ok(Self { names, ports, is_explicit })
    }

    pub fn matches(&self, Destination { host, port }: &Destination) -> bool {
        self.ports.covers(&Ports::One(*port)) && self.names.covers(&Names::One(host.clone()))
    }

    /// All that this matches, or nothing if it has a `*`.
    pub fn destinations(&self) -> Vec<Destination> {
        let (host, ports) = match (&self.names, &self.ports) {
            (Names::One(host), Ports::One(port)) => (host, std::slice::from_ref(port)),
            (Names::One(host), Ports::Web) => (host, &WEB_PORTS[..]),
            _ => return Vec::new(),
        };
        ports.iter().map(|&port| Destination { host: host.clone(), port }).collect()
    }

    /// What both match. It is explicit only if `self` is, so that narrowing `*` opens no private address.
    fn overlap(&self, other: &Self) -> Option<Self> {
        fn inner<'a, T>(one: &'a T, other: &'a T, covers: fn(&T, &T) -> bool) -> Option<&'a T> {
            covers(one, other).then_some(other).or(covers(other, one).then_some(one))
        }
        let names = inner(&self.names, &other.names, Names::covers)?.clone();
        Some(Self { names, ports: *inner(&self.ports, &other.ports, Ports::covers)?, is_explicit: self.is_explicit })
    }
}

impl Narrow for Vec<HostRule> {
    fn narrow(&self, other: &Self) -> Self {
        let within = |rule: &HostRule| {
            let parts: Self = other.iter().filter_map(|limit| rule.overlap(limit)).collect();
            if parts.contains(rule) { vec![rule.clone()] } else { parts }
        };
        self.iter().flat_map(within).collect()
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.names {
            Names::Any => f.write_str("*"),
            Names::Below(end) => write!(f, "*{end}"),
            Names::One(host) => host.fmt(f),
        }?;
        match self.ports {
            Ports::Any => f.write_str(":*"),
            Ports::Web => Ok(()),
            Ports::One(port) => write!(f, ":{port}"),
        }
    }
}

/// What confined programs may reach while the network is closed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NetworkGrants {
    pub hosts: Vec<HostRule>,
    pub services: Vec<HostRule>,
}

impl NetworkGrants {
    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.services.is_empty()
    }
}

pub fn written(rules: &[HostRule]) -> Vec<String> {
    rules.iter().map(HostRule::to_string).collect()
}

#[cfg(test)]
mod tests;
