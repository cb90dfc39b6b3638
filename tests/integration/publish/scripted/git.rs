//! A scripted forge's repository: its branches, its diffs, and git over HTTP.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::*;
use bstr::ByteSlice;

use crate::publish::site::{PullRequest, REPOSITORY};
use crate::support::{Request, Response, Run};

pub struct Repository {
    root: PathBuf,
}

pub struct ChangedFile {
    pub old_path: String,
    pub path: String,
    /// From the first `@@` on, and empty for a binary file.
    pub hunks: String,
}

/// A line of the new file that the diff shows.
pub struct Shown {
    pub hunk: usize,
    /// An added line has none.
    pub old_line: Option<u64>,
}

impl ChangedFile {
    pub fn shown(&self, line: u64) -> Option<Shown> {
        let (mut hunk, mut old, mut new) = (0, 0, 0);
        for text in self.hunks.lines() {
            if text.starts_with("@@") {
                let start = |side| text.split(' ').nth(side).unwrap()[1..].split(',').next().unwrap().parse().unwrap();
                (hunk, old, new) = (hunk + 1, start(1), start(2));
                continue;
            }
            let (in_old, in_new) = (text.starts_with([' ', '-']), text.starts_with([' ', '+']));
            if in_new && new == line {
                return Some(Shown { hunk, old_line: in_old.then_some(old) });
            }
            (old, new) = (old + u64::from(in_old), new + u64::from(in_new));
        }
        None
    }
}

impl Repository {
    pub fn create(root: &Path) -> Self {
        let repository = Self { root: root.to_owned() };
        std::fs::create_dir_all(repository.path()).unwrap();
        repository.output(&["init", "-q", "--bare", "-b", "main"]);
        repository
    }

    pub fn path(&self) -> PathBuf {
        self.root.join(format!("{REPOSITORY}.git"))
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.current_dir(self.path()).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        git
    }

    fn output(&self, args: &[&str]) -> String {
        Run::of(self.git().args(args)).stdout
    }

    /// Empty if there is no such branch.
    pub fn tip(&self, branch: &str) -> String {
        self.output(&["rev-parse", "-q", "--verify", &format!("refs/heads/{branch}")]).trim().to_owned()
    }

    pub fn merge_base(&self, request: &PullRequest) -> String {
        self.output(&["merge-base", &request.base, &request.head]).trim().to_owned()
    }

    pub fn changes(&self, request: &PullRequest) -> Vec<ChangedFile> {
        let range = format!("{}...{}", request.base, request.head);
        let (names, diff) =
            (self.output(&["diff", "-M", "-z", "--name-status", &range]), self.output(&["diff", "-M", &range]));
        let mut names = names.split('\0').map(str::to_owned);
        let file = |section: &str| {
            let (status, old_path) = (names.next().unwrap(), names.next().unwrap());
            let path = if status.starts_with('R') { names.next().unwrap() } else { old_path.clone() };
            let hunks = section.find("\n@@").map_or("", |start| section[start + 1..].trim_end_matches('\n'));
            ChangedFile { old_path, path, hunks: hunks.to_owned() }
        };
        format!("\n{diff}").split("\ndiff --git ").skip(1).map(file).collect()
    }

    /// Both forges take a token for git only as the password of basic authentication.
    pub fn serve(&self, request: &Request, token: &str) -> Response {
        let header = |name| request.headers.get(name).map_or("", String::as_str);
        let login = header("authorization").split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let login = login.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded).ok()).unwrap_or_default();
        if !login.split_once_str(":").is_some_and(|(user, password)| !user.is_empty() && password == token.as_bytes()) {
            return Response::status(401, &[("www-authenticate", "Basic realm=\"git\"")], "");
        }
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let mut body = tempfile::tempfile().unwrap();
        body.write_all(&request.bytes).and_then(|()| body.rewind()).unwrap();
        let mut backend = self.git();
        backend.arg("http-backend").stdin(body).env("GIT_PROJECT_ROOT", &self.root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "publisher"),
            ("REQUEST_METHOD", &request.method),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ]);
        let output = backend.output().unwrap().stdout;
        let status = output.strip_prefix(b"Status: ").map_or("200", |rest| rest[..3].to_str().unwrap());
        let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n");
        Response::Raw(Box::new(move |out| out.write_all(&[head.as_bytes(), &output].concat())))
    }
}
