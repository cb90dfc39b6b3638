//! The report for a terminal or a job's log.

use tabled::builder::Builder;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Style};

use super::report::{MemoryCounts, Report};
use super::wording::{cost, estimate, exceptions, grouped, time, verdict, words};
use crate::event::Totals;
use crate::text::inert_line;

const CELL_CHARS: usize = 60;
const LINE_CHARS: usize = 1000;

pub fn render(report: &Report) -> String {
    let mut head = vec![format!("{} · {} · {}", verdict(report).0, report.chain.session, time(&report.started))];
    head.extend(report.outcome.message.clone());
    head.extend(exceptions(report).iter().map(|it| format!("! {} {}", it.headline, it.detail)));
    let head: String = head.iter().map(|line| inert_line(line, LINE_CHARS) + "\n").collect();
    let facts: String =
        facts(report).iter().map(|(name, value)| format!("\n{name:<9}{}", inert_line(value, LINE_CHARS))).collect();
    format!("{head}\n{}\n{facts}", tokens(report))
}

fn tokens(report: &Report) -> String {
    let mut table = Builder::new();
    table.push_record(["PROVIDER", "MODEL", "PURPOSE", "INPUT", "CACHED", "OUTPUT", "TOTAL"]);
    let mut row = |names: [&str; 3], sum: &Totals| {
        let figures = [&sum.input, &sum.cached, &sum.output, &sum.total].map(grouped);
        table.push_record(names.map(|name| inert_line(name, CELL_CHARS)).into_iter().chain(figures));
    };
    report.tokens.by_model.iter().for_each(|it| row([&it.provider, &it.model, &words(&it.purpose)], &it.totals));
    row(["all", "", ""], &report.tokens.totals);
    table.build().with(Style::psql()).modify(Columns::new(3..), Alignment::right()).to_string()
}

fn facts(Report { tokens, memory, co2e, actions, changes, .. }: &Report) -> [(&'static str, String); 5] {
    let budget = tokens.budget.map_or("no budget".to_owned(), |budget| format!("a budget of {}", grouped(&budget)));
    let MemoryCounts { writes, reads, trusts, deletions, .. } = memory.counts;
    let changed = changes.as_ref().map_or(0, |changes| changes.count);
    [
        ("Tokens", format!("{} charged against {budget}", grouped(&tokens.totals.charged))),
        ("Cost", cost(&tokens.cost, &tokens.currency)),
        ("Memory", format!("writes {writes} · sensitive reads {reads} · trusts {trusts} · deletions {deletions}")),
        ("CO₂e", estimate(&co2e.gco2e, "g, an estimate")),
        ("Actions", format!("tool calls {} · files changed {changed}", actions.len())),
    ]
}
