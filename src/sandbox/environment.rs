//! The part of counterfoil's environment that commands get.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use rustix::fs::{Access, access};

use super::{Confinement, caches, registries};
use crate::text::among;
use crate::tree::DEFAULT_PATH;

const PLAIN: &str = "PATH HOME USER LOGNAME LANG LANGUAGE TZ CI SOURCE_DATE_EPOCH CC CXX CFLAGS CXXFLAGS CPPFLAGS \
    LDFLAGS MAKEFLAGS RUSTFLAGS RUSTDOCFLAGS RUSTUP_TOOLCHAIN RUSTUP_AUTO_INSTALL RUST_BACKTRACE CARGO_INCREMENTAL \
    CARGO_BUILD_JOBS CARGO_BUILD_TARGET CARGO_NET_OFFLINE GOFLAGS GOTOOLCHAIN GO111MODULE GOOS GOARCH CGO_ENABLED \
    NODE_ENV PYENV_VERSION PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED UV_OFFLINE UV_FROZEN UV_NO_SYNC \
    UV_PYTHON UV_LINK_MODE";
const PLAIN_PREFIXES: [&str; 2] = ["LC_", "CARGO_PROFILE_"];

/// Variables that name a toolchain's folder or a certificate store, which commands may then read.
const LOCATIONS: &str = "RUSTUP_HOME GOROOT JAVA_HOME MAVEN_HOME M2_HOME DOTNET_ROOT NVM_DIR PYENV_ROOT VIRTUAL_ENV \
    CONDA_PREFIX GEM_HOME PYTHONPATH NODE_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH UV_PYTHON_INSTALL_DIR \
    UV_PROJECT_ENVIRONMENT PLAYWRIGHT_BROWSERS_PATH PUPPETEER_CACHE_DIR PUPPETEER_EXECUTABLE_PATH CHROME_BIN \
    CHROME_PATH CYPRESS_CACHE_FOLDER ANDROID_HOME SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE \
    NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO GIT_SSL_CAPATH PIP_CERT CARGO_HTTP_CAINFO NPM_CONFIG_CAFILE npm_config_cafile \
    YARN_HTTPS_CA_FILE_PATH";

/// These are passed only if the network is open, and only if they hold no password.
const PROXIES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy";

/// Every shell, CI runner or runner's image sets these, so naming them as withheld would bury the job's own.
const ROUTINE: &str = "_ PWD OLDPWD SHLVL SHELL TERM TMPDIR HOSTNAME LS_COLORS MAIL DISPLAY COLORTERM EDITOR PAGER \
    DEBIAN_FRONTEND INVOCATION_ID JOURNAL_STREAM ImageOS ImageVersion AGENT_TOOLSDIRECTORY ACCEPT_EULA CONDA";
const ROUTINE_PREFIXES: &str = "GITHUB_ RUNNER_ ACTIONS_ INPUT_ CI_ GITLAB_ FF_ FORGEJO_ GITEA_ COUNTERFOIL_ XDG_ \
    SSH_ DBUS_ SYSTEMD_ MEMORY_PRESSURE_ JAVA_HOME_ GOROOT_ ANDROID_ HOMEBREW_ DOTNET_ PIPX_ AZURE_EXTENSION_";

const OF_SERVICES: &str = "HOST PORT URL URI DSN DATABASE DB_ PG REDIS ENDPOINT TEST";

#[derive(Clone)]
pub struct Environment {
    pub variables: BTreeMap<OsString, OsString>,
    /// The names that the job set and commands lack, wholly or in part, without counterfoil's keys and the routine ones.
    pub withheld: Vec<String>,
}

impl Environment {
    pub fn allowed(confinement: &Confinement) -> Environment {
        let mut variables = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into()), ("TERM".into(), "dumb".into())]);
        let mut withheld = Vec::new();
        for (name, value) in &confinement.environment {
            let Some(text) = name.to_str().filter(|name| !confinement.secret_env.iter().any(|key| key == name)) else {
                continue;
            };
            if passes(confinement, text, value) {
                variables.insert(name.clone(), value.clone());
            } else if let Some(cleaned) = registries::variable(confinement, text, value) {
                withheld.extend((*value != *cleaned).then(|| format!("the login in {text}")));
                variables.insert(name.clone(), cleaned.into());
            } else if is_worth_naming(text) && !registries::names_a_file(text) && !value.is_empty() {
                withheld.push(text.to_owned());
            }
        }
        // Only the first few are shown, so services' addresses come first: they are what tests most often need.
        withheld.sort_by_key(|name: &String| !OF_SERVICES.split(' ').any(|word| name.contains(word)));
        Environment { variables, withheld }
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    /// The absolute paths that a variable lists.
    pub fn paths(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.get(name).into_iter().flat_map(std::env::split_paths).filter(|path| path.is_absolute())
    }

    pub fn toolchain_locations(&self) -> impl Iterator<Item = PathBuf> {
        LOCATIONS.split(' ').flat_map(|name| self.paths(name))
    }

    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        let mut candidates = self.paths("PATH").map(|folder| folder.join(name));
        candidates.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
    }
}

fn passes(confinement: &Confinement, name: &str, value: &OsStr) -> bool {
    let online = confinement.network || !confinement.enabled;
    among(PLAIN, name)
        || among(LOCATIONS, name)
        || caches::is_variable(name)
        || PLAIN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || (online && among(PROXIES, name) && !value.as_encoded_bytes().contains(&b'@'))
        || confinement.pass_env.iter().any(|extra| extra == name)
}

fn is_worth_naming(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_plain && !among(ROUTINE, name) && !ROUTINE_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
}
