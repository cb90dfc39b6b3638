//! Takes the login out of an address.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// After a scheme, or at the start as in a proxy's `name:password@host:port`.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)(?<scheme>[A-Za-z0-9+.-]+://)(?<login>[^/\r\n]*)@|^[^/\s:@%]+:[^/\s]*@")
        .expect("the expression is valid")
});

/// A name alone can be a token, except over SSH, where it is the account.
pub fn without_logins(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'@') {
        return text.into();
    }
    LOGIN.replace_all(text, |found: &Captures| {
        let part = |name| found.name(name).map_or(&[][..], |part| part.as_bytes());
        let is_account = part("scheme").ends_with(b"ssh://") && !part("login").contains(&b':');
        if is_account { found[0].to_vec() } else { part("scheme").to_vec() }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn accounts_and_plain_text_stay() {
        for text in ["git+ssh://git@host/r", "git@host:r", "me@example.com", "https://host/r@1", "+refs/a:refs/b@c"] {
            assert_eq!(without_logins(text.as_bytes()), text.as_bytes());
        }
    }

    #[test]
    fn a_scheme_may_end_in_any_of_its_characters() {
        for scheme in ["a-", "a.", "a+", "a1"] {
            let address = format!("{scheme}://name:word@host");
            assert_eq!(without_logins(address.as_bytes()), format!("{scheme}://host").as_bytes());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_password_is_left(scheme in r"((sparse\+https|http|ssh|socks5|ftp)://)?", password in "[A-Z@:%!]{1,9}", rest in "(:80)?(/a@1)?") {
            let address = format!("{scheme}name:{password}@host{rest}");
            prop_assert_eq!(without_logins(address.as_bytes()).to_vec(), format!("{scheme}host{rest}").into_bytes());
        }
    }
}
