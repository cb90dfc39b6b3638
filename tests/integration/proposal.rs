//! A proposal's commit, pushed to a bare repository.

use counterfoil::evidence::{self, signing::SigningKey};
use counterfoil::host::Host;
use counterfoil::publish::proposal::{Proposal, ProposalError, Remote};
use serde_json::json;

use crate::applied::{COMMIT, EDIT, FILES, WORK, applied, work_in};
use crate::resume::resume;
use crate::support::{CONFIG, DATA, Job, Model, Proxy, Reply, Response, TlsFront, rule};

/// The login `bot:made-up-token`.
const LOGIN: &str = "Ym90Om1hZGUtdXAtdG9rZW4=";
const UNCONFINED: &str = "[sandbox]\nenabled = false";
const SHARE: &str = "git clone -q --bare . ../remote.git";

fn started(start: &str) -> Job {
    let job = Job::new();
    job.sh(&format!("git init -qb main; echo a > a; {start}; {COMMIT}; {SHARE}"));
    job
}

fn after(start: &str, work: &str) -> Job {
    let job = started(start);
    work_in(&job, work);
    job
}

fn prepare_at(job: &Job, url: &str, variables: &[(&str, &str)]) -> Result<Proposal, ProposalError> {
    let key = SigningKey::existing(None, &job.path(DATA)).unwrap().unwrap().public().unwrap();
    let (report, _) = evidence::checked(&job.path("../out"), &[key]).unwrap();
    let path = std::env::var("PATH").unwrap();
    let host = Host {
        current_dir: job.root.clone(),
        data_dir: job.path(DATA),
        config_dir: None,
        temp_dir: job.root.join("tmp"),
        environment: variables.iter().copied().chain([("PATH", path.as_str())]).collect(),
    };
    let remote = Remote { url: url.to_owned(), authorization: format!("Basic {LOGIN}").into() };
    let patch = evidence::read_patch(&job.path("../out")).unwrap();
    Proposal::prepare(&remote, "main", &report, &patch, "Fix the\nbuild", &host)
}

fn prepare(job: &Job) -> Result<Proposal, ProposalError> {
    prepare_at(job, &format!("file://{}/remote.git", job.root.display()), &[])
}

#[track_caller]
fn refused<T>(result: Result<T, ProposalError>, words: &str) {
    let error = result.err();
    assert!(matches!(&error, Some(ProposalError::Refused(said)) if said.contains(words)), "{error:?}");
}

