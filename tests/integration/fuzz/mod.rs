//! Feeds blind mutations of real samples to the parsers that we wrote. `guided.rs` drives the same targets by coverage.
//! See docs/faults.md.

/// Makes a test of each target.
macro_rules! targets {
    ($($module:ident: $($name:ident),+;)+) => {$($(
        #[test]
        fn $name() {
            super::$module::$name();
        }
    )+)+};
}

mod evidence;
mod files;
mod git;
mod logins;
mod model_text;
mod mutate;
mod network;
mod output;
mod processes;
mod samples;
mod shell;
mod targets;
mod wire;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::targets::fuzz_text;
use crate::support::seeds;

const QUICK_RUNS: u64 = 200;
/// For one input, on a busy machine and without optimisation.
const HUNG_AFTER: Duration = Duration::from_secs(60);

/// `check` panics at a fault, and says whether the parser accepted the input. It gets one seed in `cost`.
#[expect(clippy::print_stdout)]
fn fuzz<S: AsRef<[u8]>>(samples: &[S], cost: usize, mut check: impl FnMut(&[u8]) -> bool + Send + 'static) {
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    let ((to_worker, inputs), (to_harness, verdicts)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
    thread::spawn(move || inputs.iter().try_for_each(|input| to_harness.send(check(&input))));
    let accepts = |input: &[u8], name: &str| {
        to_worker.send(input.to_vec()).unwrap();
        verdicts.recv_timeout(HUNG_AFTER).unwrap_or_else(|error| {
            let what = if error == RecvTimeoutError::Timeout { "hung" } else { "failed" };
            panic!("{name} {what}, on {} bytes: {:.3000}", input.len(), input.escape_ascii().to_string())
        })
    };
    assert!(samples.iter().any(|sample| accepts(sample, "a sample")), "no sample is accepted, so none is realistic");

    let (mut runs, mut accepted, mut slowest) = (0, 0, (Duration::ZERO, 0));
    for seed in seeds("FUZZ", QUICK_RUNS).step_by(cost) {
        let (input, started) = (mutate::one_of(&samples, &mut Rng::with_seed(seed)), Instant::now());
        accepted += u64::from(accepts(&input, &format!("FUZZ_SEED={seed} FUZZ_RUNS=1")));
        (runs, slowest) = (runs + 1, slowest.max((started.elapsed(), seed)));
    }
    let (thread, (time, seed)) = (thread::current(), slowest);
    println!("{}: {runs} inputs, {accepted} accepted; slowest {time:.1?} (seed {seed})", thread.name().unwrap());
}
