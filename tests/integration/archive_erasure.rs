//! `counterfoil archive`: erasure reaches the archive with a record, and a bundle can be delivered late.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use chrono::{TimeDelta, Utc};
use counterfoil::evidence::ledger::{Act, Link, Release};
use counterfoil::evidence::signing::SigningKey;
use serde_json::{Value, json};

use crate::support::{CONFIG, DATA, Job, Model, Reply, Run, documented, read, write};

const FOR_GOOD: [&str; 5] = ["--by", "records office", "--reason", "request 17", "--yes"];

fn archived_job(more_settings: &str) -> Job {
    let job = Job::new();
    job.sh("git init -q; git commit -q --allow-empty -m start");
    let allowance = "[[allowances]]\nname = 'all'\ntokens = '100m'\n";
    job.write(
        CONFIG,
        format!("{more_settings}\n[archive]\nurl = 'file://{}/archive'\n{allowance}", job.root.display()),
    );
    job
}

/// The run's id, and the run.
fn attempt(job: &Job, replies: impl IntoIterator<Item = Reply>, args: &[&str]) -> (String, Run) {
    let run = job.run(&Model::script(replies), &[&["--details", "--policy", "edit"], args].concat());
    let started = run.events_of("SessionStarted").pop().unwrap_or_else(|| panic!("{run:?}"));
    (started["payload"]["run"].as_str().or(started["session"].as_str()).unwrap().to_owned(), run)
}

#[track_caller]
fn work(job: &Job, replies: impl IntoIterator<Item = Reply>, args: &[&str]) -> String {
    let (id, run) = attempt(job, replies, args);
    ok(run);
    id
}

/// A run that settles but cannot upload, as a file stands in the place of its folder. Its bundle is `../out`.
fn not_uploaded(job: &Job, answer: &str, args: &[&str]) -> String {
    job.sh("mkdir -p ../archive/runs; mv ../archive/runs ../runs; touch ../archive/runs");
    let (id, run) = attempt(job, [Reply::text(answer)], &[&["--export", "../out"], args].concat());
    assert_eq!(run.says("counterfoil archive add").code, 1);
    job.sh("rm ../archive/runs; mv ../runs ../archive/runs");
    id
}

#[track_caller]
fn ok(run: Run) -> String {
    assert_eq!(run.code, 0, "{run:?}");
    run.stdout
}

fn erase(job: &Job, args: &[&str]) -> Run {
    job.cli(&[&["archive", "erase"], args, &FOR_GOOD].concat())
}

fn add(job: &Job) -> Run {
    job.cli(&["archive", "add", "../out"])
}

fn entry_path(job: &Job, number: usize) -> PathBuf {
    job.path(&format!("../archive/ledger/{number:012}.jsonl"))
}

/// Checks each signature, and the chain.
fn ledger(job: &Job) -> Vec<Link> {
    let stored = (1..).map_while(|number| Some((number as u64, fs::read(entry_path(job, number)).ok()?)));
    let links: Vec<_> = stored.map(|(number, bytes)| Link::read(number, &bytes).unwrap()).collect();
    assert!(links.windows(2).all(|pair| pair[1].entry.prev == pair[0].digest));
    links
}

fn acts(job: &Job, kind: &str) -> Vec<Value> {
    ledger(job).iter().filter_map(|link| json!(link.entry.act).get(kind).cloned()).collect()
}

fn lose_newest_entry(job: &Job) {
    fs::remove_file(entry_path(job, ledger(job).len())).unwrap();
}

fn files(job: &Job, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let root = job.path(folder);
    let paths = ignore::WalkBuilder::new(&root).standard_filters(false).build().flatten().map(|it| it.into_path());
    let named = |path: PathBuf| (path.strip_prefix(&root).unwrap().to_owned(), fs::read(&path).unwrap());
    paths.filter(|path| path.is_file()).map(named).collect()
}

/// The files of the archive that hold `text`, in any case.
fn holding(job: &Job, text: &str) -> Vec<String> {
    let holds = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase().contains(text);
    files(job, "../archive")
        .iter()
        .filter(|(_, bytes)| holds(bytes))
        .map(|(path, _)| path.display().to_string())
        .collect()
}

