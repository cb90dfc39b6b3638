//! What an auditor reads.

use serde_json::{Value, json};

use crate::support::{Job, Model, Reply, Run};

#[test]
fn the_report_names_the_job_as_text_and_charts_the_spend() {
    let job = Job::new();
    let model =
        Model::script([Reply::bash("printf %s@firm.internal ada").usage(900, 100, 0), Reply::done().usage(990, 10, 0)]);
    let variables = [
        ("CI_PROJECT_PATH", "<script>shop"),
        ("GITLAB_USER_ID", "7"),
        ("CI_REPOSITORY_URL", "https://t0ken@example.com"),
    ];
    let args = ["--budget", "20000", "--check", "true", "--export", "../out"];
    Run::of(job.agent(&model, &args).envs(variables)).ended("completed", 0);
    let report: Value = job.report("../out");
    assert_eq!(report["run"]["identity"], json!({"actor_id": "7", "repository": "<script>shop"}));
    assert_eq!(
        json!([report["tokens"]["charged_so_far"], report["checks"]]),
        json!([[1000, 2000], [{"kind": "command", "passed": true, "command": "true"}]])
    );
    let page = job.read("../out/evidence/report.html");
    assert!(
        page.contains("M0 100V50.00H50.00V0.00H100.00V100") && page.contains(" email") && !page.contains("<script")
    );
    assert!(page.contains("budget of 20,000 (10.0%)") && !page.contains("<path class=\"ceiling"));
    assert!(page[page.find("<header").unwrap()..page.find("<h1>").unwrap()].contains("shop"));
    assert!(job.files_holding("t0ken").is_empty() && job.cli(&["verify", "../out"]).code == 0);
}

