//! Aimed only at files, sockets and processes that the test made.

mod profile;
#[cfg(target_os = "macos")]
mod seatbelt;
