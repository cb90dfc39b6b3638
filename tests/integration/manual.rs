//! The manual's samples, commands and links, against the real binary.

use std::path::Path;

use counterfoil::evidence::signing::Signers;
use regex::Regex;
use serde_json::{Value, json};

use crate::support::{CONFIG, Job, Model, Page, Reply, Run};

/// All that differs between a command on the page and the one that runs: a pattern, and what replaces it.
const STAND_INS: [(&str, &str); 4] = [
    (r"(--base-url|--timestamp-url) \S+", "$1 $$MODEL_URL"),
    (r#"--check "[^"]*""#, "--check true"),
    (r"\| (jq|man) .*", "| grep . >/dev/null"),
    // These ask at a terminal.
    (r"(?m)(approve last|memory (trust|forget) \w+)", "$1 --yes"),
];
/// Pages whose commands continue their sample of an organisation's policy, as this file.
const SAMPLE_FILES: [(&str, &str); 1] = [("docs/policy.md", "policy.toml")];
/// The `rollout` test runs every block of this page, against a bucket.
const ROLLOUT: &str = "docs/rollout.md";
/// The `keyless` tests run the commands of this page, and that of its workflow, against a Sigstore instance.
const KEYLESS: &str = "docs/keyless.md";

fn samples(language: &str) -> Vec<(String, String)> {
    let of_page = |page: Page| page.samples(language).into_iter().map(move |text| (page.name.clone(), text));
    let found: Vec<_> = Page::all().into_iter().flat_map(of_page).collect();
    assert!(!found.is_empty(), "no {language} sample was found");
    found
}

#[track_caller]
fn passed(run: Run, page: &str, text: &str) -> Run {
    assert_eq!(run.code, 0, "{page}:\n{text}\n{}{}", run.stdout, run.stderr);
    run
}

#[test]
fn every_toml_sample_is_a_working_configuration() {
    for (page, text) in samples("toml") {
        if text.contains("[[signers]]") {
            Signers::parse(&text).unwrap_or_else(|error| panic!("{page}: {error}"));
            continue;
        }
        let job = Job::new();
        // The job has the files that the samples name.
        let authority = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/v1/tsa-root.pem");
        job.write("sample.toml", text.replace("/etc/company/ca.pem", authority)).write("hr/pay", "").write(".env", "");
        // The commands' test signs and applies the organisation's.
        let check: &[&str] = match text.contains("[organisation]") {
            true => &["policy", "check", "sample.toml"],
            false => &["config", "check", "--config", "sample.toml"],
        };
        assert_eq!(passed(job.cli(check), &page, &text).stderr, "", "{page}:\n{text}");
    }
}

#[test]
fn every_json_sample_is_a_working_hooks_file_or_recording() {
    for (page, text) in samples("json").into_iter().filter(|(page, _)| page != ROLLOUT) {
        let job = Job::new();
        if text.contains("\"hooks\"") {
            let run = passed(
                job.write("../home/.config/counterfoil/hooks.json", &text).cli(&["hooks", "--json"]),
                &page,
                &text,
            );
            assert_eq!(serde_json::from_str::<Value>(&run.stdout).unwrap()[0]["runs"], true, "{page}");
        } else {
            let run = passed(job.write("sample", &text).cli(&["-p", "Test.", "--replay", "sample"]), &page, &text);
            assert!(!run.stdout.trim().is_empty() && text.contains(run.stdout.trim()), "{page}: {run:?}");
        }
    }
}

#[test]
fn every_markdown_sample_is_a_working_agent_or_memory_entry() {
    for (page, text) in samples("markdown") {
        let (key, value) = text.lines().nth(1).unwrap().split_once(": ").unwrap();
        let (file, list): (_, &[&str]) = match key {
            "title" => (".counterfoil/memory/sample.md", &["memory", "list", "--json"]),
            _ => (".claude/agents/sample.md", &["agents", "--json"]),
        };
        let run = passed(Job::new().write(file, &text).cli(list), &page, &text);
        let listed: Vec<Value> = serde_json::from_str(&run.stdout).unwrap();
        assert!(listed.iter().any(|item| item[key] == value) && run.stderr.is_empty(), "{page}: {run:?}");
    }
}

#[test]
fn no_sample_escapes_these_tests() {
    let like_a_file = Regex::new(r#"\A(\[+[a-z.]+\]+\s|\{\s*"|---\n)"#).unwrap();
    for page in Page::all() {
        for (language, text) in &page.blocks {
            let is_tested = match language.as_str() {
                "toml" | "json" | "markdown" | "sh" => true,
                // By the `pipelines` tests.
                "yaml" => ["docs/ci.md", ROLLOUT, KEYLESS].contains(&page.name.as_str()),
                "" | "text" => !like_a_file.is_match(text),
                _ => false,
            };
            assert!(is_tested, "{}: fence this block with a language that is tested:\n{text}", page.name);
        }
    }
}

/// The lines of a block that run counterfoil or prepare for it. None if no line runs it.
fn script(block: &str) -> Option<String> {
    let (runs, prepares) = (Regex::new(r"^(\w+=\S+ |.*[|&] )*counterfoil ").unwrap(), ["export ", "git ", "mkdir "]);
    let joined = block.replace("\\\n", " ");
    let kept =
        joined.lines().filter(|line| runs.is_match(line) || prepares.iter().any(|start| line.starts_with(start)));
    let mut script = kept.collect::<Vec<_>>().join("\n");
    for (pattern, stand_in) in STAND_INS {
        script = Regex::new(pattern).unwrap().replace_all(&script, stand_in).into_owned();
    }
    // `set -e` overlooks a failure before `&&`.
    script.lines().any(|line| runs.is_match(line)).then(|| script.replace(" && ", "; "))
}

/// Writes a file or proposes a note where the prompt says so, and otherwise answers at once.
fn model() -> Model {
    Model::with(|_, request| match request.prompt() {
        "Write." => Reply::call("write", json!({"path": "new.txt", "content": "new\n"})),
        "Note." => Reply::call("memory_write", json!({"scope": "user", "title": "Note", "content": "A note."})),
        _ => Reply::text("{}"),
    })
}

/// What the pages take for granted: a repository, keys, bundles, and a last session of two prompts with a waiting call.
const SETTING: &str = r#"
    counterfoil key generate --out keys; cp keys/counterfoil.pub .; cp counterfoil.pub exporter.pub
    cp keys/counterfoil.key ..; export COUNTERFOIL_SIGNING_KEY=$PWD/../counterfoil.key
    printf '[[signers]]\nname = "ci"\nkey = "%s"\nrepositories = ["*"]\nsince = 2020-01-01' "$(tail -1 counterfoil.pub)" >signers.toml
    mkdir ci bundles; echo 'budget.warn_at = 0.5' >ci/policy.toml; echo '{}' >answer.schema.json; echo Explain. >task.md
    mkdir -p .claude/commands; echo 'Review $1.' >.claude/commands/review.md
    git init -qb main; git add ci; git commit -qm base; git clone -q --bare . ../origin; git remote add origin ../origin
    COMMIT=$(git rev-parse HEAD); SHA256=$(sha256 ci/policy.toml)
    counterfoil -p Write. --policy edit --policy ci/policy.toml --export out
    git add new.txt; git commit -qm fix; git branch fix; git reset -q HEAD~
    rm new.txt; cp out/changes.patch proposed.patch; cp -R out bundles; counterfoil export --from bundles --out q1
    ID=$(counterfoil -p Explain. --output json | sed -n '1s/.*"session":"\([^"]*\)".*/\1/p')
    counterfoil --resume last -p Note. --details --export bundle --no-strict
"#;

fn run_block(page: &Page, script: &str) {
    let (job, model) = (Job::new(), model());
    // Every preset leads to the scripted server, and so does any other address, by way of the proxy.
    let table = |id| {
        format!(
            "[[providers]]\nid = '{id}'\nbase_url = '{}'\nmodel = 'scripted'\ncontext_window = 128000\n",
            model.url()
        )
    };
    let tables: String = counterfoil::config::preset_names().into_iter().map(table).collect();
    job.write(CONFIG, format!("default_provider = 'llama.cpp'\n{tables}"));
    let mut prepare = String::new();
    if let Some((_, file)) = SAMPLE_FILES.iter().find(|(name, _)| *name == page.name) {
        let sample = page.samples("toml").into_iter().find(|text| text.contains("[organisation]")).unwrap();
        // The sample must not expire with the calendar.
        job.write(file, Regex::new(r"expires = \d+").unwrap().replace(&sample, "expires = 9999").as_bytes());
        prepare += &format!("counterfoil policy sign {file}\n");
    }
    if script.contains("counterfoil archive erase") {
        prepare += &format!("mkdir ../archive; echo \"[archive]\nurl = 'file://$PWD/../archive'\" >>{CONFIG}\n");
    }
    for made in Regex::new(r"--(?:out|export) (\w+)\s").unwrap().captures_iter(&format!("{script}\n")) {
        prepare += &format!("rm -rf {}\n", &made[1]);
    }
    let binary = Path::new(env!("CARGO_BIN_EXE_counterfoil")).parent().unwrap().display();
    let tools = format!(
        "set -o pipefail; export PATH='{binary}':$PATH USER=test MODEL_URL={} ALL_PROXY=http://127.0.0.1:{}
         sha256() {{ {{ sha256sum $1 || shasum -a 256 $1; }} | cut -c1-64; }}",
        model.url(),
        model.port
    );
    job.sh(&format!("# {}\n{tools}\n{{ {SETTING}\n{prepare} }} >/dev/null\n{script}", page.name));
}

#[test]
fn every_command_runs() {
    let mut commands = 0;
    for page in Page::all().into_iter().filter(|page| page.name != ROLLOUT && page.name != KEYLESS) {
        for script in page.samples("").iter().chain(&page.samples("sh")).filter_map(|block| script(block)) {
            run_block(&page, &script);
            commands += script.matches("counterfoil ").count();
        }
    }
    assert!(commands >= 40, "only {commands} commands were found");
}

#[test]
fn every_command_in_the_prose_exists_with_its_flags() {
    let job = Job::new();
    for page in Page::all() {
        for span in page.spans.iter().filter_map(|span| span.strip_prefix("counterfoil ")) {
            let is_name = |word: &&str| word.chars().all(|c| c.is_ascii_lowercase());
            let names: Vec<_> = span.split(' ').take_while(is_name).chain(["--help"]).collect();
            let help = passed(job.cli(&names), &page.name, span).stdout;
            for flag in span.split([' ', '[', ']']).filter(|word| word.starts_with("--")) {
                assert!(help.split_whitespace().any(|word| word == flag), "{}: {span}", page.name);
            }
        }
    }
}

#[test]
fn every_link_and_anchor_resolves() {
    for page in Page::all() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", page.name);
            assert!(anchor.is_empty() || Page::read(target).anchors.contains(&anchor.into()), "{}: {link}", page.name);
        }
    }
}

#[test]
fn every_page_is_in_the_readmes_table() {
    let readme = include_str!("../../README.md");
    for page in Page::all().iter().filter(|page| page.name.starts_with("docs/")) {
        let link = format!("]({})", page.name);
        assert!(readme.lines().any(|line| line.starts_with('|') && line.contains(&link)), "{}", page.name);
    }
}
