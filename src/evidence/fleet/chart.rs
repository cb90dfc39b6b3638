//! Spend over time, as SVG paths in a box of 100 by 100. The page puts the labels around it, so they do not stretch.

use std::collections::BTreeMap;

use chrono::{Months, NaiveDate};

use super::{AllowanceUse, Fleet, money};
use crate::evidence::report::wording::grouped;

pub struct Chart {
    pub title: String,
    pub caption: String,
    /// The amount at the top edge.
    pub top: String,
    pub first_day: NaiveDate,
    pub last_day: NaiveDate,
    pub spend: String,
    /// Empty without a cap.
    pub cap: String,
    /// The largest part of its cap that one period used.
    fullest: f64,
}

impl Chart {
    /// Amounts of money that add up to the cap exactly may pass it by a rounding error.
    pub fn is_exceeded(&self) -> bool {
        self.fullest > 1.0 + 1e-9
    }
}

/// Both days are included.
struct Span<'a> {
    first: NaiveDate,
    last: NaiveDate,
    usage: &'a AllowanceUse,
}

impl<'a> Span<'a> {
    fn of(usage: &'a AllowanceUse) -> Option<Self> {
        if let Ok(day) = usage.period.parse() {
            return Some(Self { first: day, last: day, usage });
        }
        let first: NaiveDate = format!("{}-01", usage.period).parse().ok()?;
        Some(Self { first, last: first.checked_add_months(Months::new(1))?.pred_opt()?, usage })
    }

    fn spent(&self) -> f64 {
        self.usage.days.values().fold(0.0, |sum, charged| sum + charged)
    }

    /// A cap of 0 of which nothing was spent is not full.
    fn fullness(&self) -> f64 {
        if self.spent() > 0.0 { self.spent() / self.usage.cap } else { 0.0 }
    }
}

struct Axes {
    first: NaiveDate,
    last: NaiveDate,
    top: f64,
}

impl Axes {
    /// Where a day starts, and where it ends.
    fn x(&self, day: NaiveDate) -> (f64, f64) {
        let width = 100.0 / ((self.last - self.first).num_days() + 1) as f64;
        let start = (day.clamp(self.first, self.last) - self.first).num_days() as f64 * width;
        (start, start + width)
    }

    fn y(&self, amount: f64) -> f64 {
        if self.top > 0.0 { 100.0 - amount * 100.0 / self.top } else { 100.0 }
    }
}

/// A chart for each cap of each allowance, the fullest first.
pub fn of_allowances(fleet: &Fleet) -> Vec<Chart> {
    let mut caps = BTreeMap::<_, Vec<Span>>::new();
    for span in fleet.ledger.iter().flat_map(|ledger| &ledger.allowances).filter_map(Span::of) {
        caps.entry((&span.usage.name, &span.usage.unit, span.first == span.last)).or_default().push(span);
    }
    let today = fleet.exported.date_naive();
    let known_until = fleet.period.until.map_or(today, |until| until.min(today));
    let mut charts: Vec<_> = caps.values().filter_map(|spans| of_cap(spans, known_until)).collect();
    charts.sort_by(|one, other| other.fullest.total_cmp(&one.fullest));
    charts
}

