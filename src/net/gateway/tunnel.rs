//! Carries bytes between a program and its destination, without opening TLS.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf, ReadHalf};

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
}

impl Metered {
    pub fn new(stream: Box<dyn Stream>, meter: Meter, ends_when: Option<Arc<AtomicBool>>) -> Self {
        Self { stream, meter, ends_when }
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.meter.add_received(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.ends_when.as_ref().is_some_and(|flag| flag.load(Relaxed)) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Pin::new(&mut self.stream).poll_write(context, bytes).map_ok(|length| {
            self.meter.add_sent(length);
            length
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// `check_start` reads and judges the client's first bytes. The destination may speak meanwhile.
pub async fn join<Client: Stream>(
    client: Client,
    destination: Metered,
    check_start: impl AsyncFnOnce(&mut ReadHalf<Client>) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let ((mut from_client, to_client), (from_destination, mut to_destination)) =
        (tokio::io::split(client), tokio::io::split(destination));
    let upwards = async {
        to_destination.write_all(&check_start(&mut from_client).await?).await?;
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
