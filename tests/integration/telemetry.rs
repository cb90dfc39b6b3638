//! Traces, as a real collector decodes them and as a recorder gets them.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{EDIT, HOOKS, Job, Model, Reply, Response, Run, read, rule, write};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";
const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";
const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const PRICES: &str = "prices = { currency = \"EUR\", input = 2.0, cached = 1.0, output = 8.0 }";

fn answering(status: u16, body: &'static str) -> Model {
    Model::for_every_request(move |_| Response::status(status, &[], body))
}

fn address(collector: &Model) -> String {
    format!("http://127.0.0.1:{}", collector.port)
}

fn traced(job: &Job, collector: &Model, args: &[&str], variables: &[(&str, &str)]) -> Run {
    let mut command = job.configured(args);
    Run::of(command.env(ENDPOINT, address(collector)).env(PROTOCOL, "http/json").envs(variables.iter().copied()))
}

fn always_done() -> Model {
    Model::with(|_, _| Reply::done())
}

fn spans(collector: &Model) -> Vec<Value> {
    let of = |body: &Value| body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone();
    collector.requests().iter().flat_map(|request| of(&request.body)).collect()
}

/// Null if there is none. Integers come as text.
fn attribute(holder: &Value, key: &str) -> Value {
    let found = holder["attributes"].as_array().unwrap().iter().find(|attribute| attribute["key"] == key);
    found.map_or(Value::Null, |found| found["value"].as_object().unwrap().values().next().unwrap().clone())
}

fn sum(spans: &[Value], key: &str) -> u64 {
    spans.iter().filter_map(|span| attribute(span, key).as_str()?.parse::<u64>().ok()).sum()
}