/// The names beside `evidence/` in an archived bundle, which must verify.
#[track_caller]
fn content(job: &Job, run: &str) -> Vec<String> {
    let bundle = format!("../archive/runs/{run}");
    ok(job.cli(&["verify", &bundle]));
    let names = files(job, &bundle).into_keys().filter(|path| !path.starts_with("evidence"));
    names.map(|path| path.display().to_string()).collect()
}

#[test]
fn a_run_is_erased_with_the_runs_that_resumed_it_and_all_still_verify() {
    let job = archived_job("");
    let first = work(&job, [write("a.txt", "walrus"), Reply::text("A walrus")], &[]);
    let second = work(&job, [Reply::text("More")], &["--resume", &first]);
    let other = work(&job, [Reply::text("An otter")], &[]);
    assert!(holding(&job, "walrus").contains(&format!("runs/{second}/transcript.jsonl")));

    let before = files(&job, "../archive");
    let preview = ok(job.cli(&["archive", "erase", "--run", &first, "--dry-run"]));
    assert!(preview.contains(&second) && !preview.contains(&other), "{preview}");
    assert_eq!(job.cli(&["archive", "erase", "--run", &first, "--by", "a", "--reason", "b"]).says("--yes").code, 1);
    assert_eq!(erase(&job, &["--run", &first, "--run", "../x"]).says("has no run ../x").code, 1);
    assert!(files(&job, "../archive") == before);

    assert!(ok(erase(&job, &["--run", &first])).contains("entry 7 records"));
    assert_eq!(holding(&job, "walrus"), [""; 0]);
    assert_eq!([content(&job, &first), content(&job, &second)], [["transcript.jsonl"]; 2]);
    assert_eq!(holding(&job, "otter").len(), 3);
    let mut erased = [&first, &second];
    erased.sort();
    assert_eq!(acts(&job, "erase"), [json!({"runs": erased, "by": "records office", "reason": "request 17"})]);
    assert!(ok(erase(&job, &["--run", &first])).contains("Nothing to erase"));
    assert_eq!(ledger(&job).len(), 7);
}

