//! A binary that hands the target named in `FUZZ_TARGET` to libFuzzer, or else lists the targets. `scripts/fuzz.sh`
//! builds and runs it.
#![no_main]
#![allow(clippy::unwrap_used, clippy::print_stdout)]

/// Makes a table of the targets.
macro_rules! targets {
    ($($module:ident: $($name:ident),+;)+) => {
        pub const ALL: &[(&str, fn())] = &[$($((stringify!($name), super::$module::$name)),+),+];
    };
}

mod evidence;
mod files;
mod git;
mod logins;
mod model_text;
#[expect(dead_code, reason = "libFuzzer picks the input to change")]
mod mutate;
mod network;
mod output;
mod samples;
mod shell;
mod targets;
mod wire;

#[path = "../support"]
#[expect(dead_code, reason = "only the model server is used")]
mod support {
    mod reply;
    mod seeds;
    mod server;

    use reply::Reply;
    pub use seeds::pick;
    use server::Request;
    pub use server::{Model, Response};
}

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::{env, fs, process};

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

use self::targets::fuzz_text;

type Check = Box<dyn FnMut(&[u8]) -> bool + Send>;

static CHECK: OnceLock<Mutex<Check>> = OnceLock::new();
static SAMPLES: OnceLock<Vec<Vec<u8>>> = OnceLock::new();

/// Puts the samples in the corpus, and keeps `check` for libFuzzer to call.
fn fuzz<S: AsRef<[u8]>>(samples: &[S], _cost: usize, check: impl FnMut(&[u8]) -> bool + Send + 'static) {
    let corpus = PathBuf::from(env::var_os("FUZZ_CORPUS").unwrap());
    for (number, sample) in samples.iter().enumerate() {
        fs::write(corpus.join(format!("sample-{number}")), sample).unwrap();
    }
    SAMPLES.get_or_init(|| samples.iter().map(|sample| sample.as_ref().to_vec()).collect());
    assert!(CHECK.set(Mutex::new(Box::new(check))).is_ok(), "a target calls `fuzz` once");
}

fn choose_target() {
    let wanted = env::var("FUZZ_TARGET").ok();
    if let Some((_, target)) = targets::ALL.iter().find(|(name, _)| Some(*name) == wanted.as_deref()) {
        return target();
    }
    if let Some(wanted) = &wanted {
        println!("there is no target {wanted}; name one of these:");
    }
    targets::ALL.iter().for_each(|(name, _)| println!("{name}"));
    process::exit(if wanted.is_some() { 2 } else { 0 });
}

fuzz_target!(init: choose_target(), |input: &[u8]| {
    CHECK.get().unwrap().lock().unwrap()(input);
});

// Our own changes keep most of a text's structure, which libFuzzer's seldom do. Each makes half of the inputs.
fuzz_mutator!(|buffer: &mut [u8], length: usize, room: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    if rng.bool() {
        return fuzzer_mutate(buffer, length, room);
    }
    let samples: Vec<&[u8]> = SAMPLES.get().unwrap().iter().map(Vec::as_slice).collect();
    let changed = mutate::changed(buffer[..length].to_vec(), &samples, &mut rng);
    let length = changed.len().min(room);
    buffer[..length].copy_from_slice(&changed[..length]);
    length
});