/// A retry, a sub-agent that reads, and a write that the default policy refuses.
fn busy_job() -> (Job, Model) {
    let job = Job::new();
    job.write(".claude/agents/reader.md", "---\nname: reader\ndescription: Reads\ntools: Read\n---\nYou only read.");
    job.write("private-name.txt", "private text");
    let model = Model::script([
        Response::status(503, &[("retry-after-ms", "1")], "private complaint"),
        Reply::call("agent", json!({"name": "reader", "prompt": "private task"})).usage(900, 40, 0).into(),
        read("private-name.txt").usage(700, 30, 0).into(),
        Reply::text("private finding").usage(800, 20, 600).into(),
        Reply::bash("echo private command").usage(1100, 50, 850).into(),
        Reply::text("private answer").usage(1300, 10, 1000).into(),
    ]);
    job.configure(&model, &format!("{PRICES}\n{}", rule("deny", "bash")));
    (job, model)
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs rotel"]
fn a_real_collector_decodes_the_trace_and_its_sums_equal_the_reports() {
    use std::fs::File;
    use std::net::TcpStream;

    use crate::support::{in_own_network, wait_until};

    struct Running(std::process::Child);
    impl Drop for Running {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }

    if !in_own_network("telemetry::a_real_collector_decodes_the_trace_and_its_sums_equal_the_reports", "") {
        return;
    }
    for (protocol, port) in [("http/protobuf", 4318), ("http/json", 4320)] {
        let (job, _model) = busy_job();
        let log = File::create(job.path("../rotel.log")).unwrap();
        let mut rotel = std::process::Command::new("rotel-agent");
        rotel.args("start --exporter blackhole --debug-log traces --debug-log-verbosity detailed".split(' '));
        rotel.args(["--otlp-http-endpoint", &format!("127.0.0.1:{port}"), "--otlp-grpc-endpoint", "127.0.0.1:4317"]);
        let _rotel = Running(rotel.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());

        let mut command = job.configured(&["--export", "../out"]);
        command.env(ENDPOINT, format!("http://localhost:{port}")).env(PROTOCOL, protocol).env("TRACEPARENT", PARENT);
        let run = Run::of(&mut command);
        run.ended("denied", 3);
        assert!(!run.stderr.contains("trace"), "{}", run.stderr);
        let tokens = &job.report("../out")["tokens"];
        let calls = tokens["requests"].as_u64().unwrap() as usize;
        wait_until(|| job.read("../rotel.log").matches("counterfoil.attempt").count() == calls);
        wait_until(|| job.read("../rotel.log").matches("counterfoil.currency").count() == calls);

        let decoded = job.read("../rotel.log");
        let sum = |key: &str| -> f64 {
            let number = |rest: &str| {
                let mut parts = rest.split(|c: char| !c.is_ascii_digit() && c != '.');
                parts.find(|part| !part.is_empty()).unwrap().parse::<f64>().unwrap()
            };
            decoded.split(key).skip(1).map(number).sum()
        };
        for (key, figure) in [
            ("gen_ai.usage.input_tokens", "input"),
            ("gen_ai.usage.output_tokens", "output"),
            ("gen_ai.usage.cache_read.input_tokens", "cached"),
            ("counterfoil.tokens.charged", "charged"),
            ("counterfoil.usage.cost", "cost"),
            ("counterfoil.cost", "cost"),
        ] {
            let reported = tokens[figure].as_f64().unwrap();
            assert!(reported > 0.0 && (sum(key) - reported).abs() < 1e-9, "{key} is not {reported}:\n{decoded}");
        }
        for text in ["invoke_agent reader", "execute_tool bash", "chat scripted", &PARENT[3..35], &PARENT[36..52]] {
            assert!(decoded.contains(text), "{text} is not in:\n{decoded}");
        }
    }
}

#[test]
fn a_trace_joins_the_jobs_own_and_holds_the_facts_but_no_conversation() {
    let ((job, _model), collector) = (busy_job(), answering(200, "{}"));
    let variables = [
        ("TRACEPARENT", PARENT),
        ("TRACESTATE", "vendor=1"),
        ("OTEL_SERVICE_NAME", "reviews"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=other, team=a%20b"),
        ("CI_SERVER_URL", "https://git.example.com"),
        ("CI_PROJECT_PATH", "a/b"),
        ("CI_PIPELINE_ID", "7"),
        ("CI_JOB_ID", "8"),
    ];
    traced(&job, &collector, &["--budget", "90000"], &variables).ended("denied", 3);
    let (request, spans) = (&collector.requests()[0], spans(&collector));
    assert_eq!(request.path, "/v1/traces");
    assert!(!request.text.contains("private-") && !request.text.contains("private "), "{}", request.text);
    assert!(!request.text.contains("Do the task"));
    let resource = &request.body["resourceSpans"][0]["resource"];
    let facts = ["service.name", "team", "cicd.pipeline.run.url.full"].map(|key| attribute(resource, key));
    assert_eq!(facts, ["reviews", "a b", "https://git.example.com/a/b/-/pipelines/7"]);

    let outline = |span: &Value| {
        let parent = spans.iter().position(|other| other["spanId"] == span["parentSpanId"]);
        format!(
            "{parent:?} {} {}",
            span["name"].as_str().unwrap(),
            attribute(span, "error.type").as_str().unwrap_or("ok")
        )
    };
    let expected = [
        "None invoke_agent counterfoil denied",
        "Some(0) chat scripted provider",
        "Some(0) chat scripted ok",
        "Some(0) execute_tool agent ok",
        "Some(3) invoke_agent reader ok",
        "Some(4) chat scripted ok",
        "Some(4) execute_tool read ok",
        "Some(4) chat scripted ok",
        "Some(0) chat scripted ok",
        "Some(0) execute_tool bash denied",
        "Some(0) chat scripted ok",
    ];
    assert_eq!(spans.iter().map(outline).take(expected.len()).collect::<Vec<_>>(), expected);
    assert!(spans.iter().all(|span| span["traceId"] == PARENT[3..35] && span["traceState"] == "vendor=1"));
    assert_eq!(spans[0]["parentSpanId"], PARENT[36..52]);
    let keys = ["counterfoil.denied.calls", "counterfoil.limit.session_tokens", "cicd.pipeline.task.run.result"];
    assert_eq!(keys.map(|key| attribute(&spans[0], key)), ["1", "90000", "failure"]);
    assert_eq!(attribute(&spans[9], "counterfoil.decision"), "deny");
}

#[test]
fn a_call_that_the_timeout_cuts_off_is_no_success() {
    let (job, collector) = (Job::new(), answering(200, ""));
    let endless = Response::stream(|out| {
        loop {
            out.write_all(b": waiting\n\n")?;
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    });
    let model = Model::script([endless]);
    traced(job.configure(&model, ""), &collector, &["--timeout", "3s"], &[]).ended("timeout", 4);
    let errors = Vec::from_iter(spans(&collector).iter().map(|span| attribute(span, "error.type")));
    assert_eq!(errors, ["timeout", "timeout"]);
}

#[test]
fn a_resumed_run_sends_only_its_own_calls_and_a_sensitive_one_no_content() {
    let (job, first, second) = (Job::new(), answering(200, ""), answering(200, ""));
    let model = Model::script([read("hr/salaries.txt"), Reply::text("Ninety thousand."), Reply::text("Ninety again.")]);
    job.write("hr/salaries.txt", "Ninety thousand a year for the head of sales");
    job.configure(&model, "jurisdiction = \"local\"\n[classification]\npaths = [\"hr/**\"]");
    let before = traced(&job, &first, &[], &[]).says("sensitive").ended("completed", 0);
    let after = traced(&job, &second, &["--resume", "last"], &[]).payloads("SessionEnded").remove(0);
    let sums = [&first, &second].map(|collector| sum(&spans(collector), "gen_ai.usage.input_tokens"));
    assert_eq!([json!(sums[0]), json!(sums[0] + sums[1])], [before["input"].clone(), after["input"].clone()]);
    assert_ne!(spans(&first)[0]["traceId"], spans(&second)[0]["traceId"]);
    let sent = first.requests()[0].text.clone() + &second.requests()[0].text;
    assert!(!sent.contains("Ninety") && !sent.contains("salaries"), "{sent}");
}

#[test]
fn the_policy_decides_whether_the_collector_gets_anything_and_the_run_goes_on() {
    let declared = [("COUNTERFOIL_TELEMETRY_JURISDICTION", "EU")];
    let model = always_done();
    let only_the_model = format!("[recipients]\nhosts = [\"127.0.0.1:{}\"]", model.port);
    for (rules, variables, refusal) in [
        ("[jurisdiction]\nallow = [\"eu\"]", &[][..], Some("COUNTERFOIL_TELEMETRY_JURISDICTION must declare")),
        ("[jurisdiction]\nallow = [\"eu\"]", &declared, None),
        ("[recipients]\nproviders = [\"main\"]", &declared, Some("must hold `telemetry`")),
        ("[recipients]\nproviders = [\"main\", \"telemetry\"]", &declared, None),
        (&only_the_model, &declared, Some("`recipients.hosts`")),
    ] {
        let (job, collector) = (Job::new(), answering(200, ""));
        job.configure(&model, &format!("jurisdiction = \"eu\"\n{rules}"));
        let run = traced(&job, &collector, &[], variables);
        run.says(refusal.unwrap_or_default()).ended("completed", 0);
        assert_eq!(collector.requests().is_empty(), refusal.is_some(), "{rules}");
    }
    let (job, collector) = (Job::new(), answering(200, ""));
    job.configure(&model, "[recipients]\nhosts = 1");
    traced(&job, &collector, &[], &[]).says("no trace was sent").ended("error", 1);
    assert!(collector.requests().is_empty());
}

#[test]
fn variables_that_turn_traces_off_or_cannot_be_used_send_nothing() {
    let (job, model, collector) = (Job::new(), always_done(), answering(200, ""));
    job.configure(&model, "");
    let unsampled = PARENT.replace("-01", "-00");
    for (name, value, notice) in [
        (ENDPOINT, "", None),
        ("OTEL_SDK_DISABLED", "TRUE", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("TRACEPARENT", &unsampled, None),
        (PROTOCOL, "grpc", Some("grpc is not sent")),
        (ENDPOINT, "collector:4318", Some("must be an http or https URL")),
        (HEADERS, "Authorization: Bearer made-up", Some("name=value pairs")),
    ] {
        let run = traced(&job, &collector, &[], &[(name, value)]);
        run.says(notice.unwrap_or_default()).ended("completed", 0);
        assert_eq!(run.stderr.contains("no trace was sent"), notice.is_some(), "{name}: {}", run.stderr);
    }
    assert!(collector.requests().is_empty());
}

#[test]
fn the_headers_reach_the_collector_and_nothing_else() {
    let (job, collector) = (Job::new(), answering(200, ""));
    let model = Model::script([Reply::bash("env; cat note.txt"), write("b.txt", "b"), Reply::done()]);
    job.configure(&model, "").write("note.txt", "plain-horse-battery and k8Zq2LmP0vXw7RtY4b in production");
    let hook = json!([{"hooks": [{"type": "command", "command": "env > hook-env.txt"}]}]);
    job.write(HOOKS, json!({"hooks": {"PostToolUse": hook}}).to_string());
    let headers = "Authorization=Bearer%20plain-horse-battery, x-team=k8Zq2LmP0vXw7RtY4b,x-tenant=production";
    let whole_address = format!("{}/own/path", address(&collector));
    let variables = [(HEADERS, headers), ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &whole_address)];
    let run = traced(&job, &collector, &EDIT, &variables);
    run.ended("completed", 0);
    let request = &collector.requests()[0];
    assert_eq!([&request.path, &request.headers["authorization"]], ["/own/path", "Bearer plain-horse-battery"]);
    assert!(request.text.contains("hook PostToolUse") && run.results()[0].contains("in production"), "{}", run.stdout);
    let seen = [run.stdout, run.stderr, job.read("hook-env.txt"), model.requests()[2].text.clone()].concat();
    assert!(["plain-horse", "k8Zq2LmP", HEADERS].iter().all(|secret| !seen.contains(secret)), "{seen}");
}

#[test]
fn a_collector_in_trouble_gives_one_notice_and_changes_no_ending() {
    let (job, model) = (Job::new(), always_done());
    job.configure(&model, "");
    let silent = |_: &_| {
        Response::stream(|_| {
            std::thread::sleep(Duration::from_secs(600));
            Ok(())
        })
    };
    let first_word = |run: &Run| run.stderr.lines().last().unwrap().split(' ').next().unwrap().to_owned();
    let usual = first_word(&Run::of(&mut job.configured(&[])));
    for (collector, why) in [
        (Model::for_every_request(silent), "not done within 1800 ms"),
        (Model::for_every_request(|_| Response::Reset(Vec::new())), "did not take the whole trace"),
        (answering(401, ""), "it answered 401"),
        (answering(200, r#"{"partialSuccess":{"rejectedSpans":"2"}}"#), "it rejected 2 of the spans"),
    ] {
        let run = traced(&job, &collector, &[], &[("OTEL_EXPORTER_OTLP_TIMEOUT", "60000")]);
        run.says(why).ended("completed", 0);
        assert_eq!((run.stderr.matches("the collector at").count(), collector.requests().len()), (1, 1));
        assert!(
            first_word(&run) == usual && !run.stderr.lines().last().unwrap().contains("collector"),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn a_long_run_is_sent_whole_in_requests_that_collectors_take() {
    let (job, collector) = (Job::new(), answering(200, ""));
    let many = |turn: usize| {
        (0..49).fold(read("a.txt"), |reply, at| reply.and_call("read", json!({"path": format!("{turn}-{at}.txt")})))
    };
    let model = Model::script((0..16).map(many).chain([Reply::done()]));
    job.configure(&model, "").write("a.txt", "a");
    let run = traced(&job, &collector, &["--budget", "9000000"], &[]);
    let (requests, spans) = (collector.requests(), spans(&collector));
    assert!(requests.len() > 1 && requests.iter().all(|request| request.bytes.len() < 1 << 20), "{}", run.stderr);
    assert_eq!(spans.len(), 1 + run.events_of("ToolCall").len() + run.events_of("ModelRequested").len());
}
