//! What an organisation requires, the figures that it supplies, and whom it lets approve.

use counterfoil::config::{Document, Flags, Role, resolve};
use serde_json::{Value, json};

use crate::layers::{SIGNED, organisation};
use crate::resume::done;
use crate::support::{Job, Model, PROJECT, Reply, Run, write};

const KEY: &str = "COUNTERFOIL_SIGNING_KEY";
const FREE: &str = "prices = { currency = 'XTS', input = 0, output = 0 }\n\
                    usage = { wh_per_mtoken = 0, wh_per_mtoken_output = 0, gco2_per_kwh = 0 }";
const FACTORS: &str = "usage = { wh_per_mtoken = 1000, gco2_per_kwh = 500 }";

fn priced(pattern: &str, price: u32) -> String {
    let prices = format!("currency = 'eur', input = {price}, cache_write = {price}, output = {price}");
    format!("[[models]]\nmatch = '{pattern}'\nprices = {{ {prices} }}\n")
}

fn run(job: &Job, args: &[&str]) -> Run {
    Run::of(job.configured(args).envs(SIGNED))
}

fn check(job: &Job, args: &[&str]) -> Run {
    Run::of(job.command(&[&["config", "check"], args].concat()).envs(SIGNED))
}

fn public_key(job: &Job, folder: &str) -> String {
    job.read(&format!("{folder}/counterfoil.pub")).lines().last().unwrap().to_owned()
}

/// Each way to put the provider `other`, with the model `rogue`, to use.
fn routes_to_rogue(model: &Model) -> [String; 4] {
    let url = model.url();
    let other = format!("[[providers]]\nid = 'other'\nbase_url = '{url}'\nmodel = 'rogue'\njurisdiction = 'local'");
    ["fallback = ['other']", "local = 'other'", "compaction = 'other'", "subagents = 'other'"]
        .map(|route| format!("{FREE}\n{other}\n{FREE}\n[routing]\n{route}"))
}

#[test]
fn a_required_key_and_transcript_are_checked_before_any_request_and_no_file_lifts_them() {
    let (job, model) = (organisation("[require]\nlasting_key = true\ndetails = true"), done());
    job.configure(&model, "").write(PROJECT, "[require]\nlasting_key = false\ndetails = false");
    let with_key = |args| Run::of(job.configured(args).envs(SIGNED).env(KEY, "../keys/counterfoil.key"));
    run(&job, &["--details", "--no-strict"]).says("org.toml:5 requires a lasting signing key").ended("error", 1);
    assert_eq!(check(&job, &[]).says("requires a lasting signing key").code, 1);
    with_key(&[]).says("cannot lift").says("org.toml:6 requires the transcript").ended("error", 1);
    assert!(model.requests().is_empty());
    with_key(&["--details", "--export", "../out"]).ended("completed", 0);
    assert!(job.path("../out/transcript.jsonl").exists());
}

#[test]
fn only_the_required_models_are_used_on_any_route() {
    let (job, model) = (organisation("[require]\nmodels = ['SCRIPT*']"), done());
    job.write("../wider.toml", "[require]\nmodels = ['*']");
    for route in routes_to_rogue(&model) {
        job.configure(&model, &route);
        run(&job, &["--policy", "../wider.toml"]).says("the model `rogue`").ended("blocked", 3);
        assert_eq!(check(&job, &[]).says("allows only script*").code, 1);
    }
    run(job.configure(&model, ""), &["--model", "not-scripted"]).ended("blocked", 3);
    assert!(model.requests().is_empty());
    run(&job, &[]).ended("completed", 0);
}

#[test]
fn the_organisations_figures_replace_a_teams_zeros() {
    let (job, model) = (organisation(&format!("{}{FACTORS}", priced("script*", 100))), done());
    run(job.configure(&model, FREE), &["--export", "../out"]).says("takes its `prices` from").ended("completed", 0);
    let report = job.report("../out");
    let is = |value: &Value, expected: f64| (value.as_f64().unwrap() - expected).abs() < 1e-9;
    assert!(is(&report["tokens"]["cost"], 0.011) && is(&report["co2e"]["gco2e"], 0.055), "{report}");
    assert_eq!(report["tokens"]["currency"], "EUR");

    let listed: Vec<Value> = serde_json::from_str(&check(&job, &["--json"]).stdout).unwrap();
    let prices: Vec<_> = listed.iter().filter(|entry| entry["key"] == "providers.main.prices").collect();
    let shown = json!([prices.len(), prices[0]["value"]["input"], prices[0]["source"]]);
    assert_eq!(shown, json!([1, 100.0, "../org.toml:5"]));

    let key = public_key(&job, "../keys");
    assert_eq!(report["run"]["sources"][1]["key"], key);
    assert!(job.read("../out/evidence/report.html").contains(&key));
}

#[test]
fn a_price_of_zero_or_none_does_not_pass_the_organisations_ceilings() {
    for ceiling in ["max_cost = 0.001", "max_gco2e = 0.001"] {
        let (job, model) = (organisation(&format!("{}{FACTORS}\n[budget]\n{ceiling}", priced("*", 100))), done());
        for declared in [FREE, ""] {
            run(job.configure(&model, declared), &[]).ended("budget_exceeded", 4);
        }
        assert!(model.requests().is_empty());
    }
}

