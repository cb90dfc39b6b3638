//! The budget, the sandbox and memory: settings that a policy file fixes, so that later sources can only narrow them.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::document::Document;
use super::error::ConfigError;
use super::flags::Flags;
use super::key_variables::holds_key;
use super::listing::ListedSetting;
use super::narrowable::Narrowable;
use super::network::{self, NetworkSettings};
use super::place::Place;
use super::provider::Provider;
use super::rates;
use super::schema::{BudgetTable, ConfigFile, SandboxTable, WorkspaceAccess};
use super::settings::{MemorySettings, Remedies, SandboxSettings};
use super::spanned::Spanned;
use super::units::{COUNTS, check_timeout, parse_duration, parse_tokens, within};
use super::values::{absolute_path, variable_name};
use crate::evidence::event::Limits;

pub struct NarrowableSettings {
    session_tokens: Narrowable<u64>,
    max_iterations: Narrowable<u64>,
    timeout: Narrowable<Duration>,
    max_cost: Narrowable<Option<f64>>,
    max_gco2e: Narrowable<Option<f64>>,
    warn_at: Narrowable<f64>,
    memory: Narrowable<bool>,
    project_memory: Narrowable<bool>,
    retention_days: Narrowable<Option<u64>>,
    unconfined: Narrowable<bool>,
    workspace: Narrowable<WorkspaceAccess>,
    network: NetworkSettings,
    read: Narrowable<Vec<PathBuf>>,
    write: Narrowable<Vec<PathBuf>>,
    env: Narrowable<Vec<String>>,
    expose: Narrowable<Vec<PathBuf>>,
    /// Where each name in `sandbox.env` was written.
    env_places: Vec<(String, Place)>,
    /// Where `sandbox.enabled = false` was last written.
    unconfined_at: Option<Place>,
}

impl Default for NarrowableSettings {
    fn default() -> Self {
        Self {
            session_tokens: Narrowable::with_default("budget.session_tokens", 2_000_000),
            max_iterations: Narrowable::with_default("budget.max_iterations", 200),
            timeout: Narrowable::with_default("budget.timeout", Duration::from_secs(3600)),
            max_cost: Narrowable::with_default("budget.max_cost", None),
            max_gco2e: Narrowable::with_default("budget.max_gco2e", None),
            warn_at: Narrowable::with_default("budget.warn_at", 0.8),
            memory: Narrowable::with_default("memory.enabled", true),
            project_memory: Narrowable::with_default("memory.project", true),
            retention_days: Narrowable::with_default("memory.retention_days", Some(90)),
            unconfined: Narrowable::with_default("sandbox.enabled", false),
            workspace: Narrowable::with_default("sandbox.workspace", WorkspaceAccess::Read),
            network: NetworkSettings::default(),
            read: Narrowable::with_default("sandbox.read", Vec::new()),
            write: Narrowable::with_default("sandbox.write", Vec::new()),
            env: Narrowable::with_default("sandbox.env", Vec::new()),
            expose: Narrowable::with_default("sandbox.expose", Vec::new()),
            env_places: Vec::new(),
            unconfined_at: None,
        }
    }
}

impl NarrowableSettings {
    pub fn apply(
        &mut self,
        document: &Document,
        file: &ConfigFile,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        self.apply_budget(document, &file.budget, notices)?;
        self.apply_sandbox(document, &file.sandbox, notices)?;
        self.memory.read(document, &file.memory.enabled, notices, |enabled| Ok(*enabled))?;
        self.project_memory.read(document, &file.memory.project, notices, |project| Ok(*project))?;
        let days = |days: &u64| within("`retention_days`", *days, 1..=36_500).map(Some);
        self.retention_days.read(document, &file.memory.retention_days, notices, days)?;
        // Turning the sandbox off would lift a policy's limits on it all at once.
        if self.unconfined.value
            && let (Some(policy), Some(place)) = (self.confining_policy(document, &file.sandbox), &self.unconfined_at)
        {
            notices.push(format!("{place} cannot turn off the sandbox, which the policy limits at {policy}"));
            (self.unconfined.value, self.unconfined.set_at) = (false, Some(policy));
        }
        Ok(())
    }

