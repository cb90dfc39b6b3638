//! The clouds that serve models by region: the address that a region gives, and where it says that requests are processed.

use serde::Deserialize;

use super::values::label;
use crate::evidence::event::Jurisdiction;

type Regions = &'static [(&'static str, &'static [&'static str])];

/// Names are listed in full, since those of London and Zurich begin like the EU's.
const BEDROCK_REGIONS: Regions = &[
    ("eu", &["eu-central-1", "eu-north-1", "eu-south-1", "eu-south-2", "eu-west-1", "eu-west-3"]),
    ("uk", &["eu-west-2"]),
    ("ch", &["eu-central-2"]),
    ("us", &["us-east-1", "us-east-2", "us-west-1", "us-west-2"]),
];
const VERTEX_REGIONS: Regions = &[
    ("eu", &["eu", "europe-central2", "europe-north1", "europe-southwest1"]),
    ("eu", &["europe-west1", "europe-west3", "europe-west4", "europe-west8", "europe-west9"]),
    ("uk", &["europe-west2"]),
    ("ch", &["europe-west6"]),
    ("us", &["us", "us-central1", "us-east1", "us-east4", "us-east5", "us-south1", "us-west1", "us-west4"]),
];

/// A Bedrock model whose name starts with its maker runs in the region that was called. Any other start, such as
/// `global.` or an ARN, may be a profile that sends the request on.
const BEDROCK_MAKERS: [&str; 8] = ["amazon", "anthropic", "deepseek", "google", "meta", "mistral", "openai", "qwen"];
/// The profiles that stay within a jurisdiction, when they are called from inside it.
const BEDROCK_GEOGRAPHIES: [&str; 2] = ["eu", "us"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cloud {
    Bedrock,
    Vertex,
}

impl Cloud {
    /// Fills in a preset's address. Gives `None` if it needs a project and there is none.
    pub(super) fn address(self, pattern: &str, region: &str, project: Option<&str>) -> Option<String> {
        if self == Self::Bedrock {
            return Some(pattern.replace("REGION", region));
        }
        let host = match region {
            "global" => "aiplatform",
            "eu" | "us" => "aiplatform.REGION.rep",
            _ => "REGION-aiplatform",
        };
        Some(pattern.replace("REGION-aiplatform", host).replace("REGION", region).replace("PROJECT", project?))
    }

    pub(super) fn jurisdiction(self, region: &str, model: &str) -> Option<Jurisdiction> {
        let regions = if self == Self::Bedrock { BEDROCK_REGIONS } else { VERTEX_REGIONS };
        let (place, _) = regions.iter().find(|(_, names)| names.contains(&region))?;
        let stays = |(start, _): (&str, &str)| {
            BEDROCK_MAKERS.contains(&start) || (start == *place && BEDROCK_GEOGRAPHIES.contains(place))
        };
        (self == Self::Vertex || model.split_once('.').is_some_and(stays)).then(|| Jurisdiction::new(place))
    }
}

/// It becomes one segment of a path. The ids of older projects start with a domain and a colon.
pub(super) fn project(text: &str) -> Result<String, String> {
    let name = label("`project`", text)?.to_ascii_lowercase();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c)) && !name.starts_with('.');
    if is_plain { Ok(name) } else { Err("`project` takes a project's id or number, such as example-project".into()) }
}
