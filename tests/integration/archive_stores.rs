//! The archive in each kind of store. MinIO and Azurite are real; Google's store and AWS's sign-in are scripted.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use counterfoil::evidence::ledger::{Act, Link};

use crate::budget::{Mishap, Runaway};
use crate::support::{
    CONFIG, Credential, EDIT, Job, Minio, Model, Reply, Request, Response, Run, in_own_network, listen, read_head,
    seeds, wait_until,
};

const ALLOWANCE: u64 = 1_000_000;
const MADE_UP: &str = "bWFkZS11cC1zZWNyZXQtZm9yLWEtc3RvcmU=";

fn table(url: &str, endpoint: &str) -> String {
    format!("[archive]\nurl = '{url}'\nendpoint = '{endpoint}'\n")
}

fn on_port(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

fn unused_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn job_with(table: &str) -> Job {
    let job = Job::new();
    job.write(CONFIG, format!("{table}[[allowances]]\nname = 'team'\ntokens = {ALLOWANCE}\n"));
    job
}

fn agent(job: &Job, model: &Model, credential: &Credential) -> Command {
    let mut command = job.agent(model, &["--budget", "40000"]);
    command.envs(credential.clone());
    command
}

/// Checks signatures and the chain, and that no entry lies beyond a gap.
#[track_caller]
fn ledger(names: &[String], read: impl Fn(&str) -> String) -> Vec<Link> {
    let mut links = Vec::<Link>::new();
    for (number, name) in (1..).zip(names.iter().filter(|name| name.starts_with("ledger/"))) {
        let link = Link::read(number, read(name).as_bytes()).unwrap();
        assert_eq!(link.entry.prev, links.last().map_or("", |last| &last.digest), "{name}");
        links.push(link);
    }
    links
}

fn ledger_in(minio: &Minio) -> Vec<Link> {
    ledger(&minio.names(), |name| minio.object(&minio.owner(), "GET", name, "").1)
}

/// For each entry, the reservation that it settles, if it does.
fn settled(ledger: &[Link]) -> Vec<Option<u64>> {
    let of = |link: &Link| if let Act::Settle(its) = &link.entry.act { Some(its.reservation) } else { None };
    ledger.iter().map(of).collect()
}

/// One run comes and goes while another waits for its model, so that the outer one tries a number that is taken.
/// Checks the ledger that results, and that the archived bundles verify.
#[track_caller]
fn two_runs_overlap(
    table: &str,
    credential: &Credential,
    names: impl Fn() -> Vec<String>,
    read: impl Fn(&str) -> String,
) {
    let (jobs, inner_model) = ([job_with(table), job_with(table)], Model::script([Reply::done()]));
    let (mut inner, (sender, inner_run)) = (agent(&jobs[1], &inner_model, credential), std::sync::mpsc::channel());
    let model = Model::with(move |_, _| {
        sender.send(Run::of(&mut inner)).unwrap();
        Reply::done()
    });
    let outer = Run::of(&mut agent(&jobs[0], &model, credential));
    outer.ended("completed", 0);
    assert!(!outer.stderr.contains("stays charged"), "{}", outer.stderr);
    let names = names();
    assert_eq!(settled(&ledger(&names, &read)), [None, None, Some(2), Some(1)]);
    for (job, run) in jobs.iter().zip([outer, inner_run.recv().unwrap()]) {
        let folder = format!("runs/{}/", run.events()[0]["session"].as_str().unwrap());
        for name in names.iter().filter(|name| name.starts_with(&folder)) {
            job.write(&format!("../copy/{name}"), read(name));
        }
        let verified = job.cli(&["verify", &format!("../copy/{folder}")]);
        assert_eq!(verified.code, 0, "{verified:?}");
    }
}

/// The run ends before it asks its model, says `words`, and neither shows nor stores a part of its credential.
#[track_caller]
fn stops_before_spending(table: &str, credential: &Credential, words: &[&str]) {
    let (job, model) = (job_with(table), Model::script([Reply::done()]));
    let run = Run::of(&mut agent(&job, &model, credential));
    run.ended("error", 1);
    assert!(model.requests().is_empty());
    for text in words {
        run.says(text);
    }
    let secrets = credential.iter().filter(|(name, _)| name.ends_with("KEY") || name.ends_with("TOKEN"));
    for secret in secrets.map(|(_, value)| &value[value.len() - 16..]) {
        assert!(!run.stdout.contains(secret) && !run.stderr.contains(secret), "{run:?}");
        assert!(job.files_holding(secret).is_empty());
    }
}

/// A job whose model never finishes. It is killed some milliseconds after it has shown so many events.
/// Gives what the model's server billed, and the run if it ended by itself.
fn run_away(minio: &Minio, credential: &Credential, number: usize, kill: Option<(usize, u64)>) -> (u64, Option<Run>) {
    let turns = vec![(2_000 + 100 * number as u64, 50, Mishap::None)];
    let (model, billed) = Runaway { tenths_of_a_byte_per_token: 10, template_tokens: 0, turns }.serve();
    let job = job_with(&minio.table());
    let mut command = agent(&job, &model, credential);
    command.env("GITHUB_REPOSITORY", format!("example/{number}"));
    let Some((events, milliseconds)) = kill else {
        let run = Run::of(&mut command);
        return (billed.load(SeqCst), Some(run));
    };
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).lines().take(events).for_each(drop);
    thread::sleep(Duration::from_millis(milliseconds));
    child.kill().and_then(|()| child.wait()).unwrap();
    // The server takes requests in order, so by this answer it has billed all that the job had sent.
    let mut last = TcpStream::connect(("127.0.0.1", model.port)).unwrap();
    last.shutdown(std::net::Shutdown::Write).and_then(|()| last.read_to_end(&mut Vec::new())).unwrap();
    (billed.load(SeqCst), None)
}

