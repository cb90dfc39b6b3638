//! GitHub's REST API, at the address that an Enterprise Server has.

use serde_json::{Value, json};

use super::TOKEN;
use super::git::ChangedFile;
use super::state::{Answer, Call, State};
use crate::publish::markdown::effects;
use crate::publish::site::{Comment, PullRequest, REPOSITORY};

const LONGEST_BODY: usize = 65_536;
const LONGEST_TITLE: usize = 256;
const PAGE: usize = 30;

pub fn answer(state: &mut State, call: &Call) -> Answer {
    let method = call.request.method.as_str();
    if call.header("user-agent").is_empty() {
        return state.refuse(403, "a request needs a User-Agent");
    }
    if !["Bearer", "token"].iter().any(|scheme| call.header("authorization") == format!("{scheme} {TOKEN}")) {
        return Answer::error(401, "Bad credentials");
    }
    if call.path == "/api/v3/user" {
        return match state.account.ends_with("[bot]") {
            true => Answer::error(403, "Resource not accessible by integration"),
            false => Answer::new(200, user(state, &state.account)),
        };
    }
    if call.path == "/api/graphql" {
        return match call.text("query").replace(' ', "").trim_start_matches("query") {
            "{viewer{login}}" => Answer::new(200, json!({"data": {"viewer": {"login": state.account}}})),
            _ => state.refuse(400, "that query is not scripted"),
        };
    }
    let Some(path) = call.path.strip_prefix(&format!("/api/v3/repos/{REPOSITORY}/")) else {
        return Answer::error(404, "Not Found");
    };
    if call.text("body").chars().count() > LONGEST_BODY {
        return state.refuse(422, "body is too long");
    }
    let parts: Vec<&str> = path.split('/').collect();
    let listed = |state: &State, wanted: fn(&&Comment) -> bool| {
        call.page(state.comments.iter().filter(wanted).map(|one| comment(state, call, one)), PAGE)
    };
    match (method, &parts[..], parts.get(1).and_then(|number| state.request(number))) {
        ("GET", ["pulls"], _) => call.page(matching(state, call).iter().map(|one| pull(state, call, one)), PAGE),
        ("POST", ["pulls"], _) => open(state, call),
        ("POST" | "PATCH", ["issues", ..], _) if call.text("body").trim().is_empty() => {
            state.refuse(422, "body is blank")
        }
        ("PATCH", ["issues", "comments", id], _) => match state.edit(id, call.text("body")) {
            Some(edited) => Answer::new(200, comment(state, call, &edited)),
            None => Answer::error(404, "Not Found"),
        },
        ("GET", ["pulls", _], Some(request)) => Answer::new(200, pull(state, call, &request)),
        ("GET", ["pulls", _, "files"], Some(request)) => {
            call.page(state.repository.changes(&request).iter().map(file), PAGE)
        }
        ("GET", ["pulls", _, "comments"], Some(_)) => listed(state, |one| !one.path.is_empty()),
        ("GET", ["issues", _, "comments"], Some(_)) => listed(state, |one| one.path.is_empty()),
        ("POST", ["issues", _, "comments"], Some(_)) => {
            let posted = state.post(call.text("body"), "", [0, 0]);
            Answer::new(201, comment(state, call, &posted))
        }
        ("POST", ["pulls", _, "reviews"], Some(request)) => review(state, call, &request),
        (_, _, None) => Answer::error(404, "Not Found"),
        _ => state.refuse(404, &format!("{method} {path} is not scripted")),
    }
}

/// GitHub ignores a `head` that does not name the owner.
fn matching(state: &State, call: &Call) -> Vec<PullRequest> {
    let wanted = |request: &&PullRequest| {
        let head = call.query("head").filter(|head| head.contains(':'));
        head.is_none_or(|head| head == format!("acme:{}", request.head))
            && call.query("base").is_none_or(|base| base == request.base)
            && ["all", status(request)].contains(&call.query("state").unwrap_or("open"))
    };
    state.requests.iter().rev().filter(wanted).cloned().collect()
}

fn open(state: &mut State, call: &Call) -> Answer {
    let [head, base, title, body] = ["head", "base", "title", "body"].map(|name| call.text(name).to_owned());
    let head = head.trim_start_matches("acme:").to_owned();
    if [&head, &base].iter().any(|branch| state.repository.tip(branch).is_empty()) {
        return state.refuse(422, "head or base is no branch");
    }
    if !(1..=LONGEST_TITLE).contains(&title.chars().count()) {
        return state.refuse(422, "title is blank or too long");
    }
    if state.is_open(&head, &base) {
        let errors = [json!({"message": format!("A pull request already exists for acme:{head}.")})];
        return Answer::new(422, json!({"message": "Validation Failed", "errors": errors}));
    }
    let draft = call.request.body["draft"] == true;
    let opened = state.open(PullRequest { head, base, title, body, draft, ..PullRequest::default() });
    Answer::new(201, pull(state, call, &opened))
}

