//! `counterfoil init`

mod task;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use regex::Regex;

use self::task::Task;
use super::Host;
use crate::config::SIGNING_KEY_VARIABLE;
use crate::settings::PROJECT_CONFIG;
use crate::text;

const PLACEHOLDER: &str = "your-org/counterfoil";
/// No repository has this commit, so a forgotten placeholder cannot run a stranger's code.
const NO_COMMIT: &str = "0000000000000000000000000000000000000000";
const THIS_VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));
const GITLAB_ROOT: &str = ".gitlab-ci.yml";

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum)]
    forge: Forge,
    /// Your copy of counterfoil: OWNER/NAME on GitHub, else its https address; then @ and a commit or tag
    #[arg(long, value_name = "REPOSITORY[@REF]")]
    source: Option<String>,
    /// Write a pipeline that does this and publishes the result [default: a review that stays in the job's summary]
    #[arg(long, value_enum)]
    task: Option<Task>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Forge {
    Github,
    Gitlab,
    Forgejo,
}

impl Forge {
    /// The form of a source, with placeholders.
    fn sample(self) -> String {
        let server = if self == Self::Gitlab { "https://git.example.com/" } else { "" };
        format!("{server}{PLACEHOLDER}@{NO_COMMIT}")
    }

    fn pipeline_path(self, root: &Path, task: Option<Task>) -> String {
        let file = task.map_or_else(|| "counterfoil.yml".to_owned(), |task| format!("counterfoil-{}.yml", task.name()));
        let mark = task.map_or_else(|| "ci-templates/gitlab.yml".to_owned(), |task| format!("task: {}", task.name()));
        match self {
            Self::Github => format!(".github/workflows/{file}"),
            Self::Forgejo => format!(".forgejo/workflows/{file}"),
            Self::Gitlab => match fs::read_to_string(root.join(GITLAB_ROOT)) {
                Ok(theirs) if !theirs.contains(&mark) => format!(".gitlab/{file}"),
                _ => GITLAB_ROOT.to_owned(),
            },
        }
    }

    fn pipeline(self, source: &str, task: Option<Task>) -> anyhow::Result<String> {
        // Nothing that matches has a meaning in YAML or in a workflow expression.
        let form =
            Regex::new(r"(?-u)^((https://[\w.:-]+/)?(\w[\w.-]*(?:/[\w.-]+?)+?))(?:\.git)?/?(?:@(\w[\w./-]*))?$")?;
        let fits = |has_server: bool| self == Self::Forgejo || has_server == (self == Self::Gitlab);
        let Some(parts) = form.captures(source).filter(|parts| fits(parts.get(2).is_some())) else {
            bail!("--source must look like {}", self.sample().replace(NO_COMMIT, "COMMIT"));
        };
        let (repository, reference) = (&parts[1], parts.get(4).map_or(THIS_VERSION, |found| found.as_str()));
        let template = match (task, self) {
            (Some(task), _) => task.caller(self)?,
            (None, Self::Github) => as_template(include_str!("init/github.yml")),
            (None, Self::Gitlab) => include_str!("init/gitlab.yml").to_owned(),
            (None, Self::Forgejo) => as_template(include_str!("../../ci-templates/forgejo.yml")),
        };
        Ok(template
            .replace("__PROJECT__", &parts[3])
            .replace("__REPOSITORY__", repository)
            .replace("__REF__", reference))
    }

    fn settings(self) -> &'static str {
        match self {
            Self::Gitlab => {
                "Replace YOUR_PROVIDER and YOUR_MODEL in the pipeline, and store the provider's key as the masked \
                 CI/CD variable COUNTERFOIL_INPUT_API_KEY."
            }
            Self::Github | Self::Forgejo => {
                "In the repository's Actions settings, set the variables COUNTERFOIL_PROVIDER and COUNTERFOIL_MODEL, \
                 and the secret COUNTERFOIL_API_KEY."
            }
        }
    }
}

/// Turns an example workflow into a template: drops its opening comment, and puts blanks in place of its pinned action.
fn as_template(workflow: &str) -> String {
    let lines = workflow.lines().skip_while(|line| line.starts_with('#'));
    let fill = |line: &str| match line.split_once(PLACEHOLDER) {
        Some((before, _)) => format!("{before}__REPOSITORY__@__REF__\n"),
        None => format!("{line}\n"),
    };
    lines.map(fill).collect()
}

pub fn run(args: Args, host: &Host, out: &mut dyn Write) -> anyhow::Result<i32> {
    let Args { forge, source, task } = args;
    let pipeline = forge.pipeline(&source.clone().unwrap_or_else(|| forge.sample()), task)?;
    let root = crate::git::top_of(&host.current_dir).unwrap_or(&host.current_dir);
    let path = &forge.pipeline_path(root, task);
    let exists = |name: &str| root.join(name).symlink_metadata().is_ok();
    if exists(path) {
        bail!("{path} exists, so nothing was written. Edit it, or move it away and try again");
    }
    let keeps_policy = exists(PROJECT_CONFIG);
    if !keeps_policy {
        write_new(&root.join(PROJECT_CONFIG), include_str!("init/policy.toml"))?;
    }
    write_new(&root.join(path), &pipeline)?;
    writeln!(out, "Wrote {path}\n{} {PROJECT_CONFIG}\n\nNext:", if keeps_policy { "Kept" } else { "Wrote" })?;

    let common = [
        source.is_none().then(|| {
            format!("In {path}, replace {PLACEHOLDER} and the zeros with your copy of counterfoil and a commit of it.")
        }),
        (forge == Forge::Forgejo && task.is_none() && !pipeline.contains("uses: https://")).then(|| {
            "Put your server's https address before your copy's name in `uses`, or Forgejo looks on its default server.".to_owned()
        }),
        (forge == Forge::Gitlab && path != GITLAB_ROOT).then(|| format!("Add `- local: {path}` under `include:` in {GITLAB_ROOT}.")),
        Some(forge.settings().to_owned()),
        Some(key_step(forge, key_folder(host, root))),
    ];
    let last = task.map_or_else(|| vec!["Commit both files, and propose a change."], |task| task.steps(forge));
    let steps = common.into_iter().flatten().chain(last.into_iter().map(str::to_owned));
    for (number, step) in (1..).zip(steps) {
        writeln!(out, "{number}. {}", text::inert(&step))?;
    }
    Ok(0)
}

fn write_new(path: &Path, content: &str) -> anyhow::Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| File::create_new(path)?.write_all(content.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// A folder for this project's key, unless it would lie in the checkout.
fn key_folder(host: &Host, root: &Path) -> Option<PathBuf> {
    let folder = host.config_dir.as_ref()?.join("ci-keys").join(root.file_name()?);
    let real = folder.ancestors().find_map(|dir| dir.canonicalize().ok())?;
    (!real.starts_with(root)).then_some(folder)
}

fn key_step(forge: Forge, folder: Option<PathBuf>) -> String {
    let quoted = |folder: PathBuf| text::shell_quoted(&folder.to_string_lossy());
    let folder = folder.map_or_else(|| "<a folder outside this checkout>".to_owned(), quoted);
    let store = if forge == Forge::Gitlab { "CI/CD variable, of type File," } else { "secret" };
    format!(
        "Make a lasting signing key. Without one, each run signs with a key that dies with its runner.\n     \
         counterfoil key generate --out {folder}\n   \
         Store counterfoil.key as the {store} {SIGNING_KEY_VARIABLE}, and never commit it.\n   \
         Give counterfoil.pub to whoever verifies the evidence."
    )
}
