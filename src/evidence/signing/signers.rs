//! The file of trusted signers, which ties each key to its repositories and its term.

use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, SubsecRound, Utc};
use serde::Deserialize;
use toml::Spanned;

use super::PublicKey;
use crate::evidence::event::RepositoryPattern;
use crate::text;

const MAX_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 200;

#[derive(Debug, Clone)]
pub struct Signers(Arc<[TrustedSigner]>);

/// One key may have several, as when a repository moves to another team.
#[derive(Debug)]
pub struct TrustedSigner {
    pub name: String,
    pub team: Option<String>,
    key: PublicKey,
    repositories: Vec<RepositoryPattern>,
    since: DateTime<Utc>,
    until: Option<DateTime<Utc>>,
}

/// It quotes no value, since that could be a private key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SignersError(String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignersFile {
    #[serde(default)]
    signers: Vec<SignerTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [[signers]]")]
struct SignerTable {
    name: Spanned<String>,
    team: Option<Spanned<String>>,
    key: Spanned<String>,
    repositories: Spanned<Vec<String>>,
    since: Spanned<toml::Value>,
    until: Option<Spanned<toml::Value>>,
}

/// What is wrong, after its offset in the text.
type Fault = (usize, String);

impl Signers {
    pub fn read(path: &Path) -> Result<Self, SignersError> {
        let text = text::read_file(path, MAX_BYTES).map_err(|cause| SignersError(cause.to_string()));
        let signers = text.and_then(|text| Self::parse(&text));
        signers.map_err(|cause| SignersError(format!("cannot use the signers in {}: {cause}", path.display())))
    }

    pub fn parse(text: &str) -> Result<Self, SignersError> {
        let text = text::clean(text);
        let file = toml::from_str::<SignersFile>(&text).map_err(|error| toml_fault(&text, &error));
        let signers = file.and_then(|file| file.signers.iter().map(TrustedSigner::of).collect::<Result<Vec<_>, _>>());
        let signers = signers.map_err(|(offset, problem)| {
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            SignersError(format!("line {line}: {problem}"))
        })?;
        if signers.is_empty() {
            let advice = "it lists nobody; add a [[signers]] table with `name`, `key`, `repositories` and `since`";
            return Err(SignersError(advice.to_owned()));
        }
        Ok(Self(signers.into()))
    }

    pub fn keys(&self) -> Vec<PublicKey> {
        self.0.iter().map(|signer| signer.key.clone()).collect()
    }

    /// The first entry that lets this key sign for the repository at that time. Only `*` covers a run without one.
    /// Give the key that a signature was checked with: the one that a journal names is only its claim.
    pub fn admits(
        &self,
        public_key_line: &str,
        repository: Option<&str>,
        at: DateTime<Utc>,
    ) -> Result<&TrustedSigner, String> {
        let mut with_key = self.0.iter().filter(|signer| signer.key.line() == public_key_line).peekable();
        let name = &with_key.peek().ok_or_else(|| format!("the key {public_key_line} is no trusted signer's"))?.name;
        let subject = repository.unwrap_or("a run that names no repository");
        let mut covering = with_key.filter(|signer| signer.covers(repository)).peekable();
        let first = *covering.peek().ok_or_else(|| format!("the key of `{name}` may not sign for {subject}"))?;
        // A term ends with a whole second.
        let at = at.trunc_subsecs(0);
        covering.find(|signer| signer.since <= at && signer.until.is_none_or(|until| at <= until)).ok_or_else(|| {
            let end = first.until.map_or("on".to_owned(), |until| format!("to {until}"));
            format!("the key of `{}` may sign for {subject} from {} {end}, and not at {at}", first.name, first.since)
        })
    }
}

impl TrustedSigner {
    fn of(table: &SignerTable) -> Result<Self, Fault> {
        let since = check(&table.since, |value| text::first_moment("since", value))?;
        let until = |value: &toml::Value| match text::last_moment("until", value)? {
            until if until < since => Err("`until` is before `since`; correct one of them".to_owned()),
            until => Ok(until),
        };
        let repositories = check(&table.repositories, |patterns| match &patterns[..] {
            [] => Err("`repositories` is empty; name at least one, or \"*\" for all".to_owned()),
            patterns => patterns.iter().map(|pattern| RepositoryPattern::parse(pattern)).collect(),
        })?;
        Ok(Self {
            name: check(&table.name, |text| name(text))?,
            team: table.team.as_ref().map(|team| check(team, |text| name(text))).transpose()?,
            key: check(&table.key, |text| PublicKey::of_setting(text))?,
            repositories,
            since,
            until: table.until.as_ref().map(|value| check(value, until)).transpose()?,
        })
    }

    fn covers(&self, repository: Option<&str>) -> bool {
        self.repositories.iter().any(|pattern| repository.map_or(pattern.is_universal(), |name| pattern.matches(name)))
    }
}

fn check<T, U>(value: &Spanned<T>, convert: impl FnOnce(&T) -> Result<U, String>) -> Result<U, Fault> {
    convert(value.get_ref()).map_err(|problem| (value.span().start, problem))
}

fn name(text: &str) -> Result<String, String> {
    let text = text.trim();
    let fits = (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    fits.then(|| text.to_owned()).ok_or_else(|| format!("a name must be one line of 1 to {MAX_NAME_BYTES} bytes"))
}

fn toml_fault(file: &str, error: &toml::de::Error) -> Fault {
    let offset = error.span().map_or(0, |span| span.start);
    if file.parse::<toml::Table>().is_err() {
        let line = file.lines().nth(file.bytes().take(offset).filter(|byte| *byte == b'\n').count());
        let remedy = text::toml_remedy(error.message(), line.unwrap_or_default().trim());
        return (offset, format!("not valid TOML; {}", remedy.unwrap_or(error.message())));
    }
    let problem = match error.message().rsplit_once(", expected ") {
        Some((found, "a sequence")) if found.starts_with("invalid type") => {
            "this must be a list: values in [brackets], or tables under [[signers]]".to_owned()
        }
        Some((found, expected)) if found.starts_with("invalid type") => format!("this must be {expected}"),
        Some((found, expected)) if found.starts_with("unknown field") => format!("unknown key; use {expected}"),
        _ => error.message().to_owned(),
    };
    (offset, problem)
}
