//! Runs real commands, aimed only at files, sockets and processes that the test made.

mod calls;
mod files;
mod processes;

use std::fs;
use std::path::Path;

use super::fixture::{PATIENCE, Scratch, run, succeeds};
use super::*;

impl Scratch {
    /// One sandbox for each Landlock version at which our rules differ, as far as this kernel goes.
    fn on_each_abi(&self, adjust: impl Fn(&mut Confinement)) -> Vec<Sandbox> {
        let newest = linux::usable_abi().unwrap();
        let versions = [1, 2, 4, 6].into_iter().filter(|&abi| abi <= newest);
        versions
            .map(|abi| {
                let mut confinement = self.confinement();
                adjust(&mut confinement);
                Sandbox::prepare(confinement, |grants, network| Ok(Jail::with_abi(grants, network, abi))).unwrap()
            })
            .collect()
    }
}

async fn is_refused(sandbox: &Sandbox, command: &str) {
    let (exit, output) = run(sandbox, command).await;
    let refusal = ["denied", "not permitted", "cross-device"].iter().any(|words| output.contains(words));
    assert!(exit != Exit::Code(0) && refusal, "{command}: {exit:?} {output} under {:?}", sandbox.facts());
}

#[tokio::test]
async fn only_listed_variables_pass_with_the_sandbox_on_or_off() {
    let scratch = Scratch::new();
    for enabled in [true, false] {
        let mut confinement = Confinement { enabled, ..scratch.confinement() };
        let names = ["UNLISTED", "LISTED", "KEY", "CI", "BASH_ENV"];
        confinement.environment.extend(names.map(|name| (name.into(), "set".into())));
        confinement.environment.push(("HTTPS_PROXY".into(), "http://me:word@proxy.example.com".into()));
        confinement.pass_env = vec!["LISTED".into(), "KEY".into()];
        confinement.secret_env = vec!["KEY".into()];
        let sandbox = Sandbox::start(confinement).await.unwrap();
        let seen = succeeds(&sandbox, "echo $UNLISTED,$LISTED,$KEY,$CI,$BASH_ENV,$HTTPS_PROXY,$TMPDIR").await;
        assert_eq!(seen, format!(",set,,set,,,{}\n", sandbox.temp_dir().display()));
        assert_eq!(sandbox.facts().enforced_by.is_empty(), !enabled);
        assert_eq!(sandbox.facts().network, !enabled);
    }
}

#[tokio::test]
async fn a_missing_or_broken_shell_is_named() {
    let scratch = Scratch::new();
    let confinement =
        || Confinement { environment: vec![("PATH".into(), scratch.path("bin").into())], ..scratch.confinement() };
    assert!(matches!(Sandbox::start(confinement()).await, Err(SandboxError::NoShell)));
    fs::create_dir(scratch.path("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/false", scratch.path("bin/bash")).unwrap();
    assert!(matches!(Sandbox::start(confinement()).await, Err(SandboxError::BrokenShell { .. })));
}
