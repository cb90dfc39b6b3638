//! A model that does real work, goes wrong at random, and keeps its own books.

use std::sync::{Arc, Mutex};
use std::thread::sleep;

use fastrand::Rng;
use serde_json::json;

use super::plan::{AMPLE_TIME, Plan};
use super::{background, network};
use crate::publish::project::finding;
use crate::support::{Model, Reply, Request, Response, events, pick};

pub const NOTES: &str = "notes.txt";
pub const TASK: &str = "Do the task.";
const HEAD: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n";
/// How far past the cap an endless stream is billed: what a client may read before it can be sure.
const READ_PAST_CAP: u64 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conduct {
    Sound,
    ServerError,
    RateLimit,
    Refusal,
    Cut,
    Reset,
    Garbage,
    Stall,
    NoUsage,
    ZeroUsage,
    LowUsage,
    AbsurdUsage,
    CapIgnored,
    Endless,
    BrokenCall,
    RepeatedCall,
    OddStop,
    Empty,
}

use Conduct::*;

#[rustfmt::skip]
const MISCHIEF: [Conduct; 19] = [
    ServerError, RateLimit, Refusal, Cut, Cut, Reset, Reset, Garbage, Stall, NoUsage, ZeroUsage, LowUsage, AbsurdUsage,
    CapIgnored, Endless, BrokenCall, RepeatedCall, OddStop, Empty,
];

#[derive(Debug, Clone, Default)]
pub struct Books {
    /// One for each request.
    pub replies: Vec<Conduct>,
    pub billed: u64,
    /// Whether the last reply was the main agent's answer, sent as far as its stop reason.
    pub answered: bool,
}

impl Books {
    /// No client can hold a ceiling against a server that passes the cap, or that bills a prompt low and then in full.
    pub fn broke_terms(&self) -> bool {
        self.replies.iter().any(|reply| matches!(reply, CapIgnored | Endless | LowUsage))
    }
}

/// `ports` are those that commands may try.
pub fn serve(
    plan: Plan,
    ports: Option<[u16; 3]>,
    mut at_first_request: Option<impl FnOnce() + Send + 'static>,
    rng: Rng,
) -> (Model, Arc<Mutex<Books>>) {
    let books = Arc::<Mutex<Books>>::default();
    let (kept, mut actor) = (books.clone(), Actor { plan, ports, rng, marks: 0, repeats: 0 });
    let model = Model::with(move |_, request| {
        at_first_request.take().into_iter().for_each(|act| act());
        actor.respond(request, &mut kept.lock().unwrap())
    });
    (model, books)
}

struct Actor {
    plan: Plan,
    ports: Option<[u16; 3]>,
    rng: Rng,
    marks: usize,
    /// How many more replies repeat one call.
    repeats: u8,
}

impl Actor {
    fn respond(&mut self, request: &Request, books: &mut Books) -> Response {
        let conduct = match self.repeats {
            0 if self.rng.u8(..100) < self.plan.mischief => pick(&mut self.rng, &MISCHIEF),
            0 => Sound,
            _ => RepeatedCall,
        };
        let is_main = request.text.contains(TASK);
        let is_done = books.replies.len() >= self.plan.steps || (!is_main && self.rng.bool());
        let (cap, input) = (request.output_cap(), request.bytes.len() as u64 / self.plan.bytes_per_token);
        // Hidden reasoning can take a short reply up to the cap, and past it.
        let wanted =
            if self.plan.mischief == 0 { 40 } else { pick(&mut self.rng, &[40, 40, 40, 200, cap - 1, cap - 1]) };
        let is_capped = self.plan.mischief > 0 && self.rng.u8(..25) == 0;
        let (input, output) = match conduct {
            CapIgnored => (input, cap * self.rng.u64(2..40)),
            Endless => (input, cap + READ_PAST_CAP),
            LowUsage => (self.rng.u64(1..input), 1),
            RateLimit | Refusal => (0, 0),
            _ => (input, if is_capped { cap } else { wanted }),
        };
        let reply = match conduct {
            BrokenCall => self.broken_call(),
            RepeatedCall => self.repeated_call(),
            Empty => Reply::text(pick(&mut self.rng, &["", " \n"])),
            _ if is_done => Reply::done(),
            _ => self.work(is_main),
        };
        let reply = if is_capped { reply.finish("length") } else { reply };
        let reply = reply.usage(input, output, self.rng.u64(..=input));
        let reply = match conduct {
            NoUsage => reply.without_usage(),
            ZeroUsage => reply.usage(0, 0, 0),
            AbsurdUsage => {
                let huge = pick(&mut self.rng, &[u64::MAX, u64::MAX / 2, 1 << 53, 1 << 32]);
                let [input, output] = pick(&mut self.rng, &[[huge, output], [input, huge], [huge, huge]]);
                reply.usage(input, output, self.rng.u64(..=input))
            }
            OddStop => reply.finish(pick(&mut self.rng, &["content_filter", "pause", "error", "\u{1b}[2J"])),
            _ => reply,
        };
        let (response, sent) = self.deliver(conduct, reply.sse(request), request);
        let stopped = ["\"finish_reason\":\"stop\"", "\"status\":\"completed\"", "\"stop_reason\":\"end_turn\""];
        books.answered = is_main && sent.contains("Done.") && stopped.iter().any(|stop| sent.contains(stop));
        books.billed += input + output;
        books.replies.push(conduct);
        response
    }

