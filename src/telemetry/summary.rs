//! Puts a run's outcome, limits, denials and cost on its root span.

use super::otlp::{Span, Value};
use super::resource::JobLinks;
use crate::evidence::Report;
use crate::evidence::event::{SessionEnded, SessionStarted, ToolStatus, label};
use crate::outcome::Reason;

/// `report` covers this run alone.
pub fn describe(root: &mut Span, report: &Report, run_id: &str, ended: &SessionEnded) {
    let Report { tokens, exceptions, co2e, chain, .. } = report;
    let awaiting = report.actions.iter().filter(|call| call.status == Some(ToolStatus::ApprovalRequired));
    // The sums have names of our own, so that a backend that adds up `gen_ai.usage` counts no token twice.
    root.set("counterfoil.run.id", run_id)
        .set("counterfoil.journal.head", &chain.head)
        .set("counterfoil.outcome", label(&ended.reason))
        .set("counterfoil.exit_code", ended.exit_code)
        .set("counterfoil.tokens.input", tokens.totals.input)
        .set("counterfoil.tokens.output", tokens.totals.output)
        .set("counterfoil.tokens.charged", tokens.totals.charged)
        .set("counterfoil.session.tokens.charged", ended.totals.charged)
        .set_if_known("counterfoil.cost", tokens.cost)
        .set_if_known("counterfoil.currency", tokens.currency.as_ref())
        .set_if_known("counterfoil.gco2e", co2e.gco2e)
        .set("counterfoil.denied.calls", exceptions.denied)
        .set("counterfoil.denied.connections", exceptions.connections_refused)
        .set("counterfoil.withheld_results", exceptions.withheld)
        .set("counterfoil.awaiting_approval", awaiting.count())
        .set_if_known("counterfoil.limit.reached", exceptions.limit.as_ref().map(label));
    if ended.reason != Reason::Completed {
        root.fail(&ended.code.as_ref().map_or_else(|| label(&ended.reason), label));
    }
    if let Some(run) = &report.run {
        add_limits(root, run);
        add_task(root, run, run_id, ended);
    }
}

fn add_limits(root: &mut Span, run: &SessionStarted) {
    if let Some(limits) = run.limits {
        root.set("counterfoil.limit.session_tokens", limits.session_tokens)
            .set("counterfoil.limit.max_iterations", limits.max_iterations)
            .set("counterfoil.limit.timeout_ms", limits.timeout_ms)
            .set_if_known("counterfoil.limit.max_cost", limits.max_cost)
            .set_if_known("counterfoil.limit.max_gco2e", limits.max_gco2e);
    }
    if let Some(ledger) = &run.ledger {
        root.set("counterfoil.ledger.entry", ledger.entry)
            .set("counterfoil.allowances", Value::list(ledger.allowances.iter().map(String::as_str)));
    }
}

fn add_task(root: &mut Span, run: &SessionStarted, run_id: &str, ended: &SessionEnded) {
    if !run.identity.contains_key("pipeline") {
        return;
    }
    let result = match ended.reason {
        Reason::Completed => "success",
        Reason::Error => "error",
        Reason::Timeout => "timeout",
        Reason::Cancelled => "cancellation",
        _ => "failure",
    };
    root.set("cicd.pipeline.task.name", env!("CARGO_PKG_NAME"))
        .set("cicd.pipeline.task.run.id", run_id)
        .set_if_known("cicd.pipeline.task.run.url.full", JobLinks::of(run).map(|links| links.job))
        .set("cicd.pipeline.task.run.result", result);
}
