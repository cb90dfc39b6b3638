//! Presets. Every run that could send anything is pointed at a mock.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{CONFIG, Job, Model, Reply, Response, Run, Screens, assert_screens};

const KEY: &str = "made-up-key-5f1c9e";

#[test]
fn each_preset_sends_its_key_and_cap_on_its_wire() {
    let screens = Screens::default();
    let (chat, bearer) = ("chat/completions", "authorization");
    for (preset, variable, header, path, cap) in [
        ("mistral", "MISTRAL_API_KEY", bearer, chat, "max_tokens"),
        ("scaleway", "SCW_SECRET_KEY", bearer, chat, "max_tokens"),
        ("ovhcloud", "OVH_AI_ENDPOINTS_ACCESS_TOKEN", bearer, chat, "max_tokens"),
        ("openai", "OPENAI_API_KEY", bearer, "responses", "max_output_tokens"),
        ("anthropic", "ANTHROPIC_API_KEY", "x-api-key", "messages", "max_tokens"),
        ("azure", "AZURE_OPENAI_API_KEY", "api-key", "responses", "max_output_tokens"),
        ("foundry", "ANTHROPIC_FOUNDRY_API_KEY", "x-api-key", "messages", "max_tokens"),
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK", bearer, "messages", "max_tokens"),
        ("bedrock-openai", "AWS_BEARER_TOKEN_BEDROCK", bearer, "responses", "max_output_tokens"),
        (
            "vertex",
            "VERTEX_ACCESS_TOKEN",
            bearer,
            "publishers/anthropic/models/scripted:streamRawPredict",
            "max_tokens",
        ),
        ("gemini", "GEMINI_API_KEY", bearer, chat, "max_tokens"),
        ("openrouter", "OPENROUTER_API_KEY", bearer, chat, "max_tokens"),
        ("ollama", "OLLAMA_API_KEY", bearer, chat, "max_tokens"),
        ("vllm", "VLLM_API_KEY", bearer, chat, "max_tokens"),
        ("llama.cpp", "LLAMA_API_KEY", bearer, chat, "max_tokens"),
    ] {
        let model = Model::with(|_, _| Response::status(401, &[], ""));
        let run = Run::of(Job::new().agent(&model, &["--provider", preset]).env(variable, KEY));
        run.shown(&screens, preset).ended("error", 1);

        let request = model.requests().pop().unwrap();
        let tokens = match preset {
            "anthropic" | "foundry" | "bedrock" | "vertex" => 64_000,
            "openai" | "azure" | "gemini" | "openrouter" => 32_000,
            _ => 16_000,
        };
        assert_eq!((request.path, &request.body[cap]), (format!("/v1/{path}"), &json!(tokens)), "{preset}");
        let keyed: Vec<_> = request.headers.into_iter().filter(|(_, value)| value.contains(KEY)).collect();
        let value = if header == bearer { format!("Bearer {KEY}") } else { KEY.to_owned() };
        assert_eq!(keyed, [(header.to_owned(), value)], "{preset}");
        assert_eq!(request.body.get("stream_options").is_some(), path == chat && preset != "mistral", "{preset}");
    }
    assert_screens!(screens);
}

#[test]
fn what_is_missing_is_named() {
    let screens = Screens::default();
    let (job, model) = (Job::new(), Model::script([Reply::done()]));
    let url = model.url();
    for args in [
        &[][..],
        &["--provider", "mistral", "--base-url", &url],
        &["--provider", "mistral", "--base-url", &url, "--model", "m"],
        &["--provider", "azure", "--model", "m"],
        &["--provider", "bedrock", "--model", "m"],
        &["--provider", "vertex", "--model", "m"],
        &["--provider", "olama"],
    ] {
        Run::of(&mut job.configured(args)).shown(&screens, format!("{args:?}")).ended("error", 1);
    }
    assert!(model.requests().is_empty());
    assert_screens!(screens);
}

#[test]
fn tables_start_from_presets_and_override_them() {
    let (first, second) = (Model::script([Response::status(400, &[], "")]), Model::script([Reply::done()]));
    let job = Job::new();
    let config = format!(
        "default_provider = \"openai\"\nrouting.fallback = [\"backup\"]\n\
         [[providers]]\nid = \"openai\"\nbase_url = {:?}\napi = \"chat\"\n\
         [[providers]]\nid = \"backup\"\npreset = \"mistral\"\nbase_url = {:?}\nmodel = \"small\"\napi_key_env = \"OURS\"",
        first.url(),
        second.url()
    );
    job.write(CONFIG, config);
    Run::of(job.configured(&["--model", "large"]).env("OPENAI_API_KEY", KEY).env("OURS", "ours")).ended("completed", 0);
    let (first, second) = (&first.requests()[0], &second.requests()[0]);
    assert_eq!((&first.body["model"], &first.body["max_completion_tokens"]), (&json!("large"), &json!(32_000)));
    assert_eq!((&second.body["model"], &*second.headers["authorization"]), (&json!("small"), "Bearer ours"));
    assert!(second.body.get("stream_options").is_none());
}

