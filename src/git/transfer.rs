//! Fetches from a server into a temporary repository, and pushes from there.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bstr::ByteSlice;
use secrecy::{ExposeSecret, SecretString};

use super::{GitError, Repository, Scratch};
use crate::text;

/// A redirect would take the header along, and a stalled transfer must not hold the job.
const SETTINGS: [&str; 6] =
    ["-c", "http.followRedirects=false", "-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300"];
const FETCHED: &str = "refs/fetched";
const SAID_CHARACTERS: usize = 1000;

pub struct Server {
    /// Without a login.
    pub url: String,
    /// The value of the `Authorization` header.
    pub authorization: SecretString,
    /// Its address may hold a password.
    pub proxy: Option<SecretString>,
    pub ca_file: Option<PathBuf>,
    pub ca_folder: Option<PathBuf>,
}

impl Server {
    /// A server may repeat what it was sent, whole or decoded.
    fn without_secrets(&self, said: &str) -> String {
        let credentials = self.authorization.expose_secret().split_whitespace().last().unwrap_or_default();
        let login = BASE64_STANDARD.decode(credentials).unwrap_or_default();
        let password = login.to_str().ok().and_then(|login| login.split_once(':')).unwrap_or_default().1;
        let said = text::without_logins(said.as_bytes()).to_str_lossy().into_owned();
        let secrets = [credentials, password].into_iter().filter(|secret| !secret.is_empty());
        text::inert_line(&secrets.fold(said, |said, secret| said.replace(secret, "[token]")), SAID_CHARACTERS)
    }
}

pub const NO_BRANCHES: &str = "the server's answer lists no branch at all";

impl Scratch {
    pub fn is_branch_name(&self, branch: &str) -> bool {
        self.run(&["check-ref-format", &format!("refs/heads/{branch}")], b"").is_ok()
    }

    /// The commit that the server's branch is at, if it has that branch.
    pub fn branch_on(&self, server: &Server, branch: &str) -> Result<Option<String>, GitError> {
        let name = format!("refs/heads/{branch}");
        let listing = self.contact(server, &["ls-remote", "--heads", "--", &server.url])?;
        // Git takes any other page, such as a notice of maintenance, for a repository without branches.
        if listing.is_empty() {
            return Err(GitError::Failed { command: "ls-remote".to_owned(), said: NO_BRANCHES.to_owned() });
        }
        let listing = listing.to_str_lossy();
        let mut branches = listing.lines().filter_map(|line| line.split_once('\t'));
        Ok(branches.find(|(_, its)| *its == name).map(|(id, _)| id.to_owned()))
    }

    /// Fetches the branch's last commit alone, and gives its id.
    pub fn fetch(&self, server: &Server, branch: &str) -> Result<String, GitError> {
        let refs = format!("refs/heads/{branch}:{FETCHED}");
        let options = ["fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules"];
        self.contact(server, &[&options[..], &["--", &server.url, &refs]].concat())?;
        self.id_from(&["rev-parse", "--verify", FETCHED], b"")
    }

    pub fn push(&self, server: &Server, commit: &str, branch: &str) -> Result<(), GitError> {
        self.contact(server, &["push", "--quiet", "--", &server.url, &format!("{commit}:refs/heads/{branch}")])
            .map(drop)
    }

    fn contact(&self, server: &Server, args: &[&str]) -> Result<Vec<u8>, GitError> {
        let mut git = self.command(&[&SETTINGS, args].concat());
        git.envs([("GIT_ALLOW_PROTOCOL", "https:http:file"), ("GIT_TERMINAL_PROMPT", "0")]);
        // Other users can read a command line, but not the environment.
        git.envs([
            ("GIT_CONFIG_COUNT", "2"),
            ("GIT_CONFIG_KEY_0", "http.extraHeader"),
            ("GIT_CONFIG_KEY_1", "http.proxy"),
        ]);
        git.env("GIT_CONFIG_VALUE_0", format!("Authorization: {}", server.authorization.expose_secret()));
        git.env("GIT_CONFIG_VALUE_1", server.proxy.as_ref().map_or("", ExposeSecret::expose_secret));
        git.envs(server.ca_file.iter().flat_map(|file| [("GIT_SSL_CAINFO", file), ("GIT_PROXY_SSL_CAINFO", file)]));
        git.envs(server.ca_folder.iter().map(|folder| ("GIT_SSL_CAPATH", folder)));
        Repository::feed(git, args, b"").map_err(|error| match error {
            GitError::Failed { command, said } => GitError::Failed { command, said: server.without_secrets(&said) },
            error => error,
        })
    }
}
