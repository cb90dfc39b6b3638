//! counterfoil's end of the line on which the broker hands over connections, and tells of those that it refused.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::net::{TcpStream, UnixDatagram};

use super::broker::listeners;
use super::message_socket::MessageSocket;

/// Nothing listens there. The broker catches each connection to it.
const PROXY: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(127, 77, 0, 1)), 3128);

pub struct Entrance {
    line: MessageSocket,
    /// The same socket, in a type on which the runtime can wait.
    readiness: UnixDatagram,
}

impl Entrance {
    /// Also gives the broker's end.
    pub fn open() -> io::Result<(Self, MessageSocket)> {
        let (ours, theirs) = MessageSocket::pair()?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        let readiness = UnixDatagram::from_std(ours.0.try_clone()?.into())?;
        Ok((Self { line: ours, readiness }, theirs))
    }

    pub fn proxy_address(&self) -> SocketAddr {
        PROXY
    }

    /// The address that a program asked for and, unless it was refused, its connection.
    pub async fn next(&mut self) -> Option<(SocketAddr, Option<TcpStream>)> {
        loop {
            let (address, attached) = self.readiness.async_io(Interest::READABLE, || receive(&self.line)).await.ok()?;
            let address = address?;
            match attached.map(stream_of) {
                Some(Ok(stream)) => return Some((address, Some(stream))),
                None if would_have_left(address) => return Some((address, None)),
                _ => {}
            }
        }
    }
}

fn receive(line: &MessageSocket) -> io::Result<(Option<SocketAddr>, Option<OwnedFd>)> {
    let mut buffer = [0; 128];
    let (text, mut attached) = line.receive(&mut buffer)?;
    Ok((String::from_utf8_lossy(text).parse().ok(), attached.pop()))
}

fn stream_of(socket: OwnedFd) -> io::Result<TcpStream> {
    let stream = std::net::TcpStream::from(socket);
    stream.set_nonblocking(true)?;
    TcpStream::from_std(stream)
}

/// A program that waits for its own server to start is refused by nobody, and that is worth no record.
fn would_have_left(address: SocketAddr) -> bool {
    !address.ip().is_loopback() || listeners::for_target(address).is_ok_and(|found| !found.is_empty())
}
