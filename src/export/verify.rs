//! Checks a bundle against a key that the caller trusts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use super::demands::Demands;
use super::inventory::{Inventory, open_regular, read_whole};
use super::report::{Record, Report};
use super::{
    ANSWER, PATCH, REPORT, SIGNATURE, SUMS, TIMELINE, TIMESTAMP, TRANSCRIPT, UNTRUSTED_COMMENT, attestation, figures,
    tables, trusted_comment,
};
use crate::journal::{Chain, check_transcript};
use crate::outcome::Reason;
use crate::signing::timestamp::{Authorities, Timestamp};
use crate::signing::{PublicKey, SignatureError, sha256};

/// Its strings may quote a hostile bundle.
#[derive(Debug, Serialize)]
pub struct Verification {
    pub ok: bool,
    /// Set, like `reason`, only when every check holds, and never for a fleet report.
    #[serde(flatten)]
    pub chain: Option<Chain>,
    /// How the run ended. A failed run has sound evidence too.
    pub reason: Option<Reason>,
    pub summary: Summary,
    pub checks: Vec<Check>,
}

impl Verification {
    pub fn is_of_fleet(&self) -> bool {
        self.checks.iter().any(|check| check.name == "fleet")
    }
}

/// Separate answers, each false if its checks were not reached. None is proof unless the signer is trusted.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub intact: bool,
    pub signer_trusted: bool,
    /// The journal reaches the run's end, whatever the outcome.
    pub run_complete: bool,
    pub figures_recomputed: bool,
    /// Null if there was no patch to compare.
    pub patch_matches: Option<bool>,
    /// Null unless an authority that the caller trusts dated the attestation.
    pub time_attested: Option<DateTime<Utc>>,
    /// Of the answer, the transcript and the timeline; null if they were not reached.
    pub content: Option<Content>,
}

/// The state of files beside `evidence/`. Of several, the last in this order stands for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Absent,
    Present,
    Erased,
    Altered,
}

/// What the checks read, whether or not they hold.
struct Found {
    report: Report,
    journal: Vec<u8>,
    patch: Content,
    content: Content,
    time_attested: Option<DateTime<Utc>>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
}

/// What holds, or what does not.
pub(super) type Finding = Result<String, String>;