    pub fn apply_flags(&mut self, flags: &Flags, notices: &mut Vec<String>) -> Result<(), ConfigError> {
        let count = |count| within("the count", count, COUNTS);
        self.session_tokens.flag("--budget", flags.budget.map(count), notices)?;
        self.max_iterations.flag("--max-iterations", flags.max_iterations.map(count), notices)?;
        self.network.apply_flags(flags, notices)?;
        self.timeout.flag("--timeout", flags.timeout.map(check_timeout), notices)
    }

    pub fn refuse_keys_in_env(&self, providers: &[Provider]) -> Result<(), ConfigError> {
        match self.env_places.iter().find(|(name, _)| holds_key(name, providers)) {
            Some((name, place)) => {
                Err(place.clone().error(format!("{name} holds a key, which commands never get; remove it from `env`")))
            }
            None => Ok(()),
        }
    }

    pub fn require_figures(&self, recipients: &[&Provider]) -> Result<(), ConfigError> {
        let check = |ceiling: &Narrowable<Option<f64>>, require: fn(&[&Provider]) -> Result<(), String>| {
            ceiling
                .set_at
                .iter()
                .try_for_each(|place| require(recipients).map_err(|problem| place.clone().error(problem)))
        };
        check(&self.max_cost, rates::require_prices).and(check(&self.max_gco2e, rates::require_factors))
    }

    pub fn limits(&self) -> Limits {
        Limits {
            session_tokens: self.session_tokens.value,
            max_cost: self.max_cost.value,
            max_gco2e: self.max_gco2e.value,
            warn_at: self.warn_at.value,
            max_iterations: self.max_iterations.value,
            timeout_ms: u64::try_from(self.timeout.value.as_millis()).unwrap_or(u64::MAX),
        }
    }

    pub fn remedies(&self) -> Remedies {
        Remedies {
            session_tokens: self.session_tokens.remedy(Some("--budget")),
            max_cost: self.max_cost.remedy(None),
            max_gco2e: self.max_gco2e.remedy(None),
            max_iterations: self.max_iterations.remedy(Some("--max-iterations")),
            timeout: self.timeout.remedy(Some("--timeout")),
        }
    }

    pub fn sandbox(&self) -> SandboxSettings {
        SandboxSettings {
            enabled: !self.unconfined.value,
            workspace: self.workspace.value,
            network: self.network.open.value,
            reachable: if self.confines_network() { self.network.grants() } else { Default::default() },
            read: self.read.value.clone(),
            write: self.write.value.clone(),
            env: self.env.value.clone(),
            expose: self.expose.value.clone(),
        }
    }

    fn confines_network(&self) -> bool {
        !self.unconfined.value && !self.network.open.value
    }

    pub fn unused_lists(&self) -> Option<String> {
        let notice = "`hosts` and `services` limit nothing while the network is open or the sandbox is off";
        (!self.confines_network() && !self.network.grants().is_empty()).then(|| notice.to_owned())
    }

    pub fn memory(&self) -> MemorySettings {
        MemorySettings {
            enabled: self.memory.value,
            project: self.project_memory.value,
            retention_days: self.retention_days.value,
        }
    }

    pub fn entries(&self) -> Vec<ListedSetting> {
        let [network, hosts, services] = self.network.entries();
        vec![
            self.session_tokens.entry(self.session_tokens.value),
            self.max_iterations.entry(self.max_iterations.value),
            self.timeout.entry(humantime::format_duration(self.timeout.value).to_string()),
            self.max_cost.entry(self.max_cost.value),
            self.max_gco2e.entry(self.max_gco2e.value),
            self.warn_at.entry(self.warn_at.value),
            self.unconfined.entry(!self.unconfined.value),
            self.workspace.entry(format!("{:?}", self.workspace.value).to_lowercase()),
            network,
            hosts,
            services,
            self.read.entry(&self.read.value),
            self.write.entry(&self.write.value),
            self.env.entry(&self.env.value),
            self.expose.entry(&self.expose.value),
            self.memory.entry(self.memory.value),
            self.project_memory.entry(self.project_memory.value),
            self.retention_days.entry(self.retention_days.value),
        ]
    }

