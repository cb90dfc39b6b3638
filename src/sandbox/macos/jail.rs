//! Starts a shell through `sandbox-exec`, and knows the processes that descend from it.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString, c_char, c_int};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::process::Command;
use std::ptr;

use super::profile;
use crate::sandbox::launch_spec::LaunchSpec;

pub const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
const FILTER_GLOBAL_NAME: c_int = 2;

// In libSystem, though not in its public headers.
unsafe extern "C" {
    /// 0 if the process may do the operation, 1 if not, -1 on error.
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
    safe static SANDBOX_CHECK_NO_REPORT: c_int;
}

/// One command's sandbox. Once it is made its methods do not allocate, so they can be called after a fork.
pub struct Jail {
    arguments: CArray,
    environment: CArray,
    mark: CString,
    decoy: CString,
}

impl Jail {
    /// Prepares one command, in a sandbox that can be told from every other.
    pub fn new(spec: &LaunchSpec, shell: &Command) -> io::Result<Jail> {
        let random_name = || getrandom::u64().map(|id| format!("counterfoil.{id:016x}")).map_err(io::Error::other);
        let (mark, decoy) = (random_name()?, random_name()?);
        let proxy_port = spec.doors.proxy.map(|proxy| proxy.port());
        let mut arguments = vec![SANDBOX_EXEC.into()];
        arguments.extend(profile::arguments(&spec.plan, &spec.private.join("tmp"), spec.network, proxy_port, &mark));
        let words = [shell.get_program()].into_iter().chain(shell.get_args());
        arguments.extend(words.map(OsStr::to_owned));
        let variables = shell.get_envs().filter_map(|(name, value)| Some([name, value?].join(OsStr::new("="))));
        Ok(Jail {
            arguments: CArray::new(arguments)?,
            environment: CArray::new(variables)?,
            mark: CString::new(mark)?,
            decoy: CString::new(decoy)?,
        })
    }

    /// Replaces this process with the confined shell. Returns only if that fails.
    pub fn enter(&self) -> io::Error {
        let (arguments, environment) = (&self.arguments.pointers, &self.environment.pointers);
        // SAFETY: both arrays end in null, and point to strings that `self` owns.
        unsafe { libc::execve(arguments[0], arguments.as_ptr(), environment.as_ptr()) };
        io::Error::last_os_error()
    }

    /// Whether a process is in this sandbox, which alone allows the mark and denies the decoy. No fork or new session
    /// changes the answer.
    pub fn holds(&self, pid: libc::pid_t) -> bool {
        let filter = FILTER_GLOBAL_NAME | SANDBOX_CHECK_NO_REPORT;
        // SAFETY: this filter takes one C string, which outlives the call.
        let check = |name: &CString| unsafe { sandbox_check(pid, c"mach-lookup".as_ptr(), filter, name.as_ptr()) };
        // The mark comes last, so that a process that entered another sandbox meanwhile is not taken for ours.
        check(&self.decoy) == 1 && check(&self.mark) == 0
    }
}

/// A null-terminated array of C strings.
struct CArray {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

// SAFETY: the pointers lead to the heap memory of `_strings`, which is never changed.
unsafe impl Send for CArray {}
// SAFETY: as above.
unsafe impl Sync for CArray {}

impl CArray {
    fn new(words: impl IntoIterator<Item = OsString>) -> io::Result<CArray> {
        let strings = words.into_iter().map(|word| CString::new(word.into_vec())).collect::<Result<Vec<_>, _>>()?;
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        Ok(CArray { pointers, _strings: strings })
    }
}
