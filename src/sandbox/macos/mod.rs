//! Confinement on macOS: a Seatbelt profile, applied by `sandbox-exec`, and a reaper process for each command.
//!
//! `profile` makes no system call, so its tests run on Linux too.

#[cfg(target_os = "macos")]
mod entrance;
#[cfg(target_os = "macos")]
mod harden;
#[cfg(target_os = "macos")]
mod jail;
mod profile;
#[cfg(target_os = "macos")]
mod reaper;
#[cfg(target_os = "macos")]
mod supervisor;
#[cfg(test)]
mod tests;

#[cfg(target_os = "macos")]
pub use {
    entrance::Entrance,
    harden::harden_runner,
    reaper::spawn_below_reaper,
    supervisor::{BEST, PATIENCE, Supervisor, describe, mechanisms, names, supervise_if_asked},
};
