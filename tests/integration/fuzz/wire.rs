//! What a model server sends.

use std::rc::Rc;
use std::sync::mpsc;

use counterfoil::budget::{Ledger, Tariff};
use counterfoil::config::{Api, Provider};
use counterfoil::evidence::event::Limits;
use counterfoil::host::Variables;
use counterfoil::message::{Message, Stop};
use counterfoil::provider::{self, AttemptError, BilledTokens, Replay, Reply, Request, Server};
use counterfoil::redact::Redactor;

use super::samples::samples;
use super::{fuzz, fuzz_text};
use crate::support::{Model, Response};

const CAP: u64 = 4_000;

/// Makes one attempt, checks what holds for any reply, and puts the reply in a next request.
async fn attempt(model: &provider::Model) -> (Result<Reply, AttemptError>, BilledTokens) {
    let limits = Limits {
        session_tokens: 1 << 20,
        max_cost: None,
        max_gco2e: None,
        warn_at: 1.0,
        max_iterations: 1,
        timeout_ms: 1,
    };
    let reservation = Ledger::new(&limits).reserve(5_000, CAP, Tariff::default()).unwrap();
    let draft = |messages: &[Rc<Message>]| model.draft(Request { system: "", tools: &[], messages });
    let (question, mut bill) = (Rc::new(Message::User { text: "Go.".into() }), BilledTokens::Free);
    let result = model.send(draft(std::slice::from_ref(&question)), &reservation, &mut bill).await;
    if let Ok(Reply { text, calls, opaque, stop, .. }) = result.clone() {
        assert_ne!(bill, BilledTokens::Free);
        assert!(!matches!(bill, BilledTokens::Reported(tokens) if tokens.output > CAP && stop == Stop::Done));
        for (index, call) in calls.iter().enumerate() {
            assert!(!call.id.is_empty() && calls[..index].iter().all(|earlier| earlier.id != call.id));
        }
        draft(&[question, Rc::new(Message::Assistant { text, calls, opaque })]);
    }
    (result, bill)
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn decodes_alike_in_any_pieces(api: Api, name: &str) {
    let (queue, queued) = mpsc::channel::<Response>();
    let server = Model::with(move |_, _| queued.recv().unwrap());
    let runtime = runtime();
    fuzz(&samples("tests/wire", &format!("{name}-*")), 4, move |body| {
        let provider = Provider { api, ..Provider::new("main", server.url().parse().unwrap(), "scripted") };
        let model = provider::Model::Live(Box::new(
            Server::new(provider, &Variables::default(), &Redactor::default(), &mut Default::default()).unwrap(),
        ));
        let [whole, pieces] = [usize::MAX, 1 + body.len() % 97].map(|size| {
            queue.send(Response::chunked(200, body, size)).unwrap();
            let (result, bill) = runtime.block_on(attempt(&model));
            assert_ne!(bill, BilledTokens::Free, "a 200 may be billed");
            // Not the calls' ids, which are made up where they are missing.
            let arguments = |reply: &Reply| Vec::from_iter(reply.calls.iter().map(|call| call.arguments.clone()));
            result.ok().map(|reply| (arguments(&reply), reply.text, reply.stop, bill))
        });
        assert_eq!(whole, pieces);
        whole.is_some()
    });
}

pub fn chat() {
    decodes_alike_in_any_pieces(Api::Chat, "chat");
}

pub fn responses() {
    decodes_alike_in_any_pieces(Api::Responses, "responses");
}

pub fn messages() {
    decodes_alike_in_any_pieces(Api::Messages, "messages");
}

pub fn error_bodies() {
    let mut bodies = samples("tests/wire", "*-{overflow,bad-history,unknown-model}.json");
    bodies.push(br#"{"error":{"code":429,"message":"Try again in 1.5s.","details":[{"retryDelay":"20s"}]}}"#.into());
    bodies.push(br#"{"error":{"type":"rate_limit_error","message":"Please retry in 20ms, or in 1.25h"}}"#.into());
    fuzz_text(&bodies, 1, |body| {
        assert!(!AttemptError::from_server(Some(401), body, "").transient);
        [Some(400), Some(429), None]
            .map(|status| AttemptError::from_server(status, body, "").wait)
            .iter()
            .any(Option::is_some)
    });
}

pub fn recordings() {
    let mut recordings = samples("examples", "replies.jsonl");
    recordings.push(br#"{"text":"Done.","stop":"done","usage":{"input":900,"output":12,"cached":800}}"#.into());
    let runtime = runtime();
    fuzz_text(&recordings, 1, move |text| {
        let Ok(model) = Replay::parse("replies.jsonl", text).map(provider::Model::Replayed) else { return false };
        while let (Ok(_), BilledTokens::Reported(tokens) | BilledTokens::Simulated(tokens)) =
            runtime.block_on(attempt(&model))
        {
            assert!(tokens.output <= CAP && tokens.cached <= tokens.input);
        }
        true
    });
}
