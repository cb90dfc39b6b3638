//! Real tools install from a mirror that the job's settings name, and a real suite uses a real database.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::hosts::{Host, Kind};
use super::mirror::{LOGIN, Mirror, NAMES, Neighbours};
use crate::support::{CONFIG, Run, in_own_network, wait_until};

const HELLO: &str = "hello from the mirror";

/// Gives `None` in the outer run of the test, once the inner one has passed.
fn mirror(host: &Host) -> Option<Mirror> {
    in_own_network(&host.test, NAMES).then(|| Mirror::start(host))
}

fn pip_installs(host: &Host) {
    let Some(mirror) = mirror(host) else { return };
    host.job
        .write("../home/.config/pip/pip.conf", format!("[global]\nindex-url = {}/simple", mirror.address_with_login()));
    let script = "/usr/bin/python3 -m pip install -q --disable-pip-version-check --target lib greet; /usr/bin/python3 lib/greet.py";
    assert!(mirror.serves(host, ".whl", script, &[("PIP_CERT", mirror.store.clone())]).contains(HELLO));
}

fn uv_installs(host: &Host) {
    let Some(mirror) = mirror(host) else { return };
    let index = format!("[[index]]\nurl = '{}/simple'\ndefault = true", mirror.address_with_login());
    host.job.write("../home/.config/uv/uv.toml", index);
    host.job.write("pyproject.toml", "[project]\nname = 'small'\nversion = '1'\nrequires-python = '>=3.8'");
    let script = "uv add -q --python /usr/bin/python3 greet; .venv/bin/python -m greet";
    assert!(mirror.serves(host, ".whl", script, &[("SSL_CERT_FILE", mirror.store.clone())]).contains(HELLO));
}

fn npm_installs(host: &Host) {
    let Some(mirror) = mirror(host) else { return };
    let Mirror { address, store, .. } = &mirror;
    let token = format!("{}/:_authToken={LOGIN}", address.trim_start_matches("https:"));
    host.job
        .write("../home/.npmrc", format!("registry={address}/npm/\n{token}\ncafile={store}"))
        .write("package.json", "{}");
    let script = "npm install --no-audit --no-update-notifier greet; node node_modules/greet";
    assert!(mirror.serves(host, "greet.tgz", script, &[]).contains(HELLO));
}

fn cargo_installs(host: &Host) {
    let Some(mirror) = mirror(host) else { return };
    let source = format!("[source.own]\nregistry = 'sparse+{}/cargo/'", mirror.address);
    host.job.write("../home/.cargo/config.toml", format!("[source.crates-io]\nreplace-with = 'own'\n{source}"));
    host.job.write("Cargo.toml", "[package]\nname = 'small'\nedition = '2021'\n[dependencies]\ngreet = '1'");
    host.job.write("src/main.rs", "fn main() { println!(\"{}\", greet::TEXT) }");
    let toolchain = ["RUSTUP_HOME", "RUSTUP_TOOLCHAIN"].map(|name| Some((name, std::env::var(name).ok()?)));
    let variables: Vec<_> =
        toolchain.into_iter().flatten().chain([("CARGO_HTTP_CAINFO", mirror.store.clone())]).collect();
    assert!(mirror.serves(host, "/download", "cargo run -q", &variables).contains(HELLO));
    assert!(!host.job.path("../home/.cargo/registry").exists());
}

fn go_downloads(host: &Host) {
    let Some(mirror) = mirror(host) else { return };
    host.job.write("go.mod", "module small\ngo 1.19\nrequire example.test/greet v1.0.0\n");
    host.job.write("../home/go/pkg/mod/cache/download/earlier.test/@v/list", "");
    let proxy = format!("{}/go", mirror.address_with_login());
    let variables =
        [("GOPROXY", proxy), ("GONOSUMDB", "example.test".to_owned()), ("SSL_CERT_FILE", mirror.store.clone())];
    mirror.serves(host, "v1.0.0.zip", "go mod download example.test/greet", &variables);
    assert!(!host.job.path("../home/go/pkg/mod/example.test").exists());
}

/// The variables are the same on every host, and these tools are slow to start, so one host stands for all.
fn one_host(kind: Kind, test: &str) -> Host {
    Host::new(kind, format!("sandbox::installs::{test}"))
}

#[test]
#[ignore = "needs Node 22.21"]
fn nodes_fetch_uses_the_proxy() {
    let host = one_host(Kind::Docker, "nodes_fetch_uses_the_proxy");
    let Some(mirror) = mirror(&host) else { return };
    let script = format!("node -e 'fetch(\"{}/hello\").then(it => it.text()).then(console.log)'", mirror.address);
    assert!(mirror.serves(&host, "/hello", &script, &[("NODE_EXTRA_CA_CERTS", mirror.store.clone())]).contains(HELLO));
}

