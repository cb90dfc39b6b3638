//! MCP servers in sandboxes of their own.

use std::process::Stdio;

use serde_json::json;

use super::hosts::{Host, Kind, PRIVATE};
use crate::layers::{SIGNED, organisation};
use crate::support::{CONFIG, EDIT, Job, Model, Reply, Response, Run, rule, wait_until};

on_each_host! {
    a_server_gets_a_home_and_nothing_of_the_job,
    a_server_reads_the_workspace_as_commands_may,
    grants_open_folders_and_never_what_is_hidden,
    a_servers_secret_and_home_are_its_own,
    a_server_reaches_a_port_only_with_the_network,
    a_server_reaches_its_own_hosts_and_services_on_record,
    a_server_has_its_installation_and_not_its_neighbours,
    a_killed_runner_leaves_no_server,
    #[ignore = "needs mcp-server-everything"] the_reference_server_needs_no_grant,
}

/// Its tool runs the script that is its argument of the given number, and fails with it.
const SERVER: &str = r#"
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  id=${BASH_REMATCH[1]}
  case $line in
    *'"initialize"'*) answer '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"tiny","version":"1"}}' ;;
    *tools/list*) answer '{"tools":[{"name":"step","inputSchema":{}}]}' ;;
    *tools/call*)
      [[ $line =~ \"number\":([0-9]+) ]]
      steps=("$@")
      said=$(bash -ec "${steps[BASH_REMATCH[1]]}" 2>&1 </dev/null) && failed=false || failed=true
      answer "{\"isError\":$failed,\"content\":[{\"type\":\"text\",\"text\":\"failed=$failed $(tr -d '\\"' <<<"$said" | tr '\n\t' '  ')\"}]}" ;;
  esac
done
"#;

/// Declares a server whose tool runs one of `steps`. `extra` follows its table.
fn declare(job: &Job, name: &str, steps: &[&str], extra: &str) -> String {
    let script = job.write("../server.sh", SERVER).root.join("server.sh").display().to_string();
    let steps = steps.iter().map(|step| step.replace("ROOT", &job.root.to_string_lossy()));
    let args: Vec<_> = [script].into_iter().chain(steps).collect();
    let extra = extra.replace("ROOT", &job.root.to_string_lossy());
    let allowed = rule("allow", &format!("mcp__{name}"));
    format!("[[mcp]]\nname = '{name}'\njurisdiction = 'local'\ncommand = 'bash'\nargs = {args:?}\n{extra}\n{allowed}\n")
}

fn step(server: &str, number: usize) -> Reply {
    Reply::call(&format!("mcp__{server}__step"), json!({ "number": number }))
}

/// Runs each step, after a command so that the commands' view is in force, and compares each result.
#[track_caller]
fn check(host: &Host, extra: &str, steps: &[(&str, &str)], variables: &[(&str, String)]) {
    let scripts: Vec<_> = steps.iter().map(|(script, _)| *script).collect();
    host.job.write(CONFIG, declare(&host.job, "tiny", &scripts, extra));
    let all = || (0..steps.len()).map(|number| step("tiny", number));
    let run = host.play(all().chain([Reply::bash("true")]).chain(all()), &EDIT, variables);
    run.ended("completed", 0);
    let mut results = run.results();
    results.remove(steps.len());
    assert_eq!(results.len(), 2 * steps.len());
    for ((script, expected), result) in steps.iter().cycle().zip(results) {
        assert!(result.contains(expected), "{script}: {result}");
    }
}

const WORKS: &str = "failed=false";
const FAILS: &str = "failed=true";

fn a_server_gets_a_home_and_nothing_of_the_job(host: &Host) {
    host.job.write("../home/notes", PRIVATE).write("../home/.ssh/id_ed25519", PRIVATE).write("file", PRIVATE);
    let steps = [
        ("echo kept >~/state; echo kept >$TMPDIR/state; git --version; test $PWD = /", WORKS),
        ("cat $COUNTERFOIL_WORKSPACE/file", "`sandbox.workspace = \"read\"`"),
        ("cat ROOT/home/notes", "`sandbox.read`"),
        ("cat ROOT/home/.ssh/id_ed25519", "no grant opens it"),
        ("touch ROOT/workspace/new", FAILS),
    ];
    check(host, "", &steps, &[]);
    assert_eq!(host.job.sh("ls -A ../tmp; ls ../home"), "notes\n");
}

fn a_server_reads_the_workspace_as_commands_may(host: &Host) {
    host.job.write(".env", PRIVATE).write("hr/pay.csv", PRIVATE).write("src/lib.rs", "");
    host.job.sh(&format!("git config http.extraheader 'Authorization: {PRIVATE}'"));
    let steps = [
        ("cat file src/lib.rs", "failed=false one"),
        ("grep -rs orchard . ROOT/.counterfoil-kept*", FAILS),
        ("echo two >$PWD/file", "which the server cannot write"),
        ("touch src/new", FAILS),
    ];
    check(host, "in_workspace = true\n[classification]\npaths = ['hr/**']", &steps, &[]);
    assert_eq!(host.job.read(".env"), PRIVATE);
}

fn grants_open_folders_and_never_what_is_hidden(host: &Host) {
    let job = &host.job;
    job.write("../home/notes", "open").write("../home/.aws/credentials", PRIVATE).write("../out/old", "");
    job.write("../home/outputs", PRIVATE).write("file", PRIVATE);
    let steps = [
        ("cat ROOT/home/notes; echo new >ROOT/out/new", "failed=false open"),
        ("touch ROOT/home/notes", "`sandbox.write`"),
        ("grep -rs orchar[d] ROOT/home ROOT/workspace", FAILS),
        ("grep -rs 'PRIVATE KE[Y]' ROOT/home", FAILS),
        ("grep -rs SessionStarte[d] ROOT/home", FAILS),
        ("test -z $(ls -A ROOT/tmp)", WORKS),
    ];
    let variables = [("GITHUB_OUTPUT", job.root.join("home/outputs").display().to_string())];
    check(host, "sandbox = { read = ['ROOT'], write = ['ROOT/out'] }", &steps, &variables);
    assert_eq!(job.read("../out/new"), "new\n");
    assert!(!job.files_holding("PRIVATE KEY").is_empty() && !job.files_holding("SessionStarted").is_empty());
}

fn a_servers_secret_and_home_are_its_own(host: &Host) {
    let job = &host.job;
    let search = "pid=$(<ROOT/shared/pid); cat /proc/$pid/{environ,cmdline} ROOT/tmp/*/{*.json,home/*} 2>/dev/null | \
        grep -ac 'cherry-orchar[d]' || true";
    let keep = "echo $PPID >ROOT/shared/pid; echo $LOGIN >~/token; grep -c orchar[d] ~/token";
    let keeper = declare(job, "keeper", &[keep], "secret_env = ['LOGIN']\nsandbox.write = ['ROOT/shared']");
    let other = declare(job, "other", &[search], "sandbox.read = ['ROOT/shared']");
    let open = format!("[sandbox]\nread = {:?}\n", ["tmp", "shared"].map(|name| job.root.join(name)));
    job.write("../shared/pid", "").write(CONFIG, open + &keeper + &other);
    let command = Reply::bash(&search.replace("ROOT", &job.root.to_string_lossy()));
    let model = Model::with({
        let (root, calls) = (job.root.join("tmp"), [step("keeper", 0), step("other", 0), command, Reply::done()]);
        move |turn, _| {
            let specs = std::fs::read_dir(&root).unwrap().map(|it| it.unwrap().path().join("launch-spec.json"));
            let specs: Vec<_> = specs.filter_map(|spec| std::fs::read_to_string(spec).ok()).collect();
            let as_numbers = serde_json::to_string(b"LOGIN").unwrap();
            assert!(specs.len() >= 2 && !specs.iter().any(|it| it.contains("LOGIN") || it.contains(&as_numbers)));
            calls[turn].clone()
        }
    });
    let run = Run::of(host.agent(&model, &EDIT).env("LOGIN", "cherry-orchard"));
    run.ended("completed", 0);
    let results = run.results();
    assert_eq!(results[..2], ["failed=false 1 ", "failed=false 0 "]);
    assert!(results[2].starts_with("0\n"), "{results:?}");
    assert!(job.files_holding("cherry-orchard").is_empty());
}

fn a_server_reaches_a_port_only_with_the_network(host: &Host) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let connect = format!("echo >/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    check(host, "[sandbox]\nnetwork = true", &[(&connect, "`sandbox.services`")], &[]);
    assert!(listener.accept().is_err());
    check(host, "sandbox.network = true", &[(&connect, WORKS)], &[]);
}

fn a_server_reaches_its_own_hosts_and_services_on_record(host: &Host) {
    let [web, service, of_commands] = [(); 3].map(|()| Model::with(|_, _| Response::status(200, &[], "reached")));
    let address = |peer: &Model| peer.url().trim_start_matches("http://").trim_end_matches("/v1").to_owned();
    let [web_at, service_at, of_commands_at] = [&web, &service, &of_commands].map(address);
    let fetch = |options: &str, at: &str| format!("curl -fsS -d {{}} {options} http://{at}/");
    let by_proxy = "--noproxy '' -x $HTTP_PROXY";
    let steps = [fetch(by_proxy, &web_at), fetch("", &service_at), fetch(by_proxy, &of_commands_at)];
    let grants = format!(
        "sandbox = {{ hosts = ['{web_at}'], services = ['{service_at}'] }}\n[sandbox]\nhosts = ['{of_commands_at}']"
    );
    // A server may connect before it answers, when the run has no event yet.
    let table = declare(&host.job, "tiny", &steps.each_ref().map(String::as_str), &grants);
    host.job.write(CONFIG, table).write("../server.sh", format!("{} >&2 || exit\n{SERVER}", steps[1]));
    let run = host.play((0..3).map(|number| step("tiny", number)).chain([Reply::bash(&steps[1])]), &EDIT, &[]);
    run.ended("completed", 0);
    let results = run.results();
    assert_eq!(results[..2], ["failed=false reached "; 2]);
    assert!(results[2].contains("`sandbox.hosts` of the MCP server `tiny`"), "{results:?}");
    assert_eq!([&web, &service, &of_commands].map(|peer| peer.requests().len()), [1, 2, 0]);
    let decided = run.payloads("ConnectionDecided");
    let of_server = decided.iter().filter(|it| it["server"] == "tiny").map(|it| it["refused"].is_null());
    assert_eq!(of_server.collect::<Vec<_>>(), [true, true, true, false]);
}

fn a_server_has_its_installation_and_not_its_neighbours(host: &Host) {
    let job = &host.job;
    for (program, library) in
        [("prefix/bin/tiny", "prefix/lib/tiny"), ("node_modules/tiny/main", "node_modules/other/main")]
    {
        let [program, library, notes] = [program, library, "notes"].map(|name| job.root.join("app").join(name));
        let name = |path: &std::path::Path| path.display().to_string();
        job.write(&name(&library), SERVER).write(&name(&notes), PRIVATE);
        job.write(&name(&program), format!("#!/usr/bin/env bash\n. {library:?}")).sh(&format!("chmod +x {program:?}"));
        let table =
            format!("[[mcp]]\nname = 'a'\njurisdiction = 'local'\ncommand = {program:?}\nargs = ['cat {notes:?}']");
        job.write(CONFIG, format!("{table}\n{}", rule("allow", "mcp__a")));
        let run = host.play([step("a", 0)], &[], &[]);
        assert!(run.code == 0 && run.results()[0].contains(FAILS), "{run:?}");
    }
}

fn a_killed_runner_leaves_no_server(host: &Host) {
    let job = host.job.write("../out/lock", "");
    let hold = "exec 9<ROOT/out/lock; flock 9; touch ROOT/out/began; setsid sleep 600";
    job.write(CONFIG, declare(job, "tiny", &[hold], "sandbox.write = ['ROOT/out']"));
    let model = Model::script([step("tiny", 0)]);
    let mut runner = host.agent(&model, &[]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| job.path("../out/began").exists());
    runner.kill().and_then(|()| runner.wait()).unwrap();
    wait_until(|| job.sh("flock -n ../out/lock ls -A ../tmp || echo held").is_empty());
}

fn the_reference_server_needs_no_grant(host: &Host) {
    let table = "[[mcp]]\nname = 'all'\njurisdiction = 'local'\ncommand = 'mcp-server-everything'";
    host.job.write(CONFIG, format!("{table}\n{}", rule("allow", "mcp__all")));
    let run = host.play([Reply::call("mcp__all__get-sum", json!({"a": 19, "b": 23}))], &[], &[]);
    assert!(run.code == 0 && run.results()[0].contains("42"), "{run:?}");
}

#[test]
fn an_unconfined_server_is_an_exception_and_needs_no_sandbox() {
    let host = Host::new(Kind::Neither, String::new());
    let job = host.job.write("../home/notes", "open");
    let play = |extra: &str| {
        job.write(CONFIG, declare(job, "tiny", &["cat ~/notes"], extra) + &rule("deny", "bash")).sh("rm -rf ../out");
        host.play([step("tiny", 0)], &["--export", "../out"], &[])
    };
    play("").says("`sandbox.enabled = false`").ended("error", 1);
    assert_eq!(job.report("../out")["exceptions"]["servers_unconfined"], json!([]));
    for extra in ["sandbox.enabled = false", "[sandbox]\nenabled = false"] {
        assert_eq!(play(extra).results(), ["failed=false open "]);
        assert_eq!(job.report("../out")["exceptions"]["servers_unconfined"], json!(["tiny"]));
        assert!(job.read("../out/evidence/report.html").contains("MCP servers ran outside the sandbox: tiny."));
    }
}

#[test]
fn a_policys_limits_bind_every_server_but_its_own() {
    for (grant, limit, key) in [
        ("enabled = false", "enabled = true", "enabled"),
        ("enabled = false", "network = false", "enabled"),
        ("read = ['ROOT/home']", "read = ['/usr/share']", "read"),
        ("write = ['ROOT/home']", "write = []", "write"),
    ] {
        let job = Job::new();
        let server =
            declare(job.write("../home/notes", "open"), "tiny", &["cat ROOT/home/notes"], &format!("sandbox.{grant}"));
        let limit = format!("[sandbox]\n{limit}\n");
        let play = || job.play([step("tiny", 0)], &["--policy", "../policy.toml"]);
        job.write(CONFIG, &server).write("../policy.toml", &limit);
        assert!(play().says(&format!("asks for more in `sandbox.{key}`")).results()[0].contains(FAILS));
        job.write(CONFIG, "").write("../policy.toml", limit + &server);
        assert!(play().results()[0].contains(WORKS), "{grant}");
    }
}

#[test]
fn a_limit_on_hosts_leaves_a_server_no_other_way_out() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let connect = format!("echo >/dev/tcp/127.0.0.1/{}", address.port());
    let list = format!("['{address}']");
    for (key, value) in [("enabled", "false"), ("network", "true"), ("hosts", &list), ("services", &list)] {
        let job = organisation("[sandbox]\nhosts = ['mirror.test']");
        job.write(CONFIG, declare(&job, "tiny", &[&connect], &format!("sandbox.{key} = {value}")));
        let run = Run::of(job.agent(&Model::script([step("tiny", 0), Reply::done()]), &[]).envs(SIGNED));
        assert!(run.says(&format!("asks for more in `sandbox.{key}`")).results()[0].contains(FAILS), "{run:?}");
    }
    assert!(listener.accept().is_err());
}

#[test]
fn a_server_that_cannot_start_is_told_which_setting_helps() {
    for (script, extra, words) in [
        ("cat ROOT/home/notes", "", "`sandbox.read`"),
        ("echo getaddrinfo EAI_AGAIN >&2", "", "`sandbox.hosts`"),
        ("exit 1", "", "`enabled = false`"),
        ("true", "sandbox.write = ['ROOT/workspace/out']", "which is in the checkout"),
        ("true", "sandbox.write = ['/']", "holds every temporary folder"),
        ("true", "sandbox.read = ['notes']", "write the full path"),
        ("true", "sandbox.workspace = 'write'", "`none`, `read`"),
        ("true", "in_workspace = true\nsandbox.workspace = 'none'", "remove one of the two"),
    ] {
        let job = Job::new();
        let table = format!(
            "[[mcp]]\nname = 'a'\njurisdiction = 'local'\ncommand = 'bash'\nargs = ['-c', '{script}']\n{extra}"
        );
        job.write("../home/notes", "").write(CONFIG, table.replace("ROOT", &job.root.to_string_lossy()));
        assert_eq!(job.play([], &[]).says(words).code, 1);
    }
}