fn of_cap(spans: &[Span], known_until: NaiveDate) -> Option<Chart> {
    let axes = Axes {
        first: spans.iter().map(|span| span.first).min()?,
        last: spans.iter().map(|span| span.last).max()?,
        top: spans.iter().map(|span| span.spent().max(span.usage.cap)).fold(0.0, f64::max),
    };
    let (mut spend, mut cap) = (String::new(), String::new());
    for Span { first, last, usage } in spans {
        let (start, mut so_far) = (axes.x(*first).0, 0.0);
        cap += &format!("M{start:.2} {:.2}H{:.2}", axes.y(usage.cap), axes.x(*last).1);
        spend += &format!("M{start:.2} 100");
        for (day, charged) in &usage.days {
            so_far += charged;
            spend += &format!("H{:.2}V{:.2}", axes.x(*day).0, axes.y(so_far));
        }
        // The days that are still to come stay empty.
        let end = usage.days.keys().copied().fold(known_until, NaiveDate::max).clamp(*first, *last);
        spend += &format!("H{:.2}V100", axes.x(end).1);
    }
    let fullest = spans.iter().max_by(|one, other| one.fullness().total_cmp(&other.fullness()))?;
    let AllowanceUse { name, period, unit, cap: limit, .. } = fullest.usage;
    let kind = if fullest.first == fullest.last { "day" } else { "month" };
    let amount = |amount: f64| match unit.as_str() {
        "tokens" => grouped(&(amount.round() as u64)),
        _ => money(amount),
    };
    Some(Chart {
        title: format!("{name}: {unit} a {kind}"),
        caption: format!("Fullest {kind}: {period}, with {} of {}.", amount(fullest.spent()), amount(*limit)),
        top: amount(axes.top),
        first_day: axes.first,
        last_day: axes.last,
        spend,
        cap,
        fullest: fullest.fullness(),
    })
}

/// A bar for each day. `None` without tokens.
pub fn of_tokens(fleet: &Fleet) -> Option<Chart> {
    let days = fleet.tokens.by_day.iter().filter_map(|(day, row)| Some((day.parse().ok()?, row.totals.total)));
    let days: BTreeMap<NaiveDate, u64> = days.collect();
    let (busiest, most) = days.iter().max_by_key(|(_, tokens)| **tokens).filter(|(_, tokens)| **tokens > 0)?;
    let axes = Axes {
        first: fleet.period.since.unwrap_or(*days.keys().next()?),
        last: fleet.period.until.unwrap_or(*days.keys().next_back()?),
        top: *most as f64,
    };
    let bar = |(day, tokens): (&NaiveDate, &u64)| {
        let (start, end) = axes.x(*day);
        format!("M{start:.2} 100V{:.2}H{end:.2}V100", axes.y(*tokens as f64))
    };
    Some(Chart {
        title: "Tokens a day".to_owned(),
        caption: format!("Busiest day: {busiest}."),
        top: grouped(most),
        first_day: axes.first,
        last_day: axes.last,
        spend: days.iter().map(bar).collect(),
        cap: String::new(),
        fullest: 0.0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(period: &str, days: &[(&str, f64)]) -> AllowanceUse {
        let days = days.iter().map(|(day, charged)| (day.parse().unwrap(), *charged)).collect();
        AllowanceUse { name: "web".into(), period: period.into(), unit: "tokens".into(), cap: 1000.0, days }
    }

    #[test]
    fn spend_adds_up_within_a_month_starts_again_in_the_next_and_stops_today() {
        let months = [
            usage("2026-12", &[("2026-12-01", 250.0), ("2026-12-17", 500.0)]),
            usage("2027-01", &[("2027-01-02", 100.0)]),
        ];
        let spans: Vec<_> = months.iter().filter_map(Span::of).collect();
        let chart = of_cap(&spans, "2027-01-04".parse().unwrap()).unwrap();
        assert_eq!(chart.spend, "M0.00 100H0.00V75.00H25.81V25.00H50.00V100M50.00 100H51.61V90.00H56.45V100");
        assert_eq!(chart.cap, "M0.00 0.00H50.00M50.00 0.00H100.00");
        assert_eq!(chart.caption, "Fullest month: 2026-12, with 750 of 1,000.");
    }

    #[test]
    fn spend_past_a_days_cap_rises_above_its_line() {
        let day = usage("2027-01-04", &[("2027-01-04", 2000.0)]);
        let chart = of_cap(&[Span::of(&day).unwrap()], "2027-02-01".parse().unwrap()).unwrap();
        assert_eq!([chart.spend, chart.cap], ["M0.00 100H0.00V0.00H100.00V100", "M0.00 50.00H100.00"]);
        assert_eq!((chart.title.as_str(), chart.fullest), ("web: tokens a day", 2.0));
    }
}
