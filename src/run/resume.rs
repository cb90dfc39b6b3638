//! Finds the session that a run continues, and brings a bundle's changes into the checkout.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::forks::Forks;
use super::{Host, approval, carry};
use crate::agent::{Earlier, Recorder};
use crate::changes::Tracker;
use crate::context::standing;
use crate::event::{Author, Event, Payload, SessionStarted, Verdict, label};
use crate::export::{self, PATCH};
use crate::journal::{Past, Stored, TRANSCRIPT};
use crate::outcome::{ErrorCode, Failure};
use crate::policy::{Policy, Subject, forced_ask};
use crate::sandbox::git::Repository;
use crate::signing::{PublicKey, SigningKey, sha256};
use crate::workspace::Workspace;

/// A session as the command line names it.
pub struct Named {
    /// An id, `last`, or a bundle's folder.
    pub name: PathBuf,
    /// Files of trusted public keys.
    pub keys: Vec<PathBuf>,
}

/// A session whose record has been checked.
pub struct Found {
    pub past: Past,
    /// The bundle, or the run's folder.
    pub dir: PathBuf,
    /// Absent for a bundle.
    stored: Option<Stored>,
    /// The keys given, and this machine's.
    pub(super) approvers: Vec<PublicKey>,
}

pub(super) struct Resume {
    pub earlier: Earlier,
    /// Absent for a session of this machine, whose changes are in the workspace already.
    bundle: Option<Bundle>,
    /// Keeps other resumes of the session out while it is open.
    pub turn: File,
}

struct Bundle {
    dir: PathBuf,
    base_commit: Option<String>,
    patch: Option<Vec<u8>>,
}

pub(super) fn refusal(message: impl ToString) -> Failure {
    Failure::new(ErrorCode::Configuration, message)
}

impl Named {
    pub fn find(&self, host: &Host, own_key: &SigningKey) -> Result<Found, Failure> {
        let given: Vec<_> =
            self.keys.iter().map(|key| PublicKey::read(key).map_err(refusal)).collect::<Result<_, _>>()?;
        let approvers: Vec<_> = given.iter().cloned().chain(own_key.public()).collect();
        let (name, dir) = (self.name.to_string_lossy(), host.current_dir.join(&self.name));
        // A folder in the checkout must not stand in for a session of the same name.
        let stored = match Stored::find(&host.data_dir, &name, &host.current_dir) {
            Err(_) if name.contains('/') || name != "last" && dir.is_dir() => {
                let past = read_bundle(&dir, if given.is_empty() { &approvers } else { &given })?;
                return Ok(Found { past, dir, stored: None, approvers });
            }
            stored => stored.map_err(refusal)?,
        };
        Ok(Found { past: stored.read().map_err(refusal)?, dir: stored.dir.clone(), stored: Some(stored), approvers })
    }
}

fn read_bundle(dir: &Path, keys: &[PublicKey]) -> Result<Past, Failure> {
    let (export::Report { chain, .. }, _) = export::checked(dir, keys)
        .map_err(|fault| refusal(format!("the evidence in {} does not hold: {fault}", dir.display())))?;
    if !dir.join(TRANSCRIPT).exists() {
        return Err(refusal(format!(
            "{} has no {TRANSCRIPT}: give the whole folder of a run with --details. A sensitive session goes on \
                 only by its id, where it ran",
            dir.display()
        )));
    }
    let past = Past::read(&export::journal_path(dir, &chain.session), &dir.join(TRANSCRIPT)).map_err(refusal)?;
    // The signed head pins every byte of this second reading.
    if past.chain == chain { Ok(past) } else { Err(refusal("the bundle changed while it was read")) }
}

/// The session's record for the new journal, and what the new run takes from it.
pub(super) fn load(named: &Named, host: &Host, key: &SigningKey) -> Result<(Past, Resume), Failure> {
    let found = named.find(host, key)?;
    let bundle = match found.stored.as_ref().map(Stored::workspace) {
        None => Some(Bundle::read(&found.dir, &found.past.events)?),
        Some(Some(its)) if its != host.current_dir => {
            return Err(refusal(format!(
                "the session worked in {}: resume it there, or give its bundle",
                its.display()
            )));
        }
        Some(_) => None,
    };
    let approved = approval::granted(&found)?;
    let forks = Forks::of(&found.past, &host.data_dir)?;
    approved.iter().try_for_each(|call| forks.check_unused(&call.approval))?;
    let mut past = found.past;
    let earlier = Earlier { events: std::mem::take(&mut past.events), forks: forks.events, approved };
    Ok((past, Resume { earlier, bundle, turn: forks.turn }))
}