#[test]
#[ignore = "needs Maven"]
fn java_and_maven_use_the_proxy() {
    let host = one_host(Kind::Namespaces, "java_and_maven_use_the_proxy");
    let Some(mirror) = mirror(&host) else { return };
    let Mirror { address, plain_address, store, .. } = &mirror;
    let settings = format!(
        "<settings><servers><server><id>own</id><username>me</username><password>{LOGIN}</password></server></servers>
        <mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>{address}/maven</url></mirror></mirrors></settings>"
    );
    let project = "<project><modelVersion>4.0.0</modelVersion><artifactId>small</artifactId>
        <parent><groupId>test</groupId><artifactId>greet</artifactId><version>1</version></parent></project>";
    let program = "class Get { public static void main(String[] a) throws Exception {
        java.net.URI.create(a[0]).toURL().openStream().transferTo(System.out); } }";
    host.job.write("../home/.m2/settings.xml", settings).write("pom.xml", project).write("Get.java", program);
    host.job.sh(&format!("keytool -importcert -noprompt -file {store} -keystore trusted -storepass public"));
    let script = format!(
        "java Get.java {plain_address}/hello
        MAVEN_OPTS='-Djavax.net.ssl.trustStore=trusted -Djavax.net.ssl.trustStorePassword=public' mvn -q -B validate"
    );
    assert!(mirror.serves(&host, "greet-1.pom", &script, &[]).contains(HELLO));
}

/// Listens on 127.0.0.1:5432, which is free in the test's own network.
struct Postgres {
    server: Child,
    _data: tempfile::TempDir,
}

impl Postgres {
    fn start() -> Postgres {
        const NOBODY: u32 = 65534;
        let versions = std::fs::read_dir("/usr/lib/postgresql").unwrap();
        let programs = versions.map(|version| version.unwrap().path().join("bin")).max().unwrap();
        let data = tempfile::tempdir().unwrap();
        std::os::unix::fs::chown(&data, Some(NOBODY), Some(NOBODY)).unwrap();
        let program = |name: &str| {
            let mut command = Command::new(programs.join(name));
            command.env_clear().env("PGDATA", data.path()).current_dir(&data).uid(NOBODY).gid(NOBODY);
            command
        };
        let made = Run::of(program("initdb").args(["--no-sync", "--auth=trust", "--username=app"]));
        assert_eq!(made.code, 0, "{made:?}");
        let options = ["-F", "-h", "127.0.0.1", "-p", "5432", "-k", ""];
        let server = program("postgres").args(options).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut is_ready = program("pg_isready");
        is_ready.args(["-h", "127.0.0.1", "-p", "5432", "-U", "app", "-d", "postgres"]);
        let postgres = Postgres { server, _data: data };
        wait_until(|| Run::of(&mut is_ready).code == 0);
        postgres
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // On this signal the server ends its workers and frees its shared memory.
        let _ =
            rustix::process::kill_process(rustix::process::Pid::from_child(&self.server), rustix::process::Signal::INT);
        let _ = self.server.wait();
    }
}

const SUITE: &str = r#"
import os, psycopg2, pytest

def connect():
    return psycopg2.connect(os.environ["DATABASE_URL"])

def test_a_commit_is_seen_by_another_connection():
    with connect() as writer:
        writer.cursor().execute("drop table if exists fruit; create table fruit as select 'pear' as name")
    reader = connect().cursor()
    reader.execute("select name from fruit")
    assert reader.fetchall() == [("pear",)]

def test_a_large_result_arrives_whole():
    cursor = connect().cursor()
    cursor.execute("select repeat('x', 1000) from generate_series(1, 3000)")
    assert sum(len(text) for text, in cursor) == 3_000_000

def test_an_error_is_reported():
    with pytest.raises(psycopg2.errors.DivisionByZero):
        connect().cursor().execute("select 1 / 0")
"#;

fn a_suite_passes_against_postgresql(host: &Host) {
    if !in_own_network(&host.test, NAMES) {
        return;
    }
    let (_postgres, neighbours) = (Postgres::start(), Neighbours::of(5432));
    host.job.write("test_database.py", SUITE);
    for service in ["127.0.0.1:5432", "postgres:5432"] {
        host.job.write(CONFIG, format!("[sandbox]\nservices = ['{service}']\nenv = ['DATABASE_URL']"));
        let script = format!("/usr/bin/python3 -m pytest -q\n{}", neighbours.attempts());
        let result = host.works(&script, &[("DATABASE_URL", format!("postgresql://app@{service}/postgres"))]);
        assert!(result.contains("3 passed"), "{result}");
    }
    neighbours.assert_unreached();
}

on_each_host! {
    #[ignore = "needs pip"]
    pip_installs,
    #[ignore = "needs uv"]
    uv_installs,
    #[ignore = "needs npm"]
    npm_installs,
    #[ignore = "needs user namespaces"]
    cargo_installs,
    #[ignore = "needs Go"]
    go_downloads,
    #[ignore = "needs PostgreSQL and root"]
    a_suite_passes_against_postgresql,
}
