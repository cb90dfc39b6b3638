use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::bundle::layout::{REPORT, SIGNATURE};
use super::*;
use crate::evidence::event::{Content, Payload};
use crate::evidence::journal::{Journal, JournalReader};
use crate::evidence::signing::SigningKey;

const HOSTILE: &str = "=cmd|'<script>alert(1)</script>";

struct Session {
    root: tempfile::TempDir,
    key: SigningKey,
    journal: Journal,
}

impl Session {
    fn start(factors: Value) -> Self {
        let root = tempfile::tempdir().unwrap();
        let (key, journal) = (SigningKey::load(None, root.path()).unwrap(), Journal::create(root.path()).unwrap());
        let started = json!({
            "version": "0", "signer": key.signer(), "replayed": false, "strict": true, "other_providers": [],
            "provider": {"id": "p", "model": "m", "api": "chat", "host": "h", "factors": factors},
            "limits": {"session_tokens": 10000, "warn_at": 0.8, "max_iterations": 9, "timeout_ms": 60000},
            "sources": [], "tools": ["bash"],
        });
        let mut session = Self { root, key, journal };
        session.add("SessionStarted", started);
        session
    }

    fn add(&mut self, kind: &str, payload: Value) {
        let payload: Payload = serde_json::from_value(json!({"type": kind, "payload": payload})).unwrap();
        self.journal.append(payload, Some(Content::text("private words")), Default::default(), None).unwrap();
    }

    fn request(&mut self, bound: u64) {
        let fields = json!({"provider": "p", "model": "m", "purpose": "turn", "attempt": 1, "input_bound": bound, "output_cap": 1, "saved_tokens": 0});
        self.add("ModelRequested", fields);
    }

    fn usage(&mut self, model: &str, input: u64, output: u64) {
        let fields = json!({
            "provider": "p", "model": model, "purpose": "turn", "input": input, "output": output, "cached": 0,
            "estimated": false, "charged": input + output,
        });
        self.add("Usage", fields);
    }

    fn out(&self) -> PathBuf {
        self.root.path().join("out")
    }

    fn seal(&self) -> Result<Sealed, ExportError> {
        let details = true;
        UnsignedBundle::new(
            &self.journal,
            &self.key,
            super::Results { answer: Some("answer"), findings: Some(&[]) },
            details,
        )?
        .seal(Destination::claim(&self.out(), Path::new("."))?, &self.key)
    }

    fn holds(&self) -> bool {
        verify(&self.out(), self.key.public().as_slice(), &super::Demands::default()).ok
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.out().join(EVIDENCE).join(name)).unwrap()
    }
}

#[test]
fn every_changed_byte_and_every_cut_breaks_the_chain_or_moves_its_head() {
    let mut session = Session::start(Value::Null);
    session.request(5);
    session.usage("m", 3, 1);
    let lines = fs::read(session.journal.dir().join("journal.jsonl")).unwrap();
    let passes = |lines: &[u8]| {
        Report::compute(&mut JournalReader::new(lines)).is_ok_and(|report| report.chain == *session.journal.chain())
    };
    assert!(passes(&lines));
    for index in 0..lines.len() {
        let mut changed = lines.clone();
        changed[index] ^= 1;
        assert!(!passes(&changed) && !passes(&lines[..index]), "byte {index}");
    }
}

#[test]
fn every_byte_of_the_signature_file_counts() {
    let session = Session::start(Value::Null);
    session.seal().unwrap();
    assert!(session.holds());
    let signature = session.text(SIGNATURE).into_bytes();
    for index in 0..signature.len() {
        let mut changed = signature.clone();
        changed[index] ^= 1;
        fs::write(session.out().join(EVIDENCE).join(SIGNATURE), changed).unwrap();
        assert!(!session.holds(), "byte {index}");
    }
}

#[test]
fn hostile_names_stay_text_and_declared_factors_give_an_estimate() {
    let mut session = Session::start(json!({"wh_per_mtoken": 300.0, "gco2_per_kwh": 50.0, "source": HOSTILE}));
    session.usage(HOSTILE, 1500, 500);
    session.add("ToolCall", json!({"call_id": HOSTILE, "tool": "bash"}));
    session.add("PermissionDecided", json!({"call_id": HOSTILE, "tool": "bash", "decision": "deny", "rule": HOSTILE}));
    session.seal().unwrap();
    assert!(session.holds());
    let report: Value = serde_json::from_str(&session.text(REPORT)).unwrap();
    assert_eq!((&report["co2e"]["wh"], &report["co2e"]["gco2e"]), (&json!(0.6), &json!(0.03)));
    let page = session.text("report.html");
    assert!(!page.contains("<script") && page.contains("Denied actions: 1") && page.contains("0.6 Wh"));
    for table in ["tokens.csv", "actions.csv"] {
        assert!(session.text(table).contains(",'=cmd") && !session.text(table).contains(",="));
    }
}

#[test]
fn a_journal_altered_during_the_run_is_not_signed() {
    let mut session = Session::start(Value::Null);
    session.usage("m", 900, 1);
    let path = session.journal.dir().join("journal.jsonl");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(":900,", ":100,")).unwrap();
    assert!(matches!(session.seal(), Err(ExportError::Altered(_))));
}

#[test]
fn a_folder_has_one_claimant_and_one_bundle() {
    let session = Session::start(Value::Null);
    let first = Destination::claim(&session.out(), Path::new(".")).unwrap();
    assert!(matches!(Destination::claim(&session.out(), Path::new(".")), Err(ExportError::Busy(_))));
    UnsignedBundle::without_conversation(&session.journal, &session.key).unwrap().seal(first, &session.key).unwrap();
    assert!(Destination::claim(&session.out(), Path::new(".")).is_err());
    assert!(session.holds());
}

#[test]
fn the_operators_own_link_is_followed_and_other_files_stay() {
    let session = Session::start(Value::Null);
    let real = session.root.path().join("real");
    fs::create_dir(&real).unwrap();
    fs::write(real.join("events.log"), "kept").unwrap();
    symlink(&real, session.out()).unwrap();
    assert_eq!(session.seal().unwrap().displaced, None);
    assert!(session.holds() && real.join("events.log").exists());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn each_attempt_is_billed_refused_or_left_open(attempts in prop::collection::vec((0..3, 0..3u8, 1..9999u64), 0..12)) {
        let mut session = Session::start(Value::Null);
        let (mut billed, mut open) = (0, 0);
        for &(ending, model, tokens) in &attempts {
            session.request(tokens);
            match ending {
                0 => {
                    session.usage(&model.to_string(), tokens, 1);
                    billed += tokens + 1;
                }
                1 => session.add("Error", json!({"code": "provider", "message": "refused", "fatal": false})),
                _ => open += tokens + 1,
            }
        }
        let lines = fs::read(session.journal.dir().join("journal.jsonl")).unwrap();
        let tokens = Report::compute(&mut JournalReader::new(lines.as_slice())).unwrap().tokens;
        prop_assert_eq!((tokens.totals.total, tokens.open_reservation), (billed, open));
        prop_assert_eq!(tokens.by_model.iter().map(|row| row.totals.total).sum::<u64>(), billed);
        prop_assert_eq!(tokens.requests, attempts.len() as u64);
    }
}
