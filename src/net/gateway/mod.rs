//! The only way from confined programs to the network: a proxy for `hosts`, and plain TCP to `services`.
//!
//! The sandbox hands over each connection. `admission` judges it, `log` has it recorded, and only then is it dialled.

mod admission;
mod company_proxy;
mod log;
pub(crate) mod proxy;
pub(crate) mod tunnel;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use reqwest::Url;
use tokio::net::TcpStream;

use self::admission::Admitted;
use self::log::Meter;
pub use self::log::{ConnectionLog, LogEntry};
use self::tunnel::{Metered, Stream};
use super::CONNECT_TIMEOUT;
use crate::config::{AddressScope, Destination, HostName, NetworkGrants, is_local_address};
use crate::evidence::event::{Connection, ConnectionRefusal, Via};
use crate::host::Variables;

/// How many refusals one result tells the model of.
const MOST_NOTES: usize = 5;
/// How long one address of several may take to answer, so that a dead IPv6 route does not use up the whole timeout.
const ADDRESS_PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    grants: NetworkGrants,
    /// The MCP server that this serves, if it does not serve commands.
    server: Option<String>,
    log: ConnectionLog,
    /// These name the company's proxy.
    variables: Variables,
    refusals: Mutex<Vec<String>>,
}

/// A destination as a program asked for it.
struct Wish {
    destination: Destination,
    /// The name as it was spelt, in which a secret can still be recognised.
    spelling: String,
    via: Via,
    /// `http` or `https`, which chooses among the company's proxies.
    scheme: &'static str,
}

enum NoWay {
    Refused(String),
    Failed(String),
}

struct Opened {
    stream: Metered,
    /// The company's proxy, if the stream leads there and expects requests for it.
    forwarder: Option<Url>,
}

impl Gateway {
    pub fn new(grants: NetworkGrants, server: Option<String>, log: ConnectionLog, variables: Variables) -> Self {
        Self(Arc::new(Shared { grants, server, log, variables, refusals: Mutex::default() }))
    }

    /// One for an MCP server, with the same log and the same company proxy.
    pub fn for_server(&self, name: String, grants: NetworkGrants) -> Self {
        Self::new(grants, Some(name), self.0.log.clone(), self.0.variables.clone())
    }

    pub fn grants(&self) -> &NetworkGrants {
        &self.0.grants
    }

    /// Serves a connection that a program made to the proxy's address.
    pub fn serve_proxy(&self, client: TcpStream) {
        let address = Destination { host: HostName::Domain("proxy".to_owned()), port: 0 };
        self.spawn(&Wish::direct(address), proxy::serve(self.clone(), client));
    }

    /// Joins a program's connection to `destination`.
    pub fn serve_direct(&self, mut client: TcpStream, destination: Destination) {
        let (gateway, wish) = (self.clone(), Wish::direct(destination.clone()));
        self.spawn(&Wish::direct(destination), async move {
            let is_orderly = match gateway.open(&wish).await {
                Ok(opened) => tunnel::join(&mut client, opened.stream, None).await.is_ok(),
                Err(_) => false,
            };
            // Only a reset tells the client that what it has got is not all.
            if !is_orderly {
                let _ = rustix::net::sockopt::set_socket_linger(&client, Some(std::time::Duration::ZERO));
            }
        });
    }

    /// Past the limit on connections at once, `work` is dropped, which closes its connection.
    fn spawn(&self, wish: &Wish, work: impl Future<Output = ()> + Send + 'static) {
        let Some(place) = self.0.log.take_place() else { return drop(self.refuse(wish, ConnectionRefusal::TooMany)) };
        tokio::spawn(async move {
            work.await;
            drop(place);
        });
    }

    /// Records a connection that the sandbox has refused already.
    pub fn note_refused(&self, address: SocketAddr) {
        self.refuse(&Wish::direct(address.into()), ConnectionRefusal::NotListed);
    }

    /// What was refused or unreachable since the last call, each with its remedy.
    pub fn take_refusals(&self) -> Vec<String> {
        std::mem::take(&mut self.refusals())
    }

    fn refusals(&self) -> MutexGuard<'_, Vec<String>> {
        self.0.refusals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tell(&self, advice: &str) {
        let mut refusals = self.refusals();
        if refusals.len() < MOST_NOTES && !refusals.iter().any(|told| told == advice) {
            refusals.push(advice.to_owned());
        }
    }

    fn facts(&self, wish: &Wish, refused: Option<ConnectionRefusal>) -> Connection {
        let Wish { destination: Destination { host, port }, via, .. } = wish;
        Connection { host: Some(host.to_string()), port: *port, via: *via, refused, server: self.0.server.clone() }
    }

