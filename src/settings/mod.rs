//! Finds and reads the files that settings come from.

mod organisation;
mod project_files;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::config::{self, Approvers, Document, Flags, PathPattern, Place, Role, Settings};
use crate::evidence::event::Layer;
use crate::host::Host;
use crate::outcome::{Failure, unusable};
use crate::workspace::Workspace;

pub use organisation::signature_path;
pub use project_files::{ProjectFiles, SourceFile};

pub const PROJECT_CONFIG: &str = ".counterfoil/config.toml";
/// People give the project's file this name by mistake, since an organisation's file has it.
const MISNAMED_CONFIG: &str = ".counterfoil/policy.toml";
const LIMIT: u64 = config::MAX_BYTES as u64;

#[derive(Default)]
pub struct Sources {
    pub config: Option<PathBuf>,
    /// Built-in names or paths.
    pub policies: Vec<String>,
    pub flags: Flags,
    pub trusted_ref: Option<String>,
    /// Added to the error if `trusted_ref` cannot be used and was chosen for the user, as in a CI job.
    pub trusted_ref_advice: Option<&'static str>,
    /// The workspace, where it is not the current directory.
    pub workspace: Option<PathBuf>,
}

impl Sources {
    /// Also gives the reader for the run's other files, so that all come from the same commit.
    pub fn resolve(&self, host: &Host) -> Result<(Settings, ProjectFiles), Failure> {
        let (workspace, files) = self.open(host)?;
        let mut found = self.operator_and_organisation(&files, host)?;
        let enclosing = enclosing_projects(&workspace, &files)?;
        let above: Vec<String> = enclosing.iter().map(|project| project.name.clone()).collect();
        for project in enclosing.into_iter().chain(files.read(&workspace, PROJECT_CONFIG, LIMIT)?) {
            found.add(Role::Project, project);
        }

        let mut settings = config::resolve(&found.documents, &self.flags).map_err(unusable)?;
        check_path_patterns(&settings, workspace.root(), &above)?;
        settings.notices.extend(found.unread(workspace.root()));
        let now = chrono::Utc::now();
        settings.organisations.iter().try_for_each(|identity| identity.check_expiry(now)).map_err(unusable)?;
        for source in settings.sources.iter_mut().filter(|source| found.committed.contains(&source.name)) {
            source.commit = files.commit();
        }
        let signed = settings.sources.iter_mut().filter(|source| source.layer == Layer::Organisation);
        signed.zip(found.organisation_keys).for_each(|(source, key)| source.key = Some(key));
        settings.files = found.paths;
        Ok((settings, files))
    }

    /// Who may approve a call. Only the organisation's policies are read.
    pub fn approvers(&self, host: &Host) -> Result<Approvers, Failure> {
        let mut found = SettingsFiles::default();
        found.add_organisations(&self.open(host)?.1, host)?;
        Ok(config::resolve(&found.documents, &Flags::default()).map_err(unusable)?.approvers)
    }

    fn open(&self, host: &Host) -> Result<(Workspace, ProjectFiles), Failure> {
        let root = self.workspace.as_ref().unwrap_or(&host.current_dir);
        let workspace = Workspace::open(root, vec![host.data_dir.clone()]).map_err(unusable)?;
        let files = ProjectFiles::open(&workspace, self.trusted_ref.as_deref(), host).map_err(|mut failure| {
            failure.message.extend(self.trusted_ref_advice.map(|advice| format!(". {advice}")));
            failure
        })?;
        Ok((workspace, files))
    }

    fn operator_and_organisation(&self, files: &ProjectFiles, host: &Host) -> Result<SettingsFiles, Failure> {
        let mut found = SettingsFiles::default();
        if let Some(config) = self.configuration(files, host)? {
            found.add(Role::Config, config);
        }
        for name in &self.policies {
            match config::built_in(name) {
                Some(document) => found.documents.push(document),
                None => found.add(Role::Policy, files.read_named(Path::new(name), LIMIT).map_err(no_policy(name))?),
            }
        }
        found.add_organisations(files, host)?;
        Ok(found)
    }

