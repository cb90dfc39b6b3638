//! Calls that wait for approval, and the signed records that grant it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

use super::CheckedSession;
use crate::context::standing;
use crate::evidence::event::{Approval, Content, Event, Payload};
use crate::evidence::signing::SigningKey;
use crate::host::Host;
use crate::message::Call;
use crate::outcome::{Failure, unusable};
use crate::redact::markers;
use crate::settings::Sources;
use crate::text;

const FOLDER: &str = "approvals";
const RECORD_BYTES: u64 = 64 << 10;

/// A call that was not run, and that no later run has performed.
pub struct WaitingCall {
    /// Of its `ApprovalRequested`. Unlike a call's id, it is never used twice.
    pub seq: u64,
    pub call_id: String,
    pub tool: String,
    /// Absent once erased.
    pub content: Option<Content>,
    /// The journal's salted digest of the arguments.
    pub digest: String,
}

/// A call that someone has signed for.
pub struct Approved {
    pub call: Call,
    pub approval: Approval,
    /// The diff that the approver saw.
    pub shown: Option<String>,
}

/// What is signed.
#[derive(Serialize, Deserialize)]
struct SignedApproval {
    approves: Subject,
    by: String,
    at: DateTime<Utc>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Subject {
    session: String,
    head: String,
    seq: u64,
    tool: String,
    call_sha256: String,
}

impl WaitingCall {
    /// The call, if the record holds exactly what would run.
    pub fn exact(&self) -> Result<Call, Failure> {
        let unknown =
            |why| unusable(format!("call {} cannot be approved, as {why}: resume with a new prompt", self.seq));
        let arguments = self.content.as_ref().and_then(|content| content.arguments.as_ref());
        let arguments = arguments.ok_or_else(|| unknown("its content was erased"))?.to_string();
        if markers(&arguments).next().is_some() {
            return Err(unknown("part of it is redacted, so the exact call is not known"));
        }
        Ok(Call { id: self.call_id.clone(), name: self.tool.clone(), arguments })
    }
}

impl CheckedSession {
    pub fn waiting_calls(&self) -> Vec<WaitingCall> {
        let events = &self.past.events;
        let is_performed = |seq| {
            events.iter().any(|event| matches!(&event.payload, Payload::ApprovalGranted(its) if its.request_seq == seq))
        };
        let ask = |event: &Event| match &event.payload {
            Payload::ApprovalRequested { call_id, tool } if !is_performed(event.seq) => Some(WaitingCall {
                seq: event.seq,
                call_id: call_id.clone(),
                tool: tool.clone(),
                content: event.content.clone(),
                digest: self.past.content_digest(event.seq)?,
            }),
            _ => None,
        };
        standing(events).into_iter().filter_map(ask).collect()
    }

    /// Returns the record's path.
    pub fn approve(&self, ask: &WaitingCall, by: &str, key: &SigningKey) -> Result<PathBuf, Failure> {
        let record = SignedApproval { approves: self.subject(ask), by: by.to_owned(), at: Utc::now().trunc_subsecs(0) };
        let json = serde_json::to_string_pretty(&record).map_err(unusable)? + "\n";
        let signature = key.sign(json.as_bytes(), "counterfoil approval", &format!("head={}", record.approves.head));
        let (folder, [path, signature_path]) = (self.dir.join(FOLDER), self.paths(ask));
        // Nothing signs this folder, so a bundle may bring links in it.
        if folder.is_symlink() {
            return Err(unusable(format!("{} is a symbolic link: remove it", folder.display())));
        }
        let replace = |path: &Path, text: &str| {
            let _ = fs::remove_file(path);
            File::create_new(path)?.write_all(text.as_bytes())
        };
        fs::create_dir_all(&folder)
            .and_then(|()| replace(&signature_path, &signature))
            .and_then(|()| replace(&path, &json))
            .map_err(|cause| unusable(format!("cannot write {}: {cause}", path.display())))?;
        Ok(path)
    }

    fn subject(&self, ask: &WaitingCall) -> Subject {
        let (session, head) = (self.past.chain.session.clone(), self.past.chain.head.clone());
        Subject { session, head, seq: ask.seq, tool: ask.tool.clone(), call_sha256: ask.digest.clone() }
    }

    /// Of a record and its signature.
    fn paths(&self, ask: &WaitingCall) -> [PathBuf; 2] {
        ["json", "json.minisig"].map(|extension| self.dir.join(FOLDER).join(format!("{}.{extension}", ask.seq)))
    }
}

/// A record that does not hold ends the run: someone expects that call to be made.
pub(super) fn granted(found: &CheckedSession, sources: &Sources, host: &Host) -> Result<Vec<Approved>, Failure> {
    let signed: Vec<_> = found.waiting_calls().into_iter().filter(|ask| found.paths(ask)[0].exists()).collect();
    if signed.is_empty() {
        return Ok(Vec::new());
    }
    let named = sources.approvers(host)?;
    let trusted = if named.keys().next().is_some() { "the organisation's approvers" } else { "those of --key" };
    let check = |ask: WaitingCall| {
        let [path, signature_path] = found.paths(&ask);
        let void =
            |why: &str| unusable(format!("{} {why}: approve the call again, or remove the file", path.display()));
        let read = |path: &Path| {
            let file = path.is_file().then(|| File::open(path).ok()).flatten();
            file.and_then(|file| text::read(file, RECORD_BYTES).ok())
                .ok_or_else(|| void("or its signature is unreadable"))
        };
        let (json, signature) = (read(&path)?, read(&signature_path)?);
        let signer = named.keys().chain(&found.approvers).find(|key| key.verify(json.as_bytes(), &signature).is_ok());
        let signer = signer.ok_or_else(|| void(&format!("was altered, or its signer is not among {trusted}")))?;
        let approver = named.name_of(signer.line()).map_err(|why| void(&format!("does not count, since {why}")))?;
        let approver = approver.map(str::to_owned);
        let record =
            serde_json::from_str(&json).ok().filter(|record: &SignedApproval| record.approves == found.subject(&ask));
        let SignedApproval { by, at, .. } =
            record.ok_or_else(|| void("is for another call, or another state of the session"))?;
        let (call, public_key) = (ask.exact()?, signer.line().to_owned());
        let shown = ask.content.and_then(|content| content.text);
        Ok(Approved {
            call,
            shown,
            approval: Approval { request_seq: ask.seq, call_sha256: ask.digest, by, at, public_key, approver },
        })
    };
    signed.into_iter().map(check).collect()
}
