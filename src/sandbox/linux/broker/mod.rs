//! Answers the calls that neither the mechanism nor a filter can judge.
//!
//! A command can change its memory and descriptors while a call waits. So the broker makes each call that it allows
//! itself, on the very file or socket that it checked, and lets the kernel go on only where that is safe in any case.

mod caller;
mod devices;
mod doors;
mod files;
pub mod listeners;
mod sockets;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libc::{c_long, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions};

use super::filter::FilterNeeds;
use super::message_socket::MessageSocket;
use super::{checked, family, procfs};
use crate::sandbox::launch_spec::LaunchSpec;
use caller::Caller;
pub use devices::OPEN_CALLS;
pub use files::{LINK_CALLS, METADATA_CALLS, RENAME_CALLS, UNLINK_CALLS};
pub use sockets::can_borrow;

/// Each of these calls names the target process in its first argument, as does `prlimit64`.
pub const SIGNAL_CALLS: &[c_long] =
    &[libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];
/// From Linux 6.6, this makes the caller and the broker alternate on one processor, which is many times quicker.
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub enum BrokerReply {
    Value(i64),
    /// The caller already has this descriptor as its result.
    Given(i64),
    /// The kernel carries out the call as if there were no broker.
    GoOn,
    /// Another thread will answer.
    Later,
}

pub struct Broker<'a> {
    listener: Listener,
    launcher: Pid,
    files: files::FileBroker<'a>,
    sockets: sockets::SocketBroker,
    devices: devices::DeviceBroker,
}

/// The descriptor on which the filter asks.
#[derive(Clone)]
pub struct Listener(Arc<OwnedFd>);

impl<'a> Broker<'a> {
    pub fn new(
        spec: &'a LaunchSpec,
        needs: FilterNeeds,
        listener: OwnedFd,
        launcher: Pid,
        doors: MessageSocket,
    ) -> io::Result<Self> {
        // SAFETY: this request takes a number.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        let (files, devices) = (files::FileBroker::new(spec)?, devices::DeviceBroker::new(spec, launcher));
        Ok(Broker {
            listener: Listener(Arc::new(listener)),
            launcher,
            files,
            sockets: sockets::SocketBroker::new(needs, doors::DoorBroker::new(spec.doors.addresses.clone(), doors)),
            devices,
        })
    }

    /// The process ends with the launcher, so that counterfoil hears of that.
    pub fn serve(mut self) -> io::Result<()> {
        let launcher = self.launcher;
        std::thread::Builder::new().spawn(move || {
            let _ = rustix::process::waitpid(Some(launcher), WaitOptions::empty());
            family::exit()
        })?;
        loop {
            // SAFETY: the request is plain data, of the type that this ioctl fills.
            let (received, request) = unsafe {
                let mut request: seccomp_notif = std::mem::zeroed();
                (libc::ioctl(self.listener.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request), request)
            };
            // It fails if the caller has gone meanwhile.
            if received == 0 {
                let listener = self.listener.clone();
                listener.answer(request.id, self.decide(&Caller::new(&listener, &request)));
            }
        }
    }

    fn decide(&mut self, caller: &Caller) -> io::Result<BrokerReply> {
        let done = |outcome: io::Result<()>| outcome.map(|()| BrokerReply::Value(0));
        match caller.call {
            call if METADATA_CALLS.contains(&call) => done(self.files.change_metadata(caller)),
            call if OPEN_CALLS.iter().any(|(open, _)| *open == call) => self.devices.open(caller),
            call if UNLINK_CALLS.contains(&call) => {
                self.devices.unlink(caller).unwrap_or_else(|| self.files.unlink(caller))
            }
            call if LINK_CALLS.contains(&call) => self.devices.link(caller).unwrap_or_else(|| self.files.link(caller)),
            call if RENAME_CALLS.contains(&call) => done(self.files.rename(caller)),
            libc::SYS_socket => self.sockets.make(caller),
            libc::SYS_bind => Ok(self.sockets.before_bind(caller)),
            libc::SYS_listen => done(self.sockets.listen(caller, &self.files)),
            libc::SYS_connect => self.sockets.connect(caller),
            // The target is in a register, so it cannot change before the kernel carries on.
            _ => self.check_target(caller.arguments[0] as i32).map(|()| BrokerReply::GoOn),
        }
    }

    /// Accepts a target, in the notation of `kill`, only among the commands' own processes.
    fn check_target(&self, target: i32) -> io::Result<()> {
        let member = match target {
            0 => return Ok(()),
            1.. => Some(target),
            // A group lies within one session, so any member stands for all.
            _ => procfs::processes().find(|&pid| procfs::family(pid).is_some_and(|family| -family.group == target)),
        };
        let member = member.filter(|&pid| procfs::family(pid).is_some()).ok_or(Errno::SRCH)?;
        if descends(member, self.launcher) { Ok(()) } else { Err(Errno::PERM.into()) }
    }
}

fn descends(pid: i32, launcher: Pid) -> bool {
    procfs::ancestry(pid).any(|family| family.parent == launcher.as_raw_pid())
}

impl Listener {
    pub fn answer(&self, id: u64, outcome: io::Result<BrokerReply>) {
        let (val, error, flags) = match outcome {
            Ok(BrokerReply::Later | BrokerReply::Given(_)) => return,
            Ok(BrokerReply::Value(value)) => (value, 0, 0),
            Ok(BrokerReply::GoOn) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (0, -error.raw_os_error().unwrap_or(libc::EPERM), 0),
        };
        let response = seccomp_notif_resp { id, val, error, flags };
        // SAFETY: the response is of the type that this ioctl reads. It fails only if the caller has gone.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }

    /// Success shows that the process id of the request still names the caller.
    fn check_waiting(&self, id: u64) -> io::Result<()> {
        // SAFETY: the ioctl reads one u64.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) }).map(drop)
    }

    /// Makes a copy of `file` the caller's result.
    fn give(&self, id: u64, file: BorrowedFd, close_on_exec: bool) -> io::Result<BrokerReply> {
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let add = |flags: u32| {
            let gift = seccomp_notif_addfd { id, flags, srcfd: file.as_fd().as_raw_fd() as u32, newfd: 0, newfd_flags };
            // SAFETY: the request is of the type that this ioctl reads.
            checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &gift) })
        };
        match add(libc::SECCOMP_ADDFD_FLAG_SEND as u32) {
            // Linux 5.13 cannot do both in one step, and so wakes the caller twice.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => add(0).map(BrokerReply::Value),
            given => given.map(BrokerReply::Given),
        }
    }
}
