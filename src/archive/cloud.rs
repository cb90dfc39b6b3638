//! Opens a bucket with a credential that the job gives. Without one the library would ask a metadata address.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use reqwest::Url;

use super::signed_in;
use crate::config::{Bucket, Cloud, is_local_address, parse_endpoint};
use crate::host::Host;
use crate::identity::SignIn;
use crate::net::{ConnectOptions, Endpoint};
use crate::text;

const CREDENTIAL_BYTES: u64 = 64 << 10;
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(2), base: 2.0 },
    max_retries: 4,
    retry_timeout: Duration::from_secs(30),
};

/// Gives the library our client, which honours the job's proxy and follows no redirect.
#[derive(Debug)]
struct OurClient(reqwest::Client);

impl HttpConnector for OurClient {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

/// The store, and its endpoint.
type Opened = Result<(Box<dyn ObjectStore>, String), Box<dyn std::error::Error>>;

pub fn open(bucket: &Bucket, sign_in: Option<Arc<SignIn>>, host: &Host) -> Opened {
    // No header can hold one, and the library would not name the variable.
    let is_broken = |name: &&&str| host.text(name).is_some_and(|secret| secret.contains(char::is_control));
    if let Some(name) = bucket.cloud.secret_variables().iter().find(is_broken) {
        return Err(format!("{name} holds a line break or another control character; set it again").into());
    }
    match bucket.cloud {
        Cloud::Aws => s3(bucket, sign_in, host),
        Cloud::Google => google(bucket, sign_in, host),
        Cloud::Azure => azure(bucket, sign_in, host),
    }
}

fn s3(bucket: &Bucket, sign_in: Option<Arc<SignIn>>, host: &Host) -> Opened {
    let region = bucket.region.as_deref().or(host.text("AWS_REGION")).or(host.text("AWS_DEFAULT_REGION"));
    let region = region.unwrap_or("us-east-1");
    let variables = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    let (endpoint, client) = connect(bucket, &variables, &format!("https://s3.{region}.amazonaws.com"), host)?;
    let builder = AmazonS3Builder::new().with_bucket_name(&bucket.name).with_region(region).with_endpoint(&endpoint);
    let keys = host.text("AWS_ACCESS_KEY_ID").zip(host.text("AWS_SECRET_ACCESS_KEY"));
    let builder = match (keys, host.text(Cloud::Aws.secret_file_variable()).zip(host.text("AWS_ROLE_ARN"))) {
        _ if let Some(sign_in) = sign_in => builder.with_credentials(signed_in::for_aws(sign_in)),
        (Some((id, secret)), _) => {
            let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
            host.text("AWS_SESSION_TOKEN").into_iter().fold(builder, AmazonS3Builder::with_token)
        }
        (None, Some((file, role))) => {
            let builder = builder.with_config(AmazonS3ConfigKey::WebIdentityTokenFile, token_file(Cloud::Aws, file)?);
            let builder = builder.with_config(AmazonS3ConfigKey::RoleArn, role);
            match host.text("AWS_ENDPOINT_URL_STS").map(parse_endpoint).transpose()? {
                Some(url) if is_in_the_clear(&url) => return Err("AWS_ENDPOINT_URL_STS needs https".into()),
                Some(url) => builder.with_config(AmazonS3ConfigKey::StsEndpoint, url),
                None => builder,
            }
        }
        (None, None) => {
            return Err(lacks(
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN",
            ));
        }
    };
    Ok((Box::new(builder.with_allow_http(true).with_http_connector(client).with_retry(RETRY).build()?), endpoint))
}

fn google(bucket: &Bucket, sign_in: Option<Arc<SignIn>>, host: &Host) -> Opened {
    let (endpoint, client) = connect(bucket, &[], "https://storage.googleapis.com", host)?;
    let builder = GoogleCloudStorageBuilder::new().with_bucket_name(&bucket.name).with_base_url(&endpoint);
    let builder = match (host.text("GOOGLE_OAUTH_ACCESS_TOKEN"), host.text(Cloud::Google.secret_file_variable())) {
        _ if let Some(sign_in) = sign_in => builder.with_credentials(signed_in::for_google(sign_in)),
        (Some(token), _) => builder.with_bearer_token(token),
        (None, Some(file)) => builder.with_service_account_key(service_account(file)?),
        (None, None) => {
            return Err(lacks(
                "GOOGLE_OAUTH_ACCESS_TOKEN, or GOOGLE_APPLICATION_CREDENTIALS to a service account's key",
            ));
        }
    };
    Ok((Box::new(builder.with_http_connector(client).with_retry(RETRY).build()?), endpoint))
}

fn azure(bucket: &Bucket, sign_in: Option<Arc<SignIn>>, host: &Host) -> Opened {
    let account = bucket.account.as_deref().or(host.text("AZURE_STORAGE_ACCOUNT").filter(|_| !bucket.is_pinned));
    let account = account.ok_or("name its storage account in `account`, or in AZURE_STORAGE_ACCOUNT")?;
    let (endpoint, client) = connect(bucket, &[], &format!("https://{account}.blob.core.windows.net"), host)?;
    let builder = MicrosoftAzureBuilder::new().with_account(account).with_container_name(&bucket.name);
    let federated = [Cloud::Azure.secret_file_variable(), "AZURE_CLIENT_ID", "AZURE_TENANT_ID"].map(|it| host.text(it));
    let builder = match (host.text("AZURE_STORAGE_KEY"), host.text("AZURE_STORAGE_SAS_TOKEN"), federated) {
        _ if let Some(sign_in) = sign_in => builder.with_credentials(signed_in::for_azure(sign_in)),
        (Some(key), ..) => builder.with_access_key(key),
        (_, Some(token), _) => builder.with_config(AzureConfigKey::SasKey, token),
        (.., [Some(file), Some(client), Some(tenant)]) => builder
            .with_federated_token_file(token_file(Cloud::Azure, file)?)
            .with_client_id(client)
            .with_tenant_id(tenant),
        _ => {
            return Err(lacks(
                "AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN, or AZURE_FEDERATED_TOKEN_FILE with AZURE_CLIENT_ID and \
                 AZURE_TENANT_ID",
            ));
        }
    };
    let builder = builder.with_endpoint(endpoint.clone()).with_allow_http(true);
    Ok((Box::new(builder.with_http_connector(client).with_retry(RETRY).build()?), endpoint))
}

/// The library reads the file again at each renewal and sends it as it is, as AWS's own SDK does.
fn token_file(cloud: Cloud, path: &str) -> Result<&str, String> {
    let token = text::read_regular_as_it_is(path.as_ref(), CREDENTIAL_BYTES);
    let problem = match token.as_deref() {
        Err(error) => error.to_string(),
        Ok("" | "\n") => "it is empty; write the job's identity token to it".to_owned(),
        Ok(token) if token.strip_suffix('\n').unwrap_or(token).bytes().all(|byte| byte.is_ascii_graphic()) => {
            return Ok(path);
        }
        Ok(_) => "it must hold the token alone, without a byte order mark, CRLF, spaces or further lines".to_owned(),
    };
    Err(unusable(cloud, path, &problem))
}

fn service_account(path: &str) -> Result<String, String> {
    let key =
        text::read_file(path, CREDENTIAL_BYTES).map_err(|error| error.to_string()).and_then(|key| text::json(&key));
    key.map(|key| key.to_string()).map_err(|problem| unusable(Cloud::Google, path, &problem))
}

fn unusable(cloud: Cloud, path: &str, problem: &str) -> String {
    let variable = cloud.secret_file_variable();
    // The variable may hold the secret itself by mistake.
    match std::path::Path::new(path).exists() {
        true => format!("cannot use {path}, which {variable} names: {problem}"),
        false => format!("{variable} names no file; set it to a file's path"),
    }
}

fn lacks(variables: &str) -> Box<dyn std::error::Error> {
    format!("the job has no credential for it; add `sign_in`, or set {variables}").into()
}

/// The endpoint that the settings name, or else the first of `variables`, or else the cloud's own.
fn connect(
    bucket: &Bucket,
    variables: &[&str],
    usual: &str,
    host: &Host,
) -> Result<(String, OurClient), Box<dyn std::error::Error>> {
    let given = variables.iter().find_map(|name| host.text(name)).filter(|_| !bucket.is_pinned);
    let url = bucket.endpoint.clone().map_or_else(|| parse_endpoint(given.unwrap_or(usual)), Ok)?;
    if is_in_the_clear(&url) {
        return Err("its endpoint would get bundles in the clear; use https".into());
    }
    let client = Endpoint::new(&url, ConnectOptions::usual(IDLE_TIMEOUT), &host.environment)?.client()?.clone();
    Ok((url.as_str().trim_end_matches('/').to_owned(), OurClient(client)))
}

/// A name without a dot is that of a service in the same CI job.
fn is_in_the_clear(url: &Url) -> bool {
    let is_nearby = is_local_address(url) || url.domain().is_some_and(|name| !name.contains('.'));
    url.scheme() == "http" && !is_nearby
}