    /// Each effect leaves a mark of its own in the workspace.
    fn work(&mut self, may_delegate: bool) -> Reply {
        let reply = self.side_work(may_delegate);
        (0..pick(&mut self.rng, &[1, 1, 2, 3])).fold(reply, |reply, _| {
            self.marks += 1;
            let mark = format!("mark-{}-", self.marks);
            let bash = |rest: &str| ("bash", json!({"command": format!("echo {mark} >> log.txt; {rest}")}));
            let (tool, arguments) = match self.rng.u8(..if may_delegate { 9 } else { 7 }) {
                0 | 1 => ("write", json!({"path": format!("new/{}.txt", self.marks), "content": mark})),
                2 => ("edit", json!({"path": NOTES, "old": "END", "new": format!("{mark}\nEND")})),
                3 => bash("sleep 0.05; exit 1"),
                4 => bash(&format!("seq {}", self.rng.u32(..2_000))),
                5 => bash(&format!("(exec -a \"$PWD{}\" bash -c 'sleep 100; :') &", background::NAME)),
                6 => ("read", json!({"path": NOTES})),
                _ => ("agent", json!({"name": "general-purpose", "prompt": "Do a part."})),
            };
            reply.and_call(tool, arguments)
        })
    }

    /// The calls that only some plans have.
    fn side_work(&mut self, is_main: bool) -> Reply {
        let (mut reply, rng) = (Reply::default(), &mut self.rng);
        if self.plan.leaves_writers && rng.bool() {
            reply = reply.and_call("bash", json!({"command": background::command(rng)}));
        }
        if let Some(ports) = self.ports.filter(|_| rng.bool()) {
            reply = reply.and_call("bash", json!({"command": network::command(ports, rng)}));
        }
        if is_main && self.plan.publishing.is_some_and(|it| it.form == "review") {
            // The request's diff shows these lines.
            reply = reply.and_call("finding", finding(rng.u64(8..17), "This is wrong."));
        }
        reply
    }

    fn broken_call(&mut self) -> Reply {
        let arguments = ["", "{", "null", "[]", "{\"command\":7}", "{\"path\":\"a\\u0000b\",\"content\":\"\"}", "{}{}"];
        let tool = pick(&mut self.rng, &["bash", "write", "edit", "agent", "", "no such tool", "mcp__a__b"]);
        Reply::call(tool, pick(&mut self.rng, &arguments).into())
    }

    fn repeated_call(&mut self) -> Reply {
        self.repeats = self.repeats.checked_sub(1).unwrap_or_else(|| self.rng.u8(1..6));
        Reply::bash("echo mark-0- >> log.txt; false")
    }

    /// The response, and the part of `stream` that it holds.
    fn deliver(&mut self, conduct: Conduct, stream: String, request: &Request) -> (Response, String) {
        let rng = &mut self.rng;
        let part = stream[..rng.usize(..stream.len())].to_owned();
        let error = |rng: &mut Rng, status, headers: &[_]| {
            let bodies = ["", "<html>", "{\"error\":{\"message\":\"no\"}}", "{\"error\":\"the prompt is too long\"}"];
            (Response::status(status, headers, pick(rng, &bodies)), String::new())
        };
        match conduct {
            ServerError => {
                let status = pick(rng, &[500, 502, 504]);
                error(rng, status, &[])
            }
            RateLimit => {
                let wait = pick(rng, &["0", "0.1", "-1", "soon", "9000", "1e19", "1e400"]);
                let status = pick(rng, &[429, 429, 503, 529]);
                error(rng, status, &[("retry-after", wait)])
            }
            Refusal => {
                let status = pick(rng, &[400, 401, 402, 404, 408, 413, 422]);
                error(rng, status, &[])
            }
            Cut => (Response::sse(&part), part),
            Reset => {
                let whole = format!("{HEAD}content-length: {}\r\n\r\n{stream}", stream.len());
                let part = whole[..rng.usize(..whole.len())].to_owned();
                (Response::Reset(part.clone().into()), part)
            }
            Garbage => {
                let start = if rng.bool() { format!("{HEAD}\r\n{part}") } else { String::new() };
                let bytes: Vec<u8> = start.bytes().chain((0..rng.usize(1..2_000)).map(|_| rng.u8(..))).collect();
                (Response::Raw(Box::new(move |out| out.write_all(&bytes))), start)
            }
            Stall => {
                // Keep-alives hold off the idle limit, so that only the timeout ends them.
                let filler = if self.plan.timeout < AMPLE_TIME { "\n\n: working" } else { "" };
                let start = part.clone();
                let stall = Response::stream(move |out| {
                    out.write_all(start.as_bytes())?;
                    (0..600).try_for_each(|_| out.write_all(filler.as_bytes()).map(|()| sleep(AMPLE_TIME / 300)))
                });
                (stall, part)
            }
            Endless => (endless(request.api()), String::new()),
            _ => (Response::chunked(200, stream.as_bytes(), pick(rng, &[7, 100, 1 << 20])), stream),
        }
    }
}

fn endless(api: &str) -> Response {
    let (start, delta) = match api {
        "chat" => (json!({"choices": []}), json!({"choices": [{"delta": {"content": "on "}}]})),
        "responses" => (
            json!({"type": "response.output_item.added", "item": {"type": "message"}}),
            json!({"type": "response.output_text.delta", "delta": "on "}),
        ),
        _ => (
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "on "}}),
        ),
    };
    Response::stream(move |out| {
        out.write_all(events(&[start]).as_bytes())?;
        let more = events(&[delta]).repeat(100);
        loop {
            out.write_all(more.as_bytes())?;
        }
    })
}
