//! Turns the settings into what the sandbox needs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{CheckoutLock, Confinement, PathTest};
use crate::config::Settings;
use crate::evidence::event::Verdict;
use crate::host::Host;
use crate::net::gateway::{ConnectionLog, Gateway};
use crate::outcome::{ErrorCode, Failure};
use crate::policy::{Policy, Subject};
use crate::tool::Tool;

/// How long to wait for another run. It is a run's default timeout, since the settings have not been read yet.
const USUAL_PATIENCE: Duration = Duration::from_secs(3600);

/// The confinement for a run that will start commands. `hidden` is counterfoil's state, keys and evidence.
pub fn confinement(
    settings: &Settings,
    host: &Host,
    workspace: &Path,
    hidden: Vec<PathBuf>,
    classified: PathTest,
    connections: ConnectionLog,
) -> Confinement {
    let (rules, policy) = (&settings.sandbox, Policy::new(settings));
    let of_servers = settings.mcp.iter().filter_map(|server| Some(&server.program()?.sandbox));
    Confinement {
        enabled: rules.enabled,
        runs_commands: true,
        tools_write: policy.lets_tools_write(),
        workspace: workspace.to_owned(),
        access: rules.workspace,
        network: rules.network,
        gateway: Gateway::new(rules.reachable.clone(), None, connections, host.environment.clone()),
        extra_read: rules.read.clone(),
        extra_write: rules.write.clone(),
        granted_to_others: of_servers.flat_map(|grants| grants.read.iter().chain(&grants.write)).cloned().collect(),
        exposed: rules.expose.iter().map(|name| workspace.join(name)).collect(),
        hidden,
        in_use: settings.key_files().chain([host.data_dir.clone()]).collect(),
        export: None,
        protected: settings.files.clone(),
        classified,
        read_denied: read_denied_by(policy),
        environment: host.environment.expose_all().map(|(name, value)| (name.into(), value.into())).collect(),
        pass_env: rules.env.clone(),
        secret_env: settings.key_variables(),
        temp_root: host.temp_dir.clone(),
        data_dir: host.data_dir.clone(),
        run: "doctor".to_owned(),
        displaced_folder: host.data_dir.join("displaced"),
    }
}

pub fn read_denied_by(policy: Policy) -> PathTest {
    Arc::new(move |path| policy.decide(Tool::Read, Subject::inside(path)).verdict == Verdict::Deny)
}

/// Takes a shared lock on the checkout. Call it before reading anything there, since another run may have moved files.
pub async fn share_checkout(
    host: &Host,
    workspace: &Path,
    patience: Option<Duration>,
    tell: &dyn Fn(&str),
) -> Result<CheckoutLock, Failure> {
    let lock = checkout_lock(host, workspace)?;
    lock.share(patience.unwrap_or(USUAL_PATIENCE), tell).await.map_err(failure)?;
    Ok(lock)
}

pub fn checkout_lock(host: &Host, workspace: &Path) -> Result<CheckoutLock, Failure> {
    CheckoutLock::at(
        workspace,
        host.variable("HOME").map(Path::new),
        &host.data_dir,
        host.variable("PATH").unwrap_or_default().to_owned(),
    )
    .map_err(|error| failure(format!("cannot open the workspace {}: {error}", workspace.display())))
}

pub fn failure(problem: impl ToString) -> Failure {
    Failure::new(ErrorCode::Sandbox, problem)
}
