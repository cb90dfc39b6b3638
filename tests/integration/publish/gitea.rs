//! The publisher against a real Gitea, in a network with loopback alone.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::site::{Comment, Kind, PERSON, PullRequest, REPOSITORY, Site};
use super::story::review_twice_and_fix;
use crate::support::{Run, in_own_network, wait_until};

/// Gitea does not run as root.
const NOBODY: u32 = 65_534;
/// Nothing else listens in the test's own network.
const ADDRESS: &str = "127.0.0.1:3000";
const PASSWORD: &str = "made-up-password";
const SETTINGS: &str = "RUN_USER = nobody
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = 3000
ROOT_URL = http://127.0.0.1:3000/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
";

struct Gitea {
    server: Child,
    token: String,
    _folder: TempDir,
}

fn gitea(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(folder.join("gitea"));
    command.current_dir(folder).uid(NOBODY).gid(NOBODY).env_clear().env("HOME", folder).env("USER", "nobody");
    command.env("PATH", "/usr/local/bin:/usr/bin:/bin").arg("-c").arg(folder.join("app.ini")).args(args.split(' '));
    command
}

fn curl(method: &str, path: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "-u", &format!("{PERSON}:{PASSWORD}"), "-X", method]);
    curl.args(["-H", "content-type: application/json", &format!("http://{ADDRESS}/api/v1/{path}")]);
    curl
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let run = Run::of(command);
    assert_eq!(run.code, 0, "{command:?}: {run:?}");
    run.stdout
}

fn send(method: &str, path: &str, body: &Value) {
    output(curl(method, path).args(["-d", &body.to_string()]));
}

fn get(path: &str) -> Value {
    serde_json::from_str(&output(&mut curl("GET", &format!("repos/{REPOSITORY}/{path}")))).unwrap()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn comments(path: &str) -> Vec<Comment> {
    let comment = |one: &Value| Comment {
        id: one["id"].as_u64().unwrap(),
        author: text(&one["user"]["login"]),
        body: text(&one["body"]),
        path: text(&one["path"]),
        lines: [one["position"].as_u64().unwrap_or_default(); 2],
    };
    get(path).as_array().unwrap().iter().map(comment).collect()
}

impl Gitea {
    fn start() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path();
        // The other user may be unable to reach the program where it is installed.
        fs::copy(output(Command::new("sh").args(["-c", "command -v gitea"])).trim(), folder.join("gitea")).unwrap();
        fs::write(folder.join("app.ini"), SETTINGS).unwrap();
        for path in [folder, &folder.join("app.ini")] {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY))
                .expect("only root can start Gitea as another user");
        }
        output(&mut gitea(folder, "migrate"));
        for name in [PERSON, "publisher"] {
            let account = format!("--username {name} --password {PASSWORD} --email {name}@example.com");
            output(&mut gitea(folder, &format!("admin user create {account} --must-change-password=false")));
        }
        let scopes = "write:repository,write:issue,read:user";
        let token = output(&mut gitea(
            folder,
            &format!("admin user generate-access-token -u publisher --raw --scopes {scopes}"),
        ));
        let server = gitea(folder, "web").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let started = Self { server, token: token.trim().to_owned(), _folder: scratch };
        wait_until(|| std::net::TcpStream::connect(ADDRESS).is_ok());
        send("POST", "orgs", &json!({"username": "acme"}));
        send("POST", "orgs/acme/repos", &json!({"name": "shop", "private": true, "default_branch": "main"}));
        send("PUT", &format!("repos/{REPOSITORY}/collaborators/publisher"), &json!({"permission": "write"}));
        started
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

impl Site for Gitea {
    fn kind(&self) -> Kind {
        Kind::Gitea
    }

    fn url(&self) -> String {
        format!("http://{ADDRESS}")
    }

    fn token(&self) -> String {
        self.token.clone()
    }

    fn remote(&self) -> String {
        format!("http://{PERSON}:{PASSWORD}@{ADDRESS}/{REPOSITORY}.git")
    }

    fn open_request(&self) {
        // Gitea takes in a push some time after it has answered.
        wait_until(|| Run::of(&mut curl("GET", &format!("repos/{REPOSITORY}"))).stdout.contains("\"empty\":false"));
        send("POST", &format!("repos/{REPOSITORY}/pulls"), &json!({"head": "feature", "base": "main", "title": "Pay"}));
    }

    fn await_head(&self, commit: &str) {
        wait_until(|| get("git/refs/pull/1/head").to_string().contains(commit));
    }

    fn comment_as_person(&self, body: &str) {
        send("POST", &format!("repos/{REPOSITORY}/issues/1/comments"), &json!({"body": body}));
    }

    fn comments(&self) -> Vec<Comment> {
        comments("issues/1/comments")
    }

    fn inline(&self) -> Vec<Comment> {
        let of_review = |review: &Value| {
            assert_eq!(review["state"], "COMMENT");
            comments(&format!("pulls/1/reviews/{}/comments", review["id"]))
        };
        let mut all: Vec<_> = get("pulls/1/reviews").as_array().unwrap().iter().flat_map(of_review).collect();
        all.sort_by_key(|comment| comment.id);
        all
    }

    fn requests(&self) -> Vec<PullRequest> {
        let request = |one: &Value| PullRequest {
            number: one["number"].as_u64().unwrap(),
            head: text(&one["head"]["ref"]),
            base: text(&one["base"]["ref"]),
            title: text(&one["title"]),
            body: text(&one["body"]),
            draft: one["draft"] == true,
            closed: one["state"] == "closed",
        };
        let mut all: Vec<_> = get("pulls?state=all").as_array().unwrap().iter().map(request).collect();
        all.sort_by_key(|request| request.number);
        all
    }
}

#[test]
#[ignore = "needs gitea, curl and root"]
fn a_request_is_reviewed_twice_without_repeats_and_a_fix_arrives() {
    if in_own_network("publish::gitea::a_request_is_reviewed_twice_without_repeats_and_a_fix_arrives", "") {
        let gitea = Gitea::start();
        let project = review_twice_and_fix(&gitea);

        // The model named request 1 in the description. Only a person's words make a reference.
        let references = || {
            get("issues/1/timeline").as_array().unwrap().iter().filter(|it| text(&it["type"]).ends_with("_ref")).count()
        };
        assert_eq!(references(), 0);
        send("POST", &format!("repos/{REPOSITORY}/issues/2/comments"), &json!({"body": "See #1"}));
        assert_eq!(references(), 1);

        // A fix that a person has turned down does not come back.
        send("PATCH", &format!("repos/{REPOSITORY}/pulls/2"), &json!({"state": "closed"}));
        output(&mut curl("DELETE", &format!("repos/{REPOSITORY}/branches/{}", project.proposed_branches()[0])));
        project.publish("pull-request", &["--name", "fix"]);
        assert_eq!((gitea.requests().len(), project.proposed_branches().len()), (2, 0));
    }
}
