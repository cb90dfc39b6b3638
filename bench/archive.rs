//! Measures what an archive adds to a run, how many runs one allowance takes, and the export of a large archive.
//! `bench/README.md` has the method.
#![allow(clippy::print_stdout, clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../tests/integration/support/minio.rs"]
mod minio;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::thread;
use std::time::Instant;

use chrono::Utc;
use clap::{Parser, ValueEnum};
use counterfoil::archive::{Ledger, Store};
use counterfoil::config::ArchiveAddress;
use counterfoil::evidence::event::{Event, Payload};
use counterfoil::evidence::journal::{Journal, StoredRun};
use counterfoil::evidence::ledger::{Act, Link, Reservation, Settlement};
use counterfoil::evidence::signing::SigningKey;
use counterfoil::evidence::{Results, UnsignedBundle};
use counterfoil::host::Host;
use minio::{Credential, Minio};
use serde_json::{Value, json};
use tempfile::TempDir;

const LIMIT_MILLISECONDS: f64 = 100.0;
const LEAST_RUNS_A_SECOND: f64 = 20.0;
const LIMIT_SECONDS: f64 = 90.0;
const LIMIT_MB: f64 = 300.0;
const ALLOWANCE: &str = "[[allowances]]\nname = 'team'\ntokens = 1000000000000\n";
const ANSWER: &str = "Done.";

#[derive(Parser)]
struct Options {
    #[arg(value_enum, default_values = ["overhead", "rate", "export"])]
    parts: Vec<Part>,
    /// The length of the long ledger
    #[arg(long, default_value_t = 200_000)]
    entries: u64,
    /// How many timings each median has
    #[arg(long, default_value_t = 21)]
    repeat: usize,
    /// How many jobs share the allowance, each with `--repeat` runs
    #[arg(long, default_values_t = [4, 16, 50], num_args = 1..)]
    jobs: Vec<usize>,
    /// How many runs the export covers
    #[arg(long, default_value_t = 100_000)]
    runs: usize,
    /// The tool calls in each of them
    #[arg(long, default_value_t = 10)]
    steps: usize,
    /// Keep the archive for the export here, or reuse the one that is here
    #[arg(long)]
    keep: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Overhead,
    Rate,
    Export,
}

/// A CI job whose model is a recording.
struct Job {
    home: TempDir,
    environment: Credential,
}

impl Job {
    fn new(config: &str, credential: Credential, key: &Path, steps: usize) -> Self {
        let home = tempfile::tempdir().unwrap();
        let read =
            |line| json!({"calls": [{"name": "read", "arguments": {"path": "notes", "offset": line, "limit": 1}}]});
        let replies = (1..=steps).map(read).chain([json!({"text": ANSWER})]);
        write(&home.path().join("replies"), replies.map(|reply| format!("{reply}\n")).collect::<String>());
        write(&home.path().join("project/notes"), (0..steps).map(|line| format!("line {line}\n")).collect::<String>());
        write(&home.path().join(".config/counterfoil/config.toml"), config);
        let environment = [
            ("HOME", home.path().display().to_string()),
            ("PATH", std::env::var("PATH").unwrap()),
            ("COUNTERFOIL_SIGNING_KEY", key.display().to_string()),
            ("GITHUB_REPOSITORY", "example/service".into()),
        ];
        Self { home, environment: credential.into_iter().chain(environment).collect() }
    }

    fn execute(&self, program: &str, args: &[&str]) {
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(self.environment.clone()).current_dir(self.home.path().join("project"));
        let output = command.stdin(Stdio::null()).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn run(&self) {
        self.execute(&binary(), &["-p", "Read the notes.", "--replay", "../replies"]);
    }
}

/// An empty archive.
enum Archive {
    Folder(TempDir),
    Bucket(Minio, Credential),
}

impl Archive {
    fn of_each_kind() -> impl Iterator<Item = (&'static str, Self)> {
        let bucket = || {
            let minio = Minio::start();
            let credential = [minio.writer(), vec![("AWS_ENDPOINT_URL", minio.endpoint())]].concat();
            ("MinIO", Self::Bucket(minio, credential))
        };
        std::iter::once(("Folder", Self::Folder(tempfile::tempdir().unwrap()))).chain(std::iter::once_with(bucket))
    }

