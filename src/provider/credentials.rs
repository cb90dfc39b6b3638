//! The headers that prove who is asking.

use std::io;
use std::path::Path;
use std::rc::Rc;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

use super::signed_in::{SignIns, SignedIn};
use crate::config::{Api, Provider};
use crate::host::Variables;
use crate::outcome::{ErrorCode, Failure};
use crate::redact::Redactor;
use crate::text;

const KEY_FILE_BYTES: u64 = 64 << 10;

pub struct Credentials {
    fixed: HeaderMap,
    key_header: HeaderName,
    key_file: Option<Box<Path>>,
    signed_in: Option<Rc<SignedIn>>,
    redactor: Redactor,
    /// What to do when the server refuses them.
    pub advice: String,
}

impl Credentials {
    pub fn new(
        provider: &Provider,
        variables: &Variables,
        redactor: &Redactor,
        sign_ins: &mut SignIns,
    ) -> Result<Self, Failure> {
        let (id, http) = (&provider.id, &provider.http);
        let usual = if provider.api == Api::Messages { HeaderName::from_static("x-api-key") } else { AUTHORIZATION };
        let key_header = http.auth_header.clone().unwrap_or(usual);
        let unset = |variable: &str, what: &str| {
            Failure::new(
                ErrorCode::Authentication,
                format!("{variable} is not set: put {what} for provider `{id}` in it"),
            )
        };

        let signed_in = sign_ins.of(provider, variables)?;
        let mut fixed = HeaderMap::new();
        let advice =
            match (&http.api_key_file, provider.api_key_env.as_deref().map(|name| (name, variables.secret(name)))) {
                _ if signed_in.is_some() => "check that the identity in `sign_in` may call this model".to_owned(),
                (Some(path), _) => format!("check the key in {}", path.display()),
                (None, Some((variable, Some(key)))) => {
                    fixed.insert(&key_header, key_value(&key_header, &key, variable)?);
                    format!("check the key in {variable}")
                }
                (None, Some((variable, None))) => match (provider.key_required, http.key_advice) {
                    (true, None) => return Err(unset(variable, "the key")),
                    (true, Some(advice)) => {
                        let message = format!("provider `{id}` has no key, and {variable} is not set: {advice}");
                        return Err(Failure::new(ErrorCode::Authentication, message));
                    }
                    (false, None) => format!("no key was sent; put one in {variable}"),
                    (false, Some(advice)) => format!("no key was sent; {advice}"),
                },
                (None, None) if !http.headers_env.is_empty() => "check the variables in headers_env".to_owned(),
                (None, None) => "no key was sent; set api_key_env for this provider".to_owned(),
            };
        for (name, variable) in &http.headers_env {
            let value = variables.secret(variable).ok_or_else(|| unset(variable, &format!("the `{name}` header")))?;
            fixed.insert(name, secret_value(&value, variable)?);
        }

        let key_file = http.api_key_file.as_deref().map(Box::from);
        let credentials = Self { fixed, key_header, key_file, signed_in, redactor: redactor.clone(), advice };
        if !credentials.stored()?.is_empty() || credentials.signed_in.is_some() {
            check_key_transport(provider)?;
        }
        Ok(credentials)
    }

    /// Signs in, or renews that, if it is due.
    pub async fn headers(&self) -> Result<HeaderMap, Failure> {
        let mut headers = self.stored()?;
        if let Some(signed_in) = &self.signed_in {
            let bearer = signed_in.bearer(&self.redactor).await?;
            headers.insert(AUTHORIZATION, key_value(&AUTHORIZATION, &bearer, "the answer to `sign_in`")?);
        }
        Ok(headers)
    }

    /// Features that must be named beside any that the operator's `headers` name.
    pub fn beta(&self) -> Option<&'static str> {
        self.signed_in.as_ref()?.beta()
    }

    /// Says what has changed since the server refused these headers, if another attempt would have others.
    pub async fn replace(&self, refused: &HeaderMap) -> Option<&'static str> {
        let Some(signed_in) = &self.signed_in else {
            return self.stored().is_ok_and(|now| now != *refused).then_some("its file now holds another");
        };
        let was_sent = |bearer: &_| key_value(&AUTHORIZATION, bearer, "").ok().as_ref() == refused.get(AUTHORIZATION);
        signed_in.renew_if(was_sent).await;
        Some("the job signs in again")
    }

    /// Reads the key file anew, since it may have rotated.
    fn stored(&self) -> Result<HeaderMap, Failure> {
        let mut headers = self.fixed.clone();
        if let Some(path) = &self.key_file {
            let source = path.display().to_string();
            let key = read_key_file(path).map_err(|error| {
                Failure::new(
                    ErrorCode::Authentication,
                    format!("cannot read a key from {source} ({error}): check api_key_file"),
                )
            })?;
            self.redactor.add_secret(key.expose_secret());
            headers.insert(&self.key_header, key_value(&self.key_header, &key, &source)?);
        }
        Ok(headers)
    }
}

/// Refuses plain HTTP to a remote address. Call it for each provider that gets a key.
pub fn check_key_transport(provider: &Provider) -> Result<(), Failure> {
    if provider.base_url.scheme() == "http" && !provider.is_local() {
        let message = format!(
            "provider `{}` would get its key over plain HTTP, which is allowed only to localhost or a loopback or \
             private IP address, directly or through a proxy at one: use https, or such an address",
            provider.id
        );
        return Err(Failure::new(ErrorCode::Configuration, message));
    }
    Ok(())
}

pub fn read_key_file(path: &Path) -> io::Result<SecretString> {
    let key = SecretString::from(text::read_regular(path, KEY_FILE_BYTES)?.trim());
    if key.expose_secret().is_empty() { Err(io::Error::other("it is empty")) } else { Ok(key) }
}

fn key_value(header: &HeaderName, key: &SecretString, source: &str) -> Result<HeaderValue, Failure> {
    let scheme = if header == AUTHORIZATION { "Bearer " } else { "" };
    secret_value(&format!("{scheme}{}", key.expose_secret()).into(), source)
}

/// The header is marked as sensitive, so its `Debug` form hides the value.
fn secret_value(text: &SecretString, source: &str) -> Result<HeaderValue, Failure> {
    let mut value = HeaderValue::from_str(text.expose_secret()).map_err(|_| {
        Failure::new(ErrorCode::Authentication, format!("the key holds a control character: check the key in {source}"))
    })?;
    value.set_sensitive(true);
    Ok(value)
}
