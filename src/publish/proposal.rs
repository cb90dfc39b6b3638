//! Makes a commit of a run's signed patch, and pushes it to a new branch. It needs no checkout.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::applied::{base_of, listed, trailers};
use super::protected;
use crate::evidence::Report;
use crate::git::{self, GitError, NewCommit, ObjectFormat, PatchError, Scratch, ScratchError, Server};
use crate::host::Host;
use crate::{net, text, tree};

const MAX_FILES: usize = 1000;
const MAX_PATCH_BYTES: usize = 16 << 20;
const TITLE_CHARACTERS: usize = 200;
const AUTHOR: &str = "counterfoil";
/// Nobody can own this domain, so no forge credits an account with the commit.
const EMAIL: &str = "counterfoil@counterfoil.invalid";
/// In order of precedence. GitLab's runner sets the last for a server with an authority of its own.
const CA_FILE_VARIABLES: [&str; 3] = ["GIT_SSL_CAINFO", "SSL_CERT_FILE", "CI_SERVER_TLS_CA_FILE"];
const CA_FOLDER_VARIABLES: [&str; 2] = ["GIT_SSL_CAPATH", "SSL_CERT_DIR"];
const BY_HAND: &str = "review the patch, and apply it yourself";

/// Git's words for a transfer that broke off, or that the server did not take.
static BROKE_OFF: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("unable to access|RPC failed|hung up|early EOF|expected flush").expect("the expression is valid")
});
/// A redirect, a client error other than a timeout or a rate limit, or a fault in the set-up.
static WILL_RECUR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(error:|HTTP|response) (3\d\d|40[0-79]|4[13-9]\d|42[0-8])\b|certificate|not resolve")
        .expect("the expression is valid")
});

pub struct Remote {
    pub url: String,
    /// The value of the `Authorization` header.
    pub authorization: SecretString,
}

#[derive(Debug, thiserror::Error)]
pub enum ProposalError {
    /// The change must not be proposed, and a retry would not help.
    #[error("{0}")]
    Refused(String),
    /// It may pass, and a push may have arrived all the same.
    #[error("{0}")]
    Transient(String),
    #[error("{0}")]
    Failed(String),
}