#[test]
#[ignore = "needs minio"]
fn fifty_runaway_jobs_with_kills_never_bill_past_the_allowance() {
    if !in_own_network("archive_stores::fifty_runaway_jobs_with_kills_never_bill_past_the_allowance", "") {
        return;
    }
    for seed in seeds("ARCHIVE", 1) {
        let (minio, mut random) = (&Minio::start(), fastrand::Rng::with_seed(seed));
        let credential = &minio.writer();
        let mut jobs: Vec<_> = thread::scope(|scope| {
            let start = |number| {
                let kill = (random.u8(..5) < 2).then(|| (random.usize(..12), random.u64(..200)));
                scope.spawn(move || run_away(minio, credential, number, kill))
            };
            let running: Vec<_> = (0..50).map(start).collect();
            running.into_iter().map(|job| job.join().unwrap()).collect()
        });
        // Runs give back what they could not use, so more follow until one cannot pay for a single request.
        while jobs.len() == 50 || jobs.last().unwrap().0 > 0 {
            assert!(jobs.len() < 100, "seed {seed}: the allowance never ran out");
            jobs.push(run_away(minio, credential, jobs.len(), None));
        }
        jobs.last().unwrap().1.as_ref().unwrap().says("allowance `team`");
        let billed: u64 = jobs.iter().map(|(billed, _)| billed).sum();
        assert!(billed <= ALLOWANCE, "seed {seed}: billed {billed}");

        let (ledger, names) = (ledger_in(minio), minio.names());
        let mut open = BTreeMap::new();
        let mut spent = 0;
        for Link { entry, .. } in &ledger {
            match &entry.act {
                Act::Reserve(its) => {
                    let number: usize = its.repository.as_ref().unwrap()["example/".len()..].parse().unwrap();
                    assert!(jobs[number].0 <= its.grant.tokens, "seed {seed}: job {number} passed its grant");
                    open.insert(entry.number, (number, its));
                }
                Act::Settle(its) => {
                    let (number, reservation) = open.remove(&its.reservation).unwrap();
                    assert_eq!(its.used.tokens, jobs[number].0, "seed {seed}: job {number}");
                    assert!(names.contains(&format!("runs/{}/evidence/SHA256SUMS.minisig", reservation.run)));
                    spent += its.used.tokens;
                }
                other => panic!("{other:?}"),
            }
        }
        for run in jobs.iter().filter_map(|(_, run)| run.as_ref()) {
            run.ended("budget_exceeded", 4);
        }
        assert!(open.values().all(|(number, _)| jobs[*number].1.is_none()), "seed {seed}: a live run never settled");
        let by_killed: u64 = open.values().map(|(number, _)| jobs[*number].0).sum();
        assert!(by_killed > 0 && spent + by_killed == billed, "seed {seed}: {spent} + {by_killed} of {billed}");

        let Act::Reserve(first) = &ledger[0].entry.act else { panic!() };
        let account = ledger.last().unwrap().entry.standing.account(&first.allowances[0]);
        let grants = open.iter().map(|(entry, (_, its))| (*entry, its.grant)).filter(|(_, grant)| grant.tokens > 0);
        assert_eq!((account.spent.tokens, &account.held), (spent, &grants.collect()), "seed {seed}");
        let charged = spent + account.all_held().tokens;
        assert!((ALLOWANCE * 98 / 100..=ALLOWANCE).contains(&charged), "seed {seed}: charged {charged}");
    }
}

