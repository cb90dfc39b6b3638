//! Redaction through the binary: nothing leaks, and no work is damaged. Every value here is made up.

use serde_json::{Value, json};

use crate::support::{CONFIG, Job, Model, Reply, Run, read, rule, write};

const EDIT: [&str; 5] = ["--policy", "edit", "--export", "../out", "--details"];
const ADDRESS: &str = "ann.lee@firm.internal";

fn token() -> String {
    ["ghp", "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0iLoRuX"].join("_")
}

fn marker(text: &str, kind: &str) -> String {
    let rest = &text[text.find(&format!("[redacted:{kind}:")).unwrap_or_else(|| panic!("no {kind} in {text}"))..];
    rest[..=rest.find(']').unwrap()].to_owned()
}

#[test]
fn a_command_that_prints_its_environment_leaks_no_key() {
    let variables = [
        ("COUNTERFOIL_API_KEY", "provider-key-0123"),
        ("CI_JOB_TOKEN", "job-token-4567"),
        ("DB_PASSWORD", "quoted\"pass-89"),
        ("DEPLOY_KEY", "first-line-01\nsecond-line-02"),
    ];
    let job = Job::new();
    job.write(
        "../pass.toml",
        "[sandbox]\nenv = [\"CI_JOB_TOKEN\", \"DB_PASSWORD\", \"DEPLOY_KEY\", \"PG_PASSWORD\"]\n",
    );
    let model = Model::script([Reply::bash("env"), Reply::done()]);
    let mut command = job.agent(&model, &[&EDIT[..], &["--config", "../pass.toml"]].concat());
    let run = Run::of(command.envs(variables).env("PG_PASSWORD", "postgres"));
    run.ended("completed", 0);
    let shown = &run.results()[0];
    assert!(shown.contains("CI_JOB_TOKEN=[redacted:secret:") && shown.contains("PG_PASSWORD=postgres"), "{shown}");
    let seen = [&model.requests()[1].text, &run.stdout, &run.stderr];
    for piece in variables.iter().flat_map(|(_, value)| value.split(['\n', '"'])) {
        assert!(seen.iter().all(|text| !text.contains(piece)) && job.files_holding(piece).is_empty(), "{piece}");
    }
    assert_eq!(run.events_of("ToolResult")[0]["redactions"], json!({"secret": 4}));
    let report: Value = job.report("../out");
    assert_eq!(report["redactions"], json!({"secret": 4}));
}

#[test]
fn a_later_run_restores_markers_from_the_file_alone() {
    let job = Job::new();
    let original = format!("owner = {ADDRESS}\r\ntoken = {}\r\nretries = 1\r\n", token());
    job.write("app.conf", &original);
    let shown = job.play([read("app.conf")], &[]).results().remove(0);
    assert!(!shown.contains(ADDRESS) && !shown.contains(&token()));

    let secret = marker(&shown, "token");
    let edit = json!({"path": "app.conf", "old": format!("token = {secret}"), "new": format!("note = x{secret}")});
    let calls =
        [write("app.conf", &shown.replace("retries = 1", "retries = 2")), Reply::call("edit", edit), read("app.conf")];
    let run = job.play(calls, &EDIT);
    assert_eq!(job.read("app.conf"), original.replace("retries = 1", "retries = 2").replace("token = ", "note = x"));
    assert!(run.results()[2].contains(&format!("note = x{secret}")), "{:?}", run.results());
}

