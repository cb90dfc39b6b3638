//! The file of trusted signers: a key speaks only for its repositories, and only in its term.

use counterfoil::evidence::signing::Signers;
use serde_json::{Value, json};

use crate::newer_release::{rewrite, unknown_type};
use crate::resume::done;
use crate::support::{Job, Model, Reply, Run};

const ALWAYS: &str = "since = 2020-01-01";

fn entry(job: &Job, folder: &str, repository: &str, term: &str) -> String {
    let key = job.read(&format!("../{folder}/counterfoil.pub"));
    let key = key.lines().last().unwrap();
    format!("[[signers]]\nname = '{folder}'\nkey = '{key}'\nrepositories = ['{repository}']\n{term}\n")
}

/// The keys in `../keys` may sign for `shop/*`, and those in `../other` for `bank/*`.
fn two_teams() -> Job {
    let job = Job::new();
    for folder in ["../keys", "../other"] {
        assert_eq!(job.cli(&["key", "generate", "--out", folder]).code, 0);
    }
    job.write("../signers.toml", entry(&job, "keys", "shop/*", ALWAYS) + &entry(&job, "other", "bank/*", ALWAYS));
    job
}

fn run_as(job: &Job, folder: &str, repository: &str, args: &[&str]) {
    job.sh("rm -rf out");
    let model = done();
    let mut agent = job.agent(&model, &[&["--export", "out"], args].concat());
    agent.env("COUNTERFOIL_SIGNING_KEY", format!("../{folder}/counterfoil.key")).env("GITHUB_REPOSITORY", repository);
    assert_eq!(Run::of(&mut agent).code, 0);
}

#[track_caller]
fn verifies(job: &Job, code: i32, words: &str) {
    let run = job.cli(&["verify", "out", "--signers", "../signers.toml", "--json"]);
    let result: Value = serde_json::from_str(&run.stdout).unwrap();
    assert!(run.code == code && run.stdout.contains(words), "{words}: {run:?}");
    assert_eq!(result["summary"]["signer_trusted"], code == 0);
}

#[test]
fn a_key_signs_only_for_its_own_repositories() {
    let job = two_teams();
    run_as(&job, "keys", "Shop/web", &[]);
    verifies(&job, 0, "the key of `keys` may sign for Shop/web");
    run_as(&job, "keys", "bank/core", &[]);
    verifies(&job, 6, "the key of `keys` may not sign for bank/core");
    run_as(&job, "keys", "", &[]);
    verifies(&job, 6, "a run that names no repository");
    verifies(job.write("../signers.toml", entry(&job, "keys", "*", ALWAYS)), 0, "may sign for any repository");
    verifies(job.write("../signers.toml", entry(&job, "other", "*", ALWAYS)), 6, "--signers does not list");
}

#[test]
fn a_journal_cannot_borrow_the_key_of_another_team() {
    let job = two_teams();
    // The session's first run is genuine, and the last key still may not vouch for it.
    run_as(&job, "other", "bank/core", &[]);
    run_as(&job, "keys", "shop/web", &["--resume", "last"]);
    verifies(&job, 6, "the key of `keys` may not sign for bank/core");

    run_as(&job, "other", "bank/core", &[]);
    verifies(&job, 0, "bank/core");
    rewrite(&job, |_| {});
    assert_eq!(job.cli(&["verify", "out", "--key", "../keys/counterfoil.pub"]).code, 0);
    verifies(&job, 6, "the journal names the key");
}

#[test]
fn a_key_signs_only_in_its_term() {
    let job = two_teams();
    run_as(&job, "keys", "shop/web", &[]);
    for term in ["since = 9000-01-01", "since = 2020-01-01\nuntil = 2020-12-31"] {
        verifies(job.write("../signers.toml", entry(&job, "keys", "shop/*", term)), 6, "and not at");
    }
    job.write("../signers.toml", entry(&job, "keys", "shop/*", ALWAYS));
    rewrite(&job, |events| events[1]["ts"] = json!("2019-12-31T23:59:59Z"));
    verifies(&job, 6, "not at 2019-12-31 23:59:59");
}

#[test]
fn a_term_covers_whole_days_and_a_repository_can_change_teams() {
    let job = two_teams();
    let text = entry(&job, "keys", "shop/*", "team = 'old'\nsince = 2026-01-01\nuntil = '2026-03-31'")
        + &entry(&job, "keys", "shop/*", "team = 'new'\nsince = 2026-04-01T12:00:00+02:00");
    let signers = Signers::parse(&format!("\u{feff}{}", text.replace('\n', " \r\n"))).unwrap();
    let key = signers.keys().remove(0);
    for (at, team) in [
        ("2025-12-31T23:59:59.9Z", None),
        ("2026-01-01T00:00:00Z", Some("old")),
        ("2026-03-31T23:59:59.9Z", Some("old")),
        ("2026-04-01T09:59:59Z", None),
        ("2026-04-01T10:00:00Z", Some("new")),
    ] {
        let found = signers.admits(key.line(), Some("shop/web"), at.parse().unwrap());
        assert_eq!(found.ok().and_then(|signer| signer.team.as_deref()), team, "{at}");
    }
}

#[test]
fn neither_a_fleet_report_nor_an_unreadable_journal_passes_unchecked() {
    let job = two_teams();
    let mut export = job.command(&["export", "--from", "out", "--out", "../fleet"]);
    run_as(&job, "keys", "shop/web", &[]);
    assert_eq!(Run::of(export.env("COUNTERFOIL_SIGNING_KEY", "../keys/counterfoil.key")).code, 0);
    assert_eq!(job.cli(&["verify", "../fleet", "--signers", "../signers.toml"]).code, 6);

    job.sh("rm -r out");
    let model = Model::script([Reply::call("glob", json!({"pattern": "*"})), Reply::done()]);
    Run::of(job.agent(&model, &["--export", "out"]).env("COUNTERFOIL_SIGNING_KEY", "../keys/counterfoil.key"));
    rewrite(&job, unknown_type);
    verifies(&job, 1, "only a newer counterfoil");
}

#[test]
fn a_faulty_file_is_refused_at_its_line_and_no_key_is_quoted() {
    let job = two_teams();
    let (good, private) = (entry(&job, "keys", "shop/*", ALWAYS), job.read("../keys/counterfoil.key"));
    let (secret, key_line) = (private.lines().nth(1).unwrap(), good.lines().nth(2).unwrap());
    for (text, message) in [
        (String::new(), "it lists nobody"),
        (good.replace(key_line, &format!("key = '''{private}'''")), "line 3: `key` must be a public key"),
        (good.replace("['shop/*']", &format!("'{secret}'")), "line 4: this must be a list"),
        (good.replace("'shop/*'", ""), "line 4: `repositories` is empty"),
        (good.replace("shop/*", "https://example.com/shop/web"), "line 4: write one repository"),
        (good.replace(ALWAYS, ""), "line 1: missing field `since`"),
        (good.replace("2020-01-01", "'1/2/2020'"), "line 5: `since` must be a date"),
        (format!("{good}until = 2019-01-01"), "line 6: `until` is before `since`"),
        (format!("{good}untill = 2021-01-01"), "line 6: unknown key"),
    ] {
        let run = job.write("../signers.toml", text).cli(&["verify", "out", "--signers", "../signers.toml"]);
        assert!(run.says(message).code == 1 && !run.stderr.contains(secret), "{run:?}");
    }
}
