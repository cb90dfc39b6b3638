use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::evidence::event::{Jurisdiction, Limits};

const PROVIDER: &str = "[[providers]]\nid = \"main\"\nbase_url = \"https://llm.example.com/v1\"\nmodel = \"large\"\n";

fn config(text: &str) -> Document {
    Document { name: "config.toml".into(), role: Role::Config, text: text.into() }
}

fn policy(text: &str) -> Document {
    Document { name: "policy.toml".into(), role: Role::Policy, text: text.into() }
}

fn settings(documents: &[Document]) -> Settings {
    resolve(documents, &Flags::default()).unwrap()
}

fn error(text: &str) -> String {
    resolve(&[config(text)], &Flags::default()).unwrap_err().to_string()
}

#[test]
fn defaults_are_closed() {
    let settings = settings(&[]);
    assert_eq!(
        settings.limits,
        Limits {
            session_tokens: 2_000_000,
            max_cost: None,
            max_gco2e: None,
            warn_at: 0.8,
            max_iterations: 200,
            timeout_ms: 3_600_000
        }
    );
    assert!(
        settings.sandbox.enabled && settings.sandbox.workspace == WorkspaceAccess::Read && !settings.sandbox.network
    );
    assert!(settings.provider.is_none() && settings.factors.is_none());
}

#[test]
fn errors_name_the_line_and_the_remedy() {
    let rule = "[[permissions.rules]]\n";
    let mut shown = String::new();
    for (text, line) in [
        ("[budget]\nsesion_tokens = 5".to_owned(), 2),
        ("\n[sandbx]".into(), 2),
        ("[budget]\nsession_tokens = 0".into(), 2),
        ("[budget]\nmax_iterations = -1".into(), 2),
        ("[budget]\ntimeout = 20".into(), 2),
        ("[budget]\nwarn_at = 80".into(), 2),
        ("[budget]\nwarn_at = nan".into(), 2),
        ("[usage]\nwh_per_mtoken = inf".into(), 2),
        ("[sandbox]\nnetwork = \"no\"".into(), 2),
        ("[sandbox]\nworkspace = \"rw\"".into(), 2),
        ("[sandbox]\nworkspace = true".into(), 2),
        ("[sandbox]\nread = [\n\"/opt\",\n\"~/x\"]".into(), 4),
        ("[sandbox]\nenv = [\"COUNTERFOIL_SIGNING_KEY\"]".into(), 2),
        (format!("{PROVIDER}api_key_env = \"K\"\n[sandbox]\nenv = [\"K\"]"), 7),
        ("[permissions]\ndefault = \"allow\"".into(), 2),
        ("[providers]\nid = \"a\"".into(), 1),
        ("\n[[providers]]\nid = \"a\"\nmodel = \"m\"".into(), 3),
        (format!("{PROVIDER}{PROVIDER}"), 6),
        (format!("default_provider = \"mian\"\n{PROVIDER}"), 1),
        (format!("{PROVIDER}jurisdiction = \"Local\""), 5),
        (format!("{rule}tool = \"Bash\"\ndecision = \"deny\""), 2),
        (format!("{rule}tool = \"bash\"\ndecision = \"deny\"\nmatch = \"curl * | sh\""), 4),
        (format!("{rule}tool = \"read\"\ndecision = \"deny\"\nmatch = \"a[\""), 4),
        ("[budget]\nwarn_at\u{a0}= 0.5".into(), 2),
        ("\nmodel = large".into(), 2),
        ("[budget]\ntimeout = 20m".into(), 2),
        ("[budget]\nwarn_at = 0,8".into(), 2),
        ("[sandbox]\nnetwork = no".into(), 2),
        ("[sandbox]\nnetwork = False".into(), 2),
        ("[budget]\n[budget]".into(), 2),
        ("[budget]\rwarn_at = 0.5\r".into(), 1),
        ("```toml\n[budget]\n```".into(), 1),
        ("budget:\n  warn_at: 0.5".into(), 1),
        ("redaction.patterns = [\"\\d+\"]".into(), 1),
        ("session_tokens = 5".into(), 1),
        ("[[rules]]".into(), 1),
        ("[permissions]\ntool = \"bash\"".into(), 2),
        ("[budget]\ndefault_provider = \"a\"".into(), 2),
        ("default_provider = \"claude\"".into(), 1),
        ("jurisdiction.allow = [\"eu, local\"]".into(), 1),
        (PROVIDER.replace("/v1", "/v1/chat/completions"), 3),
        (PROVIDER.replace("/v1", "/v1/messages"), 3),
    ] {
        let message = error(&text);
        assert!(message.starts_with(&format!("config.toml:{line}: ")), "{text}\n{message}");
        shown += &format!("{text:?}\n{message}\n\n");
    }
    assert!(error(&"#".repeat(MAX_BYTES + 1)).contains("256 KiB"));
    assert!(error(&format!("a = {}", "[".repeat(100_000))).starts_with("config.toml:1: "));
    insta::assert_snapshot!(shown);
}