/// Without `keys` the signer is untrusted, and the rest is still checked.
pub fn verify(dir: &Path, keys: &[PublicKey], demands: &Demands) -> Verification {
    let mut checks = Vec::new();
    let mut note = |name, finding: Finding| {
        checks.push(Check { name, ok: finding.is_ok(), detail: finding.unwrap_or_else(|fault| fault) });
    };
    let found = run_checks(dir, keys, demands.authorities.as_ref(), &mut note);
    if found.is_none()
        && let Some(verification) = super::fleet::verify(dir, keys, demands)
    {
        return verification;
    }
    found.iter().flat_map(|found| demands.check(&found.report)).for_each(|(name, finding)| note(name, finding));
    let holds = |name| checks.iter().find(|check| check.name == name).map(|check| check.ok);
    let all = |names: &[&'static str]| names.iter().all(|name| holds(*name) == Some(true));
    let beside = found.as_ref().filter(|found| found.patch != Content::Absent).and(holds("patch"));
    let summary = Summary {
        intact: all(&["files", "journal", "attestation"]),
        signer_trusted: all(&["signer"]),
        run_complete: all(&["journal"]) && found.as_ref().is_some_and(|found| found.report.outcome.reason.is_some()),
        figures_recomputed: all(&["figures"]),
        patch_matches: beside.into_iter().chain(holds("given_patch")).reduce(|one, other| one && other),
        time_attested: found.as_ref().and_then(|found| found.time_attested).filter(|_| all(&["attestation"])),
        content: found.as_ref().map(|found| found.content),
    };
    let report = found.map(|found| found.report).filter(|_| checks.iter().all(|check| check.ok));
    let reason = report.as_ref().and_then(|report| report.outcome.reason);
    Verification { ok: report.is_some(), chain: report.map(|report| report.chain), reason, summary, checks }
}

/// The report and the journal's bytes of a bundle that holds, or else the first check that fails.
pub fn checked(dir: &Path, keys: &[PublicKey]) -> Result<(Report, Vec<u8>), String> {
    let mut fault = None;
    let found = run_checks(dir, keys, None, &mut |_, finding| fault = fault.take().or(finding.err()));
    found
        .filter(|_| fault.is_none())
        .map(|found| (found.report, found.journal))
        .ok_or_else(|| fault.unwrap_or_default())
}

fn run_checks(
    dir: &Path,
    keys: &[PublicKey],
    authorities: Option<&Authorities>,
    note: &mut dyn FnMut(&'static str, Finding),
) -> Option<Found> {
    let bundle = Inventory::read(dir).map_err(|fault| note("files", Err(fault))).ok()?;
    let signer = bundle.signer(keys);
    note("signer", signer.clone().map(|key| format!("signed by {}", key.line())));
    note("files", bundle.listed_files());
    let Record { report, content_digests } = bundle.record().map_err(|fault| note("journal", Err(fault))).ok()?;
    note("journal", bundle.signed_chain(&report.chain));
    let stored = bundle.stored_report().map_err(|fault| note("figures", Err(fault))).ok()?;
    note("figures", bundle.figures(&stored, &report));
    note("attestation", attestation::check(&report, &bundle.files, signer.ok()));
    let (time_attested, finding) =
        bundle.timestamp(authorities).map_or_else(|fault| (None, Err(fault)), |(time, detail)| (time, Ok(detail)));
    note("timestamp", finding);
    let [answer, timeline] = [("answer", ANSWER), ("timeline", TIMELINE)].map(|(check, name)| {
        let signed = &stored["attachments"][name];
        let (state, finding) = bundle.content(name, |file| {
            let digest = sha256(&read_whole(file).map_err(|cause| cause.to_string())?);
            if *signed == digest { Ok(0) } else { Err(format!("is not the signed {check}")) }
        });
        note(check, finding);
        if state == Content::Absent && signed.is_string() { Content::Erased } else { state }
    });
    let (patch, finding) = bundle.content(PATCH, |file| {
        let digest = sha256(&read_whole(file).map_err(|cause| cause.to_string())?);
        if report.patch_sha256() == Some(&digest) { Ok(0) } else { Err("is not the signed patch".to_owned()) }
    });
    note("patch", finding);
    let (transcript, finding) = bundle.content(TRANSCRIPT, |file| {
        check_transcript(BufReader::new(file), &content_digests).map_err(|fault| fault.to_string())
    });
    note("transcript", finding);
    // The two are sealed together, so a timeline shows that there was a transcript.
    let transcript =
        if transcript == Content::Absent && timeline != Content::Absent { Content::Erased } else { transcript };
    let (_, journal) = bundle.files.into_iter().find(|(name, _)| name.starts_with("journal/"))?;
    Some(Found { report, journal, patch, content: answer.max(timeline).max(transcript), time_attested })
}

impl Inventory {
    fn file(&self, name: &str) -> Result<&[u8], String> {
        self.files.get(name).map(Vec::as_slice).ok_or_else(|| format!("{name} is missing"))
    }

    fn text(&self, name: &str) -> Result<&str, String> {
        str::from_utf8(self.file(name)?).map_err(|_| format!("{name} is not UTF-8"))
    }

    /// minisign ignores changes outside the signed parts of its file. We do not.
    pub(super) fn signed_comment(&self) -> Result<&str, String> {
        match self.text(SIGNATURE)?.splitn(5, '\n').collect::<Vec<_>>()[..] {
            [first, signature, comment, last, ""]
                if first.strip_prefix("untrusted comment: ") == Some(UNTRUSTED_COMMENT)
                    && !signature.ends_with('\r')
                    && !last.ends_with('\r') =>
            {
                comment.strip_prefix("trusted comment: ")
            }
            _ => None,
        }
        .ok_or_else(|| format!("{SIGNATURE} is not as counterfoil writes it"))
    }

    pub(super) fn signer<'a>(&self, keys: &'a [PublicKey]) -> Result<&'a PublicKey, String> {
        let advice = "give the signer's public key with --key";
        if keys.is_empty() {
            return Err(format!("this machine has no key of its own; {advice}"));
        }
        for key in keys {
            match key.verify(self.file(SUMS)?, self.text(SIGNATURE)?) {
                Ok(()) => return Ok(key),
                Err(SignatureError::OtherKey) => {}
                Err(fault) => return Err(fault.to_string()),
            }
        }
        let trusted: Vec<_> = keys.iter().map(PublicKey::line).collect();
        Err(format!("{}, not by {}; {advice}", SignatureError::OtherKey, trusted.join(" or ")))
    }

    pub(super) fn listed_files(&self) -> Finding {
        let mut listed = BTreeMap::new();
        for (number, line) in (1..).zip(self.text(SUMS)?.lines()) {
            let (digest, name) = line.split_once("  ").ok_or_else(|| format!("{SUMS} line {number} is malformed"))?;
            if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
                return Err(format!("{SUMS} line {number} names a path that may leave the bundle: {name}"));
            }
            if listed.insert(name, digest).is_some() {
                return Err(format!("{SUMS} lists {name} twice"));
            }
        }
        let removed =
            listed.keys().filter(|name| !self.files.contains_key(**name)).map(|name| format!("{name} was removed"));
        let others = self.files.iter().filter_map(|(name, bytes)| match listed.get(name.as_str()) {
            Some(digest) => (*digest != sha256(bytes)).then(|| format!("{name} was changed")),
            None => (name != SUMS && name != SIGNATURE).then(|| format!("{name} was added")),
        });
        let faults: Vec<_> = removed.chain(others).take(20).collect();
        let matching = format!("{} files match {SUMS}", listed.len());
        match (&faults[..], &self.litter[..]) {
            ([], []) => Ok(matching),
            ([], litter) => Ok(format!("{matching}; unsigned files from macOS are ignored: {}", litter.join(", "))),
            _ => Err(faults.join("; ")),
        }
    }

    fn record(&self) -> Result<Record, String> {
        let journals: Vec<_> = self.files.iter().filter(|(name, _)| name.starts_with("journal/")).collect();
        match journals[..] {
            [(name, lines)] => Record::read(lines).map_err(|fault| format!("{name}: {fault}")),
            _ => Err(format!("expected one journal, found {}", journals.len())),
        }
    }

    fn signed_chain(&self, chain: &Chain) -> Finding {
        let (signed, found) = (self.signed_comment()?, trusted_comment(chain));
        // Word by word, so that a release may add to the comment.
        if found.split(' ').all(|word| signed.split(' ').any(|other| other == word)) {
            Ok(format!("{} events in one chain, head {}", chain.events, chain.head))
        } else {
            Err(format!("the journal has {found}, but the signature says {signed}"))
        }
    }

    pub(super) fn stored_report(&self) -> Result<Value, String> {
        serde_json::from_slice(self.file(REPORT)?).map_err(|error| format!("{REPORT}: {error}"))
    }

    fn figures(&self, stored: &Value, report: &Report) -> Finding {
        figures::check_json(stored, report)?;
        for table in tables::of(report) {
            figures::check_csv(self.file(table.name)?, &table)?;
        }
        Ok(format!("the report and its tables follow from the journal: {} tokens", report.tokens.totals.total))
    }

    /// Gives the time only if one of `authorities` vouches for it.
    fn timestamp(&self, authorities: Option<&Authorities>) -> Result<(Option<DateTime<Utc>>, String), String> {
        let Some(reply) = self.files.get(TIMESTAMP) else {
            let demanded = || "the bundle has no timestamp; a run gets one with --timestamp-url".to_owned();
            return authorities.map_or_else(|| Ok((None, format!("{TIMESTAMP} is absent"))), |_| Err(demanded()));
        };
        let fault = |error| format!("{TIMESTAMP} {error}");
        let stamp = Timestamp::read(reply, self.file(attestation::ATTESTATION)?).map_err(fault)?;
        let Some(authorities) = authorities else {
            return Ok((None, format!("{TIMESTAMP} claims {}; give --timestamp-ca to check who says so", stamp.time)));
        };
        stamp.vouched_for(authorities).map_err(fault)?;
        Ok((Some(stamp.time), format!("the attestation existed by {}", stamp.time)))
    }

    /// A file beside `evidence/` may have been erased, but not altered. `check` counts its erased lines.
    fn content(&self, name: &str, check: impl FnOnce(File) -> Result<usize, String>) -> (Content, Finding) {
        let opened =
            self.beside.as_ref().map_or(Err(io::ErrorKind::NotFound.into()), |dir| open_regular(&dir.join(name)));
        match opened {
            Ok(file) => match check(file) {
                Ok(0) => (Content::Present, Ok(format!("{name} matches"))),
                Ok(erased) => (Content::Erased, Ok(format!("{name} matches, but for erased lines: {erased}"))),
                Err(fault) => (Content::Altered, Err(format!("{name} {fault}"))),
            },
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => (Content::Absent, Ok(format!("{name} is absent"))),
            Err(cause) => (Content::Altered, Err(format!("{name}: {cause}"))),
        }
    }
}
