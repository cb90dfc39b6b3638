//! Lets commands listen and connect among themselves, and keeps them from the host's listeners.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, SystemTime};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketType, sockopt};
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags};

use super::caller::Caller;
use super::doors::DoorBroker;
use super::files::FileBroker;
use super::{BrokerReply, listeners};
use crate::sandbox::linux::filter::FilterNeeds;
use crate::sandbox::linux::{checked, procfs};

/// After this many new sockets, the broker drops its copies of those that commands have closed.
const COPIES_BEFORE_SWEEP: usize = 64;
const KIND_MASK: i32 = 0xF;
const ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();

/// Whether this host lets a process take a copy of a descendant's descriptor. Docker's default profile does not.
pub fn can_borrow() -> bool {
    borrow(process::getpid().as_raw_pid(), 0).is_ok()
}

fn borrow(process: i32, number: i32) -> io::Result<OwnedFd> {
    let process = process::pidfd_open(Pid::from_raw(process).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
    Ok(process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())?)
}

/// A socket that the broker made, and where the command has it.
struct SocketCopy {
    socket: OwnedFd,
    holder: String,
}

/// Where one of the commands' sockets listens.
#[derive(PartialEq, Eq, Hash)]
enum OwnListener {
    Tcp { inode: u64 },
    File { device: u64, inode: u64, born: Option<SystemTime> },
    Abstract(Vec<u8>),
}

pub struct SocketBroker {
    needs: FilterNeeds,
    doors: DoorBroker,
    /// The broker's copies, by inode. Each is dropped once its socket listens or is connected, since it would keep that
    /// open.
    copies: HashMap<u64, SocketCopy>,
    made_since_sweep: usize,
    /// The thread that made the latest socket, and its process, which is slow to look up.
    last_maker: (i32, i32),
    own: HashSet<OwnListener>,
    /// When the broker began, by the clock that stamps files.
    began: SystemTime,
}

impl SocketBroker {
    pub fn new(needs: FilterNeeds, doors: DoorBroker) -> Self {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        let began = SystemTime::UNIX_EPOCH + Duration::try_from(now).unwrap_or_default();
        Self {
            needs,
            doors,
            copies: HashMap::new(),
            made_since_sweep: 0,
            last_maker: (0, 0),
            own: HashSet::new(),
            began,
        }
    }