#[test]
fn errors_never_repeat_a_pasted_key() {
    for key in ["sk-madeup-abcdef", "gsk_Zq81LmW0pXr7Tt3Kd9Vb", "0a1b2c3d4e5f60718293a4b5c6d7e8f9", "aBcDeFgHiJkLmNoP"]
    {
        for text in [
            format!("{PROVIDER}api_key = \"{key}\""),
            format!("{PROVIDER}api_key_env = \"{key}\""),
            format!("{PROVIDER}api_key_env = {key}"),
            format!("{PROVIDER}api = \"{key}\""),
            format!("{PROVIDER}stream_usage = \"{key}\""),
            PROVIDER.replace("https://", &format!("https://user:{key}@")),
            PROVIDER.replace("/v1", &format!("/v1?key={key}")),
            format!("{key} = 1"),
            format!("default_provider = \"{key}\"\n{PROVIDER}"),
            format!("[sandbox]\nenv = [\"A={key}\"]"),
            key.to_owned(),
        ] {
            assert!(!error(&text).contains(key), "{}", error(&text));
        }
    }
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(settings(&[config(&saved(PROVIDER))]).provider, settings(&[config(PROVIDER)]).provider);
    assert_eq!(error(&saved("[budget]\nwarn = 1\n")), error("[budget]\nwarn = 1\n"));
}

#[test]
fn flags_choose_and_adjust_the_provider() {
    let documents = [config(&format!("{PROVIDER}jurisdiction = \"EU\"\napi_key_env = \"LLM_KEY\""))];
    let chosen = |flags: Flags| resolve(&documents, &flags).unwrap().provider.unwrap();
    let main = chosen(Flags { model: Some("small".into()), ..Flags::default() });
    assert_eq!(
        (main.model.as_str(), main.jurisdiction.as_ref().map(Jurisdiction::as_str), main.key_required),
        ("small", Some("eu"), true)
    );

    let base_url = Some("http://[::1]:8080/v1".to_owned());
    let fresh = chosen(Flags { base_url: base_url.clone(), ..Flags::default() });
    assert_eq!(
        (fresh.api_key_env.as_deref(), fresh.key_required, fresh.is_local()),
        (Some(provider::API_KEY_ENV), false, true)
    );
    assert_eq!(fresh.recipient().host, "[::1]:8080");
    assert_eq!(chosen(Flags { base_url, provider: Some("main".into()), ..Flags::default() }).jurisdiction, None);
    assert!(settings(&[config(&format!("{PROVIDER}{}", PROVIDER.replace("main", "other")))]).provider.is_none());
}

#[test]
fn only_loopback_and_private_addresses_are_local() {
    let is_local = |host| Provider::new("a", format!("http://{host}/").parse().unwrap(), "m").is_local();
    assert!(["localhost", "127.0.0.2", "10.1.2.3", "192.168.0.1", "[fd00::1]"].into_iter().all(is_local));
    assert!(!["localhost.example.com", "10.0.0.1.example.com", "192.0.2.1", "[2001:db8::1]"].into_iter().any(is_local));
}

