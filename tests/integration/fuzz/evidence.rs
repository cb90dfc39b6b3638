//! What an auditor is handed, and what a later run reads back.

use std::ffi::OsStr;
use std::fs;
use std::io::{Cursor, Write};

use counterfoil::changes::binary_hunks;
use counterfoil::evidence::OpenedBundle;
use counterfoil::evidence::journal::RecordedSession;
use counterfoil::evidence::ledger::{Entry, Link};
use counterfoil::evidence::signing::timestamp::{Authorities, Timestamp};
use counterfoil::evidence::signing::{Envelope, IdentityTrust, PublicKey, Signers, SigningKey};
use serde_json::json;
use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

use super::samples::{examples, fixture, key, printed_by, samples, sealed};
use super::{fuzz, fuzz_text};

pub fn keys() {
    fuzz_text(&samples("tests/formats/v1", "*.{key,pub,pem}"), 1, |text| {
        let as_pem = text.contains("-----BEGIN").then_some(OsStr::new(text));
        let private = as_pem.and_then(|pem| SigningKey::existing(Some(pem), &fixture("data")).ok().flatten());
        if let Some(key) = &private {
            key.public().unwrap().verify(b"a", &key.sign(b"a", "b", "c")).unwrap();
        }
        let public = PublicKey::parse(text).inspect(|key| assert!(PublicKey::parse(key.line()).is_some()));
        private.is_some() | public.is_some() | Authorities::from_pem(text).is_some()
    });
}

/// A signature holds for one message.
pub fn signatures() {
    let (key, sums) = (key(), sealed("evidence/SHA256SUMS"));
    let statement = serde_json::from_slice::<Envelope>(&sealed("evidence/attestation.dsse.json")).unwrap().statement();
    fuzz_text(
        &["SHA256SUMS.minisig", "attestation.dsse.json"].map(|name| sealed(&format!("evidence/{name}"))),
        1,
        move |text| {
            assert!(key.verify(b"other", text).is_err());
            let envelope = serde_json::from_str::<Envelope>(text).ok().filter(|envelope| envelope.is_signed_by(&key));
            assert!(envelope.as_ref().is_none_or(|envelope| envelope.statement() == statement));
            envelope.is_some() || key.verify(&sums, text).is_ok()
        },
    );
}

/// A timestamp holds for one time.
pub fn timestamps() {
    let [reply, data] = ["tsr", "dsse.json"].map(|kind| sealed(&format!("evidence/attestation.{kind}")));
    let roots = Authorities::from_pem(&fs::read_to_string(fixture("tsa-root.pem")).unwrap()).unwrap();
    let time = Timestamp::read(&reply, &data).unwrap().time;
    fuzz(&[reply], 1, move |reply| {
        let stamp = Timestamp::read(reply, &data).ok().filter(|stamp| stamp.vouched_for(&roots).is_ok());
        stamp.inspect(|stamp| assert_eq!(stamp.time, time)).is_some()
    });
}

pub fn patch_literals() {
    let patch = printed_by("git init -q; (printf '\\0'; seq 60) >a; git add a; git diff --cached --binary");
    fuzz(&[patch], 1, |patch| binary_hunks(patch).flatten().count() > 0);
}

/// A journal and its transcript are read whole or not at all.
pub fn journals() {
    let [journal, transcript] =
        [&samples("tests/formats/v1/bundle/evidence", "*.jsonl")[0], &sealed("transcript.jsonl")];
    fuzz(&[[journal, &b"\x01"[..], transcript].concat()], 4, |both| {
        let (journal, rest) = both.split_at(memchr::memchr(1, both).unwrap_or(0));
        let Ok(past) = RecordedSession::of(journal.to_vec(), rest.get(1..).unwrap_or_default()) else { return false };
        assert_eq!(past.events.len(), memchr::memchr_iter(b'\n', journal).count());
        true
    });
}