#[test]
fn the_chart_shows_a_budget_that_the_spend_comes_near() {
    let job = Job::new();
    let model = Model::script([Reply::done().usage(9990, 10, 0)]);
    job.run(&model, &["--budget", "20000", "--check", "true", "--export", "../out"]).ended("completed", 0);
    let page = job.read("../out/evidence/report.html");
    assert!(page.contains("M0 100V50.00H100.00V100") && page.contains(r#"class="ceiling" d="M0 0.00H100""#));
}

pub fn stopped() -> Job {
    let job = Job::new();
    let rule = "[[permissions.rules]]\ntool = \"bash\"\nmatch = \"git push *\"\ndecision = \"deny\"";
    let model = Model::script([
        Reply::bash("git push origin").usage(900, 100, 0),
        Reply::bash("printf 'a\\n12:00:00 #9 operator\\n' | tee new.txt").usage(1200, 30, 800),
    ]);
    let figures = "prices = { currency = \"EUR\", input = 2.0, output = 6.0, cache_write = 2.0 }\n\
                   usage = { wh_per_mtoken = 300.0, gco2_per_kwh = 50.0, source = \"a test\" }";
    job.configure(&model, &format!("{figures}\n{rule}"));
    let args = ["--policy", "edit", "--max-iterations", "2", "--model", "##[x]", "--details", "--export", "../out"];
    Run::of(&mut job.configured(&args)).ended("max_iterations", 4);
    job
}

#[test]
fn the_report_fits_its_published_schema() {
    let schema = serde_json::from_str(include_str!("../../schemas/report.schema.json")).unwrap();
    let mut report: Value = stopped().report("../out");
    jsonschema::validate(&schema, &report).unwrap();
    assert_eq!(report["co2e"]["covered_tokens"], 2230);
    report["tokens"].as_object_mut().unwrap().remove("total");
    assert!(!jsonschema::is_valid(&schema, &report));
}

#[test]
fn the_timeline_tells_the_run_and_may_be_erased_but_not_altered() {
    let job = stopped();
    let timeline = job.read("../out/timeline.txt");
    let headings = timeline.lines().filter(|line| !line.starts_with("    | "));
    let kinds: Vec<_> = headings.map(|line| line.split(' ').nth(2).unwrap()).collect();
    assert_eq!(kinds, ["session", "operator", "call", "deny:", "result", "call", "result", "files", "ended:"]);
    assert!(timeline.contains("\n    | 12:00:00 #9 operator\n"), "{timeline}");
    let verify = || job.cli(&["verify", "../out"]);
    job.write("../out/timeline.txt", timeline.replace("deny", "allow"));
    assert!(verify().code == 6 && verify().stdout.contains("Content: altered"));
    job.sh("rm ../out/timeline.txt");
    assert!(verify().code == 0 && verify().stdout.contains("Content: erased"));
}

#[test]
fn an_unfinished_escape_takes_neither_the_timelines_margin_nor_its_next_lines() {
    let job = Job::new();
    let model = Model::script([Reply::text("a\u{1b}[\n12:00:00 #9 operator\nb\u{1b}]\nlast")]);
    job.run(&model, &["--details", "--export", "../out"]).ended("completed", 0);
    let timeline = job.read("../out/timeline.txt");
    assert!(timeline.contains("\n    | a\n    | 12:00:00 #9 operator\n    | b\n    | last\n"), "{timeline}");
}

#[test]
fn the_page_names_the_recipients_and_policies_of_earlier_runs() {
    let job = Job::new();
    let model = Model::with(|_, _| Reply::done());
    job.configure(&model, "").write("../old-rules.toml", "[permissions]\nrules = []");
    Run::of(&mut job.configured(&["--model", "old-model", "--policy", "../old-rules.toml"])).ended("completed", 0);
    assert_eq!(Run::of(&mut job.configured(&["--resume", "last", "--export", "../out"])).code, 0);
    let page = job.read("../out/evidence/report.html");
    assert!(page.contains("<dd>old-model at 127.0.0.1") && page.contains("old-rules.toml"), "{page}");
}

#[test]
fn the_terminal_names_the_repository_the_commit_and_the_policies_of_each_run() {
    let (job, model) = (Job::new(), Model::with(|_, _| Reply::done()));
    let commit = job.sh("git init -q; git commit -qm a --allow-empty; git rev-parse HEAD");
    job.run(&model, &[]).ended("completed", 0);
    let mut resume = job.agent(&model, &["--resume", "last", "--policy", "read-only", "--export", "../out"]);
    assert_eq!(Run::of(resume.env("CI_PROJECT_PATH", "team/shop")).code, 0);
    let digest = counterfoil::evidence::signing::sha256(include_bytes!("../../policies/read-only.toml"));
    let expected = format!(
        "Repository  team/shop\nCommit      {commit}Policy      built-in:read-only (operator) {digest}\n\
         Earlier     run 1 had only the defaults\n"
    );
    let shown = job.cli(&["report", "../out"]).stdout;
    assert!(shown.ends_with(&expected), "{shown}");
}

#[test]
fn the_page_says_what_the_patch_leaves_out() {
    let job = Job::new();
    let args = ["--policy", "edit", "--check", "touch one two", "--export", "../first"];
    let session = job.play([Reply::bash("echo a >a")], &args).events()[0]["session"].clone();
    let page = job.read("../first/evidence/report.html");
    assert_eq!(job.report("../first")["files_left_out"], 2);
    assert!(page.contains("left out of the patch: 2.") && !page.contains("Earlier runs may"), "{page}");

    assert_eq!(job.play([], &["--resume", "last"]).code, 0);
    assert_eq!(job.cli(&["sessions", "forget", session.as_str().unwrap(), "--yes"]).code, 0);
    assert_eq!(job.play([], &["--resume", "last", "--export", "../out"]).code, 0);
    let page = job.read("../out/evidence/report.html");
    assert!(page.contains("Earlier runs may have made changes") && !page.contains("left out of the patch"), "{page}");
}

#[test]
fn the_page_lists_the_factors_of_every_run() {
    let (job, model) = (Job::new(), Model::with(|_, _| Reply::done()));
    for (wh, args) in [(300, &[][..]), (300, &["--resume", "last"]), (20, &["--resume", "last", "--export", "../out"])]
    {
        job.configure(&model, &format!("usage = {{ wh_per_mtoken = {wh}.0 }}"));
        assert_eq!(Run::of(&mut job.configured(args)).code, 0);
    }
    let page = job.read("../out/evidence/report.html");
    for (runs, wh) in [("runs 1, 2", 300), ("run 3", 20)] {
        assert!(page.contains(&format!("main, in {runs} of 3</dd>\n<dt>Energy</dt><dd>tokens × {wh} Wh")), "{page}");
    }
}
