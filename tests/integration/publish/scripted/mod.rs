//! GitHub and GitLab on loopback. They follow the forges' documentation, and refuse what those would refuse.

mod git;
mod github;
mod gitlab;
mod state;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use super::site::{Comment, Kind, PERSON, PullRequest, REPOSITORY, Site};
use crate::support::{Model, Request, Response};
use state::{Answer, Call, State};

pub const SCRIPTED: [Kind; 2] = [Kind::GitHub, Kind::GitLab];
const TOKEN: &str = "made-up-forge-token-0123456789";

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// This status, and a second to wait.
    RateLimit(u16),
    /// GitHub's primary limit, which names the time of its end.
    HourUsedUp,
    /// This status, and nothing is done.
    Status(u16),
    /// The write is done, and the connection is reset.
    AnswerLost,
    /// The write is done, and a gateway answers 502.
    GatewayGaveUp,
}

pub struct Scripted {
    kind: Kind,
    state: Arc<Mutex<State>>,
    server: Model,
    _folder: TempDir,
}

impl Scripted {
    pub fn new(kind: Kind) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let state = Arc::new(Mutex::new(State::new(kind, git::Repository::create(folder.path()))));
        let shared = state.clone();
        let server = Model::for_every_request(move |request| respond(kind, &mut shared.lock().unwrap(), request));
        Self { kind, state, server, _folder: folder }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Happens once, to the next call with this method whose path ends so.
    pub fn fail(&self, method: &'static str, path_end: &'static str, fault: Fault) {
        self.state().faults.push((method, path_end, fault));
    }

    pub fn calls(&self) -> Vec<Request> {
        self.server.requests()
    }

    /// Every call that could change something, a push included.
    pub fn writes(&self) -> Vec<String> {
        let reads = |call: &Request| {
            call.method == "GET" || ["/git-upload-pack", "/graphql"].iter().any(|end| call.path.ends_with(end))
        };
        let writes = self.calls().into_iter().filter(|call| !reads(call));
        writes.map(|call| format!("{} {}", call.method, call.path)).collect()
    }
}

/// No test may end with a rule broken, even if the publisher got over the refusal.
impl Drop for Scripted {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.state().offences, [""; 0], "on {:?}", self.kind);
        }
    }
}

fn respond(kind: Kind, state: &mut State, request: &Request) -> Response {
    let call = Call::new(request);
    if state.limited_until.is_some_and(|until| Instant::now() < until) {
        state.offences.push(format!("{} came before retry-after had passed", request.path));
    }
    let due = state.faults.iter().position(|(method, end, _)| *method == request.method && call.path.ends_with(end));
    let fault = due.map(|index| state.faults.remove(index).2);
    match fault {
        Some(Fault::RateLimit(status)) => {
            state.limited_until = Some(Instant::now() + Duration::from_secs(1));
            let body = json!({"message": "You have exceeded a secondary rate limit."});
            return Response::status(status, &[("retry-after", "1")], &body.to_string());
        }
        Some(Fault::HourUsedUp) => {
            let reset = (chrono::Utc::now().timestamp() + 3600).to_string();
            return Response::status(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)], "{}");
        }
        Some(Fault::Status(status)) => return Answer::error(status, "The scripted fault").into(),
        _ => {}
    }
    let response = match kind {
        _ if call.path.starts_with(&format!("/{REPOSITORY}.git/")) => state.repository.serve(request, TOKEN),
        Kind::GitLab => gitlab::answer(state, &call).into(),
        _ => github::answer(state, &call).into(),
    };
    match fault {
        Some(Fault::AnswerLost) => Response::Reset(Vec::new()),
        Some(Fault::GatewayGaveUp) => Response::status(502, &[], "<html>Bad Gateway</html>"),
        _ => response,
    }
}

impl Site for Scripted {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port)
    }

    fn token(&self) -> String {
        TOKEN.to_owned()
    }

    fn remote(&self) -> String {
        self.state().repository.path().display().to_string()
    }

    fn open_request(&self) {
        let request = PullRequest { number: 1, head: "feature".into(), base: "main".into(), ..PullRequest::default() };
        self.state().requests.push(request);
    }

    fn comment_as_person(&self, body: &str) {
        self.state().store(Comment { author: PERSON.into(), body: body.into(), ..Comment::default() });
    }

    fn comments(&self) -> Vec<Comment> {
        self.state().comments.iter().filter(|comment| comment.path.is_empty()).cloned().collect()
    }

    fn inline(&self) -> Vec<Comment> {
        self.state().comments.iter().filter(|comment| !comment.path.is_empty()).cloned().collect()
    }

    fn requests(&self) -> Vec<PullRequest> {
        self.state().requests.clone()
    }
}
