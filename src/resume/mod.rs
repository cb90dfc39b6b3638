//! Finds the session that a run continues.

mod approval;
mod bundle;
mod earlier_changes;
mod forks;

use std::fs::File;
use std::path::{Path, PathBuf};

use self::bundle::Bundle;
use self::forks::Forks;
use crate::changes::Tracker;
use crate::config::Approvers;
use crate::context::standing;
use crate::evidence::event::{Author, Event, Payload, SessionStarted};
use crate::evidence::journal::{RecordedSession, StoredRun, TRANSCRIPT};
use crate::evidence::signing::{PublicKey, SigningKey};
use crate::evidence::{self, PATCH};
use crate::host::Host;
use crate::outcome::{Failure, unusable};
use crate::policy::Policy;
use crate::session::Recorder;
use crate::settings::Sources;
use crate::workspace::Workspace;

pub use approval::Approved;
pub use earlier_changes::may_have_changed_files;

/// What the agent takes over from the earlier runs of its session.
pub struct Earlier {
    pub events: Vec<Event>,
    /// Of the session's runs on this machine that `events` do not hold. They share its budget.
    pub forks: Vec<Event>,
    pub approved: Vec<Approved>,
}

/// A session as the command line names it.
pub struct Named {
    /// An id, `last`, or a bundle's folder.
    pub name: PathBuf,
    /// Files of trusted public keys.
    pub keys: Vec<PathBuf>,
}

/// A session whose record has been checked.
pub struct CheckedSession {
    pub past: RecordedSession,
    /// The bundle, or the run's folder.
    pub dir: PathBuf,
    /// Absent for a bundle.
    stored: Option<StoredRun>,
    /// The keys given, and this machine's.
    pub approvers: Vec<PublicKey>,
}

pub struct Resume {
    pub earlier: Earlier,
    /// Absent for a session of this machine, whose changes are in the workspace already.
    bundle: Option<Bundle>,
    /// Keeps other resumes of the session out while it is open.
    pub lock: File,
}

impl Named {
    pub fn find(&self, host: &Host, own_key: &SigningKey) -> Result<CheckedSession, Failure> {
        let given: Vec<_> =
            self.keys.iter().map(|key| PublicKey::read(key).map_err(unusable)).collect::<Result<_, _>>()?;
        let approvers: Vec<_> = given.iter().cloned().chain(own_key.public()).collect();
        let (name, dir) = (self.name.to_string_lossy(), host.current_dir.join(&self.name));
        // A folder in the checkout must not stand in for a session of the same name.
        let stored = match StoredRun::find(&host.data_dir, &name, &host.current_dir) {
            Err(_) if name.contains('/') || name != "last" && dir.is_dir() => {
                let past = read_bundle(&dir, if given.is_empty() { &approvers } else { &given })?;
                return Ok(CheckedSession { past, dir, stored: None, approvers });
            }
            stored => stored.map_err(unusable)?,
        };
        Ok(CheckedSession {
            past: stored.read().map_err(unusable)?,
            dir: stored.dir.clone(),
            stored: Some(stored),
            approvers,
        })
    }
}

fn read_bundle(dir: &Path, keys: &[PublicKey]) -> Result<RecordedSession, Failure> {
    let (evidence::Report { chain, .. }, _) =
        evidence::checked(dir, keys).map_err(|error| unusable(format!("the evidence in {} {error}", dir.display())))?;
    if !dir.join(TRANSCRIPT).exists() {
        return Err(unusable(format!(
            "{} has no {TRANSCRIPT}: give the whole folder of a run with --details. A sensitive session goes on \
             only by its id, where it ran",
            dir.display()
        )));
    }
    let past =
        RecordedSession::read(&evidence::journal_path(dir, &chain.session), &dir.join(TRANSCRIPT)).map_err(unusable)?;
    // The signed head pins every byte of this second reading.
    if past.chain == chain { Ok(past) } else { Err(unusable("the bundle changed while it was read")) }
}

/// The session's record for the new journal, and what the new run takes from it.
pub fn load(
    named: &Named,
    sources: &Sources,
    host: &Host,
    key: &SigningKey,
) -> Result<(RecordedSession, Resume), Failure> {
    let found = named.find(host, key)?;
    let bundle = match found.stored.as_ref().map(StoredRun::workspace) {
        None => Some(Bundle::read(&found.dir, &found.past.events)?),
        Some(Some(its)) if its != host.current_dir => {
            return Err(unusable(format!(
                "the session worked in {}: resume it there, or give its bundle",
                its.display()
            )));
        }
        Some(_) => None,
    };
    let approved = approval::granted(&found, sources, host)?;
    let forks = Forks::of(&found.past, &host.data_dir)?;
    approved.iter().try_for_each(|call| forks.check_unused(&call.approval))?;
    let mut past = found.past;
    let earlier = Earlier { events: std::mem::take(&mut past.events), forks: forks.events, approved };
    Ok((past, Resume { earlier, bundle, lock: forks.lock }))
}

impl Resume {
    pub fn bundle_dir(&self) -> Option<PathBuf> {
        self.bundle.as_ref().map(|bundle| bundle.dir.clone())
    }

    /// The approvals were judged before the checkout was locked, and the policy may have changed since.
    pub fn check_approvers(&self, approvers: &Approvers) -> Result<(), Failure> {
        let mut keys = self.earlier.approved.iter().map(|call| &call.approval.public_key);
        keys.try_for_each(|key| approvers.name_of(key).map(drop)).map_err(unusable)
    }

    pub fn check_has_task(&self, prompt: &str) -> Result<(), Failure> {
        let is_task = |event: &&Event| {
            event.payload == Payload::UserMessage { author: Author::Operator } && event.content.is_some()
        };
        if prompt.is_empty() && !standing(&self.earlier.events).iter().any(is_task) {
            return Err(unusable("the session holds no prompt to go on with: give one with -p"));
        }
        Ok(())
    }

    /// Makes this run's patch hold the earlier changes too. A bundle's are applied after the baseline is taken.
    pub async fn restore_files(
        &self,
        workspace: &Workspace,
        policy: &Policy,
        tracker: &Tracker,
        host: &Host,
        recorder: &Recorder<'_>,
        started: &mut SessionStarted,
    ) -> Result<(), Failure> {
        if let Some(bundle) = &self.bundle {
            bundle.check_base(started.base_commit.as_deref())?;
            bundle.apply(workspace, policy, tracker, host).await?;
            started.omits_earlier_changes = false;
            return Ok(());
        }
        match earlier_changes::find(&self.earlier.events, started.base_commit.as_deref(), host) {
            Ok(earlier) => {
                tracker.inherit(earlier.inherited);
                started.omits_earlier_changes = !earlier.complete;
            }
            Err(why) => recorder.notice(&format!("{PATCH} will hold no changes of earlier runs: {why}")),
        }
        Ok(())
    }
}
