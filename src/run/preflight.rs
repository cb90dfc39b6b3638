//! All that can be decided without spending, starting a server or holding a key. A run and `config check` both come here.

use super::absent;
use crate::archive;
use crate::classify;
use crate::config::{McpNames, Provider, SIGNING_KEY_VARIABLE, Settings, UnmatchedName};
use crate::definitions::{self, Definitions};
use crate::hooks::{self, Hooks};
use crate::host::Host;
use crate::instructions::{self, Instructions};
use crate::outcome::{Ending, Failure, unusable};
use crate::policy::Policy;
use crate::provider::{check_key_transport, endpoint_of};
use crate::session::ci_identity;
use crate::settings::ProjectFiles;
use crate::tool::Tool;
use crate::workspace::Workspace;

/// Further ones share one line.
const MAX_GAP_NOTICES: usize = 10;

/// What the run needs of its providers.
#[derive(Clone, Copy, PartialEq)]
pub enum Models {
    Live,
    Replayed,
    Unused,
}

/// What passed the checks.
pub struct Preflight {
    pub instructions: Instructions,
    pub definitions: Definitions,
    pub hooks: Hooks,
    pub notices: Vec<String>,
}

impl Preflight {
    pub fn of(
        settings: &Settings,
        files: &ProjectFiles,
        workspace: &Workspace,
        host: &Host,
        models: Models,
    ) -> Result<Self, Ending> {
        let policy = Policy::new(settings);
        check_lasting_key(settings, host)?;
        check_recipients(settings, &policy, host, models)?;
        let instructions = instructions::load(files, workspace, &policy)?;
        let definitions = definitions::load(host, files, workspace)?;
        let hooks = hooks::load(host, settings, workspace)?;

        let (servers, agents) = (server_names(settings), definitions.agent_names());
        let mut gaps = rule_gaps(settings, &definitions, host, workspace);
        gaps.extend(hooks.agent_gaps(&agents));
        gaps.extend(hooks.mcp_gaps(McpNames::Servers(&servers)));
        gaps.extend(definitions.mcp_gaps(McpNames::Servers(&servers)));
        let notices =
            [&instructions.at_start.notices[..], &definitions.notices, &hooks.notices, &judge(gaps)?].concat();
        Ok(Self { instructions, definitions, hooks, notices })
    }
}

/// For `config check`: the notices of a run in the current directory, or why it would not start.
pub fn check_run(settings: &Settings, files: &ProjectFiles, host: &Host) -> Result<Vec<String>, Failure> {
    let workspace = host.workspace().map_err(unusable)?;
    let preflight = Preflight::of(settings, files, &workspace, host, Models::Live)
        .map_err(|ending| unusable(ending.explanation()))?;
    archive::covering(settings, ci_identity(host).get("repository").map(String::as_str))?;
    let git = host.repository(workspace.root());
    classify::load(&settings.classification, &workspace, git.as_ref(), files.commit().as_deref())?;
    Ok(preflight.notices)
}

/// For `policy check`: the same, of the policy alone.
pub fn check_rules(settings: &Settings, files: &ProjectFiles, host: &Host) -> Result<Vec<String>, Failure> {
    let workspace = host.workspace().map_err(unusable)?;
    judge(rule_gaps(settings, &definitions::load(host, files, &workspace)?, host, &workspace))
}

/// The one check that must wait until the servers have listed their tools. Gives its notices.
pub fn check_mcp_tools(
    listed: &[String],
    policy: &Policy,
    definitions: &Definitions,
    hooks: &Hooks,
) -> Result<Vec<String>, Failure> {
    let known = McpNames::Tools(listed);
    judge([policy.mcp_gaps(known), hooks.mcp_gaps(known), definitions.mcp_gaps(known)].concat())
}

/// Only a run can check this, since `config check` has no --details.
pub fn check_details(settings: &Settings, has_details: bool) -> Result<(), Failure> {
    match &settings.required.details {
        Some(place) if !has_details => Err(unusable(format!(
            "{place} requires the transcript in the bundle; add --details, or set the CI input `details` to true"
        ))),
        _ => Ok(()),
    }
}

fn check_lasting_key(settings: &Settings, host: &Host) -> Result<(), Failure> {
    match &settings.required.lasting_key {
        Some(place) if host.variable(SIGNING_KEY_VARIABLE).is_none() => Err(unusable(format!(
            "{place} requires a lasting signing key; set {SIGNING_KEY_VARIABLE} to one from `counterfoil key generate \
             --out DIR`"
        ))),
        _ => Ok(()),
    }
}

/// Every provider is checked now, so that none fails for its settings, or the policy, after tokens are spent.
fn check_recipients(settings: &Settings, policy: &Policy, host: &Host, models: Models) -> Result<(), Ending> {
    let providers: Vec<&Provider> = settings.recipients().filter(|_| models != Models::Unused).collect();
    let servers = settings.mcp.iter().map(|server| server.recipient());
    let mut recipients = providers.iter().map(|provider| provider.recipient()).chain(servers);
    recipients.try_for_each(|recipient| policy.admits(&recipient)).map_err(Ending::Blocked)?;
    providers.iter().try_for_each(|provider| settings.required.admit_model(provider)).map_err(Ending::Blocked)?;
    for provider in providers.into_iter().filter(|_| models == Models::Live) {
        let http = &provider.http;
        if provider.key_required
            || http.api_key_file.is_some()
            || http.sign_in.is_some()
            || !http.headers_env.is_empty()
        {
            check_key_transport(provider)?;
        }
        endpoint_of(provider, &host.environment)?;
    }
    Ok(())
}

fn server_names(settings: &Settings) -> Vec<&str> {
    settings.mcp.iter().map(|server| server.name.as_str()).collect()
}

fn rule_gaps(settings: &Settings, definitions: &Definitions, host: &Host, workspace: &Workspace) -> Vec<UnmatchedName> {
    let policy = Policy::new(settings);
    let skills: Vec<&str> = definitions.skills.iter().map(|skill| skill.name.as_str()).collect();
    [
        policy.mcp_gaps(McpNames::Servers(&server_names(settings))),
        policy.name_gaps(Tool::Agent, "sub-agent", &definitions.agent_names()),
        policy.name_gaps(Tool::Skill, "skill", &skills),
        absent::gaps(settings, host, workspace.root()),
    ]
    .concat()
}

/// The notices, unless one of the gaps is an error.
fn judge(mut gaps: Vec<UnmatchedName>) -> Result<Vec<String>, Failure> {
    if let Some(gap) = gaps.iter().find(|gap| gap.is_error()) {
        return Err(unusable(gap));
    }
    // The likely slips must not be among those that are cut.
    gaps.sort_by_key(|gap| gap.meant.is_none());
    gaps.dedup();
    let rest = gaps.split_off(gaps.len().min(MAX_GAP_NOTICES));
    let names: Vec<&str> = rest.iter().take(5 * MAX_GAP_NOTICES).map(|gap| gap.name.as_str()).collect();
    let more = format!("{} more names match nothing in this job: {}", rest.len(), names.join(", "));
    Ok(gaps.iter().map(UnmatchedName::to_string).chain((!rest.is_empty()).then_some(more)).collect())
}