/// What a relay does to the first attempt at each write.
#[derive(Debug, Clone, Copy)]
enum Loss {
    Request,
    Answer,
    AnswerByReset,
    AnswerByGatewayError,
}

/// Also gives the head of each request.
fn relay(upstream: u16, loss: Loss) -> (u16, Arc<Mutex<Vec<String>>>) {
    let heads = Arc::<Mutex<Vec<String>>>::default();
    let (seen, written) = (heads.clone(), Mutex::new(BTreeSet::new()));
    let port = listen(move |mut client| {
        let head = read_head(&mut client)?;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut request = head.replacen("\r\n", "\r\nconnection: close\r\n", 1).into_bytes();
        (&client).take(length.unwrap_or(0)).read_to_end(&mut request)?;
        let is_first =
            head.starts_with("PUT ") && written.lock().unwrap().insert(head.lines().next().map(String::from));
        seen.lock().unwrap().push(head);
        let loss = is_first.then_some(loss);
        let mut answer = Vec::new();
        if !matches!(loss, Some(Loss::Request)) {
            let mut server = TcpStream::connect(("127.0.0.1", upstream))?;
            server.write_all(&request).and_then(|()| server.read_to_end(&mut answer))?;
        }
        match loss {
            None => client.write_all(&answer),
            Some(Loss::Request | Loss::Answer) => Ok(()),
            Some(Loss::AnswerByReset) => Ok(rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?),
            Some(Loss::AnswerByGatewayError) => client.write_all(b"HTTP/1.1 504 X\r\nconnection: close\r\n\r\n"),
        }
    });
    (port, heads)
}

#[test]
#[ignore = "needs minio"]
fn a_run_only_reads_and_creates_and_a_lost_write_counts_once() {
    if !in_own_network("archive_stores::a_run_only_reads_and_creates_and_a_lost_write_counts_once", "") {
        return;
    }
    let minio = Minio::start();
    let writer = minio.writer();
    two_runs_overlap(&minio.table(), &writer, || minio.names(), |name| minio.object(&writer, "GET", name, "").1);
    assert_eq!(minio.object(&writer, "DELETE", "ledger/000000000001.jsonl", "").0, 403);

    for loss in [Loss::Request, Loss::Answer, Loss::AnswerByReset, Loss::AnswerByGatewayError] {
        let ((port, heads), before) = (relay(minio.port, loss), ledger_in(&minio).len());
        let (job, model) = (job_with(&table(Minio::ARCHIVE, &on_port(port))), Model::script([Reply::done()]));
        let run = Run::of(&mut agent(&job, &model, &writer));
        run.ended("completed", 0);
        assert!(!run.stderr.contains("stays charged"), "{loss:?}: {}", run.stderr);
        assert_eq!(settled(&ledger_in(&minio)[before..]), [None, Some(before as u64 + 1)], "{loss:?}");
        for head in heads.lock().unwrap().iter() {
            let creates = head.starts_with("PUT ") && head.contains("\r\nif-none-match: *\r\n");
            assert!(creates || head.starts_with("GET ") || head.starts_with("HEAD "), "{head}");
        }
    }
}

#[test]
#[ignore = "needs minio"]
fn a_store_that_cannot_be_used_stops_the_run_before_it_spends() {
    if !in_own_network("archive_stores::a_store_that_cannot_be_used_stops_the_run_before_it_spends", "") {
        return;
    }
    let minio = Minio::start();
    let (usual, owner) = (minio.table(), minio.owner());
    let wrong = vec![owner[0].clone(), ("AWS_SECRET_ACCESS_KEY", MADE_UP.into())];
    stops_before_spending(&usual, &wrong, &[Minio::ARCHIVE, "403", "check the credential"]);
    let reader = minio.session(&["s3:ListBucket", "s3:GetObject"]);
    stops_before_spending(&usual, &reader, &["cannot write", "may list, read and create"]);
    let missing = table("s3://missing", &minio.endpoint());
    stops_before_spending(&missing, &owner, &["s3://missing", "check that the bucket exists"]);
    let dead = on_port(unused_port());
    stops_before_spending(&table(Minio::ARCHIVE, &dead), &owner, &["refused", &dead, "that it is up"]);
    assert!(minio.names().is_empty());
}

