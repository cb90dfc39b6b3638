//! The report's facts in words, shared by the page and the terminal.

use chrono::{DateTime, Utc};

use super::model::{Basis, Report};
use crate::evidence::event::{Concern, Connection, label};
use crate::outcome::Reason;

/// The headline, and whether the news is `good`, `bad` or cause to `warn`.
pub fn verdict(report: &Report) -> (&'static str, &'static str) {
    match report.outcome.reason {
        Some(Reason::Completed) => ("Completed", "good"),
        Some(Reason::Error) => ("Failed", "bad"),
        Some(Reason::Denied) => ("An action was denied", "warn"),
        Some(Reason::ApprovalRequired) => ("Approval required", "warn"),
        Some(Reason::Blocked) => ("Blocked by the policy", "warn"),
        Some(Reason::BudgetExceeded) => ("Stopped by the budget", "warn"),
        Some(Reason::MaxIterations) => ("Stopped by the step limit", "warn"),
        Some(Reason::Timeout) => ("Stopped by the time limit", "warn"),
        Some(Reason::Looping) => ("Stopped for repeating itself", "warn"),
        Some(Reason::Incomplete) => ("The answer is incomplete", "warn"),
        Some(Reason::CheckFailed) => ("The check failed", "bad"),
        Some(Reason::InvalidOutput) => ("The answer does not fit the schema", "bad"),
        Some(Reason::GaveUp) => ("The model did not do the work", "bad"),
        Some(Reason::StoppedByHook) => ("Stopped by a hook", "warn"),
        Some(Reason::Cancelled) => ("Cancelled", "warn"),
        None => ("Interrupted", "bad"),
    }
}

/// What a completed run's "completed" rests on.
pub fn basis(report: &Report) -> Option<&'static str> {
    Some(match report.outcome.rests_on? {
        Basis::Check => "This rests on a check, which passed.",
        Basis::Model => "This rests on the model's word. No check ran.",
    })
}

/// The command of the last check.
pub fn check(report: &Report) -> Option<&str> {
    report.checks.last()?.command.as_deref()
}

/// Lists the changed paths that have this concern, and counts those that the journal does not name.
pub(super) fn paths_of(report: &Report, concern: Concern) -> Option<String> {
    let noted = report.changes_noted.as_ref()?;
    let count = *noted.counts.get(&concern)?;
    let named = noted.paths.iter().filter(|its| its.concern == concern);
    let mut list: Vec<_> = named.map(|its| format!("{} ({})", its.path, label(&its.change))).collect();
    list.extend((list.len() < count).then(|| format!("{} not named", count - list.len())));
    Some(list.join(", "))
}

/// The changes that the bundle's patch does not hold.
pub fn patch_gaps(report: &Report) -> Vec<String> {
    let earlier = report.run.iter().filter(|run| run.omits_earlier_changes);
    let earlier = earlier.map(|_| "Earlier runs may have made changes that no patch in this bundle holds.".to_owned());
    let own = report.files_left_out.map(|count| {
        let secret = if report.secrets_kept_out.is_empty() { "" } else { " they hold a secret," };
        format!(
            "Changed files left out of the patch: {count}. Only the check changed them,{secret} or they are as before \
             the session."
        )
    });
    let secrets = report.secrets_kept_out.iter().map(|file| format!("Kept from leaving: {}.", file.in_words()));
    let routine = [(Concern::MadeByCheck, "Changed only by the check"), (Concern::BuildOutput, "Ignored build output")];
    let routine =
        routine.into_iter().filter_map(|(concern, what)| Some(format!("{what}: {}.", paths_of(report, concern)?)));
    earlier.chain(own).chain(secrets).chain(routine).collect()
}

pub fn grouped(number: &u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Rounding never turns a part into none or all.
pub fn share(part: &u64, whole: &u64) -> String {
    match *part as f64 * 100.0 / (*whole).max(1) as f64 {
        _ if *part == 0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        ..0.1 => "under 0.1%".to_owned(),
        percent if part < whole => format!("{:.1}%", percent.min(99.9)),
        percent => format!("{percent:.1}%"),
    }
}

/// Two significant digits: the factors justify no more.
pub fn rough(figure: f64) -> f64 {
    format!("{figure:.1e}").parse().unwrap_or(figure)
}

pub fn estimate(figure: &Option<f64>, unit: &str) -> String {
    figure.map_or("not declared".to_owned(), |figure| format!("{} {unit}", rough(figure)))
}

pub fn cost(amount: &Option<f64>, currency: &Option<String>) -> String {
    amount
        .zip(currency.as_ref())
        .map_or("not declared".to_owned(), |(amount, currency)| format!("{amount:.4} {currency}"))
}

pub fn words(value: &impl serde::Serialize) -> String {
    label(value).replace('_', " ")
}

pub fn time(time: &Option<DateTime<Utc>>) -> String {
    time.map_or("not recorded".to_owned(), |time| time.format("%Y-%m-%d %H:%M:%S UTC").to_string())
}

pub fn destination(connection: &Connection) -> String {
    let host = connection.host.as_deref().unwrap_or("name withheld");
    let server = connection.server.as_ref().map(|server| format!(", by the MCP server {server}"));
    format!("{host}:{}{}", connection.port, server.unwrap_or_default())
}

pub fn connection_verdict(connection: &Connection) -> String {
    connection.refused.map_or("allowed".to_owned(), |why| format!("refused: {}", words(&why)))
}
