//! Carries bytes between a program and its destination, without opening TLS.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::log::Meter;

/// Only the part of a buffer that is used takes memory.
const BUFFER_BYTES: usize = 256 << 10;
const TLS_HANDSHAKE: u8 = 22;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The stream to a destination. Every byte passes here.
pub struct Metered {
    stream: Box<dyn Stream>,
    meter: Meter,
    /// Nothing more is sent once this is set, as it is when the session turns sensitive.
    ends_when: Option<Arc<AtomicBool>>,
    /// The destination takes no more. What it has said must still be read, as when it turns an upload down.
    is_reset: bool,
}

impl Metered {
    pub fn new(stream: Box<dyn Stream>, meter: Meter, ends_when: Option<Arc<AtomicBool>>) -> Self {
        Self { stream, meter, ends_when, is_reset: false }
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let length = buffer.filled().len() - before;
        self.meter.add_received(length);
        Poll::Ready(if length == 0 && self.is_reset { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) })
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.ends_when.as_ref().is_some_and(|flag| flag.load(Relaxed)) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Poll::Ready(match ready!(Pin::new(&mut self.stream).poll_write(context, bytes)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                self.is_reset = true;
                Ok(bytes.len())
            }
            written => written.inspect(|length| self.meter.add_sent(*length)),
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        // It fails if the destination has gone, which reading will show.
        Pin::new(&mut self.stream).poll_shutdown(context).map(|_| Ok(()))
    }
}

/// Says whether TLS may ask for a server's name.
pub type NameCheck<'a> = &'a (dyn Fn(String) -> bool + Sync);

/// With `allows_name`, the client's first bytes are judged before they go on. The destination may speak meanwhile.
pub async fn join(client: impl Stream, destination: Metered, allows_name: Option<NameCheck<'_>>) -> io::Result<()> {
    let ((mut from_client, to_client), (from_destination, mut to_destination)) =
        (tokio::io::split(client), tokio::io::split(destination));
    let upwards = async {
        if let Some(allows_name) = allows_name {
            let (start, name) = read_hello(&mut from_client).await?;
            if !name.is_none_or(allows_name) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            to_destination.write_all(&start).await?;
        }
        carry(from_client, to_destination).await
    };
    tokio::try_join!(upwards, carry(from_destination, to_client)).map(drop)
}

async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    loop {
        to.flush().await?;
        if from.read_buf(&mut buffer).await? == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer).await?;
        buffer.clear();
    }
}

/// The client's first bytes and, if they begin TLS, the server's name in them.
pub async fn read_hello(client: &mut (impl AsyncRead + Unpin)) -> io::Result<(Vec<u8>, Option<String>)> {
    let (mut start, mut acceptor) = (Vec::with_capacity(4096), Acceptor::default());
    client.read_buf(&mut start).await?;
    if start.first() != Some(&TLS_HANDSHAKE) {
        return Ok((start, None));
    }
    let mut parsed = 0;
    loop {
        // The acceptor limits how much it takes.
        parsed += acceptor.read_tls(&mut &start[parsed..])?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok((start, accepted.client_hello().server_name().map(str::to_owned)));
        }
        if parsed == start.len() && client.read_buf(&mut start).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