#[test]
fn retention_takes_old_runs_and_their_lines_in_newer_ones() {
    let job = archived_job("");
    let old = work(&job, [Reply::text("A walrus")], &[]);
    // An entry of tomorrow dates all later ones tomorrow.
    let (key, tomorrow) = (SigningKey::load(None, &job.path(DATA)).unwrap(), Utc::now() + TimeDelta::days(1));
    let act = Act::Release(Release { reservation: 1, by: "a".into(), reason: "b".into() });
    fs::write(entry_path(&job, 3), Link::after(ledger(&job).last(), tomorrow, act, &key).unwrap().1).unwrap();
    let new = work(&job, [Reply::text("An otter")], &["--resume", &old]);

    for age in ["1h", "6 Months"] {
        assert!(ok(erase(&job, &["--older-than", age])).contains("Nothing to erase"));
    }
    for age in ["6M", "6m", "90", "0d", "999999999years"] {
        assert_eq!(erase(&job, &["--older-than", age]).says("6months").code, 2);
    }
    ok(erase(&job, &["--older-than", "1ms"]));
    assert_eq!(holding(&job, "walrus"), [""; 0]);
    assert_eq!(content(&job, &old), ["transcript.jsonl"]);
    assert_eq!(content(&job, &new), ["answer.md", "transcript.jsonl"]);
    assert_eq!(holding(&job, "otter").len(), 2);
    assert_eq!(acts(&job, "erase")[0]["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn an_address_is_erased_in_any_case_and_a_journal_that_holds_it_is_named() {
    let job = archived_job("");
    let said = work(&job, [Reply::bash("echo otter"), Reply::text("Ask ANN@Example.com.")], &[]);
    let binary = work(&job, [Reply::bash(r"printf '\0%s@%s' ann example.com > a.bin"), Reply::done()], &[]);
    let other = work(&job, [Reply::text("Ask joann@example.com.")], &[]);
    // It comes last, since later runs would be told of its file.
    let named = work(&job, [write("ann@example.com", "x"), Reply::done()], &[]);
    assert!(content(&job, &binary).contains(&"changes.patch".to_owned()));

    for (by, reason) in [("a", "for Ann@example.com"), ("a", "for bo@example.com"), ("ANN@example.com", "b")] {
        let refused =
            job.cli(&["archive", "erase", "--address", "ann@example.com", "--by", by, "--reason", reason, "--yes"]);
        assert_eq!(refused.says("nothing can be erased from the ledger").code, 1);
    }
    assert_eq!(erase(&job, &["--address", "ann"]).says("whole address").code, 2);
    let told = ok(erase(&job, &["--address", "Ann@example.COM"]));
    assert!(told.contains(&format!("The signed journal of run {named} still holds the address;")), "{told}");
    assert!(told.matches("signed journal").count() == 1 && !told.contains('@') && !told.contains(&other), "{told}");
    let may_stay = [format!("runs/{named}/evidence/"), format!("runs/{other}/")];
    assert!(holding(&job, "ann@example.com").iter().all(|path| may_stay.iter().any(|start| path.starts_with(start))));
    assert_eq!(content(&job, &said), ["transcript.jsonl"]);
    assert_eq!(holding(&job, "otter"), [format!("runs/{said}/transcript.jsonl")]);
    assert_eq!(content(&job, &binary), ["answer.md", "timeline.txt", "transcript.jsonl"]);
    assert_eq!(holding(&job, "joann@").len(), 3);
}

#[test]
fn a_masked_address_is_found_with_the_key_that_masked_it() {
    let job = archived_job("");
    job.write("a.txt", "Ann.Lee@firm.internal owns a walrus").write("b.txt", "bo@firm.internal owns an otter");
    let run = work(&job, [read("a.txt"), read("b.txt"), Reply::done()], &[]);
    assert!(holding(&job, "firm.internal").is_empty() && !holding(&job, "walrus").is_empty());

    let args = [&["archive", "erase", "--address", "ann.lee@firm.internal"][..], &FOR_GOOD].concat();
    let elsewhere = ok(Run::of(job.command(&args).env("XDG_DATA_HOME", job.root.join("other"))));
    assert!(elsewhere.contains(&format!("signed by {} (runs: 1)", ledger(&job)[0].entry.signer)), "{elsewhere}");
    assert!(!ok(job.cli(&args)).contains("are masked"));
    assert_eq!(holding(&job, "walrus"), [""; 0]);
    assert_eq!(holding(&job, "otter"), [format!("runs/{run}/transcript.jsonl")]);
    assert_eq!(content(&job, &run), ["answer.md", "transcript.jsonl"]);
}

#[test]
fn a_failed_erasure_is_on_record_and_can_be_repeated() {
    let job = archived_job("");
    let [stuck, other] = ["A walrus", "An otter"].map(|answer| work(&job, [Reply::text(answer)], &[]));
    let draft = format!("../archive/runs/{stuck}/answer.md#1");
    fs::create_dir(job.path(&draft)).unwrap();
    let both = ["--run", &stuck, "--run", &other];
    assert_eq!(erase(&job, &both).says("the erasure is incomplete").says(&stuck).code, 1);
    assert_eq!((holding(&job, "walrus").len(), holding(&job, "otter").len(), acts(&job, "erase").len()), (1, 0, 1));

    fs::remove_dir(job.path(&draft)).unwrap();
    job.write(&draft, "A walrus");
    ok(erase(&job, &both));
    assert_eq!(holding(&job, "walrus"), [""; 0]);
    assert_eq!(content(&job, &stuck), ["transcript.jsonl"]);
}

#[test]
fn nothing_is_erased_without_a_record_and_a_damaged_entry_stops_no_other_erasure() {
    let job = archived_job("");
    let [run, lost] = ["A walrus", "An otter"].map(|answer| work(&job, [Reply::text(answer)], &[]));
    fs::create_dir(entry_path(&job, 5)).unwrap();
    assert_eq!(erase(&job, &["--run", &run]).says("cannot write ledger/").code, 1);
    assert_eq!(holding(&job, "walrus").len(), 3);

    fs::remove_dir(entry_path(&job, 5)).unwrap();
    fs::write(entry_path(&job, 3), "damaged").unwrap();
    let erased = erase(&job, &["--run", &run, "--run", &lost]);
    assert_eq!(erased.says("000000000003.jsonl").says("has no reservation of runs/").code, 1);
    assert_eq!((holding(&job, "walrus").len(), holding(&job, "otter").len()), (0, 3));
    assert!(!fs::read_to_string(entry_path(&job, 5)).unwrap().contains(&lost));
}

#[test]
fn many_runs_are_named_in_several_small_entries() {
    let (job, mut tip) = (archived_job(""), None);
    let key = SigningKey::load(None, &job.path(DATA)).unwrap();
    for number in 1..=101 {
        let reserve = json!({"reserve": {"run": format!("{number:032}"), "grant": {}, "allowances": []}});
        let (link, bytes) =
            Link::after(tip.as_ref(), Utc::now(), serde_json::from_value(reserve).unwrap(), &key).unwrap();
        tip = Some(link);
        job.write(entry_path(&job, number).to_str().unwrap(), bytes);
        job.write(&format!("../archive/runs/{number:032}/answer.md"), "ann@example.com");
    }
    let line = documented("docs/sessions.md", "archive erase --address");
    let program = PathBuf::from(env!("CARGO_BIN_EXE_counterfoil"));
    job.sh(&format!("export USER=clerk PATH='{}':$PATH\n{line}", program.parent().unwrap().display()));
    assert_eq!(holding(&job, "ann@"), [""; 0]);
    assert_eq!(
        acts(&job, "erase").iter().map(|act| act["runs"].as_array().unwrap().len()).collect::<Vec<_>>(),
        [100, 1]
    );
}

#[test]
fn a_bundle_that_was_not_uploaded_is_added_once_it_verifies() {
    let job = archived_job("");
    let run = not_uploaded(&job, "A walrus", &[]);
    assert!(ok(erase(&job, &["--older-than", "1ms"])).contains(&format!("No whole bundle has arrived for run {run}")));
    let untrusted = Run::of(job.command(&["archive", "add", "../out"]).env("XDG_DATA_HOME", job.root.join("other")));
    assert_eq!(untrusted.code, 6);
    let answer = job.read("../out/answer.md");
    assert_eq!(add(job.write("../out/answer.md", "An otter")).says("answer.md").code, 6);
    assert!(files(&job, "../archive/runs").is_empty());

    fs::remove_file(job.path("../out/answer.md")).unwrap();
    assert_eq!(add(&job).says("but not its answer.md").code, 1);
    job.write("../out/answer.md", answer);
    for _ in 0..2 {
        assert!(ok(add(&job)).contains("Entry 2 had already settled it"));
    }
    assert!(files(&job, &format!("../archive/runs/{run}")) == files(&job, "../out"));
    assert_eq!(ledger(&job).len(), 2);
}

#[test]
fn adding_a_bundle_clears_what_its_killed_upload_left() {
    let job = archived_job("");
    let folder = format!("../archive/runs/{}", not_uploaded(&job, "A walrus", &[]));
    for draft in ["answer.md#1", "evidence/report.html#1", "evidence/journal/run.jsonl#2"] {
        job.write(&format!("{folder}/{draft}"), "half");
    }
    ok(add(&job));
    assert!(files(&job, &folder) == files(&job, "../out"));
    ok(job.cli(&["export", "--from", &format!("file://{}/archive", job.root.display()), "--out", "../audit"]));
}

#[test]
fn a_run_is_settled_once_however_many_add_it() {
    let job = archived_job("");
    work(&job, [Reply::done()], &["--export", "../out"]);
    let settled = ledger(&job).pop().unwrap().entry;
    lose_newest_entry(&job);
    let said = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(|| ok(add(&job)))).map(|it| it.join().unwrap()));
    assert!(said.iter().all(|said| said.contains("Entry 2")), "{said:?}");
    let links = ledger(&job);
    assert_eq!((links.len(), &links[1].entry.act, &links[1].entry.standing), (2, &settled.act, &settled.standing));
}