    fn access(&self) -> (String, Credential) {
        match self {
            Self::Folder(folder) => (folder_url(folder.path()), Vec::new()),
            Self::Bucket(_, credential) => (Minio::ARCHIVE.into(), credential.clone()),
        }
    }

    fn job(&self, sample: &Sample) -> Job {
        let (url, credential) = self.access();
        Job::new(&config(&url), credential, &sample.key_file, 0)
    }

    /// Connects afresh, as a run does.
    async fn ledger(&self) -> Ledger {
        let ((url, credential), none) = (self.access(), PathBuf::new);
        let environment = credential.into_iter().collect();
        let host = Host { current_dir: none(), data_dir: none(), config_dir: None, temp_dir: none(), environment };
        Ledger::open(Store::open(ArchiveAddress::parse(&url).unwrap(), &host).unwrap()).await.unwrap()
    }

    /// A run reads only the newest entry, so the others are copies of one, made on the store's own disk.
    fn fill(&self, entries: u64, sample: &Sample) {
        let Some(before_tip) = entries.checked_sub(1) else { return };
        let entry = |tip: Option<&Link>| {
            Link::after(tip, Utc::now(), Act::Reserve(sample.reservation.clone()), &sample.key).unwrap()
        };
        let (mut link, first) = entry(None);
        link.entry.number = before_tip;
        let tip = entry(Some(&link)).1;
        assert!(block_on(async { self.ledger().await.store.create(&entry_name(entries), tip.into()).await }).unwrap());
        let place = |number| match self {
            Self::Folder(folder) => folder.path().join(entry_name(number)),
            Self::Bucket(minio, _) => minio.folder().join(entry_name(number)).join("xl.meta"),
        };
        let filler = if let Self::Folder(_) = self { first } else { fs::read(place(entries)).unwrap() };
        (1..entries).for_each(|number| write(&place(number), &filler));
        // Otherwise the first durable write would wait for all of these.
        rustix::fs::sync();
        assert_eq!(block_on(self.ledger()).length(), entries);
    }
}

/// One real run, which the generated ones repeat under ids of their own.
struct Sample {
    key_file: PathBuf,
    key: SigningKey,
    events: Vec<Event>,
    reservation: Reservation,
    settlement: Settlement,
}

impl Sample {
    fn new(keys: &Path, steps: usize) -> Self {
        let (archive, key_file) = (tempfile::tempdir().unwrap(), keys.join("counterfoil.key"));
        let job = Job::new(&config(&folder_url(archive.path())), Vec::new(), &key_file, steps);
        if !key_file.exists() {
            let made = Command::new(binary()).args(["key", "generate", "--out"]).arg(keys).output().unwrap();
            assert!(made.status.success());
        }
        job.run();
        let act = |number| Link::read(number, &fs::read(archive.path().join(entry_name(number))).unwrap()).unwrap();
        let (Act::Reserve(reservation), Act::Settle(settlement)) = (act(1).entry.act, act(2).entry.act) else {
            panic!("a run reserves and then settles")
        };
        let data = job.home.path().join(".local/share/counterfoil");
        let events = StoredRun::list(&data).unwrap()[0].read().unwrap().events;
        let key = SigningKey::load(Some(key_file.as_os_str()), &data).unwrap();
        Self { key_file, key, events, reservation, settlement }
    }

    async fn reserve_and_settle(&self, archive: &Archive) {
        let mut ledger = archive.ledger().await;
        // Two writers of the same bytes would both have won.
        let reservation = Reservation { run: getrandom::u64().unwrap().to_string(), ..self.reservation.clone() };
        let reserved = ledger.append(&self.key, |_, _| Ok(Act::Reserve(reservation.clone()))).await.unwrap();
        let settlement = Settlement { reservation: reserved.entry.number, ..self.settlement.clone() };
        ledger.append(&self.key, |_, _| Ok(Act::Settle(settlement.clone()))).await.unwrap();
    }