    pub fn make(&mut self, caller: &Caller) -> io::Result<BrokerReply> {
        let [family, kind, protocol] = [0, 1, 2].map(|position| caller.arguments[position] as i32);
        let is_guarded = self.needs.guards_loopback && family != libc::AF_UNIX;
        let is_plain = matches!(
            (kind & KIND_MASK, protocol),
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) | (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP)
        );
        if is_guarded && !is_plain {
            return Err(Errno::PROTONOSUPPORT.into());
        }
        // SAFETY: takes numbers, and the new descriptor has no other owner.
        let socket = unsafe { OwnedFd::from_raw_fd(checked(libc::socket(family, kind, protocol))? as i32) };
        if is_guarded {
            tie_to_loopback(&socket)?;
            if kind & KIND_MASK == libc::SOCK_DGRAM {
                // Programs list addresses through such a socket, so it is allowed but shut for writing. The call fails,
                // yet the kernel then sends nothing on the socket, not even to the host's name server.
                let _ = net::shutdown(&socket, net::Shutdown::Write);
            }
        }
        let answer = caller.give(socket.as_fd(), kind & libc::SOCK_CLOEXEC != 0)?;
        if let (BrokerReply::Value(number) | BrokerReply::Given(number), true) = (&answer, self.needs.keeps_sockets) {
            self.made_since_sweep += 1;
            if self.made_since_sweep >= COPIES_BEFORE_SWEEP {
                self.sweep();
            }
            if self.last_maker.0 != caller.pid {
                self.last_maker = (caller.pid, process_of(caller.pid));
            }
            let holder = format!("/proc/{}/fd/{number}", self.last_maker.1);
            self.copies.insert(rustix::fs::fstat(&socket)?.st_ino, SocketCopy { socket, holder });
        }
        Ok(answer)
    }

    /// A program finds a free port by binding to it and closing the socket, which our copy must not keep open.
    pub fn before_bind(&mut self, caller: &Caller) -> BrokerReply {
        let mut start = [0; 3];
        let _ = caller.read(caller.arguments[1], &mut start);
        // Whether a path is free depends on its file alone, and not on who holds the socket.
        let names_file = start[..2] == (libc::AF_UNIX as u16).to_ne_bytes() && start[2] != 0;
        if !names_file {
            self.sweep();
        }
        BrokerReply::GoOn
    }

    fn sweep(&mut self) {
        self.made_since_sweep = 0;
        self.copies.retain(|inode, copy| rustix::fs::stat(&copy.holder).is_ok_and(|held| held.st_ino == *inode));
    }

    /// The caller's socket and its inode. `None` if we have let go of it.
    fn socket(&self, caller: &Caller) -> io::Result<Option<(OwnedFd, u64)>> {
        let number = caller.arguments[0] as i32;
        if !self.needs.keeps_sockets {
            let socket = borrow(caller.pid, number).or_else(|_| borrow(process_of(caller.pid), number))?;
            caller.listener.check_waiting(caller.id)?;
            let inode = rustix::fs::fstat(&socket)?.st_ino;
            return Ok(Some((socket, inode)));
        }
        let found = File::from(caller.open(number, b"", libc::AT_EMPTY_PATH)?).metadata()?;
        if !found.file_type().is_socket() {
            return Err(Errno::NOTSOCK.into());
        }
        self.copies.get(&found.ino()).map(|copy| Ok((copy.socket.try_clone()?, found.ino()))).transpose()
    }

    pub fn listen(&mut self, caller: &Caller, files: &FileBroker) -> io::Result<()> {
        let Some((socket, inode)) = self.socket(caller)? else {
            // It listens already, and only asks for another backlog.
            return Ok(());
        };
        net::listen(&socket, caller.arguments[1] as i32)?;
        self.copies.remove(&inode);
        let bound = net::getsockname(&socket)?;
        let Ok(address) = SocketAddrUnix::try_from(bound.clone()) else {
            SocketAddr::try_from(bound).into_iter().for_each(|address| self.doors.note_listener(address));
            self.own.insert(OwnListener::Tcp { inode });
            return Ok(());
        };
        if let Some(name) = address.abstract_name() {
            self.own.insert(OwnListener::Abstract(name.to_vec()));
        } else if let Some(file) =
            address.path_bytes().and_then(|path| caller.open(libc::AT_FDCWD, path, libc::AT_SYMLINK_NOFOLLOW).ok())
        {
            // Between binding and listening, a command could have put a socket of the host's in this place.
            let own = own_file(&file)?;
            let is_new = !matches!(own, OwnListener::File { born: Some(born), .. } if born < self.began);
            self.own.extend((is_new && files.check_writable(&file).is_ok()).then_some(own));
        }
        Ok(())
    }

    pub fn connect(&mut self, caller: &Caller) -> io::Result<BrokerReply> {
        let (socket, inode) = self.socket(caller)?.ok_or(Errno::ISCONN)?;
        let mut bytes = [0; ADDRESS_BYTES];
        let bytes = bytes
            .get_mut(..caller.arguments[2] as u32 as usize)
            .filter(|bytes| bytes.len() >= 2)
            .ok_or(Errno::INVAL)?;
        if caller.read(caller.arguments[1], bytes)? != bytes.len() {
            return Err(Errno::FAULT.into());
        }
        // SAFETY: the bytes are initialised, and as long as stated.
        let target = unsafe { SocketAddrAny::read(bytes.as_ptr().cast(), bytes.len() as u32) };
        let is_datagram = sockopt::socket_type(&socket)? == SocketType::DGRAM;
        let is_closed = self.needs.own_network || self.needs.guards_loopback;
        let tcp_target = SocketAddr::try_from(target.clone()).ok().filter(|_| is_closed && !is_datagram);
        if let Some(answer) = tcp_target.and_then(|target| self.doors.connect(&socket, target)) {
            self.copies.remove(&inode);
            return answer;
        }
        let (target, file) = match target.address_family() {
            AddressFamily::UNIX => self.unix_target(caller, &bytes[2..], target, is_datagram)?,
            _ if self.needs.guards_loopback => self.check_loopback(&target, is_datagram).map(|()| (target, None))?,
            _ => (target, None),
        };
        let waits = !is_datagram && !rustix::fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
        if !is_datagram && (waits || target.address_family() != AddressFamily::UNIX) {
            self.copies.remove(&inode);
        }
        let is_unix = file.is_some() || target.address_family() == AddressFamily::UNIX;
        let connect = move || {
            let connected = net::connect(&socket, &target);
            drop(file);
            Ok(connected.map(|()| BrokerReply::Value(0))?)
        };
        if waits {
            let (listener, id) = (caller.listener.clone(), caller.id);
            return std::thread::Builder::new()
                .spawn(move || listener.answer(id, connect()))
                .map(|_| BrokerReply::Later);
        }
        // A Unix socket whose listener is busy is asked to try again.
        connect().inspect(|_| drop((is_unix && !is_datagram).then(|| self.copies.remove(&inode))))
    }

    /// The address to use, and the file that must stay open for it to hold.
    fn unix_target(
        &self,
        caller: &Caller,
        name: &[u8],
        target: SocketAddrAny,
        is_datagram: bool,
    ) -> io::Result<(SocketAddrAny, Option<OwnedFd>)> {
        if let [0, name @ ..] = name {
            let is_own = self.needs.own_network || self.own.contains(&OwnListener::Abstract(name.to_vec()));
            return if is_own { Ok((target, None)) } else { Err(Errno::CONNREFUSED.into()) };
        }
        let file = caller.open(libc::AT_FDCWD, name.split(|&byte| byte == 0).next().unwrap_or_default(), 0)?;
        // Datagram sockets exist only where commands see none of the host's.
        if !is_datagram && !self.own.contains(&own_file(&file)?) {
            return Err(Errno::CONNREFUSED.into());
        }
        Ok((SocketAddrUnix::new(procfs::handle(&file))?.into(), Some(file)))
    }

    fn check_loopback(&self, target: &SocketAddrAny, is_datagram: bool) -> io::Result<()> {
        let Ok(target) = SocketAddr::try_from(target.clone()) else {
            // Connecting to the family `AF_UNSPEC` only dissolves a connection.
            return if target.address_family() == AddressFamily::UNSPEC {
                Ok(())
            } else {
                Err(Errno::AFNOSUPPORT.into())
            };
        };
        let address = target.ip().to_canonical();
        if !address.is_loopback() && !address.is_unspecified() {
            return Err(Errno::NETUNREACH.into());
        }
        if is_datagram {
            return Ok(());
        }
        let candidates = listeners::for_target(target)?;
        let is_own = !candidates.is_empty()
            && candidates.into_iter().all(|inode| self.own.contains(&OwnListener::Tcp { inode }));
        if is_own { Ok(()) } else { Err(Errno::CONNREFUSED.into()) }
    }
}

fn process_of(thread: i32) -> i32 {
    procfs::field(format!("/proc/{thread}/status"), "Tgid:").unwrap_or(thread)
}

fn own_file(file: &OwnedFd) -> io::Result<OwnListener> {
    let found = File::from(file.try_clone()?).metadata()?;
    Ok(OwnListener::File { device: found.dev(), inode: found.ino(), born: found.created().ok() })
}

/// Without a capability this cannot be undone, so a server on every address is still reached from this machine alone.
fn tie_to_loopback(socket: &OwnedFd) -> io::Result<()> {
    let name = c"lo";
    // SAFETY: the kernel reads two bytes of the name.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name.as_ptr().cast(), 2)
    })
    .map(drop)
}
