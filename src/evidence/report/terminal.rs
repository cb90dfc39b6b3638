//! The report for a terminal or a job's log.

use tabled::builder::Builder;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Style};

use super::exceptions;
use super::model::{MemoryCounts, Report};
use super::wording::{basis, check, connection_verdict, cost, destination, estimate, grouped, time, verdict, words};
use crate::evidence::event::{SessionStarted, Source, Totals};
use crate::text::inert_line;

const CELL_CHARS: usize = 60;
const LINE_CHARS: usize = 1000;

/// A line's name and its text.
type Fact = (&'static str, String);

pub fn render(report: &Report) -> String {
    let mut head = vec![format!("{} · {} · {}", verdict(report).0, report.chain.session, time(&report.started))];
    head.extend(report.outcome.message.clone());
    head.extend(basis(report).map(str::to_owned));
    head.extend(check(report).map(|command| format!("The check: {command}")));
    head.extend(exceptions::in_report(report).iter().map(|it| format!("! {} {}", it.headline, it.detail)));
    let head: String = head.iter().map(|line| inert_line(line, LINE_CHARS) + "\n").collect();
    let line = |(name, value): Fact| format!("\n{name:<12}{}", inert_line(&value, LINE_CHARS));
    let facts: String =
        figures(report).into_iter().chain(network(report)).chain(conditions(report)).map(line).collect();
    format!("{head}\n{}\n{facts}", tokens(report))
}

fn tokens(report: &Report) -> String {
    let mut table = Builder::new();
    table.push_record(["PROVIDER", "MODEL", "PURPOSE", "INPUT", "CACHED", "OUTPUT", "TOTAL"]);
    let mut row = |names: [&str; 3], sum: &Totals| {
        let counts = [&sum.input, &sum.cached, &sum.output, &sum.total].map(grouped);
        table.push_record(names.map(|name| inert_line(name, CELL_CHARS)).into_iter().chain(counts));
    };
    report.tokens.by_model.iter().for_each(|it| row([&it.provider, &it.model, &words(&it.purpose)], &it.totals));
    row(["all", "", ""], &report.tokens.totals);
    table.build().with(Style::psql()).modify(Columns::new(3..), Alignment::right()).to_string()
}

fn figures(Report { tokens, memory, co2e, actions, changes, .. }: &Report) -> [Fact; 5] {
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

fn network(report: &Report) -> impl Iterator<Item = Fact> {
    report.connections.iter().map(|row| {
        let (name, verdict) = (destination(&row.connection), connection_verdict(&row.connection));
        let [count, sent, received] = [&row.count, &row.sent, &row.received].map(grouped);
        ("Network", format!("{name} · {verdict} · connections {count} · bytes sent {sent}, received {received}"))
    })
}

fn conditions(report: &Report) -> Vec<Fact> {
    let Some(run) = &report.run else { return Vec::new() };
    let recorded = |value: Option<&str>| value.unwrap_or("not recorded").to_owned();
    let mut facts = vec![("Repository", recorded(run.repository())), ("Commit", recorded(run.base_commit.as_deref()))];
    facts.extend(policies(run).into_iter().map(|policy| ("Policy", policy)));
    // The work may have been done under looser rules than the last run's.
    for (number, earlier) in (1..).zip(&report.earlier_runs).filter(|(_, earlier)| policies(earlier) != policies(run)) {
        facts.extend(policies(earlier).into_iter().map(|policy| ("Earlier", format!("run {number} had {policy}"))));
    }
    facts
}

fn policies(run: &SessionStarted) -> Vec<String> {
    let describe = |source: &Source| {
        let identity = source.id.as_ref().zip(source.version.as_ref());
        let identity = identity.map(|(id, version)| format!(" {id}, version {version}")).unwrap_or_default();
        format!("{} ({}{identity}) {}", source.name, words(&source.layer), source.sha256)
    };
    let listed: Vec<_> = run.policies().map(describe).collect();
    if listed.is_empty() { vec!["only the defaults".to_owned()] } else { listed }
}
