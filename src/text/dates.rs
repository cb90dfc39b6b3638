//! The two ends of a term, as people write them in TOML. A date without a time is a whole day, in UTC.

use chrono::{DateTime, NaiveDate, Utc};

pub fn first_moment(key: &str, value: &toml::Value) -> Result<DateTime<Utc>, String> {
    moment(key, value, (0, 0, 0))
}

pub fn last_moment(key: &str, value: &toml::Value) -> Result<DateTime<Utc>, String> {
    moment(key, value, (23, 59, 59))
}

fn moment(key: &str, value: &toml::Value, (hour, minute, second): (u32, u32, u32)) -> Result<DateTime<Utc>, String> {
    let text = match value {
        toml::Value::Datetime(time) => time.to_string(),
        other => other.as_str().unwrap_or_default().trim().to_owned(),
    };
    let on_that_day = || Some(text.parse::<NaiveDate>().ok()?.and_hms_opt(hour, minute, second)?.and_utc());
    text.parse().ok().or_else(on_that_day).ok_or_else(|| {
        format!("`{key}` must be a date such as 2030-12-31, or a time with its zone such as 2030-12-31T18:00:00Z")
    })
}