impl Bundle {
    fn read(dir: &Path, events: &[Event]) -> Result<Self, Failure> {
        let unfaithful = |why: &str| {
            refusal(format!(
                "the bundle cannot restore the files, as {why}: resume the session by its id, where it ran"
            ))
        };
        let (mut base_commit, mut patch) = (None, None);
        for event in events.iter().rev() {
            match &event.payload {
                Payload::Error { code: ErrorCode::Changes, .. } => return Err(unfaithful("they were not tracked")),
                Payload::FilesChanged(changes) => {
                    if let Some(why) = changes.withheld {
                        return Err(unfaithful(&format!("its patch is withheld ({})", label(&why))));
                    }
                    let signed = |bytes: &Vec<u8>| Some(sha256(bytes)) == changes.patch_sha256;
                    let bytes = fs::read(dir.join(PATCH)).ok().filter(signed);
                    patch = Some(bytes.ok_or_else(|| unfaithful(&format!("its {PATCH} is missing")))?);
                }
                Payload::SessionStarted(run) if run.omits_earlier_changes => {
                    return Err(unfaithful("its patch leaves out what earlier runs changed"));
                }
                Payload::SessionStarted(run) => {
                    base_commit.clone_from(&run.base_commit);
                    break;
                }
                _ => {}
            }
        }
        Ok(Self { dir: dir.to_owned(), base_commit, patch })
    }
}

impl Resume {
    pub fn bundle_dir(&self) -> Option<PathBuf> {
        self.bundle.as_ref().map(|bundle| bundle.dir.clone())
    }

    pub fn check_has_task(&self, prompt: &str) -> Result<(), Failure> {
        let is_task = |event: &&Event| {
            event.payload == Payload::UserMessage { author: Author::Operator } && event.content.is_some()
        };
        match prompt.is_empty() && !standing(&self.earlier.events).iter().any(is_task) {
            true => Err(refusal("the session holds no prompt to go on with: give one with -p")),
            false => Ok(()),
        }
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
        let Some(Bundle { base_commit, patch, .. }) = &self.bundle else {
            match carry::find(&self.earlier.events, started.base_commit.as_deref(), host) {
                Ok(earlier) => {
                    tracker.carry(earlier.carried);
                    started.omits_earlier_changes = !earlier.complete;
                }
                Err(why) => recorder.notice(&format!("{PATCH} will hold no changes of earlier runs: {why}")),
            }
            return Ok(());
        };
        if started.base_commit != *base_commit {
            let [theirs, ours] =
                [base_commit, &started.base_commit].map(|commit| commit.as_deref().unwrap_or("no commit"));
            return Err(refusal(format!("the bundle was made on {theirs}, and this is {ours}: check out its base")));
        }
        if let Some(patch) = patch {
            let git = Repository::find(workspace.root(), host.variable("PATH").unwrap_or_default());
            let git = git.ok_or_else(|| refusal("a bundle's patch is applied only in a git checkout"))?;
            // Git's words may name a file, so they are content.
            let apply = |args: &[&str]| {
                git.apply(args, patch).map_err(|error| Failure {
                    detail: Some(error.to_string()),
                    ..refusal(format!("the bundle's {PATCH} does not apply: start from a clean checkout of its base"))
                })
            };
            let listing = apply(&["--numstat", "-z"])?;
            let names =
                listing.split(|&byte| byte == 0).filter_map(|line| line.splitn(3, |&byte| byte == b'\t').nth(2));
            let paths: Vec<_> = names.map(|name| git.top().join(OsStr::from_bytes(name))).collect();
            paths.iter().try_for_each(|path| check_writable(path, workspace, policy))?;
            // Among repeated lines a patch can fit both ways. A file's digest in the patch then tells.
            let is_applied = apply(&["--check", "--reverse"]).is_ok()
                && (apply(&["--check"]).is_err() || holds_result(&git, patch, &paths));
            if is_applied {
                apply(&["--reverse"])?;
            }
            let baseline = tracker.before_write().await;
            apply(&[])?;
            baseline?;
        }
        started.omits_earlier_changes = false;
        Ok(())
    }
}

fn holds_result(git: &Repository, patch: &[u8], paths: &[PathBuf]) -> bool {
    paths.iter().filter(|path| path.is_file()).any(|path| {
        let id = git.output(&["hash-object", "--no-filters", "--", &path.to_string_lossy()], b"");
        id.is_ok_and(|id| memchr::memmem::find(patch, &[b"..", id.trim_ascii()].concat()).is_some())
    })
}

fn check_writable(path: &Path, workspace: &Workspace, policy: &Policy) -> Result<(), Failure> {
    let place = workspace.locate(&path.strip_prefix(workspace.root()).unwrap_or(path).to_string_lossy());
    let (named, resolved) = (place.named.as_str(), place.resolved.as_str());
    let subject = Subject::Path { named, resolved, outside: place.outside, hidden: place.hidden };
    let is_denied = ["write", "edit"].iter().all(|tool| policy.decide(tool, subject).verdict == Verdict::Deny);
    if is_denied || forced_ask(subject, false).is_some() {
        let message = format!(
            "the bundle's {PATCH} changes a path that is protected, or that the policy denies: resume the session by \
             its id, where it ran"
        );
        return Err(Failure { detail: Some(place.named), ..refusal(message) });
    }
    Ok(())
}
