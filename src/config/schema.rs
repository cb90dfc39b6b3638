//! The shape of a file. One schema serves every layer.
//! The `rename` attributes keep the names in the published JSON Schema.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use super::api::{Api, CapField, Effort};
use super::spanned::Spanned;
use crate::evidence::event::Verdict;

/// A key that may be absent, with its position for error messages.
pub(super) type Optional<T> = Option<Spanned<T>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "counterfoil configuration or policy")]
pub struct ConfigFile {
    pub default_provider: Optional<String>,
    pub output_limit: Optional<u64>,
    pub working_window: Optional<u64>,
    pub providers: Vec<ProviderTable>,
    pub mcp: Vec<McpTable>,
    pub routing: RoutingTable,
    pub usage: UsageTable,
    pub budget: BudgetTable,
    pub archive: Option<ArchiveTable>,
    pub allowances: Vec<AllowanceTable>,
    pub sigstore: Option<SigstoreTable>,
    pub hooks: HooksTable,
    pub permissions: PermissionsTable,
    pub sandbox: SandboxTable,
    pub jurisdiction: JurisdictionTable,
    pub recipients: RecipientsTable,
    pub classification: ClassificationTable,
    pub redaction: RedactionTable,
    pub memory: MemoryTable,
    pub organisation: Option<OrganisationTable>,
    pub require: RequireTable,
    pub models: Vec<ModelTable>,
    pub approvers: Option<Vec<ApproverTable>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table under [archive]")]
#[schemars(rename = "Archive")]
pub struct ArchiveTable {
    pub url: Spanned<String>,
    pub endpoint: Optional<String>,
    pub region: Optional<String>,
    pub account: Optional<String>,
    pub sign_in: Option<SignInTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a `sign_in` table")]
#[schemars(rename = "SignIn")]
pub struct SignInTable {
    pub with: Spanned<String>,
    pub audience: Optional<String>,
    pub token_env: Optional<String>,
    pub token_url: Optional<String>,
    pub federation_rule_id: Optional<String>,
    pub organization_id: Optional<String>,
    pub service_account_id: Optional<String>,
    pub workspace_id: Optional<String>,
    pub identity_provider_id: Optional<String>,
    pub role_arn: Optional<String>,
    pub region: Optional<String>,
    pub workload_identity_provider: Optional<String>,
    pub service_account: Optional<String>,
    pub impersonation_url: Optional<String>,
    pub tenant_id: Optional<String>,
    pub client_id: Optional<String>,
    pub scope: Optional<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table under [[allowances]]")]
#[schemars(rename = "Allowance")]
pub struct AllowanceTable {
    pub name: Spanned<String>,
    pub repositories: Optional<Vec<Spanned<String>>>,
    pub period: Optional<String>,
    pub tokens: Optional<Quantity>,
    pub max_cost: Optional<f64>,
    pub max_gco2e: Optional<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table under [sigstore]")]
#[schemars(rename = "Sigstore")]
pub struct SigstoreTable {
    pub fulcio_url: Spanned<String>,
    pub rekor_url: Optional<String>,
    pub timestamp_url: Optional<String>,
    pub audience: Optional<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table under [organisation]")]
#[schemars(rename = "Organisation")]
pub struct OrganisationTable {
    pub id: Spanned<String>,
    pub version: Spanned<Quantity>,
    #[schemars(with = "Option<String>")]
    pub expires: Optional<toml::Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [require]")]
#[schemars(rename = "Require")]
pub struct RequireTable {
    pub archive: Optional<bool>,
    pub allowance: Optional<bool>,
    pub lasting_key: Optional<bool>,
    pub details: Optional<bool>,
    pub models: Optional<Vec<Spanned<String>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table under [[models]]")]
#[schemars(rename = "Model")]
pub struct ModelTable {
    #[serde(rename = "match")]
    pub pattern: Spanned<String>,
    pub hosts: Option<Vec<Spanned<String>>>,
    pub prices: Optional<PricesTable>,
    #[serde(default)]
    pub usage: UsageTable,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table under [[approvers]]")]
#[schemars(rename = "Approver")]
pub struct ApproverTable {
    pub name: Spanned<String>,
    pub key: Spanned<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [jurisdiction]")]
#[schemars(rename = "Jurisdiction")]
pub struct JurisdictionTable {
    pub allow: Optional<Vec<Spanned<String>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [recipients]")]
#[schemars(rename = "Recipients")]
pub struct RecipientsTable {
    pub providers: Optional<Vec<Spanned<String>>>,
    pub hosts: Optional<Vec<Spanned<String>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [classification]")]
#[schemars(rename = "Classification")]
pub struct ClassificationTable {
    pub paths: Vec<Spanned<String>>,
    pub markers: Vec<Spanned<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [redaction]")]
#[schemars(rename = "Redaction")]
pub struct RedactionTable {
    pub patterns: Vec<Spanned<String>>,
    pub personal: Optional<Vec<Personal>>,
}

/// A kind of personal data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Personal {
    Email,
    Phone,
    Iban,
    Card,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [hooks]")]
#[schemars(rename = "Hooks")]
pub struct HooksTable {
    pub claude_settings: Optional<bool>,
    pub disabled: Optional<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [memory]")]
#[schemars(rename = "Memory")]
pub struct MemoryTable {
    pub enabled: Optional<bool>,
    pub project: Optional<bool>,
    pub retention_days: Optional<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table under [[providers]]")]
#[schemars(rename = "Provider")]
pub struct ProviderTable {
    pub id: Spanned<String>,
    pub preset: Optional<String>,
    pub base_url: Optional<String>,
    pub region: Optional<String>,
    pub project: Optional<String>,
    pub api: Option<Api>,
    pub model: Optional<String>,
    pub api_key_env: Optional<String>,
    pub api_key_file: Optional<String>,
    pub sign_in: Option<SignInTable>,
    pub auth_header: Optional<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    pub headers_env: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    pub query: BTreeMap<String, String>,
    pub proxy: Optional<String>,
    pub ca_file: Optional<String>,
    pub jurisdiction: Optional<String>,
    pub context_window: Optional<u64>,
    pub max_output_tokens: Optional<u64>,
    pub effort: Option<Effort>,
    #[serde(default)]
    pub body: BTreeMap<String, Spanned<serde_json::Value>>,
    pub stream_usage: Option<bool>,
    pub idle_timeout: Optional<Quantity>,
    pub cap_field: Option<CapField>,
    pub prices: Optional<PricesTable>,
    #[serde(default)]
    pub usage: UsageTable,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table under [[mcp]]")]
#[schemars(rename = "Mcp")]
pub struct McpTable {
    pub name: Spanned<String>,
    pub jurisdiction: Spanned<String>,
    pub command: Optional<String>,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    pub secret_env: Vec<Spanned<String>>,
    #[serde(default)]
    pub in_workspace: bool,
    pub sandbox: Option<McpSandboxTable>,
    pub url: Optional<String>,
    #[serde(default)]
    pub headers_env: BTreeMap<String, Spanned<String>>,
    pub start_timeout: Optional<Quantity>,
    pub call_timeout: Optional<Quantity>,
    #[serde(default)]
    pub optional: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [mcp.sandbox]")]
#[schemars(rename = "McpSandbox")]
pub struct McpSandboxTable {
    pub enabled: Option<bool>,
    pub workspace: Optional<ServerWorkspace>,
    pub network: bool,
    pub hosts: Optional<Vec<Spanned<String>>>,
    pub services: Optional<Vec<Spanned<String>>>,
    pub read: Optional<Vec<Spanned<String>>>,
    pub write: Optional<Vec<Spanned<String>>>,
}

/// What an MCP server may do in the workspace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServerWorkspace {
    None,
    Read,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table of prices for a million tokens")]
#[schemars(rename = "Prices")]
pub struct PricesTable {
    pub currency: Spanned<String>,
    pub input: Spanned<f64>,
    pub output: Spanned<f64>,
    pub cached: Optional<f64>,
    pub cache_write: Optional<f64>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [routing]")]
#[schemars(rename = "Routing")]
pub struct RoutingTable {
    pub local: Optional<String>,
    pub compaction: Optional<String>,
    pub subagents: Optional<String>,
    pub fallback: Optional<Vec<Spanned<String>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [usage]")]
#[schemars(rename = "Usage")]
pub struct UsageTable {
    pub wh_per_mtoken: Optional<f64>,
    pub wh_per_mtoken_cached: Optional<f64>,
    pub wh_per_mtoken_output: Optional<f64>,
    pub gco2_per_kwh: Optional<f64>,
    pub source: Optional<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [budget]")]
#[schemars(rename = "Budget")]
pub struct BudgetTable {
    pub session_tokens: Optional<Quantity>,
    pub max_iterations: Optional<u64>,
    pub timeout: Optional<Quantity>,
    pub warn_at: Optional<f64>,
    pub max_cost: Optional<f64>,
    pub max_gco2e: Optional<f64>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [permissions]")]
#[schemars(rename = "Permissions")]
pub struct PermissionsTable {
    pub default: Optional<DefaultDecision>,
    pub rules: Vec<Spanned<RuleTable>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Closed")]
pub enum DefaultDecision {
    Deny,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table under [[permissions.rules]]")]
#[schemars(rename = "Rule")]
pub struct RuleTable {
    pub tool: Spanned<String>,
    #[serde(rename = "match")]
    pub pattern: Optional<String>,
    pub decision: Verdict,
    pub reason: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table under [sandbox]")]
#[schemars(rename = "Sandbox")]
pub struct SandboxTable {
    pub enabled: Optional<bool>,
    pub workspace: Optional<WorkspaceAccess>,
    pub network: Optional<bool>,
    pub hosts: Optional<Vec<Spanned<String>>>,
    pub services: Optional<Vec<Spanned<String>>>,
    pub read: Optional<Vec<Spanned<String>>>,
    pub write: Optional<Vec<Spanned<String>>>,
    pub env: Optional<Vec<Spanned<String>>>,
    pub expose: Optional<Vec<Spanned<String>>>,
}

/// What commands may do in the workspace. Each allows more than the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Access")]
pub enum WorkspaceAccess {
    Read,
    /// Commands may write, and all of it is undone.
    Scratch,
    Write,
}

/// A whole number or text, kept as text so that files and flags share one parser.
#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["integer", "string"]), description = "")]
pub struct Quantity(pub String);

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AsText;
        impl Visitor<'_> for AsText {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a whole number, or an amount with its unit in quotes")
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
                Ok(Quantity(number.to_string()))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                Ok(Quantity(text.to_owned()))
            }
        }
        deserializer.deserialize_any(AsText)
    }
}

pub fn json_schema() -> schemars::Schema {
    schemars::schema_for!(ConfigFile)
}