#[test]
fn personal_data_may_move_and_a_secret_may_not() {
    let job = Job::new();
    job.write("a.txt", format!("{ADDRESS}\n{}\n+44 20 7946 0958\n", token()));
    job.write("manual.txt", "like [redacted:email:00000000]\n");
    let shown = job.play([read("a.txt")], &[]).results().remove(0);
    let [email, secret, phone] = ["email", "token", "phone"].map(|kind| marker(&shown, kind));
    let cases = [
        (read("a.txt"), email.as_str()),
        (write("b.txt", &email), "Created"),
        (Reply::bash(&format!("echo '{email}' > c.txt")), "no output"),
        (Reply::call("grep", json!({"pattern": regex::escape(&phone)})), "a.txt:3:"),
        (write("manual.txt", "such as [redacted:email:00000000]\n"), "Overwritten"),
        (write("refused", &secret), "already holds it"),
        (write("refused", "[redacted:email:00000000]"), "cannot be restored"),
        (write("refused", "[redacted:key]"), "cannot be restored"),
        (write("refused", "provider-key-0123"), "counterfoil's keys"),
        (Reply::bash("echo provider-key-0123 > refused"), "counterfoil's keys"),
        (Reply::bash(&format!("echo {secret} > refused")), "write or edit"),
        (Reply::bash(&format!("echo {phone} > refused")), "Use edit"),
        (Reply::bash(&format!("echo {} > refused", regex::escape(&email))), "Use edit"),
    ];
    let model = Model::script(cases.iter().map(|(call, _)| call.clone()).chain([Reply::done()]));
    let run = Run::of(job.agent(&model, &EDIT).env("COUNTERFOIL_API_KEY", "provider-key-0123"));
    assert_eq!(run.results().len(), cases.len());
    for (result, (_, expected)) in run.results().iter().zip(&cases) {
        assert!(result.contains(expected), "{expected}: {result}");
    }
    assert_eq!([job.read("b.txt"), job.read("c.txt")], [ADDRESS.to_owned(), format!("{ADDRESS}\n")]);
    assert_eq!(job.read("manual.txt"), "such as [redacted:email:00000000]\n");
    assert!(!job.path("refused").exists());
    assert!(model.requests().iter().all(|request| !request.text.contains(ADDRESS) && !request.text.contains(&token())));
}

#[test]
fn the_policy_decides_on_the_restored_path() {
    let job = Job::new();
    job.write("a.txt", ADDRESS)
        .write("../deny.toml", "[[permissions.rules]]\ntool = 'write'\nmatch = 'ann.*'\ndecision = 'deny'\n");
    let email = job.play([read("a.txt")], &[]).results().remove(0);
    let run = job.play([read("a.txt"), write(&email, "x")], &["--policy", "edit", "--policy", "../deny.toml"]);
    assert!(run.results()[1].starts_with("Denied") && !job.path(ADDRESS).exists(), "{:?}", run.results());
}

#[test]
fn what_the_model_makes_up_stays_readable_in_a_resume_too() {
    let (job, content) = (Job::new(), format!("first\n{ADDRESS}\n{}\n", token()));
    let answer = "Write to help@desk.internal.";
    let model = Model::script([write("one.txt", &content), read("one.txt"), Reply::text(answer)]);
    let run = job.run(&model, &["--policy", "edit"]);
    run.ended("completed", 0);
    assert_eq!([&job.read("one.txt"), &run.results()[1]], [&content; 2]);
    assert!(run.stdout.contains(answer) && !model.requests()[2].text.contains("[redacted:token"));

    let session = run.events()[0]["session"].as_str().unwrap().to_owned();
    let resumed = job.play([Reply::bash("cat one.txt")], &[&EDIT[..], &["--resume", &session]].concat());
    assert!(resumed.results() == [content] && !resumed.stderr.contains("no transcript"), "{resumed:?}");
}

#[test]
fn a_made_up_value_stays_readable_where_only_its_file_would_give_it_away() {
    let (job, content) = (Job::new(), "password: swordfish_tacos\n");
    assert!(job.write("a.yaml", content).play([read("a.yaml")], &[]).results()[0].contains("[redacted:"));
    assert_eq!(job.play([write("b.yaml", content), read("b.yaml")], &EDIT).results()[1], content);
}

#[test]
fn a_real_value_stays_masked_though_the_model_types_it() {
    let job = Job::new();
    job.write("a.txt", format!("{ADDRESS} {}\n", token()));
    let typed = Reply::bash(&format!("echo {ADDRESS} {} password=Zq9aaaa1111", token()));
    let model = Model::script([read("a.txt"), typed, Reply::text("Its password=Zq9bbbb2222")]);
    let run = Run::of(job.agent(&model, &EDIT).env("DB_PASSWORD", "Zq9aaaa1111"));
    assert_eq!(run.results()[1].matches("[redacted:").count(), 3, "{run:?}");
    assert!([ADDRESS, &token(), "Zq9"].iter().all(|value| !format!("{run:?}").contains(value)), "{run:?}");
}

