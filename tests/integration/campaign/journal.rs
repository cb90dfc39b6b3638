//! Reads a run's journal as plain JSON, not by the product's readers.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::Trial;
use super::machine::DATA;

static MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"mark-\d+-").unwrap());

/// The latest run's events, each with its `content`.
pub struct Journal(pub Vec<Value>);

impl Journal {
    pub fn of(trial: &Trial) -> Self {
        let sessions = fs::read_dir(trial.job.path(DATA).join("sessions")).into_iter().flatten();
        let Some(session) = sessions.map(|entry| entry.unwrap().path()).max() else { return Self(Vec::new()) };
        let mut events = whole_lines(&session.join("journal.jsonl"));
        for line in whole_lines(&session.join("transcript.jsonl")) {
            if let Some(event) = events.get_mut(line["seq"].as_u64().unwrap() as usize) {
                event["content"] = line["content"].clone();
            }
        }
        Self(events)
    }

    pub fn of_type(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |event| event["type"] == kind)
    }

    /// The events since the last start, newest first.
    pub fn this_run(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().rev().take_while(|event| event["type"] != "SessionStarted")
    }

    pub fn ended(&self) -> Option<&Value> {
        self.of_type("SessionEnded").last().map(|event| &event["payload"])
    }

    /// The marks in the calls that a later event of this `kind` gives this `verdict`.
    pub fn marks(&self, kind: &str, field: &str, verdict: &str) -> BTreeMap<String, usize> {
        let (mut calls, mut chosen) = (BTreeMap::new(), String::new());
        for event in &self.0 {
            let call = format!("{} {}", event["parent_call_id"], event["payload"]["call_id"]);
            if event["type"] == "ToolCall" {
                calls.insert(call, event["content"].to_string());
            } else if event["type"] == kind && event["payload"][field] == verdict {
                chosen += &calls[&call];
            }
        }
        marks_in(&chosen)
    }
}

pub fn whole_lines(path: &Path) -> Vec<Value> {
    let bytes = fs::read(path).unwrap_or_default();
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    lines.map(|line| serde_json::from_slice(line).unwrap()).collect()
}

pub fn marks_in(text: &str) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    MARK.find_iter(text).for_each(|mark| *counts.entry(mark.as_str().to_owned()).or_default() += 1);
    counts
}
