//! `counterfoil publish`, against scripted GitHub and GitLab servers and a real Gitea.

mod comment;
mod description;
#[cfg(target_os = "linux")]
mod gitea;
mod hostile;
mod markdown;
pub mod project;
mod proposal;
mod refusals;
mod retries;
mod review;
pub mod scripted;
pub mod site;
mod story;
