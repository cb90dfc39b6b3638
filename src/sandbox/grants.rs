//! Which paths a command may read and write, whatever enforces it. Every path here is free of links.

use std::path::{Path, PathBuf};

use super::checkout::{self, GitFolders};
use super::environment::Environment;
use super::{Confinement, SandboxError, among};

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /proc /sys /nix /gnu /snap /__t \
    /home/linuxbrew /var/lib/dpkg /var/lib/rpm /var/cache/fontconfig /etc/resolv.conf /dev/random /dev/urandom";
const DEVICES: &str = "/dev/null /dev/zero /dev/full";
const IN_HOME: &str = ".cargo .rustup go .nvm .volta .bun .deno .pyenv .rbenv .rvm .gem .sdkman .asdf .dotnet .ghcup \
    .opam .m2/repository .nuget/packages .gradle/caches .gradle/wrapper .local/bin .local/lib .local/share/mise \
    .local/share/uv/python .local/share/uv/tools .local/share/pipx .local/share/pnpm .gitconfig .config/git/config \
    .config/git/ignore .config/git/attributes";
const CARGO_CREDENTIALS: [&str; 2] = ["credentials", "credentials.toml"];

const CREDENTIALS_IN_HOME: &str = ".ssh .gnupg .aws .azure .kube .docker .netrc .npmrc .pypirc .pgpass .vault-token \
    .git-credentials .config/git/credentials .config/gh .config/glab-cli .config/gcloud .config/containers/auth.json \
    .gem/credentials .m2/settings.xml .gradle/gradle.properties .terraform.d/credentials.tfrc.json \
    .cache/huggingface/token .local/share/keyrings .claude/.credentials.json .codex/auth.json";
const SYSTEM_CREDENTIALS: &str = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private \
    /etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key /etc/gitlab-runner /run/secrets";
/// Variables that name a store of credentials.
const CREDENTIAL_VARIABLES: &str = "KUBECONFIG DOCKER_CONFIG GOOGLE_APPLICATION_CREDENTIALS \
    AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE NPM_CONFIG_USERCONFIG";
/// After `GITHUB_` or `FORGEJO_`, these name the files through which a step steers its job.
const CONTROL_FILES: &str = "OUTPUT ENV PATH STATE STEP_SUMMARY";

#[derive(Clone)]
#[cfg_attr(target_os = "macos", allow(dead_code, reason = "Seatbelt has denials, so it needs fewer of these"))]
pub struct Grants {
    pub workspace: PathBuf,
    pub workspace_writable: bool,
    pub temp: PathBuf,
    /// Of the repository that holds the workspace. Readable even where they lie outside it.
    pub git: Option<GitFolders>,
    /// Readable, but for `hidden`. Includes the workspace.
    pub read: Vec<PathBuf>,
    /// Writable, but for `unwritable`. Excludes the workspace and the temporary folder.
    pub write: Vec<PathBuf>,
    pub devices: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// `hidden`, and the workspace if it is read-only.
    pub unwritable: Vec<PathBuf>,
}

impl Grants {
    pub fn new(confinement: &Confinement, environment: &Environment, temp: &Path) -> Result<Grants, SandboxError> {
        let workspace = confinement.workspace.canonicalize()?;
        let home = environment.paths("HOME").next().map(|home| resolve(&home));
        let cargo_homes = environment.paths("CARGO_HOME").chain(home.iter().map(|home| home.join(".cargo")));
        let credentials = cargo_homes.flat_map(|folder| CARGO_CREDENTIALS.map(|name| folder.join(name)));
        let mut hidden = existing(credentials);
        hidden.extend(confinement.hidden.iter().map(|path| resolve(&workspace.join(path))));
        if let Some(folder) = hidden.iter().find(|folder| workspace.starts_with(folder)) {
            return Err(SandboxError::HiddenWorkspace(folder.clone()));
        }

        let in_home = home.iter().flat_map(|home| CREDENTIALS_IN_HOME.split(' ').map(|name| home.join(name)));
        let stores = existing(in_home.chain(SYSTEM_CREDENTIALS.split(' ').map(PathBuf::from)));
        let of_job = job_files(confinement).map(|path| resolve(&workspace.join(path)));
        // A variable may name a device, such as /dev/null, or a folder that holds the workspace.
        let can_hide =
            |path: &PathBuf| !workspace.starts_with(path) && (path.is_file() || path.is_dir() || !path.exists());
        hidden.extend(stores.into_iter().chain(of_job).filter(can_hide));

        let mut read = toolchains(environment, home.as_deref());
        // A stray entry in PATH must not open the whole home, the shared temporary folder or the checkout's surroundings.
        read.retain(|path| ![temp, &workspace].into_iter().chain(home.as_deref()).any(|kept| kept.starts_with(path)));
        read.extend(existing(SYSTEM.split(' ').map(PathBuf::from)));
        read.extend(existing(confinement.extra_read.iter().map(|path| workspace.join(path))));
        let top = workspace.ancestors().find(|folder| folder.join(".git").exists());
        // A repository of the whole home is not the project's.
        let top = top.filter(|top| *top == workspace || !home.as_ref().is_some_and(|home| home.starts_with(top)));
        let git = top.and_then(GitFolders::of);
        if let Some((top, git)) = top.zip(git.as_ref()).filter(|(_, git)| !git.common.starts_with(&workspace)) {
            let above = workspace.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
            let files = above.flat_map(|folder| [".git", ".gitignore", ".gitattributes"].map(|name| folder.join(name)));
            read.extend(files.filter(|file| file.is_file() && !file.is_symlink()).chain([git.common.clone()]));
            // A copy stands in for the main configuration only.
            let others = checkout::controls(&git.common).into_iter().filter(|path| *path != git.common.join("config"));
            let configs = others.filter(|path| path.ends_with("config") || path.ends_with("config.worktree"));
            hidden.extend(existing(configs.filter(|path| checkout::without_tokens(path, &[]).is_some())));
        }
        read.push(workspace.clone());
        read.sort();
        read.dedup_by(|inner, outer| inner.starts_with(outer));

        let mut unwritable = hidden.clone();
        unwritable.extend((!confinement.workspace_writable).then(|| workspace.clone()));
        Ok(Grants {
            write: existing(confinement.extra_write.iter().map(|path| workspace.join(path))),
            devices: DEVICES.split(' ').map(PathBuf::from).collect(),
            workspace_writable: confinement.workspace_writable,
            temp: temp.to_owned(),
            workspace,
            git,
            read,
            hidden,
            unwritable,
        })
    }

