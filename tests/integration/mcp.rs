//! MCP servers, through the binary.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{CONFIG, HOOKS, Job, Model, PROJECT, Reply, Response, Run, Screens, assert_screens, rule};

const SERVER: &str = r#"#!/usr/bin/env bash
log=${0%/*}/server.log
echo started >>"$log"
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
say() { answer "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}]}"; }
while read -r line; do
  echo "$line" >>"$log"
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  id=${BASH_REMATCH[1]}
  case $line in
    *'"initialize"'*) answer '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"tiny","version":"1"}}' ;;
    *tools/list*)
      tools=$(printf '{"name":"%s","inputSchema":{}},' say.hello env long hang exit spawn)
      answer "{\"tools\":[${tools%,}]}" ;;
    *'"say.hello"'*) say hello ;;
    *'"env"'*) env >"${0%/*}/server.env"; say "in $PWD with $TRACKER_LOGIN" ;;
    *'"long"'*) say "$(seq -s ' row ' 50000)" ;;
    *'"exit"'*) exit 1 ;;
    *'"spawn"'*) exec 9>"${0%/*}/server.lock"; flock 9; set -m; sleep 600 & say spawned ;;
  esac
done
"#;

/// A job with the server `tiny`, with `extra` lines after its table.
fn tiny(jurisdiction: &str, extra: &str) -> Job {
    let job = Job::new();
    let script = job.root.join("tiny/server.sh");
    let table =
        format!("[[mcp]]\nname = 'tiny'\njurisdiction = '{jurisdiction}'\ncommand = 'bash'\nargs = [{script:?}]");
    job.write("../tiny/server.sh", SERVER)
        .write(CONFIG, format!("{table}\nsandbox.write = [{:?}]\n{extra}", job.root.join("tiny")));
    job
}

fn allowed(extra: &str) -> Job {
    tiny("local", &format!("{extra}\n{}", rule("allow", "mcp__tiny")))
}

fn call(tool: &str) -> Reply {
    Reply::call(&format!("mcp__tiny__{tool}"), json!({}))
}

fn was_called(job: &Job) -> bool {
    job.read("../tiny/server.log").contains("tools/call")
}

fn offered(model: &Model) -> Vec<String> {
    let tools = model.requests()[0].body["tools"].as_array().unwrap().clone();
    let names = tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.starts_with("mcp")).collect()
}

#[test]
fn a_call_asks_by_default() {
    let job = tiny("local", "");
    job.play([call("say_hello")], &["--policy", "edit"]).ended("approval_required", 3);
    assert!(!was_called(&job));
}

#[test]
fn a_rule_allows_a_tool_or_its_server() {
    for name in ["mcp__tiny__say_hello", "mcp__tiny__*", "mcp__tiny"] {
        let run = tiny("eu", &rule("allow", name)).play([call("say_hello")], &[]);
        assert_eq!((run.code, run.results()), (0, vec!["hello".to_owned()]), "{run:?}");
    }
    tiny("eu", &rule("allow", "mcp__tin")).play([call("say_hello")], &[]).ended("approval_required", 3);
}

#[test]
fn a_denied_tool_is_neither_offered_nor_called() {
    let (job, model) = (allowed(&rule("deny", "mcp__tiny__exit")), Model::script([call("exit"), Reply::done()]));
    job.run(&model, &[]);
    assert_eq!(offered(&model), ["env", "hang", "long", "say_hello", "spawn"].map(|name| format!("mcp__tiny__{name}")));
    assert!(!was_called(&job));
}

#[test]
fn a_restriction_with_a_slip_never_leaves_the_tool_open() {
    let screens = Screens::default();
    for name in ["mcp__Tiny__Say-Hello", "mcp__TINY"] {
        let job = allowed(&rule("deny", name));
        job.play([call("say_hello")], &[]);
        assert!(!job.path("../tiny/server.log").exists() || !was_called(&job), "{name}");
    }
    let agent = "---\nname: a\ndisallowedTools: mcp__tiny__spwan\n---\n";
    let hook = json!({"hooks": {"PreToolUse": [{"matcher": "mcp__tiny__spwan", "hooks": [{"type": "command", "command": "exit 2"}]}]}});
    for (file, text) in [
        (PROJECT, rule("deny", "mcp__tiny__spwan")),
        (PROJECT, rule("ask", "mcp__tiny__sp")),
        (".claude/agents/a.md", agent.to_owned()),
        (HOOKS, hook.to_string()),
    ] {
        let (job, model) = (allowed(""), Model::script([call("spawn"), Reply::done()]));
        job.write(file, &text).run(&model, &[]).shown(&screens, format!("{file}: {text}")).ended("error", 1);
        assert!(model.requests().is_empty());
    }
    let run = allowed(&rule("deny", "mcp__tiny__delete")).play([call("say_hello")], &[]);
    run.shown(&screens, "a tool that the server lacks").ended("completed", 0);
    assert_screens!(screens);
}

#[test]
fn a_hook_for_a_whole_server_guards_its_tools() {
    let hook = json!({"hooks": {"PreToolUse": [{"matcher": "mcp__tiny", "hooks": [{"type": "command", "command": "exit 2"}]}]}});
    let job = allowed("");
    assert_eq!(job.write(HOOKS, hook.to_string()).play([call("say_hello")], &[]).code, 3);
    assert!(!was_called(&job));
}

#[test]
fn read_only_starts_no_server() {
    let (job, model) = (allowed(""), Model::script([call("say_hello"), Reply::done()]));
    job.run(&model, &["--policy", "read-only"]);
    assert!(offered(&model).is_empty() && !job.path("../tiny/server.log").exists());
}

#[test]
fn a_server_outside_the_allowed_jurisdictions_blocks_the_run_before_it_starts() {
    let screens = Screens::default();
    let (job, model) = (tiny("us", ""), Model::script([Reply::done()]));
    job.configure(&model, &format!("jurisdiction = 'local'\n{}", job.read(CONFIG)));
    let run = Run::of(&mut job.configured(&["--policy", "strict-local"]));
    assert_eq!(run.shown(&screens, "a server in the US under strict-local").code, 3);
    assert!(model.requests().is_empty() && !job.path("../tiny/server.log").exists());
    assert_screens!(screens);
}

#[test]
fn a_sensitive_session_calls_only_local_servers() {
    for (jurisdiction, reached) in [("eu", false), ("local", true)] {
        let job = tiny(jurisdiction, &format!("{}[classification]\npaths = ['hr/**']", rule("allow", "mcp__tiny")));
        let read = Reply::call("read", json!({"path": "hr/pay.csv"}));
        let model = Model::script([read, call("say_hello"), Reply::done()]);
        job.write("hr/pay.csv", "lovelace,95000");
        job.configure(&model, &format!("jurisdiction = 'local'\n{}", job.read(CONFIG)));
        let run = Run::of(&mut job.configured(&[]));
        assert_eq!((was_called(&job), model.requests().len()), (reached, 3), "{run:?}");
    }
}

#[test]
fn the_run_goes_on_past_a_slow_call_a_long_result_and_a_dead_server_that_is_optional() {
    let job = allowed("call_timeout = '3s'\noptional = true");
    let run = job.play(["hang", "long", "exit", "say_hello"].map(call), &["--export", "../out"]);
    assert_eq!(run.payloads("ServerLost"), [json!({"server": "tiny"})]);
    assert_eq!(job.report("../out")["exceptions"]["servers_lost"], json!(["tiny"]));
    let results = run.results();
    assert_eq!(run.code, 0, "{run:?}");
    assert!(results[0].contains("did not answer within 3s"), "{results:?}");
    assert!(
        results[1].starts_with("1 row 2 row") && results[1].contains("was cut") && !results[1].contains("49999"),
        "{results:?}"
    );
    assert!(results[2..].iter().all(|text| text.contains("`tiny` has stopped")), "{:?}", &results[2..]);
}

#[test]
fn a_server_that_dies_ends_the_run() {
    let job = allowed("");
    let run = job.play(["exit", "say_hello"].map(call), &["--export", "../out", "--no-strict"]);
    assert_eq!((&run.says("`optional = true`").ended("error", 1)["code"], run.results().len()), (&json!("mcp"), 1));
    assert!(job.read("../out/evidence/report.html").contains("`tiny`"));
}

#[test]
fn a_server_that_does_not_start_ends_the_run_or_is_an_exception() {
    for (script, extra, notice) in [
        ("echo no licence >&2", "", "it said: no licence"),
        ("sleep 600", "start_timeout = '1s'", "no answer within"),
        (SERVER, "secret_env = ['TRACKER_LOGIN']", "TRACKER_LOGIN is not set"),
    ] {
        let (job, model) = (allowed(extra), Model::script([Reply::done()]));
        let run = job.write("../tiny/server.sh", script).run(&model, &["--export", "../out"]);
        assert_eq!(run.says(notice).ended("error", 1)["code"], "mcp");
        assert!(model.requests().is_empty());
        assert!(job.report("../out")["outcome"]["message"].as_str().unwrap().contains("`tiny`"));

        let job = allowed(&format!("{extra}\noptional = true"));
        let run = job.write("../tiny/server.sh", script).play([], &["--export", "../out"]);
        run.says("`tiny`").says(notice).ended("completed", 0);
        assert!(job.read("../out/evidence/report.html").contains("Optional MCP servers were unavailable: tiny."));
    }
}

#[test]
fn a_server_gets_only_what_it_declares_and_its_secret_is_redacted() {
    let job = allowed("env = { COLOUR = 'green' }\nsecret_env = ['TRACKER_LOGIN']");
    let model = Model::script([call("env"), Reply::done()]);
    let variables =
        [("COUNTERFOIL_API_KEY", "our-own-key"), ("OTHER", "undeclared"), ("TRACKER_LOGIN", "plum-orchard")];
    let run = Run::of(job.agent(&model, &[]).envs(variables));
    let seen = job.read("../tiny/server.env");
    assert!(seen.contains("COLOUR=green") && !seen.contains("our-own-key") && !seen.contains("undeclared"), "{seen}");
    assert!(run.results()[0].starts_with("in / with "), "{run:?}");
    assert_eq!(job.files_holding("plum-orchard"), [job.root.join("tiny/server.env")]);
    assert!(!format!("{run:?}{:?}", model.requests()).contains("plum-orchard"));
}

#[test]
fn a_program_is_not_looked_for_in_the_checkout() {
    let job = Job::new();
    job.write("bin/tracker", SERVER).sh("chmod +x bin/tracker");
    job.write(CONFIG, "[[mcp]]\nname = 'tiny'\njurisdiction = 'local'\ncommand = 'tracker'\nin_workspace = true");
    let path = format!("bin:{}:{}", job.path("bin").display(), std::env::var("PATH").unwrap());
    Run::of(job.agent(&Model::script([Reply::done()]), &[]).env("PATH", path)).says("cannot run tracker");
    assert!(!job.path("bin/server.log").exists());
}

#[test]
fn no_process_is_left() {
    for extra in ["", "sandbox.enabled = false"] {
        let job = allowed(extra);
        assert_eq!(job.play([call("spawn")], &[]).results(), ["spawned"]);
        // The server and its child both hold the lock.
        job.sh("test -f ../tiny/server.lock; flock -n ../tiny/server.lock true");
    }
}

#[test]
fn a_server_is_found_dead_though_its_child_holds_its_output() {
    let run = allowed("").play(["spawn", "exit"].map(call), &[]);
    run.says("has stopped").ended("error", 1);
}

#[test]
fn http_sends_its_header_and_follows_neither_redirect_nor_proxy() {
    let elsewhere = Model::with(|_, _| Response::status(500, &[], ""));
    let target = elsewhere.url();
    let server = Model::with(move |_, _| Response::status(307, &[("location", &target)], ""));
    let job = Job::new();
    let table = "[[mcp]]\nname = 'web'\njurisdiction = 'local'\nheaders_env = { authorization = 'LOGIN' }";
    job.write(CONFIG, format!("{table}\nurl = '{}'", server.url()));
    let variables = [("LOGIN", "Bearer plum-orchard".to_owned()), ("HTTP_PROXY", elsewhere.url().replace("/v1", ""))];
    let run = Run::of(job.agent(&Model::script([Reply::done()]), &[]).envs(variables));
    assert_eq!(run.says("`web`").says("307").code, 1);
    assert_eq!(server.requests()[0].headers["authorization"], "Bearer plum-orchard");
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn unsafe_declarations_are_refused() {
    let screens = Screens::default();
    let server = |lines: &str| format!("[[mcp]]\nname = 'a'\n{lines}\n");
    let local = |lines: &str| server(&format!("jurisdiction = 'local'\n{lines}"));
    for text in [
        server("command = 'x'"),
        local("url = 'https://mcp.example.com'"),
        server("jurisdiction = 'eu'\nurl = 'http://example.com'\nheaders_env = { a = 'B' }"),
        local("command = './x'"),
        local("command = 'x'\nsecret_env = ['OPENAI_API_KEY']"),
        local("command = 'x'").repeat(2),
        rule("allow", "mcp__*"),
        rule("deny", "mcp__a__get_*"),
        rule("deny", "mcp__a") + "match = 'x'",
    ] {
        assert_ne!(Job::new().write(CONFIG, &text).cli(&["config", "check"]).shown(&screens, &text).code, 0);
    }
    let run = Job::new().write(counterfoil::settings::PROJECT_CONFIG, local("command = 'true'")).play([], &[]);
    assert_ne!(run.shown(&screens, "a server in the project file").code, 0);
    assert_screens!(screens);
}

struct Stopped(Child);

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The server has no setting for its address, and would listen on all.
const ON_LOOPBACK: &str = "const { Server } = require('net'), listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, '127.0.0.1', () => console.error(`port=${this.address().port}`));
};";

#[test]
#[ignore = "needs mcp-server-everything"]
fn the_reference_server_works_over_both_transports() {
    let job = Job::new();
    job.write("../loopback.cjs", ON_LOOPBACK);
    let mut command = job.program("mcp-server-everything");
    command.arg("streamableHttp").env("NODE_OPTIONS", "--require ../loopback.cjs");
    let mut server = Stopped(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(server.0.stderr.take().unwrap()).lines();
    let port = lines.find_map(|line| line.unwrap().strip_prefix("port=").map(String::from)).unwrap();

    for transport in ["command = 'mcp-server-everything'".to_owned(), format!("url = 'http://127.0.0.1:{port}/mcp'")] {
        job.write(
            CONFIG,
            format!("[[mcp]]\nname = 'all'\njurisdiction = 'local'\n{transport}\n{}", rule("allow", "mcp__all")),
        );
        let call = |tool: &str, arguments: Value| Reply::call(&format!("mcp__all__{tool}"), arguments);
        let calls =
            [call("get-sum", json!({"a": 19, "b": 23})), call("get-tiny-image", json!({})), call("echo", json!({}))];
        let run = job.play(calls, &[]);
        let results = run.results();
        assert!(run.code == 0 && results[0].contains("42"), "{run:?}");
        assert!(results[1].contains("left out") && results[2].contains("message"), "{results:?}");
    }
}
