//! The few calls that publishing needs, in the words of GitHub, Gitea and GitLab. None of them approves or merges.

mod http;
mod reviews;

use base64::Engine;
use reqwest::{Method, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use self::http::Api;
use super::job::ForgeKind::{Gitea, Github, Gitlab};
use super::job::{ForgeJob, TOKEN_VARIABLE};
use super::proposal::Remote;
use super::{PublishError, Result};
use crate::host::Host;

/// How GitHub words its refusal of a call that no app may make.
const NOT_FOR_APPS: &str = "not accessible by integration";

pub struct Forge<'a> {
    job: &'a ForgeJob,
    api: Api<'a>,
    token: SecretString,
}

/// A pull or merge request, as it is now.
pub struct Request {
    pub number: u64,
    pub head: String,
    pub branch: String,
    pub is_from_fork: bool,
    /// The three commits by which GitLab names a version of the diff.
    diff_refs: Value,
}

pub struct Comment {
    pub id: u64,
    pub body: String,
    author: Value,
}

/// Whose token this is.
pub enum Account {
    Id(i64),
    /// A GitHub app, by its login. A job's own token is an app's too.
    App(String),
}

pub struct Draft<'a> {
    pub branch: &'a str,
    pub target: &'a str,
    pub title: &'a str,
    pub body: &'a str,
}

impl Account {
    pub fn wrote(&self, comment: &Comment) -> bool {
        match self {
            Self::Id(id) => comment.author["id"] == *id,
            Self::App(login) => comment.author["login"] == *login,
        }
    }
}

impl Comment {
    fn of(comment: &Value) -> Option<Self> {
        let author = comment.get("user").or(comment.get("author"))?.clone();
        Some(Self { id: comment["id"].as_u64()?, body: comment["body"].as_str()?.to_owned(), author })
    }
}

fn text_at(value: &Value, pointer: &str) -> Result<String> {
    let found = value.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
    found.ok_or_else(|| PublishError::Transient(format!("the forge's answer lacks {pointer}")))
}

impl<'a> Forge<'a> {
    pub fn new(job: &'a ForgeJob, token: SecretString, host: &Host, tell: &'a dyn Fn(&str)) -> Result<Self> {
        Ok(Self { job, api: Api::new(&job.api, &token, host, tell)?, token })
    }

    pub fn remote(&self) -> Remote {
        let user = if self.job.kind == Gitlab { "oauth2" } else { "x-access-token" };
        let login = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{}", self.token.expose_secret()));
        Remote {
            url: format!("{}/{}.git", self.job.server, self.job.repository),
            authorization: format!("Basic {login}").into(),
        }
    }

    /// `path` holds only our own words and numbers.
    fn url(&self, path: &str) -> Url {
        let repository = self.job.repository.as_str();
        let start = match self.job.kind {
            Gitlab => vec!["projects", repository],
            Github | Gitea => ["repos"].into_iter().chain(repository.split('/')).collect(),
        };
        self.api.url(start.into_iter().chain(path.split('/')))
    }

    async fn list(&self, url: Url) -> Result<Vec<Value>> {
        self.api.list(url, if self.job.kind == Gitea { ("limit", "50") } else { ("per_page", "100") }).await
    }

    pub async fn own_account(&self) -> Result<Account> {
        let answer = self.api.send(Method::GET, self.api.url(["user"]), None).await?;
        match (self.job.kind, answer.status) {
            (Github, StatusCode::FORBIDDEN) if answer.text.contains(NOT_FOR_APPS) => self.own_app().await,
            (Gitea, StatusCode::FORBIDDEN) => Err(PublishError::Failed(format!(
                "{TOKEN_VARIABLE} needs the scope read:user, to know its own comments"
            ))),
            _ => answer.json()?["id"]
                .as_i64()
                .map(Account::Id)
                .ok_or(PublishError::Failed("the token has no account".into())),
        }
    }

    /// Only GraphQL tells an app who it is. A token that may not ask is taken for the job's own. Any other failure
    /// is no ground for a guess, since under a wrong name the earlier comments would be posted again.
    async fn own_app(&self) -> Result<Account> {
        // An Enterprise Server has it beside `/api/v3`.
        let mut url = self.job.api.clone();
        url.set_path(&format!("{}/graphql", self.job.api.path().trim_end_matches('/').trim_end_matches("/v3")));
        let answer = self.api.send(Method::POST, url, Some(json!({"query": "query { viewer { login } }"}))).await?;
        let login = match answer.text.contains(NOT_FOR_APPS) {
            true => "github-actions".to_owned(),
            false => text_at(&answer.json()?, "/data/viewer/login")?,
        };
        Ok(Account::App(format!("{}[bot]", login.trim_end_matches("[bot]"))))
    }

