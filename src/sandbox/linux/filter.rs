//! The seccomp filter. It is assembled here because it needs several verdicts, among them asking the broker.

use libc::{c_long, sock_filter};

use super::broker::{LINK_CALLS, METADATA_CALLS, OPEN_CALLS, RENAME_CALLS, SIGNAL_CALLS, UNLINK_CALLS};
use super::ruleset::{RENAME_ABI, SIGNAL_ABI, TRUNCATE_ABI};
use crate::sandbox::access_plan::Mechanism;
use crate::sandbox::launch_spec::LaunchSpec;

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xC000_00B7;

/// Later calls (`fchmodat2`, `setxattrat`, `file_setattr`, all of x32) look absent, so programs use older ones.
const FIRST_UNREVIEWED_CALL: u32 = 452;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ASK_BROKER: u32 = libc::SECCOMP_RET_USER_NOTIF;
const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
const ABSENT: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
const UNSUPPORTED: u32 = libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32;

/// State shared with the host that no mechanism governs, and ways deep into the kernel.
#[rustfmt::skip]
const REFUSED_CALLS: &[c_long] = &[
    libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key,
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_syslog,
    libc::SYS_setns, libc::SYS_open_by_handle_at,
];
/// Shared with the host, unless commands have a namespace for them.
#[rustfmt::skip]
const IPC_CALLS: &[c_long] = &[
    libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl,
    libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl,
    libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl,
    libc::SYS_mq_open, libc::SYS_mq_unlink,
];
/// `clone3` keeps its flags in memory, where a filter cannot see them.
const ABSENT_CALLS: &[c_long] =
    &[libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register, libc::SYS_clone3];
/// `cp -p` and `tar` take this for a file system without extended attributes, and carry on.
#[rustfmt::skip]
const XATTR_CALLS: &[c_long] = &[
    libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr,
    libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr,
];
const REFUSED_IOCTLS: &[u32] = &[
    0x5412,      // TIOCSTI
    0x541C,      // TIOCLINUX
    0x8901,      // FIOSETOWN
    0x8902,      // SIOCSPGRP
    0x4008_6602, // FS_IOC_SETFLAGS
    0x4008_7602, // FS_IOC_SETVERSION
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x401C_5820, // FS_IOC_FSSETXATTR
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800C_6613, // FS_IOC_SET_ENCRYPTION_POLICY
];
const BTRFS_IOCTLS: u32 = 0x9400;
const F_SETOWN_EX: u32 = 15;
const SOCKET_TYPE_MASK: u32 = 0xF;
const TIOCGPTPEER: u32 = 0x5441;
/// Each call that sends, with the position of its flags.
const SEND_CALLS: [(c_long, u32); 3] = [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)];

/// What the host leaves for the filter and the broker to do.
#[derive(Clone, Copy)]
pub struct FilterNeeds {
    /// The Landlock version, or `None` where commands have namespaces.
    pub landlock: Option<i32>,
    /// Commands have a network of their own, in which nothing of the host's listens.
    pub own_network: bool,
    /// Commands share the host's network, and may reach only their own listeners in it.
    pub guards_loopback: bool,
    /// The broker cannot borrow a command's socket, so it keeps a copy of each from the start.
    pub keeps_sockets: bool,
    pub has_pins: bool,
    /// Commands get a hosts file of their own.
    pub has_named_services: bool,
}

impl FilterNeeds {
    pub fn of(spec: &LaunchSpec, can_borrow: bool) -> FilterNeeds {
        let landlock = if let Some(Mechanism::Landlock(abi)) = spec.mechanism { Some(abi) } else { None };
        let (own_network, guards_loopback) = (!spec.network && landlock.is_none(), !spec.network && landlock.is_some());
        FilterNeeds {
            landlock,
            own_network,
            guards_loopback,
            keeps_sockets: !can_borrow,
            has_pins: !spec.pinned.is_empty(),
            has_named_services: spec.doors.hosts_file.is_some(),
        }
    }
}

