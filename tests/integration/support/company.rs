//! A company's network on loopback: a proxy, and TLS from a private CA.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    port
}

pub fn read_head(stream: &mut impl Read) -> io::Result<String> {
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    Ok(head)
}

/// Whatever name it is asked for, it connects to one loopback port.
pub struct Proxy {
    pub port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub fn to(upstream: u16) -> Self {
        Self::answering("200 OK", upstream)
    }

    /// Answers CONNECT with `status`.
    pub fn answering(status: &'static str, upstream: u16) -> Self {
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let seen = heads.clone();
        let port = listen(move |mut client| {
            let head = read_head(&mut client)?;
            seen.lock().unwrap().push(head.clone());
            let mut server = TcpStream::connect(("127.0.0.1", upstream))?;
            if head.starts_with("CONNECT ") {
                client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes())?;
            } else {
                server.write_all(head.as_bytes())?;
            }
            let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
            io::copy(&mut server, &mut client)?;
            client.shutdown(Shutdown::Both)
        });
        Self { port, heads }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The request line and headers of each connection.
    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

/// Serves a loopback port over TLS, as `name`, with a certificate from a fresh CA.
pub struct TlsFront {
    pub port: u16,
    pub ca_pem: String,
}

impl TlsFront {
    pub fn new(name: &str, upstream: u16) -> Self {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "Test CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key);
        let config = Arc::new(config.unwrap());
        let port = listen(move |stream| {
            let mut client = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            let head = read_head(&mut client)?;
            let length =
                head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let mut server = TcpStream::connect(("127.0.0.1", upstream))?;
            io::copy(&mut head.as_bytes().chain((&mut client).take(length.unwrap_or(0))), &mut server)?;
            io::copy(&mut server, &mut client)?;
            client.conn.send_close_notify();
            client.flush()
        });
        Self { port, ca_pem: ca.pem() }
    }
}
