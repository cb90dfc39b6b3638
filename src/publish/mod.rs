//! Delivers a verified run to its pull or merge request. Start reading at `deliver.rs`.
//!
//! Every step looks at what the forge already has, so the whole can be repeated after any failure.

pub mod applied;
mod deliver;
pub(crate) mod diff;
mod forge;
mod job;
pub(crate) mod markup;
mod messages;
pub mod proposal;
mod protected;
mod review;
mod run;

pub use deliver::{Delivery, Form, deliver};
pub use job::TOKEN_VARIABLE;
pub use run::VerifiedRun;

use self::proposal::ProposalError;
use crate::evidence::Unverified;

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error("the evidence {0}")]
    Unverified(#[from] Unverified),
    /// The evidence is sound, and is not to be published here.
    #[error("nothing is published: {0}")]
    Refused(String),
    /// It may pass, and the request may have been carried out all the same.
    #[error("{0}")]
    Transient(String),
    #[error("{0}")]
    Failed(String),
}

impl From<ProposalError> for PublishError {
    fn from(error: ProposalError) -> Self {
        match error {
            ProposalError::Refused(why) => Self::Refused(why),
            ProposalError::Transient(why) => Self::Transient(why),
            ProposalError::Failed(why) => Self::Failed(why),
        }
    }
}

type Result<T> = std::result::Result<T, PublishError>;
