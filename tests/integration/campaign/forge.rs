//! Stands in front of a scripted forge, and makes one of its calls go wrong.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::sleep;
use std::time::Duration;

use crate::publish::scripted::Scripted;
use crate::publish::site::{Kind, Site};
use crate::support::{Model, Request, Response};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mishap {
    Status(u16),
    /// A 200 with a page that is not the API's.
    WrongPage,
    Reset,
    CutAnswer,
    /// No answer for this many seconds, and then none at all.
    Stall(u64),
    /// Every later call is reset too.
    ForgeDies,
    /// The call stays open until the publisher has been killed.
    PublisherKilled,
}

#[derive(Debug, Clone, Copy)]
pub struct Strike {
    pub mishap: Mishap,
    /// How many calls come before it.
    pub after: usize,
    /// Whether the forge carries the call out all the same.
    pub takes_effect: bool,
}

#[derive(Default)]
pub struct Script {
    pub strike: Option<Strike>,
    pub calls: usize,
    /// The call that went wrong.
    pub struck: Option<String>,
}

pub struct Forge {
    pub scripted: Scripted,
    front: Model,
    script: Arc<Mutex<Script>>,
}

impl Forge {
    pub fn new(kind: Kind) -> Self {
        let (scripted, script) = (Scripted::new(kind), Arc::<Mutex<Script>>::default());
        let (address, shared) = (scripted.url().replace("http://", ""), script.clone());
        let front = Model::for_every_request(move |request| respond(&address, &mut shared.lock().unwrap(), request));
        Self { scripted, front, script }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.front.port)
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }
}

fn respond(address: &str, script: &mut Script, request: &Request) -> Response {
    let raw = |bytes: Vec<u8>| Response::Raw(Box::new(move |out| out.write_all(&bytes)));
    let silence = |seconds| {
        Response::Raw(Box::new(move |out| {
            sleep(Duration::from_secs(seconds));
            out.flush()
        }))
    };
    let earlier = script.calls;
    script.calls += 1;
    let strike = match script.strike {
        Some(strike) if strike.after == earlier => strike,
        Some(Strike { mishap: Mishap::ForgeDies, after, .. }) if after < earlier => return Response::Reset(Vec::new()),
        _ => return raw(relay(address, request)),
    };
    if strike.takes_effect {
        relay(address, request);
    }
    script.struck = Some(format!("{} {}", request.method, request.path));
    match strike.mishap {
        Mishap::Status(status) => Response::status(status, &[("retry-after", "0")][..usize::from(status == 429)], "{}"),
        Mishap::WrongPage => Response::status(200, &[], "<html>Down for maintenance</html>"),
        Mishap::Reset | Mishap::ForgeDies => Response::Reset(Vec::new()),
        Mishap::CutAnswer => Response::status(200, &[("content-length", "900")], "[]"),
        Mishap::Stall(seconds) => silence(seconds),
        Mishap::PublisherKilled => silence(30),
    }
}

fn relay(address: &str, Request { method, path, headers, bytes, .. }: &Request) -> Vec<u8> {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let (mut forge, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    forge.write_all(&[format!("{method} {path} HTTP/1.1\r\n{headers}\r\n").as_bytes(), bytes].concat()).unwrap();
    forge.read_to_end(&mut answer).unwrap();
    answer
}
