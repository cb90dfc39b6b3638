//! Publishes whatever bundle a run left, to a forge that goes wrong, and then to one that is mended.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use super::forge::{Forge, Mishap, Script, Strike};
use super::machine::{BINARY, BUNDLE};
use super::model::NOTES;
use super::{Checked, Findings, QUICK_RUNS, Trial};
use crate::publish::project::Project;
use crate::publish::scripted::SCRIPTED;
use crate::publish::site::{Kind, Site};
use crate::support::{Run, pick};

/// Longer than all of the publisher's own waits together.
const DEADLINE: Duration = Duration::from_secs(240);

#[derive(Debug, Clone, Copy)]
pub struct Publishing {
    pub kind: Kind,
    pub form: &'static str,
    /// Whose token it is, on GitHub.
    account: &'static str,
    reports_stops: bool,
    is_tampered: bool,
}

impl Publishing {
    pub fn draw(rng: &mut Rng) -> Self {
        Self {
            kind: pick(rng, &SCRIPTED),
            form: pick(rng, &["comment", "review", "review", "pull-request", "pull-request"]),
            account: pick(rng, &["github-actions[bot]", "our-app[bot]", "machine-user"]),
            reports_stops: rng.u8(..4) > 0,
            is_tampered: rng.u8(..6) == 0,
        }
    }