#[test]
fn reserved_addresses_and_test_cards_stay_readable() {
    let fixture = "me@example.com you@shop.test\ncard: 4242 4242 4242 4242\ncard: 4111111111111111\n";
    assert_eq!(Job::new().write("fixture", fixture).play([read("fixture")], &[]).results(), [fixture]);
}

#[test]
fn only_the_operator_switches_a_kind_of_personal_data_off() {
    for (operator, project, masked) in [
        ("", "", json!({"email": 1, "phone": 1})),
        ("", "personal = []", json!({"email": 1, "phone": 1})),
        ("personal = ['phone']", "", json!({"phone": 1})),
        ("personal = []", "personal = ['email']", json!({"email": 1})),
        ("personal = []", "", Value::Null),
    ] {
        let job = Job::new();
        job.write("a.txt", format!("{ADDRESS} +44 20 7946 0958\n")).write(CONFIG, format!("[redaction]\n{operator}"));
        job.write(counterfoil::settings::PROJECT_CONFIG, format!("[redaction]\n{project}"));
        assert_eq!(job.play([read("a.txt")], &[]).events_of("ToolResult")[0]["redactions"], masked);
    }
    Job::new().write(CONFIG, "[redaction]\npersonal = ['token']").cli(&["config", "check"]).says("email");
}

#[test]
fn what_a_failing_mcp_server_prints_is_masked() {
    let job = Job::new();
    let server = r#"command = 'bash'
        args = ['-c', 'echo "bad login $TRACKER_LOGIN" >&2']
        secret_env = ['TRACKER_LOGIN']"#;
    job.write(CONFIG, format!("[[mcp]]\nname = 'a'\njurisdiction = 'local'\n{server}\n{}", rule("allow", "mcp__a")));
    let run = Run::of(job.agent(&Model::script([Reply::done()]), &EDIT).env("TRACKER_LOGIN", "plum-orchard"));
    assert!(!format!("{:?}", run.says("bad login [redacted:key]")).contains("plum-orchard"));
    assert!(job.files_holding("plum-orchard").is_empty());
}

#[test]
fn errors_before_a_run_are_masked_in_the_log_and_the_step_outputs() {
    let (job, secret) = (Job::new(), "Zq9aaaa1111");
    for arguments in
        [["-p", "Go.", "--budget", secret], ["config", "check", "--config", secret], ["verify", "--key", secret, "x"]]
    {
        let run = Run::of(job.command(&arguments).env("DEPLOY_TOKEN", secret));
        assert!(run.code != 0 && run.stderr.contains("[redacted:") && !run.stderr.contains(secret), "{run:?}");
    }
    let mut step = job.command(&["ci", "github"]);
    step.envs([("DEPLOY_TOKEN", secret), ("COUNTERFOIL_INPUT_PROMPT", "Go."), ("COUNTERFOIL_INPUT_BUDGET", secret)]);
    step.env("RUNNER_TEMP", job.root.join("tmp")).env("GITHUB_OUTPUT", job.root.join("outputs"));
    let run = Run::of(step.env("GITHUB_STEP_SUMMARY", job.root.join("summary")));
    assert!(job.read("../summary").contains("redacted:") && !format!("{run:?}").contains(secret), "{run:?}");
    assert!(job.files_holding(secret).is_empty());
}