    pub fn hide(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.unwritable.push(path.clone());
            self.hidden.push(path);
        }
    }

    /// Whether a path lies in the workspace or an extra folder that commands may write.
    pub fn in_writable_tree(&self, path: &Path) -> bool {
        (self.workspace_writable && path.starts_with(&self.workspace))
            || self.write.iter().any(|root| path.starts_with(root))
    }

    /// Whether a command may change the file at a resolved path.
    #[cfg(any(target_os = "linux", test))]
    pub fn may_change(&self, path: &Path) -> bool {
        let in_workspace = path.starts_with(&self.workspace);
        let in_extra = self.write.iter().any(|root| path.starts_with(root) && (!in_workspace || self.opens_part(root)));
        let leads_to_unwritable = self.unwritable.iter().any(|inner| inner.starts_with(path));
        let granted = (in_workspace && self.workspace_writable) || (in_extra && !leads_to_unwritable);
        path.starts_with(&self.temp) || (granted && !self.hidden.iter().any(|hidden| path.starts_with(hidden)))
    }

    /// Whether a writable root names a part of the workspace, such as its build folder.
    pub fn opens_part(&self, root: &Path) -> bool {
        root.starts_with(&self.workspace) && root != self.workspace
    }
}

/// The CI runner's control files and the credentials that the job's variables point to.
fn job_files(confinement: &Confinement) -> impl Iterator<Item = PathBuf> {
    confinement.environment.iter().filter(|(_, value)| !value.is_empty()).filter_map(move |(name, value)| {
        let name = name.to_str()?;
        if name == "CI_PROJECT_DIR" {
            return Some(Path::new(value).components().as_path().with_added_extension("tmp"));
        }
        let control = ["GITHUB_", "FORGEJO_", "GITEA_"].iter().find_map(|prefix| name.strip_prefix(prefix));
        let listed = control.is_some_and(|rest| among(CONTROL_FILES, rest)) || among(CREDENTIAL_VARIABLES, name);
        (listed || among("RUNNER_TEMP FORGEJO_RUNNER_TEMP", name)).then(|| value.into())
    })
}

fn toolchains(environment: &Environment, home: Option<&Path>) -> Vec<PathBuf> {
    let in_home = home.into_iter().flat_map(|home| IN_HOME.split(' ').map(|name| home.join(name)));
    // A program in PREFIX/bin finds its libraries in PREFIX/lib.
    let programs = environment.paths("PATH").flat_map(|folder| {
        let prefix = folder.parent().filter(|_| folder.ends_with("bin"));
        let libraries = prefix.map(|prefix| ["lib", "libexec", "include", "pyvenv.cfg"].map(|name| prefix.join(name)));
        libraries.into_iter().flatten().chain([folder])
    });
    existing(in_home.chain(programs).chain(environment.toolchain_locations()))
}

fn existing(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    paths.filter(|path| path.exists()).filter_map(|path| path.canonicalize().ok()).collect()
}

/// Resolves links in as much of the path as exists.
pub fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        (Some(parent), None) => resolve(parent).parent().unwrap_or(Path::new("/")).to_owned(),
        (None, _) => path.to_owned(),
    })
}
