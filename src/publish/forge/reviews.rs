//! A request's diff, and the comments on its lines.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Comment, Forge, Request, text_at};
use crate::publish::diff::{self, Diff, FileDiff};
use crate::publish::job::ForgeKind::{Gitea, Github, Gitlab};
use crate::publish::review::Inline;
use crate::publish::{PublishError, Result};

impl Forge<'_> {
    /// A file whose diff the forge leaves out, as too large, has no lines.
    pub async fn diff(&self, Request { number, .. }: &Request) -> Result<Diff> {
        let (path, [new, old, hunks]) = match self.job.kind {
            Github => (format!("pulls/{number}/files"), ["filename", "previous_filename", "patch"]),
            Gitlab => (format!("merge_requests/{number}/diffs"), ["new_path", "old_path", "diff"]),
            Gitea => {
                let answer = self.api.send(Method::GET, self.url(&format!("pulls/{number}.diff")), None).await?;
                return Ok(diff::of_git(&answer.successful()?.text));
            }
        };
        let file = |file: &Value| {
            let path = file[new].as_str()?;
            Some((path.to_owned(), FileDiff::parse(file[old].as_str().unwrap_or(path), file[hunks].as_str()?)))
        };
        Ok(self.list(self.url(&path)).await?.iter().filter_map(file).collect())
    }

    /// Those that are resolved or outdated too.
    pub async fn inline_comments(&self, Request { number, .. }: &Request) -> Result<Vec<Comment>> {
        let elements = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let all = match self.job.kind {
            Github => self.list(self.url(&format!("pulls/{number}/comments"))).await?,
            Gitlab => {
                let threads = self.list(self.url(&format!("merge_requests/{number}/discussions"))).await?;
                threads.iter().flat_map(|thread| elements(&thread["notes"])).collect()
            }
            Gitea => {
                let (reviews, mut all) = (self.list(self.url(&format!("pulls/{number}/reviews"))).await?, Vec::new());
                for id in reviews.iter().filter(|it| it["comments_count"] != 0).filter_map(|it| it["id"].as_u64()) {
                    all.extend(elements(
                        &self.api.get(self.url(&format!("pulls/{number}/reviews/{id}/comments"))).await?,
                    ));
                }
                all
            }
        };
        Ok(all.iter().filter_map(Comment::of).collect())
    }

    /// `body` heads the review, where a forge has such a thing.
    pub async fn post_review(&self, request: &Request, body: &str, comments: &[(&Inline<'_>, String)]) -> Result<()> {
        let comment = |(Inline { finding, first, last, .. }, body): &(&Inline<'_>, String)| match self.job.kind {
            Gitea => json!({"path": finding.path, "new_position": first, "body": body}),
            _ if first == last => json!({"path": finding.path, "line": last, "side": "RIGHT", "body": body}),
            _ => json!({
                "path": finding.path, "start_line": first, "start_side": "RIGHT", "line": last, "side": "RIGHT", "body": body,
            }),
        };
        if self.job.kind == Gitlab {
            return self.post_threads(request, comments).await;
        }
        let comments: Vec<_> = comments.iter().map(comment).collect();
        let review = json!({"commit_id": request.head, "event": "COMMENT", "body": body, "comments": comments});
        self.api.write(Method::POST, self.url(&format!("pulls/{}/reviews", request.number)), review).await.map(drop)
    }

    async fn post_threads(&self, request: &Request, comments: &[(&Inline<'_>, String)]) -> Result<()> {
        let [base, start, head] =
            ["/base_sha", "/start_sha", "/head_sha"].map(|name| text_at(&request.diff_refs, name));
        let (base, start, head) = (base?, start?, head?);
        if head != request.head {
            return Err(PublishError::Transient("GitLab has not yet made the diff of this head".to_owned()));
        }
        for (Inline { finding, first, old_path, old_number, .. }, body) in comments {
            let mut position = json!({
                "position_type": "text", "base_sha": base, "start_sha": start, "head_sha": head,
                "old_path": old_path, "new_path": finding.path, "new_line": first,
            });
            if let Some(old_number) = old_number {
                position["old_line"] = json!(old_number);
            }
            let url = self.url(&format!("merge_requests/{}/discussions", request.number));
            self.api.write(Method::POST, url, json!({"body": body, "position": position})).await?;
        }
        Ok(())
    }
}
