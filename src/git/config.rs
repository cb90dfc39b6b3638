//! Git's settings, and the part of them that commands may have.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::{GitError, Repository};
use crate::text::{among, without_logins};

/// The variables through which git finds the user's configuration.
const USER_VARIABLES: &str = "HOME XDG_CONFIG_HOME GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM";
/// Sections that say how to treat files and history. A token may be anywhere in the others.
const SHARED_SECTIONS: &str = "advice am apply blame branch checkout color commit core diff extensions feature fetch \
    filter format gc grep i18n index init log merge pack pull rebase rerere stash status submodule tag user";
const SHARED_OF_REMOTE: &str = "url pushurl fetch promisor partialclonefilter tagopt";
/// These serve logins and signing, or describe a git folder other than the one that commands get.
const WITHHELD: &str = "core.askpass core.sshcommand core.gitproxy core.fsmonitor core.excludesfile core.worktree \
    core.bare user.signingkey commit.gpgsign tag.gpgsign extensions.refstorage extensions.worktreeconfig";
/// What git writes in everyday work, and what starts no program. A `*` stands for a subsection.
const HARMLESS: &str = "user.name user.email core.autocrlf core.filemode commit.gpgsign pull.rebase \
    init.defaultbranch remote.*.url remote.*.fetch branch.*.remote branch.*.merge submodule.*.url submodule.*.active";
/// What `git init` and `git clone` write to describe a repository.
const DESCRIPTIVE: &str = "core.repositoryformatversion core.bare core.logallrefupdates core.ignorecase core.symlinks \
    core.precomposeunicode core.sparsecheckout core.sparsecheckoutcone extensions.objectformat extensions.refstorage \
    remote.*.tagopt remote.*.promisor remote.*.partialclonefilter lfs.repositoryformatversion";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// The key's section and name are in lower case.
    pub(super) key: BString,
    pub(super) value: BString,
}

/// All the settings that are in force in one repository, with includes followed.
#[derive(Clone, Default)]
pub struct Config {
    /// The settings of the machine and of the user.
    user: Vec<Setting>,
    local: Vec<Setting>,
    /// Each file that holds a setting, with the files that it includes, as it names them.
    files: BTreeMap<PathBuf, Vec<PathBuf>>,
}

/// Whose configuration holds a setting.
#[derive(Clone, Copy, PartialEq)]
pub enum SetBy {
    User,
    Repository,
}

impl Repository {
    /// `environment` says where the user's configuration is. Outside a repository, only the user's settings are
    /// returned.
    pub fn config(&self, environment: &[(OsString, OsString)]) -> Result<Config, GitError> {
        let args = ["config", "-z", "--list", "--includes", "--show-scope", "--show-origin"];
        let mut git = self.command(&args);
        let of_user = environment.iter().filter(|(name, _)| among(USER_VARIABLES, &name.to_string_lossy()));
        git.env_remove("GIT_CONFIG_GLOBAL").env_remove("GIT_CONFIG_NOSYSTEM").envs(of_user.cloned());
        let listing = Self::feed(git, &args, b"")?;
        Ok(Config::of_listing(&listing, &self.workspace))
    }

    /// The settings in the text of one file. Includes are not followed.
    pub(super) fn settings_in(&self, text: &[u8]) -> Result<Vec<Setting>, GitError> {
        let args = ["config", "-z", "--list", "--no-includes", "--file", "-"];
        let mut git = self.command(&args);
        git.env("GIT_DIR", "/dev/null").env_remove("GIT_WORK_TREE").current_dir("/");
        let listing = Self::feed(git, &args, text)?;
        Ok(listing.split(|&byte| byte == 0).filter(|field| !field.is_empty()).map(Setting::parse).collect())
    }
}

impl Config {
    /// Reads what `git config -z --list --show-scope --show-origin` printed in `workspace`.
    pub fn of_listing(listing: &[u8], workspace: &Path) -> Self {
        let (mut config, mut fields) = (Self::default(), listing.split(|&byte| byte == 0));
        while let (Some(scope), Some(origin), Some(setting)) = (fields.next(), fields.next(), fields.next()) {
            let setting = Setting::parse(setting);
            if let Some(file) = origin.strip_prefix(b"file:") {
                let includes = config.files.entry(workspace.join(OsStr::from_bytes(file))).or_default();
                let is_include = matches!(setting.parts(), (b"include" | b"includeif", _, b"path"));
                includes.extend(is_include.then(|| OsStr::from_bytes(&setting.value).into()));
            }
            match scope {
                b"system" | b"global" => config.user.push(setting),
                b"local" | b"worktree" => config.local.push(setting),
                _ => {}
            }
        }
        config
    }

    /// The text of a `.gitconfig` for commands, with `ignore_list` in place of the user's own.
    pub fn for_home(&self, ignore_list: &Path) -> Vec<u8> {
        let mut settings: Vec<_> = self.user.iter().filter_map(Setting::shared).collect();
        // In a container the checkout is often another user's, and commands are confined whatever git runs.
        settings.extend([Setting::new("safe.directory", "*"), Setting::new("core.excludesFile", ignore_list)]);
        text_of(&settings)
    }

    pub(super) fn for_repository(&self) -> Vec<Setting> {
        self.local.iter().filter_map(Setting::shared).collect()
    }

