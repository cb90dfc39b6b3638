//! A model server on loopback that can misbehave in ways that mock libraries cannot.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::Reply;

pub const APIS: [&str; 3] = ["chat", "responses", "messages"];
/// What the closing question costs.
pub const CLOSING_INPUT: u64 = 20;
pub const CLOSING_OUTPUT: u64 = 1;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// With lower-case names.
    pub headers: BTreeMap<String, String>,
    pub bytes: Vec<u8>,
    pub text: String,
    pub body: Value,
}

impl Request {
    /// The one of [`APIS`] that the path asks for.
    pub fn api(&self) -> &'static str {
        let path = self.path.split('?').next().unwrap();
        let other = if path.ends_with(":streamRawPredict") { "messages" } else { "chat" };
        APIS.into_iter().find(|api| path.ends_with(api)).unwrap_or(other)
    }

    /// Whether it asks if an answer delivers the task.
    pub fn is_closing(&self) -> bool {
        self.text.contains("DELIVERED or MISSING") && self.body["tools"].is_null()
    }

    pub fn output_cap(&self) -> u64 {
        let names = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        names.iter().find_map(|name| self.body[name].as_u64()).expect("every request has an output cap")
    }

    pub fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().or(self.body["input"].as_array()).unwrap()
    }

    /// The text of the last message: after a tool call, its result.
    /// The last message, without the list of files that comes before a session's first prompt.
    pub fn prompt(&self) -> &str {
        let message = self.last_message();
        message.strip_prefix("[Files: ").and_then(|rest| rest.split_once("]\n\n")).map_or(message, |(_, prompt)| prompt)
    }

    pub fn last_message(&self) -> &str {
        let last = self.messages().last().unwrap();
        let last = last["content"].as_array().and_then(|blocks| blocks.last()).unwrap_or(last);
        ["content", "output", "text"].iter().find_map(|name| last[name].as_str()).unwrap()
    }
}

type Writer = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + Send>;

pub enum Response {
    Reply(Reply),
    /// Writes everything itself, status line included.
    Raw(Writer),
    /// These bytes, and then a TCP reset.
    Reset(Vec<u8>),
}

impl From<Reply> for Response {
    fn from(reply: Reply) -> Self {
        Self::Reply(reply)
    }
}

impl Response {
    pub fn status(status: u16, headers: &[(&str, &str)], body: &str) -> Self {
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let text = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n{body}");
        Self::Raw(Box::new(move |out| out.write_all(text.as_bytes())))
    }

    /// Arrives in pieces of `chunk_bytes`, which HTTP's framing keeps apart however the network joins them.
    pub fn chunked(status: u16, body: &[u8], chunk_bytes: usize) -> Self {
        let mut bytes =
            format!("HTTP/1.1 {status} X\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n").into_bytes();
        for chunk in body.chunks(chunk_bytes).chain([&[][..]]) {
            bytes.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        Self::Raw(Box::new(move |out| out.write_all(&bytes)))
    }

    /// A 200 whose body `write` streams.
    pub fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static) -> Self {
        Self::Raw(Box::new(|out| {
            out.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n\r\n")?;
            write(out)
        }))
    }

    pub fn sse(body: impl Into<String>) -> Self {
        let body = body.into();
        Self::stream(move |out| out.write_all(body.as_bytes()))
    }

    fn write(self, request: &Request, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Reply(reply) => Self::sse(reply.sse(request)).write(request, out),
            Self::Raw(write) => write(out),
            Self::Reset(bytes) => out.write_all(&bytes),
        }
    }
}

pub struct Model {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    stopped: Arc<AtomicBool>,
}

impl Model {
    /// Plays each response once, then answers 400.
    pub fn script<R: Into<Response>>(responses: impl IntoIterator<Item = R>) -> Self {
        let mut responses = responses.into_iter().map(Into::into).collect::<Vec<Response>>().into_iter();
        Self::with(move |_, _| responses.next().unwrap_or_else(|| Response::status(400, &[], "the script is over")))
    }

    /// `respond` gets each request with its number, from 0, but for the closing question, which gets a yes.
    pub fn with<R: Into<Response>>(mut respond: impl FnMut(usize, &Request) -> R + Send + 'static) -> Self {
        let mut numbers = 0..;
        Self::for_every_request(move |request| match request.is_closing() {
            true => Reply::text("DELIVERED").usage(CLOSING_INPUT, CLOSING_OUTPUT, 0).into(),
            false => respond(numbers.next().unwrap(), request).into(),
        })
    }

    pub fn for_every_request(mut respond: impl FnMut(&Request) -> Response + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model =
            Self { port: listener.local_addr().unwrap().port(), requests: Arc::default(), stopped: Arc::default() };
        let (requests, stopped) = (model.requests.clone(), model.stopped.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let Some(request) = read_request(&mut stream) else { continue };
                requests.lock().unwrap().push(request.clone());
                let response = respond(&request);
                stream.set_nodelay(true).unwrap();
                if let Response::Reset(_) = response {
                    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
                }
                thread::spawn(move || response.write(&request, &mut stream));
            }
        });
        model
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v1", self.port)
    }

    /// All but the closing questions.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| !request.is_closing()).cloned().collect()
    }

    pub fn closing_questions(&self) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.is_closing()).cloned().collect()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = std::net::TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn read_request(stream: impl Read) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let mut words = first.split(' ').map(str::to_owned);
    let (method, path) = (words.next()?, words.next()?);
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<_, _> = lines.filter_map(header).collect();
    let length = headers.get("content-length").map_or(Some(0), |length| length.parse().ok())?;
    let mut bytes = vec![0; length];
    reader.read_exact(&mut bytes).ok()?;
    let (text, body) =
        (String::from_utf8_lossy(&bytes).into_owned(), serde_json::from_slice(&bytes).unwrap_or_default());
    Some(Request { method, path, headers, bytes, text, body })
}
