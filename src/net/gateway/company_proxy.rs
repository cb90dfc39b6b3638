//! Reaches a destination through the proxy that the job's environment names. Its login stays in counterfoil.

use std::io;
use std::sync::Arc;

use base64::Engine;
use bytes::Bytes;
use http_body_util::Empty;
use hyper::Request;
use hyper::header::{HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use rustls_platform_verifier::ConfigVerifierExt;

use super::tunnel::Stream;
use crate::config::{Destination, HostName};

/// A stream to the proxy or, with `tunnel_to`, through it.
pub async fn connect(proxy: &Url, tunnel_to: Option<&Destination>) -> io::Result<Box<dyn Stream>> {
    let connected = async {
        let stream = reach(proxy).await?;
        let Some(destination) = tunnel_to else { return Ok(stream) };
        ask_for_tunnel(stream, proxy, destination).await.map_err(io::Error::other)
    };
    // The origin leaves out the user and the password.
    let origin = proxy.origin().ascii_serialization();
    connected.await.map_err(|error| io::Error::other(format!("the proxy {origin}: {error}")))
}

pub fn add_login(proxy: &Url, headers: &mut HeaderMap) {
    if !proxy.username().is_empty() || proxy.password().is_some() {
        let login = format!("{}:{}", proxy.username(), proxy.password().unwrap_or_default());
        let encoded = base64::engine::general_purpose::STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
        headers.extend(HeaderValue::try_from(format!("Basic {encoded}")).map(|value| (PROXY_AUTHORIZATION, value)));
    }
}

async fn reach(proxy: &Url) -> io::Result<Box<dyn Stream>> {
    let place = proxy.host_str().and_then(HostName::parse).zip(proxy.port_or_known_default());
    let (host, port) = place.ok_or(io::ErrorKind::InvalidInput)?;
    let name = host.to_string().trim_matches(['[', ']']).to_owned();
    let stream = super::dial(&super::resolve(&Destination { host, port }).await?).await?;
    if proxy.scheme() == "http" {
        return Ok(Box::new(stream));
    }
    let settings = rustls::ClientConfig::with_platform_verifier().map_err(io::Error::other)?;
    let name = name.try_into().map_err(io::Error::other)?;
    Ok(Box::new(tokio_rustls::TlsConnector::from(Arc::new(settings)).connect(name, stream).await?))
}

async fn ask_for_tunnel(
    stream: Box<dyn Stream>,
    proxy: &Url,
    destination: &Destination,
) -> Result<Box<dyn Stream>, Box<dyn std::error::Error + Send + Sync>> {
    let authority = destination.to_string();
    let mut request = Request::connect(&authority).header(HOST, &authority).body(Empty::<Bytes>::new())?;
    add_login(proxy, request.headers_mut());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
}