/// One comment that does not fit fails the whole review.
fn review(state: &mut State, call: &Call, request: &PullRequest) -> Answer {
    if call.text("event") != "COMMENT" || call.text("body").is_empty() {
        return state.refuse(422, "a review must be a COMMENT with a body");
    }
    if call.text("commit_id") != state.repository.tip(&request.head) {
        return state.refuse(422, "commit_id is not the head");
    }
    let files = state.repository.changes(request);
    let comments = call.request.body["comments"].as_array().cloned().unwrap_or_default();
    let places: Result<Vec<_>, _> = comments.iter().map(|comment| place(&files, comment)).collect();
    let places = match places {
        Ok(places) => places,
        Err(rule) => return state.refuse(422, rule),
    };
    state.offences.extend(effects(call.text("body")));
    for (comment, lines) in comments.iter().zip(places) {
        state.post(comment["body"].as_str().unwrap(), comment["path"].as_str().unwrap(), lines);
    }
    Answer::new(200, json!({"id": 80, "state": "COMMENTED", "user": user(state, &state.account)}))
}

fn place(files: &[ChangedFile], comment: &Value) -> Result<[u64; 2], &'static str> {
    let length = comment["body"].as_str().map_or(0, |body| body.chars().count());
    let file = files.iter().find(|file| comment["path"] == file.path).ok_or("path could not be resolved")?;
    let line = comment["line"].as_u64().ok_or("line is missing")?;
    let start = comment["start_line"].as_u64();
    let hunk = |line| file.shown(line).map(|shown| shown.hunk).ok_or("line must be part of the diff");
    if !(1..=LONGEST_BODY).contains(&length) {
        Err("a comment's body is blank or too long")
    } else if comment["side"] == "LEFT" || (start.is_some() && comment["start_side"] != "RIGHT") {
        Err("the lines are not on the right side")
    } else if start.is_some_and(|start| start >= line) {
        Err("start_line must precede line")
    } else if hunk(start.unwrap_or(line))? != hunk(line)? {
        Err("start_line must be in the same hunk as line")
    } else {
        Ok([start.unwrap_or(line), line])
    }
}

fn status(request: &PullRequest) -> &'static str {
    if request.closed { "closed" } else { "open" }
}

fn user(state: &State, login: &str) -> Value {
    json!({"login": login, "id": state.id_of(login), "type": if login.ends_with("[bot]") { "Bot" } else { "User" }})
}

fn comment(state: &State, call: &Call, comment: &Comment) -> Value {
    let link = format!("{}/{REPOSITORY}/pull/1#issuecomment-{}", call.origin(), comment.id);
    // The author of a comment is null once the account is deleted.
    let user = (!comment.author.is_empty()).then(|| user(state, &comment.author));
    let mut shown = json!({"id": comment.id, "body": comment.body, "user": user, "html_url": link});
    if !comment.path.is_empty() {
        (shown["path"], shown["original_line"]) = (json!(comment.path), json!(comment.lines[1]));
    }
    shown
}

fn file(file: &ChangedFile) -> Value {
    let mut shown = json!({"filename": file.path, "status": "modified"});
    if file.old_path != file.path {
        (shown["status"], shown["previous_filename"]) = (json!("renamed"), json!(file.old_path));
    }
    if !file.hunks.is_empty() {
        shown["patch"] = json!(file.hunks);
    }
    shown
}

fn pull(state: &State, call: &Call, request: &PullRequest) -> Value {
    let side = |branch: &str, repository: &str, id: u64| json!({"ref": branch, "sha": state.repository.tip(branch), "repo": {"id": id, "full_name": repository}});
    let (source, id) = if state.from_fork { ("person/shop", 43) } else { (REPOSITORY, 42) };
    json!({
        "id": 900 + request.number, "number": request.number, "state": status(request), "draft": request.draft,
        "title": request.title, "body": (!request.body.is_empty()).then_some(&request.body),
        "head": side(&request.head, source, id), "base": side(&request.base, REPOSITORY, 42),
        "html_url": format!("{}/{REPOSITORY}/pull/{}", call.origin(), request.number),
    })
}
