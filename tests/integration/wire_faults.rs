//! Servers that fail, cut off, or do not speak the wire at all.

use serde_json::{Value, json};

use crate::support::{APIS, Job, Model, Reply, Response, Run, Screens, assert_screens, events};
use crate::wire::{after, delta, finish, sse};

/// The error asks for a wait past the timeout, so the run says whether it would have tried again.
fn without_waiting(api: &str, error: &Value, status: u16) -> Run {
    let mut error = error.clone();
    error["details"] = json!([{"retryDelay": "9000.5s"}]);
    let response = match (status, api) {
        (200, "chat") => sse(&[delta(json!({"content": "Half"})), json!({"error": error})]),
        (200, "responses") => sse(&[json!({"type": "response.failed", "response": {"error": error}})]),
        (200, _) => sse(&[json!({"type": "error", "error": error})]),
        _ => Response::status(status, &[], &json!({"error": error}).to_string()),
    };
    Job::new().run(&Model::script([response]), &["--api", api, "--timeout", "60s"])
}

#[test]
fn an_error_inside_a_200_is_classified_like_its_http_twin() {
    let retried = "a wait of 9000 s";
    for (status, error, code, advice) in [
        (529, json!({"type": "overloaded_error"}), "provider", retried),
        (429, json!({"code": "rate_limit_exceeded"}), "provider", retried),
        (429, json!({"code": 429, "message": "check your plan and billing details"}), "provider", retried),
        (429, json!({"code": "insufficient_quota"}), "provider", "credit or quota"),
        (402, json!({"code": 402}), "provider", "credit or quota"),
        (401, json!({"type": "authentication_error"}), "authentication", "no key was sent"),
        (400, json!({"type": "invalid_request_error"}), "provider", "check the provider's settings"),
        (400, json!({"code": "context_length_exceeded"}), "context", "context_window"),
        (400, json!({"type": "invalid_request_error", "message": "prompt is too long"}), "context", "context_window"),
        (400, json!({"code": 400, "message": "Please use /v1/responses instead."}), "provider", "set api = "),
    ] {
        for (api, status) in APIS.map(|api| (api, 200)).into_iter().chain([("chat", status)]) {
            let run = without_waiting(api, &error, status);
            assert_eq!(run.says(advice).ended("error", 1)["code"], code, "{api} {status} {error}");
            assert_eq!((run.payloads("ModelRequested").len(), run.payloads("AssistantMessage").len()), (1, 0));
        }
    }
}

