//! Confinement on Linux: mounts or Landlock for paths, and seccomp for system calls.
//!
//! counterfoil starts the supervisor, which starts the broker. The broker starts the launcher, which starts each shell.
//!
//! The supervisor lasts for the run and cleans up after a killed run. The broker answers the filter. The launcher
//! is confined once, so that every command inherits the same confinement and can reach the others' processes.
#![allow(unsafe_code)]

mod broker;
mod confine;
mod descriptors;
mod entrance;
mod family;
mod filter;
mod launcher;
mod message_socket;
mod mounts;
mod procfs;
mod reaper;
mod remote;
mod ruleset;
mod spawn;
mod supervisor;
mod trusted;

use std::io;
use std::time::Duration;

use rustix::process::{DumpableBehavior, getpid, set_child_subreaper, set_dumpable_behavior};

use super::Confinement;
use super::access_plan::Mechanism;
pub use entrance::Entrance;
pub use mounts::can_hold_layers;
pub use reaper::spawn_below_reaper;
pub use remote::Supervisor;
pub use supervisor::supervise_if_asked;
pub use trusted::keep_from_keys;

pub const BEST: Mechanism = Mechanism::Mounts;
/// How long the supervisor may take to answer.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Makes the sandbox use no more of Landlock than this version offers, as on an older kernel.
const ABI_VARIABLE: &str = "COUNTERFOIL_LANDLOCK_ABI";

/// Keeps counterfoil's memory and environment from other processes of its user, and its orphans from init.
pub fn harden_runner() -> io::Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Each mechanism that is worth a trial, or the reason why it is not, the best first.
pub fn mechanisms(confinement: &Confinement) -> Vec<Result<Mechanism, String>> {
    let most = confinement.variable(ABI_VARIABLE).and_then(|text| text.to_str()?.parse::<i32>().ok());
    let landlock = ruleset::usable_abi().map(|abi| Mechanism::Landlock(abi.min(most.unwrap_or(abi)).max(1)));
    vec![Ok(BEST), landlock]
}

pub fn describe(mechanism: Mechanism) -> &'static str {
    if mechanism == Mechanism::Mounts { "in namespaces of its own" } else { "under Landlock" }
}

/// The names of the kernel features in use, as the report lists them.
pub fn names(mechanism: Mechanism, network: bool) -> Vec<String> {
    let mut names = match mechanism {
        Mechanism::Landlock(abi) => vec![format!("landlock-abi-{abi}")],
        _ => ["user", "mount", "pid", "ipc"]
            .into_iter()
            .chain((!network).then_some("network"))
            .map(|kind| format!("{kind}-namespace"))
            .collect(),
    };
    names.push("seccomp".to_owned());
    names
}

/// Turns the result of a raw call into a `Result`.
fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