#[test]
fn read_only_holds_against_every_other_source() {
    let open = "[sandbox]\nenabled = false\nworkspace = \"write\"\nnetwork = true\nwrite = [\"/opt\"]";
    let read_only = built_in("read-only").unwrap();
    for documents in [[config(open), read_only.clone()], [policy(open), read_only.clone()], [read_only, policy(open)]] {
        assert_eq!(settings(&documents).sandbox, settings(&[]).sandbox);
    }
}

#[test]
fn a_policys_sandbox_limits_cannot_be_lifted() {
    let off = settings(&[policy("[sandbox]\nnetwork = false"), policy("[sandbox]\nenabled = false")]);
    assert!(off.sandbox.enabled && off.notices[0].contains("cannot turn off"));
    assert!(!settings(&[config("[sandbox]\nenabled = false"), built_in("edit").unwrap()]).sandbox.enabled);

    let first = policy("[sandbox]\nread = [\"/a\", \"/b/c\"]\nenv = [\"A\", \"B\"]");
    let sandbox =
        settings(&[first, policy("[sandbox]\nread = [\"/a/x\", \"/b\", \"/ab\"]\nenv = [\"B\", \"C\"]")]).sandbox;
    assert_eq!((sandbox.read, sandbox.env), (vec!["/a/x".into(), "/b/c".into()], vec!["B".to_owned()]));
}