/// `launcher` and `group` are the numbers by which a command would signal the launcher.
pub fn build(needs: &FilterNeeds, launcher: i32, group: i32) -> Vec<sock_filter> {
    let mut program = vec![load(4), jump(libc::BPF_JEQ, AUDIT_ARCH, 1, 0), verdict(libc::SECCOMP_RET_KILL_PROCESS)];
    program.extend([load(0), jump(libc::BPF_JGE, FIRST_UNREVIEWED_CALL, 0, 1), verdict(ABSENT)]);
    let mut on = |calls: &[c_long], body: &[sock_filter]| program.extend(on_calls(calls, body));

    // The kernel runs the filter only for calls whose verdict depends on an argument, so the most frequent is first.
    if let Some(abi) = needs.landlock {
        without_namespaces(&mut on, abi, needs);
    }
    on(REFUSED_CALLS, &[verdict(REFUSE)]);
    on(ABSENT_CALLS, &[verdict(ABSENT)]);
    on(&[libc::SYS_prlimit64], &or_else(when(0, !0, &[0], ALLOW), ASK_BROKER));
    let new_user = libc::CLONE_NEWUSER as u32;
    on(&[libc::SYS_clone, libc::SYS_unshare], &or_else(when(0, new_user, &[new_user], REFUSE), ALLOW));
    let mut ioctls = [when(1, !0, REFUSED_IOCTLS, REFUSE), when(1, 0xFF00, &[BTRFS_IOCTLS], UNSUPPORTED)].concat();
    // Libraries then open the terminal by its name, which the broker can answer.
    ioctls.extend(needs.landlock.iter().flat_map(|_| when(1, !0, &[TIOCGPTPEER], ABSENT)));
    on(&[libc::SYS_ioctl], &or_else(ioctls, ALLOW));

    let ours: Vec<_> = [launcher, -1].into_iter().chain((group > 1).then_some(-group)).map(|id| id as u32).collect();
    let others = if needs.landlock.is_some_and(|abi| abi < SIGNAL_ABI) { ASK_BROKER } else { ALLOW };
    on(SIGNAL_CALLS, &or_else(when(0, !0, &ours, REFUSE), others));
    on(&[libc::SYS_pidfd_open], &or_else(when(0, !0, &ours, REFUSE), ALLOW));
    sockets(&mut on, needs);
    or_else(program, ALLOW)
}

/// Any socket could be pointed at a service of the host, Docker among them, so the broker makes every connection.
fn sockets(on: &mut impl FnMut(&[c_long], &[sock_filter]), needs: &FilterNeeds) {
    on(&[libc::SYS_connect, libc::SYS_listen], &[verdict(ASK_BROKER)]);
    // Each datagram can name an address of its own, which the filter cannot see.
    let connected = [libc::SOCK_STREAM as u32, libc::SOCK_SEQPACKET as u32];
    let unix = |action| match needs.own_network {
        true => vec![verdict(action)],
        false => or_else(when(1, SOCKET_TYPE_MASK, &connected, action), REFUSE),
    };
    let of_family = |family: i32, body: &[sock_filter]| [vec![load(16)], on_any(&[family as u32], body)].concat();
    on(&[libc::SYS_socketpair], &or_else(of_family(libc::AF_UNIX, &unix(ALLOW)), REFUSE));

    let made = |by_broker: bool| if by_broker { ASK_BROKER } else { ALLOW };
    let internet = [libc::AF_INET as u32, libc::AF_INET6 as u32];
    let mut families = when(0, !0, &internet, made(needs.keeps_sockets || needs.guards_loopback));
    families.extend(of_family(libc::AF_UNIX, &unix(made(needs.keeps_sockets))));
    // The routing protocol only lists addresses, since commands lack the capability to change any.
    let netlink = if needs.guards_loopback { or_else(when(2, !0, &[0], ALLOW), REFUSE) } else { vec![verdict(ALLOW)] };
    families.extend(of_family(libc::AF_NETLINK, &netlink));
    on(&[libc::SYS_socket], &or_else(families, REFUSE));
    if needs.keeps_sockets {
        on(&[libc::SYS_bind], &[verdict(ASK_BROKER)]);
    }
    // Fast Open connects without `connect`.
    let fast_open = libc::MSG_FASTOPEN as u32;
    for (call, flags) in SEND_CALLS.into_iter().filter(|_| needs.guards_loopback) {
        on(&[call], &or_else(when(flags, fast_open, &[fast_open], UNSUPPORTED), ALLOW));
    }
}

