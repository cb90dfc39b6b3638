//! What a scripted forge holds, and the parts of HTTP that both share.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::{Value, json};
use url::Url;

use super::Fault;
use super::git::Repository;
use crate::publish::markdown::{closing_keywords, effects};
use crate::publish::site::{Comment, Kind, PERSON, PullRequest};
use crate::support::{Request, Response};

pub struct State {
    pub repository: Repository,
    /// Whose token the publisher has.
    pub account: String,
    pub requests: Vec<PullRequest>,
    /// All are on request 1.
    pub comments: Vec<Comment>,
    /// Whether request 1 comes from another repository.
    pub from_fork: bool,
    /// Broken rules, and whatever a text did besides being shown.
    pub offences: Vec<String>,
    pub faults: Vec<(&'static str, &'static str, Fault)>,
    pub limited_until: Option<Instant>,
}

impl State {
    pub fn new(kind: Kind, repository: Repository) -> Self {
        let account = if kind == Kind::GitHub { "github-actions[bot]" } else { "project_42_bot" }.to_owned();
        let (requests, comments, offences, faults) = Default::default();
        Self { repository, account, requests, comments, from_fork: false, offences, faults, limited_until: None }
    }

    pub fn request(&self, number: &str) -> Option<PullRequest> {
        self.requests.iter().find(|request| request.number.to_string() == number).cloned()
    }

    pub fn store(&mut self, comment: Comment) -> Comment {
        // Real ids no longer fit in 32 bits.
        let comment = Comment { id: 5_000_000_000 + self.comments.len() as u64, ..comment };
        self.comments.push(comment.clone());
        comment
    }

    pub fn post(&mut self, body: &str, path: &str, lines: [u64; 2]) -> Comment {
        self.offences.extend(effects(body));
        self.store(Comment { id: 0, author: self.account.clone(), body: body.into(), path: path.into(), lines })
    }

    /// A token that may write can edit anybody's comment.
    pub fn edit(&mut self, id: &str, body: &str) -> Option<Comment> {
        self.offences.extend(effects(body));
        let comment = self.comments.iter_mut().find(|comment| comment.id.to_string() == id)?;
        if comment.author != self.account {
            self.offences.push(format!("edited a comment of {}", comment.author));
        }
        body.clone_into(&mut comment.body);
        Some(comment.clone())
    }

    pub fn is_open(&self, head: &str, base: &str) -> bool {
        self.requests.iter().any(|request| request.head == head && request.base == base && !request.closed)
    }

    pub fn open(&mut self, request: PullRequest) -> PullRequest {
        self.offences.extend(effects(&request.body));
        self.offences.extend([&request.title, &request.body].into_iter().flat_map(|text| closing_keywords(text)));
        self.requests.push(PullRequest { number: self.requests.len() as u64 + 1, ..request });
        self.requests.last().unwrap().clone()
    }

    pub fn refuse(&mut self, status: u16, rule: &str) -> Answer {
        self.offences.push(rule.to_owned());
        Answer::error(status, rule)
    }

    pub fn id_of(&self, author: &str) -> u64 {
        match author {
            "github-actions[bot]" => 41_898_282,
            _ if author == self.account => 7,
            PERSON => 8,
            _ => 9,
        }
    }
}

pub struct Call<'a> {
    pub request: &'a Request,
    pub path: String,
    url: Url,
    query: BTreeMap<String, String>,
}

impl<'a> Call<'a> {
    pub fn new(request: &'a Request) -> Self {
        let url = Url::parse(&format!("http://{}{}", request.headers["host"], request.path)).unwrap();
        Self { request, path: url.path().to_owned(), query: url.query_pairs().into_owned().collect(), url }
    }

    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn header(&self, name: &str) -> &str {
        self.request.headers.get(name).map_or("", String::as_str)
    }

    pub fn query(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// A text field of the body, or nothing.
    pub fn text(&self, name: &str) -> &str {
        self.request.body[name].as_str().unwrap_or_default()
    }

    /// One page of `items`, with the headers that lead to the next.
    pub fn page(&self, items: impl IntoIterator<Item = Value>, usual_size: usize) -> Answer {
        let number = |name| self.query(name).and_then(|text| text.parse::<usize>().ok());
        let (size, page) = (number("per_page").unwrap_or(usual_size).min(100), number("page").unwrap_or(1).max(1));
        let mut rest = items.into_iter().skip((page - 1) * size);
        let mut answer = Answer::new(200, rest.by_ref().take(size).collect());
        if rest.next().is_some() {
            let (mut next, following) = (self.url.clone(), (page + 1).to_string());
            let kept = self.query.iter().filter(|(name, _)| *name != "page");
            next.query_pairs_mut().clear().extend_pairs(kept).append_pair("page", &following);
            answer.headers.push(("link", format!("<{next}>; rel=\"next\"")));
        }
        answer
    }
}

pub struct Answer {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Value,
}

impl Answer {
    pub fn new(status: u16, body: Value) -> Self {
        Self { status, headers: vec![("content-type", "application/json".into())], body }
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::new(status, json!({"message": message}))
    }
}

impl From<Answer> for Response {
    fn from(answer: Answer) -> Self {
        let headers: Vec<_> = answer.headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
        Self::status(answer.status, &headers, &answer.body.to_string())
    }
}