#[test]
fn reasoning_with_an_address_goes_back_whole_and_is_not_stored() {
    let job = Job::new();
    let call = json!({"index": 0, "id": "c1", "function": {"name": "glob", "arguments": "{\"pattern\": \"*\"}"}});
    let delta = json!({"reasoning_content": format!("ask {ADDRESS}"), "tool_calls": [call]});
    let chunk = json!({"choices": [{"delta": delta, "finish_reason": "tool_calls"}]});
    let first = crate::support::Response::sse(format!("data: {chunk}\n\ndata: [DONE]\n\n"));
    let model = Model::script([first, Reply::done().into()]);
    let run = job.run(&model, &EDIT);
    run.ended("completed", 0);
    assert!(model.requests()[1].text.contains(&format!("ask {ADDRESS}")));
    assert!(!run.stdout.contains(ADDRESS) && job.files_holding(ADDRESS).is_empty());
}

#[test]
fn an_operators_pattern_is_masked() {
    let job = Job::new();
    job.write("a.txt", "by EMP-123456\n").write("../mask.toml", "[redaction]\npatterns = ['EMP-\\d{6}']\n");
    let shown = job.play([read("a.txt")], &["--policy", "read-only", "--policy", "../mask.toml"]).results().remove(0);
    assert_eq!(shown, format!("by {}\n", marker(&shown, "pattern")));
}

#[test]
fn secrets_in_less_usual_variables_are_known() {
    let (job, model) = (Job::new(), Model::script([Reply::bash("cat values"), Reply::done()]));
    job.write("values", "Zq9aaaa1111 Zq9bbbb2222 Zq9cccc3333");
    let variables = [
        ("SSHPASS", "Zq9aaaa1111"),
        ("DATABASE_URL", "postgres://u:Zq9bbbb2222@db/x"),
        ("TF_TOKEN_example_id", "Zq9cccc3333"),
    ];
    let run = Run::of(job.agent(&model, &[]).envs(variables));
    assert_eq!(run.results()[0].matches("[redacted:secret:").count(), 3);
}

#[test]
fn what_a_committed_secrets_file_held_is_masked_however_git_prints_it() {
    let values = ["open sesame now", "k8Zq2LmP0vXw7RtY", "old-horse-battery", "0a1b2c3d4e5f60718293a4b5", "url-pw-771"];
    let [phrase, unnamed, old, bare, in_url] = values;
    let job = Job::new();
    job.write(".env", format!("SMTP_PASS={old}\n")).write("app/master.key", bare).write("README", "my-own-shop\n");
    job.sh("git init -q; git add .; git commit -qm one; git rm -q app/master.key");
    let settings = format!("APP=my-own-shop\r\nDB=mysql://app:{in_url}@db/x\r\n");
    job.write(".env", format!("\u{feff}export DB_PASSWORD='{phrase}' # new\r\nSALT={unnamed}\r\n{settings}"));
    job.sh("git commit -qam two");
    job.write("../deny.toml", "[[permissions.rules]]\ntool = 'read'\nmatch = '.env'\ndecision = 'deny'\n");
    let commands = [
        "git show HEAD:.env",
        "git log -p",
        "git cat-file --batch --batch-all-objects | tr -d '\\0'",
        "git log -p | sed 's/.*[=:]//'",
        "cat README; git show HEAD:.env | grep APP >> README",
    ];
    for policy in ["read-only", "../deny.toml"] {
        let model = Model::script(commands.map(Reply::bash).into_iter().chain([Reply::done()]));
        let run = job.run(&model, &["--policy", "edit", "--policy", policy]);
        // The repository has these values already, so they are no reason to withhold a patch.
        run.ended("completed", 0);
        let (results, sent) = (run.results(), model.requests().pop().unwrap().text);
        assert!(values.iter().all(|value| !sent.contains(value) && !run.stdout.contains(value)), "{results:?}");
        assert_eq!(results[0].contains("APP=my-own-shop"), policy == "read-only", "{results:?}");
        assert!(results[4].starts_with("my-own-shop\n"), "{results:?}");
    }
}

