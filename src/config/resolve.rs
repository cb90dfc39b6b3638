//! Applies the files and the flags in order, and checks the result as a whole.

use super::allowances::{self, Allowance};
use super::approvers::Approvers;
use super::archive::ArchiveChoice;
use super::content_rules::ContentRules;
use super::document::Document;
use super::error::ConfigError;
use super::flags::Flags;
use super::hooks::HookSettings;
use super::limits::NarrowableSettings;
use super::listing::ListedSetting;
use super::mcp::{self, McpServer};
use super::mcp_sandbox::{Bounds, ServerLimits};
use super::model_figures::ModelFigures;
use super::operator::OperatorSettings;
use super::organisation::PolicyIdentity;
use super::recipients::{self, AllowList};
use super::requirements::Requirements;
use super::rules::{Permissions, RuleSet};
use super::schema::WorkspaceAccess;
use super::settings::Settings;
use super::sigstore::SigstoreChoice;
use crate::evidence::event::{Layer, Source};

/// Applies the configuration, each policy in the order given, and the flags. The other layers then tighten the result.
pub fn resolve(documents: &[Document], flags: &Flags) -> Result<Settings, ConfigError> {
    let mut ordered: Vec<&Document> = documents.iter().collect();
    ordered.sort_by_key(|document| document.role);
    let (granting, restricting) = ordered.split_at(ordered.partition_point(|document| !document.role.only_restricts()));

    let mut merged = MergedDocuments::default();
    let mut layers = vec![RuleSet::new(Layer::Operator)];
    for document in granting {
        merged.apply(document, &mut layers[0])?;
    }
    merged.limits.apply_flags(flags, &mut merged.notices)?;
    let granted = merged.limits.sandbox();
    let is_offline = !granted.network && granted.reachable.is_empty();
    let commands_are_harmless =
        granted.enabled && granted.workspace != WorkspaceAccess::Write && granted.write.is_empty() && is_offline;
    for document in restricting {
        let mut rules = RuleSet::new(document.role.layer());
        merged.apply(document, &mut rules)?;
        layers.push(rules);
    }

    let MergedDocuments {
        mut operator,
        mut mcp,
        server_limits,
        archive,
        allowances,
        sigstore,
        limits,
        allow_lists,
        content,
        hooks,
        organisations,
        required,
        mut figures,
        approvers,
        sources,
        mut notices,
    } = merged;
    operator.apply_flags(flags)?;
    let mut provider = operator.choose(flags, &mut notices)?.map(|provider| operator.with_factors(provider));
    let mut fallbacks = operator.fallbacks(provider.as_ref())?;
    let mut local = operator.local()?;
    let mut delegates = operator.delegates()?;
    let delegated = delegates.iter_mut().map(|(_, provider)| provider);
    for provider in provider.iter_mut().chain(&mut fallbacks).chain(&mut local).chain(delegated) {
        figures.impose_on(provider, &mut notices)?;
    }
    let recipients =
        provider.iter().chain(&fallbacks).chain(&local).chain(delegates.iter().map(|(_, provider)| provider));
    limits.require_figures(&recipients.collect::<Vec<_>>())?;
    limits.refuse_keys_in_env(&operator.providers)?;
    mcp::refuse_keys(&mcp, &operator.providers)?;
    archive.refuse_passing(
        limits.sandbox().env.iter().map(String::as_str).chain(mcp.iter().flat_map(McpServer::secret_variables)),
    )?;
    let bounds = Bounds { commands_are_confined: limits.sandbox().enabled, limits: server_limits };
    notices.extend(mcp::limit(&mut mcp, &bounds));

    notices.extend(limits.unused_lists());

    let masked_personal = content.personal();
    let mut listing: Vec<ListedSetting> = organisations.iter().map(PolicyIdentity::entry).collect();
    listing.extend(operator.entries(provider.as_ref(), flags).into_iter().chain(limits.entries()));
    listing.extend(archive.entry().into_iter().chain(allowances.iter().map(Allowance::entry)));
    listing.extend(sigstore.entries());
    figures.correct(&mut listing);
    listing.extend(required.entries().into_iter().chain(approvers.entries()));
    listing.extend(mcp.iter().map(McpServer::entry));
    listing.extend(allow_lists.iter().map(AllowList::entry).chain(content.entries));
    listing.extend(hooks.entries());
    listing.extend(layers.iter().flat_map(RuleSet::entries));
    Ok(Settings {
        provider,
        fallbacks,
        local,
        delegates,
        working_window: operator.working_window,
        providers: operator.providers,
        mcp,
        output_limit: operator.output_limit,
        factors: operator.factors,
        limits: limits.limits(),
        remedies: limits.remedies(),
        archive: archive.address(),
        allowances,
        sigstore: sigstore.instance(),
        sandbox: limits.sandbox(),
        path_patterns: layers.iter().flat_map(RuleSet::path_patterns).chain(content.path_patterns).collect(),
        permissions: Permissions { layers, commands_are_harmless },
        allow_lists,
        classification: content.classification,
        redaction_patterns: content.patterns,
        masked_personal,
        memory: limits.memory(),
        hooks,
        organisations,
        required,
        approvers,
        sources,
        files: Vec::new(),
        listing,
        notices,
    })
}

