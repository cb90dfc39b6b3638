//! The two ways to `cargo install`: each must give a binary that needs nothing from the checkout.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// Apart from the binary that the other tests are running.
fn build_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("install")
}

fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(CHECKOUT).args([subcommand, "--locked", "--target-dir"]).arg(build_dir());
    // The dependencies that were built for the tests are used again.
    command.env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().expect("the target folder"));
    command
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().expect("the command starts");
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
}

/// Installs from `source`, and deletes `sources` before the demo so that it cannot read them.
fn install_and_run_demo(source: [&OsStr; 2], sources: &Path) {
    // Both builds leave their binary at the same path, from which cargo then copies it.
    static BUILD: Mutex<()> = Mutex::new(());
    let home = tempfile::tempdir().expect("a scratch home");
    let home = home.path();
    {
        let _turn = BUILD.lock().unwrap_or_else(PoisonError::into_inner);
        succeed(cargo("install").arg("--debug").args(source).arg("--root").arg(home).arg("counterfoil"));
    }
    std::fs::remove_dir_all(sources).expect("the sources are removed");

    let elsewhere = tempfile::tempdir().expect("a scratch folder");
    let temporary = tempfile::tempdir().expect("a scratch folder");
    succeed(
        Command::new(home.join("bin/counterfoil"))
            .arg("demo")
            .current_dir(elsewhere.path())
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", home)
            .env("TMPDIR", temporary.path()),
    );
}

#[test]
#[ignore = "needs a second build"]
fn the_packaged_crate_installs_a_working_demo() {
    succeed(cargo("package").args(["--no-verify", "--allow-dirty"]));
    let name = concat!("counterfoil-", env!("CARGO_PKG_VERSION"));
    let archive = build_dir().join(format!("package/{name}.crate"));
    let scratch = tempfile::tempdir().unwrap();
    // With the archive's own fixed dates, cargo would take an earlier build for fresh.
    succeed(Command::new("tar").arg("-xmzf").arg(archive).current_dir(scratch.path()));

    let unpacked = scratch.path().join(name);
    install_and_run_demo(["--path".as_ref(), unpacked.as_ref()], &unpacked);
}

#[test]
#[ignore = "needs a second build"]
fn a_git_url_installs_a_working_demo() {
    // A new repository of the working tree: the checkout may be shallow, or hold uncommitted changes.
    // Its path is fixed because cargo keeps a clone for every URL.
    let repository = build_dir().join("source.git");
    succeed(Command::new("git").args(["init", "--bare"]).arg(&repository));
    for arguments in [&["add", "--all"][..], &["commit", "--allow-empty", "--message", "Snapshot"]] {
        succeed(
            Command::new("git")
                .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
                .args(arguments)
                .current_dir(CHECKOUT)
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .env("GIT_DIR", &repository)
                .env("GIT_WORK_TREE", CHECKOUT),
        );
    }

    let url = reqwest::Url::from_file_path(&repository).unwrap();
    install_and_run_demo(["--git".as_ref(), url.as_str().as_ref()], &repository);
}