#[test]
fn an_assigned_password_is_masked_and_its_file_can_still_be_edited() {
    let job = Job::new();
    let original = "PASSWORD=\"hunter2hunter2\"\napi_key: 9f8e7d6c5b4a3921\npassword = read_password()\n";
    job.write("settings", original).sh("git init -q; git add .; git commit -qm one");
    let shown = job.play([read("settings")], &[]).results().remove(0);
    assert!(!shown.contains("hunter2") && !shown.contains("9f8e") && shown.contains("= read_password()"), "{shown}");

    let secret = marker(&shown, "password");
    let edit = json!({"path": "settings", "old": format!("PASSWORD=\"{secret}\""), "new": format!("pw({secret})")});
    let run = job.play([Reply::call("edit", edit), Reply::bash("cat settings")], &EDIT);
    run.ended("completed", 0);
    assert_eq!(job.read("settings"), original.replace("PASSWORD=\"hunter2hunter2\"", "pw(hunter2hunter2)"));
    assert!(!run.stdout.contains("hunter2") && job.read("../out/changes.patch").contains("+pw(hunter2hunter2)"));
}

#[test]
fn what_was_masked_in_folded_output_is_counted_once() {
    let job = Job::new();
    job.write("log", format!("{}{ADDRESS}\n{}", "ok\n".repeat(20_000), format!("sent {}\n", token()).repeat(900)));
    let run = job.play([Reply::bash("cat log")], &EDIT);
    assert!(run.results()[0].contains("[folded"));
    let report: Value = job.report("../out");
    assert_eq!(report["redactions"], json!({"email": 1, "token": 900}));
}

#[test]
fn a_phrase_is_masked_though_one_of_its_words_holds_key_or_pass() {
    for phrase in ["purple-monkey-dishwasher", "compass-author-incredible", "turkey-passion-42"] {
        for (path, line) in [("a.yml", "password: \"@\""), ("b.yml", "password: @"), ("c.py", "password = '@'")] {
            let shown = Job::new().write(path, line.replace('@', phrase)).play([read(path)], &[]).results().remove(0);
            assert!(!shown.contains(phrase) && shown.contains("[redacted:"), "{shown}");
        }
    }
}

#[test]
fn a_file_gives_its_secret_away_after_a_change_of_folder() {
    for command in [
        "cd local/deep && cut -d'\"' -f4 c.json",
        "cd local; cd deep; cut -d'\"' -f4 c.json",
        "(cd local; ls); pushd local/deep; cut -d'\"' -f4 c.json",
        "cd local && grep -ro 'Zq[^\"]*'",
    ] {
        let job = Job::new();
        job.write("local/deep/c.json", r#"{"password":"Zq7vK2mXp9Lw4Rt8"}"#);
        let shown = job.play([Reply::bash(command)], &EDIT).results().remove(0);
        assert!(!shown.contains("K2mXp9") && shown.contains("[redacted:"), "{shown}");
    }
}

#[test]
fn harmless_values_under_a_secrets_name_stay_readable() {
    let files = [
        ("package.json", r#"{"@acme/password": "workspace:*", "gen:secret": "node scripts/gen2.js"}"#),
        ("compose.yml", "a: postgres://postgres:postgres@db/x\nb: amqp://guest:guest@mq/\nc: mysql://shop:shop@db"),
        ("test_a.py", "make(password=\"password123\")\naccess_token = \"test-token-123\""),
        ("page.ts", "const fields = { password: \"#password-input\", confirmPassword: \"input[name=pw2]\" };"),
        ("nl.json", r#"{"confirmPassword": "Wachtwoordbevestiging"}"#),
        ("nl.yml", "confirmPassword: Wachtwoordbevestiging"),
        ("Dockerfile", "ENV GPG_KEY A035C8C19219BA821ECEA86B64E628F8D684696D"),
        ("pod.yaml", "- name: HOST\n  value: db-host-01\n- name: DB_PASSWORD\n  valueFrom: {}"),
        ("out.json", r#"{"a": {"value": "db-host-01", "sensitive": false}, "b": {"value": 1, "sensitive": true}}"#),
    ];
    let job = Job::new();
    files.iter().for_each(|(path, text)| _ = job.write(path, format!("{text}\n")));
    assert_eq!(job.play(files.map(|(path, _)| read(path)), &[]).results(), files.map(|(_, text)| format!("{text}\n")));
}