#[test]
fn a_bundle_of_another_ledger_is_refused() {
    let job = archived_job("");
    work(&job, [Reply::done()], &["--export", "../out"]);
    job.sh("rm -r ../archive/*");
    assert_eq!(add(&job).says("does not hold that reservation").code, 1);
    work(&job, [Reply::done()], &[]);
    let before = files(&job, "../archive");
    assert_eq!(add(&job).says("does not hold that reservation").code, 1);

    let settings = job.read(CONFIG);
    work(job.write(CONFIG, ""), [Reply::done()], &["--export", "../plain"]);
    assert_eq!(job.write(CONFIG, settings).cli(&["archive", "add", "../plain"]).says("made no reservation").code, 1);
    assert!(files(&job, "../archive") == before);
}

#[test]
fn erased_content_is_not_brought_back() {
    let job = archived_job("");
    let run = not_uploaded(&job, "A walrus", &[]);
    lose_newest_entry(&job);
    assert_eq!(erase(&job, &["--run", &run]).says("may still upload").code, 1);
    assert!(ok(add(&job)).contains("since entry 2 erased"));
    assert_eq!((content(&job, &run).len(), acts(&job, "settle").len()), (0, 1));
    ok(erase(&job, &["--run", &run]));
    assert_eq!(holding(&job, "walrus"), [""; 0]);
}

