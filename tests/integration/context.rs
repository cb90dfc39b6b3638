//! What is sent as a conversation grows.

use serde_json::{Value, json};

use crate::support::{Job, Model, Reply, Request, Response, Run};

/// About 1,000 tokens, different for each number.
fn lookup(number: usize) -> Reply {
    Reply::bash(&format!("yes 'result {number} goes on and on' | head -c 4000"))
}

fn actions(run: &Run) -> Vec<Value> {
    run.payloads("ContextShaped").into_iter().map(|mut shaped| shaped["action"].take()).collect()
}

fn extends(before: &Request, after: &Request) -> bool {
    after.body["messages"].as_array().unwrap().starts_with(before.body["messages"].as_array().unwrap())
}

fn is_summary_request(request: &Request) -> bool {
    request.body["tools"].is_null()
}

#[test]
fn an_identical_result_is_sent_once_and_the_old_copy_stays() {
    let (job, model) = (Job::new(), Model::script([lookup(1), lookup(2), lookup(1), Reply::done()]));
    let run = job.run(&model, &["--export", "../out"]);
    let requests = model.requests();
    assert!(requests[3].last_message().starts_with("[Identical to") && extends(&requests[2], &requests[3]));
    assert_eq!((actions(&run), run.results()[2].len()), (vec![json!("deduplicated")], 4_000));
    let report: Value = job.report("../out");
    assert!((900..1_000).contains(&report["tokens"]["saved_estimate"].as_u64().unwrap()));
}

#[test]
fn a_passage_that_is_visible_already_is_left_out_unless_asked_for_twice_and_never_written() {
    let note = "[145 lines left out, as in the earlier result of bash {\"command\":\"cat list\"}]";
    let (job, again) = (Job::new(), || Reply::bash("cat ./list"));
    let model = Model::script([
        Reply::bash("cat list"),
        Reply::bash("sed s/150/changed/ list >new; mv new list"),
        again(),
        again(),
        Reply::call("write", json!({"path": "list", "content": format!("entry 1\n{note}\n")})),
        Reply::done(),
    ]);
    job.sh("seq -f 'entry %g' 160 >list");
    let run = job.run(&model, &["--policy", "edit"]);
    let (requests, whole) = (model.requests(), job.read("list"));
    let end = &whole[whole.find("entry 148").unwrap()..];
    assert_eq!(requests[3].last_message(), format!("entry 1\nentry 2\n{note}\n{end}"));
    assert!(extends(&requests[2], &requests[3]) && run.results()[2] == whole);
    assert_eq!((requests[4].last_message(), whole.lines().count()), (whole.as_str(), 160));
    assert!(requests[5].last_message().contains("is a note to you"));
}

#[test]
fn old_results_are_masked_in_rare_steps_and_come_back_when_repeated() {
    let (job, model) = (Job::new(), Model::script((0..40).chain([0]).map(lookup).chain([Reply::done()])));
    job.configure(&model, "").write("../window.toml", "working_window = 30000");
    let run = Run::of(&mut job.configured(&["--policy", "../window.toml"]));
    run.ended("completed", 0);
    let requests = model.requests();
    let rewrites = requests.windows(2).filter(|pair| !extends(&pair[0], &pair[1])).count();
    assert!((2..=6).contains(&rewrites) && actions(&run) == vec![json!("masked"); rewrites]);
    assert!(run.payloads("Usage").iter().all(|usage| usage["input"].as_u64() < Some(15_500)));
    assert!(!requests[40].text.contains("\\nresult 0 ") && requests[41].last_message().contains("result 0 "));
    assert!(run.payloads("ContextCompacted").is_empty());
}