#[track_caller]
fn failure<T>(result: Result<T, ProposalError>) -> String {
    match result.err() {
        Some(ProposalError::Failed(said)) => said,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_pushed_commit_is_what_git_would_commit_and_a_retry_makes_the_same() {
    for format in ["sha1", "sha256"] {
        let job = Job::new();
        job.sh(&format!("git init -qb main --object-format={format}; {FILES}; {SHARE}"));
        work_in(&job, WORK);
        let [first, second] = [(); 2].map(|()| prepare(&job).unwrap());
        assert_eq!(first.commit, second.commit);
        first.push("counterfoil/fix").unwrap();
        second.push("counterfoil/fix").unwrap();
        job.sh(&format!(
            "git -C ../remote.git fsck --strict; git fetch -q ../remote.git counterfoil/fix:fix; {COMMIT}"
        ));
        job.sh("test $(git rev-parse fix^{tree}) = $(git rev-parse @^{tree}); test $(git rev-parse fix~) = $(git rev-parse @~)");
        assert!(applied(&job, &first.commit).stdout.contains("its trailers name this run"));
        let report = job.report("../out");
        let [run, head] = ["session", "head"].map(|key| report[key].as_str().unwrap());
        assert_eq!(
            job.sh("git log -1 --format='%s%n%(trailers)' fix"),
            format!("Fix the build\nCounterfoil-Run: {run}\nCounterfoil-Journal-Head: {head}\n\n")
        );
    }
}

#[test]
fn no_branch_is_moved_and_a_moved_target_is_refused() {
    let job = after("true", "echo b >> a");
    let (proposal, branches) = (prepare(&job).unwrap(), job.sh("git ls-remote ../remote.git"));
    refused(proposal.push("main"), "delete it to propose");
    assert!(failure(proposal.push("a:b")).contains("allows no branch named"));
    assert_eq!(job.sh("git ls-remote ../remote.git"), branches);
    job.sh("git commit -q --allow-empty -m moved; git push -q ../remote.git main");
    refused(prepare(&job), "run the agent again");
    job.sh("git -C ../remote.git branch -m main other");
    refused(prepare(&job), "has no branch main");
}

#[test]
fn protected_files_are_refused_under_any_name() {
    let start = "mkdir -p .github/workflows tools; echo x | tee .github/workflows/ci.yml tools/owners > .gitlab-ci.yml
        ln -s ../tools/owners .github/CODEOWNERS";
    let work =
        "mv .gitlab-ci.yml b; echo x >> tools/owners; mkdir -p sub/.Claude .GITEA/Workflows; ln -s tools .forgejo
        echo x | tee sub/.Claude/settings.json sub/.gitmodules .GITEA/Workflows/a.yml > .github/notes.md";
    let paths =
        ".GITEA/Workflows/a.yml, .forgejo, .gitlab-ci.yml, sub/.Claude/settings.json, sub/.gitmodules, tools/owners;";
    refused(prepare(&after(start, work)), &format!("protected files: {paths}"));
}

#[test]
fn a_policy_is_protected_by_its_relative_or_absolute_name_but_no_namesake_is() {
    for (name, is_protected) in [("rules.toml", true), ("/workspace/rules.toml", true), ("/rules.toml", false)] {
        let job = started("echo '[sandbox]' > rules.toml; printf '[sandbox]\n\n' > ../rules.toml");
        let name = if name.starts_with('/') { format!("{}{name}", job.root.display()) } else { name.to_owned() };
        let args = [&EDIT[..], &["--policy", &name]].concat();
        job.write(CONFIG, UNCONFINED);
        job.play([Reply::bash("echo >> rules.toml")], &args).ended("completed", 0);
        if is_protected {
            refused(prepare(&job), "protected files: rules.toml;");
        } else {
            prepare(&job).unwrap();
        }
    }
}

#[test]
fn a_memory_entry_passes_only_with_an_approval() {
    let remember =
        || Reply::call("memory_write", json!({"scope": "project", "id": "tests", "title": "T", "content": "C"}));
    let approved_then = |config: &str, command: &str| {
        let job = started("true");
        job.write(CONFIG, config);
        job.play([remember()], &["--policy", "edit"]).ended("approval_required", 3);
        assert_eq!(job.cli(&["approve", "last", "--by", "reviewer", "--yes"]).code, 0);
        let model = Model::script([Reply::bash(command), Reply::done()]);
        assert_eq!(resume(&job, &model, "last", &EDIT).code, 0);
        prepare(&job)
    };
    approved_then("", "echo b >> a").unwrap();
    refused(approved_then(UNCONFINED, "echo more >> .counterfoil/memory/tests.md"), "memory/tests.md");
    let namesake = "mkdir -p sub/.counterfoil/memory; echo x > sub/.counterfoil/memory/tests.md";
    refused(approved_then("", namesake), "sub/.counterfoil/memory/tests.md");

    let job = started("true");
    job.write("../allow.toml", rule("allow", "memory_write"));
    job.play([remember()], &["--policy", "../allow.toml", "--export", "../out"]).ended("completed", 0);
    refused(prepare(&job), "protected files: .counterfoil/memory/tests.md;");
}

#[test]
fn what_cannot_be_committed_rightly_is_refused() {
    refused(prepare(&after("echo '*.big filter=lfs' > .gitattributes", "echo x > a.big")), "LFS, which stores a.big");
    refused(
        prepare(&after("echo 'a text' > .gitattributes", r"printf 'a\r\n' > a")),
        "changes nothing that git stores",
    );
    refused(prepare(&after("true", "seq 1001 | xargs touch")), "1001 files, and the limit is 1000");
    let job = started("true");
    job.write("a", "the job's\n");
    work_in(&job, "echo b >> a");
    refused(prepare(&job), "does not apply to the run's commit");
    job.sh("echo >> a; rm -r ../out");
    work_in(&job, "yes 'a line of some length, again and again' | head -c 17000000 > big");
    refused(prepare(&job), "over the limit of 16 MiB");
}

#[test]
fn the_token_goes_through_the_job_s_proxy_but_follows_no_redirect_and_is_in_no_error() {
    let job = after("true", "echo b >> a");
    let elsewhere = Model::script([Response::status(404, &[], "")]);
    let forge = Model::script([
        Response::status(302, &[("location", &format!("{}/info/refs?service=git-upload-pack", elsewhere.url()))], ""),
        Response::status(403, &[("content-type", "text/plain")], &format!("not {LOGIN}, nor made-up-token")),
    ]);
    assert!(failure(prepare_at(&job, &forge.url(), &[])).contains("302"));
    assert!(elsewhere.requests().is_empty());

    let front = TlsFront::new("forge.example", forge.port);
    let proxy = Proxy::to(front.port);
    job.write("../ca.pem", &front.ca_pem);
    let through = |more: &[(&str, &str)]| {
        let url = proxy.url();
        failure(prepare_at(&job, "https://forge.example/a.git", &[&[("HTTPS_PROXY", url.as_str())], more].concat()))
    };
    assert!(through(&[]).contains("certificate"));
    let said = through(&[("SSL_CERT_FILE", "ca.pem")]);
    assert!(said.contains("not [token], nor [token]"), "{said}");
    assert_eq!(forge.requests()[1].headers["authorization"], format!("Basic {LOGIN}"));
    assert!(!proxy.heads().concat().contains(LOGIN) && job.files_holding(LOGIN).is_empty());
    let with_login = forge.url().replace("://", "://bot:made-up-token@");
    assert!(!failure(prepare_at(&job, &with_login, &[])).contains("made-up"));
}
