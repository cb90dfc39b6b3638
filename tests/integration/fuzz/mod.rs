//! Feeds mutations of real samples to the parsers that we wrote. See docs/faults.md.

mod evidence;
mod files;
mod mutate;
mod output;
mod shell;
mod wire;

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;

use crate::support::seeds;

const QUICK_RUNS: u64 = 200;
/// For one input, on a busy machine and without optimisation.
const HUNG_AFTER: Duration = Duration::from_secs(60);
/// A target that starts the binary takes one seed in so many.
const BINARY_COST: usize = 100;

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

/// For a parser whose callers have already made text of the bytes.
fn fuzz_text<S: AsRef<[u8]>>(samples: &[S], cost: usize, mut check: impl FnMut(&str) -> bool + Send + 'static) {
    fuzz(samples, cost, move |bytes| check(&String::from_utf8_lossy(bytes)));
}

/// The files below one of the repository's folders that `glob` matches, in a fixed order.
fn samples(folder: &str, glob: &str) -> Vec<Vec<u8>> {
    let mut walk = ignore::WalkBuilder::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    let files = walk.standard_filters(false).sort_by_file_path(Path::cmp).build().flatten();
    let glob = globset::Glob::new(glob).unwrap().compile_matcher();
    files.filter(|file| glob.is_match(file.file_name())).flat_map(|file| fs::read(file.path())).collect()
}

/// The manual's examples in one language.
fn examples(language: &str) -> Vec<Vec<u8>> {
    let pages = String::from_utf8(samples("docs", "*.md").concat()).unwrap();
    pages.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(Vec::from).collect()
}
