//! The report as one page for people. The template escapes every value.

use askama::Template;

use super::model::Report;
use super::{exceptions, wording};
use crate::tokens::Factors;

#[derive(Template)]
#[template(path = "report.html")]
struct RunPage<'a> {
    report: &'a Report,
}

/// One set of a provider's factors.
struct FactorSet<'a> {
    provider: &'a str,
    factors: &'a Factors,
    /// The numbers of the runs that had it, from 1.
    runs: Vec<usize>,
}

pub fn render(report: &Report) -> askama::Result<String> {
    RunPage { report }.render()
}

impl RunPage<'_> {
    /// A resume may change a provider's factors, and each run's estimate rests on its own.
    fn declared_factors(&self) -> Vec<FactorSet<'_>> {
        let mut sets: Vec<FactorSet> = Vec::new();
        for (number, run) in (1..).zip(self.report.runs()) {
            for recipient in run.recipients() {
                let Some(factors) = &recipient.factors else { continue };
                match sets.iter_mut().find(|set| set.provider == recipient.id && set.factors == factors) {
                    Some(set) if set.runs.contains(&number) => {}
                    Some(set) => set.runs.push(number),
                    None => sets.push(FactorSet { provider: &recipient.id, factors, runs: vec![number] }),
                }
            }
        }
        sets.sort_by_key(|set| set.provider);
        sets
    }

    fn span(&self, milliseconds: &u64) -> String {
        humantime::format_duration(std::time::Duration::from_millis(*milliseconds)).to_string()
    }

    /// The outline of the spend as steps, in a box of 100 by 100 whose top is `chart_top`.
    fn spend_outline(&self) -> String {
        let steps = &self.report.tokens.charged_so_far;
        let step = |(done, charged): (usize, &u64)| {
            format!("V{:.2}H{:.2}", self.height(*charged), (done + 1) as f64 * 100.0 / steps.len() as f64)
        };
        format!("M0 100{}V100", steps.iter().enumerate().map(step).collect::<String>())
    }

    fn budget_line(&self) -> String {
        format!("M0 {:.2}H100", self.height(self.report.tokens.budget.unwrap_or(0)))
    }

    /// Beside a budget of more than four times its size, the spend would be a flat line.
    fn is_budget_in_chart(&self) -> bool {
        let spend = &self.report.tokens;
        spend.budget.is_some_and(|budget| budget <= spend.totals.charged.saturating_mul(4))
    }

    fn chart_top(&self) -> u64 {
        let spend = &self.report.tokens;
        spend.totals.charged.max(spend.budget.filter(|_| self.is_budget_in_chart()).unwrap_or(0)).max(1)
    }

    fn height(&self, tokens: u64) -> f64 {
        100.0 - tokens as f64 * 100.0 / self.chart_top() as f64
    }

    /// With its forge, as the CI job claimed them.
    fn repository(&self) -> Option<(&str, Option<String>)> {
        let run = self.report.run.as_ref()?;
        Some((run.repository()?, run.forge()))
    }

    fn earlier_ending(&self, index: &usize) -> String {
        let reason = self.report.earlier_reasons.get(*index).copied().flatten();
        reason.map_or("interrupted".to_owned(), |reason| wording::words(&reason))
    }

    fn percent(&self, part: &u64, whole: &u64) -> u64 {
        part.saturating_mul(100).checked_div(*whole).unwrap_or(0)
    }
}
