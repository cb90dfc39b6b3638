//! GitLab's REST API.

use serde_json::{Value, json};

use super::TOKEN;
use super::git::ChangedFile;
use super::state::{Answer, Call, State};
use crate::publish::site::{Comment, PROJECT_ID, PullRequest, REPOSITORY};

const LONGEST_NOTE: usize = 1_000_000;
const LONGEST_TITLE: usize = 255;
const PAGE: usize = 20;

pub fn answer(state: &mut State, call: &Call) -> Answer {
    let method = call.request.method.as_str();
    if call.header("private-token") != TOKEN && call.header("authorization") != format!("Bearer {TOKEN}") {
        return Answer::error(401, "401 Unauthorized");
    }
    if method != "GET" && !call.header("content-type").starts_with("application/json") {
        return state.refuse(400, "a JSON body needs its content type");
    }
    if call.path == "/api/v4/user" {
        return Answer::new(200, user(state, &state.account));
    }
    let within = |project| call.path.strip_prefix(&format!("/api/v4/projects/{project}/merge_requests"));
    let Some(path) = [PROJECT_ID, "acme%2Fshop"].into_iter().find_map(within) else {
        return Answer::error(404, "404 Project Not Found");
    };
    let (parts, body) = (path.split('/').skip(1).collect::<Vec<_>>(), call.text("body").trim_end());
    match (method, &parts[..], parts.first().and_then(|number| state.request(number))) {
        ("GET", [], _) => call.page(matching(state, call).iter().map(|one| merge_request(state, call, one)), PAGE),
        ("POST", [], _) => open(state, call),
        (_, _, None) => Answer::error(404, "404 Not found"),
        ("GET", [_], Some(request)) => {
            let mut shown = merge_request(state, call, &request);
            shown["diff_refs"] = diff_refs(state, &request);
            Answer::new(200, shown)
        }
        ("GET", [_, "diffs"], Some(request)) => call.page(state.repository.changes(&request).iter().map(file), PAGE),
        // The notes include those on lines, and the newest comes first.
        ("GET", [_, "notes"], _) => {
            let mut notes: Vec<_> = state.comments.iter().map(|one| note(state, one)).collect();
            if call.query("sort") != Some("asc") {
                notes.reverse();
            }
            call.page(notes, PAGE)
        }
        ("GET", [_, "discussions"], _) => call.page(state.comments.iter().map(|one| discussion(state, one)), PAGE),
        ("POST" | "PUT", ..) if !(1..=LONGEST_NOTE).contains(&body.chars().count()) => {
            state.refuse(400, "body is blank or too long")
        }
        ("POST", [_, "notes"], _) => {
            let posted = state.post(body, "", [0, 0]);
            Answer::new(201, note(state, &posted))
        }
        ("PUT", [_, "notes", id], _) => match state.edit(id, body) {
            Some(edited) => Answer::new(200, note(state, &edited)),
            None => Answer::error(404, "404 Not found"),
        },
        ("POST", [_, "discussions"], Some(request)) => match place(state, &request, &call.request.body["position"]) {
            Ok((path, line)) => {
                let posted = state.post(body, &path, [line, line]);
                Answer::new(201, discussion(state, &posted))
            }
            Err(rule) => state.refuse(400, rule),
        },
        _ => state.refuse(404, &format!("{method} {path} is not scripted")),
    }
}

fn matching(state: &State, call: &Call) -> Vec<PullRequest> {
    let wanted = |request: &&PullRequest| {
        call.query("source_branch").is_none_or(|head| head == request.head)
            && call.query("target_branch").is_none_or(|base| base == request.base)
            && ["all", status(request)].contains(&call.query("state").unwrap_or("all"))
    };
    state.requests.iter().rev().filter(wanted).cloned().collect()
}

fn open(state: &mut State, call: &Call) -> Answer {
    let [head, base, title, body] =
        ["source_branch", "target_branch", "title", "description"].map(|name| call.text(name).to_owned());
    if [&head, &base].iter().any(|branch| state.repository.tip(branch).is_empty()) {
        return state.refuse(400, "source_branch or target_branch does not exist");
    }
    if !(1..=LONGEST_TITLE).contains(&title.chars().count()) {
        return state.refuse(400, "title is blank or too long");
    }
    if state.is_open(&head, &base) {
        return Answer::new(
            409,
            json!({"message": ["Another open merge request already exists for this source branch"]}),
        );
    }
    let draft = title.starts_with("Draft:");
    let opened = state.open(PullRequest { head, base, title, body, draft, ..PullRequest::default() });
    Answer::new(201, merge_request(state, call, &opened))
}

/// An added line has only `new_line`, and an unchanged one its `old_line` too.
fn place(state: &State, request: &PullRequest, position: &Value) -> Result<(String, u64), &'static str> {
    let hashes = diff_refs(state, request);
    if position["position_type"] != "text"
        || hashes.as_object().unwrap().iter().any(|(name, hash)| position[name] != *hash)
    {
        return Err("position must be text, with the hashes of diff_refs");
    }
    let named = |file: &ChangedFile| position["new_path"] == file.path && position["old_path"] == file.old_path;
    let file = state
        .repository
        .changes(request)
        .into_iter()
        .find(named)
        .ok_or("position needs both paths of a changed file")?;
    let line = position["new_line"].as_u64().ok_or("new_line is missing")?;
    let shown = file.shown(line).filter(|shown| shown.old_line == position["old_line"].as_u64());
    shown.map(|_| (file.path, line)).ok_or("line_code must be a valid line code")
}

fn diff_refs(state: &State, request: &PullRequest) -> Value {
    let git = &state.repository;
    json!({"base_sha": git.merge_base(request), "start_sha": git.tip(&request.base), "head_sha": git.tip(&request.head)})
}

fn status(request: &PullRequest) -> &'static str {
    if request.closed { "closed" } else { "opened" }
}

fn user(state: &State, name: &str) -> Value {
    json!({"id": state.id_of(name), "username": name})
}

fn note(state: &State, comment: &Comment) -> Value {
    let mut shown = json!({"id": comment.id, "type": null, "body": comment.body, "author": user(state, &comment.author), "system": false});
    if !comment.path.is_empty() {
        shown["type"] = json!("DiffNote");
        shown["position"] = json!({"new_path": comment.path, "new_line": comment.lines[1]});
    }
    shown
}

fn discussion(state: &State, comment: &Comment) -> Value {
    json!({"id": format!("{:040x}", comment.id), "individual_note": comment.path.is_empty(), "notes": [note(state, comment)]})
}

fn file(file: &ChangedFile) -> Value {
    let diff = if file.hunks.is_empty() { String::new() } else { format!("{}\n", file.hunks) };
    json!({"old_path": file.old_path, "new_path": file.path, "diff": diff, "renamed_file": file.old_path != file.path})
}

/// Lists leave `diff_refs` out, and a new request does not have them yet.
fn merge_request(state: &State, call: &Call, request: &PullRequest) -> Value {
    json!({
        "id": 900 + request.number, "iid": request.number, "state": status(request), "draft": request.draft,
        "title": request.title, "description": request.body, "sha": state.repository.tip(&request.head),
        "source_branch": request.head, "target_branch": request.base,
        "project_id": 42, "source_project_id": if state.from_fork { 43 } else { 42 }, "target_project_id": 42,
        "web_url": format!("{}/{REPOSITORY}/-/merge_requests/{}", call.origin(), request.number),
    })
}
