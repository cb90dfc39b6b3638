//! Decides whether a destination may be reached, and at which of its addresses. No I/O.

use std::net::SocketAddr;

use crate::config::{AddressScope, Destination, HostRule, NetworkGrants};
use crate::evidence::event::{ConnectionRefusal, Via};

/// A destination whose name is listed.
pub struct Admitted<'a> {
    grants: &'a NetworkGrants,
    pub is_service: bool,
    is_explicit: bool,
    is_sensitive: bool,
}

pub fn admit<'a>(
    grants: &'a NetworkGrants,
    destination: &Destination,
    is_sensitive: bool,
) -> Result<Admitted<'a>, ConnectionRefusal> {
    let lists = |rules: &[HostRule]| rules.iter().any(|rule| rule.matches(destination));
    let is_service = lists(&grants.services);
    match (is_service, is_sensitive) {
        (false, true) => Err(ConnectionRefusal::SensitiveSession),
        (false, false) if !lists(&grants.hosts) => Err(ConnectionRefusal::NotListed),
        _ => Ok(Admitted { grants, is_service, is_explicit: is_explicit(grants, destination), is_sensitive }),
    }
}

fn is_explicit(grants: &NetworkGrants, destination: &Destination) -> bool {
    grants.hosts.iter().chain(&grants.services).any(|rule| rule.is_explicit && rule.matches(destination))
}

impl Admitted<'_> {
    /// The addresses that may be dialled. If there is none, the reason for which the first is refused.
    pub fn choose(&self, found: impl IntoIterator<Item = SocketAddr>) -> Result<Vec<SocketAddr>, ConnectionRefusal> {
        let (allowed, refused): (Vec<_>, Vec<_>) = found.into_iter().partition(|&it| self.objection(it).is_none());
        match refused.first().and_then(|&address| self.objection(address)) {
            Some(why) if allowed.is_empty() => Err(why),
            _ => Ok(allowed),
        }
    }

    fn objection(&self, address: SocketAddr) -> Option<ConnectionRefusal> {
        match AddressScope::of(address.ip()) {
            AddressScope::Public => self.is_sensitive.then_some(ConnectionRefusal::SensitiveSession),
            _ if is_explicit(self.grants, &address.into()) => None,
            AddressScope::Private => (!self.is_explicit).then_some(ConnectionRefusal::PrivateAddress),
            AddressScope::Special => Some(ConnectionRefusal::SpecialAddress),
        }
    }
}

/// What the program, the model and the log are told.
pub fn advice(destination: &Destination, via: Via, why: ConnectionRefusal, server: Option<&str>) -> String {
    let setting = |key: &str| match server {
        Some(server) => format!("`sandbox.{key}` of the MCP server `{server}`"),
        None => format!("`[sandbox] {key}`"),
    };
    let (hosts, entry) = (setting("hosts"), destination.as_entry());
    let reason = match why {
        ConnectionRefusal::NotListed if via == Via::Proxy => format!("the operator can add \"{entry}\" to {hosts}"),
        ConnectionRefusal::NotListed => format!("the operator can add \"{destination}\" to {}", setting("services")),
        ConnectionRefusal::PrivateAddress => {
            format!("its address is private; the operator can add \"{destination}\", with the port, to {hosts}")
        }
        ConnectionRefusal::SpecialAddress => {
            format!("its address is link-local or reserved, which only that very address in {hosts} allows")
        }
        ConnectionRefusal::OtherTlsName => "TLS must name the host that the proxy was asked for".to_owned(),
        ConnectionRefusal::SensitiveSession => "a sensitive session reaches only private services".to_owned(),
        ConnectionRefusal::TooMany => {
            "the run has reached a limit on connections or destinations, or is ending".to_owned()
        }
    };
    format!("a connection to {destination} was refused: {reason}")
}

#[cfg(test)]
mod tests {
    use super::ConnectionRefusal::{NotListed, PrivateAddress, SensitiveSession, SpecialAddress};
    use super::*;
    use crate::config::HostName;

    fn judge(name: &str, found: &str, is_sensitive: bool) -> Result<String, ConnectionRefusal> {
        let hosts = ["pypi", "bare.test", "*.wild.test", "mirror.test:443", "10.9.9.9", "169.254.1.1"];
        let hosts = hosts.iter().flat_map(|entry| HostRule::of_hosts(entry).unwrap()).collect();
        let grants = NetworkGrants { hosts, services: HostRule::of_service("db:443").unwrap() };
        let destination = Destination { host: HostName::parse(name).unwrap(), port: 443 };
        let found = found.split(' ').map(|address| SocketAddr::new(address.parse().unwrap(), 443));
        let chosen = admit(&grants, &destination, is_sensitive)?.choose(found)?;
        Ok(chosen.iter().map(|address| address.ip().to_string()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn an_address_must_be_named_as_explicitly_as_its_scope_asks() {
        for (name, found, chosen) in [
            ("other.test", "1.1.1.1", Err(NotListed)),
            ("bare.test", "127.0.0.1 1.1.1.1 169.254.169.254", Ok("1.1.1.1")),
            ("bare.test", "10.0.0.1", Err(PrivateAddress)),
            ("pypi.org", "::ffff:127.0.0.1", Err(PrivateAddress)),
            ("a.wild.test", "fd12::1", Err(PrivateAddress)),
            ("a.wild.test", "10.9.9.9 10.9.9.8", Ok("10.9.9.9")),
            ("mirror.test", "10.0.0.1 1.1.1.1", Ok("10.0.0.1 1.1.1.1")),
            ("mirror.test", "169.254.169.254", Err(SpecialAddress)),
            ("db", "0.0.0.0", Err(SpecialAddress)),
            ("169.254.1.1", "169.254.1.1", Ok("169.254.1.1")),
        ] {
            assert_eq!(judge(name, found, false), chosen.map(str::to_owned), "{name} at {found}");
        }
    }

    #[test]
    fn a_sensitive_session_keeps_only_private_services() {
        assert_eq!(judge("db", "1.1.1.1 10.0.0.1", true).as_deref(), Ok("10.0.0.1"));
        for (name, found) in [("db", "1.1.1.1"), ("bare.test", "1.1.1.1"), ("mirror.test", "10.0.0.1")] {
            assert_eq!(judge(name, found, true), Err(SensitiveSession), "{name}");
        }
    }
}