#[test]
#[ignore = "needs minio"]
fn no_command_gets_the_credential_even_without_a_sandbox() {
    if !in_own_network("archive_stores::no_command_gets_the_credential_even_without_a_sandbox", "") {
        return;
    }
    let minio = Minio::start();
    let writer = minio.writer();
    for enabled in [true, false] {
        let job = job_with(&format!("{}[sandbox]\nenabled = {enabled}\n", minio.table()));
        // What goes to a file is not masked on its way.
        let model = Model::script([Reply::bash("env > seen"), Reply::done()]);
        Run::of(agent(&job, &model, &writer).args(EDIT).args(["--check", "env > seen-by-check"])).ended("completed", 0);
        assert!(job.read("seen").contains("PATH="));
        for (name, value) in &writer {
            assert_eq!(job.files_holding(value), Vec::<std::path::PathBuf>::new(), "{name}");
        }
    }
}

#[test]
#[ignore = "needs minio"]
fn a_jobs_identity_is_exchanged_for_a_credential() {
    if !in_own_network("archive_stores::a_jobs_identity_is_exchanged_for_a_credential", "") {
        return;
    }
    let (minio, runner) = (Minio::start(), Job::new());
    let [id, secret, token] = <[_; 3]>::try_from(minio.writer()).unwrap().map(|(_, value)| value);
    let answer = format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
         <AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey><SessionToken>{token}</SessionToken>\
         <Expiration>2999-01-01T00:00:00Z</Expiration>\
         </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
    );
    let sts = Model::for_every_request(move |request| {
        let asked = format!("{}{}", request.path, request.text);
        match asked.contains("WebIdentityToken=made-up-identity") && asked.contains("RoleArn=auditor") {
            true => Response::status(200, &[], &answer),
            false => Response::status(403, &[], "AccessDenied"),
        }
    });
    let identity = |role: &str| {
        let file = runner.write("token", "made-up-identity").path("token").display().to_string();
        let sts = ("AWS_ENDPOINT_URL_STS", on_port(sts.port));
        vec![("AWS_WEB_IDENTITY_TOKEN_FILE", file), ("AWS_ROLE_ARN", role.to_owned()), sts]
    };
    let (job, model) = (job_with(&minio.table()), Model::script([Reply::done()]));
    let refused = Run::of(&mut agent(&job, &model, &identity("stranger")));
    refused.says("AccessDenied").says("check the credential").ended("error", 1);
    assert!(!refused.stderr.contains("made-up-identity") && model.requests().is_empty());
    Run::of(&mut agent(&job, &model, &identity("auditor"))).ended("completed", 0);
    let sign_in =
        format!("with = \"aws\"\nrole_arn = \"auditor\"\nregion = \"us-east-1\"\ntoken_url = \"{}\"", sts.url());
    let own = job_with(&format!("{}\n[archive.sign_in]\n{sign_in}\n", minio.table()));
    let given = vec![("COUNTERFOIL_ID_TOKEN", "made-up-identity".to_owned())];
    Run::of(&mut agent(&own, &Model::script([Reply::done()]), &given)).ended("completed", 0);
    assert_eq!(settled(&ledger_in(&minio)), [None, Some(1), None, Some(3)]);
    assert!(job.files_holding("made-up-identity").is_empty() && own.files_holding("made-up-identity").is_empty());
}

