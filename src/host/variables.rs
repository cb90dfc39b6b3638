//! The job's environment. Any variable may hold a key, so every value is wrapped, and the whole cannot be printed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use secrecy::{ExposeSecret, SecretSlice, SecretString};

/// `Debug` shows only the names.
#[derive(Debug, Clone, Default)]
pub struct Variables(BTreeMap<OsString, SecretSlice<u8>>);

impl Variables {
    /// An empty variable counts as unset: that is how CI services pass a secret that does not exist.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(expose).filter(|value| !value.is_empty())
    }

    /// A variable's text without the line break that pasting leaves. For a key, use `secret`.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str().map(str::trim).filter(|text| !text.is_empty())
    }

    /// As `text`, in a wrapper that cannot be printed.
    pub fn secret(&self, name: &str) -> Option<SecretString> {
        self.text(name).map(SecretString::from)
    }

    /// Every variable in the clear, keys included, for code that filters or redacts them.
    pub fn expose_all(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_os_str(), expose(value)))
    }
}

fn expose(value: &SecretSlice<u8>) -> &OsStr {
    OsStr::from_bytes(value.expose_secret())
}

impl<Name: Into<OsString>, Value: Into<OsString>> FromIterator<(Name, Value)> for Variables {
    fn from_iter<All: IntoIterator<Item = (Name, Value)>>(all: All) -> Self {
        Self(all.into_iter().map(|(name, value)| (name.into(), value.into().into_vec().into())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_output_holds_no_value() {
        let variables = Variables::from_iter([("KEY", " made-up\n")]);
        let key = variables.secret("KEY").unwrap();
        assert_eq!(key.expose_secret(), "made-up");
        let printed = format!("{variables:?} {key:?}");
        assert!(!printed.contains("made-up") && !printed.contains(&b'm'.to_string()), "{printed}");
    }
}