#[test]
fn a_requested_wait_is_read_from_headers_and_bodies() {
    let wait = |headers: &[(&str, &str)], body: &str, said: &str| {
        let model = Model::script([Response::status(429, headers, body)]);
        Job::new().run(&model, &["--timeout", "60s"]).says(said).ended("error", 1);
    };
    wait(&[("retry-after-ms", "7000500"), ("retry-after", "1")], "", "7000 s");
    wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")], "", "would pass the timeout");
    wait(&[], r#"[{"error":{"code":429,"details":[{},{"retryDelay":"7000.25s"}]}}]"#, "7000 s");
    wait(&[], r#"{"error":{"message":"Please try again in 2m30.5s. See the docs"}}"#, "150 s");
}

#[test]
fn a_write_that_was_cut_off_is_neither_run_nor_sent_back() {
    let write = |arguments: &str| Reply::call("write", arguments.into());
    let half = r#"{"path":"kept","content":"HALF"#;
    for api in APIS {
        for cut in [
            write(half).finish("length"),
            write(half).usage(900, 16_000, 0),
            write(r#"{"path":"kept","content":"HALF"}"#).usage(900, 16_000, 0),
            write("").finish("length"),
            write(half).without_usage(),
        ] {
            let (job, model) = (Job::new(), Model::script([cut, Reply::done()]));
            job.write("kept", "whole").run(&model, &["--api", api, "--policy", "edit"]).ended("completed", 0);
            assert_eq!(job.read("kept"), "whole");
            assert!(!model.requests()[1].text.contains("HALF"), "{api}");
        }
    }
}

#[test]
fn an_unfinished_call_is_not_run_whatever_the_label() {
    let block = json!({"type": "tool_use", "id": "a", "name": "bash", "input": {}});
    let item = json!({"type": "function_call", "status": "incomplete", "name": "bash", "arguments": "{}"});
    let thought = json!({"type": "reasoning", "encrypted_content": "SIGNED"});
    let text = json!({"type": "message", "content": [{"text": "Looking."}]});
    let unclosed = vec![
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}),
    ];
    let incomplete = vec![json!({"type": "response.completed", "response": {"output": [thought, text, item]}})];
    for (api, stream) in [("messages", unclosed), ("responses", incomplete)] {
        let (run, requests) = after(api, sse(&stream));
        assert!(run.payloads("ToolCall").is_empty() && !requests[1].text.contains("SIGNED"), "{api}");
    }
}

#[test]
fn only_known_labels_mean_success() {
    let screens = Screens::default();
    for api in APIS {
        for (label, code) in
            [("content_filter", "provider"), ("pause_turn", "provider"), ("model_context_window_exceeded", "context")]
        {
            let (run, _) = after(api, Reply::bash("true").finish(label).into());
            assert_eq!(run.shown(&screens, format!("{api} {label}")).ended("error", 1)["code"], code);
            assert!(run.payloads("ToolCall").is_empty());
        }
        after(api, Reply::text("").finish("length").into()).0.ended("incomplete", 4);
    }
    assert_screens!(screens);
}

#[test]
fn a_stream_without_a_finish_is_discarded_charged_and_tried_again() {
    for api in APIS {
        let model = Model::with(|number, request| match number {
            0 => {
                let whole = Reply::text("Half").sse(request);
                let kept = whole.split_inclusive("\n\n").take_while(|event| !event.contains("_reason\""));
                Response::sse(
                    kept.filter(|event| !event.contains("completed")).collect::<String>() + "data: [DONE]\n\n",
                )
            }
            _ => Reply::done().into(),
        });
        let run = Job::new().run(&model, &["--api", api]);
        run.says("ended before").ended("completed", 0);
        assert!(run.payloads("Usage")[0]["charged"].as_u64() > Some(16_000) && !run.stdout.contains("Half"));
    }
}

#[test]
fn framing_is_read_as_servers_write_it() {
    for api in APIS {
        let model = Model::with(|_, request| {
            let azure = events(&[json!({"id": "", "choices": []}), json!({"choices": [{"finish_reason": ""}]})]);
            let noise = "\u{feff}:\n\ndata:\n\ndata: : ping\n\nevent: ping\ndata: {\"type\":\"ping\"}\n\n";
            let reply = Reply::text("Grüße, 世界").usage_in_all(100, 7, 0).sse(request).replace("data: [DONE]", "");
            let body = format!("{noise}{azure}{}", reply.trim_end()).replace("data: {", "data:{").replace('\n', "\r\n");
            Response::chunked(200, body.as_bytes(), 1)
        });
        let run = Job::new().run(&model, &["--api", api]);
        assert_eq!(run.ended("completed", 0)["total"], 107);
        assert_eq!(run.events_of("AssistantMessage")[0]["content"]["text"], "Grüße, 世界");
    }
}

#[test]
fn a_200_that_is_no_stream_says_what_it_is() {
    let screens = Screens::default();
    for api in APIS {
        for body in [
            "\n<!doctype html><title>Sign in</title>",
            r#"{"status":"ok"}"#,
            r#"[{"error":{"code":401,"message":"who?"}}]"#,
        ] {
            let (run, requests) = after(api, Response::status(200, &[], body));
            run.shown(&screens, format!("{api} {body:?}")).ended("error", 1);
            assert_eq!(requests.len(), 1);
        }
    }
    assert_screens!(screens);
}

fn endless(opening: String, repeated: String) -> Response {
    Response::stream(move |out| {
        out.write_all(opening.as_bytes())?;
        loop {
            out.write_all(repeated.as_bytes())?;
        }
    })
}

#[test]
fn a_malformed_endless_or_oversized_stream_ends_with_a_cause_and_a_bundle() {
    let lot = "x".repeat(1 << 16);
    let start = json!({"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}});
    let signature = json!({"type": "content_block_delta", "index": 0, "delta": {"signature": lot}});
    let added = json!({"type": "response.output_item.added", "item": {"type": "function_call"}});
    let thought = json!({"type": "response.reasoning_text.delta", "delta": "x"});
    let none = String::new;
    for (api, opening, repeated, said) in [
        ("chat", none(), "data: {\"choices\n\n".to_owned(), "not JSON"),
        ("chat", none(), format!("data: {}\n\n", "[".repeat(100_000)), "not JSON"),
        ("chat", none(), "no stream\n".to_owned(), "not a valid event stream"),
        ("chat", "data: ".to_owned(), lot.clone(), "over 8 MiB"),
        ("chat", "{\"a\":\"".to_owned(), lot.clone(), "over 8 MiB"),
        ("chat", none(), " ".repeat(1 << 16), "over 8 MiB"),
        ("messages", events(std::slice::from_ref(&start)), events(&[signature]), "8 MiB of signatures"),
        ("messages", none(), events(&[start]), "1024 parts"),
        ("messages", none(), events(&[json!({"type": "ping"})]), "--timeout"),
        ("responses", none(), events(&[added]), "256 tool calls"),
        ("responses", none(), events(&[thought]), "cut off"),
    ] {
        let (job, model) = (Job::new(), Model::script([endless(opening, repeated)]));
        let timeout = if said == "--timeout" { "2s" } else { "120s" };
        let run = job.run(&model, &["--api", api, "--export", "../out", "--timeout", timeout]);
        assert!(matches!(run.says(said).code, 1 | 4), "{said}");
        assert_eq!(run.payloads("Usage")[0]["estimated"], true);
        assert_eq!(job.cli(&["verify", "../out"]).code, 0);
    }
}

#[test]
fn mistrals_error_label_is_tried_again() {
    let (run, requests) = after("chat", sse(&[delta(json!({"content": "Half"})), finish("error")]));
    run.ended("completed", 0);
    assert_eq!(requests[0].text, requests[1].text);
}

#[test]
fn an_answer_from_a_quarter_of_the_prompt_is_a_context_error() {
    for api in APIS {
        let model = Model::script([Reply::done().usage(2_050, 5, 0)]);
        let args = ["-p", &"word ".repeat(8_000), "--base-url", &model.url(), "--model", "m", "--output", "json"];
        let run = Run::of(Job::new().command(&args).args(["--api", api]));
        assert_eq!(run.says("context_window").ended("error", 1)["code"], "context");
    }
}

#[test]
fn no_request_is_lost_on_a_connection_that_llama_cpp_is_about_to_close() {
    let model = Model::with(|number, request| {
        let body = if number < 3 { Reply::bash(&format!("echo {number}")) } else { Reply::done() }.sse(request);
        let head = "HTTP/1.1 200 OK\r\nKeep-Alive: timeout=5, max=100\r\nServer: llama.cpp";
        Response::Raw(Box::new(move |out| {
            write!(out, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
            // On a busy machine the real server closes this late, too.
            std::thread::sleep(std::time::Duration::from_secs(2));
            Ok(())
        }))
    });
    let run = Job::new().run(&model, &[]);
    assert_eq!(run.ended("completed", 0)["estimated"], 0, "{}", run.stderr);
}
