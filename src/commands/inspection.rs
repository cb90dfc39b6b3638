//! The sandbox that a run in the current directory would have, for the commands that only look at it.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;

use crate::classify::Classifier;
use crate::config::{Classification, Settings};
use crate::host::Host;
use crate::outcome::{Failure, unusable};
use crate::sandbox::{self, CheckoutLock, Sandbox};
use crate::workspace::Workspace;

/// Enough for the supervisor of a run that has just been killed.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Inspection {
    pub workspace: Workspace,
    pub classifier: Arc<Classifier>,
    pub sandbox: Sandbox,
}

#[derive(PartialEq)]
pub enum Trial {
    Run,
    Skip,
}

impl Inspection {
    pub async fn of(settings: &Settings, host: &Host, lock: CheckoutLock, trial: Trial) -> Result<Self, Failure> {
        let key = host.existing_signing_key().map_err(unusable)?;
        let hidden = host.hidden_paths(settings, key.as_ref());
        let workspace = Workspace::open(&host.current_dir, hidden.clone()).map_err(unusable)?;
        let Classification { paths, markers } = &settings.classification;
        let classifier = Arc::new(Classifier::new(paths.clone(), markers).map_err(unusable)?);
        let unread = crate::net::gateway::ConnectionLog::new(Default::default());
        let mut confinement =
            sandbox::confinement(settings, host, workspace.root(), hidden, classifier.path_test(), unread);
        confinement.runs_commands = trial == Trial::Run;
        let sandbox = Sandbox::start(confinement, lock, workspace.clone()).await.map_err(sandbox::failure)?;
        Ok(Self { workspace, classifier, sandbox })
    }
}

/// Runs `work` during a turn in the checkout, once what a killed run had moved is back.
pub fn in_checkout<T, E: From<Failure>>(
    host: &Host,
    tell: &dyn Fn(&str),
    work: impl AsyncFnOnce(CheckoutLock) -> Result<T, E>,
) -> Result<T, E> {
    runtime()?
        .block_on(async { work(sandbox::share_checkout(host, &host.current_dir, Some(PATIENCE), tell).await?).await })
}

pub fn runtime() -> Result<Runtime, Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(unusable)
}
