//! Gives a command its own processes, loopback, shared memory and terminals.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use landlock::{ABI, Access, AccessFs, BitFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};

use super::rooms::Rooms;
use super::{checked, ruleset};
use crate::sandbox::grants::Grants;

pub const SHARED_MEMORY: &str = "/dev/shm";

#[derive(Clone)]
pub struct Namespaces {
    pub rooms: Arc<Rooms>,
    /// False if the command was granted something in the host's `/dev/shm`, which a fresh one would cover.
    pub own_shared_memory: bool,
    abi: ABI,
}

impl Namespaces {
    pub fn new(grants: &Grants, network: bool, abi: i32) -> io::Result<Namespaces> {
        let mut granted = grants.read.iter().chain(&grants.write).chain([&grants.temp]);
        Ok(Namespaces {
            rooms: Arc::new(Rooms::new(!network)?),
            own_shared_memory: !granted.any(|path| path.starts_with(SHARED_MEMORY)),
            abi: ABI::from(abi),
        })
    }

    /// This process's next child is the first in the new process namespace, and has to call `mount`.
    pub fn enter(&self) -> io::Result<()> {
        self.rooms.enter()?;
        // SAFETY: this process keeps its descriptor table.
        checked(unsafe { libc::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWPID) }).map(drop)
    }

    pub fn mount(&self, ruleset: &OwnedFd) -> io::Result<()> {
        mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
        let (read, all) = (AccessFs::from_read(self.abi), AccessFs::from_all(self.abi));
        let plain = MountFlags::NOSUID | MountFlags::NODEV;
        mount(c"proc", c"/proc", c"proc", plain | MountFlags::NOEXEC, None)?;
        allow(ruleset, "/proc", read)?;
        if self.own_shared_memory {
            match mount(c"tmpfs", SHARED_MEMORY, c"tmpfs", plain, None) {
                Ok(()) => allow(ruleset, SHARED_MEMORY, all & !(AccessFs::MakeChar | AccessFs::MakeBlock))?,
                Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if mount(c"devpts", c"/dev/pts", c"devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666").is_ok() {
            for path in ["/dev/pts", "/dev/ptmx"] {
                allow(ruleset, path, AccessFs::from_file(self.abi))?;
            }
        }
        Ok(())
    }
}

/// Landlock's rules name inodes, so each fresh mount needs its own.
fn allow(ruleset: &OwnedFd, path: &str, access: BitFlags<AccessFs>) -> io::Result<()> {
    ruleset::add(ruleset, &rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, access)
}
