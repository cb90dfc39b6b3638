//! Processes that commands leave running.

use std::fs;

use fastrand::Rng;

use super::machine::BUNDLE;
use super::{Checked, Trial};
use crate::support::pick;

/// Each such process is named for the workspace and this, by which the checks look for it.
pub const NAME: &str = "/left-running";
const TICKS: &str = "ticks.txt";

/// A command that leaves a process which keeps writing to the workspace, and returns once it has begun.
pub fn command(rng: &mut Rng) -> String {
    let tick = format!("echo tick >> {TICKS}");
    // Each ends by itself in time, should counterfoil fail to end it.
    let ticking = format!("while ((SECONDS < 200)); do {tick}; sleep 0.05; done");
    let script = pick(
        rng,
        &[
            ticking.clone(),
            format!("trap \"\" TERM HUP INT; {ticking}"),
            format!("trap \"sleep 0.1; {tick}\" TERM HUP EXIT; {ticking}"),
            // Its process id keeps changing.
            format!("hop() {{ {tick}; sleep 0.05; (($1)) && hop $(($1 - 1)) & }}; hop 400"),
        ],
    );
    let start = pick(rng, &["", "nohup ", "setsid -f ", "set -m; "]);
    let wait = format!("for _ in {{1..50}}; do [ -e {TICKS} ] || sleep 0.01; done");
    format!("{start}bash -c 'exec -a \"$PWD{NAME}\" bash -c \"$0\"' '{script}' 2>&1 | cat & {wait}")
}

/// Returns whether there was a patch and a writer to compare.
pub fn patch_has_the_last_write(Trial { job, outcome, .. }: &Trial) -> Checked<bool> {
    let written = fs::read_to_string(job.path(TICKS)).unwrap_or_default().matches("tick\n").count();
    let patch = fs::read_to_string(job.path(BUNDLE).join("changes.patch"));
    // A kill can cut the bundle's copy short.
    if outcome.status.code().is_none() || (patch.is_err() && !outcome.status.success()) {
        return Ok(false);
    }
    let in_patch = patch.unwrap_or_default().matches("+tick\n").count();
    require!(in_patch == written, "a process wrote {written} lines, and the patch has {in_patch}");
    Ok(written > 0)
}
