//! The proxy's listener. Seatbelt cannot redirect a connection, so it allows commands this one port.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::{TcpListener, TcpStream};

use crate::config::NetworkGrants;

pub struct Entrance(Option<(TcpListener, SocketAddr)>);

impl Entrance {
    pub fn open(grants: &NetworkGrants) -> io::Result<Self> {
        if !grants.services.is_empty() {
            return Err(io::Error::other("`services` needs Linux; on macOS, use `hosts` or `network = true`"));
        }
        let listen = || {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            io::Result::Ok((TcpListener::from_std(listener)?, address))
        };
        (!grants.hosts.is_empty()).then(listen).transpose().map(Self)
    }

    pub fn proxy_address(&self) -> SocketAddr {
        self.0.as_ref().map_or((Ipv4Addr::LOCALHOST, 0).into(), |(_, address)| *address)
    }

    pub async fn next(&mut self) -> Option<(SocketAddr, Option<TcpStream>)> {
        let (listener, address) = self.0.as_ref()?;
        Some((*address, Some(listener.accept().await.ok()?.0)))
    }
}
