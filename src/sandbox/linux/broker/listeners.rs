//! Asks the kernel which sockets listen for TCP, to tell the commands' own from the host's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
/// The sizes of `nlmsghdr`, and of that with `inet_diag_req_v2`.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = 72;
/// Where the port, the address and the inode lie in `inet_diag_msg`.
const PORT: std::ops::Range<usize> = 4..6;
const ADDRESS: std::ops::Range<usize> = 8..24;
const INODE: std::ops::Range<usize> = 68..72;

pub struct Listening {
    pub address: SocketAddr,
    pub inode: u64,
}

/// The inodes of the listeners that the kernel could choose for a connection to `target`, which must be on loopback.
pub fn for_target(target: SocketAddr) -> io::Result<Vec<u64>> {
    Ok(candidates(
        &[all(libc::AF_INET)?, all(libc::AF_INET6).unwrap_or_default()].into_iter().flatten().collect::<Vec<_>>(),
        target,
    ))
}

/// The address that the kernel takes `target` for.
pub fn as_reached(target: SocketAddr) -> SocketAddr {
    let address = match target.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    };
    SocketAddr::new(address, target.port())
}

fn candidates(listeners: &[Listening], target: SocketAddr) -> Vec<u64> {
    let address = as_reached(target).ip();
    // A socket on `::` may take IPv4 as well.
    let takes = |bound: IpAddr| bound == address || (bound.is_unspecified() && (bound.is_ipv6() || address.is_ipv4()));
    let on_port = listeners.iter().filter(|listener| listener.address.port() == target.port());
    on_port.filter(|listener| takes(listener.address.ip().to_canonical())).map(|listener| listener.inode).collect()
}

fn all(family: i32) -> io::Result<Vec<Listening>> {
    let kernel = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let mut request = [0; REQUEST_BYTES];
    request[..4].copy_from_slice(&(REQUEST_BYTES as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[16..18].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8]);
    request[20..24].copy_from_slice(&(1_u32 << TCP_LISTEN).to_ne_bytes());
    rustix::net::send(&kernel, &request, SendFlags::empty())?;

    let (mut found, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let (length, _) = rustix::net::recv(&kernel, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
            let (size, kind) = (u32::from_ne_bytes([a, b, c, d]) as usize, u16::from_ne_bytes([e, f]));
            let body = rest.get(HEADER_BYTES..size).ok_or(io::ErrorKind::InvalidData)?;
            match kind {
                SOCK_DIAG_BY_FAMILY => found.push(parse(body, family).ok_or(io::ErrorKind::InvalidData)?),
                _ if i32::from(kind) == libc::NLMSG_DONE && body.starts_with(&[0; 4]) => return Ok(found),
                _ => return Err(io::ErrorKind::Unsupported.into()),
            }
            rest = rest.get(size.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn parse(message: &[u8], family: i32) -> Option<Listening> {
    let bytes: [u8; 16] = message.get(ADDRESS)?.try_into().ok()?;
    let address = if family == libc::AF_INET { IpAddr::from(*bytes.first_chunk::<4>()?) } else { bytes.into() };
    let port = u16::from_be_bytes(message.get(PORT)?.try_into().ok()?);
    Some(Listening {
        address: (address, port).into(),
        inode: u32::from_ne_bytes(message.get(INODE)?.try_into().ok()?).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listener_that_could_take_a_connection_is_a_candidate() {
        let bound =
            ["127.0.0.1:80", "127.0.0.2:80", "0.0.0.0:80", "[::1]:80", "[::]:80", "[::ffff:127.0.0.1]:80", "[::]:81"];
        let listeners: Vec<_> =
            bound.iter().zip(0..).map(|(text, inode)| Listening { address: text.parse().unwrap(), inode }).collect();
        for (targets, expected) in [
            (&["127.0.0.1:80", "0.0.0.0:80", "[::ffff:127.0.0.1]:80"][..], &[0, 2, 4, 5][..]),
            (&["127.0.0.2:80"], &[1, 2, 4]),
            (&["[::1]:80", "[::]:80"], &[3, 4]),
            (&["127.0.0.1:82"], &[]),
        ] {
            targets
                .iter()
                .for_each(|target| assert_eq!(candidates(&listeners, target.parse().unwrap()), expected, "{target}"));
        }
    }
}
