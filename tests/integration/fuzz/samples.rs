//! The real inputs from which mutation starts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use counterfoil::evidence::signing::PublicKey;

/// The files below one of the repository's folders that `glob` matches, in a fixed order.
pub fn samples(folder: &str, glob: &str) -> Vec<Vec<u8>> {
    let mut walk = ignore::WalkBuilder::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    let files = walk.standard_filters(false).sort_by_file_path(Path::cmp).build().flatten();
    let glob = globset::Glob::new(glob).unwrap().compile_matcher();
    files.filter(|file| glob.is_match(file.file_name())).flat_map(|file| fs::read(file.path())).collect()
}

/// The manual's examples in one language.
pub fn examples(language: &str) -> Vec<Vec<u8>> {
    let pages = String::from_utf8(samples("docs", "*.md").concat()).unwrap();
    pages.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(Vec::from).collect()
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/v1").join(name)
}

pub fn sealed(name: &str) -> Vec<u8> {
    fs::read(fixture("bundle").join(name)).unwrap()
}

pub fn key() -> PublicKey {
    PublicKey::read(&fixture("data/keys/counterfoil.pub")).unwrap()
}

/// What a fixed script prints in an empty folder.
pub fn printed_by(script: &'static str) -> Vec<u8> {
    let (folder, mut bash) = (tempfile::tempdir().unwrap(), Command::new("bash"));
    bash.args(["-ec", script]).current_dir(&folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    let output = bash.output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    output.stdout
}
