//! What the model is sent: a pure projection of a history that stays whole.

mod history;
mod passages;
mod plan;
mod projection;
#[cfg(test)]
mod tests;

pub use history::{History, standing};
pub use passages::passage_note;
pub use plan::{Gauge, mask_point, summary_request};
pub use projection::Projection;
