//! Gives the store's library the job's renewable credential, in each cloud's form.

use std::fmt;
use std::sync::Arc;

use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use object_store::azure::AzureCredential;
use object_store::gcp::GcpCredential;
use secrecy::ExposeSecret;

use crate::identity::{Credential, SignIn};

pub struct SignedIn<T> {
    sign_in: Arc<SignIn>,
    convert: fn(&Credential) -> Option<T>,
}

pub fn for_aws(sign_in: Arc<SignIn>) -> Arc<SignedIn<AwsCredential>> {
    let convert = |credential: &Credential| {
        let Credential::Aws(session) = credential else { return None };
        let (secret_key, token) = (session.secret.expose_secret().into(), Some(session.token.expose_secret().into()));
        Some(AwsCredential { key_id: session.key_id.clone(), secret_key, token })
    };
    Arc::new(SignedIn { sign_in, convert })
}

pub fn for_google(sign_in: Arc<SignIn>) -> Arc<SignedIn<GcpCredential>> {
    Arc::new(SignedIn { sign_in, convert: |credential| bearer(credential).map(|bearer| GcpCredential { bearer }) })
}

pub fn for_azure(sign_in: Arc<SignIn>) -> Arc<SignedIn<AzureCredential>> {
    Arc::new(SignedIn { sign_in, convert: |credential| bearer(credential).map(AzureCredential::BearerToken) })
}

fn bearer(credential: &Credential) -> Option<String> {
    if let Credential::Bearer(token) = credential { Some(token.expose_secret().to_owned()) } else { None }
}

impl<T> fmt::Debug for SignedIn<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the job's sign-in")
    }
}

#[async_trait::async_trait]
impl<T: Send + Sync> CredentialProvider for SignedIn<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let failed = |source| object_store::Error::Generic { store: "sign-in", source };
        let credential = self.sign_in.credential().await.map_err(|failure| failed(Box::new(failure)))?;
        (self.convert)(&credential).map(Arc::new).ok_or_else(|| failed("the credential is another cloud's".into()))
    }
}