#[test]
fn amounts_are_read_as_people_write_them() {
    for text in ["200000", "200_000", "200k", "200K", "0.2m"] {
        assert_eq!(parse_tokens(text), Ok(200_000));
    }
    for text in ["", "k", "0", "-5", "1.5", "200.000", "200,000", "1e6", "99999999999999999999m"] {
        assert!(parse_tokens(text).is_err(), "{text}");
    }
    assert_eq!(parse_duration("20M"), Ok(Duration::from_secs(1200)));
    assert!(["20", "0s", "100years"].iter().all(|text| parse_duration(text).is_err()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_budget_is_the_lowest_of_the_policies_and_the_flag(
        configured in 1..99u64, ceilings in prop::collection::vec(1..99u64, 0..4), flag in prop::option::of(1..99u64),
    ) {
        let text = |tokens: &u64| format!("[budget]\nsession_tokens = {tokens}");
        let mut documents: Vec<_> = ceilings.iter().map(|tokens| policy(&text(tokens))).collect();
        documents.push(config(&text(&configured)));
        let settings = resolve(&documents, &Flags { budget: flag, ..Flags::default() }).unwrap();
        let asked: Vec<u64> = ceilings.into_iter().chain(flag).collect();
        prop_assert_eq!(settings.limits.session_tokens, asked.iter().copied().min().unwrap_or(configured));
        prop_assert_eq!(settings.notices.is_empty(), asked.is_sorted_by(|a, b| a >= b));
    }

    #[test]
    fn a_damaged_file_loads_or_names_a_line(at in 0..300usize, damage in "[\\PC\n]{0,6}") {
        let mut text = built_in("edit").unwrap().text + PROVIDER;
        text.insert_str(at, &damage);
        if let Err(error) = resolve(&[config(&text)], &Flags::default()) {
            let names_a_line = matches!(error.place, Place::Line { line, .. } if line <= text.lines().count() + 1);
            prop_assert!(names_a_line);
        }
    }
}

fn preset(name: &str, base_url: Option<&str>, model: &str) -> Provider {
    let (provider, model) = (Some(name.to_owned()), Some(model.to_owned()));
    let flags = Flags { provider, model, base_url: base_url.map(String::from), ..Flags::default() };
    resolve(&[], &flags).unwrap().provider.unwrap()
}

#[test]
fn a_hosted_preset_needs_only_a_model_and_uses_https() {
    let need_an_address = ["azure", "foundry", "bedrock", "bedrock-openai", "vertex"];
    for name in preset_names().into_iter().filter(|name| !need_an_address.contains(name)) {
        let provider = preset(name, None, "m");
        let hosted = provider.base_url.scheme() == "https";
        assert_eq!((provider.key_required, !provider.is_local()), (hosted, hosted), "{name}");
        assert_eq!(provider.jurisdiction.as_ref().map(Jurisdiction::as_str) == Some("local"), !hosted, "{name}");
    }
    let mistral = preset("Mistral", None, "m").recipient();
    assert_eq!(
        (&*mistral.id, &*mistral.host, mistral.jurisdiction.as_ref().map(Jurisdiction::as_str)),
        ("mistral", "api.eu.mistral.ai", Some("eu"))
    );
}

/// The address and the jurisdiction of the only provider.
fn regional(table: &str, flags: &Flags) -> (String, String) {
    let provider = resolve(&[config(&format!("[[providers]]\n{table}"))], flags).unwrap().provider.unwrap();
    (provider.base_url.to_string(), provider.jurisdiction.map_or("none".into(), |name| name.to_string()))
}

#[test]
fn bedrocks_jurisdiction_follows_the_region_and_the_model() {
    for (region, model, expected) in [
        ("eu-central-1", "anthropic.m", "eu"),
        (" EU-West-1 ", "eu.anthropic.m", "eu"),
        ("eu-west-1", "openai.m-5.5", "eu"),
        ("eu-west-2", "anthropic.m", "uk"),
        ("eu-west-2", "eu.anthropic.m", "none"),
        ("eu-central-2", "anthropic.m", "ch"),
        ("eu-central-2", "eu.anthropic.m", "none"),
        ("eu-central-1", "global.anthropic.m", "none"),
        ("eu-central-1", "us.anthropic.m", "none"),
        ("eu-central-1", "arn:aws:bedrock:eu-central-1:123456789012:application-inference-profile/a.b", "none"),
        ("eu-west-9", "eu.anthropic.m", "none"),
        ("us-east-1", "us.anthropic.m", "us"),
        ("ca-central-1", "us.anthropic.m", "none"),
    ] {
        let host = format!("https://bedrock-runtime.{}.amazonaws.com", region.trim().to_lowercase());
        let table = format!("id = 'bedrock'\nregion = '{region}'\nmodel = '{model}'");
        assert_eq!(regional(&table, &Flags::default()), (format!("{host}/anthropic/v1"), expected.into()), "{table}");
        let table = format!("id = 'bedrock-openai'\nregion = '{region}'\nmodel = 'openai.other'");
        let flags = Flags { model: Some(model.into()), ..Flags::default() };
        assert_eq!(regional(&table, &flags), (format!("{host}/openai/v1"), expected.into()), "{region} {model}");
    }
}

#[test]
fn vertexs_host_and_jurisdiction_follow_the_region() {
    for (region, host, expected) in [
        ("europe-west1", "europe-west1-aiplatform", "eu"),
        ("europe-west2", "europe-west2-aiplatform", "uk"),
        ("europe-west6", "europe-west6-aiplatform", "ch"),
        ("europe-west99", "europe-west99-aiplatform", "none"),
        ("eu", "aiplatform.eu.rep", "eu"),
        ("us", "aiplatform.us.rep", "us"),
        ("global", "aiplatform", "none"),
    ] {
        let table = format!("id = 'vertex'\nregion = '{region}'\nproject = 'p'\nmodel = 'm'");
        let address = format!("https://{host}.googleapis.com/v1/projects/p/locations/{region}");
        assert_eq!(regional(&table, &Flags::default()), (address, expected.into()));
    }
}

#[test]
fn a_regions_jurisdiction_holds_only_at_its_own_address() {
    let bedrock = "id = 'bedrock'\nregion = 'eu-west-1'\nmodel = 'anthropic.m'";
    let vertex = "id = 'vertex'\nregion = 'eu'\nproject = 'p'\nmodel = 'm'";
    let named =
        |id: &str, url: &str| Flags { provider: Some(id.into()), base_url: Some(url.into()), ..Flags::default() };
    let elsewhere = "https://bedrock-runtime.us-east-1.amazonaws.com/anthropic/v1";
    let global = "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/global";
    assert_eq!(regional(bedrock, &named("bedrock", elsewhere)).1, "none");
    assert_eq!(regional(vertex, &named("vertex", global)).1, "none");
    assert_eq!(regional(vertex, &named("vertex", &global.replace("global", "eu/"))).1, "eu");
    let moved = format!("{bedrock}\nbase_url = '{elsewhere}'");
    assert_eq!(regional(&moved, &Flags::default()).1, "none");
    assert_eq!(regional(&format!("{bedrock}\njurisdiction = 'ie'"), &Flags::default()).1, "ie");
}

#[test]
fn a_region_or_project_that_makes_no_address_is_refused() {
    for (table, said) in [
        ("id = 'bedrock'", "give `region` in"),
        ("id = 'bedrock'\nregion = 'example.com/'", "`region` takes"),
        ("id = 'bedrock'\nregion = ''", "`region`"),
        ("id = 'bedrock'\nregion = 'eu-west-1'\nproject = 'p'", "`project` only"),
        ("id = 'vertex'\nregion = 'eu'", "give `region` and `project`"),
        ("id = 'vertex'\nregion = 'eu'\nproject = 'p/locations/global'", "`project` takes"),
        ("id = 'vertex'\nproject = 'p'\nbase_url = 'https://llm.example.com/v1'", "`project` only"),
        ("id = 'openai'\nregion = 'eu'", "`region` has no effect"),
    ] {
        let message = error(&format!("[[providers]]\nmodel = 'm'\n{table}"));
        assert!(message.contains(said), "{message}");
    }
}

#[test]
fn a_presets_jurisdiction_holds_only_where_it_is_true() {
    let at = |name, url, model| preset(name, Some(url), model).jurisdiction.map(|name| name.to_string());
    assert_eq!(at("ollama", "http://10.1.2.3:11434/v1", "m").as_deref(), Some("local"));
    assert_eq!(at("ollama", "https://llm.example.com/v1", "m"), None);
    assert_eq!(at("ollama", "http://127.0.0.1:11434/v1", "large:120b-cloud"), None);
    assert_eq!(at("mistral", "https://api.mistral.ai/v1", "m"), None);
    assert_eq!(at("scaleway", "https://api.scaleway.ai/project/v1", "m").as_deref(), Some("eu"));
    let proxied = config("[[providers]]\nid = \"llama.cpp\"\nproxy = \"proxy.example.com:3128\"");
    assert_eq!(settings(&[proxied]).provider.unwrap().jurisdiction, None);
}

#[test]
fn network_settings_are_checked_at_their_line() {
    let mut shown = String::new();
    for line in [
        "preset = \"mistrel\"",
        "ca_file = \"ca.pem\"",
        "proxy = \"socks5://u:made-up@proxy.example.com\"",
        "proxy = \"http://u:1/made-up@proxy.example.com\"",
        "auth_header = \"api-key: made-up\"",
        "headers = { Authorization = \"Bearer made-up\" }",
        "headers = { Host = \"made-up\" }",
        "headers = { x-team = \"made-up\\r\\nb: c\" }",
        "headers = \"made-up\"",
        "headers_env = { x-key = \"made-up\" }",
        "api_key_file = \"/k\"\napi_key_env = \"K\"",
    ] {
        let message = error(&format!("{PROVIDER}{line}"));
        assert!(message.starts_with("config.toml:5: "), "{message}");
        shown += &format!("{line:?}\n{message}\n\n");
        assert!(!message.contains("made-up"), "{message}");
    }
    assert!(error("[sandbox]\nenv = [\"OPENAI_API_KEY\"]").contains("holds a key"));
    assert!(error("[routing]\nfallback = [\"ollama\"]").contains("needs a model"));
    assert!(error("[[providers]]\nid = \"azure\"").contains("`base_url` such as https://RESOURCE"));
    insta::assert_snapshot!(shown);
}
