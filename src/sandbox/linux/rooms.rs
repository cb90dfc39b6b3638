//! A room is a user namespace and, for a command without network, a network namespace. Making one takes as long as
//! starting a shell, so each serves many commands, one at a time.

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketType, recvmsg, sendmsg,
};
use rustix::process::{self, DumpableBehavior};
use rustix::thread::move_into_link_name_space;

use super::checked;

/// The free rooms wait in a socket, as descriptors, so that keepers take and return them without the runner.
pub struct Rooms {
    returns: UnixDatagram,
    free: UnixDatagram,
    pub own_network: bool,
}

impl Rooms {
    pub fn new(own_network: bool) -> io::Result<Rooms> {
        let (returns, free) = UnixDatagram::pair()?;
        Ok(Rooms { returns, free, own_network })
    }

    /// Moves this process, which has one thread, into a free room or else a new one.
    pub fn enter(&self) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut message = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let _ = recvmsg(&self.free, &mut [IoSliceMut::new(&mut [0])], &mut message, flags);
        let namespaces: Vec<OwnedFd> = match message.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(namespaces)) => namespaces.collect(),
            _ => Vec::new(),
        };
        // The kernel drops descriptors for which there is no room, and half a room would leave the network open.
        if namespaces.len() != self.kinds().len() {
            return self.make();
        }
        Ok(namespaces.iter().try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))?)
    }

    /// Frees this process's room. Its command must be gone.
    pub fn leave(&self) -> io::Result<()> {
        let namespaces = self.kinds().iter().map(|kind| File::open(format!("/proc/self/ns/{kind}")));
        let namespaces = namespaces.collect::<io::Result<Vec<_>>>()?;
        let descriptors: Vec<_> = namespaces.iter().map(File::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut message = SendAncillaryBuffer::new(&mut space);
        message.push(SendAncillaryMessage::ScmRights(&descriptors));
        Ok(sendmsg(&self.returns, &[IoSlice::new(&[0])], &mut message, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
            .map(drop)?)
    }

    /// What `leave` needs open.
    pub fn descriptor(&self) -> RawFd {
        self.returns.as_raw_fd()
    }

    /// In the order of entering.
    fn kinds(&self) -> &[&str] {
        if self.own_network { &["user", "net"] } else { &["user"] }
    }

    fn make(&self) -> io::Result<()> {
        let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
        let network = if self.own_network { libc::CLONE_NEWNET } else { 0 };
        // SAFETY: this process keeps its descriptor table.
        checked(unsafe { libc::unshare(libc::CLONE_NEWUSER | network) })?;
        // The maps of a process that cannot be dumped belong to root.
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        if self.own_network {
            // Otherwise a closed connection would keep its port from the next command for a minute.
            let _ = fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");
            raise_loopback()?;
        }
        Ok(())
    }
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the request is plain data, of the type that this ioctl reads.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}
