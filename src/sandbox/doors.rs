//! The addresses at which confined programs find the proxy and the services, and the hand-over to the gateway.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::checkout::StoredPath;
use super::platform::{Entrance, Supervisor};
use crate::config::{Destination, HostName, HostRule, NetworkGrants};
use crate::net::gateway::Gateway;

pub const HOSTS_FILE: &str = "/etc/hosts";
/// Services that have a name get loopback addresses from here on, where a program's own servers are unlikely to be.
const FIRST_NAMED: Ipv4Addr = Ipv4Addr::new(127, 77, 1, 1);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Doors {
    /// There is none unless `hosts` lists something.
    pub proxy: Option<SocketAddr>,
    /// A connection to one of these goes to the gateway. The proxy is among them.
    pub addresses: Vec<SocketAddr>,
    /// What programs read in place of the machine's hosts file, since they cannot ask its name server.
    pub hosts_file: Option<StoredPath>,
}

impl Doors {
    /// Serves connections for as long as `supervisor` lives. `private` is the sandbox's private folder.
    pub fn open(gateway: &Gateway, supervisor: &mut Supervisor, private: &Path) -> io::Result<Doors> {
        let grants = gateway.grants();
        let entrance = supervisor.open_entrance(grants)?;
        let (direct, names) = plan(grants);
        let proxy = (!grants.hosts.is_empty()).then(|| entrance.proxy_address());
        let doors = Doors {
            proxy,
            addresses: direct.iter().map(|(address, _)| *address).chain(proxy).collect(),
            hosts_file: (!names.is_empty()).then(|| write_hosts_file(&names, private)).transpose()?.map(StoredPath),
        };
        tokio::spawn(hand_over(entrance, direct, gateway.clone()));
        Ok(doors)
    }
}

type Door = (SocketAddr, Destination);

/// The doors for plain TCP, and the address that stands for each name.
fn plan(grants: &NetworkGrants) -> (Vec<Door>, Vec<(IpAddr, String)>) {
    let (mut doors, mut aliases, mut names) = (Vec::new(), Vec::new(), Vec::<(IpAddr, String)>::new());
    // Tools use no proxy for loopback, so a host there needs a door too.
    let local_hosts = grants.hosts.iter().flat_map(HostRule::destinations).filter(|it| it.host.is_loopback());
    for destination in grants.services.iter().flat_map(HostRule::destinations).chain(local_hosts) {
        let address = match &destination.host {
            HostName::Address(address) => *address,
            host if host.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            HostName::Domain(name) => match names.iter().find(|(_, known)| known == name) {
                Some((address, _)) => *address,
                None => {
                    let address = Ipv4Addr::from_bits(FIRST_NAMED.to_bits() + names.len() as u32);
                    names.push_mut((address.into(), name.clone())).0
                }
            },
        };
        // A client that is given `localhost` may try only its IPv6 address.
        if address == Ipv4Addr::LOCALHOST {
            aliases.push((SocketAddr::new(Ipv6Addr::LOCALHOST.into(), destination.port), destination.clone()));
        }
        doors.push((SocketAddr::new(address, destination.port), destination));
    }
    ([doors, aliases].concat(), names)
}

fn write_hosts_file(names: &[(IpAddr, String)], private: &Path) -> io::Result<PathBuf> {
    let mut text: String = names.iter().map(|(address, name)| format!("{address} {name}\n")).collect();
    // A resolver may return every line that has the name, and the real address is closed.
    let is_kept = |word: &&str| !names.iter().any(|(_, name)| name.eq_ignore_ascii_case(word));
    for line in String::from_utf8_lossy(&std::fs::read(HOSTS_FILE).unwrap_or_default()).lines() {
        text += &(line.split_whitespace().filter(is_kept).collect::<Vec<_>>().join(" ") + "\n");
    }
    let path = private.join("hosts");
    std::fs::write(&path, text).map(|()| path)
}

async fn hand_over(mut entrance: Entrance, direct: Vec<Door>, gateway: Gateway) {
    while let Some((address, stream)) = entrance.next().await {
        let Some(stream) = stream else {
            gateway.note_refused(address);
            continue;
        };
        // Without this, a reply in two parts would wait for the client's delayed acknowledgement.
        let _ = stream.set_nodelay(true);
        match direct.iter().find(|(door, _)| *door == address) {
            Some((_, destination)) => gateway.serve_direct(stream, destination.clone()),
            None => gateway.serve_proxy(stream),
        }
    }
}