    fn apply_budget(
        &mut self,
        document: &Document,
        table: &BudgetTable,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        self.session_tokens.read(document, &table.session_tokens, notices, |count| parse_tokens(&count.0))?;
        self.max_iterations
            .read(document, &table.max_iterations, notices, |count| within("`max_iterations`", *count, COUNTS))?;
        self.timeout.read(document, &table.timeout, notices, |duration| parse_duration(&duration.0))?;
        self.max_cost.read(document, &table.max_cost, notices, rates::ceiling)?;
        self.max_gco2e.read(document, &table.max_gco2e, notices, rates::ceiling)?;
        // `warn_at` limits nothing, so later sources may raise a policy's value.
        self.warn_at.fixed_by = None;
        self.warn_at.read(document, &table.warn_at, notices, check_share)
    }

    fn apply_sandbox(
        &mut self,
        document: &Document,
        table: &SandboxTable,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        self.unconfined.read(document, &table.enabled, notices, |enabled| Ok(!enabled))?;
        self.workspace.read(document, &table.workspace, notices, |access| Ok(*access))?;
        self.network.apply(document, table, notices)?;
        self.read.read_list(document, &table.read, notices, absolute_path)?;
        self.write.read_list(document, &table.write, notices, absolute_path)?;
        self.env.read_list(document, &table.env, notices, |name| variable_name("each entry of `env`", name))?;
        self.expose.read_list(document, &table.expose, notices, path_in_workspace)?;
        if let Some(enabled) =
            table.enabled.as_ref().filter(|enabled| !enabled.get_ref() && !document.role.only_restricts())
        {
            self.unconfined_at = Some(document.place(enabled));
        }
        let names = table.env.iter().flat_map(Spanned::get_ref);
        self.env_places.extend(names.map(|name| (name.get_ref().clone(), document.place(name))));
        Ok(())
    }

    /// Where a policy sets a limit that only the sandbox can enforce, if any does.
    fn confining_policy(&self, document: &Document, table: &SandboxTable) -> Option<Place> {
        if document.role.only_restricts() {
            let workspace = table.workspace.iter().filter(|access| *access.get_ref() != WorkspaceAccess::Write);
            let lists = table.read.iter().chain(&table.write).chain(&table.expose).map(|list| document.place(list));
            let places = workspace.map(|key| document.place(key)).chain(network::limited_at(document, table));
            return places.chain(lists).next();
        }
        let workspace = (self.workspace.value != WorkspaceAccess::Write).then_some(&self.workspace.fixed_by);
        (workspace.into_iter().chain((!self.network.open.value).then_some(&self.network.open.fixed_by)))
            .chain([&self.read.fixed_by, &self.write.fixed_by, &self.expose.fixed_by])
            .flatten()
            .next()
            .cloned()
    }
}

fn check_share(share: &f64) -> Result<f64, String> {
    if *share > 0.0 && *share <= 1.0 {
        Ok(*share)
    } else {
        Err("`warn_at` is a share of the budget, above 0 and at most 1; write 0.8 for 80%".to_owned())
    }
}

fn path_in_workspace(text: &str) -> Result<PathBuf, String> {
    let path: PathBuf = Path::new(text.trim()).components().filter(|part| *part != Component::CurDir).collect();
    let is_plain =
        path.components().all(|part| matches!(part, Component::Normal(_))) && !text.contains(['\0', '*', '~', '\\']);
    if is_plain && path.file_name().is_some() {
        Ok(path)
    } else {
        Err("write the path of a file or folder from the workspace, such as `.env`, without `..` or `*`".to_owned())
    }
}
