//! Git's plumbing, for our own use. The repository is untrusted, so nothing that its configuration names is run.

mod apply;
mod attributes;
mod bring_back;
mod commit;
mod config;
mod folders;
mod head;
mod history;
mod index;
pub mod lfs;
mod nested;
mod objects;
mod patched_tree;
mod scratch;
mod stand_in;
mod submodule;
mod tracked;
mod transfer;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use crate::tree;

pub use apply::Direction;
pub use attributes::{ATTRIBUTES, Converted};
pub use bring_back::Commits;
pub use commit::Commit;
pub use config::{Config, SetBy};
pub use folders::Folders;
pub use history::StoredBlob;
pub use index::{Index, IndexEntry, IndexStat};
pub use nested::{NestedRepositories, RunEnd};
pub use objects::{ObjectFormat, ObjectId};
pub use patched_tree::{PatchError, PatchedTree};
pub use scratch::{NewCommit, Scratch, ScratchError, TreeChange, TreeEntry};
pub use stand_in::StandIn;
pub use submodule::{GITLINK, Position};
pub use transfer::{NO_BRANCHES, Server};

/// Overrides every setting through which plumbing would start a program.
const NO_PROGRAMS: [&str; 4] = ["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"];

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("cannot run git: {0}; install it, or add its folder to PATH")]
    Spawn(#[from] io::Error),
    #[error("git {command} failed: {said}")]
    Failed { command: String, said: String },
}

/// The top of the work tree that holds `folder`. Runs nothing.
pub fn top_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").exists())
}

#[derive(Debug, Clone)]
pub struct Repository {
    top: PathBuf,
    workspace: PathBuf,
    search_path: OsString,
}

impl Repository {
    /// The repository that holds `workspace`, which must be absolute and free of links. Runs nothing.
    pub fn find(workspace: &Path, search_path: &OsStr) -> Option<Self> {
        Some(Self { workspace: workspace.to_owned(), ..Self::at(top_of(workspace)?, search_path) })
    }

    /// The repository whose work tree starts at `top`.
    pub fn at(top: &Path, search_path: &OsStr) -> Self {
        // A `git` in the checkout is the pull request's, or the model's.
        Self { top: top.to_owned(), workspace: top.to_owned(), search_path: tree::path_outside(top, search_path) }
    }

    /// The top of the work tree, at or above the workspace.
    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The workspace's path from the top.
    pub fn prefix(&self) -> &Path {
        self.workspace.strip_prefix(&self.top).unwrap_or(Path::new(""))
    }

    /// Turns a path from the top into one from the workspace, if it lies there.
    pub fn in_workspace<'a>(&self, path: &'a str) -> Option<&'a str> {
        Path::new(path).strip_prefix(self.prefix()).ok()?.to_str()
    }

    /// Runs in the workspace. Only for commands that leave work tree files unread, such as `rev-parse`, `ls-tree`,
    /// `ls-files`, `rev-list` and `cat-file`: the others can start filters and diff drivers.
    fn command(&self, args: &[&str]) -> Command {
        let mut git = Command::new("git");
        git.args(NO_PROGRAMS).args(args).current_dir(&self.workspace).env_clear().env("PATH", &self.search_path);
        // Naming the folders also lets a container job read a checkout that another user owns.
        git.env("GIT_DIR", self.top.join(".git")).env("GIT_WORK_TREE", &self.top);
        git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_OPTIONAL_LOCKS", "0")]);
        // Git stops at a `~` in a setting if there is no home.
        git.env("HOME", "/dev/null");
        // A partial clone would fetch a missing object through a remote helper of its own choosing.
        git.envs([("GIT_ALLOW_PROTOCOL", ""), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_NO_REPLACE_OBJECTS", "1")]);
        git
    }

    /// The stdout of [`Self::command`], given `input`.
    fn output(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>, GitError> {
        Self::feed(self.command(args), args, input)
    }

    fn feed(mut git: Command, args: &[&str], input: &[u8]) -> Result<Vec<u8>, GitError> {
        let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let stdin = child.stdin.take().filter(|_| !input.is_empty());
        let output = thread::scope(|scope| {
            // A write that fails shows in git's exit status.
            let _feeder = stdin.map(|mut stdin| scope.spawn(move || stdin.write_all(input)));
            child.wait_with_output()
        })?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            return Err(GitError::Failed { command: args.first().copied().unwrap_or_default().to_owned(), said });
        }
        Ok(output.stdout)
    }
}