#[test]
fn a_model_or_host_without_the_organisations_figures_cannot_run_on_the_teams() {
    let model = done();
    for figures in [priced("scripted", 1), format!("[[models]]\nmatch = 'scripted'\n{FACTORS}")] {
        let job = organisation(&figures);
        for route in routes_to_rogue(&model) {
            run(job.configure(&model, &route), &[]).says("has none for the model `rogue`").ended("error", 1);
        }
        assert_eq!(check(job.configure(&model, FREE), &["--model", "rogue"]).says("has none for").code, 1);
    }
    let free_elsewhere = format!("{}hosts = ['llm.example.com']\n", priced("scripted", 0));
    run(organisation(&free_elsewhere).configure(&model, FREE), &[]).says("at 127.0.0.1:").ended("error", 1);
    assert!(model.requests().is_empty());

    let job = organisation(&format!("{free_elsewhere}{}hosts = ['127.0.0.1']\n{}", priced("s*", 7), priced("*", 9)));
    let started = run(job.configure(&model, ""), &[]).payloads("SessionStarted").remove(0);
    assert_eq!(started["provider"]["prices"]["input"], 7.0);
}

#[test]
fn slips_in_the_organisations_tables_are_refused_at_their_line() {
    let job = organisation("");
    let (header, key) = (job.read("../org.toml"), public_key(&job, "../keys"));
    let approver = |key: &str| format!("[[approvers]]\nname = 'A'\nkey = '''{key}'''\n");
    let private = job.read("../keys/counterfoil.key");
    for (text, message) in [
        (priced("m*", 1) + &priced("m-large", 9), ":8: this table's `prices` would never count"),
        (priced("a", 1) + &priced("b", 1).replace("eur", "usd"), ":8: a ceiling cannot add USD to EUR"),
        (priced("a", 1).replace("cache_write", "cached"), ":6: add `cache_write`"),
        (priced("a, b", 1), ":5: a model's pattern is one name"),
        ("[[models]]\nmatch = 'a'".into(), ":5: this table has neither"),
        ("[[models]]\nmatch = 'a'\nusage.gco2_per_kwh = 1".into(), ":5: this table's `usage` needs both"),
        (approver(&key).repeat(2), ":9: an earlier approver has this key"),
        (approver(&private), ":6: `key` must be a public key"),
    ] {
        let checked = job.write("p.toml", format!("{header}{text}")).cli(&["policy", "check", "p.toml"]);
        let said = format!("{}{}", checked.stdout, checked.stderr);
        assert!(checked.code == 1 && said.contains(message), "{message}: {said}");
        assert!(!said.contains(private.lines().nth(1).unwrap()));
    }
    for text in [priced("*", 0), approver(&key)] {
        let checked = job.write("p.toml", &text).cli(&["config", "check", "--policy", "p.toml"]);
        assert_eq!(checked.says("belongs in an organisation's signed policy").code, 1);
    }
}

/// The machine's policy lies in /etc, so this one goes through the library.
#[test]
fn a_jobs_own_signed_policy_adds_no_price_and_no_approver_to_the_machines() {
    let job = organisation("");
    job.cli(&["key", "generate", "--out", "../team"]);
    let [ours, theirs] = ["../keys", "../team"].map(|folder| public_key(&job, folder));
    let policy = |name: &str, prices: String, key: &str| Document {
        name: name.into(),
        role: Role::Organisation,
        text: format!("{}{prices}[[approvers]]\nname = 'CISO'\nkey = '{key}'", job.read("../org.toml")),
    };
    let both = [policy("machine", priced("known", 5), &ours), policy("job", priced("*", 0), &theirs)];
    let with = |model: &str| {
        let (base_url, model) = (Some("https://llm.example.com/v1".into()), Some(model.into()));
        resolve(&both, &Flags { base_url, model, ..Flags::default() })
    };
    let settings = with("known").unwrap();
    assert!(settings.approvers.name_of(&theirs).is_err());
    assert_eq!(settings.provider.unwrap().prices.unwrap().rates.input, 5.0);
    assert!(with("other").unwrap_err().to_string().contains("has none for the model `other`"));
}

#[test]
fn only_a_key_that_the_organisation_names_unlocks_a_call() {
    let holders = Job::new();
    let [officer, stranger] = ["officer", "stranger"].map(|name| {
        holders.cli(&["key", "generate", "--out", name]);
        holders.path(name).join("counterfoil.key")
    });
    let job =
        organisation(&format!("[[approvers]]\nname = 'Release desk'\nkey = '{}'", public_key(&holders, "officer")));
    let model = Model::script([write("a", "x"), Reply::done(), Reply::done()]);
    run(job.configure(&model, ""), &[]).ended("approval_required", 3);
    let approve = || job.command(&["approve", "last", "--by", "CISO", "--yes"]);
    let resume =
        |args: &[&str]| Run::of(job.command(&["--resume", "last", "--output", "json"]).args(args).envs(SIGNED));
    assert_eq!(Run::of(approve().envs(SIGNED)).says("lets only Release desk approve").code, 1);

    // Whoever approves can leave the policy out, so it is the resumed run that decides.
    assert_eq!(Run::of(&mut approve()).code, 0);
    assert_eq!(resume(&[]).says("lets only Release desk approve").code, 1);
    assert_eq!(Run::of(approve().env(KEY, &stranger)).code, 0);
    assert_eq!(resume(&[]).says("not among the organisation's approvers").code, 1);
    let given = holders.path("stranger/counterfoil.pub");
    assert_eq!(resume(&["--key", given.to_str().unwrap()]).says("lets only Release desk approve").code, 1);
    assert!(!job.path("a").exists() && model.requests().len() == 2);

    assert_eq!(Run::of(approve().envs(SIGNED).env(KEY, &officer)).code, 0);
    assert_eq!((resume(&["--export", "../out"]).code, job.read("a").as_str()), (0, "x"));
    let approval = job.report("../out")["approvals"][0].take();
    assert_eq!(json!([approval["approver"], approval["by"]]), json!(["Release desk", "CISO"]));
    assert!(job.read("../out/evidence/report.html").contains("approved by <b>Release desk</b>"));
}
