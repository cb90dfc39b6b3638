//! Tells what `--check` wrote from what the agent did.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};

use super::scan::Stat;

/// The state of the workspace at the latest check.
pub struct Checked {
    /// What the agent had changed before it.
    pub agents: HashSet<OsString>,
    /// The files as the check left them. `None` while the agent has had no turn since.
    pub after: Option<HashMap<OsString, Stat>>,
}

impl Checked {
    /// Whether a change of `path`, which is `now` so, is the agent's.
    pub fn is_agents(&self, path: &OsStr, now: Option<&Stat>) -> bool {
        self.agents.contains(path) || self.after.as_ref().is_some_and(|after| after.get(path) != now)
    }
}
