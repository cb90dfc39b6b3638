//! The HTTP proxy that programs see: `CONNECT`, and plain requests, of which each is judged by itself.

use std::convert::Infallible;
use std::io;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::tunnel::{self, Metered, Stream};
use super::{Gateway, NoWay, Opened, Wish, company_proxy};
use crate::config::{Destination, HostName};
use crate::evidence::event::{ConnectionRefusal, Via};

/// These concern one connection, and are not passed on.
const HOP_HEADERS: [&str; 7] =
    ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate", "te", "upgrade"];
const NOT_FOR_A_PROXY: &str = "this proxy takes `CONNECT host:port`, and requests for an http:// address";

/// How long the rest of an upload is read and dropped after its answer.
const LINGER: std::time::Duration = std::time::Duration::from_secs(2);

type Answer = Response<Either<Incoming, Full<Bytes>>>;

/// A tunnel that has been granted, and begins once the client has the answer.
struct Granted {
    wish: Wish,
    stream: Metered,
}

pub async fn serve(gateway: Gateway, client: TcpStream) {
    let granted = Mutex::new(None);
    let service = hyper::service::service_fn(|request| {
        Box::pin(async {
            let (answer, tunnel) = answer(&gateway, request).await;
            *granted.lock().unwrap_or_else(PoisonError::into_inner) = tunnel;
            Ok::<_, Infallible>(answer)
        })
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false).half_close(true);
    // An error here is the client's own, and ends only its connection.
    let Ok(served) = server.serve_connection(TokioIo::new(client), service).without_shutdown().await else { return };
    let (mut from_client, mut to_client) = served.io.into_inner().into_split();
    let granted = granted.lock().unwrap_or_else(PoisonError::into_inner).take();
    if let Some(granted) = granted {
        let client = tokio::io::join(io::Cursor::new(served.read_buf).chain(from_client), to_client);
        let _ = run_tunnel(&gateway, client, granted).await;
    } else if to_client.shutdown().await.is_ok() {
        // Closing with bytes unread would reset the connection, and the client could miss the answer.
        let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut from_client, &mut tokio::io::sink())).await;
    }
}

async fn answer(gateway: &Gateway, request: Request<Incoming>) -> (Answer, Option<Granted>) {
    let Some(wish) = wish_of(&request) else { return (own_answer(StatusCode::BAD_REQUEST, NOT_FOR_A_PROXY), None) };
    match gateway.open(&wish).await {
        Err(NoWay::Refused(advice)) => (own_answer(StatusCode::FORBIDDEN, &advice), None),
        Err(NoWay::Failed(cause)) => (own_answer(StatusCode::BAD_GATEWAY, &cause), None),
        Ok(Opened { stream, .. }) if request.method() == Method::CONNECT => {
            (Response::new(Either::Right(Full::default())), Some(Granted { wish, stream }))
        }
        Ok(opened) => {
            let failed = |error| own_answer(StatusCode::BAD_GATEWAY, &format!("{}: {error}", wish.as_spelt()));
            (forward(request, &wish.destination, opened).await.unwrap_or_else(failed), None)
        }
    }
}

fn wish_of(request: &Request<Incoming>) -> Option<Wish> {
    Some(Wish {
        destination: destination_of(request.method(), request.uri())?,
        spelling: request.uri().host()?.to_owned(),
        via: Via::Proxy,
        scheme: if request.method() == Method::CONNECT { "https" } else { "http" },
    })
}

/// `None` for a request that is not for a proxy.
pub fn destination_of(method: &Method, uri: &Uri) -> Option<Destination> {
    let usual_port = match (method, uri.scheme_str()) {
        (&Method::CONNECT, None) => None,
        (method, Some("http")) if method != Method::CONNECT => Some(80),
        _ => return None,
    };
    // `Uri::port` takes a malformed port for none, and passes over text between an address and its port.
    let host = uri.host()?;
    let port = match uri.authority()?.as_str().rsplit('@').next()?.strip_prefix(host)? {
        "" | ":" => usual_port?,
        rest => rest.strip_prefix(':').filter(|port| !port.starts_with('+'))?.parse().ok()?,
    };
    Some(Destination { host: HostName::parse(host)?, port })
}

fn own_answer(status: StatusCode, text: &str) -> Answer {
    let mut answer = Response::new(Either::Right(format!("counterfoil: {text}\n").into()));
    *answer.status_mut() = status;
    answer
}

async fn forward(
    request: Request<Incoming>,
    destination: &Destination,
    Opened { stream, forwarder }: Opened,
) -> Result<Answer, Box<dyn std::error::Error + Send + Sync>> {
    let (mut head, body) = request.into_parts();
    readdress(&mut head, destination, forwarder.is_some())?;
    forwarder.iter().for_each(|proxy| company_proxy::add_login(proxy, &mut head.headers));

    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = client.preserve_header_case(true).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let mut answer = sender.send_request(Request::from_parts(head, body)).await?;
    drop_hop_headers(answer.headers_mut());
    Ok(answer.map(Either::Left))
}

/// Makes the request name what was checked, whatever `Host` the client wrote.
pub fn readdress(head: &mut Parts, destination: &Destination, is_for_a_proxy: bool) -> hyper::http::Result<()> {
    let authority = if destination.port == 80 { destination.host.to_string() } else { destination.to_string() };
    let path = format!("{}{}", head.uri.path(), head.uri.query().map(|it| format!("?{it}")).unwrap_or_default());
    drop_hop_headers(&mut head.headers);
    head.headers.insert(HOST, HeaderValue::try_from(&authority)?);
    head.version = Version::HTTP_11;
    head.uri = Uri::try_from(if is_for_a_proxy { format!("http://{authority}{path}") } else { path })?;
    Ok(())
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    let named = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<_> = named.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_HEADERS) {
        headers.remove(name);
    }
}

/// Many names share one address at a content network, so TLS must ask for the name that was allowed.
async fn run_tunnel(gateway: &Gateway, client: impl Stream, Granted { wish, stream }: Granted) -> io::Result<()> {
    let Destination { host: allowed, port } = wish.destination;
    let allows_name = |spelling: String| {
        let Some(host) = HostName::parse(&spelling) else { return false };
        let is_allowed = host == allowed;
        if !is_allowed {
            let other = Wish { destination: Destination { host, port }, spelling, via: Via::Proxy, scheme: "https" };
            gateway.refuse(&other, ConnectionRefusal::OtherTlsName);
        }
        is_allowed
    };
    let is_named = matches!(allowed, HostName::Domain(_));
    tunnel::join(client, stream, is_named.then_some(&allows_name)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_port_is_not_taken_for_another() {
        let port = |authority: &str| {
            let uri = format!("http://{authority}/").parse().unwrap();
            destination_of(&Method::GET, &uri).map(|destination| destination.port)
        };
        for authority in ["a.test:w", "a.test:65616", "a.test:80x", "a.test:+81", "[::1]x", "[::1]x:81"] {
            assert_eq!(port(authority), None, "{authority}");
        }
        assert_eq!(["a.test", "a.test:", "me:1@a.test", "[::1]:081"].map(port), [80, 80, 80, 81].map(Some));
    }
}
