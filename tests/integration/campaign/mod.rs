//! Seeded runs against a misbehaving model on a misbehaving machine. See docs/faults.md.

macro_rules! require {
    ($holds:expr, $($otherwise:tt)+) => {
        if !$holds {
            return Err(format!($($otherwise)+));
        }
    };
}

mod archive;
mod background;
mod checks;
mod forge;
mod full_disk;
mod journal;
mod machine;
mod model;
mod network;
mod plan;
mod publishing;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{panic, thread};

use fastrand::Rng;

use self::archive::{Archive, Terms, Trouble};
use self::forge::Forge;
use self::machine::{BINARY, Fault, Outcome};
use self::model::Books;
use self::network::Network;
use self::plan::Plan;
use crate::evidence::PRIVATE;
use crate::publish::project::Project;
use crate::support::{Job, Model, Run, seeds};

/// Runs mostly wait, for a retry or a stalled server.
const RUNS_AT_ONCE: usize = 16;
const QUICK_RUNS: u64 = 2 * Fault::ALL.len() as u64;

/// The error is the promise that broke.
type Checked<T = ()> = Result<T, String>;
/// What is worth counting, each with its heading.
type Findings = Vec<(&'static str, String)>;

/// One run and all that it left.
struct Trial<'a> {
    plan: Plan,
    job: &'a Job,
    /// The CI job's, with any signing key.
    variables: BTreeMap<&'static str, String>,
    network: Option<Network>,
    archive: Option<Archive>,
    server: Model,
    kept_books: Arc<Mutex<Books>>,
    books: Books,
    outcome: Outcome,
    is_resumed: bool,
}

impl<'a> Trial<'a> {
    fn prepare(plan: Plan, job: &'a Job, project: Option<&Project>, rng: &mut Rng) -> Self {
        let (network, archive) = (plan.has_network.then(Network::open), plan.archive.map(Archive::new));
        let (ports, later) = (network.as_ref().map(Network::ports), archive.as_ref().and_then(Archive::later_trouble));
        let (server, kept_books) = model::serve(plan, ports, later, rng.fork());
        // Only where a stall can be drawn: on a busy machine a sound server may be this slow too.
        let idle = if plan.mischief > 0 { "1s" } else { "120s" };
        let Plan { api, usual_cap, .. } = plan;
        let provider = format!("api = \"{api}\"\nmax_output_tokens = {usual_cap}\nidle_timeout = \"{idle}\"\n");
        job.configure(&server, &(provider + &archive.as_ref().map(Archive::settings).unwrap_or_default()));
        let mut variables = BTreeMap::new();
        if let Some(project) = project {
            variables.clone_from(&project.variables);
            variables.insert("COUNTERFOIL_SIGNING_KEY", job.path(PRIVATE).display().to_string());
        } else {
            job.write(model::NOTES, "END\n");
            if rng.bool() {
                job.sh("git init -q && git add . && git commit -qm start");
            }
        }
        let (books, outcome) = Default::default();
        Self { plan, job, variables, network, archive, server, kept_books, books, outcome, is_resumed: false }
    }

    fn run(&mut self, task: [&str; 2], rng: &mut Rng) {
        self.outcome = machine::run(self, task, rng);
        self.books = self.kept_books.lock().unwrap().clone();
        self.archive.iter().for_each(Archive::mend);
    }

    /// Goes on with the session under the same budget, on a machine that has been mended.
    fn resume(&mut self, rng: &mut Rng) {
        (self.plan.fault, self.is_resumed) = (Fault::None, true);
        self.plan.archive = self.plan.archive.map(|terms| Terms { trouble: Trouble::None, ..terms });
        self.job.sh(&format!("rm -rf {}", machine::BUNDLE));
        self.run(["--resume", "last"], rng);
    }

    fn cli(&self, args: &[&str]) -> Run {
        Run::of(self.job.program(&*BINARY).args(args).envs(&self.variables))
    }
}

fn judge(seed: u64) -> Checked<Findings> {
    let rng = &mut Rng::with_seed(seed);
    let plan = Plan::draw(seed, rng);
    let forge = plan.publishing.map(|publishing| (publishing, Forge::new(publishing.kind)));
    let (project, plain_job) = (forge.as_ref().map(|(publishing, forge)| publishing.project(forge)), Job::new());
    let job = project.as_ref().map_or(&plain_job, |project| &project.job);
    let mut trial = Trial::prepare(plan, job, project.as_ref(), rng);
    let mut findings = vec![("machine", format!("{:?}", plan.fault)), ("host", format!("{:?}", plan.host))];
    findings.push(("wire", plan.api.to_owned()));
    findings.extend(plan.has_network.then(|| ("network", "open".to_owned())));
    let trouble = plan.archive.map(|terms| format!("{:?}", terms.trouble));
    findings.extend(trouble.map(|name| ("trouble", name.split('(').next().unwrap().to_owned())));
    let mut stages = || {
        trial.run(["-p", model::TASK], rng);
        findings.extend(checks::all(&trial)?);
        if checks::was_cut_short(&trial) {
            trial.resume(rng);
            findings.extend(checks::resumed(&trial).map_err(|promise| format!("resumed: {promise}"))?);
        }
        if let Some(((publishing, forge), project)) = forge.as_ref().zip(project.as_ref()) {
            findings.extend(publishing.holds(&trial, project, forge, rng)?);
        }
        Checked::Ok(())
    };
    if let Err(promise) = stages() {
        let Trial { outcome: Outcome { status, stderr, .. }, books, .. } = &trial;
        return Err(format!("{promise}\n{plan:?}\n{books:?}\n{status}\n{stderr}"));
    }
    findings.extend(trial.books.replies.iter().map(|reply| ("reply", format!("{reply:?}"))));
    Ok(findings)
}

#[test]
fn every_promise_holds_whatever_goes_wrong() {
    let queue = Mutex::new(seeds("CAMPAIGN", QUICK_RUNS));
    let next = || queue.lock().unwrap().next();
    let (counts, broken) = (Mutex::new(BTreeMap::<_, u64>::new()), Mutex::new(Vec::new()));
    let record = |seed| match panic::catch_unwind(|| judge(seed)).unwrap_or_else(|_| Err("a check panicked".into())) {
        Ok(findings) => findings.into_iter().for_each(|it| *counts.lock().unwrap().entry(it).or_default() += 1),
        Err(promise) => {
            // At once, since a long campaign takes a while to end.
            println!("CAMPAIGN_SEED={seed} CAMPAIGN_RUNS=1: {promise}");
            broken.lock().unwrap().push(seed);
        }
    };
    thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(|| std::iter::from_fn(next).for_each(record));
        }
    });
    for ((heading, name), count) in counts.into_inner().unwrap() {
        println!("{heading:10} {name:32} {count:6}");
    }
    let broken = broken.into_inner().unwrap();
    assert!(broken.is_empty(), "{} seeds broke a promise: {broken:?}", broken.len());
}
