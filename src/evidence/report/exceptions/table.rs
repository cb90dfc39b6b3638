//! Each exception, with its words for a run's report, a CI summary and a fleet report.

use schemars::JsonSchema;
use serde::Serialize;

use crate::evidence::event::Concern;
use crate::evidence::report::model::{Exceptions, Report};
use crate::evidence::report::wording::{grouped, words};

/// The keys of `exceptions` in a run's report, gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Exception {
    /// Only in a fleet report that demanded the policy.
    WithoutOrganisationPolicy,
    SandboxOff,
    TokensOverBudget,
    PipelineChanged,
    GitHooksChanged,
    CheckChanged,
    TestsChanged,
    OutsidePatch,
    ServersUnconfined,
    NetworkOpen,
    ConnectionsRefused,
    Denied,
    AwaitingApproval,
    Limit,
    Interrupted,
    Unconfirmed,
    ServersLost,
    Sensitive,
    Withheld,
    OpenReservation,
    EstimatedUsage,
    Replayed,
    GeneratedKey,
}

pub(super) struct Row {
    pub exception: Exception,
    pub severity: Severity,
    /// The exception applies if this is more than 0.
    pub count: fn(&Exceptions) -> u64,
    pub in_report: InReport,
    pub in_summary: InSummary,
    /// What happened, and what follows from it. `{estimated}` and `{open}` stand for the fleet's token counts.
    pub in_fleet: (&'static str, &'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    Warning,
    /// One of counterfoil's promises did not hold.
    Grave,
}

/// The headline and the detail in a run's report.
pub(super) enum InReport {
    Fixed(&'static str, &'static str),
    /// The count follows the headline.
    Counted(&'static str, &'static str),
    /// The count follows the headline, and the detail lists the paths that have this concern.
    Paths(Concern, &'static str),
    /// `None` leaves the exception out.
    Computed(fn(&Report) -> Option<(String, String)>),
}

/// The line in a CI summary, whose list is ordered by `place`.
pub(super) enum InSummary {
    Fact {
        place: u8,
        text: &'static str,
    },
    /// The count follows the text.
    Count {
        place: u8,
        text: &'static str,
    },
    /// No line, as the summary has it among the changes to review.
    AmongChanges,
}

fn both(headline: impl Into<String>, detail: impl Into<String>) -> Option<(String, String)> {
    Some((headline.into(), detail.into()))
}

/// In the order of a run's report.
pub(super) const ROWS: &[Row] = &[
    Row {
        exception: Exception::TokensOverBudget,
        severity: Severity::Grave,
        count: |found| found.tokens_over_budget,
        in_report: InReport::Computed(|report| {
            let excess = grouped(&report.exceptions.tokens_over_budget);
            both("Over budget.", format!("Usage passed the budget by {excess} tokens."))
        }),
        in_summary: InSummary::Count { place: 5, text: "Tokens over the budget" },
        in_fleet: ("Usage passed the budget", ""),
    },
    Row {
        exception: Exception::SandboxOff,
        severity: Severity::Grave,
        count: |found| found.sandbox_off.into(),
        in_report: InReport::Fixed("The sandbox was off.", "Commands had all the rights of the job."),
        in_summary: InSummary::Fact { place: 9, text: "The sandbox was off" },
        in_fleet: ("The sandbox was off", "Commands had all the rights of the job."),
    },
    Row {
        exception: Exception::PipelineChanged,
        severity: Severity::Warning,
        count: |found| found.pipeline_changed as u64,
        in_report: InReport::Paths(Concern::Pipeline, "Pipeline files changed"),
        in_summary: InSummary::AmongChanges,
        in_fleet: ("Pipeline files changed", "They run with a later job's secrets."),
    },
    Row {
        exception: Exception::GitHooksChanged,
        severity: Severity::Warning,
        count: |found| found.git_hooks_changed as u64,
        in_report: InReport::Paths(Concern::GitHook, "Git hooks changed"),
        in_summary: InSummary::AmongChanges,
        in_fleet: ("Git hooks changed", "They run on developers' machines."),
    },
    Row {
        exception: Exception::CheckChanged,
        severity: Severity::Warning,
        count: |found| found.check_changed as u64,
        in_report: InReport::Paths(Concern::Check, "Files that the check runs changed"),
        in_summary: InSummary::AmongChanges,
        in_fleet: ("Files that the check runs changed", "Its pass may prove less."),
    },
    Row {
        exception: Exception::TestsChanged,
        severity: Severity::Warning,
        count: |found| found.tests_changed as u64,
        in_report: InReport::Paths(Concern::Test, "Tests changed"),
        in_summary: InSummary::AmongChanges,
        in_fleet: ("Tests changed", "They may prove less than before."),
    },
    Row {
        exception: Exception::OutsidePatch,
        severity: Severity::Warning,
        count: |found| found.outside_patch as u64,
        in_report: InReport::Paths(Concern::OutsidePatch, "Paths changed outside the patch"),
        in_summary: InSummary::AmongChanges,
        in_fleet: ("Paths changed outside the patch", "The patch may not be the whole work."),
    },
    Row {
        exception: Exception::Denied,
        severity: Severity::Warning,
        count: |found| found.denied as u64,
        in_report: InReport::Counted("Denied actions", "They did not run."),
        in_summary: InSummary::Count { place: 1, text: "Denied calls" },
        in_fleet: ("Actions were denied", "Those actions did not run."),
    },
    Row {
        exception: Exception::AwaitingApproval,
        severity: Severity::Warning,
        count: |found| found.awaiting_approval as u64,
        in_report: InReport::Counted("Actions that needed approval", "They did not run."),
        in_summary: InSummary::Count { place: 2, text: "Calls that needed approval" },
        in_fleet: ("Actions needed approval", "No later run that was read had it."),
    },
    Row {
        exception: Exception::Limit,
        severity: Severity::Warning,
        count: |found| found.limit.is_some().into(),
        in_report: InReport::Computed(|report| {
            let limit = words(&report.exceptions.limit);
            both(format!("A limit stopped the run: {limit}."), "The work may be unfinished.")
        }),
        in_summary: InSummary::Fact { place: 6, text: "A limit stopped the run, so the work may be unfinished" },
        in_fleet: ("A limit stopped the work", "It may be unfinished."),
    },
    Row {
        exception: Exception::Interrupted,
        severity: Severity::Warning,
        count: |found| found.interrupted as u64,
        in_report: InReport::Counted("Interrupted runs", "Their last action may have no recorded result."),
        in_summary: InSummary::Count { place: 6, text: "Runs of the session that were interrupted" },
        in_fleet: ("The work was interrupted", "Its last action may have no recorded result."),
    },
    Row {
        exception: Exception::Unconfirmed,
        severity: Severity::Warning,
        count: |found| found.unconfirmed.into(),
        in_report: InReport::Fixed(
            "The answer is unconfirmed.",
            "Asked whether its answer delivers the task, the model said neither yes nor no.",
        ),
        in_summary: InSummary::Fact { place: 7, text: "The model did not confirm that its answer delivers the task" },
        in_fleet: ("The answer is unconfirmed", "The model did not say that it delivers."),
    },
    Row {
        exception: Exception::ServersLost,
        severity: Severity::Warning,
        count: |found| found.servers_lost.len() as u64,
        in_report: InReport::Computed(|report| {
            let servers = Vec::from_iter(report.exceptions.servers_lost.clone()).join(", ");
            both(format!("Optional MCP servers were unavailable: {servers}."), "The work went on without their tools.")
        }),
        in_summary: InSummary::Count { place: 4, text: "Optional MCP servers that were unavailable" },
        in_fleet: ("An optional MCP server was unavailable", "The work went on without it."),
    },
    Row {
        exception: Exception::ServersUnconfined,
        severity: Severity::Warning,
        count: |found| found.servers_unconfined.len() as u64,
        in_report: InReport::Computed(|report| {
            let servers = Vec::from_iter(report.exceptions.servers_unconfined.clone()).join(", ");
            both(format!("MCP servers ran outside the sandbox: {servers}."), "They had all the rights of the job.")
        }),
        in_summary: InSummary::Count { place: 9, text: "MCP servers that ran outside the sandbox" },
        in_fleet: ("An MCP server ran outside the sandbox", "It had all the rights of the job."),
    },
    Row {
        exception: Exception::Sensitive,
        severity: Severity::Warning,
        count: |found| found.sensitive.into(),
        in_report: InReport::Fixed(
            "Classified content entered the session.",
            "Every later request went to the local model.",
        ),
        in_summary: InSummary::Fact { place: 8, text: "The session is sensitive, so its content is withheld" },
        in_fleet: ("Classified content entered", "Later requests went to the local model."),
    },
    Row {
        exception: Exception::Withheld,
        severity: Severity::Warning,
        count: |found| found.withheld as u64,
        in_report: InReport::Counted("Classified results withheld from the model", ""),
        in_summary: InSummary::Count { place: 3, text: "Classified results withheld from the model" },
        in_fleet: ("Classified results were withheld", "The model did not see them."),
    },
    Row {
        exception: Exception::NetworkOpen,
        severity: Severity::Warning,
        count: |found| found.network_open.into(),
        in_report: InReport::Computed(|report| {
            // Without a sandbox it goes without saying.
            both("Commands could reach the network.", "").filter(|_| !report.exceptions.sandbox_off)
        }),
        in_summary: InSummary::Fact { place: 10, text: "Commands could use the network" },
        in_fleet: ("Commands could reach the network", ""),
    },
    Row {
        exception: Exception::ConnectionsRefused,
        severity: Severity::Warning,
        count: |found| found.connections_refused,
        in_report: InReport::Counted("Connections refused", "The section Network lists them."),
        in_summary: InSummary::Count { place: 10, text: "Connections refused" },
        in_fleet: ("Connections were refused", "A program asked for a destination that it may not reach."),
    },
    Row {
        exception: Exception::EstimatedUsage,
        severity: Severity::Warning,
        count: |found| found.estimated_usage.into(),
        in_report: InReport::Computed(|report| {
            let [part, total] = [&report.tokens.totals.estimated, &report.tokens.totals.total].map(grouped);
            both("Estimated usage.", format!("{part} of {total} tokens are estimates, not the provider's count."))
        }),
        in_summary: InSummary::Fact { place: 11, text: "Some token counts are estimates" },
        in_fleet: ("Usage was estimated", "{estimated} tokens are not the provider's count."),
    },
    Row {
        exception: Exception::OpenReservation,
        severity: Severity::Warning,
        count: |found| found.open_reservation.into(),
        in_report: InReport::Computed(|report| {
            let open = grouped(&report.tokens.open_reservation);
            let detail = format!("A request has no recorded result. Up to {open} more tokens may have been billed.");
            both("Open reservation.", detail)
        }),
        in_summary: InSummary::Fact { place: 12, text: "A request's usage was never recorded" },
        in_fleet: ("A request has no recorded result", "Up to {open} more tokens may have been billed."),
    },
    Row {
        exception: Exception::Replayed,
        severity: Severity::Warning,
        count: |found| found.replayed.into(),
        in_report: InReport::Fixed(
            "Replayed model.",
            "The replies and their token counts came from a recording. No model was called.",
        ),
        in_summary: InSummary::Fact { place: 13, text: "The replies were replayed, and no model was called" },
        in_fleet: ("The model was replayed", "Replies and token counts came from a recording."),
    },
    Row {
        exception: Exception::GeneratedKey,
        severity: Severity::Warning,
        count: |found| found.generated_key.into(),
        in_report: InReport::Fixed(
            "Generated key.",
            "The machine that ran the job made the signing key. Compare it with the one in the job's log.",
        ),
        in_summary: InSummary::Fact { place: 14, text: "The signing key was made on this runner; set a lasting one" },
        in_fleet: ("The signing key was generated", "The machine that ran the job made it."),
    },
];
