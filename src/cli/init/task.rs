//! The short files that call the shipped pipelines, and what a team must set for each.

use anyhow::bail;

use super::Forge;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Task {
    /// Comment on the lines of each pull or merge request
    Review,
    /// Propose a fix when the default branch fails to build
    Fix,
    /// Work on a prompt, wait for a person's approval, and propose the change
    Approval,
}

impl Task {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Review => "review",
            Self::Fix => "fix",
            Self::Approval => "approval",
        }
    }

    /// The caller, with blanks for the source.
    pub(super) fn caller(self, forge: Forge) -> anyhow::Result<String> {
        let template = match (forge, self) {
            (Forge::Github, _) => include_str!("callers/github.yml"),
            (Forge::Gitlab, _) => include_str!("callers/gitlab.yml"),
            (Forge::Forgejo, Self::Approval) => {
                bail!("Forgejo cannot hold a job for a reviewer. Use --task fix, whose result is a draft to review")
            }
            (Forge::Forgejo, _) => include_str!("callers/forgejo.yml"),
        };
        // A line that ends in a comment belongs to the tasks that the comment names.
        let lines = template.lines().filter_map(|line| match line.split_once(" # ") {
            Some((line, tasks)) => tasks.contains(self.name()).then_some(line),
            None => Some(line),
        });
        Ok(lines.map(|line| line.replace("__TASK__", self.name()) + "\n").collect())
    }

    pub(super) fn steps(self, forge: Forge) -> Vec<&'static str> {
        let access = match forge {
            Forge::Github => {
                "If your copy of counterfoil is private, let this repository use it in the copy's Actions settings."
            }
            Forge::Gitlab => {
                "Store an access token with the scopes api and write_repository as the masked variable \
                 COUNTERFOIL_FORGE_TOKEN, for the environment counterfoil-publish alone. If your copy of counterfoil \
                 is private, add this project to its job token allowlist."
            }
            Forge::Forgejo => "If your copy of counterfoil is private, follow \"A private copy\" in its docs/ci.md.",
        };
        let mut steps = vec!["Store the text of counterfoil.pub as the variable COUNTERFOIL_PUBLIC_KEY.", access];
        if forge == Forge::Github && self != Self::Review {
            steps.push("In the repository's Actions settings, allow workflows to create pull requests.");
        }
        steps.extend(match (self, forge) {
            (Self::Review, _) => &["Commit both files, and propose a change."][..],
            (Self::Fix, _) => &["Replace `make test` with the command that builds and tests.", "Commit both files."],
            (Self::Approval, Forge::Gitlab) => &[
                "Replace YOUR_PROMPT. To limit who approves, protect the environment counterfoil-approval.",
                "Commit both files, and run a new pipeline by hand.",
            ],
            (Self::Approval, _) => &[
                "Create the environment counterfoil-approval, with required reviewers.",
                "Commit both files, and run the workflow by hand.",
            ],
        });
        steps
    }
}
