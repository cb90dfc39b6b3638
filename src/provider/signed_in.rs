//! The headers of a provider that the job signs in to.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use chrono::Utc;
use secrecy::SecretString;

use crate::config::{Exchange, Provider};
use crate::host::Variables;
use crate::identity::{Credential, SignIn, bedrock_key};
use crate::net::ConnectOptions;
use crate::outcome::Failure;
use crate::redact::Redactor;

pub struct SignedIn {
    sign_in: SignIn,
    /// The credential in use, and the bearer that it gives.
    latest: RefCell<Option<(Arc<Credential>, SecretString)>>,
}

/// Providers with the same table share one sign-in, since a vendor may take a job's token only once.
#[derive(Default)]
pub struct SignIns(Vec<Rc<SignedIn>>);

impl SignIns {
    pub(super) fn of(&mut self, provider: &Provider, variables: &Variables) -> Result<Option<Rc<SignedIn>>, Failure> {
        let Some(settings) = &provider.http.sign_in else { return Ok(None) };
        if let Some(shared) = self.0.iter().find(|known| known.sign_in.settings() == settings) {
            return Ok(Some(shared.clone()));
        }
        let (proxy, ca_file) = (provider.http.proxy.as_ref(), provider.http.ca_file.as_deref());
        let sign_in =
            SignIn::new(settings, ConnectOptions { proxy, ca_file, idle_timeout: provider.idle_timeout }, variables)?;
        Ok(Some(self.0.push_mut(Rc::new(SignedIn { sign_in, latest: RefCell::default() })).clone()))
    }
}

impl SignedIn {
    pub(super) async fn bearer(&self, redactor: &Redactor) -> Result<SecretString, Failure> {
        let credential = self.sign_in.credential().await.inspect_err(|_| self.sign_in.teach(redactor))?;
        let mut latest = self.latest.borrow_mut();
        if let Some((_, bearer)) = latest.as_ref().filter(|(known, _)| Arc::ptr_eq(known, &credential)) {
            return Ok(bearer.clone());
        }
        let bearer = match &*credential {
            Credential::Bearer(token) => token.clone(),
            Credential::Aws(session) => self.sign_in.keep(bedrock_key(session, Utc::now())),
        };
        self.sign_in.teach(redactor);
        Ok(latest.insert((credential, bearer)).1.clone())
    }

    /// Has the next request sign in anew, if the bearer in use is the one that a server refused.
    pub(super) async fn renew_if(&self, was_refused: impl FnOnce(&SecretString) -> bool) {
        let refused = self.latest.borrow().clone().filter(|(_, bearer)| was_refused(bearer));
        if let Some((credential, _)) = refused {
            self.sign_in.renew_next(&credential).await;
        }
    }

    /// Anthropic takes a bearer only with this feature named.
    pub(super) fn beta(&self) -> Option<&'static str> {
        matches!(self.sign_in.settings().exchange, Exchange::Anthropic { .. }).then_some("oauth-2025-04-20")
    }
}
