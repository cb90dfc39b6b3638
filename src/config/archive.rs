//! The `[archive]` table: where every run's bundle goes, and the ledger lies.

use std::fmt;
use std::path::PathBuf;

use reqwest::Url;

use super::document::{Document, Role};
use super::error::ConfigError;
use super::listing::ListedSetting;
use super::place::Place;
use super::schema::ConfigFile;
use super::sign_in::{Exchange, Purpose, SignInSettings};
use super::values::{absolute_path, has_credentials, host_label, web_url};

const FORMS: &str = "write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER";

#[derive(Debug, Clone, PartialEq)]
pub enum ArchiveAddress {
    Folder(PathBuf),
    Bucket(Bucket),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Bucket {
    pub cloud: Cloud,
    pub name: String,
    /// Without a slash at either end.
    pub prefix: String,
    /// In place of the cloud's own address.
    pub endpoint: Option<Url>,
    /// S3's region.
    pub region: Option<String>,
    /// Azure's storage account.
    pub account: Option<String>,
    /// In place of a credential from the environment.
    pub sign_in: Option<Box<SignInSettings>>,
    /// An organisation's policy names it, so the job's variables cannot point it elsewhere.
    pub is_pinned: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cloud {
    Aws,
    Google,
    Azure,
}

impl Cloud {
    fn scheme(self) -> &'static str {
        match self {
            Self::Aws => "s3",
            Self::Google => "gs",
            Self::Azure => "az",
        }
    }

    /// The variables that may hold a credential for its store.
    pub fn secret_variables(self) -> &'static [&'static str] {
        match self {
            Self::Aws => &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"],
            Self::Google => &["GOOGLE_OAUTH_ACCESS_TOKEN"],
            Self::Azure => &["AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"],
        }
    }

    /// The variable that may name a file with one.
    pub fn secret_file_variable(self) -> &'static str {
        match self {
            Self::Aws => "AWS_WEB_IDENTITY_TOKEN_FILE",
            Self::Google => "GOOGLE_APPLICATION_CREDENTIALS",
            Self::Azure => "AZURE_FEDERATED_TOKEN_FILE",
        }
    }
}

impl ArchiveAddress {
    /// The variables that may open it.
    pub fn secret_variables(&self) -> Vec<&str> {
        let Self::Bucket(bucket) = self else { return Vec::new() };
        let of_sign_in = bucket.sign_in.iter().map(|its| its.token_env.as_str());
        of_sign_in.chain(bucket.cloud.secret_variables().iter().copied()).collect()
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let url = Url::parse(text.trim()).map_err(|_| FORMS)?;
        if has_credentials(&url) || url.query().is_some() || url.fragment().is_some() {
            return Err(format!("an archive's address holds no credential, `?` or `#`; {FORMS}"));
        }
        if url.scheme() == "file" {
            let path = url.to_file_path().map_err(|()| "a folder's address has three slashes: file:///FOLDER")?;
            return absolute_path(&path.to_string_lossy()).map(|path| Self::Folder(path.components().collect()));
        }
        let cloud = [Cloud::Aws, Cloud::Google, Cloud::Azure].into_iter().find(|cloud| cloud.scheme() == url.scheme());
        let name = url.host_str().filter(|name| !name.is_empty() && url.port().is_none());
        let (cloud, name) = cloud.zip(name).ok_or(FORMS)?;
        let prefix = url.path().trim_matches('/');
        if !prefix.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) || prefix.contains("//") {
            return Err("the prefix after the bucket takes letters, digits, `.`, `_`, `-` and single slashes".into());
        }
        let (name, prefix) = (name.to_ascii_lowercase(), prefix.to_owned());
        Ok(Self::Bucket(Bucket {
            cloud,
            name,
            prefix,
            endpoint: None,
            region: None,
            account: None,
            sign_in: None,
            is_pinned: false,
        }))
    }

    pub fn cloud(&self) -> Option<Cloud> {
        if let Self::Bucket(bucket) = self { Some(bucket.cloud) } else { None }
    }
}

