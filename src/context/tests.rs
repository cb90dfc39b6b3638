use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::message::Message;

const WINDOW: u64 = 8_000;

/// Words of the model's own, the results of its calls as tool, content and length, and whether a notice follows.
type Turn = (usize, Vec<(bool, u8, usize)>, bool);

fn turns() -> impl Strategy<Value = Vec<Turn>> {
    let result = (prop::bool::weighted(0.03), 0..12u8, prop::sample::select(vec![5, 300, 2_500]));
    prop::collection::vec((0..400usize, prop::collection::vec(result, 1..3), prop::bool::weighted(0.1)), 1..50)
}

fn apply(history: &mut History, kind: &str, payload: Value, content: Value) {
    let event = json!({"v": 1, "session": "s", "seq": 0, "ts": "2027-01-01T00:00:00Z", "type": kind, "payload": payload, "content": content});
    history.apply(&serde_json::from_value(event).unwrap());
}

/// The projection after each turn, and whether shaping came just before it.
fn play(turns: &[Turn]) -> Vec<(std::rc::Rc<Projection>, bool)> {
    let mut history = History::default();
    apply(&mut history, "UserMessage", json!({"author": "operator"}), json!({"text": "the task"}));
    let step = |(turn, (words, results, notice)): (usize, &Turn)| {
        let id = |index| format!("{turn}-{index}");
        let call = |(index, (is_agent, ..)): (usize, &(bool, u8, usize))| json!({"id": id(index), "name": if *is_agent { "agent" } else { "bash" }, "arguments": json!({"id": id(index)}).to_string()});
        let content =
            json!({"text": "word ".repeat(*words), "calls": results.iter().enumerate().map(call).collect::<Vec<_>>()});
        apply(&mut history, "AssistantMessage", json!({"stop": "done", "calls": results.len()}), content);
        for (index, (_, content, length)) in results.iter().enumerate() {
            let payload = json!({"call_id": id(index), "tool": "bash", "status": "ok", "duration_ms": 0});
            apply(
                &mut history,
                "ToolResult",
                payload,
                json!({"text": char::from(b'A' + content).to_string().repeat(*length)}),
            );
        }
        if *notice {
            apply(&mut history, "UserMessage", json!({"author": "runner"}), json!({"text": "notice"}));
        }
        let masked = mask_point(&history, Gauge::default(), WINDOW);
        if let Some(before) = masked {
            let payload = json!({"action": "masked", "results": 0, "saved_tokens": 0, "before": before});
            apply(&mut history, "ContextShaped", payload, Value::Null);
        }
        let summarised = summary_request(&history, Gauge::default(), WINDOW, WINDOW / 4);
        if let Some((before, text)) = &summarised {
            assert!(text.len() as u64 <= WINDOW / 4 * 4);
            apply(
                &mut history,
                "ContextCompacted",
                json!({"before": before, "saved_tokens": 0}),
                json!({"text": "summary"}),
            );
        }
        (Projection::of(&history), masked.is_some() || summarised.is_some())
    };
    turns.iter().enumerate().map(step).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 96, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_is_deterministic_and_only_appends_between_maskings(turns in turns()) {
        let steps = play(&turns);
        prop_assert!(steps == play(&turns));
        for ((before, _), (after, shaped)) in steps.iter().zip(&steps[1..]) {
            prop_assert!(*shaped || after.messages.starts_with(&before.messages));
        }
    }

    #[test]
    fn calls_keep_their_results_and_stubs_point_only_at_what_is_visible(turns in turns()) {
        for (projection, _) in play(&turns) {
            prop_assert!(projection.messages[0].text().starts_with("the task"));
            let (mut unanswered, mut visible, mut removed) = (Vec::new(), HashSet::new(), Vec::new());
            for message in &projection.messages {
                match &**message {
                    Message::ToolResult { call_id, text, .. } => {
                        let call: &crate::message::Call = unanswered.remove(0);
                        prop_assert_eq!(&call.id, call_id);
                        prop_assert!(call.name != "agent" || !text.starts_with('['));
                        removed.push(text.starts_with("[Old"));
                        if let Some(pointer) = text.strip_prefix("[Identical to the earlier result of bash ") {
                            prop_assert!(visible.contains(pointer.split(']').next().unwrap()));
                        } else if !text.starts_with('[') {
                            visible.insert(call.arguments.as_str());
                        }
                    }
                    Message::Assistant { calls, .. } => {
                        prop_assert!(unanswered.is_empty());
                        unanswered.extend(calls);
                    }
                    Message::User { .. } => prop_assert!(unanswered.is_empty()),
                }
            }
            prop_assert!(unanswered.is_empty() && !removed.iter().rev().take(3).any(|removed| *removed));
        }
    }
}

#[test]
fn a_rewind_of_the_conversation_drops_its_prompt_and_what_follows() {
    let prompt = |text| ("UserMessage", json!({"author": "operator"}), json!({"text": text}));
    let rewind = |to_seq, conversation| {
        ("Rewound", json!({"to_seq": to_seq, "conversation": conversation, "files": 0}), Value::Null)
    };
    let steps = [prompt("a"), prompt("b"), prompt("c"), rewind(1, true), prompt("d"), rewind(0, false)];
    let event = |(seq, (kind, payload, content))| {
        let event = json!({"v": 1, "session": "s", "seq": seq, "ts": "2027-01-01T00:00:00Z", "type": kind, "payload": payload, "content": content});
        serde_json::from_value(event).unwrap()
    };
    let events: Vec<_> = steps.into_iter().enumerate().map(event).collect();
    let history = History::restore(&standing(&events));
    assert_eq!(history.messages().iter().map(|message| message.text()).collect::<Vec<_>>(), ["a", "d"]);
}