#[test]
fn a_models_name_stays_within_its_segment_of_vertexs_path() {
    let model = Model::script([Reply::done()]);
    let args = ["--provider", "vertex", "--base-url", &model.url(), "--model", "../a?b;c@1"];
    Run::of(Job::new().configured(&args).env("VERTEX_ACCESS_TOKEN", KEY)).ended("completed", 0);
    assert_eq!(model.requests()[0].path, "/v1/publishers/anthropic/models/..%2Fa%3Fb%3Bc@1:streamRawPredict");
}

#[test]
fn the_key_of_an_unused_preset_is_a_secret() {
    let job = Job::new();
    job.write("notes.txt", format!("key: {KEY}")).write(CONFIG, "[sandbox]\nenabled = false");
    let model = Model::script([Reply::bash("cat notes.txt; env"), Reply::done()]);
    let run = Run::of(job.agent(&model, &["--policy", "edit"]).env("GEMINI_API_KEY", KEY));
    run.ended("completed", 0);
    let result = &run.results()[0];
    assert!(
        result.contains("key: [redacted:key]") && result.contains("PATH=") && !result.contains("GEMINI"),
        "{result}"
    );
    assert!(model.requests().iter().all(|request| !request.text.contains(KEY)));
}

/// A server that gives these answers by path, and a reply that fills a window of 6000 tokens exactly.
fn telling(answers: Value) -> Model {
    Model::with(move |_, request| match answers.get(&request.path) {
        Some(answer) => Response::status(200, &[], &answer.to_string()),
        None if request.path == "/v1/chat/completions" => Reply::done().usage(6000, 10, 0).into(),
        None => Response::status(404, &[], ""),
    })
}

#[test]
fn a_local_servers_own_window_is_used() {
    let info = json!({"general.architecture": "llama", "llama.context_length": 32_768});
    let loaded = json!([{"name": "other", "context_length": 9}, {"name": "scripted:latest", "context_length": 6000}]);
    for (preset, answers) in [
        ("llama.cpp", json!({"/props": {"default_generation_settings": {"n_ctx": 6000}}})),
        ("vllm", json!({"/v1/models": {"data": [{"id": "other"}, {"id": "scripted", "max_model_len": 6000}]}})),
        ("ollama", json!({"/api/ps": {"models": loaded}})),
        (
            "ollama",
            json!({"/api/ps": {"models": []}, "/api/show": {"parameters": "top_k 1\nnum_ctx  6000", "model_info": info}}),
        ),
    ] {
        let model = telling(answers);
        let run = Job::new().run(&model, &["--provider", preset]);
        run.says("read only 6000 tokens").ended("error", 1);
        assert!(
            model.requests().iter().find(|request| request.path.ends_with("completions")).unwrap().output_cap() < 6000,
            "{preset}"
        );
        assert_eq!(run.payloads("SessionStarted")[0]["provider"]["jurisdiction"], "local");
    }
}

#[test]
fn a_declared_window_is_not_asked_for() {
    let (job, model) = (Job::new(), telling(json!({})));
    Run::of(&mut job.configure(&model, "preset = \"ollama\"\ncontext_window = 64000").configured(&[]))
        .ended("completed", 0);
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_server_that_does_not_tell_its_window_is_used_anyway() {
    let stalled = Response::stream(|_| {
        std::thread::sleep(Duration::from_secs(600));
        Ok(())
    });
    let zero = json!({"default_generation_settings": {"n_ctx": 0}}).to_string();
    for answer in [
        Response::status(404, &[], ""),
        Response::status(200, &[], "<html>"),
        Response::status(200, &[], &zero),
        stalled,
    ] {
        let model = Model::script([answer, Reply::done().into()]);
        Job::new().run(&model, &["--provider", "llama.cpp", "--timeout", "60s"]).ended("completed", 0);
        assert_eq!(model.requests()[1].output_cap(), 16_000);
    }
}

#[test]
fn a_cold_ollama_is_asked_again_once_it_has_loaded_the_model() {
    let json = |answer: Value| Response::status(200, &[], &answer.to_string());
    let model = Model::script([
        json(json!({"models": []})),
        json(json!({"model_info": {"general.architecture": "llama", "llama.context_length": 32_768}})),
        Reply::done().usage(4096, 10, 0).into(),
        json(json!({"models": [{"name": "scripted", "context_length": 4096}]})),
    ]);
    Job::new().run(&model, &["--provider", "ollama"]).says("read only 4096 tokens").ended("error", 1);
}
