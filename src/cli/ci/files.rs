//! Puts a result where the CI service looks for it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;

use crate::ci::{JobResult, findings, github, gitlab};
use crate::cli::Host;

pub fn write_github(result: &JobResult, host: &Host) -> anyhow::Result<()> {
    let append = |variable: &str, text: String| {
        let Some(path) = host.variable(variable) else { return Ok(()) };
        let file = File::options().append(true).create(true).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write to {}, which {variable} names", path.display()))
    };
    let delimiter = format!("counterfoil_{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    let outputs = append("GITHUB_OUTPUT", github::outputs(result, &delimiter));
    let written = outputs.and(append("GITHUB_STEP_SUMMARY", github::summary(result)));
    if let Some(found @ [_, ..]) = result.findings.as_deref() {
        // The summary and the bundle have them too, so a closed stdout fails nothing.
        let _ = io::stdout().write_all(findings::annotations(found).as_bytes());
    }
    written
}

pub fn write_gitlab(result: &JobResult, dir: &Path, host: &Host) -> anyhow::Result<()> {
    let write = || {
        clear_gitlab(dir, host)?;
        fs::create_dir_all(dir)?;
        let reports = gitlab::FILES.iter().zip(gitlab::reports(result, &host.current_dir));
        let mut reports = reports.filter_map(|(name, text)| Some((name, text?)));
        // Exclusive creation follows no link.
        reports.try_for_each(|(name, text)| File::create_new(dir.join(name))?.write_all(text.as_bytes()))
    };
    write().with_context(|| format!("cannot write the reports in {}; check the input `export`", dir.display()))
}

/// Removes whatever GitLab would take for our reports, and any link in the workspace that leads to their folder.
pub fn clear_gitlab(dir: &Path, host: &Host) -> io::Result<()> {
    let route: Vec<&Path> = dir.ancestors().collect();
    for step in route.into_iter().rev().map(|step| step.components().as_path()).filter(|step| step.is_symlink()) {
        if step.parent().unwrap_or(step).canonicalize()?.starts_with(&host.current_dir) {
            fs::remove_file(step)?;
        }
    }
    gitlab::FILES.iter().map(|name| dir.join(name)).try_for_each(|path| match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    })
}
