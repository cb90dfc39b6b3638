//! The fleet report for a terminal or a job's log.

use tabled::builder::Builder;
use tabled::settings::Style;

use super::{Fleet, money};
use crate::evidence::event::label;
use crate::text;

pub fn render(fleet: &Fleet) -> String {
    let mut table = Builder::new();
    table.push_record(["REPOSITORY", "INPUT", "CACHED", "OUTPUT", "TOTAL"]);
    let rows = fleet.tokens.by_repository.iter().map(|(name, group)| (name.as_str(), &group.totals));
    for (name, sum) in rows.chain([("all", &fleet.tokens.totals)]) {
        let figures = [sum.input, sum.cached, sum.output, sum.total].map(|figure| figure.to_string());
        table.push_record([text::inert_line(name, 80)].into_iter().chain(figures));
    }
    let mut lines = vec![format!("runs: {}", fleet.runs.total)];
    lines.extend(fleet.runs.by_reason.iter().map(|(reason, runs)| format!("  {reason}: {runs}")));
    if fleet.trusted_identity.is_some() {
        let (proven, claimed) = (fleet.runs.proven, fleet.runs.total - fleet.runs.proven);
        lines.push(format!("identity: {proven} proven, {claimed} claimed"));
    }
    lines.extend(fleet.exceptions.iter().map(|(exception, runs)| format!("runs with {}: {runs}", label(exception))));
    for (currency, sum) in &fleet.cost.by_currency {
        let (amount, currency) = (sum.amount.map(money).unwrap_or_default(), text::inert_line(currency, 80));
        lines.push(format!("cost: {amount} {currency} for {} of {} tokens", sum.tokens, fleet.tokens.totals.total));
    }
    if fleet.tokens.open_reservation > 0 {
        lines.push(format!("open reservations: up to {} more tokens", fleet.tokens.open_reservation));
    }
    if let Some(ledger) = &fleet.ledger {
        lines.push(format!(
            "ledger: {} entries, {} never settled, tip {}",
            ledger.entries,
            ledger.open.len(),
            text::inert_line(&ledger.tip, 80)
        ));
    }
    for (mark, list) in [("left out", &fleet.left_out), ("FAILED", &fleet.failed)] {
        let line = |path, cause| text::inert_line(&format!("{mark}: {path}: {cause}"), 2000);
        lines.extend(list.iter().map(|item| line(&item.path, &item.cause)));
    }
    format!("{}\n{}", table.build().with(Style::psql()), lines.join("\n"))
}
