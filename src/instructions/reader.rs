//! Reads one file of instructions from anywhere in the repository, unless the model may not have it.

use std::path::{Path, PathBuf};

use crate::classify::Classifier;
use crate::evidence::event::Verdict;
use crate::outcome::{Failure, unusable};
use crate::policy::{Decision, Policy, Subject};
use crate::redact::{Redactor, secrets_of_file};
use crate::settings::{ProjectFiles, SourceFile};
use crate::tool::Tool;
use crate::workspace::Workspace;
use crate::{git, secrets, text};

pub const AGENTS: &str = "AGENTS.md";
pub const CLAUDE: &str = "CLAUDE.md";
const MAX_FILE_BYTES: u64 = 256 * 1024;
const LEAVES: &str = "it lies outside the repository";

pub struct InstructionFile {
    /// Its name counts from the workspace.
    pub file: SourceFile,
    /// Absolute, after links.
    pub(super) target: PathBuf,
    /// The path and the target, in the form that patterns match.
    matched_as: [String; 2],
}

impl InstructionFile {
    /// As the model gets it.
    pub fn text(&self) -> String {
        text::clean(&self.file.text).trim_end().to_owned()
    }

    /// Some secrets are known only by the kind of file that holds them, which the redactor does not see in a prompt.
    pub fn teach_secrets(&self, redactor: &Redactor) {
        redactor.add_unnoticed(&self.file.text, secrets_of_file(&self.file.name, &self.file.text));
    }

    pub fn has_classified_path(&self, classifier: &Classifier) -> bool {
        self.matched_as.iter().any(|path| classifier.covers_path(path))
    }
}

/// All paths are absolute, and free of `.` and `..`.
#[derive(Clone)]
pub struct Reader {
    files: ProjectFiles,
    workspace: Workspace,
    /// The workspace itself, if it is in no repository.
    repository: Workspace,
    policy: Policy,
}

impl Reader {
    pub fn new(files: &ProjectFiles, workspace: &Workspace, policy: &Policy) -> Result<Self, Failure> {
        let top = git::top_of(workspace.root()).unwrap_or(workspace.root());
        let hidden = workspace.hidden().to_vec();
        let repository = Workspace::open(top, hidden).map_err(unusable)?;
        Ok(Self { files: files.clone(), workspace: workspace.clone(), repository, policy: policy.clone() })
    }

    pub fn workspace(&self) -> &Path {
        self.workspace.root()
    }

    pub fn folders_down_to<'p>(&self, path: &'p Path) -> Vec<&'p Path> {
        let mut folders: Vec<_> = path.ancestors().take_while(|it| it.starts_with(self.repository.root())).collect();
        folders.reverse();
        folders
    }

    /// Whoever wrote an installed package has no say in the run.
    pub fn is_the_projects_own(&self, folder: &Path) -> bool {
        let inside = folder.strip_prefix(self.workspace()).or(folder.strip_prefix(self.repository.root()));
        inside.is_ok_and(|inside| !secrets::is_dependency(inside) && !secrets::is_protected(&inside.to_string_lossy()))
    }

    /// The path from the workspace.
    pub fn name(&self, path: &Path) -> String {
        let mut above = self.workspace().ancestors().enumerate();
        let from = |(up, folder)| Some("../".repeat(up) + &path.strip_prefix(folder).ok()?.to_string_lossy());
        above.find_map(from).unwrap_or_default()
    }

    /// The workspace's own file, with which any fault stops the run.
    pub fn read_required(&self, path: &Path) -> Result<Option<InstructionFile>, Failure> {
        let Some(file) = self.source_file(path)? else { return Ok(None) };
        let target = self.target(path)?.unwrap_or_else(|| path.to_owned());
        let refused = |cause| unusable(format!("cannot use {}: {cause}. Make it a regular file", file.name));
        self.check_link(path, &target).map_err(refused)?;
        Ok(Some(self.describe(file, target)))
    }

    /// `None` if there is no file at `path`.
    pub fn read(&self, path: &Path) -> Result<Option<InstructionFile>, Failure> {
        let Some(target) = self.target(path)? else { return Ok(None) };
        // The system prompt's files need no `read` tool, so a policy without one keeps them.
        if is_named_as_instructions(path) && self.applies_at_start(path) {
            self.check_link(path, &target)
        } else {
            self.check_readable(path, &target)
        }
        .map_err(unusable)?;
        Ok(self.source_file(path)?.map(|file| self.describe(file, target)))
    }

    /// For a file that was read elsewhere: fails if it is a link to something that the model may not have.
    pub fn check_source(&self, path: &Path) -> Result<(), Failure> {
        self.target(path)?.map_or(Ok(()), |target| self.check_link(path, &target).map_err(unusable))
    }

    fn applies_at_start(&self, file: &Path) -> bool {
        let folder = file.parent().unwrap_or(file);
        let folder = folder.parent().filter(|_| folder.ends_with(".claude")).unwrap_or(folder);
        self.workspace().starts_with(folder)
    }

    fn check_link(&self, path: &Path, target: &Path) -> Result<(), String> {
        if path == target || is_named_as_instructions(target) && self.applies_at_start(target) {
            return Ok(());
        }
        self.check_readable(target, target)
            .map_err(|cause| format!("it is a link to {}, and {cause}", self.name(target)))
    }

    fn check_readable(&self, path: &Path, target: &Path) -> Result<(), String> {
        let inside = target.strip_prefix(self.repository.root()).map_err(|_| LEAVES)?;
        if inside.iter().any(|part| part.eq_ignore_ascii_case(".git") || secrets::names_holding_folder(part)) {
            return Err("that place belongs to git or to counterfoil".to_owned());
        }
        let [named, resolved] = &[path, target].map(|path| self.matched_as(path));
        let hidden = self.workspace.hides(target);
        let subject = Subject::Path { named, resolved, outside: false, shared: false, hidden };
        match self.policy.decide(Tool::Read, subject) {
            Decision { verdict: Verdict::Allow, .. } => Ok(()),
            Decision { rule, .. } => Err(format!("the policy restricts reading it ({rule})")),
        }
    }

    fn target(&self, path: &Path) -> Result<Option<PathBuf>, Failure> {
        self.files.target(&self.repository, &self.in_repository(path)?)
    }

    fn source_file(&self, path: &Path) -> Result<Option<SourceFile>, Failure> {
        let file = self.files.read(&self.repository, &self.in_repository(path)?, MAX_FILE_BYTES)?;
        Ok(file.map(|file| SourceFile { name: self.name(path), ..file }))
    }

    fn in_repository(&self, path: &Path) -> Result<String, Failure> {
        let inside = path.strip_prefix(self.repository.root()).map_err(|_| unusable(LEAVES))?;
        Ok(inside.to_string_lossy().into_owned())
    }

    fn describe(&self, file: SourceFile, target: PathBuf) -> InstructionFile {
        InstructionFile { matched_as: [&file.path, &target].map(|path| self.matched_as(path)), file, target }
    }

    fn matched_as(&self, path: &Path) -> String {
        path.strip_prefix(self.workspace()).unwrap_or(path).to_string_lossy().into_owned()
    }
}

fn is_named_as_instructions(path: &Path) -> bool {
    path.ends_with(AGENTS) || path.ends_with(CLAUDE)
}
