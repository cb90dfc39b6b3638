//! Finds the settings files of toolchains and caches that hold a login, and which their tools cannot do without.

pub(crate) mod formats;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::registries::read_settings;
use crate::tree;

/// In these lists a `*` stands for any text within one name.
const IN_SYSTEM: &str = "etc/pip.conf etc/xdg/pip/pip.conf etc/uv/uv.toml etc/npmrc etc/gemrc etc/environment \
    etc/conda/*condarc etc/maven/settings.xml etc/apt/auth.conf etc/apt/auth.conf.d/* etc/apt/apt.conf \
    etc/apt/apt.conf.d/*prox* etc/apt/sources.list etc/apt/sources.list.d/* etc/apk/repositories etc/yum.repos.d/* \
    usr/etc/npmrc usr/local/etc/npmrc usr/share/maven/conf/settings.xml";
/// Folders that hold installations which are not on `PATH`, and are readable all the same.
const INSTALLED_IN_SYSTEM: &str = "opt/*";
const INSTALLED_IN_HOME: &str = ".nvm/versions/node/* .sdkman/candidates/maven/* .sdkman/candidates/gradle/*";
/// In an installation or a cache, and at most one folder deep.
const IN_TOOL: &str = "init.gradle init.gradle.kts init.d/*.gradle init.d/*.gradle.kts gradle.properties *settings*.xml* \
    conf/settings.xml pip.conf etc/npmrc .condarc condarc bunfig.toml";

/// A settings file that holds a login.
#[derive(Clone)]
pub struct FilteredFile {
    /// The path at which its tool looks for it.
    pub named: PathBuf,
    pub real: PathBuf,
    /// What commands get in its place.
    pub text: String,
}

impl FilteredFile {
    /// The variable and value that make its tool read `copy`, where that cannot lie at the file's own path.
    pub fn redirection(&self, copy: &Path) -> Option<(&'static str, OsString)> {
        let is = |end: &str| self.named.ends_with(end);
        if is("conf/settings.xml") || is("maven/settings.xml") {
            return Some(("MAVEN_ARGS", format!("--global-settings {}", copy.display()).into()));
        }
        let variables = [("go/env", "GOENV"), ("pip.conf", "PIP_CONFIG_FILE"), ("npmrc", "NPM_CONFIG_GLOBALCONFIG")];
        variables.into_iter().find(|(end, _)| is(end)).map(|(_, variable)| (variable, copy.into()))
    }
}

pub fn of_cargo(cargo_home: &Path) -> impl Iterator<Item = FilteredFile> {
    ["config.toml", "config"].into_iter().filter_map(|name| filtered(cargo_home.join(name), formats::of_cargo))
}

pub fn of_go(home: &Path) -> Option<FilteredFile> {
    filtered(home.join(".config/go/env"), formats::of_lines)
}

/// `tools` are the folders of the job's installations and caches.
pub fn of_other_tools(tools: impl Iterator<Item = PathBuf>, home: Option<&Path>) -> Vec<FilteredFile> {
    let root = Path::new("/");
    let in_home = home.into_iter().flat_map(|home| matching(home, INSTALLED_IN_HOME));
    let tools: BTreeSet<_> = tools.chain(in_home).chain(matching(root, INSTALLED_IN_SYSTEM)).collect();
    let files = tools.iter().flat_map(|tool| matching(tool, IN_TOOL)).chain(matching(root, IN_SYSTEM));
    let filter = |file: PathBuf| {
        let name = file.file_name()?.to_string_lossy();
        let format = match () {
            () if name.contains(".gradle") => formats::of_script,
            () if name.contains(".xml") => formats::of_xml,
            () => formats::of_lines,
        };
        filtered(file, format)
    };
    files.filter_map(filter).collect()
}

/// Whether a file of git's settings holds a login.
pub fn holds_login(file: &Path) -> bool {
    filtered(file.to_owned(), formats::of_lines).is_some()
}

fn matching(folder: &Path, patterns: &str) -> Vec<PathBuf> {
    let step = |folders: Vec<PathBuf>, part: &str| -> Vec<PathBuf> {
        if !part.contains('*') {
            return folders.iter().map(|folder| folder.join(part)).collect();
        }
        let fits =
            |path: &PathBuf| path.file_name().is_some_and(|name| crate::text::wildcard(part, &name.to_string_lossy()));
        folders.iter().flat_map(|folder| tree::children(folder)).filter(fits).collect()
    };
    patterns.split(' ').flat_map(|pattern| pattern.split('/').fold(vec![folder.to_owned()], step)).collect()
}

fn filtered(named: PathBuf, filter: fn(&str) -> Option<String>) -> Option<FilteredFile> {
    let (real, text) = read_settings(&named)?;
    // Without its NULs, UTF-16 reads as ASCII, so a login in such a file is found too.
    Some(FilteredFile { named, real, text: filter(&text.replace('\0', ""))? })
}
