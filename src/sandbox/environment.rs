//! The part of the runner's environment that commands get.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::{Confinement, among};

const PLAIN: &str = "PATH HOME USER LOGNAME LANG LANGUAGE TZ CI SOURCE_DATE_EPOCH CC CXX CFLAGS CXXFLAGS LDFLAGS \
    RUSTFLAGS RUSTUP_TOOLCHAIN RUST_BACKTRACE CARGO_TARGET_DIR GOFLAGS GOTOOLCHAIN NODE_ENV PYENV_VERSION \
    PYTHONPATH PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE LD_LIBRARY_PATH PKG_CONFIG_PATH";

/// Variables that name a toolchain's folder or a certificate store, which commands may then read.
const LOCATIONS: &str = "CARGO_HOME RUSTUP_HOME GOROOT GOPATH GOMODCACHE JAVA_HOME DOTNET_ROOT NVM_DIR PYENV_ROOT \
    VIRTUAL_ENV CONDA_PREFIX GEM_HOME SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE \
    NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO";

/// Passed only with the network, and only without a password.
const PROXIES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy";

pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn allowed(confinement: &Confinement, temp: &Path) -> Environment {
        let mut variables = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into()), ("TERM".into(), "dumb".into())]);
        variables
            .extend(confinement.environment.iter().filter(|(name, value)| passes(confinement, name, value)).cloned());
        variables.insert("TMPDIR".into(), temp.into());
        Environment(variables)
    }

    pub fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.0
    }

    /// The absolute paths that a variable lists.
    pub fn paths(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.0.get(OsStr::new(name)).into_iter().flat_map(std::env::split_paths).filter(|path| path.is_absolute())
    }

    pub fn toolchain_locations(&self) -> impl Iterator<Item = PathBuf> {
        LOCATIONS.split(' ').flat_map(|name| self.paths(name))
    }

    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        let mut candidates = self.paths("PATH").map(|folder| folder.join(name));
        candidates.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
    }
}

fn passes(confinement: &Confinement, name: &OsStr, value: &OsStr) -> bool {
    let Some(name) = name.to_str() else { return false };
    let online = confinement.network || !confinement.enabled;
    let listed = among(PLAIN, name)
        || among(LOCATIONS, name)
        || name.starts_with("LC_")
        || (online && among(PROXIES, name) && !value.as_encoded_bytes().contains(&b'@'))
        || confinement.pass_env.iter().any(|extra| extra == name);
    listed && !confinement.secret_env.iter().any(|secret| secret == name)
}
