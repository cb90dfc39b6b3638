//! The settings files of toolchains and registries, which commands get without their logins.
//!
//! A mutation could move a secret to where it is none, so each target plants one beside the mutated text.

use counterfoil::parsers::{self, JobValues, Kept};

const SECRET: &str = "Zq7planted";

type Filter = fn(&str) -> Option<String>;
type Keeper = fn(&str, &mut Kept) -> Option<String>;

/// libFuzzer sees what is compared, and so learns to spell a planted secret itself.
fn fuzz_without_secrets(samples: &[&str], check: impl Fn(&str) -> bool + Send + 'static) {
    super::fuzz_text(samples, 1, move |text| !text.contains("Zq7") && check(text));
}

/// No text hides a login that stands beside it.
pub fn login_files() {
    let files = [
        "index-url = https://ci:word@a.test/simple?token=1\nproxy = ci:word@a.test:3128\nalways-auth=true\nGOAUTH=a",
        "machine a.test login ci password word\n[http]\n\textraHeader = Authorization: basic YTpi",
        "val mine = \"a\\\"\"\nmaven { url = uri('https://a.test?sig=1'); password = System.getenv(\"PW\") ?: mine }",
        "<!-- a --><server><password><![CDATA[a]]></password><token>${env.T}</token><url>https://a@a.test</url></server>",
        "[registries.own]\nindex = 'sparse+https://a:b@a.test/'\ntoken = 'a'\n[env]\nAPI_KEY = 'a'\nB = ['http://a@b']",
    ];
    let planted: [(Filter, &str); 4] = [
        (parsers::of_lines, "TEXT\n//a.test/:_authToken=SECRET\nproxy = http://me:SECRET@a.test"),
        (parsers::of_script, "TEXT\npassword = 'SECRET'\nurl = uri(\"https://me:SECRET@a.test\")"),
        (parsers::of_xml, "<password>SECRET</password><url>https://me:SECRET@a.test</url>TEXT"),
        (parsers::of_cargo, "registry.token = 'SECRET'\nTEXT"),
    ];
    fuzz_without_secrets(&files, move |text| {
        for (filter, frame) in planted {
            let kept = filter(&frame.replace("SECRET", SECRET).replace("TEXT", text)).unwrap();
            assert!(!kept.contains(SECRET), "{kept}");
        }
        parsers::of_cargo(text).is_some_and(|kept| !kept.parse::<toml::Table>().unwrap().is_empty())
    });
}

/// Neither a login in the file nor a secret variable reaches the copy, and the copy is of the file's format.
pub fn registry_files() {
    let files = [
        "registry=\"https://me:a; b@a.test/${TOKEN}\" ; c\n@own:registry=https://${HOST:-b.test}/;d\ncafile='/a'",
        "\"@own:registry\" \"https://me:a@a.test/?b\"\n\"//a.test/:_authToken\" c",
        "[global]\n  proxy = me:a@p\n  Extra_Index_Url:\n    https://a@a.test\n# b\n    https://b.test/${TOKEN}\ncert = /a",
        "native-tls = true\n[[index]]\nurl = 'https://me:a@a.test/${TOKEN}'\ndefault = true\n[pip]\nfind-links = ['a']",
        "unsafeHttpWhitelist: &a [a.test]\nnpmScopes:\n  own:\n    npmAuthIdent: *a\n    npmRegistryServer: https://a@a.test",
        "<?xml version='1.0'?><settings xmlns='a>b'><offline/><mirrors><!-- a --><mirror><id>${env.TOKEN}</id>\n\
        <url><![CDATA[https://me:a@a.test/m2?a&b]]></url></mirror></mirrors></settings>",
    ];
    let planted: [(Keeper, &str); 6] = [
        (parsers::of_npm, "TEXT\n//a.test/:_authToken=SECRET\nregistry=https://me:SECRET@a.test"),
        (parsers::of_classic_yarn, "TEXT\nregistry \"https://me:SECRET@a.test\""),
        (parsers::of_pip, "TEXT\nproxy = SECRET\nindex-url = https://me:SECRET@a.test"),
        (parsers::of_uv, "index-url = 'https://me:SECRET@a.test'\nTEXT"),
        (parsers::of_yarn, "npmAuthToken: SECRET\nTEXT"),
        (parsers::of_maven, "<settings><servers><password>SECRET</password></servers></settings>TEXT"),
    ];
    let values = JobValues::new([("TOKEN", "Zq7variable"), ("HOST", "a.test")].into_iter(), |name| name == "TOKEN");
    fuzz_without_secrets(&files, move |text| {
        let kept = |keep: Keeper, text: &str| keep(text, &mut Kept { values: &values, certificates: Vec::new() });
        for (keep, frame) in planted {
            let copy = kept(keep, &frame.replace("SECRET", SECRET).replace("TEXT", text)).unwrap_or_default();
            assert!(!copy.contains(SECRET) && !copy.contains("Zq7variable"), "{copy}");
        }
        kept(parsers::of_uv, text).is_some_and(|copy| !copy.parse::<toml::Table>().unwrap().is_empty())
    });
}

/// Whatever a URL parser takes for a password is left out of the address.
pub fn registry_addresses() {
    let addresses = [
        "https://me:PASSWORD@a.test:8443/npm/@a/feed@v1/?t=1#a",
        "sparse+https://me%40a.test:a!PASSWORD@[::1]/k8Zq2LmP0vXw7RtY,direct",
        "ssh://git:PASSWORD@a.test/index.git",
    ];
    fuzz_without_secrets(&addresses, |address| {
        let address = address.replacen("PASSWORD", SECRET, 1);
        let kept = [parsers::without_credentials(&address), parsers::of_lines(&address).unwrap_or(address.clone())];
        // Spaces and backslashes are no part of an address, though a lenient parser mends them.
        let is_plain = address.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        let url =
            url::Url::parse(&address).ok().filter(|url| is_plain && address[url.scheme().len()..].starts_with("://"));
        let url = url.filter(|url| !address[url.scheme().len()..].starts_with(":///"));
        let has_login = url.is_some_and(|url| url.password().is_some_and(|password| password.contains(SECRET)));
        assert!(!has_login || kept.iter().all(|kept| !kept.contains(SECRET)), "{kept:?}");
        has_login
    });
}
