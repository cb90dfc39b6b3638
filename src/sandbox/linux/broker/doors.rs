//! Turns a command's connection to a door into a connection to counterfoil.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, sockopt};

use super::BrokerReply;
use super::listeners::as_reached;
use crate::sandbox::linux::message_socket::MessageSocket;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(2);

pub struct DoorBroker {
    addresses: Vec<SocketAddr>,
    runner: MessageSocket,
    /// The TCP ports on which commands have listened.
    own_ports: HashSet<u16>,
}

impl DoorBroker {
    pub fn new(addresses: Vec<SocketAddr>, runner: MessageSocket) -> Self {
        Self { addresses, runner, own_ports: HashSet::new() }
    }

    pub fn note_listener(&mut self, address: SocketAddr) {
        self.own_ports.insert(address.port());
    }

    /// Gives `None` if `target` is no door. counterfoil then hears of it, unless it may be a command's own server.
    pub fn connect(&self, socket: &OwnedFd, target: SocketAddr) -> Option<io::Result<BrokerReply>> {
        let door = as_reached(target);
        if self.addresses.contains(&door) {
            return Some(self.hand_over(socket, target, door));
        }
        if !(door.ip().is_loopback() && self.own_ports.contains(&door.port())) {
            let _ = self.runner.send(&[door.to_string().as_bytes()], &[]);
        }
        None
    }

    /// The listener lasts for this one connection, so that no other process of the machine can use the door.
    fn hand_over(&self, socket: &OwnedFd, target: SocketAddr, door: SocketAddr) -> io::Result<BrokerReply> {
        let near: IpAddr = if door.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        let listener = TcpListener::bind((near, 0))?;
        sockopt::set_socket_timeout(&listener, sockopt::Timeout::Recv, Some(HANDSHAKE_PATIENCE))?;
        let spelt = if target.is_ipv6() && door.is_ipv4() { Ipv4Addr::LOCALHOST.to_ipv6_mapped().into() } else { near };
        let connected = net::connect(socket, &SocketAddr::new(spelt, listener.local_addr()?.port()));
        if matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
            let from = SocketAddr::try_from(net::getsockname(socket)?).map(as_reached)?;
            let (stream, peer) = listener.accept().map_err(|_| Errno::TIMEDOUT)?;
            if peer != from {
                return Err(Errno::CONNREFUSED.into());
            }
            self.runner.send(&[door.to_string().as_bytes()], &[stream.as_fd()])?;
        }
        Ok(connected.map(|()| BrokerReply::Value(0))?)
    }
}