#[test]
fn what_masking_cannot_shrink_is_summarised_by_the_compaction_model() {
    let wordy = |number| {
        Reply::text(&format!("thought {number} ").repeat(400))
            .and_call("bash", json!({"command": format!("echo {number}")}))
    };
    let (job, main) = (Job::new(), Model::script((0..10).map(wordy).chain([Reply::done()])));
    let small = Model::with(|_, _| Reply::text("THE SUMMARY"));
    let table = format!("id = \"small\"\nbase_url = \"{}\"\nmodel = \"s\"\ncontext_window = 4000", small.url());
    job.configure(&main, &format!("context_window = 10000\n[[providers]]\n{table}\n[routing]\ncompaction = \"small\""));
    let run = Run::of(&mut job.configured(&[]));
    run.ended("completed", 0);
    let (asked, last) = (small.requests().remove(0), main.requests().pop().unwrap());
    assert!(is_summary_request(&asked) && asked.text.contains("thought 0") && asked.text.len() < 12_000);
    assert!(
        ["Do the task.", "THE SUMMARY", "thought 9"].iter().all(|kept| last.text.contains(kept))
            && !last.text.contains("thought 0")
    );
    assert!(run.payloads("Usage").iter().any(|usage| usage["purpose"] == "compaction" && usage["provider"] == "small"));

    job.write("../only-main.toml", "[recipients]\nproviders = [\"main\"]");
    Run::of(&mut job.configured(&["--policy", "../only-main.toml"])).ended("blocked", 3);
}

#[test]
fn an_overflow_leads_to_shaping_and_one_retry() {
    let overflow =
        || Response::status(400, &[], r#"{"error": {"code": "context_length_exceeded", "message": "too long"}}"#);
    for (refusals, reason, code) in [(1, "completed", 0), (9, "error", 1)] {
        let model = Model::with(move |number, request| match number {
            _ if is_summary_request(request) => Reply::text("summary").into(),
            0..8 => lookup(number).into(),
            _ if number < 8 + refusals => overflow(),
            _ => Reply::done().into(),
        });
        Job::new().run(&model, &[]).ended(reason, code);
        let requests = model.requests();
        assert!(requests.len() == 10 && requests[9].text.len() < requests[8].text.len() * 6 / 10);
    }
}

/// Fills the window with words that no masking removes, and answers once it is told to.
fn talker() -> Model {
    Model::with(|number, request| match number {
        _ if is_summary_request(request) => Reply::text("THE SUMMARY").usage(request.text.len() as u64 / 4, 600, 0),
        _ if request.last_message().contains("final answer now") => Reply::done(),
        _ => Reply::text(&"and so on ".repeat(200)).and_call("bash", json!({"command": format!("echo {number}")})),
    })
}

#[test]
fn the_budget_warning_outlasts_a_summary() {
    let (job, model) = (Job::new(), talker());
    job.configure(&model, "context_window = 10000\n[budget]\nwarn_at = 0.01");
    Run::of(&mut job.configured(&["--budget", "400000", "--max-iterations", "20"])).ended("max_iterations", 4);
    let last = model.requests().pop().unwrap().text;
    assert!(last.contains("THE SUMMARY") && last.matches("[Budget: ").count() == 1, "{last}");
}

#[test]
fn a_summary_never_takes_the_budget_of_the_last_reply() {
    let mut summaries = 0;
    for budget in (66_000..130_000).step_by(4_000) {
        let (job, model) = (Job::new(), talker());
        let run = Run::of(
            &mut job.configure(&model, "context_window = 10000").configured(&["--budget", &budget.to_string()]),
        );
        let last = run.payloads("Usage").into_iter().rfind(|usage| usage["purpose"] != "closing");
        let (last, ended) = (last.unwrap(), run.payloads("SessionEnded").remove(0));
        // A turn adds under 3,000 bytes.
        let no_turn_fits = budget - ended["total"].as_u64().unwrap() < last["input"].as_u64().unwrap() + 3_000;
        assert!(last["purpose"] == "turn" && (run.code == 0 || no_turn_fits), "{budget}: {}", run.stderr);
        summaries += run.payloads("ContextCompacted").len();
    }
    assert!(summaries > 0);
}
