//! Starts a shell in a session of its own. The standard library would fork for that, which costs a fifth of a step.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use rustix::process::Pid;

const FLAGS: c_int = libc::POSIX_SPAWN_SETSID as c_int | libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF;

/// Runs the program of `command` as `name`, with just the variables that `command` sets and no signal blocked. This
/// process moves to the command's folder too, so it must have one thread.
pub fn in_new_session(command: &Command, name: &str, streams: [BorrowedFd<'_>; 3]) -> io::Result<Pid> {
    let text = |parts: &[&OsStr]| CString::new(parts.join("=".as_ref()).as_bytes());
    let program = text(&[command.get_program()])?;
    let arguments = [name.as_ref()].into_iter().chain(command.get_args()).map(|argument| text(&[argument]));
    let variables = command.get_envs().filter_map(|(name, value)| Some(text(&[name, value?])));
    let (arguments, variables): (Vec<_>, Vec<_>) =
        (arguments.collect::<Result<_, _>>()?, variables.collect::<Result<_, _>>()?);
    command.get_current_dir().map(std::env::set_current_dir).transpose()?;

    let (mut attributes, mut actions, mut signals) =
        (MaybeUninit::zeroed(), MaybeUninit::zeroed(), MaybeUninit::zeroed());
    let (attributes, actions, signals) = (attributes.as_mut_ptr(), actions.as_mut_ptr(), signals.as_mut_ptr());
    let (arguments, variables, mut pid) = (pointers(&arguments), pointers(&variables), 0);
    // SAFETY: each structure is initialised before its use and destroyed after it, and every pointer outlives the
    // calls. Only adding an action and spawning can fail.
    let error = unsafe {
        libc::posix_spawnattr_init(attributes);
        libc::posix_spawnattr_setflags(attributes, FLAGS as _);
        libc::sigemptyset(signals);
        libc::posix_spawnattr_setsigmask(attributes, signals);
        // Rust's runtime ignores this signal, and a pipeline's writer must die of it.
        libc::sigaddset(signals, libc::SIGPIPE);
        libc::posix_spawnattr_setsigdefault(attributes, signals);
        libc::posix_spawn_file_actions_init(actions);
        let mut added =
            (0..).zip(streams).map(|(to, from)| libc::posix_spawn_file_actions_adddup2(actions, from.as_raw_fd(), to));
        let error = added.find(|error| *error != 0).unwrap_or_else(|| {
            libc::posix_spawn(&mut pid, program.as_ptr(), actions, attributes, arguments.as_ptr(), variables.as_ptr())
        });
        libc::posix_spawn_file_actions_destroy(actions);
        libc::posix_spawnattr_destroy(attributes);
        error
    };
    Pid::from_raw(pid).filter(|_| error == 0).ok_or_else(|| io::Error::from_raw_os_error(error))
}

fn pointers(texts: &[CString]) -> Vec<*mut c_char> {
    texts.iter().map(|text| text.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}