/// Fills in for what Landlock does not govern, and for what its version lacks.
fn without_namespaces(on: &mut impl FnMut(&[c_long], &[sock_filter]), abi: i32, needs: &FilterNeeds) {
    let bits = |flags: i32| flags as u32;
    for &(call, flags) in OPEN_CALLS {
        let mut tests = Vec::new();
        if abi < TRUNCATE_ABI {
            // O_TRUNC empties a file even when it is not opened for writing.
            let both = bits(libc::O_TRUNC | libc::O_WRONLY | libc::O_RDWR);
            tests.extend(when(flags, both, &[bits(libc::O_TRUNC), both], REFUSE));
        }
        // Shared memory and terminals are opened by their full path, with one of these two patterns of flags.
        if flags == 2 {
            tests.extend([load(16), jump(libc::BPF_JEQ, bits(libc::AT_FDCWD), 1, 0), verdict(ALLOW)]);
        }
        tests.extend(when(flags, bits(libc::O_RDWR | libc::O_TRUNC), &[bits(libc::O_RDWR)], ASK_BROKER));
        let unfollowed = bits(libc::O_NOFOLLOW | libc::O_DIRECTORY | libc::O_PATH | libc::O_WRONLY);
        tests.extend(when(flags, unfollowed, &[bits(libc::O_NOFOLLOW)], ASK_BROKER));
        // The folders above the workspace are opened like this to be listed.
        let listed = bits(libc::O_DIRECTORY | libc::O_PATH | libc::O_WRONLY | libc::O_RDWR);
        tests.extend(when(flags, listed, &[bits(libc::O_DIRECTORY)], ASK_BROKER));
        if needs.has_named_services {
            // Nothing but its path tells the hosts file from any other that is opened for reading.
            tests.extend(when(flags, listed, &[0], ASK_BROKER));
        }
        on(&[call], &or_else(tests, ALLOW));
    }
    on(IPC_CALLS, &[verdict(REFUSE)]);
    on(XATTR_CALLS, &[verdict(UNSUPPORTED)]);
    on(METADATA_CALLS, &[verdict(ASK_BROKER)]);
    if !needs.has_pins {
        // With nothing pinned, the broker needs only the calls that the C library uses for shared memory.
        let by_full_path = or_else(when(0, !0, &[bits(libc::AT_FDCWD)], ASK_BROKER), ALLOW);
        on(
            &[libc::SYS_unlinkat, libc::SYS_linkat],
            &if cfg!(target_arch = "x86_64") { vec![verdict(ALLOW)] } else { by_full_path },
        );
        #[cfg(target_arch = "x86_64")]
        on(&[libc::SYS_rmdir], &[verdict(ALLOW)]);
    }
    on(&[LINK_CALLS, UNLINK_CALLS].concat(), &[verdict(ASK_BROKER)]);
    if needs.has_pins || abi < RENAME_ABI {
        on(RENAME_CALLS, &[verdict(ASK_BROKER)]);
    }
    if abi < SIGNAL_ABI {
        on(&[libc::SYS_pidfd_send_signal], &[verdict(ABSENT)]);
        on(&[libc::SYS_fcntl], &or_else(when(1, !0, &[libc::F_SETOWN as u32, F_SETOWN_EX], REFUSE), ALLOW));
    }
    if abi < TRUNCATE_ABI {
        on(&[libc::SYS_truncate], &[verdict(REFUSE)]);
        on(&[libc::SYS_openat2], &[verdict(ABSENT)]);
    }
}

/// Runs `body`, which must end in a verdict, if the loaded value is one of `values`.
fn on_any(values: &[u32], body: &[sock_filter]) -> Vec<sock_filter> {
    let tests = values.iter().zip((0..values.len() as u8).rev());
    let tests =
        tests.map(|(&value, left)| jump(libc::BPF_JEQ, value, left, if left == 0 { body.len() as u8 } else { 0 }));
    tests.chain(body.iter().copied()).collect()
}

fn on_calls(calls: &[c_long], body: &[sock_filter]) -> Vec<sock_filter> {
    on_any(&calls.iter().map(|&call| call as u32).collect::<Vec<_>>(), body)
}

/// Gives `action` if the masked argument is one of `values`. The kernel reads only the low half of each one tested.
fn when(argument: u32, mask: u32, values: &[u32], action: u32) -> Vec<sock_filter> {
    let masked = vec![load(16 + 8 * argument), statement(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, mask)];
    [masked, on_any(values, &[verdict(action)])].concat()
}

fn or_else(mut tests: Vec<sock_filter>, action: u32) -> Vec<sock_filter> {
    tests.push(verdict(action));
    tests
}

/// Loads from `seccomp_data`: the call's number is at 0, the architecture at 4, the arguments from 16.
fn load(offset: u32) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

fn verdict(action: u32) -> sock_filter {
    statement(libc::BPF_RET | libc::BPF_K, action)
}

fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { jt: if_true, jf: if_false, ..statement(libc::BPF_JMP | test | libc::BPF_K, value) }
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}
