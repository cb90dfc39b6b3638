mod company;
mod fixtures;
#[cfg(target_os = "linux")]
mod isolated;
mod job;
mod minio;
mod pages;
mod reply;
mod screen;
mod seeds;
mod server;

pub use company::{Proxy, TlsFront, listen, read_head};
pub use fixtures::{CONFIG, DATA, EDIT, HOOKS, PROJECT, read, rule, write};
#[cfg(target_os = "linux")]
pub use isolated::in_own_network;
pub use job::{Job, Run, documented, wait_until};
pub use minio::{Credential, Minio};
pub use pages::Page;
pub use reply::{Reply, events};
pub use screen::Screens;
pub(crate) use screen::assert_screens;
pub use seeds::{pick, seeds};
pub use server::{APIS, CLOSING_INPUT, CLOSING_OUTPUT, Model, Request, Response};
