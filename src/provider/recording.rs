//! Replies kept in a file, one JSON object a line, for `--record` and `--replay`.

mod mistakes;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::error::AttemptError;
use super::reply::{BilledTokens, Reply, name_calls};
use super::request::RequestDraft;
use crate::budget::{Reservation, likely_tokens};
use crate::evidence::event::{Content, Purpose, label};
use crate::message::{Call, Stop};
use crate::outcome::{ErrorCode, Failure};
use crate::text;
use crate::tokens::Tokens;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    /// It answers the closing question.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    closing: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    calls: Vec<LineCall>,
    stop: Option<Stop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Tokens>,
}

impl Line {
    fn parse(reply: &str, is_first: bool) -> Result<Self, String> {
        mistakes::in_fields(&serde_json::from_str(reply).map_err(|error| mistakes::in_value(&error))?)?;
        let line: Self = serde_json::from_str(reply).map_err(|error| mistakes::in_value(&error))?;
        if line.closing && is_first {
            return Err("`closing` marks the reply to the closing question; put the answer before it".to_owned());
        }
        Ok(line)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LineCall {
    #[serde(default)]
    id: String,
    name: String,
    /// An object, or the model's exact text.
    arguments: Value,
}

pub struct Recording {
    path: PathBuf,
    file: File,
}

impl Recording {
    pub fn create(path: &Path) -> Result<Self, Failure> {
        let file = File::options().append(true).create(true).open(path).and_then(|file| match file.metadata()?.len() {
            0 => Ok(file),
            _ => Err(std::io::ErrorKind::AlreadyExists.into()),
        });
        let file = file.map_err(|error| cannot_record(path, &error))?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// The reply must have been redacted.
    pub fn add(&self, reply: &Content, stop: Stop, usage: Option<Tokens>, purpose: Purpose) -> Result<(), Failure> {
        let calls = reply.calls.iter().cloned();
        let line = Line {
            closing: purpose == Purpose::Closing,
            text: reply.text.clone().unwrap_or_default(),
            calls: calls
                .map(|call| LineCall { id: call.id, name: call.name, arguments: call.arguments.into() })
                .collect(),
            stop: Some(stop),
            usage,
        };
        let write = || (&self.file).write_all((serde_json::to_string(&line)? + "\n").as_bytes());
        write().map_err(|error| cannot_record(&self.path, &error))
    }
}

fn cannot_record(path: &Path, error: &std::io::Error) -> Failure {
    let message =
        format!("cannot record to {}: {error}. Give --record a new file in a writable folder", path.display());
    Failure::new(ErrorCode::Replay, message)
}

pub struct Replay {
    lines: RefCell<VecDeque<Line>>,
}

impl Replay {
    pub fn parse(name: &str, text: &str) -> Result<Self, Failure> {
        let text = text::clean(text);
        let mut replies = serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>();
        let mut lines = VecDeque::new();
        loop {
            let rest = text[replies.byte_offset()..].trim_start_matches([' ', '\t', '\n']);
            let line = match replies.next() {
                None => return Ok(Self { lines: RefCell::new(lines) }),
                Some(Ok(reply)) => Line::parse(reply.get(), lines.is_empty()),
                Some(Err(error)) => Err(mistakes::in_syntax(&text, rest, &error)),
            };
            lines.push_back(line.map_err(|mistake| {
                let number = mistakes::line_at(&text, rest);
                Failure::new(ErrorCode::Replay, format!("{name}:{number}: not a recorded reply: {mistake}"))
            })?);
        }
    }

    pub(super) fn is_at_closing_reply(&self) -> bool {
        self.lines.borrow().front().is_some_and(|line| line.closing)
    }

    /// Behaves as a server would: the reply is cut at the cap.
    pub(super) fn next(
        &self,
        draft: &RequestDraft,
        reservation: &Reservation,
        billed: &mut BilledTokens,
    ) -> Result<Reply, AttemptError> {
        let line = self.lines.borrow_mut().pop_front().ok_or_else(|| {
            AttemptError::permanent(
                ErrorCode::Replay,
                "the recording ran out of replies: end it with a reply that has `text` and no `calls`, or record the run \
                 again, to its end",
            )
        })?;
        let calls = line.calls.into_iter().map(|LineCall { id, name, arguments }| Call {
            id,
            name,
            arguments: arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned),
        });
        let mut calls: Vec<Call> = calls.collect();
        name_calls(&mut calls);
        let reply_bytes = line.text.len() + calls.iter().map(|call| call.arguments.len()).sum::<usize>();
        let whole = line.usage.unwrap_or(Tokens {
            input: likely_tokens(draft.bytes()),
            output: likely_tokens(reply_bytes as u64),
            ..Tokens::default()
        });
        let input = whole.input.min(reservation.input_bound());
        let output = whole.output.min(reservation.output_cap());
        let tokens =
            Tokens { input, output, cached: whole.cached.min(input), cache_write: whole.cache_write.min(input) };
        *billed =
            if line.usage == Some(tokens) { BilledTokens::Reported(tokens) } else { BilledTokens::Simulated(tokens) };
        let stop = if output < whole.output { Stop::OutputCap } else { line.stop.unwrap_or(Stop::Done) };
        Ok(Reply {
            text: line.text,
            opaque: None,
            calls,
            stop,
            stop_label: label(&stop),
            raw_usage: Default::default(),
        })
    }
}
