//! Each promise of the sandbox, on each kind of host. Every target is a file, listener or process that the test made.

#[macro_use]
pub mod hosts;

mod checkout;
mod files;
mod gateway;
mod git_work;
mod installs;
mod kills;
mod logins;
mod mirror;
mod processes;
mod registries;
mod repositories;
mod servers;
mod settings;
mod sockets;
mod start;
mod toolchains;
mod users;