/// Only an entry as it was signed is read. Whatever a key's holder signs, the next entry can be read after it.
pub fn ledger_entries() {
    let key = SigningKey::existing(None, &fixture("data")).unwrap().unwrap();
    let (at, amounts) = ("2030-01-02T03:04:05Z".parse().unwrap(), json!({"tokens": 900, "cost_millionths": 20}));
    let covers = json!([{"name": "a", "period": "2030-01", "caps": {"tokens": 5000}}]);
    let acts = [
        json!({"reserve": {"run": "r", "repository": "a/b", "grant": amounts, "currency": "EUR", "allowances": covers}}),
        json!({"erase": {"runs": ["r"], "in_part": ["r"], "by": "a", "reason": "b"}}),
        json!({"settle": {"reservation": 1, "head": "h", "used": amounts, "accounts": ["2030-01/a"], "attachments": {"a": 1}}}),
        json!({"release": {"reservation": 1, "by": "a", "reason": "b"}}),
    ];
    let (mut tip, mut stored) = (None, Vec::new());
    for act in acts {
        let (link, bytes) = Link::after(tip.as_ref(), at, serde_json::from_value(act).unwrap(), &key).unwrap();
        tip = Some(link);
        stored.push(bytes);
    }
    fuzz(&stored.clone(), 1, move |bytes| {
        let line = bytes.split(|&byte| byte == b'\n').next().unwrap();
        let claimed = serde_json::from_slice::<Entry>(line).ok();
        let number = claimed.as_ref().map_or(1, |entry| entry.number);
        assert_eq!(Link::read(number, bytes).is_ok(), stored.iter().any(|entry| entry == bytes));

        let signature = json!({"signature": key.sign_plainly(&[b"counterfoil ledger\n", line].concat())});
        let Ok(tip) = Link::read(number, &[line, format!("\n{signature}\n").as_bytes()].concat()) else { return false };
        let next = Link::after(Some(&tip), Link::time_after(Some(&tip), at), tip.entry.act.clone(), &key);
        assert_eq!(next.is_err(), number == u64::MAX);
        let Ok((next, bytes)) = next else { return false };
        assert!(next.entry.number > number && next.entry.at >= tip.entry.at);
        assert_eq!(Link::read(next.entry.number, &bytes).unwrap().entry, next.entry);
        true
    });
}

/// A key that the file does not list is never admitted.
pub fn signers_files() {
    let mut files = examples("toml");
    files.retain(|file| file.starts_with(b"[[signers]]"));
    let line = key().line().to_owned();
    files.push(
        format!("[[signers]]\nname = 'a'\nkey = '{line}'\nrepositories = ['*']\nsince = '2026-01-01T10:00:00+02:00'")
            .into(),
    );
    let at = "2026-06-01T00:00:00Z".parse().unwrap();
    fuzz_text(&files, 1, move |text| {
        let Ok(signers) = Signers::parse(text) else { return false };
        let keys = signers.keys();
        assert!(keys.iter().any(|key| key.line() == line) || signers.admits(&line, Some("acme/shop"), at).is_err());
        for key in keys {
            assert!(signers.admits(key.line(), None, at).is_err() || text.contains(['*', '\\']));
            let signer = signers.admits(key.line(), Some("acme/shop"), at);
            assert!(
                signer.is_err() || signer.is_ok_and(|it| !it.name.is_empty() && !it.name.contains(char::is_control))
            );
        }
        true
    });
}

/// Unpacking makes no link, writes only in its own folder, and leaves nothing behind.
pub fn zipped_bundles() {
    let zips = [(CompressionMethod::Stored, ""), (CompressionMethod::Deflated, "out/")].map(|(method, top)| {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::DEFAULT.compression_method(method).large_file(top.is_empty());
        zip.add_directory(format!("{top}evidence"), options).unwrap();
        for name in [format!("{top}evidence/SHA256SUMS"), format!("{top}answer.md"), "__MACOSX/._a".into()] {
            zip.start_file(name, options).unwrap();
            zip.write_all(b"one one one one\n").unwrap();
        }
        zip.finish().unwrap().into_inner()
    });
    let scratch = tempfile::tempdir().unwrap();
    let (file, temp) = (scratch.path().join("bundle.zip"), scratch.path().join("a/b/c"));
    fs::create_dir_all(&temp).unwrap();
    fuzz(&zips, 1, move |zip| {
        let everything = || ignore::WalkBuilder::new(scratch.path()).standard_filters(false).build().flatten();
        fs::write(&file, zip).unwrap();
        let before = everything().count();
        let opened = OpenedBundle::at(&file, &temp).map(|bundle| {
            assert!(bundle.dir.canonicalize().unwrap().starts_with(temp.canonicalize().unwrap()));
            assert!(everything().all(|entry| !entry.path_is_symlink()));
        });
        assert_eq!(everything().count(), before);
        opened.is_ok()
    });
}

/// No changed Sigstore bundle proves another job or statement. The sample is a run's, signed at `keyless_mock.cjs`.
pub fn keyless_bundles() {
    let (root, subject) = (include_str!("keyless/trusted_root.json"), include_bytes!("keyless/attestation.dsse.json"));
    let trust = IdentityTrust::new(root, "https://token.actions.githubusercontent.com", "*", &[], false).unwrap();
    let proven = move |bundle: &str| trust.check(bundle, subject).map(|proof| json!(proof));
    let sample = include_str!("keyless/evidence.sigstore.json");
    let original = proven(sample).unwrap();
    fuzz_text(&[sample], 4, move |bundle| proven(bundle).inspect(|proof| assert_eq!(*proof, original)).is_ok());
}