    pub fn project<'a>(&self, forge: &'a Forge) -> Project<'a> {
        if self.kind == Kind::GitHub {
            forge.scripted.state().account = self.account.into();
        }
        let mut project = Project::new(&forge.scripted);
        project.push(&format!("echo END > {NOTES}"));
        project.variables.values_mut().for_each(|value| *value = value.replace(&forge.scripted.url(), &forge.url()));
        project
    }

    pub fn holds(&self, trial: &Trial, project: &Project, forge: &Forge, rng: &mut Rng) -> Checked<Findings> {
        let mut is_sound = trial.cli(&["verify", BUNDLE]).code == 0;
        if is_sound && self.is_tampered {
            change_one_bit(&trial.job.path(BUNDLE), rng);
            is_sound = false;
        }
        if !is_sound {
            let run = self.attempt(project, forge, None)?;
            require!([1, 6].contains(&run.code), "a bundle that does not verify gave {run:?}");
            require!(forge.scripted.calls().is_empty(), "the forge was called for a bundle that does not verify");
            return Ok(vec![("published", "nothing, as it does not verify".to_owned())]);
        }
        let (report, mut findings) = (trial.job.report(BUNDLE), Vec::new());
        let is_complete = report["outcome"]["reason"] == "completed";
        // A run that stopped early may have recorded no commit.
        let may_be_refused = !is_complete || report["run"]["omits_earlier_changes"] == true;
        // The second strike often meets a job that is run again after it has posted.
        for strike in [Some(self.strike(trial.plan.seed, rng)), Some(self.strike(trial.plan.seed, rng)), None] {
            let run = self.attempt(project, forge, strike)?;
            let struck = forge.script().struck.take();
            let context = |promise| format!("{promise}, after {strike:?} at {struck:?}: {run:?}");
            self.forge_is_right(trial, forge, is_complete, run.code).map_err(context)?;
            if run.code == 3 && may_be_refused {
                require!(forge.scripted.writes().is_empty(), "a refused run was posted: {run:?}");
                return Ok(vec![("published", "nothing, as it was refused".to_owned())]);
            }
            let Some(Strike { mishap, .. }) = strike.filter(|_| struck.is_some()) else {
                require!(run.code == 0, "publishing failed, though nothing stood in its way: {run:?}");
                continue;
            };
            let is_expected = match mishap {
                Mishap::PublisherKilled => run.code == -1,
                Mishap::Status(500..) | Mishap::Reset | Mishap::CutAnswer | Mishap::Stall(_) => run.code == 0,
                _ => [0, 1].contains(&run.code),
            };
            require!(is_expected, "{}", context("the publisher ended otherwise than it should".to_owned()));
            findings.push(("forge", format!("{mishap:?}")));
        }
        findings.push(("published", if is_complete { self.form } else { "a stopped run" }.to_owned()));
        Ok(findings)
    }

    fn strike(&self, seed: u64, rng: &mut Rng) -> Strike {
        use Mishap::*;
        let status = Status(pick(rng, &[401, 403, 404, 422, 429, 500, 502, 503]));
        let mishap = match rng.u8(..50) {
            // These outlast the publisher's patience, for which the quick slice has no time.
            0 if seed >= QUICK_RUNS => Stall(70),
            1..4 if seed >= QUICK_RUNS => ForgeDies,
            _ => pick(rng, &[status, status, WrongPage, Reset, CutAnswer, Stall(1), PublisherKilled, PublisherKilled]),
        };
        let calls = match self.form {
            "comment" => 5,
            "review" => 8,
            _ => 13,
        };
        Strike { mishap, after: rng.usize(..calls), takes_effect: rng.bool() && !matches!(mishap, Status(..500)) }
    }

    fn attempt(&self, project: &Project, forge: &Forge, strike: Option<Strike>) -> Checked<Run> {
        *forge.script() = Script { strike, ..Script::default() };
        let (usual, mut publisher) = (project.publisher(self.form), project.job.program(&*BINARY));
        publisher.args(usual.get_args()).args(self.reports_stops.then_some("--stopped"));
        publisher.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        publisher.current_dir(usual.get_current_dir().unwrap()).process_group(0);
        let mut child = publisher.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (started, is_doomed) = (Instant::now(), strike.is_some_and(|it| it.mishap == Mishap::PublisherKilled));
        while child.try_wait().unwrap().is_none() {
            if (is_doomed && forge.script().struck.is_some()) || started.elapsed() > DEADLINE {
                kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
                break;
            }
            sleep(Duration::from_millis(10));
        }
        let run = Run::from(child.wait_with_output().unwrap());
        require!(started.elapsed() < DEADLINE, "the publisher hung after {strike:?}");
        require!(!format!("{run:?}").contains(&forge.scripted.token()), "the publisher printed its token");
        Ok(run)
    }

    /// Nothing is there twice, and after exit 0 everything is there.
    fn forge_is_right(&self, trial: &Trial, forge: &Forge, is_complete: bool, code: i32) -> Checked {
        let (forge, in_bundle) = (&forge.scripted, |name| fs::read(trial.job.path(BUNDLE).join(name)).ok());
        let offences = std::mem::take(&mut forge.state().offences);
        require!(offences.is_empty(), "the forge's rules were broken: {offences:?}");
        let is_proposal = is_complete && self.form == "pull-request";
        let findings = in_bundle("findings.json").filter(|_| is_complete && self.form == "review");
        let findings: Vec<Value> = findings.map_or_else(Vec::new, |bytes| serde_json::from_slice(&bytes).unwrap());
        let mut lines: Vec<_> = findings.iter().map(|finding| finding["line"].as_u64()).collect();
        lines.sort_unstable();
        lines.dedup();
        let drafts = usize::from(is_proposal && in_bundle("changes.patch").is_some());
        let due = [usize::from(!is_proposal), lines.len(), drafts];
        let posted = [forge.comments().len(), forge.inline().len(), forge.requests().len() - 1];
        let is_right =
            if code == 0 { posted == due } else { posted.iter().zip(due).all(|(posted, due)| *posted <= due) };
        require!(is_right, "the comments, comments on lines and drafts number {posted:?}, and {due:?} are due");
        for draft in &forge.requests()[1..] {
            let proposed = trial.job.sh(&format!("git -C {} show {}:{NOTES}", forge.remote(), draft.head));
            require!(proposed == trial.job.read(NOTES), "the draft is not the work that was done");
        }
        Ok(())
    }
}

/// In any file but those of the signature and the key, whose comments are not signed.
fn change_one_bit(bundle: &Path, rng: &mut Rng) {
    let all = ignore::WalkBuilder::new(bundle).standard_filters(false).sort_by_file_path(Ord::cmp).build().flatten();
    let is_signed = |path: &Path| path.extension().is_none_or(|ending| ending != "minisig" && ending != "pub");
    let files =
        all.filter(|file| file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) && is_signed(file.path()));
    let file = pick(rng, &files.map(ignore::DirEntry::into_path).collect::<Vec<_>>());
    let mut bytes = fs::read(&file).unwrap();
    let place = rng.usize(..bytes.len());
    bytes[place] ^= 1;
    fs::write(file, bytes).unwrap();
}