    fn refuse(&self, wish: &Wish, why: ConnectionRefusal) -> NoWay {
        let advice = admission::advice(&wish.as_spelt(), wish.via, why, self.0.server.as_deref());
        self.0.log.refused(self.facts(wish, Some(why)), &wish.spelling, &advice);
        self.tell(&advice);
        NoWay::Refused(advice)
    }

    async fn open(&self, wish: &Wish) -> Result<Opened, NoWay> {
        let (Shared { grants, log, .. }, destination) = (&*self.0, &wish.destination);
        // The name is matched before it is resolved, since a lookup carries data out too.
        let admitted =
            admission::admit(grants, destination, log.is_sensitive()).map_err(|why| self.refuse(wish, why))?;
        let failed = |error: io::Error| {
            let message = format!("{} is allowed, but cannot be reached ({error})", wish.as_spelt());
            self.tell(&message);
            NoWay::Failed(message)
        };
        if let Some(proxy) = self.company_proxy(wish, &admitted).map_err(failed)? {
            // That proxy resolves names itself, so only a literal address can be judged here.
            if let HostName::Address(address) = destination.host {
                admitted.choose([SocketAddr::new(address, destination.port)]).map_err(|why| self.refuse(wish, why))?;
            }
            let meter = self.record_allowed(wish).await?;
            let is_tunnel = wish.scheme == "https";
            let stream = within_time(company_proxy::connect(&proxy, is_tunnel.then_some(destination))).await;
            let stream = Metered::new(stream.map_err(failed)?, meter, Some(log.sensitivity()));
            return Ok(Opened { stream, forwarder: (!is_tunnel).then_some(proxy) });
        }
        let chosen = match within_time(resolve(destination)).await {
            Ok(found) => Ok(admitted.choose(found).map_err(|why| self.refuse(wish, why))?),
            Err(error) => Err(error),
        };
        let meter = self.record_allowed(wish).await?;
        let stream = within_time(async { dial(&chosen?).await }).await.map_err(failed)?;
        let is_inside = stream.peer_addr().is_ok_and(|peer| AddressScope::of(peer.ip()) != AddressScope::Public);
        let ends_when = (!(admitted.is_service && is_inside)).then(|| log.sensitivity());
        Ok(Opened { stream: Metered::new(Box::new(stream) as Box<dyn Stream>, meter, ends_when), forwarder: None })
    }

    async fn record_allowed(&self, wish: &Wish) -> Result<Meter, NoWay> {
        let meter = self.0.log.allowed(self.facts(wish, None), &wish.spelling).await;
        meter.map_err(|why| self.refuse(wish, why))
    }

    /// As for counterfoil's own requests, an address on the private network is reached without it.
    fn company_proxy(&self, wish: &Wish, admitted: &Admitted) -> io::Result<Option<Url>> {
        let url = Url::parse(&format!("{}://{}", wish.scheme, wish.destination)).map_err(io::Error::other)?;
        if admitted.is_service || is_local_address(&url) {
            return Ok(None);
        }
        super::environment_proxy(&url, &self.0.variables).map_err(|failure| io::Error::other(failure.message))
    }
}

impl Wish {
    /// For messages, since the redactor would miss a secret whose case has been changed.
    fn as_spelt(&self) -> Destination {
        Destination { host: HostName::Domain(self.spelling.clone()), port: self.destination.port }
    }

    fn direct(destination: Destination) -> Self {
        Self { spelling: destination.host.to_string(), destination, via: Via::Direct, scheme: "https" }
    }
}

async fn within_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(CONNECT_TIMEOUT, work).await?
}

async fn resolve(Destination { host, port }: &Destination) -> io::Result<Vec<SocketAddr>> {
    match host {
        HostName::Address(address) => Ok(vec![SocketAddr::new(*address, *port)]),
        HostName::Domain(name) => Ok(tokio::net::lookup_host((name.as_str(), *port)).await?.collect()),
    }
}

async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, others) = addresses.split_last().ok_or(io::ErrorKind::HostUnreachable)?;
    let first_to_answer = async {
        for address in others {
            if let Ok(Ok(stream)) = tokio::time::timeout(ADDRESS_PATIENCE, TcpStream::connect(address)).await {
                return Ok(stream);
            }
        }
        TcpStream::connect(last).await
    };
    let stream = first_to_answer.await?;
    stream.set_nodelay(true).map(|()| stream)
}