/// Checks one file by itself, whatever it would be combined with. Gives its notices and, if it has one, its identity.
pub fn check(document: &Document) -> Result<(Vec<String>, Option<PolicyIdentity>), ConfigError> {
    let mut merged = MergedDocuments::default();
    merged.apply(document, &mut RuleSet::new(document.role.layer()))?;
    merged.limits.refuse_keys_in_env(&merged.operator.providers)?;
    mcp::refuse_keys(&merged.mcp, &merged.operator.providers)?;
    Ok((merged.notices, merged.organisations.pop()))
}

/// What the documents have set so far.
#[derive(Default)]
struct MergedDocuments {
    operator: OperatorSettings,
    mcp: Vec<McpServer>,
    server_limits: Vec<ServerLimits>,
    archive: ArchiveChoice,
    allowances: Vec<Allowance>,
    sigstore: SigstoreChoice,
    limits: NarrowableSettings,
    allow_lists: Vec<AllowList>,
    content: ContentRules,
    hooks: HookSettings,
    organisations: Vec<PolicyIdentity>,
    required: Requirements,
    figures: ModelFigures,
    approvers: Approvers,
    sources: Vec<Source>,
    notices: Vec<String>,
}

impl MergedDocuments {
    fn apply(&mut self, document: &Document, rules: &mut RuleSet) -> Result<(), ConfigError> {
        let file = document.parse()?;
        let identity = PolicyIdentity::read(document, &file)?;
        let (id, version) = identity.as_ref().map(|identity| (identity.id.clone(), identity.version.clone())).unzip();
        self.sources.push(Source { id, version, ..document.source() });
        self.organisations.extend(identity);
        self.operator.apply(document, &file)?;
        mcp::apply(&mut self.mcp, document, &file)?;
        self.limits.apply(document, &file, &mut self.notices)?;
        self.server_limits.extend(ServerLimits::of(document, &file.sandbox, &file.mcp)?);
        recipients::apply(&mut self.allow_lists, document, &file, &mut self.notices)?;
        self.archive.apply(document, &file, &mut self.notices)?;
        allowances::apply(&mut self.allowances, document, &file)?;
        self.sigstore.apply(document, &file, &mut self.notices)?;
        self.content.apply(document, &file)?;
        self.hooks.apply(document, &file)?;
        self.required.apply(document, &file.require, &mut self.notices)?;
        self.figures.apply(document, &file, &mut self.notices)?;
        self.approvers.apply(document, &file)?;
        rules.add(document, &file.permissions, &mut self.notices)
    }
}
