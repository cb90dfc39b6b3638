//! The job's registry settings reach commands, and their credentials do not.

use super::hosts::Host;
use crate::support::CONFIG;

/// One plain word, so that no redaction can pass a test for the sandbox.
const LOGIN: &str = "quince";

#[track_caller]
fn assert_shows(seen: &str, wanted: &[&str]) {
    assert!(!seen.contains(LOGIN) && !seen.contains("[redacted"), "{seen}");
    wanted.iter().for_each(|text| assert!(seen.contains(text), "{text} is not in:\n{seen}"));
}

fn variables_come_without_their_credentials(host: &Host) {
    host.job.write("../certificates/company.crt", "a store\n");
    let variables = [
        ("PIP_INDEX_URL", format!("https://me:{LOGIN}@pip.test/simple")),
        ("UV_INDEX", format!("own=https://{LOGIN}@uv.test/simple https://more.test/simple?t={LOGIN}")),
        ("UV_INDEX_OWN_PASSWORD", LOGIN.to_owned()),
        ("npm_config_registry", "https://npm.test/".to_owned()),
        ("npm_config__auth", LOGIN.to_owned()),
        ("CARGO_REGISTRIES_OWN_INDEX", format!("sparse+https://{LOGIN}@cargo.test/")),
        ("CARGO_REGISTRIES_OWN_TOKEN", LOGIN.to_owned()),
        ("GOPROXY", format!("https://me:{LOGIN}@go.test,direct")),
        ("PIP_CERT", host.job.root.join("certificates/company.crt").display().to_string()),
    ];
    let wanted = [
        "PIP_INDEX_URL=https://pip.test/simple\n",
        "UV_INDEX=own=https://uv.test/simple https://more.test/simple\n",
        "npm_config_registry=https://npm.test/\n",
        "CARGO_REGISTRIES_OWN_INDEX=sparse+https://cargo.test/\n",
        "GOPROXY=https://go.test,direct\n",
        "a store\n",
    ];
    assert_shows(&host.works("env; cat $PIP_CERT", &variables), &wanted);

    host.job.write(CONFIG, "[sandbox]\nenv = ['GOPROXY']");
    host.works("[[ $GOPROXY = *me:*@go.test,direct ]]", &variables);
}

fn the_users_files_come_without_their_credentials(host: &Host) {
    let job = &host.job;
    let store = job.root.join("home/company.crt");
    let files = [
        (
            ".npmrc",
            format!("\u{feff}registry=${{MIRROR}}\r\n//npm.test/:_authToken={LOGIN}\r\ncafile={}", store.display()),
        ),
        (".yarnrc.yml", format!("npmRegistryServer: https://yarn.test\nnpmAuthToken: {LOGIN}")),
        (".config/pip/pip.conf", format!("[global]\nindex-url = https://me:{LOGIN}@pip.test/simple")),
        (".config/uv/uv.toml", format!("[[index]]\nurl = 'https://{LOGIN}@uv.test/simple'")),
        (".cargo/config.toml", format!("[source.own]\nregistry = 'sparse+https://cargo.test/?t={LOGIN}'")),
        (
            ".m2/settings.xml",
            format!(
                "<settings><servers><server><username>{LOGIN}</username></server></servers>\
                 <mirrors><mirror><url>https://maven.test</url></mirror></mirrors></settings>"
            ),
        ),
    ];
    files.iter().for_each(|(name, text)| _ = job.write(&format!("../home/{name}"), text));
    job.write("../home/company.crt", "a store\n");
    let names = files.each_ref().map(|(name, _)| *name).join(",");
    let script = format!("cat ~/{{{names}}} {store:?}; cat ../home/{{{names}}} || true");
    let seen = host.works(&script, &[("MIRROR", format!("https://{LOGIN}@npm.test/"))]);
    let addresses = ["npm", "yarn", "pip", "uv", "cargo", "maven"].map(|tool| format!("https://{tool}.test"));
    assert_shows(&seen, &addresses.each_ref().map(String::as_str));
    assert_shows(&seen, &["a store\n"]);
    files.iter().for_each(|(name, text)| assert_eq!(job.read(&format!("../home/{name}")), *text));
}

fn files_that_variables_name_come_too_and_the_checkouts_grant_nothing(host: &Host) {
    let job = &host.job;
    job.write("../runner/.npmrc", format!("//npm.test/:_authToken={LOGIN}\n@own:registry=https://npm.test/"));
    job.write("../settings/uv/uv.toml", "index-url = 'https://uv.test/simple'").write("../note", LOGIN);
    job.write("pip.conf", format!("[global]\nindex-url = ${{OTHER}}\ncert = {}/note", job.root.display()));
    let path = |name: &str| job.root.join(name).display().to_string();
    let variables = [
        ("RUNNER_TEMP", path("runner")),
        ("NPM_CONFIG_USERCONFIG", path("runner/.npmrc")),
        ("XDG_CONFIG_HOME", path("settings")),
        ("PIP_CONFIG_FILE", "pip.conf".to_owned()),
        ("OTHER", LOGIN.to_owned()),
    ];
    let seen =
        host.works("cat $NPM_CONFIG_USERCONFIG ~/.config/uv/uv.toml $PIP_CONFIG_FILE; ! cat ../note", &variables);
    assert_shows(&seen, &["@own:registry=https://npm.test/", "https://uv.test/simple", "${OTHER}"]);
}

on_each_host! {
    variables_come_without_their_credentials,
    the_users_files_come_without_their_credentials,
    files_that_variables_name_come_too_and_the_checkouts_grant_nothing,
}
