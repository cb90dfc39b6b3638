//! Writes and signs the fleet report.

use std::path::Path;
use std::{fs, io};

use askama::Template;

use super::page::Page;
use super::{Fleet, FleetError, KIND};
use crate::export::tables::Table;
use crate::export::{EVIDENCE, REPORT, SIGNATURE, SUMS, UNTRUSTED_COMMENT};
use crate::signing::{SigningKey, sha256};

pub fn check_vacant(out: &Path) -> Result<(), FleetError> {
    let evidence = out.join(EVIDENCE);
    if evidence.symlink_metadata().is_ok() { Err(FleetError::Exists(evidence)) } else { Ok(()) }
}

pub fn write(fleet: &Fleet, out: &Path, key: &SigningKey) -> Result<(), FleetError> {
    let write = || {
        let files = render(fleet)?;
        let sums: String = files.iter().map(|(name, bytes)| format!("{}  {name}\n", sha256(bytes))).collect();
        let comment = format!("{KIND} runs={} failed={}", fleet.runs.total, fleet.failed.len());
        let signature = key.sign(sums.as_bytes(), UNTRUSTED_COMMENT, &comment);
        let evidence = out.join(EVIDENCE);
        fs::create_dir_all(out)?;
        // Fails if another export got there first.
        fs::create_dir(&evidence)?;
        let mut all = files.into_iter().chain([(SUMS, sums.into()), (SIGNATURE, signature.into())]);
        all.try_for_each(|(name, bytes)| fs::write(evidence.join(name), bytes))
    };
    write().map_err(|cause| FleetError::Write { path: out.to_owned(), cause })
}

fn render(fleet: &Fleet) -> io::Result<[(&'static str, Vec<u8>); 3]> {
    let rows = fleet.tokens.breakdowns().into_iter().flat_map(|(by, rows)| {
        rows.iter().map(move |(name, group)| {
            let sum = group.totals;
            let [input, output, cached, total, estimated, runs] =
                [sum.input, sum.output, sum.cached, sum.total, sum.estimated, group.runs]
                    .map(|figure| figure.to_string());
            [by.to_owned(), name.clone(), input, output, cached, total, estimated, runs]
        })
    });
    let table =
        Table::new("tokens.csv", &["by", "name", "input", "output", "cached", "total", "estimated", "runs"], rows);
    let mut json = serde_json::to_vec_pretty(fleet)?;
    json.push(b'\n');
    let html = Page { fleet }.render().map_err(io::Error::other)?;
    Ok([("report.html", html.into()), (REPORT, json), (table.name, table.to_csv()?)])
}