    pub async fn request(&self, number: u64) -> Result<Request> {
        let (path, head, branch) = match self.job.kind {
            Gitlab => ("merge_requests", "/sha", "/source_branch"),
            Github | Gitea => ("pulls", "/head/sha", "/head/ref"),
        };
        let found = self.api.get(self.url(&format!("{path}/{number}"))).await?;
        let [source, target] = match self.job.kind {
            Gitlab => ["/source_project_id", "/target_project_id"],
            Github | Gitea => ["/head/repo/full_name", "/base/repo/full_name"],
        };
        Ok(Request {
            is_from_fork: found.pointer(source) != found.pointer(target),
            number,
            head: text_at(&found, head)?,
            branch: text_at(&found, branch)?,
            diff_refs: found["diff_refs"].clone(),
        })
    }

    fn comments_path(&self, Request { number, .. }: &Request) -> String {
        match self.job.kind {
            Gitlab => format!("merge_requests/{number}/notes"),
            Github | Gitea => format!("issues/{number}/comments"),
        }
    }

    pub async fn comments(&self, request: &Request) -> Result<Vec<Comment>> {
        Ok(self.list(self.url(&self.comments_path(request))).await?.iter().filter_map(Comment::of).collect())
    }

    /// Updates the comment `id`, or else adds one.
    pub async fn put_comment(&self, request: &Request, id: Option<u64>, body: &str) -> Result<()> {
        let (method, path) = match (id, self.job.kind) {
            (None, _) => (Method::POST, self.comments_path(request)),
            (Some(id), Gitlab) => (Method::PUT, format!("{}/{id}", self.comments_path(request))),
            (Some(id), Github | Gitea) => (Method::PATCH, format!("issues/comments/{id}")),
        };
        self.api.write(method, self.url(&path), json!({"body": body})).await.map(drop)
    }

    /// The address of the request from `branch`. One that a person has closed counts, so that it is not made again.
    pub async fn find_draft(&self, branch: &str, target: &str) -> Result<Option<String>> {
        let owner = self.job.repository.split('/').next().unwrap_or_default();
        let mut url = self.url(if self.job.kind == Gitlab { "merge_requests" } else { "pulls" });
        match self.job.kind {
            Gitlab => url.query_pairs_mut().extend_pairs([("source_branch", branch), ("state", "all")]),
            Github => url.query_pairs_mut().extend_pairs([("head", &*format!("{owner}:{branch}")), ("state", "all")]),
            Gitea => url.query_pairs_mut().extend_pairs([
                ("base_branch", target),
                ("state", "all"),
                ("sort", "recentupdate"),
            ]),
        };
        // Once the branch is deleted, Gitea keeps its name only as the label.
        let names = ["/source_branch", "/head/ref", "/head/label"];
        let is_ours = |found: &&Value| names.iter().any(|name| found.pointer(name).is_some_and(|it| it == branch));
        self.api
            .get(url)
            .await?
            .as_array()
            .into_iter()
            .flatten()
            .find(is_ours)
            .map(|it| self.address_of(it))
            .transpose()
    }

    /// Gives the new request's address.
    pub async fn open_draft(&self, &Draft { branch, target, title, body }: &Draft<'_>) -> Result<String> {
        let (path, draft) = match self.job.kind {
            Github => ("pulls", json!({"title": title, "head": branch, "base": target, "body": body, "draft": true})),
            Gitea => ("pulls", json!({"title": format!("WIP: {title}"), "head": branch, "base": target, "body": body})),
            Gitlab => (
                "merge_requests",
                json!({"title": format!("Draft: {title}"), "source_branch": branch, "target_branch": target, "description": body}),
            ),
        };
        self.address_of(&self.api.write(Method::POST, self.url(path), draft).await?)
    }

    fn address_of(&self, request: &Value) -> Result<String> {
        text_at(request, if self.job.kind == Gitlab { "/web_url" } else { "/html_url" })
    }
}
