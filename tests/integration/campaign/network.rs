//! Servers on loopback for commands to call: two that are listed and misbehave, and one that is not listed.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::journal::Journal;
use super::{Checked, Findings, background};
use crate::support::{pick, read_head};

const FLOOD_BYTES: u64 = 8 << 20;

pub struct Network {
    host: Listed,
    service: Listed,
    /// Nothing accepts here until the check, so any connection waits for it.
    unlisted: TcpListener,
}

struct Listed {
    port: u16,
    seen: Arc<AtomicUsize>,
    stopped: Arc<AtomicBool>,
}

impl Network {
    pub fn open() -> Self {
        let unlisted = TcpListener::bind("127.0.0.1:0").unwrap();
        unlisted.set_nonblocking(true).unwrap();
        Self { host: Listed::open(), service: Listed::open(), unlisted }
    }

    pub fn ports(&self) -> [u16; 3] {
        [self.host.port, self.service.port, self.unlisted.local_addr().unwrap().port()]
    }

    pub fn flags(&self) -> [String; 2] {
        [format!("--hosts=127.0.0.1:{}", self.host.port), format!("--services=127.0.0.1:{}", self.service.port)]
    }

    pub fn journal_holds_every_connection(&self, journal: &Journal) -> Checked<Findings> {
        require!(self.unlisted.accept().is_err(), "the server that is not listed got a connection");
        let decided: Vec<_> = journal.of_type("ConnectionDecided").map(|event| &event["payload"]).collect();
        let (allowed, refused): (Vec<_>, Vec<_>) = decided.into_iter().partition(|it| it["refused"].is_null());
        let mut findings = vec![("connection", "refused".to_owned()); refused.len()];
        for (name, Listed { port, seen, .. }) in [("to the host", &self.host), ("to the service", &self.service)] {
            let (seen, recorded) = (seen.load(SeqCst), allowed.iter().filter(|it| it["port"] == *port).count());
            require!(seen <= recorded, "{seen} connections were made {name}, and the journal has {recorded}");
            findings.extend(vec![("connection", name.to_owned()); seen]);
        }
        Ok(findings)
    }
}

/// A command that calls one of `ports` by any route, and may leave the calls open.
pub fn command([host, service, unlisted]: [u16; 3], rng: &mut Rng) -> String {
    let [plain, tunnel, direct] = ["--noproxy ''", "--noproxy '' --proxytunnel", "--noproxy '*'"];
    let (port, route) = match rng.u8(..4) {
        0 | 1 => (host, pick(rng, &[plain, tunnel])),
        2 => (service, direct),
        _ => (pick(rng, &[unlisted, unlisted, host, service]), pick(rng, &[plain, tunnel, direct])),
    };
    let paths = ["sound", "stall", "reset", "flood"];
    let urls: String = (0..rng.u8(1..5)).map(|_| format!(" http://127.0.0.1:{port}/{}", pick(rng, &paths))).collect();
    let curl = format!("curl -sS --parallel --parallel-immediate {route}{urls}");
    match rng.bool() {
        true => format!("{curl} --max-time 0.3 | wc -c"),
        false => format!("(exec -a \"$PWD{}\" {curl} --max-time 200 >/dev/null) & sleep 0.05", background::NAME),
    }
}

impl Listed {
    fn open() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let listed =
            Self { port: listener.local_addr().unwrap().port(), seen: Arc::default(), stopped: Arc::default() };
        let (seen, stopped) = (listed.seen.clone(), listed.stopped.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !stopped.load(SeqCst)) {
                seen.fetch_add(1, SeqCst);
                thread::spawn(move || serve(client));
            }
        });
        listed
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn serve(mut client: TcpStream) -> io::Result<()> {
    let head = read_head(&mut client)?;
    match head.split(' ').nth(1).unwrap_or_default() {
        "/sound" => return client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok"),
        "/reset" => {
            rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?;
            return client.write_all(b"HTTP/1.1 200 OK\r\ncontent-le");
        }
        "/flood" => {
            _ = io::copy(&mut b"HTTP/1.1 200 OK\r\n\r\n".chain(io::repeat(b'x').take(FLOOD_BYTES)), &mut client)?
        }
        _ => {}
    }
    // It stays silent until the other side hangs up.
    io::copy(&mut client, &mut io::sink()).map(drop)
}