    /// Whether commands may read the repository's own file, and git can work with it in the sandbox.
    pub fn is_shareable(&self) -> bool {
        let is_layout = |setting: &Setting| among("core.bare core.worktree", &setting.key.to_str_lossy());
        self.local.iter().all(|setting| is_layout(setting) || setting.shared().as_ref() == Some(setting))
    }

    /// The files from which git takes settings, or would if they existed.
    pub fn files(&self, home: Option<&Path>) -> Vec<PathBuf> {
        let place = |file: &Path, name: &Path| expand(name, file.parent()?, home);
        let included =
            self.files.iter().flat_map(|(file, names)| names.iter().filter_map(move |name| place(file, name)));
        included.chain(self.files.keys().cloned()).collect()
    }

    /// The path that a setting names, and who set it.
    pub fn path(&self, key: &str, top: &Path, home: Option<&Path>) -> Option<(PathBuf, SetBy)> {
        let last = |settings: &[Setting]| settings.iter().rfind(|setting| setting.key == key).cloned();
        let local = last(&self.local).map(|setting| (setting, SetBy::Repository));
        let (setting, set_by) = local.or_else(|| last(&self.user).map(|setting| (setting, SetBy::User)))?;
        let path = Path::new(OsStr::from_bytes(&setting.value));
        Some((expand(path, top, home)?, set_by))
    }
}

impl Setting {
    pub(super) fn new(key: &str, value: impl AsRef<OsStr>) -> Self {
        Self { key: key.into(), value: value.as_ref().as_bytes().into() }
    }

    fn parse(field: &[u8]) -> Self {
        // A key without a value means true.
        let (key, value) = field.split_once_str("\n").unwrap_or((field, b"true"));
        Self { key: key.into(), value: value.into() }
    }

    /// Splits the key into section, subsection and name.
    fn parts(&self) -> (&[u8], Option<&[u8]>, &[u8]) {
        let (section, rest) = self.key.split_once_str(".").unwrap_or_default();
        rest.rsplit_once_str(".").map_or((section, None, rest), |(middle, name)| (section, Some(middle), name))
    }

    fn shared(&self) -> Option<Self> {
        let (section, _, name) = self.parts();
        let listed = match section {
            b"remote" => among(SHARED_OF_REMOTE, &name.to_str_lossy()),
            b"lfs" => name == b"repositoryformatversion",
            _ => among(SHARED_SECTIONS, &section.to_str_lossy()) && !among(WITHHELD, &self.key.to_str_lossy()),
        };
        listed.then(|| Self {
            key: without_logins(&self.key).to_vec().into(),
            value: without_logins(&self.value).to_vec().into(),
        })
    }

    pub(super) fn is_harmless(&self) -> bool {
        self.is_among(HARMLESS)
    }

    pub(super) fn is_descriptive(&self) -> bool {
        self.is_among(DESCRIPTIVE)
    }

    fn is_among(&self, keys: &str) -> bool {
        let (section, subsection, name) = self.parts();
        let between: &[u8] = if subsection.is_some() { b".*." } else { b"." };
        // An address with `::` names a helper program.
        among(keys, &[section, between, name].concat().to_str_lossy()) && !self.value.contains_str("::")
    }
}

/// A path in a setting starts at the home with `~`, and otherwise at `base`.
fn expand(path: &Path, base: &Path, home: Option<&Path>) -> Option<PathBuf> {
    path.strip_prefix("~").map_or(Some(base.join(path)), |rest| Some(home?.join(rest)))
}

pub(super) fn text_of(settings: &[Setting]) -> Vec<u8> {
    let quoted = |text: &[u8]| {
        [&b"\""[..], &text.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n"), b"\""].concat()
    };
    let lines = settings.iter().map(|setting| {
        let (section, subsection, name) = setting.parts();
        let subsection = subsection.map(|text| [&b" "[..], &quoted(text)].concat()).unwrap_or_default();
        [b"[", section, &subsection, b"]\n\t", name, b" = ", &quoted(&setting.value), b"\n"].concat()
    });
    lines.flatten().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn logins_and_unknown_sections_are_withheld() {
        let shared = |key, value| Setting::new(key, value).shared().map(|setting| setting.value.to_string());
        assert_eq!(shared("remote.origin.url", "https://a:b@c@host/r@1").as_deref(), Some("https://host/r@1"));
        assert_eq!(shared("remote.origin.url", "ssh://git@host/r").as_deref(), Some("ssh://git@host/r"));
        for key in ["http.https://host/.extraheader", "sendemail.smtppass", "include.path", "remote.origin.proxy"] {
            assert_eq!(shared(key, "x"), None, "{key}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded::config() })]

        #[test]
        fn git_reads_back_what_was_written(subsection in r#"[a-c\\" .\]#]{1,8}"#, value in "[a-c\\\\\" \n\t#;é]{0,12}") {
            let settings = [Setting::new(&format!("branch.{subsection}.description"), &value)];
            let git = Repository::at(Path::new("/nowhere"), &std::env::var_os("PATH").unwrap());
            prop_assert_eq!(git.settings_in(&text_of(&settings)).unwrap(), settings);
        }
    }
}
