//! One credential that is renewed before it lapses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use secrecy::SecretString;
use tokio::sync::Mutex;

use super::exchange::{Credential, Exchanger};
use super::job_token::TokenSource;
use super::refused;
use super::seen::{SeenSecrets, TIMEOUT, patiently};
use crate::config::{Exchange, SignInSettings};
use crate::host::Variables;
use crate::net::{ConnectOptions, Endpoint};
use crate::outcome::Failure;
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

    /// Call `teach` afterwards, whether or not it succeeds.
    pub async fn credential(&self) -> Result<Arc<Credential>, Failure> {
        let mut current = self.current.lock().await;
        let is_fresh = |it: &&Current| it.since.elapsed() < it.life - RENEWED_EARLY_BY.min(it.life / 2);
        if let Some(fresh) = current.as_ref().filter(is_fresh) {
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

    /// Drops a credential that a server has refused, unless it has been renewed since.
    pub async fn forget(&self, refused: &Arc<Credential>) {
        self.current.lock().await.take_if(|current| Arc::ptr_eq(&current.credential, refused));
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
            Ok(Current { credential: Arc::new(credential), since, life })
        };
        patiently(attempt).await.map_err(|cause| {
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
