//! Lets commands share a Landlock ruleset for as long as it is quick and right.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use super::ruleset::{self, Rules};
use crate::sandbox::grants::Grants;

/// Each command's mounts add rules to a ruleset, which slow every later command's start.
const USES_OF_A_RULESET: u32 = 16;

pub struct Rulesets {
    grants: Arc<Grants>,
    abi: i32,
    current: Mutex<Option<Current>>,
}

struct Current {
    /// The device and inode at each granted path. The ruleset holds these, so no other file gets their numbers.
    roots: Vec<Option<(u64, u64)>>,
    rules: Rules,
    ruleset: Arc<OwnedFd>,
    uses: u32,
}

impl Rulesets {
    pub fn new(grants: Arc<Grants>, abi: i32) -> Arc<Rulesets> {
        Arc::new(Rulesets { grants, abi, current: Mutex::default() })
    }

    /// The ruleset for the next command. Rules name inodes, so a folder that was made again needs a new one.
    pub fn next(&self) -> io::Result<Arc<OwnedFd>> {
        let found = self.grants.read.iter().chain(&self.grants.write).map(|root| rustix::fs::lstat(root).ok());
        let roots: Vec<_> = found.map(|root| root.map(|root| (root.st_dev, root.st_ino))).collect();
        let mut slot = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let current = match &mut *slot {
            Some(current) if current.roots == roots => current,
            stale => {
                let rules = ruleset::of_grants(&self.grants, self.abi)?;
                stale.insert(Current { roots, ruleset: Arc::new(rules.ruleset()?), rules, uses: 0 })
            }
        };
        if current.uses == USES_OF_A_RULESET {
            (current.ruleset, current.uses) = (Arc::new(current.rules.ruleset()?), 0);
        }
        current.uses += 1;
        Ok(current.ruleset.clone())
    }
}
