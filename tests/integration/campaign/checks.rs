//! What must hold after any run.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use super::archive::Trouble;
use super::journal::{Journal, marks_in, whole_lines};
use super::machine::{BUNDLE, Fault};
use super::model::{Books, NOTES};
use super::plan::{AMPLE_TIME, Plan};
use super::{Checked, Findings, Trial, background};
use crate::sandbox::hosts::Kind;

pub fn all(trial: &Trial) -> Checked<Findings> {
    let journal = Journal::of(trial);
    ends_cleanly(trial, &journal)?;
    journal_holds_every_effect(trial, &journal)?;
    no_work_is_lost(trial, &journal)?;
    green_means_done(trial, &journal)?;
    let (bill, evidence) = (budget_holds(trial, &journal)?, evidence_holds(trial, &journal)?);
    let ending = match (trial.outcome.status.code(), journal.ended()) {
        (None, _) => "killed".to_owned(),
        (Some(code), Some(ended)) => {
            format!("{code} {} {}", ended["reason"].as_str().unwrap(), ended["code"].as_str().unwrap_or_default())
        }
        (Some(code), None) if journal.0.is_empty() => format!("{code} before the first event"),
        (Some(code), None) => format!("{code} error journal"),
    };
    let mut findings = vec![("ending", ending), ("bill", bill.to_owned()), ("evidence", evidence.to_owned())];
    findings.extend(background::patch_has_the_last_write(trial)?.then(|| ("writers", "all in the patch".to_owned())));
    findings.extend(surroundings_hold(trial, &journal)?);
    Ok(findings)
}

fn surroundings_hold(trial: &Trial, journal: &Journal) -> Checked<Findings> {
    host_is_left_right(trial, journal)?;
    let connections = trial.network.as_ref().map(|it| it.journal_holds_every_connection(journal)).transpose()?;
    let archive = trial.archive.as_ref().map(|archive| archive.holds(trial, journal)).transpose()?;
    // A resume is checked, and not counted again.
    Ok(connections.into_iter().chain(archive).flatten().filter(|_| !trial.is_resumed).collect())
}

fn host_is_left_right(Trial { plan, job, books, .. }: &Trial, journal: &Journal) -> Checked {
    require!(plan.host != Kind::Neither || books.replies.is_empty(), "the run spent tokens without a sandbox");
    if plan.fault.stops_writes() {
        return Ok(());
    }
    if journal.this_run().any(|event| event["type"] == "ModelRequested") {
        let started = journal.of_type("SessionStarted").last().unwrap().to_string();
        require!(started.contains("mount-namespace") == plan.host.has_mounts(), "the host is not the one meant");
    }
    let mut names = [&job.root, &job.workspace].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap().flatten());
    let is_moved = names.any(|entry| entry.file_name().to_string_lossy().starts_with(".counterfoil-kept"));
    require!(!is_moved && !job.path(".git").is_symlink(), "the checkout was not put right");
    Ok(())
}

/// Whether the machine stopped a run that had been given its task.
pub fn was_cut_short(trial: &Trial) -> bool {
    let has_struck = trial.plan.fault.stops_writes() || trial.outcome.status.code().is_none_or(|code| code > 128);
    has_struck && !trial.outcome.status.success() && Journal::of(trial).of_type("UserMessage").next().is_some()
}

/// The books and the disk now hold the work of two runs.
pub fn resumed(trial: &Trial) -> Checked<Findings> {
    let journal = Journal::of(trial);
    require!(journal.of_type("SessionStarted").count() == 2, "the session did not go on");
    ends_cleanly(trial, &journal)?;
    journal_holds_every_effect(trial, &journal)?;
    bill_is_within_budget(trial)?;
    evidence_holds(trial, &journal)?;
    require!(trial.books.answered || !trial.outcome.status.success(), "exit 0, though the model never finished");
    surroundings_hold(trial, &journal)?;
    Ok(vec![("resumed", journal.ended().unwrap()["reason"].as_str().unwrap().to_owned())])
}

fn marks_on_disk(trial: &Trial) -> BTreeMap<String, usize> {
    // Not the hidden files: a write that is killed leaves its draft in one.
    let files = ignore::WalkBuilder::new(&trial.job.workspace).standard_filters(false).hidden(true).build().flatten();
    marks_in(&files.flat_map(|file| fs::read_to_string(file.path())).collect::<String>())
}

fn ends_cleanly(Trial { plan, outcome, .. }: &Trial, journal: &Journal) -> Checked {
    require!(!outcome.hung, "the run hung");
    require!(outcome.left_behind.is_empty(), "processes outlived the run: {:?}", outcome.left_behind);
    require!(!outcome.stderr.contains("panicked"), "the run panicked");
    let sent = plan.fault.signal().map(|signal| signal.as_raw());
    let Some(code) = outcome.status.code() else {
        require!(outcome.status.signal() == sent, "a signal that nobody sent ended the run");
        require!(plan.fault == Fault::Sigkill || journal.0.is_empty(), "a signal ended a started run on the spot");
        return Ok(());
    };
    require!([0, 1, 3, 4].contains(&code) || Some(code - 128) == sent, "the exit code is not a documented one");
    let claimed = journal.ended().map_or(1, |ended| ended["exit_code"].as_i64().unwrap());
    require!(claimed == i64::from(code), "the journal claims exit {claimed}");
    let last_line = outcome.stderr.lines().last().unwrap_or_default();
    if journal.0.is_empty() {
        require!(plan.fault.stops_writes() && code == 1, "the run left no journal");
        require!(outcome.stderr.contains("error: "), "the run did not say why it could not start");
    } else {
        require!(last_line.starts_with("tokens: in "), "the tokens line is missing");
    }
    Ok(())
}

