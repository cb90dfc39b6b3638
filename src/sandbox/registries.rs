//! Carries the job's registry settings to commands. Only known settings are taken, so an unknown kind of login stays out.

pub mod addresses;
pub(crate) mod formats;
pub(crate) mod maven;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::Confinement;
use crate::redact::names_a_secret;
use crate::text::{self, among};
use addresses::JobValues;
use formats::Kept;

const VARIABLES: &str = "PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX PIP_TRUSTED_HOST UV_INDEX \
    UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_FIND_LINKS UV_INDEX_STRATEGY UV_INSECURE_HOST UV_NATIVE_TLS \
    UV_SYSTEM_CERTS UV_PYTHON_INSTALL_MIRROR YARN_REGISTRY YARN_NPM_REGISTRY_SERVER YARN_UNSAFE_HTTP_WHITELIST \
    COREPACK_NPM_REGISTRY CARGO_REGISTRY_DEFAULT CARGO_REGISTRIES_CRATES_IO_PROTOCOL CARGO_NET_GIT_FETCH_WITH_CLI \
    GOPROXY GONOPROXY GOPRIVATE GOSUMDB GONOSUMDB GOINSECURE MVNW_REPOURL";

const LARGEST_FILE: u64 = 1 << 20;

struct FileKind {
    in_home: &'static str,
    /// The variables that name such a file elsewhere. Commands get the first.
    variables: &'static [&'static str],
    keep: fn(&str, &mut Kept) -> Option<String>,
}

const FILES: [FileKind; 8] = [
    FileKind {
        in_home: ".npmrc",
        variables: &["NPM_CONFIG_USERCONFIG", "npm_config_userconfig"],
        keep: formats::of_npm,
    },
    FileKind { in_home: ".config/pnpm/rc", variables: &[], keep: formats::of_npm },
    FileKind { in_home: ".yarnrc", variables: &[], keep: formats::of_classic_yarn },
    FileKind { in_home: ".yarnrc.yml", variables: &[], keep: formats::of_yarn },
    FileKind { in_home: ".pip/pip.conf", variables: &[], keep: formats::of_pip },
    FileKind { in_home: ".config/pip/pip.conf", variables: &["PIP_CONFIG_FILE"], keep: formats::of_pip },
    FileKind { in_home: ".config/uv/uv.toml", variables: &["UV_CONFIG_FILE"], keep: formats::of_uv },
    FileKind { in_home: ".m2/settings.xml", variables: &[], keep: maven::of_settings },
];

/// One of the user's settings files, and what commands get of it.
#[derive(Clone)]
pub struct RegistryFile {
    pub real: PathBuf,
    pub place: Place,
    /// Is `None` if the file has no registry settings.
    pub text: Option<String>,
    /// The certificate stores that `text` names.
    pub certificates: Vec<PathBuf>,
}

/// How a tool finds its file.
#[derive(Clone, Copy)]
pub enum Place {
    InHome(&'static str),
    Variable(&'static str),
}

/// The value without credentials, if the variable is a registry setting.
pub fn variable(confinement: &Confinement, name: &str, value: &OsStr) -> Option<String> {
    let lower = name.to_ascii_lowercase();
    let of_npm = ["npm_config_", "pnpm_config_"].iter().find_map(|prefix| lower.strip_prefix(prefix));
    let is_setting = among(VARIABLES, name)
        || of_npm.is_some_and(|key| formats::is_npm_setting(&key.replace('_', "-")))
        || (name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX"));
    is_setting.then_some(value.to_str()?).map(|value| job_values(confinement).cleaned(value))
}

/// Whether the variable names a file that commands get in another way.
pub fn names_a_file(name: &str) -> bool {
    FILES.iter().any(|kind| kind.variables.contains(&name))
}

pub fn files(confinement: &Confinement, home: Option<&Path>) -> Vec<RegistryFile> {
    let values = job_values(confinement);
    let read = |kind: &FileKind, path: PathBuf, place| {
        let (real, text) = read_settings(&path)?;
        let mut kept = Kept { values: &values, certificates: Vec::new() };
        let text = (kind.keep)(&text, &mut kept);
        Some(RegistryFile { real, place, text, certificates: kept.certificates })
    };
    let mut found = Vec::new();
    for kind in &FILES {
        let moved = kind.in_home.strip_prefix(".config/").zip(confinement.variable("XDG_CONFIG_HOME"));
        let usual = moved.map(|(name, folder)| Path::new(folder).join(name)).or(home.map(|it| it.join(kind.in_home)));
        found.extend(usual.and_then(|path| read(kind, path, Place::InHome(kind.in_home))));
        let is_passed = confinement.pass_env.iter().any(|name| kind.variables.contains(&name.as_str()));
        let named = kind.variables.iter().find_map(|name| confinement.variable(name)).filter(|_| !is_passed);
        found.extend(
            named.and_then(|path| {
                read(kind, confinement.workspace.join(path), Place::Variable(kind.variables.first()?))
            }),
        );
    }
    found
}

/// The path without links, and the text, of a tool's settings file.
pub fn read_settings(named: &Path) -> Option<(PathBuf, String)> {
    named.metadata().ok().filter(|found| found.is_file() && found.len() <= LARGEST_FILE)?;
    let real = named.canonicalize().ok()?;
    let text = text::clean(&String::from_utf8_lossy(&fs::read(&real).ok()?));
    Some((real, text))
}

fn job_values(confinement: &Confinement) -> JobValues {
    let all = confinement.environment.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)));
    JobValues::new(all, |name| names_a_secret(name) || confinement.secret_env.iter().any(|key| key == name))
}