#[test]
#[ignore = "needs ip"]
fn without_a_usable_credential_no_store_is_asked() {
    if !in_own_network("archive_stores::without_a_usable_credential_no_store_is_asked", "") {
        return;
    }
    // A request to any other address would come here too, as this is the job's proxy.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = on_port(listener.local_addr().unwrap().port());
    let others = [("ALL_PROXY", address.as_str()), ("AZURE_STORAGE_ACCOUNT", "audit"), ("AWS_ACCESS_KEY_ID", "half")];
    let others: Credential = others.map(|(name, value)| (name, value.to_owned())).into();
    for (url, variable) in [
        ("s3://audit", "AWS_SECRET_ACCESS_KEY"),
        ("gs://audit", "GOOGLE_OAUTH_ACCESS_TOKEN"),
        ("az://audit", "AZURE_STORAGE_SAS_TOKEN"),
    ] {
        stops_before_spending(&table(url, &address), &others, &[url, "no credential", variable]);
        let broken = [others.clone(), vec![(variable, format!("first line\n{MADE_UP}"))]].concat();
        stops_before_spending(&table(url, &address), &broken, &[url, variable, "line break"]);
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

type Objects = Arc<Mutex<BTreeMap<String, String>>>;

/// Google's XML interface, for an account that may list, read and create but not replace.
fn as_google(objects: &Objects, request: &Request) -> Response {
    let header = |name| request.headers.get(name).map(String::as_str);
    let name = percent_encoding::percent_decode_str(&request.path).decode_utf8().unwrap();
    let is_listing = name.starts_with("/audit?");
    let (name, mut objects) = (name.trim_start_matches("/audit/agents/"), objects.lock().unwrap());
    let (status, body) = match (request.method.as_str(), objects.get(name)) {
        _ if header("authorization") != Some(&format!("Bearer {MADE_UP}")) => (401, ""),
        // Only an empty ledger is listed.
        ("GET", _) if is_listing && objects.is_empty() => (200, "<ListBucketResult></ListBucketResult>"),
        ("GET" | "HEAD", None) => (404, ""),
        ("GET" | "HEAD", Some(body)) => (200, body.as_str()),
        (method, _) if method != "PUT" || header("x-goog-if-generation-match") != Some("0") => (403, ""),
        (_, Some(_)) => (412, ""),
        (_, None) => {
            objects.insert(name.to_owned(), request.text.clone());
            (200, "")
        }
    };
    let length = body.len().to_string();
    let headers =
        [("content-length", length.as_str()), ("etag", "1"), ("last-modified", "Tue, 01 Jan 2030 00:00:00 GMT")];
    Response::status(status, &headers, if request.method == "HEAD" { "" } else { body })
}

#[test]
#[ignore = "needs ip"]
fn googles_store_gets_the_bearer_and_only_creating_writes() {
    if !in_own_network("archive_stores::googles_store_gets_the_bearer_and_only_creating_writes", "") {
        return;
    }
    let objects = Objects::default();
    let served = objects.clone();
    let google = Model::for_every_request(move |request| as_google(&served, request));
    let table = table("gs://audit/agents", &on_port(google.port));
    let bearer = |token: &str| vec![("GOOGLE_OAUTH_ACCESS_TOKEN", token.to_owned())];
    let names = || objects.lock().unwrap().keys().cloned().collect();
    two_runs_overlap(&table, &bearer(MADE_UP), names, |name| objects.lock().unwrap()[name].clone());
    stops_before_spending(&table, &bearer("a-token-that-has-expired"), &["401", "check the credential"]);
}

#[test]
fn a_run_that_is_cancelled_while_it_reserves_still_settles() {
    if !in_own_network("archive_stores::a_run_that_is_cancelled_while_it_reserves_still_settles", "") {
        return;
    }
    let (objects, (sender, runner)) = (Objects::default(), std::sync::mpsc::channel());
    let served = objects.clone();
    let google = Model::for_every_request(move |request| {
        if request.method == "PUT" && served.lock().unwrap().is_empty() {
            rustix::process::kill_process(runner.recv().unwrap(), rustix::process::Signal::TERM).unwrap();
            // The signal is to come before the answer.
            thread::sleep(Duration::from_millis(200));
        }
        as_google(&served, request)
    });
    let (job, model) = (job_with(&table("gs://audit/agents", &on_port(google.port))), Model::script([Reply::done()]));
    let mut command = agent(&job, &model, &vec![("GOOGLE_OAUTH_ACCESS_TOKEN", MADE_UP.to_owned())]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    sender.send(rustix::process::Pid::from_child(&child)).unwrap();
    Run::from(child.wait_with_output().unwrap()).ended("cancelled", 143);
    let objects = objects.lock().unwrap().clone();
    let names: Vec<_> = objects.keys().cloned().collect();
    assert_eq!(settled(&ledger(&names, |name| objects[name].clone())), [None, Some(1)]);
    assert!(names.iter().any(|name| name.ends_with("SHA256SUMS.minisig")) && model.requests().is_empty());
}

struct Azurite {
    server: Child,
    endpoint: String,
    home: Job,
}

impl Azurite {
    fn start() -> Self {
        let (home, port) = (Job::new(), unused_port());
        let mut command = home.program("azurite-blob");
        command.args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string(), "--silent"]);
        command.args(["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]);
        command.env("AZURITE_ACCOUNTS", format!("company:{MADE_UP}")).stdout(Stdio::null()).stderr(Stdio::null());
        let azurite = Self { server: command.spawn().unwrap(), endpoint: format!("{}/company", on_port(port)), home };
        wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        azurite
    }

    /// A shared access signature for the whole account.
    fn token(&self, permissions: &str) -> String {
        let (expiry, version) = ("2999-01-01T00:00:00Z", "2019-12-12");
        self.home.write("signed", format!("company\n{permissions}\nb\nco\n\n{expiry}\n\n\n{version}\n"));
        let sign = format!("openssl dgst -sha256 -hmac \"$(echo {MADE_UP} | base64 -d)\" -binary signed | base64");
        let signature: String = url::form_urlencoded::byte_serialize(self.home.sh(&sign).trim().as_bytes()).collect();
        format!("sv={version}&ss=b&srt=co&sp={permissions}&se={expiry}&sig={signature}")
    }

    fn request(&self, method: &str, path_and_query: &str, token: &str) -> String {
        self.home.sh(&format!("curl -sS --fail-with-body -X {method} '{}/{path_and_query}{token}'", self.endpoint))
    }
}

impl Drop for Azurite {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

#[test]
#[ignore = "needs azurite"]
fn azure_takes_a_key_or_a_token_that_may_only_list_read_and_create() {
    if !in_own_network("archive_stores::azure_takes_a_key_or_a_token_that_may_only_list_read_and_create", "") {
        return;
    }
    let azure = Azurite::start();
    let owner = azure.token("rwlc");
    let table = |container: &str| table(&format!("az://{container}"), &azure.endpoint) + "account = 'company'\n";
    let key = ("AZURE_STORAGE_KEY", MADE_UP.to_owned());
    let token = |permissions| ("AZURE_STORAGE_SAS_TOKEN", format!("?{}", azure.token(permissions)));
    for (container, credential) in [("by-key", key.clone()), ("by-token", token("rcl"))] {
        azure.request("PUT", &format!("{container}?restype=container&"), &owner);
        let names = || {
            let list = azure.request("GET", &format!("{container}?restype=container&comp=list&"), &owner);
            list.split('<').filter_map(|part| part.strip_prefix("Name>")).map(String::from).collect()
        };
        let read = |name: &str| azure.request("GET", &format!("{container}/{name}?"), &owner);
        two_runs_overlap(&table(container), &vec![credential], names, read);
    }
    stops_before_spending(&table("by-token"), &vec![token("rl")], &["cannot write", "check the credential"]);
    stops_before_spending(&table("missing"), &vec![key], &["check that the bucket exists"]);
    let dead = table("by-token").replace(&azure.endpoint, &on_port(unused_port()));
    stops_before_spending(&dead, &vec![token("rcl")], &["that it is up"]);
}

#[test]
fn a_credentials_file_is_read_as_it_was_saved_or_its_fault_is_named() {
    if !in_own_network("archive_stores::a_credentials_file_is_read_as_it_was_saved_or_its_fault_is_named", "") {
        return;
    }
    let server = Model::for_every_request(|_| Response::status(403, &[], "AccessDenied"));
    let endpoint = on_port(server.port);
    let open = |url: &str, variable: &str, text: &str| {
        let job = job_with(&table(url, &endpoint));
        let mut command = job.write("../credential", text).command(&["allowances"]);
        command.envs([("AWS_REGION", "us-east-1"), ("AWS_ROLE_ARN", "role"), ("AWS_ENDPOINT_URL_STS", &endpoint)]);
        command.envs([("AZURE_STORAGE_ACCOUNT", "account"), ("AZURE_CLIENT_ID", "a"), ("AZURE_TENANT_ID", "b")]);
        Run::of(command.env(variable, "../credential"))
    };
    let (aws, google) = ("AWS_WEB_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS");
    for (url, variable) in [("s3://bucket/a", aws), ("az://bucket/a", "AZURE_FEDERATED_TOKEN_FILE")] {
        for (text, cause) in [("", "it is empty"), ("\u{feff}made-up", "byte order mark"), ("made-up\r\n", "CRLF")] {
            assert_eq!(open(url, variable, text).says(variable).says(cause).code, 1);
        }
    }
    open("gs://bucket/a", google, "```json\n{}\n```").says(google).says("Markdown code fence");
    assert!(server.requests().is_empty());

    open("s3://bucket/a", aws, "made-up\n").says("AccessDenied");
    let key = r#"{"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true}"#;
    open("gs://bucket/a", google, &format!("\u{feff}{key}\r\n")).says("403 Forbidden");
}
