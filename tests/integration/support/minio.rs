//! A real S3 server on loopback, with made-up credentials. Start it under `in_own_network`.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

const OWNER: &str = "made-up-owner";
const OWNER_SECRET: &str = "made-up-owner-password";
const BUCKET: &str = "audit";
const PREFIX: &str = "agents";

/// The variables by which a job signs in.
pub type Credential = Vec<(&'static str, String)>;

pub struct Minio {
    pub port: u16,
    server: Child,
    home: TempDir,
}

impl Minio {
    /// The archive's address. Its bucket exists, and is empty at first.
    pub const ARCHIVE: &str = "s3://audit/agents";

    /// Needs `minio` and `curl` on the `PATH`.
    pub fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("data")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let log = File::create(home.path().join("log")).unwrap();
        let mut command = Command::new("minio");
        command.args(["server", "data", "--address", &format!("127.0.0.1:{port}")]).current_dir(&home);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.path());
        command.envs([("MINIO_ROOT_USER", OWNER), ("MINIO_ROOT_PASSWORD", OWNER_SECRET)]);
        command.envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off"), ("MINIO_CI_CD", "on")]);
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let minio = Self { port, server: command.spawn().expect("minio is on the PATH"), home };
        let began = Instant::now();
        while minio.request(&minio.owner(), "PUT", BUCKET, "").0 != 200 {
            let log = fs::read_to_string(minio.home.path().join("log")).unwrap();
            assert!(began.elapsed() < Duration::from_secs(60), "MinIO did not start:\n{log}");
            std::thread::sleep(Duration::from_millis(50));
        }
        minio
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The `[archive]` table of a configuration.
    pub fn table(&self) -> String {
        format!("[archive]\nurl = '{}'\nendpoint = '{}'\n", Self::ARCHIVE, self.endpoint())
    }

    /// May do anything.
    pub fn owner(&self) -> Credential {
        vec![("AWS_ACCESS_KEY_ID", OWNER.into()), ("AWS_SECRET_ACCESS_KEY", OWNER_SECRET.into())]
    }

    /// May list, read and put objects, but not delete them.
    pub fn writer(&self) -> Credential {
        self.session(&["s3:ListBucket", "s3:GetObject", "s3:PutObject"])
    }

    /// A temporary credential that allows only these actions, on the archive's bucket.
    pub fn session(&self, actions: &[&str]) -> Credential {
        let resources = [format!("arn:aws:s3:::{BUCKET}"), format!("arn:aws:s3:::{BUCKET}/*")];
        let statement = json!({"Effect": "Allow", "Action": actions, "Resource": resources});
        self.limited_to(&json!({"Version": "2012-10-17", "Statement": [statement]}))
    }

    /// A temporary credential that allows only what this IAM policy does.
    pub fn limited_to(&self, policy: &Value) -> Credential {
        let policy = policy.to_string();
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("Action", "AssumeRole"), ("Version", "2011-06-15"), ("Policy", &policy)]);
        let (status, answer) = self.signed(&self.owner(), "sts", &["--data-raw", &form.finish()], "");
        assert_eq!(status, 200, "{answer}");
        let field = |tag| elements(&answer, tag).next().unwrap().to_owned();
        vec![
            ("AWS_ACCESS_KEY_ID", field("AccessKeyId")),
            ("AWS_SECRET_ACCESS_KEY", field("SecretAccessKey")),
            ("AWS_SESSION_TOKEN", field("SessionToken")),
        ]
    }

    /// The status and body of a request for an object of the archive, such as `ledger/000000000001.jsonl`.
    pub fn object(&self, credential: &Credential, method: &str, name: &str, body: &str) -> (u16, String) {
        self.request(credential, method, &format!("{BUCKET}/{PREFIX}/{name}"), body)
    }

    /// The archive's objects, in order. There may be up to 1,000.
    pub fn names(&self) -> Vec<String> {
        let (status, answer) = self.request(&self.owner(), "GET", BUCKET, "");
        assert!(status == 200 && answer.contains("<IsTruncated>false<"), "{answer}");
        elements(&answer, "Key").map(|key| key[PREFIX.len() + 1..].to_owned()).collect()
    }

    /// Where the server keeps the archive's objects, in a form of its own.
    pub fn folder(&self) -> PathBuf {
        self.home.path().join("data").join(BUCKET).join(PREFIX)
    }

    fn request(&self, credential: &Credential, method: &str, path: &str, body: &str) -> (u16, String) {
        let mut args = vec!["--request", method, "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"];
        args.extend(["--data-raw", body].into_iter().filter(|_| method == "PUT"));
        self.signed(credential, "s3", &args, path)
    }

    fn signed(&self, credential: &Credential, service: &str, args: &[&str], path: &str) -> (u16, String) {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--noproxy", "*", "--write-out", "%{http_code}"]).args(args);
        curl.args(["--aws-sigv4", &format!("aws:amz:us-east-1:{service}")]);
        curl.args(["--user", &format!("{}:{}", credential[0].1, credential[1].1)]);
        if let Some((_, token)) = credential.get(2) {
            curl.args(["--header", &format!("x-amz-security-token: {token}")]);
        }
        let printed = curl.arg(format!("{}/{path}", self.endpoint())).output().unwrap().stdout;
        let mut body = String::from_utf8(printed).unwrap();
        (body.split_off(body.len() - 3).parse().unwrap(), body)
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

/// The text of each XML element with this tag.
fn elements<'a>(xml: &'a str, tag: &'a str) -> impl Iterator<Item = &'a str> {
    xml.split('<').filter_map(move |part| part.strip_prefix(tag)?.strip_prefix('>'))
}
