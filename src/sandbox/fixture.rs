//! What the tests for Linux and for macOS share.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Confinement, Exit, Sandbox};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// A workspace, a home and a temporary root side by side, each but the last holding `file`.
pub struct Scratch {
    pub root: PathBuf,
    _folder: tempfile::TempDir,
}

impl Scratch {
    pub fn new() -> Scratch {
        Scratch::with(&[])
    }

    pub fn with(files: &[&str]) -> Scratch {
        let folder = tempfile::tempdir().unwrap();
        let scratch = Scratch { root: folder.path().canonicalize().unwrap(), _folder: folder };
        fs::create_dir(scratch.path("tmp")).unwrap();
        ["workspace/file", "home/file"].iter().chain(files).for_each(|name| scratch.write(name));
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    pub fn write(&self, name: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), "original").unwrap();
    }

    pub fn confinement(&self) -> Confinement {
        Confinement {
            enabled: true,
            workspace: self.path("workspace"),
            workspace_writable: false,
            network: false,
            extra_read: vec![],
            extra_write: vec![],
            hidden: vec![],
            protected: vec![],
            classified: Arc::new(|_| false),
            read_denied: Arc::new(|_| false),
            environment: vec![
                ("PATH".into(), std::env::var_os("PATH").unwrap()),
                ("HOME".into(), self.path("home").into()),
            ],
            pass_env: vec![],
            secret_env: vec![],
            temp_root: self.path("tmp"),
        }
    }
}

pub async fn run(sandbox: &Sandbox, command: &str) -> (Exit, String) {
    run_for(sandbox, command, PATIENCE).await
}

pub async fn run_for(sandbox: &Sandbox, command: &str, timeout: Duration) -> (Exit, String) {
    let mut output = Vec::new();
    let exit = sandbox.run(command, timeout, &mut |bytes| output.extend_from_slice(bytes)).await.unwrap();
    (exit, String::from_utf8(output).unwrap())
}

pub async fn succeeds(sandbox: &Sandbox, command: &str) -> String {
    let (exit, output) = run(sandbox, command).await;
    assert_eq!(exit, Exit::Code(0), "{command}: {output} under {:?}", sandbox.facts());
    output
}
