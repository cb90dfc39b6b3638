//! One credential that is renewed before it lapses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use secrecy::SecretString;
use tokio::sync::Mutex;

use super::exchange::{Credential, Exchanger};
use super::job_token::TokenSource;
use super::refused;
use super::seen::{Fault, SeenSecrets, TIMEOUT, patiently};
use crate::config::{Exchange, SignInSettings};
use crate::host::Variables;
use crate::net::{ConnectOptions, Endpoint};
use crate::outcome::{ErrorCode, Failure};
use crate::redact::Redactor;

/// A credential with a short life is renewed halfway instead.
const RENEWED_EARLY_BY: Duration = Duration::from_secs(120);

pub struct SignIn {
    source: TokenSource,
    exchanger: Exchanger,
    seen: SeenSecrets,
    /// Locked during an exchange, so that parallel requests share one.
    current: Mutex<Option<Current>>,
}

struct Current {
    credential: Arc<Credential>,
    since: Instant,
    life: Duration,
    was_refused: bool,
}

impl SignIn {
    /// Sends nothing.
    pub fn new(settings: &SignInSettings, options: ConnectOptions<'_>, variables: &Variables) -> Result<Self, Failure> {
        let source = TokenSource::find(Some(&settings.token_env), variables)?;
        let options = ConnectOptions { idle_timeout: TIMEOUT, ..options };
        let client = |url| Endpoint::new(url, options, variables)?.client().cloned();
        let impersonation = match &settings.exchange {
            Exchange::Google { impersonation_url: Some(url), .. } => Some((client(url)?, url.clone())),
            _ => None,
        };
        let exchanger = Exchanger { settings: settings.clone(), client: client(&settings.token_url)?, impersonation };
        Ok(Self { source, exchanger, seen: SeenSecrets::default(), current: Mutex::default() })
    }

    pub fn settings(&self) -> &SignInSettings {
        &self.exchanger.settings
    }

    /// Call `teach` afterwards, whether or not it succeeds. A fault that may pass has the code `Provider`.
    pub async fn credential(&self) -> Result<Arc<Credential>, Failure> {
        let mut current = self.current.lock().await;
        let was_refused = current.as_mut().is_some_and(|it| std::mem::take(&mut it.was_refused));
        let is_fresh = |it: &&Current| it.since.elapsed() < it.life - RENEWED_EARLY_BY.min(it.life / 2);
        if let Some(fresh) = current.as_ref().filter(is_fresh).filter(|_| !was_refused) {
            return Ok(fresh.credential.clone());
        }
        match self.renewed().await {
            Ok(renewed) => Ok(current.insert(renewed).credential.clone()),
            // GitLab gives no second token, so the old credential serves to its end.
            Err(failure) => {
                let lasting = current.as_ref().filter(|old| old.since.elapsed() < old.life);
                lasting.map(|old| old.credential.clone()).ok_or(failure)
            }
        }
    }

    /// Has a credential that a server refused renewed. It is kept until then, since another server may take it.
    pub async fn renew_next(&self, refused: &Arc<Credential>) {
        if let Some(current) = self.current.lock().await.as_mut() {
            current.was_refused |= Arc::ptr_eq(&current.credential, refused);
        }
    }

    /// Adds a secret that was derived from the credential.
    pub fn keep(&self, secret: String) -> SecretString {
        self.seen.keep(secret)
    }

    pub fn teach(&self, redactor: &Redactor) {
        self.seen.teach(redactor);
    }

    pub fn masked(&self, text: String) -> String {
        self.seen.masked(text)
    }

    async fn renewed(&self) -> Result<Current, Failure> {
        let SignInSettings { audience, token_url, .. } = self.settings();
        // A vendor may take each token once, so every attempt asks for its own.
        let attempt = || async {
            let token = self.source.fetch(audience, &self.seen).await?;
            let since = Instant::now();
            let (credential, life) = self.exchanger.exchange(&token, &self.seen).await?;
            Ok(Current { credential: Arc::new(credential), since, life, was_refused: false })
        };
        patiently(attempt).await.map_err(|Fault { cause, is_passing, .. }| {
            if is_passing {
                let message = format!("cannot sign in at {} for now ({cause}): try later", token_url.authority());
                return Failure::new(ErrorCode::Provider, message);
            }
            let also = match self.source {
                TokenSource::Given(_) => ", and that the job's one token is still valid",
                TokenSource::OnRequest { .. } => "",
            };
            refused(format!(
                "cannot sign in at {} ({cause}): check `sign_in`, that the vendor trusts this job for the audience \
                 {audience}{also}",
                token_url.authority()
            ))
        })
    }
}