impl fmt::Display for ArchiveAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(out, "file://{}", path.display()),
            Self::Bucket(Bucket { cloud, name, prefix, .. }) => {
                out.write_str(format!("{}://{name}/{prefix}", cloud.scheme()).trim_end_matches('/'))
            }
        }
    }
}

pub fn parse_endpoint(text: &str) -> Result<Url, String> {
    let url = web_url(text.trim()).filter(|url| !has_credentials(url) && url.query().is_none());
    url.ok_or_else(|| "an endpoint is an address such as https://store.example.com, without a credential".to_owned())
}

/// The archive that the files have named so far.
#[derive(Default)]
pub(super) struct ArchiveChoice(Option<(ArchiveAddress, Place, Role)>);

impl ArchiveChoice {
    /// A later file's table replaces an earlier one's, so the organisation's wins.
    pub fn apply(
        &mut self,
        document: &Document,
        file: &ConfigFile,
        notices: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        let Some(table) = &file.archive else { return Ok(()) };
        let place = document.place(&table.url);
        document.refuse_project("[archive]", &place)?;
        let mut address = document.check(&table.url, |url| ArchiveAddress::parse(url))?;
        let endpoint = document.optional(&table.endpoint, |text| parse_endpoint(text))?;
        let region = document.optional(&table.region, |text| host_label("`region`", text))?;
        let account = document.optional(&table.account, |text| host_label("`account`", text))?;
        let purpose = Purpose { aws_region: region.as_deref(), azure_scope: "https://storage.azure.com/.default" };
        let sign_in = table.sign_in.as_ref().map(|its| SignInSettings::read(document, its, &purpose)).transpose()?;
        match (address.cloud(), sign_in.as_ref().map(|its| &its.exchange)) {
            (_, None)
            | (Some(Cloud::Aws), Some(Exchange::Aws { .. }))
            | (Some(Cloud::Google), Some(Exchange::Google { .. }))
            | (Some(Cloud::Azure), Some(Exchange::Azure { .. })) => {}
            _ => {
                return Err(place.error(
                    "s3:// signs in with `aws`, gs:// with `google` and az:// with `azure`; correct `sign_in`",
                ));
            }
        }
        match &mut address {
            ArchiveAddress::Bucket(bucket) => {
                (bucket.endpoint, bucket.region, bucket.account) = (endpoint, region, account);
                bucket.sign_in = sign_in.map(Box::new);
            }
            ArchiveAddress::Folder(_) if endpoint.is_some() || region.is_some() || account.is_some() => {
                return Err(place.error("a folder has no `endpoint`, `region` or `account`; remove it"));
            }
            ArchiveAddress::Folder(_) => {}
        }
        match &self.0 {
            Some((earlier, at, Role::Organisation)) if *earlier != address => {
                return Err(place.error(format!("{at} names another archive, and a run has one; make them agree")));
            }
            Some((earlier, at, _)) if *earlier != address => {
                notices.push(format!("{place} replaces the archive of {at}"))
            }
            _ => {}
        }
        self.0 = Some((address, place, document.role));
        Ok(())
    }

    pub fn address(&self) -> Option<ArchiveAddress> {
        Some(match self.0.clone()? {
            (ArchiveAddress::Bucket(its), _, Role::Organisation) => {
                ArchiveAddress::Bucket(Bucket { is_pinned: true, ..its })
            }
            (address, ..) => address,
        })
    }

    pub fn entry(&self) -> Option<ListedSetting> {
        self.0.as_ref().map(|(address, place, _)| ListedSetting::new("archive.url", address.to_string(), Some(place)))
    }

    /// `passed` are the variables that commands and MCP servers get.
    pub fn refuse_passing<'a>(&self, mut passed: impl Iterator<Item = &'a str>) -> Result<(), ConfigError> {
        let Some((address, place, _)) = &self.0 else { return Ok(()) };
        passed.find(|name| address.secret_variables().contains(name)).map_or(Ok(()), |name| {
            Err(place.clone().error(format!(
                "{name} opens this archive, so no command or MCP server gets it; remove it from `env` and `secret_env`"
            )))
        })
    }
}