#[test]
fn erased_content_is_not_brought_back_by_a_run_that_resumed_it() {
    let job = archived_job("");
    let first = work(&job, [Reply::text("A walrus")], &[]);
    let second = not_uploaded(&job, "More", &["--resume", &first]);
    ok(erase(&job, &["--run", &first]));
    for _ in 0..2 {
        assert!(ok(add(&job)).contains("since entry 5 erased"));
    }
    assert_eq!((content(&job, &second).len(), holding(&job, "walrus").len()), (0, 0));
    assert_eq!(
        acts(&job, "erase").iter().map(|act| &act["runs"]).collect::<Vec<_>>(),
        [&json!([first]), &json!([second])]
    );
}

#[test]
fn only_the_evidence_of_a_sensitive_session_is_added() {
    let model = Model::script([read("hr/pay.txt"), Reply::text("A walrus")]);
    let provider = format!("id = 'desk'\nbase_url = '{}'\nmodel = 'm'\njurisdiction = 'local'", model.url());
    let rules = "[classification]\npaths = ['hr/**']\n[routing]\nlocal = 'desk'";
    let job = archived_job(&format!("default_provider = 'desk'\n[[providers]]\n{provider}\n{rules}"));
    let ran = Run::of(&mut job.write("hr/pay.txt", "95000").configured(&["--details"]));
    ran.ended("completed", 0);
    let run = ran.events()[0]["session"].as_str().unwrap().to_owned();
    let bundle = format!("{DATA}/sessions/{run}/bundle");
    assert!(job.read(&format!("{bundle}/answer.md")).contains("walrus"));
    job.sh("rm -r ../archive/runs");
    lose_newest_entry(&job);
    assert!(ok(job.cli(&["archive", "add", &bundle])).contains("only its evidence"));
    assert_eq!((content(&job, &run).len(), &acts(&job, "settle")[0]["attachments"]), (0, &json!({})));
}

#[test]
fn a_key_that_no_auditor_knows_signs_no_entry() {
    let job = archived_job("");
    let run = work(&job, [Reply::done()], &["--export", "../out"]);
    lose_newest_entry(&job);
    job.write("../signer.pub", format!("untrusted comment: runner\n{}\n", ledger(&job)[0].entry.signer));
    let before = files(&job, "../archive");
    let erase = [&["archive", "erase", "--run", &run][..], &FOR_GOOD].concat();
    for args in [&erase[..], &["archive", "add", "../out", "--key", "../signer.pub"]] {
        let elsewhere = Run::of(job.command(args).env("XDG_DATA_HOME", job.root.join("other")));
        assert_eq!(elsewhere.says("set COUNTERFOIL_SIGNING_KEY").code, 1);
    }
    assert!(files(&job, "../archive") == before);
}

#[test]
fn the_fleet_report_holds_after_an_erasure_and_a_late_bundle() {
    let job = archived_job("");
    let url = format!("file://{}/archive", job.root.display());
    let export = |out: &str| job.cli(&["export", "--from", &url, "--out", out]);
    let first = work(&job, [Reply::text("Ask ann@example.com.")], &[]);
    not_uploaded(&job, "More", &["--resume", &first]);
    ok(erase(&job, &["--address", "ann@example.com"]));
    assert_eq!(export("../early").code, 6);
    ok(add(&job));
    ok(export("../late"));
    assert_eq!(holding(&job, "ann@"), [""; 0]);
}