impl From<GitError> for ProposalError {
    fn from(error: GitError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<ScratchError> for ProposalError {
    fn from(error: ScratchError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<PatchError> for ProposalError {
    fn from(error: PatchError) -> Self {
        match error {
            PatchError::Scratch(error) => error.into(),
            refusal => refused(refusal.to_string()),
        }
    }
}

pub struct Proposal {
    /// The same run and title always give the same commit.
    pub commit: String,
    scratch: Scratch,
    server: Server,
}

impl Proposal {
    /// The run's commit, after the checks that need no server.
    pub fn checked_base<'a>(report: &'a Report, patch: &[u8]) -> Result<&'a str, ProposalError> {
        let base = base_of(report, patch).map_err(refused)?;
        within_limits(report, patch).map(|()| base)
    }

    /// `report` must be verified, and `title` must be the operator's words.
    pub fn prepare(
        remote: &Remote,
        target_branch: &str,
        report: &Report,
        patch: &[u8],
        title: &str,
        host: &Host,
    ) -> Result<Self, ProposalError> {
        let base = Self::checked_base(report, patch)?;
        let time = report.ended.ok_or_else(|| refused("the run's end was not recorded".to_owned()))?;
        let (server, scratch) = (server(remote, host)?, scratch_for(base, host)?);
        check_name(&scratch, target_branch)?;
        let is_at_base = |head: &str| {
            let moved = || format!("{target_branch} is at {head}, but the run started at {base}; run the agent again");
            (head == base).then_some(()).ok_or_else(|| refused(moved()))
        };
        let head = scratch.branch_on(&server, target_branch).map_err(unreachable)?;
        is_at_base(&head.ok_or_else(|| refused(format!("the repository has no branch {target_branch}")))?)?;
        is_at_base(&scratch.fetch(&server, target_branch).map_err(unreachable)?)?;

        let tree = scratch.patched_tree(base, patch)?;
        if tree.changes.is_empty() {
            return Err(refused("the patch changes nothing that git stores, as when only line ends differ".to_owned()));
        }
        let protected = protected::among(&tree.changes, base, report, &scratch)?;
        if !protected.is_empty() {
            let paths = listed(protected.into_iter());
            return Err(refused(format!("the patch changes protected files: {paths}; {BY_HAND}")));
        }
        if !tree.new_in_lfs.is_empty() {
            let paths = listed(tree.new_in_lfs.iter().map(PathBuf::as_path));
            return Err(refused(format!("counterfoil cannot upload to git LFS, which stores {paths}; {BY_HAND}")));
        }
        let message = &message(title, report);
        let commit = NewCommit { tree: &tree.id, parent: base, message, name: AUTHOR, email: EMAIL, time };
        Ok(Self { commit: scratch.commit(&commit)?, scratch, server })
    }

    /// Makes the branch. One that is there already is never moved, not even forwards.
    pub fn push(&self, branch: &str) -> Result<(), ProposalError> {
        let Self { commit, scratch, server } = self;
        check_name(scratch, branch)?;
        match scratch.branch_on(server, branch).map_err(unreachable)? {
            None => scratch.push(server, commit, branch).map_err(unreachable),
            Some(found) if found == *commit => Ok(()),
            Some(found) => Err(refused(format!(
                "the branch {branch} is at {found}, not at this run's commit {commit}; delete it to propose the change again"
            ))),
        }
    }
}

/// A reason may name files that the model named.
fn refused(reason: String) -> ProposalError {
    ProposalError::Refused(text::inert_line(&reason, 2000))
}

fn unreachable(error: GitError) -> ProposalError {
    let GitError::Failed { said, .. } = &error else { return error.into() };
    if said == git::NO_BRANCHES || (BROKE_OFF.is_match(said) && !WILL_RECUR.is_match(said)) {
        return ProposalError::Transient(format!("{error}; check the server's address, and that it is up"));
    }
    ProposalError::Failed(format!(
        "{error}; check the server's address, and that the token may write to the repository"
    ))
}

fn within_limits(report: &Report, patch: &[u8]) -> Result<(), ProposalError> {
    let files = report.changes.as_ref().map_or(0, |changes| changes.count);
    let problem = if files > MAX_FILES {
        format!("the patch changes {files} files, and the limit is {MAX_FILES}")
    } else if patch.len() > MAX_PATCH_BYTES {
        format!("the patch is over the limit of {}", text::size(MAX_PATCH_BYTES as u64))
    } else if report.run.as_ref().is_some_and(|run| run.omits_earlier_changes) {
        "the patch may lack what earlier runs of the session changed".to_owned()
    } else {
        return Ok(());
    };
    Err(refused(format!("{problem}; {BY_HAND}")))
}

fn check_name(scratch: &Scratch, branch: &str) -> Result<(), ProposalError> {
    let invalid = || ProposalError::Failed(format!("git allows no branch named {branch:?}; choose another name"));
    scratch.is_branch_name(branch).then_some(()).ok_or_else(invalid)
}

fn scratch_for(base: &str, host: &Host) -> Result<Scratch, ScratchError> {
    let path = host.variable("PATH").unwrap_or_default();
    // If the job has a checkout after all, a `git` in it is the pull request's.
    let path = git::top_of(&host.current_dir).map_or_else(|| path.to_owned(), |top| tree::path_outside(top, path));
    Scratch::new(&host.temp_dir, path, if base.len() == 64 { ObjectFormat::Sha256 } else { ObjectFormat::Sha1 })
}

fn server(remote: &Remote, host: &Host) -> Result<Server, ProposalError> {
    let failed = |problem: &str| ProposalError::Failed(problem.to_owned());
    let url = Url::parse(&remote.url).map_err(|_| failed("the repository's address is no URL; check the server's"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(failed("the repository's address holds a login; give the server's address without it"));
    }
    if remote.authorization.expose_secret().contains(char::is_control) {
        return Err(failed("the token holds a line break or another control character; store it again"));
    }
    let proxy = net::environment_proxy(&url, &host.environment).map_err(|failure| failed(&failure.to_string()))?;
    let path_in =
        |names: &[&str]| names.iter().find_map(|name| host.variable(name)).map(|it| host.current_dir.join(it));
    Ok(Server {
        url: remote.url.clone(),
        authorization: remote.authorization.clone(),
        proxy: proxy.map(|proxy| String::from(proxy).into()),
        ca_file: path_in(&CA_FILE_VARIABLES),
        ca_folder: path_in(&CA_FOLDER_VARIABLES),
    })
}

/// Holds nothing that the model wrote, not even a file's name, since a forge obeys keywords in a commit's message.
fn message(title: &str, report: &Report) -> String {
    let title = text::inert_line(title, TITLE_CHARACTERS);
    let title = Some(title.trim()).filter(|title| !title.is_empty()).unwrap_or("Apply an agent's change");
    let trailers = trailers(report).map(|(key, value)| format!("{key}: {value}\n")).concat();
    format!(
        "{title}\n\nAn agent made this change. `counterfoil verify BUNDLE --applied COMMIT`\nchecks it against the run's signed evidence.\n\n{trailers}"
    )
}