    fn configuration(&self, files: &ProjectFiles, host: &Host) -> Result<Option<SourceFile>, Failure> {
        let usual = || host.config_dir.as_ref().map(|dir| dir.join("config.toml"));
        let Some(path) = self.config.clone().or_else(usual) else { return Ok(None) };
        // A container's user often has a home that it cannot enter.
        let is_absent = |error: &io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => true,
            kind => kind == ErrorKind::PermissionDenied && !path.exists(),
        };
        match files.read_named(&path, LIMIT) {
            Ok(text) => Ok(Some(text)),
            Err(error) if self.config.is_none() && is_absent(&error) => Ok(None),
            Err(error) => {
                Err(unusable(format!("cannot read the configuration {}: {error}. Check --config", path.display())))
            }
        }
    }
}

/// The project files in the repository's folders above the workspace, so that starting in a subfolder drops no limit.
fn enclosing_projects(workspace: &Workspace, files: &ProjectFiles) -> Result<Vec<SourceFile>, Failure> {
    let folders = || workspace.root().ancestors();
    let top = crate::git::top_of(workspace.root());
    let depth = folders().position(|folder| Some(folder) == top).unwrap_or(0);
    let mut found = Vec::new();
    for (up, folder) in folders().enumerate().skip(1).take(depth) {
        if files.commit().is_some() || folder.join(PROJECT_CONFIG).symlink_metadata().is_ok() {
            let project = files.read(&Workspace::open(folder, Vec::new()).map_err(unusable)?, PROJECT_CONFIG, LIMIT)?;
            found.extend(project.map(|project| SourceFile { name: "../".repeat(up) + PROJECT_CONFIG, ..project }));
        }
    }
    Ok(found)
}

/// Patterns count from the workspace. One that was written from another folder would miss its files.
fn check_path_patterns(settings: &Settings, root: &Path, files_above: &[String]) -> Result<(), Failure> {
    for PathPattern { text: pattern, place, .. } in &settings.path_patterns {
        if matches!(place, Place::Line { file, .. } if files_above.contains(file)) {
            return Err(unusable(format!(
                "{place}: this path pattern counts from a folder above the workspace; run in the folder that holds \
                 that .counterfoil, and name the subfolder in the prompt"
            )));
        }
        if let Some(inside) = Path::new(pattern).strip_prefix(root).ok().filter(|_| root.parent().is_some()) {
            let relative = if inside.as_os_str().is_empty() { Path::new("**") } else { inside };
            return Err(unusable(format!("{place}: write this path relative to the workspace, as {relative:?}")));
        }
    }
    Ok(())
}

fn no_policy(name: &str) -> impl FnOnce(io::Error) -> Failure {
    move |error| {
        let names = config::built_in_names().join(", ");
        unusable(format!("cannot read the policy {name}: {error}. Give a policy file, or one of: {names}"))
    }
}

#[derive(Default)]
struct SettingsFiles {
    documents: Vec<Document>,
    paths: Vec<PathBuf>,
    /// The names of those that came from the trusted commit.
    committed: Vec<String>,
    /// In the order of their policies, whose names may be equal.
    organisation_keys: Vec<String>,
}

impl SettingsFiles {
    /// Notices for the files in the checkout that look as if they were in force, and are not.
    fn unread(&self, root: &Path) -> impl Iterator<Item = String> {
        let causes = [
            (PROJECT_CONFIG, "the trusted commit lacks it; it applies once it is merged there"),
            (MISNAMED_CONFIG, "a project's file is named config.toml; rename it, or give it to --policy"),
        ];
        let is_unread = |path: PathBuf| !self.paths.contains(&path) && path.exists();
        let unread = causes.into_iter().filter(move |(name, _)| is_unread(root.join(name)));
        unread.map(|(name, cause)| format!("{name} is not in force: {cause}"))
    }

    fn add_organisations(&mut self, files: &ProjectFiles, host: &Host) -> Result<(), Failure> {
        for signed in organisation::load(Path::new(organisation::MACHINE_FOLDER), files, host)? {
            self.add(Role::Organisation, signed.policy);
            self.organisation_keys.push(signed.key.line().to_owned());
            self.paths.extend(signed.companions);
        }
        Ok(())
    }

    fn add(&mut self, role: Role, SourceFile { name, text, path, commit }: SourceFile) {
        match commit {
            Some(_) => self.committed.push(name.clone()),
            // Changing a link's target would change the rules as well.
            None => self.paths.extend(path.canonicalize().ok().filter(|target| *target != path)),
        }
        self.paths.push(path);
        self.documents.push(Document { name, role, text });
    }
}