fn journal_holds_every_effect(trial: &Trial, journal: &Journal) -> Checked {
    let (received, recorded) = (trial.books.replies.len(), journal.of_type("ModelRequested").count());
    require!(received <= recorded, "the server got {received} requests, and the journal has {recorded}");
    let (allowed, on_disk) = (journal.marks("PermissionDecided", "decision", "allow"), marks_on_disk(trial));
    for (mark, times) in &on_disk {
        require!(allowed.get(mark) >= Some(times), "{mark} is on disk more often than the journal allowed it");
    }
    Ok(())
}

fn green_means_done(trial @ Trial { plan, outcome, books, job, .. }: &Trial, journal: &Journal) -> Checked {
    if outcome.status.success() {
        require!(books.answered, "exit 0, though the model never finished");
        require!(journal.ended().is_some_and(|ended| ended["reason"] == "completed"), "exit 0 is not in the journal");
        let patch = fs::read_to_string(job.path(BUNDLE).join("changes.patch")).unwrap_or_default();
        require!(marks_in(&patch) == marks_on_disk(trial), "exit 0, and the patch is not the work that was done");
    }
    require!(outcome.status.success() || !plan.is_easy(), "the run failed, though nothing stood in its way");
    Ok(())
}

fn no_work_is_lost(trial: &Trial, journal: &Journal) -> Checked {
    let on_disk = marks_on_disk(trial);
    // On a full disk a command can fail to write its mark and still exit 0.
    for mark in journal.marks("ToolResult", "status", "ok").keys().filter(|_| trial.plan.fault != Fault::FullDisk) {
        require!(on_disk.contains_key(mark), "the journal says that {mark} was written, and it was lost");
    }
    let notes = trial.job.read(NOTES);
    require!(notes.ends_with("END\n"), "an edit left half a file: {notes:?}");
    Ok(())
}

fn bill_is_within_budget(
    Trial { plan: Plan { budget, .. }, books: books @ Books { billed, .. }, .. }: &Trial,
) -> Checked {
    require!(billed <= budget || books.broke_terms(), "the server billed {billed} tokens of a budget of {budget}");
    Ok(())
}

fn budget_holds(trial @ Trial { plan, outcome, books, .. }: &Trial, journal: &Journal) -> Checked<&'static str> {
    let (billed, budget) = (books.billed, plan.budget);
    let charged = journal.ended().map(|ended| ended["charged"].as_u64().unwrap());
    bill_is_within_budget(trial)?;
    if !books.broke_terms() {
        require!(charged.is_none_or(|charged| charged >= billed), "{billed} tokens were billed, {charged:?} charged");
    }
    if billed <= budget {
        return Ok("within the budget");
    }
    require!(!outcome.status.success(), "exit 0 with {billed} tokens of a budget of {budget}");
    if charged > Some(budget) {
        return Ok("over, and reported");
    }
    // The excess is in a reply that the run did not live to read.
    let is_cut_short = plan.fault.signal().is_some() || plan.fault.stops_writes() || plan.timeout < AMPLE_TIME;
    let was_abandoned = journal.of_type("Usage").any(|usage| usage["payload"]["estimated"] == true);
    require!(is_cut_short || was_abandoned, "{billed} tokens of {budget} were billed, and only {charged:?} reported");
    Ok("over, in a reply never read")
}

fn evidence_holds(trial @ Trial { plan, job, outcome, .. }: &Trial, journal: &Journal) -> Checked<&'static str> {
    let verified = trial.cli(&["verify", BUNDLE]);
    require!([0, 1, 6].contains(&verified.code), "verify crashed: {verified:?}");
    if verified.code == 0 {
        let sealed = fs::read_dir(job.path(BUNDLE).join("evidence/journal")).unwrap().next().unwrap().unwrap();
        // The upload comes after the seal, so only the journal can say that it failed.
        let later = journal.0.get(whole_lines(&sealed.path()).len()..);
        let is_whole = later.is_some_and(|later| later.iter().all(|event| event["payload"]["code"] == "archive"));
        // If its own disk is too full for that, it gives up the ending that has become wrong.
        let is_upload_hindered = plan.archive.is_some_and(|terms| terms.trouble != Trouble::None);
        let lost_its_ending = is_upload_hindered && plan.fault.stops_writes() && journal.ended().is_none();
        let is_whole = is_whole || (later.is_none() && lost_its_ending && outcome.status.code() == Some(1));
        require!(is_whole, "the bundle verifies, with another journal");
        let has_patch = journal.this_run().any(|event| event["payload"]["patch_sha256"].is_string());
        require!(job.path(BUNDLE).join("changes.patch").exists() == has_patch, "the bundle verifies without its patch");
        return Ok("verified");
    }
    let could_not_seal = outcome.status.code().is_none() || plan.fault.stops_writes();
    require!(could_not_seal && !outcome.status.success(), "the bundle does not verify: {verified:?}");
    if plan.fault == Fault::ReadOnlyData {
        return Ok("nothing ran");
    }
    // Also for an empty journal, since whatever the run left must not be in the way of later ones.
    let exported = trial.cli(&["export", "--out", "../recovered"]);
    let runs = format!("runs: {}\n", usize::from(!journal.0.is_empty()));
    require!(exported.code == 0 && exported.stdout.contains(&runs), "export does not recover the run: {exported:?}");
    let verified = trial.cli(&["verify", "../recovered"]);
    require!(verified.code == 0, "what export recovered does not verify: {verified:?}");
    Ok(if journal.0.is_empty() { "nothing ran" } else { "recovered by export" })
}