    /// Writes a bundle for the run that `reserved` names.
    fn repeat(&self, mut journal: Journal, reserved: &Link, archive: &Path) -> Settlement {
        let Act::Reserve(reservation) = &reserved.entry.act else { panic!("not a reservation") };
        for Event { mut payload, content, redactions, parent_call_id, .. } in self.events.iter().cloned() {
            if let Payload::SessionStarted(started) = &mut payload {
                started.identity.insert("repository".into(), reservation.repository.clone().unwrap());
                let place = started.ledger.as_mut().unwrap();
                (place.entry, place.digest) = (reserved.entry.number, reserved.digest.clone());
                place.archive = folder_url(archive);
            }
            journal.append(payload, content, redactions, parent_call_id).unwrap();
        }
        let results = Results { answer: Some(ANSWER), findings: None };
        let bundle = UnsignedBundle::new(&journal, &self.key, results, false).unwrap();
        for (name, bytes) in bundle.signed_files(&self.key, true) {
            write(&archive.join("runs").join(journal.run()).join(name), bytes);
        }
        fs::remove_dir_all(journal.dir()).unwrap();
        Settlement { reservation: reserved.entry.number, head: journal.chain().head.clone(), ..self.settlement.clone() }
    }

    fn make_archive(&self, archive: &Path, runs: usize) {
        // Making and deleting a journal is much quicker in memory.
        let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let tip = std::sync::Mutex::new(None::<Link>);
        let append = |act| {
            let mut tip = tip.lock().unwrap();
            let at = Link::time_after(tip.as_ref(), Utc::now());
            let (link, bytes) = Link::after(tip.as_ref(), at, act, &self.key).unwrap();
            *tip = Some(link.clone());
            drop(tip);
            write(&archive.join(entry_name(link.entry.number)), bytes);
            link
        };
        let makers = thread::available_parallelism().map_or(1, usize::from);
        in_parallel(makers, |maker| {
            for number in (maker..runs).step_by(makers) {
                let journal = Journal::create(scratch.path()).unwrap();
                let (run, repository) = (journal.run().to_owned(), Some(format!("example/service-{}", number % 200)));
                let reserved = append(Act::Reserve(Reservation { run, repository, ..self.reservation.clone() }));
                append(Act::Settle(self.repeat(journal, &reserved, archive)));
            }
        });
    }
}

fn overhead(options: &Options, sample: &Sample) -> bool {
    println!("| Store | Entries | Reserve and settle ms | Run ms | Added to it, with the upload, ms |");
    println!("|---|--:|--:|--:|--:|");
    let mut holds = true;
    for entries in [0, options.entries] {
        for (name, archive) in Archive::of_each_kind() {
            archive.fill(entries, sample);
            let (with, without) = (archive.job(sample), Job::new("", Vec::new(), &sample.key_file, 0));
            let turns: [&dyn Fn(); 3] =
                [&|| block_on(sample.reserve_and_settle(&archive)), &|| without.run(), &|| with.run()];
            let times: Vec<_> = (0..options.repeat).map(|_| turns.map(seconds)).collect();
            let [ledger, alone, archived] = [0, 1, 2].map(|turn| 1e3 * median(times.iter().map(|all| all[turn])));
            assert_eq!(block_on(archive.ledger()).length(), entries + 4 * options.repeat as u64);
            println!("| {name} | {entries} | {ledger:.1} | {alone:.1} | {:.1} |", archived - alone);
            holds &= ledger < LIMIT_MILLISECONDS;
        }
    }
    holds
}

fn rate(options: &Options, sample: &Sample) -> bool {
    println!("| Store | Jobs at once | Whole runs a second | Reserving and settling alone |");
    println!("|---|--:|--:|--:|");
    let mut holds = true;
    for (name, archive) in Archive::of_each_kind() {
        for &count in &options.jobs {
            let (jobs, runs): (Vec<_>, _) = ((0..count).map(|_| archive.job(sample)).collect(), count * options.repeat);
            let a_second = |run: &(dyn Fn(usize) + Sync)| {
                let before = block_on(archive.ledger()).length();
                let time = seconds(|| in_parallel(count, |job| (0..options.repeat).for_each(|_| run(job))));
                assert_eq!(block_on(archive.ledger()).length(), before + 2 * runs as u64);
                runs as f64 / time
            };
            let whole = a_second(&|job| jobs[job].run());
            let alone = a_second(&|_| block_on(sample.reserve_and_settle(&archive)));
            println!("| {name} | {count} | {whole:.1} | {alone:.1} |");
            holds &= whole >= LEAST_RUNS_A_SECOND;
        }
    }
    holds
}

fn export(options: &Options, sample: &Sample, work: &Path) -> bool {
    let (archive, runs) = (work.join("archive"), options.runs as u64);
    if !archive.exists() {
        println!("made {runs} runs in {:.0} s", seconds(|| sample.make_archive(&archive, options.runs)));
        rustix::fs::sync();
    }
    let (job, binary, from) = (Job::new("", Vec::new(), &sample.key_file, 0), binary(), folder_url(&archive));
    // A child's peak includes its parent's at the fork, so the small `time` stands between this and the export.
    let args = ["--format=%e %U %S %M", "--output=../usage", &binary, "export", "--from", &from, "--out", "../out"];
    job.execute("time", &args);
    let read = |name| fs::read_to_string(job.home.path().join(name)).unwrap();
    let usage: Vec<f64> = read("usage").split_whitespace().map(|figure| figure.parse().unwrap()).collect();
    let (wall, cpu, megabytes) = (usage[0], usage[1] + usage[2], usage[3] * 1024.0 / 1e6);
    println!("{runs} runs of {} steps: {wall:.1} s, {cpu:.1} s of CPU, {megabytes:.0} MB", options.steps);
    let report: Value = serde_json::from_str(&read("out/evidence/report.json")).unwrap();
    assert_eq!(report["runs"]["by_reason"], json!({"completed": runs}));
    assert_eq!(report["tokens"]["total"], runs * sample.settlement.used.tokens);
    assert_eq!(report["ledger"]["entries"], 2 * runs);
    wall < LIMIT_SECONDS && megabytes < LIMIT_MB
}

fn main() -> ExitCode {
    let (options, scratch) = (Options::parse(), tempfile::tempdir().unwrap());
    let work = std::path::absolute(options.keep.as_deref().unwrap_or(scratch.path())).unwrap();
    let sample = Sample::new(&work.join("key"), options.steps);
    let missed = options.parts.iter().filter(|part| match part {
        Part::Overhead => !overhead(&options, &sample),
        Part::Rate => !rate(&options, &sample),
        Part::Export => !export(&options, &sample, &work),
    });
    ExitCode::from(u8::from(missed.count() > 0))
}

fn binary() -> String {
    let given = std::env::var("COUNTERFOIL").unwrap_or_else(|_| env!("CARGO_BIN_EXE_counterfoil").into());
    std::path::absolute(given).unwrap().display().to_string()
}

fn config(url: &str) -> String {
    format!("[archive]\nurl = '{url}'\n{ALLOWANCE}")
}

fn folder_url(folder: &Path) -> String {
    format!("file://{}", folder.display())
}

fn entry_name(number: u64) -> String {
    format!("ledger/{number:012}.jsonl")
}

fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    let again = |_| fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, &bytes));
    fs::write(path, &bytes).or_else(again).unwrap();
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn in_parallel(count: usize, work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| (0..count).for_each(|number| drop(scope.spawn(move || work(number)))));
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn median(times: impl Iterator<Item = f64>) -> f64 {
    let mut times: Vec<_> = times.collect();
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
