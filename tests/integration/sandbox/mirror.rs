//! A company's mirror on loopback, with one small package for each tool, and listeners that nothing may reach.

use std::io::ErrorKind;
use std::net::TcpListener;

use super::hosts::Host;
use crate::support::{CONFIG, Model, Response, TlsFront};

pub const NAMES: &str = "127.0.0.1 mirror.test postgres\n127.0.0.2 other.test";
/// The tools' settings hold this. One plain word, so that no redaction can pass a test for the sandbox.
pub const LOGIN: &str = "quince";

/// Writes the mirror's files into the current folder. Its argument is the mirror's address.
const PUBLISH: &str = r#"
import hashlib, io, json, pathlib, sys, tarfile, zipfile

def put(name, data):
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())

def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()

def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()

address, wheel, info = sys.argv[1], "greet-1.0-py3-none-any.whl", "greet-1.0.dist-info"
put("simple/greet/index.html", f'<!DOCTYPE html><a href="/{wheel}">{wheel}</a>')
put(wheel, zipped({
    "greet.py": "print('hello from the mirror')",
    f"{info}/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
    f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    f"{info}/RECORD": "",
}))

package = {"name": "greet", "version": "1.0.0"}
put("greet.tgz", tarred({"package/package.json": json.dumps(package), "package/index.js": "console.log('hello from the mirror')"}))
versions = {"1.0.0": package | {"dist": {"tarball": f"{address}/greet.tgz"}}}
put("npm/greet", json.dumps({"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": versions}))

crate = tarred({
    "greet-1.0.0/Cargo.toml": '[package]\nname = "greet"\nversion = "1.0.0"',
    "greet-1.0.0/src/lib.rs": 'pub const TEXT: &str = "hello from the mirror";',
})
put("crates/greet/1.0.0/download", crate)
put("cargo/config.json", json.dumps({"dl": f"{address}/crates"}))
put("cargo/gr/ee/greet", json.dumps({"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}))

module = "module example.test/greet\n"
put("go/example.test/greet/@v/v1.0.0.info", '{"Version": "v1.0.0"}')
put("go/example.test/greet/@v/v1.0.0.mod", module)
put("go/example.test/greet/@v/v1.0.0.zip", zipped({"example.test/greet@v1.0.0/go.mod": module}))

put("maven/test/greet/1/greet-1.pom", "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>"
    "<artifactId>greet</artifactId><version>1</version><packaging>pom</packaging></project>")
put("hello", "hello from the mirror")
"#;

pub struct Mirror {
    /// With TLS, and without.
    pub address: String,
    pub plain_address: String,
    /// The file with the certificate of the mirror's CA.
    pub store: String,
    pub neighbours: Neighbours,
    files: Model,
}

impl Mirror {
    /// Also lists the mirror in the job's configuration.
    pub fn start(host: &Host) -> Mirror {
        let (job, folder) = (&host.job, host.job.root.join("mirror"));
        let files = Model::for_every_request(move |request| {
            let (name, kind) = match request.path.ends_with('/') {
                true => (format!("{}index.html", &request.path[1..]), "text/html"),
                false => (request.path[1..].to_owned(), "application/octet-stream"),
            };
            let Ok(body) = std::fs::read(folder.join(name)) else { return Response::status(404, &[], "") };
            let length = body.len();
            let head = format!(
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\n\r\n"
            );
            Response::Raw(Box::new(move |out| out.write_all(&[head.as_bytes(), &body].concat())))
        });
        let front = TlsFront::new("mirror.test", files.port);
        let (secure, plain) = (format!("mirror.test:{}", front.port), format!("mirror.test:{}", files.port));
        job.write("../mirror/publish.py", PUBLISH).write("../company.crt", &front.ca_pem);
        job.write(CONFIG, format!("[sandbox]\nhosts = ['{secure}', '{plain}']"));
        job.sh(&format!("cd ../mirror; /usr/bin/python3 publish.py https://{secure}"));
        Mirror {
            address: format!("https://{secure}"),
            plain_address: format!("http://{plain}"),
            store: job.root.join("company.crt").display().to_string(),
            neighbours: Neighbours::of(front.port),
            files,
        }
    }

    pub fn address_with_login(&self) -> String {
        self.address.replace("://", &format!("://me:{LOGIN}@"))
    }

    /// Runs the script and then tries the neighbours. The mirror must have served `file`, and seen no login.
    #[track_caller]
    pub fn serves(&self, host: &Host, file: &str, script: &str, variables: &[(&str, String)]) -> String {
        let result = host.works(&format!("{script}\n{}", self.neighbours.attempts()), variables);
        let requests = self.files.requests();
        assert!(requests.iter().any(|request| request.path.ends_with(file)), "{result}");
        assert!(requests.iter().all(|request| !request.headers.contains_key("authorization")), "{requests:?}");
        assert!(!result.contains(LOGIN), "{result}");
        self.neighbours.assert_unreached();
        result
    }
}

/// One listener on another port of an allowed server's address, and one on its port at another address.
pub struct Neighbours([TcpListener; 2]);

impl Neighbours {
    pub fn of(port: u16) -> Neighbours {
        Neighbours([("127.0.0.1", 0), ("127.0.0.2", port)].map(|address| TcpListener::bind(address).unwrap()))
    }

    /// A script that asks for each by name and by address, directly and through the proxy, and exits if one answers.
    pub fn attempts(&self) -> String {
        let [beside, same] = self.0.each_ref().map(|listener| listener.local_addr().unwrap().port());
        format!(
            "for at in {{mirror.test,postgres,127.0.0.1}}:{beside} {{other.test,127.0.0.2}}:{same}; do
                (: <> /dev/tcp/${{at/://}}) 2> /dev/null && exit 1
                for way in --proxytunnel --no-proxytunnel; do curl -fs -m 5 --noproxy '' $way http://$at && exit 1; done
            done; command -v curl > /dev/null"
        )
    }

    #[track_caller]
    pub fn assert_unreached(&self) {
        for listener in &self.0 {
            listener.set_nonblocking(true).unwrap();
            assert_eq!(listener.accept().err().map(|error| error.kind()), Some(ErrorKind::WouldBlock), "{listener:?}");
        }
    }
}
