//! Signs in with the CI job's identity token, so that the job stores no secret.

mod bedrock;
mod exchange;
mod job_token;
mod renewal;
mod seen;

pub use bedrock::bedrock_key;
pub use exchange::{AwsSession, Credential};
pub use job_token::JobToken;
pub use renewal::SignIn;

use crate::outcome::{ErrorCode, Failure};

fn refused(message: impl ToString) -> Failure {
    Failure::new(ErrorCode::Authentication, message)
}
