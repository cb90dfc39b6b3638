//! What a test needs of a forge, whether it is scripted or real.

pub const REPOSITORY: &str = "acme/shop";
pub const PROJECT_ID: &str = "42";
/// The author of whatever the tests write as a person.
pub const PERSON: &str = "person";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    GitHub,
    GitLab,
    Gitea,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Comment {
    pub id: u64,
    pub author: String,
    pub body: String,
    /// Empty for a comment on the request as a whole.
    pub path: String,
    /// The first and the last line that it is attached to.
    pub lines: [u64; 2],
}

#[derive(Debug, Clone, Default)]
pub struct PullRequest {
    pub number: u64,
    pub head: String,
    pub base: String,
    pub title: String,
    pub body: String,
    pub draft: bool,
    pub closed: bool,
}

pub trait Site {
    fn kind(&self) -> Kind;
    fn url(&self) -> String;
    /// The publisher's token.
    fn token(&self) -> String;
    /// Where a person pushes and fetches.
    fn remote(&self) -> String;
    /// Opens request 1, from `feature` into `main`.
    fn open_request(&self);
    /// Returns once request 1 shows this commit.
    fn await_head(&self, _commit: &str) {}
    fn comment_as_person(&self, body: &str);
    /// Those on request 1 as a whole, oldest first.
    fn comments(&self) -> Vec<Comment>;
    /// Those on lines of request 1, oldest first.
    fn inline(&self) -> Vec<Comment>;
    /// Oldest first.
    fn requests(&self) -> Vec<PullRequest>;
}
